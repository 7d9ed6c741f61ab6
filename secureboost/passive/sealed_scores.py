"""The passive party's side of a sealed model's outputs, each held to the grant as it is now."""

from secureboost import limits
from secureboost.arrays import UInt64s
from secureboost.boosting.local import LocalFeatures
from secureboost.crypto.mpc import ACTIVE, Arithmetic, connect_passive
from secureboost.errors import ProtocolError, RefusedError
from secureboost.passive.conversation import Conversation
from secureboost.passive.permitted import PermittedPart
from secureboost.protocol.explaining import SealedOutputs, groups_of
from secureboost.protocol.modes import MODES
from secureboost.sealed.explanation import mixes_features, mixes_parties
from secureboost.transport import federation_pb2 as wire


class SealedScores:
    def __init__(self, conversation: Conversation, model: PermittedPart, mpc: Arithmetic) -> None:
        sealed = model.part.sealed
        assert sealed is not None
        self._conversation, self._model = conversation, model
        links = {sealed.party: conversation.link}
        self.outputs = SealedOutputs(mpc, links, sealed.party, model.lookup, sealed.trees, sealed.outputs)
        self._arranged: wire.Wording | None = None

    def arrange(self, request: wire.Arrange) -> None:
        if self._model.told is None:
            raise ProtocolError("reasons are arranged before their wording is known")
        self._arranged = self._model.told
        self.outputs.arrange(request, groups_of(self._arranged))

    def infer(self, request: wire.Infer, own: LocalFeatures, people: UInt64s) -> None:
        if request.reasons > limits.MAX_REASONS:
            raise ProtocolError("too many reasons are asked for")
        if request.contributions or request.reasons > limits.OPEN_REASONS:
            self._model.check_explain()
        if (request.contributions or request.reasons) and self._arranged != self._model.present:
            raise ProtocolError("the reasons are not arranged by the grant's present wording")
        self._conversation.charge_scores(self._model.part, people)
        self.outputs.infer(request, own)


def serve_curves(conversation: Conversation, request: wire.Curves) -> None:
    """The active party's own curves need no purpose but `predict`. It could read them off its own scores,
    and trees that are all its own take in no passive column.
    """
    conversation.permit.check_alignment(request.align)
    model = PermittedPart(conversation, request.run, request.align, MODES["sealed"])
    part, sealed, lookup = model.part, model.part.sealed, model.lookup
    assert sealed is not None
    is_owner = request.owner == sealed.party
    if not (
        request.owner <= sealed.group
        and 1 <= request.bins <= limits.MAX_BINS
        and request.features <= limits.MAX_COLUMNS
        and (not is_owner or request.features == len(lookup.features))
    ):
        raise ProtocolError("the curves asked for are not of this model's features")
    if request.owner != ACTIVE:
        model.check_explain()
    if mixes_parties(sealed.trees) or (is_owner and mixes_features(sealed.trees, lookup)):
        raise RefusedError(
            "this model's trees mix features, so it has no curves; train with ensemble additive"
        )
    conversation.accept(request.align, 0)
    conversation.requests.next()
    conversation.charge_metrics(max(sum(feature.counts) for feature in lookup.features))
    conversation.log("curves", model=part.model, run=part.run, of_party=request.owner, own=is_owner)
    mpc = connect_passive(conversation.link, sealed.party, sealed.group + 1, conversation.seed)
    SealedScores(conversation, model, mpc).outputs.curves(request)
