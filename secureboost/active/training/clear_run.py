"""A run in which the active party decrypts the sums: the peers stand behind the grower's two interfaces."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from secureboost.active.training.run import Metrics, PeerState, Run
from secureboost.boosting.binning import FeatureBins, fit_bins
from secureboost.boosting.booster import Progress, boost
from secureboost.boosting.forest import Forest
from secureboost.boosting.interfaces import HistogramSource
from secureboost.boosting.metrics import evaluate
from secureboost.boosting.predictor import predict_margins
from secureboost.boosting.targets import Targets
from secureboost.compute.engines import make_key_holder
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.protocol.histograms import EncryptedHistograms, LeftJoinedHistograms, PeerFeatures
from secureboost.protocol.lattice_histograms import LatticeHistograms
from secureboost.protocol.messages import for_each, tell_all
from secureboost.protocol.routing import PeerRecorder
from secureboost.transport import federation_pb2 as wire

_SCORE_BINS = 10


class ClearRun(Run[Forest]):
    def open(self) -> None:
        self.sources: list[HistogramSource] = [self.local]
        self._peers: list[PeerRecorder] = []
        if not self.links:
            return
        key = self._make_key() if self.plans[0].cipher == "paillier" else None
        tell_all(self.links, wire.Begin(public_key=key.public_key.to_bytes() if key else None))
        peers = [
            PeerFeatures(
                link,
                [each for each in self.features if each.party == party],
                [each.implied_bin for each in told],
            )
            for party, (link, told) in enumerate(zip(self.links, self._receive_features(), strict=True), 1)
        ]
        self.sources += map(self.job.observer.watch, self._histogram_sources(key, peers))
        self._peers = for_each(self.links, lambda peer: self._recorder(peer, peers[peer]))

    def first_progress(self, targets: Targets) -> Progress[Forest]:
        progress, base = self._start(targets), self.job.base
        forest = base.clear_forest("continuing it in this mode") if base else progress.forest
        self._keep_records(forest)
        if base is None:
            return progress
        own_margins = None if self.job.examples.base_margin is None else progress.margins
        margins = predict_margins(forest, [self.local, *self._peers], len(targets.labels), own_margins)
        return Progress(forest, margins, {}, forest.rounds)

    def boost(self, targets: Targets, progress: Progress[Forest]) -> Iterator[Progress[Forest]]:
        return boost(
            self.job.options, targets, self.sources, [self.local, *self._peers], progress, self.job.last_round
        )

    def metrics(self, targets: Targets, progress: Progress[Forest]) -> Metrics:
        forest, power, metrics = progress.forest, self.job.options.tweedie_variance_power, {}
        for name, rows in targets.masks.items():
            labels, weights = targets.among(rows)
            predictions = forest.transform(progress.margins[rows])
            metrics[name] = evaluate(forest.objective, forest.classes, labels, predictions, weights, power)
        return metrics

    def score_bins(self, targets: Targets, progress: Progress[Forest]) -> list[FeatureBins]:
        scores = progress.forest.transform(progress.margins[targets.train]).T.astype(np.float32)
        return fit_bins(list(map(str, range(len(scores)))), list(scores), _SCORE_BINS)

    def commit(self, forest: Forest) -> Forest:
        self._keep_records(forest)
        for_each(self.links, lambda peer: self._peers[peer].commit())
        return forest

    def peer_state(self) -> PeerState:
        return PeerState([peer.groups for peer in self._peers])

    def restore(self, state: PeerState) -> None:
        for peer, groups in zip(self._peers, state.groups, strict=True):
            for group in groups:
                peer.record(*group)

    def _keep_records(self, forest: Forest) -> None:
        own, *theirs = forest.record_counts(len(self._peers) + 1)
        self.local.table.truncate(own)
        for peer, count in zip(self._peers, theirs, strict=True):
            peer.truncate(count)

    def _recorder(self, position: int, peer: PeerFeatures) -> PeerRecorder:
        base = self.job.base
        inherited = (
            base.clear_forest("continuing it in this mode").missing_left(position + 1)
            if base
            else np.empty(0, np.bool_)
        )
        return PeerRecorder(
            peer.link, self.job.mode, self.alignment.present[position], inherited, peer.features
        )

    def _make_key(self) -> KeyHolder:
        options = self.job.options
        cluster = options.cluster_of(self.job.folder.config.name)
        key = make_key_holder(options.engine_name, self.plans[0].key_bits, options.thread_count, cluster)
        return self.enter_context(closing(key))

    def _histogram_sources(self, key: KeyHolder | None, peers: list[PeerFeatures]) -> list[HistogramSource]:
        options = self.job.options
        plan = self.job.mode, options.max_depth, self.plans[0].summed_rounds
        if key and options.join == "inner":
            return [EncryptedHistograms(key, peers, *plan)]

        def of_peer(peer: int) -> HistogramSource:
            source: HistogramSource
            if key:
                source = EncryptedHistograms(key, [peers[peer]], *plan)
            else:
                lattice = LatticeHistograms(peers[peer], self.alignment.rows_at(peer), options.thread_count)
                source = self.enter_context(closing(lattice))
            present = self.alignment.present[peer]
            return source if present is None else LeftJoinedHistograms(source, present)

        return for_each(self.links, of_peer)
