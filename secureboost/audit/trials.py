"""Training and predicting in a mode between real services, and attacking what each party received."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import numpy as np

from secureboost.active.examples import Examples
from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.active.scoring.prediction import Batch
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.api.simulation import ACTIVE, TRAINING_DATASET, make_parties, names_for
from secureboost.arrays import Bools, Float32s, Float64s, Int64s
from secureboost.audit.bin_guessing import Knowledge, guess_bins
from secureboost.audit.bin_recovery import MAX_COLUMNS, SumGuesses, attack_sums, score_sums
from secureboost.audit.findings import AimedScores, ModeFindings, PeerFindings, Received
from secureboost.audit.label_guessing import guess_labels, leaf_purity
from secureboost.audit.outputs import attack_outputs
from secureboost.audit.paths import Shape, node_weights, nodes_met, true_paths
from secureboost.audit.recording import ActiveRecorder, ColumnSums, LinkTap, TappedService
from secureboost.audit.views import View
from secureboost.boosting.interfaces import Feature
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.targets import Targets
from secureboost.data import Table, read_table
from secureboost.errors import InputError
from secureboost.options import PredictionOptions, TrainingOptions
from secureboost.party.trust import trust
from secureboost.passive.parts import PartStore
from secureboost.protocol.alignment import digests_of
from secureboost.protocol.binned_rows import bin_rows, fit_rows
from secureboost.protocol.modes import Fact, Mode
from secureboost.sealed.forest import SealedForest

_GUESSED_ROWS = 20_000
# The attacks on outputs train many models.
_AIMED_ROWS = 3000
_LEAST_ROWS_A_LABEL = 10
_SECRET_BINS = 8


@dataclass(frozen=True)
class Recording:
    """One run. `views` and `owners` are by party, and `metric` is the training rows', round by round."""

    mode: Mode
    targets: Targets
    views: list[View]
    owners: list[LocalFeatures]
    trees: list[Shape]
    sums: dict[Feature, list[ColumnSums]]
    metric: Sequence[float]
    gains: Sequence[float]
    margins: Float64s


class Trials:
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
        self._events = events
        if np.bincount(events[self._sample], minlength=2).min() < _LEAST_ROWS_A_LABEL:
            raise InputError(
                f"The audit needs {_LEAST_ROWS_A_LABEL} rows where {self.event}, and as many others, among "
                f"those that every file holds ({len(labels):,} here). Give it more rows."
            )
        self._attacked: dict[tuple[int, bytes], SumGuesses] = {}
        self._parties = make_parties(root, names_for(files))
        self._peers, _, faults = self._parties.offer(
            TRAINING_DATASET, files, id_columns, encoding=encoding, publish_names=True
        )
        for fault in faults.values():
            raise fault

    def record(self, options: TrainingOptions) -> Recording:
        self._observer.say(f"Recording a run in {options.mode} mode.")
        active, examples = self._parties.active, self._examples
        secrets = [self._upper_halves(), *[self._events[None]] * len(self._peers)]
        views = [View(each, self._labelled, self._sample) for each in secrets]
        recorder = ActiveRecorder(views[0], self._observer)
        with ExitStack() as stack:
            for (name, folder), view in zip(self._parties.passive.items(), views[1:], strict=True):
                service = TappedService(
                    folder, options.without_cluster(), partial(LinkTap, views[0], view), view
                )
                stack.callback(service.stop)
                trust(active, folder.certificate_file, name=name, address=f"127.0.0.1:{service.port}")
            job = make_job(active, examples, self._peers, str(options.mode), options, recorder)
            model = train(job)
            for view in views:
                view.begin_prediction()
            asked = PredictionOptions(mode=options.mode, retry_seconds=0)
            margins = Batch(active, model, examples.table, self._peers, asked, recorder).predict().margins
        return Recording(
            job.mode,
            examples.targets(self._rows[0], options.validation_fraction, options.random_state),
            views,
            *self._whole_model(model),
            recorder.columns,
            next(iter(model.part.history.values()), [0.0]),
            model.forest.gains if isinstance(model.forest, SealedForest) else (),
            margins[self._rows[0]],
        )

    def attack(self, run: Recording) -> ModeFindings:
        self._observer.say(f"Attacking what each party received in {run.mode.name} mode.")
        sample, trained, peers = self._sample, np.flatnonzero(run.targets.train), {}
        sampled = [LocalFeatures(each.party, each.table, each.binned[:, sample], 1) for each in run.owners]
        paths, knowledge = true_paths(run.trees, sampled), self._knowledge(run, sampled)
        for peer, owner, view in zip(self._peers, sampled[1:], run.views[1:], strict=True):
            names, possible = [feature.name for feature in owner.features], paths.possible[owner.party]
            if Fact.PATHS not in run.mode.reveals:
                possible = list(map(np.ones_like, possible))
            sums = self._attack_sums(run, owner, trained)
            from_sums = SumGuesses(sums.read[:, sample], sums.solved[:, sample], sums.equations)
            shapes = run.trees if Fact.SHAPES in run.mode.reveals else []
            peers[peer.name] = PeerFindings(
                guess_labels(owner, view, shapes, self._events[sample]),
                score_sums(sums, names, run.owners[owner.party].binned, trained),
                guess_bins(knowledge, names, owner.binned, possible, from_sums),
            )
        received = {
            name: Received(view.bytes_searched, len(view.clues()), dict(view.opened))
            for name, view in zip([ACTIVE, *peers], run.views, strict=True)
        }
        counted = run.targets.train[sample]
        return ModeFindings(
            peers, leaf_purity(paths.leaves[:, counted], self.classes[sample][counted]), received
        )

    def aim_scores(self, run: Recording) -> dict[str, AimedScores]:
        """Attack each peer through the outputs alone, against the default quotas."""
        self._observer.say("Attacking the scores, with a year's default quotas and without.")
        rows, found = self._sample[:_AIMED_ROWS], {}
        own, *others = (each.binned[:MAX_COLUMNS, rows].T.astype(np.float64) for each in run.owners)
        for peer, passive in zip(self._peers, others, strict=True):
            ordinary, attacks = attack_outputs(own, passive, self._events[rows].astype(np.float64))
            results = {
                each.name: {"bounded": each.bounded, "adapted": each.adapted, "unbounded": each.unbounded}
                for each in attacks
            }
            found[peer.name] = AimedScores(len(rows), ordinary, results)
        return found

    def _knowledge(self, run: Recording, sampled: Sequence[LocalFeatures]) -> Knowledge:
        own, view, sample = sampled[0], run.views[0], self._sample
        weights = node_weights(run.trees, sampled, run.metric, run.gains) if run.gains else None
        received: list[Bools | Float32s] = [*view.clues(), *view.opened_by_row]
        return Knowledge(
            np.vstack([own.binned, run.targets.labels[sample]]).astype(np.float32),
            run.margins[sample].T.astype(np.float32),
            np.array([*received, *nodes_met(run.trees, own, weights)], np.float32),
        )

    def _upper_halves(self) -> Bools:
        """The passive parties' secrets: for each column, whether a row is in the upper half of its bins."""
        halves = []
        for table, rows in zip(self._tables[1:], self._rows[1:], strict=True):
            for bins in fit_rows(table, rows, table.columns[:MAX_COLUMNS], _SECRET_BINS)[1]:
                halves.append(bins > np.abs(np.bincount(bins).cumsum() - len(bins) / 2).argmin())
        return np.array(halves)

    def _attack_sums(self, run: Recording, owner: LocalFeatures, trained: Int64s) -> SumGuesses:
        """Attack the sums, unless an earlier mode gave the very same ones: the attacks are slow."""
        by_index = {each.index: sums for each, sums in run.sums.items() if each.party == owner.party}
        columns = [by_index.get(feature.index, []) for feature in owner.features]
        decrypted = b"".join(each.sums.tobytes() for column in columns for each in column)
        key = owner.party, hashlib.sha256(decrypted).digest()
        if key not in self._attacked:
            self._attacked[key] = attack_sums(columns, len(self.classes), trained)
        return self._attacked[key]

    def _whole_model(self, model: Model) -> tuple[list[LocalFeatures], list[Shape]]:
        parts = [PartStore(folder, ACTIVE).load(model.part.run) for folder in self._parties.passive.values()]
        lookups = [model.lookup, *(LookupTable.from_stored(part.lookup) for part in parts)]
        owners = [
            LocalFeatures(party, lookup, bin_rows(table, rows, lookup), threads=1)
            for party, (lookup, table, rows) in enumerate(zip(lookups, self._tables, self._rows, strict=True))
        ]
        # In a sealed model each party has its own records, and -1 at the others' splits.
        copies = zip(model.forest.trees, *(part.sealed.trees for part in parts if part.sealed), strict=True)
        return owners, [
            Shape(np.array(each[0].party, np.int64), np.max([tree.record for tree in each], axis=0))
            for each in copies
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
