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
from secureboost.crypto.mpc import Arithmetic, Bits, Shared, stack
from secureboost.sealed.fixed import clamp, fixed, normalise, rounded
from secureboost.sealed.widths import FRACTION

# Chebyshev's nodes, stretched so that a piece is exact where it begins: at a margin of 0, h is 1/4.
_NODES = 0.0, 0.464, 0.928
_GUARD_BITS = 2


@dataclass(frozen=True)
class Table:
    """`function` gives several values at once, on `count` pieces of width 2**-`step` from piece `first`.

    Arguments and values have `fraction` bits after the point. The quadratic term is small, so the leading
    `coarse` bits of the place within a piece are enough for it. Beyond its first and last pieces, which are
    then constant, a table that `saturates` keeps their values; any other must be given arguments in range.
    """

    function: Callable[[Decimal], Sequence[Decimal]]
    first: int
    count: int
    step: int
    coarse: int
    saturates: bool
    fraction: int = FRACTION

    @property
    def extra(self) -> int:
        """The further bits after the point that `fine` gives."""
        return self.fraction - self.step + self.coarse

    @property
    def last(self) -> int:
        """Where the last piece begins, in fixed point."""
        return (self.first + self.count - 1) << self.fraction - self.step

    def __call__(self, mpc: Arithmetic, x: Shared) -> Shared:
        """Return (values, *x.shape)."""
        return rounded(mpc, self.fine(mpc, x)[0], self.extra)

    def fine(self, mpc: Arithmetic, x: Shared) -> tuple[Shared, Bits | None]:
        """The values before rounding, and, if the table saturates, where `x` lies beyond its last piece."""
        shift = self.fraction - self.step
        upper = mpc.truncate(x, shift - self.coarse)
        piece = mpc.truncate(upper, self.coarse)
        place = (x - (piece << shift)).narrow(shift + 1)
        coarse_place = (upper - (piece << self.coarse)).narrow(self.coarse + 1)
        index, beyond = piece - self.first, None
        if self.saturates:
            index, beyond = clamp(mpc, index, 0, self.count - 1)
        constant, linear, quadratic = self._look_up(mpc, index)
        linear = linear << self.coarse - _GUARD_BITS
        slope = linear + mpc.multiply(coarse_place, quadratic, linear.bits)
        constant = constant << self.extra - _GUARD_BITS
        return constant + mpc.multiply(place, slope, constant.bits), beyond

    def _look_up(self, mpc: Arithmetic, index: Shared) -> list[Shared]:
        terms = self._coefficients
        widths = [int(np.abs(term).max()).bit_length() + 1 for term in terms]
        # A value may outgrow its piece's constant, and the slope is added up at the linear term's width.
        widths[0] += 1
        widths[1] = max(widths[1], widths[2] + _GUARD_BITS) + 1
        values = len(terms[0])
        found = mpc.lookup(index, list(terms.reshape(-1, self.count)), np.repeat(widths, values).tolist())
        return [stack(found[start : start + values]) for start in range(0, len(found), values)]

    @cached_property
    def _coefficients(self) -> Int64s:
        """(3, values, count), by Newton's divided differences."""
        places = np.arange(self.first, self.first + self.count) + np.array(_NODES)[:, None]
        if self.saturates:
            places[:, 0], places[:, -1] = places[0, 1], places[0, -1]
        with localcontext(Context(prec=19)):
            values = [[self.function(Decimal(x)) for x in node] for node in np.ldexp(places, -self.step)]
        start, middle, end = np.array(values, np.float64).transpose(0, 2, 1)
        slope = (middle - start) / _NODES[1]
        quadratic = ((end - middle) / (_NODES[2] - _NODES[1]) - slope) / _NODES[2]
        # Dropping a place's low bits takes away half a step on average.
        linear = slope - quadratic * _NODES[1] + quadratic / (2 << self.coarse)
        guarded = self.fraction + _GUARD_BITS
        return np.array([fixed(start, guarded), fixed(linear, guarded), fixed(quadratic, self.fraction)])


@cache
def _reciprocals(fraction: int) -> Table:
    return Table(lambda x: [1 / x], 256, 256, 8, min(12, fraction - 9), False, fraction)


def reciprocal(mpc: Arithmetic, x: Shared, fraction: int) -> Shared:
    """`2**(x.bits - 2 + fraction) / x` for positive `x`, to about `fraction` significant bits."""
    mantissa, power, _ = normalise(mpc, x)
    inverse = _reciprocals(fraction)(mpc, mpc.truncate(mantissa, x.bits - 2 - fraction))[0]
    return mpc.multiply(inverse.narrow(fraction + 2), power, x.bits + fraction)
