"""A party's lookup table: record id -> the feature, and the bins of it that go left."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from secureboost import limits
from secureboost.arrays import Bools, Int16s, Int32s, UInt16s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.interfaces import RoutingRequest, Split, most_records
from secureboost.compiled import compiled
from secureboost.errors import ProtocolError


class Record(NamedTuple):
    tree: int
    depth: int
    split: Split


class StoredLookup(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    features: list[FeatureBins]
    records: list[Record]

    @model_validator(mode="after")
    def _check_records(self) -> Self:
        if len({feature.name for feature in self.features}) < len(self.features):
            raise ValueError("two features have one name")
        try:
            LookupTable.from_stored(self)
        except ProtocolError as error:
            raise ValueError(str(error)) from error
        return self


class LookupTable:
    """Records in groups, one group for each level of a tree at which this party owns a node."""

    def __init__(self, features: Sequence[FeatureBins]) -> None:
        self.features = list(features)
        self.records: list[Record] = []
        self._levels: set[tuple[int, int]] = set()
        # By record id, with room to grow. A group's size stands at its first record, and 0 at its others.
        self._feature_of = np.zeros(0, np.int32)
        self._group_sizes = np.zeros(0, np.int32)
        self._sides = np.zeros((0, max((feature.bins for feature in features), default=1)), np.bool_)

    def __len__(self) -> int:
        return len(self.records)

    def add(self, tree: int, depth: int, splits: Sequence[Split]) -> int:
        """Add a group, or nothing if any of it is invalid. Return its first id."""
        self._check_group(tree, depth, splits)
        first = len(self)
        self._reserve(first + len(splits))
        for record, split in enumerate(splits, first):
            self._feature_of[record] = split.feature
            self._sides[record, split.left_bins] = True
            self.records.append(Record(tree, depth, split))
        self._group_sizes[first] = len(splits)
        self._levels.add((tree, depth))
        return first

    def truncate(self, count: int) -> None:
        """Keep the first `count` records, which must be whole groups."""
        if not 0 <= count <= len(self) or (count < len(self) and not self._group_sizes[count]):
            raise ProtocolError("The number of records to keep does not end a group of the lookup table.")
        self._levels -= {(record.tree, record.depth) for record in self.records[count:]}
        del self.records[count:]
        self._group_sizes[count:] = 0
        self._sides[count:] = False

    def is_group(self, firsts: Int32s, counts: Int32s) -> bool:
        """Whether each (first, count) is exactly the records of one level of one tree."""
        if firsts.shape != counts.shape or not ((firsts >= 0) & (firsts < len(self)) & (counts > 0)).all():
            return False
        return bool((self._group_sizes[firsts] == counts).all())

    def goes_left(self, binned: UInt16s, firsts: Int32s, counts: Int32s) -> Bools:
        """Return (counts.sum(), rows): every listed record's direction for every row."""
        self._check_request(binned, firsts, counts)
        ends = np.cumsum(counts)
        records = np.arange(counts.sum()) + np.repeat(firsts - ends + counts, counts)
        bins = np.ascontiguousarray(binned[self._feature_of[records]], np.uint16)
        left = np.empty(bins.shape, np.bool_)
        _read_sides(self._sides[records], bins, left)
        return left

    def route(self, binned: UInt16s, request: RoutingRequest) -> Bools:
        """Return (groups, rows), as `Router.route` does."""
        firsts, counts = request.firsts, request.counts
        self._check_request(binned, firsts, counts)
        left = np.zeros((len(firsts), binned.shape[1]), np.bool_)
        if request.choices.shape != left.shape or not _follow_choices(
            self._feature_of,
            self._sides,
            # Each kernel sees one type of array, so it is compiled once.
            np.require(binned, np.uint16, ["C", "W"]),
            np.array(firsts, np.int32),
            np.array(counts, np.int32),
            np.require(request.choices, np.int16, ["C", "W"]),
            left,
        ):
            raise ProtocolError("The choices do not fit the rows and records asked about.")
        return left

    def to_stored(self) -> StoredLookup:
        return StoredLookup.model_construct(features=list(self.features), records=list(self.records))

    @classmethod
    def from_stored(cls, stored: StoredLookup) -> Self:
        table = cls(stored.features)
        for (tree, depth), group in groupby(stored.records, lambda record: (record.tree, record.depth)):
            table.add(tree, depth, [record.split for record in group])
        return table

    def _check_group(self, tree: int, depth: int, splits: Sequence[Split]) -> None:
        if not (0 <= tree < limits.MAX_ROUNDS * limits.MAX_CLASSES and 0 <= depth < limits.MAX_DEPTH):
            raise ProtocolError("A record's tree or level is out of range.")
        if (tree, depth) in self._levels:
            raise ProtocolError("That level of that tree already has its records.")
        if not 1 <= len(splits) <= most_records(depth) or any(a >= b for a, b in pairwise(splits)):
            raise ProtocolError("A level's splits must be sorted, distinct and no more than its nodes need.")
        for split in splits:
            if not 0 <= split.feature < len(self.features):
                raise ProtocolError("A split names a feature that is not in the run.")
            if not _divides(split.left_bins, self.features[split.feature]):
                raise ProtocolError("A split's bins are neither a threshold nor a set of categories.")

    def _check_request(self, binned: UInt16s, firsts: Int32s, counts: Int32s) -> None:
        if len(binned) != len(self.features):
            raise ValueError("the binned rows do not have the lookup table's features")
        if not self.is_group(firsts, counts):
            raise ProtocolError("The records asked about are not whole groups of the lookup table.")

    def _reserve(self, records: int) -> None:
        if records > len(self._sides):
            self._feature_of = np.pad(self._feature_of, (0, records))
            self._group_sizes = np.pad(self._group_sizes, (0, records))
            self._sides = np.pad(self._sides, ((0, records), (0, 0)))


def _divides(left_bins: tuple[int, ...], feature: FeatureBins) -> bool:
    ascending = all(one < other for one, other in pairwise((-1, *left_bins, feature.bins)))
    value_bins = [bin for bin in left_bins if bin != feature.bins - 1]
    is_threshold = value_bins == list(range(len(value_bins)))
    return ascending and len(left_bins) > 0 and (feature.categorical or is_threshold)


@compiled
def _read_sides(sides: Bools, bins: UInt16s, left: Bools) -> None:
    last_bin = sides.shape[1] - 1
    for record in range(bins.shape[0]):
        for row in range(bins.shape[1]):
            left[record, row] = sides[record, min(bins[record, row], last_bin)]


@compiled
def _follow_choices(
    feature_of: Int32s,
    sides: Bools,
    binned: UInt16s,
    firsts: Int32s,
    counts: Int32s,
    choices: Int16s,
    left: Bools,
) -> bool:
    """Fill `left`, and return whether every choice was in range."""
    last_bin = sides.shape[1] - 1
    for group in range(choices.shape[0]):
        for row in range(choices.shape[1]):
            choice = choices[group, row]
            if choice < -1 or choice >= counts[group]:
                return False
            record = firsts[group] + max(choice, 0)
            left[group, row] = sides[record, min(binned[feature_of[record], row], last_bin)] & (choice >= 0)
    return True
