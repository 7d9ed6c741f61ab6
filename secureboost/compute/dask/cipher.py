"""Encryption and decryption by the workers, each of which holds the key and its own tables in memory."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from secureboost.arrays import UInt64s
from secureboost.compute.dask.pool import Pool
from secureboost.compute.settings import Scheduler
from secureboost.compute.threads import ThreadPool
from secureboost.crypto.paillier.engine import Cipher
from secureboost.crypto.paillier.private import Prime, PrivateKey

# About a tenth of a second's work, so that the millisecond of a call to a worker does not matter.
_ENCRYPTIONS_PER_THREAD = 4096
_MOST_ENCRYPTIONS = 1 << 16


@dataclass(frozen=True, repr=False)
class _SentKey:
    """It has no repr, because a worker that logs at debug level prints every message."""

    primes: list[list[str]]


class _Keyed:
    """A worker's side."""

    def __init__(self, make: Callable[[PrivateKey], Cipher], sent: _SentKey, threads: int) -> None:
        p, q = (Prime(*(int(number, 16) for number in prime)) for prime in sent.primes)
        self._cipher, self._threads, self._announced = make(PrivateKey(p, q)), ThreadPool(threads), 0

    def encrypt(self, plaintexts: UInt64s, announced: int) -> UInt64s:
        self._cipher.prepare(max(0, announced - self._announced))
        self._announced = max(announced, self._announced)
        return self._in_slices(self._cipher.encrypt, plaintexts, self._cipher.batch)

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        size = self._threads.task_size(len(ciphertexts), len(ciphertexts))
        return self._in_slices(self._cipher.decrypt, ciphertexts, size)

    def _in_slices(self, work: Callable[[UInt64s], UInt64s], numbers: UInt64s, size: int) -> UInt64s:
        return np.concatenate(self._threads.map_slices(work, numbers, size))


class ClusterCipher:
    def __init__(self, scheduler: Scheduler, make: Callable[[PrivateKey], Cipher], key: PrivateKey) -> None:
        # A key refuses to be pickled, so that it leaves its process only here.
        primes = [[hex(number) for number in astuple(prime)] for prime in (key.p, key.q)]
        self.pool = Pool(scheduler, _Keyed, make, _SentKey(primes))
        self.batch = min(_MOST_ENCRYPTIONS, _ENCRYPTIONS_PER_THREAD * self.pool.threads_per_worker)
        self._announced = 0

    def prepare(self, encryptions: int) -> None:
        self._announced += encryptions

    def encrypt(self, plaintexts: UInt64s) -> UInt64s:
        return self.pool.run(lambda worker: worker.call(_Keyed.encrypt, plaintexts, self._announced))

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        return self.pool.run(lambda worker: worker.call(_Keyed.decrypt, ciphertexts))
