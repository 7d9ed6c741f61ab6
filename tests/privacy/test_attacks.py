"""The audit's attacks on made-up views, against SciPy, pandas and plain enumeration."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from secureboost.audit import bin_recovery
from secureboost.audit.bin_recovery import recover_bins
from secureboost.audit.label_guessing import Clues, leaf_purity
from secureboost.audit.recording import ColumnSums
from secureboost.boosting.interfaces import Level


def view_of(bins, width, trees, seed=0):
    """Trees of depth 2 with random gradients. A fifth of the rows are in the child that is not summed."""
    rng, column = np.random.default_rng(seed), []
    for _ in range(trees):
        gradients = rng.integers([-(2**30), 1], 2**30, (len(bins), 1, 2))
        for depth, slots in enumerate([np.zeros(len(bins)), -1 * (rng.random(len(bins)) < 0.2)]):
            sums = np.zeros((1, 1, width, 2), np.int64)
            np.add.at(sums[0, 0], bins[slots == 0], gradients[slots == 0, 0])
            column.append(ColumnSums(Level(depth, gradients, slots.astype(np.int32)[:, None]), sums))
    return column


def recovered(column, truth):
    return recover_bins({"c": column}, truth[None].astype(np.uint16), np.arange(len(truth))).columns[0]


def test_least_squares_does_as_well_as_scipy_and_no_better_than_chance_on_other_bins():
    rng = np.random.default_rng(1)
    bins = rng.integers(0, 8, 200)
    column = view_of(bins, 8, trees=20)
    matrix = np.vstack([(each.level.gradients[:, 0] * (each.level.slots == 0)).T for each in column]) / 2**30
    sums = np.hstack([each.sums[0, 0] for each in column]) / 2**30
    by_scipy = np.mean(np.argmax([nnls(matrix, each, maxiter=5000)[0] for each in sums], axis=0) == bins)
    assert recovered(column, bins).least_squares >= by_scipy > 0.9
    assert recovered(column, rng.permutation(bins)).least_squares < 0.25
    assert recovered(column[:4], bins).least_squares < 0.5


def test_least_squares_is_not_tried_past_its_limit(monkeypatch):
    monkeypatch.setattr(bin_recovery, "MAX_COEFFICIENTS", 100)
    bins = np.arange(50) % 4
    assert recovered(view_of(bins, 4, trees=1), bins).least_squares is None


def test_small_nodes_give_exactly_the_rows_that_are_alone_or_paired_in_a_bin():
    bins = np.random.default_rng(2).integers(0, 16, 160)
    column, expected = view_of(bins, 16, trees=2), set()
    for each, slot in itertools.product(column, (0, -1)):
        rows = np.flatnonzero(each.level.slots[:, 0] == slot)
        sizes = Counter(bins[rows])
        expected |= {row for row in rows if sizes[bins[row]] <= 2}
    found = recovered(column, bins)
    assert (found.matched_rows, found.mismatched_rows) == (len(expected), 0) and len(expected) > 10


@pytest.mark.parametrize("leaks", [False, True])
def test_one_telling_bit_is_found_among_random_bytes(leaks):
    rng = np.random.default_rng(3)
    events, received = rng.random(2000) < 0.5, rng.integers(0, 256, (2000, 512), np.uint8)
    received[:, 77] = received[:, 77] & 0xEF | 16 * (events if leaks else rng.random(2000) < 0.5)
    clues = Clues(events)
    clues.search(received)
    assert [np.array_equal(fact, events ^ events[0]) for fact in clues.facts()] == [True] * leaks


def test_leaf_purity_is_the_mean_share_of_each_leafs_commonest_class():
    rng = np.random.default_rng(4)
    leaves, classes = rng.integers(3, 9, (4, 300), np.int32), rng.integers(0, 3, 300).astype(float)
    expected = [pd.crosstab(tree, classes).max(axis=1).sum() / 300 for tree in leaves]
    assert leaf_purity(leaves, classes) == pytest.approx(expected)
