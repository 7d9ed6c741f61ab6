"""Where a result may be written: never over an input, a party's stored file, or a file of another kind."""

import csv
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from secureboost.data.files import PARQUET_SUFFIXES
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.storage import Versioned, try_record

_HEAD_BYTES = 1 << 20


class Kind(NamedTuple):
    """A kind of result, and how to know an earlier one, which a command may replace."""

    name: str
    recognise: Callable[[Path], bool]


def check_output(out: Path, kind: Kind, *inputs: Path | None) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file in it.")
    path = out.resolve()
    for folder in map(PartyFolder, path.parents):
        if folder.keeps(path):
            raise InputError(
                f"{out} belongs to the party's folder {folder.path}, and is no place for results. "
                "Choose another --out."
            )
    # A pipe, a device or an empty file has nothing to lose.
    if not (path.is_file() and path.stat().st_size):
        return
    if any(file and file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{out} is an input too, and would be lost. Choose another --out.")
    with suppress(ValueError, LookupError, TypeError, csv.Error):
        if kind.recognise(out):
            return
    raise InputError(f"{out} exists and is not {kind.name}, so it stays. Remove it, or choose another --out.")


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")


def _header(path: Path) -> list[str]:
    if (suffix := path.suffix.lower()) in PARQUET_SUFFIXES:
        from pyarrow.parquet import read_schema

        return list(read_schema(path).names)
    return next(
        csv.reader(_head(path).splitlines(keepends=True), delimiter="\t" if suffix == ".tsv" else ",")
    )


def table_kind(name: str, columns: Sequence[str]) -> Kind:
    return Kind(name, lambda path: _header(path) == list(columns))


def record_kind(name: str, record: type[Versioned]) -> Kind:
    return Kind(name, lambda path: isinstance(try_record(path, record), record))


PREDICTIONS = Kind("a file of predictions", lambda path: "prediction" in _header(path)[1:])
REPORT = Kind("a report", lambda path: bool(re.search("<title>.* · SecureBoost report</title>", _head(path))))
EXPORT = Kind(
    "an exported model", lambda path: "classes" in json.loads(path.read_bytes())["learner"]["attributes"]
)
