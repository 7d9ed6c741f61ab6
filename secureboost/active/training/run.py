"""A training run on aligned, binned rows: what the trainer needs of it, whatever the mode."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Generic, NamedTuple

import numpy as np

from secureboost.active.connection import Connection, feature_name
from secureboost.active.models.model import PeerEntry
from secureboost.active.models.store import ModelStore
from secureboost.active.training.job import Job
from secureboost.active.training.proposal import Proposal
from secureboost.arrays import Bools, Float64s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.booster import Grown, Progress, start
from secureboost.boosting.forest import Forest
from secureboost.boosting.interfaces import Feature
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.targets import Targets
from secureboost.party import trust
from secureboost.party.certificates import fingerprint
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.messages import ask_each, for_each
from secureboost.protocol.routing import RecordGroup
from secureboost.protocol.training import receive_features
from secureboost.transport import federation_pb2 as wire

Metrics = dict[str, dict[str, float]]


class Run(ExitStack, ABC, Generic[Grown]):
    """`features` is the pooled table. Leaving the context discards the run's keys."""

    def __init__(
        self, job: Job, connection: Connection, proposal: Proposal, alignment: Alignment, local: LocalFeatures
    ) -> None:
        super().__init__()
        self.job, self.connection, self.plans = job, connection, proposal.plans
        self.id, self.links, self.alignment, self.local = proposal.run, connection.links, alignment, local
        self.features = list(local.features)
        self.entries: list[PeerEntry] = []
        self.align_seconds = 0.0
        self._kept_margins: list[tuple[Bools, Float64s]] = []

    @abstractmethod
    def open(self) -> None:
        """Set up the ciphers, and learn the peers' features."""

    @abstractmethod
    def first_progress(self, targets: Targets) -> Progress[Grown]:
        """Begin anew, from no tree or from the model that the job continues."""

    @abstractmethod
    def boost(self, targets: Targets, progress: Progress[Grown]) -> Iterator[Progress[Grown]]: ...

    @abstractmethod
    def metrics(self, targets: Targets, progress: Progress[Grown]) -> Metrics:
        """For the training rows and any validation rows. It ends the boosting, at these rounds."""

    @abstractmethod
    def score_bins(self, targets: Targets, progress: Progress[Grown]) -> list[FeatureBins]:
        """The training rows' predictions by output, as the baseline for drift. It follows `metrics`."""

    def keep_margins(self, rows: Bools, progress: Progress[Grown]) -> None:
        """Set aside the margins of the rows that `metrics` has just measured as its training rows."""
        self._kept_margins.append((rows, progress.margins[rows]))

    def kept_margins(self) -> Float64s:
        """(rows, outputs), with NaN for a row that was never set aside."""
        kept = np.full((len(self.alignment.rows), self.job.outputs), np.nan)
        for rows, margins in self._kept_margins:
            kept[rows] = margins
        return kept

    @abstractmethod
    def commit(self, forest: Grown) -> Grown:
        """Drop later rounds at every party, and have the peers store their parts."""

    @abstractmethod
    def peer_state(self) -> "PeerState":
        """What a checkpoint must hold of the peers."""

    @abstractmethod
    def restore(self, state: "PeerState") -> None: ...

    def settle(self, store: ModelStore, *, kept: bool) -> None:
        """Tell each peer which of its unconfirmed runs, this one included, have a stored model."""
        unsettled = [accepted.unsettled_runs for accepted in self.connection.accepted]
        models, unreadable = store.survey() if any(unsettled) else ([], [])
        held = {model.part.run for model in models} | ({self.id} if kept else set())
        # A model that cannot be read may be any of the older runs, so those stay unconfirmed.
        unconfirmed = [{self.id, *(held.intersection(runs) if unreadable else runs)} for runs in unsettled]
        words = [wire.Settle(kept=runs & held, dropped=runs - held) for runs in unconfirmed]
        ask_each(self.links, words, wire.Done)

    def _start(self, targets: Targets) -> Progress[Forest]:
        examples = self.job.examples
        base_margin = None if examples.base_margin is None else examples.base_margin[self.alignment.rows]
        return start(self.job.options, len(examples.labels.class_names), self.features, targets, base_margin)

    def _receive_features(self) -> list[Sequence[wire.Features.Feature]]:
        job, options = self.job, self.job.options
        replies = for_each(self.links, lambda peer: receive_features(self.links[peer], self.plans[peer]))
        for position, (peer, told) in enumerate(zip(job.peers, replies, strict=True)):
            self.features += [
                Feature(position + 1, index, feature_name(peer.name, each.alias), each.bins, each.categorical)
                for index, each in enumerate(told.features)
            ]
            entry = PeerEntry(
                name=peer.name,
                dataset=peer.dataset,
                snapshot=told.snapshot,
                rows=self.alignment.rows_at(position),
                aliases=[each.alias for each in told.features],
                reasons=[each.reason for each in told.features],
            )
            self.entries.append(entry)
            job.folder.log(
                "train",
                peer=peer.name,
                fingerprint=" ".join(map(fingerprint, trust.anchors(job.folder, peer.name).valid)),
                model=job.name,
                run=self.id,
                mode=options.mode,
                cipher=options.cipher,
                key_bits=options.key_bits,
                rows=entry.rows,
            )
        return [told.features for told in replies]


class PeerState(NamedTuple):
    """Each peer's records, which a sealed run does not know, and the tag of a sealed run's last round."""

    groups: list[list[RecordGroup]]
    tag: str = ""
