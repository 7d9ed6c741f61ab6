"""Encryption and decryption modulo p^2 and q^2, joined by the Chinese remainder theorem.

Modulo p^2 the textbook r^n is uniform in a cyclic group of order p - 1. So is a generator's power to an
exponent drawn uniformly below p - 1, and a table of the generator's powers gives that with no squaring
(Brickell, Gordon, McCurley and Wilson, Eurocrypt 1992). The tables are as secret as the key.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import gmpy2
import numpy as np

from secureboost.arrays import UInt64s
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.native.ring import Combination, Ring, aligned, inverse, secret_windows
from secureboost.crypto.paillier.private import Prime, PrivateKey

# A wider window saves products and costs memory and time to build, so it follows the run's length.
_WINDOW_FROM_ENCRYPTIONS = {0: 8, 20_000: 10, 200_000: 12}
_MOST_TABLE_BYTES = 128 << 20


class _PowerTable:
    """Row d*steps + s holds generator^(d << s*window)."""

    def __init__(self, ring: Ring, generator: int, window: int) -> None:
        self.window, self._ring = window, ring
        bits = ring.modulus.bit_length()
        self._steps = steps = -(-bits // window)
        squares, square = [gmpy2.mpz(generator)], gmpy2.mpz(ring.square)
        while len(squares) < steps * window:
            squares.append(squares[-1] ** 2 % square)
        bases = ring.enter(words.from_ints(squares, 2 * bits), ring.weights(1, 2 * bits))
        self._rows = aligned(steps << window, ring.row_limbs)
        self._rows[:steps] = ring.ones(steps)
        for bit in range(window):
            known = steps << bit
            new = self._rows[known : 2 * known]
            new[:] = self._rows[:known]
            sources = np.arange(known, dtype=np.int32) % steps * window + bit
            ring.multiply_runs(new, bases, sources, np.arange(known + 1))

    def multiply(self, totals: UInt64s, exponents: UInt64s) -> None:
        """totals[i] *= generator^exponents[i]."""
        steps = np.arange(self._steps, dtype=np.int32)
        windows = words.bit_fields(exponents, 64, np.arange(self._steps) * self.window, self.window)
        sources = windows.astype(np.int32) * self._steps + steps
        self._ring.multiply_runs(totals, self._rows, sources.ravel(), np.arange(len(totals) + 1) * len(steps))


class _Half:
    """The work modulo one prime's square."""

    def __init__(self, prime: Prime, other: int) -> None:
        p, n = prime.value, prime.value * other
        self.ring = ring = Ring(p)
        self._generator = prime.generator
        self._table = _PowerTable(ring, prime.generator, _WINDOW_FROM_ENCRYPTIONS[0])
        self._plaintext_weights = ring.weights(n, n.bit_length())
        self._ciphertext_weights = ring.weights(1, 2 * n.bit_length())
        self._order = secret_windows(p - 1)
        coefficient = other**2 * inverse(other**2 * ring.radix, ring.square)
        self.encrypted_weights = coefficient, coefficient * p
        # c^(p-1) = 1 - m*other*p modulo p^2, so the high digit is -m*other.
        self.decrypted_weights = 0, other * inverse(-(other**2), p)

    def widen(self, window: int) -> None:
        row_bytes, bits = 8 * self.ring.row_limbs, self.ring.modulus.bit_length()
        while row_bytes * (bits // window << window) > _MOST_TABLE_BYTES:
            window -= 1
        if window > self._table.window:
            self._table = _PowerTable(self.ring, self._generator, window)

    def encrypt(self, plaintexts: UInt64s) -> UInt64s:
        totals = self.ring.enter(plaintexts, self._plaintext_weights, plus_one=True)
        self._table.multiply(totals, words.random_below(len(totals), self.ring.modulus - 1))
        return totals

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        values = self.ring.enter(ciphertexts, self._ciphertext_weights)
        self.ring.secret_power(values, self._order)
        return values


class NativeCipher:
    batch = 512

    def __init__(self, key: PrivateKey) -> None:
        self._halves = _Half(key.p, key.q.value), _Half(key.q, key.p.value)
        ring, n = self._halves[0].ring, key.public_key.n
        self._ciphertexts = Combination(ring, [half.encrypted_weights for half in self._halves], n * n)
        self._plaintexts = Combination(ring, [half.decrypted_weights for half in self._halves], n)
        self._encryptions, self._window = 0, _WINDOW_FROM_ENCRYPTIONS[0]
        self._widening = threading.Lock()

    def prepare(self, encryptions: int) -> None:
        with self._widening:
            self._encryptions += encryptions
            window = max(w for least, w in _WINDOW_FROM_ENCRYPTIONS.items() if least <= self._encryptions)
            if window > self._window:
                self._window = window
                with ThreadPoolExecutor(len(self._halves)) as pool:
                    list(pool.map(lambda half: half.widen(window), self._halves))

    def encrypt(self, plaintexts: UInt64s) -> UInt64s:
        return self._ciphertexts([half.encrypt(plaintexts) for half in self._halves])

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        return self._plaintexts([half.decrypt(ciphertexts) for half in self._halves])
