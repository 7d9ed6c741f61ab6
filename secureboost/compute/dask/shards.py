"""A worker's side of the sums: its shards of the binned rows, and the ciphertexts that it keeps for them.

Ciphertexts come and go as words, since workers on different processors hold them in different forms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.crypto.paillier.aggregator import Histogram, pool_for
from secureboost.crypto.paillier.engine import Ciphertexts, Evaluator
from secureboost.crypto.paillier.layout import Layout
from secureboost.crypto.paillier.public import PublicKey


class Span(NamedTuple):
    """The rows of one task. They lie in one shard, which begins at the row `shard`."""

    shard: int
    number: int
    start: int
    stop: int

    def ciphertexts(self, layout: Layout) -> range:
        """The ciphertexts that hold its rows. The first and the last may hold a neighbour's too."""
        k, parts = layout.rows_per_ciphertext, layout.ciphertexts_per_row
        return range(self.start // k * parts, -(-self.stop // k) * parts)


class PartialSum(NamedTuple):
    """A partial sum, to which each worker that holds one adds about `rows` rows."""

    number: int
    layout: Layout
    features: Int32s
    rows: int


class Shards:
    def __init__(
        self, make: Callable[[PublicKey], Evaluator], key: PublicKey, bin_counts: Int32s, threads: int
    ) -> None:
        self._evaluator, self._bin_counts = make(key), bin_counts
        self._threads = pool_for(self._evaluator, threads)
        self._partial_sums: dict[int, Histogram] = {}
        self._bins: dict[int, UInt16s] = {}
        self._kept: dict[tuple[int, int], Ciphertexts] = {}

    def hold_bins(self, shard: int, bins: UInt16s) -> None:
        self._bins[shard] = np.ascontiguousarray(bins)

    def keep(self, span: Span, ciphertexts: UInt64s) -> None:
        self._kept[span.shard, span.number] = self._load(ciphertexts)

    def add_sent(self, partial_sum: PartialSum, span: Span, ciphertexts: UInt64s) -> None:
        self._add(partial_sum, span, np.arange(span.start, span.stop), self._load(ciphertexts))

    def add_kept(self, partial_sum: PartialSum, span: Span, rows: Int64s) -> None:
        self._add(partial_sum, span, rows, self._kept[span.shard, span.number])

    def collect(self, partial_sum: PartialSum) -> UInt64s:
        evaluator, terms = self._evaluator, self._partial_sums.pop(partial_sum.number).terms()
        return np.concatenate(self._threads.map_slices(evaluator.store, terms, self._task_size(len(terms))))

    def pack(self, terms: UInt64s, spacing: int, masks: UInt64s) -> UInt64s:
        by_reply = terms.reshape(len(masks), -1, terms.shape[1])

        def pack_some(replies: Int64s) -> UInt64s:
            loaded = self._evaluator.load(np.concatenate(by_reply[replies]))
            return self._evaluator.pack(loaded, spacing, masks[replies])

        replies = np.arange(len(masks))
        return np.concatenate(self._threads.map_slices(pack_some, replies, self._task_size(len(masks))))

    def _load(self, ciphertexts: UInt64s) -> Ciphertexts:
        evaluator, size = self._evaluator, self._task_size(len(ciphertexts))
        return evaluator.join(self._threads.map_slices(evaluator.load, ciphertexts, size))

    def _task_size(self, count: int) -> int:
        return self._threads.task_size(count, self._evaluator.batch)

    def _add(self, partial_sum: PartialSum, span: Span, rows: Int64s, ciphertexts: Ciphertexts) -> None:
        if partial_sum.number not in self._partial_sums:
            self._partial_sums[partial_sum.number] = Histogram(
                self._evaluator,
                self._threads,
                partial_sum.layout,
                self._bin_counts,
                partial_sum.features,
                partial_sum.rows,
            )
        first_row = span.start - span.start % partial_sum.layout.rows_per_ciphertext
        bins = self._bins[span.shard]
        self._partial_sums[partial_sum.number].add(
            bins, rows - span.shard, ciphertexts, first_row - span.shard
        )
