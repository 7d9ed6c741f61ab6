"""Cutting a party's own columns into bins. Training and prediction both see only the bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from secureboost import limits
from secureboost.arrays import Float32s, Int64s, UInt16s
from secureboost.columns import Column, Dates, Schema, TextColumn
from secureboost.compiled import compiled
from secureboost.errors import InputError

# A bin of very few rows would let a split, or a sum, single those rows out.
MIN_CATEGORY_ROWS = 10
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_MINUTES_A_DAY = 24 * 60


@dataclass(frozen=True)
class FeatureBins:
    """How one column is cut, with the training rows in each bin. The last bin is for missing values.

    Numbers: bin i holds `edges[i-1] <= value < edges[i]`, compared in float32.
    Text: bin i holds `categories[i]`. If `pooled`, the next bin holds all other text; if not, other text
    counts as missing.
    Format version 1 stored no `schema`.
    """

    name: str
    counts: tuple[int, ...]
    edges: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    pooled: bool = False
    dates: bool = False
    schema: Schema | None = None

    def __post_init__(self) -> None:
        value_bins = len(self.categories) + self.pooled if self.categorical else len(self.edges) + 1
        if self.bins != value_bins + 1 or value_bins > limits.MAX_BINS or (self.categorical and self.edges):
            raise ValueError("a feature's counts do not fit its edges or categories")
        if not all(0 <= count <= limits.MAX_ROWS for count in self.counts):
            raise ValueError("a feature's counts are out of range")
        if not all(abs(edge) <= LARGEST_FLOAT32 for edge in self.edges):
            raise ValueError("a feature's edges must be finite")
        if np.any(self._edges[1:] <= self._edges[:-1]) or len(self._bin_of) != len(self.categories):
            raise ValueError("a feature's edges must ascend, and its categories differ")

    @property
    def bins(self) -> int:
        return len(self.counts)

    @property
    def categorical(self) -> bool:
        return self.pooled or bool(self.categories)

    @cached_property
    def reading(self) -> Schema:
        """The schema to score by. Without a stored one, it is what the bins show."""
        # A column that was empty in training has no kind, and any cell can be read as text.
        if self.categorical or not any(self.counts[:-1]):
            return Schema("text")
        if self.schema or self.dates:
            return self.schema or Schema("dates", unit="")
        sizes = np.abs(self._edges)
        large = bool(len(sizes) and sizes.max() >= 1000 and (sizes.min() >= 1000 or not (sizes % 1).any()))
        return Schema("numbers", unit="", large=large)

    @cached_property
    def _edges(self) -> Float32s:
        return np.array(self.edges, np.float32)

    @cached_property
    def _bin_of(self) -> dict[str, int]:
        return {category: position for position, category in enumerate(self.categories)}

    def describe(self, bin: int) -> str:
        if bin == self.bins - 1:
            return "missing"
        if self.categorical:
            return self.categories[bin] if bin < len(self.categories) else "other"
        if not self.edges:
            return "any value"
        if bin == 0:
            return f"< {self.edge_text(0)}"
        if bin == len(self.edges):
            return f">= {self.edge_text(-1)}"
        return f"[{self.edge_text(bin - 1)}, {self.edge_text(bin)})"

    def edge_text(self, edge: int) -> str:
        if self.dates:
            minutes = np.datetime64(round(self.edges[edge] * _MINUTES_A_DAY), "m")
            return str(minutes).removesuffix("T00:00")
        # The fewest digits that name this float32.
        return f"{float(str(self._edges[edge])):.10g}"

    def assign(self, column: Column, binned: UInt16s) -> None:
        """Write each row's bin into `binned`."""
        then = "text" if self.categorical else "dates" if self.dates else "numbers"
        if then != _kind(column):
            self._refuse_unless_empty(column, then)
            binned[:] = self.bins - 1
        elif isinstance(column, TextColumn):
            # The bin after the named ones is the pool if there is one, and otherwise the missing bin.
            bins = [self._bin_of.get(name, len(self.categories)) for name in column.names]
            binned[:] = np.array([*bins, self.bins - 1], np.uint16)[column.codes]
        else:
            # The copy gives the kernel one array type, whatever the reader made.
            _count_edges_reached(self._edges, np.array(column, np.float32), binned)

    def _refuse_unless_empty(self, column: Column, then: str) -> None:
        absent = column.codes < 0 if isinstance(column, TextColumn) else np.isnan(column)
        if not absent.all() and any(self.counts[:-1]):
            raise InputError(
                f"Column {self.name!r} held {then} in training and holds {_kind(column)} now. "
                "Write it as in training, or retrain."
            )


def _kind(column: Column) -> str:
    return "text" if isinstance(column, TextColumn) else "dates" if isinstance(column, Dates) else "numbers"


@compiled
def _count_edges_reached(edges: Float32s, values: Float32s, binned: UInt16s) -> None:
    for row in range(len(binned)):
        reached = 0
        for position in range(len(edges)):  # Vectorised, this beats a binary search's missed branches.
            reached += edges[position] <= values[row]
        binned[row] = len(edges) + 1 if np.isnan(values[row]) else reached


def fit_bins(
    names: Sequence[str], columns: Sequence[Column], max_bin: int, min_rows: int = 1
) -> list[FeatureBins]:
    """A bin of values has at least `min_rows` rows, unless it is the column's only one."""
    return [
        _fit_text(name, column, max_bin, max(min_rows, MIN_CATEGORY_ROWS))
        if isinstance(column, TextColumn)
        else _fit_numbers(name, column, max_bin, min_rows)
        for name, column in zip(names, columns, strict=True)
    ]


def apply_bins(features: Sequence[FeatureBins], columns: Sequence[Column], rows: int) -> UInt16s:
    """Return (features, rows)."""
    binned = np.empty((len(features), rows), np.uint16)
    for feature, column, feature_bins in zip(features, columns, binned, strict=True):
        if len(column.codes if isinstance(column, TextColumn) else column) != rows:
            raise InputError(f"Column {feature.name!r} does not have {rows} rows.")
        feature.assign(column, feature_bins)
    return binned


def _fit_numbers(name: str, column: Float32s, max_bin: int, min_rows: int) -> FeatureBins:
    present = np.clip(column[~np.isnan(column)], -LARGEST_FLOAT32, LARGEST_FLOAT32).astype(np.float32)
    values, counts = np.unique(present, return_counts=True)
    firsts = np.arange(1, len(values)) if len(values) <= max_bin else _bin_starts(counts, max_bin)
    firsts = _merge_small_bins(firsts, counts, min_rows)
    rows_before = np.concatenate([[0], np.cumsum(counts)])[[0, *firsts, len(values)]]
    bin_counts = (*np.diff(rows_before).tolist(), len(column) - len(present))
    return FeatureBins(
        name, bin_counts, edges=tuple(values[firsts].tolist()), dates=isinstance(column, Dates)
    )


def _merge_small_bins(firsts: Int64s, counts: Int64s, min_rows: int) -> Int64s:
    """Keep the starts that leave enough rows since the last one kept, and enough above."""
    kept, cut, total = [], 0, counts.sum()
    for first, below in zip(firsts, np.cumsum(counts)[firsts - 1], strict=True):
        if min(below - cut, total - below) >= min_rows:
            kept.append(first)
            cut = below
    return np.array(kept, np.int64)


def _bin_starts(counts: Int64s, max_bin: int) -> Int64s:
    """Return the distinct values, by rank, that begin a bin other than the first.

    A value with more than a bin's fraction of the rows has a bin to itself, or it would drown its neighbours.
    """
    common = np.flatnonzero(counts * max_bin > counts.sum())
    common = common[np.argsort(-counts[common], kind="stable")][: (max_bin - 1) // 2]
    around = np.setdiff1d([common, common + 1], [0, len(counts)])
    choices = (np.union1d(around, _quantile_starts(counts, bins)) for bins in range(max_bin, 0, -1))
    return next(starts for starts in choices if len(starts) < max_bin)


def _quantile_starts(counts: Int64s, max_bin: int) -> Int64s:
    """A value counts for one bin at most, so a column of mostly zeros keeps its other bins for the rest."""
    largest = np.sort(counts)[::-1][:max_bin]
    caps = (counts.sum() - np.cumsum(largest) + largest) / np.arange(max_bin, 0, -1)
    cap = caps[np.argmax(largest <= caps)]
    capped = np.minimum(counts, cap)
    bins = np.minimum((np.cumsum(capped) - capped / 2) // cap, max_bin - 1)
    return np.flatnonzero(np.diff(bins)) + 1


def _fit_text(name: str, column: TextColumn, max_bin: int, min_rows: int) -> FeatureBins:
    present = column.codes[column.codes >= 0]
    codes, first_rows, counts = np.unique(present, return_index=True, return_counts=True)
    # Commonest first, then by first row: the active party sees this order, so names must not shape it.
    order = np.lexsort((first_rows, -counts))
    codes, counts = codes[order], counts[order]
    named = int(np.sum(counts >= min_rows))
    pooled = not 0 < named == len(codes) <= max_bin
    if pooled:
        named = min(named, max_bin - 1)
        if named and counts[named:].sum() < min_rows:
            named -= 1
    pool = [int(counts[named:].sum())] if pooled else []
    return FeatureBins(
        name,
        (*counts[:named].tolist(), *pool, len(column.codes) - len(present)),
        categories=tuple(column.names[code] for code in codes[:named]),
        pooled=pooled,
    )


def stability_index(feature_bins: FeatureBins, binned_row: UInt16s) -> float:
    """The population stability index of one feature's bins, against its training counts."""
    counts = np.array([feature_bins.counts, np.bincount(binned_row, minlength=feature_bins.bins)])
    # The floor keeps a bin that is empty on one side from giving infinity.
    then, now = np.maximum(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), 1e-4)
    return float(np.sum((now - then) * np.log(now / then)))
