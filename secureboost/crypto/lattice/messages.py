"""What the owner and the sender both work out: the seed, and how long messages are cut into frames."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from secureboost import limits
from secureboost.arrays import Int32s, Int64s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.lattice.histogram import runs
from secureboost.crypto.lattice.parameters import DEGREE, MAX_CELLS
from secureboost.crypto.symmetric import BLOCK_BYTES, hash_rows
from secureboost.errors import ProtocolError

# Works word by word. It is applied a frame at a time, so that long vectors are never copied whole.
Encode = Callable[[UInt64s], UInt64s]
# `map`, or a thread pool's: tasks are drawn in the caller's thread, and results come in order.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

CELLS_PER_FRAME = 128
VECTORS_PER_FRAME = 8
POLYNOMIALS_PER_FRAME = 16


def check_size(rows: int, bin_counts: Int32s) -> None:
    if not 1 <= rows <= limits.MAX_ROWS:
        raise ProtocolError(f"A table must have from 1 to {limits.MAX_ROWS:,} rows.")
    if bin_counts.min(initial=0) < 0 or bin_counts.sum() > MAX_CELLS:
        raise ProtocolError(
            f"The lattice takes at most {MAX_CELLS:,} bins in all of a party's features. "
            "Use fewer features or bins, or the Paillier cipher."
        )


def agree_on_seed(channel: Channel, is_owner: bool) -> bytes:
    """A hash of both parties' coins, so that neither chooses the public polynomials."""
    mine = os.urandom(BLOCK_BYTES)
    channel.send(mine)
    theirs = sized(channel.receive(), BLOCK_BYTES, "lattice's seed").tobytes()
    both = np.frombuffer(mine + theirs if is_owner else theirs + mine, np.uint8)
    return hash_rows(both, BLOCK_BYTES, b"lattice seed").tobytes()


def receive_words(channel: Channel, rows: int, columns: int, name: str) -> UInt64s:
    return sized(channel.receive(), 8 * rows * columns, name).view(np.uint64).reshape(rows, columns)


def spans(total: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, total)) for first in range(0, total, size))


def slices(total: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, total, size))


def block_count(rows: int) -> int:
    """The polynomials of A0 and A."""
    return 1 + -(-rows // DEGREE)


def frame_blocks(rows: int, vectors: int) -> Iterator[range]:
    """The blocks in each frame of a message for up to `VECTORS_PER_FRAME` vectors."""
    return spans(block_count(rows), POLYNOMIALS_PER_FRAME // vectors)


def rows_in(blocks: range, rows: int) -> tuple[slice, slice]:
    """The table's rows in these blocks, and where among the blocks' coefficients they lie."""
    first, last = max(0, blocks.start - 1) * DEGREE, min(rows, (blocks.stop - 1) * DEGREE)
    skipped = 0 if blocks.start else DEGREE
    return slice(first, last), slice(skipped, skipped + last - first)


def cells_of(bin_counts: Int32s, features: Int32s) -> Int64s:
    """The digest's rows for these features."""
    starts = np.cumulative_sum(bin_counts, dtype=np.int64, include_initial=True)
    return runs(starts[:-1][features], bin_counts[features])
