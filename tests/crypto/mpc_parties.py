"""Real parties of `crypto.mpc` in threads, joined in memory."""

import os
from functools import partial

import numpy as np

from secureboost.crypto.mpc import SEED_BYTES, Bits, Shared, clear_twin, connect_active, connect_passive
from secureboost.crypto.mpc.words import Words
from tests.crypto.channels import channel_pair, run_parties


class Federation:
    """`ends[i]` are the active party's and passive party i + 1's ends of their channel."""

    def __init__(self, count=2, ends=None):
        self.ends = ends or [channel_pair() for _ in range(count - 1)]
        self.channels = [end for pair in self.ends for end in pair]
        seed = os.urandom(SEED_BYTES)
        connects = [partial(connect_active, [ours for ours, _ in self.ends])]
        connects += [partial(connect_passive, end, i, count, seed) for i, (_, end) in enumerate(self.ends, 1)]
        self.parties = run_parties(connects, self.channels)

    def run(self, program):
        """Each party's result. The channels keep only what they received in this run."""
        for channel in self.channels:
            channel.received.clear()
        return run_parties([partial(program, mpc) for mpc in self.parties], self.channels)

    def values(self, program):
        """The arrays that a program returns, opened, once every party and the twin agree on them."""

        def opened(mpc):
            return [mpc.open(x, None, "test").tolist() for x in program(mpc)]

        twin = opened(clear_twin(len(self.parties)))
        assert self.run(opened) == [twin] * len(self.parties)
        return twin


def share(mpc, values, bits, second=0x9E3779B97F4A7C15F39CC0605CEDC835):
    """Shares of `values`. The passive parties' are the array `second`, or multiples of that number."""
    x = mpc.constant(np.array(values, object), bits)
    if mpc.is_clear:
        return x
    if isinstance(second, int):
        second = np.arange(1, x.size + 1).astype(object).reshape(x.shape) * second
    words = Words.of(np.array(second, object), x.width)
    return Shared(x.words - words if mpc.plays(0) else words, x.width, x.role, None)


def share_bits(mpc, values, second):
    x = mpc.constant_bits(np.array(values, bool))
    return x if mpc.is_clear else Bits(Words(x.words.low ^ np.array(second, np.uint64)), 1, x.role, None)
