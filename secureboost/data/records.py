"""The JSON values of an online request, as the columns that the same values in a file would give."""

from collections.abc import Mapping

import numpy as np

from secureboost.columns import Column, Schema, TextColumn
from secureboost.data import arrow, cells
from secureboost.data.names import has_columns, resolve
from secureboost.data.reading import ColumnReader, Values, as_feature
from secureboost.errors import InputError


def value_columns(record: Mapping[str, object], schemas: Mapping[str, Schema]) -> list[Column]:
    """A feature for each schema, in their order. Other keys are ignored."""
    return [as_feature(record_value(record, name, schema)) for name, schema in schemas.items()]


def record_value(record: Mapping[str, object], name: str, schema: Schema) -> Values:
    """A column of one row, at full precision. Null is missing."""
    if name not in record and not has_columns(list(record), [name]):
        raise InputError(f"The request has no column {cells.shown(name)}. Add it, as null if unknown.")
    value = record[name if name in record else resolve(name, list(record), "The request")]
    if isinstance(value, (list, dict)):
        raise InputError(f"Feature {cells.shown(name)}: send one number, string or null, not a list.")
    text = cells.cell_text(value)
    if schema.kind == "text":
        return TextColumn(np.zeros(1, np.int32), (text,))
    plain = cells.PLAIN_NUMBER.fullmatch(text) and (
        isinstance(value, float) or not cells.DOUBTFUL.match(text)
    )
    # The reader would give the same, many times slower.
    if not text or (plain and not schema.unit and not schema.assumed):
        return np.array([float(text or "nan")])
    reader = ColumnReader(1, schema, "", lambda _: f"Feature {cells.shown(name)}")
    reader.add(arrow.from_values([value]), 0, (slice(None), slice(None)))
    return reader.finish()[0]
