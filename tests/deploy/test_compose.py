"""deploy/compose.yaml without a container engine: its rules are read, and its commands run as processes."""

import copy
import graphlib
import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import PurePosixPath

import pandas as pd
import pytest
import yaml

from tests.manual import ROOT, free_ports, user_environment
from tests.parties import cli

FILE = ROOT / "deploy" / "compose.yaml"
SERVICES = yaml.safe_load(FILE.read_text())["services"]
DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text()
TREES = 2
PARTIES = {
    "bank": ["bank-key", "train", "predict", "report"],
    **{name: [f"{name}-key", name] for name in ("telco", "shop")},
}


def mounts(service):
    """(volume, path under the working folder, read-only)"""
    for text in service["volumes"]:
        volume, target, *flags = text.split(":")
        yield volume, PurePosixPath(target).relative_to("/work"), flags == ["ro"]


def foreign_mounts(services):
    """What a party's containers mount of another's, other than its certificate, read-only."""
    return [
        (name, volume)
        for party, names in PARTIES.items()
        for name in names
        for volume, _, read_only in mounts(services[name])
        if volume.split("-")[0] != party and not (volume.endswith("-public") and read_only)
    ]


class Project(ExitStack):
    """Each service runs in a folder of its own, which holds links to its volumes and nothing else."""

    def __init__(self, root):
        super().__init__()
        self.root, self.volumes = root, root / "volumes"
        self.ports = dict(zip(["telco", "shop"], free_ports(2), strict=True))

    def up(self):
        order = {name: service.get("depends_on", {}) for name, service in SERVICES.items()}
        for name in graphlib.TopologicalSorter(order).static_order():
            service = SERVICES[name]
            for volume, target, _ in mounts(service):
                (self.volumes / volume).mkdir(parents=True, exist_ok=True)
                (self.root / name / target).parent.mkdir(parents=True, exist_ok=True)
                (self.root / name / target).symlink_to(self.volumes / volume)
            process = self.start(name, [*service["entrypoint"], *service["command"]])
            if "healthcheck" in service:
                # Waiting for its address saves the processes of failed checks.
                assert any(line.startswith("127.0.0.1:") for line in process.stdout)
                assert self.is_healthy(name)
            else:
                process.communicate()
                assert process.returncode == 0, name

    def is_healthy(self, name):
        kind, script = SERVICES[name]["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        return self.start(name, ["sh", "-c", script]).wait() == 0

    def start(self, name, command):
        process = subprocess.Popen(
            [part.replace("$$", "$") for part in command],
            cwd=self.root / name,
            env=user_environment() | self.environment(name),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def environment(self, name):
        """The service's own, with addresses on loopback and fewer trees."""
        values = {"TMPDIR": str(self.root)}
        for key, value in SERVICES[name].get("environment", {}).items():
            host, _, port = value.partition(":")
            values[key] = f"127.0.0.1:{self.ports[host if host in SERVICES else name]}" if port else value
        return values | {"TREES": str(TREES)}


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("compose")) as project:
        project.up()
        again = SERVICES["train"]
        assert project.start("train", [*again["entrypoint"], *again["command"]]).wait() == 0
    return project.volumes


def test_the_services_train_predict_and_report(volumes):
    predictions = pd.read_csv(volumes / "bank" / "predictions.csv")
    assert predictions["customer"].equals(pd.read_csv(volumes / "bank-data" / "bank_test.csv")["customer"])
    assert predictions["prediction"].between(0, 1).mean() > 0.75
    page = (volumes / "bank" / "report.html").read_text()
    assert all(text in page for text in ("credit@1", "bank alone: AUC", "telco.", "shop."))


def test_the_model_is_sealed_and_a_second_start_trains_none(volumes):
    assert [path.name for path in (volumes / "bank" / "models" / "credit").glob("*.json")] == ["1.json"]
    (grant,) = cli("policy", volumes / "telco", "--json").json["grants"]
    assert (grant["terms"]["modes"], grant["terms"]["beside"]) == (["sealed"], ["shop"])
    assert grant["spent"]["disclosure_limit"] == 0


def test_keys_and_tables_stay_in_their_owners_volumes(volumes):
    files = [path for path in volumes.rglob("*") if path.is_file()]
    keys = {str(path.relative_to(volumes)) for path in files if b"PRIVATE KEY" in path.read_bytes()}
    assert keys == {f"{party}/identity.key" for party in PARTIES}
    for party in PARTIES:
        assert [path.name for path in (volumes / f"{party}-public").iterdir()] == ["identity.pem"]
        assert all(path.name.startswith(party) for path in (volumes / f"{party}-data").iterdir())


def test_no_container_mounts_what_is_private_to_another_party():
    assert set(SERVICES) == {"tables", *(name for names in PARTIES.values() for name in names)}
    assert all(volume.endswith("-data") for volume, _, _ in mounts(SERVICES["tables"]))
    assert foreign_mounts(SERVICES) == []
    careless = copy.deepcopy(SERVICES)
    careless["shop"]["volumes"].append("bank:/work/public/bank:ro")
    assert foreign_mounts(careless) == [("shop", "bank")]


def test_passive_parties_are_reached_by_the_bank_and_not_by_each_other():
    telco, shop, bank = (set(SERVICES[name]["networks"]) for name in ("telco", "shop", "train"))
    assert not telco & shop and telco & bank and shop & bank
    assert not any("ports" in service for service in SERVICES.values())
    for name in "telco", "shop":
        own, dialled = SERVICES[name]["environment"], SERVICES["train"]["environment"][name.upper()]
        port = own["LISTEN"].removeprefix("0.0.0.0:")
        assert (dialled, own["ITSELF"]) == (f"{name}:{port}", f"127.0.0.1:{port}")
        assert SERVICES["train"]["depends_on"][name] == {"condition": "service_healthy"}


def test_the_image_has_a_plain_user_who_owns_every_mount_point():
    assert re.findall(r"^USER (\d+)$", DOCKERFILE, re.MULTILINE) == ["10001"]
    owned = re.search(r"install --directory --owner secureboost .*\\\n(.*)", DOCKERFILE)[1].split()
    assert {str(path) for service in SERVICES.values() for _, path, _ in mounts(service)} == set(owned)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on the PATH")
def test_compose_reads_the_file_as_these_tests_do():
    command = ["docker-compose", "--file", FILE, "config", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not result.stderr
    for name, service in json.loads(result.stdout)["services"].items():
        assert service["command"] == SERVICES[name]["command"]
        assert service.get("environment") == SERVICES[name].get("environment")
        assert [each["source"] for each in service["volumes"]] == [each[0] for each in mounts(SERVICES[name])]
