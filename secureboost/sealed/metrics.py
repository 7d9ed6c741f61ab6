"""Metrics on shares. Rows' values are averaged there, and only each rounded result is opened."""

import numpy as np

from secureboost.arrays import Float64s
from secureboost.boosting.metrics import HIGHER_IS_BETTER
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, divide, stack
from secureboost.sealed.fixed import absolute, open_rounded, private, rounded, times_private
from secureboost.sealed.losses import RowValues, where_private
from secureboost.sealed.ranking import RocCurves, roc_curves
from secureboost.sealed.scores import Once, Scores, within_range

# Each set's weights are scaled to add up to about 2**this.
_TOTAL_BITS = 32
# An error loses these bits before it is squared, so that a weighted sum of squares fits.
_COARSER = 6
_F1_FRACTION = 17


class RowSets:
    """Weighted sets of rows, which only the active party knows. `totals` are their integer weights' sums."""

    def __init__(self, mpc: Arithmetic, weights: Float64s, weighted: bool) -> None:
        """`weights` is (sets, rows). Unless `weighted`, which is public, each is 0 or 1."""
        self._mpc = mpc
        if weighted:
            # Rounding up leaves no row out.
            weights = np.ceil(np.ldexp(weights / weights.sum(axis=1, keepdims=True), _TOTAL_BITS))
        self.weights = weights.astype(np.int64)
        self._switch = None if weighted else mpc.switch([ACTIVE] * len(weights), weights > 0)
        self.totals = self.weights.sum(axis=1)

    def sums(self, values: Shared) -> Shared:
        """From (rows, ...), return (sets, ...)."""
        if self._switch is None:
            weights = self.weights.reshape(*self.weights.shape, *[1] * (values.ndim - 1))
            bits = values.bits + _TOTAL_BITS + 1
            return times_private(self._mpc, values, weights, _TOTAL_BITS + 2, bits).sum(1)
        wide = self._mpc.extend(values, values.bits + len(values).bit_length())
        return self._switch.apply(wide[None]).sum(1)


def open_metrics(scores: Scores, sets: RowSets | None = None) -> list[dict[str, float]] | None:
    """The plan's metrics for each set, at the active party. One that is undefined for a set is left out."""
    sets = sets or RowSets(scores.mpc, scores.known.weights, scores.plan.weighted)
    mpc, names, measure = scores.mpc, scores.plan.metrics, _Metrics(scores, sets)
    sums, units = zip(*map(measure, names), strict=True)
    bits = max(_TOTAL_BITS, *(each.bits for each in sums))
    opened = open_rounded(mpc, stack([mpc.extend(each, bits) for each in sums]).reshape(-1), "metric")
    if opened is None:
        return None
    values = np.maximum(opened.reshape(len(names), -1), 0) * np.array(units)
    return [
        {
            name: _shown(name, value)
            for name, value in zip(names, column.tolist(), strict=True)
            if np.isfinite(value)
        }
        for column in values.T
    ]


def _shown(metric: str, value: float) -> float:
    """The fifth digit is noise, which could carry a fraction past 1."""
    if metric in HIGHER_IS_BETTER:
        return min(float(f"{value:.4g}"), 1.0)
    return float(f"{value**0.5 if metric == 'rmse' else value:.5g}")


class _Metrics:
    """Gives a metric as a shared number for each set, and each one's private unit: NaN if undefined."""

    def __init__(self, scores: Scores, sets: RowSets) -> None:
        self._mpc, self._scores, self._sets = scores.mpc, scores, sets
        self._plan, self._known = scores.plan, scores.known

    def __call__(self, metric: str) -> tuple[Shared, Float64s]:
        if metric in ("auc", "ks"):
            curves = self._curves
            total = curves.auc(self._mpc) if metric == "auc" else curves.ks(self._mpc)
            return total.values, total.unit / np.where(curves.classes > 0, curves.classes, np.nan)
        if metric == "accuracy":
            return self._accuracy(), 1 / self._sets.totals
        if metric == "f1":
            return self._f1()
        rows = self._row_values(metric)
        units = rows.unit / self._sets.totals
        if metric.endswith("deviance"):
            units[self._known.weights @ ~within_range(metric, self._known.labels) > 0] = np.nan
        return self._sets.sums(rows.values), units

    def _row_values(self, metric: str) -> RowValues:
        mpc, scores = self._mpc, self._scores
        if metric not in ("rmse", "mae") or scores.has_losses(metric):
            return scores.losses(metric)
        errors = scores.errors
        if metric == "mae":
            return RowValues(absolute(mpc, errors.values)[0], errors.unit)
        return RowValues(mpc.square(rounded(mpc, errors.values, _COARSER)), (errors.unit * 2**_COARSER) ** 2)

    @Once
    def _curves(self) -> RocCurves:
        events = self._known.indicators(self._plan)
        return roc_curves(self._mpc, self._scores.ranks, events, self._known.weights, self._plan.weighted)

    @Once
    def _choices(self) -> Shared:
        """(sets, outputs, 2): the weight of the rows that were given the class rightly, and at all."""
        chosen = self._scores.chosen
        right = where_private(self._mpc, self._known.indicators(self._plan), chosen)
        return self._sets.sums(stack([right, chosen], -1))

    def _accuracy(self) -> Shared:
        right, chosen = self._choices[..., 0].sum(1), self._choices[:, 0, 1]
        if self._plan.outputs > 1:
            return right
        others = self._sets.weights @ ~self._known.indicators(self._plan)[:, 0]
        return right * 2 - chosen + private(self._mpc, others, right.bits)

    def _f1(self) -> tuple[Shared, Float64s]:
        """The mean over the classes that the set has. One that it lacks is never chosen rightly."""
        choices = self._mpc.extend(self._choices, self._choices.bits + 1)
        actual = self._sets.weights @ self._known.indicators(self._plan)
        both = choices[..., 1] + private(self._mpc, np.maximum(actual, 1), choices.bits)
        scores = divide(self._mpc, choices[..., 0] << _F1_FRACTION + 1, both, _F1_FRACTION + 2)
        total = self._mpc.extend(scores, _TOTAL_BITS).sum(1)
        return total, 0.5**_F1_FRACTION / np.maximum(np.count_nonzero(actual, axis=1), 1)
