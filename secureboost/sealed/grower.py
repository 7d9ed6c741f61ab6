"""Growing one round's trees on shares, a level at a time.

Every party learns which nodes split and whose they are, and a node's owner learns the split. Rows are never
told apart: each node has a g and h for every row, which are zero where the row is elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost import limits
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.interfaces import Split
from secureboost.boosting.local import LocalFeatures
from secureboost.crypto.mpc import Arithmetic, Bits, Shared, concatenate, stack
from secureboost.errors import ProtocolError
from secureboost.sealed.candidates import SealedCandidates
from secureboost.sealed.categories import Categories
from secureboost.sealed.constraints import Interactions, monotone_bounds, within_max_leaves
from secureboost.sealed.histograms import PooledSums
from secureboost.sealed.penalties import SealedPenalties
from secureboost.sealed.plan import Plan
from secureboost.sealed.routing import Routes
from secureboost.sealed.splitting import Nodes, Splitter

# Nodes times candidates searched at once, and nodes times rows routed at once. Both bound memory.
SEARCH_CELLS = 1 << 15
ROUTED_CELLS = 1 << 21
_PLACE_BITS = limits.MAX_DEPTH + 2


@dataclass
class Level:
    """The nodes at one depth, by tree and from the left. `owners` is -1 at a leaf.

    `records` is (tied, nodes), and `hessians` the nodes' H where that is not what splits go by.
    """

    trees: Int64s
    nodes: Nodes
    hessians: Shared
    owners: Int64s
    records: Int64s
    gains: Shared


@dataclass(frozen=True)
class _Choice:
    """Each node's best split. Its children's arrays end in (nodes, 2)."""

    children: Nodes
    carried: dict[str, Shared]


class Grower:
    def __init__(
        self,
        mpc: Arithmetic,
        plan: Plan,
        own: Sequence[LocalFeatures],
        sums: PooledSums,
        candidates: SealedCandidates,
        penalties: SealedPenalties,
        signs: Float64s,
    ) -> None:
        self._mpc, self._plan, self._own, self._sums = mpc, plan, own, sums
        self._candidates, self._penalties = candidates, penalties
        self._splitter = Splitter(mpc, plan, candidates, penalties, signs)
        self._categories = Categories(mpc, candidates, penalties) if candidates.is_sorted.any() else None
        self._roots, self._channels = plan.outputs // plan.tied, plan.tied + 1
        restricted = plan.groups or plan.ensemble == "additive"
        self._interactions = Interactions(mpc, plan, candidates.sampled, self._roots) if restricted else None
        self._leaves = np.ones(self._roots, np.int64)

    def grow(self, first_tree: int, vectors: Shared) -> list[Level]:
        """`vectors` is as in `Gradients`."""
        totals, channels = vectors.sum(1).transpose(1, 0), self._channels
        places = self._mpc.constant(np.zeros(self._roots, np.int64), _PLACE_BITS)
        roots = self._splitter.describe(
            totals[:channels], self._penalties.bounds[:, None], places, is_root=True
        )
        levels = [self._level(np.arange(self._roots), roots, totals[channels:])]
        if not len(self._candidates):
            return levels
        histograms = self._sums.histograms(vectors[..., :channels], roots.totals, self._candidates)
        for depth in range(self._plan.max_depth):
            level = levels[-1]
            keys = self._categories.keys(histograms, level.nodes.totals) if self._categories else None
            choice = self._search(depth, level.nodes, histograms, keys)
            self._decide(level, choice)
            parents = np.flatnonzero(level.owners >= 0)
            if not len(parents):
                break
            children, splits = self._tell_owners(level.owners[parents], choice, parents, histograms, keys)
            level.records[:, parents] = self._record(first_tree, depth, level, parents, splits)
            if self._interactions and depth + 1 < self._plan.max_depth:
                self._interactions.descend(parents, choice.carried["position"][parents])
            vectors, histograms, hessians = self._descend(depth, level, children, vectors, histograms)
            flat = Nodes(*(array.reshape(*array.shape[:-2], 2 * len(parents)) for array in children.arrays))
            levels.append(self._level(np.repeat(level.trees[parents], 2), flat, hessians))
        return levels

    def _level(self, trees: Int64s, nodes: Nodes, hessians: Shared) -> Level:
        gains = self._mpc.constant(np.zeros(len(trees), np.int64), nodes.score.bits)
        records = np.full((self._plan.tied, len(trees)), -1)
        return Level(trees, nodes, hessians, np.full(len(trees), -1), records, gains)

    def _search(self, depth: int, nodes: Nodes, histograms: Shared, keys: Shared | None) -> _Choice:
        mpc, candidates, count = self._mpc, self._candidates, nodes.score.size
        carried = {"told": mpc.constant(candidates.told, len(candidates).bit_length() + 1)}
        if self._categories and keys is not None:
            keys, histograms = self._categories.sort(keys, histograms)
            carried["first_left"] = keys.take(candidates.first_left, -1)
            carried["missing_left"] = mpc.constant(candidates.missing_left, 2)
        allowed = None
        if self._interactions:
            carried["position"] = mpc.constant(candidates.position, len(candidates.features).bit_length() + 1)
            allowed = self._interactions.allowed().take(candidates.position, -1) if depth else None

        step, found = max(1, SEARCH_CELLS // (self._plan.tied * len(candidates))), []
        for some in (slice(start, start + step) for start in range(0, count, step)):
            left = candidates.left_sums(histograms[:, some], nodes.totals[:, some])
            batch = {name: x.broadcast_to((count, len(candidates)))[some] for name, x in carried.items()}
            found.append(
                self._splitter.best(nodes.at(some), left, None if allowed is None else allowed[some], batch)
            )
        left = concatenate([left for left, _ in found], -1)
        won = {name: concatenate([batch[name] for _, batch in found]) for name in found[0][1]}

        places = nodes.place[:, None] * 2 + np.arange(2)
        children = self._splitter.describe(
            stack([left, nodes.totals - left], -1), nodes.bounds[..., None], places
        )
        if self._plan.monotone:
            children = replace(
                children, bounds=monotone_bounds(mpc, children.bounds, children.weight[0], won["sign"])
            )
        return _Choice(children, won)

    def _decide(self, level: Level, choice: _Choice) -> None:
        """Open to every party whether each node splits, and whose it is."""
        mpc, plan = self._mpc, self._plan
        gains = choice.children.score.sum(-1) - level.nodes.score
        too_little = mpc.less(gains, self._penalties.least_gain(level.nodes.totals[-1]))
        owners = mpc.select(too_little, 0, choice.carried["owner"])
        if plan.max_leaves:
            owners = within_max_leaves(
                mpc, owners, level.nodes.place, level.trees, plan.max_leaves - self._leaves
            )
        opened = mpc.open(owners, None, "tree shape")
        assert opened is not None
        if not np.isin(opened, [0, *self._candidates.owner + 1]).all():
            raise ProtocolError("A node was given to a party that has no split to offer.")
        level.owners, level.gains = opened - 1, gains * (opened > 0)
        self._leaves += np.bincount(level.trees[opened > 0], minlength=self._roots)

    def _tell_owners(
        self, owners: Int64s, choice: _Choice, parents: Int64s, histograms: Shared, keys: Shared | None
    ) -> tuple[Nodes, dict[int, Split]]:
        """Open each split to its owner. Return the parents' children, and this process's splits by parent."""
        candidates, children = self._candidates, choice.children.at(parents, slice(None))
        told = self._open_to(owners, choice.carried["told"][parents], "split")
        if not all(
            0 <= told[at] < len(candidates) and candidates.owner[told[at]] == owners[at] for at in told
        ):
            raise ProtocolError("A party was told of a split that is not one of its own.")
        splits = {at: candidates.split(int(number)) for at, number in told.items()}
        if not self._categories or keys is None or not np.isin(owners, self._categories.owners).any():
            return children, splits

        positions = np.full(len(parents), -1)
        positions[list(told)] = candidates.position[np.array(list(told.values()), np.intp)]
        first_left, missing_left = (choice.carried[name][parents] for name in ("first_left", "missing_left"))
        sides, swapped = self._categories.sides(
            owners, positions, keys[parents], histograms[-1][parents], first_left, missing_left
        )
        asking = np.where(np.isin(owners, self._categories.owners), owners, -1)
        for at, left in self._open_to(asking, sides, "categories").items():
            if candidates.is_sorted[positions[at]]:
                splits[at] = self._categories.split(positions[at], left)
        mirrored = children.at(slice(None, None, -1))
        return Nodes(*self._mpc.select_each(swapped[:, None], mirrored.arrays, children.arrays)), splits

    def _open_to(self, owners: Int64s, values: Shared | Bits, purpose: str) -> dict[int, NDArray[Any]]:
        learned: dict[int, NDArray[Any]] = {}
        for party in np.unique(owners[owners >= 0]).tolist():
            lines = np.flatnonzero(owners == party)
            if (opened := self._mpc.open(values[lines], party, purpose)) is not None:
                learned.update(zip(lines.tolist(), opened, strict=True))
        return learned

    def _record(
        self, first_tree: int, depth: int, level: Level, parents: Int64s, splits: dict[int, Split]
    ) -> Int64s:
        """Add this process's splits to their lookup tables, and return their ids, (tied, parents)."""
        tied, trees, owners = self._plan.tied, level.trees[parents], level.owners[parents]
        records = np.full((tied, len(parents)), -1)
        # An additive tree's first level is left for its guard.
        depth += self._plan.ensemble == "additive"
        for local in self._own:
            for tree in np.unique(trees[owners == local.party]).tolist():
                nodes = np.flatnonzero((owners == local.party) & (trees == tree)).tolist()
                rank = {split: rank for rank, split in enumerate(sorted({splits[at] for at in nodes}))}
                for output in range(tied):
                    first = local.record(first_tree + tree + output, depth, list(rank))
                    records[output, nodes] = [first + rank[splits[at]] for at in nodes]
        return records

    def _descend(
        self, depth: int, level: Level, children: Nodes, vectors: Shared, histograms: Shared
    ) -> tuple[Shared, Shared, Shared]:
        """Return the children's vectors, histograms and hessians, as far as deeper levels need them.

        The left child's vectors are its parent's times the owner's bits, and the right child has the rest.
        """
        parents, channels, rows = np.flatnonzero(level.owners >= 0), self._channels, self._plan.rows
        has_hessians, levels_left = len(level.hessians) > 0, self._plan.max_depth - depth - 1
        if not levels_left and not has_hessians:
            return vectors, histograms, level.hessians.reshape(0, 2 * len(parents))
        routes = Routes(level.trees[parents], level.owners[parents], level.records[0, parents])
        goes_left, step = routes.goes_left(self._own, range(rows)), max(1, ROUTED_CELLS // rows)
        below, sums, hessians = [], [], []
        for some in (slice(start, start + step) for start in range(0, len(parents), step)):
            whole = vectors[parents[some]]
            left = self._mpc.switch(routes.owners[some], goes_left[some]).apply(whole)
            hessians.append(left[..., channels:].sum(1).transpose(1, 0))
            if levels_left:
                totals = children.totals[:, some, 0]
                sums.append(self._sums.histograms(left[..., :channels], totals, self._candidates))
            if levels_left + has_hessians > 1:
                below.append(_both_children(whole, left, 0))
        return (
            concatenate(below) if below else vectors,
            _both_children(histograms[:, parents], concatenate(sums, 1), 1) if sums else histograms,
            _both_children(level.hessians[:, parents], concatenate(hessians, 1), 1),
        )


def _both_children(parents: Shared, left: Shared, axis: int) -> Shared:
    shape = list(parents.shape)
    shape[axis] *= 2
    return stack([left, parents - left], axis + 1).reshape(*shape)
