"""Prediction on shares, from the leaves up: a split's value is `right + bit * (left - right)` for each row.

The owner of a split knows its bit for every row, whether or not the row comes that way. Nobody learns a path.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.local import LocalFeatures
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, concatenate
from secureboost.errors import ProtocolError
from secureboost.sealed.routing import Routes
from secureboost.sealed.tree import SealedTree, joined, restored
from secureboost.sealed.widths import FRACTION, LEAF_BITS, MARGIN_BITS

# Nodes times rows in one pass, and about the most nodes. Both bound memory.
BATCH_CELLS = 1 << 21
BATCH_NODES = 1 << 16


@dataclass(frozen=True)
class _Level:
    """`order` puts the values of a level's splits, followed by its `leaves`, in the order of its nodes."""

    routes: Routes
    leaves: Shared
    order: Int64s


class SealedPredictor:
    """One model on one connection. The trees are whole rounds, each with a tree for every output."""

    def __init__(self, mpc: Arithmetic, trees: Sequence[SealedTree], outputs: int) -> None:
        if len(trees) % outputs or any(max(tree.party) >= mpc.party_count for tree in trees):
            raise ProtocolError("The trees do not fit the number of outputs or of parties.")
        self._mpc, self._outputs = mpc, outputs
        self.unit = trees[0].units.margin if trees and trees[0].units else 1.0
        # Every bit is sent for each row and split, so the sums are only as wide as so many rounds need.
        self._bits = LEAF_BITS + (len(trees) // outputs).bit_length() if trees else MARGIN_BITS
        weights = restored(mpc, trees, "weight").narrow(self._bits)
        owners, records = joined(trees, "party"), joined(trees, "record")
        sizes = np.array([len(tree.party) for tree in trees], np.int64)
        roots, tree_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
        # Before a tree's k-th split come its root, k pairs of children, and all of the earlier trees.
        lefts = 2 * (np.cumsum(owners >= 0) - 1) + tree_of + 1
        batch_of = np.repeat(roots[::outputs] // BATCH_NODES, outputs)
        self._batches: list[list[_Level]] = []
        for batch in np.unique(batch_of):
            nodes, levels = roots[batch_of == batch], []
            while len(nodes):
                is_leaf = owners[nodes] < 0
                splits, order = nodes[~is_leaf], np.argsort(np.argsort(is_leaf, kind="stable"))
                routes = Routes(tree_of[splits], owners[splits], records[splits])
                levels.append(_Level(routes, weights[nodes[is_leaf], None], order))
                nodes = (lefts[splits, None] + np.arange(2)).ravel()
            self._batches.append(levels)

    def predict(self, own: Sequence[LocalFeatures], rows: int) -> Float64s | None:
        """Open the sums of the rows' leaves, (rows, outputs), to the active party. Others get None."""
        totals = self._mpc.open(self._sums(own, rows), ACTIVE, "scores")
        return None if totals is None else np.ldexp(totals * self.unit, -FRACTION)

    def totals(self, own: Sequence[LocalFeatures], rows: int) -> Shared:
        """The same sums, still shared, in fixed point and in the trees' own unit."""
        return self._mpc.extend(self._sums(own, rows), MARGIN_BITS)

    def _sums(self, own: Sequence[LocalFeatures], rows: int) -> Shared:
        totals = self._mpc.constant(np.zeros((rows, self._outputs), np.int64), self._bits)
        for levels in self._batches if rows else ():
            step = max(1, BATCH_CELLS // sum(len(level.order) for level in levels))
            parts = [range(start, min(start + step, rows)) for start in range(0, rows, step)]
            totals = totals + concatenate([self._climb(levels, own, some) for some in parts])
        return totals

    def _climb(self, levels: Sequence[_Level], own: Sequence[LocalFeatures], rows: range) -> Shared:
        values = levels[-1].leaves
        for level in levels[-2::-1]:
            switch = self._mpc.switch(level.routes.owners, level.routes.goes_left(own, rows))
            values = values[1::2] + switch.apply(values[::2] - values[1::2])
            if len(level.leaves):
                leaves = level.leaves.broadcast_to((len(level.leaves), len(rows)))
                values = concatenate([values, leaves])[level.order]
        by_round = values.broadcast_to((len(values), len(rows))).reshape(-1, self._outputs, len(rows))
        return by_round.sum(0).transpose(1, 0)
