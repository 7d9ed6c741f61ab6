"""Text columns, and telling them from number columns that hold mistakes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Int32s, Int64s
from secureboost.columns import TextColumn
from secureboost.data import arrow, cells
from secureboost.data.arrow import Array

_TALLIED_NAMES = 2000
_FEW_NAMES = 20
_LEAST_REPEATS = 5
_LEAST_WORD_FRACTION = 0.05
# Numbers and dates in forms that are not read: (12), 12-, $12, 12%, 12 kg, 1/31/24, 31-Jan-24.
_DECORATED = re.compile(
    r"[-+(\u2212]?(?:[$€£¥₹] ?|(?:USD|EUR|GBP|CHF|CNY|JPY|INR) )?-?\d[\d.,'\s]*?"
    r"(?P<unit> ?[%$€£¥₹°]\w?| [^\W\d][^\s\d]*|[kmc]?[gm]|[kKM])?[-)]?"
    r"|\d{1,4}([-/.])(?:\d\d?|[A-Za-z]{3})\2\d{2,4}(?:[ T]\d\d?:.*)?"
)


def feature_name(text: str) -> str | None:
    """A feature's category. Case is folded, so that "Male" in training is "MALE" in prediction."""
    name = cells.category(text)
    return None if name is None else cells.fold(name)


def text_column(codes: Int32s, names: Sequence[str | None]) -> TextColumn:
    """Merge equal names and sort them, so that the result does not follow the file's order."""
    kept = sorted({name for name in names if name is not None})
    code_of: dict[str | None, int] = {name: code for code, name in enumerate(kept)}
    return TextColumn(
        np.array([*(code_of.get(name, -1) for name in names), -1], np.int32)[codes], tuple(kept)
    )


def feature_categories(column: TextColumn) -> TextColumn:
    return text_column(column.codes, [feature_name(name) for name in column.names])


def labels(column: TextColumn) -> TextColumn:
    """Names that differ only in case become the commonest of them."""
    column = text_column(column.codes, [cells.category(name) for name in column.names])
    counts = np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]
    commonest = {
        cells.fold(column.names[code]): column.names[code] for code in np.argsort(counts, kind="stable")
    }
    return text_column(column.codes, [commonest[cells.fold(name)] for name in column.names])


def selected(column: TextColumn, rows: Int64s) -> TextColumn:
    """Those rows, with only the names that they use."""
    codes = column.codes[rows]
    used = np.flatnonzero(np.bincount(codes + 1)[1:])
    renumbered = np.full(len(column.names) + 1, -1, np.int32)
    renumbered[used] = np.arange(len(used))
    return TextColumn(renumbered[codes], tuple(column.names[code] for code in used.tolist()))


class Tally:
    """How often each of a column's first different cells occurs."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, text: Array) -> None:
        if len(self._counts) < _TALLIED_NAMES:
            names, codes = arrow.distinct(text)
            for name, count in zip(names[:_TALLIED_NAMES], np.bincount(codes).tolist(), strict=False):
                if not cells.is_missing_number(name := cells.clean(name)):
                    self._counts[name] += count

    def is_text(self) -> bool:
        """Whether a column that no notation reads was meant as categories."""
        counts = self._counts
        numbers = {name for name in counts if _is_number(name)}
        total, unread = counts.total(), sum(count for name, count in counts.items() if name not in numbers)
        # A short list of codes in regular use: 0, 1, 2, 3+ or 36 months, 60 months.
        short_list = len(counts) <= min(_FEW_NAMES, total / _LEAST_REPEATS)
        if short_list and unread >= max(_LEAST_REPEATS, _LEAST_WORD_FRACTION * total):
            return True
        decorated = [match for name in counts.keys() - numbers if (match := _DECORATED.fullmatch(name))]
        # With many different units they are addresses or postcodes.
        if len({match["unit"] for match in decorated}) <= 3:
            numbers |= {match.string for match in decorated}
        words = counts.keys() - numbers
        placeholders_only = len(words) <= 3 and len(numbers) > _FEW_NAMES
        return 2 * sum(counts[word] for word in words) > total and not placeholders_only


def _is_number(name: str) -> bool:
    return any(notation(name) is not None for notation in cells.NOTATIONS if notation is not cells.boolean)
