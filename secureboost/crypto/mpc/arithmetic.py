"""The operations on shared arrays that take messages. Every party makes the same calls in the same order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import Bools, UInt64s
from secureboost.crypto.mpc.backend import Parties
from secureboost.crypto.mpc.shared import (
    ACTIVE,
    WORD_BITS,
    Array,
    Bits,
    Role,
    Shared,
    SharedArray,
    exact_words,
)
from secureboost.crypto.mpc.switch import Switch
from secureboost.crypto.mpc.words import LIMB, Integers, Shape, Words
from secureboost.crypto.symmetric import random_bytes

# One OT takes about as long as this many bits of what it carries.
_OT_COST = 128


@dataclass(frozen=True)
class Opening:
    """`recipient` is None for every party. `values` is None at a party that does not learn them."""

    purpose: str
    recipient: int | None
    shape: Shape
    values: NDArray[Any] | None


class Arithmetic:
    """The active party works with passive party `peer`, and any others stand by. One thread at a time."""

    def __init__(self, parties: Parties, peer: int = 1) -> None:
        if not 1 <= peer < parties.count:
            raise ValueError(f"There is no passive party number {peer}.")
        self.peer, self.party_count = peer, parties.count
        # Each is told of every opening.
        self.observers: list[Callable[[Opening], None]] = []
        self._parties, self._pair, self._role = parties, parties.pair(peer), parties.role
        self._holder = peer if parties.count > 2 else None
        self._stands_by = not (parties.plays(ACTIVE) or parties.plays(peer))

    @property
    def is_clear(self) -> bool:
        return self._role is Role.CLEAR

    def plays(self, party: int) -> bool:
        """Whether this process is that party. The clear twin is all of them."""
        return self._parties.plays(party)

    def pair(self, peer: int) -> "Arithmetic":
        """The same arithmetic with another passive party. Its results stay with it until made common."""
        other = Arithmetic(self._parties, peer)
        other.observers = self.observers
        return other

    def common(self, x: Array) -> Array:
        """`x` in a form that every pair can use."""
        if x.holder is None:
            return x
        return type(x)(self._parties.reshare(x.words, x.width, x.holder), x.width, x.role, None)

    def constant(self, values: Integers, bits: int) -> Shared:
        return Shared.public(values, bits, self._role)

    def constant_bits(self, values: Bools | bool) -> Bits:
        return Bits(Words.zeros((), 1), 1, self._role, None) ^ values

    def input(self, owner: int, values: Integers | None, shape: Shape, bits: int) -> Shared:
        """The owner's private integers. What any other party passes is ignored."""
        words = self._private(owner, values, shape, bits)
        return Shared.checked(words, bits, self._role, self._input_holder(owner))

    def random_bits(self, shape: Shape) -> Bits:
        return self._bits(random_bytes(math.prod(shape)) > 127, shape)

    def open(self, x: Shared | Bits, recipient: int | None, purpose: str) -> NDArray[Any] | None:
        """The one way in which a party learns a value. `recipient` None is every party; others get None."""
        if recipient is not None and not 0 <= recipient < self.party_count:
            raise ValueError(f"There is no party number {recipient}.")
        words = self._parties.open(x.words, x.width, x.holder, recipient)
        values = None
        if words is not None:
            values = words.bit(0) if isinstance(x, Bits) else words.signed(x.width).integers()
        for observer in self.observers:
            observer(Opening(purpose, recipient, x.shape, values))
        return values

    def to_words(self, x: Shared) -> UInt64s:
        """This party's share. The pair's two add up to `x` modulo 2**(bits + 1); higher bits mean nothing."""
        return self._own(_one_word(x)).low

    def from_words(self, words: UInt64s, bits: int) -> Shared:
        """The inverse of `to_words`, for shares that the pair has made itself. A bystander passes zeros."""
        return _one_word(self._shared(Words(words), bits, words.shape))

    def round_noisy(self, words: UInt64s, shift: int, bits: int) -> Shared:
        """`x` from shares of `(x << shift) + noise` modulo 2**64, with 0 <= noise < 2**(shift - 1)."""
        if shift < 1 or shift + bits > WORD_BITS:
            raise ValueError(f"The shift must be positive, and with the bits come to {WORD_BITS} at most.")
        noisy = Words(words.ravel()).signed(shift + bits + 1)
        return self._shared(self._pair.round_noisy(noisy, shift, bits + 1), bits, words.shape)

    def store(self, x: Shared) -> UInt64s:
        """This party's share for keeping. It takes every party's to get `x` back."""
        return self._parties.store(self.common(_one_word(x)).words, x.width).signed(x.width).low

    def restore(self, words: UInt64s, bits: int) -> Shared:
        restored = self._parties.restore(Words(words), bits + 1)
        return _one_word(Shared.checked(restored, bits, self._role, None))

    def extend(self, x: Shared, bits: int) -> Shared:
        """`x` with `bits` bits. Only widening takes a message."""
        if bits <= x.bits:
            return x.narrow(bits)
        return self._shared(self._pair.extend(self._flat(x), x.width, bits + 1), bits, x.shape)

    def truncate(self, x: Shared, shift: int) -> Shared:
        """`x >> shift`, rounded down exactly, and `shift` bits narrower."""
        if not 0 <= shift < x.bits:
            raise ValueError("Truncation must leave at least one bit.")
        if not shift:
            return x
        return self._shared(
            self._pair.truncate(self._flat(x), shift, x.width - shift), x.bits - shift, x.shape
        )

    def multiply(self, x: Shared, y: Shared, bits: int | None = None) -> Shared:
        """`x * y`, which must fit in `bits`, by default the sum of their widths."""
        bits = x.bits + y.bits if bits is None else bits
        size = math.prod(np.broadcast_shapes(x.shape, y.shape))
        x, y = sorted((x, y), key=lambda z: z.width * (z.size * _OT_COST + size * (bits - z.width // 2)))
        values, ungroup = _group(x.shape, self._at_least(y, bits))
        return self._shared(ungroup(self._pair.multiply(self._flat(x), x.width, values, bits + 1)), bits)

    def square(self, x: Shared, bits: int | None = None) -> Shared:
        bits = 2 * x.bits if bits is None else bits
        return self._shared(self._pair.square(self._flat(x), x.width, bits + 1), bits, x.shape)

    def multiply_private(
        self, x: Shared, owner: int, values: Integers | None, shape: Shape, value_bits: int, bits: int
    ) -> Shared:
        """`x` times the owner's signed integers of `value_bits` bits. The product must fit in `bits`."""
        if owner not in (ACTIVE, self.peer):
            raise ValueError("The owner of a private factor must be one of the pair.")
        factors = self._private(owner, values, shape, value_bits).reshape(-1)
        grouped, ungroup = _group(shape, self._at_least(x, bits))
        product = self._pair.multiply_private(owner == ACTIVE, factors, value_bits, grouped, bits + 1)
        return self._shared(ungroup(product), bits)

    def is_negative(self, x: Shared) -> Bits:
        return self._bits(self._pair.top_bit(self._flat(x), x.bits), x.shape)

    def less(self, x: Shared | Integers, y: Shared | Integers) -> Bits:
        difference, width = self._difference(x, y)
        return self._bits(self._pair.top_bit(difference.reshape(-1), width), difference.shape)

    def compare(self, x: Shared | Integers, y: Shared | Integers) -> tuple[Bits, Bits]:
        """`x < y` and `x == y`, for the cost of one of them."""
        difference, width = self._difference(x, y)
        less, equal = self._pair.sign(difference.reshape(-1), width)
        return self._bits(less, difference.shape), self._bits(equal, difference.shape)

    def equal(self, x: Shared | Integers, y: Shared | Integers) -> Bits:
        return self.compare(x, y)[1]

    def both(self, first: Bits, second: Bits) -> Bits:
        shape = np.broadcast_shapes(first.shape, second.shape)
        flat = [self._flat(bits.broadcast_to(shape)).bit(0) for bits in (first, second)]
        return self._bits(self._pair.both(*flat), shape)

    def either(self, first: Bits, second: Bits) -> Bits:
        return ~self.both(~first, ~second)

    def to_bits(self, x: Shared) -> Bits:
        """Two's complement along a new last axis, lowest first."""
        return self._bits(self._pair.to_bits(self._flat(x), x.bits), (*x.shape, x.bits))

    def to_integer(self, x: Bits, bits: int) -> Shared:
        return self._shared(self._pair.to_integer(self._flat(x).bit(0), bits + 1), bits, x.shape)

    def select(self, condition: Bits, x: Shared | Integers, y: Shared | Integers = 0) -> Shared:
        """`x` where the condition holds and `y` elsewhere."""
        return self.select_each(condition, [x], [y])[0]

    def select_each(
        self, condition: Bits, xs: Sequence[Shared | Integers], ys: Sequence[Shared | Integers]
    ) -> list[Shared]:
        """`select` for several arrays, of any widths, on the same OTs."""
        pairs = [self._alike(x, y) for x, y in zip(xs, ys, strict=True)]
        groups = [_group(condition.shape, self._own(x) - self._own(y)) for x, y in pairs]
        widths = [y.width for _, y in pairs]
        masked = self._pair.mask(self._flat(condition).bit(0), [values for values, _ in groups], widths)
        return [
            self._shared(ungroup(words) + y.words, y.bits)
            for words, (_, ungroup), (_, y) in zip(masked, groups, pairs, strict=True)
        ]

    def switch(self, owners: Sequence[int] | NDArray[np.integer[Any]], bits: Bools) -> Switch:
        """For multiplying by private bits. Party `owners[i]` knows `bits[i]`; others pass anything there."""
        return Switch(self._parties, np.asarray(owners, np.int64), np.asarray(bits, np.bool_), self.peer)

    def lookup(self, index: Shared, tables: Sequence[NDArray[Any]], bits: Sequence[int]) -> list[Shared]:
        """`table[index]` for each public table, all of one length, with entries of so many bits."""
        words = [exact_words(table, size) for table, size in zip(tables, bits, strict=True)]
        if any(table.shape != (len(tables[0]),) for table in words) or max(bits) > WORD_BITS:
            raise ValueError(
                f"Tables must be flat and of one length, with at most {WORD_BITS} bits an entry."
            )
        found = self._pair.lookup(self._index(index, len(tables[0])), words, [size + 1 for size in bits])
        return [self._shared(entry, size, index.shape) for entry, size in zip(found, bits, strict=True)]

    def one_hot(self, index: Shared, size: int) -> Bits:
        """`index[..., None] == arange(size)`, where 0 <= index < size."""
        return self._bits(self._pair.one_hot(self._index(index, size), size), (*index.shape, size))

    def _input_holder(self, owner: int) -> int | None:
        return owner if owner != ACTIVE and self.party_count > 2 else None

    def _private(self, owner: int, values: Integers | None, shape: Shape, bits: int) -> Words:
        if not 0 <= owner < self.party_count:
            raise ValueError(f"There is no party number {owner}.")
        if not self.plays(owner):
            return Words.zeros(shape, bits + 1)
        if values is None:
            raise ValueError("The owner of a private input must give its values.")
        return exact_words(values, bits).broadcast_to(shape)

    def _own(self, x: SharedArray) -> Words:
        if x.holder not in (None, self.peer):
            raise ValueError("This value is held by another pair. Make it common first.")
        return Words.zeros(x.shape, x.width) if self._stands_by else x.words

    def _flat(self, x: SharedArray) -> Words:
        return self._own(x).reshape(-1)

    def _at_least(self, x: Shared, bits: int) -> Words:
        return self._own(x if x.bits >= bits else self.extend(x, bits))

    def _index(self, index: Shared, size: int) -> UInt64s:
        index = index.narrow(min(index.bits, WORD_BITS))
        return self._at_least(index, (size - 1).bit_length() - 1).low.ravel()

    def _alike(self, x: Shared | Integers, y: Shared | Integers) -> tuple[Shared, Shared]:
        bits = max(z.bits for z in (x, y) if isinstance(z, Shared))
        x, y = (self.extend(z, bits) if isinstance(z, Shared) else self.constant(z, bits) for z in (x, y))
        return x, y

    def _difference(self, x: Shared | Integers, y: Shared | Integers) -> tuple[Words, int]:
        """It may take the spare bit."""
        x, y = self._alike(x, y)
        return self._own(x) - self._own(y), x.width

    def _shared(self, words: Words, bits: int, shape: Shape | None = None) -> Shared:
        return Shared.checked(
            words if shape is None else words.reshape(*shape), bits, self._role, self._holder
        )

    def _bits(self, bits: Bools, shape: Shape) -> Bits:
        return Bits(Words(bits.astype(np.uint64).reshape(shape)), 1, self._role, self._holder)


def _one_word(x: Shared) -> Shared:
    if x.width > LIMB:
        raise ValueError(f"Only integers of up to {WORD_BITS} bits have shares of one word.")
    return x


def _group(shape: Shape, values: Words) -> tuple[Words, Callable[[Words], Words]]:
    """Broadcast `values` against `shape`, as a line for each element of that shape. Also the way back."""
    full = np.broadcast_shapes(shape, values.shape)
    padded = (1,) * (len(full) - len(shape)) + shape
    order = sorted(range(len(full)), key=lambda axis: padded[axis] != full[axis])
    columns = math.prod(size for size, own in zip(full, padded, strict=True) if size != own)
    moved = values.broadcast_to(full).map(lambda limb: limb.transpose(order))
    back = sorted(range(len(full)), key=order.__getitem__)
    return (
        moved.reshape(math.prod(shape), columns),
        lambda lines: lines.map(lambda limb: limb.reshape(moved.shape).transpose(back)),
    )
