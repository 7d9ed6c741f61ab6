"""Weighted metrics of predictions, which are (rows, outputs): values or probabilities.

Importing scikit-learn takes a second, so it computes only the deviances. The metrics that every training run
ends with stay in NumPy, and the tests compare them with scikit-learn's.
"""

import math

import numpy as np

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.objectives import default_metric
from secureboost.boosting.options import CLASS_METRICS
from secureboost.errors import InputError

HIGHER_IS_BETTER = ("auc", "ks", "accuracy", "f1")


def score(
    metric: str,
    labels: Float64s,
    predictions: Float64s,
    weights: Float64s | None = None,
    tweedie_power: float = 1.5,
) -> float:
    """NaN where the metric is undefined, as AUC is for one class.

    With three or more classes, AUC, KS and F1 are means over the classes present, each against the rest.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    if not weights.sum() > 0:
        return math.nan
    if metric.endswith("deviance"):
        from sklearn.metrics import mean_tweedie_deviance

        power = {"poisson-deviance": 1, "gamma-deviance": 2, "tweedie-deviance": tweedie_power}[metric]
        try:
            return float(mean_tweedie_deviance(labels, predictions[:, 0], sample_weight=weights, power=power))
        except ValueError:  # A label is outside the support.
            return math.nan
    if metric in ("auc", "ks", "f1"):
        scores = _chosen_indicators(predictions) if metric == "f1" else predictions
        columns = {1: 0} if scores.shape[1] == 1 else {code: code for code in np.unique(labels).astype(int)}
        return float(
            np.mean(
                [
                    _one_against_rest(metric, labels == code, scores[:, at], weights)
                    for code, at in columns.items()
                ]
            )
        )
    mean = float(np.average(_row_values(metric, labels, predictions), weights=weights))
    return mean**0.5 if metric == "rmse" else mean


def undefined_metric(rows: str, metric: str) -> InputError:
    need = "both classes" if metric in CLASS_METRICS else "labels above 0"
    return InputError(f"The {rows} rows have no {metric}: they need {need}.")


def reported_metrics(objective: str, classes: int) -> list[str]:
    return list(CLASS_METRICS if classes else dict.fromkeys(["rmse", "mae", default_metric(objective, 0)]))


def evaluate(
    objective: str,
    classes: int,
    labels: Float64s,
    predictions: Float64s,
    weights: Float64s | None = None,
    tweedie_power: float = 1.5,
) -> dict[str, float]:
    """Every metric that suits the model and is defined for these rows."""
    metrics = reported_metrics(objective, classes)
    scores = {metric: score(metric, labels, predictions, weights, tweedie_power) for metric in metrics}
    return {metric: value for metric, value in scores.items() if np.isfinite(value)}


def chosen_classes(predictions: Float64s) -> Int64s:
    """The likeliest class's code for each row."""
    if predictions.shape[1] == 1:
        return (predictions[:, 0] > 0.5).astype(np.int64)
    return np.asarray(predictions.argmax(axis=1))


def _chosen_indicators(predictions: Float64s) -> Float64s:
    codes = [1] if predictions.shape[1] == 1 else np.arange(predictions.shape[1])
    return np.equal.outer(chosen_classes(predictions), codes).astype(np.float64)


def _row_values(metric: str, labels: Float64s, predictions: Float64s) -> Float64s:
    first = predictions[:, 0]
    if metric == "accuracy":
        return np.asarray(chosen_classes(predictions) == labels, np.float64)
    if metric == "logloss":
        if predictions.shape[1] == 1:
            likelihoods = labels * first + (1 - labels) * (1 - first)
        else:
            likelihoods = predictions[np.arange(len(labels)), labels.astype(np.intp)]
        return np.asarray(-np.log(np.maximum(likelihoods, np.finfo(np.float64).eps)))
    return (first - labels) ** 2 if metric == "rmse" else np.abs(first - labels)


def roc_curve(events: Bools, scores: Float64s, weights: Float64s | float = 1.0) -> tuple[Float64s, Float64s]:
    """Return the true and false positive rates at each distinct threshold, from the highest."""
    order = np.argsort(-scores)
    last_of_ties = np.append(np.diff(scores[order]) != 0, True)
    true, false = (
        np.append(0, np.cumsum((side * weights)[order])[last_of_ties]) for side in (events, ~events)
    )
    with np.errstate(invalid="ignore"):
        return true / true[-1], false / false[-1]


def _one_against_rest(metric: str, events: Bools, scores: Float64s, weights: Float64s) -> float:
    if metric == "f1":
        actual_and_chosen = weights @ (events + scores)
        return float(2 * weights @ (events * scores) / actual_and_chosen) if actual_and_chosen else 0.0
    true, false = roc_curve(events, scores, weights)
    return float(np.trapezoid(true, false) if metric == "auc" else np.abs(true - false).max())
