"""The passive party's side of a training run."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib.metadata import version

from secureboost import limits
from secureboost.boosting.lookup import LookupTable
from secureboost.compute.engines import make_aggregator
from secureboost.errors import ProtocolError, RefusedError
from secureboost.party.config import is_name
from secureboost.party.folder import now
from secureboost.passive.conversation import Conversation
from secureboost.passive.ledger import Cost
from secureboost.passive.parts import Draft, PassivePart, SealedTrees, checked_run
from secureboost.passive.resuming import check_consent
from secureboost.passive.sealed_training import SealedTraining
from secureboost.protocol.binned_rows import bin_training_rows
from secureboost.protocol.histograms import HistogramServer, SumAllowance
from secureboost.protocol.lattice_histograms import LatticeHistogramServer
from secureboost.protocol.modes import DEFAULT_MODE, unsealed_notice
from secureboost.protocol.routing import apply_update
from secureboost.protocol.training import (
    check_plan,
    equations_a_row,
    is_screening,
    only_screens,
    planned_routed_rows,
    planned_runs,
    planned_sums,
    read_key,
    tell_features,
)
from secureboost.transport import federation_pb2 as wire

logger = logging.getLogger(__name__)


class TrainingRun:
    def __init__(self, conversation: Conversation, plan: wire.Train) -> None:
        checked_run(plan.run)
        if not is_name(plan.model):
            raise ProtocolError("the model's name is not valid")
        self._mode = check_plan(plan)
        self._conversation, self._plan = conversation, plan
        self._link, self._permit, self._parts = conversation.link, conversation.permit, conversation.parts
        self._facts = {
            "model": plan.model,
            "run": plan.run,
            "mode": plan.mode,
            "cipher": plan.cipher,
            "key_bits": plan.key_bits or None,
        }

    def serve(self, resume: bool) -> None:
        self._only_screens = not resume and only_screens(self._plan)
        self._check_policy([])
        self._permit.check_group(self._plan.align, self._mode)
        draft = self._resume() if resume else self._start()
        draft.part.check_task(self._plan.align, self._mode)
        self._conversation.log("train", rows=draft.binned.shape[1], **self._facts)
        if DEFAULT_MODE.name not in self._permit.current()[1].modes:
            own_name = self._conversation.folder.config.name
            logger.warning(unsealed_notice(own_name, self._permit.name, self._permit.caller.name))
        check = partial(self._check_policy, [feature.name for feature in draft.part.lookup.features])
        if self._mode.sealed:
            with SealedTraining(self._conversation, self._plan, draft, self._commit) as sealed:
                self._conversation.requests.answer({**sealed.handlers, wire.Settle: self._settle}, check)
        else:
            self._answer_sums(draft, check)

    def _answer_sums(self, draft: Draft, check: Callable[[], None]) -> None:
        conversation, plan = self._conversation, self._plan
        part, lookup = draft.part, LookupTable.from_stored(draft.part.lookup)
        with closing(self._histogram_server(draft, lookup, conversation.requests.next(wire.Begin))) as sums:
            routes = conversation.routing_server(self._mode)

            def update(change: wire.TableUpdate) -> None:
                # A screening may have come this far under a grant that forbids its mode.
                self._permit.check_use("train", self._mode, [])
                apply_update(change, lookup, plan)

            def route(request: wire.Route) -> None:
                update(request.update)
                routes.answer(request, lookup, draft.binned)

            def commit(request: wire.Commit) -> None:
                update(request.update)
                self._commit(part.model_copy(update={"lookup": lookup.to_stored()}))

            conversation.requests.answer(
                {wire.Sum: sums.answer, wire.Route: route, wire.Commit: commit, wire.Settle: self._settle},
                check,
            )

    def _histogram_server(
        self, draft: Draft, lookup: LookupTable, begin: wire.Begin
    ) -> HistogramServer | LatticeHistogramServer:
        plan, link, part, compute = self._plan, self._link, draft.part, self._conversation.compute
        allowance = SumAllowance(plan, draft.binned.shape[1], self._charge_sums)
        tell = partial(
            tell_features, link, lookup, part.aliases, self._permit.current()[1].reasons, part.snapshot
        )
        if plan.cipher == "lattice":
            tell(implied_bin=[feature.bins - 1 for feature in lookup.features])
            return LatticeHistogramServer(link, lookup, draft.binned, compute.thread_count, allowance)
        key, cluster = read_key(begin, plan), compute.cluster_of(self._conversation.folder.config.name)
        aggregator = partial(
            make_aggregator, compute.engine_name, key, threads=compute.thread_count, scheduler=cluster
        )
        with ExitStack() as stack:
            sums = stack.enter_context(
                closing(HistogramServer(link, plan, lookup, draft.binned, aggregator, allowance))
            )
            tell(implied_bin=sums.implied_bins)
            stack.pop_all()
        return sums

    def _commit(self, part: PassivePart) -> None:
        self._parts.commit(part)
        self._conversation.log("commit", records=len(part.lookup.records), **self._facts)
        self._link.tell(wire.Done())

    def _charge_sums(self, disclosure: float) -> None:
        self._parts.keep_draft(self._plan.run)
        self._conversation.charge(Cost(disclosure))

    def _settle(self, request: wire.Settle) -> None:
        self._parts.settle(request)
        self._link.tell(wire.Done())

    def _start(self) -> Draft:
        conversation, plan = self._conversation, self._plan
        base = self._parts.load(plan.base_run) if plan.base_run else None
        if base:
            base.check_task(plan.align, self._mode)
        lookup = LookupTable.from_stored(base.lookup) if base else None
        columns = [feature.name for feature in lookup.features] if lookup is not None else self._columns()
        self._check_policy(columns)
        snapshot = conversation.catalog.snapshot(self._permit.name)
        # Even if every id matched, would it cost too much? Then no id need be revealed.
        most = max(1, min(plan.align.ids, len(snapshot.digests)))
        self._reserve(most, self._cost(most)._replace(routed_rows=0))
        rows = conversation.align(snapshot, plan.align, task="train", **self._facts)
        if len(rows) < limits.MIN_TRAINING_ROWS:
            raise RefusedError("too few ids are in common")
        self._reserve(len(rows), self._cost(len(rows)))
        screening = is_screening(plan.model, plan.model_rounds, plan.max_depth)
        lookup, binned = bin_training_rows(
            snapshot.table, rows, columns, lookup, plan.max_bin, plan.additive, screening
        )
        part = PassivePart(
            run=plan.run,
            model=plan.model,
            dataset=self._permit.name,
            snapshot=snapshot.id,
            created=now(),
            software_version=version("secureboost"),
            aliases=base.aliases if base else list(plan.aliases),
            lookup=lookup.to_stored(),
            sealed=base.sealed.continued(plan.align.ids) if base and base.sealed else self._no_trees(),
        )
        self._parts.save_draft(draft := Draft(part, binned, conversation.people))
        return draft

    def _no_trees(self) -> SealedTrees | None:
        align, outputs = self._plan.align, self._plan.outputs
        return (
            SealedTrees(party=align.party, group=align.group, outputs=outputs, trees=[], ids=align.ids)
            if self._mode.sealed
            else None
        )

    def _resume(self) -> Draft:
        draft = self._parts.load_draft(self._plan.run)
        if draft.part.dataset != self._permit.name:
            raise RefusedError("this run began on another data set")
        self._check_policy([feature.name for feature in draft.part.lookup.features])
        if draft.part.sealed:
            self._permit.check_alignment(self._plan.align)
            if self._plan.align.ids > draft.part.sealed.ids:
                raise ProtocolError("the run has more ids than it began with")
        check_consent(self._conversation.catalog, draft)
        self._reserve(draft.binned.shape[1], self._cost(draft.binned.shape[1])._replace(runs=0))
        self._conversation.accept(self._plan.align, draft.binned.shape[1])
        return draft

    def _columns(self) -> list[str]:
        offered, aliases = self._permit.columns(), self._plan.aliases
        if not aliases or len(set(aliases)) < len(aliases) or not set(aliases) <= set(offered):
            raise self._permit.refusal("the run must name shared columns, each once", "columns")
        return [offered[alias] for alias in aliases]

    def _cost(self, rows: int) -> Cost:
        disclosure = equations_a_row(planned_sums(self._plan), rows)
        return Cost(
            disclosure, routed_rows=planned_routed_rows(self._plan, rows), runs=planned_runs(self._plan)
        )

    def _reserve(self, rows: int, cost: Cost) -> None:
        if self._mode.sealed:
            self._permit.check_common_rows(rows)
        self._conversation.quotas.reserve(self._permit, cost)

    def _check_policy(self, columns: list[str]) -> None:
        screens_sealed = self._only_screens and DEFAULT_MODE.name in self._permit.current()[1].modes
        self._permit.check_use("train", DEFAULT_MODE if screens_sealed else self._mode, columns)
        self._permit.check_plan(self._plan)
        for run in self._plan.run, self._plan.base_run:
            self._permit.caller.check_not_revoked(run)
