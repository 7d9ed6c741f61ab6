"""Random 1-out-of-2 OTs of long pads: the sender gets two pads and the receiver the one that it chose.

The extension's codeword is the choice bit repeated, so the receiver's row is the sender's, or that XOR a
128-bit secret. Block b of the pad of OT number i is the row's hash under the tweak (i, b), with the tweakable
correlation-robust hash P(P(x) ^ tweak) ^ P(x) of Guo, Katz, Wang and Yu (2020). P is AES under a public key
that is drawn anew for each connection.
"""

import os
from collections.abc import Iterator

import numpy as np

from secureboost.arrays import Bools, UInt8s, UInt32s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.ot.base import receive_base, send_base
from secureboost.crypto.ot.extension import WORD_BITS, ExtensionReceiver, ExtensionSender
from secureboost.crypto.symmetric import BLOCK_BYTES, Permutation, random_bytes

CORRECTION_BYTES = WORD_BITS // 8
_DEPTH = 128 // WORD_BITS


def random_choices(count: int) -> Bools:
    return random_bytes(count) > 127


class PadReceiver:
    def __init__(self, channel: Channel) -> None:
        keys = send_base(channel, _DEPTH * WORD_BITS)
        self._permute = Permutation(sized(channel.receive(), BLOCK_BYTES, "OT hash key").tobytes())
        self._extension = ExtensionReceiver(channel, keys.reshape(_DEPTH, WORD_BITS, 2, BLOCK_BYTES))
        self._done = 0

    def choose(self, choices: Bools, blocks: UInt8s) -> tuple[bytes, UInt64s]:
        """The corrections to send, and block `blocks[i]` of each chosen pad, as (n, 2)."""
        corrections, rows = self.correlated(choices)
        first, self._done = self._done, self._done + len(choices)
        return corrections, _finish_hash(self._permute, self._permute(rows[None]), first, blocks)[0]

    def correlated(self, choices: Bools) -> tuple[bytes, UInt64s]:
        """The corrections to send, and the rows before hashing, as (n, 2)."""
        corrections, rows = self._extension.extend(-choices.astype(np.uint32)[None])
        return corrections.tobytes(), _as_blocks(np.ascontiguousarray(rows), np.zeros((1, 2), np.uint64))[0]


class PadSender:
    def __init__(self, channel: Channel) -> None:
        choices = random_choices(_DEPTH * WORD_BITS)
        keys = receive_base(channel, choices).reshape(_DEPTH, WORD_BITS, BLOCK_BYTES)
        hash_key = os.urandom(BLOCK_BYTES)
        channel.send(hash_key)
        self._permute = Permutation(hash_key)
        self._extension = ExtensionSender(channel, choices.reshape(_DEPTH, WORD_BITS), keys)
        self._offsets = np.stack([np.zeros(2, np.uint64), self._extension.secret.ravel().view(np.uint64)])
        self._done = 0

    def offer(self, corrections: UInt32s, blocks: int) -> Iterator[UInt64s]:
        """The first `blocks` blocks of both pads of each OT, one by one, as (2, n, 2)."""
        first, self._done = self._done, self._done + len(corrections)
        inner = self._permute(self.correlated(corrections))
        return (
            _finish_hash(self._permute, inner, first, np.full(len(corrections), block, np.uint8))
            for block in range(blocks)
        )

    def correlated(self, corrections: UInt32s) -> UInt64s:
        """The rows of both choices before hashing, as (2, n, 2). They always differ by one secret."""
        return _as_blocks(self._extension.extend(corrections[None]), self._offsets)


def _finish_hash(permute: Permutation, inner: UInt64s, first: int, blocks: UInt8s) -> UInt64s:
    pads = permute(_tweaked(inner, first, blocks))
    pads ^= inner
    return pads


@compiled
def _as_blocks(rows: UInt32s, offsets: UInt64s) -> UInt64s:
    """The extension's rows (4, 1, n) as AES blocks XORed with each offset: (offsets, n, 2)."""
    blocks = np.empty((len(offsets), rows.shape[2], 2), np.uint64)
    for side in range(len(offsets)):
        low, high, out = offsets[side, 0], offsets[side, 1], blocks[side].reshape(-1)
        for i in range(rows.shape[2]):
            out[2 * i] = (rows[0, 0, i] | np.uint64(rows[1, 0, i]) << np.uint64(32)) ^ low
            out[2 * i + 1] = (rows[2, 0, i] | np.uint64(rows[3, 0, i]) << np.uint64(32)) ^ high
    return blocks


@compiled
def _tweaked(inner: UInt64s, first: int, blocks: UInt8s) -> UInt64s:
    tweaked = np.empty(inner.shape, np.uint64)
    for side in range(len(inner)):
        source, out = inner[side].reshape(-1), tweaked[side].reshape(-1)
        for i in range(len(blocks)):
            out[2 * i] = source[2 * i] ^ np.uint64(first + i)
            out[2 * i + 1] = source[2 * i + 1] ^ blocks[i]
    return tweaked
