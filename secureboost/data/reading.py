"""Gathering the wanted rows of one column, batch by batch, while learning its type from all of them.

Every notation is tried until a cell rules it out. The column is read if those that remain agree on every
cell, so "01/02/2024" is read only where another row, such as "31/01/2024", shows which part is the day.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from secureboost.arrays import Float32s, Float64s, Int64s
from secureboost.columns import Dates, TextColumn
from secureboost.data import arrow, cells
from secureboost.data.arrow import Array
from secureboost.data.categories import Tally
from secureboost.data.cells import Notation, comma_number, point_number, shown
from secureboost.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)
_PROBE_ROWS = 4
Cell = tuple[int, str]
# Numbers at full precision, or text as it was written.
Values = Float64s | TextColumn
# Rows of a batch, and their places in the result.
Picks = tuple[Int64s, Int64s] | tuple[slice, slice]


def as_feature(values: Float64s) -> Float32s:
    """Trees need only order, so infinities and overflows become the largest float32 of their sign."""
    return np.minimum(np.maximum(values, -_LARGEST), _LARGEST).astype(np.float32)


class NumberReader:
    def __init__(self, decimal_mark: str = "") -> None:
        self._decimal_mark = decimal_mark
        self.notations = list(cells.NOTATIONS)
        self._stray: Cell = (-1, "")
        self._typed_dates = False
        self._disputes: dict[tuple[Notation, Notation], Cell] = {}

    def read(self, array: Array, start: int) -> dict[Notation, Float64s]:
        """The batch under each notation that has read every cell so far."""
        typed = arrow.as_numbers(array)
        if typed is not None:
            self._typed_dates |= pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)
            return dict.fromkeys(self.notations, typed)
        text = arrow.trimmed(arrow.as_text(array))
        readings = self._readings(text, start)
        self.notations = list(readings)
        for pair in combinations(readings, 2):
            one, other = (readings[notation] for notation in pair)
            if one is not other and len(rows := np.flatnonzero((one != other) & ~np.isnan(one))):
                self._disputes.setdefault(pair, (start + int(rows[0]), text[rows[0]].as_py()))
        return readings

    def _readings(self, text: Array, start: int) -> dict[Notation, Float64s]:
        data = arrow.text_buffers(text)[1].tobytes()
        readings: dict[Notation, Float64s] = {}
        for notation in self.notations:
            if notation is comma_number and point_number in readings and b"," not in data:
                if b"." not in data:
                    readings[notation] = readings[point_number]
                    continue
                # Where nothing has a decimal comma, 1.200 is what it seems.
                if self._decimal_mark != ",":
                    continue
            result = _read_batch(text, notation)
            if isinstance(result, int):
                self._stray = max(self._stray, (start + result, text[result].as_py()))
            else:
                readings[notation] = result
        return readings

    def marked(self, values: Float64s, notation: Notation) -> Float64s:
        return values.view(Dates) if self._typed_dates or notation in cells.DATE_NOTATIONS else values

    def notation(self, where: Callable[[int], str]) -> Notation:
        """The notation of the whole column."""
        if not self.notations:
            row, cell = self._stray
            raise InputError(
                f"{where(row)}: {shown(cell)} is not a number or date written like the rest of a number "
                "column. Write numbers like -1234.5, without units, and dates like 2024-01-31; leave unknown "
                "values empty. If the column holds categories, put a letter before each."
            )
        if self._decimal_mark == "." and point_number in self.notations:
            return point_number
        for pair in combinations(self.notations, 2):
            if pair in self._disputes:
                row, cell = self._disputes[pair]
                doubt = (
                    "could have a decimal mark or a thousands separator. Save numbers without thousands "
                    "separators and with a decimal point"
                    if point_number in pair
                    else "could have the day or the month first. Save dates like 2024-01-31"
                )
                raise InputError(f"{where(row)}: {shown(cell)} {doubt}.")
        return self.notations[0]


def _read_batch(text: Array, notation: Notation) -> Float64s | int:
    """The numbers, or the first row that the notation cannot read."""
    # Most notations fail at once, and Arrow's casts are slow to fail.
    for row, cell in enumerate(text[:_PROBE_ROWS].to_pylist()):
        if notation(cell) is None and not cells.is_missing_number(cell):
            return row
    offsets, data = arrow.text_buffers(text)
    if not len(data):
        return np.full(len(text), np.nan)
    usual = (data[offsets[1:] - 1] - np.uint8(ord("0")) < 10) & (offsets[1:] > offsets[:-1])
    if usual.all():
        values = _cast(text, notation)
        return _read_distinct(text, notation) if values is None else values
    others = _read_distinct(text.filter(arrow.from_numpy(~usual)), notation)
    values = None if isinstance(others, int) else _cast(text.filter(arrow.from_numpy(usual)), notation)
    if values is None:
        return _read_distinct(text, notation)
    merged = np.empty(len(text))
    merged[usual], merged[~usual] = values, others
    return merged


def _cast(text: Array, notation: Notation) -> Float64s | None:
    """Arrow's much faster reading of a notation's commonest form; None if some cell has another."""
    try:
        if notation is point_number:
            return arrow.as_numbers(text.cast(pa.float64()))
        if notation is comma_number and ord(".") not in arrow.text_buffers(text)[1]:
            return _cast(pc.replace_substring(text, ",", "."), point_number)
        if notation in cells.DATE_NOTATIONS:
            return arrow.as_numbers(text.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        pass
    return None


def _read_distinct(text: Array, notation: Notation) -> Float64s | int:
    names, codes = arrow.distinct(text)
    values = np.full(len(names), np.nan)
    for code, name in enumerate(names):
        if (value := notation(name)) is not None:
            values[code] = value
        elif not cells.is_missing_number(name):
            return int(np.argmax(codes == code))
    return values[codes]


class ColumnReader:
    """`text` fixes the type; with None it is inferred."""

    def __init__(self, count: int, text: bool | None, decimal_mark: str, where: Callable[[int], str]) -> None:
        self._count, self._text, self._where = count, text, where
        self._numbers = NumberReader(decimal_mark)
        self._number_parts: list[tuple[Int64s | slice, dict[Notation, Float64s]]] = []
        self._text_parts: list[tuple[Int64s | slice, Array]] = []
        self._tally = Tally()
        # Set when words first come after batches of numbers, whose text was not kept.
        self.must_restart = False

    def restart(self) -> None:
        self._number_parts.clear()
        self.must_restart = False

    def add(self, array: Array, start: int, picks: Picks) -> None:
        if pa.types.is_nested(array.type):
            raise InputError(
                f"{self._where(start)}: lists and records cannot be used. Flatten or drop the column."
            )
        if self._text is None and pa.types.is_dictionary(array.type) and not start:
            self._text = True
        rows, places = picks
        if not self._text and self._numbers.notations:
            readings = self._numbers.read(array, start)
            # Notations that agree share one array.
            picked = {id(values): values[rows] for values in readings.values()}
            self._number_parts.append((places, {key: picked[id(values)] for key, values in readings.items()}))
            if readings:
                return
            if self._text is False:
                self._numbers.notation(self._where)
            self.must_restart = start > 0
        if not self.must_restart:
            text = arrow.as_text(array)
            if self._text is None:
                self._tally.add(text)
            kept = text if isinstance(rows, slice) else arrow.take(text, rows)
            self._text_parts.append((places, kept.dictionary_encode()))

    def finish(self) -> Values:
        if self._text or (not self._numbers.notations and self._tally.is_text()):
            return self._text_column()
        notation = self._numbers.notation(self._where)
        values = np.empty(self._count)
        while self._number_parts:
            places, readings = self._number_parts.pop()
            values[places] = readings[notation]
        return self._numbers.marked(values, notation)

    def _text_column(self) -> TextColumn:
        codes = np.empty(self._count, np.int32)
        unified = pa.chunked_array([part for _, part in self._text_parts]).unify_dictionaries()
        for (places, _), part in zip(self._text_parts, unified.chunks, strict=True):
            codes[places] = arrow.to_numpy(part.indices, np.int32)
        return TextColumn(codes, tuple(unified.chunk(0).dictionary.to_pylist()))
