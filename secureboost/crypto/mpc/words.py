"""Arrays of integers modulo 2**64 or 2**128, in two's complement.

A ring of `width` bits lives in the smaller of the two that holds it. The bits above `width` mean nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import Bools, Float64s, UInt8s, UInt64s
from secureboost.compiled import compiled

Shape = tuple[int, ...]
# Integers of any size. An array of objects holds Python's.
Integers = int | np.integer[Any] | NDArray[Any]

LIMB = 64
_FULL = (1 << LIMB) - 1


class Words:
    __slots__ = ("high", "low")

    def __init__(self, low: Any, high: Any = None) -> None:
        self.low: UInt64s = np.asarray(low)
        self.high: UInt64s | None = None if high is None else np.asarray(high)

    @staticmethod
    def of(values: Integers, width: int) -> "Words":
        if isinstance(values, int):
            return Words(
                np.uint64(values & _FULL), np.uint64(values >> LIMB & _FULL) if width > LIMB else None
            )
        array = np.asarray(values)
        if array.dtype == object:
            low = np.asarray(array & _FULL, np.uint64)
            return Words(low, np.asarray(array >> LIMB & _FULL, np.uint64) if width > LIMB else None)
        if array.dtype.kind not in "biu":
            raise TypeError("Only integers can be shared. Scale and round the values first.")
        low = array.astype(np.uint64)
        if array.dtype.kind == "u" and width > LIMB:
            return Words(low, np.zeros_like(low))
        return Words(low).stored(width)

    @staticmethod
    def zeros(shape: Shape, width: int) -> "Words":
        return Words(np.zeros(shape, np.uint64), np.zeros(shape, np.uint64) if width > LIMB else None)

    @staticmethod
    def join(parts: Sequence["Words"], function: Callable[[list[UInt64s]], UInt64s]) -> "Words":
        highs = [part.high for part in parts if part.high is not None]
        return Words(function([part.low for part in parts]), function(highs) if highs else None)

    @property
    def shape(self) -> Shape:
        return self.low.shape

    @property
    def capacity(self) -> int:
        return LIMB if self.high is None else 2 * LIMB

    def map(self, function: Callable[[UInt64s], Any]) -> "Words":
        """Apply to each limb a function that only moves elements."""
        return Words(function(self.low), None if self.high is None else function(self.high))

    def __getitem__(self, index: Any) -> "Words":
        return Words(self.low[index], None if self.high is None else self.high[index])

    def reshape(self, *shape: int) -> "Words":
        return Words(self.low.reshape(shape), None if self.high is None else self.high.reshape(shape))

    def broadcast_to(self, shape: Shape) -> "Words":
        return self if shape == self.shape else self.map(lambda limb: np.broadcast_to(limb, shape))

    def limbs(self) -> UInt64s:
        """A new array (limbs, ...)."""
        return np.array([self.low] if self.high is None else [self.low, self.high])

    def lines(self) -> UInt64s:
        """A new array (elements, limbs)."""
        return np.ascontiguousarray(self.limbs().reshape(self.capacity // LIMB, self.low.size).T)

    def digits(self, count: int) -> UInt8s:
        """The low `count` bits, as (elements, count)."""
        return np.unpackbits(self.lines().view(np.uint8), axis=1, count=count, bitorder="little")

    def stored(self, width: int) -> "Words":
        """The same signed integers in the limbs that a ring of `width` bits takes."""
        if width <= LIMB:
            return self if self.high is None else Words(self.low)
        return Words(self.low, _shift_signed(self.low, LIMB - 1)) if self.high is None else self

    def signed(self, width: int) -> "Words":
        """The low `width` bits, read as a signed integer."""
        if width <= LIMB:
            return Words(_shift_signed(self.low << (LIMB - width), LIMB - width)).stored(self.capacity)
        assert self.high is not None
        return Words(self.low, _shift_signed(self.high << (2 * LIMB - width), 2 * LIMB - width))

    def bit(self, position: int) -> Bools:
        limb = self.low if position < LIMB else self.high
        assert limb is not None
        return np.asarray(limb & np.uint64(1 << position % LIMB) != 0)

    def where(self, condition: Bools) -> "Words":
        """Zero wherever the condition fails."""
        return self.map(lambda limb: limb * condition)

    def __add__(self, other: "Words") -> "Words":
        low = np.add(self.low, other.low)
        if self.high is None or other.high is None:
            return Words(low)
        return Words(low, np.add(np.add(self.high, other.high), low < self.low))

    def __sub__(self, other: "Words") -> "Words":
        low = np.subtract(self.low, other.low)
        if self.high is None or other.high is None:
            return Words(low)
        return Words(low, np.subtract(np.subtract(self.high, other.high), self.low < other.low))

    def __neg__(self) -> "Words":
        return Words.zeros((), self.capacity) - self

    def __mul__(self, other: "Words") -> "Words":
        low = np.multiply(self.low, other.low)
        if self.high is None or other.high is None:
            return Words(low)
        first, second = (np.broadcast_to(words.low, low.shape).flatten() for words in (self, other))
        cross = np.add(np.multiply(self.low, other.high), np.multiply(self.high, other.low))
        return Words(low, np.add(cross, _product_highs(first, second).reshape(low.shape)))

    def __lshift__(self, shift: int) -> "Words":
        # NumPy shifts by 64 or more to zero.
        if self.high is None:
            return Words(self.low << shift)
        if shift >= LIMB:
            return Words(np.zeros_like(self.low), self.low << (shift - LIMB))
        return Words(self.low << shift, self.high << shift | self.low >> (LIMB - shift))

    def __rshift__(self, shift: int) -> "Words":
        """Signed, so it rounds down."""
        if self.high is None:
            return Words(_shift_signed(self.low, shift))
        high = _shift_signed(self.high, shift)
        if shift >= LIMB:
            return Words(_shift_signed(self.high, shift - LIMB), high)
        return Words(self.low >> shift | self.high << (LIMB - shift), high)

    def total(self, function: Callable[[UInt64s], Any]) -> "Words":
        """Apply a function that adds and subtracts fewer than 2**31 elements, such as a sum along an axis."""
        if self.high is None:
            return Words(function(self.low))
        halves: list[Any] = [self.low << 32 >> 32, self.low >> 32]
        lower, middle = (Words(function(half)).stored(2 * LIMB) for half in halves)
        return lower + (middle << 32) + (Words(function(self.high)).stored(2 * LIMB) << LIMB)

    def fits(self, bits: int) -> bool:
        """Whether every element is a signed integer of `bits` bits."""
        if not self.low.size:
            return True
        if self.high is not None and bits <= LIMB:
            return np.array_equal(self.high, _shift_signed(self.low, LIMB - 1)) and Words(self.low).fits(bits)
        top, limit = (self.low, bits) if self.high is None else (self.high, bits - LIMB)
        values = top.view(np.int64)
        return -(1 << limit - 1) <= int(values.min()) and int(values.max()) < 1 << limit - 1

    def floats(self) -> Float64s:
        low = self.low.view(np.int64)
        if self.high is None:
            return low.astype(np.float64)
        return np.asarray(np.add(self.high.view(np.int64), low < 0) * 2.0**LIMB + low)

    def integers(self) -> NDArray[Any]:
        """Signed: 64-bit integers from one limb, and Python's from two."""
        if self.high is None:
            return self.low.astype(np.int64)
        return np.asarray(self.high.view(np.int64).astype(object) << LIMB | self.low.astype(object), object)


def _shift_signed(limb: Any, shift: int) -> UInt64s:
    return np.asarray(np.asarray(limb).view(np.int64) >> shift).view(np.uint64)


@compiled
def _product_highs(first: UInt64s, second: UInt64s) -> UInt64s:
    """The upper 64 bits of each 128-bit product."""
    highs = np.empty(len(first), np.uint64)
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    for i in range(len(first)):
        a, b, c, d = first[i] >> half, first[i] & mask, second[i] >> half, second[i] & mask
        middle = a * d + (b * d >> half)
        highs[i] = a * c + (middle >> half) + (b * c + (middle & mask) >> half)
    return highs
