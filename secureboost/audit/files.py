"""The audit of the user's files, in one mode or in all."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from secureboost.active.examples import read_examples
from secureboost.active.observer import Observer
from secureboost.api.simulation import ACTIVE
from secureboost.audit.findings import Findings, summarise
from secureboost.audit.label_guessing import leaf_purity
from secureboost.audit.made_up import LABEL, write_made_up
from secureboost.audit.trials import Trials
from secureboost.data import read_table
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, TrainingOptions, check_training_options
from secureboost.protocol.modes import DEFAULT_MODE, MODES


def audit_files(
    active: Path | None,
    passive: Sequence[Path],
    id_columns: Sequence[str],
    label: str | None,
    parts: ExampleOptions,
    options: TrainingOptions,
    observer: Observer,
    encoding: str = "utf-8",
) -> Findings:
    """The mode may be `all`. Without `active`, a table is made up to fit the first passive party's."""
    if (active is None) != (label is None):
        raise InputError("Give both --active and --label, or neither for made-up labels.")
    runs = _runs(options)
    check_training_options(runs[0])
    if options.join != "inner":
        raise InputError("The audit takes the rows that every party holds. Leave out --join.")
    with tempfile.TemporaryDirectory(prefix="secureboost-") as scratch:
        if active is None:
            observer.say(
                "The labels are made up, so rely on the figures for bins more than on those for labels."
            )
            active = Path(scratch, "made-up.parquet")
            write_made_up(active, read_table(passive[0], id_columns, encoding), options.random_state)
        examples = read_examples(active, id_columns, label or LABEL, parts, options, encoding)
        if len(runs) > 1 and set(examples.table.columns) <= set(examples.reserved):
            observer.say("The active party has no feature for a local tree, so rl is left out.")
            runs = [each for each in runs if not MODES[str(each.mode)].local_trees]
        trials = Trials(Path(scratch), examples, passive, encoding, observer)
        found, outputs = {}, {}
        for run in map(trials.record, runs):
            found[run.mode.name] = trials.attack(run)
            if run.mode.sealed:
                outputs = trials.aim_scores(run)
    one_leaf = np.zeros((1, len(trials.classes)), np.int32)
    rows, purity = len(trials.classes), leaf_purity(one_leaf, trials.classes)[0]
    return Findings(summarise(ACTIVE, rows, found, outputs), rows, trials.event, purity, found, outputs)


def _runs(options: TrainingOptions) -> list[TrainingOptions]:
    if options.mode != "all":
        return [replace(options, mode=options.mode or DEFAULT_MODE.name, retry_seconds=0)]
    # A cipher applies to the modes that have it. One that no mode has is left in, to be refused.
    known = {cipher for mode in MODES.values() for cipher in mode.ciphers}
    return [
        replace(
            options,
            mode=name,
            cipher=None if options.cipher in known - set(mode.ciphers) else options.cipher,
            retry_seconds=0,
        )
        for name, mode in MODES.items()
    ]
