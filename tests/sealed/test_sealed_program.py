"""The sealed program's numerics at their extremes, its refusals, and what text splits tell their owner."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from secureboost.crypto.mpc import clear_twin
from secureboost.errors import InputError, ProtocolError
from secureboost.sealed import exponentials, grower, importance, losses, predictor, tables, widths
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.categories import sorting_network
from secureboost.sealed.fixed import open_rounded
from secureboost.sealed.inputs import prepare
from secureboost.sealed.plan import Plan
from secureboost.sealed.tables import reciprocal
from secureboost.sealed.tree import SealedTree
from tests.boosting import harness as clear
from tests.boosting.harness import as_text, assert_close, make_labels, make_parties, make_table
from tests.sealed.harness import clear_sums, prepared, train

ROWS = 400
TABLE, SIGNAL = make_table(rows=ROWS)
LABELS, _ = make_labels("binary:logistic", SIGNAL)
ONE = 1 << widths.FRACTION


def opened(x):
    return clear_twin().open(x, None, "a test")


def test_tables_follow_numpy_and_never_give_a_negative_hessian():
    mpc, last_piece = clear_twin(), np.arange(-(1 << 16), 1)
    integers = np.append(np.random.default_rng(0).integers(-20 * ONE, 20 * ONE, 50_000), last_piece)
    x, margins, positive = integers / ONE, mpc.constant(integers, 40), integers % 2 == 0
    probabilities, log_losses = losses.logistic(mpc, margins, positive)
    p, found = opened(probabilities) / ONE, log_losses()
    assert np.abs(p - 1 / (1 + np.exp(-x))).max() < 5e-7 and p[-1] == 0.5 and 0 <= p.min() < p.max() <= 1
    expected = np.logaddexp(0, np.where(positive, -x, x))
    np.testing.assert_allclose(opened(found.values) * found.unit, expected, rtol=4e-4, atol=3e-7)
    p = opened(losses._POWERS(mpc, margins[x <= 0]))[0] / ONE
    assert np.abs(p - np.exp(x[x <= 0])).max() < 5e-7 and 0 <= p.min() < p.max() <= 1
    powers = opened(exponentials.exponential(mpc, margins))[0] / ONE
    np.testing.assert_allclose(powers, np.exp(np.minimum(x, 14 - 1 / 32)), rtol=5e-7, atol=3e-7)
    assert powers.min() >= 0


@pytest.mark.parametrize(("bits", "fraction"), [(34, 28), (52, 23)])
def test_reciprocals(bits, fraction):
    mpc = clear_twin()
    x = np.append(np.exp2(np.random.default_rng(0).uniform(0, bits - 1, 2000)), [1, 2 ** (bits - 1) - 1])
    inverses = opened(reciprocal(mpc, mpc.constant(x.astype(np.int64), bits), fraction)).astype(float)
    np.testing.assert_allclose(
        inverses * x.astype(np.int64), 2.0 ** (bits - 2 + fraction), rtol=2.0 ** (2 - fraction)
    )


def test_only_the_leading_bits_of_a_metric_are_opened():
    mpc, number = clear_twin(), 12345 << 50
    exact = np.array([0, 1, -7, number, number + (1 << 50) - 1, number + (1 << 50), -number], object)
    found = open_rounded(mpc, mpc.constant(exact, 100), "a test")
    np.testing.assert_allclose(found, exact.astype(float), rtol=1e-4)
    assert found[3] == found[4] != found[5]


@pytest.mark.parametrize("count", [1, 2, 4, 5, 13, 32, 100, 1024])
def test_the_sorting_network_sorts(count):
    lines = np.random.default_rng(0).random((200, count))
    expected = np.sort(lines)
    for lower, upper in sorting_network(count):
        assert len({*lower, *upper}) == 2 * len(lower)
        lines[:, lower], lines[:, upper] = np.sort([lines[:, lower], lines[:, upper]], axis=0)
    assert np.array_equal(lines, expected)


def test_a_text_split_does_not_tell_its_owner_which_side_is_riskier():
    """Opposite labels give the very same records and openings, where the clear grower's splits differ."""
    table, signal = make_table(rows=3000, missing=0)
    columns = [as_text(table[:, 0])]

    def seen(trainer, labels):
        parties = make_parties(columns, (0,))
        return trainer(columns, labels, parties=parties, max_depth=1, n_estimators=2, base_score=0)

    ours = [seen(train, sign * signal) for sign in (1, -1)]
    told = [[o.values.tolist() for o in model.openings if o.recipient != 0] for model in ours]
    assert told[0] == told[1] and ours[0].tables[1].records == ours[1].tables[1].records
    assert_close(ours[0].margins(columns), -ours[1].margins(columns))
    theirs = [seen(clear.train, sign * signal) for sign in (1, -1)]
    splits = [model.tables[1].records[model.forest.trees[0].record[0]].split for model in theirs]
    assert splits[0] != splits[1]


def test_nor_does_the_side_of_a_category_without_rows_at_the_node():
    """Each column leaves out most categories of the other, as their owner knows."""
    random = np.random.default_rng(0)
    first = random.integers(0, 8, 600)
    codes = first, (first + random.integers(0, 4, 600)) % 10
    signal = sum(random.normal(size=10)[each] for each in codes) + random.normal(size=600)
    columns = [as_text(each) for each in codes]

    def seen(sign):
        parties = make_parties(columns, (0,))
        return train(columns, sign * signal, parties=parties, n_estimators=3, base_score=0)

    ours, opposite = seen(1), seen(-1)
    assert len(ours.tables[1]) > 15 and ours.tables[1].records == opposite.tables[1].records
    theirs = clear.train(columns, signal, parties=make_parties(columns, (0,)), n_estimators=3, base_score=0)
    assert_close(ours.margins(columns), theirs.margins(columns))


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("binary:logistic", {}),
        ("reg:squarederror", {"max_leaves": 3}),
        ("count:poisson", {"monotone_constraints": {"x0": 1}}),
        ("multi:softprob", {"ensemble": "forest"}),
    ],
)
def test_the_widths_of_the_largest_table_hold_its_sums(objective, options, monkeypatch):
    """Weights are scaled up to fill the sums of 2**24 rows, and the twin raises on any overflow."""
    most = widths.row_bits(widths.MAX_ROWS)
    for module in ("widths", "gradients"):
        monkeypatch.setattr(f"secureboost.sealed.{module}.row_bits", lambda rows: most)
    labels, classes = make_labels(objective, SIGNAL)
    options = options | {"objective": objective, "n_estimators": 2, "weights": np.linspace(1, 2, ROWS)}
    ours, theirs = (trainer(TABLE, labels, classes, **options) for trainer in (train, clear.train))
    assert ours.plan.widths.sum >= 49
    assert_close(ours.margins(TABLE), theirs.margins(TABLE))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "reg:pseudohubererror"])
def test_saturated_margins_and_no_penalty_overflow_nothing(objective):
    labels, classes = make_labels(objective, SIGNAL)
    margin = np.random.default_rng(0).choice([-9000.0, -15, 0, 15, 9000], (ROWS, 3 if classes == 3 else 1))
    options = {"reg_lambda": 0, "min_child_weight": 0, "learning_rate": 2, "n_estimators": 3}
    model = train(TABLE, labels, classes, objective=objective, margin=margin, **options)
    assert 100 < np.abs(model.margins(TABLE)).max() <= 3 * 2 * 2**widths.WEIGHT_RANGE


def test_a_run_that_diverges_stops_before_it_overflows():
    labels = np.where(np.arange(ROWS) == 0, 3000.0, TABLE[:, 0] > 9)
    with pytest.raises(InputError, match="gradients have grown too large"):
        train(TABLE, labels, objective="count:poisson", max_delta_step=0, learning_rate=1)


def test_a_small_sample_that_holds_an_outlier_overflows_nothing():
    options = {"weights": np.ones(ROWS), "subsample": 0.01, "n_estimators": 1, "objective": "count:poisson"}
    drawn = prepared(TABLE, np.ones(ROWS), **options).inputs.sample_weights(0).argmax()
    labels = np.where(np.arange(ROWS) == drawn, 1e5, 1.0)
    ours, theirs = (trainer(TABLE, labels, **options) for trainer in (train, clear.train))
    assert_close(ours.margins(TABLE), theirs.margins(TABLE))


def test_constant_columns_and_labels_give_single_leaves():
    constant = train(np.ones((ROWS, 6), np.float32), LABELS, 2, n_estimators=1, base_score=0.5)
    assert_close(constant.margins(TABLE), np.full((ROWS, 1), 0.3 * (LABELS - 0.5).sum() / (ROWS / 4 + 1)))
    flat = train(TABLE, np.full(ROWS, 7.0), n_estimators=1)
    assert constant.trees[0].party == flat.trees[0].party == [-1]
    assert (flat.predict(TABLE) == 7).all() and not flat.gains().any()


def test_small_batches_change_nothing(monkeypatch):
    labels, classes = make_labels("multi:softprob", SIGNAL)
    whole = train(TABLE, labels, classes, n_estimators=2)
    expected = whole.margins(TABLE), whole.gains()
    monkeypatch.setattr(grower, "SEARCH_CELLS", 700)
    monkeypatch.setattr(grower, "ROUTED_CELLS", 1000)
    monkeypatch.setattr(predictor, "BATCH_CELLS", 7000)
    monkeypatch.setattr(predictor, "BATCH_NODES", 10)
    monkeypatch.setattr(importance, "BATCH_CELLS", 8)
    monkeypatch.setattr(tables, "BATCH_VALUES", 500)
    batched = train(TABLE, labels, classes, n_estimators=2)
    assert batched.trees == whole.trees
    assert np.array_equal(batched.margins(TABLE), expected[0]) and np.array_equal(
        batched.gains(), expected[1]
    )
    assert batched.margins(TABLE[:0]).shape == (0, 3)


def test_a_model_is_continued_on_other_rows_and_weights():
    table, signal = make_table(seed=1, rows=3000)
    ours, theirs = (trainer(TABLE, SIGNAL, n_estimators=2) for trainer in (train, clear.train))
    targets = replace(
        theirs.targets, labels=2 * signal, weights=np.full(3000, 50.0), train=np.ones(3000, bool)
    )
    base = np.broadcast_to(ours.header.base_margin, (3000, 1))
    inputs = prepare(theirs.options, 0, ours.header.features, [True] * 6, 3, targets, base, ours.trees)
    ours = replace(ours, inputs=inputs, parties=ours.routers(table)).grown(4)
    progress = replace(theirs.progress, margins=theirs.margins(table))
    theirs = replace(theirs, targets=targets, parties=theirs.routers(table), progress=progress).grown(4)
    assert_close(ours.margins(TABLE), theirs.margins(TABLE))
    np.testing.assert_allclose(ours.gains(), theirs.forest.importance().gain, rtol=1e-4)
    with pytest.raises(InputError, match="too far from the model's scale"):
        far = replace(targets, labels=1e6 * signal)
        prepare(theirs.options, 0, ours.header.features, [True] * 6, 3, far, base, ours.trees)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": lambda labels, margins: (margins, margins)}, "needs the margins"),
        ({"learning_rate": 2.5}, "learning_rate must be at most 2"),
        ({"margin": np.full(ROWS, 1e5)}, "too far from the model's scale"),
        ({"interaction_constraints": [["x0"]] * 1001}, "^The sealed mode takes at most 1,000 groups"),
    ],
)
def test_a_job_is_refused_before_it_starts(options, message):
    with pytest.raises(InputError, match=message):
        prepared(TABLE, LABELS, 2, **options)


FEATURE = {"party": 1, "bins": 5, "categorical": False, "gaps": False}


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 1},
        {"rows": widths.MAX_ROWS + 1},
        {"rows": 1 << 20, "max_depth": 12},
        {"parties": 2},
        {"features": []},
        {"features": [FEATURE, FEATURE | {"party": 0}]},
        {"features": [FEATURE | {"bins": 1}]},
        {"features": [FEATURE | {"bins": 1025}] * 600},
        {"objective": "custom:logistic"},
        {"objective": "gini"},
        {"classes": 3},
        {"ensemble": "other"},
        {"ensemble": "gbdt", "monotone": True},
        {"metric": "rmse"},
        {"groups": [[6]]},
        {"tweedie_power": 2},
        {"learning_rate": 0.3},
    ],
)
def test_a_plan_out_of_range_is_refused(change):
    plan = prepared(TABLE, LABELS, 2).plan.model_dump()
    assert Plan.model_validate(plan)
    with pytest.raises(ValidationError):
        Plan.model_validate(plan | change)


def test_a_plan_or_a_round_that_does_not_fit_is_refused():
    model = prepared(TABLE, LABELS, 2)

    def start(**change):
        plan = Plan.model_validate(model.plan.model_dump() | change)
        return SealedBooster(model.twin(), plan, model.parties, clear_sums, (), model.inputs)

    without_gaps = [feature | {"gaps": False} for feature in model.plan.model_dump()["features"]]
    for change in ({"rows": ROWS + 1}, {"parties": 4}, {"features": without_gaps}):
        with pytest.raises(ProtocolError, match="The plan"):
            start(**change)
    booster = start()
    for number, sampled in ((1, [0]), (-1, [0]), (0, []), (0, [6]), (0, [-1]), (0, [1, 1]), (0, [2, 1])):
        with pytest.raises(ProtocolError, match="round"):
            booster.add_round(number, np.array(sampled))
    assert len(booster.add_round(0, np.arange(6))[0]) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"party": [1, -1]},
        {"party": [-1, 1, -1]},
        {"record": [0, 0, -1]},
        {"weight": [0, 0, 1 << 64]},
        {"gain": [0, 0]},
        {"units": {"margin": 0, "cover": 1, "gain": 1}},
        {"party": [1, -1] * 13 + [-1]}
        | {name: [0] * 27 for name in ("weight", "cover", "gain")}
        | {"record": [-1] * 27},
    ],
)
def test_a_damaged_tree_is_refused(change):
    tree = {"party": [1, -1, -1], "record": [0, -1, -1], "units": None}
    tree |= {name: [1, 2, 3] for name in ("weight", "cover", "gain")}
    assert SealedTree.model_validate(tree)
    with pytest.raises(ValidationError):
        SealedTree.model_validate(tree | change)
