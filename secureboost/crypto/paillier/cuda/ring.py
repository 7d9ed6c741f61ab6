"""Batches of numbers modulo N^2 on the device: their constants and conversions, and work for each thread."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt32s, UInt64s
from secureboost.crypto.paillier.cuda import device, kernels
from secureboost.crypto.paillier.cuda.device import DeviceArray
from secureboost.crypto.paillier.cuda.tiles import LIMB, MASK, TILE

_TILE_BITS = LIMB * TILE
_HEADROOM_BITS = 12
# Each stretch leaves one more factor to multiply in, and each such round costs a launch.
_SHORTEST_STRETCH = 4
_LONGEST_UNCUT_RUN = 8


def _tiles(values: Sequence[int], tiles: int) -> UInt32s:
    limbs = [[value >> LIMB * i & MASK for i in range(tiles * TILE)] for value in values]
    return np.array(limbs, np.uint32).reshape(len(values), tiles, TILE)


def _negated_inverse(modulus: int) -> int:
    return -pow(modulus, -1, 1 << LIMB) & MASK


class Ring:
    def __init__(self, modulus: int) -> None:
        self.modulus, self.square = modulus, modulus * modulus
        self.tiles = -(-(modulus.bit_length() + _HEADROOM_BITS) // _TILE_BITS)
        self.radix = 1 << _TILE_BITS * self.tiles
        self.number_bytes = 8 * self.tiles * TILE
        constants = modulus, (1 - self.radix) % modulus, _negated_inverse(modulus)
        self._constants = device.send(_tiles(constants, self.tiles))
        self._zero, self._one = (device.send(digits) for digits in self._digits([0, self.radix]))
        self._threads = device.threads_at_once()

    def empty(self, count: int) -> DeviceArray:
        return device.empty(count, 2 * self.tiles, TILE)

    def ones(self, count: int) -> DeviceArray:
        ones = self.empty(count)
        device.launch(kernels.fill, count, ones, self._one)
        return ones

    def numbers(self, values: Sequence[int]) -> DeviceArray:
        """Constants in Montgomery form. Slow."""
        return device.send(self._digits([value * self.radix for value in values]))

    def weights(self, factor: int, bits: int) -> DeviceArray:
        """What `enter` needs to multiply integers of this length by `factor`."""
        pieces = -(-bits // (_TILE_BITS * self.tiles))
        return self.numbers([factor * self.radix ** (piece + 1) for piece in range(pieces)])

    def enter(
        self, out: DeviceArray, integers: DeviceArray, weights: DeviceArray, plus_one: bool = False
    ) -> None:
        """out = factor * integer, or one more, in Montgomery form."""
        device.launch(kernels.fill, len(out), out, self._one if plus_one else self._zero)
        device.launch(kernels.add_multiples, len(out), out, integers, weights, self._constants)

    def multiply_powers(
        self, totals: DeviceArray, powers: DeviceArray, exponents: DeviceArray, window: int
    ) -> None:
        device.launch(
            kernels.multiply_powers, len(totals), totals, powers, exponents, window, self._constants
        )

    def multiply_runs(self, totals: DeviceArray, table: DeviceArray, sources: Int32s, bounds: Int64s) -> None:
        """totals[i] *= every table[sources[bounds[i] : bounds[i + 1]]].

        Threads take equal stretches of the factors, however uneven the runs. What they leave of a run that
        began before them is multiplied in by the next round.
        """
        sources, bounds = sources[bounds[0] : bounds[-1]], bounds - bounds[0]
        while len(sources):
            cuts, runs = _stretches(bounds, self._threads)
            leftovers, plan = self.ones(len(runs)), map(device.send, (sources, bounds, cuts, runs))
            device.launch(
                kernels.multiply_stretches, len(runs), totals, leftovers, table, *plan, self._constants
            )
            table, sources = leftovers, np.flatnonzero(bounds[runs] < cuts[:-1]).astype(np.int32)
            bounds = np.cumulative_sum(
                np.bincount(runs[sources], minlength=len(totals)), include_initial=True
            )

    def _digits(self, values: Sequence[int]) -> UInt32s:
        pairs = (divmod(value % self.square, self.modulus) for value in values)
        return _tiles([low + high * self.radix for high, low in pairs], 2 * self.tiles)


def _stretches(bounds: Int64s, threads: int) -> tuple[Int64s, Int64s]:
    """Where each thread's factors begin and the last one's end, and the run that each begins in."""
    total = int(bounds[-1])
    starts = np.arange(0, total, max(_SHORTEST_STRETCH, -(-total // threads)))
    runs = np.searchsorted(bounds, starts, "right") - 1
    starts = np.where(bounds[runs + 1] - bounds[runs] <= _LONGEST_UNCUT_RUN, bounds[runs], starts)
    distinct = np.diff(starts, prepend=-1) > 0
    return np.append(starts[distinct], total), runs[distinct]


class Combination:
    """The way off the device: a weighted sum of digits, modulo M, as words. Each digit has a weight."""

    def __init__(self, ring: Ring, weights: Sequence[int], modulus: int) -> None:
        self._parts, self._words = len(weights) // 2, -(-modulus.bit_length() // 64)
        length = 64 * self._words // _TILE_BITS + 1
        self._weights = device.send(_tiles([weight * ring.radix % modulus for weight in weights], length))
        self._modulus = device.send(_tiles([modulus, _negated_inverse(modulus)], length))

    def __call__(self, parts: DeviceArray) -> UInt64s:
        """`parts` is the batches of numbers, one after another."""
        out = device.empty(len(parts) // self._parts, 2 * self._words)
        device.launch(kernels.combine, len(out), out, parts, self._weights, self._modulus)
        integers: UInt32s = out.copy_to_host()
        return integers.view(np.uint64)
