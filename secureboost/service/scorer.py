"""One model version, kept ready to score.

A thread owns the session with the peers. Whenever it is free it takes all the queries that are waiting, so a
lone caller waits for nobody, and many callers go in one round trip.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice

from prometheus_client import Gauge, Histogram

from secureboost import limits
from secureboost.active.connection import PeerData
from secureboost.active.models.model import Model
from secureboost.active.scoring.online import Answer, Query, Session, open_session
from secureboost.errors import InputError, LinkError, RefusedError
from secureboost.monitoring import note
from secureboost.party import trust
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import for_caller
from secureboost.transport.api_errors import ApiError

WAIT_SECONDS = 10.0
_PING_SECONDS = 2.0
# After a failure a caller causes a new attempt this soon. With none, the pause doubles up to the second.
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.25, 60.0

_READY = Gauge("secureboost_model_ready", "1 while a model version is connected to its peers.", ["model"])
_BATCH = Histogram(
    "secureboost_score_batch", "Scores that went in one round trip.", buckets=(1, 2, 4, 8, 16, 32)
)

_Reply = Future[Answer | ApiError | None]


class Scorer:
    def __init__(self, folder: PartyFolder, model: Model, peers: Sequence[PeerData]) -> None:
        self.model, self._folder, self._peers = model, folder, peers
        self._waiting: dict[_Reply, Query] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        # Whether the session may have been lost unnoticed, so that its failure says nothing of the peers now.
        self._aged = False
        self._pause = _LEAST_PAUSE_SECONDS
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def score(self, query: Query) -> Answer:
        reply: _Reply = Future()
        with self._changed:
            if len(self._waiting) >= limits.WAITING_SCORES:
                raise ApiError("busy", f"{limits.WAITING_SCORES} scores wait for {self.model}. Try later.")
            self._waiting[reply] = query
            self._changed.notify()
        try:
            answer = reply.result(WAIT_SECONDS)
        except TimeoutError:
            raise LinkError(f"No answer from {self._names()} in {WAIT_SECONDS:g} s. Try again.") from None
        finally:
            self._forget([reply])
        if answer is None:
            raise ApiError("unknown_id", f"A peer ({self._names()}) lacks the id, so it has no score.")
        if isinstance(answer, ApiError):
            raise for_caller(answer)
        return answer

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._aged = False
            try:
                self._converse()
            except Exception as error:
                if not (self._aged and isinstance(error, LinkError)):
                    self._fail(error)

    def _converse(self) -> None:
        """Ends early if this party changes its trust in a peer or the way to it, or that trust expires."""
        anchors = [trust.anchors(self._folder, peer.name) for peer in self._peers]
        settings = self._settings(anchors)
        with open_session(self._folder, self.model, self._peers) as session:
            note("ready", model=str(self.model))
            self._aged = not self._waiting
            with _READY.labels(str(self.model)).track_inprogress():
                while True:
                    batch = self._take(_PING_SECONDS)
                    if self._closed.is_set() or self._settings(anchors) != settings:
                        return
                    self._answer(session, batch)
                    self._aged, self._pause = True, _LEAST_PAUSE_SECONDS

    def _answer(self, session: Session, batch: dict[_Reply, Query]) -> None:
        if not batch:
            session.ping()
            return
        answers = session.score(list(batch.values()))
        self._forget(list(batch))
        for reply, answer in zip(batch, answers, strict=True):
            reply.set_result(for_caller(answer) if isinstance(answer, RefusedError) else answer)
        _BATCH.observe(len(batch))

    def _fail(self, error: Exception) -> None:
        # Here an input error is about this party's trust in a peer, not about a caller's request.
        failure = for_caller(LinkError(str(error)) if isinstance(error, InputError) else error)
        note("not_ready", model=str(self.model), cause=failure.kind)
        with self._changed:
            failed, self._waiting = self._waiting, {}
        for reply in failed:
            reply.set_result(failure)
        time.sleep(_LEAST_PAUSE_SECONDS)
        self._take(self._pause)
        self._pause = min(2 * self._pause, _MOST_PAUSE_SECONDS)

    def _take(self, seconds: float) -> dict[_Reply, Query]:
        """They stay waiting until they are answered, so a new session can try them again."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set(), seconds)
            return dict(islice(self._waiting.items(), limits.ONLINE_IDS))

    def _forget(self, replies: Sequence[_Reply]) -> None:
        with self._changed:
            for reply in replies:
                self._waiting.pop(reply, None)

    def _settings(self, anchors: Sequence[trust.Anchors]) -> object:
        known = self._folder.config.peers
        return [known.get(peer.name) for peer in self._peers], [len(each.valid) for each in anchors]

    def _names(self) -> str:
        return " or ".join(peer.name for peer in self._peers)
