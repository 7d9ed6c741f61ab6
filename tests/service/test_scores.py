from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from secureboost.active.models.store import ModelStore
from secureboost.party.folder import PartyFolder
from tests.parties import cli, make_frames
from tests.service.office import QUICK, requests_for


def score_all(office, model, requests):
    with ThreadPoolExecutor(8) as callers:
        return list(callers.map(lambda request: office.score(model, request), requests))


def assert_same(replies, batch):
    np.testing.assert_array_equal([reply.get("score", np.nan) for reply in replies], batch)
    assert all(reply["error"] == "unknown_id" for reply in replies if "score" not in reply)


def test_online_and_batch_scores_are_identical(office, frames):
    batch = office.predict(frames[0], "risk").prediction
    assert 0 < batch.isna().sum() < batch.nunique()
    assert_same(score_all(office, "risk", requests_for(frames[0])), batch)


def test_a_batch_split_into_more_requests_than_may_be_in_flight(office, frames, monkeypatch):
    office.train(frames[0], "risk", "everyone", *QUICK, "--join=left")
    whole = office.predict(frames[0], "everyone")
    monkeypatch.setattr("secureboost.protocol.routing._CHOICES_PER_REQUEST", 20)
    pd.testing.assert_frame_equal(office.predict(frames[0], "everyone"), whole)


def test_values_on_and_beside_thresholds(office, frames, known):
    model = ModelStore(PartyFolder(office.bank)).load("risk")
    feature = model.lookup.features[0]
    edges = np.array(feature.edges, np.float32)
    # The edge itself, as it is written in a file, and the next float32 below it.
    values = [*edges.tolist(), *(float(str(edge)) for edge in edges), *np.nextafter(edges, -np.inf).tolist()]
    table = pd.DataFrame([request["features"] for request in known[:100]])
    scores = []
    for shift in 0, len(edges):
        table[feature.name] = np.resize(np.roll(values, shift), len(table))
        scores.append(office.predict(table, "risk").prediction)
        assert_same(score_all(office, "risk", requests_for(table)), scores[-1])
    assert (scores[0] != scores[1]).any(), "no threshold of this column matters"


def test_reasons_are_those_of_explain(office, known, tmp_path):
    file = office.write("explained", pd.DataFrame([request["features"] for request in known[:10]]))
    cli("explain", office.bank, file, "--model=risk", "--out", tmp_path / "why.csv")
    expected = pd.read_csv(tmp_path / "why.csv").filter(like="reason").iloc[:, :2]
    replies = score_all(office, "risk", [request | {"reasons": 2} for request in known[:10]])
    assert [reply["reasons"] for reply in replies] == [
        row.dropna().tolist() for _, row in expected.iterrows()
    ]
    assert any(reply["reasons"] for reply in replies)


def test_three_classes_under_a_left_join(office):
    frames = make_frames(60, (1, 1, 1), seed=5, regression=True, overlap=0.8)
    frames[0]["y"] = pd.qcut(frames[0].y, 3, ["low", "middle", "high"])
    office.model("grade", frames, "--join=left", "--n-estimators=2", "--min-child-weight=0.1")
    batch, replies = office.predict(frames[0], "grade"), score_all(office, "grade", requests_for(frames[0]))
    assert [reply["predicted_class"] for reply in replies] == batch.prediction.tolist()
    expected = batch.filter(like="probability_").rename(columns=lambda name: name.partition("_")[2])
    assert [reply["probabilities"] for reply in replies] == expected.to_dict("records")
    assert_same(replies, expected.max(axis=1))


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_base_margin_dates_and_an_id_of_two_columns(office):
    own, theirs = make_frames(50, (1, 1), seed=6, regression=True)
    own["since"] = [f"2024-01-{day:02}" for day in own.y.rank().astype(int) // 2 + 1]
    own["exposure"] = np.log(own.index + 1.1)
    office.share("telco", "claims", theirs.assign(month=7), "--id=month")
    file = office.write("claims", own := own.assign(month=7))
    roles = ["--id=id", "--id=month", "--label=y", "--base-margin=exposure", "--objective=count:poisson"]
    cli("train", office.bank, file, *roles, "--peer=telco:claims", "--model=claims", *QUICK)
    requests = requests_for(own, ["id", "month"])
    assert_same(score_all(office, "claims", requests), batch := office.predict(own, "claims").prediction)
    (held := requests[batch.first_valid_index()])["features"]["exposure"] = 1000
    assert "too large" in office.score("claims", held).get("message", "")
    requests[0]["features"]["exposure"] = None
    assert "exposure" in office.score("claims", requests[0])["message"]


def test_a_version_goes_live_and_is_rolled_back(office, frames, known):
    def live(reference="churn"):
        reply = office.score(reference, known[0])
        return reply["model"], reply["version"], reply["score"]

    assert office.post("churn", known[0])[1]["error"] == "unknown_model"
    office.train(frames[0], "risk", "churn", *QUICK, "--n-estimators=1")
    first = live()
    office.train(frames[0], "risk", "churn", *QUICK, "--n-estimators=2")
    second = live()
    assert (first[:2], second[:2]) == (("churn", 1), ("churn", 2)) and first[2] != second[2]
    cli("models", office.bank, "churn@1", "--make-current")
    assert (live(), live("churn@2")) == (first, second)
    cli("models", office.bank, "churn@2", "--delete")
    assert office.score("churn@2", known[0])["error"] == "unknown_model"


def test_the_service_can_ask_about_another_table(office, frames, known):
    office.share("shop", "today", frames[2].assign(p2c0=frames[2].p2c0.max() - frames[2].p2c0, p2c1=np.nan))
    table = pd.DataFrame([request["features"] for request in known[:8]])
    expected = office.predict(table, "risk", "--peer=shop:today").prediction
    assert (expected != office.predict(table, "risk").prediction).any()
    with office.serving(peers=["shop:today"], models=["risk"]) as service:
        assert_same([office.score("risk", request, service=service) for request in known[:8]], expected)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"id": " "}, "The id needs"),
        ({"id": ["1", "2"]}, "The id needs"),
        ({"id": 1.5}, "at id"),
        ({"features": {}}, "has no column 'p0c0'"),
        ({"features": {"p0c0": "12 kg", "p0c1": 1, "plan": "gold"}}, "not a number"),
        ({"features": {"p0c0": [1]}}, "at features.p0c0"),
        ({"reasons": -1}, "at reasons"),
        ({"peer": "telco:other"}, "at peer"),
    ],
)
def test_a_faulty_request_is_named(office, known, change, said):
    status, reply = office.post("risk", known[0] | change)
    assert (status, reply["error"]) == (422, "invalid_request") and said in reply["message"]
