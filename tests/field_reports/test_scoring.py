"""Scoring notices broken input, and an additive model gives no points for what it has not seen."""

import json
import os
import time

import numpy as np
import pandas as pd
import pytest
import xgboost

from secureboost import Party, SecureBoostClassifier
from secureboost.errors import InputError, SecureBoostError
from tests.parties import cli
from tests.service.office import QUICK, Office, eventually, requests_for

ROWS, HELD = 400, 320
RANDOM = np.random.default_rng(5)
PEOPLE = pd.DataFrame(
    {
        "id": [f"c{number:03d}" for number in range(ROWS)],
        "income": RANDOM.integers(0, 8, ROWS).astype(float),
        "job": RANDOM.choice(["cook", "nurse", "clerk"], ROWS),
        "payments": RANDOM.integers(0, 8, ROWS).astype(float),
        "plan": RANDOM.choice(["basic", "family", "max", "student"], ROWS),
    }
)
RISK = (7 - PEOPLE.income - PEOPLE.payments) / 2 + 2 * (PEOPLE.job == "cook") - 2 * (PEOPLE.plan == "max")
PEOPLE["y"] = ((RISK + RANDOM.normal(0, 0.5, ROWS) > 0) | (PEOPLE.index >= HELD)).astype(int)
BANK, TELCO = PEOPLE[["id", "income", "job", "y"]], PEOPLE[["id", "payments", "plan"]][:HELD]
ACCEPT = "--accept-broken-input"


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with Office(tmp_path_factory.mktemp("scoring"), ("telco",)) as office:
        office.share("telco", "d", TELCO, "--reason=payments=Low payments", "--reason=plan=Phone plan")
        for join in "inner", "left":
            office.train(BANK, "d", join, *QUICK, f"--join={join}")
        yield office


@pytest.fixture(scope="module")
def federation(office):
    return Party.open(office.bank).connect("telco:d", id="id")


def run(office, verb, frame, model, *options):
    """The command's output, and the file that it wrote."""
    out = office.root / "out.csv"
    out.unlink(missing_ok=True)
    said = cli(verb, office.bank, office.write("asked", frame), f"--model={model}", "--out", out, *options)
    return said, pd.read_csv(out)


def peer_with(office, dataset, frame):
    office.share("telco", dataset, frame)
    return f"--peer=telco:{dataset}"


@pytest.mark.parametrize(("column", "value"), [("income", np.nan), ("job", np.nan), ("job", "pilot")])
def test_an_own_column_that_has_lost_its_values_stops_a_batch(office, column, value):
    broken = BANK.assign(**{column: value})
    for verb in "predict", "explain":
        with pytest.raises(InputError, match=f"bank.*'{column}'.*100%.*{ACCEPT}"):
            run(office, verb, broken, "inner")
        assert not (office.root / "out.csv").exists()
    assert office.predict(broken[:10], "inner").prediction.notna().all()
    said, accepted = run(office, "predict", broken, "inner", ACCEPT)
    assert accepted.prediction.count() == HELD and column in said.stderr


@pytest.mark.parametrize(("column", "value"), [("payments", np.nan), ("plan", "gold")])
def test_a_peers_broken_column_stops_a_batch_and_is_named_to_it_alone(office, caplog, column, value):
    peer = peer_with(office, f"no-{column}", TELCO.assign(**{column: value}))
    with pytest.raises(SecureBoostError, match=f"telco refused.*{ACCEPT}") as refusal:
        office.predict(BANK, "inner", peer)
    assert column not in str(refusal.value) and "telco.f" not in str(refusal.value)
    assert office.events("telco", "broken_input", columns=[column]) and repr(column) in caplog.text
    assert office.predict(BANK[:10], "inner", peer).prediction.notna().all()
    assert office.predict(BANK, "inner", peer, ACCEPT).prediction.count() == HELD
    drift = cli("drift", office.bank, office.write("asked", BANK), "--model=inner", peer, "--json").json
    assert max(drift["features"].values()) > 1


def test_python_and_remote_refuse_and_accept_alike(office, federation):
    broken = BANK[:HELD].assign(income=np.nan)
    model = SecureBoostClassifier.load(federation, "inner")
    with pytest.raises(InputError, match="'income'"):
        model.predict_proba(broken)
    with pytest.warns(UserWarning, match="'income'"):
        scores = model.set_params(accept_broken_input=True).predict_proba(broken)[:, 1]
    asked = "predict", office.write("asked", broken), "--model=inner", "--out", office.root / "remote.csv"
    with pytest.raises(SecureBoostError, match="'income'"):
        office.remote(*asked)
    assert "The table of telco is" in office.remote(*asked, ACCEPT).stderr
    np.testing.assert_allclose(pd.read_csv(asked[-1]).prediction, scores)


def test_a_model_of_an_inner_join_never_scores_by_a_left_one(office, federation):
    advice = "Train a new model with a left join"
    with pytest.raises(InputError, match=advice):
        office.predict(BANK, "inner", "--join=left")
    with pytest.raises(InputError, match=advice):
        SecureBoostClassifier.load(federation, "inner").set_params(join="left").predict(BANK)
    with pytest.raises(InputError, match=advice):
        office.train(BANK, "d", "longer", *QUICK, "--continue-from=inner", "--join=left")
    assert "train a model with a left join" in run(office, "predict", BANK, "inner")[0].stderr
    assert office.predict(BANK, "left", "--join=inner").prediction.count() == HELD


def test_the_reason_for_a_person_whom_the_peer_lacks(office):
    _, table = run(office, "explain", BANK, "left")
    reasons = table.filter(like="reason_").apply(lambda row: row.dropna().tolist(), axis=1)
    held, lacking = ({text for row in rows for text in row} for rows in (reasons[:HELD], reasons[HELD:]))
    assert "Low payments" in held and "No record at telco" not in held
    assert "No record at telco" in lacking and not lacking & {"Low payments", "Phone plan"}
    assert table.columns[-1] == "matched_telco"
    rows = [*range(HELD - 4, HELD + 4)]
    online = [office.score("left", request)["reasons"] for request in requests_for(BANK.iloc[rows])]
    assert online == reasons[rows].tolist()


def test_ids_that_no_longer_match_are_counted_marked_and_compared(office):
    peer = peer_with(office, "half", TELCO[:160])
    said, table = run(office, "predict", BANK, "left", peer, "--points", "--json")
    assert said.json["matched"] == {"telco": 160} and "(40%), against 80% in training" in said.stderr
    assert list(table) == ["id", "prediction", "points", "matched_telco"]
    assert table.matched_telco.tolist() == [1] * 160 + [0] * 240
    assert "in training" not in run(office, "predict", BANK, "left")[0].stderr


def test_a_left_join_that_saw_nobody_absent_scores_nobody_absent(office):
    office.train(BANK[:HELD], "d", "whole", *QUICK, "--join=left")
    said, table = run(office, "explain", BANK, "whole")
    assert table.prediction.isna().tolist() == [False] * HELD + [True] * (ROWS - HELD)
    assert table.reason_1[HELD:].isna().all() and "rows of which it lacks some" in said.stderr
    assert office.predict(BANK, "whole", ACCEPT).prediction.notna().all()
    held, lacking = (office.score("whole", request) for request in requests_for(BANK[HELD - 1 : HELD + 1]))
    assert held["score"] == pytest.approx(table.prediction[HELD - 1])
    assert lacking["error"] == "unknown_id"


def test_a_left_join_that_has_lost_nearly_all_ids_is_refused_and_shown_by_drift(office):
    respelled = BANK.assign(id=BANK.id.where(BANK.index < 4, BANK.id.str[1:]))
    with pytest.raises(InputError, match="telco holds 4 of the 400 ids"):
        office.predict(respelled, "left")
    assert office.predict(respelled, "left", ACCEPT).matched_telco.sum() == 4
    asked = "drift", office.bank, office.write("asked", respelled), "--model=left"
    assert cli(*asked, "--json").json["match_rates"] == {"telco": {"training": 0.8, "now": 0.01}}
    assert "rate in training" in cli(*asked).stdout


def test_scores_say_how_old_the_peers_table_is(office):
    def written(days):
        os.utime(office.root / "telco-aged.csv", (time.time() - days * 86_400,) * 2)

    def online_days():
        return office.score("aged", requests_for(BANK[:1])[0])["table_age_seconds"]["telco"] // 86_400

    office.model("aged", [BANK, TELCO], "--n-estimators=1")
    written(40)
    assert "The table of telco is 40 days old" in run(office, "predict", BANK, "aged")[0].stdout
    assert (
        run(office, "predict", BANK, "aged", "--json")[0].json["table_age_seconds"]["telco"] // 86_400 == 40
    )
    assert online_days() == 40
    written(3)
    eventually(lambda: online_days() == 3)


@pytest.fixture(scope="module")
def card(office):
    """Each party has a number with outliers, and categories. Two of the bank's incomes are missing."""
    bank, telco = BANK[:HELD].copy(), TELCO.copy()
    bank.loc[:2, "income"], bank.loc[3:4, "income"] = [50, 60, 70], np.nan
    telco.loc[5:7, "payments"] = [-50, 60, 70]
    telco.loc[8:40, "plan"] = np.nan
    office.model("card", [bank, telco], "--ensemble=additive", "--max-depth=2", "--n-estimators=8")
    return bank, telco


def test_an_additive_models_bins_have_a_least_size_or_no_points(office, card):
    own = cli("curves", office.bank, "--model=card", "--json").json["curves"]
    cli("curves", office.bank, "--model=card", "--for=telco", "--out", file := office.root / "curves.json")
    handed = cli("curves", office.root / "telco", "--from", file, "--json").json["curves"]
    curves = pd.DataFrame(own + handed)
    small = curves[curves.rows < 20]
    assert set(small.bin) == {"missing", "other"} and (small.points == 0).all()
    assert set(small.feature) == {"income", "job", "payments", "plan"}
    assert curves[curves.rows >= 20].points.all()


def test_what_an_additive_model_never_saw_is_neutral_wherever_it_scores(office, card, tmp_path):
    bank, telco = (frame[50:60].copy() for frame in card)
    bank.loc[:54, ["income", "job"]], telco.loc[:54, ["payments", "plan"]] = (
        (np.nan, "pilot"),
        (np.nan, "gold"),
    )
    peer = peer_with(office, "unseen", telco)
    _, table = run(office, "explain", bank, "card", peer, "--mode=blind")
    credits = table.filter(like="contribution_")
    assert not credits[:5].any(axis=None) and credits[5:].all(axis=None) and table.reason_1[:5].isna().all()
    np.testing.assert_allclose(table.prediction[:5], 1 / (1 + np.exp(-table.bias[:5])))

    cli("handover", office.root / "telco", "card", "--with=bank", "--out", part := tmp_path / "part.json")
    cli("export", office.bank, "--model=card", "--share", part, "--out", exported := tmp_path / "model.json")
    booster = xgboost.Booster(model_file=exported)
    pooled = bank.merge(telco)[["income", "job", "payments", "plan"]].set_axis(booster.feature_names, axis=1)
    for name, coding in json.loads(booster.attr("categories")).items():
        codes = {category: code for code, category in enumerate(coding["names"])}
        pooled[name] = [
            np.nan if pd.isna(each) else codes.get(each, coding["other"]) for each in pooled[name]
        ]
    matrix = xgboost.DMatrix(
        pooled.to_numpy(float), feature_names=booster.feature_names, feature_types=booster.feature_types
    )
    np.testing.assert_allclose(booster.predict(matrix), table.prediction, rtol=1e-5)
