"""Training a model, from the first message to the commit."""

import time
from contextlib import suppress
from importlib.metadata import version

import numpy as np

from secureboost.active.connection import RetryPolicy
from secureboost.active.models.model import ActivePart, Costs, Model, Traffic
from secureboost.active.models.store import ModelStore
from secureboost.active.training.checkpoint import Checkpoint, CheckpointFile
from secureboost.active.training.job import Job
from secureboost.active.training.run import Run, open_run
from secureboost.boosting.binning import fit_bins
from secureboost.boosting.booster import Progress, boost, start
from secureboost.boosting.metrics import evaluate
from secureboost.boosting.predictor import predict_margins
from secureboost.boosting.targets import Targets
from secureboost.errors import LinkError, RefusedError, SecureBoostError
from secureboost.options import model_options
from secureboost.party.folder import now
from secureboost.protocol.messages import for_each
from secureboost.transport.link import Link

_SCORE_BINS = 10


def train(job: Job, *, resume: bool = False) -> Model:
    return _Training(job).finish(resume)


class _Training:
    def __init__(self, job: Job) -> None:
        self._job, self._store, self._file = job, ModelStore(job.folder), CheckpointFile(job)
        self._retries = RetryPolicy(job.options.retry_seconds, job.observer)
        self._resumable = False

    def finish(self, resume: bool) -> Model:
        job = self._job
        with self._file.locked():
            self._resumable = resume and self._file.exists()
            if resume and not self._resumable:
                job.observer.say(
                    f"{job.name} has no interrupted run, so training starts from the first tree."
                )
            elif self._file.exists() and not resume:
                job.observer.say(
                    f"This run replaces an interrupted one of {job.name}, which --resume would finish."
                )
            try:
                model = self._retries.run(self._attempt)
            except (LinkError, RefusedError, OSError, KeyboardInterrupt):
                if self._resumable:
                    job.observer.unfinished(job.name)
                raise
            self._file.remove()
            return model

    def _attempt(self) -> Model:
        job, started = self._job, time.perf_counter()
        checkpoint = self._file.load() if self._resumable else None
        if checkpoint and (model := self._already_stored(checkpoint)):
            return model
        done = checkpoint.progress.forest.rounds if checkpoint else job.first_round
        with open_run(
            job, job.summed_rounds(done), self._retries, checkpoint.resumed if checkpoint else None
        ) as run:
            options, clock = job.options, _Clock(run, checkpoint.costs if checkpoint else Costs(), started)
            targets = job.examples.targets(
                run.alignment.rows, options.validation_fraction, options.random_state
            )
            progress = _restore(run, checkpoint) if checkpoint else first_progress(job, run, targets)
            self._save(run, progress, clock.costs())
            rounds = boost(options, targets, run.sources, run.recorders, progress, job.last_round)
            for progress in rounds:
                clock.round_done()
                self._retries.note_progress()
                self._save(run, progress, clock.costs())
            return self._commit(run, targets, progress, clock)

    def _already_stored(self, checkpoint: Checkpoint) -> Model | None:
        """The last attempt may have died between its commit and removing its checkpoint."""
        name = self._job.name
        newest = (self._store.load(f"{name}@{number}") for number in self._store.versions(name)[-1:])
        return next((model for model in newest if model.part.run == checkpoint.resumed.run), None)

    def _save(self, run: Run, progress: Progress, costs: Costs) -> None:
        self._file.save(run, progress, costs)
        self._resumable = True
        latest = {name: values[-1] for name, values in progress.history.items()}
        self._job.observer.round_done(progress.forest.rounds, self._job.last_round, latest)

    def _commit(self, run: Run, targets: Targets, progress: Progress, clock: "_Clock") -> Model:
        """Peers store their parts first, so that this party never holds a model that one of them lacks."""
        job = self._job
        best = keep_best(run, progress)
        for_each(run.links, lambda peer: run.peers[peer].commit())
        model = self._store.add(job.name, _part(job, run, targets, best, self._file.snapshot, clock.costs()))
        job.folder.log("commit", model=str(model), run=run.id, peers=[peer.name for peer in job.peers])
        # The model stands whatever follows. A peer that misses this word keeps its part, and asks later.
        with suppress(SecureBoostError):
            run.settle(self._store, kept=True)
        return model


def first_progress(job: Job, run: Run, targets: Targets) -> Progress:
    examples, rows = job.examples, run.alignment.rows
    base_margin = None if examples.base_margin is None else examples.base_margin[rows]
    progress = start(job.options, len(examples.labels.class_names), run.features, targets, base_margin)
    if job.base is None:
        return progress
    forest = job.base.forest
    margins = predict_margins(
        forest, run.recorders, len(rows), None if base_margin is None else progress.margins
    )
    return Progress(forest, margins, {}, forest.rounds)


def _restore(run: Run, checkpoint: Checkpoint) -> Progress:
    for peer, groups in zip(run.peers, checkpoint.groups, strict=True):
        for group in groups:
            peer.record(*group)
    return checkpoint.progress


def keep_best(run: Run, progress: Progress) -> Progress:
    """Drop the rounds after the best one, at every party."""
    best = progress.best()
    run.keep_records(best.forest.record_counts(len(run.recorders)))
    return best


def metrics_of(job: Job, targets: Targets, progress: Progress) -> dict[str, dict[str, float]]:
    forest, metrics = progress.forest, {}
    for name, rows in targets.masks.items():
        labels, weights = targets.among(rows)
        predictions = forest.transform(progress.margins[rows])
        power = job.options.tweedie_variance_power
        metrics[name] = evaluate(forest.objective, forest.classes, labels, predictions, weights, power)
    return metrics


def _part(
    job: Job, run: Run, targets: Targets, progress: Progress, snapshot: str, costs: Costs
) -> ActivePart:
    examples, forest = job.examples, progress.forest
    scores = forest.transform(progress.margins[targets.train]).T.astype(np.float32)
    return ActivePart(
        run=run.id,
        created=now(),
        software_version=version("secureboost"),
        options=model_options(job.options),
        continued_from=str(job.base) if job.base else None,
        id_columns=list(examples.table.id_columns),
        label=examples.labels.name,
        class_names=examples.labels.class_names,
        base_margin_columns=None if examples.base_margin is None else list(examples.base_margin_columns),
        snapshot=snapshot,
        rows=len(run.alignment.rows),
        peers=run.entries,
        forest=forest.to_stored(),
        lookup=run.local.table.to_stored(),
        score_bins=fit_bins([str(output) for output in range(forest.outputs)], list(scores), _SCORE_BINS),
        history=progress.history,
        metrics=metrics_of(job, targets, progress),
        costs=costs,
    )


class _Clock:
    """Adds this attempt's time and bytes to those of earlier ones."""

    def __init__(self, run: Run, before: Costs, started: float) -> None:
        self._run, self._before, self._started = run, before, started
        self._tree_seconds, self._lap = list(before.tree_seconds), time.perf_counter()
        self._opening = {link.name: (link.bytes_sent, link.bytes_received) for link in run.links}

    def round_done(self) -> None:
        lap, self._lap = self._lap, time.perf_counter()
        self._tree_seconds.append(self._lap - lap)

    def costs(self) -> Costs:
        run, before = self._run, self._before
        return Costs(
            align_seconds=before.align_seconds + run.align_seconds,
            train_seconds=before.train_seconds + time.perf_counter() - self._started - run.align_seconds,
            tree_seconds=self._tree_seconds,
            bytes_on_wire=before.bytes_on_wire + sum(link.bytes_on_wire for link in run.links),
            bytes_by_peer={link.name: self._traffic(link) for link in run.links},
        )

    def _traffic(self, link: Link) -> Traffic:
        before = self._before.bytes_by_peer.get(link.name, Traffic())
        sent, received = self._opening[link.name]
        return Traffic(
            opening=before.opening + sent + received,
            sent=before.sent + link.bytes_sent - sent,
            received=before.received + link.bytes_received - received,
        )
