import copy
import inspect
import pickle
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score

from secureboost import SecureBoostClassifier, SecureBoostRegressor
from secureboost.errors import InputError
from secureboost.options import TrainingOptions
from tests.boosting.harness import assert_close
from tests.workflow.lending import ALIASES, matrix_of, oracle, own, share_files


@pytest.fixture(scope="module")
def pooled(lending):
    return lending.labelled()[0]


@pytest.fixture(scope="module")
def model(federation, pooled):
    return SecureBoostClassifier(federation, n_estimators=3).fit(own(pooled), pooled.y.astype(int))


def stump(federation, pooled):
    return SecureBoostClassifier(federation, n_estimators=1, max_depth=1).fit(own(pooled), pooled.y)


def test_parameters_are_the_training_options(federation, model):
    training = {field.name for field in fields(TrainingOptions)}
    assert set(model.get_params()) == {"federation", "accept_broken_input", *training}
    assert inspect.signature(SecureBoostRegressor).parameters["max_depth"].default == 3
    assert is_classifier(model) and is_regressor(SecureBoostRegressor(federation))
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        twin.predict(pd.DataFrame({"id": [1]}))


def test_polars_frames_and_an_id_index(federation, pooled, model):
    expected = model.predict_proba(own(pooled))
    polar = SecureBoostClassifier(federation, n_estimators=3)
    polar.fit(pl.from_pandas(own(pooled)), pl.Series("y", pooled.y == 1))
    assert polar.classes_.tolist() == [False, True]
    np.testing.assert_array_equal(polar.predict_proba(own(pooled).set_index("id")[::-1]), expected[::-1])


def test_cross_val_score_equals_xgboosts_and_leaves_no_share(parties, federation, lending):
    federation.sweep()
    before, (pooled, _) = share_files(parties), lending.labelled("reg:squarederror")
    ours = cross_val_score(SecureBoostRegressor(federation, n_estimators=2), own(pooled), pooled.y, cv=2)
    theirs = [
        r2_score(
            pooled.y[test],
            oracle(pooled.iloc[rest], 0, "reg:squarederror", 2).predict(matrix_of(pooled))[test],
        )
        for rest, test in KFold(2).split(pooled)
    ]
    assert_close(ours, np.array(theirs))
    assert len(share_files(parties) - before) == len(parties.passive)
    federation.sweep()
    assert share_files(parties) == before


def test_a_model_lasts_while_a_copy_or_a_pickle_needs_it(parties, federation, pooled):
    federation.sweep()
    before, first = share_files(parties), stump(federation, pooled)
    twin, expected = copy.deepcopy(first), first.predict_proba(own(pooled))
    first.set_params(max_depth=2).fit(own(pooled), pooled.y)
    np.testing.assert_array_equal(twin.predict_proba(own(pooled)), expected)
    pickled, name = pickle.dumps(twin), twin.model_.name
    del first, twin
    federation.sweep()
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(own(pooled)), expected)
    federation.party.delete(name)
    assert share_files(parties) == before


def test_another_processs_sweep_spares_a_living_model(federation, pooled, model):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).sweep()"
    dead = stump(federation, pooled).model_.name
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(federation), check=True)
    names = {listed.model for listed in federation.party.models()}
    assert str(model.model_) in names and f"{dead}@1" not in names


def test_a_model_saved_twice_needs_both_names_deleted(parties, federation, pooled):
    model = stump(federation, pooled)
    with pytest.raises(InputError, match="a name of your own"):
        model.save(model.model_.name)
    assert [model.save("twice"), model.save("again")] == ["twice@1", "again@1"]
    federation.party.delete("twice")
    loaded = SecureBoostClassifier.load(federation, "again")
    assert loaded.max_depth == 1 and loaded.classes_.tolist() == [0, 1]
    assert loaded.score(own(pooled), pooled.y) > 0.6
    with pytest.raises(InputError, match="for SecureBoostClassifier"):
        SecureBoostRegressor.load(federation, "again")
    federation.party.delete("again")
    assert not any(loaded.model_.part.run in path.name for path in share_files(parties))


def test_ids_that_a_peer_lacks(federation, lending, pooled, model):
    everyone, _ = lending.labelled(how="left")
    common = federation.common(own(everyone))
    np.testing.assert_array_equal(common, everyone.id.isin(pooled.id))
    with pytest.warns(UserWarning, match=f"{(~common).sum()} of {len(common)} rows have an empty prediction"):
        classes, score = model.predict(own(everyone)), model.score(own(everyone), everyone.y)
    assert [each is not None for each in classes] == common.tolist()
    assert score == pytest.approx(np.mean(classes[common] == everyone.y[common]))


def test_the_positive_class_leaves_the_columns_in_sorted_order(federation, pooled, model):
    y = pooled.y.map({1: "bad", 0: "good"})
    named = SecureBoostClassifier(federation, n_estimators=3, positive_class="bad").fit(own(pooled), y)
    assert named.classes_.tolist() == ["bad", "good"]
    np.testing.assert_array_equal(named.predict_proba(own(pooled))[:, ::-1], model.predict_proba(own(pooled)))


def test_what_has_a_direction_needs_the_event_named(parties, federation, pooled):
    renamed = pooled.assign(y=pooled.y.map({1: "bad", 0: "good"}))
    with pytest.raises(InputError, match="name the event"):
        SecureBoostClassifier(federation, scale_pos_weight=2).fit(own(pooled), renamed.y)
    model = stump(federation, renamed)
    for use in model.predict_points, model.explain, lambda _: model.save("unnamed"):
        with pytest.raises(InputError, match="which class is the event"):
            use(own(pooled))
    with pytest.raises(InputError, match="fit again with positive_class='bad'"):
        model.set_params(positive_class="bad").save("unnamed")
    assert model.set_params(positive_class="good").save("unnamed") == "unnamed@1"
    with pytest.raises(InputError, match="event is 'good'"):
        SecureBoostClassifier(federation, positive_class="bad").fit(
            own(pooled), renamed.y, continue_from=model
        )
    with pytest.raises(InputError, match="event is 'good'"):
        parties.train(own(renamed, "y"), "d", "unnamed", "--continue-from=unnamed", "--positive-class=bad")


def test_importances_and_contributions_equal_xgboosts(pooled, model):
    booster = oracle(pooled)
    gains = pd.Series(booster.get_score(importance_type="gain")).reindex(ALIASES.values(), fill_value=0)
    assert model.feature_names_ == list(gains.index)
    np.testing.assert_allclose(model.feature_importances_, gains / gains.sum(), atol=1e-5)
    totals = pd.Series(booster.get_score(importance_type="total_gain"))
    by_party = {row.name: row.gain for row in model.importance("party")}
    assert by_party["telco"] == pytest.approx(totals.filter(like="telco.").sum(), rel=1e-5)
    explained = model.explain(own(pooled))
    theirs = booster.predict(matrix_of(pooled), pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(np.c_[explained.contributions, explained.bias], theirs, atol=1e-5)
    np.testing.assert_array_equal(model.explain(own(pooled), class_name=0).bias, -explained.bias)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": X.to_numpy()}, "Pass a pandas"),
        (lambda X, y: {"X": X.drop(columns="id")}, "no column 'id'"),
        (lambda X, y: {"y": y[1:]}, "for each of the"),
        (lambda X, y: {"y": y.mask(y.index == 3)}, "a class for every row"),
        (lambda X, y: {"y": y.map({0: "a", 1: None})}, "a class for every row"),
        (lambda X, y: {"y": y + X.index / 1000}, "a class for every row"),
        (lambda X, y: {"y": y * 0}, "needs two or more"),
        (lambda X, y: {"sample_weight": y * np.nan}, "sample_weight has a missing"),
        (lambda X, y: {"base_margin": np.zeros((len(y), 2))}, "base_margin has shape"),
        (lambda X, y: {"eval_set": [(X[:9], y[:9])]}, "occurs twice"),
        (lambda X, y: {"X": X[9:], "y": y[9:], "eval_set": [(X[:9], y[:9] + 2)]}, "has the class '2'"),
        (lambda X, y: {"continue_from": "nothing"}, "no model nothing"),
    ],
)
def test_bad_input_is_refused_before_any_id_is_revealed(federation, pooled, change, message):
    log, given = federation.folder.log_file.read_text(), {"X": own(pooled), "y": pooled.y}
    with pytest.raises(InputError, match=message):
        SecureBoostClassifier(federation).fit(**given | change(*given.values()))
    assert federation.folder.log_file.read_text() == log


@pytest.mark.parametrize("name", ["y", 0])
def test_the_label_is_never_a_feature(federation, pooled, name):
    frame, alone = own(pooled, "y").rename(columns={"y": name}), federation.party.connect(id="id")
    with pytest.warns(UserWarning, match="label's name"):
        model = SecureBoostClassifier(alone, n_estimators=1).fit(frame, frame[name])
    assert model.feature_names_ == ["income", "age"]
