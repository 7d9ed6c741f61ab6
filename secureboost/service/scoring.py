"""Online scores by model name, from whichever version is current when the call arrives."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from prometheus_client import Counter
from pydantic import BaseModel, Field

from secureboost import limits
from secureboost.active.connection import PeerData
from secureboost.active.models.model import Model
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.online import Answer, make_query
from secureboost.active.scoring.prediction import peers_of
from secureboost.errors import InputError, SecureBoostError
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import own_fault
from secureboost.service.scorer import Scorer
from secureboost.transport.api_errors import ApiError

DEFAULT_REASONS = 4
_WATCH_SECONDS = 1.0
# A version stays connected this long after its last use, so a roll-back is immediate.
_IDLE_SECONDS = 600.0
_CLOSE_SECONDS = 2.0
_SCORES = Counter("secureboost_scores", "Online scores given.", ["model"])


class Score(BaseModel):
    model: str
    version: int
    score: float = Field(
        description="The predicted number; of two classes the probability of the positive one; "
        "of more, that of the predicted class."
    )
    predicted_class: str | None = Field(None, description="With three or more classes.")
    probabilities: dict[str, float] | None = Field(None, description="With three or more classes.")
    reasons: list[str] = Field(description="What raises this score, the strongest first.")
    table_age_seconds: dict[str, int] = Field(description="For each peer, how old its table is.")


class Scoring:
    """`peers` replace the data sets that models trained on. Models in `ready` stay connected."""

    def __init__(self, folder: PartyFolder, peers: Sequence[PeerData], ready: Sequence[str]) -> None:
        self._folder, self._store, self._peers = folder, ModelStore(folder), peers
        self._scorers: dict[str, tuple[Scorer, float]] = {}
        self._lock, self._loading, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._kept_ready = ready
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def score(
        self, reference: str, id_parts: Sequence[str], record: dict[str, object], reasons: int
    ) -> Score:
        scorer = self._scorer(self.resolve(reference))
        score = _score(scorer.model, scorer.score(make_query(scorer.model, id_parts, record, reasons)))
        _SCORES.labels(str(scorer.model)).inc()
        return score

    def resolve(self, reference: str) -> str:
        """As NAME@VERSION."""
        try:
            return "{}@{}".format(*self._store.resolve(reference))
        except InputError as error:
            raise ApiError("unknown_model", str(error)) from None

    def peers_for(self, model: Model) -> list[PeerData]:
        names = {peer.name for peer in model.part.peers}
        return peers_of(model, [peer for peer in self._peers if peer.name in names])

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        for scorer in self._retire(0):
            scorer.thread.join(_CLOSE_SECONDS)

    def _scorer(self, version: str) -> Scorer:
        if scorer := self._use(version):
            return scorer
        # Callers of one new version load it once, and hold up no caller of another.
        with self._loading:
            return self._use(version) or self._load(version)

    def _use(self, version: str) -> Scorer | None:
        with self._lock:
            if version not in self._scorers:
                return None
            scorer = self._scorers[version][0]
            self._scorers[version] = scorer, time.monotonic()
            return scorer

    def _load(self, version: str) -> Scorer:
        if len(self._scorers) >= limits.ONLINE_MODELS:
            raise ApiError("busy", f"{limits.ONLINE_MODELS} model versions are in use, the limit. Try later.")
        try:
            model = self._store.load(version)
        except InputError as error:
            raise own_fault(error) from None
        scorer = Scorer(self._folder, model, self.peers_for(model))
        with self._lock:
            self._scorers[version] = scorer, time.monotonic()
        return scorer

    def _watch(self) -> None:
        while not self._closed.is_set():
            for name in self._kept_ready:
                # A model may not be trained yet. Whoever asks for it is told what is wrong.
                with suppress(SecureBoostError, OSError):
                    self._scorer(self.resolve(name))
            self._retire(_IDLE_SECONDS)
            self._closed.wait(_WATCH_SECONDS)

    def _retire(self, idle_seconds: float) -> list[Scorer]:
        with self._lock:
            cut_off = time.monotonic() - idle_seconds
            idle = [version for version, (_, used) in self._scorers.items() if used <= cut_off]
            retired = [self._scorers.pop(version)[0] for version in idle]
        for scorer in retired:
            scorer.close()
        return retired


def _score(model: Model, answer: Answer) -> Score:
    values, classes = answer.values.tolist(), model.part.class_names
    if not all(map(math.isfinite, values)):
        raise InputError("The score is too large for a number. Check the base margin.")
    several, highest = len(values) > 1, int(answer.values.argmax())
    return Score(
        model=model.name,
        version=model.version,
        score=values[highest],
        predicted_class=classes[highest] if several else None,
        probabilities=dict(zip(classes, values, strict=True)) if several else None,
        reasons=answer.reasons,
        table_age_seconds=answer.table_ages,
    )
