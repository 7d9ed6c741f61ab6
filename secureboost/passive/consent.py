"""Which rows of a table belong to people who opted out. Every list of the party holds for every table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from secureboost.arrays import Bools, UInt64s
from secureboost.data import Ids, Table, arrow, read_id_list
from secureboost.data.arrow import Array
from secureboost.data.cells import fold, shown
from secureboost.data.ids import canonical_part
from secureboost.errors import InputError
from secureboost.party.config import OptOutList
from secureboost.protocol.alignment import digests_of

_JOINT = "\x1f"
# What exports and spreadsheets do to an id: add ".0", and drop punctuation or leading zeros.
_LOOSENING = (r"\.0+(\x1f|$)", r"\1"), (r"[^\pL\pN\x1f]+", ""), (r"(^|\D)0+(\d)", r"\1\2")
_ROUNDED = r"(^|\x1f)\d[.,]?\d*[eE]\+\d+(\x1f|$)"
_CHARACTER_CLASSES = r"\pN", r"\pL", r"[^\pL\pN\x1f]"
# Serial numbers grow longer than those that a table has now.
_LENGTH_SLACK = 3


def _among(texts: Array, others: Array) -> Bools:
    return arrow.to_bools(pc.is_in(texts, value_set=others))


def _kept(texts: Array, flags: Bools) -> Array:
    return arrow.take(texts, np.flatnonzero(flags))


class Keys:
    """The ids in some columns, as written and in the forms that outlive a change of spelling."""

    def __init__(self, exact: Array) -> None:
        self.exact = exact

    @classmethod
    def of_ids(cls, ids: Ids) -> Self:
        chunks = [arrow.from_strings([])]
        for offsets, data in ids.batches():
            # The byte between an id's columns is not text.
            text = np.where(data == 0xFF, np.uint8(ord(_JOINT)), data)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
            chunks.append(pa.Array.from_buffers(arrow.TEXT, len(offsets) - 1, buffers))
        return cls(pa.concat_arrays(chunks))

    @classmethod
    def of_columns(cls, table: Table, columns: Sequence[str]) -> Self:
        joint = arrow.from_strings([_JOINT])[0]
        chunks = [
            pc.binary_join_element_wise(*map(canonical_part, batch), joint) for batch in table.scan(columns)
        ]
        return cls(pa.concat_arrays(chunks))

    def only(self, positions: Sequence[int]) -> "Keys":
        ids = (each.split(_JOINT) for each in self.exact.to_pylist())
        return Keys(arrow.from_strings(_JOINT.join(parts[at] for at in positions) for parts in ids))

    @cached_property
    def loose(self) -> Array:
        text = pc.utf8_lower(self.exact)
        for pattern, replacement in _LOOSENING:
            text = pc.replace_substring_regex(text, pattern, replacement)
        return text

    @cached_property
    def digits(self) -> Array:
        return pc.replace_substring_regex(self.loose, r"\pL+", "")

    @cached_property
    def _shapes(self) -> tuple[Array, int, int]:
        shortest, longest = (bound.as_py() for bound in pc.min_max(pc.utf8_length(self.exact)).values())
        return pc.unique(_character_classes(self.exact)), shortest - _LENGTH_SLACK, longest + _LENGTH_SLACK

    def are_unlike(self, texts: Array) -> Bools:
        classes, shortest, longest = self._shapes
        lengths = arrow.to_numpy(pc.utf8_length(texts), np.int64)
        return ~_among(_character_classes(texts), classes) | (lengths < shortest) | (lengths > longest)


def _character_classes(texts: Array) -> Array:
    has = [arrow.to_bools(pc.match_substring_regex(texts, pattern)) for pattern in _CHARACTER_CLASSES]
    return arrow.from_numpy(np.packbits(has, axis=0)[0])


@dataclass(frozen=True, repr=False)
class Objectors:
    """A list as it was read."""

    entry: OptOutList
    keys: Keys
    digests: UInt64s

    def __len__(self) -> int:
        return len(self.keys.exact)

    @classmethod
    def read(cls, folder: Path, entry: OptOutList, encoding: str) -> Self:
        try:
            ids = read_id_list(folder / entry.file, entry.id, entry.encoding or encoding)
        except InputError as error:
            raise InputError(
                f"{error} It lists people who opted out, so no data set is served without it. "
                "If it is no longer needed, remove its opted_out entry from party.toml."
            ) from None
        keys = Keys(pc.unique(Keys.of_ids(ids).exact))
        if len(rounded := keys.exact.filter(pc.match_substring_regex(keys.exact, _ROUNDED))):
            raise _unlike(entry, f"{_shown(rounded[0])} was rounded as a number")
        return cls(entry, keys, digests_of(ids))


class Matcher:
    """Finds listed people in one table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._keys: dict[tuple[str, ...], Keys] = {}

    def rows(self, objectors: Objectors, *, own: bool) -> Bools:
        """Where in doubt, a row is withheld. The table's `own` list must also be written as its ids are."""
        withheld = np.zeros(self._table.rows, np.bool_)
        for at, (columns, listed) in enumerate(self._comparisons(objectors)):
            if not len(listed.exact):
                break
            keys = self._keys_in(columns)
            found = _among(keys.exact, listed.exact)
            strangers = Keys(_kept(listed.exact, ~_among(listed.exact, _kept(keys.exact, found))))
            if len(strangers.exact):
                alike = _among(keys.loose, strangers.loose)
                if own and not at:
                    self._check_spelling(objectors.entry, keys, strangers, found, alike)
                found = found | alike
            withheld |= found
        return withheld

    def _comparisons(self, objectors: Objectors) -> Iterator[tuple[tuple[str, ...], Keys]]:
        """The table's columns that may hold listed ids, the likeliest first, each with those ids."""
        table, listed = self._table, [fold(name) for name in objectors.entry.id]
        key = [fold(name) for name in table.id_columns]
        spelled = {fold(name): name for name in (*table.columns, *table.id_columns)}
        if by_name := set(listed) <= spelled.keys():
            yield tuple(spelled[name] for name in listed), objectors.keys
        if set(key) < set(listed):
            yield table.id_columns, objectors.keys.only([listed.index(name) for name in key])
        if len(key) == len(listed) and set(key) != set(listed):
            yield table.id_columns, objectors.keys
        if len(listed) == 1 < len(key) and not by_name:
            yield from (((name,), objectors.keys) for name in table.id_columns)

    def _keys_in(self, columns: tuple[str, ...]) -> Keys:
        if columns not in self._keys:
            table = self._table
            is_id = columns == table.id_columns
            self._keys[columns] = Keys.of_ids(table.ids) if is_id else Keys.of_columns(table, columns)
        return self._keys[columns]

    def _check_spelling(
        self, entry: OptOutList, keys: Keys, strangers: Keys, found: Bools, alike: Bools
    ) -> None:
        """A listed id that the table lacks is ordinary, unless it looks like one of its ids, respelled."""
        unlike = Keys(_kept(strangers.exact, keys.are_unlike(strangers.exact)))
        if len(numbers := unlike.digits.filter(pc.match_substring_regex(unlike.digits, r"\pN"))):
            alike = alike | _among(keys.digits, numbers)
        if len(missed := _kept(keys.exact, alike & ~found)):
            raise _unlike(
                entry,
                f"{len(missed):,} ids of {self._table.name}, such as {_shown(missed[0])}, are on it only "
                "with other leading zeros, letter case, punctuation or prefix",
            )
        if 2 * len(unlike.exact) > len(strangers.exact) + found.sum():
            raise _unlike(
                entry, f"it has {_shown(unlike.exact[0])}, and {self._table.name} {_shown(keys.exact[0])}"
            )


def _shown(key: pa.Scalar) -> str:
    return ", ".join(map(shown, key.as_py().split(_JOINT)))


def _unlike(entry: OptOutList, evidence: str) -> InputError:
    return InputError(
        f"The ids in the opt-out list {entry.file} are written unlike the table's: {evidence}. People who "
        "opted out would be used. Export the list again, with its ids as text and exactly as in the table."
    )
