"""A model's scores of some rows, still on shares, in each of the forms that a metric needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from secureboost.arrays import Bools, Float64s
from secureboost.boosting.objectives import LINKS, LOG, Objective, default_metric
from secureboost.boosting.options import BoostingOptions
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import Arithmetic, Shared, tournament
from secureboost.sealed.exponentials import exponential
from secureboost.sealed.fixed import fixed, private, rounded, scaled, times_private
from secureboost.sealed.inputs import LOSSES
from secureboost.sealed.losses import ONE, Fit, RowValues, where_private
from secureboost.sealed.plan import MetricPlan
from secureboost.sealed.widths import FRACTION, LEAF_BITS

_FACTOR_FRACTION = 30
# A private number is at most 2**this times the scale that it is given.
_REACH = 12
_OBJECTIVE_OF = {default_metric(name, 0): name for name, link in LINKS.items() if link is LOG}
Value = TypeVar("Value")


class Once(Generic[Value]):
    """`cached_property` without its lock, which in Python 3.11 all threads would hold across messages."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


@dataclass(frozen=True)
class Known:
    """What only the active party knows of the rows. The others run the same steps on `blank`.

    `weights` is (sets, rows), with 0 outside a set. A row's margin is `base` (rows, outputs) plus `unit`
    times its leaves. `members` are the first set's rows, whatever their weights.
    """

    labels: Float64s
    weights: Float64s
    base: Float64s
    unit: float
    members: Bools

    @staticmethod
    def of(targets: Targets, base: Float64s, unit: float) -> "Known":
        """A row that counts in no set takes the label and base of one that does, so it upsets no scale."""
        masks = np.array(list(targets.masks.values()))
        weights = np.where(masks, 1.0 if targets.weights is None else targets.weights, 0)
        used = weights.any(axis=0)
        rows = np.where(used, np.arange(len(base)), used.argmax())
        return Known(targets.labels[rows], weights, base[rows], unit, targets.train)

    @staticmethod
    def blank(plan: MetricPlan) -> "Known":
        sets, base = np.ones((plan.sets, plan.rows)), np.zeros((plan.rows, plan.outputs))
        return Known(np.ones(plan.rows), sets, base, 1.0, np.ones(plan.rows, np.bool_))

    def indicators(self, plan: MetricPlan) -> Bools:
        """(rows, outputs): whether the row is of that output's class."""
        return np.equal.outer(self.labels, np.arange(plan.classes)[-plan.outputs :])


class Scores:
    """`totals` is (rows, outputs), the sums of the leaves of so many rounds. `fit` is their loss, if at hand.

    A form takes messages when it is first used, so every party must use the same ones in the same order.
    """

    def __init__(
        self,
        mpc: Arithmetic,
        plan: MetricPlan,
        known: Known,
        totals: Shared,
        rounds: int,
        fit: Fit | None = None,
    ) -> None:
        self.mpc, self.plan, self.known = mpc, plan, known
        self._totals, self._rounds, self._fit = totals, rounds, fit

    def add_to(self, kept: Shared | None) -> Shared:
        """Add the sums of the leaves of the first set's rows to those kept from other sets."""
        totals = where_private(self.mpc, self.known.members, self._totals)
        return totals if kept is None else kept + totals

    def has_losses(self, metric: str) -> bool:
        """Whether the rows' values of this metric are at hand."""
        return self._fit is not None and metric == default_metric(self.plan.objective, self.plan.classes)

    def losses(self, metric: str) -> RowValues:
        """Each row's log loss or deviance. It means nothing for a label outside the deviance's range."""
        if metric == default_metric(self.plan.objective, self.plan.classes):
            return self._own_fit().losses()
        return self._fit_of(_OBJECTIVE_OF[metric]).losses()

    @Once
    def errors(self) -> RowValues:
        """(rows,): the prediction less the label."""
        mpc, known = self.mpc, self.known
        if LINKS[self.plan.objective] is not LOG:
            errors = self.margins_less(known.labels[:, None])
            return RowValues(errors.values[:, 0], errors.unit)
        sizes = np.abs(known.labels)
        scale = float(max(sizes.mean(), sizes.max() / (1 << _REACH))) or 1.0
        predictions = exponential(mpc, self._leaves_plus(known.base - np.log(scale))[:, 0])[0]
        labels = private(mpc, fixed(known.labels / scale), predictions.bits)
        return RowValues(predictions - labels, scale / ONE)

    def margins_less(self, origin: Float64s) -> RowValues:
        """(rows, outputs), on a private scale that makes them fit whatever the private `origin` is."""
        mpc, leaves, offsets = self.mpc, self._leaves, self.known.base - origin
        scale = max(self.known.unit, float(np.abs(offsets).max()) / (1 << _REACH))
        factor, bits = fixed(self.known.unit / scale, _FACTOR_FRACTION), leaves.bits + _FACTOR_FRACTION
        leaves = rounded(
            mpc, times_private(mpc, leaves, factor, _FACTOR_FRACTION + 2, bits), _FACTOR_FRACTION
        )
        return RowValues(leaves + private(mpc, fixed(offsets / scale), leaves.bits), scale / ONE)

    @Once
    def probabilities(self) -> Shared:
        """(rows, outputs), in fixed point."""
        g = self._own_fit().derivatives[..., 0]
        return g + private(self.mpc, self.known.indicators(self.plan) * ONE, g.bits)

    @Once
    def chosen(self) -> Shared:
        """(rows, outputs): 1 for the likeliest class, and otherwise 0."""
        mpc, outputs = self.mpc, self.plan.outputs
        if outputs == 1:
            return mpc.to_integer(mpc.less(ONE // 2 * self.plan.averages, self._class_margins), 2)
        fields = [self._class_margins, mpc.constant(np.arange(outputs), outputs.bit_length() + 1)]
        _, best = tournament(mpc, fields, lambda later, earlier: mpc.less(earlier[0], later[0]))
        return mpc.to_integer(mpc.one_hot(best, outputs), 2)

    @Once
    def ranks(self) -> Shared:
        """(rows, outputs), in fixed point: numbers that rise with the class's probability."""
        if self.plan.objective != "multi:softprob":
            return self._class_margins
        logarithms = self._own_fit().logarithms
        assert logarithms is not None
        # The logarithm alone would crowd together all the rows that are likely.
        return logarithms + (self.mpc.extend(self.probabilities, logarithms.bits) << 3)

    @Once
    def _leaves(self) -> Shared:
        leaves = self._totals.narrow(LEAF_BITS + self._rounds.bit_length() + 1)
        return scaled(self.mpc, leaves, 1 / max(self._rounds, 1)) if self.plan.averages else leaves

    @Once
    def _class_margins(self) -> Shared:
        return self._leaves_plus(self.known.base)

    def _leaves_plus(self, offsets: Float64s) -> Shared:
        """For the objectives whose unit is 1. An offset beyond the bound is as good as infinite."""
        bound = 1 << LEAF_BITS - FRACTION - 1
        return self._leaves + private(self.mpc, fixed(np.clip(offsets, -bound, bound)), self._leaves.bits)

    def _own_fit(self) -> Fit:
        self._fit = self._fit or self._fit_of(self.plan.objective)
        return self._fit

    def _fit_of(self, name: str) -> Fit:
        plan, labels = self.plan.model_copy(update={"objective": name}), self.known.labels
        if not plan.classes:
            labels = np.where(within_range(default_metric(name, 0), labels), labels, 1)
        objective = Objective(name, plan.classes, BoostingOptions(reg_lambda=0))
        targets = Targets(labels, None, np.ones(plan.rows, np.bool_))
        loss = LOSSES[name](plan, objective, targets, self.known.base, None)
        return loss.fit(self.mpc, self._totals, self._rounds)


def within_range(deviance: str, labels: Float64s) -> Bools:
    return labels > 0 if deviance == "gamma-deviance" else labels >= 0
