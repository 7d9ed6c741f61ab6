"""The gRPC API as the command line drives it, and who may call."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from secureboost.active.models.store import ModelStore
from secureboost.errors import InputError, LinkError
from secureboost.party.folder import PartyFolder
from secureboost.service.jobs import TrainingJob
from secureboost.transport import service_pb2 as api
from secureboost.transport.addresses import Address
from secureboost.transport.api_client import connect
from secureboost.transport.api_errors import ApiError
from secureboost.transport.api_server import API
from tests.parties import cli
from tests.service.office import QUICK, eventually, https


@contextmanager
def failing(kind, match=None):
    with pytest.raises(ApiError, match=match) as caught:
        yield
    assert caught.value.kind == kind


def call(office, method, request, token=None):
    address, token = Address("127.0.0.1", office.service.port), office.token if token is None else token
    with connect(address, office.certificate.read_bytes(), "localhost", token) as client:
        reply = client.call(method, iter(request) if isinstance(request, list) else request)
        return list(reply) if API.methods_by_name[method].server_streaming else reply


def training(office, name, *options, label="y"):
    roles = ["--id=id", f"--label={label}", f"--model={name}", *office.peers("risk"), *QUICK, "--json"]
    return ["train", office.root / "bank-risk.csv", *roles, *options]


def trees(office, name):
    return ModelStore(PartyFolder(office.bank)).load(name).part.forest


def test_remote_training_and_prediction_equal_local_ones(office, frames, tmp_path):
    own = frames[0].assign(w=frames[0].index % 3 + 1)
    first, held_out = office.write("first", own[:110]), office.write("held-out", own[110:])
    options = ["--weight=w", f"--validation={held_out}", "--monotone-constraints=p0c0=1", "--subsample=0.8"]
    cli("train", office.bank, first, *training(office, "here", *options)[2:])
    output = office.remote("train", first, *training(office, "there", *options)[2:])
    assert output.json["model"] == "there@1" and "round 3/3" in output.stderr
    assert trees(office, "there") == trees(office, "here")
    output = office.remote("predict", first, "--model=there", "--out", tmp_path / "there.csv")
    cli("predict", office.bank, first, "--model=here", "--out", tmp_path / "here.csv")
    assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()
    assert "a peer lacks their id" in output.stderr
    assert {"here@1", "there@1"} <= {
        each["model"] for each in office.remote("models", "--json").json["models"]
    }
    assert not list(office.bank.glob(".upload*"))


def test_a_cancelled_job_stores_nothing_and_can_be_resumed(office, monkeypatch):
    released, round_done = threading.Event(), TrainingJob.round_done
    monkeypatch.setattr(TrainingJob, "round_done", lambda *given: released.wait() and round_done(*given))
    try:
        job = office.remote(*training(office, "slow", "--detach")).json["job"]
        office.remote("cancel", job)
    finally:
        released.set()
    with failing("cancelled", "--resume"):
        office.remote("follow", job)
    assert not ModelStore(PartyFolder(office.bank)).versions("slow")
    output = office.remote(*training(office, "slow", "--resume"))
    assert output.json["model"] == "slow@1" and "no interrupted run" not in output.stderr
    with failing("unknown_job"):
        office.remote("follow", "nothing")


def test_a_failure_names_the_callers_file_or_the_peer(office):
    with failing("invalid_request", r"^bank-risk\.csv has no column 'z'"):
        office.remote(*training(office, "failed", label="z"))
    with failing("peer_refused", "telco refused"):
        office.remote(
            "train", office.root / "bank-risk.csv", "--id=id", "--label=y", "--model=x", "--peer=telco:no"
        )
    with pytest.raises(InputError, match="service's own choice"):
        office.remote(*training(office, "failed", "--threads=1"))


def test_a_score_by_grpc_is_the_one_by_https(office, known):
    request = next(each for each in known if None in each["features"].values())
    features = {
        name: api.ScoreRequest.Value(**{"text" if isinstance(value, str) else "number": value})
        for name, value in request["features"].items()
    }
    reply = call(office, "Score", api.ScoreRequest(model="risk", id=[request["id"]], features=features))
    fields = {"model": reply.model, "version": reply.version, "score": reply.score, "reasons": reply.reasons}
    assert fields.items() <= office.score("risk", request).items()
    bare = call(
        office, "Score", api.ScoreRequest(model="risk", id=[request["id"]], features=features, reasons=0)
    )
    assert (bare.score, bare.reasons) == (reply.score, [])
    with failing("unknown_id"):
        call(office, "Score", api.ScoreRequest(model="risk", id=["nobody"], features=features))


@pytest.mark.parametrize("method", list(API.methods), ids=lambda method: method.name)
def test_every_method_needs_a_token(office, method):
    request = getattr(api, method.input_type.name)()
    for token in "", "0" * 64:
        with failing("unauthenticated"):
            call(office, method.name, [request] if method.client_streaming else request, token)


def test_a_token_has_its_own_rights_until_it_is_removed(office, known):
    token = office.add_caller("shopfront")
    assert token not in (office.bank / "party.toml").read_text()
    assert office.post("risk", known[0], token)[0] == 200
    for command in training(office, "theirs"), ["cancel", "any"], ["follow", "any"]:
        with failing("forbidden"):
            office.remote(*command, token=token)
    cli("callers", office.bank, "--remove=shopfront")
    assert [office.post("risk", known[0], each)[0] for each in (token, "")] == [401, 401]


def test_the_token_goes_only_to_the_pinned_service(office, monkeypatch):
    monkeypatch.setattr(office, "certificate", office.root / "telco" / "identity.pem")
    with pytest.raises(LinkError, match=r"identity\.pem"):
        office.remote("models")


def upload(office, name, end=True, **train):
    request = api.Train(**{"model": "sent", "id_columns": ["id"], "label": "y"} | train)
    table = [api.Upload(table=name), api.Upload(data=(office.root / "bank-risk.csv").read_bytes())]
    return [api.Upload(train=request), *table, *[api.Upload(end=True)] * end]


def test_no_name_from_a_caller_becomes_a_path(office, known, tmp_path):
    planted = tmp_path / "planted.py"
    planted.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    job = call(office, "StartTraining", upload(office, str(tmp_path / "written.csv")))
    assert call(office, "FollowTraining", job)[-1].model == "sent@1"
    assert 0 < office.score("sent", known[0] | {"id": "no peer is asked"})["score"] < 1
    for train, kind in (
        ({"model": "../sent"}, "invalid_request"),
        ({"continue_from": f"{office.bank}/models/risk"}, "unknown_model"),
        ({"options": json.dumps({"objective": f"{planted}:loss"})}, "invalid_request"),
        ({"options": json.dumps({"validation": str(planted)})}, "invalid_request"),
        ({"options": json.dumps({"engine": "phe"})}, "invalid_request"),
        ({"options": json.dumps({"max_depth": "deep"})}, "invalid_request"),
    ):
        with failing(kind):
            call(office, "StartTraining", upload(office, "a.csv", **train))
    with failing("invalid_request", "suffix"):
        call(office, "Predict", [api.Upload(predict=api.Predict(model="risk", suffix="/../party.toml"))])
    assert office.score("risk@..", known[0])["error"] == "unknown_model"
    assert list(tmp_path.iterdir()) == [planted]


def test_an_upload_that_is_cut_short_or_too_large_is_refused(office, monkeypatch):
    with failing("cancelled"):
        call(office, "StartTraining", upload(office, "a.csv", end=False))
    monkeypatch.setattr("secureboost.limits.UPLOAD_BYTES", 100)
    with failing("too_large"):
        call(office, "StartTraining", upload(office, "a.csv"))
    assert office.post("risk", b" " * 1_000_001)[0] == 413
    assert office.post("risk", b"{")[0] == 422
    eventually(lambda: not list(office.bank.glob(".upload*")))


def test_uploads_cannot_fill_the_disk(office, monkeypatch):
    released = threading.Event()

    def stalled():
        yield from upload(office, "a.csv", end=False)
        released.wait()

    with ThreadPoolExecutor() as callers:
        try:
            for _ in range(most := PartyFolder(office.bank).config.max_jobs):
                callers.submit(call, office, "StartTraining", stalled())
            eventually(lambda: len(list(office.bank.glob(".upload*"))) == most)
            with failing("busy"):
                call(office, "Predict", [api.Upload(predict=api.Predict(model="risk", suffix=".csv"))])
        finally:
            released.set()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with failing("too_large", "disk"):
        call(office, "StartTraining", upload(office, "a.csv"))


def test_the_openapi_page_loads_nothing_from_other_hosts(office):
    def get(path):
        return https(office.service.url, office.certificate, "GET", path)

    _, page, headers = get("/docs")
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.decode())
    assert len(links) >= 3 and all(re.match(r"/\w", link) and get(link)[0] == 200 for link in links)
    assert headers["content-security-policy"].startswith("default-src 'self'")
    operation = json.loads(get("/openapi.json")[1])["paths"]["/v1/models/{model}/score"]["post"]
    assert operation["security"] and {"200", "404", "503"} <= operation["responses"].keys()
