"""The verbs that score a file with a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secureboost.cli.arguments import (
    Encoding,
    Folder,
    Json,
    ModelIds,
    ModelName,
    ModelPeers,
    Out,
    ScoringArguments,
    check_output,
    check_table_output,
    expand_options,
)
from secureboost.cli.output import show, table_text
from secureboost.errors import InputError
from secureboost.options import PredictionOptions, ScoreScale


@expand_options
def predict_command(
    scoring: ScoringArguments,
    out: Out,
    options: PredictionOptions,
    scale: ScoreScale,
    points: Annotated[bool, Option("--points", help="Add a column of scorecard points.")] = False,
    as_json: Json = False,
) -> None:
    """Score a file's rows with peers (active party)."""
    from secureboost.active.models.scorecard import check_points, to_points
    from secureboost.active.scoring.prediction import write_predictions
    from secureboost.cli.summaries import prediction_facts, prediction_text, read_batch

    check_table_output(out, scoring.file)
    batch = read_batch(scoring, options)
    if points:
        check_points(batch.model, scale)
    prediction = batch.predict()
    more = {"points": to_points(prediction.values[:, 0], scale)} if points else {}
    write_predictions(out, batch.table, prediction, **more)
    facts = prediction_facts(prediction, batch.mode.name)
    show(as_json, facts, prediction_text(prediction, "scored", out))


@expand_options
def evaluate_command(
    scoring: ScoringArguments,
    options: PredictionOptions,
    label: Annotated[str | None, Option(metavar="COLUMN", help="Default: as in training.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also evaluate each of its values.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="The column of sample weights.")] = None,
    deciles: Annotated[bool, Option("--deciles", help="Show a decile table for each value too.")] = False,
    as_json: Json = False,
) -> None:
    """Measure a model on labelled rows (active party)."""
    from secureboost.active.scoring.evaluation import evaluate_columns
    from secureboost.cli.summaries import evaluation_facts, evaluation_text, read_batch

    batch = read_batch(scoring, options)
    result = evaluate_columns(batch, label, weight, by)
    show(as_json, {"model": str(batch.model), **evaluation_facts(result)}, evaluation_text(result, deciles))


@expand_options
def explain_command(
    scoring: ScoringArguments,
    out: Out,
    options: PredictionOptions,
    reasons: Annotated[int, Option(help="The most reasons for a row.")] = 4,
    class_name: Annotated[
        str | None,
        Option("--class", metavar="CLASS", help="Default: the positive one of two, else a row's likeliest."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write each row's reasons and contributions (active party)."""
    from secureboost.active.scoring.explanation import check_reason_count, explain
    from secureboost.active.scoring.prediction import write_rows
    from secureboost.cli.summaries import prediction_facts, prediction_text, read_batch

    check_table_output(out, scoring.file)
    check_reason_count(reasons)
    batch = read_batch(scoring, options)
    explained = explain(batch, class_name, reasons)
    write_rows(out, batch.table, explained.columns(reasons))
    if explained.withheld:
        batch.observer.say(f"{out} has the names of reasons only. {explained.withheld}")
    facts = prediction_facts(explained.prediction, batch.mode.name)
    show(as_json, facts, prediction_text(explained.prediction, "explained", out))


@expand_options
def drift_command(scoring: ScoringArguments, options: PredictionOptions, as_json: Json = False) -> None:
    """Compare new rows' scores and features with training (active party)."""
    from secureboost.active.scoring.evaluation import drift
    from secureboost.cli.summaries import read_batch

    batch = read_batch(scoring, options)
    found = drift(batch)
    scores = table_text(["score", "psi"], list(found.scores.items()))
    features = table_text(["feature", "psi"], list(found.features.items()))
    rates = [(peer, found.matched[peer], *rate.values()) for peer, rate in found.match_rates.items()]
    matches = [table_text(["peer", "matched", "rate in training", "rate now"], rates)] if rates else []
    show(as_json, {"model": str(batch.model), **asdict(found)}, "\n\n".join([scores, features, *matches]))


@expand_options
def report_command(
    folder: Folder,
    name: ModelName,
    out: Annotated[Path, Option(metavar="FILE.html", help="Where to write the page.")],
    options: PredictionOptions,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Labelled rows to score. Without them no peer is asked.")
    ] = None,
    alone: Annotated[
        str | None,
        Option(metavar="MODEL", help="A model without peers. Default: the newest of the same training file."),
    ] = None,
    peers: ModelPeers = None,
    ids: ModelIds = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write an HTML page about a model (active party)."""
    from secureboost.active.models.store import ModelStore
    from secureboost.cli.summaries import read_batch
    from secureboost.party.folder import PartyFolder
    from secureboost.party.outputs import REPORT
    from secureboost.report.evidence import gather
    from secureboost.report.page import write_report

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is an HTML page, so --out must end in .html, which {out} does not.")
    if file is None and (alone or peers):
        raise InputError("--alone and --peer need a FILE of labelled rows to score.")
    check_output(out, file, kind=REPORT)
    party = PartyFolder.open(folder)
    if file:
        batch = read_batch(ScoringArguments(folder, file, name, peers, ids, encoding), options)
        model, evidence = batch.model, gather(batch, alone)
    else:
        model, evidence = ModelStore(party).load(name), None
    write_report(out, party.config.name, model, evidence)
    show(False, {}, f"The report on {model}: {out}")
