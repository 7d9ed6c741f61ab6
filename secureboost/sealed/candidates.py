"""A round's candidates: those of the clear grower in its order, less those that could never win."""

from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import Int64s
from secureboost.boosting.candidates import FEWEST_CATEGORIES_TO_SORT, Candidates
from secureboost.boosting.interfaces import Feature, Split
from secureboost.crypto.mpc import Shared, concatenate
from secureboost.sealed.plan import Plan


class _Kept(NamedTuple):
    """Of one feature's `offered` candidates: the kept ones' numbers, lowest left bin and side for missing."""

    offered: int
    numbers: Int64s
    first_left: Int64s
    missing_left: Int64s


@cache
def _keep(bins: int, categorical: bool, gaps: bool) -> _Kept:
    """A candidate cannot win if it sends every row one way, or parts the rows as an earlier one does."""
    candidates, order = Candidates([Feature(0, 0, "", bins, categorical)]), np.arange(bins)
    filled = set(range(bins if gaps else bins - 1))
    seen, kept = {frozenset(), frozenset(filled)}, []
    for number in range(len(candidates)):
        left = candidates.split(number, order).left_bins
        if (side := frozenset(filled.intersection(left))) not in seen:
            seen.add(side)
            kept.append((number, left[0], left[-1] == bins - 1))
    return _Kept(len(candidates), *np.array(kept, np.int64).reshape(-1, 3).T)


class SealedCandidates:
    """The sampled features' bins lie end to end as cells. All of this is public.

    By candidate: `position` is its feature's among the sampled ones, and `owner` that feature's party. Among
    categories in order of weight, those from cell `first_left` on go left.
    """

    def __init__(self, plan: Plan, sampled: Int64s) -> None:
        self.sampled = sampled
        self.features = [plan.pooled[position] for position in sampled]
        kept = [
            _keep(feature.bins, feature.categorical, plan.features[position].gaps)
            for feature, position in zip(self.features, sampled, strict=True)
        ]
        self._all = Candidates(self.features)
        self.offsets = np.cumsum([0, *(feature.bins for feature in self.features)])
        self.position = np.repeat(np.arange(len(kept)), [len(each.numbers) for each in kept])
        before = np.cumsum([0, *(each.offered for each in kept)])[self.position]
        self._numbers = before + np.concatenate([each.numbers for each in kept])
        self.first_left = self.offsets[self.position] + np.concatenate([each.first_left for each in kept])
        self.missing_left = np.concatenate([each.missing_left for each in kept])
        self.owner = np.array([feature.party for feature in self.features])[self.position]
        self.is_sorted = np.array(
            [feature.categorical and feature.bins > FEWEST_CATEGORIES_TO_SORT for feature in self.features]
        )

    def __len__(self) -> int:
        return len(self.position)

    @cached_property
    def told(self) -> Int64s:
        """The number that the owner learns of each. Among sorted categories it names only the feature."""
        firsts = np.searchsorted(self.position, self.position)
        return np.where(self.is_sorted[self.position], firsts, np.arange(len(self)))

    def split(self, candidate: int) -> Split:
        return self._all.split(self._numbers[candidate], np.arange(self.offsets[-1]))

    def with_missing(self, sums: Shared, totals: Shared) -> Shared:
        """From the sums of the bins that hold values, return all cells: what is left over is missing."""
        stops = self.offsets[1:] - np.arange(1, len(self.offsets))

        def complete(cells: NDArray[Any]) -> NDArray[Any]:
            present = np.add.reduceat(cells[..., :-1], np.append(0, stops[:-1]), axis=-1)
            return np.insert(cells[..., :-1], stops, cells[..., -1:] - present, axis=-1)

        return concatenate([sums, totals[..., None]], -1).total(complete)

    def left_sums(self, histograms: Shared, totals: Shared) -> Shared:
        """From (channels, nodes, cells), with categories already sorted, return (..., candidates)."""

        def add_up(cells: NDArray[Any]) -> NDArray[Any]:
            signed = cells.view(np.int64) if cells.dtype == np.uint64 else cells
            left = self._all.left_sums(signed[..., :-1], signed[..., -1], np.arange(self.offsets[-1]))
            return np.asarray(left.take(self._numbers, axis=-1).view(cells.dtype))

        return concatenate([histograms, totals[..., None]], -1).total(add_up)
