"""The ledger's SQLite file: its format, its transactions, and the checksum on every row."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from secureboost.errors import InputError
from secureboost.storage import LaterFormatError, lock_file

LEDGER_FILE = "ledger.sqlite"
_FORMAT_VERSION = 2
# For each version, what makes the next of it. The SQL here is plain enough for any SQLite that Python takes.
_UPGRADES = (
    (
        "CREATE TABLE marks (mark TEXT PRIMARY KEY, account TEXT NOT NULL)",
        """CREATE TABLE spent (
            peer TEXT, account TEXT, disclosure REAL, ids INTEGER, routed_rows INTEGER,
            PRIMARY KEY (peer, account)
        )""",
    ),
    (
        "ALTER TABLE marks ADD COLUMN checksum TEXT",
        "UPDATE marks SET checksum = checksum(mark, account)",
        "ALTER TABLE spent RENAME TO spent_before",
        # The year 0 stands for all time.
        """CREATE TABLE spent (
            peer TEXT, account TEXT, year INTEGER,
            disclosure REAL, ids INTEGER, routed_rows INTEGER, runs INTEGER, measurements INTEGER,
            ids_ahead INTEGER, routed_rows_ahead INTEGER, checksum TEXT,
            PRIMARY KEY (peer, account, year)
        )""",
        """INSERT INTO spent SELECT peer, account, 0, disclosure, ids, routed_rows, 0, 0, 0, 0,
            checksum(peer, account, 0, disclosure, ids, routed_rows, 0, 0, 0, 0) FROM spent_before""",
        "DROP TABLE spent_before",
        """CREATE TABLE people (
            peer TEXT, year INTEGER, bucket INTEGER, marks BLOB, scores BLOB, models BLOB, checksum TEXT,
            PRIMARY KEY (peer, year, bucket)
        )""",
        """CREATE TABLE models (
            peer TEXT, year INTEGER, name TEXT, number INTEGER, checksum TEXT, PRIMARY KEY (peer, year, name)
        )""",
        """CREATE TABLE outlines (
            peer TEXT, year INTEGER, name TEXT, outline BLOB, checksum TEXT, PRIMARY KEY (peer, year, name)
        )""",
    ),
)


def this_year() -> int:
    return datetime.now(UTC).year


class LedgerFile:
    """Rows are read and written inside a transaction."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / LEDGER_FILE, threading.Lock()
        with lock_file(folder / ".ledger.lock"):
            if new := not self._path.exists():
                self._path.touch(0o600)
            self._database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            try:
                self._open(new)
            except BaseException:
                self._database.close()
                if new:
                    self._path.unlink()
                raise

    def _open(self, new: bool) -> None:
        database = self._database
        with self._named_errors():
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > _FORMAT_VERSION:
                raise LaterFormatError.of(self._path)
            if version < 1 and not new:
                raise self.damaged("it is empty")
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON")
        database.create_function("checksum", -1, _checksum)
        with self.transaction():
            if database.execute("PRAGMA integrity_check").fetchone()[0] != "ok":
                raise self.damaged("its pages do not fit together")
            for reached, statements in enumerate(_UPGRADES[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {reached}"):
                    database.execute(statement)
            self.rows("marks")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def account(self, mark: str) -> str:
        return next((str(account) for _, account in self.rows("marks", "mark = ?", mark)), mark)

    def rows(self, table: str, condition: str = "1", *values: object) -> list[tuple[Any, ...]]:
        rows = self._database.execute(f"SELECT * FROM {table} WHERE {condition}", values).fetchall()
        if any(row[-1] != _checksum(*row[:-1]) for row in rows):
            raise self.damaged("a checksum fails")
        return [row[:-1] for row in rows]

    def put(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        for row in rows:
            statement = f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)"
            self._database.execute(statement, (*row, _checksum(*row)))

    def delete(self, table: str, condition: str, *values: object) -> None:
        self._database.execute(f"DELETE FROM {table} WHERE {condition}", values)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """One that is not durable still outlives the process."""
        with self._lock, self._named_errors(), self._database:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        # SQLite's message may quote damaged bytes, which Python then fails to decode.
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise InputError(f"{self._path} cannot be used: {error}") from None

    def damaged(self, sign: str) -> InputError:
        return InputError(
            f"{self._path} is not valid: it is damaged or was edited, as {sign}. Restore it from a copy. "
            "Deleting it would set every peer's spending back to 0."
        )


def _checksum(*row: object) -> str:
    short = tuple(hashlib.sha256(each).digest() if isinstance(each, bytes) else each for each in row)
    return hashlib.sha256(ascii(short).encode()).hexdigest()[:16]
