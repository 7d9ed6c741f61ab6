"""Online scoring: conversations that stay open, with the oblivious transfers set up before any id comes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from secureboost.active.connection import Connection, PeerData, connect
from secureboost.active.models.model import Model
from secureboost.active.scoring.explanation import check_reason_count, explained
from secureboost.active.scoring.prediction import Prediction
from secureboost.arrays import Float64s, UInt16s, UInt64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.predictor import explain
from secureboost.columns import Schema
from secureboost.crypto.psi import id_digests
from secureboost.data import canonical_id
from secureboost.data.records import record_value
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.protocol.binned_rows import bin_record
from secureboost.protocol.messages import for_each
from secureboost.protocol.modes import MODES
from secureboost.protocol.routing import PeerRouter
from secureboost.protocol.scoring import IdClient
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
    check_reason_count(reasons)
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
        forest = model.clear_forest("online scoring")
        links, join = connection.links, model.join
        connection.propose(
            [wire.Score(align=each, run=model.part.run) for each in connection.align_requests(1, join)]
        )
        connection.check_key(model.part.id_columns)
        self._model, self._ids = model, IdClient(links, join)
        self._routers = for_each(
            links, lambda peer: PeerRouter(links[peer], MODES["blind"], None, forest.missing_left(peer + 1))
        )
        self._warm_up()
        for link in links:
            link.silence_seconds = REPLY_SECONDS

    def _warm_up(self) -> None:
        """Route the made-up row that peers begin with, so that no caller waits for kernels to load."""
        part = self._model.part
        record: dict[str, object] = {feature.name: None for feature in part.lookup.features}
        record |= dict.fromkeys(part.base_margin_columns or (), 0.0)
        self._predict([make_query(self._model, part.id_columns, record, 1)])
        self.ping()

    def ping(self) -> None:
        """Fails if a peer is gone or no longer permits the model. It also lets peers notice new tables."""
        self._ids.align(np.empty((0, 2), np.uint64))

    def score(self, queries: Sequence[Query]) -> list[Answer | None]:
        """None for an id that a peer lacks, under an inner join."""
        known, present = self._ids.align(np.array([query.digest for query in queries]))
        for router, rows in zip(self._routers, present, strict=True):
            router.present = rows
        answers = iter(self._predict([query for query, held in zip(queries, known, strict=True) if held]))
        return [next(answers) if held else None for held in known]

    def _predict(self, queries: Sequence[Query]) -> list[Answer]:
        if not queries:
            return []
        forest = self._model.clear_forest("online scoring")
        local = LocalFeatures(0, self._model.lookup, np.array([query.bins for query in queries]).T, threads=1)
        base = np.array([query.base_margin for query in queries])
        margins, credits = explain(forest, [local, *self._routers], len(queries), base)
        rows = np.arange(len(queries))
        held = {
            router.link.name: np.isin(rows, rows if router.present is None else router.present)
            for router in self._routers
        }
        prediction = Prediction(self._model, margins, credits, held, self._ids.table_ages)
        ranked = explained(prediction).reasons(max(query.reasons for query in queries))
        return [
            Answer(values, reasons[: query.reasons], prediction.table_ages)
            for query, values, reasons in zip(queries, prediction.values, ranked, strict=True)
        ]


@contextmanager
def open_session(folder: PartyFolder, model: Model, peers: Sequence[PeerData]) -> Iterator[Session]:
    with connect(folder, peers) as connection:
        yield Session(model, connection)
