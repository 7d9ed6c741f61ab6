"""Private files that appear whole or not at all, and stored records that are checked when read.

A record of format version 2 is a JSON object whose first member is the SHA-256 of the object without that
member, and of an archive's arrays. Version 1 had no checksum.
"""

import fcntl
import glob
import hashlib
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Final, Literal, Self, TypeVar

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from secureboost.errors import InputError

FORMAT_VERSION: Final = 2
RECORD_START = b'{"sha256":"'
_HEAD = re.compile(re.escape(RECORD_START) + rb'([0-9a-f]{64})",')
_UNFINISHED = ".secureboost.tmp"


class LaterFormatError(InputError):
    @classmethod
    def of(cls, source: object) -> Self:
        return cls(f"{source} has a format that this SecureBoost does not know; upgrade it.")


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class Versioned(StrictModel):
    """The top record of a stored file. Once read, it is of today's version."""

    format_version: Literal[1, 2] = FORMAT_VERSION


class AnyRecord(Versioned):
    """Reads a record of any kind, to see whether it is whole."""

    model_config = ConfigDict(extra="ignore")


class _Version(BaseModel):
    model_config = ConfigDict(defer_build=True)
    format_version: int


Stored = TypeVar("Stored", bound=Versioned)
Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def atomic_file(path: Path, *, replace: bool = True, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """By default only its owner can read it. Without `replace`, an existing one raises FileExistsError."""
    with writing(path):
        _remove_leftovers(path)
        with _unfinished_file(path) as (file, name):
            yield file
            file.flush()
            os.fsync(file)
            (os.replace if replace else os.link)(name, path)
            # Only now, so that a hidden file is never open to others.
            os.fchmod(file.fileno(), mode)
    _sync_folder(path.parent)


@contextmanager
def _unfinished_file(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Its lock shows that its writer lives."""
    while True:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:40]}.", suffix=_UNFINISHED)
        try:
            with os.fdopen(descriptor, "wb") as file:
                # Where a file system has no locks, nothing is taken for a leftover either.
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                # Another writer may have taken it for a leftover before it was locked.
                if Path(name).exists():
                    yield file, name
                    return
        finally:
            Path(name).unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """Remove what killed writers left in this folder, and what those of version 0.1.0 left of this file."""
    for pattern in f".*{_UNFINISHED}", f".{glob.escape(path.name)}.{'?' * 8}.tmp":
        for leftover in filter(Path.is_file, path.parent.glob(pattern)):
            with suppress(OSError), leftover.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                leftover.unlink()


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def make_folder(path: Path) -> None:
    """Each folder that this makes is private."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(path.parent)


def lock_file(path: Path, *, thread_local: bool = True) -> FileLock:
    return FileLock(path, mode=0o600, thread_local=thread_local)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk's error names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_bytes(path: Path, data: bytes, *, replace: bool = True) -> None:
    make_folder(path.parent)
    with atomic_file(path, replace=replace) as file:
        file.write(data)


@contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    """For a path that the user chose. A link is followed, and a file that is replaced keeps its mode."""
    if path.exists() and not path.is_file():
        # Renaming over a pipe or a device would destroy it.
        with writing(path), path.open("wb") as stream:
            yield stream
    else:
        with atomic_file(path.resolve(), mode=path.stat().st_mode if path.exists() else 0o600) as file:
            yield file


def write_output(path: Path, data: bytes) -> None:
    make_folder(path.parent)
    with output_file(path) as file:
        file.write(data)


def encode_record(record: Versioned, arrays: Arrays | None = None) -> bytes:
    body = record.model_dump_json().encode()
    return RECORD_START + _checksum(body, arrays or {}) + b'",' + body[1:]


def decode_record(data: bytes, kind: type[Stored], source: object, arrays: Arrays | None = None) -> Stored:
    """`source` is what an error calls the data."""
    with reading(source):
        # Mail and editors add a final newline.
        head = _HEAD.match(data := data.strip())
        if head and head[1] == _checksum(body := b"{" + data[head.end() :], arrays or {}):
            record = kind.model_validate_json(body)
        elif (version := _stated_version(data)) > FORMAT_VERSION:
            raise LaterFormatError.of(source)
        elif version == 1 and not head:
            record = kind.model_validate_json(data)
        else:
            raise ValueError("it is damaged or was edited, as its checksum fails. Restore it from a copy.")
    record.format_version = FORMAT_VERSION
    return record


def _stated_version(data: bytes) -> int:
    try:
        return _Version.model_validate_json(data).format_version
    except ValidationError:
        return 0


def _checksum(body: bytes, arrays: Arrays) -> bytes:
    digest = hashlib.sha256(body)
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest().encode()


def write_record(path: Path, record: Versioned, *, replace: bool = True) -> None:
    write_bytes(path, encode_record(record), replace=replace)


def read_record(path: Path, kind: type[Stored]) -> Stored:
    return decode_record(path.read_bytes(), kind, path)


def try_record(path: Path, kind: type[Stored]) -> Stored | str:
    """The record, or for a list, a word for what is wrong with it."""
    try:
        return read_record(path, kind)
    except LaterFormatError:
        return "needs an upgrade"
    except InputError:
        return "damaged"
    except OSError:
        return "unreadable"


def write_archive(path: Path, record: Versioned, arrays: Arrays) -> None:
    make_folder(path.parent)
    text = np.frombuffer(encode_record(record, arrays), np.uint8)
    # Ctrl-C strikes only the main thread. Inside zipfile it would turn into a ValueError about open handles.
    with atomic_file(path) as file, ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: np.savez(file, allow_pickle=False, record=text, **arrays)).result()


def read_archive(path: Path, kind: type[Stored]) -> tuple[Stored, Arrays]:
    with path.open("rb") as file, reading(path):
        arrays = _read_arrays(file)
        text = arrays.pop("record").tobytes()
    return decode_record(text, kind, path, arrays), arrays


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
def reading(path: object) -> Iterator[None]:
    """Turn what a damaged file raises into one message that names it."""
    try:
        yield
    except ValidationError as error:
        problems = {".".join(map(str, problem["loc"])): problem["msg"] for problem in error.errors()}
        if "format_version" in problems:
            raise LaterFormatError.of(path) from None
        where, problem = next(iter(problems.items()))
        raise InputError(f"{path} is not valid: {where or 'the file'}: {problem}") from None
    except LaterFormatError:
        raise
    except (ValueError, KeyError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not valid: {error}") from None
