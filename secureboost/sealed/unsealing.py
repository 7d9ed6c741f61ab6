"""A sealed model in the clear, from the parts that every party has handed over."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Float64s
from secureboost.boosting.forest import Forest
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.tree import Tree
from secureboost.errors import InputError
from secureboost.sealed.forest import SealedForest
from secureboost.sealed.tree import SealedTree, is_part_of
from secureboost.sealed.widths import FRACTION, MARGIN_BITS


def unsealed(
    forest: SealedForest, handed: Sequence[Sequence[SealedTree]], tables: Sequence[LookupTable]
) -> Forest:
    """`handed` has each passive party's trees, and `tables` every party's lookup table."""
    for party, theirs in enumerate(handed, 1):
        shaped = [tree.party for tree in theirs] == [tree.party for tree in forest.trees]
        fits = len(tables[party].features) == sum(feature.party == party for feature in forest.features)
        if not (shaped and fits and is_part_of(party, theirs, tables[party].records)):
            raise InputError(f"Party {party}'s part comes from another model.")
    by_tree = zip(forest.trees, *handed, strict=True)
    trees = tuple(_tree(number % forest.outputs, parts, tables) for number, parts in enumerate(by_tree))
    return Forest(
        forest.objective, forest.classes, forest.base_margin, forest.features, trees, forest.averaged
    )


def _tree(output: int, parts: Sequence[SealedTree], tables: Sequence[LookupTable]) -> Tree:
    def opened(field: str) -> Float64s:
        shares = np.array([getattr(part, field) for part in parts], np.uint64)
        return np.asarray(shares.sum(axis=0).view(np.int64), np.float64)

    units, weights = parts[0].units, opened("weight")
    assert units
    # Secret shares that do not belong together add up to random words.
    if np.abs(weights).max() > 2.0**MARGIN_BITS:
        raise InputError("The parts do not add up to a model. Ask each peer to hand its part over again.")
    party = np.array(parts[0].party, np.int32)
    record = np.max([part.record for part in parts], axis=0).astype(np.int32)
    firsts = np.cumsum([0, *(len(table.features) for table in tables)])
    feature, missing_left = np.full(len(party), -1, np.int32), np.zeros(len(party), np.bool_)
    for node in np.flatnonzero(party >= 0):
        table = tables[party[node]]
        split = table.records[record[node]].split
        feature[node] = firsts[party[node]] + split.feature
        missing_left[node] = table.features[split.feature].bins - 1 in split.left_bins
    return Tree(
        output,
        party,
        record,
        group_start=record,
        group_size=np.where(party < 0, -1, 1).astype(np.int32),
        feature=feature,
        missing_left=missing_left,
        cover=opened("cover") * units.cover,
        gain=opened("gain") * units.gain,
        weight=np.ldexp(weights * units.margin, -FRACTION),
    )
