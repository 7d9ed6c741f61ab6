"""How many bits each number takes, sign included. An overflow on shares is silent, so each has a reason.

The active party scales labels and weights in private, so that a row's g and h are about 1 at most.
"""

from dataclasses import dataclass

from secureboost import limits
from secureboost.crypto.mpc import MAX_BITS

MAX_ROWS = 1 << 24
# Bits after the point: of margins, gradients and their sums; of a node's weight; of the learning rate.
FRACTION = 22
WEIGHT_FRACTION = 24
RATE_FRACTION = 36
SCORE_FRACTION = FRACTION + 2 * WEIGHT_FRACTION
# Weights are clamped below 2**WEIGHT_RANGE and rates are below 2**RATE_RANGE, which bounds every margin.
WEIGHT_RANGE = 12
RATE_RANGE = 2
# With room for the sum or difference of two.
WEIGHT_BITS = WEIGHT_FRACTION + WEIGHT_RANGE + 2
LEAF_BITS = FRACTION + WEIGHT_RANGE + RATE_RANGE + 1
# The sum of a row's leaves, and its base margin.
MARGIN_BITS = LEAF_BITS + limits.MAX_ROUNDS.bit_length() + 1
# Where gradients have no bound, training stops once their mean size passes 2**HEADROOM.
HEADROOM = 3


def row_bits(rows: int) -> int:
    """The rows' weights add up to 8/9 of 2**this at most, which leaves room for every rounding."""
    return max(10, (rows + rows // 8).bit_length())


def largest_lambda(rows: int) -> int:
    """In the units of h."""
    return 1 << row_bits(rows) - 2


@dataclass(frozen=True)
class Widths:
    rows: int
    may_diverge: bool
    tied: int
    monotone: bool

    @property
    def sum(self) -> int:
        """Twice the sum of every |g|, or of every h."""
        return FRACTION + row_bits(self.rows) + HEADROOM * self.may_diverge + 2

    @property
    def reciprocal_fraction(self) -> int:
        """As fine as its table is, if a sum times a reciprocal then fits."""
        return min(28, MAX_BITS - 2 * self.sum)

    @property
    def quotient(self) -> int:
        """A weight before it is clamped."""
        return self.sum + WEIGHT_FRACTION

    @property
    def slope(self) -> int:
        """2G + (H + lambda) w. Only a monotone bound moves w away from zero."""
        return self.quotient + (WEIGHT_RANGE + 1 if self.monotone else 1)

    @property
    def score(self) -> int:
        """A slope times a weight, over the tied trees and both sides of a split."""
        return self.slope + WEIGHT_BITS + (self.tied - 1).bit_length()

    @property
    def ratio_fraction(self) -> int:
        """A child with one row's weight is then known to 14 bits as a fraction of its parent."""
        return row_bits(self.rows) + 14
