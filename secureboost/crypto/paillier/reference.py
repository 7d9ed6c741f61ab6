"""The `phe` engine: python-paillier, which is slow and independent of the kernels."""

from collections.abc import Sequence

import numpy as np
import phe

from secureboost.arrays import Int32s, Int64s, UInt64s
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.engine import Ciphertexts
from secureboost.crypto.paillier.private import PrivateKey
from secureboost.crypto.paillier.public import PublicKey


class PheCipher:
    batch = 512

    def __init__(self, key: PrivateKey) -> None:
        self._bits = key.public_key.bits
        self._public = phe.PaillierPublicKey(key.public_key.n)
        self._private = phe.PaillierPrivateKey(self._public, key.p.value, key.q.value)

    def prepare(self, encryptions: int) -> None:
        """There are no tables to size."""

    def encrypt(self, plaintexts: UInt64s) -> UInt64s:
        return words.from_ints(map(self._public.raw_encrypt, words.to_ints(plaintexts)), 2 * self._bits)

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s:
        return words.from_ints(map(self._private.raw_decrypt, words.to_ints(ciphertexts)), self._bits)


class PheEvaluator:
    batch = 4096
    is_parallel = False

    def __init__(self, key: PublicKey) -> None:
        self._bits = key.bits
        self._public = phe.PaillierPublicKey(key.n)

    def load(self, ciphertexts: UInt64s) -> Ciphertexts:
        return np.array([phe.EncryptedNumber(self._public, c) for c in words.to_ints(ciphertexts)], object)

    def store(self, ciphertexts: Ciphertexts) -> UInt64s:
        return words.from_ints((each.ciphertext(be_secure=False) for each in ciphertexts), 2 * self._bits)

    def join(self, parts: Sequence[Ciphertexts]) -> Ciphertexts:
        return np.concatenate(parts)

    def zeros(self, count: int) -> Ciphertexts:
        return np.full(count, phe.EncryptedNumber(self._public, 1), object)

    def add_runs(self, totals: Ciphertexts, values: Ciphertexts, sources: Int32s, bounds: Int64s) -> None:
        for run in range(len(totals)):
            totals[run] = sum(values[sources[bounds[run] : bounds[run + 1]]], totals[run])

    def pack(self, terms: Ciphertexts, spacing: int, masks: UInt64s) -> UInt64s:
        shift = phe.EncodedNumber(self._public, 1 << spacing, exponent=0)
        replies = []
        for group, mask in zip(terms.reshape(len(masks), -1), words.to_ints(masks), strict=True):
            total = group[-1]
            for term in group[-2::-1]:
                total = total * shift + term
            # `raw_encrypt` brings the uniform r^n.
            total += phe.EncryptedNumber(self._public, self._public.raw_encrypt(mask))
            replies.append(total)
        return self.store(np.array(replies, object))
