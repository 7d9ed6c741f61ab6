"""Time online scores over HTTPS: 100 trees of depth 4 and passive parties that are processes on loopback.

One caller gives the latency, without reasons and with them; then 16 call without pause. Every score is
compared with the batch prediction. Exits with 1 if a target is missed.
"""

import argparse
import csv
import http.client
import json
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

PASSIVE = ("telco", "shop")
TREES, DEPTH, FEATURES = 100, 4, 10
TRAINING_ROWS, PEER_ROWS = 2_000, 100_000
CALLERS, LONE_CALLS = 16, 500
MEDIAN_MS, SCORES_A_SECOND, GROWTH_MB = 15, 200, 10
MEDIAN_MS_WITH_REASONS = 30
COMMAND = [sys.executable, "-m", "secureboost"]
TERMS = [
    "disclosure_limit=1e9",
    "max_routed_rows=1_000_000_000_000",
    "max_scores_per_person=10_000",
    'modes=["sealed","blind","classic"]',
]


def secureboost(*arguments):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout.strip()


@contextmanager
def serving(folder, *options):
    """Yields the process and its gRPC address."""
    command = [*COMMAND, "serve", folder, "--listen=127.0.0.1:0", *options]
    with (
        (folder / "serve.log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.terminate()


def write_tables(root, passive):
    """Each party's columns bear equally on the label, so every level of every tree asks both peers."""
    rng, signal = np.random.default_rng(0), 0
    for name in *passive, "bank":
        values = rng.normal(size=(TRAINING_ROWS if name == "bank" else PEER_ROWS, FEATURES)).round(3)
        signal += np.sin(2 * values[:TRAINING_ROWS]).sum(axis=1)
        header = ["id", *(f"{name}{column}" for column in range(FEATURES))]
        if name == "bank":
            header, values = [*header, "y"], np.column_stack([values, rng.logistic(signal) > 0])
        with (root / f"{name}.csv").open("w", newline="") as file:
            rows = ([f"C{number}", *row] for number, row in enumerate(values.tolist()))
            csv.writer(file).writerows([header, *rows])


def set_up(root, stack, passive, mode):
    """The parties' processes by name, and the scoring URL."""
    write_tables(root, passive)
    bank, processes = root / "bank", {}
    for name in "bank", *passive:
        secureboost("init", root / name, f"--name={name}")
    for name in passive:
        folder, terms = root / name, [f"--set={term}" for term in TERMS]
        for other in set(passive) - {name}:
            secureboost("trust", folder, root / other / "identity.pem")
            terms.append(f"--beside={other}")
        secureboost("trust", folder, bank / "identity.pem")
        secureboost("share", folder, "customers", root / f"{name}.csv", "--id=id", "--with=bank", *terms)
        processes[name], address = stack.enter_context(serving(folder))
        secureboost("trust", bank, folder / "identity.pem", f"--address={address}")
    shape = [f"--n-estimators={TREES}", f"--max-depth={DEPTH}", "--learning-rate=0.1", "--max-bin=8"]
    # Classic mode grows the trees of blind sooner, and its models score in blind.
    shape.append("--mode=" + mode.replace("blind", "classic"))
    peers = [f"--peer={name}:customers" for name in passive]
    secureboost("train", bank, root / "bank.csv", "--id=id", "--label=y", "--model=risk", *peers, *shape)
    secureboost("predict", bank, root / "bank.csv", "--model=risk", "--out", root / "batch.csv")
    processes["bank"], _ = stack.enter_context(serving(bank, "--https=127.0.0.1:0", "--model=risk"))
    return processes, processes["bank"].stdout.readline().strip()


def read_cases(root, reasons):
    """Each row's request, and its batch prediction."""
    with (root / "bank.csv").open() as rows, (root / "batch.csv").open() as predictions:
        return [
            (
                json.dumps(
                    {
                        "id": row.pop("id"),
                        "features": {k: float(v) for k, v in row.items() if k != "y"},
                        "reasons": reasons,
                    }
                ),
                float(batch["prediction"]),
            )
            for row, batch in zip(csv.DictReader(rows), csv.DictReader(predictions), strict=True)
        ]


def call(url, certificate, token, cases, seconds):
    """Score on one connection until the cases or the time run out. Returns milliseconds, and errors."""
    tls, headers = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {token}"}
    times, errors, end = [], 0, time.perf_counter() + seconds
    with closing(http.client.HTTPSConnection(url.removeprefix("https://"), context=tls)) as connection:
        for body, expected in cases:
            if (started := time.perf_counter()) > end:
                break
            connection.request("POST", "/v1/models/risk/score", body.encode(), headers)
            reply = json.load(connection.getresponse())
            times.append(1000 * (time.perf_counter() - started))
            errors += reply.get("score") != expected
    return times, errors


def megabytes(processes):
    return {
        name: round(psutil.Process(each.pid).memory_info().rss / 1e6, 1) for name, each in processes.items()
    }


def cpu_seconds(processes):
    return np.array([sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes.values()])


def phase(processes, caller, loads, seconds):
    """A caller for each load. Early memory is taken after a fifth of the time, when buffers are full."""
    cpu_before, started = cpu_seconds(processes), time.perf_counter()
    with ThreadPoolExecutor(len(loads)) as pool:
        callers = [pool.submit(call, *caller, cases, seconds) for cases in loads]
        wait(callers, seconds / 5)
        early = megabytes(processes)
        results = [each.result() for each in callers]
    times = np.concatenate([times for times, _ in results])
    cpu = 1000 * (cpu_seconds(processes) - cpu_before) / len(times)
    return {
        "scores": len(times),
        "errors": sum(errors for _, errors in results),
        "scores_a_second": round(len(times) / (time.perf_counter() - started), 1),
        "median_ms": round(np.median(times), 2),
        "p99_ms": round(np.percentile(times, 99), 2),
        "cpu_ms_a_score": dict(zip(processes, cpu.round(2).tolist(), strict=True)),
        "early_mb": early,
        "final_mb": megabytes(processes),
    }


def measure(seconds, passive, mode):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes, url = set_up(root, stack, passive, mode)
        caller = url, root / "bank" / "identity.pem", secureboost("callers", root / "bank", "--add=benchmark")
        cases = read_cases(root, 4)
        call(*caller, cases[:20], 60)
        bare = phase(processes, caller, [read_cases(root, 0)[:LONE_CALLS]], 60)
        alone = phase(processes, caller, [cases[:LONE_CALLS]], 60)
        loads = [islice(cycle(cases), first * 100, None) for first in range(CALLERS)]
        return bare, alone, phase(processes, caller, loads, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="how long the 16 callers go on")
    parser.add_argument("--peers", type=int, choices=(1, 2), default=2, help="the number of passive parties")
    parser.add_argument("--mode", choices=("sealed", "blind"), default="sealed")
    given = parser.parse_args()
    bare, alone, together = measure(given.seconds, PASSIVE[: given.peers], given.mode)
    growth = max(together["final_mb"][name] - early for name, early in together["early_mb"].items())
    met = {
        f"median at most {MEDIAN_MS} ms": bare["median_ms"] <= MEDIAN_MS,
        f"with reasons, at most {MEDIAN_MS_WITH_REASONS} ms": alone["median_ms"] <= MEDIAN_MS_WITH_REASONS,
        f"at least {SCORES_A_SECOND} scores a second": together["scores_a_second"] >= SCORES_A_SECOND,
        "no error, and every score as in the batch": not any(
            each["errors"] for each in (bare, alone, together)
        ),
        f"no party grows by {GROWTH_MB} MB": growth < GROWTH_MB,
    }
    print(f"1 caller, no reasons: {json.dumps(bare)}")
    print(f"1 caller: {json.dumps(alone)}\n{CALLERS} callers: {json.dumps(together)}")
    for target, reached in met.items():
        print("met:   " if reached else "MISSED:", target)
    sys.exit(not all(met.values()))


if __name__ == "__main__":
    main()
