"""The verbs with which the active party explores and trains."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from secureboost.cli.arguments import (
    ContinueFrom,
    Encoding,
    File,
    Folder,
    Ids,
    Json,
    Label,
    NewModelName,
    Peers,
    Resume,
    check_table_output,
    expand_options,
)
from secureboost.cli.output import Terminal, metrics_text, records, records_text, show, table_text
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, ScreenOptions, TrainingOptions

if TYPE_CHECKING:
    from secureboost.active.training.proposal import CostEstimate

DryRun = Annotated[bool, Option("--dry-run", help="Show the cost at each peer, and reveal no id.")]


@expand_options
def train_command(
    folder: Folder,
    file: File,
    ids: Ids,
    label: Label,
    name: NewModelName,
    parts: ExampleOptions,
    options: TrainingOptions,
    peers: Peers = None,
    continue_from: ContinueFrom = None,
    resume: Resume = False,
    dry_run: DryRun = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Train a model with peers (active party)."""
    from secureboost.active.connection import parse_peers
    from secureboost.active.examples import read_examples
    from secureboost.active.models.model import Model
    from secureboost.active.models.store import ModelStore
    from secureboost.active.training.job import make_job
    from secureboost.active.training.proposal import estimate_costs
    from secureboost.active.training.trainer import train
    from secureboost.cli.summaries import training_facts, training_text
    from secureboost.party.folder import PartyFolder

    party = PartyFolder.open(folder)
    base = ModelStore(party).load(continue_from) if continue_from else None
    examples = read_examples(
        file, ids, label, parts, options, encoding, base.part.class_names if base else None
    )
    with Terminal() as terminal:
        job = make_job(
            party, examples, parse_peers(peers or ()), name, options, terminal, base, resume=resume
        )
        outcome = (
            estimate_costs(job, job.summed_rounds(job.first_round)) if dry_run else train(job, resume=resume)
        )
    if isinstance(outcome, Model):
        text = f"{training_text(outcome)}\n{metrics_text(outcome.part.metrics)}"
        show(as_json, training_facts(outcome, options.engine_name), text)
    else:
        _show_costs(outcome, as_json)


def _show_costs(costs: "list[CostEstimate]", as_json: bool) -> None:
    note = "Disclosure is in equations a row, if every id matches; fewer matches cost more."
    text = table_text(["peer", "limit", "this run", "left now"], costs)
    show(as_json, {"costs": records(costs)}, f"{text}\n{note}")


@expand_options
def cv_command(
    folder: Folder,
    file: File,
    ids: Ids,
    label: Label,
    parts: ExampleOptions,
    options: TrainingOptions,
    peers: Peers = None,
    folds: Annotated[int, Option(help="Each costs the peers as much as a training run.")] = 5,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the out-of-fold predictions, which count as scores.")
    ] = None,
    dry_run: DryRun = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Cross-validate training options, and store no model (active party)."""
    from secureboost.active.connection import parse_peers
    from secureboost.active.examples import read_examples
    from secureboost.active.scoring.prediction import prediction_columns, write_rows
    from secureboost.active.training.cross_validation import cross_validate, summed_rounds
    from secureboost.active.training.job import make_job
    from secureboost.active.training.proposal import estimate_costs
    from secureboost.party.folder import PartyFolder

    check_table_output(out, file, parts.validation)
    party, examples = PartyFolder.open(folder), read_examples(file, ids, label, parts, options, encoding)
    with Terminal() as terminal:
        job = make_job(party, examples, parse_peers(peers or ()), "cv", options, terminal)
        result = (
            estimate_costs(job, summed_rounds(job, folds))
            if dry_run
            else cross_validate(job, folds, predictions=out is not None)
        )
    if isinstance(result, list):
        _show_costs(result, as_json)
        return
    if out and result.predictions is not None:
        predictions = prediction_columns(result.predictions, examples.labels.class_names)
        write_rows(out, examples.table, {**predictions, "fold": result.folds})
    metrics = {f"fold {fold}": each for fold, each in enumerate(result.metrics)} | result.summary
    facts = {
        "rows": int((result.folds >= 0).sum()),
        "mode": job.mode.name,
        "cipher": job.options.cipher,
        "key_bits": job.options.key_bits,
    }
    show(as_json, facts | {"rounds": result.rounds, "metrics": metrics}, metrics_text(metrics))


@expand_options
def screen_command(
    folder: Folder,
    file: File,
    ids: Ids,
    label: Label,
    options: ScreenOptions,
    peers: Peers = None,
    bins: Annotated[bool, Option("--bins", help="Show each bin's weight of evidence too.")] = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Rank every party's features by information value (active party)."""
    from secureboost.active.connection import parse_peers
    from secureboost.active.examples import read_examples
    from secureboost.active.training.screening import screen, screening_options
    from secureboost.party.folder import PartyFolder

    party, chosen = PartyFolder.open(folder), screening_options(options)
    examples = read_examples(file, ids, label, ExampleOptions(), chosen, encoding)
    found = screen(party, examples, parse_peers(peers or ()), chosen, Terminal())
    facts = {"rows": found.rows, "features": records(found.features), "bins": records(found.bins)}
    show(as_json, facts, records_text(found.features, found.bins if bins else []))


def columns_command(folder: Folder, peers: Peers = None, as_json: Json = False) -> None:
    """List the features that peers offer, by alias (active party)."""
    from secureboost.active.connection import parse_peers
    from secureboost.active.training.screening import offered_columns
    from secureboost.party.folder import PartyFolder

    if not peers:
        raise InputError("Name at least one --peer NAME:DATASET.")
    offered = offered_columns(PartyFolder.open(folder), parse_peers(peers))
    show(as_json, {"columns": records(offered)}, records_text(offered))


def align_command(
    folder: Folder,
    file: File,
    ids: Ids,
    peers: Peers = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the common ids.")] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Find the ids that all parties hold, and no others."""
    from secureboost.active.connection import align, parse_peers
    from secureboost.data import read_table, write_table
    from secureboost.party.folder import PartyFolder
    from secureboost.party.outputs import table_kind

    if not peers:
        raise InputError("Name at least one --peer NAME:DATASET.")
    party, started, table = PartyFolder.open(folder), time.perf_counter(), read_table(file, ids, encoding)
    check_table_output(out, file, *party.tables, kind=table_kind("a list of ids", table.id_columns))
    rows, sent = align(party, table, parse_peers(peers), Terminal())
    if out:
        write_table(out, {name: column.take(rows) for name, column in table.written_ids().items()})
    facts = {"rows": len(rows), "align_seconds": time.perf_counter() - started, "bytes_on_wire": sent}
    show(as_json, facts, f"{len(rows):,} of {table.rows:,} ids are held by every party.")
