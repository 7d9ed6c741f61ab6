"""Opening a file as a table, by its suffix."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from secureboost.data.arrow import from_values
from secureboost.data.cells import cell_text, decimal_marks
from secureboost.data.delimited import delimited_source
from secureboost.data.ids import Ids
from secureboost.data.names import HEAD_ROWS, filled, find_header, has_columns
from secureboost.data.source import BATCH_ROWS, Batch, FrozenFile, Source, check_size, memory_source
from secureboost.data.table import Table
from secureboost.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CELLS_A_BATCH = 1 << 22
_NOT_TEXT = {
    (b"PK\3\4",): "a zip file or a workbook. Unpack it, or give it the suffix .xlsx",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted workbook. Save it as .xlsx without a password",
    (b"PAR1\x15",): "a Parquet file. Give it the suffix .parquet",
    (b"\x1f\x8b",): "gzipped. Give it the suffix .gz",
    (b"BZh91AY", b"\xfd7zXZ", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd", b"Rar!\x1a"): "compressed. Unpack it",
    (b"%PDF-", b"ARROW1\0", b"SQLite format 3\0", b"\x80\4\x95", b"\x80\5\x95"): "not text. Export it as CSV",
}


def read_table(path: Path, id_columns: Sequence[str], encoding: str = "utf-8") -> Table:
    """Open a CSV or TSV file (gzipped or not), a Parquet file or a workbook."""
    return Table(_source(path, id_columns, encoding), id_columns)


def read_id_list(path: Path, id_columns: Sequence[str], encoding: str) -> Ids:
    """The ids of a file that may repeat them, or have only its header."""
    return _IdList(_source(path, id_columns, encoding), id_columns).ids


class _IdList(Table):
    def _check_ids(self) -> None:
        """Any list will do."""


def _source(path: Path, id_columns: Sequence[str], encoding: str) -> Source:
    frozen = FrozenFile(path)
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return _parquet_source(frozen)
    if suffix in WORKBOOK_SUFFIXES:
        return _workbook_source(frozen, id_columns)
    for beginnings, problem in _NOT_TEXT.items():
        if suffix != ".gz" and frozen.stream().read(16).startswith(beginnings):
            raise InputError(f"{path} is {problem}.")
    return delimited_source(frozen, id_columns, encoding, gzipped=suffix == ".gz")


def _unreadable(name: str, kind: str, error: Exception) -> InputError:
    return InputError(f"{name} cannot be read as {kind} ({error}). Check its suffix, or export it again.")


def _parquet_source(frozen: FrozenFile) -> Source:
    from pyarrow.parquet import ParquetFile

    # Spark's INT96 times overflow Arrow's nanoseconds after the year 2262.
    opened = partial(ParquetFile, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
    try:
        file = opened(frozen.file)
        header, metadata = file.schema_arrow.names, file.metadata
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unreadable(frozen.name, "Parquet", error) from error
    check_size(frozen.name, metadata.num_rows, len(header))

    def scan(columns: Sequence[int]) -> Iterator[Batch]:
        names = [header[column] for column in columns]
        rows = min(BATCH_ROWS, _CELLS_A_BATCH // len(names))
        try:
            reader = opened(frozen.file, metadata=metadata, buffer_size=1 << 16, pre_buffer=False)
            for batch in reader.iter_batches(rows, columns=names, use_threads=False):
                frozen.check_unchanged()
                batch.validate(full=True)
                yield [batch.column(name) for name in names]
        except (pa.ArrowException, OSError) as error:
            frozen.check_unchanged()
            raise _unreadable(frozen.name, "Parquet", error) from error

    # pandas stores an unnamed index under such a name; it is no feature.
    named = ["" if name.startswith("__index_level_") else name for name in header]
    name = frozen.name
    return Source(name, named, scan, lambda row: f"{name}, row {row + 1}", frozen.fingerprint, frozen.small)


def _sheets(frozen: FrozenFile) -> dict[str, Sequence[Sequence[object]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(
            pa.BufferReader(frozen.stream().read_buffer(frozen.file.size()))
        )
        return {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, OSError) as error:
        raise _unreadable(frozen.name, "a workbook", error) from error


def _workbook_source(frozen: FrozenFile, id_columns: Sequence[str]) -> Source:
    """The one visible sheet that has the id columns."""
    sheets = _sheets(frozen)
    headers = {}
    for title, rows in sheets.items():
        head = [list(map(cell_text, row)) for row in rows[:HEAD_ROWS]]
        if any(map(filled, head)):
            index = find_header(head, id_columns)
            headers[title] = index, head[index]
    if not headers:
        raise InputError(f"{frozen.name} is empty. Export it again, with a header row.")
    titles = [title for title, (_, header) in headers.items() if has_columns(header, id_columns)]
    if len(titles) > 1:
        raise InputError(
            f"{frozen.name}: sheets {titles[0]!r} and {titles[1]!r} could each be the table. "
            "Hide the sheets that are not meant, or save the right one as a file of its own."
        )
    title = (titles or list(headers))[0]
    index, header = headers[title]
    columns = [from_values(column) for column in zip(*sheets[title][index + 1 :], strict=True)]
    batches = [columns] if columns else []
    place = f"{frozen.name}, sheet {title!r}"
    # Only numbers that were typed as text show a decimal mark.
    marks = decimal_marks(
        [cell for cell in row if isinstance(cell, str)] for row in sheets[title][:HEAD_ROWS]
    )
    return memory_source(frozen.name, header, batches, lambda row: f"{place}, row {index + row + 2}", marks)
