"""Exact products modulo X^4096 + 1 and 2^64, of a uniform polynomial and a small one, by SciPy's FFT.

Coefficients j and j + 2048 make one complex number, and a twist turns the negacyclic product into a cyclic
one of half the length (Crandall and Fagin's right-angle convolution, 1994). Percival's bound on the rounding
(Mathematics of Computation 72, 2003) stays below a half for every input; the tests work it out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from secureboost.arrays import Float64s, Int64s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.lattice.parameters import DEGREE
from secureboost.crypto.lattice.sampling import Int8s

Spectra = NDArray[np.complex128]

HALF = DEGREE // 2
TWIST = np.exp(1j * np.pi * np.arange(HALF) / DEGREE)
# Adding this to a float of size below 2^51 rounds it, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = np.float64(_ROUNDER).view(np.uint64)


def spectra(small: Int8s) -> Spectra:
    """Of polynomials, one a row."""
    twisted = np.empty((len(small), HALF), np.complex128)
    _twist(twisted.view(np.float64), small, TWIST.view(np.float64))
    return _transform(fft.fft, twisted)


def split_limb(words: UInt64s, bits: int) -> tuple[Int64s, UInt64s]:
    """A limb from -2^(bits - 1) to 2^(bits - 1), and the rest: `words = limb + (rest << bits)`."""
    limb = (words << np.uint64(64 - bits)).view(np.int64) >> (64 - bits)
    return limb, (words - limb.view(np.uint64)) >> np.uint64(bits)


def limb_spectra(words: UInt64s, bits: int) -> Spectra:
    """(polynomials, limbs, HALF)."""
    folded = np.empty((len(words), -(-64 // bits), HALF), np.complex128)
    for index in range(folded.shape[1]):
        limb, words = split_limb(words, bits)
        folded[:, index].real, folded[:, index].imag = limb[:, :HALF], limb[:, HALF:]
    folded *= TWIST
    return _transform(fft.fft, folded)


def add_products(words: UInt64s, small: Spectra, limbs: Spectra, bits: int) -> None:
    """`words += small @ limbs.T`, for matrices of polynomials: (m, n), (m, terms) and (n, terms)."""
    products = np.zeros((len(small), len(limbs), *limbs.shape[2:]), np.complex128)
    _multiply(products.view(np.float64), small.view(np.float64), limbs.view(np.float64))
    values = _transform(fft.ifft, products).view(np.float64).reshape(-1, limbs.shape[2], DEGREE)
    _add_rounded(words.reshape(-1, DEGREE, copy=False), values, TWIST.view(np.float64), bits)


def inner_products(words: UInt64s, rows: Int64s, ternary: Int8s) -> UInt64s:
    """`words[rows] @ ternary.T` modulo 2^64, without a copy of the rows, which must exist."""
    products = np.empty((len(rows), len(ternary)), np.uint64)
    _inner_products(products, words, rows, ternary)
    return products


def _transform(function: Any, values: Spectra) -> Spectra:
    result: Spectra = function(values, overwrite_x=True)
    return result


# The kernels take complex numbers as pairs of floats, which compile sooner and to vector instructions.


@compiled
def _twist(twisted: Float64s, small: Int8s, twist: Float64s) -> None:
    for i in range(len(small)):
        for j in range(HALF):
            real, imag = np.float64(small[i, j]), np.float64(small[i, j + HALF])
            twisted[i, 2 * j] = real * twist[2 * j] - imag * twist[2 * j + 1]
            twisted[i, 2 * j + 1] = real * twist[2 * j + 1] + imag * twist[2 * j]


@compiled
def _multiply(products: Float64s, small: Float64s, limbs: Float64s) -> None:
    for n in range(len(limbs)):
        for term in range(limbs.shape[1]):
            for m in range(len(small)):
                for limb in range(limbs.shape[2]):
                    total, x, y = products[m, n, limb], small[m, term], limbs[n, term, limb]
                    for j in range(HALF):
                        a, b, c, d = x[2 * j], x[2 * j + 1], y[2 * j], y[2 * j + 1]
                        total[2 * j] += a * c - b * d
                        total[2 * j + 1] += a * d + b * c


@compiled
def _add_rounded(words: UInt64s, values: Float64s, twist: Float64s, bits: int) -> None:
    for i in range(len(words)):
        for limb in range(values.shape[1]):
            word, value, shift = words[i], values[i, limb], np.uint64(limb * bits)
            for j in range(HALF):
                a, b, c, d = value[2 * j], value[2 * j + 1], twist[2 * j], twist[2 * j + 1]
                real, imag = np.float64(a * c + b * d + _ROUNDER), np.float64(b * c - a * d + _ROUNDER)
                word[j] += (real.view(np.uint64) - _ROUNDER_BITS) << shift
                word[j + HALF] += (imag.view(np.uint64) - _ROUNDER_BITS) << shift


@compiled
def _inner_products(products: UInt64s, words: UInt64s, rows: Int64s, ternary: Int8s) -> None:
    """Four rows at a time, by masks, since AVX2 has no product of words. -w is (w ^ ones) - ones."""
    last = len(rows) - 1
    for first in range(0, len(rows), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        w, x, y, z = words[rows[first]], words[rows[second]], words[rows[third]], words[rows[fourth]]
        for n in range(len(ternary)):
            a = b = c = d = negatives = np.uint64(0)
            for j in range(DEGREE):
                sign = np.int64(ternary[n, j])
                negative, nonzero = np.uint64(sign >> 1), np.uint64(-(sign & 1))
                a += (w[j] ^ negative) & nonzero
                b += (x[j] ^ negative) & nonzero
                c += (y[j] ^ negative) & nonzero
                d += (z[j] ^ negative) & nonzero
                negatives -= negative
            products[first, n], products[second, n] = a + negatives, b + negatives
            products[third, n], products[fourth, n] = c + negatives, d + negatives
