"""Sums by bin on the workers: each adds its shards' rows to a partial sum, and those are merged here.

This process holds a task until the partial sum that includes it has come back, so that any worker can redo
the tasks of a lost one.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.compute.dask.pool import MOST_LOSSES, Pool
from secureboost.compute.dask.shards import PartialSum, Shards, Span
from secureboost.compute.dask.worker import Worker
from secureboost.compute.settings import Scheduler
from secureboost.compute.threads import ThreadPool
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.engine import Evaluator
from secureboost.crypto.paillier.layout import Layout
from secureboost.crypto.paillier.native.evaluator import NativeEvaluator
from secureboost.crypto.paillier.public import PublicKey

# A shard is a tenth of a second's work or more, yet small enough that all workers finish together.
_ROWS_PER_THREAD = 1 << 15
_MOST_ROWS_PER_SHARD = 1 << 18
# Bounds on memory: 16 MB a task, and this many of a worker's tasks held at a time.
_MOST_CIPHERTEXTS_PER_TASK = 1 << 15
_TASKS_PER_PARTIAL_SUM = 16

# A span, and how to have a worker add it to a partial sum.
Task = tuple[Span, Callable[[Worker, PartialSum], None]]


class ClusterEvaluator(NativeEvaluator):
    """Merges here, and has the workers pack."""

    def __init__(
        self, scheduler: Scheduler, make: Callable[[PublicKey], Evaluator], key: PublicKey, bin_counts: Int32s
    ) -> None:
        super().__init__(key)
        self.pool = Pool(scheduler, Shards, make, key, bin_counts)

    def pack(self, terms: UInt64s, spacing: int, masks: UInt64s) -> UInt64s:
        stored = self.store(terms)
        return self.pool.run(lambda worker: worker.call(Shards.pack, stored, spacing, masks))


class ClusterAccumulator:
    def __init__(self, evaluator: ClusterEvaluator, key: PublicKey, bins: UInt16s) -> None:
        self._evaluator, self._key, self._bins = evaluator, key, bins
        self._pool = pool = evaluator.pool
        self._threads = ThreadPool(pool.tasks_at_once)
        rows, most = bins.shape[1], min(_MOST_ROWS_PER_SHARD, _ROWS_PER_THREAD * pool.threads_per_worker)
        shards = pool.size * -(-rows // (pool.size * most))
        self._shard_rows = -(-rows // shards)
        self._kept: list[tuple[Span, UInt64s]] = []
        self._uploads, self._partial_sums = 0, itertools.count()

    def sum_stream(self, layout: Layout, features: Int32s, stream: Iterable[bytes]) -> UInt64s:
        def task(span: Span, ciphertexts: UInt64s) -> Task:
            return span, lambda worker, partial_sum: worker.call(
                Shards.add_sent, partial_sum, span, ciphertexts
            )

        return self._sum(
            layout, features, layout.rows, itertools.starmap(task, self._receive(layout, stream))
        )

    def keep(self, layout: Layout, features: Int32s, rows: Int64s, stream: Iterable[bytes]) -> UInt64s:
        self._kept, self._uploads = [], self._uploads + 1

        def arriving() -> Iterator[Task]:
            for span, ciphertexts in self._receive(layout, stream):
                self._kept.append((span, ciphertexts))
                yield self._kept_task(span, ciphertexts, rows)

        return self._sum(layout, features, len(rows), arriving())

    def sum_kept(self, layout: Layout, features: Int32s, rows: Int64s) -> UInt64s:
        return self._sum(layout, features, len(rows), (self._kept_task(*each, rows) for each in self._kept))

    def close(self) -> None:
        self._pool.close()
        self._threads.close()
        self._kept = []

    def _kept_task(self, span: Span, ciphertexts: UInt64s, rows: Int64s) -> Task:
        upload, own = self._uploads, rows[slice(*np.searchsorted(rows, [span.start, span.stop]))]

        def add(worker: Worker, partial_sum: PartialSum) -> None:
            worker.supply((span.shard, span.number), upload, Shards.keep, span, ciphertexts)
            worker.call(Shards.add_kept, partial_sum, span, own)

        return span, add

    def _sum(self, layout: Layout, features: Int32s, rows: int, tasks: Iterator[Task]) -> UInt64s:
        at_a_time = _TASKS_PER_PARTIAL_SUM * self._pool.size
        rows_a_worker = (
            rows * min(layout.rows, at_a_time * self._shard_rows) // (layout.rows * self._pool.size)
        )
        batches = (itertools.chain([first], itertools.islice(tasks, at_a_time - 1)) for first in tasks)
        return self._merge(
            part for batch in batches for part in self._partial_sum(layout, features, rows_a_worker, batch)
        )

    def _partial_sum(
        self, layout: Layout, features: Int32s, rows: int, tasks: Iterable[Task]
    ) -> Iterator[UInt64s]:
        """Partial sums that include each task once. A lost worker's partial sum is lost whole."""
        for _ in range(MOST_LOSSES):
            partial_sum, done = (
                PartialSum(next(self._partial_sums), layout, features, rows),
                defaultdict(list),
            )
            for worker, task in self._threads.map(functools.partial(self._add, partial_sum), tasks):
                done[worker].append(task)
            tasks = []
            parts = self._threads.map(functools.partial(self._collect, partial_sum), done)
            for included, part in zip(done.values(), parts, strict=True):
                if part is None:
                    tasks += included
                else:
                    yield part
            if not tasks:
                return
        raise self._pool.too_many_losses()

    def _add(self, partial_sum: PartialSum, task: Task) -> tuple[Worker, Task]:
        span, add = task

        def with_bins(worker: Worker) -> Worker:
            bins = self._bins[:, span.shard : span.shard + self._shard_rows]
            worker.supply(span.shard, True, Shards.hold_bins, span.shard, bins)
            add(worker, partial_sum)
            return worker

        return self._pool.run(with_bins, home=span.shard), task

    def _collect(self, partial_sum: PartialSum, worker: Worker) -> UInt64s | None:
        with worker.may_be_lost():
            return self._evaluator.load(worker.call(Shards.collect, partial_sum))
        return None

    def _merge(self, parts: Iterator[UInt64s]) -> UInt64s:
        totals = next(parts)
        bounds = np.arange(len(totals) + 1)
        for part in parts:
            self._evaluator.add_runs(totals, part, bounds.astype(np.int32), bounds)
        return totals

    def _spans(self, layout: Layout) -> Iterator[Span]:
        most = max(1, _MOST_CIPHERTEXTS_PER_TASK // layout.ciphertexts_per_row) * layout.rows_per_ciphertext
        for shard in range(0, layout.rows, self._shard_rows):
            stop = min(shard + self._shard_rows, layout.rows)
            for number, start in enumerate(range(shard, stop, most)):
                yield Span(shard, number, start, min(start + most, stop))

    def _receive(self, layout: Layout, stream: Iterable[bytes]) -> Iterator[tuple[Span, UInt64s]]:
        batches = words.read_ciphertexts(stream, self._key, layout.ciphertexts, self._evaluator.batch)
        held, first = next(batches), 0
        for span in self._spans(layout):
            wanted = span.ciphertexts(layout)
            pieces, stop = [held[wanted.start - first :]], first + len(held)
            while stop < wanted.stop:
                pieces.append(next(batches))
                stop += len(pieces[-1])
            held, first = np.concatenate(pieces), wanted.start
            yield span, held[: len(wanted)]
