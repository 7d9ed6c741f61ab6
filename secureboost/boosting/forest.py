"""The active party's part of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from secureboost import limits
from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.interfaces import Feature, most_records
from secureboost.boosting.objectives import LINKS, output_count, transform
from secureboost.boosting.tree import FlatTrees, StoredTree, Tree

Member = TypeVar("Member")


class StoredEnsemble(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    objective: str
    classes: int = Field(ge=0, le=limits.MAX_CLASSES)
    base_margin: list[float]
    averaged: bool
    features: list[Feature]

    def check_outputs(self, trees: int) -> int:
        outputs = output_count(self.classes)
        if self.objective not in LINKS or len(self.base_margin) != outputs or trees % outputs:
            raise ValueError(
                "the objective is unknown, or the base margin or the trees do not fit the classes"
            )
        if not all(0 <= feature.party <= limits.MAX_PEERS for feature in self.features):
            raise ValueError("a feature's party is out of range")
        return outputs


class StoredForest(StoredEnsemble):
    trees: list[StoredTree]

    @model_validator(mode="after")
    def _check_trees(self) -> Self:
        outputs = self.check_outputs(len(self.trees))
        if [tree.output for tree in self.trees] != list(range(outputs)) * (len(self.trees) // outputs):
            raise ValueError("each round must have one tree for each output")
        flat = Forest.from_stored(self).flat
        owners = np.array([*(feature.party for feature in self.features), -1])
        if (flat.feature >= len(self.features)).any() or (owners[flat.feature] != flat.party).any():
            raise ValueError("a split's feature is not its party's")
        for party in np.unique(owners[:-1]):
            _check_records(flat, party)
        return self


def _check_records(flat: FlatTrees, party: int) -> None:
    """A party's groups lie end to end from 0, one for each level of a tree at which it has a node."""
    mine = flat.party == party
    levels = flat.tree[mine].astype(np.int64) * limits.MAX_DEPTH + flat.depth[mine]
    starts, sizes, levels = np.unique([flat.group_start[mine], flat.group_size[mine], levels], axis=1)
    if (
        not np.array_equal(starts, np.cumsum(sizes) - sizes)
        or len(np.unique(levels)) < len(levels)
        or (flat.group_size[mine] > most_records(flat.depth[mine])).any()
    ):
        raise ValueError("a party's records are not numbered level by level")


class Importance(NamedTuple):
    """Totals over the splits on each feature of the pooled table."""

    gain: Float64s
    cover: Float64s
    splits: Int64s


@dataclass(frozen=True, eq=False)
class Ensemble(Generic[Member]):
    """A row's margin is the base margin plus the sum of its leaves' weights, or their mean if `averaged`.

    Tree number `round * outputs + output`. `classes` is 0 for regression.
    """

    objective: str
    classes: int
    base_margin: Float64s
    features: list[Feature]
    trees: tuple[Member, ...] = ()
    averaged: bool = False

    @property
    def outputs(self) -> int:
        return len(self.base_margin)

    @property
    def rounds(self) -> int:
        return len(self.trees) // self.outputs

    @property
    def tree_scale(self) -> float:
        return 1 / max(self.rounds, 1) if self.averaged else 1.0

    def transform(self, margins: Float64s) -> Float64s:
        return transform(self.objective, margins)

    def stored_fields(self) -> dict[str, Any]:
        """Those of `StoredEnsemble`."""
        same = {name: getattr(self, name) for name in ("objective", "classes", "averaged", "features")}
        return {**same, "base_margin": self.base_margin.tolist()}

    def truncated(self, rounds: int) -> Self:
        return replace(self, trees=self.trees[: rounds * self.outputs])


@dataclass(frozen=True, eq=False)
class Forest(Ensemble[Tree]):
    """Trees whose weights, covers and gains the active party knows."""

    @cached_property
    def flat(self) -> FlatTrees:
        return FlatTrees(self.trees)

    def record_counts(self, parties: int) -> list[int]:
        """How many records, from the first, these trees need of each party's lookup table."""
        flat, ends = self.flat, self.flat.group_start + self.flat.group_size
        return [int(ends[flat.party == party].max(initial=0)) for party in range(parties)]

    def own_records(self) -> int:
        return self.record_counts(1)[0]

    def missing_left(self, party: int) -> Bools:
        """By record id of `party`: whether a missing value goes left."""
        mine = self.flat.party == party
        sides = np.zeros(self.record_counts(party + 1)[party], np.bool_)
        sides[self.flat.record[mine]] = self.flat.missing_left[mine]
        return sides

    def importance(self) -> Importance:
        flat, count = self.flat, len(self.features)
        # An additive model's guards have no gain, and are not counted.
        splits = (flat.feature >= 0) & (flat.gain > 0)
        return Importance(
            np.bincount(flat.feature[splits], flat.gain[splits], count).astype(np.float64),
            np.bincount(flat.feature[splits], flat.cover[splits], count).astype(np.float64),
            np.bincount(flat.feature[splits], minlength=count),
        )

    def to_stored(self) -> StoredForest:
        return StoredForest(**self.stored_fields(), trees=[tree.to_stored() for tree in self.trees])

    @classmethod
    def from_stored(cls, stored: StoredForest) -> Self:
        trees = tuple(Tree.from_stored(tree) for tree in stored.trees)
        base_margin = np.array(stored.base_margin, np.float64)
        return cls(stored.objective, stored.classes, base_margin, stored.features, trees, stored.averaged)
