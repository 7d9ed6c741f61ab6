"""The model is pooled XGBoost's, whatever the mode, the engine or the number of threads."""

import os

import numpy as np
import pytest
import xgboost

from secureboost.active.models.store import ModelStore
from secureboost.party.folder import PartyFolder
from secureboost.passive.parts import PassivePart as Share
from secureboost.storage import read_record
from tests.boosting.harness import assert_close, matrix, train_xgboost
from tests.parties import Parties, cli, cli_process, make_frames, pool

WIDTHS = (2, 3, 2)
REGULARISED = {"reg_lambda": 2.5, "gamma": 0.3, "min_child_weight": 3, "base_score": 0.4}


def share_all(parties, dataset, frames):
    for name, frame in zip(parties.passive, frames[1:], strict=True):
        parties.share(name, dataset, frame)


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def features_of(pooled):
    return pooled.drop(columns=["id", "y"]).to_numpy(np.float32)


def predicted(parties, frames, model, *options):
    """For the common ids, in their order."""
    return parties.predict(frames[0], model, *options).dropna().sort_values("id").prediction.to_numpy()


def stored(folder, model):
    """The trees and every party's lookup table."""
    share = ModelStore(PartyFolder(folder)).load(model).part
    peers = [next(folder.parent.glob(f"{peer.name}/**/{share.run}*.json")) for peer in share.peers]
    return share.forest, share.lookup, [read_record(path, Share).lookup for path in peers]


@pytest.mark.parametrize("mode", ["blind", "classic"])
@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror"])
def test_predictions_equal_pooled_xgboosts(parties, objective, mode):
    frames = make_frames(900, WIDTHS, regression=objective.startswith("reg"))
    new = make_frames(300, WIDTHS, seed=1)
    share_all(parties, "old", frames)
    share_all(parties, "new", new)
    options = {"objective": objective, "n_estimators": 6, "max_depth": 4, **REGULARISED}
    facts = parties.train(frames[0], "old", "oracle", f"--mode={mode}", *flags(options)).json
    pooled = pool(frames)
    booster = train_xgboost(matrix(features_of(pooled), pooled.y), **options)
    assert (facts["rows"], facts["mode"], len(facts["tree_seconds"])) == (len(pooled), mode, 6)
    ours = predicted(parties, new, "oracle", f"--mode={mode}", *parties.peers("new"))
    assert_close(ours, booster.predict(matrix(features_of(pool(new)))))


def test_rl_equals_xgboost_from_the_same_local_tree(parties):
    frames = make_frames(900, WIDTHS)
    share_all(parties, "rl", frames)
    parties.train(frames[0], "rl", "rl", "--mode=rl", "--n-estimators=5", "--base-score=0.5")
    pooled, options = pool(frames), {"objective": "binary:logistic", "base_score": 0.5}
    own = matrix(features_of(pooled)[:, : WIDTHS[0]], pooled.y)
    first = train_xgboost(own, n_estimators=1, **options).predict(own, output_margin=True)
    everything = xgboost.DMatrix(features_of(pooled), pooled.y, base_margin=first)
    booster = train_xgboost(everything, n_estimators=4, **options)
    assert_close(predicted(parties, frames, "rl"), booster.predict(everything))


def test_an_active_party_with_labels_alone(parties):
    frames = make_frames(500, (0, 3, 2))
    share_all(parties, "bare", frames)
    parties.train(frames[0], "bare", "bare", "--n-estimators=3")
    pooled = pool(frames)
    data = matrix(features_of(pooled), pooled.y)
    booster = train_xgboost(data, n_estimators=3, objective="binary:logistic")
    assert_close(predicted(parties, frames, "bare"), booster.predict(data))


@pytest.mark.parametrize(("depth", "peers"), [(1, 2), (2, 1), (3, 2), (4, 1), (5, 1), (6, 2), (7, 1), (8, 1)])
def test_blind_equals_classic(parties, depth, peers):
    frames = make_frames(300, (1, 2, 1), seed=depth, regression=True)
    share_all(parties, "deep", frames)
    file, results = parties.write("deep", frames[0]), []
    options = flags({"max_depth": depth, "n_estimators": 2, "subsample": 0.8, "colsample_bytree": 0.8})
    for mode in "blind", "classic":
        named = ["--id=id", "--label=y", "--model=deep", f"--mode={mode}", "--reg-lambda=0"]
        cli("train", parties.bank, file, *named, *parties.peers("deep")[:peers], *options)
        results.append((stored(parties.bank, "deep"), predicted(parties, frames, "deep", f"--mode={mode}")))
    (blind_model, blind), (classic_model, classic) = results
    assert blind_model == classic_model
    np.testing.assert_array_equal(blind, classic)
    assert max(record.depth for table in blind_model[2] for record in table.records) == depth - 1


def test_engines_threads_and_key_sizes_change_nothing(tmp_path):
    frames, models = make_frames(24, (1, 1), regression=True, overlap=1), []
    with Parties(tmp_path) as parties:
        share_all(parties, "small", frames)
        for passive, active in [
            ({"threads": 1}, ["--threads=1"]),
            ({"threads": 8}, ["--threads=8", "--key-bits=3072"]),
            ({"engine": "phe"}, []),
            ({}, ["--engine=phe"]),
        ]:
            parties.restart("telco", **passive)
            parties.train(frames[0], "small", "m", "--n-estimators=1", "--max-depth=2", *active)
            models.append(stored(parties.bank, "m"))
    assert models[0][2][0].records
    assert all(model == models[0] for model in models)


def test_both_limb_widths_give_one_model(tmp_path):
    frames = make_frames()
    with Parties(tmp_path) as parties:
        share_all(parties, "d", frames)
        parties.train(frames[0], "d", "here", "--n-estimators=2")
        files = [f"--active={tmp_path / 'bank-here.csv'}", f"--passive={parties.write('telco', frames[1])}"]
    portable = os.environ | {"SECUREBOOST_KERNEL": "portable"}
    options = ["--id=id", "--label=y", "--n-estimators=2", "--mode=blind", f"--out={tmp_path / 'portable'}"]
    result = cli_process("simulate", *files, *options, env=portable)
    assert result.returncode == 0, result.stderr
    assert stored(tmp_path / "portable" / "active", "model") == stored(parties.bank, "here")


@pytest.mark.parametrize(("join", "classes"), [("inner", 2), ("left", 3)])
def test_blind_gives_the_very_same_model_on_the_lattice(parties, join, classes):
    frames = make_frames(200, WIDTHS)
    frames[0]["y"] += (frames[0].p0c0 > 7) * (classes - 2)
    share_all(parties, "ciphers", frames)
    options = "--mode=blind", f"--join={join}", "--n-estimators=2", "--max-bin=4", "--colsample-bytree=0.8"
    for cipher in "paillier", "lattice":
        assert (
            parties.train(frames[0], "ciphers", cipher, *options, f"--cipher={cipher}").json["cipher"]
            == cipher
        )
    assert stored(parties.bank, "lattice") == stored(parties.bank, "paillier")
