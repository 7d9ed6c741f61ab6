"""Everything else that users wait for, small and large, from the command line and from Python."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.parties import LOOPBACK, SECUREBOOST, Parties
from benchmarks.results import Facts
from benchmarks.shapes import LABEL, Shape
from benchmarks.watch import Watched, watch

SIZES = {"small": Shape("Small", 500, 5, 6), "large": Shape("Large", 20_000, 5, 6)}
TREES = 3
_PYTHON_JOB = sys.executable, Path(__file__).with_name("python_job.py")
_FOLDS = 3


@dataclass(frozen=True)
class Job:
    """`changes` are to the shape."""

    verb: str = "train"
    changes: dict[str, int] = field(default_factory=dict)
    peers: int = 1


JOBS = {
    "Train": Job(),
    "Train, 4 classes": Job(changes={"classes": 4}),
    "Train, 3 text columns": Job(changes={"categories": 3}),
    "Train, depth 8": Job(changes={"depth": 8}),
    "Train, three passive parties": Job(peers=3),
    f"Cross-validate, {_FOLDS} folds": Job("cv"),
    "Predict": Job("predict"),
    "Explain": Job("explain"),
}
READ = {"small": Shape("Small", 500, 50, 1), "large": Shape("Large", 500_000, 50, 1)}


def everyday(bench: Bench) -> None:
    bench.measure("everyday/start", _start)
    for size, shape in SIZES.items():
        for name, job in JOBS.items():
            bench.measure(f"everyday/{name}/{size}", _job, bench, replace(shape, **job.changes), job)
        bench.measure(f"everyday/Simulate/{size}", _simulate, bench, shape)
        bench.measure(f"everyday/Audit/{size}", _audit, bench, shape)
        bench.measure(f"everyday/Read/{size}", _read, bench, READ[size])
    bench.measure("everyday/compile", _compile, bench)


def _start() -> Facts:
    imports = sys.executable, "-c", "from secureboost import SecureBoostClassifier"
    return {
        "command": min(_run(*SECUREBOOST, "--help").seconds for _ in range(5)),
        "python": min(_run(*imports).seconds for _ in range(2)),
    }


def _job(bench: Bench, shape: Shape, job: Job) -> Facts:
    trees = bench.trees(TREES)
    with bench.parties(shape, peers=job.peers) as started:
        command = _command(started, job.verb, trees, shape.depth)
        options = {"mode": "blind", "n_estimators": trees, "max_depth": shape.depth}
        options |= {"folds": _FOLDS} if job.verb == "cv" else {}
        python = _python(job.verb, options, started.file, started.folder, *started.peers)
    return {"command": command.seconds, "python": python}


def _command(started: Parties, verb: str, trees: int, depth: int) -> Watched:
    if verb == "cv":
        sizes = "--mode=blind", f"--n-estimators={trees}", f"--max-depth={depth}", f"--folds={_FOLDS}"
        return started.run(verb, f"--label={LABEL}", *sizes)
    training = started.train(trees, depth, "--mode=blind")
    return training if verb == "train" else started.score(verb)


def _read(bench: Bench, shape: Shape) -> Facts:
    with bench.parties(shape) as started:
        return {
            "command": replace(started, peers=[]).train(1, 1).seconds,
            "python": _python("read", {"n_estimators": 1, "max_depth": 1}, started.file, started.folder),
        }


def _simulate(bench: Bench, shape: Shape) -> Facts:
    bench.warm_up()
    return {
        "command": _on_files(bench, shape, "simulate", f"--out={bench.new_folder()}").seconds,
        "python": _python(
            "simulate", {"mode": "blind", "n_estimators": bench.trees(TREES)}, *bench.files(shape)
        ),
    }


def _audit(bench: Bench, shape: Shape) -> Facts:
    bench.warm_up()
    return {"command": _on_files(bench, shape, "audit").seconds}


def _compile(bench: Bench) -> Facts:
    """Two runs from an empty cache, and how many functions each compiled."""
    cache, runs, known = bench.new_folder(), [], set()
    for _ in range(2):
        out = f"--out={bench.new_folder()}"
        seconds = _on_files(bench, SIZES["small"], "simulate", out, NUMBA_CACHE_DIR=str(cache)).seconds
        cached = {(file, file.stat().st_mtime_ns) for file in cache.rglob("*.nbc")}
        runs.append({"seconds": seconds, "compiled": len(cached - known)})
        known = cached
    return {"runs": runs}


def _on_files(bench: Bench, shape: Shape, verb: str, *options: str, **variables: str) -> Watched:
    active, passive = bench.files(shape)
    named = f"--active={active}", f"--passive={passive}", "--id=id", f"--label={LABEL}"
    trees = "--mode=blind", f"--n-estimators={bench.trees(TREES)}"
    return _run(*SECUREBOOST, verb, *named, *trees, *options, **variables)


def _python(job: str, options: dict[str, object], *arguments: object) -> float:
    return float(_run(*_PYTHON_JOB, job, LABEL, json.dumps(options), *arguments).output)


def _run(*command: object, **variables: str) -> Watched:
    return watch(command, env=LOOPBACK.environment | variables)
