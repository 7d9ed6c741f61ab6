"""The active party's training data: which columns play which part, and which rows are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from secureboost.active.labels import Labels, check_event, labels_as_trained, read_labels
from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.grower import FRACTION_BITS
from secureboost.boosting.targets import Targets
from secureboost.data import Table, read_table, stack_tables
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, TrainingOptions

# Gradients are rounded to a fraction of the largest. This leaves the lightest rows ten bits.
_WIDEST_WEIGHT_RATIO = 2.0 ** (FRACTION_BITS - 10)


@dataclass(frozen=True)
class Examples:
    """Arrays have an entry for each row of the table. `reserved` are the columns that they came from."""

    table: Table
    labels: Labels
    weights: Float64s | None = None
    base_margin: Float64s | None = None
    validation: Bools | None = None
    reserved: Sequence[str] = field(default=())
    base_margin_columns: Sequence[str] = field(default=())

    def __post_init__(self) -> None:
        if self.weights is None:
            return
        weights = np.where(np.isnan(self.labels.values), 0, self.weights)
        row, counted = int(weights.argmax()), weights[weights > 0]
        lost = counted[counted * _WIDEST_WEIGHT_RATIO < weights[row]]
        # Together they matter if they could fill a leaf, or are a fair part of the rest.
        if len(lost) > len(counted) / 10 and lost.sum() >= min(1, (counted.sum() - weights[row]) / 2):
            raise InputError(
                f"{self.table.where(row)}: the weight {weights[row]:g} is over a million times that of "
                f"{len(lost):,} other rows, which would count for nothing. Correct it, or cap the weights."
            )

    @property
    def labelled_rows(self) -> Int64s:
        return np.flatnonzero(~np.isnan(self.labels.values))

    def targets(self, rows: Int64s, validation_fraction: float, seed: int) -> Targets:
        labels = self.labels.values[rows]
        held_out = np.zeros(len(rows), np.bool_) if self.validation is None else self.validation[rows]
        if validation_fraction:
            ranks = self.spread_ranks(rows, seed)
            held_out = held_out | (
                np.floor((ranks + 1) * validation_fraction) > np.floor(ranks * validation_fraction)
            )
        if (validation_fraction or self.validation is not None) and not held_out.any():
            raise InputError("No validation row is among the rows that the parties have in common.")
        return Targets(labels, None if self.weights is None else self.weights[rows], ~held_out, held_out)

    def spread_ranks(self, rows: Int64s, seed: int) -> Int64s:
        """Ranks by class, then by chance: every n-th of them is a stratified sample."""
        strata = self.labels.values[rows] if self.labels.class_names else np.zeros(len(rows))
        return np.argsort(np.lexsort((np.random.default_rng(seed).random(len(rows)), strata)))

    def digests(self) -> dict[str, bytes]:
        """By what a user would call each part."""
        arrays = {
            "labels": self.labels.values,
            "weights": self.weights,
            "base margins": self.base_margin,
            "validation rows": self.validation,
        }
        digests = {
            name: b"" if array is None else hashlib.sha256(array.tobytes()).digest()
            for name, array in arrays.items()
        }
        return {"data": self.table.fingerprint(), **digests}


def read_examples(
    file: Path,
    id_columns: Sequence[str],
    label: str,
    parts: ExampleOptions,
    options: TrainingOptions,
    encoding: str,
    class_names: Sequence[str] | None = None,
) -> Examples:
    table = read_table(file, id_columns, encoding)
    return examples_of(table, label, parts, options, encoding, class_names)


def examples_of(
    table: Table,
    label: str,
    parts: ExampleOptions,
    options: TrainingOptions,
    encoding: str = "utf-8",
    class_names: Sequence[str] | None = None,
) -> Examples:
    """`class_names` are those of a model that is being continued."""
    if (parts.time_column is None) != (parts.validation_from is None):
        raise InputError("An out-of-time split needs both --time-column and --validation-from.")
    validation = None
    if parts.validation:
        first_row = table.rows
        table = stack_tables(table, read_table(Path(parts.validation), table.id_columns, encoding))
        validation = np.arange(table.rows) >= first_row
    if class_names is None:
        labels = read_labels(table, label, options.objective, options.positive_class)
    else:
        check_event(class_names, options.positive_class)
        labels = labels_as_trained(table, label, class_names)
    labelled, base_margin = ~np.isnan(labels.values), parts.base_margin or ()
    if parts.time_column and parts.validation_from:
        later = complete_numbers(table, [parts.time_column], labelled)[:, 0] >= _moment(parts.validation_from)
        validation = later if validation is None else validation | later
    return Examples(
        table,
        labels,
        complete_numbers(table, [parts.weight], labelled)[:, 0] if parts.weight else None,
        complete_numbers(table, base_margin, labelled) if base_margin else None,
        validation,
        [
            table.resolve(name)
            for name in (labels.name, parts.weight, parts.time_column, *base_margin)
            if name
        ],
        [table.resolve(name) for name in base_margin],
    )


def complete_numbers(table: Table, columns: Sequence[str], needed: Bools) -> Float64s:
    """(rows, columns), with a value in each needed row."""
    numbers = np.column_stack([table.numbers(column) for column in columns])
    for row, column in np.argwhere(np.isnan(numbers) & needed[:, None])[:1]:
        raise InputError(
            f"{table.where(row)}, column {columns[column]!r}: empty. Fill it in, or remove the row."
        )
    return numbers


def _moment(text: str) -> float:
    """On the scale that the table's columns have: dates are days since 1970."""
    try:
        return (date.fromisoformat(text) - date(1970, 1, 1)).days if "-" in text[1:] else float(text)
    except ValueError:
        raise InputError(
            f"--validation-from must be a date such as 2025-07-01 or a number, not {text!r}."
        ) from None
