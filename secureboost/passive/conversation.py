"""What every task at the passive party starts from, and the steps that tasks have in common."""

from dataclasses import dataclass, field
from functools import partial

from secureboost.arrays import Int64s
from secureboost.options import Compute
from secureboost.party.folder import PartyFolder
from secureboost.party.signatures import sign
from secureboost.passive.catalog import Catalog, Snapshot
from secureboost.passive.ledger import Cost
from secureboost.passive.parts import PartStore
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
    """`seed` is what the passive parties of a sealed task have agreed on, if there are several."""

    requests: Requests
    folder: PartyFolder
    permit: Permit
    quotas: Quotas
    catalog: Catalog
    compute: Compute
    seed: bytes = field(default=b"", repr=False)

    @property
    def link(self) -> Link:
        return self.requests.link

    @property
    def parts(self) -> PartStore:
        return PartStore(self.folder, self.permit.caller.name)

    def accept(self, request: wire.Align, ids: int, table_time: int = 0) -> None:
        left = self.quotas.left(self.permit)
        self.link.tell(
            wire.Accepted(
                ids=ids,
                disclosure_left=left.disclosure,
                ids_left=left.ids,
                routed_rows_left=left.routed_rows,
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
        return snapshot.table.ids.sort(snapshot.rows(matched))

    def charge(self, cost: Cost) -> None:
        self.quotas.charge(self.permit, cost)

    def routing_server(self, mode: Mode) -> RoutingServer:
        return RoutingServer(self.link, mode, lambda rows: self.charge(Cost(routed_rows=rows)))

    def log(self, event: str, **facts: object) -> None:
        self.permit.caller.log(event, dataset=self.permit.name, **facts)
