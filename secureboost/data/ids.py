"""Ids as the bytes that parties compare: UTF-8, without outer spaces, in Unicode's composed form."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from secureboost.arrays import Int64s, UInt8s, UInt64s
from secureboost.data import arrow
from secureboost.data.arrow import Array
from secureboost.data.cells import clean, shown
from secureboost.data.source import Selection

# No UTF-8 text holds this byte, so it joins the parts of an id unambiguously.
_JOINT = b"\xff"
_BATCH_ROWS = 1 << 16
_SAMPLE_ROWS = 10_000
_KEEP_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SHAPES = {
    "are digits only": r"^[0-9]+$",
    "begin with a zero": r"^0.",
    "have capital letters": r"\p{Lu}",
    "have small letters": r"\p{Ll}",
    "have inner spaces": r"\s",
    "have punctuation or signs": r"[\pP\pS]",
    "end in .0, as numbers saved with decimals do": r"^[0-9]+\.0+$",
}


def canonical_id(parts: Sequence[str]) -> bytes:
    """One id, from the text of each of its columns."""
    return _JOINT.join([clean(part).encode(errors="backslashreplace") for part in parts])


def canonical_part(array: Array) -> Array:
    """`clean` for a whole array."""
    text = arrow.as_text(array)
    if arrow.is_visible_ascii(text):
        return text
    text = arrow.trimmed(text)
    foreign = pc.invert(pc.string_is_ascii(text))
    cleaned = arrow.from_strings(map(clean, text.filter(foreign).to_pylist()))
    return pc.replace_with_mask(text, foreign, cleaned)


def joined(parts: Sequence[Array]) -> Array:
    """One compact array of ids from their canonical parts."""
    raw = [part.view(pa.large_binary()) for part in parts]
    ids = raw[0] if len(raw) == 1 else pc.binary_join_element_wise(*raw, arrow.from_bytes([_JOINT])[0])
    # The copy drops the spare room that the reader allocated.
    return pa.concat_arrays([ids.cast(pa.binary())])


def _parts(identifier: bytes) -> list[str]:
    return [part.decode() for part in identifier.split(_JOINT)]


class _Words:
    """Reads eight bytes of many ids at once, as numbers that order as the bytes do."""

    def __init__(self, offsets: Int64s, data: UInt8s) -> None:
        self.lengths = np.diff(offsets)
        self._starts = offsets[:-1]
        padded = np.concatenate([data, np.zeros(8, np.uint8)])
        self._at = np.ndarray(len(data) + 1, ">u8", padded, strides=(1,))

    def read(self, position: int, rows: Int64s | slice = slice(None)) -> UInt64s:
        """Bytes from `position`, with zeros past the id's end."""
        remaining = np.minimum(self.lengths[rows] - position, 8)
        return cast(UInt64s, self._at[self._starts[rows] + position] & _KEEP_BYTES[remaining])


def _hashes(offsets: Int64s, data: UInt8s) -> UInt64s:
    """A quick filter for repeats, with no part in security: equal hashes are checked by their bytes."""
    words = _Words(offsets, data)
    hashes = words.read(0)
    rows, position = np.flatnonzero(words.lengths > 8), 8
    while len(rows):
        mixed = hashes[rows]
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
        hashes[rows] = (mixed ^ (mixed >> np.uint64(29))) * _ODD + words.read(position, rows)
        position += 8
        rows = rows[words.lengths[rows] > position]
    return hashes


class Ids:
    """A table's canonical ids, in row order."""

    def __init__(self, chunks: Sequence[Array]) -> None:
        self._chunks = chunks
        self._count = sum(map(len, chunks))

    def __len__(self) -> int:
        return self._count

    def batches(self) -> Iterator[tuple[Int64s, UInt8s]]:
        """Id i of a batch is `data[offsets[i]:offsets[i + 1]]`."""
        for chunk in self._chunks:
            offsets, data = arrow.text_buffers(chunk.cast(pa.large_binary()))
            for start in range(0, len(chunk), _BATCH_ROWS):
                part = offsets[start : start + _BATCH_ROWS + 1]
                yield part - part[0], data[part[0] : part[-1]].copy()

    def _gather(self, rows: Int64s) -> tuple[Int64s, Array]:
        """The rows in ascending order, and their ids."""
        selection, start, pieces = Selection(rows, self._count), 0, []
        for chunk in self._chunks:
            pieces.append(arrow.take(chunk, selection.within(start, len(chunk))[0]).cast(pa.large_binary()))
            start += len(chunk)
        return rows[selection.order], pa.concat_arrays(pieces)

    def parts(self, row: int) -> list[str]:
        """One row's id, as the text of each of its columns."""
        return _parts(self._gather(np.array([row]))[1][0].as_py())

    def sort(self, rows: Int64s) -> Int64s:
        """Those rows, ordered by their ids' bytes."""
        if not len(rows):
            return np.empty(0, np.int64)
        rows, ids = self._gather(np.asarray(rows, np.int64))
        # Sorting eight bytes as a number is several times faster, and leaves Arrow only the ties.
        pairs = zip(*(bound.as_py() for bound in pc.min_max(ids).values()), strict=False)
        prefix = next((at for at, (least, greatest) in enumerate(pairs) if least != greatest), 0)
        keys = _Words(*arrow.text_buffers(ids)).read(prefix)
        order = np.argsort(keys)
        equal = np.diff(keys[order]) == 0
        tied = np.append(equal, False) | np.append(False, equal)
        ties = order[tied]
        order[tied] = ties[arrow.to_numpy(pc.sort_indices(arrow.take(ids, ties)), np.int64)]
        return rows[order]

    def first_repeat(self) -> tuple[str, int, int] | None:
        """An id that occurs twice, ready for a message, and its first two rows."""
        hashes = np.concatenate([_hashes(*batch) for batch in self.batches()])
        ordered = np.sort(hashes)
        if not len(suspects := ordered[1:][ordered[1:] == ordered[:-1]]):
            return None
        rows, ids = self._gather(np.flatnonzero(np.isin(hashes, suspects)))
        seen: dict[bytes, int] = {}
        for row, identifier in zip(rows, ids, strict=True):
            if (first := seen.setdefault(identifier.as_py(), row)) != row:
                return ", ".join(map(shown, _parts(identifier.as_py()))), int(first), int(row)
        return None

    def _sample(self, among: Int64s) -> tuple[Int64s, list[Array]]:
        """Rows from all over those ascending ones, and their text in each id column."""
        rows = among[:: 1 + len(among) // _SAMPLE_ROWS]
        columns = zip(*map(_parts, self._gather(rows)[1].to_pylist()), strict=True)
        return rows, list(map(arrow.from_strings, columns))

    def unmatched_shape(self, asked: Int64s, matched: Int64s) -> str | None:
        """A shape of id that never matched, although the others did too often for that to be chance."""
        rows, columns = self._sample(asked)
        found = np.isin(rows, matched)
        for (fact, pattern), texts in product(_SHAPES.items(), columns):
            alike = arrow.to_bools(pc.match_substring_regex(texts, pattern))
            if not found[alike].any() and (1 - found.sum() / ((~alike).sum() + 1)) ** alike.sum() < 1e-3:
                return fact
        return None

    def describe(self) -> str:
        """The ids' shape, with no id in it, and what to compare when few of them match."""
        shapes = list(map(_shape, self._sample(np.arange(self._count))[1]))
        if len(shapes) > 1:
            shapes = [f"in column {number} they {shape}" for number, shape in enumerate(shapes, 1)]
        subject = "The ids here " if len(shapes) == 1 else f"The ids here have {len(shapes)} columns: "
        return (
            f"{subject}{'; '.join(shapes)}. Ids are compared as text, so check that every party uses "
            "the same id columns in the same order, and the same leading zeros, letter case, prefixes "
            "and hashing."
        )


def _shape(texts: Array) -> str:
    shortest, longest = (bound.as_py() for bound in pc.min_max(pc.utf8_length(texts)).values())
    facts = [f"are {shortest if shortest == longest else f'{shortest} to {longest}'} characters long"]
    for fact, pattern in _SHAPES.items():
        if count := pc.match_substring_regex(texts, pattern).true_count:
            facts.append(f"{'all' if count == len(texts) else 'some'} {fact}")
    return ", ".join(facts)
