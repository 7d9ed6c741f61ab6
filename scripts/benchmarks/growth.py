"""How time and memory grow with rows, features, ids and trees."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.bench import Bench
from benchmarks.results import Facts
from benchmarks.shapes import Shape

BASE = Shape("Base", 100_000, 5, 5)
SCALED = {"rows": replace(BASE, rows=10 * BASE.rows), "features": replace(BASE, passive=10 * BASE.passive)}
MILLION = Shape("Million", 1_000_000, 10, 50)
LONG, LONG_TREES = Shape("Long", 5_000, 5, 5), 200
ID_COUNTS = ((10_000_000, 10_000_000), (50_000, 50_000_000))
_TREES = 3


def scaling(bench: Bench) -> None:
    for name, shape in {"base": BASE, **SCALED}.items():
        bench.measure(f"scaling/{name}", bench.train, shape, _TREES)


def memory(bench: Bench) -> None:
    for mode in ("blind", "classic"):
        bench.measure(f"memory/million/{mode}", _peaks, bench.train, MILLION, 2, mode)
    for ours, theirs in ID_COUNTS:
        bench.measure(f"memory/ids/{ours}/{theirs}", _peaks, bench.align, ours, theirs)
    bench.measure("memory/trees", _over_trees, bench)


def _peaks(job: Callable[..., Facts], *arguments: object) -> Facts:
    """Memory alone, which a busy machine does not change."""
    return {"peak_mb": job(*arguments)["peak_mb"]}


def _over_trees(bench: Bench) -> Facts:
    """Each party's greatest resident memory in each quarter of a long run."""
    with bench.parties(LONG) as started:
        run = started.train(bench.trees(LONG_TREES), LONG.depth, "--mode=blind")
    training = run.samples[run.times >= run.times[-1] - run.facts["train_seconds"], :, 1]
    return {"quarters_mb": [quarter.max(axis=0).tolist() for quarter in np.array_split(training, 4)]}
