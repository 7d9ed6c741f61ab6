"""The sealed mode between real services: the pooled model, from parts that survive kills."""

import numpy as np
import pandas as pd
import pytest
import xgboost

from secureboost.active.connection import dial_all
from secureboost.errors import InputError, LinkError, RefusedError
from secureboost.party.folder import PartyFolder
from secureboost.protocol import group, messages
from secureboost.transport import federation_pb2 as wire
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.parties import OPEN_TERMS, Parties, cli, cli_process, make_frames, pool
from tests.sealed_parties import beside, introduce

SEALED = (*OPEN_TERMS, "disclosure_limit=0", 'modes=["sealed"]')
SMALL = ("--mode=sealed", "--n-estimators=3", "--max-depth=2", "--retry-seconds=0")
FRAMES = make_frames(300, (2, 3, 2))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with Parties(tmp_path_factory.mktemp("three"), ("telco", "shop")) as parties:
        introduce(parties)
        for name, frame in zip(parties.passive, FRAMES[1:], strict=True):
            parties.share(name, "d", frame, *beside(parties, name), terms=SEALED)
        yield parties


@pytest.fixture
def pair(tmp_path):
    with Parties(tmp_path) as parties:
        parties.share("telco", "d", FRAMES[1], terms=SEALED)
        yield parties


def scores(parties, model, frame=FRAMES[0]):
    return parties.predict(frame, model).dropna(subset="prediction").sort_values("id").prediction.to_numpy()


def xgboost_scores(pooled, objective, **options):
    data = xgboost.DMatrix(pooled.drop(columns=["id", "y"]), pooled.y)
    settings = {"objective": objective, "max_depth": 2, "tree_method": "hist", "nthread": 1, **options}
    return xgboost.train(settings, data, 3).predict(data)


@pytest.mark.parametrize("join", ["inner", "left"])
def test_three_parties_get_the_pooled_model(three, join):
    facts = three.train(FRAMES[0], "d", join, *SMALL, f"--join={join}").json
    assert (facts["mode"], facts["cipher"], facts["key_bits"]) == ("sealed", "lattice", None)
    expected = xgboost_scores(pool(FRAMES, join), "binary:logistic")
    np.testing.assert_allclose(scores(three, join), expected, atol=1e-5)


def test_an_active_party_needs_no_feature_and_a_paillier_option_picks_that_cipher(pair):
    labels = make_frames(300, (2, 3, 2), regression=True)[0][["id", "y"]]
    said = pair.train(labels, "d", "m", *SMALL, "--key-bits=2048")
    assert said.json["cipher"] == "paillier"
    assert "The cipher is paillier" in said.stderr
    expected = xgboost_scores(pool([labels, FRAMES[1]]), "reg:squarederror")
    np.testing.assert_allclose(scores(pair, "m", labels), expected, rtol=1e-5)


def test_sampling_weights_and_hold_outs_give_the_model_of_blind(pair):
    cli("policy", pair.root / "telco", "d", "--with=bank", '--set=modes=["sealed","blind"]', "--top-up=9")
    frame = FRAMES[0].assign(w=1 + np.arange(len(FRAMES[0])) % 3)
    options = "--weight=w", "--subsample=0.7", "--colsample-bytree=0.8", "--validation-fraction=0.2"
    sealed, blind = (
        pair.train(frame, "d", mode, *SMALL, *options, "--join=left", f"--mode={mode}").json
        for mode in ("sealed", "blind")
    )
    np.testing.assert_allclose(scores(pair, "sealed"), scores(pair, "blind"), atol=1e-5)
    losses = [each["metrics"]["validation"]["logloss"] for each in (sealed, blind)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_either_party_may_stop_and_the_run_resumes_to_the_same_model(pair):
    pair.train(FRAMES[0], "d", "whole", *SMALL)
    with after_round(1, press_ctrl_c):
        pair.train(FRAMES[0], "d", "broken", *SMALL)
    with after_round(2, lambda: pair.stop("telco")), pytest.raises(LinkError):
        pair.train(FRAMES[0], "d", "broken", *SMALL, "--resume")
    pair.start("telco")
    pair.train(FRAMES[0], "d", "broken", *SMALL, "--resume")
    assert np.array_equal(scores(pair, "broken"), scores(pair, "whole"))
    assert {path.suffix for path in (pair.root / "telco" / "shares" / "bank").iterdir()} == {".json"}

    pair.train(FRAMES[0], "d", "first", *SMALL, "--n-estimators=2")
    pair.train(FRAMES[0], "d", "continued", *SMALL, "--n-estimators=1", "--continue-from=first")
    assert np.array_equal(scores(pair, "continued"), scores(pair, "whole"))


def test_secret_shares_of_two_attempts_at_one_round_are_never_mixed(pair):
    checkpoint, kept = pair.bank / "checkpoints" / "m.npz", {}

    for number, options in (1, ()), (2, ("--resume",)):
        with after_round(number, press_ctrl_c):
            pair.train(FRAMES[0], "d", "m", *SMALL, *options)
        kept[number] = checkpoint.read_bytes()
    checkpoint.write_bytes(kept[1])
    with after_round(2, press_ctrl_c):
        pair.train(FRAMES[0], "d", "m", *SMALL, "--resume")
    checkpoint.write_bytes(kept[2])
    with pytest.raises(RefusedError, match="not those of this checkpoint"):
        pair.train(FRAMES[0], "d", "m", *SMALL, "--resume")


def test_a_sealed_model_never_answers_in_another_mode(pair):
    pair.train(FRAMES[0], "d", "m", *SMALL)
    cli("policy", pair.root / "telco", "d", "--with=bank", '--set=modes=["sealed","blind"]', "--top-up=9")
    with pytest.raises(InputError, match="Leave --mode out"):
        pair.predict(FRAMES[0], "m", "--mode=blind")
    (run,) = (path.stem for path in (pair.root / "telco" / "shares" / "bank").glob("*.json"))
    align = wire.Align(dataset="d", ids=5, peers=1)
    plan = {"run": "0" * 32, "model": "x", "cipher": "paillier", "key_bits": 2048, "max_bin": 4}
    sizes = {"max_depth": 1, "outputs": 1, "model_rounds": 4, "base_run": run}
    for request in (
        wire.Predict(align=align, run=run, mode="blind"),
        wire.Score(align=align, run=run),
        wire.Train(align=align, mode="blind", **plan, **sizes),
    ):
        with (
            dial_all(PartyFolder(pair.bank), ["telco"]) as links,
            pytest.raises(RefusedError, match="sealed"),
        ):
            messages.ask_each(links, [request], wire.Accepted)


def test_a_passive_party_computes_only_beside_those_that_its_grant_names(three):
    three.share("telco", "alone", FRAMES[1], terms=SEALED)
    cli("init", three.root / "other", "--name=other")
    cli("trust", three.root / "telco", three.root / "other" / "identity.pem")
    three.share("telco", "elsewhere", FRAMES[1], "--beside=other", terms=SEALED)
    aligned = (three.root / "telco" / "log.jsonl").read_text().count('"align"')
    for dataset in "alone", "elsewhere":
        three.share("shop", dataset, FRAMES[2], "--beside=telco", terms=SEALED)
        with pytest.raises(RefusedError, match="does not name every other passive party"):
            three.train(FRAMES[0], dataset, "m", *SMALL)
    assert (three.root / "telco" / "log.jsonl").read_text().count('"align"') == aligned


def test_a_replaced_key_is_refused(three, monkeypatch):
    parse = group.parse

    def replacing(kind, data):
        message = parse(kind, data)
        if kind is wire.SignedKeys:
            message.keys[1].key = bytes(range(32))
        return message

    monkeypatch.setattr(group, "parse", replacing)
    with pytest.raises(RefusedError, match="not signed by"):
        three.train(FRAMES[0], "d", "m", *SMALL)


def test_simulate_runs_sealed_between_processes(tmp_path):
    files = [tmp_path / f"{name}.csv" for name in ("bank", "telco", "shop")]
    for file, frame in zip(files, FRAMES, strict=True):
        frame.to_csv(file, index=False)
    passive = [f"--passive={file}" for file in files[1:]]
    named = f"--active={files[0]}", "--id=id", "--label=y", f"--out={tmp_path / 'out'}"
    result = cli_process("simulate", *named, *passive, *SMALL)
    assert result.returncode == 0, result.stderr
    got = pd.read_csv(tmp_path / "out" / "predictions.csv").dropna().sort_values("id").prediction
    np.testing.assert_allclose(got, xgboost_scores(pool(FRAMES), "binary:logistic"), atol=1e-5)


def test_an_additive_model_is_that_of_blind_and_gives_an_unseen_bin_its_mean(pair):
    terms = 'modes=["sealed","blind"]', "disclosure_limit=9", "min_rows=1"
    full = [frame.fillna(3) for frame in FRAMES[:2]]
    pair.share("telco", "full", full[1], terms=terms)
    gapped = [frame.copy() for frame in full]
    for frame in gapped:
        frame.loc[frame.index % 9 == 0, frame.filter(like="c").columns] = np.nan
    pair.share("telco", "gapped", gapped[1], terms=terms)
    got = {}
    for mode in "sealed", "blind":
        pair.train(full[0], "full", mode, *SMALL, "--n-estimators=5", "--ensemble=additive", f"--mode={mode}")
        got[mode] = pair.predict(gapped[0], mode, "--peer=telco:gapped").prediction
    np.testing.assert_allclose(got["sealed"], got["blind"], atol=1e-5)
    assert not np.allclose(got["sealed"], pair.predict(full[0], "sealed").prediction, equal_nan=True)
