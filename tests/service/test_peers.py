"""What passive parties decide, learn and change while scores go on."""

import os
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pandas as pd
import pytest

from secureboost.active.connection import Connection, dial_all
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.online import Session, open_session
from secureboost.active.scoring.prediction import peers_of
from secureboost.crypto.psi.presence import PresenceSender, held_by_all, introduce
from secureboost.errors import LinkError, RefusedError
from secureboost.party.certificates import common_name
from secureboost.party.folder import PartyFolder
from secureboost.passive.online import LiveTable
from secureboost.service import scorer
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link
from tests.crypto.channels import channel_pair
from tests.manual import blocks
from tests.parties import OPEN_TERMS, cli
from tests.postgres import PASSWORD, execute
from tests.service.office import QUICK, Office, eventually, replace_file


@pytest.fixture(scope="module")
def pair_of_parties(tmp_path_factory):
    with Office(tmp_path_factory.mktemp("two"), ("telco",)) as office:
        yield office


@pytest.fixture
def case(pair_of_parties, request):
    """A model and a data set named after the test, on which the peer's one column decides the score."""
    office, name = pair_of_parties, request.node.name[:60]
    ids = [f"{name}-{number}" for number in range(40)]
    own = pd.DataFrame({"id": ids, "y": np.arange(40) % 2})
    theirs = pd.DataFrame({"id": ids, "calls": own.y * 5})
    office.model(name, [own, theirs], "--n-estimators=2", "--max-depth=1")
    ageless = {"table_age_seconds": None}
    return office, name, theirs, lambda row=0: office.score(name, {"id": f"{name}-{row}"}) | ageless


def test_quotas_are_charged_for_each_score_and_logged(case):
    office, name, _, score = case

    def spent():
        (standing,) = cli("policy", office.root / "telco", name, "--json").json["grants"]
        return standing["spent"]

    score()
    before = spent()
    cli("policy", office.root / "telco", name, "--with=bank", f"--set=max_ids={before['max_ids'] + 2}")
    assert "score" in score()
    assert spent()["max_routed_rows"] == before["max_routed_rows"] + 2
    assert score(999)["error"] == "unknown_id"
    refused = score()
    assert refused["error"] == "peer_refused" and "max_ids" in refused["message"]
    logged = office.events("telco", "score", dataset=name, peer="bank")
    assert [sum(line[count] for line in logged) for count in ("rows_asked", "rows_held")] == [3, 2]
    assert any("max_ids" in line["reason"] for line in office.events("telco", "refuse"))


def test_a_change_of_policy_holds_from_the_next_score(case):
    office, name, _, score = case
    telco = office.root / "telco"
    for term, allowed in (
        ('purposes=["train"]', 'purposes=["predict"]'),
        ('modes=["classic"]', 'modes=["blind"]'),
    ):
        assert "score" in score()
        cli("policy", telco, name, "--with=bank", f"--set={term}")
        assert score()["error"] == "peer_refused"
        cli("policy", telco, name, "--with=bank", f"--set={allowed}")
    assert "score" in score()
    cli("revoke", telco, name, "--with=bank")
    assert "revoked" in score()["message"]


def test_a_left_join_ends_once_a_peer_forbids_it(office, frames, known):
    office.model("apart", frames, "--join=left", "--n-estimators=1", "--max-depth=1")
    assert "score" in office.score("apart", known[0])
    cli("policy", office.root / "shop", "apart", "--with=bank", "--set=allow_apart=false")
    assert "allow_apart" in office.score("apart", known[0]).get("message", "")


def test_an_absent_peer_is_an_error_until_it_is_back(case):
    office, name, _, score = case
    before = score()
    office.stop("telco")
    status, reply = office.post(name, {"id": f"{name}-0"})
    assert (status, reply["error"]) == (503, "peer_unavailable") and "telco" in reply["message"]
    office.start("telco")
    assert score() == before


def test_a_silent_peer_is_an_error_too(case, monkeypatch):
    *_, score = case
    released, find = threading.Event(), LiveTable.find
    before = score()
    with monkeypatch.context() as patch:
        patch.setattr(scorer, "WAIT_SECONDS", 1.0)
        patch.setattr(LiveTable, "find", lambda *given: released.wait() and find(*given))
        try:
            assert score()["error"] == "peer_unavailable"
        finally:
            released.set()
    assert score() == before


def test_callers_who_wait_for_a_silent_peer_are_bounded_and_hold_up_no_others(case, monkeypatch):
    office, name, _, score = case
    released, find, waiting = threading.Event(), LiveTable.find, 45
    before = score()
    monkeypatch.setattr("secureboost.limits.WAITING_SCORES", waiting)
    monkeypatch.setattr(scorer, "WAIT_SECONDS", 60.0)
    monkeypatch.setattr(LiveTable, "find", lambda *given: released.wait() and find(*given))
    with ThreadPoolExecutor(waiting + 1) as callers:
        try:
            replies = [callers.submit(score) for _ in range(waiting + 1)]
            assert next(as_completed(replies, 30)).result()["error"] == "busy"
            assert office.score(f"{name}@2", {"id": 1})["error"] == "unknown_model"
        finally:
            released.set()
    assert [reply.result() for reply in replies].count(before) == waiting


def test_a_peer_that_is_no_longer_trusted_hears_no_more_ids(case, monkeypatch):
    office, _, _, score = case
    assert "score" in score()
    with monkeypatch.context() as patch:
        patch.setattr("secureboost.party.trust.has_expired", lambda each: common_name(each) == "telco")
        assert "has expired" in score().get("message", "")
    assert "score" in score()
    cli("untrust", office.bank, "telco")
    try:
        assert "no longer trusted" in score()["message"]
    finally:
        cli("trust", office.bank, office.root / "telco" / "identity.pem", "--name=telco")


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ([wire.Ask(digests=bytes(17))], "whole ids"),
        ([wire.Ask(digests=bytes(16 * 65))], "at most 64"),
        ([wire.Ask(digests=bytes(32)), wire.Narrow(kept=[True])], "not among those asked"),
        ([wire.Ask(digests=bytes(16)), wire.Route(firsts=[0], counts=[1], rows=1)], "not every party holds"),
    ],
)
def test_a_peer_refuses_a_malformed_question(office, messages, said):
    folder = PartyFolder(office.bank)
    model = ModelStore(folder).load("risk")
    with pytest.raises(RefusedError, match=said), dial_all(folder, office.passive) as links:
        Session(model, Connection(folder, peers_of(model, []), links))
        for message in messages:
            links[0].tell(message)
        for _ in messages:
            links[0].receive()


def test_online_conversations_have_a_limit_of_their_own(case, monkeypatch):
    office, name, _, score = case
    monkeypatch.setattr("secureboost.limits.ONLINE_MODELS", 0)
    assert score()["error"] == "busy"
    folder = PartyFolder(office.bank)
    model = ModelStore(folder).load(name)
    with pytest.raises(LinkError, match="the limit"), open_session(folder, model, peers_of(model, [])):
        pass
    assert office.predict(pd.DataFrame({"id": [f"{name}-0"]}), name).prediction.notna().all()


def test_a_file_is_refreshed_without_a_failed_score(case, caplog):
    office, name, theirs, score = case
    file, (low, high) = office.root / f"telco-{name}.csv", (score(0)["score"], score(1)["score"])
    assert low < high
    replace_file(file, pd.concat([theirs, theirs]))
    eventually(lambda: score()["score"] == low and "last good table" in caplog.text)
    assert score()["score"] == low
    replace_file(file, theirs.assign(calls=5).drop(index=1))
    eventually(lambda: score()["score"] == high)
    assert score(1)["error"] == "unknown_id"


def test_opting_out_does_not_wait_for_a_refresh(case, monkeypatch):
    office, name, theirs, score = case
    objections = office.write("objections", theirs[["id"]][5:6])
    office.share("telco", name, theirs, "--opted-out", objections)
    assert "score" in score(0) and score(5)["error"] == "unknown_id"
    monkeypatch.setattr(LiveTable, "_refresh", lambda _: None)
    replace_file(objections, theirs[["id"]][:1])
    assert score(0)["error"] == "unknown_id" and "score" in score(1)
    # As `cp --preserve` would: the same file, size and time of writing.
    before = objections.stat()
    theirs[["id"]][1:2].to_csv(objections, index=False)
    os.utime(objections, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert score(1).get("error") == "unknown_id"


def test_a_table_in_postgresql(pair_of_parties, postgres, monkeypatch, caplog):
    office = pair_of_parties
    rows = "select n as customer, 0.1 * mod(n, 2) as calls from generate_series(0, 39) n"
    execute(postgres, f"create table customers as {rows}")
    # The manual's two lines, with this server in place of the example's.
    (block,) = blocks("docs/service.md", "console")
    (_, export), (_, *share) = map(shlex.split, block.splitlines())
    server = postgres.partition("://")[2]
    monkeypatch.setenv(*export.replace("reader:PASSWORD@db.example/billing", server).split("=", 1))
    monkeypatch.chdir(office.root)
    cli(*share)
    with pytest.raises(ValueError, match="not the URL") as caught:
        cli(*(postgres if word == "TELCO_URL" else word for word in share))
    with pytest.raises(ValueError, match="takes one value") as twice:
        cli(*share, "--database-env", postgres)
    cli(*share, "--refresh-seconds=0.2", *(f"--set={term}" for term in OPEN_TERMS))
    own = pd.DataFrame({"id": range(40), "y": np.arange(40) % 2})
    office.train(own, "customers", "usage", *QUICK)

    def score():
        return office.score("usage", {"id": 0})["score"]

    low, high = office.predict(own, "usage").prediction[:2]
    assert score() == low < high
    execute(postgres, "update customers set calls = 0.1")
    eventually(lambda: score() == high)
    monkeypatch.setenv("TELCO_URL", postgres.replace(PASSWORD, f"{PASSWORD}-expired"))
    eventually(lambda: score() == high and "authentication failed" in caplog.text)
    monkeypatch.delenv("TELCO_URL")
    assert PASSWORD not in caplog.text + str(caught.value) + str(twice.value)
    assert not [file for file in office.root.rglob("*.*") if PASSWORD.encode() in file.read_bytes()]


@pytest.fixture
def lone_office(tmp_path, frames):
    """With a peer that no other test's model is reconnecting to."""
    with Office(tmp_path, ("phone", "shop")) as office:
        office.model("risk", frames, "--n-estimators=6", "--min-child-weight=0.3")
        yield office


def test_what_a_peer_hears_has_one_shape_for_every_row(lone_office, known, monkeypatch):
    office = lone_office
    heard, tell = [], Link.tell

    def listen(link, body):
        if link.name == "phone" and body.ByteSize():
            heard.append((type(body).__name__, body.ByteSize(), body.SerializeToString()))
        tell(link, body)

    office.score("risk", known[0])
    monkeypatch.setattr(Link, "tell", listen)
    transcripts, scores = [], set()
    for request in [known[0], *known[:6]]:
        heard.clear()
        scores.add(office.score("risk", request)["score"])
        transcripts.append(heard.copy())
    assert len(scores) > 3 and len({tuple(line[:2] for line in lines) for lines in transcripts}) == 1
    # Asked twice about one row, it hears the same id, and fresh transfers in place of the same path.
    same = {(first[0], first == second) for first, second in zip(*transcripts[:2], strict=True)}
    assert same == {("Ask", True), ("Route", False)}


def test_replies_show_whether_all_hold_an_id_and_not_who_lacks_it():
    ends = [channel_pair() for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        starting = [threads.submit(PresenceSender, theirs, 3) for _, theirs in ends]
        introduce([ours for ours, _ in ends])
        senders = [each.result() for each in starting]
    digests, held = np.ones((4, 2), np.uint64), ~np.eye(3, 4, dtype=bool)
    rounds = [
        [sender.answer(digests, own) for sender, own in zip(senders, held, strict=True)] for _ in range(2)
    ]
    assert [held_by_all(replies, 4).tolist() for replies in rounds] == [[False, False, False, True]] * 2
    assert not held_by_all(rounds[0][1:], 4).any()
    # A reply that repeated for the same id would mark its party as one that holds it.
    blocks = np.frombuffer(b"".join(rounds[0] + rounds[1]), "S16")
    assert len(set(blocks)) == len(blocks)
