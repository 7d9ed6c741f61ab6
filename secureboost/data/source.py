"""What a table is read from: named columns, in batches of rows, as often as needed."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from secureboost import limits
from secureboost.arrays import Int64s
from secureboost.data.arrow import Array, as_numbers, as_text, text_buffers
from secureboost.errors import InputError

Batch = list[Array]
BATCH_ROWS = 1 << 18
# Files up to this size are read once and kept; larger ones are read again for each request.
SMALL_FILE_BYTES = 128 << 20


@dataclass(frozen=True)
class Source:
    name: str
    header: Sequence[str]
    # Batches of the columns at the given positions in the header.
    scan: Callable[[Sequence[int]], Iterable[Batch]]
    # Where a row is, such as "bank.csv, line 17".
    where: Callable[[int], str]
    fingerprint: Callable[[], bytes]
    small: bool = True
    # The decimal marks that the first rows show. They bear on "1.200" and "1,200" in every column.
    decimal_marks: str = ""


def check_size(name: str, rows: int = 0, columns: int = 0) -> None:
    if rows > limits.MAX_ROWS:
        raise InputError(f"{name} has more than {limits.MAX_ROWS:,} rows, the limit. Split or sample it.")
    if columns > limits.MAX_COLUMNS:
        raise InputError(f"{name} has more than {limits.MAX_COLUMNS:,} columns, the limit. Leave some out.")


def memory_source(
    name: str, header: Sequence[str], batches: list[Batch], where: Callable[[int], str], marks: str = ""
) -> Source:
    def scan(columns: Sequence[int]) -> Iterator[Batch]:
        for batch in batches:
            for start in range(0, len(batch[0]), BATCH_ROWS):
                yield [batch[column].slice(start, BATCH_ROWS) for column in columns]

    def fingerprint() -> bytes:
        digest = hashlib.sha256(repr(list(header)).encode())
        for batch in scan(range(len(header))):
            for array in batch:
                for part in _content(array):
                    digest.update(part.tobytes())
        return digest.digest()

    return Source(name, header, scan, where, fingerprint, decimal_marks=marks)


def _content(array: Array) -> Sequence[Any]:
    numbers = as_numbers(array)
    if numbers is None or (np.abs(numbers) >= 2**53).any():
        return text_buffers(as_text(array))
    return [np.where(np.isnan(numbers), np.nan, numbers)]


class Selection:
    """Rows wanted in any order from batches that come in file order."""

    def __init__(self, rows: Int64s, count: int) -> None:
        self.order = np.argsort(rows)
        self._ascending = rows[self.order]
        if len(rows) and not 0 <= self._ascending[0] <= self._ascending[-1] < count:
            raise IndexError("a row is outside the table")

    def within(self, start: int, length: int) -> tuple[Int64s, Int64s]:
        """The wanted rows of one batch, counted from its start, and their places in the result."""
        first, last = np.searchsorted(self._ascending, [start, start + length])
        return self._ascending[first:last] - start, self.order[first:last]


class FrozenFile:
    """A file's bytes as they were when it was opened.

    A small file is copied. A large one stays open, which outlives its being replaced or deleted; writing
    into it is noticed.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            status = path.stat()
            self.small = status.st_size <= SMALL_FILE_BYTES or not stat.S_ISREG(status.st_mode)
            self.file = pa.BufferReader(path.read_bytes()) if self.small else pa.OSFile(os.fsencode(path))
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
        self._size = self.file.size()
        self._version = self._current_version()

    def _current_version(self) -> tuple[int, int] | None:
        if self.small:
            return None
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise InputError(
                f"{self.name} was written to while in use. Start again; to refresh a file safely, "
                "write a new one and rename it over the old."
            )

    def stream(self) -> Any:
        """A reader with a position of its own, so that threads do not disturb each other."""
        self.check_unchanged()
        return self.file.get_stream(0, self._size)

    def fingerprint(self) -> bytes:
        digest, stream = hashlib.sha256(), self.stream()
        while block := stream.read_buffer(1 << 22):
            digest.update(block)
        self.check_unchanged()
        return digest.digest()
