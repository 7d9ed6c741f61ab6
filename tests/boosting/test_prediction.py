import json
import threading

import numpy as np
import pytest
import xgboost
from pydantic import ValidationError

from secureboost.boosting import predictor
from secureboost.boosting.curves import party_curves
from secureboost.boosting.export import to_xgboost
from secureboost.boosting.forest import Forest, StoredForest
from secureboost.boosting.interfaces import RemoteRouter
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.predictor import explain, predict_margins
from secureboost.errors import InputError
from tests.boosting.harness import ROWS, as_text, assert_close, make_labels, make_table, matrix, train

TABLE, SIGNAL = make_table()
THREE, _ = make_labels("multi:softprob", SIGNAL)
NAMES = [f"x{position}" for position in range(6)]


@pytest.fixture(scope="module")
def model():
    return train(TABLE, THREE, 3, max_depth=4)


def test_a_row_scores_the_same_alone_in_a_batch_and_in_training(model):
    """Every value of the table lies exactly on a bin's edge."""
    assert np.array_equal(model.margins(TABLE), model.progress.margins)
    alone = [model.predict(TABLE[row : row + 1]) for row in range(30)]
    assert np.array_equal(alone, model.predict(TABLE)[:30])
    assert model.margins(TABLE[:0]).shape == (0, 3)


def test_batches_of_trees_change_nothing(model, monkeypatch):
    def results():
        return explain(model.forest, model.parties, ROWS)

    whole = results()
    monkeypatch.setattr(predictor, "BATCH_CELLS", 5 * ROWS)
    assert all(map(np.array_equal, whole, results()))
    margins, credits = whole
    np.testing.assert_allclose(credits.sum(axis=2), margins, atol=1e-12)


def test_each_party_is_asked_once_a_depth_about_all_its_records_and_at_the_same_time(model):
    everyone, asked = threading.Barrier(3, timeout=30), []

    class Waiting(LocalFeatures):
        def route(self, questions):
            if questions.depth == 3:
                everyone.wait()
            asked.append((self.party, questions.depth, int(questions.counts.sum())))
            return super().route(questions)

    predict_margins(model.forest, model.routers(TABLE, Waiting), ROWS)
    records = [(party, record.depth) for party, table in enumerate(model.tables) for record in table.records]
    assert sorted(asked) == [(*level, records.count(level)) for level in sorted(set(records))]


def test_about_a_few_rows_all_distant_parties_are_asked_before_any_is_awaited(model):
    steps = []

    class Distant(RemoteRouter, LocalFeatures):
        def begin(self, questions):
            steps.append("ask")
            return lambda: steps.append("wait") or LocalFeatures.route(self, questions)

    margins = predict_margins(model.forest, model.routers(TABLE[:1], Distant), 1)
    assert np.array_equal(margins, model.progress.margins[:1])
    assert steps[-6:] == ["ask"] * 3 + ["wait"] * 3


def test_the_active_party_knows_where_a_peers_missing_values_go(model):
    table = model.tables[1]
    expected = [table.features[split.feature].bins - 1 in split.left_bins for _, _, split in table.records]
    assert model.forest.missing_left(1).tolist() == expected
    assert set(expected) == {False, True}


def test_a_stored_forest_predicts_the_same(model):
    forest = Forest.from_stored(StoredForest.model_validate_json(model.dump()[0]))
    assert np.array_equal(predict_margins(forest, model.parties, ROWS), model.progress.margins)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["version"], 2),
        (["objective"], "rank:ndcg"),
        (["classes"], 4),
        (["trees", 0, "output"], 7),
        (["trees", 0, "weight"], [0.0]),
        (["trees", 0, "weight", 0], float("nan")),
        (["trees", 0, "cover", 0], 0),
        (["trees", 0, "record", 0], -1),
        (["trees", 0, "record", 0], 10**6),
        (["trees", 0, "record", 0], 10**20),
        (["trees", 5, "record", 0], 0),
        (["trees", 0, "party", 0], 9),
        (["trees", 0, "feature", 0], 6),
        (["trees", 0, "feature", 0], -1),
    ],
)
def test_a_damaged_forest_is_refused(model, path, value):
    place = stored = json.loads(model.dump()[0])
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(ValidationError):
        StoredForest.model_validate(stored)


def test_an_additive_models_curves_add_up_to_its_margins(model):
    additive = train(TABLE, SIGNAL, ensemble="additive", n_estimators=15)
    curves = [each for owner in enumerate(additive.tables) for each in party_curves(additive.forest, *owner)]
    binned = np.concatenate([party.binned for party in additive.parties])
    rest = additive.progress.margins - sum(curves[position][bins] for position, bins in enumerate(binned))
    assert np.ptp(rest) < 1e-12
    with pytest.raises(InputError, match="no curves"):
        party_curves(model.forest, 0, model.tables[0])


@pytest.mark.parametrize(
    ("objective", "ensemble"),
    [
        ("binary:logistic", "boosting"),
        ("binary:exponential", "gbdt"),
        ("multi:softprob", "boosting"),
        ("reg:squarederror", "additive"),
        ("count:poisson", "boosting"),
        ("reg:tweedie", "boosting"),
        ("reg:gamma", "boosting"),
        ("reg:pseudohubererror", "boosting"),
        ("binary:logistic", "cart"),
        ("multi:softprob", "forest"),
    ],
)
def test_the_exported_model_predicts_the_same_in_xgboost(objective, ensemble):
    def columns(table):
        return [as_text(column) if position in (0, 3) else column for position, column in enumerate(table.T)]

    labels, classes = make_labels(objective, SIGNAL)
    ours = train(
        columns(TABLE / np.float32([1, 3, 7, 1, 1, 1])),
        labels,
        classes,
        objective=objective,
        ensemble=ensemble,
        max_bin=12,
        max_depth=4,
    )
    exported = json.dumps(to_xgboost(ours.forest, ours.tables, NAMES), allow_nan=False)
    theirs = xgboost.Booster(model_file=bytearray(exported.encode()))
    unseen = make_table(seed=1)[0] / np.float32([1, 3, 7, 1, 1, 1])
    unseen[:50], unseen[50:100, [1, 2, 4, 5]] = 99, -99
    coded = unseen.copy()
    for name, coding in json.loads(theirs.attr("categories")).items():
        codes = {float(text.split()[1]): code for code, text in enumerate(coding["names"])}
        column = coded[:, NAMES.index(name)]
        column[:] = [None if np.isnan(value) else codes.get(value, coding["other"]) for value in column]
    assert_close(ours.predict(columns(unseen)), theirs.predict(matrix(coded, text=(0, 3))))


def test_export_refuses_a_part_that_is_missing_or_from_another_model(model):
    other = train(TABLE, SIGNAL)
    for tables in (model.tables[:2], [*model.tables[:2], other.tables[2]]):
        with pytest.raises(InputError, match="Party 2's part"):
            to_xgboost(model.forest, tables, NAMES)
