"""One metric of labelled rows, for tuning. A sealed model computes it on shares and opens no score."""

from functools import partial
from math import nan

import numpy as np

from secureboost import limits
from secureboost.active.connection import RetryPolicy
from secureboost.active.scoring.prediction import Batch, aligned
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import score
from secureboost.boosting.objectives import suitable_metrics
from secureboost.boosting.targets import Targets
from secureboost.errors import InputError
from secureboost.options import check_choice
from secureboost.protocol.messages import tell_all
from secureboost.protocol.sealed import seal, shuffled_rows
from secureboost.sealed.forest import SealedForest
from secureboost.sealed.metrics import open_metrics
from secureboost.sealed.plan import MetricPlan
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.scores import Known, Scores
from secureboost.transport import federation_pb2 as wire

# A metric, and the table's rows that it is of.
_Measured = tuple[float, Int64s]


def measure_metric(batch: Batch, metric: str, labels: Float64s, weights: Float64s) -> float:
    """Over the rows that can be scored, and NaN if it is undefined for them. `metric` may also be "r2"."""
    forest = batch.model.forest
    choices = (*suitable_metrics(forest.objective, forest.classes), *(() if forest.classes else ("r2",)))
    check_choice(f"For the objective {forest.objective}, the metric", metric, choices)
    if np.any(weights < 0):
        raise InputError("Weights must be 0 or more.")
    name = "rmse" if metric == "r2" else metric
    on_shares = partial(_on_shares, metric=name, labels=labels, weights=weights)
    sealed = batch.run(on_shares) if batch.model.sealed else None
    value, rows = sealed or _from_scores(batch, name, labels, weights)
    if metric != "r2":
        return value
    labels, weights = labels[rows], weights[rows]
    variance = float(np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights))
    return 1 - value**2 / variance if np.ptp(labels[weights > 0]) else float(value == 0)


def _from_scores(batch: Batch, metric: str, labels: Float64s, weights: Float64s) -> _Measured:
    prediction = batch.predict()
    rows = _counted(batch, prediction.scored_rows, weights)
    return score(metric, labels[rows], prediction.values[rows], weights[rows], _tweedie_power(batch)), rows


def _on_shares(
    batch: Batch, retries: RetryPolicy, metric: str, labels: Float64s, weights: Float64s
) -> _Measured | None:
    """None if a peer holds so few of the rows that a metric would tell about as much as their scores."""
    forest = batch.model.forest
    assert isinstance(forest, SealedForest)
    if batch.table.rows < limits.MIN_METRIC_ROWS:
        return None
    with aligned(batch, retries) as (connection, alignment, local, _, base, unknown):
        weights = np.where(unknown, 0, weights)
        links, order = connection.links, shuffled_rows(alignment)
        if min(map(alignment.rows_at, range(len(links)))) < limits.MIN_METRIC_ROWS:
            return None
        rows = _counted(batch, alignment.rows[order], weights)
        plan = MetricPlan(
            rows=len(rows),
            objective=forest.objective,
            classes=forest.classes,
            tweedie_power=_tweedie_power(batch),
            averages=forest.averaged,
            weighted=not np.isin(weights[rows], (0, 1)).all(),
            metrics=[metric],
            sets=1,
        )
        tell_all(links, wire.Measure(plan=plan.model_dump_json().encode()))
        mpc = seal(links, alignment, order)
        predictor = SealedPredictor(mpc, forest.trees, forest.outputs)
        totals = predictor.totals([LocalFeatures(0, local.table, local.binned[:, order], 1)], len(rows))
        base = np.broadcast_to(forest.base_margin if base is None else base[order], totals.shape)
        known = Known.of(
            Targets(labels[rows], weights[rows], np.ones(len(rows), np.bool_)), base, predictor.unit
        )
        found = open_metrics(Scores(mpc, plan, known, totals, forest.rounds))
    assert found is not None
    return found[0].get(metric, nan), rows[~unknown[rows]]


def _counted(batch: Batch, rows: Int64s, weights: Float64s) -> Int64s:
    if not weights[rows].any():
        raise InputError(f"No row of {batch.table.name} has both a weight above 0 and a prediction.")
    return rows


def _tweedie_power(batch: Batch) -> float:
    return float(str(batch.model.part.options["tweedie_variance_power"]))
