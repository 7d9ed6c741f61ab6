"""The splits that a round may choose from, in XGBoost's order: of equal gains, the first wins."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.interfaces import Feature, Split

# XGBoost's defaults for max_cat_to_onehot and max_cat_threshold.
FEWEST_CATEGORIES_TO_SORT = 4
MOST_CATEGORIES_A_SIDE = 63


@cache
def _ranges(values: int, categorical: bool) -> Int64s:
    """Rows of (start, stop, with_missing, goes_right) for a feature with this many bins of values.

    One side of a split is the bins of rank start..stop-1, and perhaps the missing bin.
    """
    if not categorical:
        ranges = [(0, stop, False, False) for stop in range(1, values + 1)]
        ranges += [(0, stop, True, False) for stop in reversed(range(values))]
    elif values < FEWEST_CATEGORIES_TO_SORT:
        ranges = [(bin, bin + 1, missing, True) for bin in range(values) for missing in (False, True)]
    else:
        sizes = range(1, min(values - 1, MOST_CATEGORIES_A_SIDE) + 1)
        ranges = [(0, size, False, True) for size in sizes]
        ranges += [(values - size, values, False, False) for size in sizes]
    return np.array(ranges, np.int64)


def with_decoys(split: Split, feature: Feature) -> list[Split]:
    """The records that a peer keeps for a split: the true one and, for sorted categories, three decoys.

    Sorted categories have their higher weights on the left, and so do missing values where a node saw none.
    Either would show the owner which categories raise the prediction, so it gets every such arrangement.
    """
    if not _is_sorted(feature):
        return [split]
    values, missing = set(range(feature.bins - 1)), feature.bins - 1
    sides = values.intersection(split.left_bins), values.difference(split.left_bins)
    return [Split(split.feature, (*sorted(side), *tail)) for side in sides for tail in ((), (missing,))]


def _is_sorted(feature: Feature) -> bool:
    return feature.categorical and feature.bins > FEWEST_CATEGORIES_TO_SORT


class Candidates:
    """Every split of `features`, whose bins lie end to end as a histogram's cells."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self._offsets = np.cumsum([0, *(feature.bins for feature in features)])
        ranges = [_ranges(feature.bins - 1, feature.categorical) for feature in features]
        self.feature = np.repeat(np.arange(len(features)), [len(each) for each in ranges])
        starts, stops, self._with_missing, goes_right = np.concatenate(ranges).T
        self._starts, self._stops = starts + self._offsets[self.feature], stops + self._offsets[self.feature]
        self._missing = self._offsets[self.feature + 1] - 1
        self._goes_right = goes_right.astype(np.bool_)
        self._sorted_cells = [
            slice(offset, offset + feature.bins - 1)
            for feature, offset in zip(features, self._offsets, strict=False)
            if _is_sorted(feature)
        ]

    def __len__(self) -> int:
        return len(self.feature)

    def rank_cells(self, weights: Float64s) -> Int64s:
        """Return (nodes, cells): the cells in order, numbers by value and categories by leaf weight."""
        order = np.tile(np.arange(weights.shape[1]), (len(weights), 1))
        for cells in self._sorted_cells:
            order[:, cells] = cells.start + np.argsort(weights[:, cells], axis=1, kind="stable")
        return order

    def left_sums(self, histograms: Int64s, totals: Int64s, order: Int64s) -> Int64s:
        """From (..., nodes, cells) and (..., nodes), return (..., nodes, candidates)."""
        if self._sorted_cells:
            histograms = np.take_along_axis(histograms, np.broadcast_to(order, histograms.shape), axis=-1)
        # Over many features this may wrap around, which leaves the differences exact.
        before = np.cumsum(histograms, axis=-1) - histograms
        sums = before.take(self._stops, axis=-1) - before.take(self._starts, axis=-1)
        sums += histograms.take(self._missing, axis=-1) * self._with_missing
        return np.asarray(np.where(self._goes_right, totals[..., None] - sums, sums))

    def split(self, candidate: int, order: Int64s) -> Split:
        """The record for a candidate, given its node's order of cells."""
        position = self.feature[candidate]
        feature = self.features[position]
        side = np.zeros(feature.bins, np.bool_)
        side[order[self._starts[candidate] : self._stops[candidate]] - self._offsets[position]] = True
        side[-1] = self._with_missing[candidate]
        return Split(feature.index, tuple(np.flatnonzero(side != self._goes_right[candidate]).tolist()))
