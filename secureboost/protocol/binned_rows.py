"""A table's aligned rows as bins: the same step at every party."""

from collections.abc import Sequence

import numpy as np

from secureboost import limits
from secureboost.arrays import Int64s, UInt16s
from secureboost.boosting.additive import MIN_BIN_ROWS, fold_rare_missing, with_pool
from secureboost.boosting.binning import apply_bins, fit_bins
from secureboost.boosting.lookup import LookupTable
from secureboost.data import Table


def fit_rows(
    table: Table, rows: Int64s, columns: Sequence[str], max_bin: int, min_rows: int = 1
) -> tuple[LookupTable, UInt16s]:
    """Cut the columns at quantiles of these rows. The lookup table has no records yet."""
    values = table.features(columns, rows)
    lookup = LookupTable(fit_bins(columns, values, max_bin, min_rows))
    return lookup, apply_bins(lookup.features, values, len(rows))


def bin_training_rows(
    table: Table,
    rows: Int64s,
    columns: Sequence[str],
    earlier: LookupTable | None,
    max_bin: int,
    additive: bool,
    screening: bool,
) -> tuple[LookupTable, UInt16s]:
    """A run that goes on from an `earlier` lookup table keeps its bins."""
    if earlier is not None:
        lookup, binned = earlier, bin_rows(table, rows, earlier)
    elif screening:
        lookup, binned = fit_rows(table, rows, columns, max_bin, limits.MIN_SCREENED_ROWS)
        # What is still small is the bin for missing values, or the only other one.
        for feature, binned_row in zip(lookup.features, binned, strict=True):
            counts = np.array(feature.counts)
            binned_row[counts[binned_row] < limits.MIN_SCREENED_ROWS] = counts.argmax()
    elif additive:
        fitted, _ = fit_rows(table, rows, columns, max_bin, MIN_BIN_ROWS)
        lookup = LookupTable([with_pool(feature, max_bin) for feature in fitted.features])
        binned = bin_rows(table, rows, lookup)
    else:
        lookup, binned = fit_rows(table, rows, columns, max_bin)
    if additive:
        fold_rare_missing(lookup.features, binned)
    return lookup, binned


def bin_rows(table: Table, rows: Int64s, lookup: LookupTable) -> UInt16s:
    """Bin rows as the model's training rows were."""
    text = {feature.name: feature.read_as_text for feature in lookup.features}
    return apply_bins(lookup.features, table.features(list(text), rows, text), len(rows))
