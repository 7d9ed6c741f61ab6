"""Telling a broken export from ordinary growth and drift, by a small summary of the last good table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from secureboost.arrays import Int64s
from secureboost.boosting.baseline import Rate, has_vanished, is_broken
from secureboost.columns import Column, Dates, TextColumn
from secureboost.data import Table
from secureboost.data.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.passive.consent import Objectors
from secureboost.passive.parts import PartStore
from secureboost.protocol.binned_rows import read_by_any
from secureboost.storage import StrictModel, Versioned, read_record, write_record

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 20_000_000
_CATEGORIES = 100
_LEAST_KEPT_FRACTION = 2 / 3
# The fewest rows whose loss counts, in a table too small for a statistical test.
_LEAST_LOSS = 10
# In fewer rows, one value throughout may be meant.
_LEAST_VARIED_ROWS = 100
_LEAST_PADDED_FRACTION = 0.05


class ColumnSummary(StrictModel):
    """Counts are of the sampled rows. `varied` ones have a value other than the commonest."""

    kind: Literal["numbers", "dates", "text"]
    filled: int
    varied: int
    # Rows in each of the commonest categories, by a keyed digest of its name.
    categories: dict[str, int]


class TableSummary(Versioned):
    content: str
    rows: int
    sampled: int
    ends_in_newline: bool | None
    shortest_id: int
    padded_ids: int
    columns: dict[str, ColumnSummary]


class Refresh:
    """A table that is to follow the last good one of a data set. Only the shared `columns` are judged."""

    def __init__(
        self, folder: PartyFolder, name: str, table: Table, columns: Sequence[str], file: Path | None
    ) -> None:
        self._folder, self._table, self._columns = folder, table, columns
        self._path = summary_file(folder, name)
        self._remedy = f"run `secureboost accept {folder.path} {name}`"
        self._ends_in_newline = _ends_in_newline(file) if file else None
        self._faults: dict[str, InputError] = {}
        self._names: dict[str, dict[str, int]] = {}
        self._summary: TableSummary | None = None
        self.content = folder.snapshot_id(table.fingerprint())

    def check(self, remedy: str = "") -> None:
        if breaks := self.breaks():
            raise InputError(
                f"{self._table.name} is held back, since it looks broken beside the last good table. "
                f"{' '.join(breaks[:5])} Export it again, or if it is right, {remedy or self._remedy}."
            )

    def breaks(self) -> list[str]:
        """Whole sentences, for the owner only."""
        then = self._last_good()
        if then is None or then.content == self.content:
            return []
        now = self._summarise()
        found = list(_table_breaks(then, now))
        for name in filter(then.columns.__contains__, self._columns):
            if name in self._faults:
                found.append(str(self._faults[name]))
            elif fault := self._column_break(name, then, now):
                found.append(f"Column {name!r} {fault}.")
        return found

    def record(self) -> None:
        """Make this the last good table."""
        with suppress(InputError):
            then = self._last_good()
            if then and then.content == self.content and then.columns.keys() >= set(self._columns):
                return
        write_record(self._path, self._summarise())

    def _last_good(self) -> TableSummary | None:
        try:
            return read_record(self._path, TableSummary)
        except FileNotFoundError:
            return None
        except InputError as error:
            raise InputError(f"{error} To write it anew from the present table, {self._remedy}.") from None

    def _column_break(self, name: str, then: TableSummary, now: TableSummary) -> str | None:
        old, new = then.columns[name], now.columns[name]
        before, after = Rate(old.filled, then.sampled), Rate(new.filled, now.sampled)
        emptied = not new.filled and min(before.some, before.fraction * after.rows) >= _LEAST_LOSS
        if is_broken(before, after) or (emptied and before.fraction >= 0.5):
            return f"has a value in {after.fraction:.0%} of the rows, against {before.fraction:.0%} before"
        if not (old.filled and new.filled):
            return None
        if old.kind != new.kind:
            return f"holds {new.kind}, and held {old.kind} before"
        varied = Rate(old.varied, old.filled), Rate(new.varied, new.filled)
        if new.filled >= _LEAST_VARIED_ROWS and has_vanished(*varied):
            return f"has one value in {1 - varied[1].fraction:.0%} of the rows that have any"
        before = Rate(sum(old.categories.values()), old.filled)
        # One category is a label of the export, and very many are names or references. Both may change.
        if len(old.categories) > 1 and before.fraction >= 0.5:
            counts = self._names[name]
            after = Rate(sum(counts.get(digest, 0) for digest in old.categories), new.filled)
            if is_broken(before, after) or (not after.some and after.rows >= _LEAST_LOSS):
                return f"has a new category in {1 - after.fraction:.0%} of the rows that have any"
        return None

    def _summarise(self) -> TableSummary:
        if self._summary is None:
            table = self._table
            count = min(table.rows, _SAMPLE_ROWS, _SAMPLE_CELLS // max(len(self._columns), 1))
            rows = np.sort(np.random.default_rng(0).choice(table.rows, count, replace=False))
            ids = [
                (int(np.diff(offsets).min()), int(np.sum(data[offsets[:-1]] == ord("0"))))
                for offsets, data in table.ids.batches()
            ]
            self._summary = TableSummary(
                content=self.content,
                rows=table.rows,
                sampled=count,
                ends_in_newline=self._ends_in_newline,
                shortest_id=min(shortest for shortest, _ in ids),
                padded_ids=sum(padded for _, padded in ids),
                columns={
                    name: self._column(name, values) for name, values in self._read(self._columns, rows)
                },
            )
        return self._summary

    def _read(self, names: Sequence[str], rows: Int64s) -> list[tuple[str, Column]]:
        """The columns that can be read, in one pass if all can."""
        try:
            return list(zip(names, self._table.features(names, rows), strict=True))
        except InputError:
            if half := len(names) // 2:
                return self._read(names[:half], rows) + self._read(names[half:], rows)
        peers = self._folder.config.peers
        trained = (feature for peer in peers for feature in PartStore(self._folder, peer).features())
        try:
            return [(names[0], read_by_any(self._table, names[0], rows, trained))]
        except InputError as error:
            self._faults[names[0]] = error
            return []

    def _column(self, name: str, column: Column) -> ColumnSummary:
        kind: Literal["numbers", "dates", "text"] = "dates" if isinstance(column, Dates) else "numbers"
        common = {}
        if isinstance(column, TextColumn):
            kind, counts = "text", np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]
            order = np.argsort(-counts, kind="stable")[: 10 * _CATEGORIES].tolist()
            self._names[name] = {self._digest(column.names[code]): int(counts[code]) for code in order}
            # A rare category may be one person's name.
            first = list(self._names[name].items())[:_CATEGORIES]
            common = {digest: count for digest, count in first if count > 2}
        else:
            counts = np.unique(np.asarray(column)[~np.isnan(column)], return_counts=True)[1]
        filled = int(counts.sum())
        varied = filled - int(counts.max(initial=0))
        return ColumnSummary(kind=kind, filled=filled, varied=varied, categories=common)

    def _digest(self, category: str) -> str:
        return self._folder.snapshot_id(b"category " + category.encode(errors="backslashreplace"))[:12]


class ListSizes(Versioned):
    """The ids on each opt-out list when it was last good, by its file."""

    ids: dict[str, int]


def check_lists(folder: PartyFolder, lists: Sequence[Objectors]) -> None:
    """A list that is half written would put the rest of its people back on offer."""
    remedy, path = f"run `secureboost accept {folder.path} --opted-out`", list_sizes_file(folder)
    try:
        sizes = read_record(path, ListSizes).ids if lists and path.exists() else {}
    except InputError as error:
        raise InputError(f"{error} To write it anew from the present lists, {remedy}.") from None
    for each in lists:
        if _has_shrunk(then := sizes.get(each.entry.file, 0), len(each)):
            raise InputError(
                f"The opt-out list {each.entry.file} has {len(each):,} ids, against {then:,} before, so no "
                f"data set is served. Export it again, or if it is right, {remedy}."
            )


def record_lists(folder: PartyFolder, lists: Sequence[Objectors]) -> None:
    if lists:
        write_record(list_sizes_file(folder), ListSizes(ids={each.entry.file: len(each) for each in lists}))


def _has_shrunk(then: int, now: int) -> bool:
    return now < _LEAST_KEPT_FRACTION * then and then - now >= _LEAST_LOSS


def _table_breaks(then: TableSummary, now: TableSummary) -> Iterator[str]:
    if _has_shrunk(then.rows, now.rows):
        yield f"It has {now.rows:,} rows, against {then.rows:,} before."
    if then.ends_in_newline and now.ends_in_newline is False:
        yield "Its last line has no line ending, so it may be half written."
    was_padded = then.padded_ids >= max(_LEAST_LOSS, _LEAST_PADDED_FRACTION * then.rows)
    if was_padded and now.padded_ids <= 1 and now.shortest_id < then.shortest_id:
        yield "Its ids have lost their leading zeros."


def _ends_in_newline(file: Path) -> bool | None:
    """None for a format that shows by itself when it is cut short."""
    if file.suffix.lower() in (".gz", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES) or not file.is_file():
        return None
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - 4))
        # UTF-16 and UTF-32 pad a line ending with zeros.
        return stream.read().rstrip(b"\0\x1a").endswith((b"\n", b"\r"))


def list_sizes_file(folder: PartyFolder) -> Path:
    # No data set's name has a period.
    return folder.path / "tables" / "opted-out.lists.json"


def summary_file(folder: PartyFolder, name: str) -> Path:
    return folder.path / "tables" / f"{name}.json"
