"""Wrong results that users of other frameworks have met. tests/end_to_end has restarts and thread counts."""

import shutil

import numpy as np
import pandas as pd
import pytest

from secureboost import Party, SecureBoostClassifier, SecureBoostRegressor
from secureboost.active.models.store import ModelStore
from secureboost.errors import RefusedError
from tests.boosting.harness import assert_close, train_xgboost
from tests.parties import Parties
from tests.sealed_parties import SealedParties
from tests.workflow.lending import make_lending, matrix_of, oracle, own, shares_at

# The other tests grow many trees. tests/end_to_end/test_sealed*.py has smaller forms of them.
IN_BOTH = pytest.mark.parametrize("parties", [Parties, SealedParties], ids=["clear", "sealed"], indirect=True)


@pytest.fixture(scope="module")
def parties(request, tmp_path_factory):
    """Their grants decide the mode."""
    with getattr(request, "param", Parties)(tmp_path_factory.mktemp("wrong"), ("telco", "shop")) as running:
        yield running


@pytest.fixture(scope="module")
def lending(parties):
    data = make_lending()
    for name in parties.passive:
        parties.share(name, "d", getattr(data, name))
    return data


@pytest.fixture(scope="module")
def federation(parties, lending):
    return Party.open(parties.bank).connect("telco:d", "shop:d", id="id")


def load(federation, name):
    return ModelStore(federation.folder).load(name)


def test_row_order_threads_and_restarts_change_no_score(parties, lending):
    pooled, _ = lending.labelled()
    options = ["--n-estimators=3", "--subsample=0.7"]
    for name in parties.passive:
        parties.share(name, "ordered", getattr(lending, name).sort_values("id"))
    parties.train(own(pooled, "y"), "ordered", "ordered", *options, "--threads=1")
    ordered = parties.predict(own(pooled), "ordered")
    shuffled = own(pooled, "y").sample(frac=1, random_state=0)
    parties.train(shuffled, "d", "shuffled", *options, "--threads=8")
    for name in parties.passive:
        parties.restart(name)
    scores = parties.predict(shuffled, "shuffled").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(scores, ordered, check_exact=True)


def test_one_row_scores_as_in_a_batch(federation, lending):
    """Every value of a pre-binned column but its least is exactly on a bin's edge."""
    pooled, _ = lending.labelled()
    model = SecureBoostClassifier(federation, n_estimators=2).fit(own(pooled), pooled.y)
    alone = [model.predict_proba(own(pooled)[row : row + 1])[0] for row in range(3)]
    np.testing.assert_array_equal(alone, model.predict_proba(own(pooled))[:3])


@pytest.mark.parametrize(
    ("parties", "mode"),
    [(Parties, "blind"), (Parties, "classic"), (SealedParties, "sealed")],
    ids=["blind", "classic", "sealed"],
    indirect=["parties"],
)
def test_huge_labels_and_weights(federation, lending, mode):
    pooled, _ = lending.labelled("reg:squarederror")
    pooled["y"] = (1e9 + 1e8 * pooled.y).astype(np.float32)
    weights = np.random.default_rng(0).integers(900_000, 1_100_000, len(pooled))
    options = {"n_estimators": 3, "base_score": 0}
    model = SecureBoostRegressor(federation, mode=mode, **options)
    model.fit(own(pooled), pooled.y, sample_weight=weights)
    data = matrix_of(pooled, weight=weights)
    assert_close(model.predict(own(pooled)), train_xgboost(data, **options).predict(data))


@IN_BOTH
def test_constant_and_identical_passive_columns(parties, lending):
    pooled, _ = lending.labelled()
    parties.share("telco", "flat", lending.telco[["id"]].assign(one=1, word="same", empty=np.nan))
    parties.share("shop", "flat", lending.shop[["id", "spend"]].assign(twin=lending.shop.spend))
    parties.train(own(pooled, "y"), "flat", "flat", "--n-estimators=3")
    data = matrix_of(pooled, ["income", "age", "spend"])
    theirs = train_xgboost(data, 2, 3, objective="binary:logistic").predict(data)
    assert_close(parties.predict(own(pooled), "flat").prediction, theirs)


@IN_BOTH
def test_depth_one_gives_two_leaves(federation, lending):
    pooled, _ = lending.labelled()
    model = SecureBoostClassifier(federation, n_estimators=1, max_depth=1).fit(own(pooled), pooled.y)
    assert len(np.unique(model.predict_proba(own(pooled))[:, 1])) == 2


def test_three_trees_and_two_more_equal_five(parties, federation, lending):
    pooled, _ = lending.labelled()
    options = {"subsample": 0.8, "colsample_bytree": 0.8}
    five = SecureBoostClassifier(federation, n_estimators=5, **options).fit(own(pooled), pooled.y)
    three = SecureBoostClassifier(federation, n_estimators=3, **options).fit(own(pooled), pooled.y)
    three.save("three")
    more = SecureBoostClassifier(federation, n_estimators=2, **options)
    more.fit(own(pooled), pooled.y, continue_from=three)
    expected = five.predict_proba(own(pooled))
    np.testing.assert_array_equal(more.predict_proba(own(pooled)), expected)
    sampling = ["--subsample=0.8", "--colsample-bytree=0.8"]
    parties.train(own(pooled, "y"), "d", "three", "--continue-from=three", "--n-estimators=2", *sampling)
    np.testing.assert_array_equal(parties.predict(own(pooled), "three@2").prediction, expected[:, 1])


def test_text_classes_survive_saving(parties, federation, lending):
    pooled, _ = lending.labelled("multi:softprob")
    names = np.array(["low", "Medium", "high"])
    model = SecureBoostClassifier(federation, n_estimators=2).fit(own(pooled), names[pooled.y.astype(int)])
    probabilities = model.predict_proba(own(pooled))
    assert list(model.classes_) == ["Medium", "high", "low"]
    assert_close(
        probabilities, oracle(pooled, 3, "multi:softprob", 2).predict(matrix_of(pooled))[:, [1, 2, 0]]
    )
    loaded = SecureBoostClassifier.load(federation, model.save("grades"))
    assert list(loaded.classes_) == list(model.classes_)
    np.testing.assert_array_equal(loaded.predict_proba(own(pooled)), probabilities)
    file = parties.predict(own(pooled), "grades")
    np.testing.assert_array_equal(file[[f"probability_{name}" for name in model.classes_]], probabilities)
    assert list(file.prediction) == list(model.classes_[probabilities.argmax(axis=1)])


@IN_BOTH
def test_a_foreign_or_missing_part_gives_no_score(parties, federation, lending):
    pooled, _ = lending.labelled()
    files = []
    for name in "right", "other":
        parties.train(own(pooled, "y"), "d", name, "--n-estimators=1", "--max-depth=1")
        files.append(parties.root / "shop" / "shares" / "bank" / f"{load(federation, name).part.run}.json")
    shutil.copy(files[1], files[0])
    with pytest.raises(RefusedError, match=r"right@1: shop .*another training run"):
        parties.predict(own(pooled), "right")
    files[0].unlink()
    with pytest.raises(RefusedError, match=r"right@1: shop .*no part"):
        parties.predict(own(pooled), "right")


def test_early_stopping_leaves_exactly_the_kept_rounds_records(parties, federation, lending):
    pooled, _ = lending.labelled()
    training, held = pooled[:250], pooled[250:]
    options = {"n_estimators": 40, "learning_rate": 0.7, "mode": "classic"}
    model = SecureBoostClassifier(federation, early_stopping_rounds=2, **options)
    model.fit(own(training), training.y, eval_set=[(own(held), held.y)])
    losses, rounds = model.evals_result()["validation"]["logloss"], model.best_iteration + 1
    assert 1 < rounds == np.argmin(losses) + 1 == len(losses) - 2
    booster = oracle(training, n_estimators=rounds, learning_rate=0.7)
    assert_close(model.predict_proba(own(held))[:, 1], booster.predict(matrix_of(held)))
    stored = model.model_
    tables = [stored.part.lookup] + [
        next(share.lookup for share in shares_at(parties, peer) if share.run == stored.part.run)
        for peer in parties.passive
    ]
    flat = stored.forest.flat
    for party, table in enumerate(tables):
        mine = flat.party == party
        groups = zip(flat.group_start[mine], flat.group_size[mine], flat.tree[mine], strict=True)
        used = {(start + n, tree) for start, size, tree in groups for n in range(size)}
        assert {(number, record.tree) for number, record in enumerate(table.records)} == used != set()
