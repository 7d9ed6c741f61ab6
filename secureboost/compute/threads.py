"""Threads for kernels that release the GIL, and for calling several parties at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from numpy.typing import NDArray

Task = TypeVar("Task")
Result = TypeVar("Result")

# Kernels work on this many numbers at a time, so a task of fewer wastes the rest.
_LANES = 8


class ThreadPool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="kernels")

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Results in order. Unlike `Executor.map`, it draws only enough tasks to keep the threads busy."""
        running: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                running.append(self._pool.submit(work, task))
                while running and (len(running) > 2 * self.threads or running[0].done()):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def map_slices(self, work: Callable[[Any], Result], array: NDArray[Any], size: int) -> list[Result]:
        """Results for `size` items at a time. An empty array is one slice."""
        return list(self.map(work, (array[i : i + size] for i in range(0, max(1, len(array)), size))))

    def task_size(self, total: int, most: int) -> int:
        """A size of up to `most` that divides `total` numbers evenly among the threads."""
        tasks = max(1, -(-total // (most * self.threads))) * self.threads
        return max(1, -(-total // (tasks * _LANES))) * _LANES

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork. Its threads start only when needed."""
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix=f"secureboost-{process}")


def concurrently(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the first call here and the others on threads; return their results in order.

    A failure is raised once all have ended, so that a retry never overlaps a call still using its connection.
    """
    others = [_pool(os.getpid()).submit(call) for call in calls[1:]]
    try:
        return [call() for call in calls[:1]] + [future.result() for future in others]
    except Exception:
        wait(others)
        raise
