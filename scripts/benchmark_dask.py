"""Train with two embedded threads a party, then with two one-thread Dask workers a party, and compare.

It also checks the cost model of docs/scaling.md against both runs, and applies it to 100 million rows.
Exits non-zero if Dask is below 80% of the threads' speed. Run it on an idle machine.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import dask.config
import numpy as np
import psutil
from benchmarks.parties import DATASET, MODEL, make_folders
from benchmarks.shapes import LABEL, Shape, write_shape
from distributed import LocalCluster

from secureboost.active.connection import PeerData
from secureboost.active.examples import read_examples
from secureboost.active.observer import Observer
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.api.simulation import address_of, serving
from secureboost.boosting.interfaces import slots_at
from secureboost.crypto.paillier.layout import choose_layout
from secureboost.crypto.paillier.native.speed import Speed, measure_speed
from secureboost.options import Compute, ExampleOptions, TrainingOptions
from secureboost.party.trust import trust

TARGET = 0.8
SUMMED_BINS = 32
# Besides the engine's additions, for each ciphertext: two to load it, and as much again to check and copy it.
ADDITIONS_TO_RECEIVE = 4
# As docs/scaling.md advises.
DASK_SETTINGS = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@dataclass(frozen=True)
class Cost:
    """Of one tree."""

    active_seconds: float
    passive_seconds: float
    link_bytes: float


def model(speed: Speed, rows: int, features: int, depth: int) -> Cost:
    cells = features * SUMMED_BINS
    layouts = [choose_layout(2048, rows, slots_at(level), features, cells) for level in range(depth)]
    uploads = sum(layout.ciphertexts for layout in layouts)
    replies = sum(layout.replies(cells) for layout in layouts)
    additions = sum(rows * layout.ciphertexts_per_row for layout in layouts) * features / 2
    return Cost(
        (uploads * speed.encrypt + replies * speed.decrypt) / 1e6,
        ((additions + ADDITIONS_TO_RECEIVE * uploads) * speed.add + replies * speed.rerandomise) / 1e6,
        512 * (uploads + replies),
    )


def start_cluster(stack: ExitStack) -> tuple[str, list[int]]:
    """Its address, and its workers' process ids. Its scheduler runs in this process."""
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    stack.enter_context(dask.config.set(DASK_SETTINGS))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback)
    stack.enter_context(cluster)
    return cluster.scheduler_address, [nanny.pid for nanny in cluster.workers.values()]


class Meter(Observer):
    """After each round: the clock, and the CPU seconds of this process, the passive party and the workers."""

    def __init__(self, service: int, workers: list[int]) -> None:
        self.groups, self.readings = [[None], [service], workers], []

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        used = [sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in group) for group in self.groups]
        self.readings.append([time.perf_counter(), *used])


def second_tree(root: Path, files: list[Path], depth: int, on_dask: bool) -> float:
    """Its seconds. The first tree builds the tables."""
    folders, addresses, workers = make_folders(root, files), [None, None], []
    ((name, folder),) = folders.passive.items()
    with ExitStack() as stack:
        for party in range(2 if on_dask else 0):
            addresses[party], processes = start_cluster(stack)
            workers += processes
        service = stack.enter_context(serving(folder.path, Compute(threads=2, scheduler=addresses[1])))
        trust(folders.active, folder.certificate_file, name=name, address=address_of(service, name))
        options = TrainingOptions(
            mode="blind", n_estimators=2, max_depth=depth, threads=2, scheduler=addresses[0]
        )
        examples = read_examples(files[0], ["id"], LABEL, ExampleOptions(), options, "utf-8")
        meter = Meter(service.pid, workers)
        trained = train(make_job(folders.active, examples, [PeerData(name, DATASET)], MODEL, options, meter))
    seconds, active, passive, on_workers = np.diff(meter.readings, axis=0)[-1]
    traffic = trained.part.costs.bytes_on_wire / 2e6
    print(
        f"{'Dask' if on_dask else 'Threads'}: {seconds:.1f} s, {active:.1f} (active) "
        f"+ {passive:.1f} (passive) + {on_workers:.1f} (workers) CPU s, {traffic:,.0f} MB a tree",
        flush=True,
    )
    return seconds


def show_model(name: str, cost: Cost) -> None:
    print(
        f"Model, {name}: {cost.active_seconds:,.1f} (active) + {cost.passive_seconds:,.1f} (passive) "
        f"CPU s, {cost.link_bytes / 1e6:,.0f} MB a tree"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=20, help="The passive party's.")
    parser.add_argument("--depth", type=int, default=3)
    given, speed = parser.parse_args(), measure_speed()
    print(speed)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        files = write_shape(Shape("Dask", given.rows, 2, given.features), root, root)
        threads, cluster = (second_tree(root, files, given.depth, on_dask) for on_dask in (False, True))
    show_model("these runs", model(speed, given.rows, given.features, given.depth))
    for depth in (3, 5):
        show_model(f"100 million rows, 50 features, depth {depth}", model(speed, 100_000_000, 50, depth))
    ratio = threads / cluster
    print(f"Dask has {ratio:.0%} of the threads' speed (target {TARGET:.0%}).")
    return int(ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main())
