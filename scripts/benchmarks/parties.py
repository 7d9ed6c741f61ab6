"""Parties as users run them: a service for each passive party, and a command for each job."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.results import Facts
from benchmarks.shapes import LABEL
from benchmarks.watch import Watched, watch
from secureboost.api.simulation import ACTIVE, Simulation, address_of
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import trust

SECUREBOOST = (sys.executable, "-P", "-m", "secureboost")
DATASET = MODEL = "benchmark"


@dataclass(frozen=True)
class Hosts:
    """Where parties run: what to put before each side's command, and the passive side's address."""

    active: Sequence[str] = ()
    passive: Sequence[str] = ()
    address: str = "127.0.0.1"
    kernel: str = "best"

    @property
    def environment(self) -> dict[str, str]:
        # Installed code has its bytecode cached.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        return inherited | {"SECUREBOOST_KERNEL": self.kernel}


LOOPBACK, PORTABLE = Hosts(), Hosts(kernel="portable")


@dataclass(frozen=True)
class Parties:
    folder: Path
    file: Path
    peers: list[str]
    services: list[int]
    hosts: Hosts

    def run(self, verb: str, *options: object) -> Watched:
        command = [*self.hosts.active, *SECUREBOOST, verb, self.folder, self.file, *options]
        peers = [f"--peer={peer}" for peer in self.peers]
        return watch([*command, "--id=id", *peers], self.services, env=self.hosts.environment)

    def train(self, trees: int, depth: int, *options: str) -> Watched:
        sizes = f"--n-estimators={trees}", f"--max-depth={depth}"
        return self.run("train", f"--label={LABEL}", f"--model={MODEL}", "--json", *sizes, *options)

    def score(self, verb: str, *options: str) -> Watched:
        return self.run(verb, f"--model={MODEL}", f"--out={self.folder / 'scores.csv'}", *options)


def make_folders(root: Path, files: Sequence[Path]) -> Simulation:
    """The active party, and a passive one for each of `files[1:]`, which shares it with no limits."""
    root = Path(tempfile.mkdtemp(dir=root))
    names = [ACTIVE, *(f"peer{number}" for number in range(1, len(files)))]
    for name in names:
        PartyFolder.create(root / name, name)
    folders = Simulation(PartyFolder(root / ACTIVE), {name: PartyFolder(root / name) for name in names[1:]})
    for folder, other in permutations([folders.active, *folders.passive.values()], 2):
        trust(folder, other.certificate_file)
    folders.offer(DATASET, files[1:], ["id"])
    return folders


@contextmanager
def parties(root: Path, files: Sequence[Path], hosts: Hosts = LOOPBACK) -> Iterator[Parties]:
    folders, services = make_folders(root, files), []
    with ExitStack() as stack:
        for name, folder in folders.passive.items():
            command = [*hosts.passive, *SECUREBOOST, "serve", folder.path, f"--listen={hosts.address}:0"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            service = subprocess.Popen([*command, "--simulated"], env=hosts.environment, **pipes)
            stack.enter_context(service)
            trust(folders.active, folder.certificate_file, name=name, address=address_of(service, name))
            services.append(service.pid)
        peers = [f"{name}:{DATASET}" for name in folders.passive]
        yield Parties(folders.active.path, files[0], peers, services, hosts)


def training_costs(run: Watched) -> Facts:
    """For one tree. `seconds` takes its share of key generation and binning; `steady_seconds` does not."""
    facts, trees = run.facts, run.facts["rounds"]
    traffic = facts["bytes_by_peer"].values()
    return {
        "trees": trees,
        "seconds": facts["train_seconds"] / trees,
        "steady_seconds": float(np.median(facts["tree_seconds"])),
        "cpu_seconds": run.cpu_seconds(facts["train_seconds"]) / trees,
        "mb": sum(peer["sent"] + peer["received"] for peer in traffic) / trees / 1e6,
        "peak_mb": run.peak_mb,
    }
