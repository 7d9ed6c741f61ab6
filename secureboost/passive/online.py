"""The passive party's side of online scoring: one long conversation, about a few ids at a time."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Counter

from secureboost.arrays import Bools, UInt16s, UInt64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import connect_passive
from secureboost.monitoring import note
from secureboost.passive.catalog import Catalog, Snapshot
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Cost
from secureboost.passive.permitted import PermittedPart
from secureboost.passive.sealed_scores import SealedScores
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.modes import MODES
from secureboost.protocol.scoring import Found, IdServer
from secureboost.transport import federation_pb2 as wire

# The ledger is charged for every score. The log sums them, or it would grow by a line for each.
_LOG_SECONDS = 60.0
_IDS = Counter("secureboost_online_ids", "Ids asked about in online scoring.", ["peer", "dataset"])

logger = logging.getLogger(__name__)


class OnlineScoring:
    def __init__(self, conversation: Conversation, request: wire.Score) -> None:
        self._conversation, permit, align = conversation, conversation.permit, request.align
        self._align, mode = align, MODES["sealed" if align.group else "blind"]
        self._model = model = PermittedPart(conversation, request.run, align, mode)
        permit.check_alignment(align)
        conversation.accept(align, 0, conversation.catalog.snapshot(permit.name).time)
        # Only once every peer has accepted, since the caller keeps trying while one is away.
        conversation.requests.next()
        self._table = LiveTable(conversation.catalog, permit.name, model.lookup)
        self._ids = IdServer(conversation.link, align.peers, conversation.seed, model.lookup, self._find)
        self._routes = None if mode.sealed else conversation.routing_server(mode)
        self._counter = _IDS.labels(permit.caller.name, permit.name)
        self._asked = self._matched = 0
        self._logged = time.monotonic() - _LOG_SECONDS

    def serve(self) -> None:
        handlers: dict[type, Callable[[Any], None]] = {
            wire.Ask: self._ids.answer,
            wire.Narrow: self._ids.narrow,
            wire.AskWording: self._model.tell_wording,
        }
        if routes := self._routes:
            handlers[wire.Route] = lambda request: routes.answer(
                request, self._model.lookup, self._ids.binned
            )
        else:
            handlers |= self._sealed_handlers()
        try:
            self._conversation.requests.answer(handlers, self._model.check)
        finally:
            self._log()

    def _sealed_handlers(self) -> dict[type, Callable[[Any], None]]:
        conversation, align = self._conversation, self._align
        mpc = connect_passive(conversation.link, align.party, align.group + 1, conversation.seed)
        scores = SealedScores(conversation, self._model, mpc)

        def arrange(request: wire.Arrange) -> None:
            scores.arrange(request)
            scores.outputs.rehearse()

        def infer(request: wire.Infer) -> None:
            people, binned = self._ids.take()
            scores.infer(request, LocalFeatures(align.party, self._model.lookup, binned, threads=1), people)

        return {wire.Arrange: arrange, wire.Infer: infer}

    def _find(self, digests: UInt64s) -> Found:
        conversation, model = self._conversation, self._model
        conversation.permit.check_alignment(self._align)
        held, binned = self._table.find(digests)
        spent = np.zeros_like(held)
        if ids := len(digests):
            # By ids asked, not held: what is left of a quota is no secret from the caller.
            conversation.charge(Cost(ids=ids, routed_rows=ids * model.groups))
            if self._routes:
                self._routes.prepaid_rows = ids * model.groups
            else:
                spent[held] = ~conversation.may_score(model.part, digests[held, 0])
        self._counter.inc(ids)
        self._asked += ids
        self._matched += int(held.sum())
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self._log()
        return Found(held, binned, spent, self._table.time(), model.is_reworded())

    def _log(self) -> None:
        if self._asked:
            part = self._model.part
            self._conversation.log(
                "score", model=part.model, run=part.run, rows_asked=self._asked, rows_held=self._matched
            )
            self._asked = self._matched = 0
            self._logged = time.monotonic()


@dataclass(frozen=True, repr=False)
class _Rows:
    """`keys` ascend, and `binned` is (features, rows) in their order."""

    snapshot: Snapshot
    keys: NDArray[np.bytes_]
    binned: UInt16s

    @classmethod
    def of(cls, snapshot: Snapshot, lookup: LookupTable) -> Self:
        keys = _keys(snapshot.digests)
        order = np.argsort(keys)
        return cls(snapshot, keys[order], bin_rows(snapshot.table, snapshot.rows(order), lookup))


def _keys(digests: UInt64s) -> NDArray[np.bytes_]:
    return np.ascontiguousarray(digests).view("S16")[:, 0]


class LiveTable:
    def __init__(self, catalog: Catalog, name: str, lookup: LookupTable) -> None:
        self._catalog, self._name, self._lookup = catalog, name, lookup
        self._state = catalog.state(name)
        self._rows = _Rows.of(catalog.snapshot(name), lookup)
        self._refresher = threading.Thread()

    def time(self) -> int:
        return self._rows.snapshot.time

    def find(self, digests: UInt64s) -> tuple[Bools, UInt16s]:
        """Which of the ids are held, and (features, ids): their bins, which mean nothing for the others."""
        self._follow_source()
        rows, keys = self._rows, _keys(digests)
        if not len(rows.keys):
            return np.zeros(len(keys), np.bool_), np.zeros((len(rows.binned), len(keys)), np.uint16)
        at = np.minimum(rows.keys.searchsorted(keys), len(rows.keys) - 1)
        # A new objection holds from this call, without waiting for the refresh.
        opted_out = self._catalog.opted_out(self._name, rows.snapshot, digests[:, 0])
        return (rows.keys[at] == keys) & ~opted_out, rows.binned[:, at]

    def _follow_source(self) -> None:
        state = self._catalog.state(self._name)
        if state != self._state and not self._refresher.is_alive():
            self._state = state
            self._refresher = threading.Thread(target=self._refresh, daemon=True)
            self._refresher.start()

    def _refresh(self) -> None:
        try:
            if (snapshot := self._catalog.snapshot(self._name)) is not self._rows.snapshot:
                self._rows = _Rows.of(snapshot, self._lookup)
                note("refresh", dataset=self._name, rows=len(self._rows.keys))
        except Exception as error:
            logger.error("The last good table stays in use for online scores. %s", error)
            note("refresh_failed", dataset=self._name)
