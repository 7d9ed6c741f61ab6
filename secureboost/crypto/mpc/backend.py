"""What `Arithmetic` asks of real parties and of the clear twin.

Arguments are this party's shares, flat unless a shape is given, in rings of `width` bits. Every value fits
in one bit less than its ring, and a result is wanted in a ring of `to` bits. Secret bits have width 1.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from secureboost.arrays import Bools, Int64s, UInt64s
from secureboost.crypto.mpc.shared import Role
from secureboost.crypto.mpc.words import Words

# Multiplies by fixed private bits: the (n, k) values under the active party's bits, then those under the
# passive party's, and their width.
PrivateMask = Callable[[Words, Words, int], tuple[Words, Words]]


class Primitives(Protocol):
    """The work of one pair: the active party and one passive party."""

    def extend(self, x: Words, width: int, to: int) -> Words: ...

    def multiply(self, x: Words, width: int, y: Words, to: int) -> Words:
        """`x` (n,) times `y` (n, k), which is in the result's ring already."""

    def square(self, x: Words, width: int, to: int) -> Words: ...

    def multiply_private(self, by_active: bool, x: Words, bits: int, y: Words, to: int) -> Words:
        """As `multiply`, where `x` is one party's plain integers of `bits` bits, and zeros at the other."""

    def truncate(self, x: Words, shift: int, to: int) -> Words: ...

    def round_noisy(self, x: Words, shift: int, to: int) -> Words:
        """As `truncate`, where bit `shift - 1` of every value is clear."""

    def top_bit(self, x: Words, width: int) -> Bools:
        """Needs no spare bit."""

    def sign(self, x: Words, width: int) -> tuple[Bools, Bools]:
        """Whether `x` is negative and whether it is zero, where its size is below 2**(width - 1)."""

    def to_bits(self, x: Words, count: int) -> Bools:
        """The low bits, as (n, count)."""

    def both(self, first: Bools, second: Bools) -> Bools: ...

    def to_integer(self, bits: Bools, to: int) -> Words: ...

    def mask(self, bits: Bools, values: Sequence[Words], widths: Sequence[int]) -> list[Words]:
        """Secret `bits` (n,) times each of `values` (n, k)."""

    def private_mask(self, active_bits: Bools, passive_bits: Bools) -> PrivateMask:
        """Each party passes zeros for the other's bits."""

    def lookup(self, index: UInt64s, tables: Sequence[Words], widths: Sequence[int]) -> list[Words]: ...

    def one_hot(self, index: UInt64s, size: int) -> Bools:
        """As (n, size)."""


class Parties(Protocol):
    """The work that takes every party."""

    @property
    def count(self) -> int: ...

    @property
    def role(self) -> Role: ...

    def plays(self, party: int) -> bool: ...

    def pair(self, peer: int) -> Primitives: ...

    def reshare(self, x: Words, width: int, holder: int) -> Words:
        """Shares whose second is common to all the passive parties."""

    def open(self, x: Words, width: int, holder: int | None, recipient: int | None) -> Words | None: ...

    def store(self, x: Words, width: int) -> Words:
        """From a common second share to one share for each party."""

    def restore(self, x: Words, width: int) -> Words: ...


def prefix_steps(count: int) -> Iterator[tuple[Int64s, Int64s]]:
    """Sklansky's network: in each step, some places and the earlier place that each is combined with."""
    places = np.arange(count)
    for level in range(max(0, count - 1).bit_length()):
        later = places[places >> level & 1 == 1]
        yield later, (later >> level << level) - 1
