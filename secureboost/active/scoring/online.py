"""Online scoring: conversations that stay open, with the oblivious transfers set up before any id comes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

import numpy as np

from secureboost.active.connection import Connection, PeerData, connect
from secureboost.active.models.model import Model
from secureboost.active.scoring.explanation import check_reason_count, explained
from secureboost.active.scoring.prediction import Prediction
from secureboost.active.scoring.sealed_scores import Scored, SealedScores, Wanted
from secureboost.active.scoring.wording import Wording
from secureboost.arrays import Bools, Float64s, UInt16s, UInt64s
from secureboost.boosting.forest import Forest
from secureboost.boosting.interfaces import Router
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.predictor import explain, predict_margins
from secureboost.columns import Schema
from secureboost.crypto.mpc import connect_active
from secureboost.crypto.psi import id_digests
from secureboost.data import canonical_id
from secureboost.data.records import record_value
from secureboost.errors import InputError, RefusedError
from secureboost.party.folder import PartyFolder
from secureboost.protocol.binned_rows import bin_record
from secureboost.protocol.messages import for_each
from secureboost.protocol.modes import MODES
from secureboost.protocol.routing import PeerRouter
from secureboost.protocol.scoring import Holders, IdClient
from secureboost.sealed.forest import SealedForest
from secureboost.transport import federation_pb2 as wire

# Once set up, a peer answers in milliseconds.
REPLY_SECONDS = 5.0


@dataclass(frozen=True, repr=False)
class Query:
    """One row to score. digest: (2,). bins: (own features,). base_margin: (outputs,)."""

    digest: UInt64s
    bins: UInt16s
    base_margin: Float64s
    reasons: int


@dataclass(frozen=True, repr=False)
class Answer:
    """values: (outputs,), as in a batch. `reasons` are for the highest of them."""

    values: Float64s
    reasons: list[str]
    table_ages: dict[str, int]


def make_query(model: Model, id_parts: Sequence[str], record: dict[str, object], reasons: int) -> Query:
    """Every fault of the caller's shows here, before its row joins those of others."""
    check_reason_count(reasons, least=0)
    part = model.part
    if len(id_parts) != len(part.id_columns) or not all(canonical_id([part]) for part in id_parts):
        raise InputError(f"The id needs a value for each of these, in order: {', '.join(part.id_columns)}.")
    identifier = np.frombuffer(canonical_id(id_parts), np.uint8)
    return Query(
        id_digests(np.array([0, len(identifier)]), identifier)[0],
        bin_record(record, model.lookup),
        _base_margin(model, record),
        reasons,
    )


def _base_margin(model: Model, record: dict[str, object]) -> Float64s:
    columns = model.part.base_margin_columns
    if columns is None:
        return model.forest.base_margin
    if not columns:
        raise InputError(f"{model} took its base margin from no column, so it cannot score online.")
    margins = np.array([record_value(record, name, Schema("numbers")) for name in columns])[:, 0]
    if not np.isfinite(margins).all():
        raise InputError(f"The base margin needs a finite number in each of: {', '.join(columns)}.")
    return margins


class Session:
    """For one thread at a time. After an error it is of no more use."""

    def __init__(self, model: Model, connection: Connection) -> None:
        self._model, self._links = model, connection.links
        requests = connection.align_requests(1, model.join, model.sealed)
        connection.propose([wire.Score(align=each, run=model.part.run) for each in requests])
        connection.check_key(model.part.id_columns)
        self._ids = IdClient(self._links, model.join)
        self._needed = [link.name in model.needed_peers for link in self._links]
        self._sealed: SealedScores | None = None
        self._routers: list[PeerRouter] = []
        if isinstance(forest := model.forest, SealedForest):
            self._sealed = SealedScores(model, self._links, connect_active(self._links))
            self._reword()
        else:
            self._start_routing(forest)
        self.ping()
        for link in self._links:
            link.silence_seconds = REPLY_SECONDS

    def _reword(self) -> None:
        self._wording = Wording.fetch(self._model, self._links)
        if self._sealed:
            self._sealed.arrange(self._wording, self._model.join)
            self._sealed.outputs.rehearse()

    def _start_routing(self, forest: Forest) -> None:
        """Route the made-up row that peers begin with, so that no caller waits for kernels to load."""
        links, part = self._links, self._model.part
        self._routers = for_each(
            links, lambda peer: PeerRouter(links[peer], MODES["blind"], None, forest.missing_left(peer + 1))
        )
        self._reword()
        record: dict[str, object] = {feature.name: None for feature in part.lookup.features}
        record |= dict.fromkeys(part.base_margin_columns or (), 0.0)
        self._predict(
            [make_query(self._model, part.id_columns, record, 1)], np.ones((1, len(links)), np.bool_)
        )

    def ping(self) -> None:
        """Fails if a peer is gone or no longer permits the model. It also lets peers notice new tables."""
        self._align(np.empty((0, 2), np.uint64))

    def score(self, queries: Sequence[Query]) -> list[Answer | RefusedError | None]:
        """None for an id that one of the model's `needed_peers` lacks."""
        held, spent = self._align(np.array([query.digest for query in queries]))
        known = np.asarray(held[:, self._needed].all(axis=1))
        scored: Bools = known & ~np.asarray(spent.any(axis=1))
        # On shares, a peer computes on the rows that it lacks as well.
        self._ids.narrow(scored[:, None] & (held | self._model.sealed))
        answers = iter(self._predict(list(compress(queries, scored)), held[scored]))
        return [
            next(answers) if scored[row] else self._refusal(spent[row]) if known[row] else None
            for row in range(len(queries))
        ]

    def _align(self, digests: UInt64s) -> Holders:
        holders = self._ids.align(digests)
        if self._ids.reworded:
            self._reword()
        return holders

    def _refusal(self, spent: Bools) -> RefusedError:
        peers = " and ".join(link.name for link in compress(self._links, spent))
        return RefusedError(
            f"This person has been scored as often this year as the grant of {peers} allows. An operator "
            "there can raise max_scores_per_person or max_models_per_person."
        )

    def _predict(self, queries: Sequence[Query], held: Bools) -> list[Answer]:
        if not queries:
            return []
        binned, base = (
            np.array([query.bins for query in queries]).T,
            np.array([q.base_margin for q in queries]),
        )
        count = max(query.reasons for query in queries)
        if self._sealed:
            scored = self._sealed.score(binned, base, np.insert(held, 0, True, axis=1), Wanted(reasons=count))
        else:
            scored = self._route(binned, base, held, count > 0)
        prediction = Prediction(
            self._model,
            scored.margins,
            scored.contributions,
            {link.name: rows for link, rows in zip(self._links, held.T, strict=True)},
            dict(self._ids.table_ages),
            wording=self._wording,
            reasons=scored.reasons,
        )
        ranked = explained(prediction).reasons(count) if count else [[]] * len(queries)
        return [
            Answer(values, reasons[: query.reasons], prediction.table_ages)
            for query, values, reasons in zip(queries, prediction.values, ranked, strict=True)
        ]

    def _route(self, binned: UInt16s, base: Float64s, held: Bools, contributions: bool) -> Scored:
        forest = self._model.forest
        assert isinstance(forest, Forest)
        for router, rows in zip(self._routers, held.T, strict=True):
            router.present = None if rows.all() else np.flatnonzero(rows)
        routers: list[Router] = [LocalFeatures(0, self._model.lookup, binned, threads=1), *self._routers]
        if contributions:
            return Scored(*explain(forest, routers, len(base), base))
        return Scored(predict_margins(forest, routers, len(base), base))


@contextmanager
def open_session(folder: PartyFolder, model: Model, peers: Sequence[PeerData]) -> Iterator[Session]:
    with connect(folder, peers) as connection:
        yield Session(model, connection)
