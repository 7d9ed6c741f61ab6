"""The choice of Paillier engine, on this machine or on a party's Dask cluster."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from secureboost.arrays import Int32s, UInt16s
from secureboost.compute.settings import ENGINES, Scheduler, check_installed
from secureboost.crypto.paillier.aggregator import (
    Aggregator,
    LocalAccumulator,
)
from secureboost.crypto.paillier.engine import Cipher, Evaluator
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.crypto.paillier.private import PrivateKey, generate_key
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import InputError


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"There is no engine {engine!r}. Set --engine to one of: {', '.join(ENGINES)}.")
    if engine == "phe":
        check_installed("phe", "phe", "The phe engine")
    if engine == "cuda":
        from secureboost.crypto.paillier.cuda.device import check_device

        check_device()


def check_ready(engine: str, scheduler: Scheduler | None) -> None:
    """With a scheduler the engine runs on the workers, so this machine need not have it."""
    if scheduler is None:
        check_engine(engine)
    else:
        from secureboost.compute.dask.pool import connect

        connect(scheduler).close()


def make_aggregator(
    engine: str,
    key: PublicKey,
    bins: UInt16s,
    bin_counts: Int32s,
    threads: int,
    scheduler: Scheduler | None = None,
) -> Aggregator:
    """`bins` is (features, rows)."""
    bins, bin_counts = np.ascontiguousarray(bins, np.uint16), np.array(bin_counts, np.int32)
    if scheduler is None:
        evaluator = make_evaluator(engine, key)
        accumulator = LocalAccumulator(evaluator, key, bins, bin_counts, threads)
        return Aggregator(evaluator, accumulator, key, bins.shape[1], bin_counts, threads)
    from secureboost.compute.dask.accumulator import ClusterAccumulator, ClusterEvaluator

    remote = ClusterEvaluator(scheduler, partial(make_evaluator, engine), key, bin_counts)
    tasks = remote.pool.tasks_at_once
    return Aggregator(remote, ClusterAccumulator(remote, key, bins), key, bins.shape[1], bin_counts, tasks)


def make_key_holder(
    engine: str, key_bits: int, threads: int, scheduler: Scheduler | None = None
) -> KeyHolder:
    """A holder of a fresh key."""
    return hold_key(engine, generate_key(key_bits), threads, scheduler)


def hold_key(engine: str, key: PrivateKey, threads: int, scheduler: Scheduler | None = None) -> KeyHolder:
    if scheduler is None:
        return KeyHolder(make_cipher(engine, key), key.public_key, threads)
    from secureboost.compute.dask.cipher import ClusterCipher

    remote = ClusterCipher(scheduler, partial(make_cipher, engine), key)
    return KeyHolder(remote, key.public_key, remote.pool.tasks_at_once, remote.pool.close)


def make_cipher(engine: str, key: PrivateKey) -> Cipher:
    cipher: Cipher = _engine_class(engine, 0)(key)
    return cipher


def make_evaluator(engine: str, key: PublicKey) -> Evaluator:
    evaluator: Evaluator = _engine_class(engine, 1)(key)
    return evaluator


def _engine_class(engine: str, which: int) -> Any:
    check_engine(engine)
    module, _, name = ENGINES[engine][which].rpartition(".")
    return getattr(import_module(f"secureboost.crypto.paillier.{module}"), name)
