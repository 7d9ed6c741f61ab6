"""What every implementation of sums by bin takes and gives."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from secureboost.arrays import Int32s, UInt16s
from secureboost.crypto.channel import Channel
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared


@dataclass(frozen=True)
class Binned:
    """One party's table. Only that party has `bins`, of shape (features, rows).

    A row whose bin is `bin_counts[f]` or more joins no cell of feature f.
    """

    rows: int
    bin_counts: Int32s
    bins: UInt16s | None

    def __post_init__(self) -> None:
        if self.bins is not None and self.bins.shape != (len(self.bin_counts), self.rows):
            raise ValueError("The bins must have a row for each feature and a column for each row.")

    def result_shape(self, vectors: Shared, features: Int32s) -> tuple[int, int]:
        if vectors.ndim != 2 or vectors.shape[1] != self.rows:
            raise ValueError("Each vector must have a value for each row of the table.")
        if len(np.intersect1d(features, np.arange(len(self.bin_counts)))) != len(features):
            raise ValueError("The features must be the table's, and listed once.")
        return len(vectors), int(self.bin_counts[features].sum())


class BinSums(Protocol):
    """For one table and one pair. Every party makes the same calls, with the same features."""

    def sum(self, vectors: Shared, features: Int32s) -> Shared:
        """(vectors, cells) from (vectors, rows): the bins of each feature in turn, on fresh shares.

        The sums are exact. They have the vectors' width, which is a word at most, and must fit it.
        """

    def close(self) -> None: ...


def check_place(mpc: Arithmetic, channel: Channel | None) -> None:
    """A member of the pair that stood by would give wrong sums without a word."""
    if mpc.is_clear or (channel is not None) != (mpc.plays(ACTIVE) or mpc.plays(mpc.peer)):
        raise ValueError("The two parties of the pair have a channel, and those that stand by have none.")
