"""The batch arithmetic that an engine supplies. Layout, packing, masking and threads are built on top.

Integers go in and out as `words`. Every method may be called from several threads at once.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from secureboost.arrays import Int32s, Int64s, UInt64s

# Ciphertexts in an engine's own form, one for each index of the first axis.
Ciphertexts = NDArray[Any]


class Cipher(Protocol):
    """What needs the private key."""

    # How many plaintexts `encrypt` is best given at once.
    batch: int

    def prepare(self, encryptions: int) -> None:
        """Get ready for this many more encryptions, as by building larger tables."""

    def encrypt(self, plaintexts: UInt64s) -> UInt64s: ...

    def decrypt(self, ciphertexts: UInt64s) -> UInt64s: ...


class Evaluator(Protocol):
    """What needs the public key alone."""

    # How many ciphertexts are best loaded and summed at once.
    batch: int
    # Whether one call of `add_runs` uses the whole device, so that dividing it among threads would only harm.
    is_parallel: bool

    def load(self, ciphertexts: UInt64s) -> Ciphertexts: ...

    def store(self, ciphertexts: Ciphertexts) -> UInt64s:
        """Undo `load`. Nothing is re-randomised, so the result must stay within the party."""

    def join(self, parts: Sequence[Ciphertexts]) -> Ciphertexts: ...

    def zeros(self, count: int) -> Ciphertexts:
        """Encryptions of zero with no randomness."""

    def add_runs(self, totals: Ciphertexts, values: Ciphertexts, sources: Int32s, bounds: Int64s) -> None:
        """Add to each totals[i] all of values[sources[bounds[i] : bounds[i + 1]]]."""

    def pack(self, terms: Ciphertexts, spacing: int, masks: UInt64s) -> UInt64s:
        """Make a reply of each mask: encrypt it afresh, and add its terms, the t-th times 2^(t*spacing)."""
