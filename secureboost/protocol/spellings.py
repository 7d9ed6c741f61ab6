"""Recognising a category however a dtype or a spreadsheet has spelled it."""

import re
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from secureboost.boosting.binning import FeatureBins
from secureboost.columns import Schema, TextColumn
from secureboost.data import cells
from secureboost.data.categories import text_column
from secureboost.errors import InputError

Flags = tuple[str, str]
_FLAGS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1")]
_TRUTH = {word: truth for pair in _FLAGS for truth, word in enumerate(pair)}
# Beside no and yes, a flag may have a word or two for "unknown". Among more, F and T are grades or codes.
_MOST_FLAG_NAMES = 4
_MOST_LISTED_WORDS = 20
_MAY_BE_VALUE = re.compile(r"\W*\d|[a-z]{3,9}\W+\d|true$|false$")


def _key(name: str, flags: Flags | None) -> object:
    """Equal for 007, 7 and 7.0, for float32's 0.1 and float64's, for true and 1, and for one day's forms."""
    name = name.removesuffix(".")
    if not _MAY_BE_VALUE.match(name):
        return (_TRUTH[name], "") if flags and name in _TRUTH else " ".join(name.split())
    number, unit = cells.split_unit(name)
    readings = {kind: value for kind, read in cells.NOTATIONS.items() if (value := read(number)) is not None}
    if len(set(readings.values())) != 1:
        return " ".join(name.split())
    notation, value = readings.popitem()
    if notation in cells.DATE_NOTATIONS:
        return value, "date"
    # Past 15 digits, a float would take different codes for one.
    return name if abs(value) >= 1e15 else (value if value.is_integer() else float(np.float32(value)), unit)


def _flags(names: Collection[str]) -> Flags | None:
    if len(names) > _MOST_FLAG_NAMES:
        return None
    return next((pair for pair in _FLAGS if set(pair) <= set(names)), None)


def _is_value(name: str) -> bool:
    return cells.resemblance(name) in ("", "date")


def settle_categories(column: TextColumn) -> tuple[TextColumn, Schema]:
    """Give each category its commonest spelling."""
    flags, counts = _flags(column.names), np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]
    keys = [_key(name, flags) for name in column.names]
    commonest = {keys[code]: column.names[code] for code in np.argsort(counts, kind="stable")}
    words = len(keys) <= _MOST_LISTED_WORDS and not any(map(_is_value, column.names))
    schema = Schema("text", flags=flags, words=words)
    return text_column(column.codes, [commonest[key] for key in keys]), schema


@lru_cache(maxsize=4096)
def _by_key(categories: tuple[str, ...], flags: Flags | None) -> dict[object, str]:
    return {_key(name, flags): name for name in reversed((*categories, *(flags or ())))}


def as_trained(column: TextColumn, feature: FeatureBins, place: str) -> TextColumn:
    """The column in the spellings of the feature's categories.

    An unseen word is a new category. An unseen number is more often a change of coding, and is refused.
    """
    known = set(feature.categories)
    if not known or known.issuperset(column.names):
        return column
    # With a pool, training had more values than a model without a schema can tell of.
    complete = not feature.pooled
    schema = feature.schema or Schema(flags=_flags(known), words=complete and not any(map(_is_value, known)))
    spellings = _by_key(feature.categories, schema.flags)
    names = [
        name if name in known else spellings.get(_key(name, schema.flags), name) for name in column.names
    ]
    unseen = [name for name in names if name not in known]
    where = f"{place}, column {feature.name!r}"
    values = [name for name in unseen if _is_value(name)] if schema.words else []
    if values and (schema.flags or len(values) == len(names)):
        raise InputError(
            f"{where}: {cells.shown(values[0])} is a number or date, and training had words such as "
            f"{feature.categories[0]!r}. Write the column as in training, or train again."
        )
    if not feature.schema and complete and all(map(cells.resemblance, known)):
        for name in (name for name in unseen if cells.resemblance(name) is not None):
            raise InputError(
                f"{where}: {cells.shown(name)} is new to this model, which took the column's numbers or "
                "dates for categories. Train again, and they will be read as what they are."
            )
    return text_column(column.codes, names)
