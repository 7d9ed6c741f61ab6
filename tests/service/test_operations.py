"""Both services as real processes, as an operator meets them."""

import json
import os
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from secureboost.active.scoring.online import Session
from secureboost.errors import InputError, LinkError
from tests.manual import run_page
from tests.parties import cli, command_line
from tests.service.office import Office, eventually, replace_file

SECRET_ID, SECRET_VALUE = "customer-4711", "7654321"


@contextmanager
def serving(folder, *options):
    command = command_line("serve", folder, "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", *options)
    log = folder / "stderr"
    with log.open("w") as stderr, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as process:
        try:
            assert process.stdout.readline(), log.read_text()
            yield process, log, events(log, "serving")[0]["addresses"]
        finally:
            process.kill()


def events(log, event):
    return [line for line in map(json.loads, log.read_text().splitlines()) if line["event"] == event]


def metric(url, name, **labels):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        text = page.read().decode()
    assert SECRET_ID not in text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())


def test_health_metrics_logs_and_a_clean_stop(tmp_path):
    own = pd.DataFrame({"id": [SECRET_ID, *map(str, range(19))], "age": 1, "y": [0, 1] * 10})
    theirs = own[["id"]].assign(calls=own.y * int(SECRET_VALUE))
    with Office(tmp_path, ("telco",)) as office:
        office.model("risk", [own, theirs], "--n-estimators=1")
    bank, telco = office.bank, tmp_path / "telco"
    with (
        ThreadPoolExecutor() as caller,
        serving(telco) as (passive, passive_log, (passive_address, passive_metrics)),
        serving(bank, "--https=127.0.0.1:0", "--model=risk") as (active, log, (address, url, metrics)),
    ):
        cli("trust", bank, telco / "identity.pem", "--address", passive_address)
        assert cli("health", bank, "--address", address).stdout == "SERVING\n"
        assert cli("health", telco, "--address", passive_address).stdout == "SERVING\n"
        with pytest.raises(LinkError):
            cli("health", telco, "--address", address)
        eventually(lambda: metric(metrics, "secureboost_model_ready", model="risk@1"))

        def post(identifier, age):
            body = {"id": identifier, "features": {"age": age}}
            return office.post("risk", body, service=SimpleNamespace(url=url))

        assert post(SECRET_ID, int(SECRET_VALUE))[0] == 200
        assert post(f"{SECRET_ID}0", 1)[0] == 404
        assert SECRET_VALUE in post(SECRET_ID, f"{SECRET_VALUE} years")[1]["message"]
        replace_file(tmp_path / "telco-risk.csv", pd.concat([theirs, theirs]))
        eventually(lambda: metric(passive_metrics, "secureboost_events_total", event="refresh_failed"))
        assert metric(metrics, "secureboost_scores_total", model="risk@1") == 1
        assert metric(metrics, "secureboost_calls_total", outcome="unknown_id") == 1
        assert metric(passive_metrics, "secureboost_online_ids_total", peer="bank", dataset="risk") == 2
        # Nobody writes to this pipe, so both services have a call that never ends.
        os.mkfifo(pipe := tmp_path / "pipe")
        pipe.replace(tmp_path / "telco-risk.csv")
        asked = "predict", tmp_path / "bank-risk.csv", "--model=risk", "--out", tmp_path / "out.csv"
        cut_off = caller.submit(office.remote, *asked, address=address)
        eventually(lambda: metric(passive_metrics, "secureboost_conversations", kind="job"))
        for process in active, passive:
            process.terminate()
            assert process.wait(60) == 0
    assert isinstance(cut_off.exception(), LinkError)
    assert [line["outcome"] for line in events(log, "call")] == ["ok", "unknown_id", "invalid_request"]
    assert sum(line["rows_asked"] for line in events(passive_log, "score")) == 2
    assert events(passive_log, "fault") and events(log, "stopping") and not events(log, "fault")
    # The fault did quote an id, which only the party's own file shows.
    assert "occurs twice" in (telco / "last-fault.txt").read_text()
    for file in log, passive_log, bank / "log.jsonl", telco / "log.jsonl":
        assert not any(text in file.read_text() for text in (SECRET_ID, SECRET_VALUE, office.token, "twice"))
    with pytest.raises(LinkError, match="no answer"):
        cli("health", bank, "--address", address)


def test_a_stop_lets_a_score_under_way_finish(office, known, monkeypatch):
    begun, released, score = threading.Event(), threading.Event(), Session.score
    expected = office.score("risk", known[0])
    monkeypatch.setattr(Session, "score", lambda *given: begun.set() or (released.wait() and score(*given)))
    with ThreadPoolExecutor() as threads, office.serving() as service:
        try:
            reply = threads.submit(office.score, "risk", known[0], service=service)
            assert begun.wait(60)
            stopping = threads.submit(service.stop)
            eventually(lambda: not is_healthy(office, service))
            assert not stopping.done()
        finally:
            released.set()
        assert reply.result()["score"] == expected["score"]


def test_a_start_removes_the_uploads_that_a_killed_service_left(office):
    old, recent = office.bank / ".upload-old", office.bank / ".upload-recent"
    for folder in old, recent:
        folder.mkdir()
    os.utime(old, (0, 0))
    with office.serving():
        assert not old.exists()
    recent.rmdir()


def is_healthy(office, service):
    try:
        return cli("health", office.bank, f"--address=127.0.0.1:{service.port}")
    except LinkError:
        return False


@pytest.mark.parametrize("option", ["--https", "--listen"])
@pytest.mark.parametrize("address", [":0", "0", "127.0.0.1:99999", "taken"])
def test_an_address_that_cannot_be_used_is_named(office, option, address):
    address = office.service.url.removeprefix("https://") if address == "taken" else address
    addresses = {"--listen": "127.0.0.1:0", "--https": "127.0.0.1:0", option: address}
    with pytest.raises(InputError, match="cannot listen on"):
        cli("serve", office.bank, *map("=".join, addresses.items()))


def test_the_manuals_commands(tmp_path):
    printed = run_page("docs/service.md", tmp_path).stdout
    scores = [json.loads(line) for line in printed.splitlines() if line.startswith('{"model"')]
    assert [score["version"] for score in scores] == [1, 2, 1]
    assert all(score.pop("table_age_seconds").keys() == {"telco"} for score in scores)
    assert scores[0] == scores[2] != scores[1]
    assert "secureboost_scores_total" in printed and "SERVING" in printed
