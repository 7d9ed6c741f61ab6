"""The circular correlation-robust hash P(z) ^ z, with z = sigma(x), of Guo, Katz, Wang and Yu (2020).

P is AES under a public key, and sigma maps the halves (a, b) to (a ^ b, a). Semi-honest OT extension and
Half-Tree are proved with this hash. Its inputs must differ, so a number and a block's place in the output
are added to each. One guess at a secret input can be tried against every output of one key, so the key
changes often, as it does in libOTe.
"""

import numpy as np

from secureboost.arrays import UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.symmetric import BLOCK_BYTES, block_cipher, key_stream

# The most tweaks under one key. Work also goes in tiles of this many blocks, which stay in the cache.
BLOCKS_PER_KEY = 8192
NO_OFFSET = np.zeros((1, 2), np.uint64)


class BlockHash:
    """Two with one seed agree as long as they are asked for the same sizes in the same order."""

    def __init__(self, seed: bytes) -> None:
        self._keys = key_stream(seed, bytes(BLOCK_BYTES))
        self._rekey()
        # The library wants room for one block more than it writes.
        self._plain, self._encrypted = np.empty((2, 2 * BLOCKS_PER_KEY + 24), np.uint64)
        self._plain_bytes, self._encrypted_bytes = self._plain.data.cast("B"), self._encrypted.data.cast("B")

    def __call__(self, inputs: UInt64s, number: int, place: int, offsets: UInt64s, out: UInt64s) -> None:
        """Fill `out[k, i]` with the hash of `inputs[i] ^ offsets[k]`, numbered `number + i`, from a place on.

        `out[k]` is contiguous, and its lines are one word or whole blocks.
        """
        count = -(-out.shape[2] // 2)
        step = max(1, BLOCKS_PER_KEY // count)
        for row in range(0, len(inputs), step):
            tile = inputs[row : row + step].reshape(-1)
            for first in range(0, count, BLOCKS_PER_KEY):
                places = min(BLOCKS_PER_KEY, count - first)
                blocks = places * len(tile) // 2
                if blocks > self._left:
                    self._rekey()
                self._left -= blocks
                for side in range(len(offsets)):
                    # This is whole rows or part of one, so flattening it makes no copy.
                    target = out[side, row : row + step, 2 * first : 2 * (first + places)].reshape(-1)
                    _mix(tile, offsets[side], number + row, place + first, places, self._plain)
                    self._encrypt(self._plain_bytes[: blocks * BLOCK_BYTES], self._encrypted_bytes)
                    _feed_forward(self._plain, self._encrypted, out.shape[2] == 1, target)

    def _rekey(self) -> None:
        self._encrypt = block_cipher(self._keys.update(bytes(BLOCK_BYTES))).update_into
        self._left = BLOCKS_PER_KEY


@compiled
def _mix(words: UInt64s, offset: UInt64s, number: int, place: int, places: int, out: UInt64s) -> None:
    low, high = offset[0], offset[1]
    if places == 1:
        for i in range(len(words) // 2):
            first = words[2 * i] ^ low
            out[2 * i] = first ^ words[2 * i + 1] ^ high ^ np.uint64(number + i)
            out[2 * i + 1] = first ^ np.uint64(place)
        return
    for i in range(len(words) // 2):
        first = words[2 * i] ^ low
        mixed = first ^ words[2 * i + 1] ^ high ^ np.uint64(number + i)
        for block in range(places):
            at = np.uint64(2 * (i * places + block))
            out[at], out[at + np.uint64(1)] = mixed, first ^ np.uint64(place + block)


@compiled
def _feed_forward(plain: UInt64s, encrypted: UInt64s, one_word: bool, out: UInt64s) -> None:
    if one_word:
        for i in range(len(out)):
            out[i] = plain[2 * i] ^ encrypted[2 * i]
    else:
        for i in range(len(out)):
            out[i] = plain[i] ^ encrypted[i]
