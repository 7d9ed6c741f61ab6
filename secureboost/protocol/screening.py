"""Bins for screening, whose counts people read. The owner of a column keeps each from singling anyone out."""

from collections.abc import Sequence

import numpy as np

from secureboost import limits
from secureboost.arrays import Int64s, UInt16s
from secureboost.boosting.lookup import LookupTable
from secureboost.data import Table
from secureboost.protocol.binned_rows import fit_rows

SCREENING_RUN = "screen"


def is_screening(model: str, rounds: int, max_depth: int) -> bool:
    return (model, rounds, max_depth) == (SCREENING_RUN, 1, 1)


def screening_rows(
    table: Table, rows: Int64s, columns: Sequence[str], max_bin: int
) -> tuple[LookupTable, UInt16s]:
    lookup, binned = fit_rows(table, rows, columns, max_bin, limits.MIN_SCREENED_ROWS)
    # What is still small is the bin for missing values, or the only other one.
    for feature, binned_row in zip(lookup.features, binned, strict=True):
        counts = np.array(feature.counts)
        binned_row[counts[binned_row] < limits.MIN_SCREENED_ROWS] = counts.argmax()
    return lookup, binned
