"""A party's table: checked ids in memory, and other columns read from the source when asked for."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.columns import Column, TextColumn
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
        known = {*self.id_columns, *self.columns}
        self._positions = {name: at for at, name in enumerate(header) if name and name in known}
        if "" in known:
            self._positions[""] = header.index("")
        if not self._positions:
            raise InputError(f"{self.name} has no named column. Add a header.")
        self._held = self._hold()
        self._blank_rows = np.empty(0, np.int64)
        self._ids = self._read_ids()
        self.rows = len(self._ids)
        self._check_ids()
        self._is_text: dict[str, bool] = {}
        self._features: dict[tuple[str, bool | None], Column] = {}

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

    def features(
        self, names: Sequence[str], rows: Int64s | None = None, text: Mapping[str, bool] | None = None
    ) -> list[Column]:
        """Those rows, in that order. Unless `text` fixes a column's type, all of its rows decide it."""
        wanted = [(self.resolve(name), (text or {}).get(name)) for name in names]
        rows = None if rows is None else np.asarray(rows, np.int64)
        if self._held is None:
            return [_feature(values) for values in self._read(wanted, rows)]
        for key in wanted:
            if key not in self._features:
                self._features[key] = _feature(next(self._read([key], None)))
        rows = np.arange(self.rows) if rows is None else rows
        columns = [self._features[key] for key in wanted]
        return [
            categories.selected(one, rows) if isinstance(one, TextColumn) else one[rows] for one in columns
        ]

    def numbers(self, name: str) -> Float64s:
        """At full precision, with NaN for a missing value and dates as days since 1970."""
        name = self.resolve(name)
        (values,) = self._read([(name, False)], None)
        assert not isinstance(values, TextColumn)
        if len(infinite := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"{self._cell(infinite[0], name)}: infinite. Correct the value or remove the row."
            )
        return np.asarray(values)

    def text(self, name: str) -> TextColumn:
        (values,) = self._read([(self.resolve(name), True)], None)
        assert isinstance(values, TextColumn)
        return categories.labels(values)

    def is_text(self, name: str) -> bool:
        name = self.resolve(name)
        if name not in self._is_text:
            self._is_text[name] = isinstance(self.features([name], np.empty(0, np.int64))[0], TextColumn)
        return self._is_text[name]

    def written_ids(self) -> dict[str, Array]:
        """Each id column as it was written: integers if the source's are, else text."""
        written = {}
        for name, arrays in zip(self.id_columns, zip(*self.scan(self.id_columns), strict=True), strict=True):
            integers = all(
                array.type == arrays[0].type and pa.types.is_integer(array.type) for array in arrays
            )
            written[name] = pa.concat_arrays(
                [array if integers else arrow.as_text(array) for array in arrays]
            )
        return written

    def fingerprint(self) -> bytes:
        """A digest that changes when the content does."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> bytes:
        return self.source.fingerprint()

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
            for name, array in zip(self.id_columns, batch, strict=False):
                self._check_exact(array, start, name)
            parts = [canonical_part(array) for array in batch]
            chunks.append(joined(parts))
            gaps.append(np.logical_or.reduce([np.diff(arrow.text_buffers(part)[0]) == 0 for part in parts]))
        if any(gap.any() for gap in gaps):
            blank = self._find_blanks(np.concatenate(gaps))
            self._blank_rows = np.flatnonzero(blank)
            masks = np.split(~blank, np.cumsum([len(chunk) for chunk in chunks])[:-1])
            for at, mask in enumerate(masks):
                chunks[at] = chunks[at].filter(arrow.from_numpy(mask))
        return Ids(chunks)

    def _check_exact(self, array: Array, start: int, name: str) -> None:
        if array.type in _EXACT_BELOW:
            rounded = np.flatnonzero(np.abs(arrow.floats(array)) >= _EXACT_BELOW[array.type])
            if len(rounded):
                raise InputError(
                    f"{self.source.where(start + int(rounded[0]))}, column {shown(name)}: the id is a "
                    "number too long to have kept all its digits. Export the ids again, as text."
                )

    def _find_blanks(self, gaps: Bools) -> Bools:
        """Which of the rows that lack an id are wholly blank. Any other is a mistake."""
        blank = gaps.copy()
        for start, batch in self._source_batches(list(self._positions)):
            rows = np.flatnonzero(gaps[start : start + len(batch[0])])
            for array in batch if len(rows) else ():
                text = arrow.trimmed(arrow.as_text(arrow.take(arrow.decoded(array), rows)))
                blank[start + rows] &= np.diff(arrow.text_buffers(text)[0]) == 0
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

    def _read(self, wanted: Sequence[tuple[str, bool | None]], rows: Int64s | None) -> Iterator[Values]:
        count = self.rows if rows is None else len(rows)
        selection = None if rows is None else Selection(rows, self.rows)
        readers = [(name, self._reader(name, count, text)) for name, text in wanted]
        pending = readers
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
                reader.restart()
        return (reader.finish() for _, reader in readers)

    def _reader(self, name: str, count: int, text: bool | None) -> ColumnReader:
        return ColumnReader(count, text, self.source.decimal_mark, lambda row: self._cell(row, name))


def _feature(values: Values) -> Column:
    return categories.feature_categories(values) if isinstance(values, TextColumn) else as_feature(values)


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

    marks = first.source.decimal_mark, second.source.decimal_mark
    source = Source(
        first.name,
        header,
        scan,
        lambda row: first.where(row) if row < first.rows else second.where(row - first.rows),
        lambda: hashlib.sha256(first.fingerprint() + second.fingerprint()).digest(),
        small=False,
        decimal_mark="," if "," in marks else min(marks),
    )
    return Table(source, first.id_columns)
