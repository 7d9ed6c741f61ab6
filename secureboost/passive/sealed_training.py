"""The passive party's side of a sealed run: it follows each step that the active party names."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import numpy as np

from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import ACTIVE, Shared
from secureboost.errors import ProtocolError, RefusedError
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Cost
from secureboost.passive.parts import Draft, PassivePart, StoredRound
from secureboost.protocol.modes import MODES
from secureboost.protocol.sealed import SumsByBin, answer_seal, read_metric_plan, read_plan
from secureboost.protocol.training import tell_features
from secureboost.sealed.baseline import open_baseline
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.importance import total_gains
from secureboost.sealed.metrics import open_metrics
from secureboost.sealed.plan import PlannedFeature, find_gaps
from secureboost.sealed.scores import Known, Scores
from secureboost.sealed.tree import SealedTree, record_count
from secureboost.transport import federation_pb2 as wire

_TAG_CHARACTERS = 32


class SealedTraining(ExitStack):
    """`commit` stores the finished part. The order of messages lets each handler rely on the earlier ones."""

    def __init__(
        self,
        conversation: Conversation,
        plan: wire.Train,
        draft: Draft,
        commit: Callable[[PassivePart], None],
    ) -> None:
        super().__init__()
        assert draft.part.sealed
        self._conversation, self._plan, self._draft, self._base = conversation, plan, draft, draft.part.sealed
        if self._base.outputs != plan.outputs:
            raise ProtocolError("the run has other outputs than its model")
        self._lookup = LookupTable.from_stored(draft.part.lookup)
        self._trees: list[SealedTree] = []
        self._features: list[PlannedFeature] | None = None
        self._kept: Shared | None = None
        self.handlers: dict[type, Callable[[Any], Any]] = {
            wire.Seal: self._seal,
            wire.Start: self._start,
            wire.Round: self._add_round,
            wire.Measure: self._measure,
            wire.TakeBaseline: lambda _: open_baseline(self._scores),
            wire.KeepScores: self._keep_scores,
            wire.Infer: self._open_kept,
            wire.Finish: self._finish,
            wire.Commit: lambda _: commit(self._part()),
        }

    def _seal(self, request: wire.Seal) -> None:
        conversation, plan, part = self._conversation, self._plan, self._draft.part
        link, compute = conversation.link, conversation.compute
        self._mpc, self._own = answer_seal(
            link,
            request,
            plan.align,
            conversation.seed,
            self._lookup,
            self._draft.binned,
            compute.thread_count,
        )
        reasons = conversation.permit.current()[1].reasons
        tell_features(link, self._lookup, part.aliases, reasons, part.snapshot, gaps=find_gaps(self._own))
        cluster = compute.cluster_of(conversation.folder.config.name)
        self._sums = self.enter_context(
            SumsByBin({plan.align.party: link}, plan, compute.engine_name, compute.thread_count, cluster)
        )

    def _start(self, request: wire.Start) -> None:
        self._program = read_plan(request, self._plan)
        conversation, run = self._conversation, self._plan.run
        conversation.permit.check_bins(max(feature.bins - 1 for feature in self._program.features))
        afresh = request.rounds * self._plan.outputs == len(self._base.trees)
        if self._features and not afresh:
            raise ProtocolError("only the first start of a conversation may go on from grown rounds")
        self._features = self._features or self._program.features
        if self._program.features != self._features:
            raise ProtocolError("the features have changed within the run")
        self._trees, tag = list(self._base.trees), ""
        self._lookup.truncate(len(self._draft.part.lookup.records))
        for number in range(
            len(self._trees) // self._plan.outputs, min(request.rounds, self._plan.model_rounds)
        ):
            stored = conversation.parts.load_round(run, number)
            self._trees, tag = self._trees + stored.trees, stored.tag
            for (tree, depth), group in groupby(stored.records, lambda record: record[:2]):
                self._lookup.add(tree, depth, [record.split for record in group])
        if (len(self._trees), tag) != (request.rounds * self._plan.outputs, request.tag):
            raise RefusedError("its rounds are not those of this checkpoint; train again without --resume")
        # A stop loses one round at most. To go further back is to train again.
        if afresh or conversation.parts.has_round(run, request.rounds + 1):
            conversation.charge(Cost(runs=1))
        self._booster = SealedBooster(self._mpc, self._program, [self._own], self._sums, self._trees)

    def _add_round(self, request: wire.Round) -> None:
        if request.number >= self._plan.model_rounds or len(request.tag) > _TAG_CHARACTERS:
            raise ProtocolError("the round is past those that the run announced")
        known = len(self._lookup)
        trees, _ = self._booster.add_round(request.number, np.array(request.features, np.int64))
        self._trees += trees
        grown = StoredRound(tag=request.tag, trees=trees, records=self._lookup.records[known:])
        self._conversation.parts.save_round(self._plan.run, request.number, grown)
        self._conversation.link.tell(wire.Done())

    def _measure(self, request: wire.Measure) -> None:
        plan = read_metric_plan(request, self._program.rows, self._plan.outputs)
        kept = request.rounds * self._plan.outputs
        if not len(self._base.trees) <= kept <= len(self._trees):
            raise ProtocolError("the rounds to keep are not among those grown")
        totals = self._booster.totals_without(self._trees[kept:])
        del self._trees[kept:]
        self._lookup.truncate(record_count(self._trees, self._own.party))
        self._scores = Scores(self._mpc, plan, Known.blank(plan), totals, request.rounds)
        open_metrics(self._scores)

    def _keep_scores(self, _: wire.KeepScores) -> None:
        self._conversation.permit.check_use("predict", MODES[self._plan.mode], [])
        # However many folds follow, one number a row is opened.
        if self._kept is None:
            assert self._draft.marks is not None
            self._conversation.charge_scores(self._part(), self._draft.marks, fold=1)
        self._kept = self._scores.add_to(self._kept)

    def _open_kept(self, _: wire.Infer) -> None:
        assert self._kept is not None
        self._mpc.open(self._kept, ACTIVE, "scores")

    def _finish(self, _: wire.Finish) -> None:
        counts = [len(self._program.features_of(party)) for party in range(self._program.parties)]
        total_gains(self._mpc, counts, [self._own], self._trees)

    def _part(self) -> PassivePart:
        sealed = self._base.model_copy(update={"trees": self._trees})
        return self._draft.part.model_copy(update={"lookup": self._lookup.to_stored(), "sealed": sealed})
