"""Breaks are found, and ordinary drift raises no alarm."""

import numpy as np
import pandas as pd
import pytest

from secureboost.boosting.baseline import column_break
from secureboost.boosting.binning import apply_bins, fit_bins
from secureboost.columns import TextColumn

NAN = np.nan


def as_column(values):
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(np.float32)
    codes, names = pd.factorize(values)
    return TextColumn(codes.astype(np.int32), tuple(names))


def alarms(training, batches):
    features = fit_bins(list(training), [as_column(training[name]) for name in training], 32)
    return {
        feature.name
        for batch in batches
        for feature in features
        if column_break(feature, apply_bins([feature], [as_column(batch[feature.name])], len(batch))[0])
    }


@pytest.mark.parametrize(
    ("then", "now", "broken"),
    [
        ([1.0] * 500, [NAN] * 50, True),
        ([1.0] * 500, [NAN] * 49, False),
        ([1.0] * 500, [1.0, NAN] * 100, True),
        ([1.0] * 500, [1.0, 1.0, 1.0, NAN] * 100, False),
        ([1.0] * 500, [1e6] * 100, False),
        ([1.0, *[NAN] * 9] * 500, [NAN] * 1000, True),
        ([1.0, *[NAN] * 9] * 500, [NAN] * 60, False),
        ([1.0, *[NAN] * 9] * 500, [1.0, *[NAN] * 29] * 500, False),
        (["a", "b"] * 200, ["A", "B"] * 50, True),
        (["a", "b"] * 200 + list("cdefghijklmn"), ["A", "B"] * 50, True),
        ([f"v{n}" for n in range(400)], [f"w{n}" for n in range(100)], False),
        ([f"v{n}" for n in range(400)], [None] * 100, True),
    ],
)
def test_what_counts_as_a_break(then, now, broken):
    assert bool(alarms(pd.DataFrame({"x": then}), [pd.DataFrame({"x": now})])) == broken


@pytest.mark.parametrize(
    ("file", "time"), [("adult.csv", "age"), ("credit1.csv", "age"), ("credit2.csv", "LIMIT_BAL")]
)
def test_no_false_alarm_on_public_data(public_data, file, time):
    table = pd.read_csv(public_data / file, na_values="?", nrows=30_000)
    for ordered in table, table.sort_values(time, kind="stable"), table.sample(frac=1, random_state=0):
        training, later = ordered[:20_000], ordered[20_000:]
        small = [later[start : start + size] for start in range(0, 8000, 1000) for size in (5, 50, 500)]
        assert not alarms(training, [later, *small])
    name = table.columns[3]
    assert alarms(training, [later.assign(**{name: NAN})]) == {name}


@pytest.mark.parametrize("max_bin", [2, 32, 1024])
def test_bins_have_their_least_size(max_bin):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"tail": random.zipf(1.7, 900), "smooth": random.normal(size=900)})
    table["text"] = "v" + table["tail"].astype(str)
    columns = [as_column(table[name]) for name in table]
    features = fit_bins(list(table), columns, max_bin, min_rows=25)
    for feature, binned in zip(features, apply_bins(features, columns, 900), strict=True):
        assert np.bincount(binned).tolist() == list(feature.counts[:-1])
        assert min(feature.counts[:-1]) >= 25 and feature.bins > 2
