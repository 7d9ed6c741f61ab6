"""Growing one round's trees, one for each output, a level at a time.

While it grows, a tree is a heap: the root has place 1, and place p has children 2p and 2p + 1. The node at
place p of an output's tree is number `output * places + p`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Float64s, Int32s, Int64s
from secureboost.boosting.candidates import Candidates, with_decoys
from secureboost.boosting.constraints import Constraints
from secureboost.boosting.interfaces import (
    HistogramSource,
    InconsistentPartyError,
    Level,
    Recorder,
    RoutingRequest,
    Split,
    ask,
    slots_at,
)
from secureboost.boosting.splitting import Nodes, Penalties, find_splits
from secureboost.boosting.tree import Tree
from secureboost.compiled import compiled
from secureboost.compute.threads import concurrently
from secureboost.errors import InputError

# Nodes times candidates searched at once, which bounds memory and stays near the cache.
SEARCH_CELLS = 1 << 16

FRACTION_BITS = 30


class PooledFeatures:
    """The features of all parties that one round may split on. `sampled` holds their ascending positions."""

    def __init__(self, sources: Sequence[HistogramSource], sampled: Int64s) -> None:
        self.sampled = sampled
        self.features = []
        self._sources = []
        start = 0
        for source in sources:
            offered = source.features
            positions = (sampled[(sampled >= start) & (sampled < start + len(offered))] - start).astype(
                np.int32
            )
            if len(positions):
                features = [offered[position] for position in positions]
                self.features += features
                self._sources.append((source, positions, features))
            start += len(offered)

    def check_size(self, outputs: int, max_depth: int) -> None:
        for _, _, features in self._sources:
            cells = outputs * slots_at(max_depth - 1) * sum(feature.bins for feature in features)
            if cells > limits.MAX_LEVEL_CELLS:
                raise InputError(
                    f"The deepest level would need {cells:,} sums of one party; the most is "
                    f"{limits.MAX_LEVEL_CELLS:,}. Lower max_depth, max_bin or colsample_bytree."
                )

    def histograms(self, level: Level, outputs: Int64s, slots: Int64s) -> Int64s:
        """Ask every source for the whole level; return (len(slots), cells, 2) for the given slots."""
        calls = [partial(source.histograms, level, positions) for source, positions, _ in self._sources]
        answers = concurrently(calls)
        for sums, (_, _, features) in zip(answers, self._sources, strict=True):
            cells = sum(feature.bins for feature in features)
            if sums.shape != (level.slots.shape[1], level.slot_count, cells, 2):
                raise InconsistentPartyError(features[0].party, "sent the wrong number of sums")
        return np.concatenate([sums[outputs, slots] for sums in answers], axis=1)


@dataclass(frozen=True)
class Gradients:
    """g and h in fixed point: `integers` (rows, outputs, 2), up to 2**30, times `units` (outputs, 2)."""

    integers: Int64s
    units: Float64s


def quantise(g: Float64s, h: Float64s, rows: Bools) -> Gradients:
    """Scale each output's g and h by a power of two. They cover the true `rows`; the others get zeros."""
    integers = np.zeros((len(rows), g.shape[1], 2), np.int64)
    units = np.empty((g.shape[1], 2))
    places = slice(None) if rows.all() else np.flatnonzero(rows)
    for output, which in np.ndindex(units.shape):
        values = (g, h)[which][:, output]
        largest = np.abs(values).max(initial=0)
        if not largest < 1e100:  # Also false for NaN. The limit leaves room to square a sum.
            raise InputError(
                "The gradients are no longer finite. Lower learning_rate, set max_delta_step, "
                "or check the objective function."
            )
        units[output, which] = np.ldexp(1.0, np.frexp(max(largest, 1e-100))[1] - FRACTION_BITS)
        integers[places, output, which] = np.rint(values / units[output, which])
    return Gradients(integers, units)


@dataclass(frozen=True)
class Rules:
    """What shapes every tree of a run. With `split_alike`, a round's trees have the same splits."""

    max_depth: int
    max_leaves: int
    penalties: Penalties
    constraints: Constraints
    split_alike: bool


@dataclass(frozen=True)
class Choice:
    """A node's best split. `position` is among the sampled features, and `left` holds G and H."""

    node: int
    gain: float
    position: int
    split: Split
    left: Int64s


class Grower:
    def __init__(
        self, rules: Rules, pooled: PooledFeatures, recorders: Sequence[Recorder], gradients: Gradients
    ) -> None:
        self._rules, self._pooled, self._recorders, self._gradients = rules, pooled, recorders, gradients
        self._candidates = Candidates(pooled.features)
        rows, self._outputs, _ = gradients.integers.shape
        self._places = 2 << rules.max_depth
        size = self._outputs * self._places
        self._roots = np.arange(1, size, self._places)
        # (outputs, rows): the node that each row has reached.
        self._at = np.repeat(self._roots.astype(np.int32)[:, None], rows, axis=1)
        self._party, self._record, self._feature = np.full((3, size), -1, np.int32)
        self._group_start, self._group_size = np.full((2, size), -1, np.int32)
        self._missing_left = np.zeros(size, np.bool_)
        self._gain = np.zeros(size)
        self._bounds = np.tile([-np.inf, np.inf], (size, 1))
        self._totals = np.zeros((size, 2), np.int64)
        self._totals[self._roots] = np.einsum("rop->op", gradients.integers)
        self._row_counts = np.zeros(size, np.int64)

    def grow(self, first_tree: int) -> tuple[list[Tree], list[Int32s]]:
        """Return the trees, with leaf weights not yet shrunk, and each row's leaf in each of them.

        Every level is summed even if no node is left, so that what a peer sees does not follow the tree.
        """
        nodes = self._roots
        histograms = self.root_histograms = self._sum(0, nodes)
        for depth in range(self._rules.max_depth):
            choices = self._within_max_leaves(self._search(depth, nodes, histograms))
            parents = np.array([choice.node for choice in choices], np.int64)
            self._split(parents, choices)
            self._route(depth, parents, self._add_records(first_tree, depth, choices))
            if depth + 1 < self._rules.max_depth:
                nodes, histograms = self._next_level(depth + 1, parents, histograms[np.isin(nodes, parents)])
        trees, leaves = zip(*map(self._finish, range(self._outputs)), strict=True)
        return list(trees), list(leaves)

    def _children(self, parents: Int64s) -> Int64s:
        """Return (parents, 2): left and right."""
        return (parents + parents % self._places)[:, None] + np.arange(2)

    def _sum(self, depth: int, nodes: Int64s) -> Int64s:
        """Return (nodes, cells, 2). At most one of two siblings may be among the nodes."""
        outputs, places = np.divmod(nodes, self._places)
        slots = (places - (1 << depth)) // 2
        slot_of = np.full(len(self._gain), -1, np.int32)
        slot_of[nodes] = slots
        level = Level(depth, self._gradients.integers, np.ascontiguousarray(slot_of.take(self._at).T))
        return self._pooled.histograms(level, outputs, slots)

    def _next_level(self, depth: int, parents: Int64s, of_parents: Int64s) -> tuple[Int64s, Int64s]:
        """Sum the child with fewer rows; its sibling's histogram is the parent's minus that."""
        children, each = self._children(parents), np.arange(len(parents))
        smaller = self._row_counts[children].argmin(axis=1)
        summed = self._sum(depth, children[each, smaller])
        histograms = np.empty((len(parents), 2, *summed.shape[1:]), np.int64)
        histograms[each, smaller], histograms[each, 1 - smaller] = summed, of_parents - summed
        return children.ravel(), histograms.reshape(-1, *summed.shape[1:])

    def _search(self, depth: int, nodes: Int64s, histograms: Int64s) -> list[Choice]:
        tied = self._outputs if self._rules.split_alike else 1
        grid = np.arange(len(nodes)).reshape(tied, len(nodes) // tied)
        step = max(1, SEARCH_CELLS // (tied * len(self._candidates)))
        batches = [grid[:, start : start + step] for start in range(0, grid.shape[1], step)]
        choices = [choice for at in batches for choice in self._choose(depth, nodes[at], histograms[at])]
        return sorted(choices, key=lambda choice: choice.node)

    def _choose(self, depth: int, nodes: Int64s, histograms: Int64s) -> list[Choice]:
        """The best split of each column of `nodes`, whose rows are the trees that must split alike."""
        rules, sampled = self._rules, self._pooled.sampled
        outputs, places = np.divmod(nodes, self._places)
        ancestors = (nodes - places)[0, :, None] + (places[0, :, None] >> np.arange(1, depth + 1))
        described = Nodes(
            np.ascontiguousarray(histograms.transpose(3, 0, 1, 2)),
            self._totals.T[:, nodes],
            self._gradients.units.T[:, outputs, None],
            self._bounds.T[:, nodes, None],
            rules.constraints.allowed(self._feature[ancestors])[:, sampled],
        )
        best = find_splits(described, self._candidates, rules.penalties, rules.constraints.signs[sampled])
        choices = []
        for index in np.flatnonzero(best.gain > 0):
            position = self._candidates.feature[best.candidate[index]]
            split = self._candidates.split(best.candidate[index], best.order[index])
            for node, left in zip(nodes[:, index].tolist(), best.left[:, :, index].T, strict=True):
                choices.append(Choice(node, best.gain[index] / len(nodes), position, split, left))
        return choices

    def _within_max_leaves(self, choices: list[Choice]) -> list[Choice]:
        """As in XGBoost's depthwise growth, nodes further left are split first."""
        if not self._rules.max_leaves:
            return choices
        leaves = 1 + np.count_nonzero(self._feature.reshape(self._outputs, -1) >= 0, axis=1)
        kept = []
        for choice in choices:
            leaves[choice.node // self._places] += 1
            if leaves[choice.node // self._places] <= self._rules.max_leaves:
                kept.append(choice)
        return kept

    def _split(self, parents: Int64s, choices: list[Choice]) -> None:
        children = self._children(parents)
        for choice, (left, right) in zip(choices, children, strict=True):
            node, feature = choice.node, self._pooled.features[choice.position]
            self._party[node], self._feature[node] = feature.party, self._pooled.sampled[choice.position]
            self._missing_left[node] = choice.split.left_bins[-1] == feature.bins - 1
            self._gain[node] = choice.gain
            self._totals[left], self._totals[right] = choice.left, self._totals[node] - choice.left
        # Under a monotone split, the midpoint of the children's weights caps one side and floors the other.
        self._bounds[children] = self._bounds[parents, None]
        middles = self._weights(children.ravel()).reshape(-1, 2).mean(axis=1)
        signs = self._rules.constraints.signs[self._feature[parents]]
        for sign, (lower, higher) in ((1, children.T), (-1, children.T[::-1])):
            ordered = signs == sign
            self._bounds[lower[ordered], 1] = self._bounds[higher[ordered], 0] = middles[ordered]

    def _add_records(self, first_tree: int, depth: int, choices: list[Choice]) -> dict[int, Int32s]:
        """Have the owners record the splits. Return each one's groups as rows of (output, first, count)."""
        by_party: dict[int, dict[int, list[Choice]]] = {}
        for choice in choices:
            by_output = by_party.setdefault(int(self._party[choice.node]), {})
            by_output.setdefault(choice.node // self._places, []).append(choice)

        def record(party: int) -> Int32s:
            groups = []
            for output, group in by_party[party].items():
                splits = sorted({split for choice in group for split in self._records_for(choice)})
                first = self._recorders[party].record(first_tree + output, depth, splits)
                record_of = {split: record for record, split in enumerate(splits, first)}
                nodes = [choice.node for choice in group]
                self._record[nodes] = [record_of[choice.split] for choice in group]
                self._group_start[nodes], self._group_size[nodes] = first, len(splits)
                groups.append((output, first, len(splits)))
            return np.array(groups, np.int32)

        parties = sorted(by_party)
        return dict(zip(parties, concurrently([partial(record, party) for party in parties]), strict=True))

    def _records_for(self, choice: Choice) -> list[Split]:
        feature = self._pooled.features[choice.position]
        return with_decoys(choice.split, feature) if feature.party else [choice.split]

    def _route(self, depth: int, parents: Int64s, groups: dict[int, Int32s]) -> None:
        """Move rows to the children, and check that those sent left add up to the winning sums."""
        requests = {party: self._request(depth, parents, party, *groups[party].T) for party in groups}
        answers = concurrently(
            [partial(ask, self._recorders[party], party, asked) for party, asked in requests.items()]
        )
        goes_left = np.zeros(self._at.shape, np.bool_)
        for (party, asked), answer in zip(requests.items(), answers, strict=True):
            goes_left[groups[party][:, 0]] |= answer & (asked.choices >= 0)
        lefts = self._children(parents)[:, 0]
        moves = np.repeat(np.arange(len(self._gain), dtype=np.int32)[:, None], 2, axis=1)
        moves[parents] = self._children(parents)[:, ::-1]
        arrived = np.zeros_like(self._totals)
        _move_rows(self._at, goes_left, moves, self._gradients.integers, arrived, self._row_counts)
        wrong = parents[(arrived[lefts] != self._totals[lefts]).any(axis=1)]
        if len(wrong):
            fault = "sent rows to the left whose gradients do not add up to its histogram's sums"
            raise InconsistentPartyError(int(self._party[wrong[0]]), fault)

    def _request(
        self, depth: int, parents: Int64s, party: int, outputs: Int32s, firsts: Int32s, counts: Int32s
    ) -> RoutingRequest:
        owned = parents[self._party[parents] == party]
        choice_of = np.full(len(self._gain), -1, np.int16)
        choice_of[owned] = self._record[owned] - firsts[np.searchsorted(outputs, owned // self._places)]
        return RoutingRequest(depth, firsts.copy(), counts.copy(), choice_of.take(self._at[outputs]))

    def _weights(self, nodes: Int64s) -> Float64s:
        g, h = (self._totals[nodes] * self._gradients.units[nodes // self._places]).T
        return np.asarray(np.clip(self._rules.penalties.weight(g, h), *self._bounds[nodes].T))

    def _finish(self, output: int) -> tuple[Tree, Int32s]:
        root = self._roots[output]
        splits = root + np.flatnonzero(self._record[root : root + self._places - 1] >= 0)
        nodes = np.append(root, self._children(splits))
        index_of = np.zeros(len(self._gain), np.int32)
        index_of[nodes] = np.arange(len(nodes))
        tree = Tree(
            output,
            self._party[nodes],
            self._record[nodes],
            self._group_start[nodes],
            self._group_size[nodes],
            self._feature[nodes],
            self._missing_left[nodes],
            self._totals[nodes, 1] * self._gradients.units[output, 1],
            self._gain[nodes],
            self._weights(nodes),
        )
        return tree, index_of.take(self._at[output])


@compiled
def _move_rows(
    at: Int32s, goes_left: Bools, moves: Int32s, gradients: Int64s, sums: Int64s, counts: Int64s
) -> None:
    """Send each row to `moves[node, goes_left]`, and add it to the sums and the count of that node."""
    for output in range(at.shape[0]):
        for row in range(at.shape[1]):
            node = moves[at[output, row], np.uint8(goes_left[output, row])]
            at[output, row] = node
            sums[node, 0] += gradients[row, output, 0]
            sums[node, 1] += gradients[row, output, 1]
            counts[node] += 1
