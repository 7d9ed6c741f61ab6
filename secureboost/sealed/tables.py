"""Smooth functions of shared numbers, as public tables of quadratic pieces.

Every party must hold the very same table, so entries come from `decimal` and from IEEE arithmetic, whose
results do not depend on the processor as those of NumPy's exp and log do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from functools import cache, cached_property

import numpy as np

from secureboost.arrays import Int64s
from secureboost.crypto.mpc import WORD_BITS, Arithmetic, Bits, Shared, concatenate, stack
from secureboost.crypto.mpc.shared import Array
from secureboost.sealed.fixed import fixed, normalise, rounded, saturate
from secureboost.sealed.widths import FRACTION

# Chebyshev's nodes, stretched so that a piece is exact where it begins: a margin of 0 gives just 1/2.
_NODES = 0.0, 0.464, 0.928
_GUARD_BITS = 2
# Values read at once, which bounds memory.
BATCH_VALUES = 1 << 16


@dataclass(frozen=True)
class Reading:
    """`rough` and `argument` have the table's `coarse` further bits after the point.

    values: (values, ...), rounded
    rough: (rough values, ...), each right for `argument`, which is the true one less its last bits
    beyond: if the table saturates, where the argument lies beyond its last piece, and `rough` is wrong
    """

    values: Shared
    rough: Shared
    argument: Shared
    beyond: Bits | None


@dataclass(frozen=True)
class Table:
    """`function` gives several values at once, on `count` pieces of width 2**-`step` from piece `first`.

    Arguments and values have `fraction` bits after the point. The quadratic term is small, so the leading
    `coarse` bits of the place within a piece are enough for it. The last `rough` values are straight lines in
    those bits, which costs little and is enough for a metric. A table that `saturates` has a power of two of
    pieces. Its first and last are constant and go on without end. Any other takes only arguments in range.
    """

    function: Callable[[Decimal], Sequence[Decimal]]
    first: int
    count: int
    step: int
    coarse: int
    saturates: bool
    fraction: int = FRACTION
    rough: int = 0

    def __call__(self, mpc: Arithmetic, x: Shared) -> Shared:
        """Return (values, *x.shape)."""
        return self.read(mpc, x).values

    def read(self, mpc: Arithmetic, x: Shared) -> Reading:
        flat = x.reshape(-1)
        parts = [self._read(mpc, flat[at : at + BATCH_VALUES]) for at in range(0, x.size or 1, BATCH_VALUES)]

        def joined(arrays: list[Array]) -> Array:
            return concatenate(arrays, -1).reshape(*arrays[0].shape[:-1], *x.shape)

        beyond = [part.beyond for part in parts if part.beyond is not None]
        return Reading(
            joined([part.values for part in parts]),
            joined([part.rough for part in parts]),
            joined([part.argument for part in parts]),
            joined(beyond) if beyond else None,
        )

    def _read(self, mpc: Arithmetic, x: Shared) -> Reading:
        shift = self.fraction - self.step
        upper = mpc.truncate(x, shift - self.coarse)
        piece = mpc.truncate(upper, self.coarse)
        place = (x - (piece << shift)).narrow(shift + 1)
        coarse_place = (upper - (piece << self.coarse)).narrow(self.coarse + 1)
        index, beyond = piece - self.first, None
        if self.saturates:
            index, beyond = saturate(mpc, index, self.count.bit_length() - 1)

        # Horner's rule. Entries are looked up as wide as their products, which spares widening them.
        terms, extra = self._coefficients, shift + self.coarse
        count, value_bits = len(terms[0]), _bits(terms[0]) + 1 + extra - _GUARD_BITS
        inner_bits = max(_bits(terms[1]) - _GUARD_BITS, _bits(terms[2])) + 1 + self.coarse
        widths = [_bits(terms[0]) + 1, inner_bits - self.coarse + _GUARD_BITS, min(inner_bits, WORD_BITS)]
        found = mpc.lookup(
            index, list(np.concatenate(terms)), np.repeat(widths, list(map(len, terms))).tolist()
        )
        constant, linear = stack(found[:count]), stack(found[count : -len(terms[2])])
        inner = mpc.multiply(coarse_place, stack(found[-len(terms[2]) :]), inner_bits)
        inner = inner + (linear << self.coarse - _GUARD_BITS)
        values = (constant << extra - _GUARD_BITS) + mpc.multiply(place, inner[:count], value_bits)
        return Reading(rounded(mpc, values, extra), inner[count:], upper << shift, beyond)

    @cached_property
    def _coefficients(self) -> list[Int64s]:
        """The three terms, each (values, count). A rough value's two stand where the last two do."""
        places = np.arange(self.first, self.first + self.count) + np.array(_NODES)[:, None]
        with localcontext(Context(prec=19)):
            values = [[self.function(Decimal(x)) for x in node] for node in np.ldexp(places, -self.step)]
        samples = np.array(values, np.float64).transpose(0, 2, 1)
        count = samples.shape[1] - self.rough
        if self.saturates:
            samples[:, :count, [0, -1]] = samples[0, :count][:, [0, -1]]
        start, middle, end = samples
        slope = (middle - start) / _NODES[1]
        quadratic = ((end - middle) / (_NODES[2] - _NODES[1]) - slope) / _NODES[2]
        linear = slope - quadratic * _NODES[1]
        # Dropping a place's low bits takes away half a step on average. Rough lines are by least squares.
        second = [(linear + quadratic / (2 << self.coarse))[:count], (start - quadratic / 6)[count:]]
        third = [quadratic[:count], (linear + quadratic)[count:]]
        guarded = self.fraction + _GUARD_BITS
        return [
            fixed(start[:count], guarded),
            fixed(np.vstack(second), guarded),
            fixed(np.vstack(third), self.fraction),
        ]


def _bits(values: Int64s) -> int:
    return int(np.abs(values).max()).bit_length() + 1


@cache
def _reciprocals(fraction: int) -> Table:
    return Table(lambda x: [1 / x], 256, 256, 8, min(12, fraction - 9), False, fraction)


def reciprocal(mpc: Arithmetic, x: Shared, fraction: int) -> Shared:
    """`2**(x.bits - 2 + fraction) / x` for positive `x`, to about `fraction` significant bits."""
    mantissa, power, _ = normalise(mpc, x)
    inverse = _reciprocals(fraction)(mpc, mpc.truncate(mantissa, x.bits - 2 - fraction))[0]
    return mpc.multiply(inverse.narrow(fraction + 2), power, x.bits + fraction)
