"""A round's metrics. Rows' values are averaged on shares, and only the rounded mean is opened."""

import numpy as np

from secureboost.arrays import Float64s
from secureboost.boosting.objectives import default_metric
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared
from secureboost.sealed.fixed import open_rounded, times_private
from secureboost.sealed.losses import Fit, Loss
from secureboost.sealed.plan import Plan

# Each set's weights are scaled to add up to about 2**this.
_TOTAL_BITS = 32


class RowSets:
    """Weighted sets of rows, which only the active party knows. `totals` are their integer weights' sums."""

    def __init__(self, mpc: Arithmetic, weights: Float64s, weighted: bool) -> None:
        """`weights` is (sets, rows). Unless `weighted`, which is public, each is 0 or 1."""
        self._mpc = mpc
        if weighted:
            # Rounding up leaves no row out.
            weights = np.ceil(np.ldexp(weights / weights.sum(axis=1, keepdims=True), _TOTAL_BITS))
        self._weights = weights.astype(np.int64)
        self._switch = None if weighted else mpc.switch([ACTIVE] * len(weights), weights > 0)
        self.totals = self._weights.sum(axis=1)

    def sums(self, values: Shared) -> Shared:
        """From (rows,), return (sets,)."""
        if self._switch is None:
            bits = values.bits + _TOTAL_BITS + 1
            return times_private(self._mpc, values, self._weights, _TOTAL_BITS + 2, bits).sum(1)
        wide = self._mpc.extend(values, values.bits + len(values).bit_length())
        return self._switch.apply(wide[None]).sum(1)


def can_score(plan: Plan) -> bool:
    return plan.metric == default_metric(plan.objective, plan.classes)


class Scorer:
    """Scores the training rows, and the validation rows if there are any."""

    def __init__(self, mpc: Arithmetic, plan: Plan, targets: Targets, loss: Loss) -> None:
        self._mpc, self._plan, self._loss, self._names = mpc, plan, loss, list(targets.masks)
        weights = 1.0 if targets.weights is None else targets.weights
        masked = np.array([np.where(rows, weights, 0) for rows in targets.masks.values()])
        self._sets = RowSets(mpc, masked, plan.weighted)

    def score(self, fit: Fit) -> dict[str, float]:
        """By names such as "train-logloss" at the active party, and empty at the others."""
        losses, metric = fit.losses(), self._plan.metric
        sums = open_rounded(self._mpc, self._sets.sums(losses.values), "metric")
        if sums is None:
            return {}
        means = np.maximum(sums, 0) * losses.unit / self._sets.totals
        values = np.sqrt(means) if metric == "rmse" else means
        return {
            f"{name}-{metric}": float(f"{value:.5g}") for name, value in zip(self._names, values, strict=True)
        }
