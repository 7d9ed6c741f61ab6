import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from secureboost.boosting.binning import MIN_CATEGORY_ROWS, FeatureBins, apply_bins, fit_bins, stability_index
from secureboost.columns import TextColumn
from secureboost.errors import InputError


def fit(column, max_bin=32):
    return fit_bins(["x"], [column], max_bin)[0]


def bins_of(feature, column):
    return apply_bins([feature], [column], len(getattr(column, "codes", column)))[0]


def text(words):
    names = tuple(sorted(set(words) - {None}))
    return TextColumn(
        np.array([-1 if word is None else names.index(word) for word in words], np.int32), names
    )


@given(st.lists(st.floats(width=32) | st.sampled_from([0.0, 1.0]), max_size=200), st.integers(2, 40))
def test_numbers_fall_between_their_edges(values, max_bin):
    column = np.array(values, np.float32)
    feature = fit(column, max_bin)
    binned = bins_of(feature, column)
    expected = np.where(np.isnan(column), feature.bins - 1, np.searchsorted(feature.edges, column, "right"))
    assert np.array_equal(binned, expected)
    assert tuple(np.bincount(binned, minlength=feature.bins)) == feature.counts
    assert 2 <= feature.bins <= max_bin + 1
    adapter = TypeAdapter(FeatureBins)
    assert adapter.validate_json(adapter.dump_json(feature)) == feature


def test_few_values_get_a_bin_each_and_many_get_equal_fractions():
    assert fit(np.float32([5] * 90 + [1, 2, 3]), 4).counts == (1, 1, 1, 90, 0)
    assert fit(np.arange(3200, dtype=np.float32)).counts == (100,) * 32 + (0,)


@pytest.mark.parametrize("common", [-1, 50.5, 1000])
def test_one_very_common_value_leaves_bins_for_the_others(common):
    assert fit(np.float32([common] * 100_000 + list(range(100)))).bins >= 32


@given(st.integers(1, 40), st.integers(0, 40), st.integers(3, 40))
def test_a_very_common_value_has_a_bin_to_itself(below, above, max_bin):
    feature = fit(np.float32([*range(-below, 0), *[0] * 1500, *[1] * above, *range(2, 1400)]), max_bin)
    assert feature.counts[bins_of(feature, np.float32([0]))[0]] == 1500


def test_bins_are_described():
    numbers, words = fit(np.float32([0, 0.1, 2])), fit(text(["a"] * 20 + list("bcdefghijk")))
    assert [numbers.describe(bin) for bin in range(4)] == ["< 0.1", "[0.1, 2)", ">= 2", "missing"]
    assert [words.describe(bin) for bin in range(3)] == ["a", "other", "missing"]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=40), st.integers(2, 12))
def test_categories_are_pooled_into_few_groups_of_a_least_size(sizes, max_bin):
    column = text([str(kind) for kind, size in enumerate(sizes) for _ in range(size)] + [None])
    feature = fit(column, max_bin)
    assert tuple(np.bincount(bins_of(feature, column))) == feature.counts
    assert feature.categorical and feature.bins <= max_bin + 1
    assert min(feature.counts[:-1]) >= min(MIN_CATEGORY_ROWS, sum(sizes))


def test_the_bins_do_not_depend_on_the_names_of_categories():
    kinds = np.random.default_rng(0).permutation(np.arange(200) % 10)
    forwards, backwards = (text([names[kind] for kind in kinds]) for names in ("abcdefghij", "jihgfedcba"))
    assert not np.array_equal(forwards.codes, backwards.codes)
    assert np.array_equal(bins_of(fit(forwards), forwards), bins_of(fit(backwards), backwards))


def test_unseen_text_joins_the_pool_or_else_is_missing():
    common = ["a"] * 20 + ["b"] * 15
    later = text(["b", "new", None])
    assert bins_of(fit(text(common)), later).tolist() == [1, 2, 2]
    assert bins_of(fit(text(common + list("cdefghijkl"))), later).tolist() == [1, 2, 3]


def test_a_column_that_changed_its_kind_is_refused_unless_it_is_empty():
    numbers, words = fit(np.float32([1, 2])), fit(text(["a"] * 10))
    assert bins_of(numbers, text([None])).tolist() == [2]
    assert bins_of(words, np.float32([np.nan])).tolist() == [1]
    with pytest.raises(InputError, match="'x' held numbers in training and holds text"):
        bins_of(numbers, text(["a"]))


def test_no_features():
    assert apply_bins(fit_bins([], [], 32), [], 7).shape == (0, 7)


def test_stability_index():
    feature = fit(np.float32([0, 1] * 50))
    assert stability_index(feature, np.uint16([0, 1])) == 0
    assert stability_index(feature, np.uint16([0, 1, 1, 1])) == pytest.approx(
        0.25 * np.log(2) + 0.25 * np.log(1.5)
    )
