"""The JSON values of an online request, as the columns that the same values in a file would give."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from secureboost.arrays import Float64s
from secureboost.columns import Column, TextColumn
from secureboost.data import arrow, cells
from secureboost.data.categories import feature_name, text_column
from secureboost.data.names import resolve
from secureboost.data.reading import NumberReader, as_feature
from secureboost.errors import InputError


def value_columns(records: Sequence[Mapping[str, object]], text: Mapping[str, bool]) -> list[Column]:
    """One column for each name in `text`, in its order. Other keys are ignored; null is missing."""
    return [
        _text(_values(records, name)) if is_text else as_feature(_numbers(_values(records, name), name))
        for name, is_text in text.items()
    ]


def value_numbers(records: Sequence[Mapping[str, object]], names: Sequence[str]) -> Float64s:
    """(names, records), at full precision."""
    return np.array([_numbers(_values(records, name), name) for name in names], np.float64)


def _values(records: Sequence[Mapping[str, object]], name: str) -> list[object]:
    values = []
    for row, record in enumerate(records):
        value = record[name if name in record else resolve(name, list(record), f"Record {row + 1}")]
        if isinstance(value, (list, dict)):
            raise InputError(f"{_where(row, name)}: send a number, a string or null, not a list or object.")
        values.append(value)
    return values


def _where(row: int, name: str) -> str:
    return f"Record {row + 1}, column {cells.shown(name)}"


def _text(values: list[object]) -> TextColumn:
    names = [feature_name(cells.cell_text(value)) for value in values]
    return text_column(np.arange(len(names), dtype=np.int32), names)


def _numbers(values: list[object], name: str) -> Float64s:
    numbers = []
    for value in values:
        number = value if type(value) is float else _evident_number(cells.cell_text(value))
        if number is None:
            reader = NumberReader()
            readings = reader.read(arrow.from_strings(map(cells.cell_text, values)), 0)
            notation = reader.notation(lambda row: _where(row, name))
            return reader.marked(readings[notation], notation)
        numbers.append(number)
    return np.array(numbers)


def _evident_number(text: str) -> float | None:
    """The number of a cell that means the same whatever the rest of its column holds."""
    if cells.PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if cells.is_missing_number(text):
        return math.nan
    return cells.boolean(text)
