"""The passive party's attack: knowing a few labels, it guesses the rest by logistic regression.

The attack is the same in every mode. Of the bytes received about each row, it keeps those that are not
uniformly random, and any bit that goes with the label. The attack is credited with its best result
over the choice of those bits, of its penalty, and of whether to use the known labels at all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from secureboost.arrays import Bools, Float32s, Float64s, Int32s, Int64s, UInt8s, UInt16s
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.metrics import score

KNOWN_LABELS = 200
_DRAWS = 5
_INVERSE_PENALTIES = (0.01, 0.1, 1.0)
_PROBED_ROWS = 4096
# Two random bytes are equal once in 256 times, and two ciphertexts' first bytes at most once in 64.
_PATTERNED = 1 / 16
# Of a million random bits, one is this many standard errors out in about 500 audits.
_TELLING = 6.0
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


class Clues:
    """Yes-or-no facts about each row, found in received bytes. `events` are the rows' labels."""

    def __init__(self, events: Bools) -> None:
        self._events = events
        self._found: set[bytes] = set()
        self.bytes_a_row = 0

    def search(self, received: UInt8s) -> None:
        """`received` is (rows, bytes), with the rows in a random order."""
        self.bytes_a_row += received.shape[1]
        counts = _counts_by_label(received[:_PROBED_ROWS], self._events[:_PROBED_ROWS])
        patterned = _chance_of_equal_bytes(counts.sum(axis=0)) > _PATTERNED
        for column in received.T[patterned]:
            self._add(column == value for value in np.unique(column))
        telling = (np.abs(_bit_scores(counts)) > _TELLING) & ~patterned[:, None]
        self._add(_BITS[received[:, byte], bit] == 1 for byte, bit in np.argwhere(telling))

    def facts(self) -> list[Bools]:
        packed = (np.frombuffer(fact, np.uint8) for fact in sorted(self._found))
        return [np.unpackbits(fact, count=len(self._events)).view(np.bool_) for fact in packed]

    def _add(self, facts: Iterable[Bools]) -> None:
        # A fact and its opposite are one clue.
        self._found.update(np.packbits(fact ^ fact[0]).tobytes() for fact in facts if np.ptp(fact.view("u1")))


def _counts_by_label(received: UInt8s, events: Bools) -> Int64s:
    """Return (2, bytes, 256)."""
    width = received.shape[1]
    cells = (events[:, None] * width + np.arange(width)) * 256 + received
    return np.bincount(cells.ravel(), minlength=2 * width * 256).reshape(2, width, 256)


def _chance_of_equal_bytes(counts: Int64s) -> Float64s:
    rows = counts[0].sum()
    return np.asarray((counts * (counts - 1)).sum(axis=1) / (rows * (rows - 1)))


def _bit_scores(counts: Int64s) -> Float64s:
    """Return (bytes, 8): how many standard errors apart the two labels' fractions of ones are."""
    rows, ones = np.maximum(counts[:, 0].sum(axis=1), 1), counts @ _BITS.astype(np.float64)
    fraction = ones.sum(axis=0) / rows.sum()
    error = np.sqrt(np.maximum(fraction * (1 - fraction), 1e-12) * (1 / rows).sum())
    return np.asarray((ones[1] / rows[1] - ones[0] / rows[0]) / error)


@dataclass(frozen=True)
class LabelGuesses:
    """Mean AUCs on the rows whose labels the passive party does not know.

    `no_known_label` guesses that the smaller side of each split holds the positive class. `clues` counts the
    facts found in the `bytes_a_row` that the party received about each row.
    """

    own_columns: float
    with_lookup_table: float
    all_received: float
    no_known_label: float
    known_labels: int
    clues: int
    bytes_a_row: int


def guess_labels(lookup: LookupTable, binned: UInt16s, clues: Clues, events: Bools) -> LabelGuesses:
    own, received = list(own_columns(lookup, binned)), clues.facts()
    sides = [np.isin(binned[record.split.feature], record.split.left_bins) for record in lookup.records]
    on_smaller_sides = sum((side == (side.mean() < 0.5) for side in sides), np.zeros(len(events)))
    unaided = _auc(events, on_smaller_sides)
    tally = (on_smaller_sides / (on_smaller_sides.std() or 1)).astype(np.float32)
    with_lookup = [*own, *{side.tobytes(): side for side in sides}.values(), tally]
    draws = [_draw_known(events, seed) for seed in range(_DRAWS)]
    return LabelGuesses(
        _best_auc(own, events, draws),
        max(unaided, _best_auc(with_lookup, events, draws)),
        max(unaided, _best_auc(with_lookup + received, events, draws)),
        unaided,
        int(draws[0].sum()),
        len(received),
        clues.bytes_a_row,
    )


def own_columns(lookup: LookupTable, binned: UInt16s) -> Iterator[Float32s | Bools]:
    """Numbers as ranks with a standard deviation near 1; categories and missing values as yes or no."""
    for feature, bins in zip(lookup.features, binned, strict=True):
        fractions = np.bincount(bins, minlength=feature.bins) / len(bins)
        if not feature.categorical:
            ranks = np.append((np.cumsum(fractions) - fractions / 2)[:-1], 0.5)
            yield ((ranks - 0.5) * 12**0.5).astype(np.float32)[bins]
        yield from (
            bins == bin for bin in range(0 if feature.categorical else feature.bins - 1, feature.bins)
        )


def _draw_known(events: Bools, seed: int) -> Bools:
    """Draw the rows whose labels are known: at most half of all, with the classes in their proportions."""
    random, known = np.random.default_rng(seed), np.zeros(len(events), np.bool_)
    for rows in np.flatnonzero(events), np.flatnonzero(~events):
        count = max(1, round(len(rows) * min(0.5, KNOWN_LABELS / len(events))))
        known[random.choice(rows, count, replace=False)] = True
    return known


def _best_auc(inputs: list[Float32s | Bools], events: Bools, draws: list[Bools]) -> float:
    aucs = np.empty((len(draws), len(_INVERSE_PENALTIES)))
    for known, draw_aucs in zip(draws, aucs, strict=True):
        rows = np.flatnonzero(known)
        seen = np.column_stack([values[rows] for values in inputs]).astype(np.float64)
        for position, inverse_penalty in enumerate(_INVERSE_PENALTIES):
            model = LogisticRegression(C=inverse_penalty, solver="liblinear")
            weights = model.fit(seen - seen.mean(axis=0), events[rows]).coef_[0].astype(np.float32)
            guesses = sum(map(np.multiply, weights, inputs), np.zeros(len(events), np.float32))
            draw_aucs[position] = _auc(events[~known], guesses[~known].astype(np.float64))
    return float(aucs.mean(axis=0).max())


def _auc(events: Bools, guesses: Float64s) -> float:
    return score("auc", events.astype(np.float64), guesses[:, None])


def leaf_purity(leaves: Int32s, classes: Float64s | Bools) -> list[float]:
    """For each tree, the mean over rows of the fraction that the commonest class has in the row's leaf.

    `leaves` is (trees, rows), as `find_leaves` gives it, and `classes` holds each row's class code.
    """
    codes = classes.astype(np.int64)
    width = int(codes.max()) + 1
    counts = (np.bincount(tree * width + codes, minlength=(tree.max() + 1) * width) for tree in leaves)
    return [float(each.reshape(-1, width).max(axis=1).sum() / len(codes)) for each in counts]
