"""Secrets and noise from the operating system, and public polynomials from a seed."""

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import UInt8s, UInt64s
from secureboost.crypto.lattice.parameters import COINS, DEGREE
from secureboost.crypto.symmetric import BLOCK_BYTES, key_stream, random_bytes

Int8s = NDArray[np.int8]

# A byte below 3 * 81 stands for four uniform signs.
_CODES = 243
_SIGNS = (np.arange(_CODES)[:, None] // 3 ** np.arange(4) % 3 - 1).astype(np.int8).view(np.uint32).ravel()


def fresh_secrets(count: int) -> UInt8s:
    """Uniform ternary polynomials, packed four coefficients to a byte."""
    codes = random_bytes(count * DEGREE // 4)
    rejected = np.flatnonzero(codes >= _CODES)
    while len(rejected):
        codes[rejected] = random_bytes(len(rejected))
        rejected = rejected[codes[rejected] >= _CODES]
    return codes.reshape(count, DEGREE // 4)


def signs(secrets: UInt8s) -> Int8s:
    """The coefficients of packed secrets."""
    return _SIGNS.take(secrets).view(np.int8)


def fresh_noise(count: int) -> Int8s:
    """Polynomials with centred binomial coefficients."""
    coins = random_bytes(count * DEGREE * 8).view(np.uint64)
    coins >>= np.uint64(64 - COINS)
    noise: Int8s = np.bitwise_count(coins).view(np.int8) - np.int8(COINS // 2)
    return noise.reshape(count, DEGREE)


def public_blocks(seed: bytes, blocks: range) -> UInt64s:
    """Uniform polynomials by number: 0 is A0, and the rest are A. As in FrodoKEM, AES expands the seed."""
    counter = blocks.start * DEGREE * 8 // BLOCK_BYTES
    stream = key_stream(seed, counter.to_bytes(BLOCK_BYTES)).update(bytes(len(blocks) * DEGREE * 8))
    return np.frombuffer(stream, np.uint64).reshape(len(blocks), DEGREE)
