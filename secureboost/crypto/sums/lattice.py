"""Exact sums by bin from the lattice's noisy ones.

Shares go in the top of a word, and the noise stays below them. One OT a sum then finds the carry between the
two noisy shares, which rounds exactly and re-randomises both. Values too wide for that are cut into limbs.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from secureboost.arrays import Int32s, UInt64s
from secureboost.compute.threads import ThreadPool
from secureboost.crypto.channel import Channel
from secureboost.crypto.lattice.messages import Map
from secureboost.crypto.lattice.owner import Owner
from secureboost.crypto.lattice.parameters import noise_bits
from secureboost.crypto.lattice.ring import split_limb
from secureboost.crypto.lattice.sender import Sender
from secureboost.crypto.mpc import ACTIVE, WORD_BITS, Arithmetic, Shared
from secureboost.crypto.sums.seam import Binned, check_place


def native_width(rows: int) -> int:
    """The widest `Shared` that takes one limb. Below it lie the noise, its sign, and a bit kept clear."""
    return WORD_BITS - noise_bits(rows) - 2


def limb_bits(rows: int) -> int:
    """The widest signed limb whose sum over all rows, from both parties, fits the native width."""
    return native_width(rows) - rows.bit_length() - 1


class LatticeSums:
    def __init__(self, mpc: Arithmetic, channel: Channel | None, table: Binned, threads: int = 1) -> None:
        """The owner sends the table's digest. A party outside the pair has no channel, and stands by."""
        check_place(mpc, channel)
        self._mpc, self._table, self._threads = mpc, table, ThreadPool(threads)
        # Handing a frame to another thread costs more than it saves, unless several work at once.
        run: Map = self._threads.map if threads > 1 else map
        self._side: Owner | Sender | None = None
        if channel is not None and table.bins is not None:
            self._side = Owner(channel, table.bins, table.bin_counts, run)
        elif channel is not None:
            self._side = Sender(channel, table.rows, table.bin_counts, run)

    def sum(self, vectors: Shared, features: Int32s) -> Shared:
        shape, words = self._table.result_shape(vectors, features), self._mpc.to_words(vectors)
        if 0 in shape:
            return self._mpc.from_words(np.zeros(shape, np.uint64), vectors.bits)
        native, step = native_width(self._table.rows), limb_bits(self._table.rows)
        top = max(0, -(-(vectors.bits - native) // step))

        def sum_limb(index: int, bits: int) -> Shared:
            limb = partial(_limb, step=step, index=index, is_top=index == top)
            return self._exact(words, features, limb, bits, shape)

        # The top limb's sum may wrap, since only its low bits count. The others are whole, and so can widen.
        total = sum_limb(top, vectors.bits - top * step)
        for index in reversed(range(top)):
            total = (total << step) + self._mpc.extend(sum_limb(index, native), total.bits + step)
        return total

    def close(self) -> None:
        self._threads.close()

    def _exact(
        self,
        words: UInt64s,
        features: Int32s,
        limb: Callable[[UInt64s], UInt64s],
        bits: int,
        shape: tuple[int, int],
    ) -> Shared:
        shift, noisy = WORD_BITS - bits, np.zeros(shape, np.uint64)
        if self._side is not None:
            noisy = self._side.sum(words, features, lambda some: limb(some) << np.uint64(shift))
        if self._mpc.plays(ACTIVE):
            noisy += np.uint64(1 << (shift - 2))
        return self._mpc.round_noisy(noisy, shift, bits)


def _limb(words: UInt64s, step: int, index: int, is_top: bool) -> UInt64s:
    for _ in range(index):
        words = split_limb(words, step)[1]
    return words if is_top else split_limb(words, step)[0].view(np.uint64)
