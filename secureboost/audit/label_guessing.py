"""The passive party's attack: knowing a few labels, it guesses the rest by logistic regression.

The attack is the same in every mode. It takes its own columns, its lookup table, and whatever its view
says about each row. It is credited with its best result over the choice of its penalty, and of whether to
use the known labels at all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from secureboost.arrays import Bools, Float32s, Float64s, Int32s, UInt16s
from secureboost.audit.paths import Shape, nodes_met, smaller_sides_met
from secureboost.audit.views import View, standardised
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.metrics import score

KNOWN_LABELS = 200
_DRAWS = 5
_INVERSE_PENALTIES = (0.01, 0.1, 1.0)


@dataclass(frozen=True)
class LabelGuesses:
    """Mean AUCs on the rows whose labels the passive party does not know.

    `no_known_label` guesses that the smaller side of each split holds the positive class. `clues` counts the
    facts found in what the party received, of which `bytes_a_row` were plainly about each row.
    """

    own_columns: float
    with_lookup_table: float
    all_received: float
    no_known_label: float
    known_labels: int
    clues: int
    bytes_a_row: int


def guess_labels(own: LocalFeatures, view: View, shapes: Sequence[Shape], events: Bools) -> LabelGuesses:
    """`shapes` is empty unless the mode shows them."""
    lookup, binned, clues = own.table, own.binned, view.clues()
    columns = list(own_columns(lookup, binned))
    splits = dict.fromkeys(record.split for record in lookup.records)
    side_of = {split: np.isin(binned[split.feature], split.left_bins) for split in splits}
    on_smaller_sides, weighted = np.zeros((2, len(events)))
    for tree, depth, split in lookup.records:
        is_smaller = side_of[split] == (side_of[split].mean() < 0.5)
        on_smaller_sides += is_smaller
        # Splits near the root decide more rows, and early trees take the larger steps.
        weighted += is_smaller / (2**depth * (tree + 1))
    unaided = max(_auc(events, on_smaller_sides), _auc(events, weighted))
    from_shapes = [smaller_sides_met(shapes, own), *nodes_met(shapes, own)] if shapes else []
    by_shapes = _auc(events, from_shapes[0].astype(np.float64)) if shapes else 0
    received: list[Float32s | Bools] = [*clues, *view.opened_by_row, *from_shapes]
    tally = standardised(on_smaller_sides)
    with_lookup = [*columns, *{side.tobytes(): side for side in side_of.values()}.values(), tally]
    draws = [_draw_known(events, seed) for seed in range(_DRAWS)]
    before = max(unaided, _best_auc(with_lookup, events, draws))
    return LabelGuesses(
        _best_auc(columns, events, draws),
        before,
        max(before, by_shapes, _best_auc(with_lookup + received, events, draws)),
        unaided,
        int(draws[0].sum()),
        len(clues),
        view.bytes_a_row,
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

    `leaves` is (trees, rows), and `classes` holds each row's class code.
    """
    codes = classes.astype(np.int64)
    width = int(codes.max()) + 1
    counts = (np.bincount(tree * width + codes, minlength=(tree.max() + 1) * width) for tree in leaves)
    return [float(each.reshape(-1, width).max(axis=1).sum() / len(codes)) for each in counts]
