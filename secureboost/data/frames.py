"""pandas, Polars and Arrow frames as tables."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from secureboost.data.arrow import Array, from_values
from secureboost.data.names import has_columns
from secureboost.data.source import check_size, memory_source
from secureboost.data.table import Table
from secureboost.errors import InputError


def frame_table(frame: Any, id_columns: Sequence[str], name: str) -> Table:
    """A table with a copy of the frame's content. A pandas frame may have its ids in a named index."""
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
    if not (is_pandas or (hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"))):
        raise InputError(
            f"{name} is a {type(frame).__name__}. Pass a pandas, Polars or Arrow frame with its ids."
        )
    check_size(name, *getattr(frame, "shape", ()))
    header, columns = _pandas_columns(frame, id_columns) if is_pandas else _arrow_columns(frame)
    batches = [columns] if columns else []
    source = memory_source(name, header, batches, lambda row: f"{name}, row {row} (counting from 0)")
    return Table(source, id_columns)


def _copied(column: Any) -> Array:
    """One array that shares no memory with the frame, which its owner may go on to change."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0)


def _arrow_columns(frame: Any) -> tuple[list[str], list[Array]]:
    table = pa.RecordBatchReader.from_stream(frame).read_all()
    return table.column_names, [_copied(column) for column in table.columns]


def _pandas_columns(frame: Any, id_columns: Sequence[str]) -> tuple[list[str], list[Array]]:
    columns = [(str(name), series) for name, series in frame.items()]
    header = [name for name, _ in columns]
    for level, name in enumerate(frame.index.names):
        if name is not None and has_columns(id_columns, [str(name)]) and not has_columns(header, [str(name)]):
            columns.append((str(name), frame.index.get_level_values(level)))
    return [name for name, _ in columns], [_pandas_array(series) for _, series in columns]


def _pandas_array(series: Any) -> Array:
    try:
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return _copied(array)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass  # Values of several types.
    return from_values([None if gap else value for value, gap in zip(series, series.isna(), strict=True)])
