"""Writing results as CSV, TSV or Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from secureboost.columns import TextColumn
from secureboost.data import arrow
from secureboost.data.arrow import Array
from secureboost.data.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from secureboost.data.table import Table
from secureboost.errors import InputError
from secureboost.storage import output_file

_FORMULA = r"^(?:[\t\r]|[\s\pZ\x00]*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}])"
# Signed numbers and phone numbers name no function and no cell.
_HARMLESS = r"^ *[-+](?:[0-9 ().,-]*|[0-9.]+[eE][-+]?[0-9]+)$"


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".gz"):
        raise InputError(
            f"{path}: results are written as .csv, .tsv or .parquet. Choose one of these suffixes."
        )


def copy_to_parquet(path: Path, table: Table) -> None:
    """The file reads as the table does."""
    names = [*table.id_columns, *table.columns]
    columns = map(pa.concat_arrays, zip(*table.scan(names), strict=True))
    # Parquet gives back a categorical type only for text.
    categorical = pa.types.is_dictionary
    kept = (arrow.as_text(one).dictionary_encode() if categorical(one.type) else one for one in columns)
    write_table(path, dict(zip(names, kept, strict=True)))


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    """Replace the file whole or not at all. A column is a NumPy or Arrow array, a TextColumn or a list."""
    check_suffix(path)
    table = pa.Table.from_arrays([_array(column) for column in columns.values()], list(columns))
    try:
        with output_file(path) as file:
            _write(table, file, path.suffix.lower())
    except OSError as error:
        reason = error.strerror or error
        raise InputError(
            f"{path} cannot be written ({reason}). Check the folder and its free space."
        ) from error


def _array(column: Any) -> Array:
    if isinstance(column, TextColumn):
        return arrow.from_strings(column.names).take(arrow.from_numpy(column.codes, column.codes >= 0))
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if not isinstance(column, pa.Array):
        # NumPy would turn a list's NaN among strings into "nan".
        mixed = isinstance(column, (list, tuple)) and any(isinstance(value, str) for value in column)
        values = np.asarray(column, object if mixed else None)
        column = (
            arrow.from_numpy(values) if values.dtype.kind in "biuf" else arrow.from_values(values.tolist())
        )
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), pa.nulls(1, column.type)[0], column)
    return column


def _write(table: Any, file: IO[bytes], suffix: str) -> None:
    if suffix in PARQUET_SUFFIXES:
        from pyarrow.parquet import write_table

        write_table(table, file)
        return
    header = _inert(arrow.from_strings(table.column_names))
    columns = [column.combine_chunks() for column in table.columns]
    columns = [column if pa.types.is_primitive(column.type) else _inert(column) for column in columns]
    # Arrow quotes all text or none, and plain files are easier on other tools.
    texts = [column for column in columns if column.type == arrow.TEXT]
    options = pa.csv.WriteOptions(
        delimiter="\t" if suffix == ".tsv" else ",",
        quoting_style=_quoting(texts),
        quoting_header=_quoting([header]),
    )
    pa.csv.write_csv(pa.Table.from_arrays(columns, header.to_pylist()), file, options)


def _quoting(texts: list[Array]) -> str:
    marks = np.frombuffer(b'",;\t\r\n', np.uint8)
    return "needed" if any(np.isin(arrow.text_buffers(text)[1], marks).any() for text in texts) else "none"


def _inert(array: Array) -> Array:
    """The text, with an apostrophe before each cell that a spreadsheet would run as a formula."""
    text = arrow.as_text(array)
    risky = pc.match_substring_regex(text, _FORMULA)
    if not risky.true_count:
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
