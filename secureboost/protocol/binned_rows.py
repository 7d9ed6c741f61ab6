"""A table's aligned rows as bins: the same step at every party."""

from collections.abc import Sequence

from secureboost.arrays import Int64s, UInt16s
from secureboost.boosting.binning import apply_bins, fit_bins
from secureboost.boosting.lookup import LookupTable
from secureboost.data import Table


def fit_rows(table: Table, rows: Int64s, columns: Sequence[str], max_bin: int) -> tuple[LookupTable, UInt16s]:
    """Cut the columns at quantiles of these rows. The lookup table has no records yet."""
    values = table.features(columns, rows)
    lookup = LookupTable(fit_bins(columns, values, max_bin))
    return lookup, apply_bins(lookup.features, values, len(rows))


def bin_rows(table: Table, rows: Int64s, lookup: LookupTable) -> UInt16s:
    """Bin rows as the model's training rows were."""
    text = {feature.name: feature.read_as_text for feature in lookup.features}
    return apply_bins(lookup.features, table.features(list(text), rows, text), len(rows))
