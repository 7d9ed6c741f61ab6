"""What Python callers pass in, as the tables, classes and examples that the active party works on."""

import inspect
import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from secureboost.active.examples import Examples
from secureboost.active.labels import Labels
from secureboost.active.observer import Observer
from secureboost.arrays import Float64s
from secureboost.boosting.objectives import output_count
from secureboost.data import Table, frame_table, read_table, stack_tables
from secureboost.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def distinct_classes(y: Any) -> tuple[NDArray[Any], NDArray[np.intp]]:
    try:
        labels = column_or_1d(y)
        if labels.dtype == object and not any(isinstance(value, str) for value in labels):
            # scikit-learn takes objects for classes only if they are text.
            labels = np.array([float(one) if isinstance(one, Decimal) else one for one in labels])
        check_classification_targets(labels)
        return np.unique(labels, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must name a class for every row, all as text or all as numbers: {error}"
        ) from None


def name_of(value: Any) -> str:
    """As a file would spell the class."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value).strip()


def values_of(names: Sequence[str]) -> NDArray[Any]:
    """Classes as a frame would hold them: whole numbers or booleans if they all are, else text."""
    with suppress(ValueError):
        values = [json.loads(name.casefold()) for name in names]
        spelled = [name_of(value).casefold() for value in values] == [name.casefold() for name in names]
        if spelled and {type(value) for value in values} in ({int}, {bool}):
            return np.array(values)
    return np.array(names)


def codes_of(classes: NDArray[Any], class_names: Sequence[str]) -> list[int]:
    known = {name.casefold(): code for code, name in enumerate(class_names)}
    for value in classes:
        if name_of(value).casefold() not in known:
            raise InputError(f"y has the class {name_of(value)!r}, and the model has {list(class_names)}.")
    return [known[name_of(value).casefold()] for value in classes]


class WarningObserver(Observer):
    """Messages become warnings at the caller's line, and each round a line of the `secureboost` logger."""

    def say(self, message: str) -> None:
        own_frames = takewhile(lambda frame: Path(frame.filename).is_relative_to(_PACKAGE), inspect.stack(0))
        warnings.warn(message, stacklevel=len(list(own_frames)) + 1)

    def objective_chosen(self, objective: str, source: str) -> None:
        logging.getLogger("secureboost").info("objective %s, from the %s", objective, source)

    def mode_chosen(self, mode: str) -> None:
        logging.getLogger("secureboost").info("mode %s", mode)

    def unfinished(self, name: str) -> None:
        """Each fit has a fresh name, so none can be resumed."""

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        logging.getLogger("secureboost").info("round %d/%d %s", done, total, metrics)


def as_table(data: Any, id_columns: Sequence[str], name: str) -> Table:
    """A frame, or the path of a file."""
    if isinstance(data, str | PathLike):
        return read_table(Path(data), id_columns, "utf-8")
    return frame_table(data, id_columns, name)


def row_numbers(values: Any, table: Table, name: str, width: int = 1) -> Float64s:
    """Return (rows, width). Values go with the table's rows by position, as in scikit-learn."""
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers only.") from None
    if numbers.shape[:1] != (table.rows,) or numbers.size != table.rows * width:
        raise InputError(
            f"{name} has shape {numbers.shape}, and needs {width} value(s) for each of the {table.rows:,} "
            f"rows of {table.name}."
        )
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has a missing or infinite value. Fill it in, or remove the row.")
    return numbers.reshape(table.rows, width)


class Part(NamedTuple):
    """The training rows, or the validation rows."""

    table: Table
    y: Any
    weights: Any
    base_margin: Any


def stacked_examples(parts: Sequence[Part], class_names: list[str]) -> Examples:
    first, *others = parts
    if len(others) > 1:
        raise InputError("eval_set may hold one pair besides (X, y). Score more with evaluate().")
    if len({part.base_margin is None for part in parts}) > 1:
        raise InputError("With an eval_set, give both base_margin and base_margin_eval_set, or neither.")
    table = stack_tables(first.table, others[0].table) if others else first.table
    values = np.concatenate([label_values(part.y, part.table, class_names) for part in parts])
    name = getattr(first.y, "name", None)
    labels = Labels("y" if name in (None, "") else str(name), values, class_names)
    if reserved := [labels.name] if name is not None and labels.name in table.columns else []:
        WarningObserver().say(
            f"X's column {labels.name!r} has the label's name, and is not used as a feature."
        )
    weights, margins, outputs = None, None, output_count(len(class_names))
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([row_weights(part.weights, part.table) for part in parts])
    if first.base_margin is not None:
        margins = np.concatenate(
            [row_numbers(part.base_margin, part.table, "base_margin", outputs) for part in parts]
        )
    validation = np.arange(table.rows) >= first.table.rows if others else None
    return Examples(table, labels, weights, margins, validation, reserved)


def label_values(y: Any, table: Table, class_names: Sequence[str]) -> Float64s:
    if class_names:
        classes, class_of = distinct_classes(y)
        y = np.array(codes_of(classes, class_names))[class_of]
    return row_numbers(y, table, "y")[:, 0]


def row_weights(weights: Any, table: Table) -> Float64s:
    return np.ones(table.rows) if weights is None else row_numbers(weights, table, "sample_weight")[:, 0]
