"""Sums of ciphertexts on the device, where they stay until they are packed."""

from collections.abc import Sequence

from secureboost.arrays import Int32s, Int64s, UInt64s
from secureboost.crypto.paillier.cuda import device
from secureboost.crypto.paillier.cuda.device import DeviceArray
from secureboost.crypto.paillier.cuda.ring import Combination, Ring
from secureboost.crypto.paillier.native.evaluator import NativeEvaluator
from secureboost.crypto.paillier.public import PublicKey

_CIPHERTEXTS_PER_THREAD = 4


class CudaEvaluator:
    is_parallel = True

    def __init__(self, key: PublicKey) -> None:
        self._host = NativeEvaluator(key)
        self._ring = ring = Ring(key.n)
        self._weights = ring.weights(1, 2 * key.bits)
        undo = pow(ring.radix, -1, ring.square)
        self._leave = Combination(ring, [undo, undo * key.n], ring.square)
        wanted = _CIPHERTEXTS_PER_THREAD * device.threads_at_once()
        self.batch = min(wanted, device.items_that_fit(ring.number_bytes + key.bits // 4))

    def load(self, ciphertexts: UInt64s) -> DeviceArray:
        loaded = self._ring.empty(len(ciphertexts))
        self._ring.enter(loaded, device.send_words(ciphertexts), self._weights)
        return loaded

    def store(self, ciphertexts: DeviceArray) -> UInt64s:
        return self._leave(ciphertexts)

    def join(self, parts: Sequence[DeviceArray]) -> DeviceArray:
        joined, start = self._ring.empty(sum(map(len, parts))), 0
        for part in filter(len, parts):
            joined[start : start + len(part)].copy_to_device(part)
            start += len(part)
        return joined

    def zeros(self, count: int) -> DeviceArray:
        return self._ring.ones(count)

    def add_runs(self, totals: DeviceArray, values: DeviceArray, sources: Int32s, bounds: Int64s) -> None:
        self._ring.multiply_runs(totals, values, sources, bounds)

    def pack(self, terms: DeviceArray, spacing: int, masks: UInt64s) -> UInt64s:
        return self._host.pack(self._host.load(self.store(terms)), spacing, masks)
