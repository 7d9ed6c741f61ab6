"""The tweakable circular correlation-robust hash P(P(x) ^ tweak) ^ P(x) of Guo, Katz, Wang and Yu (2020).

P is AES under a public key. A tweak is a number and a block's place in the output.
"""

import numpy as np

from secureboost.arrays import UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.symmetric import BLOCK_BYTES, block_cipher

# Work goes in tiles of this many blocks, which stay in the cache from one pass to the next.
_TILE = 4096


class TweakableHash:
    """One thread at a time."""

    def __init__(self, key: bytes) -> None:
        self._encrypt = block_cipher(key).update_into
        self._allocate(_TILE)

    def __call__(
        self, inputs: UInt64s, number: int, places: range, offset: UInt64s | None, out: UInt64s
    ) -> None:
        """Write to `out` those blocks of the hash of each `inputs[i] ^ offset`, with number `number + i`."""
        count = len(places)
        if count > self._capacity:
            self._allocate(count)
        inner, tweaked, outer = self._arrays
        inner_bytes, tweaked_bytes, outer_bytes = self._bytes
        words, outputs = inputs.reshape(-1), out.reshape(-1)
        step = max(1, _TILE // count)
        for start in range(0, len(inputs), step):
            size = min(step, len(inputs) - start)
            tile = words[2 * start : 2 * (start + size)]
            if offset is None:
                self._encrypt(tile.data.cast("B"), inner_bytes)
            else:
                _add_offset(tile, offset, tweaked)
                self._encrypt(tweaked_bytes[: size * BLOCK_BYTES], inner_bytes)
            _add_tweaks(inner, size, number + start, places.start, count, tweaked)
            self._encrypt(tweaked_bytes[: size * count * BLOCK_BYTES], outer_bytes)
            _feed_forward(inner, outer, count, outputs[2 * count * start : 2 * count * (start + size)])

    def _allocate(self, capacity: int) -> None:
        # The library wants room for one block more than it writes.
        self._arrays = list(np.empty((3, 2 * capacity + 24), np.uint64))
        self._bytes = [array.data.cast("B") for array in self._arrays]
        self._capacity = capacity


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
