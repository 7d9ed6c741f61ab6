"""The audit's attacks on made-up views, against SciPy, pandas and plain enumeration."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls
from scipy.stats import zscore

from secureboost.audit import bin_recovery
from secureboost.audit.bin_recovery import attack_sums, score_sums
from secureboost.audit.label_guessing import leaf_purity
from secureboost.audit.paths import Shape, nodes_met, smaller_sides_met, true_paths
from secureboost.audit.recording import ColumnSums
from secureboost.audit.views import View
from secureboost.boosting.interfaces import Level, Split
from secureboost.crypto.mpc import Opening
from tests.boosting.harness import make_parties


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
    rows = np.arange(len(truth))
    return score_sums(attack_sums([column], len(rows), rows), ["c"], truth[None], rows).columns[0]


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
    view = view_on(events)
    view.search_rows(received)
    assert [np.array_equal(clue, events ^ events[0]) for clue in view.clues()] == [True] * leaks


def view_on(secret):
    return View(secret[None], np.ones(len(secret), bool), np.arange(len(secret)))


def as_lines(rng, line, before, after):
    lines = [rng.random((count, len(line))) < 0.5 for count in (before, after)]
    return np.packbits(np.vstack([lines[0], line, lines[1]])).tobytes()


def as_records(rng, line, size):
    return np.packbits(np.insert(rng.random((len(line), 8 * size - 1)) < 0.5, 5, line, axis=1)).tobytes()


@pytest.mark.parametrize("rows", [1000, 1003])
@pytest.mark.parametrize(
    "message",
    [
        lambda rng, line: as_lines(rng, line, 300, 2) + rng.bytes(77),
        lambda rng, line: rng.bytes(77) + as_lines(rng, line, 3, 2),
        lambda rng, line: as_records(rng, line, 3),
        lambda rng, line: rng.bytes(8 * 4096) + as_records(rng, line, 8),
    ],
    ids=["from the front", "from the back", "records", "words"],
)
def test_a_telling_line_is_found_wherever_a_message_has_it(rows, message):
    rng = np.random.default_rng(5)
    secret, masked = rng.random((2, rows)) < 0.5
    telling, view = secret ^ (rng.random(rows) < 0.3), view_on(secret)
    view.search_message(message(rng, masked))
    assert not view.clues()
    view.search_message(message(rng, telling))
    assert [clue.tolist() for clue in view.clues()] == [(telling ^ telling[0]).tolist()]


def test_opened_values_are_kept_if_they_are_by_row_and_for_this_party():
    view, values = view_on(np.arange(6) > 2), np.arange(12).reshape(6, 2) ** 2
    for purpose, opened in ("gradients", values), ("metric", values[0]), ("split", None):
        view.hear(Opening(purpose, 0, np.shape(opened), opened))
    assert view.opened == {"gradients": 12, "metric": 2}
    np.testing.assert_allclose(view.opened_by_row, zscore(values).T, rtol=1e-6)


def test_paths_narrow_the_bins_and_shapes_give_even_odds_at_anothers_split():
    owners = make_parties(np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]] * 10), cuts=(1,))
    for depth, owner in enumerate(owners):
        owner.record(0, depth, [Split(0, (0,))])
    trees = [Shape(np.array([0, 1, -1, -1, -1]), np.array([0, 0, -1, -1, -1]))]
    paths = true_paths(trees, owners)
    assert paths.leaves[0, :4].tolist() == [3, 4, 2, 2]
    assert paths.possible[1][0][:4, :2].tolist() == [[True, False], [False, True], [True, True], [True, True]]
    assert [each[:4].tolist() for each in nodes_met(trees, owners[0])] == [[0] * 4, [1, 1, -1, -1]]
    assert not np.any(nodes_met(trees, owners[1]))
    assert smaller_sides_met(trees, owners[1])[:4].tolist() == [-1, 1, -1, 1]


def test_leaf_purity_is_the_mean_fraction_of_each_leafs_commonest_class():
    rng = np.random.default_rng(4)
    leaves, classes = rng.integers(3, 9, (4, 300), np.int32), rng.integers(0, 3, 300).astype(float)
    expected = [pd.crosstab(tree, classes).max(axis=1).sum() / 300 for tree in leaves]
    assert leaf_purity(leaves, classes) == pytest.approx(expected)
