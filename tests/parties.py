"""Parties set up as users do it, by commands, and talking mutual TLS on loopback."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from secureboost.api.simulation import address_of, serving
from secureboost.cli import make_app
from secureboost.options import Compute
from secureboost.party.folder import PartyFolder
from secureboost.passive.service import PassiveService

BLIND = 'modes=["blind"]'
OPEN_TERMS = (
    *(
        "disclosure_limit=1e9",
        "max_depth=12",
        'modes=["blind","classic","rl"]',
        "allow_apart=true",
        "min_rows=1",
    ),
    *(f"max_{what}=1000000" for what in ("models_per_person", "scores_per_person", "narrow_models")),
)
_APP = make_app()


@dataclass
class Output:
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout.splitlines()[-1])


def cli(*arguments):
    """Run a command in this process, which is quick. A failure is raised as the product's own error."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        _APP([str(argument) for argument in arguments], standalone_mode=False)
    return Output(stdout.getvalue(), stderr.getvalue())


def command_line(*arguments):
    return [sys.executable, "-m", "secureboost", *map(str, arguments)]


def cli_process(*arguments, **options):
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, check=False, **options)


class Parties(contextlib.ExitStack):
    """The active party `bank` and some passive ones, each served from a thread or from a process."""

    def __init__(self, root, passive=("telco",), *, processes=False):
        super().__init__()
        self.root, self.passive, self._processes = Path(root), passive, processes
        self.bank, self._running = self.root / "bank", {}
        self.callback(lambda: [self.stop(name) for name in list(self._running)])
        for name in ("bank", *passive):
            cli("init", self.root / name, "--name", name)
        for name in passive:
            cli("trust", self.root / name, self.bank / "identity.pem")
            self.start(name)

    def start(self, name, **compute):
        folder, stack = self.root / name, contextlib.ExitStack()
        self._running[name] = stack
        if self._processes:
            address = address_of(stack.enter_context(serving(folder, Compute(**compute))), name)
        else:
            service = PassiveService(PartyFolder(folder), "127.0.0.1:0", Compute(**compute))
            stack.callback(service.stop)
            address = f"127.0.0.1:{service.port}"
        cli("trust", self.bank, folder / "identity.pem", "--address", address)
        return address

    def stop(self, name):
        self._running.pop(name).close()

    def restart(self, name, **compute):
        self.stop(name)
        return self.start(name, **compute)

    def write(self, name, frame):
        frame.to_csv(path := self.root / f"{name}.csv", index=False)
        return path

    def share(self, name, dataset, frame, *options, terms=OPEN_TERMS):
        file = self.write(f"{name}-{dataset}", frame)
        # A test that shares another frame under one name means it.
        settings = ["--accept", *(f"--set={term}" for term in terms)]
        return cli("share", self.root / name, dataset, file, "--id=id", "--with=bank", *settings, *options)

    def peers(self, dataset):
        return [f"--peer={name}:{dataset}" for name in self.passive]

    def train(self, frame, dataset, model, *options):
        file = self.write(f"bank-{model}", frame)
        named = ["--id=id", "--label=y", f"--model={model}", "--json"]
        return cli("train", self.bank, file, *named, *self.peers(dataset), *options)

    def predict(self, frame, model, *options):
        out = self.root / "predictions.csv"
        cli("predict", self.bank, self.write("bank-asked", frame), "--model", model, "--out", out, *options)
        return pd.read_csv(out, dtype={"id": str})


def make_frames(rows=400, widths=(2, 3), *, seed=0, regression=False, overlap=0.9):
    """A frame for each party, the labels' first: shuffled, partly overlapping, with gaps and few values."""
    rng, frames, signal = np.random.default_rng(seed), [], np.zeros(rows)
    ids = [f"{number:06d}" for number in range(rows)]
    for party, width in enumerate(widths):
        values = rng.integers(0, 12, (rows, width)).astype(float)
        signal += np.sin(values * rng.uniform(0.2, 0.6, width)).sum(axis=1)
        values[rng.random(values.shape) < 0.1] = np.nan
        frames.append(pd.DataFrame({"id": ids} | {f"p{party}c{n}": values[:, n] for n in range(width)}))
    signal += rng.normal(0, 0.5, rows)
    frames[0]["y"] = signal + 20 if regression else (signal > np.median(signal)).astype(int)
    return [frame.sample(frac=overlap, random_state=rng).reset_index(drop=True) for frame in frames]


def pool(frames, how="inner"):
    """The table that no party may see, in the order of its ids."""
    pooled = frames[0]
    for frame in frames[1:]:
        pooled = pooled.merge(frame, on="id", how=how)
    return pooled.sort_values("id").reset_index(drop=True)
