"""Secret-shared arrays, and all that a party can do to them without a message.

A `Shared` holds signed integers of `bits` bits. Its two shares add up modulo 2**(bits + 1): with that spare
bit, the shares' top bits tell whether their sum wraps, so that widening takes one OT and no comparison.
In the clear twin the one "share" is the value, and every result is checked against its width.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from secureboost.arrays import Bools, Float64s, UInt64s
from secureboost.crypto.mpc.words import LIMB, Integers, Shape, Words

ACTIVE = 0
MAX_BITS = 2 * LIMB - 1
# The widest integers whose shares fit one machine word.
WORD_BITS = LIMB - 1


class Role(enum.Enum):
    CLEAR = enum.auto()
    ACTIVE = enum.auto()
    PASSIVE = enum.auto()


class SharedArray:
    """`holder` is the passive party that has the second share, or None when they all have it."""

    __slots__ = ("holder", "role", "width", "words")
    # Makes NumPy leave `array + shared` to this class.
    __array_ufunc__ = None

    def __init__(self, words: Words, width: int, role: Role, holder: int | None) -> None:
        self.words, self.width, self.role, self.holder = words, width, role, holder

    @property
    def shape(self) -> Shape:
        return self.words.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("A program cannot branch on a secret. Use select, or open it.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"

    def rearrange(self, function: Callable[[UInt64s], Any]) -> Self:
        """Apply a NumPy function that moves, repeats or drops elements, or pads with zeros."""
        return type(self)(self.words.map(function), self.width, self.role, self.holder)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.words[index], self.width, self.role, self.holder)

    def reshape(self, *shape: int) -> Self:
        return self.rearrange(lambda limb: limb.reshape(shape))

    def transpose(self, *axes: int) -> Self:
        return self.rearrange(lambda limb: limb.transpose(*axes))

    def broadcast_to(self, shape: Shape) -> Self:
        return self.rearrange(lambda limb: np.broadcast_to(limb, shape))

    def take(self, indices: Any, axis: int) -> Self:
        return self.rearrange(lambda limb: limb.take(indices, axis))


class Bits(SharedArray):
    """Secret bits, whose shares are XORed."""

    __slots__ = ()

    def __xor__(self, other: "Bits | Bools | bool") -> "Bits":
        if isinstance(other, Bits):
            return Bits(Words(self.words.low ^ other.words.low), 1, self.role, joint_holder([self, other]))
        public = np.asarray(other, np.bool_) & (self.role is not Role.PASSIVE)
        return Bits(Words(self.words.low ^ public), 1, self.role, self.holder)

    def __invert__(self) -> "Bits":
        return self ^ True

    def __and__(self, public: Bools | bool) -> "Bits":
        return Bits(self.words.where(np.asarray(public, np.bool_)), 1, self.role, self.holder)


class Shared(SharedArray):
    """Secret signed integers. A sum is as wide as the narrower operand, and only the sum must fit."""

    __slots__ = ()

    @staticmethod
    def checked(words: Words, bits: int, role: Role, holder: int | None) -> "Shared":
        if not 1 <= bits <= MAX_BITS:
            raise ValueError(f"A shared integer has 1 to {MAX_BITS} bits, not {bits}.")
        if role is Role.CLEAR and not words.fits(bits):
            raise OverflowError(f"A shared value does not fit in {bits} bits.")
        return Shared(words.stored(bits + 1), bits + 1, role, holder)

    @staticmethod
    def public(values: Integers, bits: int, role: Role) -> "Shared":
        words = exact_words(values, bits)
        return Shared.checked(
            Words.zeros(words.shape, bits + 1) if role is Role.PASSIVE else words, bits, role, None
        )

    @property
    def bits(self) -> int:
        return self.width - 1

    def narrow(self, bits: int) -> "Shared":
        if bits > self.bits:
            raise ValueError("Widening a shared value takes a message. Use extend.")
        return self._result(self.words, bits)

    def __add__(self, other: "Shared | Integers") -> "Shared":
        return self._combine(other, Words.__add__)

    __radd__ = __add__

    def __sub__(self, other: "Shared | Integers") -> "Shared":
        return self._combine(other, Words.__sub__)

    def __rsub__(self, other: Integers) -> "Shared":
        return Shared.public(other, self.bits, self.role) - self

    def __neg__(self) -> "Shared":
        return self._result(-self.words, self.bits)

    def __mul__(self, public: Integers) -> "Shared":
        """Times public integers, at the same width."""
        if self.role is Role.CLEAR:
            check_estimate(self.words.floats() * np.asarray(public, np.float64), self.words.capacity)
        return self._result(self.words * Words.of(public, self.width), self.bits)

    __rmul__ = __mul__

    def __lshift__(self, shift: int) -> "Shared":
        """Times 2**shift, and `shift` bits wider."""
        return self._result(self.words.stored(self.width + shift) << shift, self.bits + shift)

    def sum(self, axis: int | Shape | None = None, keepdims: bool = False) -> "Shared":
        return self.total(lambda array: array.sum(axis, keepdims=keepdims))

    def cumsum(self, axis: int) -> "Shared":
        return self.total(lambda array: array.cumsum(axis))

    def total(self, function: Callable[[Any], Any]) -> "Shared":
        """Apply a NumPy function that only adds and subtracts elements, such as `np.add.reduceat`."""
        if self.role is Role.CLEAR and self.bits + self.size.bit_length() > self.words.capacity:
            check_estimate(function(self.words.floats()), self.words.capacity)
        return self._result(self.words.total(function), self.bits)

    def _result(self, words: Words, bits: int) -> "Shared":
        return Shared.checked(words, bits, self.role, self.holder)

    def _combine(self, other: "Shared | Integers", operation: Callable[[Words, Words], Words]) -> "Shared":
        if not isinstance(other, Shared):
            other = Shared.public(other, self.bits, self.role)
        width = max(self.width, other.width)
        words = operation(self.words.stored(width), other.words.stored(width))
        return Shared.checked(words, min(self.bits, other.bits), self.role, joint_holder([self, other]))


Array = TypeVar("Array", bound=SharedArray)


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    return _join(arrays, lambda limbs: np.concatenate(limbs, axis))


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return _join(arrays, lambda limbs: np.stack(limbs, axis))


def _join(arrays: Sequence[Array], function: Callable[[list[UInt64s]], UInt64s]) -> Array:
    first = arrays[0]
    if any(array.width != first.width for array in arrays):
        raise ValueError("Only arrays of one width can be joined. Narrow or extend them first.")
    words = Words.join([array.words for array in arrays], function)
    return type(first)(words, first.width, first.role, joint_holder(arrays))


def joint_holder(arrays: Sequence[SharedArray]) -> int | None:
    holders = {array.holder for array in arrays} - {None}
    if len(holders) > 1:
        raise ValueError("Values that different pairs hold cannot be combined. Make them common first.")
    return holders.pop() if holders else None


def exact_words(values: Integers, bits: int) -> Words:
    """Plain integers in the ring for `bits` bits, refused unless they fit."""
    array = np.asarray(values)
    if array.size and not -(1 << bits - 1) <= int(array.min()) <= int(array.max()) < 1 << bits - 1:
        raise OverflowError(f"A plain value does not fit in {bits} bits.")
    return Words.of(values, bits + 1)


def check_estimate(estimate: Float64s, capacity: int) -> None:
    """Catch in the clear twin a result so large that it could wrap around its limbs and seem to fit."""
    if np.size(estimate) and np.abs(estimate).max() > 1.5 * 2.0 ** (capacity - 2):
        raise OverflowError(f"A shared value does not fit in {capacity - 1} bits.")
