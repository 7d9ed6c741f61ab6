"""Encryption on the device, by the method of `native.cipher`. The exponents are drawn on the host."""

import threading

import gmpy2
import numpy as np

from secureboost.arrays import UInt64s
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.cuda import device
from secureboost.crypto.paillier.cuda.device import DeviceArray
from secureboost.crypto.paillier.cuda.ring import Combination, Ring
from secureboost.crypto.paillier.native.cipher import NativeCipher
from secureboost.crypto.paillier.private import Prime, PrivateKey

# The wide table takes the device as long as 25,000 encryptions, and saves two thirds of each.
_NARROW_WINDOW, _WIDE_WINDOW, _WIDE_FROM_ENCRYPTIONS = 4, 12, 10_000


class _Half:
    """The work modulo one prime's square."""

    def __init__(self, prime: Prime, other: int) -> None:
        self.ring = ring = Ring(prime.value)
        n = prime.value * other
        self._generator, self._weights = prime.generator, ring.weights(n, n.bit_length())
        self._window, self._powers = _NARROW_WINDOW, self._table(_NARROW_WINDOW)
        coefficient = other**2 * int(gmpy2.invert(other**2 * ring.radix, ring.square))
        self.digit_weights = coefficient, coefficient * prime.value

    def widen(self) -> None:
        if self._window < _WIDE_WINDOW:
            self._window, self._powers = _WIDE_WINDOW, self._table(_WIDE_WINDOW)

    def encrypt(self, out: DeviceArray, plaintexts: DeviceArray, exponents: UInt64s) -> None:
        self.ring.enter(out, plaintexts, self._weights, plus_one=True)
        self.ring.multiply_powers(out, self._powers, device.send_words(exponents), self._window)

    def _table(self, window: int) -> DeviceArray:
        """Row (s << window) + d is the product of the generator's squares that d's bits pick."""
        ring, squares = self.ring, [gmpy2.mpz(self._generator)]
        steps = -(-ring.modulus.bit_length() // window)
        while len(squares) < steps * window:
            squares.append(squares[-1] ** 2 % ring.square)
        picks = np.arange(1 << window)[:, None] >> np.arange(window) & 1
        sources = (np.arange(steps)[:, None] * window + np.nonzero(picks)[1]).ravel().astype(np.int32)
        bounds = np.cumulative_sum(np.tile(picks.sum(axis=1), steps), include_initial=True)
        powers = ring.ones(steps << window)
        ring.multiply_runs(powers, ring.numbers([int(square) for square in squares]), sources, bounds)
        return powers


class CudaCipher:
    def __init__(self, key: PrivateKey) -> None:
        self._host = NativeCipher(key)
        self._halves = _Half(key.p, key.q.value), _Half(key.q, key.p.value)
        ring, public = self._halves[0].ring, key.public_key
        weights = [weight for half in self._halves for weight in half.digit_weights]
        self._combine = Combination(ring, weights, public.n**2)
        # Both halves; the plaintext, the exponents and the ciphertext.
        item_bytes = 2 * ring.number_bytes + public.bits // 2
        self.batch = min(device.threads_at_once(), device.items_that_fit(item_bytes))
        self._encryptions = 0
        # One batch is on the device at a time, while other threads draw exponents and convert.
        self._turn = threading.Lock()

    def prepare(self, encryptions: int) -> None:
        with self._turn:
            self._encryptions += encryptions
            if self._encryptions >= _WIDE_FROM_ENCRYPTIONS:
                for half in self._halves:
                    half.widen()

    def encrypt(self, plaintexts: UInt64s) -> UInt64s:
        count = len(plaintexts)
        exponents = [words.random_below(count, half.ring.modulus - 1) for half in self._halves]
        with self._turn:
            sent, parts = device.send_words(plaintexts), self._halves[0].ring.empty(2 * count)
            for start, half, drawn in zip((0, count), self._halves, exponents, strict=True):
                half.encrypt(parts[start : start + count], sent, drawn)
            return self._combine(parts)

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        return self._host.decrypt(ciphertexts)
