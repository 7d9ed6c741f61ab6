"""A column in memory, and its schema: what `data` reads and `boosting` bins."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from secureboost.arrays import Float32s, Int32s

Notation = Literal["point", "comma", "boolean", "day first", "month first"]


@dataclass(frozen=True)
class TextColumn:
    """Row i holds `names[codes[i]]`, or nothing where its code is -1."""

    codes: Int32s
    names: tuple[str, ...]


class Dates(np.ndarray[Any, Any]):
    """Days since 1970. The type keeps 45322 or 20240131 from passing for a model's dates."""


# Numbers are float32, as in XGBoost, with NaN for a missing value.
Column = Float32s | TextColumn


@dataclass(frozen=True)
class Schema:
    """How a column is written. Training settles what is None, and scoring reads by the result.

    A doubtful cell has two readings, and is known by its mark: `1.200`, `1,200` or `01/02/2024`.
    """

    kind: Literal["numbers", "dates", "text"] | None = None
    notation: Notation | None = None
    # The marks whose meaning training showed.
    marks: str = ""
    # The decimal marks that the training file showed, in any of its columns.
    file_marks: str = ""
    unit: str | None = None
    # Whether values reached a thousand.
    large: bool = False
    # Whether the column itself never showed that the point of 1.200 is a decimal one.
    assumed: bool = False
    # The column's words for no and yes, if it has them.
    flags: tuple[str, str] | None = None
    # Whether the categories were a short list, with no number or date in it.
    words: bool = False

    def notation_for(self, mark: str, possible: list[Notation], file_marks: str) -> Notation | None:
        """How to read doubtful cells, given the notations that fit their column. None if nothing shows it."""
        if mark in self.marks:
            rival = "." if self.notation == "comma" else ","
            # A file that has gone over to the other decimal mark may have taken this column with it.
            converted = mark != "/" and rival in file_marks and rival not in self.file_marks
            fits = possible == [self.notation] or (self.notation in possible and not converted)
            return self.notation if fits else None
        if len(possible) == 1:
            return possible[0]
        if mark == "." and self.large:
            return "comma" if file_marks == "," else None
        if mark == ".":
            plain = file_marks == "." or not (file_marks or self.notation)
            return "point" if plain else None
        return "point" if mark == "," and file_marks == "." else None
