"""Fixed-point helpers on shares. All of them are exact integer arithmetic, so the twin gives the same."""

import numpy as np

from secureboost.arrays import Float64s, Int64s
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Bits, Shared, highest_bit, stack
from secureboost.crypto.mpc.words import Integers
from secureboost.errors import ProtocolError
from secureboost.sealed.widths import FRACTION

# An opened metric or gain keeps this many leading bits, which is about four digits.
OPENED_BITS = 14
_CONSTANT_FRACTION = 30


def fixed(values: Float64s | float, fraction: int = FRACTION) -> Int64s:
    return np.asarray(np.rint(np.ldexp(values, fraction)), np.int64)


def private(mpc: Arithmetic, values: Integers, bits: int) -> Shared:
    """An input of the active party. The others pass a blank of the same shape."""
    return mpc.input(ACTIVE, values, np.shape(values), bits)


def times_private(mpc: Arithmetic, x: Shared, values: Integers, value_bits: int, bits: int) -> Shared:
    return mpc.multiply_private(x, ACTIVE, values, np.shape(values), value_bits, bits)


def rounded(mpc: Arithmetic, x: Shared, shift: int) -> Shared:
    """`x / 2**shift`, to the nearest integer."""
    return mpc.truncate(x + (1 << shift - 1), shift)


def scaled(mpc: Arithmetic, x: Shared, factor: float) -> Shared:
    """`x` times a public number between -1 and 1."""
    if factor in (-1, 0, 1):
        return x * int(factor)
    wide = mpc.extend(x, x.bits + _CONSTANT_FRACTION)
    return rounded(mpc, wide * fixed(factor, _CONSTANT_FRACTION), _CONSTANT_FRACTION)


def clamp(mpc: Arithmetic, x: Shared, low: Shared | int, high: Shared | int) -> Shared:
    """`x` within the bounds. Its distance from each must fit its width."""
    room = stack([x - low, -x + high])
    excess = mpc.select(mpc.is_negative(room), room)
    return x - excess[0] + excess[1]


def saturate(mpc: Arithmetic, x: Shared, bits: int) -> tuple[Shared, Bits]:
    """`x` clamped from 0 to `2**bits - 1`, for half the cost of `clamp`, and where it lay beyond that."""
    below, inside = mpc.compare(mpc.truncate(x, bits), 0)
    beyond = ~(below ^ inside)
    return mpc.select(inside, x).narrow(bits + 1) + mpc.to_integer(beyond, bits + 1) * (
        (1 << bits) - 1
    ), beyond


def absolute(mpc: Arithmetic, x: Shared) -> tuple[Shared, Bits]:
    """`|x|`, and whether `x` is negative."""
    negative = mpc.is_negative(x)
    return mpc.select(negative, -x, x), negative


def normalise(mpc: Arithmetic, x: Shared) -> tuple[Shared, Shared, Shared]:
    """Shift a positive `x` left until it fills its width. Return that, 2**shift and the shift."""
    shifts = np.arange(x.bits - 1)[::-1]
    highest = mpc.to_integer(highest_bit(mpc, x), x.bits)
    power = (highest * (1 << shifts.astype(object))).sum(-1)
    return mpc.multiply(x, power, x.bits), power, (highest * shifts).sum(-1)


def octaves(mpc: Arithmetic, x: Shared) -> Shared:
    """`e + f` in fixed point, where the positive integer `x` is `2**e * (1 + f)`.

    Even steps of this follow a function over many orders of magnitude. `x` needs over FRACTION + 2 bits.
    """
    mantissa, _, shift = normalise(mpc, x)
    bits = FRACTION + 8
    fraction = mpc.extend(mpc.truncate(mantissa, x.bits - 2 - FRACTION), bits)
    return ((x.bits - 3 - shift).narrow(8) << FRACTION) + fraction


def open_rounded(mpc: Arithmetic, x: Shared, purpose: str) -> Float64s | None:
    """Open to the active party the sign, the size and the leading bits of `x`, and none of its others."""
    size, negative = absolute(mpc, x)
    mantissa, _, shift = normalise(mpc, (size << 1) + 1)
    dropped = x.bits - OPENED_BITS
    parts = [mpc.to_integer(negative, OPENED_BITS + 1), mpc.truncate(mantissa, dropped), shift]
    opened = mpc.open(stack([part.narrow(OPENED_BITS + 1) for part in parts]), ACTIVE, purpose)
    if opened is None:
        return None
    signs, leading, shifts = opened
    if ((shifts < 0) | (shifts > mantissa.bits)).any():
        raise ProtocolError("An opened number is out of range.")
    return np.asarray(np.where(signs, -1, 1) * np.floor(np.ldexp(leading + 0.5, dropped - 1 - shifts)))
