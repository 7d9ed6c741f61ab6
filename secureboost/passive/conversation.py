"""What every task at the passive party starts from, and the steps that tasks have in common."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Int64s, UInt64s
from secureboost.errors import RefusedError
from secureboost.options import Compute
from secureboost.party.folder import PartyFolder
from secureboost.party.signatures import sign
from secureboost.passive.bounds import BoundError, Bounds, ScoringModel
from secureboost.passive.catalog import Catalog, Snapshot
from secureboost.passive.ledger import Cost, name_mark
from secureboost.passive.parts import PartStore, PassivePart
from secureboost.passive.policy import Permit, Quotas
from secureboost.protocol.alignment import answer_intersection
from secureboost.protocol.group import Identity, agree_on_seed
from secureboost.protocol.messages import Requests
from secureboost.protocol.modes import Mode
from secureboost.protocol.routing import RoutingServer
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass
class Conversation:
    """`seed` is what the passive parties of a sealed task have agreed on, if there are several.

    `people` are the aligned rows' marks, each the first half of an id's digest.
    """

    requests: Requests
    folder: PartyFolder
    permit: Permit
    quotas: Quotas
    catalog: Catalog
    compute: Compute
    seed: bytes = field(default=b"", repr=False)
    people: UInt64s = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    sealed: bool = False

    @property
    def link(self) -> Link:
        return self.requests.link

    @property
    def parts(self) -> PartStore:
        return PartStore(self.folder, self.permit.caller.name)

    def accept(self, request: wire.Align, ids: int, table_time: int = 0) -> None:
        left, self.sealed = self.quotas.left(self.permit), request.group > 0
        self.link.tell(
            wire.Accepted(
                ids=ids,
                disclosure_left=left.disclosure,
                ids_left=left.ids,
                routed_rows_left=left.routed_rows,
                runs_left=left.runs,
                unsettled_runs=self.parts.old_unsettled_runs(),
                table_time=table_time,
                id_columns=len(self.permit.current()[0].id),
            )
        )
        if request.group > 1:
            identity = Identity(partial(sign, self.folder), self.permit.partner)
            self.seed = agree_on_seed(self.link, request.party, request.group, identity)

    def align(self, snapshot: Snapshot, request: wire.Align, **facts: object) -> Int64s:
        """The table's rows that every party holds, in the order of their ids."""
        self.permit.check_alignment(request)
        self.quotas.reserve(self.permit, Cost(ids=request.ids))
        self.accept(request, len(snapshot.digests), snapshot.time)
        self.requests.next()
        self.charge(Cost(ids=request.ids))
        matched = None
        try:
            matched = answer_intersection(self.link, request, snapshot.digests, self.seed)
        finally:
            # A caller may learn the result and hang up before telling it.
            rows_matched = None if matched is None else len(matched)
            self.log("align", rows_asked=request.ids, rows_matched=rows_matched, **facts)
        rows = snapshot.table.ids.sort(snapshot.rows(matched))
        self.people = snapshot.loaded.digests[rows, 0]
        if self.sealed:
            self._refund_known(request.ids)
        return rows

    def _refund_known(self, ids: int) -> None:
        """A search aligns the same people again and again. Only a task that finds someone new pays."""
        ledger, peer = self.quotas.ledger, self.permit.caller.name
        with ledger.people(peer) as people:
            new = people.meet(self.people)
        known = len(self.people) - new
        ledger.refund(peer, name_mark(self.permit.name), Cost(ids=ids if known and not new else known))

    def charge(self, cost: Cost) -> None:
        self.quotas.charge(self.permit, cost, yearly=self.sealed and not cost.disclosure)

    def charge_scores(self, part: PassivePart, people: UInt64s, fold: int = 0) -> None:
        """Call before a sealed model opens anything about single rows, with a mark for each row held here."""
        assert part.sealed
        permit, peer = self.permit, self.permit.caller.name
        approved = part.run in permit.caller.config().peers[peer].approved_runs
        model = ScoringModel(_model_name(part, fold), part.lookup, part.sealed.continued_at, approved)
        try:
            self._bounds().charge(model, people)
        except BoundError as error:
            command = f"approve DIR {part.run} --with {peer}"
            held = error.term == "max_narrow_models" and not fold
            raise permit.refusal(
                error.reason, error.term, f", or run `secureboost {command}`" * held
            ) from None

    def may_score(self, part: PassivePart, people: UInt64s) -> Bools:
        """Who has room this year for a score of this model."""
        return self._bounds().have_room(_model_name(part, 0), people)

    def charge_metrics(self, rows: int) -> None:
        """Call before a sealed model opens anything that is summed over this many common rows."""
        if rows < (least := min(limits.MIN_METRIC_ROWS, self.permit.current()[1].min_rows)):
            raise RefusedError(f"a sealed model is measured only on at least {least} common rows")
        self.charge(Cost(measurements=1))

    def _bounds(self) -> Bounds:
        return Bounds(self.quotas.ledger, self.permit.caller.name, self.permit.current()[1])

    def routing_server(self, mode: Mode) -> RoutingServer:
        return RoutingServer(self.link, mode, lambda rows: self.charge(Cost(routed_rows=rows)))

    def log(self, event: str, **facts: object) -> None:
        self.permit.caller.log(event, dataset=self.permit.name, **facts)


def _model_name(part: PassivePart, fold: int) -> str:
    return f"{part.run}:{fold}"
