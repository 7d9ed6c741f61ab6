"""Random correlated OTs for under five bits each: the semi-honest protocol of Yang et al., "Ferret" (2020).

The sender gets a block q and the receiver `q ^ r * delta`, for a random bit r. The lowest bit of q is 0 and
that of delta is 1, so r is the lowest bit of the receiver's block.

Each batch stretches a few OTs kept from the last one, and the first batch a few from SoftSpokenOT. Some of
them puncture trees (Guo et al., "Half-Tree", 2023), whose leaves are OTs in which just one r a tree is 1.
The others are multiplied by a public sparse matrix and added to the leaves. The bits r are then a sample of
learning parity with regular noise (LPN), and look random to the sender.
"""

import os

import numpy as np

from secureboost.arrays import UInt16s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.ot.hashing import TweakableHash
from secureboost.crypto.ot.pads import CORRECTION_BYTES, PadReceiver, PadSender, random_choices
from secureboost.crypto.symmetric import BLOCK_BYTES, key_stream

# emp-ot uses this dimension and length with 918 trees, for 128 bits. Twice the noise leaves a margin
# against the algebraic attacks found since.
DIMENSION = 1 << 15
TREES = 1836
DEPTH = 8
LENGTH = TREES << DEPTH
ROW_WEIGHT = 10

_KEPT = DIMENSION + TREES * DEPTH
_MATRIX_ROWS = 4096
_ALL_BUT_LOWEST = np.uint64(2**64 - 2)


class _Pool:
    """Hands out each OT once, with a number for its tweak that no other hash of this direction has."""

    def __init__(self, keys: bytes, kept: UInt64s) -> None:
        self.hash = TweakableHash(keys[:BLOCK_BYTES])
        self._matrix = key_stream(keys[BLOCK_BYTES:], bytes(BLOCK_BYTES))
        self._kept = kept
        self._ready = np.empty((0, 2), np.uint64)
        self._next_number = 0

    def take(self, count: int) -> tuple[UInt64s, int]:
        """Blocks as (count, 2), and the first of their numbers."""
        parts = []
        missing = count
        while missing > len(self._ready):
            parts.append(self._ready)
            missing -= len(self._ready)
            self._refill()
        parts.append(self._ready[:missing])
        self._ready = self._ready[missing:]
        return parts[0] if len(parts) == 1 else np.concatenate(parts), self._numbers(count)

    def _numbers(self, count: int) -> int:
        first, self._next_number = self._next_number, self._next_number + count
        return first

    def _leaves(self, keys: UInt64s) -> UInt64s:
        """From OTs as (depth, trees, 2) to leaves as (leaves, trees, 2)."""
        raise NotImplementedError

    def _left_children(self, nodes: UInt64s) -> UInt64s:
        inputs = nodes.reshape(-1, 2)
        return self.hash(inputs, self._numbers(len(inputs)), range(1)).reshape(nodes.shape)

    def _refill(self) -> None:
        blocks = self._leaves(self._kept[DIMENSION:].reshape(DEPTH, TREES, 2)).reshape(LENGTH, 2)
        columns = np.empty((_MATRIX_ROWS, ROW_WEIGHT), np.uint16)
        zeros, column_bytes = bytes(columns.nbytes), columns.data.cast("B")
        for start in range(0, LENGTH, _MATRIX_ROWS):
            self._matrix.update_into(zeros, column_bytes)
            _add_products(columns, self._kept, blocks[start : start + _MATRIX_ROWS])
        self._kept, self._ready = blocks[:_KEPT].copy(), blocks[_KEPT:]


class SilentSender(_Pool):
    def __init__(self, channel: Channel) -> None:
        extension = PadSender(channel)
        # The receiver chooses the matrix, since it is the receiver's bits that a bad one would give away.
        message = sized(channel.receive(), 2 * BLOCK_BYTES + _KEPT * CORRECTION_BYTES, "first batch of OTs")
        zero, one = extension.correlated(message[2 * BLOCK_BYTES :].view(np.uint32))
        self.delta: UInt64s = zero[0] ^ one[0]
        self.delta[0] |= 1
        zero[:, 0] &= _ALL_BUT_LOWEST
        super().__init__(message[: 2 * BLOCK_BYTES].tobytes(), zero)
        self._channel = channel

    def _leaves(self, keys: UInt64s) -> UInt64s:
        """The root is delta. A node's children are its hash, and the XOR of the two."""
        nodes = np.empty((1 << DEPTH, TREES, 2), np.uint64)
        nodes[0] = self.delta
        hints = keys.copy()
        for level in range(DEPTH):
            left = self._left_children(nodes[: 1 << level])
            hints[level] ^= np.bitwise_xor.reduce(left)
            _grow(nodes, left)
        self._channel.send(hints.tobytes())
        nodes[..., 0] &= _ALL_BUT_LOWEST
        return nodes


class SilentReceiver(_Pool):
    def __init__(self, channel: Channel) -> None:
        keys, choices = os.urandom(2 * BLOCK_BYTES), random_choices(_KEPT)
        corrections, blocks = PadReceiver(channel).correlated(choices)
        channel.send(keys + corrections)
        blocks[:, 0] = blocks[:, 0] & _ALL_BUT_LOWEST | choices
        super().__init__(keys, blocks)
        self._channel = channel

    def _leaves(self, keys: UInt64s) -> UInt64s:
        """Each level is the sender's, but for one node a tree, which differs from it by delta."""
        hints = (
            sized(self._channel.receive(), keys.nbytes, "batch of OTs").view(np.uint64).reshape(keys.shape)
        )
        nodes = np.empty((1 << DEPTH, TREES, 2), np.uint64)
        nodes[0] = 0
        trees, punctured = np.arange(TREES), np.zeros(TREES, np.int64)
        for level in range(DEPTH):
            left = self._left_children(nodes[: 1 << level])
            left[punctured, trees] ^= hints[level] ^ keys[level] ^ np.bitwise_xor.reduce(left)
            _grow(nodes, left)
            # A choice of 1 has put delta into the left child, which follows the right ones.
            punctured += (keys[level, :, 0] & 1).astype(np.int64) << level
        nodes[..., 0] &= _ALL_BUT_LOWEST
        nodes[punctured, trees, 0] |= np.uint64(1)
        return nodes


def _grow(nodes: UInt64s, left: UInt64s) -> None:
    nodes[: len(left)] ^= left
    nodes[len(left) : 2 * len(left)] = left


@compiled
def _add_products(columns: UInt16s, secret: UInt64s, blocks: UInt64s) -> None:
    source, target = secret.reshape(-1), blocks.reshape(-1)
    for row in range(len(blocks)):
        low, high = target[2 * row], target[2 * row + 1]
        for entry in range(ROW_WEIGHT):
            at = 2 * (columns[row, entry] & DIMENSION - 1)
            low ^= source[at]
            high ^= source[at + 1]
        target[2 * row], target[2 * row + 1] = low, high
