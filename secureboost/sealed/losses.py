"""The objectives on shares: from the rows' shared margins to their g and h, and to their losses.

A loss is built in the clear from what the active party knows, and a passive party builds it from blanks.
Only the plan may therefore decide which steps run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

import numpy as np

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.objectives import Objective
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, clear_twin, stack, tournament
from secureboost.errors import InputError
from secureboost.sealed.fixed import absolute, clamp, fixed, octaves, private, rounded, scaled
from secureboost.sealed.plan import MetricPlan, Plan
from secureboost.sealed.tables import Table
from secureboost.sealed.widths import FRACTION, HEADROOM, LEAF_BITS, MARGIN_BITS, WEIGHT_RANGE

ONE = 1 << FRACTION
# A residual loses these bits before it is squared, so that a weighted sum of squares fits.
_COARSER = 6


@dataclass(frozen=True)
class RowValues:
    """A number for each row. Only the active party knows `unit`, which is what 1 is worth."""

    values: Shared
    unit: float


@dataclass(frozen=True)
class Fit:
    """A loss at the rows' present margins.

    margins: (rows, outputs), in fixed point: the margin, less the loss's `origin`, over its `unit`
    derivatives: (rows, outputs, 2), g and h without weights, or (rows, outputs, 1) where h is 1
    losses: gives what the objective's default metric averages
    sizes: if the loss may diverge, values whose weighted mean is at most 1 while every sum fits its width
    logarithms: of the probabilities, where those come from a softmax
    """

    margins: Shared
    derivatives: Shared
    losses: Callable[[], RowValues]
    sizes: RowValues | None = None
    logarithms: Shared | None = None


class Loss(ABC):
    """`unit`, `g_unit` and `h_unit` are what 1 is worth in a margin, in g and in h. They are private."""

    # Base margins are refused beyond 2**reach units from the origin.
    reach = LEAF_BITS - FRACTION - 1
    unit = g_unit = h_unit = 1.0
    origin: Float64s | float = 0.0

    def __init__(
        self,
        plan: Plan | MetricPlan,
        objective: Objective,
        targets: Targets,
        base: Float64s,
        unit: float | None,
    ) -> None:
        """`base` is (rows, outputs), the margins before any tree. `unit` is that of the trees so far."""
        self.plan, self.objective, self.targets, self.base = plan, objective, targets, base
        self.used: Bools = np.logical_or.reduce(list(targets.masks.values()))
        self.labels = np.where(self.used, targets.labels, targets.labels[targets.train.argmax()])
        self._choose_units(unit)
        if unit is not None and unit != self.unit:
            raise InputError("A sealed model can be continued only with its own huber_slope.")
        self._offsets = self._within_reach((base - self.origin) / self.unit)

    def fit(self, mpc: Arithmetic, totals: Shared, rounds: int) -> Fit:
        """`totals` is (rows, outputs), the sums of the leaves of so many rounds."""
        totals = totals.narrow(max(LEAF_BITS + rounds.bit_length(), FRACTION + self.reach + 1) + 1)
        if self.plan.averages:
            totals = scaled(mpc, totals, 1 / max(rounds, 1))
        return self._fit(mpc, totals + private(mpc, self._offsets, totals.bits), totals)

    def first_fit(self, mpc: Arithmetic) -> Fit:
        """Before any tree the active party knows the margins, so it works the fit out alone."""
        twin = clear_twin()
        totals = np.zeros((self.plan.rows, self.plan.outputs), np.int64)
        fit = self.fit(twin, twin.constant(totals, MARGIN_BITS), 0)

        def shared(x: Shared) -> Shared:
            return private(mpc, x.words.integers(), x.bits)

        def by_row(rows: RowValues) -> RowValues:
            return replace(rows, values=shared(rows.values))

        return Fit(
            shared(fit.margins),
            shared(fit.derivatives),
            lambda: by_row(fit.losses()),
            fit.sizes and by_row(fit.sizes),
            None if fit.logarithms is None else shared(fit.logarithms),
        )

    @abstractmethod
    def _choose_units(self, unit: float | None) -> None: ...

    @abstractmethod
    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit: ...

    def _within_reach(self, values: Float64s) -> Int64s:
        values = np.where(self.used[:, None], values, 0)
        if not np.abs(values).max() < 1 << self.reach:
            raise InputError(
                "The labels or base margins lie too far from the model's scale for the sealed mode. "
                "Rescale them, raise huber_slope, or train a new model."
            )
        return fixed(values)

    def _train_mean(self, values: Float64s) -> float:
        labels, weights = self.targets.among(self.targets.train)
        weights = self.objective.row_weights(labels, weights)
        return float(np.average(values[self.targets.train], weights=weights))

    def _indicators(self) -> Bools:
        """(rows, outputs): whether the row is of that output's class."""
        return np.equal.outer(self.labels, np.arange(self.plan.classes)[-self.plan.outputs :])


def where_private(mpc: Arithmetic, bits: Bools, x: Shared) -> Shared:
    """`x` where the active party's bits are set, and 0 elsewhere. A bit carries any further axes of `x`."""
    return mpc.switch([ACTIVE], bits[None]).apply(x[None])[0]


class SquaredError(Loss):
    def _choose_units(self, unit: float | None) -> None:
        self.origin = self.labels[:, None]
        residuals = (self.base - self.origin)[:, 0]
        largest = np.abs(residuals[self.used]).max()
        typical = max(self._train_mean(residuals**2) ** 0.5, largest / (1 << WEIGHT_RANGE - 1))
        self.unit = self.g_unit = unit or float(np.ldexp(1.0, np.frexp(typical)[1]))

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        squares = mpc.square(rounded(mpc, margins[:, 0], _COARSER))
        unit = 4.0 ** (_COARSER - FRACTION)
        losses = RowValues(squares, unit * self.unit**2)
        return Fit(margins, margins[..., None], lambda: losses, RowValues(squares, unit / 4**HEADROOM))


def _logistic(margin: Decimal) -> list[Decimal]:
    odds = margin.exp()
    return [odds / (1 + odds), (1 + odds).ln()]


_LOGISTIC = Table(_logistic, -512, 1024, 5, 7, saturates=True, rough=1)


def logistic(mpc: Arithmetic, margins: Shared, positive: Bools) -> tuple[Shared, Callable[[], RowValues]]:
    """From (rows,), return the probabilities, and what gives the log losses."""
    reading = _LOGISTIC.read(mpc, margins)

    def losses() -> RowValues:
        """log(1 + e**m) - y m, whose first term is m beyond the table."""
        assert reading.beyond is not None
        first = mpc.select(reading.beyond, reading.argument, reading.rough[0])
        return RowValues(
            first - where_private(mpc, positive, reading.argument), 1 / (ONE << _LOGISTIC.coarse)
        )

    return reading.values[0], losses


def _from_probabilities(mpc: Arithmetic, p: Shared, indicators: Bools, doublings: int) -> Shared:
    """g is p - y, and h is p (1 - p), which is 1/4 - (p - 1/2)**2, doubled so many times."""
    squares = mpc.square((p - ONE // 2).narrow(FRACTION + 1), 2 * FRACTION + 2 - doublings)
    h = rounded(mpc, ONE * ONE // 4 - squares, FRACTION - doublings)
    return stack([p.narrow(h.bits) - private(mpc, indicators * ONE, h.bits), h], -1)


class Logistic(Loss):
    def _choose_units(self, unit: float | None) -> None:
        """Margins and gradients keep their own scale."""

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        probabilities, losses = logistic(mpc, margins[:, 0], self.labels == 1)
        return Fit(margins, _from_probabilities(mpc, probabilities[:, None], self._indicators(), 0), losses)


_POWERS = Table(lambda x: [x.exp()], -1022, 1024, 6, 9, saturates=True)


@cache
def _logarithms(classes: int) -> Table:
    return Table(lambda x: [x.ln()], 64, 64 * (classes - 1) + 1, 6, 9, saturates=False)


class Softmax(Loss):
    def _choose_units(self, unit: float | None) -> None:
        """Margins and gradients keep their own scale."""

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        (largest,) = tournament(mpc, [margins], lambda later, earlier: mpc.less(earlier[0], later[0]))
        below = mpc.extend(margins, margins.bits + 1)
        below = below - mpc.extend(largest, below.bits)[:, None]
        classes, indicators = self.plan.classes, self._indicators()
        powers = mpc.extend(_POWERS(mpc, below)[0], FRACTION + classes.bit_length() + 1)
        logarithms = below - mpc.extend(_logarithms(classes)(mpc, powers.sum(1))[0], below.bits)[:, None]
        return Fit(
            margins,
            _from_probabilities(mpc, _POWERS(mpc, logarithms)[0], indicators, 1),
            lambda: RowValues(-where_private(mpc, indicators, logarithms).sum(1), 1 / ONE),
            logarithms=logarithms,
        )


def _from_octaves(place: Decimal) -> Decimal:
    """The inverse of `octaves`, in fixed point."""
    return Decimal(2) ** (int(place) - FRACTION) * (1 + place % 1)


def _pseudo_huber(place: Decimal) -> list[Decimal]:
    error = _from_octaves(place) - 1
    root = (1 + error * error).sqrt()
    return [error / root, 1 / root**3]


# By 1 + |error|. From 2**12 on, g is 1 and h is 0 to the last bit.
_HUBER_OCTAVES = 12
_PSEUDO_HUBER = Table(_pseudo_huber, 64 * FRACTION, 64 * _HUBER_OCTAVES + 1, 6, 11, saturates=False)


class PseudoHuber(Loss):
    reach = MARGIN_BITS - FRACTION - 2

    def _choose_units(self, unit: float | None) -> None:
        self.origin = self.labels[:, None]
        self.unit = self.g_unit = float(self.objective.options.huber_slope)

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        errors, negative = absolute(mpc, margins)
        most = ONE << _HUBER_OCTAVES
        capped = mpc.select(mpc.less(errors + ONE, most), errors + ONE, most).narrow(most.bit_length() + 1)
        values = _PSEUDO_HUBER(mpc, octaves(mpc, capped))
        g = mpc.select(negative, -values[0], values[0])
        return Fit(margins, stack([g, values[1]], -1), lambda: RowValues(errors[:, 0], self.unit / ONE))


def _surprise(place: Decimal) -> list[Decimal]:
    """A probability within rounding of 0 is 0, which the log loss counts as a double's epsilon."""
    return [-(_from_octaves(place) if place >= 4 else Decimal(2) ** -52).ln()]


_SURPRISES = Table(_surprise, 0, 16 * FRACTION + 1, 4, 9, saturates=False)


class Gini(Loss):
    """Squared error on class indicators, whose margins are probabilities."""

    def _choose_units(self, unit: float | None) -> None:
        """Margins and gradients keep their own scale."""

    def _fit(self, mpc: Arithmetic, margins: Shared, totals: Shared) -> Fit:
        indicators = self._indicators()

        def losses() -> RowValues:
            likelihoods = where_private(mpc, indicators, margins).sum(1)
            if self.plan.outputs == 1:
                negatives = private(mpc, ~indicators[:, 0] * ONE, margins.bits)
                likelihoods = likelihoods * 2 - margins[:, 0] + negatives
            likelihoods = clamp(mpc, likelihoods, 1, ONE).narrow(FRACTION + 3)
            return RowValues(_SURPRISES(mpc, octaves(mpc, likelihoods))[0], 1 / ONE)

        return Fit(margins, (margins - private(mpc, indicators * ONE, margins.bits))[..., None], losses)
