"""What a run cost: time, bytes, and what each party learned."""

from typing import NamedTuple

import numpy as np

from secureboost.active.models.importance import by_feature
from secureboost.active.models.model import Costs, Model
from secureboost.boosting.forest import Forest
from secureboost.protocol.training import equations_a_row, planned_sums
from secureboost.report.charts import Chart, Series, axis, chart, round_axis
from secureboost.report.features import Bar
from secureboost.transport import federation_pb2 as wire


class Exchange(NamedTuple):
    """What passed between the active party and one peer. Of a sealed model, `records` counts its splits."""

    party: int
    name: str
    rows: int
    features: int
    features_used: int
    records: int
    equations_a_row: float


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.{1 if seconds >= 1 else 2}f} {unit}"


def size(count: int) -> str:
    scale, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / scale:,.1f} {unit}"


def time_bars(costs: Costs) -> list[Bar]:
    trees = sum(costs.tree_seconds)
    parts = {
        "Aligning ids": costs.align_seconds,
        "Keys, bins and saving": max(0.0, costs.train_seconds - trees),
        "Growing trees": trees,
    }
    return [Bar(name, None, seconds, duration(seconds)) for name, seconds in parts.items()]


def byte_bars(costs: Costs) -> list[Bar]:
    return [
        Bar(name, party, count, size(count))
        for party, (peer, traffic) in enumerate(costs.bytes_by_peer.items(), 1)
        for name, count in (
            (f"Set-up with {peer}", traffic.opening),
            (f"Sent to {peer}", traffic.sent),
            (f"Received from {peer}", traffic.received),
        )
    ]


def round_times(costs: Costs) -> Chart | None:
    if len(seconds := costs.tree_seconds) < 2:
        return None
    series = [Series("", np.arange(len(seconds)) + 1, seconds, None)]
    return chart("Time of each round", round_axis(len(seconds)), axis("Seconds", 0, seconds), series)


def exchanges(model: Model) -> list[Exchange]:
    forest, part = model.forest, model.part
    parties = len(part.peers) + 1
    if isinstance(forest, Forest):
        records = forest.record_counts(parties)
    else:
        records = [sum(tree.party.count(party) for tree in forest.trees) for party in range(parties)]
    used = np.array([row.gain > 0 for row in by_feature(model)])
    owners, sums = np.array([feature.party for feature in forest.features]), _sums_of_a_bin(model)
    return [
        Exchange(
            party,
            peer.name,
            peer.rows,
            len(peer.aliases),
            int(np.count_nonzero(used[owners == party])),
            records[party],
            equations_a_row(sums, peer.rows),
        )
        for party, peer in enumerate(part.peers, 1)
    ]


def _sums_of_a_bin(model: Model) -> int:
    """At most. Rounds that early stopping dropped were summed too, and so count."""
    part = model.part
    local = 0 if part.continued_from else int(str(part.options["local_trees"] or 0))
    rounds, depth = max(0, len(part.costs.tree_seconds) - local), int(str(part.options["max_depth"]))
    return planned_sums(
        wire.Train(
            mode=str(part.options["mode"]),
            summed_rounds=rounds,
            outputs=model.forest.outputs,
            max_depth=depth,
        )
    )
