"""Sums by bin in the clear twin."""

import numpy as np

from secureboost.arrays import Int32s
from secureboost.crypto.lattice.histogram import Histograms
from secureboost.crypto.mpc import Arithmetic, Shared
from secureboost.crypto.mpc.shared import check_estimate
from secureboost.crypto.sums.seam import Binned


class ClearSums:
    def __init__(self, mpc: Arithmetic, table: Binned) -> None:
        if table.bins is None or not mpc.is_clear:
            raise ValueError("Sums in the clear take the clear twin, and the table's bins.")
        self._mpc, self._table, self._histograms = mpc, table, Histograms(table.bins, table.bin_counts)

    def sum(self, vectors: Shared, features: Int32s) -> Shared:
        self._table.result_shape(vectors, features)
        words = self._mpc.to_words(vectors)
        if vectors.bits + self._table.rows.bit_length() > 64:
            tops = self._histograms.sum((words.view(np.int64) >> 32).view(np.uint64), features)
            check_estimate(np.ldexp(tops.view(np.int64), 32), 64)
        return self._mpc.from_words(self._histograms.sum(words, features), vectors.bits)

    def close(self) -> None:
        pass
