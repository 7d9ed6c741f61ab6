"""Telling broken input from ordinary drift, by the training rows that each bin holds."""

from typing import NamedTuple

import numpy as np

from secureboost.arrays import UInt16s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.lookup import LookupTable

# Fewer rows may well be alike, and a verdict on them would say more about those people than about the table.
MIN_BATCH_ROWS = 50
# Chance alone gives a fall of this many standard errors once in three million times.
_STANDARD_ERRORS = 5


class Rate(NamedTuple):
    """`some` of `rows` have a value, or match."""

    some: int
    rows: int

    @property
    def fraction(self) -> float:
        return self.some / max(self.rows, 1)


def has_fallen(then: Rate, now: Rate) -> bool:
    """By more than chance explains: the z-test of two proportions."""
    if now.rows < MIN_BATCH_ROWS or not then.rows:
        return False
    both = Rate(then.some + now.some, then.rows + now.rows).fraction
    error = float(np.sqrt(both * (1 - both) * (1 / then.rows + 1 / now.rows)))
    return then.fraction - now.fraction > _STANDARD_ERRORS * error


def has_vanished(then: Rate, now: Rate) -> bool:
    """To less than a tenth."""
    return has_fallen(then, now) and now.fraction < then.fraction / 10


def is_broken(then: Rate, now: Rate) -> bool:
    # A sparse column's rate can halve by ordinary drift, so the loss must also touch many of the rows.
    gross = now.fraction < min(0.6 * then.fraction, then.fraction - 0.25)
    return has_vanished(then, now) or (gross and has_fallen(then, now))


class Break(NamedTuple):
    """A column that has lost its values. Only its owner may see this."""

    column: str
    fault: str
    then: float
    now: float

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} is {self.fault} in {self.now:.0%} of the rows, "
            f"against {self.then:.0%} in training."
        )


def column_break(feature: FeatureBins, binned_row: UInt16s) -> Break | None:
    counts = feature.counts, np.bincount(binned_row, minlength=feature.bins).tolist()
    # The last bin holds missing values. Unseen categories join the pool before it, or else that bin too.
    faults = {} if feature.categorical and not feature.pooled else {"empty": feature.bins - 1}
    if feature.categorical:
        faults["empty or of an unknown category"] = len(feature.categories)
    for fault, usable_bins in faults.items():
        then, now = (Rate(sum(each[:usable_bins]), sum(each)) for each in counts)
        if is_broken(then, now):
            return Break(feature.name, fault, 1 - then.fraction, 1 - now.fraction)
    return None


def find_breaks(lookup: LookupTable, binned: UInt16s) -> list[Break]:
    """`binned` is (features, rows). A column that no split uses cannot change a score, so it may break."""
    used = sorted({record.split.feature for record in lookup.records})
    return [found for at in used if (found := column_break(lookup.features[at], binned[at]))]
