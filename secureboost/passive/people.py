"""For each person whom a peer has found this year: how many scores it got, and from which models.

A person is known by half of their id's digest, whatever the data set. The ledger keeps people in buckets by
their first bits, so one score rewrites one small row and a batch is a few operations on arrays. A person
takes 12 bytes, and a bit for each of the year's models.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import Int64s, UInt64s
from secureboost.passive.ledger_file import LedgerFile

_BUCKET_SHIFT = np.uint64(64 - 14)
# Read at once. An old SQLite takes at most 999 values in a statement.
_BUCKETS_A_PAGE = 512
_TABLES = "people", "models", "outlines"
_MARK, _SCORES = np.dtype("<u8"), np.dtype("<u4")


@dataclass(repr=False)
class _Page:
    """Everybody in some buckets. `marks` ascend, and `models` is (people, bytes) of bits."""

    marks: UInt64s
    scores: NDArray[np.uint32]
    models: NDArray[np.uint8]

    def include(self, marks: UInt64s, width: int) -> tuple[Int64s, int]:
        """Make room for these ascending, distinct people. Returns their places, and how many are new."""
        at = self.marks.searchsorted(marks)
        new = self.marks.searchsorted(marks, "right") == at
        if width > self.models.shape[1]:
            self.models = _widened(self.models, width)
        if new.any():
            self.marks = np.insert(self.marks, at[new], marks[new])
            self.scores = np.insert(self.scores, at[new], 0)
            self.models = np.insert(self.models, at[new], 0, axis=0)
        return at + np.cumsum(new) - new, int(new.sum())

    def model_counts(self, at: Int64s | slice) -> Int64s:
        return np.asarray(np.bitwise_count(self.models[at]).sum(axis=1, dtype=np.int64))


class Counts(NamedTuple):
    scores: Int64s
    models: Int64s


class People:
    """One peer's year, within a transaction."""

    def __init__(self, file: LedgerFile, peer: str, year: int) -> None:
        self._file, self._key = file, (peer, year)

    def number_of(self, model: str) -> int | None:
        rows = self._file.rows("models", "peer = ? AND year = ? AND name = ?", *self._key, model)
        return int(rows[0][3]) if rows else None

    def outlines(self) -> list[bytes]:
        """Of the models that have scored."""
        return [row[3] for row in self._file.rows("outlines", "peer = ? AND year = ?", *self._key)]

    def next_number(self) -> int:
        """Numbers are distinct across peers, since two may turn out to be one."""
        last = self._file.rows("models", "year = ? ORDER BY number DESC LIMIT 1", self._key[1])
        return int(last[0][3]) + 1 if last else 0

    def add_model(self, model: str, outline: bytes) -> int:
        number = self.next_number()
        self._file.put("models", [(*self._key, model, number)])
        self._file.put("outlines", [(*self._key, model, outline)])
        return number

    def meet(self, marks: UInt64s) -> int:
        """Note that the peer has found these people. Returns how many of them are new this year."""
        # Last year's stay, in case the clock is wrong.
        for table in _TABLES:
            self._file.delete(table, "peer = ? AND year < ? - 1", *self._key)
        # Asked for counts, NumPy sorts, which is many times quicker here than its hash table.
        distinct, met = np.unique(marks, return_counts=True)[0], 0
        for span, page in self._pages(distinct):
            if new := page.include(distinct[span], 0)[1]:
                self._write(page)
            met += new
        return met

    def count_scores(self, marks: UInt64s, model: int, *, keep: bool) -> Counts:
        """Each mark's counts after one more score, by this model, for each time that it is listed."""
        distinct, inverse, repeats = np.unique(marks, return_inverse=True, return_counts=True)
        scores, models = np.zeros((2, len(distinct)), np.int64)
        for span, page in self._pages(distinct):
            at = page.include(distinct[span], model // 8 + 1)[0]
            scores[span] = page.scores[at] + repeats[span]
            page.scores[at] = np.minimum(scores[span], np.iinfo(_SCORES).max)
            page.models[at, model // 8] |= 1 << model % 8
            models[span] = page.model_counts(at)
            if keep:
                self._write(page)
        return Counts(scores[inverse], models[inverse])

    def most(self) -> tuple[int, int]:
        """The most scores, and the most models, that any one person has had."""
        scores = models = 0
        for page in self._all_pages():
            scores = max(scores, int(page.scores.max()))
            models = max(models, int(page.model_counts(slice(None)).max()))
        return scores, models

    def absorb(self, other: "People") -> None:
        for theirs in other._all_pages():
            width = theirs.models.shape[1]
            for span, page in self._pages(theirs.marks):
                at = page.include(theirs.marks[span], width)[0]
                page.scores[at] += theirs.scores[span]
                page.models[at, :width] |= theirs.models[span]
                self._write(page)

    def _pages(self, marks: UInt64s) -> Iterator[tuple[slice, _Page]]:
        """For ascending marks: a span of them, and everybody in its buckets."""
        buckets, starts = np.unique(marks >> _BUCKET_SHIFT, return_index=True)
        for number, (start, end) in enumerate(pairwise([*starts[::_BUCKETS_A_PAGE], len(marks)])):
            asked = buckets[number * _BUCKETS_A_PAGE :][:_BUCKETS_A_PAGE].tolist()
            yield slice(start, end), self._read(f"IN ({', '.join('?' * len(asked))})", *asked)

    def _all_pages(self) -> Iterator[_Page]:
        for first in range(0, 1 << (64 - int(_BUCKET_SHIFT)), _BUCKETS_A_PAGE):
            if len((page := self._read("BETWEEN ? AND ?", first, first + _BUCKETS_A_PAGE - 1)).marks):
                yield page

    def _read(self, which: str, *buckets: int) -> _Page:
        condition = f"peer = ? AND year = ? AND bucket {which} ORDER BY bucket"
        rows = self._file.rows("people", condition, *self._key, *buckets)
        width = max(map(_width, rows), default=0)
        runs = [_model_bits(list(run), its_width) for its_width, run in groupby(rows, _width)]
        models = np.concatenate([np.zeros((0, width), np.uint8), *(_widened(run, width) for run in runs)])
        return _Page(_joined(rows, 3, _MARK), _joined(rows, 4, _SCORES), models)

    def _write(self, page: _Page) -> None:
        buckets, starts = np.unique(page.marks >> _BUCKET_SHIFT, return_index=True)
        arrays: list[NDArray[Any]] = [page.marks.astype(_MARK), page.scores.astype(_SCORES), page.models]
        spans = zip(buckets.tolist(), pairwise([*starts.tolist(), len(page.marks)]), strict=True)
        self._file.put(
            "people",
            (
                (*self._key, bucket, *(each[start:end].tobytes() for each in arrays))
                for bucket, (start, end) in spans
            ),
        )


def merge_peers(file: LedgerFile, gone: str, kept: str) -> None:
    """Add what was counted under one name of a peer to another."""
    for year in {row[1] for row in file.rows("models", "peer = ?", gone)}:
        People(file, kept, year).absorb(People(file, gone, year))
    for table in "models", "outlines":
        file.put(table, [(kept, *row[1:]) for row in file.rows(table, "peer = ?", gone)])
    for table in _TABLES:
        file.delete(table, "peer = ?", gone)


def _width(row: tuple[Any, ...]) -> int:
    return len(row[5]) * _MARK.itemsize // len(row[3])


def _joined(rows: list[tuple[Any, ...]], column: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(bytearray().join(row[column] for row in rows), dtype)


def _model_bits(rows: list[tuple[Any, ...]], width: int) -> NDArray[np.uint8]:
    people = sum(len(row[3]) for row in rows) // _MARK.itemsize
    return _joined(rows, 5, np.dtype(np.uint8)).reshape(people, width)


def _widened(models: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    return np.hstack([models, np.zeros((len(models), width - models.shape[1]), np.uint8)])
