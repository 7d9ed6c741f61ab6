"""Contributions and reasons on shares, against the clear predictor's."""

import numpy as np
import pytest

from secureboost.boosting.predictor import explain
from secureboost.crypto.mpc import clear_twin
from secureboost.crypto.sums.clear import ClearSums
from secureboost.sealed.explanation import Grouping, SealedExplainer
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.reasons import credits_by_reason, strongest
from tests.boosting import harness as clear
from tests.crypto.mpc_parties import Federation, share
from tests.sealed import harness as sealed

TABLE, SIGNAL = clear.make_table(rows=300)
CASES = {
    "two classes": ("binary:logistic", {"max_depth": 4}),
    "three classes": ("multi:softprob", {"max_depth": 3}),
    "regression": ("reg:squarederror", {"max_depth": 3, "gamma": 5.0}),
    "no split": ("reg:squarederror", {"gamma": 1e6}),
    "forest": ("binary:logistic", {"ensemble": "forest", "max_depth": 3}),
    "additive": ("binary:logistic", {"ensemble": "additive", "max_depth": 2}),
}


def ranked(credits, count):
    order = np.argsort(-credits, axis=1, kind="stable")[:, :count]
    return np.where(np.take_along_axis(credits, order, 1) > 0, order + 1, 0)


@pytest.mark.parametrize("case", CASES)
def test_contributions_and_reasons_are_the_clear_predictors(case):
    objective, options = CASES[case]
    labels, classes = clear.make_labels(objective, SIGNAL)
    options |= {"n_estimators": 4, "objective": objective, "min_child_weight": 5}
    model, reference = (each.train(TABLE, labels, classes, **options) for each in (sealed, clear))
    table, forest = clear.make_table(seed=1, rows=200)[0], reference.forest
    expected = explain(forest, reference.routers(table), 200)[1]

    mpc, own = model.twin(), model.routers(table)
    groups = {each.party: Grouping(each.table, range(len(each.features))) for each in own}
    counts = [len(each.features) for each in own]
    explainer = SealedExplainer(mpc, model.trees, forest.outputs, counts, groups, ClearSums)
    credits = explainer.credits(own, range(200))
    found = explainer.open(credits, "test") * forest.tree_scale
    np.testing.assert_allclose(found, expected[..., :-1], atol=2e-5)
    means = forest.base_margin + explainer.open_means() * forest.tree_scale
    np.testing.assert_allclose(means, expected[0, :, -1], atol=2e-5)
    sums = SealedPredictor(mpc, model.trees, forest.outputs).predict(own, 200)
    assert np.array_equal(explainer.open_sums(credits), sums)

    explained = np.arange(200) % max(2, forest.outputs)
    by_reason = credits_by_reason(mpc, credits, explained, None, np.arange(sum(counts)))
    choices = np.concatenate([expected, -expected], 1)[np.arange(200), explained, :-1]
    assert np.array_equal(mpc.open(strongest(mpc, by_reason, 4), 0, "test"), ranked(choices, 4))


@pytest.mark.parametrize(("reasons", "count"), [(1, 1), (5, 4), (16, 4), (17, 4), (150, 4), (70, 9)])
def test_ranking_keeps_the_first_of_equals_and_only_what_is_positive(reasons, count):
    credits = np.random.default_rng(reasons).integers(-9, 4, (12, reasons)) << 36
    credits[0], credits[1] = 0, 1

    def program(mpc):
        return strongest(mpc, share(mpc, credits, 42), count)

    twin = clear_twin()
    assert np.array_equal(twin.open(program(twin), 0, "test"), ranked(credits, count))
    if reasons in (5, 150):
        opened = Federation(2).run(lambda mpc: mpc.open(program(mpc), 0, "test"))
        assert np.array_equal(opened[0], ranked(credits, count))
        assert opened[1] is None
