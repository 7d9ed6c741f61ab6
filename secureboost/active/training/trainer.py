"""Training a model, from the first message to the commit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from secureboost import limits
from secureboost.active.connection import RetryPolicy, connect
from secureboost.active.models.model import ActivePart, Costs, Model, Traffic
from secureboost.active.models.store import ModelStore
from secureboost.active.training.checkpoint import Checkpoint, CheckpointFile
from secureboost.active.training.clear_run import ClearRun
from secureboost.active.training.job import Job
from secureboost.active.training.proposal import ResumeState, propose
from secureboost.active.training.run import Metrics, Run
from secureboost.active.training.sealed_run import SealedRun
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.booster import Progress
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.targets import Targets
from secureboost.errors import LinkError, RefusedError, SecureBoostError
from secureboost.options import model_options
from secureboost.party.folder import now
from secureboost.protocol.binned_rows import bin_training_rows
from secureboost.protocol.training import is_screening
from secureboost.transport.link import Link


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
            if checkpoint:
                run.restore(checkpoint.peers)
            progress = checkpoint.progress if checkpoint else run.first_progress(targets)
            self._save(run, progress, clock.costs())
            rounds = run.boost(targets, progress)
            for progress in rounds:
                clock.round_done()
                self._retries.note_progress()
                self._save(run, progress, clock.costs())
            return self._commit(run, targets, progress, clock)

    def _already_stored(self, checkpoint: Checkpoint) -> Model | None:
        """The last attempt may have died between its commit and removing its checkpoint."""
        newest = self._store.survey(self._job.name).models[-1:]
        return next((model for model in newest if model.part.run == checkpoint.resumed.run), None)

    def _save(self, run: Run[Any], progress: Progress[Any], costs: Costs) -> None:
        self._file.save(run, progress, costs)
        self._resumable = True
        latest = {name: values[-1] for name, values in progress.history.items()}
        self._job.observer.round_done(progress.forest.rounds, self._job.last_round, latest)

    def _commit(self, run: Run[Any], targets: Targets, progress: Progress[Any], clock: "_Clock") -> Model:
        """Peers store their parts first, so that this party never holds a model that one of them lacks."""
        job, best = self._job, progress.best()
        metrics, score_bins = run.metrics(targets, best), run.score_bins(targets, best)
        best.forest = run.commit(best.forest)
        model = self._store.add(
            job.name, _part(run, best, metrics, score_bins, self._file.snapshot, clock.costs())
        )
        job.folder.log("commit", model=str(model), run=run.id, peers=[peer.name for peer in job.peers])
        # The model stands whatever follows. A peer that misses this keeps its part, and asks again later.
        with suppress(SecureBoostError):
            run.settle(self._store, kept=True)
        return model


def _part(
    run: Run[Any],
    progress: Progress[Any],
    metrics: Metrics,
    score_bins: list[FeatureBins],
    snapshot: str,
    costs: Costs,
) -> ActivePart:
    job, examples, forest = run.job, run.job.examples, progress.forest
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
        score_bins=score_bins,
        history=progress.history,
        metrics=metrics,
        costs=costs,
    )


class _Clock:
    """Adds this attempt's time and bytes to those of earlier ones."""

    def __init__(self, run: Run[Any], before: Costs, started: float) -> None:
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


@contextmanager
def open_run(
    job: Job, summed_rounds: int, retries: RetryPolicy, resumed: ResumeState | None = None
) -> Iterator[Run[Any]]:
    """Propose the run, align, bin, and set up the mode's protocol."""
    started, options, table = time.perf_counter(), job.options, job.examples.table
    with connect(job.folder, job.peers) as connection:
        proposal = propose(job, connection, summed_rounds, resumed)
        retries.note_contact()
        alignment = (
            resumed.alignment
            if resumed
            else connection.align(
                table,
                job.examples.labelled_rows,
                options.join,
                limits.MIN_TRAINING_ROWS,
                job.observer,
                task="train",
                model=job.name,
                run=proposal.run,
            )
        )
        align_seconds = time.perf_counter() - started
        earlier = resumed or job.base
        kept = LookupTable.from_stored(earlier.lookup.to_stored()) if earlier else None
        lookup, binned = bin_training_rows(
            table,
            alignment.rows,
            proposal.columns,
            kept,
            options.max_bin,
            options.additive,
            is_screening(job.name, job.last_round, options.max_depth),
        )
        local = LocalFeatures(0, lookup, binned, options.thread_count)
        run: Run[Any] = (SealedRun if job.sealed else ClearRun)(job, connection, proposal, alignment, local)
        with run:
            run.align_seconds = align_seconds
            run.open()
            yield run
