"""An additive model read as a scorecard: what each bin of each feature adds to the margin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secureboost.arrays import Float64s
from secureboost.boosting.forest import Forest
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import InputError

NOT_ADDITIVE = "This model's trees mix features, so it has no curves. Train with ensemble additive."


class Step(NamedTuple):
    """A leaf: it adds `value` for the bins that go left at the records in `left`, and right at the others."""

    output: int
    value: float
    left: list[int]
    right: list[int]


def is_additive(forest: Forest) -> bool:
    return all(len(set(tree.feature.tolist()) - {-1}) <= 1 for tree in forest.trees)


def curve_steps(forest: Forest, party: int) -> list[Step]:
    """The leaves of that party's trees, each less its tree's mean, as contributions are."""
    if not is_additive(forest):
        raise InputError(NOT_ADDITIVE)
    flat, steps = forest.flat, []
    for leaf in np.flatnonzero((flat.record < 0) & (flat.party[flat.roots[flat.tree]] == party)):
        node, root = leaf, flat.roots[flat.tree[leaf]]
        value = float(flat.weight[leaf] - flat.means[root]) * forest.tree_scale
        steps.append(step := Step(int(flat.outputs[flat.tree[leaf]]), value, [], []))
        while node != root:
            parent = flat.parent[node]
            (step.left if flat.left[parent] == node else step.right).append(int(flat.record[parent]))
            node = parent
    return steps


def curve_constant(forest: Forest) -> Float64s:
    """Return (outputs,): the margin less all the curves."""
    flat = forest.flat
    means = np.bincount(flat.outputs, flat.means[flat.roots], forest.outputs)
    return forest.base_margin + means * forest.tree_scale


def read_curves(steps: Sequence[Step], table: LookupTable, outputs: int) -> list[Float64s]:
    """Return (bins, outputs) for each feature of the lookup table."""
    curves = [np.zeros((feature.bins, outputs)) for feature in table.features]
    for step in steps:
        splits = [table.records[record].split for record in step.left + step.right]
        curve = curves[splits[0].feature]
        sides = [
            np.isin(np.arange(len(curve)), split.left_bins, invert=position >= len(step.left))
            for position, split in enumerate(splits)
        ]
        curve[np.all(sides, axis=0), step.output] += step.value
    return curves


def party_curves(forest: Forest, party: int, table: LookupTable) -> list[Float64s]:
    return read_curves(curve_steps(forest, party), table, forest.outputs)
