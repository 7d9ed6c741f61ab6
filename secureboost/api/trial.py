"""Training and scoring on files with every party simulated, as `simulate` and `demo` do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from secureboost.active.connection import feature_name
from secureboost.active.examples import Examples, read_examples
from secureboost.active.labels import labels_as_trained
from secureboost.active.observer import Observer
from secureboost.active.scoring.prediction import Batch, Prediction, measure, write_predictions
from secureboost.active.training.job import make_job
from secureboost.active.training.selection import select_features
from secureboost.active.training.trainer import train
from secureboost.api.demo_data import ID, LABEL, write_demo_files
from secureboost.api.simulation import (
    TRAINING_DATASET,
    Offered,
    Simulation,
    passive_id_columns,
    start_parties,
)
from secureboost.data import Table, read_table
from secureboost.data.names import has_columns
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, PredictionOptions, TrainingOptions
from secureboost.party.folder import PartyFolder

MODEL = "model"

_PEERS = ("telco", "shop")


@dataclass(frozen=True)
class TrialFiles:
    """Without test files, the training files serve. Without `passive_ids`, the active party's do."""

    passive: Sequence[Path]
    test_active: Path | None = None
    test_passive: Sequence[Path] = ()
    encoding: str = "utf-8"
    publish_names: bool = False
    passive_ids: Sequence[str] = ()


@dataclass(frozen=True)
class Trial:
    """`metrics` are the model's own, and `test` if the test file has labels."""

    prediction: Prediction
    metrics: dict[str, dict[str, float]]


def run_trial(
    parties: Simulation,
    examples: Examples,
    files: TrialFiles,
    options: TrainingOptions,
    out: Path,
    observer: Observer,
    accept_broken_input: bool = False,
) -> Trial:
    if files.test_passive and not (files.test_active and len(files.test_passive) == len(files.passive)):
        raise InputError("Give --test-active, and one --test-passive for each --passive, in the same order.")
    id_columns, encoding = examples.table.id_columns, files.encoding
    test = read_table(files.test_active, id_columns, encoding) if files.test_active else examples.table
    with passive_id_columns(id_columns, files.passive_ids, "--passive-id") as theirs:
        offer = partial(
            parties.offer, id_columns=theirs, encoding=encoding, publish_names=files.publish_names
        )
        offered = offer(TRAINING_DATASET, files.passive)
        tested = offer("test", files.test_passive) if files.test_passive else offered
    _, aliases = select_features(examples, offered.aliases, options)
    used = {
        feature_name(peer, alias)
        for peer, kept in zip(offered.aliases, aliases, strict=True)
        for alias in kept
    }
    _refuse_faults(offered, used)
    model = train(make_job(parties.active, examples, offered.peers, MODEL, options, observer))
    if files.test_passive and tested.faults:
        # The model's schemas may read what the test files alone left in doubt.
        _refuse_faults(offer("test", files.test_passive), used)
    asked = PredictionOptions(
        mode=options.mode, accept_broken_input=accept_broken_input, retry_seconds=options.retry_seconds
    )
    prediction = Batch(parties.active, model, test, tested.peers, asked, observer).predict()
    write_predictions(out, test, prediction)
    metrics = dict(model.part.metrics)
    if files.test_active and has_columns(test.columns, [model.part.label]):
        try:
            metrics["test"] = measure(
                prediction, labels_as_trained(test, model.part.label, model.part.class_names).values
            )
        except InputError as error:
            observer.say(f"The test rows have no metrics: {error}")
    return Trial(prediction, metrics)


def _refuse_faults(offered: Offered, used: set[str]) -> None:
    for feature, fault in offered.faults.items():
        if feature in used:
            raise InputError(f"{fault} To leave the column out, add --drop {feature}.")


@dataclass(frozen=True)
class Demo:
    """The bank's folder holds the joint model, and one of its own columns alone."""

    bank: PartyFolder
    test: Table
    prediction: Prediction
    mode: str


def run_demo(out: Path, observer: Observer) -> Demo:
    # A few coarse trees, so that a first run with its compiling stays short.
    options = TrainingOptions(
        objective="binary:logistic",
        n_estimators=5,
        learning_rate=0.6,
        max_bin=8,
        validation_fraction=0.15,
        retry_seconds=0,
    )
    observer.say("A bank, a telecom and a shop train a model on made-up customers, each in its own process.")
    with start_parties(out, _PEERS, options.without_cluster()) as parties:
        files = write_demo_files(out / "data")
        examples = read_examples(files["bank"], [ID], LABEL, ExampleOptions(), options, "utf-8")
        offered = TrialFiles([files[name] for name in _PEERS], files["bank_test"], publish_names=True)
        trial = run_trial(parties, examples, offered, options, out / "predictions.csv", observer)
    train(make_job(parties.active, examples, [], "alone", options, Observer()))
    return Demo(
        parties.active,
        read_table(files["bank_test"], [ID]),
        trial.prediction,
        str(trial.prediction.model.part.options["mode"]),
    )
