"""The active party's part of a sealed model: the trees' shapes, its records and its secret shares."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, model_validator

from secureboost.boosting.forest import Ensemble, StoredEnsemble
from secureboost.sealed.tree import SealedTree, record_count


class StoredSealedForest(StoredEnsemble):
    sealed: Literal[True] = True
    trees: list[SealedTree]
    gains: list[NonNegativeFloat]

    @model_validator(mode="after")
    def _check_trees(self) -> Self:
        self.check_outputs(len(self.trees))
        parties = {-1, *(feature.party for feature in self.features)}
        if len(self.gains) not in (0, len(self.features)) or not all(
            tree.units and set(tree.party) <= parties for tree in self.trees
        ):
            raise ValueError("the trees or their gains do not fit the features")
        return self


@dataclass(frozen=True, eq=False)
class SealedForest(Ensemble[SealedTree]):
    """`gains` has each feature's total gain, once training has ended."""

    gains: tuple[float, ...] = ()

    def own_records(self) -> int:
        return record_count(self.trees, 0)

    def to_stored(self) -> StoredSealedForest:
        # The trees were validated when they were made.
        return StoredSealedForest.model_construct(
            **self.stored_fields(), trees=list(self.trees), gains=list(self.gains)
        )

    @classmethod
    def from_stored(cls, stored: StoredSealedForest) -> Self:
        base_margin, trees = np.array(stored.base_margin, np.float64), tuple(stored.trees)
        return cls(
            stored.objective,
            stored.classes,
            base_margin,
            stored.features,
            trees,
            stored.averaged,
            tuple(stored.gains),
        )
