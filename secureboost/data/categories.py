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
_CODE = re.compile(r"-?\d+(\.0+)?[\w ]*")
# '12, ="12", <0.5, 1.5*, SEK 9.50 or 12 m2. In a short list they are the names of bands.
_WRAPPED = re.compile(r"""['="~<>]{0,2}-?[\d.,]+(["*]| [a-z]+[23])?|[^\W\d]{2,3} [\d.,]+[.,]\d\d""")


def text_column(codes: Int32s, names: Sequence[str | None]) -> TextColumn:
    """Merge equal names and sort them, so that the result does not follow the file's order."""
    kept = sorted({name for name in names if name is not None})
    code_of: dict[str | None, int] = {name: code for code, name in enumerate(kept)}
    return TextColumn(
        np.array([*(code_of.get(name, -1) for name in names), -1], np.int32)[codes], tuple(kept)
    )


def feature_categories(column: TextColumn) -> TextColumn:
    """Case is folded, so that "Male" in training is "MALE" in prediction."""
    return text_column(
        column.codes, [name and cells.fold(name) for name in map(cells.category, column.names)]
    )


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
        total = counts.total()
        looks = {name: look for name in counts if (look := cells.resemblance(name)) is not None}
        if len(counts) > _FEW_NAMES:
            looks |= dict.fromkeys(filter(_WRAPPED.fullmatch, counts), "")
        # With many different units they are addresses or postcodes.
        if len(set(looks.values())) > max(3, min(10, len(looks) // 10)):
            looks = {name: look for name, look in looks.items() if look in ("", "date")}
        only_codes = all(_CODE.fullmatch(name) and look != "date" for name, look in looks.items())
        # A short list of codes in regular use: 0, 1, 2, 3+ or 1 week, 1 month.
        if only_codes and len(counts) <= min(_FEW_NAMES, total / _LEAST_REPEATS):
            alike = (sum(counts[name] for name in looks if looks[name] == look) for look in looks.values())
            if total - max(alike, default=0) >= max(_LEAST_REPEATS, _LEAST_WORD_FRACTION * total):
                return True
        words = counts.keys() - looks.keys()
        placeholders_only = len(words) <= 3 and len(looks) > (_FEW_NAMES if only_codes else 3)
        return 2 * sum(counts[word] for word in words) > total and not placeholders_only
