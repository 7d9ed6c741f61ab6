"""The active party's side of a sealed run: it names each step, and runs it together with the peers."""

import secrets
from collections.abc import Iterator
from dataclasses import fields, replace

import numpy as np

from secureboost.active.training.run import Metrics, PeerState, Run
from secureboost.arrays import Bools, Float64s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.booster import Progress, check_continuable, run_rounds
from secureboost.boosting.forest import Ensemble
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import reported_metrics
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE, Shared
from secureboost.protocol.messages import ask_each, tell_all
from secureboost.protocol.sealed import SumsByBin, seal, shuffled_rows
from secureboost.sealed.baseline import open_baseline
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.forest import SealedForest
from secureboost.sealed.importance import total_gains
from secureboost.sealed.inputs import prepare
from secureboost.sealed.metrics import open_metrics
from secureboost.sealed.plan import find_gaps
from secureboost.sealed.scores import Known, Scores
from secureboost.sealed.widths import FRACTION
from secureboost.transport import federation_pb2 as wire


class SealedRun(Run[SealedForest]):
    def open(self) -> None:
        options, local = self.job.options, self.local
        self._order, self._tag = shuffled_rows(self.alignment), ""
        # Out-of-fold sums of leaves, and what 1 is worth in each row's.
        self._kept: Shared | None = None
        self._units = np.zeros(len(self._order))
        self._own = [LocalFeatures(0, local.table, local.binned[:, self._order], local.threads)]
        self._mpc = seal(self.links, self.alignment, self._order)
        self._mpc.observers.append(self.job.observer.opened)
        self._gaps = [*find_gaps(local), *(each.gaps for told in self._receive_features() for each in told)]
        cluster = options.cluster_of(self.job.folder.config.name)
        links = dict(enumerate(self.links, 1))
        self._sums = self.enter_context(
            SumsByBin(links, self.plans[0], options.engine_name, options.thread_count, cluster)
        )

    def first_progress(self, targets: Targets) -> Progress[SealedForest]:
        first, base, self._tag = self._start(targets), self.job.base, ""
        forest = (
            base.forest
            if base
            else SealedForest(**{each.name: getattr(first.forest, each.name) for each in fields(Ensemble)})
        )
        assert isinstance(forest, SealedForest)
        own_margins = self.job.examples.base_margin is not None
        margins = first.margins if own_margins else np.tile(forest.base_margin, (len(first.margins), 1))
        return Progress(replace(forest, gains=()), margins, {}, forest.rounds)

    def boost(self, targets: Targets, progress: Progress[SealedForest]) -> Iterator[Progress[SealedForest]]:
        forest, parties = progress.forest, len(self.links) + 1
        self._inputs = inputs = prepare(
            self.job.options,
            forest.classes,
            self.features,
            self._gaps,
            parties,
            targets.shuffled(self._order),
            progress.margins[self._order],
            forest.trees,
        )
        check_continuable(forest, inputs.objective, self.features)
        tell_all(
            self.links,
            wire.Start(plan=inputs.plan.model_dump_json().encode(), rounds=forest.rounds, tag=self._tag),
        )
        booster = SealedBooster(self._mpc, inputs.plan, self._own, self._sums, forest.trees, inputs)
        self._booster, self._grown = booster, forest.trees

        def add_round(progress: Progress[SealedForest]) -> tuple[SealedForest, Float64s, dict[str, float]]:
            forest, tag = progress.forest, secrets.token_hex(16)
            sampled = inputs.sample_features(forest.rounds)
            tell_all(self.links, wire.Round(number=forest.rounds, features=sampled.tolist(), tag=tag))
            trees, metrics = booster.add_round(forest.rounds, sampled)
            # A round counts only once every peer has stored its secret shares of it.
            for link in self.links:
                link.expect(wire.Done)
            self._tag, self._grown = tag, (*forest.trees, *trees)
            return replace(forest, trees=self._grown), progress.margins, metrics

        yield from run_rounds(inputs.objective, progress, self.job.last_round, add_round)

    def metrics(self, targets: Targets, progress: Progress[SealedForest]) -> Metrics:
        forest, loss, masks = progress.forest, self._inputs.loss, targets.masks
        names = reported_metrics(forest.objective, forest.classes)
        plan = self._inputs.plan.each_round.model_copy(update={"metrics": names, "sets": len(masks)})
        tell_all(self.links, wire.Measure(plan=plan.model_dump_json().encode(), rounds=forest.rounds))
        totals = self._booster.totals_without(self._grown[len(forest.trees) :])
        known = Known.of(targets.shuffled(self._order), loss.base, loss.unit)
        self._scores = Scores(self._mpc, plan, known, totals, forest.rounds)
        return dict(zip(masks, open_metrics(self._scores) or (), strict=True))

    def score_bins(self, targets: Targets, progress: Progress[SealedForest]) -> list[FeatureBins]:
        tell_all(self.links, wire.TakeBaseline())
        return open_baseline(self._scores)

    def keep_margins(self, rows: Bools, progress: Progress[SealedForest]) -> None:
        tell_all(self.links, wire.KeepScores())
        self._kept = self._scores.add_to(self._kept)
        super().keep_margins(rows, progress)
        self._units[rows] = self._inputs.loss.unit * progress.forest.tree_scale

    def kept_margins(self) -> Float64s:
        assert self._kept is not None
        tell_all(self.links, wire.Infer())
        totals = self._mpc.open(self._kept, ACTIVE, "scores")
        assert totals is not None
        leaves = np.ldexp(totals[np.argsort(self._order)] * self._units[:, None], -FRACTION)
        return np.asarray(super().kept_margins() + leaves)

    def commit(self, forest: SealedForest) -> SealedForest:
        self.local.table.truncate(forest.own_records())
        tell_all(self.links, wire.Finish())
        counts = np.bincount([feature.party for feature in self.features]).tolist()
        gains = total_gains(self._mpc, counts, self._own, forest.trees)
        assert gains is not None
        ask_each(self.links, [wire.Commit()] * len(self.links), wire.Done)
        return replace(forest, gains=tuple(np.maximum(gains, 0).tolist()))

    def peer_state(self) -> PeerState:
        return PeerState([[] for _ in self.links], self._tag)

    def restore(self, state: PeerState) -> None:
        self._tag = state.tag
