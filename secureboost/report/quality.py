"""How good a model is: metrics beside the active party's own, learning curves, ROC, KS and calibration."""

from typing import NamedTuple

import numpy as np

from secureboost.active.models.model import Model
from secureboost.arrays import Float64s
from secureboost.boosting.metrics import HIGHER_IS_BETTER, roc_curve, score
from secureboost.report.charts import Chart, Series, axis, chart, fraction_axis, round_axis
from secureboost.report.evidence import Evidence

_METRIC_NAMES = {"auc": "AUC", "ks": "KS", "f1": "F1", "rmse": "RMSE", "mae": "MAE", "logloss": "Log loss"}
_MOST_CLASSES = 6
_CALIBRATION_GROUPS = 10
_TOGETHER, _ALONE = 7, 0


class Comparison(NamedTuple):
    metric: str
    alone: float | None
    joint: float
    better: bool


class _Scores(NamedTuple):
    """One line of a chart. For classes `outcomes` are 1 for the class and 0 for the rest."""

    name: str
    colour: int
    outcomes: Float64s
    values: Float64s

    def metric(self, name: str) -> float:
        return score(name, self.outcomes, self.values[:, None])

    def rates(self) -> tuple[Float64s, Float64s]:
        return roc_curve(self.outcomes == 1, self.values)


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("-", " ").capitalize())


def comparisons(evidence: Evidence) -> list[Comparison]:
    """The metric that people ask for first comes first."""
    rows = []
    for metric in sorted(evidence.metrics, key=lambda metric: metric not in ("auc", "ks", "rmse")):
        joint, alone = evidence.metrics[metric], evidence.metrics_alone.get(metric)
        better = alone is not None and (joint > alone if metric in HIGHER_IS_BETTER else joint < alone)
        rows.append(Comparison(metric_name(metric), alone, joint, better))
    return rows


def learning_curves(model: Model) -> Chart | None:
    series, metric, rounds = [], "", 0
    for key, values in model.part.history.items():
        (part, _, metric), rounds = key.partition("-"), len(values)
        colour = None if part == "train" else _TOGETHER
        series.append(Series(part, np.arange(rounds) + 1, values, colour, "line" if rounds > 1 else "dots"))
    if not series:
        return None
    notes = [f"Rounds count from the end of {base}." for base in [model.part.continued_from] if base]
    if model.part.options["early_stopping_rounds"]:
        notes.append(f"Early stopping kept {model.forest.rounds} rounds.")
    return chart("Learning curves", round_axis(rounds), metric_name(metric), series, " ".join(notes))


def score_charts(evidence: Evidence, party: str) -> list[Chart]:
    classes, lines = evidence.joint.model.part.class_names, _lines(evidence, party)
    if not classes:
        return [_calibration(lines, "Mean prediction", "Mean label")]
    if not (lines := [line for line in lines if np.ptp(line.outcomes)]):
        return []
    separation = _ks(lines[0], classes) if len(classes) == 2 else _ks_by_class(lines)
    return [_roc(lines), separation, _calibration(lines, "Mean predicted probability", "Observed fraction")]


def _lines(evidence: Evidence, party: str) -> list[_Scores]:
    rows = evidence.rows
    model, labels, values = evidence.joint.model, evidence.labels[rows], evidence.joint.values[rows]
    if model.forest.outputs > 1:
        commonest = np.argsort(-np.bincount(labels.astype(np.intp)), kind="stable")[:_MOST_CLASSES]
        # Parties take their colours from the start, and classes from the end.
        return [
            _Scores(model.part.class_names[code], _TOGETHER - rank, 1.0 * (labels == code), values[:, code])
            for rank, code in enumerate(sorted(commonest))
        ]
    lines = [_Scores("together" if model.part.peers else str(model), _TOGETHER, labels, values[:, 0])]
    if evidence.alone:
        lines.append(_Scores(f"{party} alone", _ALONE, labels, evidence.alone.values[rows, 0]))
    return lines


def _roc(lines: list[_Scores]) -> Chart:
    series = [Series("", [0, 1], [0, 1], None, "dashed")]
    for line in lines:
        true, false = line.rates()
        series.append(Series(f"{line.name}: AUC {line.metric('auc'):.3f}", false, true, line.colour))
    return chart("ROC", fraction_axis("False positive rate"), fraction_axis("True positive rate"), series)


def _ks(line: _Scores, classes: list[str]) -> Chart:
    (true, false), taken = line.rates(), _fraction_taken(line)
    at = int(np.argmax(np.abs(true - false)))
    series = [
        Series(f"label {classes[1]}", taken, true, line.colour),
        Series(f"label {classes[0]}", taken, false, None),
        Series(f"KS {line.metric('ks'):.3f}", taken[[at, at]], [false[at], true[at]], line.colour, "dashed"),
    ]
    return chart(
        "KS", fraction_axis("Rows, from the highest score"), fraction_axis("Fraction of the class"), series
    )


def _ks_by_class(lines: list[_Scores]) -> Chart:
    series = [
        Series(
            f"{line.name}: KS {line.metric('ks'):.3f}",
            _fraction_taken(line),
            np.subtract(*line.rates()),
            line.colour,
        )
        for line in lines
    ]
    note = f"Each class against the rest, for up to {_MOST_CLASSES} of the commonest."
    return chart(
        "KS", fraction_axis("Rows, from the highest score"), "True less false positive rate", series, note
    )


def _fraction_taken(line: _Scores) -> Float64s:
    (true, false), positive = line.rates(), float(line.outcomes.mean())
    return positive * true + (1 - positive) * false


def _calibration(lines: list[_Scores], x_title: str, y_title: str) -> Chart:
    series = [
        Series(line.name, *calibration_points(line.values, line.outcomes), line.colour, "dots")
        for line in lines
    ]
    x = axis(x_title, *(values for each in series for values in (each.x, each.y)))
    diagonal = Series("", [x.low, x.high], [x.low, x.high], None, "dashed")
    note = "Rows in tenths by prediction. On the diagonal, predictions come true on average."
    return chart("Calibration", x, x._replace(title=y_title), [diagonal, *series], note)


def calibration_points(values: Float64s, outcomes: Float64s) -> tuple[Float64s, Float64s]:
    """The mean prediction and outcome of each group. Equal predictions stay in one group."""
    edges = np.quantile(values, np.arange(1, _CALIBRATION_GROUPS) / _CALIBRATION_GROUPS)
    _, groups, sizes = np.unique(np.searchsorted(edges, values), return_inverse=True, return_counts=True)
    return np.bincount(groups, values) / sizes, np.bincount(groups, outcomes) / sizes
