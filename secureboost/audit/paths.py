"""The rows' ways through the trees: as they truly are, and as far as the trees' shapes tell one party."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from secureboost.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from secureboost.audit.views import standardised
from secureboost.boosting.local import LocalFeatures


class Shape(NamedTuple):
    """A tree's owners and records by node, -1 at a leaf. The k-th split's children are 2k+1 and 2k+2."""

    party: Int64s
    record: Int64s


class Paths(NamedTuple):
    """`leaves` is (trees, rows). `possible[party][column]` is (rows, bins): the bins that fit its paths."""

    leaves: Int32s
    possible: list[list[Bools]]


def true_paths(trees: Sequence[Shape], owners: Sequence[LocalFeatures]) -> Paths:
    count = owners[0].binned.shape[1]
    leaves = np.zeros((len(trees), count), np.int32)
    possible = [[np.ones((count, each.bins), np.bool_) for each in owner.features] for owner in owners]
    for tree, leaf in zip(trees, leaves, strict=True):
        for node, child in _splits(tree):
            owner, rows = owners[tree.party[node]], np.flatnonzero(leaf == node)
            column, left_bins = _split(owner, tree.record[node])
            goes_left = left_bins[owner.binned[column, rows]]
            leaf[rows] = child + ~goes_left
            possible[owner.party][column][rows] &= left_bins == goes_left[:, None]
    return Paths(leaves, possible)


def nodes_met(
    trees: Sequence[Shape], own: LocalFeatures, weights: Sequence[Float64s] | None = None
) -> list[Float32s]:
    """How many of its own splits, and of the others', this party expects each row to meet.

    It knows a row's side at its own splits, and takes even odds elsewhere. `weights` has (kinds, nodes) for
    each tree, and there are two results for each kind.
    """
    weights = weights or [np.ones((1, len(tree.party))) for tree in trees]
    met = np.zeros((2 * len(weights[0]), own.binned.shape[1]))
    for tree, weight in zip(trees, weights, strict=True):
        chance, is_own = _chances(tree, own), tree.party == own.party
        met += np.vstack([weight * is_own, weight * (~is_own & (tree.party >= 0))], dtype=np.float32) @ chance
    return list(map(standardised, met))


def smaller_sides_met(trees: Sequence[Shape], own: LocalFeatures) -> Float32s:
    """How often this party expects a row to take the smaller side of its splits. Early trees weigh most."""
    met = np.zeros(own.binned.shape[1])
    for number, tree in enumerate(trees, 1):
        chance = _chances(tree, own)
        for node, child in _splits(tree):
            if tree.party[node] == own.party:
                column, left_bins = _split(own, tree.record[node])
                met += chance[child + int(left_bins[own.binned[column]].mean() >= 0.5)] / number
    return standardised(met)


def node_weights(
    trees: Sequence[Shape], owners: Sequence[LocalFeatures], metric: Sequence[float], gains: Sequence[float]
) -> list[Float64s]:
    """What the active party can say of each split's worth: 1, its round's step in the metric, and its gain.

    A column's total gain is spread evenly over its splits, and a peer's over all of that peer's.
    """
    own, counts = owners[0], [len(owner.features) for owner in owners]
    accounts = [
        np.array(
            [
                own.table.records[record].split.feature if party == 0 else counts[0] + party % len(owners)
                for party, record in zip(*tree, strict=True)
            ]
        )
        for tree in trees
    ]
    account_of_column = np.append(
        np.arange(counts[0]), counts[0] + np.repeat(range(1, len(owners)), counts[1:])
    )
    totals = np.bincount(account_of_column, gains, counts[0] + len(owners))
    splits = np.concatenate([each[tree.party >= 0] for each, tree in zip(accounts, trees, strict=True)])
    gain = totals / np.maximum(np.bincount(splits, minlength=len(totals)), 1)
    steps = np.abs(np.diff(metric, prepend=metric[0]))
    steps = np.repeat(steps, -(-len(trees) // len(steps)))
    return [
        np.stack([np.ones(len(each)), np.full(len(each), step), gain[each]])
        for each, step in zip(accounts, steps, strict=False)
    ]


def _chances(tree: Shape, own: LocalFeatures) -> Float32s:
    """Return (nodes, rows): the chance that a row reaches a node, as far as this party can tell."""
    chance = np.ones((len(tree.party), own.binned.shape[1]), np.float32)
    for node, child in _splits(tree):
        if tree.party[node] == own.party:
            column, left_bins = _split(own, tree.record[node])
            chance[child] = chance[node] * left_bins[own.binned[column]]
        else:
            chance[child] = chance[node] / 2
        chance[child + 1] = chance[node] - chance[child]
    return chance


def _splits(tree: Shape) -> Iterator[tuple[int, int]]:
    """Each split and its left child, parents first."""
    return ((node, 2 * rank + 1) for rank, node in enumerate(np.flatnonzero(tree.party >= 0).tolist()))


def _split(owner: LocalFeatures, record: int) -> tuple[int, Bools]:
    split = owner.table.records[record].split
    left_bins = np.zeros(owner.table.features[split.feature].bins, np.bool_)
    left_bins[list(split.left_bins)] = True
    return split.feature, left_bins
