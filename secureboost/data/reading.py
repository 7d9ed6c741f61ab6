"""Gathering the wanted rows of one column, batch by batch, while settling its schema from all of them.

Every notation is tried until a cell rules it out. A cell that two of them read differently, such as
"01/02/2024", is read only if another row or the schema shows which is meant.
"""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from secureboost.arrays import Float64s, Int64s
from secureboost.columns import Column, Dates, Notation, Schema, TextColumn
from secureboost.data import arrow, cells
from secureboost.data.arrow import Array
from secureboost.data.categories import Tally, feature_categories
from secureboost.data.cells import DATE_NOTATIONS, NOTATIONS, shown
from secureboost.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)
_PROBE_ROWS, _TELLING_ROWS = 32, 10_000
_GAPS = arrow.from_strings(form(gap) for gap in cells.MISSING_NUMBER for form in (str, str.upper, str.title))
_DOTTED = r"^-?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?$"
Cell = tuple[int, str]
# Numbers at full precision, or text as it was written.
Values = Float64s | TextColumn
# Rows of a batch, and their places in the result.
Picks = tuple[Int64s, Int64s] | tuple[slice, slice]
_STRAY = (
    "is not a number or date written like the rest of a number column. Write numbers like -1234.5, with one "
    "unit throughout or none, and dates like 2024-01-31; leave unknown values empty. If the column holds "
    "categories, put a letter before each."
)
_NUMBER_DOUBT = (
    "could have a decimal mark or a thousands separator. Save numbers without thousands separators, and with "
    "a decimal point that is not always followed by three digits."
)
_THOUSANDS = "is in a column of thousands, but training took 1.200 for 1.2. Train again without separators."
_DATE_DOUBT = "could have the day or the month first. Save dates like 2024-01-31."


def as_feature(values: Values) -> Column:
    if isinstance(values, TextColumn):
        return feature_categories(values)
    # Trees need only order, so infinities and overflows become the largest float32 of their sign.
    return np.minimum(np.maximum(values, -_LARGEST), _LARGEST).astype(np.float32)


class ColumnReader:
    def __init__(self, count: int, schema: Schema, file_marks: str, where: Callable[[int], str]) -> None:
        self._count, self._schema, self._file_marks, self._where = count, schema, file_marks, where
        self._notations = [] if schema.kind == "text" else list(NOTATIONS)
        self._number_parts: list[tuple[Int64s | slice, dict[Notation, Float64s]]] = []
        self._text_parts: list[tuple[Int64s | slice, Array]] = []
        self._tally = Tally()
        self._stray: Cell = (-1, "")
        self._marks: set[str] = set()
        # The first cell with each unit, and the first doubtful one with each mark.
        self._units: dict[str, Cell] = {}
        self._doubts: dict[str, Cell] = {}
        # Set when words first come after batches of numbers, whose text was not kept.
        self.must_restart = False

    def add(self, array: Array, start: int, picks: Picks) -> None:
        if pa.types.is_nested(array.type):
            raise InputError(f"{self._where(start)}: lists and records cannot be used. Flatten or drop them.")
        if not self._schema.kind and pa.types.is_dictionary(array.type) and not start:
            self._schema, self._notations = Schema("text"), []
        rows, places = picks
        if self._notations:
            readings = self._read_numbers(arrow.decoded(array), start)
            self._notations = list(readings)
            # Notations that agree have one array between them.
            picked = {id(values): values[rows] for values in readings.values()}
            self._number_parts.append((places, {key: picked[id(values)] for key, values in readings.items()}))
            if readings:
                return
            if self._schema.kind:
                raise self._error(self._stray, _STRAY)
            self._number_parts.clear()
            self.must_restart = start > 0
        if not self.must_restart:
            text = arrow.as_text(array)
            if not self._schema.kind:
                self._tally.add(text)
            kept = text if isinstance(rows, slice) else arrow.take(text, rows)
            self._text_parts.append((places, kept.dictionary_encode()))

    def _read_numbers(self, array: Array, start: int) -> dict[Notation, Float64s]:
        """The batch under each notation that has read every cell so far."""
        if (typed := arrow.as_numbers(array)) is not None:
            if np.isnan(typed[row := int(np.isnan(typed).argmin())]):
                return dict.fromkeys(self._notations, typed)
            self._stray = start + row, arrow.as_text(array[row : row + 1])[0].as_py()
            self._units.setdefault("", self._stray)
            dated = pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)
            return {notation: typed for notation in self._notations if (notation in DATE_NOTATIONS) == dated}
        written = arrow.trimmed(arrow.as_text(array))
        text = self._without_unit(written, start)
        marks = {mark for mark in ".," if arrow.contains(text, mark)}
        self._marks |= marks
        readings: dict[Notation, Float64s] = {}
        for notation in self._notations:
            same = notation == "comma" and "point" in readings and not marks
            result = readings["point"] if same else _read_batch(text, notation)
            if isinstance(result, int):
                self._stray = max(self._stray, (start + result, written[result].as_py()))
            else:
                readings[notation] = result
        overruled = self._schema.marks and self._schema.notation not in readings
        if readings and (marks or "point" not in readings) and (len(readings) > 1 or overruled):
            self._note_doubts(text, start, dated=next(iter(readings)) in DATE_NOTATIONS)
        return readings

    def _without_unit(self, text: Array, start: int) -> Array:
        """The first cell with a digit shows the unit. Cells with another are left unreadable."""
        offsets, data = arrow.text_buffers(text)
        if not (digit := re.search(rb"[0-9]", data.data)):
            return text
        row = int(np.searchsorted(offsets, digit.start(), "right")) - 1
        unit = cells.split_unit(text[row].as_py())[1]
        self._units.setdefault(unit, (start + row, text[row].as_py()))
        if not unit:
            return text
        names, codes = arrow.distinct(text)
        bare = (
            number if found == unit or cells.is_missing_number(number) else "unreadable"
            for number, found in map(cells.split_unit, names)
        )
        return arrow.from_strings(bare).take(arrow.from_numpy(codes))

    def _note_doubts(self, text: Array, start: int, dated: bool) -> None:
        one, other = map(NOTATIONS.__getitem__, DATE_NOTATIONS if dated else ("point", "comma"))
        for mark in {"/"} - self._doubts.keys() if dated else sorted(self._marks - self._doubts.keys()):
            pattern = cells.DOUBTFUL.pattern.replace("[.,]", f"[{mark}]")
            for row in np.flatnonzero(arrow.to_bools(pc.match_substring_regex(text, pattern))).tolist():
                if len({one(cell := text[row].as_py()), other(cell)} - {None}) == 2:
                    self._doubts[mark] = start + row, cell
                    break

    def finish(self) -> tuple[Values, Schema]:
        if not self._notations:
            if self._schema.kind or self._tally.is_text():
                return self._text_column(), Schema("text")
            raise self._error(self._stray, _STRAY)
        trained, notation = self._schema, self._notations[0]
        unit = next(iter(self._units), "") if trained.unit is None else trained.unit
        for other in self._units.keys() - {unit}:
            then = f"the unit {unit!r}" if unit else "no unit"
            raise self._error(self._units[other], f"is not a number as in training: write it with {then}.")
        for mark, cell in self._doubts.items():
            if not (chosen := trained.notation_for(mark, self._notations, self._file_marks)):
                raise self._error(cell, _DATE_DOUBT if mark == "/" else _NUMBER_DOUBT)
            notation = chosen
        values = self._numbers(notation)
        assumed = "." in self._doubts and len(self._notations) > 1 and not trained.notation
        # Nothing writes both 950 and 45.300 with a decimal point.
        if assumed and len(np.unique(values[values == self._numbers("comma")])) > 2:
            raise self._error(self._doubts["."], _NUMBER_DOUBT)
        self._number_parts.clear()
        if notation in DATE_NOTATIONS:
            return values.view(Dates), Schema("dates", notation, "/" * (len(self._notations) == 1), unit="")
        large = bool(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= 1000)
        if trained.assumed and large and not (values > np.floor(values)).any():
            raise self._error(self._units[unit], _THOUSANDS)
        # The point of 45300.0, or of 45300.25, does not rule out that 45.300 is 45300.
        small = values[:_TELLING_ROWS][np.abs(values[:_TELLING_ROWS]) < 1000]
        decimal, grouping = (",", ".") if notation == "comma" else (".", ",")
        decimals = assumed or bool((small != small.round(2 if large else 0)).any())
        marks = decimal * decimals + grouping * (grouping in self._marks)
        return values, Schema("numbers", notation, marks, self._file_marks, unit, large, assumed)

    def _error(self, cell: Cell, problem: str) -> InputError:
        return InputError(f"{self._where(cell[0])}: {shown(cell[1])} {problem}")

    def _numbers(self, notation: Notation) -> Float64s:
        values = np.empty(self._count)
        for places, readings in self._number_parts:
            values[places] = readings[notation]
        return values

    def _text_column(self) -> TextColumn:
        codes = np.empty(self._count, np.int32)
        unified = pa.chunked_array([part for _, part in self._text_parts]).unify_dictionaries()
        for (places, _), part in zip(self._text_parts, unified.chunks, strict=True):
            codes[places] = arrow.to_numpy(part.indices, np.int32)
        return TextColumn(codes, tuple(unified.chunk(0).dictionary.to_pylist()))


def _read_batch(text: Array, notation: Notation) -> Float64s | int:
    """The numbers, or the first row that the notation cannot read."""
    # Most notations fail at once, and Arrow's casts are slow to fail.
    for row, cell in enumerate(text[:_PROBE_ROWS].to_pylist()):
        if NOTATIONS[notation](cell) is None and not cells.is_missing_number(cell):
            return row
    offsets, data = arrow.text_buffers(text)
    if not np.diff(offsets).all() or (data[offsets[1:] - 1] - np.uint8(ord("0")) > 9).any():
        text = pc.if_else(pc.is_in(text, _GAPS), pa.nulls(1, text.type)[0], text)
    values = _cast(text, notation)
    if values is not None:
        return values
    names, codes = arrow.distinct(arrow.as_text(text))
    values, read = np.full(len(names), np.nan), NOTATIONS[notation]
    for code, name in enumerate(names):
        if (value := read(name)) is not None:
            values[code] = value
        elif not cells.is_missing_number(name):
            return int(np.argmax(codes == code))
    return values[codes]


def _cast(text: Array, notation: Notation) -> Float64s | None:
    """Arrow's much faster reading of a notation's commonest forms; None if some cell has another."""
    if notation == "comma":
        if arrow.contains(text, ".") and pc.match_substring_regex(text, _DOTTED).false_count:
            return None
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    try:
        kind = pa.timestamp("us") if notation in DATE_NOTATIONS else pa.float64()
        return None if notation == "boolean" else arrow.as_numbers(text.cast(kind))
    except pa.ArrowInvalid:
        return None
