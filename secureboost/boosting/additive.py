"""What makes an additive model a sound scorecard: no bin rests on a few rows, and an unseen one is neutral.

A tree whose feature has a bin without training rows begins with a guard: a split that sends such bins to a
leaf of the tree's mean. Predictions, contributions, curves and exports then need no special case.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.grower import Gradients, Grower, PooledFeatures, Rules
from secureboost.boosting.interfaces import Feature, Recorder, RoutingRequest, Split, ask
from secureboost.boosting.tree import FlatTrees, Tree

MIN_BIN_ROWS = 20
_NEUTRAL_LEAF = 2


def with_pool(feature: FeatureBins, max_bin: int) -> FeatureBins:
    """Give unseen categories a bin, so that they do not take the points of missing values."""
    if feature.pooled or not 0 < len(feature.categories) < max_bin:
        return feature
    return replace(feature, counts=(*feature.counts[:-1], 0, feature.counts[-1]), pooled=True)


def fold_rare_missing(features: Sequence[FeatureBins], binned: UInt16s) -> None:
    """For training only: too few missing values to judge join the commonest bin, so theirs is unseen."""
    for feature, row in zip(features, binned, strict=True):
        missing = row == feature.bins - 1
        if np.count_nonzero(missing) < MIN_BIN_ROWS:
            row[missing] = np.argmax(feature.counts[:-1])


def with_neutral_weight(tree: Tree) -> Tree:
    """Call once the other leaves have their final weights."""
    return replace(tree, weight=np.where(tree.cover == 0, FlatTrees([tree]).means[0], tree.weight))


class AdditiveGrower:
    """No fitted row reaches a neutral leaf, so the tree below a guard grows as if it stood alone."""

    def __init__(
        self, rules: Rules, pooled: PooledFeatures, recorders: Sequence[Recorder], gradients: Gradients
    ) -> None:
        self._features, self._recorders = pooled.features, recorders
        self._grower = Grower(
            rules, pooled, [_Guarded(self, party, each) for party, each in enumerate(recorders)], gradients
        )
        self._first_tree = 0
        # By tree: the guard's record, and whether missing values pass it.
        self._guards: dict[int, tuple[int, bool]] = {}

    def grow(self, first_tree: int) -> tuple[list[Tree], list[Int32s]]:
        self._first_tree = first_tree
        trees, leaves = self._grower.grow(first_tree)
        for number, (record, missing_left) in sorted(self._guards.items()):
            output = number - first_tree
            party, at = int(trees[output].party[0]), leaves[output]
            everyone = np.zeros((1, len(at)), np.int16)
            request = RoutingRequest(0, np.array([record], np.int32), np.ones(1, np.int32), everyone)
            # Rows that are held out, or were not drawn, can be in an unseen bin.
            (seen,) = ask(self._recorders[party], party, request)
            trees[output] = _below_guard(trees[output], record, missing_left)
            leaves[output] = np.where(seen, at + _NEUTRAL_LEAF, _NEUTRAL_LEAF).astype(np.int32)
        return trees, leaves

    def record(self, party: int, tree: int, depth: int, splits: Sequence[Split]) -> int:
        recorder = self._recorders[party]
        if depth == 0:
            feature, sums = self._root_sums(tree - self._first_tree, party, splits[0].feature)
            seen = np.count_nonzero(sums, axis=1) > 0
            # Numbers between two seen ones are no surprise.
            seen[:-1] |= not feature.categorical
            if not seen.all():
                guard = Split(feature.index, tuple(np.flatnonzero(seen).tolist()))
                self._guards[tree] = recorder.record(tree, 0, [guard]), bool(seen[-1])
        return recorder.record(tree, depth + (tree in self._guards), splits)

    def _root_sums(self, output: int, party: int, index: int) -> tuple[Feature, Int64s]:
        position = [(each.party, each.index) for each in self._features].index((party, index))
        feature, start = self._features[position], sum(each.bins for each in self._features[:position])
        return feature, self._grower.root_histograms[output, start : start + feature.bins]


class _Guarded:
    """One party's recorder, as the tree below a guard sees it."""

    def __init__(self, grower: AdditiveGrower, party: int, recorder: Recorder) -> None:
        self._grower, self._party, self.route = grower, party, recorder.route

    def record(self, tree: int, depth: int, splits: Sequence[Split]) -> int:
        return self._grower.record(self._party, tree, depth, splits)


def _below_guard(tree: Tree, record: int, missing_left: bool) -> Tree:
    guard_and_leaf = {
        "party": (tree.party[0], -1),
        "record": (record, -1),
        "group_start": (record, -1),
        "group_size": (1, -1),
        "feature": (tree.feature[0], -1),
        "missing_left": (missing_left, False),
        "cover": (tree.cover[0], 0),
        "gain": (0, 0),
        "weight": (tree.weight[0], 0),
    }
    arrays = {name: np.insert(getattr(tree, name), [0, 1], new) for name, new in guard_and_leaf.items()}
    return Tree(tree.output, **arrays)
