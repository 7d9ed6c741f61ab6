"""Text columns: their bins are sorted by weight on shares, and the owner learns only how they are parted.

XGBoost sends the higher weights left. Missing values that a node never saw go with them, and so do its empty
categories if the cut is at zero. Each of these would tell the owner which categories are the riskier. So the
left side is that of the first category with rows at the node, and whatever has no rows there goes left too.
"""

from functools import cache, reduce
from operator import xor

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Int64s
from secureboost.boosting.interfaces import Split
from secureboost.crypto.mpc import Arithmetic, Bits, Shared, concatenate, stack, tournament
from secureboost.sealed.candidates import SealedCandidates
from secureboost.sealed.penalties import SealedPenalties
from secureboost.sealed.widths import WEIGHT_BITS

# A key is a bin's weight and then its number, so that no two are equal and the sort is stable.
_BIN_BITS = (limits.MAX_BINS - 1).bit_length()
KEY_BITS = WEIGHT_BITS + _BIN_BITS


@cache
def sorting_network(count: int) -> list[Int64s]:
    """Batcher's merge exchange (Knuth, TAOCP 5.2.2, Algorithm M): stages of (2, pairs) to put in order."""
    stages, places = [], np.arange(count)
    half = p = 1 << (count - 1).bit_length() >> 1
    while p:
        q, r, distance = half, 0, p
        while distance:
            lower = places[(places & p == r) & (places + distance < count)]
            stages.append(np.array([lower, lower + distance]))
            q, r, distance = q // 2, p, q - p
        p //= 2
    return stages


class Categories:
    """The sampled features whose categories are sorted. Keys are held by cell, and are 0 in other cells."""

    def __init__(self, mpc: Arithmetic, candidates: SealedCandidates, penalties: SealedPenalties) -> None:
        self._mpc, self._candidates, self._penalties = mpc, candidates, penalties
        self._positions = np.flatnonzero(candidates.is_sorted)
        self._starts = candidates.offsets[self._positions]
        self._counts = candidates.offsets[self._positions + 1] - self._starts - 1
        self._bins = np.concatenate([np.arange(count) for count in self._counts])
        self._cells = np.repeat(self._starts, self._counts) + self._bins
        self.owners = sorted({candidates.features[position].party for position in self._positions})

    def keys(self, histograms: Shared, totals: Shared) -> Shared:
        """From (channels, nodes, cells), return (nodes, cells). Of tied trees, the most enriched decides."""
        mpc, penalties, sums = self._mpc, self._penalties, histograms.take(self._cells, -1)
        by_output = [totals[:-1].transpose(1, 0)[:, None], sums[:-1].transpose(1, 2, 0)]
        g = tournament(mpc, by_output, lambda later, earlier: mpc.less(later[0], earlier[0]))[1]
        shrunk = penalties.shrink(penalties.unless_light(g, sums[-1]))
        weights = penalties.weight(
            shrunk, penalties.invert(sums[-1] + penalties.reg_lambda), penalties.bounds
        )
        blank = mpc.constant(np.zeros(histograms.shape[1:], np.int64), KEY_BITS)
        return _replaced(blank, self._cells, (weights << _BIN_BITS) + self._bins)

    def sort(self, keys: Shared, histograms: Shared) -> tuple[Shared, Shared]:
        """Put each feature's keys in ascending order, and its sums with them."""
        networks = [sorting_network(count) for count in self._counts.tolist()]
        arrays = [keys, histograms]
        for stage in range(max(map(len, networks))):
            pairs = zip(networks, self._starts, strict=True)
            lower, upper = np.hstack(
                [stages[stage] + start for stages, start in pairs if stage < len(stages)]
            )
            lows, highs = ([array.take(cells, -1) for array in arrays] for cells in (lower, upper))
            gaps = [high - low for low, high in zip(lows, highs, strict=True)]
            moves = self._mpc.select_each(self._mpc.is_negative(gaps[0]), gaps, [0, 0])
            arrays = [
                _replaced(array, np.append(lower, upper), concatenate([low + move, high - move], -1))
                for array, low, high, move in zip(arrays, lows, highs, moves, strict=True)
            ]
        return arrays[0], arrays[1]

    def sides(
        self,
        owners: Int64s,
        positions: Int64s,
        keys: Shared,
        h: Shared,
        first_left: Shared,
        missing_left: Shared,
    ) -> tuple[Bits, Bits]:
        """For nodes that split, return which bins go left, missing last, and where the sides were swapped.

        Only a node's owner knows its feature's position. `keys` and `h` are (nodes, cells), and `first_left`
        is the least key that XGBoost sends left. Where the feature is not sorted, all bins go left.
        """
        mpc, bits = self._mpc, max(KEY_BITS, h.bits)
        # A short feature is padded with its first bin, which tells nothing.
        bins = np.arange(self._counts.max())
        cells = self._starts[:, None] + np.where(bins < self._counts[:, None], bins, 0)
        with_missing = np.column_stack([cells, self._starts + self._counts])
        fields = keys.take(cells, -1), h.take(with_missing, -1)
        table = concatenate([mpc.extend(field, bits) for field in fields], -1)
        own = mpc.switch(owners, positions[:, None] == self._positions).apply(table).sum(1)
        above = own[:, : len(bins)] - mpc.extend(first_left, bits)[:, None]
        margins = concatenate([above, mpc.extend(missing_left, bits)[:, None] - 1], -1)
        signs = mpc.is_negative(stack([margins, own[:, len(bins) :] - 1]))
        below, filled = signs[0], ~signs[1]

        counts = mpc.to_integer(stack([filled, mpc.both(filled, below)]), _BIN_BITS + 2)
        # This holds at one bin at most: the first that is filled, if XGBoost would send it right.
        first_is_below = mpc.less(counts[0].cumsum(1) - counts[0], counts[1])
        swapped: Bits = reduce(xor, (first_is_below[:, bin] for bin in bins))
        return ~mpc.both(filled, below ^ swapped[:, None]), swapped

    def split(self, position: int, left: Bools) -> Split:
        """The owner's record, from its line of `sides`."""
        feature = self._candidates.features[position]
        return Split(feature.index, tuple(np.flatnonzero([*left[: feature.bins - 1], left[-1]]).tolist()))


def _replaced(array: Shared, cells: Int64s, values: Shared) -> Shared:
    sources = np.arange(array.shape[-1])
    sources[cells] = len(sources) + np.arange(len(cells))
    return concatenate([array, values], -1).take(sources, -1)
