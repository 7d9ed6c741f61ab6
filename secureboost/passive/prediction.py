"""The passive party's side of a batch prediction."""

from functools import partial

from secureboost import limits
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import RefusedError
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Cost
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.modes import Mode, mode_named
from secureboost.protocol.scoring import tell_drift
from secureboost.transport import federation_pb2 as wire


class PermittedPart:
    """A model's part that the caller may predict with. `groups` is what one row costs in routed rows."""

    def __init__(self, conversation: Conversation, run: str, mode: Mode) -> None:
        self._permit, self._mode = conversation.permit, mode
        self._permit.check_use("predict", mode, [])
        self.part = conversation.parts.load(run)
        self.lookup = LookupTable.from_stored(self.part.lookup)
        self.groups = len({(record.tree, record.depth) for record in self.lookup.records})
        self.check()

    def check(self) -> None:
        """Call before each reply."""
        self._permit.caller.check_not_revoked(self.part.run)
        self._permit.check_use("predict", self._mode, (feature.name for feature in self.lookup.features))


def serve_prediction(conversation: Conversation, request: wire.Predict) -> None:
    permit, link = conversation.permit, conversation.link
    mode = mode_named(request.mode, RefusedError)
    model = PermittedPart(conversation, request.run, mode)
    part, lookup = model.part, model.lookup
    snapshot = conversation.catalog.snapshot(permit.name)
    rows = conversation.align(
        snapshot, request.align, task="predict", model=part.model, run=part.run, mode=request.mode
    )
    conversation.quotas.reserve(permit, Cost(routed_rows=model.groups * len(rows)))
    binned = bin_rows(snapshot.table, rows, lookup)
    routes = conversation.routing_server(mode)

    def drift(_: wire.MeasureDrift) -> None:
        if len(rows) < limits.MIN_DRIFT_ROWS:
            raise RefusedError(f"drift needs at least {limits.MIN_DRIFT_ROWS} common rows")
        # One number for each column is one more equation about its bins.
        conversation.charge(Cost(disclosure=1 / len(rows)))
        tell_drift(link, lookup, binned)

    route = partial(routes.answer, lookup=lookup, binned=binned)
    conversation.requests.answer({wire.Route: route, wire.MeasureDrift: drift}, model.check)
