"""A stored part in use for a caller's scores, and what the grant publishes of its features."""

from secureboost.boosting.lookup import LookupTable
from secureboost.passive.conversation import Conversation
from secureboost.protocol.modes import Mode
from secureboost.transport import federation_pb2 as wire


class PermittedPart:
    """A model's part that the caller may predict with. `groups` is what one row costs in routed rows."""

    def __init__(self, conversation: Conversation, run: str, align: wire.Align, mode: Mode) -> None:
        self._permit, self._mode = conversation.permit, mode
        self._permit.check_use("predict", mode, [])
        self._permit.check_group(align, mode)
        self.part = conversation.parts.load(run)
        self.part.check_task(align, mode)
        self.lookup = LookupTable.from_stored(self.part.lookup)
        levels = {(record.tree, record.depth) for record in self.lookup.records}
        self.groups = 0 if mode.sealed else len(levels)
        self._link = conversation.link
        # The wording as of the latest look at the grant, and as the caller was last told it.
        self.present: wire.Wording | None = None
        self.told: wire.Wording | None = None
        self.check()

    def check(self) -> None:
        """Call before each reply."""
        self._permit.caller.check_not_revoked(self.part.run)
        self._permit.check_use("predict", self._mode, (feature.name for feature in self.lookup.features))

    def check_explain(self) -> None:
        if "explain" not in self._permit.current()[1].purposes:
            raise self._permit.refusal(
                "contributions, more than four reasons and a peer's curves need the purpose 'explain'",
                "purposes",
                ", or run `secureboost share --for explain`",
            )

    def tell_wording(self, _: wire.AskWording) -> None:
        self.present = self.told = self._wording()
        self._link.tell(self.told)

    def is_reworded(self) -> bool:
        self.present = self._wording()
        return self.present != self.told

    def _wording(self) -> wire.Wording:
        grant = self._permit.current()[1]
        explain = "explain" in grant.purposes
        # Where contributions are open, the caller can tell the columns apart in any case.
        apart = explain or not self._mode.sealed
        texts = {column.casefold(): text for column, text in grant.reasons.items()}
        features = [
            wire.Wording.Feature(
                text=texts.get(feature.name.casefold()),
                name=feature.name if grant.publish_names else alias if apart else None,
            )
            for feature, alias in zip(self.lookup.features, self.part.aliases, strict=True)
        ]
        return wire.Wording(features=features, explain=explain)
