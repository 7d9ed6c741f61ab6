"""A party's table: checked ids in memory, and other columns read from the source when asked for."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.columns import Column, Schema, TextColumn
from secureboost.data import arrow, categories, names
from secureboost.data.arrow import Array
from secureboost.data.cells import clean, fold, shown
from secureboost.data.ids import Ids, canonical_part, joined
from secureboost.data.reading import ColumnReader, Picks, Values, as_feature
from secureboost.data.source import Batch, Selection, Source, check_size
from secureboost.errors import InputError

_HELD_BYTES = 400 << 20
_TOTALS = {"total", "totals", "grand total", "sum"}
# Spreadsheets keep 15 digits.
_EXACT_BELOW = {pa.float16(): 2.0**11, pa.float32(): 2.0**24, pa.float64(): 1e15}


class Table:
    """Safe to read from several threads. With no id columns it has no `ids` and cannot be aligned."""

    def __init__(self, source: Source, id_columns: Sequence[str]) -> None:
        self.source, self.name = source, source.name
        check_size(self.name, columns=len(source.header))
        header = [clean(name) for name in source.header]
        self.id_columns = tuple(names.resolve(name, header, self.name) for name in id_columns)
        # A column without a name is a row number or the trace of a trailing separator.
        self.columns = tuple(name for name in header if name and name not in self.id_columns)
        for name, count in (Counter(filter(None, header)) | Counter(self.id_columns)).items():
            if count > 1:
                raise InputError(
                    f"{self.name}: column {shown(name)} occurs twice. Rename or remove one of them."
                )
        self._positions = {name: at for at, name in enumerate(header) if name}
        self._positions |= {"": header.index("")} if "" in self.id_columns else {}
        if not self._positions:
            raise InputError(f"{self.name} has no named column. Add a header.")
        # A digest that changes when the content does.
        self.fingerprint = cache(source.fingerprint)
        self._held = self._hold()
        self._blank_rows = np.empty(0, np.int64)
        self._ids = self._read_ids()
        self.rows = len(self._ids)
        self._check_ids()
        # Each column as training reads it, and as the last model did.
        self._features: dict[tuple[str, bool], tuple[Schema, Column, Schema]] = {}

    @property
    def ids(self) -> Ids:
        if not self.id_columns:
            raise InputError(f"{self.name} needs an id column. Name one with --id.")
        return self._ids

    def resolve(self, name: str) -> str:
        """The table's spelling of a column that the user named."""
        return name if name in self._positions else names.resolve(name, list(self._positions), self.name)

    def where(self, row: int) -> str:
        rows_before_blanks = self._blank_rows - np.arange(len(self._blank_rows))
        return self.source.where(row + int(np.searchsorted(rows_before_blanks, row, side="right")))

    def features(self, names: Sequence[str], rows: Int64s | None = None) -> list[Column]:
        return [column for column, _ in self.read([(name, Schema()) for name in names], rows)]

    def read(self, wanted: Sequence[tuple[str, Schema]], rows: Int64s | None) -> list[tuple[Column, Schema]]:
        """Those rows of each column, in that order, and its schema. All rows settle what was left open."""
        wanted = [(self.resolve(name), schema) for name, schema in wanted]
        if self._held is None:
            return [(as_feature(values), schema) for values, schema in self._read(wanted, rows)]
        rows = np.arange(self.rows) if rows is None else rows
        return [self._held_feature(name, schema, rows) for name, schema in wanted]

    def _held_feature(self, name: str, asked: Schema, rows: Int64s) -> tuple[Column, Schema]:
        known = self._features.get(key := (name, asked.kind is None))
        if known is None or known[0] != asked:
            values, schema = next(self._read([(name, asked)], None))
            known = self._features[key] = asked, as_feature(values), schema
        _, column, schema = known
        return categories.selected(column, rows) if isinstance(column, TextColumn) else column[rows], schema

    def numbers(self, name: str) -> Float64s:
        """At full precision, with NaN for a missing value and dates as days since 1970."""
        name = self.resolve(name)
        values, _ = next(self._read([(name, Schema("numbers"))], None))
        assert not isinstance(values, TextColumn)
        if len(infinite := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"{self._cell(infinite[0], name)}: infinite. Correct the value or remove the row."
            )
        return np.asarray(values)

    def text(self, name: str) -> TextColumn:
        values, _ = next(self._read([(self.resolve(name), Schema("text"))], None))
        assert isinstance(values, TextColumn)
        return categories.labels(values)

    def is_text(self, name: str) -> bool:
        return isinstance(self.features([name], np.empty(0, np.int64))[0], TextColumn)

    def written_ids(self) -> dict[str, Array]:
        """Each id column as it was written: integers if the source's are, else text."""
        written = {}
        for name, arrays in zip(self.id_columns, zip(*self.scan(self.id_columns), strict=True), strict=True):
            integers = len({array.type for array in arrays}) == 1 and pa.types.is_integer(arrays[0].type)
            written[name] = pa.concat_arrays(arrays if integers else map(arrow.as_text, arrays))
        return written

    def scan(self, names: Sequence[str]) -> Iterator[Batch]:
        """Those columns as the source has them, without its blank rows."""
        for start, batch in self._source_batches(names):
            first, last = np.searchsorted(self._blank_rows, [start, start + len(batch[0])])
            if first < last:
                kept = np.delete(np.arange(len(batch[0])), self._blank_rows[first:last] - start)
                batch = [arrow.take(array, kept) for array in batch]
            if len(batch[0]):
                yield batch

    def _cell(self, row: int, name: str) -> str:
        return f"{self.where(row)}, column {shown(name)}"

    def _hold(self) -> list[dict[str, Array]] | None:
        """All of a small source, unless it turns out large once unpacked."""
        if not self.source.small:
            return None
        held, size = [], 0
        for batch in self.source.scan(list(self._positions.values())):
            held.append(dict(zip(self._positions, batch, strict=True)))
            size += sum(array.nbytes for array in batch)
            if size > _HELD_BYTES:
                return None
        return held

    def _source_batches(self, names: Sequence[str]) -> Iterator[tuple[int, Batch]]:
        start = 0
        for batch in (
            self.source.scan([self._positions[name] for name in names])
            if self._held is None
            else ([held[name] for name in names] for held in self._held)
        ):
            yield start, batch
            start += len(batch[0])

    def _read_ids(self) -> Ids:
        keys = self.id_columns or self.columns[:1]
        chunks, gaps = [], []
        for start, batch in self._source_batches(keys):
            check_size(self.name, rows=start + len(batch[0]))
            parts = [canonical_part(array) for array in batch]
            for name, array, part in zip(self.id_columns, batch, parts, strict=False):
                self._check_exact(array, part, start, name)
            chunks.append(joined(parts))
            gaps.append(np.logical_or.reduce([_is_blank(part) for part in parts]))
        if any(gap.any() for gap in gaps):
            blank = self._find_blanks(np.concatenate(gaps))
            self._blank_rows = np.flatnonzero(blank)
            masks = np.split(~blank, np.cumsum([len(chunk) for chunk in chunks])[:-1])
            for at, mask in enumerate(masks):
                chunks[at] = chunks[at].filter(arrow.from_numpy(mask))
        return Ids(chunks)

    def _check_exact(self, array: Array, text: Array, start: int, name: str) -> None:
        if array.type in _EXACT_BELOW:
            rounded = np.abs(arrow.floats(array)) >= _EXACT_BELOW[array.type]
        else:
            rounded = _matches(text, "+", r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]+$")
        for row in np.flatnonzero(rounded)[:1].tolist():
            raise InputError(
                f"{self.source.where(start + row)}, column {shown(name)}: the id {shown(text[row].as_py())} "
                "was rounded as a number, and has lost digits. Export the ids again, as text."
            )

    def _find_blanks(self, gaps: Bools) -> Bools:
        """Which of the rows that lack an id are wholly blank. Any other is a mistake."""
        blank = gaps.copy()
        for start, batch in self._source_batches(list(self._positions)):
            rows = np.flatnonzero(gaps[start : start + len(batch[0])])
            for array in batch if len(rows) else ():
                text = arrow.trimmed(arrow.as_text(arrow.take(arrow.decoded(array), rows)))
                blank[start + rows] &= _is_blank(text)
            if self.id_columns and len(faulty := rows[~blank[start + rows]]):
                raise InputError(
                    f"{self.source.where(start + int(faulty[0]))}: the id in "
                    f"{', '.join(map(shown, self.id_columns))} is empty. Fill it in, or remove the row if it "
                    "holds units, totals or a note."
                )
        return blank

    def _check_ids(self) -> None:
        if not self.rows:
            raise InputError(f"{self.name} has a header but no rows. Export it again.")
        if not self.id_columns:
            return
        if repeat := self._ids.first_repeat():
            identifier, first, second = repeat
            raise InputError(
                f"The id {identifier} occurs twice: {self.where(first)} and {self.where(second)}. Keep one "
                "row for each id, or add a column that tells the rows apart with another --id."
            )
        if fold(self._ids.parts(self.rows - 1)[0]).rstrip(":") in _TOTALS:
            raise InputError(f"{self.where(self.rows - 1)}: this is a row of totals. Remove it.")

    def _read(
        self, wanted: Sequence[tuple[str, Schema]], rows: Int64s | None
    ) -> Iterator[tuple[Values, Schema]]:
        count = self.rows if rows is None else len(rows)
        selection = None if rows is None else Selection(np.asarray(rows, np.int64), self.rows)
        marks = self.source.decimal_marks
        pending = readers = [
            (name, ColumnReader(count, schema, marks, partial(self._cell, name=name)))
            for name, schema in wanted
        ]
        while pending:
            start = 0
            for batch in self.scan([name for name, _ in pending]):
                length = len(batch[0])
                everything: Picks = (slice(None), slice(start, start + length))
                picks = selection.within(start, length) if selection else everything
                for (_, reader), array in zip(pending, batch, strict=True):
                    reader.add(array, start, picks)
                start += length
            pending = [(name, reader) for name, reader in pending if reader.must_restart]
            for _, reader in pending:
                reader.must_restart = False
        return (reader.finish() for _, reader in readers)


def _matches(text: Array, character: str, pattern: str) -> Bools:
    """Looking for a character that the pattern needs is much quicker than matching."""
    found = arrow.contains(text, character)
    return arrow.to_bools(pc.match_substring_regex(text, pattern)) if found else np.zeros(len(text), np.bool_)


def _is_blank(text: Array) -> Bools:
    """A spreadsheet pads a closing line such as "Total amount funded: 460296150" into a row."""
    return _matches(text, " ", r"^Total .*: ") | ~arrow.to_bools(pc.binary_length(text).cast(pa.bool_()))


def stack_tables(first: Table, second: Table) -> Table:
    """The first table's rows, then the second's. The second needs only the columns that are used."""
    if len(first.id_columns) != len(second.id_columns):
        raise InputError(f"{first.name} and {second.name} need the same id columns.")
    header = first.id_columns + first.columns
    second_ids = dict(zip(first.id_columns, second.id_columns, strict=True))

    def scan(columns: Sequence[int]) -> Iterator[Batch]:
        names = [header[column] for column in columns]
        second_names = [second_ids[name] if name in second_ids else second.resolve(name) for name in names]
        yield from first.scan(names)
        yield from second.scan(second_names)

    source = Source(
        first.name,
        header,
        scan,
        lambda row: first.where(row) if row < first.rows else second.where(row - first.rows),
        lambda: hashlib.sha256(first.fingerprint() + second.fingerprint()).digest(),
        small=False,
        decimal_marks="".join(sorted({*first.source.decimal_marks, *second.source.decimal_marks})),
    )
    return Table(source, first.id_columns)
