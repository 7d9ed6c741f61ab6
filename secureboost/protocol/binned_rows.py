"""A table's aligned rows as bins: the same step at every party."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from secureboost import limits
from secureboost.arrays import Int64s, UInt16s
from secureboost.boosting.additive import MIN_BIN_ROWS, fold_rare_missing, with_pool
from secureboost.boosting.binning import FeatureBins, apply_bins, fit_bins
from secureboost.boosting.lookup import LookupTable
from secureboost.columns import Column, Schema, TextColumn
from secureboost.data import Table, value_columns
from secureboost.errors import InputError
from secureboost.protocol.spellings import as_trained, settle_categories

_LEAST_COUNTED_ROWS = 20
# What pandas and R call a column that had no name.
_NAMELESS = re.compile(r"Unnamed: \d+(_level_\d+)?(\.\d+)*|\.\.\.\d+")
# Names that exports give to row numbers, but that a feature may have too.
_COUNTER = re.compile(
    r"X(\.?1)?|V1|(?i:index|idx|level_0|_c0|(column|field) ?1|unnamed.*|#|id|_n_?|rn|obs|seq|row\W?names?"
    r"|(row|line|record|serial|s[lr]?)?[\W_]*(no|nr|num|number)\.?|(row|line)[\W_]*(id|index|nr)?)"
)


def default_features(table: Table, columns: Iterable[str]) -> list[str]:
    """Those columns, without row numbers: in a file sorted by its label, they give the label away."""
    return [name for name in columns if not _NAMELESS.fullmatch(name) and not _counts_rows(table, name)]


def _counts_rows(table: Table, name: str) -> bool:
    if _COUNTER.fullmatch(name):
        with suppress(InputError):
            values = table.numbers(name)
            # A number may come twice, since validation rows count from the start again.
            counts = np.unique(values, return_counts=True)[1]
            return not (values % 1).any() and counts.max() <= 2 and len(counts) >= _LEAST_COUNTED_ROWS
    return False


def fit_rows(
    table: Table, rows: Int64s, columns: Sequence[str], max_bin: int, min_rows: int = 1
) -> tuple[LookupTable, UInt16s]:
    """Settle the columns' schemas, and cut them at quantiles of these rows. There are no records yet."""
    values, schemas = [], []
    for column, schema in table.read([(name, Schema()) for name in columns], rows):
        if isinstance(column, TextColumn):
            column, schema = settle_categories(column)
        values.append(column)
        schemas.append(schema)
    bins = zip(fit_bins(columns, values, max_bin, min_rows), schemas, strict=True)
    lookup = LookupTable([replace(feature, schema=schema) for feature, schema in bins])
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
    read = table.read([(feature.name, feature.reading) for feature in lookup.features], rows)
    return _binned(lookup.features, [column for column, _ in read], len(rows), table.name)


def bin_record(record: Mapping[str, object], lookup: LookupTable) -> UInt16s:
    """The bins, (features,), that an online request's values would have in a file."""
    columns = value_columns(record, {feature.name: feature.reading for feature in lookup.features})
    return _binned(lookup.features, columns, 1, "The request")[:, 0]


def _binned(features: Sequence[FeatureBins], columns: Sequence[Column], rows: int, place: str) -> UInt16s:
    spelled = [
        as_trained(column, feature, place) if isinstance(column, TextColumn) else column
        for feature, column in zip(features, columns, strict=True)
    ]
    return apply_bins(features, spelled, rows)


def read_by_any(table: Table, name: str, rows: Int64s, trained: Iterable[FeatureBins]) -> Column:
    """The column as training reads it, or else by the schema of one of those features."""
    try:
        return table.features([name], rows)[0]
    except InputError:
        for feature in trained:
            if feature.name == name and any(feature.counts[:-1]):
                with suppress(InputError):
                    return table.read([(name, feature.reading)], rows)[0][0]
        raise


def unreadable(
    table: Table, columns: Iterable[str], trained: Callable[[], Iterable[FeatureBins]]
) -> dict[str, InputError]:
    """The columns that `read_by_any` cannot read, each with its fault."""
    faults = {}
    for name in columns:
        try:
            read_by_any(table, name, np.empty(0, np.int64), trained())
        except InputError as error:
            faults[name] = error
    return faults
