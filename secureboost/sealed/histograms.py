"""Sums by bin over every party's features, on shares."""

from collections.abc import Callable, Sequence

import numpy as np

from secureboost.boosting.local import LocalFeatures
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, concatenate
from secureboost.crypto.sums.seam import Binned, BinSums
from secureboost.sealed.candidates import SealedCandidates
from secureboost.sealed.plan import Plan

# Given a pair's arithmetic, and a table and its owner. Every party calls it, those outside the pair too.
OpenSums = Callable[[Arithmetic, int, Binned], BinSums]


class PooledSums:
    def __init__(
        self, mpc: Arithmetic, plan: Plan, own: Sequence[LocalFeatures], open_sums: OpenSums
    ) -> None:
        self._mpc, self._sums = mpc, {}
        binned = {features.party: features.binned for features in own}
        for party in sorted({feature.party for feature in plan.features}):
            # The missing bin is not summed, since it is what the others leave of a node's total.
            counts = np.array([feature.bins - 1 for feature in plan.features_of(party)], np.int32)
            pair = mpc if party == ACTIVE else mpc.pair(party)
            self._sums[party] = open_sums(pair, party, Binned(plan.rows, counts, binned.get(party)))

    def histograms(self, vectors: Shared, totals: Shared, candidates: SealedCandidates) -> Shared:
        """From (nodes, rows, channels) and (channels, nodes), return (channels, nodes, cells)."""
        nodes, rows, channels = vectors.shape
        lines, parts = vectors.transpose(2, 0, 1).reshape(channels * nodes, rows), []
        for party, sums in self._sums.items():
            if indices := [feature.index for feature in candidates.features if feature.party == party]:
                parts.append(self._mpc.common(sums.sum(lines, np.array(indices, np.int32))))
        return candidates.with_missing(concatenate(parts, 1).reshape(channels, nodes, -1), totals)

    def close(self) -> None:
        for sums in self._sums.values():
            sums.close()
