"""Proposing a run to the peers, which reveals no id, and asking what it would cost."""

import secrets
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secureboost.active.connection import Connection, connect
from secureboost.active.training.job import Job
from secureboost.active.training.selection import select_features
from secureboost.boosting.lookup import LookupTable
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.training import equations_a_row, planned_routed_rows, planned_runs, planned_sums
from secureboost.transport import federation_pb2 as wire


@dataclass(frozen=True)
class ResumeState:
    """What an interrupted run had fixed."""

    run: str
    alignment: Alignment
    lookup: LookupTable
    aliases: list[list[str]]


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
    requests = connection.align_requests(len(job.examples.labelled_rows), options.join, job.sealed)
    plans = [
        wire.Train(
            align=request,
            run=run,
            model=job.name,
            mode=job.mode.name,
            cipher=options.cipher,
            key_bits=options.key_bits,
            aliases=chosen,
            max_bin=options.max_bin,
            additive=options.additive,
            max_depth=options.max_depth,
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


class CostEstimate(NamedTuple):
    peer: str
    limit: str
    cost: float
    left: float


def estimate_costs(job: Job, summed_rounds: int) -> list[CostEstimate]:
    """Costs if every id matches. A peer whose policy forbids the run refuses, as it would the run itself."""
    with connect(job.folder, job.peers) as connection:
        proposal = propose(job, connection, summed_rounds, align=False)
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
        if job.sealed:
            estimates.append(CostEstimate(peer.name, "max_runs", planned_runs(plan), accepted.runs_left))
    return estimates
