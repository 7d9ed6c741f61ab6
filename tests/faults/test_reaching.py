"""Proxies, and the doctor's account of a folder and of each step to a peer."""

import base64
import contextlib
import io
import json
import shlex
import shutil
import socket
import subprocess
import time
from unittest.mock import patch

import pytest

from secureboost.cli import party as verb
from secureboost.errors import InputError, LinkError, SecureBoostError
from tests.faults.authority import Issued
from tests.faults.relay import Relay
from tests.manual import blocks, free_ports
from tests.parties import cli

STEPS = ["settings", "name lookup", "TCP", "their certificate", "our certificate", "protocol", "data set"]


def doctor(folder=None, *peers):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.suppress(SecureBoostError):
        verb.doctor_command(folder, list(peers), as_json=True)
    return json.loads(printed.getvalue())["checks"]


def failure(world, dataset="d"):
    *passed, last = doctor(world.bank, f"telco:{dataset}")
    assert all(finding["ok"] for finding in passed)
    return None if last["ok"] else f"{last['check'].removeprefix('telco: ')}: {last['text']}"


def test_a_named_proxy_is_used_whatever_the_environment_says(world, monkeypatch):
    proxy, decoy = (world.enter_context(Relay(world.address, proxy=True)) for _ in range(2))
    monkeypatch.setenv("https_proxy", f"http://{decoy.address}")
    monkeypatch.setenv("no_proxy", "")
    assert world.align() > 90
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    world.route(f"--proxy=http://me:p%40ss@{proxy.address}")
    assert world.align() > 90
    (request,) = proxy.requests
    assert request.startswith(f"CONNECT {world.address} ")
    assert f"Basic {base64.b64encode(b'me:p@ss').decode()}" in request
    assert not decoy.requests


@pytest.mark.skipif(not shutil.which("tinyproxy"), reason="tinyproxy is not installed")
def test_a_run_works_through_tinyproxy(world):
    (port,) = free_ports(1)
    settings = (
        f"Port {port}\nListen 127.0.0.1\nBasicAuth me secret\nConnectPort {world.address.split(':')[1]}\n"
    )
    (file := world.root / "tinyproxy.conf").write_text(settings)
    proxy = world.enter_context(subprocess.Popen(["tinyproxy", "-d", "-c", file], stdout=subprocess.DEVNULL))
    world.callback(proxy.kill)
    world.route(f"--proxy=http://me:wrong@127.0.0.1:{port}")
    while (failed := failure(world)).startswith("TCP") and proxy.poll() is None:
        time.sleep(0.05)
    assert failed.startswith("proxy") and "user and password" in failed
    with pytest.raises(LinkError) as caught:
        world.fit()
    assert "wrong" not in str(caught.value)
    world.route(f"--proxy=http://me:secret@127.0.0.1:{port}")
    assert failure(world) is None
    world.fit()
    assert world.predict(world.frame, "m").prediction.count() > 90


@pytest.mark.parametrize(
    "option",
    ["address=telco", "address=unix:/x", "address=a:0", "proxy=a:3128", "proxy=https://me:secret@a:3128"],
)
def test_a_mistyped_address_or_proxy_is_refused(world, option):
    with pytest.raises(InputError, match="HOST:PORT") as caught:
        world.route(f"--{option}")
    assert "secret" not in str(caught.value)


def test_the_doctor_names_the_step_that_fails(world):
    assert [finding["check"] for finding in doctor(world.bank, "telco:d")] == [f"telco: {s}" for s in STEPS]
    assert failure(world) is None
    assert failure(world, "other").startswith("data set: telco refused: it shares no data set named other")
    with patch("secureboost.transport.client.PROTOCOL_VERSION", "99"):
        assert failure(world).startswith(
            "protocol: telco speaks protocol version 2, and this party version 99"
        )
    cli("renew", world.bank)
    assert failure(world).startswith("our certificate: it does not accept")
    cli("renew", world.root / "telco")
    assert failure(world).startswith("their certificate: it is not trusted")
    root = Issued(world.root, "root")
    old = Issued(world.root, "telco", root, "telco.example", days=-1)
    cli("trust", world.bank, root.file, "--name=telco", "--dns-name=telco.example")
    world.folder("telco").set_identity(old.key_file.read_bytes(), old.file.read_bytes())
    with patch("secureboost.party.trust.has_expired", lambda _: False):
        assert failure(world).startswith("their certificate: it is not trusted (certificate has expired)")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with world.folder("bank").editing() as config:
            config["peers"]["telco"]["address"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert failure(world).startswith("TCP: 127.0.0.1")
    with patch.object(socket, "getaddrinfo", side_effect=socket.gaierror(-2, "Name or service not known")):
        assert failure(world).startswith("name lookup: 127.0.0.1 is not found")


def test_the_doctor_finds_what_is_wrong_in_a_folder(world):
    def failed():
        findings = doctor(world.bank) + doctor(world.root / "telco")
        return {finding["check"]: finding["text"] for finding in findings if not finding["ok"]}

    world.fit()
    assert not failed()
    (world.bank / "identity.key").chmod(0o644)
    (world.bank / "models/m/1.json").write_text("{")
    world.write("telco-d", world.theirs[0].drop(columns="p1c1"))
    assert set(failed()) == {"identity", "model m", "data set d"}
    soon = Issued(world.root, "bank", Issued(world.root, "root"), "bank.example", days=10)
    cli("renew", world.bank, *soon.options)
    assert "expires on" in failed()["identity"]
    with pytest.raises(SecureBoostError, match="failed: identity, model m"):
        cli("doctor", world.bank)


def test_the_manuals_commands_run(world):
    root = Issued(world.root, "root")
    own = Issued(world.root, "bank", root, "bank.example")
    for file, name in (root.file, "telco-ca.pem"), (own.file, "bank.pem"), (own.key_file, "bank.key"):
        file.rename(world.root / name)
    world.write("customers", world.frame)
    script = "".join(blocks("docs/faults.md") + blocks("docs/certificates.md"))
    with contextlib.chdir(world.root):
        lines = script.replace("\\\n", "").splitlines()
        printed = "".join(cli(*shlex.split(line, comments=True)[1:]).stdout for line in lines)
    assert "kernels" in printed and "rerandomise" in printed and "telco: data set" in printed
