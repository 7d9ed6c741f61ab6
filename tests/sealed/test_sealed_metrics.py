"""Metrics and the baseline for drift on shares, against scikit-learn on the opened scores."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.stats import ks_2samp
from sklearn import metrics as theirs

from secureboost.boosting.binning import apply_bins, stability_index
from secureboost.boosting.objectives import suitable_metrics, transform
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE, clear_twin
from secureboost.errors import InputError
from secureboost.sealed.baseline import open_baseline
from secureboost.sealed.fixed import OPENED_BITS, fixed
from secureboost.sealed.metrics import open_metrics
from secureboost.sealed.plan import MetricPlan
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.scores import Known, Scores
from secureboost.sealed.widths import MARGIN_BITS
from tests.boosting import harness as clear
from tests.crypto.mpc_parties import Federation
from tests.sealed.harness import train

ROWS = 1000
TABLE, SIGNAL = clear.make_table(rows=ROWS)
HELD_OUT = np.arange(ROWS) % 2 == 0
WEIGHTS = np.random.default_rng(2).lognormal(size=ROWS)
POWERS = {"poisson-deviance": 1, "tweedie-deviance": 1.5, "gamma-deviance": 2}


def expected(metric, y, predictions, weights):
    kept, first = {"sample_weight": weights}, predictions[:, 0]
    if metric in POWERS:
        return theirs.mean_tweedie_deviance(y, first, power=POWERS[metric], **kept)
    if metric in ("rmse", "mae"):
        return (theirs.root_mean_squared_error if metric == "rmse" else theirs.mean_absolute_error)(
            y, first, **kept
        )
    two = predictions.shape[1] == 1
    table = np.column_stack([1 - first, first]) if two else predictions
    if metric == "logloss":
        return theirs.log_loss(y, table / table.sum(axis=1, keepdims=True), **kept)
    if metric == "accuracy":
        return theirs.accuracy_score(y, table.argmax(axis=1), **kept)
    if metric == "f1":
        return theirs.f1_score(y, table.argmax(axis=1), average="binary" if two else "macro", **kept)
    codes = [1] if two else range(table.shape[1])
    if metric == "auc":
        return np.mean([theirs.roc_auc_score(y == code, table[:, code], **kept) for code in codes])
    curves = [theirs.roc_curve(y == code, table[:, code], **kept) for code in codes]
    return np.mean([np.abs(true - false).max() for false, true, _ in curves])


def assert_near(found, y, predictions, weights=None):
    for metric, value in found.items():
        tolerance = {"auc": {"abs": 1e-3}, "ks": {"abs": 1e-2}}.get(metric, {"rel": 3e-4})
        assert value == pytest.approx(expected(metric, y, predictions, weights), **tolerance), metric


def plan_of(objective, classes, rows, metrics=None, **more):
    metrics = metrics or list(suitable_metrics(objective, classes))
    fields = {"tweedie_power": 1.5, "averages": False, "weighted": False, "sets": 1} | more
    return MetricPlan(rows=rows, objective=objective, classes=classes, metrics=metrics, **fields)


def of_margins(objective, classes, y, margins, metrics=None, mpc=None, weights=None):
    mpc, margins = mpc or clear_twin(), margins.reshape(len(y), -1)
    plan = plan_of(objective, classes, len(y), metrics, weighted=weights is not None)
    known = Known.of(Targets(y, weights, np.ones(len(y), bool)), np.zeros(margins.shape), 1.0)
    totals = mpc.input(1, fixed(margins), margins.shape, MARGIN_BITS)
    return Scores(mpc, plan, known if mpc.plays(ACTIVE) else Known.blank(plan), totals, 1)


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("binary:logistic", {}),
        ("binary:logistic", {"weights": WEIGHTS, "scale_pos_weight": 3}),
        ("binary:logistic", {"n_estimators": 1, "learning_rate": 0.01}),
        ("binary:logistic", {"ensemble": "forest"}),
        ("binary:exponential", {"ensemble": "gbdt"}),
        ("multi:softprob", {"weights": WEIGHTS}),
        ("multi:softprob", {"ensemble": "forest"}),
        ("reg:squarederror", {"weights": WEIGHTS}),
        ("reg:squarederror", {"ensemble": "forest"}),
        ("reg:pseudohubererror", {"ensemble": "additive"}),
        ("count:poisson", {}),
        ("reg:tweedie", {"weights": WEIGHTS}),
        ("reg:gamma", {}),
    ],
)
def test_every_metric_and_the_baseline_of_every_kind_of_model(objective, options):
    y, classes = clear.make_labels(objective, SIGNAL)
    options = {"n_estimators": 3, "max_depth": 3} | options
    model = train(TABLE, y, classes, objective=objective, rows=~HELD_OUT, validation=HELD_OUT, **options)
    mpc, inputs, predictions = model.twin(), model.inputs, model.predict(TABLE).reshape(ROWS, -1)
    metrics = list(suitable_metrics(model.plan.objective, classes))
    plan = model.plan.each_round.model_copy(update={"metrics": metrics})
    totals = SealedPredictor(mpc, model.trees, plan.outputs).totals(model.parties, ROWS)
    known = Known.of(inputs.targets, inputs.loss.base, inputs.loss.unit)
    scores = Scores(mpc, plan, known, totals, options["n_estimators"])

    for found, rows in zip(open_metrics(scores), (~HELD_OUT, HELD_OUT), strict=True):
        assert set(found) == set(metrics) - ({"gamma-deviance"} if y[rows].min() <= 0 else set())
        assert_near(found, y[rows], predictions[rows], options.get("weights", np.ones(ROWS))[rows])

    baseline, values = open_baseline(scores), predictions[~HELD_OUT].T.astype(np.float32)
    for bins, same in zip(baseline, apply_bins(baseline, list(values), ROWS // 2), strict=True):
        assert np.abs(np.bincount(same, minlength=bins.bins) * 256 / len(same) - bins.counts).max() <= 1
        assert stability_index(bins, same) < 0.03
        assert stability_index(bins, np.sort(same)[: ROWS // 4]) > 0.5


@pytest.mark.parametrize(
    ("objective", "metric"),
    [("binary:logistic", name) for name in ("auc", "ks", "accuracy", "f1")]
    + [("multi:softprob", "auc"), ("reg:squarederror", "mae"), ("reg:pseudohubererror", "rmse")]
    + [("reg:gamma", "poisson-deviance"), ("count:poisson", "rmse")],
)
def test_any_metric_is_scored_each_round(objective, metric):
    y, classes = clear.make_labels(objective, SIGNAL)
    options = {"objective": objective, "eval_metric": metric, "n_estimators": 2, "max_depth": 2}
    model = train(TABLE, y, classes, rows=~HELD_OUT, validation=HELD_OUT, **options)
    predictions = model.predict(TABLE).reshape(ROWS, -1)
    for name, rows in ("train", ~HELD_OUT), ("validation", HELD_OUT):
        assert_near({metric: model.history[-1][f"{name}-{metric}"]}, y[rows], predictions[rows])


def test_a_metric_that_the_validation_rows_lack_stops_the_run():
    y, _ = clear.make_labels("binary:logistic", SIGNAL)
    with pytest.raises(InputError, match="validation rows have no auc: they need both classes"):
        train(TABLE, y, 2, validation=HELD_OUT & (y == 1), eval_metric="auc", max_depth=1)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.002, -4), (5, 0)])
def test_auc_and_ks_whatever_the_range_of_the_scores(scale, shift):
    random = np.random.default_rng(0)
    signal = random.normal(size=2500)
    y, margins = 1.0 * (signal + random.normal(size=2500) > 1.5), signal * scale + shift
    (found,) = open_metrics(of_margins("binary:logistic", 2, y, margins, ["auc", "ks"]))
    assert found["auc"] == pytest.approx(theirs.roc_auc_score(y, margins), abs=3e-4)
    assert found["ks"] == pytest.approx(ks_2samp(margins[y == 1], margins[y == 0]).statistic, abs=5e-3)


def test_equal_scores_perfect_scores_and_missing_classes():
    y = np.arange(40) % 2.0
    (found,) = open_metrics(of_margins("binary:logistic", 2, y, np.zeros(40)))
    assert found == {
        "logloss": pytest.approx(0.6931, abs=1e-4),
        "auc": 0.5,
        "ks": 0,
        "accuracy": 0.5,
        "f1": 0,
    }
    (found,) = open_metrics(of_margins("binary:logistic", 2, y, 2000 * y - 1000, weights=WEIGHTS[:40]))
    assert found == pytest.approx({"logloss": 0, "auc": 1, "ks": 1, "accuracy": 1, "f1": 1}, abs=1e-6)
    assert set(open_metrics(of_margins("binary:logistic", 2, 0 * y, y))[0]) == {"logloss", "accuracy", "f1"}

    margins = np.random.default_rng(0).normal(size=(40, 3))
    (found,) = open_metrics(of_margins("multi:softprob", 3, y, margins, ["f1", "auc"]))
    table = transform("multi:softprob", margins)
    f1 = theirs.f1_score(y, table.argmax(axis=1), labels=[0, 1], average="macro")
    auc = np.mean([theirs.roc_auc_score(y == code, table[:, code]) for code in (0, 1)])
    assert found == pytest.approx({"f1": f1, "auc": auc}, abs=3e-3)


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson"])
def test_labels_far_from_the_model_still_give_their_errors(objective):
    y, margins = np.r_[-3.0, 1e12, np.arange(38)], np.linspace(-2, 3, 40)
    (found,) = open_metrics(of_margins(objective, 0, y, margins))
    assert set(found) == {"rmse", "mae"}
    assert_near(found, y, transform(objective, margins)[:, None])


@pytest.mark.parametrize(
    ("objective", "parties", "weighted"),
    [("binary:logistic", 2, False), ("multi:softprob", 3, True), ("reg:gamma", 2, True)],
)
def test_real_parties_equal_the_twin_and_open_only_the_rounded_results(objective, parties, weighted):
    y, classes = clear.make_labels(objective, SIGNAL[:130])
    margins = np.random.default_rng(0).normal(size=(130, classes if classes > 2 else 1))

    def program(mpc):
        openings = []
        mpc.observers[:] = [openings.append]
        scores = of_margins(objective, classes, y, margins, None, mpc, WEIGHTS[:130] if weighted else None)
        return (
            open_metrics(scores),
            open_baseline(scores),
            [each for each in openings if each.values is not None],
        )

    (metrics, baseline, openings), *others = Federation(parties).run(program)
    assert (metrics, baseline) == program(clear_twin(parties))[:2]
    assert others == [(None, [], [])] * (parties - 1)
    outputs = margins.shape[1]
    assert [(each.purpose, each.shape) for each in openings] == [
        ("metric", (3, 5)),
        *[("score baseline", shape) for shape in ((3, outputs), (3, outputs), (outputs, 10))],
    ]
    assert all(each.values.max() < 1 << OPENED_BITS for each in openings)


@pytest.mark.parametrize("metrics", [["auc"], ["rmse", "rmse"], ["poisson-deviance"], ["scores"]])
def test_a_plan_names_suitable_metrics_once(metrics):
    with pytest.raises(ValidationError, match="repeated, or does not suit"):
        plan_of("reg:squarederror", 0, 10, metrics)
