"""Contributions on shares, by the path attribution of `boosting.predictor.explain`.

A split that a row reaches credits its feature with the change in the mean leaf weight below the row. Only the
split's owner knows that feature, so adding the credits up is a sum by bin, in which the splits are the rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, concatenate, stack
from secureboost.crypto.sums.seam import Binned, BinSums
from secureboost.sealed.predictor import BATCH_CELLS
from secureboost.sealed.routing import Routes
from secureboost.sealed.tree import SealedTree, joined, restored
from secureboost.sealed.widths import FRACTION, LEAF_BITS

OpenSums = Callable[[Arithmetic, Binned], BinSums]


class Grouping(NamedTuple):
    """A party's secret: for each feature of its lookup table, the group that is credited for it."""

    table: LookupTable
    groups: Sequence[int]


class SealedExplainer:
    """One model on one connection. `counts` is each party's number of groups, and `own` is by party."""

    def __init__(
        self,
        mpc: Arithmetic,
        trees: Sequence[SealedTree],
        outputs: int,
        counts: Sequence[int],
        own: Mapping[int, Grouping],
        open_sums: OpenSums,
    ) -> None:
        self.mpc, self.outputs, self.counts = mpc, outputs, counts
        self._unit = trees[0].units.margin if trees and trees[0].units else 1.0
        owners, records = joined(trees, "party"), joined(trees, "record")
        sizes = np.array([len(tree.party) for tree in trees], np.int64)
        roots, tree_of = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)
        lefts = 2 * (np.cumsum(owners >= 0) - 1) + tree_of + 1

        # For each level its routes, and which of its splits' children are the next level's splits.
        self._levels: list[tuple[Routes, Int64s]] = []
        nodes, splits = roots[owners[roots] >= 0], np.empty(0, np.int64)
        while len(nodes):
            children = (lefts[nodes, None] + np.arange(2)).ravel()
            deeper = np.flatnonzero(owners[children] >= 0)
            self._levels.append((Routes(tree_of[nodes], owners[nodes], records[nodes]), deeper))
            nodes, splits = children[deeper], np.append(splits, nodes)
        self._owners = owners[splits]

        # Each step of a path changes the mean by less than twice the largest leaf.
        steps = len(trees) // outputs * max(1, len(self._levels))
        weights = restored(mpc, trees, "weight").narrow(LEAF_BITS + 1 + steps.bit_length())
        self._means = weights[roots].reshape(-1, outputs).sum(0)
        left, right = weights[lefts[splits]], weights[lefts[splits] + 1]
        self._going_right, self._gap = (right - weights[splits])[:, None], (left - right)[:, None]

        self._adders: list[Callable[[Shared], Shared]] = []
        for party, count in enumerate(counts):
            theirs = splits[self._owners == party]
            groups = None
            if party in own:
                table, by_feature = own[party]
                groups = [by_feature[table.records[record].split.feature] for record in records[theirs]]
            self._adders.append(self._adder(party, count, tree_of[theirs] % outputs, groups, open_sums))

    def credits(self, own: Sequence[LocalFeatures], rows: range) -> Shared:
        """Return (rows, outputs, groups of all parties), in fixed point and in the trees' own unit."""
        passes = []
        for some in in_steps(rows, BATCH_CELLS // max(1, len(self._owners))):
            by_split = self._by_split(own, some)
            by_party = [
                add(by_split[self._owners == party].transpose(1, 0)).reshape(len(some), self.outputs, count)
                for party, (add, count) in enumerate(zip(self._adders, self.counts, strict=True))
            ]
            passes.append(concatenate(by_party, -1))
        return concatenate(passes)

    def open_sums(self, credits: Shared) -> Float64s | None:
        """What `SealedPredictor.predict` opens, exactly: the changes along a path add up to its leaf."""
        return self.open(self._means + credits.sum(-1), "scores")

    def open_means(self) -> Float64s | None:
        """Return (outputs,): the sum of the trees' means."""
        return self.open(self._means, "mean score")

    def open(self, values: Shared, purpose: str) -> Float64s | None:
        """In the margin's unit, to the active party."""
        opened = self.mpc.open(values, ACTIVE, purpose)
        return None if opened is None else np.ldexp(opened * self._unit, -FRACTION)

    def _by_split(self, own: Sequence[LocalFeatures], rows: range) -> Shared:
        """Return (splits, rows), with 0 where a row does not come."""
        mpc = self.mpc
        if not self._levels:
            return self._gap.broadcast_to((0, len(rows)))
        sides = [routes.goes_left(own, rows) for routes, _ in self._levels]
        changes = self._going_right + mpc.switch(self._owners, np.concatenate(sides)).apply(self._gap)
        # -1 where the row comes, since that takes one bit and its sign takes no message.
        reached = [mpc.constant(-1, 1).broadcast_to(sides[0].shape)]
        for (routes, deeper), side in zip(self._levels[:-1], sides, strict=False):
            left = mpc.switch(routes.owners, side).apply(reached[-1])
            reached.append(stack([left, reached[-1] - left], 1).reshape(-1, len(rows))[deeper])
        return mpc.select(mpc.is_negative(concatenate(reached)), changes)

    def _adder(
        self, party: int, count: int, outputs: Int64s, groups: Sequence[int] | None, open_sums: OpenSums
    ) -> Callable[[Shared], Shared]:
        """From (rows, the party's splits) to (rows, outputs * count)."""
        mpc, cells = self.mpc, self.outputs * count
        if count == 1 or not len(outputs):
            return lambda values: mpc.common(add_by(values, outputs, cells))
        # Each output is a column of the table, in which the other outputs' splits join no bin.
        bins = None
        if groups is not None:
            bins = np.where(outputs == np.arange(self.outputs)[:, None], groups, count).astype(np.uint16)
        table = Binned(len(outputs), np.full(self.outputs, count, np.int32), bins)
        pair = mpc.pair(max(party, 1))
        sums, every = open_sums(pair, table), np.arange(self.outputs, dtype=np.int32)
        return lambda values: mpc.common(sums.sum(values if party <= 1 else mpc.common(values), every))


def add_by(values: Shared, places: Int64s, count: int) -> Shared:
    """Add up the last axis into `count` places."""
    order = np.argsort(places, kind="stable")
    used, starts = np.unique(places[order], return_index=True)

    def add(array: NDArray[Any]) -> NDArray[Any]:
        totals = np.zeros((*array.shape[:-1], count), array.dtype)
        totals[..., used] = np.add.reduceat(array[..., order], starts, -1)
        return totals

    return values.total(add)


def in_steps(rows: range, step: int) -> Iterator[range]:
    step = max(1, step)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def mixes_parties(trees: Sequence[SealedTree]) -> bool:
    return any(len(set(tree.party) - {-1}) > 1 for tree in trees)


def mixes_features(trees: Sequence[SealedTree], table: LookupTable) -> bool:
    """Whether a tree splits on two features of the party that has these trees and this table."""
    return any(
        len({table.records[record].split.feature for record in tree.record if record >= 0}) > 1
        for tree in trees
    )
