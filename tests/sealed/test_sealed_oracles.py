"""The comparisons of tests/boosting, for the sealed program on the clear twin."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, tree

from secureboost.boosting.binning import apply_bins, fit_bins
from tests.boosting import harness as clear
from tests.boosting import test_against_sklearn as whole
from tests.boosting.harness import (
    ROWS,
    as_text,
    assert_close,
    make_labels,
    make_parties,
    matrix,
    train_xgboost,
)
from tests.boosting.test_against_xgboost import (
    OBJECTIVES,
    SETTINGS,
    SIGNAL,
    TABLE,
    UNSEEN,
    WEIGHTS,
    assert_same_model,
)
from tests.sealed.harness import train, values

ROUNDS = 3


def both(objective, weights=None, table=TABLE, **options):
    labels, classes = make_labels(objective, SIGNAL)
    options = {"objective": objective, "n_estimators": ROUNDS} | options
    theirs = train_xgboost(matrix(table, labels, weight=weights), classes, **options)
    return train(table, labels, classes, weights=weights, **options), theirs


def with_text(table):
    return [as_text(column) if position in (0, 3, 4) else column for position, column in enumerate(table.T)]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_objectives(objective, weights):
    assert_same_model(*both(objective, weights))


@pytest.mark.parametrize("options", [each for each in SETTINGS if "n_estimators" not in each], ids=str)
@pytest.mark.parametrize("objective", OBJECTIVES[:4])
def test_settings(objective, options):
    bounded = objective == "count:poisson" or {"max_delta_step", "monotone_constraints"} & set(options)
    if bounded and "reg_alpha" in options and not xgboost.__version__.startswith("3.2."):
        pytest.skip("XGBoost's versions differ on the L1 term in the gain of a bounded weight")
    assert_same_model(*both(objective, **options))


@pytest.mark.parametrize(
    ("objective", "weights", "options"),
    [
        ("binary:logistic", WEIGHTS, {"scale_pos_weight": 3}),
        ("binary:logistic", None, {"scale_pos_weight": 3}),
        ("reg:tweedie", WEIGHTS, {"tweedie_variance_power": 1.2}),
        ("reg:tweedie", None, {"tweedie_variance_power": 1}),
        ("reg:pseudohubererror", WEIGHTS, {"huber_slope": 2.5}),
        ("count:poisson", WEIGHTS, {"max_delta_step": 0}),
        # Each h is exactly 1/4, so leaves of four rows are exactly heavy enough, and many gains tie.
        ("binary:logistic", None, {"base_score": 0.5, "max_depth": 8, "n_estimators": 1}),
        ("reg:squarederror", None, {"reg_lambda": 5000}),
        ("binary:logistic", WEIGHTS / 2048, {"min_child_weight": 0.001}),
    ],
)
def test_settings_of_one_objective(objective, weights, options):
    assert_same_model(*both(objective, weights, **options))


@pytest.mark.parametrize(
    ("file", "label", "own"),
    [("credit1", "SeriousDlqin2yrs", 5), ("credit2", "default.payment.next.month", 11)],
)
def test_credit(public_data, file, label, own):
    frame = pd.read_csv(public_data / f"{file}.csv", index_col=0)
    labels, columns = frame.pop(label).to_numpy(float), frame.to_numpy(np.float32).T.copy()
    if not np.isnan(columns).any():
        columns[::2][np.random.default_rng(0).random(columns[::2].shape) < 0.05] = np.nan
    bins = apply_bins(fit_bins(list(frame), list(columns), 32), list(columns), len(labels))
    table = np.where(np.isnan(columns), np.nan, bins).T.astype(np.float32)
    ours = train(table, labels, 2, parties=make_parties(table, (own,)), n_estimators=25)
    theirs = train_xgboost(matrix(table, labels), 2, 25, objective="binary:logistic")
    assert_same_model(ours, theirs, [table])


def test_values_missing_only_at_prediction_take_the_same_side():
    assert_same_model(*both("binary:logistic", table=np.nan_to_num(TABLE, nan=1)))


@pytest.mark.parametrize("objective", OBJECTIVES[:3])
@pytest.mark.parametrize("options", [{}, {"max_depth": 5, "max_leaves": 11, "reg_alpha": 1}], ids=str)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_categories(objective, options, missing):
    table, signal = clear.make_table(rows=3000, missing=missing)
    labels, classes = make_labels(objective, signal)
    options = options | {"objective": objective, "n_estimators": 2}
    ours = train(with_text(table), labels, classes, **options)
    codes = np.concatenate([party.binned for party in ours.parties]).T.astype(np.float32)
    codes[np.isnan(table)] = np.nan
    data = matrix(codes, labels, text=(0, 3, 4))
    assert_close(ours.predict(with_text(table)), train_xgboost(data, classes, **options).predict(data))
    assert ours.gains()[0] > 0


def test_a_hundred_categories():
    random = np.random.default_rng(3)
    codes = random.integers(0, 100, 4000)
    labels = random.exponential(1, 100)[codes] ** 2 + random.normal(0, 1, 4000)
    parties = make_parties([as_text(codes)], (0,), max_bin=128)
    ours = train([as_text(codes)], labels, parties=parties, n_estimators=ROUNDS)
    data = matrix(parties[1].binned.T.astype(np.float32), labels, text=(0,))
    assert_close(ours.predict([as_text(codes)]), train_xgboost(data, n_estimators=ROUNDS).predict(data))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "count:poisson"])
def test_base_margin(objective):
    labels, classes = make_labels(objective, SIGNAL)
    margin = np.random.default_rng(4).normal(0, 0.5, (ROWS, 3 if classes == 3 else 1))
    ours = train(TABLE, labels, classes, objective=objective, margin=margin, n_estimators=ROUNDS)
    data = matrix(TABLE, labels, base_margin=margin)
    theirs = train_xgboost(data, classes, ROUNDS, objective=objective).predict(data)
    assert_close(ours.header.transform(ours.margins(TABLE) + margin).squeeze(), theirs)


def test_an_additive_model_is_xgboost_with_each_feature_alone():
    labels, _ = make_labels("reg:squarederror", SIGNAL)
    alone = [[f"x{position}"] for position in range(6)]
    theirs = train_xgboost(matrix(TABLE, labels), 0, ROUNDS, interaction_constraints=alone)
    assert_same_model(train(TABLE, labels, ensemble="additive", n_estimators=ROUNDS), theirs)


@pytest.mark.parametrize(("offset", "scale", "weight"), [(1e9, 1e8, 1e6), (0, 1e-2, 1), (1000, 100, 1e-1)])
def test_labels_and_weights_of_any_scale(offset, scale, weight):
    labels = (offset + scale * SIGNAL).astype(np.float32).astype(float)
    weights = (weight * WEIGHTS).astype(np.float32).astype(float)
    theirs = train_xgboost(matrix(TABLE, labels, weight=weights), 0, ROUNDS)
    assert_same_model(train(TABLE, labels, weights=weights, n_estimators=ROUNDS), theirs)


@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror", "count:poisson"])
def test_constant_identical_and_mirrored_columns_break_ties_alike(objective):
    table = np.column_stack([TABLE[:, :3], np.ones(ROWS), 40 - TABLE[:, 2], TABLE[:, 0]]).astype(np.float32)
    ours, theirs = both(objective, table=table, max_depth=4)
    assert_same_model(ours, theirs, [table, UNSEEN[:, [0, 1, 2, 3, 4, 4]]])
    assert not ours.gains()[3:].any()


@pytest.mark.parametrize("cuts", [(0, 3), (3, 3), (6,)], ids=["active", "first passive", "only passive"])
def test_a_party_without_features(cuts):
    labels, _ = make_labels("reg:squarederror", SIGNAL)
    ours = train(TABLE, labels, parties=make_parties(TABLE, cuts), n_estimators=2)
    assert_same_model(ours, train_xgboost(matrix(TABLE, labels), 0, 2))


def test_importance():
    ours, theirs = both("binary:logistic", WEIGHTS)
    expected = theirs.get_score(importance_type="total_gain")
    np.testing.assert_allclose(ours.gains(), [expected.get(f"x{n}", 0) for n in range(6)], rtol=1e-4)


@pytest.mark.parametrize(
    ("objective", "loss"),
    [
        ("binary:logistic", "log_loss"),
        ("binary:exponential", "exponential"),
        ("multi:softprob", "log_loss"),
        ("reg:squarederror", "squared_error"),
    ],
)
def test_gbdt(objective, loss):
    labels, classes = make_labels(objective, whole.SIGNAL)
    options = {"n_estimators": ROUNDS, "learning_rate": 0.3}
    ours = train(
        whole.TABLE, labels, classes, objective=objective, ensemble="gbdt", weights=whole.WEIGHTS, **options
    )
    kind = ensemble.GradientBoostingClassifier if classes else ensemble.GradientBoostingRegressor
    theirs = kind(loss=loss, random_state=0, **options).fit(whole.TABLE, labels, whole.WEIGHTS)
    assert_close(ours.predict(whole.TABLE), whole.predictions_of(theirs, classes, whole.TABLE))


@pytest.mark.parametrize("objective", OBJECTIVES[:3])
@pytest.mark.parametrize("max_depth", [2, 5])
def test_cart(objective, max_depth):
    labels, classes = make_labels(objective, whole.SIGNAL)
    ours = train(whole.TABLE, labels, classes, ensemble="cart", max_depth=max_depth, weights=whole.WEIGHTS)
    kind = tree.DecisionTreeClassifier if classes else tree.DecisionTreeRegressor
    theirs = kind(max_depth=max_depth, random_state=0).fit(whole.TABLE, labels, whole.WEIGHTS)
    assert_close(ours.predict(whole.TABLE), whole.predictions_of(theirs, classes, whole.TABLE))
    assert len(ours.trees[0].party) == theirs.tree_.node_count


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        *((objective, {"weights": WEIGHTS}) for objective in [*OBJECTIVES, "binary:exponential"]),
        *((objective, {"ensemble": "forest"}) for objective in OBJECTIVES[:3]),
        ("binary:logistic", {"local_trees": 1}),
        ("count:poisson", {"ensemble": "gbdt"}),
    ],
)
def test_sampling_and_hold_outs_give_the_clear_boosters_trees_and_metrics(objective, options):
    labels, classes = make_labels(objective, SIGNAL)
    rows, validation = np.arange(ROWS) % 5 < 3, np.arange(ROWS) % 5 == 3
    labels[~rows & ~validation] = np.nan
    options = options | {"objective": objective, "subsample": 0.7, "colsample_bytree": 0.7, "random_state": 5}
    ours, theirs = (
        trainer(TABLE, labels, classes, rows=rows, validation=validation, n_estimators=2, **options)
        for trainer in (train, clear.train)
    )
    assert_close(ours.margins(UNSEEN), theirs.margins(UNSEEN))
    history = {name: [metrics[name] for metrics in ours.history] for name in ours.history[0]}
    assert history == {name: pytest.approx(each, rel=2e-4) for name, each in theirs.progress.history.items()}
    flat = theirs.forest.flat
    for name, expected in (("weight", flat.means), ("cover", flat.cover), ("gain", flat.gain)):
        assert_close(np.concatenate([values(tree, name) for tree in ours.trees]), expected)
