"""One worker of the cluster, as a run sees it, and the actor that the run keeps there."""

import ctypes
import logging
import platform
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, TypeVar, cast

from distributed import Actor, Client, Future

from secureboost.errors import InputError

POLL_SECONDS = 0.25
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, at the values to which it lets them grow by default.
_MALLOC_THRESHOLDS = {-1: 64 << 20, -3: 32 << 20}

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


class WorkerActor:
    """It begins empty, because the arguments of an actor's constructor pass through the scheduler."""

    _state: Any = None

    def settle(self, wanted_version: str, build: Callable[..., Any], *arguments: Any) -> None:
        if version("secureboost") != wanted_version:
            raise InputError(f"Every Dask worker must have this party's SecureBoost, {wanted_version}.")
        _reuse_freed_memory()
        self._state = build(*arguments)

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._state is None:
            raise ConnectionResetError("The worker has restarted.")
        return method(self._state, *arguments)


def _reuse_freed_memory() -> None:
    """Dask's nanny has glibc unmap every freed array. The page faults made encryption a quarter slower."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(setting, size)


class Worker:
    """Its state is `build(*arguments, threads)`. A call raises OSError if the worker is lost."""

    def __init__(self, client: Client, address: str, threads: int, recipe: tuple[Any, ...]) -> None:
        self.threads, self.calls, self.lost = threads, 0, False
        self.homes: set[Hashable] = set()
        self._client, self._address, self._recipe = client, address, recipe
        self._future: Future = client.submit(WorkerActor, actor=True, workers=[address], pure=False)
        self._actor: Actor | None = None
        self._held: dict[Hashable, object] = {}
        self._sending = threading.RLock()

    def call(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """Run a method of the worker's state."""
        with self._sending:
            self._actor = self._actor or self._settle()
        return cast(Result, self._ask(self._actor, "call", method, *arguments))

    def supply(self, name: Hashable, edition: object, method: Callable[..., None], *arguments: Any) -> None:
        """Make the call that gives the worker something to keep, unless it has that edition already."""
        with self._sending:
            if self._held.get(name) != edition:
                self.call(method, *arguments)
                self._held[name] = edition

    @contextmanager
    def may_be_lost(self) -> Iterator[None]:
        """Leave the block if a call fails. Nothing that the worker held is used again."""
        try:
            yield
        except OSError as error:
            if not self.lost:
                _log.warning("A Dask worker was lost (%s); the others take over its work.", error)
            self.lost = True

    def _settle(self) -> Actor:
        while not self._future.done():
            if self.lost or self._address not in self._client.nthreads():
                raise self._left()
            with suppress(TimeoutError):
                self._future.exception(POLL_SECONDS)
        if self._future.status == "error" and self._address in self._client.nthreads():
            raise InputError(
                f"The Dask worker {self._address} cannot take work ({self._future.exception()}). "
                "Install SecureBoost for the scheduler and every worker."
            )
        # An actor binds to the current client, which otherwise would be the user's own or none.
        with self._client.as_current():
            actor = Actor(WorkerActor, self._address, self._future.key)
        self._ask(actor, "settle", version("secureboost"), *self._recipe, self.threads)
        return actor

    def _left(self) -> OSError:
        return ConnectionResetError(f"{self._address} has left")

    def _ask(self, actor: Actor, method: str, *arguments: Any) -> Any:
        if self.lost:
            raise self._left()
        try:
            reply = getattr(actor, method)(*arguments)
        except RuntimeError as error:
            raise self._left() from error
        # A machine that dies closes no connection, but the scheduler misses its heartbeat.
        while not reply.done():
            if self.lost or self._future.status != "finished":
                raise self._left()
            with suppress(TimeoutError):
                return reply.result(POLL_SECONDS)
        return reply.result()
