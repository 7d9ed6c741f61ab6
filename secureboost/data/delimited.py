"""CSV and TSV files.

Arrow reads the rows. Python's `csv` module, which is slower but counts lines and tolerates uneven rows, finds
the header, takes over from the first batch that Arrow refuses, and says which line a row is on.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from secureboost.data.arrow import TEXT, as_text, from_strings
from secureboost.data.cells import clean, decimal_marks
from secureboost.data.names import HEAD_ROWS, filled, find_header, has_columns
from secureboost.data.source import Batch, FrozenFile, Source, check_size
from secureboost.errors import InputError

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 16
_LINE_CHARACTERS = 1 << 22
_BLOCK_BYTES = 1 << 22
_CELLS_A_BATCH = 1 << 19
# A line of words alone, such as "Total amount funded: 460296150".
_NOTE = re.compile(r"[^\W\d]+ [^\W\d]+[ :][^,;\t|]*")
csv.field_size_limit(max(csv.field_size_limit(), _LINE_CHARACTERS))


def delimited_source(frozen: FrozenFile, id_columns: Sequence[str], encoding: str, gzipped: bool) -> Source:
    file = _DelimitedFile(frozen, id_columns, encoding, gzipped)
    return Source(
        frozen.name, file.header, file.scan, file.where, frozen.fingerprint, frozen.small, file.marks
    )


class _DelimitedFile:
    def __init__(self, frozen: FrozenFile, id_columns: Sequence[str], encoding: str, gzipped: bool) -> None:
        self._frozen, self._encoding, self._gzipped = frozen, encoding, gzipped
        self._name = frozen.name
        head = self._head()
        layouts = [found for mark in _SEPARATORS if (found := _layout(head, mark, id_columns))]
        if not layouts:
            raise InputError(f"{self._name} is empty or holds no table. Export it again, with a header row.")
        _, self._separator, self._header_end, rows = max(layouts, key=lambda layout: layout[0])
        self.header = rows[0]
        check_size(self._name, columns=len(self.header))
        self._least_width = max(index + 1 for index, name in enumerate(self.header) if clean(name))
        # Arrow would keep the quotes of a cell that begins with a space.
        self._spaced_quotes = bool(re.search(re.escape(self._separator) + ' +"', "".join(head)))
        self._spaced = self._separator + " " in head[self._header_end - 1]
        self.marks = decimal_marks(rows[1:])
        self._check_quotes()

    def _stream(self) -> Any:
        stream = self._frozen.stream()
        return pa.CompressedInputStream(stream, "gzip") if self._gzipped else stream

    def _lines(self) -> Iterator[str]:
        count = 0
        try:
            text = io.TextIOWrapper(io.BufferedReader(self._stream()), self._encoding, newline="")
            while line := text.readline(_LINE_CHARACTERS):
                count += 1
                if len(line) == _LINE_CHARACTERS:
                    raise InputError(
                        f"{self._name}, line {count}: too long for a table. Check the file's format."
                    )
                yield line.removeprefix("\ufeff") if count == 1 else line
        except LookupError as error:
            raise InputError(f"{self._encoding!r} is no text encoding. Try --encoding cp1252.") from error
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                count += error.object[: error.start].count(b"\n")
            raise InputError(
                f"{self._name}, line {count + 1}: not {self._encoding} text. Save the file as UTF-8, "
                "or name its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from error
        except OSError as error:
            raise InputError(f"{self._name} is damaged or cut short ({error}). Export it again.") from error

    def _head(self) -> list[str]:
        lines: list[str] = []
        size = 0
        for line in islice(self._lines(), 2 * HEAD_ROWS):
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) > 3:
                break
        return lines

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows below the header, each with its first line. Empty lines and notes are passed over."""
        reader = _reader(islice(self._lines(), self._header_end, None), self._separator)
        line, apart = self._header_end + 1, False
        try:
            for row in reader:
                note = len(row) == 1 < len(self.header) and _NOTE.fullmatch(row[0])
                if not (apart := not row or bool(note and (apart or row[0].startswith("Total")))):
                    yield line, row
                line = self._header_end + reader.line_num + 1
        except csv.Error as error:
            raise self._open_quote(line) from error

    def _open_quote(self, line: int) -> InputError:
        return InputError(
            f"{self._name}, line {line}: a quotation mark is not closed, so one cell takes in many rows. "
            "Close or remove it."
        )

    def _check_quotes(self) -> None:
        """Two stray quotes make one cell of all the rows between them, and may leave no row uneven."""
        quotes, broken = 0, False
        with suppress(OSError), self._stream() as stream:
            while not broken and len(data := np.frombuffer(stream.read(_BLOCK_BYTES), np.uint8)):
                places, ends = np.flatnonzero(data == ord('"')), np.flatnonzero((data == 10) | (data == 13))
                broken, quotes = bool(((places.searchsorted(ends) + quotes) % 2).any()), quotes + len(places)
        for line, row in self._records() if broken else ():
            for cell in row:
                if breaks := ("\n" in cell or "\r" in cell) and len(re.findall(r"[\r\n]+", cell.rstrip())):
                    marks = cell.count(self._separator)
                    prose = not self._spaced and 0 < marks == cell.count(self._separator + " ")
                    if not prose and self._least_width - 1 <= marks / breaks <= len(self.header):
                        raise self._open_quote(line)

    def where(self, row: int) -> str:
        return f"{self._name}, line {next(islice(self._records(), row, None))[0]}"

    def scan(self, columns: Sequence[int]) -> Iterator[Batch]:
        for batch in self._batches(columns):
            self._frozen.check_unchanged()
            if len(batch[0]):
                yield batch
        self._frozen.check_unchanged()

    def _batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        done = 0
        if not self._spaced_quotes:
            try:
                for batch in self._arrow_batches(columns):
                    done += len(batch[0])
                    yield batch
                return
            except (pa.ArrowInvalid, OSError, UnicodeError):
                pass
        rows = (self._even(line, row) for line, row in islice(self._records(), done, None))
        while block := list(islice(rows, _CELLS_A_BATCH // len(self.header))):
            yield [from_strings(row[column] for row in block) for column in columns]

    def _arrow_batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        names = [str(column) for column in range(len(self.header))]
        wanted = {names[column]: TEXT for column in columns}
        with pa.csv.open_csv(
            self._stream(),
            pa.csv.ReadOptions(
                column_names=names,
                skip_rows=self._header_end,
                encoding=self._encoding,
                # Wide rows need larger blocks, or the time goes on handling each column of each batch.
                block_size=_BLOCK_BYTES * min(8, 1 + len(names) // 250),
                use_threads=False,
            ),
            pa.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted)),
        ) as reader:
            for batch in reader:
                arrays = dict(zip(wanted, batch.columns, strict=True))
                yield [as_text(arrays[names[column]]) for column in columns]

    def _even(self, line: int, row: list[str]) -> list[str]:
        """The row at the header's width, if it differs only by empty cells that no name is over."""
        width = len(self.header)
        if len(row) == width:
            return row
        if filled(row[width:]) or (len(row) < self._least_width and filled(row)):
            raise InputError(
                f"{self._name}, line {line}: {len(row)} cells, but the header on line {self._header_end} has "
                f"{width}. Put quotes around cells that hold {self._separator!r}, close any open quote, "
                "and remove lines that are not part of the table."
            )
        return (row + [""] * width)[:width]


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _layout(
    head: list[str], separator: str, id_columns: Sequence[str]
) -> tuple[tuple[bool, int], str, int, list[list[str]]] | None:
    """How good a header this separator gives, the separator, the header's last line, and the rows on."""
    reader = _reader(head, separator)
    rows, ends = [], []
    try:
        for row in reader:
            if filled(row):
                rows.append(row)
                ends.append(reader.line_num)
    except csv.Error:
        pass  # Under the wrong separator a wide row is one overlong cell.
    if not rows:
        return None
    index = find_header(rows[:HEAD_ROWS], id_columns)
    return (has_columns(rows[index], id_columns), len(rows[index])), separator, ends[index], rows[index:]
