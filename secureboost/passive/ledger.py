"""What each peer has spent on each table, kept across restarts.

A table is known by its data set's name, its file's path and its content. Two data sets that agree in any of
these have one account, so renaming, copying or refreshing a table does not reset what was spent on it.
Likewise a peer is known by its name and by each certificate that it has called with.
"""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from secureboost.errors import InputError

_FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS marks (mark TEXT PRIMARY KEY, account TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS spent (
        peer TEXT, account TEXT, disclosure REAL, ids INTEGER, routed_rows INTEGER,
        PRIMARY KEY (peer, account)
    );
    PRAGMA user_version = {_FORMAT_VERSION};
    COMMIT;
"""
_ADD = """
    INSERT INTO spent VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        disclosure = disclosure + excluded.disclosure,
        ids = ids + excluded.ids,
        routed_rows = routed_rows + excluded.routed_rows
"""


class Cost(NamedTuple):
    disclosure: float = 0.0
    ids: int = 0
    routed_rows: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def less(self, other: "Cost") -> "Cost":
        return Cost._make(max(mine - theirs, 0) for mine, theirs in zip(self, other, strict=True))


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger.sqlite"
        self._lock = threading.Lock()
        self._path.touch(0o600)
        self._database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        with self._named_errors():
            if self._database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
                raise InputError(
                    f"{self._path} has a format that this SecureBoost does not know; upgrade it."
                )
            # A charge outlives the process at once, without a wait for the disk on every score.
            self._database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")

    def link(self, marks: Sequence[str]) -> None:
        """Note that these marks belong to one table or one peer, and merge the accounts that they had."""
        with self._transaction() as database:
            database.executemany(
                "INSERT OR IGNORE INTO marks VALUES (?, ?)", [(mark, mark) for mark in marks]
            )
            kept, *others = dict.fromkeys(self._account(mark) for mark in marks)
            for other in others:
                database.execute("UPDATE marks SET account = ? WHERE account = ?", (kept, other))
                query = "DELETE FROM spent WHERE ? IN (peer, account) RETURNING *"
                for peer, account, *cost in database.execute(query, (other,)).fetchall():
                    database.execute(_ADD, (kept, account, *cost) if peer == other else (peer, kept, *cost))

    def account(self, mark: str) -> str:
        with self._transaction():
            return self._account(mark)

    def spent(self, peer: str, mark: str) -> Cost:
        with self._transaction() as database:
            query = "SELECT disclosure, ids, routed_rows FROM spent WHERE peer = ? AND account = ?"
            cost = Cost(*database.execute(query, (self._account(peer), self._account(mark))).fetchone() or ())
        # SQLite keeps any value in any column.
        if not all(type(part) is type(zero) and part >= 0 for part, zero in zip(cost, Cost(), strict=True)):
            raise InputError(f"{self._path} is not valid: an amount spent is not a number from 0 up.")
        return cost

    def charge(self, peer: str, mark: str, cost: Cost) -> None:
        with self._transaction() as database:
            database.execute(_ADD, (self._account(peer), self._account(mark), *cost))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _account(self, mark: str) -> str:
        found = self._database.execute("SELECT account FROM marks WHERE mark = ?", (mark,)).fetchone()
        return str(found[0]) if found else mark

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._named_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        # SQLite's message may quote damaged bytes, which Python then fails to decode.
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise InputError(f"{self._path} cannot be used: {error}") from None


def name_mark(dataset: str) -> str:
    return f"name:{dataset}"
