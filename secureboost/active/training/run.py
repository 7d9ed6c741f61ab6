"""Opening a training run: propose it, align, bin, and put the peers behind the grower's interfaces."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.active.connection import Connection, RetryPolicy, connect
from secureboost.active.models.model import PeerEntry
from secureboost.active.models.store import ModelStore
from secureboost.active.training.job import Job
from secureboost.active.training.selection import feature_name, select_features
from secureboost.boosting.interfaces import Feature, HistogramSource, Recorder
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.compute.engines import make_key_holder
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.party import trust
from secureboost.party.certificates import fingerprint
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.binned_rows import bin_training_rows
from secureboost.protocol.histograms import EncryptedHistograms, LeftJoinedHistograms, PeerFeatures
from secureboost.protocol.messages import ask_each, for_each
from secureboost.protocol.routing import PeerRecorder
from secureboost.protocol.training import (
    ask_features,
    equations_a_row,
    is_screening,
    planned_routed_rows,
    planned_sums,
)
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass(frozen=True)
class ResumeState:
    """What an interrupted run had fixed."""

    run: str
    alignment: Alignment
    lookup: LookupTable
    aliases: list[list[str]]


@dataclass(frozen=True)
class Run:
    id: str
    alignment: Alignment
    align_seconds: float
    local: LocalFeatures
    peers: list[PeerRecorder]
    entries: list[PeerEntry]
    sources: list[HistogramSource]
    unsettled: list[Sequence[str]]

    @property
    def features(self) -> list[Feature]:
        return [feature for source in self.sources for feature in source.features]

    @property
    def recorders(self) -> list[Recorder]:
        return [self.local, *self.peers]

    @property
    def links(self) -> list[Link]:
        return [peer.link for peer in self.peers]

    def keep_records(self, counts: Sequence[int]) -> None:
        self.local.table.truncate(counts[0])
        for peer, count in zip(self.peers, counts[1:], strict=True):
            peer.truncate(count)

    def settle(self, store: ModelStore, *, kept: bool) -> None:
        """Tell the peers whether this run's model is stored, and so for older runs that they still doubt."""
        held = {model.part.run for model in store.all()} if any(self.unsettled) else set()
        held |= {self.id} if kept else set()
        doubted = [{self.id, *runs} for runs in self.unsettled]
        ask_each(
            self.links, [wire.Settle(kept=runs & held, dropped=runs - held) for runs in doubted], wire.Done
        )


@dataclass(frozen=True)
class Proposal:
    """A run that every peer has accepted, and for which nothing has been revealed yet."""

    run: str
    columns: list[str]
    plans: list[wire.Train]


def propose(
    job: Job,
    connection: Connection,
    summed_rounds: int,
    resumed: ResumeState | None = None,
    *,
    align: bool = True,
) -> Proposal:
    options, table, run = job.options, job.examples.table, resumed.run if resumed else secrets.token_hex(16)
    if resumed:
        columns, aliases = [feature.name for feature in resumed.lookup.features], resumed.aliases
    elif job.base:
        columns = [feature.name for feature in job.base.lookup.features]
        aliases = [peer.aliases for peer in job.base.part.peers]
    else:
        offers = zip(job.peers, connection.offers(), strict=True)
        offered = {peer.name: [column.alias for column in offer.columns] for peer, offer in offers}
        columns, aliases = select_features(job.examples, offered, options)
        # A fault in the file should show before any id is revealed.
        table.features(columns, np.empty(0, np.int64))
    requests = connection.align_requests(len(job.examples.labelled_rows), options.join)
    plans = [
        wire.Train(
            align=request,
            run=run,
            model=job.name,
            mode=job.mode.name,
            cipher=job.mode.ciphers[0],
            key_bits=options.key_bits,
            aliases=chosen,
            max_bin=options.max_bin,
            max_depth=options.max_depth,
            additive=options.additive,
            outputs=job.outputs,
            model_rounds=job.last_round,
            summed_rounds=summed_rounds,
            base_run=job.base.part.run if job.base else None,
        )
        for request, chosen in zip(requests, aliases, strict=True)
    ]
    if resumed:
        connection.propose([wire.Resume(plan=plan) for plan in plans])
    else:
        connection.propose(plans, table if align else None)
        connection.check_key(table.id_columns)
    return Proposal(run, columns, plans)


@contextmanager
def open_run(
    job: Job, summed_rounds: int, retries: RetryPolicy, resumed: ResumeState | None = None
) -> Iterator[Run]:
    started, options, examples = time.perf_counter(), job.options, job.examples
    with connect(job.folder, job.peers) as connection, ExitStack() as stack:
        proposal, links = propose(job, connection, summed_rounds, resumed), connection.links
        retries.note_contact()
        alignment = (
            resumed.alignment
            if resumed
            else connection.align(
                examples.table,
                examples.labelled_rows,
                options.join,
                limits.MIN_TRAINING_ROWS,
                job.observer,
                task="train",
                model=job.name,
                run=proposal.run,
            )
        )
        align_seconds = time.perf_counter() - started
        local = _local_features(job, proposal.columns, alignment, resumed)
        sources: list[HistogramSource] = [local]
        joined: list[_Joined] = []
        if links:
            cluster = options.cluster_of(job.folder.config.name)
            key = make_key_holder(options.engine, options.key_bits, options.thread_count, cluster)
            stack.callback(key.close)
            joined = for_each(links, lambda peer: _join(job, peer, links[peer], key, proposal, alignment))
            remote = _peer_sources(job, key, [peer.features for peer in joined], alignment, summed_rounds)
            sources += map(job.observer.watch, remote)
        recorders, entries = [peer.recorder for peer in joined], [peer.entry for peer in joined]
        unsettled: list[Sequence[str]] = [accepted.unsettled_runs for accepted in connection.accepted]
        yield Run(proposal.run, alignment, align_seconds, local, recorders, entries, sources, unsettled)


def _local_features(
    job: Job, columns: list[str], alignment: Alignment, resumed: ResumeState | None
) -> LocalFeatures:
    table, rows, earlier = job.examples.table, alignment.rows, resumed or job.base
    kept = LookupTable.from_stored(earlier.lookup.to_stored()) if earlier else None
    screening = is_screening(job.name, job.last_round, job.options.max_depth)
    lookup, binned = bin_training_rows(
        table, rows, columns, kept, job.options.max_bin, job.options.additive, screening
    )
    return LocalFeatures(0, lookup, binned, job.options.thread_count)


@dataclass(frozen=True)
class _Joined:
    features: PeerFeatures
    recorder: PeerRecorder
    entry: PeerEntry


def _join(
    job: Job, peer: int, link: Link, key: KeyHolder, proposal: Proposal, alignment: Alignment
) -> _Joined:
    options, party, aliases = job.options, peer + 1, list(proposal.plans[peer].aliases)
    told = ask_features(link, proposal.plans[peer], key.public_key)
    features = [
        Feature(party, index, feature_name(link.name, feature.alias), feature.bins, feature.categorical)
        for index, feature in enumerate(told.features)
    ]
    inherited = job.base.forest.missing_left(party) if job.base else np.empty(0, np.bool_)
    entry = PeerEntry(
        name=link.name,
        dataset=job.peers[peer].dataset,
        snapshot=told.snapshot,
        rows=alignment.rows_at(peer),
        aliases=aliases,
        reasons=[feature.reason for feature in told.features],
    )
    job.folder.log(
        "train",
        peer=link.name,
        fingerprint=" ".join(map(fingerprint, trust.anchors(job.folder, link.name).valid)),
        model=job.name,
        run=proposal.run,
        mode=options.mode,
        key_bits=options.key_bits,
        rows=entry.rows,
    )
    return _Joined(
        PeerFeatures(link, features, [feature.implied_bin for feature in told.features]),
        PeerRecorder(link, job.mode, alignment.present[peer], inherited, features),
        entry,
    )


def _peer_sources(
    job: Job, key: KeyHolder, peers: list[PeerFeatures], alignment: Alignment, rounds: int
) -> list[HistogramSource]:
    plan = job.mode, job.options.max_depth, rounds
    if job.options.join == "inner":
        return [EncryptedHistograms(key, peers, *plan)]
    return [
        LeftJoinedHistograms(EncryptedHistograms(key, [peer], *plan), present)
        for peer, present in zip(peers, alignment.present, strict=True)
        if present is not None
    ]


class CostEstimate(NamedTuple):
    peer: str
    limit: str
    cost: float
    left: float


def estimate_costs(job: Job) -> list[CostEstimate]:
    """Costs if every id matches. A peer whose policy forbids the run refuses, as it would the run itself."""
    with connect(job.folder, job.peers) as connection:
        proposal = propose(job, connection, job.summed_rounds(job.first_round), align=False)
    estimates = []
    for peer, plan, accepted in zip(job.peers, proposal.plans, connection.accepted, strict=True):
        rows = max(1, min(plan.align.ids, accepted.ids))
        estimates += [
            CostEstimate(
                peer.name,
                "disclosure_limit",
                equations_a_row(planned_sums(plan), rows),
                accepted.disclosure_left,
            ),
            CostEstimate(peer.name, "max_ids", plan.align.ids, accepted.ids_left),
            CostEstimate(
                peer.name, "max_routed_rows", planned_routed_rows(plan, rows), accepted.routed_rows_left
            ),
        ]
    return estimates
