"""Each kind of model through real parties, against its oracle on the pooled table."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, metrics, tree

from secureboost import SecureBoostClassifier, SecureBoostRegressor
from secureboost.errors import RefusedError
from tests.boosting.harness import assert_close, train_xgboost
from tests.parties import BLIND, cli
from tests.workflow.lending import ALIASES, flags, matrix_of, oracle, own

MONOTONE = {"telco.f2": 1, "shop.f1": -1, "income": -1}
GROUPS = [["income", "telco.f3"], ["telco.f1", "shop.f1", "shop.f2"]]


def fitted(federation, pooled, classes, fit=None, **options):
    kind = SecureBoostClassifier if classes else SecureBoostRegressor
    return kind(federation, **{"n_estimators": 3} | options).fit(own(pooled), pooled.y, **fit or {})


def predicted(model, pooled, **more):
    if isinstance(model, SecureBoostRegressor):
        return model.predict(own(pooled), **more)
    probabilities = model.predict_proba(own(pooled), **more)
    return probabilities[:, 1] if len(model.classes_) == 2 else probabilities


@pytest.mark.parametrize(
    ("objective", "mode", "options"),
    [
        ("multi:softprob", "blind", {"reg_alpha": 1}),
        ("multi:softprob", "classic", {"max_leaves": 5}),
        ("count:poisson", "blind", {"interaction_constraints": GROUPS}),
        ("reg:tweedie", "classic", {"tweedie_variance_power": 1.3, "max_delta_step": 0.5}),
        ("reg:gamma", "blind", {"monotone_constraints": MONOTONE}),
        ("reg:pseudohubererror", "classic", {"monotone_constraints": MONOTONE}),
        ("binary:logistic", "classic", {"scale_pos_weight": 2, "interaction_constraints": GROUPS}),
    ],
)
def test_weighted_objectives_equal_xgboosts(federation, lending, objective, mode, options):
    pooled, classes = lending.labelled(objective)
    weights = np.random.default_rng(0).integers(2, 17, len(pooled)) / 8
    fit = {"sample_weight": weights}
    model = fitted(federation, pooled, classes, fit, objective=objective, mode=mode, **options)
    data = matrix_of(pooled, weight=weights)
    booster = train_xgboost(data, classes, 3, objective=objective, **options)
    assert_close(predicted(model, pooled), booster.predict(data))
    assert model.feature_importances_[model.feature_names_.index("telco.f3")] > 0


def test_rl_with_three_classes_and_base_margins(federation, lending):
    pooled, _ = lending.labelled("multi:softprob")
    base = np.random.default_rng(0).integers(-4, 5, (len(pooled), 3)) / 8
    model = fitted(federation, pooled, 3, {"base_margin": base}, mode="rl")
    local = matrix_of(pooled, ["income", "age"], base_margin=base)
    first = train_xgboost(local, 3, 1, objective="multi:softprob").predict(local, output_margin=True)
    data = matrix_of(pooled, base_margin=first)
    booster = train_xgboost(data, 3, 2, objective="multi:softprob")
    assert_close(predicted(model, pooled, base_margin=base), booster.predict(data))
    with pytest.raises(ValueError, match="needs one to predict"):
        predicted(model, pooled)


def test_an_objective_file_and_constraints_from_the_command_line(parties, lending, tmp_path):
    pooled, _ = lending.labelled("reg:squarederror")
    (file := tmp_path / "loss.py").write_text(
        "def tilted(y, m):\n    k = 1 + (m > y)\n    return k * (m - y), k"
    )
    options = flags(objective=f"{file}:tilted", n_estimators=3, monotone_constraints="telco.f2=1,shop.f1=-1")
    parties.train(own(pooled, "y"), "d", "tilted", *options)

    def tilted(margin, data):
        slopes = 1.0 + (margin > data.get_label())
        return slopes * (margin - data.get_label()), slopes

    signs = {"telco.f2": 1, "shop.f1": -1}
    booster = oracle(
        pooled, 0, "reg:squarederror", function=tilted, base_score=0.5, monotone_constraints=signs
    )
    assert_close(parties.predict(own(pooled), "tilted").prediction, booster.predict(matrix_of(pooled)))


@pytest.mark.parametrize(("objective", "mode"), [("binary:logistic", "blind"), ("multi:softprob", "classic")])
def test_a_left_join_equals_xgboost_on_the_left_joined_table(federation, lending, objective, mode):
    pooled, classes = lending.labelled(objective, "left")
    assert pooled.plan.isna().sum() > 20
    model = fitted(federation, pooled, classes, join="left", mode=mode)
    assert_close(predicted(model, pooled), oracle(pooled, classes, objective).predict(matrix_of(pooled)))


def test_a_left_join_with_two_peers_needs_their_consent(parties, lending):
    for name in parties.passive:
        parties.share(name, "strict", getattr(lending, name), terms=[BLIND, "disclosure_limit=1e9"])
    with pytest.raises(RefusedError, match="allow_apart"):
        parties.train(own(lending.labelled()[0], "y"), "strict", "strict", "--join=left")


@pytest.mark.parametrize(
    ("objective", "options", "reference"),
    [
        (
            "binary:exponential",
            {"ensemble": "gbdt", "objective": "binary:exponential"},
            ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=3, learning_rate=0.3),
        ),
        (
            "reg:squarederror",
            {"ensemble": "gbdt", "mode": "classic"},
            ensemble.GradientBoostingRegressor(n_estimators=3, learning_rate=0.3),
        ),
        ("multi:softprob", {"ensemble": "cart"}, tree.DecisionTreeClassifier(max_depth=3)),
    ],
)
def test_ensembles_equal_scikit_learns(federation, lending, objective, options, reference):
    pooled, classes = lending.labelled(objective)
    pooled = pooled.dropna()
    features = pooled[list(ALIASES)].drop(columns="plan")
    # Uneven weights leave no two splits with equal gains.
    weights = np.random.default_rng(2).uniform(1, 3, len(pooled))
    model = fitted(federation, pooled, classes, {"sample_weight": weights}, drop=["telco.f3"], **options)
    reference.set_params(random_state=0).fit(features, pooled.y, weights)
    theirs = reference.predict_proba(features) if classes else reference.predict(features)
    assert_close(predicted(model, pooled), theirs[:, 1] if classes == 2 else theirs)


def test_a_forest_is_as_good_as_scikit_learns(federation, lending):
    pooled, _ = lending.labelled("reg:squarederror")
    features = pooled[list(ALIASES)].drop(columns="plan")
    model = fitted(
        federation, pooled, 0, ensemble="forest", n_estimators=10, drop=["telco.f3"], mode="classic"
    )
    theirs = ensemble.RandomForestRegressor(10, max_depth=3, random_state=0).fit(features, pooled.y)
    errors = [
        metrics.root_mean_squared_error(pooled.y, each)
        for each in (predicted(model, pooled), theirs.predict(features))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


def test_an_unseen_category_counts_as_missing(parties, federation, lending):
    pooled, _ = lending.labelled()
    fitted(federation, pooled, 2).save("unseen")
    parties.share("telco", "renamed", lending.telco.replace({"plan": {"max": "unlimited", "basic": "BASIC"}}))
    ours = parties.predict(own(pooled), "unseen", "--peer=telco:renamed").prediction
    assert_close(ours, oracle(pooled).predict(matrix_of(pooled.replace({"plan": {"max": None}}))))


def test_an_out_of_time_split(parties, lending):
    pooled, _ = lending.labelled()
    pooled["day"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(pooled)), "D")
    options = flags(time_column="day", validation_from="2025-10-01", n_estimators=3)
    facts = parties.train(own(pooled, "y", "day"), "d", "timed", *options).json
    later = pooled[pooled.day >= "2025-10-01"]
    theirs = oracle(pooled.drop(later.index)).predict(matrix_of(later))
    assert facts["metrics"]["validation"]["logloss"] == pytest.approx(metrics.log_loss(later.y, theirs), 1e-5)
    assert "day" not in cli("models", parties.bank, "timed").stdout.split("feature")[-1]
