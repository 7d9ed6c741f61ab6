"""How well a model does on labelled rows, and how far new rows are from those that it trained on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.active.examples import complete_numbers
from secureboost.active.labels import labels_as_trained, natural_order
from secureboost.active.scoring.checks import trained_match_rates
from secureboost.active.scoring.prediction import Batch, Prediction, measure
from secureboost.arrays import Bools, Float64s
from secureboost.boosting.binning import apply_bins, stability_index
from secureboost.columns import TextColumn
from secureboost.errors import InputError

MAX_GROUPS = 1000


class Decile(NamedTuple):
    """From the highest predictions down. `actual` is the mean label, and `captured` the fraction of the
    labels' total, such as of all events, in this decile and those before it."""

    decile: int
    rows: int
    lowest: float
    highest: float
    predicted: float
    actual: float
    lift: float | None
    captured: float | None


@dataclass(frozen=True)
class Evaluation:
    """Of the rows that have both a label and a prediction. Three or more classes have no deciles."""

    rows: int
    metrics: dict[str, float]
    deciles: list[Decile]
    groups: dict[str, "Evaluation"]


@dataclass(frozen=True)
class Drift:
    """Population stability indexes against training: of each output's prediction, and of each feature.

    `matched` counts the rows that each peer holds. Under a left join, `match_rates` has each peer's fraction
    of the rows in "training" and "now", and a peer that holds too few of them has no indexes.
    """

    rows: int
    scores: dict[str, float]
    features: dict[str, float]
    matched: dict[str, int]
    match_rates: dict[str, dict[str, float]]


def evaluate(batch: Batch, labels: Float64s, weights: Float64s | None, by: TextColumn | None) -> Evaluation:
    if by and len(by.names) > MAX_GROUPS:
        raise InputError(
            f"The column to evaluate by has {len(by.names):,} values, and the most is {MAX_GROUPS:,}. "
            "Add a coarser one, such as the month."
        )
    if weights is not None and np.any(weights < 0):
        raise InputError("Weights must be 0 or more.")
    prediction, weights = batch.predict(), np.ones(len(labels)) if weights is None else weights
    known = ~np.isnan(labels + prediction.margins[:, 0]) & (weights > 0)
    if not known.any():
        raise InputError(f"No row of {batch.table.name} has both a label and a prediction.")

    def among(rows: Bools, groups: dict[str, Evaluation]) -> Evaluation:
        part = replace(prediction, margins=prediction.margins[rows])
        metrics = measure(part, labels[rows], weights[rows])
        return Evaluation(int(rows.sum()), metrics, _deciles(part, labels[rows], weights[rows]), groups)

    if by is None:
        return among(known, {})
    names = [*by.names, "(missing)"]
    present = sorted(
        np.unique(by.codes[known]).tolist(), key=lambda code: (code < 0, natural_order(names[code]))
    )
    return among(known, {names[code]: among(known & (by.codes == code), {}) for code in present})


def evaluate_columns(batch: Batch, label: str | None, weight: str | None, by: str | None) -> Evaluation:
    table, part = batch.table, batch.model.part
    labels = labels_as_trained(table, label or part.label, part.class_names).values
    weights = complete_numbers(table, [weight], ~np.isnan(labels))[:, 0] if weight else None
    return evaluate(batch, labels, weights, table.text(by) if by else None)


def _deciles(prediction: Prediction, labels: Float64s, weights: Float64s) -> list[Decile]:
    """Equal predictions stay together, so there may be fewer than ten."""
    if prediction.model.forest.outputs > 1:
        return []
    values, total = prediction.values[:, 0], float(labels @ weights)
    cuts = np.quantile(values, np.arange(1, 10) / 10, weights=weights, method="inverted_cdf")
    bands, deciles, captured = 10 - np.searchsorted(cuts, values), [], 0.0
    for band in np.unique(bands).tolist():
        rows = bands == band
        predicted, actual = (
            float(np.average(each[rows], weights=weights[rows])) for each in (values, labels)
        )
        captured += float(labels[rows] @ weights[rows])
        fractions = (actual * float(weights.sum()) / total, captured / total) if total > 0 else (None, None)
        extremes = float(values[rows].min()), float(values[rows].max())
        deciles.append(Decile(band, int(rows.sum()), *extremes, predicted, actual, *fractions))
    return deciles


def drift(batch: Batch) -> Drift:
    if batch.table.rows < limits.MIN_DRIFT_ROWS:
        raise InputError(f"Drift needs at least {limits.MIN_DRIFT_ROWS} rows; {batch.table.name} has fewer.")
    # Broken input is what this is meant to show.
    batch = replace(batch, options=replace(batch.options, accept_broken_input=True))
    model, prediction = batch.model, batch.predict(drift=True)
    assert prediction.drift is not None
    scores, baseline = prediction.values[prediction.scored_rows].T.astype(np.float32), model.part.score_bins
    indexes = map(stability_index, baseline, apply_bins(baseline, list(scores), scores.shape[1]))
    features = zip((feature.name for feature in model.forest.features), prediction.drift, strict=True)
    trained = trained_match_rates(model)
    return Drift(
        scores.shape[1],
        dict(zip(model.output_names, indexes, strict=True)),
        dict(sorted((each for each in features if not np.isnan(each[1])), key=lambda each: -each[1])),
        prediction.matched,
        {
            peer: {"training": trained[peer].fraction, "now": float(rows.mean())}
            for peer, rows in prediction.held.items()
        },
    )
