"""The objectives that take an exponential of the margin. Its argument is clamped, on shares.

A private factor goes into the exponent as a logarithm, which costs no product and keeps its precision.
"""

from decimal import Decimal
from functools import cache

import numpy as np

from secureboost.arrays import Float64s
from secureboost.crypto.mpc import Arithmetic, Shared, stack
from secureboost.errors import InputError
from secureboost.sealed.fixed import fixed, private, scaled, times_private
from secureboost.sealed.losses import ONE, Fit, Loss, RowValues, logistic, where_private
from secureboost.sealed.tables import Table
from secureboost.sealed.widths import FRACTION, HEADROOM, largest_lambda

# Exponents are clamped to this, where the mean over the rows began at 1 or less. e**14 is below 2**21.
_LARGEST_EXPONENT = 14
_TERM_BITS = FRACTION + 23
_LOG_OF_ZERO = -4096.0


@cache
def _exponentials(factor: float | None = None) -> Table:
    """e**x, and that times the factor."""

    def function(x: Decimal) -> list[Decimal]:
        power = x.exp()
        return [power] if factor is None else [power, power * Decimal(factor)]

    return Table(function, 32 * _LARGEST_EXPONENT - 1024, 1024, 5, 11, saturates=True)


def exponential(mpc: Arithmetic, x: Shared, factor: float | None = None) -> Shared:
    """(1, *x.shape), or with a factor (2, *x.shape)."""
    return mpc.extend(_exponentials(factor)(mpc, x), _TERM_BITS)


class _Exponential(Loss):
    def _set_scale(self, *terms: Float64s) -> None:
        """Make the terms' means 1 at most, and lambda fit, where no scale of the weights can see to that."""
        scales = [self._train_mean(term) for term in terms]
        scales += [term[self.used].max() / np.exp(_LARGEST_EXPONENT - 1) for term in terms]
        if not self.plan.weighted:
            scales.append(self.objective.options.reg_lambda / largest_lambda(self.plan.rows))
        self.g_unit = self.h_unit = float(max(scales))
        if not 1e-100 < self.g_unit < 1e100:
            raise InputError("The base margins give gradients that are not finite. Check base_margin.")

    @staticmethod
    def _sizes(terms: Shared) -> RowValues:
        return RowValues(terms, 1 / (ONE << HEADROOM))


class ExponentialLoss(_Exponential):
    def _choose_units(self, unit: float | None) -> None:
        self._set_scale(np.exp(np.clip((1 - 2 * self.labels) * self.base[:, 0], -700, 700)))

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        positive, margin = self.labels == 1, mpc.extend(margins[:, 0], margins.bits + 1)
        signed = margin - where_private(mpc, positive, margin) * 2
        h = exponential(mpc, signed - private(mpc, fixed(np.log(self.g_unit)), signed.bits))[0]
        g = h - where_private(mpc, positive, h) * 2
        return Fit(
            margins,
            stack([g, h], -1)[:, None],
            lambda: logistic(mpc, margins[:, 0] << 1, positive)[1](),
            self._sizes(h),
        )


class Tweedie(_Exponential):
    """g is e**((2 - p) m) - y e**((1 - p) m): expected less observed. Poisson has p = 1, and gamma p = 2."""

    def _choose_units(self, unit: float | None) -> None:
        power = {"count:poisson": 1.0, "reg:gamma": 2.0}.get(self.plan.objective, self.plan.tweedie_power)
        self._power, base, labels = power, self.base[:, 0], self.labels
        logs = np.log(labels, out=np.full(len(labels), _LOG_OF_ZERO), where=labels > 0)
        exponents = np.array([(2 - power) * base, logs + (1 - power) * base])
        at_the_mean = np.full(len(labels), self._train_mean(labels) ** (2 - power))
        self._set_scale(*np.exp(np.minimum(exponents, 700)), at_the_mean)
        self._exponents = np.where(self.used, exponents - np.log(self.g_unit), _LOG_OF_ZERO)
        if self.plan.objective == "count:poisson":
            self.h_unit *= float(np.exp(min(self.objective.max_delta_step, 200)))

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        power, totals = self._power, mpc.extend(totals[:, 0], totals.bits + 1)
        terms, parts_of_h = [], []
        for factor, exponents in zip((2 - power, 1 - power), self._exponents, strict=True):
            if not factor:
                terms.append(private(mpc, fixed(np.exp(exponents)), _TERM_BITS))
                continue
            argument = scaled(mpc, totals, factor) + private(mpc, fixed(exponents), totals.bits)
            values = exponential(mpc, argument, None if abs(factor) == 1 else abs(factor))
            terms.append(values[0])
            parts_of_h.append(values[-1])
        expected, observed = terms
        derivatives = stack([expected - observed, stack(parts_of_h).sum(0)], -1)[:, None]
        return Fit(
            margins,
            derivatives,
            lambda: self._deviances(mpc, totals, expected, observed),
            self._sizes(expected + observed),
        )

    def _deviances(self, mpc: Arithmetic, totals: Shared, expected: Shared, observed: Shared) -> RowValues:
        """Half a deviance is a private number plus private multiples of two shared ones."""
        power, scale, y, base = self._power, self.g_unit, self.labels, self.base[:, 0]
        totals = mpc.extend(totals, max(totals.bits, _TERM_BITS))
        if power == 1:
            shared, factors = [expected, totals], [np.full(len(y), scale), -y]
            constants = y * (np.log(np.where(y > 0, y, 1)) - base - 1)
        elif power == 2:
            shared, factors, constants = (
                [totals, observed],
                [np.ones(1), np.full(1, scale)],
                base - np.log(y) - 1,
            )
        else:
            shared, factors = (
                [expected, observed],
                [np.full(1, scale / (2 - power)), np.full(1, scale / (power - 1))],
            )
            constants = y ** (2 - power) / ((1 - power) * (2 - power))
        # The terms nearly cancel, so the factors keep many bits.
        multiples = np.array(factors)
        unit, value_bits = float(np.abs(multiples).max()) * 2.0**-32, 34
        bits = totals.bits + value_bits + 2
        operands = stack([mpc.extend(value, totals.bits) for value in shared])
        products = times_private(mpc, operands, fixed(multiples / unit, 0), value_bits, bits).sum(0)
        offsets = np.where(self.used, np.rint(constants / unit * ONE), 0)
        whole = private(mpc, np.frompyfunc(int, 1, 1)(offsets), bits)
        return RowValues(products + whole, 2 * unit / ONE)
