"""What the device runs, one thread a number or a stretch of factors.

Numbers have the shape (count, 2 * tiles, TILE). Integers are rows of 32-bit words from the least significant.
"""

from typing import Any

from numba import cuda, int64, uint32, uint64

from secureboost.arrays import Int32s, Int64s, UInt32s
from secureboost.crypto.paillier.cuda.tiles import (
    COLUMNS,
    LIMB,
    MASK,
    NUMBER,
    TILE,
    accumulate,
    advance,
    cancel,
    clear,
    copy,
    emit,
    multiply,
    routine,
)


def kernel(function: Any) -> Any:
    return cuda.jit(function)


@routine
def _bits(integer: UInt32s, start: int, width: int) -> Any:
    """Up to 32 bits from `start`. Past the end they are zero."""
    word, pair = start >> 5, uint64(0)
    for half in range(2):
        if word + half < len(integer):
            pair |= uint64(integer[word + half]) << uint64(32 * half)
    return int64(pair >> uint64(start & 31)) & (1 << width) - 1


@kernel
def fill(numbers: UInt32s, value: UInt32s) -> None:
    thread = cuda.grid(1)
    if thread < len(numbers):
        copy(numbers[thread], value, len(value))


@kernel
def add_multiples(totals: UInt32s, integers: UInt32s, weights: UInt32s, ring: UInt32s) -> None:
    """totals[t] += the sum of integers[t]'s i-th base-R digit * weights[i] / R."""
    thread, tiles = cuda.grid(1), ring.shape[1]
    if thread >= len(totals):
        return
    value, weight = cuda.local.array(NUMBER, uint32), cuda.local.array(NUMBER, uint32)
    quotients = cuda.local.array(NUMBER, uint32)
    for piece in range(len(weights)):
        for tile in range(tiles):
            for i in range(TILE):
                value[tile, i] = _bits(integers[thread], ((piece * tiles + tile) * TILE + i) * LIMB, LIMB)
                value[tiles + tile, i] = 0
        copy(weight, weights[piece], 2 * tiles)
        multiply(value, weight, ring, quotients)
        limbs = 0
        for tile in range(2 * tiles):
            for i in range(TILE):
                limbs = (limbs >> LIMB) + int64(totals[thread, tile, i]) + int64(value[tile, i])
                totals[thread, tile, i] = limbs & MASK


@kernel
def multiply_stretches(
    totals: UInt32s,
    leftovers: UInt32s,
    table: UInt32s,
    sources: Int32s,
    bounds: Int64s,
    cuts: Int64s,
    first_runs: Int64s,
    ring: UInt32s,
) -> None:
    """Thread t multiplies each of table[sources[cuts[t] : cuts[t + 1]]] into the total of its run.

    Only the thread in whose stretch a run begins may write that total. A later one uses leftovers[t].
    """
    thread, tiles = cuda.grid(1), 2 * ring.shape[1]
    if thread >= len(first_runs):
        return
    total, factor = cuda.local.array(NUMBER, uint32), cuda.local.array(NUMBER, uint32)
    quotients = cuda.local.array(NUMBER, uint32)
    run = first_runs[thread]
    target = leftovers[thread] if bounds[run] < cuts[thread] else totals[run]
    copy(total, target, tiles)
    for position in range(cuts[thread], cuts[thread + 1]):
        if position == bounds[run + 1]:
            copy(target, total, tiles)
            while position == bounds[run + 1]:
                run += 1
            target = totals[run]
            copy(total, target, tiles)
        copy(factor, table[sources[position]], tiles)
        multiply(total, factor, ring, quotients)
    copy(target, total, tiles)


@kernel
def multiply_powers(totals: UInt32s, powers: UInt32s, exponents: UInt32s, window: int, ring: UInt32s) -> None:
    """totals[t] *= g^exponents[t], where powers[(s << window) + d] is g^(d << s*window)."""
    thread, tiles = cuda.grid(1), 2 * ring.shape[1]
    if thread >= len(totals):
        return
    total, factor = cuda.local.array(NUMBER, uint32), cuda.local.array(NUMBER, uint32)
    quotients = cuda.local.array(NUMBER, uint32)
    copy(total, totals[thread], tiles)
    for step in range(len(powers) >> window):
        copy(factor, powers[(step << window) + _bits(exponents[thread], step * window, window)], tiles)
        multiply(total, factor, ring, quotients)
    copy(totals[thread], total, tiles)


@kernel
def combine(out: UInt32s, parts: UInt32s, weights: UInt32s, modulus: UInt32s) -> None:
    """out[t] = the sum of t's digits, each times its weight, over R, modulo M. It is fully reduced.

    `parts` is one batch of numbers after another. `modulus` has two rows: M and -1/M mod 2^LIMB.
    """
    thread, tiles, length = cuda.grid(1), parts.shape[1] // 2, modulus.shape[1]
    if thread >= len(out):
        return
    result, quotients = cuda.local.array(NUMBER, uint32), cuda.local.array(NUMBER, uint32)
    columns = cuda.local.array(COLUMNS, uint64)
    clear(columns)
    for k in range(length + tiles):
        for i in range(max(0, k - length + 1), min(k + 1, tiles)):
            for digit in range(len(weights)):
                number = parts[(digit >> 1) * len(out) + thread]
                accumulate(columns, number[(digit & 1) * tiles + i], weights[digit, k - i])
            if i < k:
                accumulate(columns, quotients[i], modulus[0, k - i])
        if k < tiles:
            cancel(columns, quotients[k], modulus[0, 0], modulus[1, 0, 0])
        else:
            emit(columns, result[k - tiles])
        advance(columns)
    _write_reduced(out[thread], result, modulus[0])


@routine
def _write_reduced(integer: UInt32s, value: UInt32s, modulus: UInt32s) -> None:
    """Write a value below 2M, less M if it is at least M."""
    borrow = 0
    for tile in range(len(modulus)):
        for i in range(TILE):
            borrow = int64(value[tile, i]) - int64(modulus[tile, i]) + borrow >> LIMB
    wanted, limb, pending, filled, word = ~borrow, 0, 0, 0, 0
    for tile in range(len(modulus)):
        for i in range(TILE):
            limb = int64(value[tile, i]) - (int64(modulus[tile, i]) & wanted) + (limb >> LIMB)
            pending, filled = pending | (limb & MASK) << filled, filled + LIMB
            if filled >= 32:
                if word < len(integer):
                    integer[word] = pending & 0xFFFFFFFF
                pending, filled, word = pending >> 32, filled - 32, word + 1
