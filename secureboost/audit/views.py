"""All that one party received, boiled down as it arrives to what it says about each row.

A message is not kept. It is cut into lines of one bit for each row, in every way that its size suggests, and
a line is kept if it goes with a secret. The auditor's knowledge of the secrets stands in for an attacker's
knowledge of the layout, which it could read in the source.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from secureboost.arrays import Bools, Float32s, Float64s, Int64s, UInt8s
from secureboost.crypto.mpc import Opening

# Of a million random bits, one is this many standard errors out in about 500 audits.
_TELLING = 6.0
# Two random bytes are equal once in 256 times, and two ciphertexts' first bytes at most once in 64.
_PATTERNED = 1 / 16
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_WORD_BYTES, _LONGEST_RECORD = 8, 64
# These bound time and memory.
_PROBED_ROWS, _PROBED_BITS, _LINES_AT_ONCE = 4096, 16_384, 256
_MOST_CLUES, _MOST_OPENED = 4096, 256


class View:
    """`secrets` is (facts, rows): yes-or-no facts about the `labelled` rows that this party should not learn.

    Prediction aligns all common rows, and training those that are labelled. `sample` counts among the latter,
    in a random order, and is the rows that are attacked.
    """

    def __init__(self, secrets: Bools, labelled: Bools, sample: Int64s) -> None:
        self.bytes_searched = self.bytes_a_row = 0
        self.opened: Counter[str] = Counter()
        self.opened_by_row: list[Float32s] = []
        self._secrets, self._labelled, self._sample = secrets, labelled, sample
        self._clues: set[bytes] = set()
        self._lock = threading.Lock()
        self._align(np.ones(secrets.shape[1], np.bool_))

    def begin_prediction(self) -> None:
        self._align(self._labelled)

    def _align(self, labelled: Bools) -> None:
        self.rows, self.places = len(labelled), np.flatnonzero(labelled)[self._sample]
        secrets = np.zeros((len(self._secrets), self.rows), np.bool_)
        secrets[:, labelled] = self._secrets
        self._lines = _LineSearch(secrets)

    def clues(self) -> list[Bools]:
        packed = (np.frombuffer(clue, np.uint8) for clue in sorted(self._clues))
        return [np.unpackbits(clue, count=len(self.places)).view(np.bool_) for clue in packed]

    def search_message(self, message: bytes) -> None:
        with self._lock:
            self.bytes_searched += len(message)
            self._add(line[self.places] for line in self._lines.telling(np.frombuffer(message, np.uint8)))

    def search_rows(self, received: UInt8s) -> None:
        """Bytes whose layout is known, (sample, bytes). Any byte that is not random is kept too."""
        self.bytes_a_row += received.shape[1]
        for secret in self._secrets[:, self._sample[:_PROBED_ROWS]]:
            counts = _counts_by_secret(received[:_PROBED_ROWS], secret)
            patterned = _chance_of_equal_bytes(counts.sum(axis=0)) > _PATTERNED
            for column in received.T[patterned]:
                self._add(column == value for value in np.unique(column))
            ones = counts @ _BITS.astype(np.float64)
            telling = _go_together(len(secret), ones.sum(axis=0), secret.sum(), ones[1]) & ~patterned[:, None]
            self._add(_BITS[received[:, byte], bit] == 1 for byte, bit in np.argwhere(telling))

    def hear(self, opening: Opening) -> None:
        """Count what is opened to this party, and keep whatever has an entry for each row."""
        if opening.values is None:
            return
        self.opened[opening.purpose] += opening.values.size
        if self.rows in opening.shape:
            lines = np.moveaxis(opening.values, opening.shape.index(self.rows), -1).reshape(-1, self.rows)
            for line in lines[: _MOST_OPENED - len(self.opened_by_row), self.places]:
                self.opened_by_row.append(standardised(line.astype(np.float64)))

    def _add(self, clues: Iterable[Bools]) -> None:
        for clue in clues:
            if len(self._clues) < _MOST_CLUES and clue.any() != clue.all():
                # A fact and its opposite are one clue.
                self._clues.add(np.packbits(clue ^ clue[0]).tobytes())


def standardised(values: Float64s) -> Float32s:
    return np.asarray((values - values.mean()) / (values.std() or 1), np.float32)


class _LineSearch:
    """Compares lines of bits with the secrets, a word at a time."""

    def __init__(self, secrets: Bools) -> None:
        self._rows = secrets.shape[1]
        self._probed = min(self._rows, _PROBED_BITS)
        self._bytes = _WORD_BYTES * -(-(self._probed + 7) // 64)
        # For each bit of a byte at which a line may start: all ones, and then the secrets.
        shifted = np.zeros((8, 1 + len(secrets), 8 * self._bytes), np.bool_)
        for shift, lines in enumerate(shifted):
            lines[0, shift : shift + self._probed] = True
            lines[1:, shift : shift + self._probed] = secrets[:, : self._probed]
        self._words, self._ones = np.packbits(shifted, axis=2).view(np.uint64), shifted[0, 1:].sum(axis=1)
        self._paddings = np.unique(-self._rows * np.arange(8) % 8)

    def telling(self, message: UInt8s) -> Iterator[Bools]:
        """Lines may be counted from either end of a message, or run across a record for each row."""
        rows, bits = self._rows, 8 * len(message)
        if bits < rows:
            return
        from_front = np.arange(0, bits - rows + 1, rows)
        from_back = (bits - rows - self._paddings[:, None] - from_front).ravel()
        yield from self._among(message, np.union1d(from_front, from_back[from_back >= 0]))
        for size in {len(message) // rows, _WORD_BYTES}:
            if 0 < size <= min(_LONGEST_RECORD, len(message) // rows) and len(message) % size == 0:
                across = np.unpackbits(message[-rows * size :].reshape(rows, size).T.copy(), axis=0)
                yield from self._among(np.packbits(across), rows * np.arange(len(across)))

    def _among(self, message: UInt8s, starts: Int64s) -> Iterator[Bools]:
        windows = sliding_window_view(np.append(message, np.zeros(self._bytes, np.uint8)), self._bytes)
        for shift in np.unique(starts % 8):
            firsts = starts[starts % 8 == shift] // 8
            for some in np.split(firsts, range(_LINES_AT_ONCE, len(firsts), _LINES_AT_ONCE)):
                both = windows[some].view(np.uint64)[:, None] & self._words[shift]
                counts = np.bitwise_count(both).sum(axis=2, dtype=np.uint16).astype(np.float64)
                found = _go_together(self._probed, counts[:, :1], self._ones, counts[:, 1:]).any(axis=1)
                for first in some[found]:
                    yield np.unpackbits(message[first:], count=shift + self._rows)[shift:].view(np.bool_)


def _go_together(rows: int, ones: Float64s, secret_ones: Int64s, both: Float64s) -> Bools:
    """The chi-squared test of a table of two by two."""
    spread = ones * (rows - ones) * secret_ones * (rows - secret_ones)
    return np.asarray(rows * (rows * both - ones * secret_ones) ** 2 > _TELLING**2 * spread)


def _counts_by_secret(received: UInt8s, secret: Bools) -> Int64s:
    """Return (2, bytes, 256)."""
    width = received.shape[1]
    cells = (secret[:, None] * width + np.arange(width)) * 256 + received
    return np.bincount(cells.ravel(), minlength=2 * width * 256).reshape(2, width, 256)


def _chance_of_equal_bytes(counts: Int64s) -> Float64s:
    rows = counts[0].sum()
    return np.asarray((counts * (counts - 1)).sum(axis=1) / (rows * (rows - 1)))
