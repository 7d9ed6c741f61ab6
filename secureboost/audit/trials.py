"""Training and predicting in each mode between real services, and attacking what each party received."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np

from secureboost.active.examples import Examples, read_examples
from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.active.scoring.prediction import Batch
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.api.simulation import ACTIVE, TRAINING_DATASET, make_parties, names_for
from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.audit.bin_recovery import BinRecovery, recover_bins
from secureboost.audit.label_guessing import Clues, LabelGuesses, guess_labels, leaf_purity
from secureboost.audit.made_up import LABEL, write_made_up
from secureboost.audit.recording import ColumnSums, RowBytes, SumRecorder, TappedService
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.predictor import find_leaves
from secureboost.data import Table, read_table
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, PredictionOptions, TrainingOptions, check_training_options
from secureboost.party.trust import trust
from secureboost.passive.parts import PartStore
from secureboost.protocol.alignment import digests_of
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.modes import MODES

_GUESSED_ROWS = 20_000
_LEAST_ROWS_A_LABEL = 10


@dataclass(frozen=True)
class PeerFindings:
    labels: LabelGuesses
    bins: BinRecovery


@dataclass(frozen=True)
class ModeFindings:
    peers: dict[str, PeerFindings]
    leaf_purity: list[float]


@dataclass(frozen=True)
class Findings:
    """`event` is what the passive parties guess. `base_purity` is that of a tree with one leaf."""

    rows: int
    event: str
    base_purity: float
    modes: dict[str, ModeFindings]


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
    modes = (
        [name for name, mode in MODES.items() if not mode.sealed]
        if options.mode == "all"
        else [options.mode or "blind"]
    )
    runs = [replace(options, mode=mode, retry_seconds=0) for mode in modes]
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
            runs = [each for each in runs if not MODES[each.mode].local_trees]
        trials = _Trials(Path(scratch), examples, passive, encoding, observer)
        found = {each.mode: trials.run(each) for each in runs}
    one_leaf = np.zeros((1, len(trials.classes)), np.int32)
    return Findings(len(trials.classes), trials.event, leaf_purity(one_leaf, trials.classes)[0], found)


class _Trials:
    """The auditor holds every file, so it knows the truth that each attack is scored against."""

    def __init__(
        self, root: Path, examples: Examples, files: Sequence[Path], encoding: str, observer: Observer
    ) -> None:
        id_columns = examples.table.id_columns
        self._examples, self._observer = examples, observer
        self._tables = [examples.table, *(read_table(file, id_columns, encoding) for file in files)]
        common = _common_rows(self._tables)
        self._labelled = ~np.isnan(examples.labels.values[common[0]])
        self._rows = [rows[self._labelled] for rows in common]
        labels = examples.labels.values[self._rows[0]]
        self.event, events = _events(labels, examples.labels.name, examples.labels.class_names)
        self.classes = labels if examples.labels.class_names else events
        self._sample = np.random.default_rng(0).permutation(len(labels))[:_GUESSED_ROWS]
        self._events = events[self._sample]
        if np.bincount(self._events, minlength=2).min() < _LEAST_ROWS_A_LABEL:
            raise InputError(
                f"The audit needs {_LEAST_ROWS_A_LABEL} rows where {self.event}, and as many others, among "
                f"those that every file holds ({len(labels):,} here). Give it more rows."
            )
        self._recovered: dict[tuple[int, bytes], BinRecovery] = {}
        self._parties = make_parties(root, names_for(files))
        self._peers, _, faults = self._parties.offer(
            TRAINING_DATASET, files, id_columns, encoding=encoding, publish_names=True
        )
        for fault in faults.values():
            raise fault

    def run(self, options: TrainingOptions) -> ModeFindings:
        self._observer.say(f"Recording a run in {options.mode} mode.")
        clues, recorder = [Clues(self._events) for _ in self._peers], SumRecorder(self._observer)
        model = self._record(options, clues, recorder)
        owners = self._owners(model)
        targets = self._examples.targets(self._rows[0], options.validation_fraction, options.random_state)
        trained, peers = np.flatnonzero(targets.train), {}
        for peer, owner, found in zip(self._peers, owners[1:], clues, strict=True):
            sums = {
                owner.table.features[feature.index].name: column
                for feature, column in recorder.columns.items()
                if feature.party == owner.party
            }
            peers[peer.name] = PeerFindings(
                guess_labels(owner.table, owner.binned[:, self._sample], found, self._events),
                self._recover(sums, owner, trained),
            )
        leaves = find_leaves(model.clear_forest("the audit"), owners, len(self.classes))
        return ModeFindings(peers, leaf_purity(leaves[:, trained], self.classes[trained]))

    def _record(self, options: TrainingOptions, clues: Sequence[Clues], recorder: SumRecorder) -> Model:
        active, examples = self._parties.active, self._examples
        with ExitStack() as stack:
            for (name, folder), found in zip(self._parties.passive.items(), clues, strict=True):
                new_tap = partial(RowBytes, self._labelled, self._sample, found.search)
                stack.callback((service := TappedService(folder, options.without_cluster(), new_tap)).stop)
                trust(active, folder.certificate_file, name=name, address=f"127.0.0.1:{service.port}")
            model = train(make_job(active, examples, self._peers, options.mode, options, recorder))
            asked = PredictionOptions(mode=options.mode, retry_seconds=0)
            Batch(active, model, examples.table, self._peers, asked, recorder).predict()
        return model

    def _recover(
        self, sums: dict[str, list[ColumnSums]], owner: LocalFeatures, trained: Int64s
    ) -> BinRecovery:
        """Attack the sums, unless an earlier mode gave the very same ones: the attacks are slow."""
        decrypted = b"".join(each.sums.tobytes() for column in sums.values() for each in column)
        key = owner.party, hashlib.sha256(decrypted).digest()
        if key not in self._recovered:
            self._recovered[key] = recover_bins(sums, owner.binned, trained)
        return self._recovered[key]

    def _owners(self, model: Model) -> list[LocalFeatures]:
        parts = [PartStore(folder, ACTIVE).load(model.part.run) for folder in self._parties.passive.values()]
        lookups = [model.lookup, *(LookupTable.from_stored(part.lookup) for part in parts)]
        return [
            LocalFeatures(party, lookup, bin_rows(table, rows, lookup), threads=1)
            for party, (lookup, table, rows) in enumerate(zip(lookups, self._tables, self._rows, strict=True))
        ]


def _common_rows(tables: Sequence[Table]) -> list[Int64s]:
    """Each table's rows, in the order in which the parties will align them."""
    digests = [digests_of(table.ids).view("S16").ravel() for table in tables]
    common = reduce(np.intersect1d, digests)
    return [
        table.ids.sort(np.flatnonzero(np.isin(each, common)))
        for table, each in zip(tables, digests, strict=True)
    ]


def _events(labels: Float64s, name: str, class_names: Sequence[str]) -> tuple[str, Bools]:
    """The label as a yes-or-no question."""
    if not class_names:
        median = np.median(labels) if len(labels) else 0
        return f"{name} is above {median:g}", labels > median
    code = 1 if len(class_names) == 2 else int(np.bincount(labels.astype(np.int64), minlength=1).argmax())
    return f"{name} is {class_names[code]}", labels == code
