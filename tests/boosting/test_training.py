import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from secureboost import limits
from secureboost.boosting import binning, grower, local, lookup, predictor
from secureboost.boosting.booster import Progress
from secureboost.boosting.forest import Forest, StoredForest
from secureboost.boosting.interfaces import InconsistentPartyError
from secureboost.boosting.local import LocalFeatures, level_totals
from secureboost.errors import InputError
from tests.boosting.harness import ROWS, as_text, make_labels, make_parties, make_table, train

TABLE, SIGNAL = make_table()
BINARY, _ = make_labels("binary:logistic", SIGNAL)
THREE, _ = make_labels("multi:softprob", SIGNAL)
HELD_OUT = np.arange(ROWS) % 3 == 0


class Watched(LocalFeatures):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.levels, self.questions = [], []

    def histograms(self, level, sampled):
        self.levels.append(level)
        return super().histograms(level, sampled)

    def route(self, questions):
        self.questions.append(questions)
        return super().route(questions)


def test_threads_do_not_change_the_model(monkeypatch):
    monkeypatch.setattr(local, "ADDITIONS_PER_THREAD", 1)
    one, eight = (train(TABLE, THREE, 3, parties=make_parties(TABLE, threads=count)) for count in (1, 8))
    assert one.dump() == eight.dump()


def test_who_owns_a_column_does_not_change_the_model():
    models = [train(TABLE, BINARY, 2, parties=make_parties(TABLE, cuts)) for cuts in [(), (1, 2, 5)]]
    assert np.array_equal(*(model.progress.margins for model in models))


@pytest.mark.parametrize("ensemble", ["boosting", "gbdt", "forest", "additive"])
def test_three_rounds_then_two_from_storage_equal_five(ensemble):
    options = {"ensemble": ensemble, "subsample": 0.7, "colsample_bytree": 0.7}
    five, three = (train(TABLE, THREE, 3, n_estimators=rounds, **options) for rounds in (5, 3))
    forest = Forest.from_stored(StoredForest.model_validate_json(three.dump()[0]))
    continued = replace(three, progress=Progress(forest, three.margins(TABLE), {})).grown(5)
    assert continued.dump() == five.dump()
    assert train(TABLE, THREE, 3, n_estimators=5, random_state=1, **options).dump() != five.dump()


def test_depth_one_gives_two_leaves():
    assert {len(tree.weight) for tree in train(TABLE, BINARY, 2, max_depth=1).forest.trees} == {3}


def test_the_greatest_depth():
    model = train(TABLE, SIGNAL, max_depth=limits.MAX_DEPTH, n_estimators=1, reg_lambda=0)
    assert model.forest.trees[0].depths().max() == limits.MAX_DEPTH
    assert np.array_equal(model.margins(TABLE), model.progress.margins)


def test_constant_columns_train_to_the_mean():
    table = np.ones((ROWS, 6), np.float32)
    table[:, 3] = np.nan
    model = train(table, BINARY, 2)
    assert model.predict(table) == pytest.approx(BINARY.mean())
    assert [len(table) for table in model.tables] == model.forest.record_counts(3) == [0, 0, 0]


def test_masked_rows_are_as_good_as_absent():
    labels = np.where(HELD_OUT, -7.0, np.exp(SIGNAL))
    options = {"objective": "reg:gamma", "subsample": 0.8}
    masked = train(TABLE, labels, rows=~HELD_OUT, **options)
    absent = train(TABLE[~HELD_OUT], labels[~HELD_OUT], **options)
    assert np.array_equal(masked.progress.margins, absent.margins(TABLE))


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_exactly_the_best_rounds(metric, best):
    options = {"rows": ~HELD_OUT, "validation": HELD_OUT, "learning_rate": 1, "eval_metric": metric}
    stopped = train(TABLE, BINARY, 2, n_estimators=100, early_stopping_rounds=3, **options)
    rounds = stopped.progress.best_round
    assert rounds == best(stopped.progress.history[f"validation-{metric}"]) + 1 == stopped.forest.rounds - 3
    assert stopped.grown(100).forest is stopped.forest
    forest = stopped.forest.truncated(rounds)
    for table, count in zip(stopped.tables, forest.record_counts(3), strict=True):
        table.truncate(count)
    kept = replace(stopped, progress=replace(stopped.progress, forest=forest))
    assert kept.dump() == train(TABLE, BINARY, 2, n_estimators=rounds, **options).dump()


def test_every_level_is_summed_and_every_row_routed_whatever_the_tree():
    def shapes(**options):
        parties = make_parties(TABLE, kind=Watched)
        model = train(TABLE, THREE, 3, parties=parties, rows=~HELD_OUT, max_depth=4, **options)
        levels = parties[2].levels
        assert all(not level.gradients[HELD_OUT].any() for level in levels)
        assert all(np.abs(level.gradients).max() <= 2**30 for level in levels)
        assert all((level.slots == 0).all() for level in levels if level.depth == 0)
        assert all(((level.slots >= 0).sum(axis=0) <= ROWS / 2).all() for level in levels if level.depth)
        levels_with_records = {(record.tree // 3, record.depth) for record in model.tables[2].records}
        assert len(parties[2].questions) == len(levels_with_records)
        return [(level.depth, level.slots.shape) for level in levels], len(model.forest.flat.record)

    (full, many_nodes), (bare, few_nodes) = shapes(), shapes(gamma=1e9)
    assert full == bare == [(depth, (ROWS, 3)) for depth in range(4)] * 8
    assert few_nodes == 24 < many_nodes


def test_local_rounds_make_no_call_on_a_peer():
    model = train(TABLE, BINARY, 2, parties=make_parties(TABLE, kind=Watched), local_trees=2, n_estimators=2)
    assert not any(peer.levels or peer.questions or len(peer.table) for peer in model.parties[1:])
    assert all(peer.levels for peer in model.grown(3).parties)


def test_level_totals_are_what_a_feature_adds_up_to():
    party = train(TABLE, THREE, 3, parties=make_parties(TABLE, kind=Watched), n_estimators=1).parties[0]
    level = party.levels[2]
    expected = [
        [level.gradients[level.slots[:, k] == slot, k].sum(axis=0) for slot in (0, 1)] for k in range(3)
    ]
    assert np.array_equal(level_totals(level), expected)
    assert np.array_equal(party.histograms(level, np.array([1], np.int32)).sum(axis=2), expected)


class OneRowWrong(LocalFeatures):
    def route(self, questions):
        left = super().route(questions)
        left[0, np.argmax(questions.choices[0] >= 0)] ^= self.party == 2
        return left


class OneRowShort(LocalFeatures):
    def route(self, questions):
        return super().route(questions)[:, int(self.party == 2) :]


class OneSumShort(LocalFeatures):
    def histograms(self, level, sampled):
        return super().histograms(level, sampled)[:, :, int(self.party == 2) :]


@pytest.mark.parametrize("kind", [OneRowWrong, OneRowShort, OneSumShort])
def test_an_inconsistent_party_is_named(kind):
    with pytest.raises(InconsistentPartyError) as caught:
        train(TABLE, BINARY, 2, parties=make_parties(TABLE, kind=kind))
    assert caught.value.party == 2


def test_monotone_constraints_hold_along_the_feature():
    def slopes(**options):
        model = train(TABLE, SIGNAL, max_depth=5, **options)
        grid = np.repeat(TABLE[:50], 32, axis=0)
        grid[:, 2] = np.tile(np.arange(32), 50)
        return np.diff(model.predict(grid).reshape(50, 32))

    assert slopes().min() < 0 <= slopes(monotone_constraints={"x2": 1}).min()
    assert slopes(monotone_constraints={"x2": -1}, ensemble="forest").max() <= 0


def test_pseudo_huber_starts_among_labels_far_from_zero():
    predictions = train(TABLE, SIGNAL + 100, objective="reg:pseudohubererror").predict(TABLE)
    assert np.abs(predictions - SIGNAL - 100).mean() < 0.7 * np.abs(SIGNAL).mean()


@pytest.mark.parametrize(
    ("labels", "classes", "options", "message"),
    [
        (SIGNAL, 0, {"max_depth": limits.MAX_DEPTH + 1}, "max_depth must be"),
        (SIGNAL, 0, {"n_estimators": 2.5}, "n_estimators must be"),
        (SIGNAL, 0, {"learning_rate": float("nan")}, "learning_rate must be"),
        (SIGNAL, 0, {"subsample": None}, "subsample must be"),
        (SIGNAL, 0, {"objective": "rank:ndcg"}, "objective must be"),
        (SIGNAL, 0, {"objective": "count:poisson"}, "0 or more"),
        (SIGNAL * np.nan, 0, {}, "finite numbers"),
        (SIGNAL, 0, {"eval_metric": "auc"}, "does not suit"),
        (SIGNAL, 0, {"scale_pos_weight": 2}, "two classes"),
        (SIGNAL, 0, {"early_stopping_rounds": 2}, "needs validation rows"),
        (SIGNAL, 0, {"monotone_constraints": {"age": 1}}, "'age', which is not a feature"),
        (SIGNAL, 0, {"interaction_constraints": ["x0", "x1"]}, "list of lists"),
        (SIGNAL, 0, {"ensemble": "gbdt", "monotone_constraints": {"x0": 1}}, "would break"),
        (SIGNAL, 0, {"ensemble": "forest", "objective": "reg:gamma"}, "averages labels"),
        (SIGNAL, 0, {"weights": SIGNAL}, "weights must be"),
        (SIGNAL, 0, {"rows": np.zeros(ROWS, bool)}, "No row"),
        (SIGNAL, 0, {"margin": np.zeros(3)}, "base_margin needs"),
        (SIGNAL, 0, {"objective": lambda y, margins: (y[1:], y[1:])}, "returned shapes"),
        (SIGNAL, 0, {"objective": lambda y, margins: (y * np.inf, y)}, "no longer finite"),
        (SIGNAL, 0, {"local_trees": 1, "parties": make_parties(TABLE, (0,))}, "features at the active party"),
        (
            SIGNAL,
            0,
            {"monotone_constraints": {"x0": 1}, "parties": make_parties([as_text(THREE)])},
            "no order",
        ),
        (BINARY, 2, {"base_score": 1}, "base_score must lie"),
        (BINARY, 2, {"eval_metric": "auc", "validation": BINARY == 1}, "both classes"),
        (BINARY * 0, 2, {}, "only one class"),
        (THREE, 3, {"objective": "binary:logistic"}, "does not suit"),
    ],
)
def test_bad_input_is_explained(labels, classes, options, message):
    with pytest.raises(InputError, match=message):
        train(TABLE, labels, classes, **options)


@pytest.mark.parametrize(("module", "unwanted"), [("options", "numpy"), ("booster", "sklearn")])
def test_imports_stay_light(module, unwanted):
    code = f"import sys, secureboost.boosting.{module}; sys.exit({unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_level_too_large_is_refused_before_it_is_summed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVEL_CELLS", 1000)
    parties = make_parties(TABLE, kind=Watched)
    with pytest.raises(InputError, match="Lower max_depth"):
        train(TABLE, SIGNAL, parties=parties, max_depth=8)
    assert not parties[0].levels


def test_each_kernel_is_compiled_for_one_set_of_types():
    frozen = np.asfortranarray(TABLE)
    frozen.flags.writeable = False
    for table, labels, classes in [(TABLE, THREE, 3), (frozen, SIGNAL, 0)]:
        model = train(table, labels, classes, ensemble="forest" if classes else "gbdt", n_estimators=2)
        for rows in (1, 7):
            predictor.explain(model.forest, model.routers(table[:rows]), rows)
    modules = (binning, grower, local, lookup, predictor)
    kernels = [value for module in modules for value in vars(module).values() if hasattr(value, "signatures")]
    assert max(len(kernel.signatures) for kernel in kernels) == 1
