"""The verbs that play every party on one machine."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from secureboost.cli.arguments import (
    AcceptBrokenInput,
    Encoding,
    Ids,
    Json,
    Label,
    check_output,
    expand_options,
)
from secureboost.cli.output import Terminal, metrics_text, say, show, table_text
from secureboost.options import ExampleOptions, TrainingOptions


def demo_command(
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a new temporary folder.")] = None,
    files_only: Annotated[
        bool, Option("--files-only", help="Only write the made-up tables, in DIR/data.")
    ] = False,
) -> None:
    """Run a three-party credit example; it needs no files."""
    from secureboost.api.demo_data import demo_outputs, write_demo_files

    out = out or Path(tempfile.mkdtemp(prefix="secureboost-demo-"))
    if files_only:
        return show(False, {}, "\n".join(map(str, write_demo_files(out / "data").values())))

    from secureboost.api.trial import run_demo
    from secureboost.report.evidence import evidence_of
    from secureboost.report.page import write_report

    with demo_outputs(out / "data", [out / "predictions.csv", out / "report.html"]):
        with Terminal() as terminal:
            demo = run_demo(out, terminal)
        evidence = evidence_of(demo.bank, demo.test, demo.prediction, demo.mode)
        write_report(out / "report.html", "bank", demo.prediction.model, evidence)
    models = {"bank alone": evidence.metrics_alone, "bank + telco + shop": evidence.metrics}
    table = table_text(["model", "test AUC"], [(name, f"{each['auc']:.3f}") for name, each in models.items()])
    where = f"Open {out / 'report.html'}\nThe files, the parties' folders and the predictions are beside it."
    return show(False, {}, f"{table}\n{where}")


@expand_options
def simulate_command(
    active: Annotated[Path, Option(metavar="FILE", help="The table that has the label.")],
    passive: Annotated[list[Path], Option(metavar="FILE", help="A passive party's table; may be repeated.")],
    ids: Ids,
    label: Label,
    out: Annotated[Path, Option(metavar="DIR", help="For predictions.csv and the parties' folders.")],
    parts: ExampleOptions,
    options: TrainingOptions,
    passive_ids: Annotated[
        list[str] | None,
        Option("--passive-id", metavar="COLUMN", help="The passive tables' name for --id, if it differs."),
    ] = None,
    test_active: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to score. Default: --active.")
    ] = None,
    test_passive: Annotated[list[Path] | None, Option(metavar="FILE", help="One for each --passive.")] = None,
    publish_names: Annotated[
        bool, Option("--publish-names", help="Call passive features PARTY.COLUMN, not PARTY.f1.")
    ] = False,
    accept_broken_input: AcceptBrokenInput = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Train and predict on your own files, on this machine."""
    from secureboost.active.examples import read_examples
    from secureboost.api.simulation import names_for, start_parties
    from secureboost.api.trial import TrialFiles, run_trial
    from secureboost.cli.summaries import training_facts, training_text
    from secureboost.options import check_training_options

    check_training_options(options)
    examples = read_examples(active, ids, label, parts, options, encoding)
    files = TrialFiles(passive, test_active, test_passive or (), encoding, publish_names, passive_ids or ())
    out.mkdir(parents=True, exist_ok=True)
    predictions = out / "predictions.csv"
    check_output(predictions, active, parts.validation, test_active, *passive, *files.test_passive)
    with Terminal() as terminal, start_parties(out, names_for(passive), options.without_cluster()) as parties:
        # Nobody restarts a simulated party, so there is nothing to wait for.
        trial = run_trial(
            parties,
            examples,
            files,
            replace(options, retry_seconds=0),
            predictions,
            terminal,
            accept_broken_input,
        )
    prediction, model = trial.prediction, trial.prediction.model
    facts = training_facts(model, options.engine_name) | {
        "predicted_rows": len(prediction.scored_rows),
        "matched": prediction.matched,
        "predict_seconds": prediction.predict_seconds,
        "predict_bytes_on_wire": prediction.bytes_on_wire,
        "metrics": trial.metrics,
    }
    if list(trial.metrics) == ["train"]:
        say("Metrics on training rows flatter. To hold some out, add --validation-fraction 0.2.")
    show(as_json, facts, f"{training_text(model)}\n{metrics_text(trial.metrics)}\nPredictions: {predictions}")
