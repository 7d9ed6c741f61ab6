"""Training runs that go on in the service, whether or not anybody follows them."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator

from prometheus_client import Gauge

from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.monitoring import note
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import for_caller
from secureboost.transport import service_pb2 as api
from secureboost.transport.api_errors import ApiError

_ENDED_JOBS_KEPT = 100
_RUNNING = Gauge("secureboost_training_jobs", "Training jobs running in the active service.")


class Transcript(Observer):
    """What a task has said so far. `rename` puts the caller's names for its files into a message."""

    def __init__(self, rename: Callable[[str], str]) -> None:
        self.events: list[api.Event] = []
        self._rename, self._changed = rename, threading.Condition()

    def say(self, message: str) -> None:
        self._add(api.Event(message=self._rename(message)))

    def _add(self, event: api.Event) -> None:
        with self._changed:
            self.events.append(event)
            self._changed.notify_all()


class TrainingJob(Transcript):
    def __init__(self, rename: Callable[[str], str]) -> None:
        super().__init__(rename)
        self.id = secrets.token_hex(8)
        self.cancelled = self.ended = False
        self._failure: ApiError | None = None

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        self._add(api.Event(round=api.Event.Round(done=done, total=total, metrics=metrics)))
        if self.cancelled:
            raise ApiError(
                "cancelled", f"The job was cancelled after round {done}; --resume would finish it."
            )

    def run(self, train: Callable[[], Model]) -> None:
        try:
            with _RUNNING.track_inprogress():
                self._add(api.Event(model=str(train())))
        except Exception as error:
            failure = for_caller(error)
            self._failure = ApiError(failure.kind, self._rename(str(failure)))
        note("job", job=self.id, outcome=self._failure.kind if self._failure else "ok")
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def follow(self) -> Iterator[api.Event]:
        told, ended = 0, False
        while not ended:
            with self._changed:
                while len(self.events) == told and not self.ended:
                    self._changed.wait()
                fresh, told, ended = self.events[told:], len(self.events), self.ended
            yield from fresh
        if self._failure:
            raise for_caller(self._failure)

    def wait(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.ended, seconds)


class Jobs:
    def __init__(self, folder: PartyFolder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._jobs: dict[str, TrainingJob] = {}

    def start(self, job: TrainingJob, train: Callable[[], Model]) -> None:
        with self._lock:
            ended = [each.id for each in self._jobs.values() if each.ended]
            if (running := len(self._jobs) - len(ended)) >= self._folder.config.max_jobs:
                raise ApiError("busy", f"{running} jobs are running; max_jobs in party.toml allows no more.")
            for old in ended[:-_ENDED_JOBS_KEPT]:
                del self._jobs[old]
            self._jobs[job.id] = job
        threading.Thread(target=job.run, args=(train,), daemon=True).start()

    def find(self, job_id: str) -> TrainingJob:
        if (job := self._jobs.get(job_id)) is None:
            raise ApiError("unknown_job", "There is no such job. The service forgets its jobs when it stops.")
        return job

    def cancel_all(self) -> None:
        for job in self._jobs.copy().values():
            job.cancelled = True

    def wait(self, deadline: float) -> None:
        for job in self._jobs.copy().values():
            job.wait(deadline - time.monotonic())
