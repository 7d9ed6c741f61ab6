"""Where calls and connections wait until they have made a request, so that silent ones lock nobody out."""

import math
import resource
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

REQUEST_SECONDS = 10.0
_SWEEP_SECONDS = 0.5
_OPEN_FILES = 1 << 16


class Lobby:
    """Dismisses whoever waits too long. When it is full, the one who has waited longest makes room."""

    def __init__(self, places: int) -> None:
        self._places, self._lock, self._closed = places, threading.Lock(), threading.Event()
        # In the order of arrival: each one's deadline, and how to dismiss it.
        self._waiting: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        threading.Thread(target=self._sweep, name="lobby", daemon=True).start()

    @property
    def full(self) -> bool:
        return len(self._waiting) >= self._places

    def enter(self, key: Hashable, dismiss: Callable[[], object], *, patient: bool = False) -> None:
        """Entering again starts the wait anew. `dismiss` must not block, and is not called after `leave`."""
        with self._lock:
            self._waiting.pop(key, None)
            if self.full:
                self._dismiss(next(iter(self._waiting)))
            self._waiting[key] = math.inf if patient else time.monotonic() + REQUEST_SECONDS, dismiss

    def leave(self, key: Hashable) -> None:
        with self._lock:
            self._waiting.pop(key, None)

    @contextmanager
    def waiting(self, dismiss: Callable[[], object], *, patient: bool = False) -> Iterator[None]:
        self.enter(key := object(), dismiss, patient=patient)
        try:
            yield
        finally:
            self.leave(key)

    def close(self) -> None:
        self._closed.set()

    def _sweep(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            now = time.monotonic()
            with self._lock:
                for key in [key for key, (deadline, _) in self._waiting.items() if deadline < now]:
                    self._dismiss(key)

    def _dismiss(self, key: Hashable) -> None:
        self._waiting.pop(key)[1]()


def raise_open_file_limit() -> int:
    """Returns the limit now in force. Idle connections would soon use up the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft == resource.RLIM_INFINITY:
        return wanted
    # macOS may allow less than its hard limit says.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
