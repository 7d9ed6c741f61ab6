"""Features that this process holds in the clear, behind the same interfaces as a peer's."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from secureboost.arrays import Bools, Int32s, Int64s, UInt16s
from secureboost.boosting.interfaces import Feature, Level, RoutingRequest, Split
from secureboost.boosting.lookup import LookupTable
from secureboost.compiled import compiled
from secureboost.compute.threads import concurrently

# A block's gradients stay in the first-level cache while every feature passes over them.
BLOCK_ROWS = 1024
# Fewer additions than this do not repay waking a thread.
ADDITIONS_PER_THREAD = 500_000


class LocalFeatures:
    """A `HistogramSource` and a `Recorder` over `binned`, which is (features, rows)."""

    def __init__(self, party: int, table: LookupTable, binned: UInt16s, threads: int) -> None:
        self.party = party
        self.table = table
        self.binned: UInt16s = np.require(binned, np.uint16, ["C", "W"])
        self.threads = threads
        self._bins = np.array([feature.bins for feature in table.features], np.int64)
        if len(binned) != len(self._bins) or (self.binned.max(axis=1, initial=0) >= self._bins).any():
            raise ValueError("the rows were not binned with the lookup table's features")

    @property
    def features(self) -> Sequence[Feature]:
        return [
            Feature(self.party, index, feature.name, feature.bins, feature.categorical)
            for index, feature in enumerate(self.table.features)
        ]

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        return _sum_level(level, self.binned, sampled, self._bins[sampled], self.threads)

    def record(self, tree: int, depth: int, splits: Sequence[Split]) -> int:
        return self.table.add(tree, depth, splits)

    def route(self, request: RoutingRequest) -> Bools:
        return self.table.route(self.binned, request)


def level_totals(level: Level) -> Int64s:
    """Return (outputs, slot_count, 2): each slot's sums, which every feature's bins add up to."""
    one_bin = np.zeros((1, len(level.slots)), np.uint16)
    return _sum_level(level, one_bin, np.zeros(1, np.int32), np.ones(1, np.int64), threads=1)[:, :, 0]


def _sum_level(level: Level, binned: UInt16s, sampled: Int32s, bins: Int64s, threads: int) -> Int64s:
    rows, outputs = level.slots.shape
    shapes_agree = level.gradients.shape == (rows, outputs, 2) and binned.shape[1] == rows
    if not shapes_agree or level.slots.max(initial=0) >= level.slot_count:
        raise ValueError("the level does not fit the binned rows")
    gradients, slots = (
        np.require(level.gradients, np.int64, ["C", "W"]),
        np.require(level.slots, np.int32, ["C", "W"]),
    )
    features, offsets = np.array(sampled, np.int32), np.cumsum(bins) - bins
    sums = np.zeros((outputs, level.slot_count, bins.sum(), 2), np.int64)
    tasks = max(1, min(threads, len(features), level.slots.size * len(features) // ADDITIONS_PER_THREAD))
    pieces = zip(np.array_split(features, tasks), np.array_split(offsets, tasks), strict=True)
    members = np.empty((tasks, BLOCK_ROWS, 4), np.int64)
    concurrently(
        [
            partial(_add_rows, gradients, slots, binned, *piece, scratch, sums.reshape(-1), sums.shape[1:3])
            for piece, scratch in zip(pieces, members, strict=True)
        ]
    )
    return sums


@compiled
def _add_rows(
    gradients: Int64s,
    slots: Int32s,
    binned: UInt16s,
    features: Int32s,
    offsets: Int64s,
    members: Int64s,
    sums: Int64s,
    shape: tuple[int, ...],
) -> None:
    """Add each row's g and h to its slot's bin of each feature. `members` is scratch space for a block."""
    slot_count, cells = shape
    for start in range(0, len(slots), BLOCK_ROWS):
        for output in range(slots.shape[1]):
            count = 0
            for row in range(start, min(start + BLOCK_ROWS, len(slots))):
                members[count, 0] = row
                members[count, 1] = (output * slot_count + slots[row, output]) * cells
                members[count, 2] = gradients[row, output, 0]
                members[count, 3] = gradients[row, output, 1]
                count += slots[row, output] >= 0
            for position in range(len(features)):
                bins, offset = binned[features[position]], offsets[position]
                for member in range(count):
                    # With an unsigned index, Numba skips its check for a negative one.
                    cell = members[member, 1] + offset + bins[np.uint64(members[member, 0])]
                    sums[np.uint64(2 * cell)] += members[member, 2]
                    sums[np.uint64(2 * cell + 1)] += members[member, 3]
