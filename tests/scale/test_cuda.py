"""The CUDA engine: on the device if there is one, and otherwise with its kernels compiled for the CPU."""

import importlib
import math
import os
import random
import subprocess
import sys
from contextlib import closing

import numba
import numpy as np
import pytest
from numba import cuda

from secureboost.compute.engines import hold_key
from secureboost.crypto import paillier
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.layout import Layout
from secureboost.errors import InputError
from tests.crypto.test_paillier_sums import Job, ints, key_of, phe_decrypt
from tests.parties import cli
from tests.scale import host_card

PACKAGE = "secureboost.crypto.paillier.cuda"


def forget_package():
    vars(paillier).pop("cuda", None)
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]


@pytest.fixture(scope="module", autouse=True)
def engine():
    forget_package()
    with pytest.MonkeyPatch.context() as patch:
        if not cuda.is_available():
            patch.setattr(numba, "cuda", host_card.make())
        for module in ("cipher", "evaluator"):
            importlib.import_module(f"{PACKAGE}.{module}")
    yield sys.modules[PACKAGE]
    forget_package()


@pytest.mark.parametrize("bits", [2048, 3072])
def test_products_equal_pythons_however_uneven_the_runs(engine, bits, monkeypatch):
    monkeypatch.setattr(engine.device, "threads_at_once", lambda: 24)
    key, rng = key_of(bits).public_key, random.Random(bits)
    evaluator, square = engine.evaluator.CudaEvaluator(key), key.n**2
    edges = [1, 2, key.n - 1, key.n + 1, square - 1, (1 << 2 * bits - 2) - 1]
    values = edges + [rng.randrange(square) for _ in range(10)]
    table = evaluator.load(words.from_ints(values, 2 * bits))
    assert words.to_ints(evaluator.store(table)) == values

    lengths = [5, 0, 0, 1, 8, 9, 0, 170, 2, 2, 2, 31, 12, 0]
    bounds = np.cumulative_sum(lengths, include_initial=True)
    sources = np.array(rng.choices(range(len(values)), k=bounds[-1]), np.int32)
    totals = evaluator.join([table[:4], table[4:4], table[4:14]])
    evaluator.add_runs(totals[1:], table, sources, bounds[1:])
    runs = np.split(sources, bounds[1:-1])
    expected = [math.prod(values[i] for i in [number, *run]) % square for number, run in enumerate(runs)]
    assert words.to_ints(evaluator.store(totals)) == [values[0], *expected[1:]]


def test_a_ciphertext_is_the_generators_powers_to_the_drawn_exponents(engine, monkeypatch):
    monkeypatch.setattr(engine.cipher, "_WIDE_WINDOW", 5)
    key, rng = key_of(2048), random.Random(0)
    n, cipher = key.public_key.n, engine.cipher.CudaCipher(key)
    plaintexts = [0, 1, n - 1, rng.randrange(n)]
    drawn = {
        prime.value - 1: [0, prime.value - 2, 1, rng.randrange(prime.value - 1)] for prime in (key.p, key.q)
    }
    monkeypatch.setattr(words, "random_below", lambda _, bound: words.from_ints(drawn[bound], 1024))
    for announced in (4, 1_000_000):
        cipher.prepare(announced)
        sent = words.to_ints(cipher.encrypt(words.from_ints(plaintexts, 2048)))
        assert list(map(phe_decrypt, sent)) == plaintexts
        for prime in (key.p, key.q):
            square = prime.value**2
            factors = [pow(prime.generator, exponent, square) for exponent in drawn[prime.value - 1]]
            assert [c % square for c in sent] == [
                (1 + m * n) * factor % square for m, factor in zip(plaintexts, factors, strict=True)
            ]


def test_random_factors_are_fresh_and_from_the_operating_system(monkeypatch):
    key, zeros, nowhere = key_of(2048), np.zeros((20, 1, 2), np.int64), np.full((20, 1), -1, np.int32)
    with closing(hold_key("cuda", key, 2)) as holder:

        def distinct_factors():
            sent = ints(b for _ in range(2) for b in holder.encrypt(Layout(2048, 20, 1, 1), zeros, nowhere))
            return [len({c % prime.value for c in sent}) for prime in (key.p, key.q)]

        assert distinct_factors() == [40, 40]
        monkeypatch.setattr(words.os, "urandom", lambda size: bytes([1]) * size)
        assert distinct_factors() == [1, 1]


@pytest.mark.parametrize(
    ("active", "passive", "layout"),
    [
        ("cuda", "native", Layout(3072, 17, 2, 2)),
        ("native", "cuda", Layout(2048, 7, 40, 1)),
        ("cuda", "cuda", Layout(2048, 130, 1, 3)),
    ],
)
def test_either_party_may_use_it_on_a_card_with_little_memory(engine, active, passive, layout, monkeypatch):
    monkeypatch.setattr(engine.device, "_BATCHES_IN_MEMORY", 1)
    monkeypatch.setattr(engine.device, "free_bytes", lambda: 12_000)
    with closing(hold_key(active, key_of(layout.key_bits), 2)) as holder:
        job = Job(layout, [2, 3, 0, 1], holder=holder)
        assert active == "native" or len(list(job.upload())) > 1
        job.check_both_modes(passive)


@pytest.mark.parametrize("mode", ["blind", "classic", "rl"])
def test_the_model_is_the_default_engines(trainer, mode):
    trainer.parties.restart("telco", engine="cuda")
    assert trainer.train(mode, "--engine=cuda") == trainer.expected(mode)


def test_without_a_gpu_both_parties_say_so_before_any_work(engine, trainer, monkeypatch):
    monkeypatch.setattr(engine.device.cuda, "is_available", lambda: False)
    trainer.parties.stop("telco")
    with pytest.raises(InputError, match="no GPU"):
        trainer.train("blind", "--engine=cuda")
    with pytest.raises(InputError, match="no GPU"):
        cli("serve", trainer.parties.root / "telco", "--listen=127.0.0.1:0", "--engine=cuda")
    trainer.parties.start("telco")


SIMULATED = """
import numpy as np
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.cuda import device
from secureboost.crypto.paillier.cuda.ring import Combination, Ring

device.threads_at_once, device._THREADS_PER_BLOCK = lambda: 4, 4
n = 3**221
ring, values = Ring(n), [n * n - 2, 5**300]
table, totals = ring.empty(2), ring.ones(2)
ring.enter(table, device.send_words(words.from_ints(values, 704)), ring.weights(1, 704))
ring.multiply_runs(totals, table, np.int32([1] + [0] * 9), np.int64([0, 1, 10]))
ring.multiply_powers(totals[:1], table, device.send_words(words.from_ints([1], 64)), 1)
undo = pow(ring.radix, -1, n * n)
found = words.to_ints(Combination(ring, [undo, undo * n], n * n)(totals))
assert found == [values[1] ** 2 % n**2, values[0] ** 9 % n**2]
"""


def test_numbas_own_simulator_runs_every_kernel():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(
        [sys.executable, "-c", SIMULATED], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
