"""The active party's side of scoring with a sealed model, in a batch or online."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.active.models.model import Model
from secureboost.active.scoring.wording import Wording, no_record
from secureboost.arrays import Bools, Float64s, Int64s, UInt16s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import chosen_classes
from secureboost.crypto.mpc import ACTIVE, Arithmetic
from secureboost.protocol.explaining import SealedOutputs, groups_of
from secureboost.protocol.messages import tell_all
from secureboost.sealed.forest import SealedForest
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


class Wanted(NamedTuple):
    """Contributions, where they may be had, or else so many reasons. `code` is the class to explain."""

    contributions: bool = False
    reasons: int = 0
    code: int | None = None


class Scored(NamedTuple):
    """As in a `Prediction`, for the rows that were scored."""

    margins: Float64s
    contributions: Float64s | None = None
    reasons: Int64s | None = None


class SealedScores:
    def __init__(self, model: Model, links: Sequence[Link], mpc: Arithmetic) -> None:
        assert isinstance(model.forest, SealedForest)
        self._model, self._forest, self._links = model, model.forest, links
        self.outputs = SealedOutputs(
            mpc, dict(enumerate(links, 1)), ACTIVE, model.lookup, model.forest.trees, model.forest.outputs
        )
        self._owners, self._may_explain = np.empty(0, np.int64), False

    def arrange(self, wording: Wording, join: str) -> None:
        """Call before asking for more than scores, and again when the wording changes."""
        own = list(range(len(self._model.lookup.features)))
        by_party = [own, *map(groups_of, wording.told)]
        keys = [(party, group) for party, groups in enumerate(by_party) for group in groups]
        groups = dict(zip(keys, wording.texts, strict=True))
        texts, peers = list(groups.values()), self._model.part.peers
        if join == "left":
            texts += [
                no_record(peers[party - 1].name) if party else text for (party, _), text in groups.items()
            ]
        numbers = {text: number for number, text in enumerate(wording.reasons)}
        request = wire.Arrange(
            groups=[len(set(each)) for each in by_party], reasons=[numbers[text] for text in texts]
        )
        tell_all(self._links, request)
        self.outputs.arrange(request, own)
        self._owners, self._may_explain = np.array([party for party, _ in groups]), not wording.withholding

    def score(self, binned: UInt16s, base: Float64s | None, held: Bools, wanted: Wanted) -> Scored:
        """`held` is (rows, parties): whether each holds the row."""
        forest = self._forest
        bases = np.broadcast_to(forest.base_margin if base is None else base, (len(held), forest.outputs))

        def choose(rows: range, sums: Float64s) -> tuple[Int64s, Bools]:
            if forest.outputs > 1 and wanted.code is None:
                explained = chosen_classes(forest.transform(bases[rows] + forest.tree_scale * sums))
            else:
                explained = np.full(len(rows), wanted.code if forest.outputs > 1 else int(wanted.code == 0))
            return explained, held[rows][:, self._owners]

        if wanted.contributions and self._may_explain:
            request = wire.Infer(contributions=True)
        else:
            most = limits.MAX_REASONS if self._may_explain else limits.OPEN_REASONS
            request = wire.Infer(reasons=min(wanted.reasons, most))
        tell_all(self._links, request)
        opened = self.outputs.infer(request, LocalFeatures(ACTIVE, self._model.lookup, binned, 1), choose)
        assert opened is not None
        margins = bases + forest.tree_scale * opened.sums
        if opened.credits is None:
            return Scored(margins, None, opened.reasons)
        credits = forest.tree_scale * opened.credits
        return Scored(margins, np.dstack([credits, margins - credits.sum(-1)]))
