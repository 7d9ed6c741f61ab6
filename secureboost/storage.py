"""Files that appear whole or not at all, and stored records that are checked when read."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from secureboost.errors import InputError


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class Versioned(StrictModel):
    """The top record of a stored file."""

    format_version: Literal[1] = 1


Stored = TypeVar("Stored", bound=Versioned)
Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def atomic_file(path: Path, *, replace: bool = True, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """By default only its owner can read it. Without `replace`, an existing one raises FileExistsError."""
    with writing(path):
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(file)
            Path(name).chmod(mode)
            (os.replace if replace else os.link)(name, path)
        finally:
            Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def remove_leftovers(path: Path) -> None:
    """Remove what killed writers of this file left. The caller is its only writer."""
    for leftover in path.parent.glob(f".{path.name}.*.tmp"):
        leftover.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk's error names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_bytes(path: Path, data: bytes, *, replace: bool = True) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_file(path, replace=replace) as file:
        file.write(data)


def write_record(path: Path, record: Versioned, *, replace: bool = True) -> None:
    write_bytes(path, record.model_dump_json().encode(), replace=replace)


def read_record(path: Path, kind: type[Stored]) -> Stored:
    with reading(path):
        return kind.model_validate_json(path.read_bytes())


def write_archive(path: Path, record: Versioned, arrays: Arrays) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = np.frombuffer(record.model_dump_json().encode(), np.uint8)
    # Ctrl-C strikes only the main thread. Inside zipfile it would turn into a ValueError about open handles.
    with atomic_file(path) as file, ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: np.savez(file, allow_pickle=False, record=text, **arrays)).result()


def read_archive(path: Path, kind: type[Stored]) -> tuple[Stored, Arrays]:
    with path.open("rb") as file, reading(path):
        arrays = _read_arrays(file)
        return kind.model_validate_json(arrays.pop("record").tobytes()), arrays


def _read_arrays(file: IO[bytes]) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            # NumPy believes a header before it has read enough to meet the checksum.
            if any(entry.compress_type for entry in archive.infolist()) or archive.testzip():
                raise ValueError("a checksum fails")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    # What zipfile raises for a damaged offset or flag, and NumPy for a header that is not one.
    except (OSError, RuntimeError, SyntaxError, TypeError, TokenError, OverflowError, MemoryError) as error:
        raise ValueError(error) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a damaged file raises into one message that names it."""
    try:
        yield
    except ValidationError as error:
        problems = {".".join(map(str, problem["loc"])): problem["msg"] for problem in error.errors()}
        if "format_version" in problems:
            raise InputError(
                f"{path} has a format that this SecureBoost does not know; upgrade it."
            ) from None
        where, problem = next(iter(problems.items()))
        raise InputError(f"{path} is not valid: {where or 'the file'}: {problem}") from None
    except (ValueError, KeyError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not valid: {error}") from None
