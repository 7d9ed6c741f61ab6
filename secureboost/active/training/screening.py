"""Looking at features before training: what peers offer, and what each feature says of the label."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from secureboost.active.connection import PeerData, RetryPolicy, connect, feature_name
from secureboost.active.examples import Examples
from secureboost.active.models.store import ModelStore
from secureboost.active.observer import Observer
from secureboost.active.training.clear_run import ClearRun
from secureboost.active.training.job import make_job
from secureboost.active.training.run import Run
from secureboost.active.training.trainer import open_run
from secureboost.arrays import Int64s
from secureboost.boosting.grower import PooledFeatures
from secureboost.boosting.interfaces import Feature, InconsistentPartyError, Level
from secureboost.errors import InputError
from secureboost.options import ScreenOptions, TrainingOptions
from secureboost.party.folder import PartyFolder
from secureboost.protocol.training import SCREENING_RUN


class Offered(NamedTuple):
    feature: str
    reason: str
    purposes: str


class Bin(NamedTuple):
    """The weight of evidence is ln(fraction of non-events / fraction of events): higher is safer."""

    feature: str
    bin: str
    rows: int
    events: int
    woe: float


class Screened(NamedTuple):
    feature: str
    party: str
    iv: float
    missing_rate: float


class Screening(NamedTuple):
    """Features come by falling information value."""

    rows: int
    features: list[Screened]
    bins: list[Bin]


def offered_columns(folder: PartyFolder, peers: Sequence[PeerData]) -> list[Offered]:
    with connect(folder, peers) as connection:
        offers = connection.offers()
    return [
        Offered(feature_name(peer.name, column.alias), column.reason, ", ".join(offer.purposes))
        for peer, offer in zip(peers, offers, strict=True)
        for column in offer.columns
    ]


def screening_options(options: ScreenOptions) -> TrainingOptions:
    """To a peer, screening is a run of one stump that is never stored, and costs as much."""
    return TrainingOptions(
        **asdict(options), mode="blind", objective="binary:logistic", n_estimators=1, max_depth=1
    )


def screen(
    folder: PartyFolder,
    examples: Examples,
    peers: Sequence[PeerData],
    options: TrainingOptions,
    observer: Observer,
) -> Screening:
    if (classes := len(examples.labels.class_names)) != 2:
        raise InputError(f"Screening needs a label of two classes; {examples.labels.name!r} has {classes}.")
    job = make_job(folder, examples, peers, SCREENING_RUN, options, observer)
    with open_run(job, 1, RetryPolicy(0, observer)) as run:
        assert isinstance(run, ClearRun)
        counts = _count_bins(run, examples.labels.values[run.alignment.rows].astype(np.int64))
        run.settle(ModelStore(folder), kept=False)
    parties, found = [folder.config.name, *(peer.name for peer in peers)], []
    for feature, (events, rows) in zip(run.features, counts, strict=True):
        iv, bins = _weigh(feature.name, _bin_names(run, feature), events, rows)
        found.append((Screened(feature.name, parties[feature.party], iv, float(rows[-1] / rows.sum())), bins))
    found.sort(key=lambda each: -each[0].iv)
    bins = [bin for _, its_bins in found for bin in its_bins]
    return Screening(len(run.alignment.rows), [summary for summary, _ in found], bins)


def _count_bins(run: ClearRun, labels: Int64s) -> list[Int64s]:
    """Each feature's (events and rows, bins), from one histogram of g = label and h = 1."""
    if not run.features or np.ptp(labels) == 0:
        raise InputError("Screening needs a feature, and both classes among the common rows.")
    gradients = np.column_stack([labels, np.ones_like(labels)])[:, None]
    level, root = Level(0, gradients, np.zeros((len(labels), 1), np.int32)), np.zeros(1, np.int64)
    (sums,) = PooledFeatures(run.sources, np.arange(len(run.features))).histograms(level, root, root)
    counts = np.split(sums.T, np.cumsum([feature.bins for feature in run.features])[:-1], axis=1)
    for feature, (events, rows) in zip(run.features, counts, strict=True):
        if np.any((events < 0) | (events > rows)):
            raise InconsistentPartyError(
                feature.party, "reported a bin with a negative count, or more events than rows"
            )
    return counts


def _bin_names(run: Run[Any], feature: Feature) -> list[str]:
    if feature.party == 0:
        return list(map(run.local.table.features[feature.index].describe, range(feature.bins)))
    kind = "category" if feature.categorical else "bin"
    return [*(f"{kind} {number}" for number in range(1, feature.bins)), "missing"]


def _weigh(feature: str, names: Sequence[str], events: Int64s, rows: Int64s) -> tuple[float, list[Bin]]:
    """The information value, and the bins that have rows."""
    used = np.flatnonzero(rows)
    counts = np.array([rows - events, events])[:, used]
    # Half a row more of each class keeps the weight of a bin with only one class finite.
    others, hits = (counts + 0.5 * (counts == 0).any(axis=0)) / counts.sum(axis=1, keepdims=True)
    woe = np.log(others / hits)
    bins = [
        Bin(feature, names[bin], int(rows[bin]), int(events[bin]), float(weight))
        for bin, weight in zip(used.tolist(), woe, strict=True)
    ]
    return float(np.sum((others - hits) * woe)), bins
