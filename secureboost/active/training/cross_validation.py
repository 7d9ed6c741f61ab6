"""Cross-validation in one run: the parties align once, and only the active party knows the folds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from secureboost.active.connection import RetryPolicy
from secureboost.active.models.store import ModelStore
from secureboost.active.training.job import Job
from secureboost.active.training.run import Run
from secureboost.active.training.trainer import open_run
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.booster import Progress
from secureboost.boosting.targets import Targets
from secureboost.errors import InputError

MAX_FOLDS = 100


@dataclass(frozen=True)
class CrossValidation:
    """`metrics` and `rounds` have an entry for each fold. `folds` and `predictions` have one for each row
    of the table: the fold that tested it and what that fold's model predicted, or -1 and NaN.

    In the sealed mode predictions are scores like any others, so they are None unless they were asked for.
    """

    metrics: list[dict[str, float]]
    rounds: list[int]
    folds: Int64s
    predictions: Float64s | None = None

    @property
    def summary(self) -> dict[str, dict[str, float]]:
        """Over the metrics that every fold has."""
        names = [name for name in self.metrics[0] if all(name in fold for fold in self.metrics)]
        values = {name: [fold[name] for fold in self.metrics] for name in names}
        return {
            "mean": {name: float(np.mean(each)) for name, each in values.items()},
            "std": {name: float(np.std(each, ddof=1)) for name, each in values.items()},
        }


def summed_rounds(job: Job, folds: int) -> int:
    if not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds must be from 2 to {MAX_FOLDS}, not {folds}.")
    return folds * job.summed_rounds(0)


def cross_validate(job: Job, folds: int, *, predictions: bool = False) -> CrossValidation:
    """Validation rows, if any, are in no fold: they serve every fold's early stopping."""
    options, examples = job.options, job.examples
    retries, predictions = RetryPolicy(options.retry_seconds, job.observer), predictions or not job.sealed

    def attempt() -> CrossValidation:
        with open_run(job, summed_rounds(job, folds), retries) as run:
            rows = run.alignment.rows
            targets = examples.targets(rows, options.validation_fraction, options.random_state)
            if targets.train.sum() < folds:
                raise InputError(f"{folds} folds need as many common rows. Use fewer folds.")
            result, tested = CrossValidation([], [], np.full(examples.table.rows, -1)), rows[targets.train]
            result.folds[tested] = examples.spread_ranks(tested, options.random_state) % folds
            weights = targets.among(targets.train)[1]
            if weights is not None and not np.bincount(result.folds[tested], weights).all():
                raise InputError("Every row of one fold has the weight 0. Use fewer folds.")
            for fold in range(folds):
                test = result.folds[rows] == fold
                best = _fit(job, run, replace(targets, train=targets.train & ~test), fold, folds)
                result.metrics.append(
                    run.metrics(replace(targets, train=test, validation=None), best)["train"]
                )
                result.rounds.append(best.forest.rounds)
                if predictions:
                    run.keep_margins(test, best)
            if predictions:
                values = np.full((examples.table.rows, job.outputs), np.nan)
                values[rows] = best.forest.transform(run.kept_margins())
                result = replace(result, predictions=values)
            run.settle(ModelStore(job.folder), kept=False)
            return result

    return retries.run(attempt)


def _fit(job: Job, run: Run[Any], targets: Targets, fold: int, folds: int) -> Progress[Any]:
    last = first = run.first_progress(targets)
    for last in run.boost(targets, first):
        job.observer.round_done(fold * job.last_round + last.forest.rounds, folds * job.last_round, {})
    return last.best()
