"""The passive party's side of a batch prediction."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from secureboost import limits
from secureboost.arrays import UInt16s
from secureboost.boosting.baseline import find_breaks
from secureboost.errors import ProtocolError, RefusedError
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Cost
from secureboost.passive.permitted import PermittedPart
from secureboost.passive.sealed_scores import SealedScores
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.modes import mode_named
from secureboost.protocol.scoring import tell_drift
from secureboost.protocol.sealed import answer_seal, read_metric_plan
from secureboost.sealed.metrics import open_metrics
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.scores import Known, Scores
from secureboost.transport import federation_pb2 as wire

logger = logging.getLogger(__name__)


def serve_prediction(conversation: Conversation, request: wire.Predict) -> None:
    permit, link = conversation.permit, conversation.link
    mode = mode_named(request.mode, RefusedError)
    model = PermittedPart(conversation, request.run, request.align, mode)
    part, lookup = model.part, model.lookup
    snapshot = conversation.catalog.snapshot(permit.name)
    rows = conversation.align(
        snapshot, request.align, task="predict", model=part.model, run=part.run, mode=request.mode
    )
    conversation.quotas.reserve(permit, Cost(routed_rows=model.groups * len(rows)))
    binned = bin_rows(snapshot.table, rows, lookup)
    _check_baseline(conversation, model, binned, request.accept_broken_input)

    def drift(_: wire.MeasureDrift) -> None:
        if len(rows) < limits.MIN_DRIFT_ROWS:
            raise RefusedError(f"drift needs at least {limits.MIN_DRIFT_ROWS} common rows")
        if part.sealed:
            conversation.charge_metrics(len(rows))
        else:
            # One number for each column is one more equation about its bins.
            conversation.charge(Cost(disclosure=1 / len(rows)))
        tell_drift(link, lookup, binned, coarse=bool(part.sealed))

    handlers: dict[type, Callable[[Any], None]] = {wire.MeasureDrift: drift}
    if part.sealed:
        seal = conversation.requests.next(wire.AskWording, wire.Seal, wire.Measure)
        if isinstance(seal, wire.AskWording):
            model.tell_wording(seal)
            seal = conversation.requests.next(wire.Seal)
        elif isinstance(seal, wire.Measure):
            _serve_metric(conversation, model, request.align, seal, binned)
            return
        mpc, own = answer_seal(link, seal, request.align, conversation.seed, lookup, binned, threads=1)
        scores = SealedScores(conversation, model, mpc)
        handlers[wire.Arrange] = scores.arrange
        handlers[wire.Infer] = partial(scores.infer, own=own, people=conversation.people)
    else:
        handlers[wire.AskWording] = model.tell_wording
        handlers[wire.Route] = partial(conversation.routing_server(mode).answer, lookup=lookup, binned=binned)
    conversation.requests.answer(handlers, model.check)


def _serve_metric(
    conversation: Conversation,
    model: PermittedPart,
    align: wire.Align,
    request: wire.Measure,
    binned: UInt16s,
) -> None:
    sealed, seal = model.part.sealed, conversation.requests.next(wire.Seal)
    assert sealed is not None
    plan = read_metric_plan(request, align.ids if seal.left_join else binned.shape[1], sealed.outputs)
    if (len(plan.metrics), plan.sets) != (1, 1):
        raise ProtocolError("a measurement is of one metric, on one set of rows")
    model.check()
    conversation.charge_metrics(binned.shape[1])
    mpc, own = answer_seal(conversation.link, seal, align, conversation.seed, model.lookup, binned, threads=1)
    totals = SealedPredictor(mpc, sealed.trees, sealed.outputs).totals([own], plan.rows)
    open_metrics(Scores(mpc, plan, Known.blank(plan), totals, len(sealed.trees) // sealed.outputs))


def _check_baseline(
    conversation: Conversation, model: PermittedPart, binned: UInt16s, accepted: bool
) -> None:
    if not (breaks := find_breaks(model.lookup, binned)):
        return
    part, columns = model.part, [each.column for each in breaks]
    conversation.log("broken_input", model=part.model, run=part.run, columns=columns, accepted=accepted)
    if not accepted:
        found = " ".join(map(str, breaks))
        logger.error("The data set %s is unfit for %s. %s", conversation.permit.name, part.model, found)
        raise RefusedError(
            "for these rows, a column of its table is empty or of unknown categories far more often than in "
            "training, so the scores would be wrong. Its log names the column, for its operator to mend. "
            "To score all the same, pass --accept-broken-input (in Python, accept_broken_input=True)."
        )
