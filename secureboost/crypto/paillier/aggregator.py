"""Algorithm 1 of the SecureBoost paper: the passive party sums encrypted gradients by node, feature and bin.

`Aggregator` runs the algorithm and packs the replies. An `Accumulator` holds the rows, here or on a cluster,
and adds each node's rows to a `Histogram`. An upload is the active party's ciphertexts for all the rows.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np

from secureboost import limits
from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.compiled import compiled
from secureboost.compute.threads import ThreadPool
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.engine import Ciphertexts, Evaluator
from secureboost.crypto.paillier.layout import Layout
from secureboost.crypto.paillier.packing import ReplyFormat
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import ProtocolError

_REPLIES_PER_TASK = 64

# The plaintexts to add to so many replies. It is called for the replies in their order.
Masks = Callable[[int], UInt64s]
# Some of a node's rows, ciphertexts that include theirs, and the row with which those ciphertexts begin.
Chunk = tuple[Int64s, Ciphertexts, int]

# Bounds on memory: about 250 MB of joint cells, and 4 MB of row numbers sorted at a time.
_MOST_JOINT_TERMS = 400_000
_ADDITIONS_PER_SORT = 1 << 20
_ALONE = -1

# `Evaluator.add_runs`'s arguments.
Runs = tuple[Ciphertexts, Ciphertexts, Int32s, Int64s]


class Aggregator:
    """Serves one run, one call at a time. A row whose bin is `bin_counts[f]` or more joins no cell of f."""

    def __init__(
        self,
        evaluator: Evaluator,
        accumulator: "Accumulator",
        key: PublicKey,
        rows: int,
        bin_counts: Int32s,
        threads: int,
    ) -> None:
        self._evaluator, self._accumulator = evaluator, accumulator
        self._key, self._rows, self._bin_counts = key, rows, bin_counts
        self._threads = ThreadPool(threads)
        self._kept: Layout | None = None

    def sum(
        self,
        layout: Layout,
        features: Int32s,
        ciphertexts: Iterable[bytes] | None,
        nodes: Int32s | None,
        node_count: int,
        masks: Masks | None = None,
    ) -> Iterator[bytes]:
        """Batches of replies that hold a sum for each node, listed feature and bin, in that order.

        Without `nodes` there is one node of all rows, and ciphertexts are summed as they arrive. With it
        (-1: in no node) they are kept, for later calls that bring none. The request is checked at once, and
        nothing is read or summed until the first reply is drawn. `masks` stands in for `ReplyFormat`'s.
        """
        self._check(layout, features, nodes, node_count)
        if ciphertexts is None and nodes is None:
            raise ProtocolError("A sum over all rows must bring its ciphertexts.")
        if ciphertexts is None and layout != self._kept:
            raise ProtocolError("No ciphertexts have been sent for this layout.")
        sums = self._aggregate(layout, features, ciphertexts, nodes, node_count)
        cells = node_count * int(self._bin_counts[features].sum())
        return self._replies(layout, sums, cells, masks or ReplyFormat(layout).masks)

    def close(self) -> None:
        self._accumulator.close()
        self._threads.close()

    def _aggregate(
        self,
        layout: Layout,
        features: Int32s,
        upload: Iterable[bytes] | None,
        nodes: Int32s | None,
        count: int,
    ) -> Iterator[Ciphertexts]:
        """Algorithm 1: for each node, G[k, v] and H[k, v] over its rows whose feature k lies in bin v."""
        if nodes is None:
            yield self._accumulator.sum_stream(layout, features, upload or ())
            return
        for node in range(count):
            instance_space = np.flatnonzero(nodes == node)
            if node == 0 and upload is not None:
                self._kept = None
                sums, self._kept = self._accumulator.keep(layout, features, instance_space, upload), layout
            else:
                sums = self._accumulator.sum_kept(layout, features, instance_space)
            yield sums

    def _replies(
        self, layout: Layout, sums: Iterable[Ciphertexts], cells: int, masks: Masks
    ) -> Iterator[bytes]:
        def pack(task: tuple[list[Ciphertexts], UInt64s]) -> bytes:
            pieces, drawn = task
            if missing := -sum(map(len, pieces)) % layout.terms_per_reply:
                pieces.append(self._evaluator.zeros(missing))
            return words.to_bytes(self._evaluator.pack(self._evaluator.join(pieces), layout.spacing, drawn))

        replies = self._threads.task_size(layout.replies(cells), _REPLIES_PER_TASK)
        groups = _regroup(sums, replies * layout.terms_per_reply)
        tasks = ((pieces, masks(-(-sum(map(len, pieces)) // layout.terms_per_reply))) for pieces in groups)
        return self._threads.map(pack, tasks)

    def _check(self, layout: Layout, features: Int32s, nodes: Int32s | None, node_count: int) -> None:
        if layout.key_bits != self._key.bits or layout.rows != self._rows:
            raise ProtocolError("The layout does not match the run's key and rows.")
        if features.min(initial=0) < 0 or features.max(initial=-1) >= len(self._bin_counts):
            raise ProtocolError("A feature is out of range.")
        if len(np.unique(features)) < len(features):
            raise ProtocolError("A feature is listed twice.")
        if not 1 <= node_count <= (1 if nodes is None else limits.MAX_SLOTS):
            raise ProtocolError("The number of nodes is out of range.")
        if nodes is not None and (len(nodes) != layout.rows or nodes.min() < -1 or nodes.max() >= node_count):
            raise ProtocolError("The rows' nodes are out of range.")
        if node_count * layout.slots * int(self._bin_counts[features].sum()) > limits.MAX_LEVEL_CELLS:
            raise ProtocolError(f"A level may have at most {limits.MAX_LEVEL_CELLS:,} sums.")


def _regroup(arrays: Iterable[Ciphertexts], size: int) -> Iterator[list[Ciphertexts]]:
    """Regroup the ciphertexts into batches of `size`. The last may be smaller."""
    pieces: list[Ciphertexts] = []
    wanted = size
    for array in arrays:
        while len(array) >= wanted:
            yield [*pieces, array[:wanted]]
            array, pieces, wanted = array[wanted:], [], size
        pieces.append(array)
        wanted -= len(array)
    if wanted < size:
        yield pieces


class Accumulator(Protocol):
    """Holds the binned rows and sums them. Sums are by feature, bin and term, in the evaluator's own form."""

    def sum_stream(self, layout: Layout, features: Int32s, stream: Iterable[bytes]) -> Ciphertexts:
        """Sum all rows as their ciphertexts arrive."""

    def keep(self, layout: Layout, features: Int32s, rows: Int64s, stream: Iterable[bytes]) -> Ciphertexts:
        """Keep the upload, and sum the first node, given by its rows in ascending order."""

    def sum_kept(self, layout: Layout, features: Int32s, rows: Int64s) -> Ciphertexts:
        """Sum another node, given by its rows in ascending order."""

    def close(self) -> None: ...


def pool_for(evaluator: Evaluator, threads: int) -> ThreadPool:
    return ThreadPool(1 if evaluator.is_parallel else threads)


class LocalAccumulator:
    def __init__(
        self, evaluator: Evaluator, key: PublicKey, bins: UInt16s, bin_counts: Int32s, threads: int
    ) -> None:
        self._evaluator, self._key, self._bins, self._bin_counts = evaluator, key, bins, bin_counts
        self._threads = pool_for(evaluator, threads)
        # It sorts one chunk by bin while the caller receives the next.
        self._feeder = ThreadPool(1)
        self._kept = self._nothing = evaluator.zeros(0)

    def sum_stream(self, layout: Layout, features: Int32s, stream: Iterable[bytes]) -> Ciphertexts:
        return self._sum(layout, features, layout.rows, self._receive(layout, stream))

    def keep(self, layout: Layout, features: Int32s, rows: Int64s, stream: Iterable[bytes]) -> Ciphertexts:
        # Memory is taken only as ciphertexts arrive, so that announcing a large layout takes none.
        self._kept, batches = self._nothing, []

        def arriving() -> Iterator[Chunk]:
            for held, ciphertexts, first in self._receive(layout, stream):
                batches.append(ciphertexts)
                yield rows[slice(*np.searchsorted(rows, [first, first + len(held)]))], ciphertexts, first

        sums = self._sum(layout, features, len(rows), arriving())
        self._kept = self._evaluator.join(batches)
        return sums

    def sum_kept(self, layout: Layout, features: Int32s, rows: Int64s) -> Ciphertexts:
        return self._sum(layout, features, len(rows), [(rows, self._kept, 0)])

    def close(self) -> None:
        self._kept = self._nothing
        self._feeder.close()
        self._threads.close()

    def _sum(self, layout: Layout, features: Int32s, rows: int, chunks: Iterable[Chunk]) -> Ciphertexts:
        histogram = Histogram(self._evaluator, self._threads, layout, self._bin_counts, features, rows)
        list(self._feeder.map(lambda chunk: histogram.add(self._bins, *chunk), chunks))
        return histogram.terms()

    def _receive(self, layout: Layout, stream: Iterable[bytes]) -> Iterator[Chunk]:
        groups = max(1, self._evaluator.batch // layout.ciphertexts_per_row)
        size, rows = groups * layout.ciphertexts_per_row, groups * layout.rows_per_ciphertext
        batches = words.read_ciphertexts(stream, self._key, layout.ciphertexts, size)
        # Loading ahead on the threads would hold each batch back until the next had arrived.
        loaded = map(self._evaluator.load, batches)
        for first, ciphertexts in zip(itertools.count(0, rows), loaded):
            yield np.arange(first, min(first + rows, layout.rows)), ciphertexts, first


class Histogram:
    """One node's encrypted histogram: for each feature and bin, the sum of its rows' ciphertexts.

    A cell is kept as `terms_per_cell` sums, one for each place that a row can have in a ciphertext. When rows
    are many, two features take one pass: each row is added once, to the joint cell of its two bins, and the
    joint cells are then folded into each feature's own. That is N + bins^2 additions instead of 2N.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        threads: ThreadPool,
        layout: Layout,
        bin_counts: Int32s,
        features: Int32s,
        rows: int,
    ) -> None:
        self._evaluator, self._threads, self._layout = evaluator, threads, layout
        self._bin_counts = bin_counts
        self._passes, cells = _plan_passes(layout, bin_counts, features[bin_counts[features] > 0], rows)
        self._offsets = np.cumulative_sum(cells * layout.terms_per_cell, include_initial=True)
        self._totals = evaluator.zeros(int(self._offsets[-1]))

    def add(self, bins: UInt16s, rows: Int64s, ciphertexts: Ciphertexts, first_row: int) -> None:
        """Add `rows`, whose ciphertexts are among `ciphertexts`; those begin with that of `first_row`."""
        self._run(self._runs_by_cell(bins, rows, ciphertexts, first_row))

    def terms(self) -> Ciphertexts:
        """The sums, by feature, bin and term."""
        if (self._passes[:, 1] == _ALONE).all():
            return self._totals
        members = list(self._members())
        lengths = np.concatenate([np.full(len(block), block.shape[1]) for block in members])
        sources = np.concatenate([block.ravel() for block in members])
        terms = self._evaluator.zeros(len(lengths))
        self._run(
            self._divide(terms, self._totals, sources, np.cumulative_sum(lengths, include_initial=True))
        )
        return terms

    def _members(self) -> Iterator[Int32s]:
        """For each feature, a row for each of its terms that lists the totals to fold into it."""
        for (first, second), span in zip(self._passes, itertools.pairwise(self._offsets), strict=True):
            totals = np.arange(*span, dtype=np.int32)
            if second == _ALONE:
                yield totals[:, None]
            else:
                grid = totals.reshape(self._bin_counts[first] + 1, self._bin_counts[second] + 1, -1)
                yield grid[:-1].transpose(0, 2, 1).reshape(-1, grid.shape[1])
                yield grid[:, :-1].transpose(1, 2, 0).reshape(-1, grid.shape[0])

    def _runs_by_cell(
        self, bins: UInt16s, rows: Int64s, ciphertexts: Ciphertexts, first_row: int
    ) -> Iterator[Runs]:
        k, blocks = self._layout.rows_per_ciphertext, self._layout.ciphertexts_per_row
        group, position = np.divmod(rows - first_row, k)
        # The higher a row sits in its ciphertext, the less its term is shifted.
        places = group * blocks, k - 1 - position
        step = max(1, _ADDITIONS_PER_SORT // max(1, len(rows) * blocks))
        for start in range(0, len(self._passes), step):
            passes, offsets = self._passes[start : start + step], self._offsets[start : start + step + 1]
            sources = np.empty(len(passes) * len(rows) * blocks, np.int32)
            bounds = np.zeros(offsets[-1] - offsets[0] + 2, np.int64)
            table = bins, self._bin_counts
            _sort_by_term(sources, bounds, table, passes, offsets - offsets[0], rows, places, k, blocks)
            yield from self._divide(self._totals[offsets[0] : offsets[-1]], ciphertexts, sources, bounds[:-1])

    def _divide(
        self, totals: Ciphertexts, values: Ciphertexts, sources: Int32s, bounds: Int64s
    ) -> Iterator[Runs]:
        """Divide the additions into a task for each thread, of about equal work."""
        cuts = np.searchsorted(bounds, np.linspace(0, bounds[-1], self._threads.threads + 1))
        for start, stop in itertools.pairwise(np.unique(cuts)):
            yield totals[start:stop], values, sources, bounds[start : stop + 1]

    def _run(self, tasks: Iterator[Runs]) -> None:
        list(self._threads.map(lambda runs: self._evaluator.add_runs(*runs), tasks))


def _plan_passes(layout: Layout, bin_counts: Int32s, features: Int32s, rows: int) -> tuple[Int64s, Int64s]:
    """Each pass's two features, and its number of cells. A joint grid has an extra bin for rows in none."""
    passes, cells, room = [], [], _MOST_JOINT_TERMS
    waiting = [(int(feature), int(bin_counts[feature])) for feature in features[::-1]]
    while waiting:
        first, count = waiting.pop()
        second = _ALONE
        if waiting:
            joint = (count + 1) * (waiting[-1][1] + 1)
            if 2 * joint * layout.rows_per_ciphertext <= rows and joint * layout.terms_per_cell <= room:
                second, count = waiting.pop()[0], joint
                room -= joint * layout.terms_per_cell
        passes.append((first, second))
        cells.append(count)
    return np.array(passes, np.int64).reshape(-1, 2), np.array(cells, np.int64)


@compiled
def _sort_by_term(
    sources: Int32s,
    bounds: Int64s,
    table: tuple[UInt16s, Int32s],
    passes: Int64s,
    offsets: Int64s,
    rows: Int64s,
    places: tuple[Int64s, Int64s],
    k: int,
    blocks: int,
) -> None:
    """A counting sort, after which term t is to add the ciphertexts sources[bounds[t] : bounds[t + 1]]."""
    bins, bin_counts = table
    ciphertext, shift = places
    for placing in range(2):
        for index in range(len(passes)):
            first, second = passes[index, 0], passes[index, 1]
            for i in range(len(rows)):
                cell, nowhere = min(bins[first, rows[i]], bin_counts[first]), bin_counts[first]
                if second != _ALONE:
                    width = bin_counts[second]
                    cell = cell * (width + 1) + min(bins[second, rows[i]], width)
                    nowhere = nowhere * (width + 1) + width
                if cell == nowhere:
                    continue
                for block in range(blocks):
                    term = offsets[index] + (cell * blocks + block) * k + shift[i]
                    if placing:
                        sources[bounds[term + 1]] = ciphertext[i] + block
                    bounds[term + 2 - placing] += 1
        if not placing:
            for term in range(1, len(bounds)):
                bounds[term] += bounds[term - 1]
