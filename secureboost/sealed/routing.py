"""Which way each row goes at each node of a level. A node's owner works that out for every row, alone."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Bools, Int64s
from secureboost.boosting.local import LocalFeatures


class Routes:
    """One level's splits, in order of tree. A party knows the records of its own nodes; the others are -1."""

    def __init__(self, trees: Int64s, owners: Int64s, records: Int64s) -> None:
        self.owners = owners
        self._groups = {}
        for party in np.unique(owners[records >= 0]).tolist():
            nodes = np.flatnonzero(owners == party)
            _, starts, group = np.unique(trees[nodes], return_index=True, return_inverse=True)
            firsts = np.minimum.reduceat(records[nodes], starts)
            counts = np.maximum.reduceat(records[nodes], starts) + 1 - firsts
            lines = records[nodes] + (np.cumsum(counts) - counts - firsts)[group]
            self._groups[party] = nodes, firsts.astype(np.int32), counts.astype(np.int32), lines

    def goes_left(self, own: Sequence[LocalFeatures], rows: range) -> Bools:
        """Return (nodes, rows), false at the nodes of parties that this process does not play."""
        left = np.zeros((len(self.owners), len(rows)), np.bool_)
        local = {features.party: features for features in own}
        for party, (nodes, firsts, counts, lines) in self._groups.items():
            binned = local[party].binned[:, rows.start : rows.stop]
            left[nodes] = local[party].table.goes_left(binned, firsts, counts)[lines]
        return left
