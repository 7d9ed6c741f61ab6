"""A party's part of a sealed tree: its public shape, the party's own records, and secret shares."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from secureboost import limits
from secureboost.arrays import Int64s
from secureboost.boosting.lookup import Record
from secureboost.crypto.mpc import WORD_BITS, Arithmetic, Shared

Share = Annotated[int, Field(ge=0, lt=1 << 64)]


class Units(BaseModel):
    """What the shared numbers are multiplied by. They tell of the labels, so only the active party has them.

    `margin` goes with a weight in fixed point, and is the same in all trees of a model.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    margin: PositiveFloat
    cover: PositiveFloat
    gain: PositiveFloat


class SealedTree(BaseModel):
    """Lists by node, level by level from the left: the k-th split's children are nodes 2k+1 and 2k+2.

    `party` is -1 at a leaf, and `record` is -1 but at this party's own splits. A leaf's weight includes the
    learning rate, and a split's is the mean of the leaves below it, by cover. It takes every party's share to
    get a weight, cover or gain back.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    version: Literal[1] = 1
    party: list[Annotated[int, Field(ge=-1, le=limits.MAX_PEERS)]]
    record: list[Annotated[int, Field(ge=-1, lt=1 << 31)]]
    weight: list[Share]
    cover: list[Share]
    gain: list[Share]
    units: Units | None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        splits = [node for node, party in enumerate(self.party) if party >= 0]
        if set(map(len, (self.party, self.record, self.weight, self.cover, self.gain))) != {
            2 * len(splits) + 1
        }:
            raise ValueError("a tree must have two children for each split")
        if any(node > 2 * rank for rank, node in enumerate(splits)):
            raise ValueError("a tree's nodes must come after their parents")
        recorded = {party for party, record in zip(self.party, self.record, strict=True) if record >= 0}
        unrecorded = {party for party, record in zip(self.party, self.record, strict=True) if record < 0}
        if recorded & unrecorded:
            raise ValueError("a party must have a record for each of its splits, and a leaf has none")
        if self.depths()[-1] > limits.MAX_DEPTH:
            raise ValueError("a tree is too deep")
        return self

    def depths(self) -> list[int]:
        depths = [0]
        for node, party in enumerate(self.party):
            if party >= 0:
                depths += [depths[node] + 1] * 2
        return depths


def is_part_of(party: int, trees: Sequence[SealedTree], records: Sequence[Record]) -> bool:
    """Whether that party's splits, and no others, use all its records, each at the record's own level."""
    found = [
        (record, number, depth)
        for number, tree in enumerate(trees)
        for owner, record, depth in zip(tree.party, tree.record, tree.depths(), strict=True)
        if owner == party
    ]
    listed = [(number, record.tree, record.depth) for number, record in enumerate(records)]
    return sorted(set(found)) == listed and np.count_nonzero(joined(trees, "record") >= 0) == len(found)


def record_count(trees: Sequence[SealedTree], party: int) -> int:
    """How many records, from the first, these trees need of the party's lookup table."""
    return int(joined(trees, "record")[joined(trees, "party") == party].max(initial=-1)) + 1


def joined(trees: Sequence[SealedTree], field: Literal["party", "record"]) -> Int64s:
    """All the trees' nodes, end to end."""
    return np.array([value for tree in trees for value in getattr(tree, field)], np.int64)


def restored(
    mpc: Arithmetic, trees: Sequence[SealedTree], field: Literal["weight", "cover", "gain"]
) -> Shared:
    """As `joined`, for numbers that are shared. Every party takes part."""
    shares = [share for tree in trees for share in getattr(tree, field)]
    return mpc.restore(np.array(shares, np.uint64), WORD_BITS)
