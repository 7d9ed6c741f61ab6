"""Federated inference: rows descend all trees together, with one request to each party at each depth."""

from collections.abc import Iterator, Sequence

import numpy as np

from secureboost.arrays import Bools, Float64s, Int16s, Int32s
from secureboost.boosting.forest import Forest
from secureboost.boosting.interfaces import Router, RoutingRequest, ask_all
from secureboost.boosting.tree import FlatTrees, Groups
from secureboost.compiled import compiled

# Trees times rows in one pass, at about 7 bytes each.
BATCH_CELLS = 1 << 25


def infer(flat: FlatTrees, routers: Sequence[Router], rows: int) -> Int32s:
    """Return (trees, rows): the leaf that each row reaches, in `flat`'s numbering.

    Every party is asked about all its records and all rows, so a request's size says nothing of the paths.
    """
    at = np.repeat(flat.roots[:, None], rows, axis=1)
    for depth, level in enumerate(flat.levels):
        asked = {groups.party: _request(flat, groups, depth, at) for groups in level}
        for groups, goes_left in zip(level, ask_all(routers, asked, rows), strict=True):
            _descend(at, groups.trees, asked[groups.party].choices, goes_left, flat.left)
    return at


def predict_margins(
    forest: Forest, routers: Sequence[Router], rows: int, base: Float64s | None = None
) -> Float64s:
    """Return (rows, outputs). Leaves are added in the trees' order, exactly as in training.

    `base` is the rows' own base margins, in place of the model's.
    """
    margins = _base_margins(forest, rows, base)
    for flat, leaves in _batches(forest, routers, rows):
        _add_leaves(leaves, flat.outputs, flat.weight, forest.tree_scale, margins)
    return margins


def explain(
    forest: Forest, routers: Sequence[Router], rows: int, base: Float64s | None = None
) -> tuple[Float64s, Float64s]:
    """Return the margins, and contributions that add up to them: (rows, outputs, features + 1), bias last.

    Each split on a row's path credits its feature with the change in the mean leaf weight below the row.
    """
    margins = _base_margins(forest, rows, base)
    credits = np.zeros((rows, forest.outputs, len(forest.features) + 1))
    credits[:, :, -1] = margins
    for flat, leaves in _batches(forest, routers, rows):
        _add_leaves(leaves, flat.outputs, flat.weight, forest.tree_scale, margins)
        means = flat.means * forest.tree_scale
        _credit_paths(leaves, flat.roots, flat.outputs, flat.parent, flat.feature, means, credits)
    return margins, credits


def _base_margins(forest: Forest, rows: int, base: Float64s | None) -> Float64s:
    return np.repeat(forest.base_margin[None], rows, axis=0) if base is None else base.astype(np.float64, "C")


def _batches(forest: Forest, routers: Sequence[Router], rows: int) -> Iterator[tuple[FlatTrees, Int32s]]:
    size = max(1, BATCH_CELLS // max(rows, 1))
    for first in range(0, max(len(forest.trees), 1), size):
        flat = forest.flat if size >= len(forest.trees) else FlatTrees(forest.trees[first : first + size])
        yield flat, infer(flat, routers, rows)


def _request(flat: FlatTrees, groups: Groups, depth: int, at: Int32s) -> RoutingRequest:
    choices = np.empty((len(groups.trees), at.shape[1]), np.int16)
    _choose(at, groups.trees, groups.party, flat.party, flat.choice, choices)
    return RoutingRequest(depth, groups.firsts, groups.counts, choices)


@compiled
def _choose(at: Int32s, trees: Int32s, party: int, owners: Int32s, choice: Int16s, choices: Int16s) -> None:
    for group in range(len(trees)):
        nodes = at[trees[group]]
        for row in range(len(nodes)):
            # The OR gives -1 at another party's node, without a branch that the processor would mispredict.
            choices[group, row] = choice[nodes[row]] | -np.int16(owners[nodes[row]] != party)


@compiled
def _descend(at: Int32s, trees: Int32s, choices: Int16s, goes_left: Bools, left: Int32s) -> None:
    for group in range(len(trees)):
        nodes = at[trees[group]]
        for row in range(len(nodes)):
            child = left[nodes[row]] + 1 - goes_left[group, row]
            nodes[row] += (child - nodes[row]) * (choices[group, row] >= 0)


@compiled
def _add_leaves(leaves: Int32s, outputs: Int32s, weights: Float64s, scale: float, margins: Float64s) -> None:
    for tree in range(leaves.shape[0]):
        for row in range(leaves.shape[1]):
            margins[row, outputs[tree]] += scale * weights[leaves[tree, row]]


@compiled
def _credit_paths(
    leaves: Int32s,
    roots: Int32s,
    outputs: Int32s,
    parents: Int32s,
    features: Int32s,
    means: Float64s,
    credits: Float64s,
) -> None:
    for row in range(leaves.shape[1]):
        for tree in range(leaves.shape[0]):
            node = leaves[tree, row]
            while node != roots[tree]:
                parent = parents[node]
                credits[row, outputs[tree], features[parent]] += means[node] - means[parent]
                node = parent
            credits[row, outputs[tree], -1] += means[node]
