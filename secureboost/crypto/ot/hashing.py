"""The tweakable circular correlation-robust hash P(P(x) ^ tweak) ^ P(x) of Guo, Katz, Wang and Yu (2020).

P is AES under a public key. A tweak is a number and a block's place in the output. One guess at a secret
input can be tried against every output of one key, so the key changes often, as it does in libOTe.
"""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.symmetric import BLOCK_BYTES, block_cipher, key_stream

# The most tweaks under one key. Work also goes in tiles of this many blocks, which stay in the cache.
BLOCKS_PER_KEY = 8192


class TweakableHash:
    """Two with one seed agree as long as they are asked for the same sizes in the same order."""

    def __init__(self, seed: bytes) -> None:
        self._keys = key_stream(seed, bytes(BLOCK_BYTES))
        self._rekey()
        # The library wants room for one block more than it writes.
        self._arrays = list(np.empty((3, 2 * BLOCKS_PER_KEY + 24), np.uint64))
        self._bytes = [array.data.cast("B") for array in self._arrays]

    def __call__(
        self, inputs: UInt64s, number: int, places: range, offsets: Sequence[UInt64s | None], out: UInt64s
    ) -> None:
        """Set `out[k, i]` to those blocks of the hash of `inputs[i] ^ offsets[k]`, numbered `number + i`."""
        step = max(1, BLOCKS_PER_KEY // len(places))
        for row in range(0, len(inputs), step):
            tile = inputs[row : row + step].reshape(-1)
            for block in range(0, len(places), BLOCKS_PER_KEY):
                some = places[block : block + BLOCKS_PER_KEY]
                blocks = len(some) * len(tile) // 2
                if blocks > self._left:
                    self._rekey()
                self._left -= blocks
                for side, offset in enumerate(offsets):
                    # This is whole rows or part of one, so flattening it makes no copy.
                    target = out[side, row : row + step, 2 * block : 2 * (block + len(some))].reshape(-1)
                    self._hash_tile(tile, number + row, some, offset, target)

    def _rekey(self) -> None:
        self._encrypt = block_cipher(self._keys.update(bytes(BLOCK_BYTES))).update_into
        self._left = BLOCKS_PER_KEY

    def _hash_tile(
        self, words: UInt64s, number: int, places: range, offset: UInt64s | None, out: UInt64s
    ) -> None:
        inner, tweaked, outer = self._arrays
        inner_bytes, tweaked_bytes, outer_bytes = self._bytes
        if offset is None:
            self._encrypt(words.data.cast("B"), inner_bytes)
        else:
            _add_offset(words, offset, tweaked)
            self._encrypt(tweaked_bytes[: words.nbytes], inner_bytes)
        _add_tweaks(inner, len(words) // 2, number, places.start, len(places), tweaked)
        self._encrypt(tweaked_bytes[: out.nbytes], outer_bytes)
        _feed_forward(inner, outer, len(places), out)


@compiled
def _add_offset(words: UInt64s, offset: UInt64s, out: UInt64s) -> None:
    low, high = offset[0], offset[1]
    for i in range(len(words) // 2):
        out[2 * i], out[2 * i + 1] = words[2 * i] ^ low, words[2 * i + 1] ^ high


@compiled
def _add_tweaks(inner: UInt64s, size: int, number: int, place: int, count: int, out: UInt64s) -> None:
    if count == 1:
        for i in range(size):
            out[2 * i] = inner[2 * i] ^ np.uint64(number + i)
            out[2 * i + 1] = inner[2 * i + 1] ^ np.uint64(place)
        return
    for i in range(size):
        low, high = inner[2 * i] ^ np.uint64(number + i), inner[2 * i + 1]
        for block in range(count):
            at = np.uint64(2 * (i * count + block))
            out[at], out[at + np.uint64(1)] = low, high ^ np.uint64(place + block)


@compiled
def _feed_forward(inner: UInt64s, outer: UInt64s, count: int, out: UInt64s) -> None:
    if count == 1:
        for i in range(len(out)):
            out[i] = inner[i] ^ outer[i]
        return
    for i in range(len(out) // (2 * count)):
        low, high = inner[2 * i], inner[2 * i + 1]
        for block in range(count):
            at = np.uint64(2 * (i * count + block))
            out[at], out[at + np.uint64(1)] = outer[at] ^ low, outer[at + np.uint64(1)] ^ high
