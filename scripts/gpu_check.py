"""Check the CUDA engine on this machine's GPU, and time it against its targets. Needs '.[cuda,dev]'.

Exits non-zero if a check fails or a target is missed. With --compile-only it needs no GPU: it compiles the
kernels for an H100 and reports their registers and spills.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from benchmarks.parties import SECUREBOOST
from benchmarks.shapes import LABEL, Shape, write_shape
from numba import cuda, types

from secureboost.compute.engines import hold_key
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.cuda import device, kernels
from secureboost.crypto.paillier.cuda.evaluator import CudaEvaluator
from secureboost.crypto.paillier.layout import Layout
from secureboost.crypto.paillier.packing import pack_rows
from secureboost.crypto.paillier.private import PrivateKey, generate_key
from secureboost.errors import InputError

ROOT = Path(__file__).parents[1]
H100 = (9, 0)
ENCRYPTIONS_A_SECOND, ADDITIONS_A_SECOND, SECONDS_A_TREE = 1.5e6, 100e6, 10.0
ROWS, FEATURES, DEPTH = 1_000_000, 50, 5

NUMBERS, TABLE, PLACES = types.uint32[:, :, ::1], types.uint32[:, ::1], types.int64[::1]
SIGNATURES = {
    "fill": (NUMBERS, TABLE),
    "add_multiples": (NUMBERS, TABLE, NUMBERS, NUMBERS),
    "multiply_stretches": (NUMBERS, NUMBERS, NUMBERS, types.int32[::1], PLACES, PLACES, PLACES, NUMBERS),
    "multiply_powers": (NUMBERS, NUMBERS, TABLE, types.int64, NUMBERS),
    "combine": (TABLE, NUMBERS, NUMBERS, NUMBERS),
}


def compile_kernels(scratch: Path) -> bool:
    from cuda.pathfinder import find_nvidia_binary_utility

    ptxas, spilled = find_nvidia_binary_utility("ptxas"), 0
    # Numba asks the current device what to compile a kernel's routines for.
    target = SimpleNamespace(compute_capability=H100)
    with patch("numba.cuda.dispatcher.get_current_device", return_value=target):
        for name, signature in SIGNATURES.items():
            ptx = scratch / f"{name}.ptx"
            ptx.write_text(cuda.compile_ptx(getattr(kernels, name).py_func, signature, cc=H100)[0])
            command = [ptxas, "-v", "-arch=sm_90", ptx, "-o", ptx.with_suffix(".cubin")]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
            registers = re.findall(r"Used (\d+) registers", report)[0]
            spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
            print(f"{name}: {registers} registers, {spills} bytes spilled")
            spilled += spills
    return not spilled


def time_encryption(key: PrivateKey, rows: int) -> tuple[float, bytes]:
    """From gradients to the bytes for the wire, with the randomness. Also returns the ciphertexts."""
    layout, slots = Layout(2048, rows, 1, 1), np.zeros((rows, 1), np.int32)
    pairs = np.random.default_rng(0).integers(-(1 << 30), 1 << 30, (rows, 1, 2))
    with closing(hold_key("cuda", key, os.cpu_count() or 1)) as holder:
        # The first upload compiles the kernels and builds the tables.
        for _ in range(2):
            started = time.perf_counter()
            frames = list(holder.encrypt(layout, pairs, slots))
            seconds = time.perf_counter() - started
    data, n, order = b"".join(frames), key.public_key.n, (key.p.value - 1) * (key.q.value - 1)
    for row in np.linspace(0, rows - 1, 50, dtype=int).tolist():
        ciphertext = int.from_bytes(data[512 * row :][:512])
        (plaintext,) = words.to_ints(pack_rows(layout, n, pairs, slots, range(row, row + 1)))
        if pow(ciphertext, order, n * n) // n != plaintext * order % n:
            sys.exit(f"The ciphertext of row {row} is wrong.")
    return rows / seconds, data


def time_addition(key: PrivateKey, data: bytes, calls: int = 10) -> float:
    """In calls of the size that training makes: eight passes over a chunk, into 1,024 uneven cells each."""
    evaluator, rng = CudaEvaluator(key.public_key), np.random.default_rng(0)
    ciphertexts = words.from_bytes(data[: 512 * evaluator.batch], 4096)
    values, sources = evaluator.load(ciphertexts), rng.permutation(8 * len(ciphertexts)) // 8
    bounds = np.concatenate([[0], np.sort(rng.integers(0, len(sources), 8191)), [len(sources)]])
    sources = sources.astype(np.int32)
    for repeats in (1, calls):
        totals, started = evaluator.zeros(len(bounds) - 1), time.perf_counter()
        for _ in range(repeats):
            evaluator.add_runs(totals, values, sources, bounds)
        found = evaluator.store(totals)
        seconds = time.perf_counter() - started
    square = key.public_key.n**2
    for run in (0, len(found) // 2, int(np.diff(bounds).argmax()), len(found) - 1):
        factors = words.to_ints(ciphertexts[sources[bounds[run] : bounds[run + 1]]])
        if words.to_ints(found[run : run + 1]) != [pow(math.prod(factors), calls, square)]:
            sys.exit(f"The sum of cell {run} is wrong.")
    return calls * len(sources) / seconds


def time_trees(scratch: Path, rows: int) -> float:
    """Two processes over TLS, on one device. The median leaves out the tree that compiles the kernels."""
    active, passive = write_shape(Shape("GPU", rows, 10, FEATURES), scratch, scratch)
    command = [
        *SECUREBOOST,
        "simulate",
        "--mode=blind",
        f"--active={active}",
        f"--passive={passive}",
        f"--out={scratch}",
    ]
    command += ["--id=id", f"--label={LABEL}", f"--max-depth={DEPTH}", "--n-estimators=3", "--engine=cuda"]
    output = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = json.loads(output.splitlines()[-1])["tree_seconds"]
    print("Seconds of each tree:", ", ".join(f"{each:.1f}" for each in seconds))
    return float(np.median(seconds))


def verdict(name: str, figure: float, target: float, met: bool) -> bool:
    print(f"{name}: {figure:,.1f} (target {target:,.0f}): {'met' if met else 'MISSED'}", flush=True)
    return met


def check_on_card(scratch: Path) -> bool:
    print(cuda.get_current_device().name, flush=True)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/scale/test_cuda.py"], cwd=ROOT)
    key = generate_key(2048)
    encryptions, data = time_encryption(key, ROWS)
    met = verdict(
        "Encryptions a second", encryptions, ENCRYPTIONS_A_SECOND, encryptions >= ENCRYPTIONS_A_SECOND
    )
    additions = time_addition(key, data)
    met &= verdict("Additions a second", additions, ADDITIONS_A_SECOND, additions >= ADDITIONS_A_SECOND)
    seconds = time_trees(scratch, ROWS)
    met &= verdict("Seconds a tree", seconds, SECONDS_A_TREE, seconds <= SECONDS_A_TREE)
    return met and not tests.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile-only", action="store_true")
    compile_only = parser.parse_args().compile_only
    with tempfile.TemporaryDirectory() as scratch:
        if compile_only:
            return not compile_kernels(Path(scratch))
        try:
            device.check_device()
        except InputError as error:
            sys.exit(str(error))
        return not check_on_card(Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
