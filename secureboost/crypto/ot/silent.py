"""Random correlated OTs for under five bits each: the semi-honest protocol of Yang et al., "Ferret" (2020).

The sender gets a block q and the receiver `q ^ r * delta`, for a random bit r. The lowest bit of q is 0 and
that of delta is 1, so r is the lowest bit of the receiver's block.

Each batch stretches a few OTs kept from the last one, and the first batch a few from SoftSpokenOT. Some of
them puncture trees (Guo et al., "Half-Tree", 2023), whose leaves are OTs in which just one r a tree is 1.
The others are multiplied by a public sparse matrix and added to the leaves. The bits r are then a sample of
learning parity with regular noise (LPN), and look random to the sender.
"""

import os
from abc import ABC, abstractmethod
from collections import deque
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from secureboost.arrays import Int64s, UInt16s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.ot.hashing import NO_OFFSET, BlockHash
from secureboost.crypto.ot.pads import CORRECTION_BYTES, PadReceiver, PadSender, random_choices
from secureboost.crypto.symmetric import BLOCK_BYTES, key_stream

# One place in 256 is noisy, so about 128 among as many rows as there are unknowns. That is emp-ot's rule, and
# its estimates put the best known attacks near 2**147. More trees or deeper ones would be weaker.
DIMENSION = 1 << 15
TREES = 1836
DEPTH = 8
LENGTH = TREES << DEPTH
ROW_WEIGHT = 10

# A batch is this many independent samples side by side, so that one read from the cache serves them all.
LANES = 2

_SECRET = LANES * DIMENSION
_ALL_TREES = LANES * TREES
_KEPT = _SECRET + _ALL_TREES * DEPTH
BATCH = LANES * LENGTH - _KEPT
_ALL_BUT_LOWEST = np.uint64(2**64 - 2)


class Pool(ABC):
    """Hands out each OT once, with a number for its tweak that no other hash of this direction has."""

    def __init__(self, seed: bytes, kept: UInt64s) -> None:
        self.hash = BlockHash(seed)
        # A row of the secret that straddled two lines of the cache would take two reads.
        room = np.empty(kept.size + 8, np.uint64)
        self._kept = room[-room.ctypes.data % 64 // 8 :][: kept.size].reshape(kept.shape)
        self._kept[:] = kept
        self._ready: deque[UInt64s] = deque()
        self._next_number = self.available = 0

    def stock(self, count: int) -> None:
        """Make batches until so many OTs are available. Both ends must do so at the same point."""
        while self.available < count:
            leaves, noise = self._leaves(self._kept[_SECRET:].reshape(DEPTH, _ALL_TREES, 2))
            blocks = leaves.reshape(-1, 2)
            _add_products(_matrix(), self._kept, blocks)
            blocks[noise, 0] ^= np.uint64(1)
            self._kept[:] = blocks[:_KEPT]
            self._ready.append(blocks[_KEPT:])
            self.available += BATCH

    def take(self, count: int) -> list[tuple[UInt64s, int]]:
        """So many available OTs, in runs: their blocks as (n, 2), and the first of their numbers."""
        runs = []
        self.available -= count
        while count:
            blocks = self._ready.popleft()
            if len(blocks) > count:
                self._ready.appendleft(blocks[count:])
                blocks = blocks[:count]
            runs.append((blocks, self._numbers(len(blocks))))
            count -= len(blocks)
        return runs

    def _numbers(self, count: int) -> int:
        first, self._next_number = self._next_number, self._next_number + count
        return first

    @abstractmethod
    def _leaves(self, keys: UInt64s) -> tuple[UInt64s, Int64s]:
        """From OTs (depth, trees, 2) to leaves (leaves, trees, 2), and the flat places whose r is 1."""

    def _grow(self, nodes: UInt64s, level: int) -> UInt64s:
        """Replace each node by its right child, and append the left. Return the XOR of a tree's left ones."""
        parents, left = nodes[: 1 << level], nodes[1 << level : 2 << level]
        inputs, sums = parents.reshape(-1, 2), np.zeros((_ALL_TREES, 2), np.uint64)
        self.hash(inputs, self._numbers(len(inputs)), 0, NO_OFFSET, left.reshape(1, -1, 2))
        _add_left_children(left.reshape(len(left), -1), parents.reshape(len(left), -1), sums.reshape(-1))
        return sums


class SilentSender(Pool):
    def __init__(self, channel: Channel) -> None:
        extension = PadSender(channel)
        message = sized(channel.receive(), BLOCK_BYTES + _KEPT * CORRECTION_BYTES, "first batch of OTs")
        zero, one = extension.correlated(message[BLOCK_BYTES:].view(np.uint32))
        self.delta: UInt64s = zero[0] ^ one[0]
        self.delta[0] |= 1
        # What choices 0 and 1 add to a block.
        self.offsets = np.vstack([NO_OFFSET, self.delta])
        zero[:, 0] &= _ALL_BUT_LOWEST
        super().__init__(message[:BLOCK_BYTES].tobytes(), zero)
        self._channel = channel

    def _leaves(self, keys: UInt64s) -> tuple[UInt64s, Int64s]:
        """The root is delta. A node's children are its hash, and the XOR of the two."""
        nodes = np.empty((1 << DEPTH, _ALL_TREES, 2), np.uint64)
        nodes[0] = self.delta
        hints = keys.copy()
        for level in range(DEPTH):
            hints[level] ^= self._grow(nodes, level)
        self._channel.send(hints.tobytes())
        return nodes, np.empty(0, np.int64)


class SilentReceiver(Pool):
    def __init__(self, channel: Channel) -> None:
        seed, choices = os.urandom(BLOCK_BYTES), random_choices(_KEPT)
        corrections, blocks = PadReceiver(channel).correlated(choices)
        channel.send(seed + corrections)
        blocks[:, 0] = blocks[:, 0] & _ALL_BUT_LOWEST | choices
        super().__init__(seed, blocks)
        self._channel = channel

    def _leaves(self, keys: UInt64s) -> tuple[UInt64s, Int64s]:
        """Each level is the sender's, but for one node a tree, which differs from it by delta."""
        hints = (
            sized(self._channel.receive(), keys.nbytes, "batch of OTs").view(np.uint64).reshape(keys.shape)
        )
        nodes = np.empty((1 << DEPTH, _ALL_TREES, 2), np.uint64)
        nodes[0] = 0
        punctured = np.arange(_ALL_TREES)
        for level in range(DEPTH):
            correction = hints[level] ^ keys[level] ^ self._grow(nodes, level)
            _correct(nodes.reshape(-1, 2), punctured, _ALL_TREES << level, correction)
            # A choice of 1 has put delta into the left child.
            punctured += (keys[level, :, 0] & 1).astype(np.int64) * (_ALL_TREES << level)
        return nodes, punctured


@cache
def _matrix() -> UInt16s:
    """The places of each row's ones, row after row. The seed is public, and plainly not chosen to be weak."""
    stream = key_stream(b"SecureBoost: LPN", bytes(BLOCK_BYTES)).update(bytes(2 * LENGTH * ROW_WEIGHT))
    return np.asarray(np.frombuffer(stream, "<u2") & DIMENSION - 1)


@compiled
def _add_left_children(left: UInt64s, parents: UInt64s, sums: UInt64s) -> None:
    for node in range(len(left)):
        for word in range(len(sums)):
            parents[node, word] ^= left[node, word]
            sums[word] ^= left[node, word]


@compiled
def _correct(nodes: UInt64s, right: Int64s, to_left: int, correction: UInt64s) -> None:
    for tree in range(len(right)):
        for word in range(2):
            nodes[right[tree], word] ^= correction[tree, word]
            nodes[right[tree] + to_left, word] ^= correction[tree, word]


@intrinsic  # type: ignore[untyped-decorator]
def _add_row(typing_context: Any, columns: Any, secret: Any, leaves: Any, row: Any) -> Any:
    """Clear the lowest bits of a row of leaves and add its rows of the secret, all lanes in one register."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        lanes, row = ir.VectorType(word, 2 * LANES), values[3]
        columns, secret, leaves = (
            context.make_array(signature.args[i])(context, builder, values[i]).data for i in range(3)
        )

        def line(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array, lanes.as_pointer()), [index])

        total = builder.and_(builder.load(line(leaves, row), align=8), lanes([-2, -1] * LANES))
        first = builder.gep(columns, [builder.mul(row, word(ROW_WEIGHT))])
        for entry in range(ROW_WEIGHT):
            column = builder.zext(builder.load(builder.gep(first, [word(entry)])), word)
            total = builder.xor(total, builder.load(line(secret, column), align=8))
        builder.store(total, line(leaves, row), align=8)

    return types.void(columns, secret, leaves, types.int64), generate


@compiled
def _add_products(columns: UInt16s, secret: UInt64s, leaves: UInt64s) -> None:
    for row in range(LENGTH):
        _add_row(columns, secret, leaves, row)
