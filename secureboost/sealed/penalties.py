"""A node's weight and score on shares. The penalties are private, since their scale is the labels'."""

import numpy as np

from secureboost.boosting.splitting import Penalties
from secureboost.crypto.mpc import Arithmetic, Shared
from secureboost.sealed.fixed import clamp, private, rounded
from secureboost.sealed.plan import Plan
from secureboost.sealed.tables import reciprocal
from secureboost.sealed.widths import FRACTION, SCORE_FRACTION, WEIGHT_BITS, WEIGHT_FRACTION, WEIGHT_RANGE

# Rounding each g makes gains of about H / 2**44 where there is nothing to gain. Up to 64 times that is noise.
_NOISE_SHIFT = SCORE_FRACTION - FRACTION - (2 * FRACTION - 6)


class SealedPenalties:
    """`bounds` holds the least and the most weight of a root."""

    def __init__(
        self, mpc: Arithmetic, plan: Plan, penalties: Penalties, g_unit: float, h_unit: float
    ) -> None:
        self._mpc, self._plan, self._widths = mpc, plan, plan.widths

        def integer(value: float, fraction: int, least: int, bits: int) -> int:
            return min(max(round(min(value * 2.0**fraction, 2.0**bits)), least), (1 << bits) - 1)

        def like_a_sum(value: float, least: int) -> Shared:
            return private(mpc, integer(value, FRACTION, least, plan.widths.sum - 2), plan.widths.sum)

        # Both are above 0, so that nothing is divided by 0 and a child must have some weight.
        self.reg_lambda = like_a_sum(penalties.reg_lambda / h_unit, 1)
        self.min_child_weight = like_a_sum(penalties.min_child_weight / h_unit, 1)
        self._reg_alpha = like_a_sum(penalties.reg_alpha / g_unit, 0)
        step = (penalties.max_delta_step or np.inf) * h_unit / g_unit
        most = integer(step, WEIGHT_FRACTION, 0, WEIGHT_FRACTION + WEIGHT_RANGE)
        self.bounds = private(mpc, np.array([-most, most]), plan.widths.quotient)
        least_gain = penalties.least_gain * h_unit / g_unit / g_unit
        least_gain = integer(least_gain, SCORE_FRACTION, 1, plan.widths.score - 2)
        self._least_gain = private(mpc, least_gain, plan.widths.score)

    def invert(self, h: Shared) -> Shared:
        return reciprocal(self._mpc, h, self._widths.reciprocal_fraction)

    @property
    def inverse_shift(self) -> int:
        """`invert(x)` is 2**this / x."""
        return self._widths.sum - 2 + self._widths.reciprocal_fraction

    def unless_light(self, g: Shared, h: Shared) -> Shared:
        """`g`, or 0 where a leaf would be too light and so has no weight."""
        return self._mpc.select(self._mpc.less(h, self.min_child_weight), 0, g)

    def shrink(self, g: Shared) -> Shared:
        """G after the L1 penalty."""
        return g - clamp(self._mpc, g, -self._reg_alpha, self._reg_alpha) if self._plan.l1 else g

    def weight(self, shrunk: Shared, inverse: Shared, bounds: Shared) -> Shared:
        """-G / (H + lambda) within the bounds, from the inverse of that denominator."""
        shift = self.inverse_shift - WEIGHT_FRACTION
        product = self._mpc.multiply(-shrunk, inverse, self._widths.quotient + shift)
        return clamp(self._mpc, rounded(self._mpc, product, shift), bounds[0], bounds[1]).narrow(WEIGHT_BITS)

    def leaf(self, g: Shared, h: Shared, inverse: Shared, bounds: Shared) -> tuple[Shared, Shared]:
        """From `g`, (tied, ...), return the weights, and their score as `Penalties.score` has it."""
        mpc, widths, shrunk = self._mpc, self._widths, self.shrink(g)
        weight = self.weight(shrunk, inverse, bounds)
        scored = g if self._plan.bounded or self._plan.monotone else shrunk
        slope = mpc.extend(scored << WEIGHT_FRACTION + 1, widths.slope)
        slope = slope + mpc.multiply(weight, h + self.reg_lambda, widths.slope)
        return weight, -mpc.multiply(weight, slope, widths.score).sum(0)

    def least_gain(self, h: Shared) -> Shared:
        return self._least_gain + self._mpc.extend(h << _NOISE_SHIFT, self._widths.score)
