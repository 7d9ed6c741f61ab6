"""The clear twin: one process plays every party on plain integers, and raises where shares would go wrong."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Bools, UInt64s
from secureboost.crypto.mpc.arithmetic import Arithmetic
from secureboost.crypto.mpc.backend import PrivateMask
from secureboost.crypto.mpc.shared import Role, check_estimate
from secureboost.crypto.mpc.words import Words


def clear_twin(parties: int = 2) -> Arithmetic:
    """`parties` counts the active party too."""
    return Arithmetic(_ClearParties(parties))


class ClearPrimitives:
    def extend(self, x: Words, width: int, to: int) -> Words:
        return x.stored(to)

    def multiply(self, x: Words, width: int, y: Words, to: int) -> Words:
        return _product(x[:, None], y, to)

    def square(self, x: Words, width: int, to: int) -> Words:
        return _product(x, x, to)

    def multiply_private(self, by_active: bool, x: Words, bits: int, y: Words, to: int) -> Words:
        return _product(x[:, None], y, to)

    def truncate(self, x: Words, shift: int, to: int) -> Words:
        return x >> shift

    def round_noisy(self, x: Words, shift: int, to: int) -> Words:
        if x.bit(shift - 1).any():
            raise OverflowError("The noise of a sum is negative or too large to be rounded away.")
        return x >> shift

    def top_bit(self, x: Words, width: int) -> Bools:
        return x.bit(width - 1)

    def sign(self, x: Words, width: int) -> tuple[Bools, Bools]:
        return x.bit(width - 1), np.asarray((x.low if x.high is None else x.low | x.high) == 0)

    def to_bits(self, x: Words, count: int) -> Bools:
        return np.asarray(x.digits(count) == 1)

    def both(self, first: Bools, second: Bools) -> Bools:
        return first & second

    def to_integer(self, bits: Bools, to: int) -> Words:
        return Words.of(bits, to)

    def mask(self, bits: Bools, values: Sequence[Words], widths: Sequence[int]) -> list[Words]:
        return [value.where(bits[:, None]) for value in values]

    def private_mask(self, active_bits: Bools, passive_bits: Bools) -> PrivateMask:
        return lambda first, second, _: (
            first.where(active_bits[:, None]),
            second.where(passive_bits[:, None]),
        )

    def lookup(self, index: UInt64s, tables: Sequence[Words], widths: Sequence[int]) -> list[Words]:
        _check_index(index, tables[0].shape[0])
        return [table[index] for table in tables]

    def one_hot(self, index: UInt64s, size: int) -> Bools:
        _check_index(index, size)
        return np.asarray(index[:, None] == np.arange(size, dtype=np.uint64))


class _ClearParties:
    role = Role.CLEAR

    def __init__(self, count: int) -> None:
        self.count = count

    def plays(self, party: int) -> bool:
        return True

    def pair(self, peer: int) -> ClearPrimitives:
        return ClearPrimitives()

    def reshare(self, x: Words, width: int, holder: int) -> Words:
        return x

    def open(self, x: Words, width: int, holder: int | None, recipient: int | None) -> Words:
        return x

    def store(self, x: Words, width: int) -> Words:
        return x

    def restore(self, x: Words, width: int) -> Words:
        return x


def _product(x: Words, y: Words, to: int) -> Words:
    x, y = x.stored(max(to, x.capacity, y.capacity)), y.stored(max(to, x.capacity, y.capacity))
    check_estimate(x.floats() * y.floats(), x.capacity)
    return x * y


def _check_index(index: UInt64s, size: int) -> None:
    if index.size and index.max() >= size:
        raise OverflowError("A shared index lies outside its table.")
