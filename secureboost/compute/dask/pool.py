"""Joining a party's Dask cluster, and dealing a run's tasks to the workers that are there."""

import ssl
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

from distributed import Client, Security

from secureboost.compute.dask.worker import POLL_SECONDS, Result, Worker
from secureboost.compute.settings import Scheduler, check_scheduler, is_private
from secureboost.errors import InputError

_WAIT_FOR_WORKERS_SECONDS = 300.0
_LISTING_SECONDS = 2.0
# A task that loses this many workers is probably what kills them.
MOST_LOSSES = 8
# One task travels while another is worked on.
_TASKS_PER_WORKER = 2

_CONNECT_SECONDS = 10
_CLAIMS = "secureboost-parties"


class Pool:
    """Each worker holds `build(*arguments, threads)` until the pool closes."""

    def __init__(self, scheduler: Scheduler, build: Callable[..., Any], *arguments: Any) -> None:
        self._address = scheduler.address
        self._recipe: tuple[Any, ...] = (build, *arguments)
        self._workers: dict[str, Worker] = {}
        self._lock, self._closed, self._listed_at = threading.Lock(), False, 0.0
        with ExitStack() as stack:
            self._client = connect(scheduler)
            stack.callback(self._client.close)
            workers = self._present()
            stack.pop_all()
        self.size, self.threads_per_worker = len(workers), max(worker.threads for worker in workers)
        self.tasks_at_once = _TASKS_PER_WORKER * self.size

    def run(self, task: Callable[[Worker], Result], home: Hashable | None = None) -> Result:
        """Wait for a worker to do the task. Tasks with one `home` go to one worker while it lasts."""
        for _ in range(MOST_LOSSES):
            worker = self._choose(home)
            try:
                with worker.may_be_lost():
                    return task(worker)
            finally:
                with self._lock:
                    worker.calls -= 1
        raise self.too_many_losses()

    def too_many_losses(self) -> InputError:
        return InputError(
            f"A task lost {MOST_LOSSES} workers of the Dask cluster at {self._address}. Check their logs "
            "and memory limits, and that this machine can reach their ports."
        )

    def close(self) -> None:
        self._closed = True
        with self._lock:
            for worker in self._workers.values():
                worker.lost = True
            self._workers, self._recipe = {}, ()
        self._client.close()

    def _choose(self, home: Hashable | None) -> Worker:
        with self._lock:
            workers = self._present()
            worker = min(workers, key=lambda each: each.calls) if home is None else _worker_for(workers, home)
            worker.calls += 1
            return worker

    def _present(self) -> list[Worker]:
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while not self._closed and time.monotonic() < deadline:
            self._workers = {address: each for address, each in self._workers.items() if not each.lost}
            if not self._workers or time.monotonic() > self._listed_at + _LISTING_SECONDS:
                self._list_workers()
            if self._workers:
                return list(self._workers.values())
            time.sleep(POLL_SECONDS)
        raise InputError(f"The Dask cluster at {self._address} has no worker. Start some with `dask worker`.")

    def _list_workers(self) -> None:
        try:
            threads = self._client.nthreads()
        except (OSError, RuntimeError) as error:
            raise InputError(f"The Dask scheduler at {self._address} is gone. Start it again.") from error
        for address in threads.keys() - self._workers.keys():
            check_private(address)
            self._workers[address] = Worker(self._client, address, threads[address], self._recipe)
        self._listed_at = time.monotonic()


def _worker_for(workers: list[Worker], home: Hashable) -> Worker:
    """The worker that has this home, unless it is lost or a newcomer has far fewer."""
    emptiest = min(workers, key=lambda each: len(each.homes))
    for worker in workers:
        if home in worker.homes and len(worker.homes) <= len(emptiest.homes) + 1:
            return worker
        worker.homes.discard(home)
    emptiest.homes.add(home)
    return emptiest


def connect(scheduler: Scheduler) -> Client:
    check_scheduler(scheduler.address, scheduler.ca, scheduler.cert, scheduler.key)
    with ExitStack() as stack:
        client = _dial(scheduler)
        stack.callback(client.close)
        check_private(client.scheduler_info()["address"])
        _claim(client, scheduler)
        stack.pop_all()
    return client


def check_private(address: str) -> None:
    """A scheduler dialled on loopback may yet listen beyond it, or have workers there."""
    if not is_private(address):
        raise InputError(
            f"The Dask cluster uses {address} without TLS. Start its scheduler and workers with TLS, "
            "or all with --host 127.0.0.1."
        )


def _dial(scheduler: Scheduler) -> Client:
    files = {"tls_ca_file": scheduler.ca, "tls_client_cert": scheduler.cert, "tls_client_key": scheduler.key}
    try:
        return Client(
            scheduler.address,
            security=Security(**{name: str(file) for name, file in files.items() if file}),
            timeout=_CONNECT_SECONDS,
            set_as_default=False,
            direct_to_workers=True,
        )
    except (OSError, ValueError, ssl.SSLError) as error:
        raise InputError(
            f"The Dask scheduler at {scheduler.address} cannot be joined: {error.__cause__ or error}. "
            "Check that it is running, its address and the TLS files."
        ) from error


def _claim(client: Client, scheduler: Scheduler) -> None:
    """The first party to use a scheduler has it for as long as it runs. Its metadata keeps their order."""
    client.set_metadata([_CLAIMS, scheduler.party], True)
    owner = next(iter(client.get_metadata([_CLAIMS])))
    if owner != scheduler.party:
        raise InputError(
            f"The Dask cluster at {scheduler.address} belongs to the party {owner!r}. Its workers hold that "
            f"party's secrets, so {scheduler.party!r} needs a cluster of its own."
        )
