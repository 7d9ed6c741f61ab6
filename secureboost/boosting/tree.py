"""Trees as the active party holds them: which party owns each split, but no bin or threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from secureboost import limits
from secureboost.arrays import Bools, Float64s, Int16s, Int32s

Index = Annotated[int, Field(ge=-1, lt=1 << 31)]

Scalar = TypeVar("Scalar", bound=np.generic)


class StoredTree(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    output: int
    party: list[Index]
    record: list[Index]
    group_start: list[Index]
    group_size: list[Index]
    feature: list[Index]
    missing_left: list[bool]
    cover: list[float]
    gain: list[float]
    weight: list[float]

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        splits = [node for node, record in enumerate(self.record) if record >= 0]
        if {len(values) for name, values in self if name != "output"} != {2 * len(splits) + 1}:
            raise ValueError("a tree must have two children for each split")
        if any(node > 2 * rank for rank, node in enumerate(splits)):
            raise ValueError("a tree's nodes must come after their parents")
        owners = zip(self.party, self.record, self.group_start, self.group_size, self.feature, strict=True)
        if any(0 < owner.count(-1) < len(owner) for owner in owners):
            raise ValueError("a split needs a party, a record and a feature, and a leaf has none")
        if not all(
            0 <= self.record[node] - self.group_start[node] < self.group_size[node] for node in splits
        ):
            raise ValueError("a split's record must be in its group")
        if any(self.cover[node] <= 0 for node in splits):
            raise ValueError("a split's cover must be above 0")
        if Tree.from_stored(self).depths().max() > limits.MAX_DEPTH:
            raise ValueError("a tree is too deep")
        return self


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays by node, level by level from the left: the k-th split's children are nodes 2k+1 and 2k+2.

    A record's group is all of its owner's records for that level, decoys included. A leaf has -1 for party,
    record, group and feature (a position in the pooled table). Cover is the sum of hessians, and weight what
    the node adds to the margin if it is a leaf, the learning rate included.
    """

    output: int
    party: Int32s
    record: Int32s
    group_start: Int32s
    group_size: Int32s
    feature: Int32s
    missing_left: Bools
    cover: Float64s
    gain: Float64s
    weight: Float64s

    def left_children(self) -> Int32s:
        """Each node's left child, or -1 for a leaf. The right child follows it."""
        is_split = self.record >= 0
        return np.where(is_split, 2 * np.cumsum(is_split) - 1, -1).astype(np.int32)

    def parents(self) -> Int32s:
        return np.append(-1, np.repeat(np.flatnonzero(self.record >= 0), 2)).astype(np.int32)

    def depths(self) -> Int32s:
        sizes, start = [1], 0
        while splits := np.count_nonzero(self.record[start : start + sizes[-1]] >= 0):
            start += sizes[-1]
            sizes.append(2 * int(splits))
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    def to_stored(self) -> StoredTree:
        return StoredTree(
            **{field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}
        )

    @classmethod
    def from_stored(cls, stored: StoredTree) -> Self:
        return cls(
            stored.output,
            np.array(stored.party, np.int32),
            np.array(stored.record, np.int32),
            np.array(stored.group_start, np.int32),
            np.array(stored.group_size, np.int32),
            np.array(stored.feature, np.int32),
            np.array(stored.missing_left, np.bool_),
            np.array(stored.cover, np.float64),
            np.array(stored.gain, np.float64),
            np.array(stored.weight, np.float64),
        )


@dataclass(frozen=True)
class Groups:
    """One party's records at one depth: a group for each tree in which it owns a node there."""

    party: int
    trees: Int32s
    firsts: Int32s
    counts: Int32s


class FlatTrees:
    """Each tree's nodes are numbered from its entry in `roots`. `levels[depth]` lists who decides there."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = np.array([len(tree.record) for tree in trees], np.int32)
        self.roots = (np.cumsum(sizes) - sizes).astype(np.int32)
        self.outputs = np.array([tree.output for tree in trees], np.int32)
        self.tree = np.repeat(np.arange(len(trees), dtype=np.int32), sizes)
        self.depth = _joined([tree.depths() for tree in trees], np.int32)
        self.left = _joined([tree.left_children() for tree in trees], np.int32) + self.roots[self.tree]
        self.parent = _joined([tree.parents() for tree in trees], np.int32) + self.roots[self.tree]
        self.party = _joined([tree.party for tree in trees], np.int32)
        self.record = _joined([tree.record for tree in trees], np.int32)
        self.group_start = _joined([tree.group_start for tree in trees], np.int32)
        self.group_size = _joined([tree.group_size for tree in trees], np.int32)
        self.feature = _joined([tree.feature for tree in trees], np.int32)
        self.missing_left = _joined([tree.missing_left for tree in trees], np.bool_)
        self.cover = _joined([tree.cover for tree in trees], np.float64)
        self.gain = _joined([tree.gain for tree in trees], np.float64)
        self.weight = _joined([tree.weight for tree in trees], np.float64)
        # A split's record, counted from the first of its group.
        self.choice: Int16s = np.where(self.record < 0, -1, self.record - self.group_start).astype(np.int16)
        self.levels = [
            [self._group(depth, party) for party in np.unique(self.party[self._splits_at(depth)]).tolist()]
            for depth in range(self.depth.max(initial=0))
        ]

    @cached_property
    def means(self) -> Float64s:
        """The mean of the leaf weights below each node, by cover."""
        means = self.weight.copy()
        for depth in reversed(range(len(self.levels))):
            splits = self._splits_at(depth)
            left, right = self.left[splits], self.left[splits] + 1
            weighted = means[left] * self.cover[left] + means[right] * self.cover[right]
            # Exactly, so that a neutral leaf contributes 0 and is never a reason.
            means[splits] = np.where(self.cover[right] > 0, weighted / self.cover[splits], means[left])
        return means

    def _splits_at(self, depth: int) -> NDArray[np.intp]:
        return np.flatnonzero((self.depth == depth) & (self.party >= 0))

    def _group(self, depth: int, party: int) -> Groups:
        nodes = np.flatnonzero((self.depth == depth) & (self.party == party))
        trees, one_each = np.unique(self.tree[nodes], return_index=True)
        return Groups(party, trees, self.group_start[nodes[one_each]], self.group_size[nodes[one_each]])


def _joined(arrays: Sequence[NDArray[Scalar]], dtype: type[Scalar]) -> NDArray[Scalar]:
    return np.concatenate([np.empty(0, dtype), *arrays])
