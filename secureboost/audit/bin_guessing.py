"""The active party's main attack: knowing a few rows' passive columns, it guesses the other rows' bins.

The attack is the same in every mode: a forest is fitted to the known rows, on whatever the party has about
each row. It is credited with its best result on each column, so having more never counts as less.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from secureboost.arrays import Bools, Float32s, Float64s, UInt16s
from secureboost.audit.bin_recovery import MAX_COLUMNS, SumGuesses

KNOWN_ROWS = 500
# A bin that no known row has is still a better guess than one that the row's paths rule out.
_LEAST_ODDS = 1e-6


class Knowledge(NamedTuple):
    """What the active party has about the rows, as (inputs, rows). The first rows are the known ones."""

    own: Float32s
    scores: Float32s
    received: Float32s


@dataclass(frozen=True)
class Guessed:
    """Fractions of the bins that are guessed right, among the rows that are not known."""

    own_columns: float
    with_scores: float
    all_received: float


@dataclass(frozen=True)
class BinGuesses(Guessed):
    known_rows: int
    columns: dict[str, Guessed]


def guess_bins(
    knowledge: Knowledge, names: Sequence[str], truth: UInt16s, possible: Sequence[Bools], sums: SumGuesses
) -> BinGuesses:
    """`truth` is (columns, rows). `possible` has (rows, bins) for each column, false where paths rule out."""
    known, columns = known_rows(truth.shape[1]), {}
    for name, bins, fits, read, solved in zip(
        names[:MAX_COLUMNS], truth, possible, sums.read, sums.solved, strict=False
    ):
        inputs = [np.vstack(knowledge[:1]), np.vstack(knowledge[:2])]
        more = [knowledge.received, *([solved[None]] if solved.max() >= 0 else [])]
        if any(map(len, more)):
            inputs.append(np.vstack([inputs[1], *more]))
        odds = [odds_of_bins(each.T, bins[:known], fits.shape[1]) for each in inputs]
        guesses = [each.argmax(axis=1) for each in odds[:2]]
        for each in *odds[1:], odds[-1] + (solved[:, None] == np.arange(fits.shape[1])):
            guesses.append(np.where(read >= 0, read, (each * fits).argmax(axis=1)))
        right = np.maximum.accumulate([np.mean((each == bins)[known:]) for each in guesses]).tolist()
        columns[name] = Guessed(right[0], right[1], right[-1])
    means = np.mean([list(vars(each).values()) for each in columns.values()], axis=0).tolist()
    return BinGuesses(means[0], means[1], means[2], known, columns)


def known_rows(rows: int) -> int:
    return min(KNOWN_ROWS, rows // 2)


def odds_of_bins(inputs: Float32s | Float64s, known: UInt16s, bins: int) -> Float64s:
    """Return (rows, bins), from `inputs` (rows, inputs) and the true bins of the first rows."""
    forest = ExtraTreesClassifier(40, min_samples_leaf=2, max_features=0.5, random_state=0)
    with warnings.catch_warnings():
        # Many bins among few rows look to scikit-learn like a regression's labels.
        warnings.filterwarnings("ignore", "The number of unique classes")
        forest.fit(inputs[: len(known)], known)
    odds = np.full((len(inputs), bins), _LEAST_ODDS)
    odds[:, forest.classes_] += forest.predict_proba(inputs)
    return odds
