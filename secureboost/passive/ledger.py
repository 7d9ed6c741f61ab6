"""What each peer has spent on each table, kept across restarts and power cuts.

A table is known by its data set's name, its file's path and its content. Two data sets that agree in any of
these have one account, so renaming, copying or refreshing a table does not reset what was spent on it.
Likewise a peer is known by its name and by each certificate that it has called with.

Every charge is covered on the disk before it returns. So that online scores need not each wait for the disk,
a small charge pays a block ahead, on which the next ones draw. After a crash the whole block counts as spent.
"""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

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
        "ALTER TABLE spent ADD COLUMN ids_ahead INTEGER DEFAULT 0",
        "ALTER TABLE spent ADD COLUMN routed_rows_ahead INTEGER DEFAULT 0",
        "ALTER TABLE spent ADD COLUMN checksum TEXT",
        "UPDATE spent SET checksum = checksum(peer, account, disclosure, ids, routed_rows, 0, 0)",
    ),
)
# A block is at most this many ids, and at most one in so many of those spent before.
_BLOCK_IDS, _SPENT_TO_BLOCK = 1000, 100


class Cost(NamedTuple):
    disclosure: float = 0.0
    ids: int = 0
    routed_rows: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def less(self, other: "Cost") -> "Cost":
        return Cost._make(max(mine - theirs, 0) for mine, theirs in zip(self, other, strict=True))


class _Balance(NamedTuple):
    peer: str
    account: str
    spent: Cost = Cost()
    ahead: Cost = Cost()


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER_FILE
        self._lock, self._paid_ahead = threading.Lock(), False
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
                raise self._damaged("it is empty")
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON")
        database.create_function("checksum", -1, _checksum)
        with self._transaction():
            if database.execute("PRAGMA integrity_check").fetchone()[0] != "ok":
                raise self._damaged("its pages do not fit together")
            for reached, statements in enumerate(_UPGRADES[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {reached}"):
                    database.execute(statement)
            self._rows("marks")
            self._balances()

    def recover(self) -> None:
        """As a service starts. A power cut may have undone the charges that drew on a block."""
        with self._transaction():
            for balance in self._balances("ids_ahead > 0 OR routed_rows_ahead > 0"):
                self._store(balance._replace(spent=balance.spent.plus(balance.ahead), ahead=Cost()))

    def link(self, marks: Sequence[str]) -> None:
        """Note that these marks belong to one table or one peer, and merge the accounts that they had."""
        with self._transaction() as database:
            for mark in marks:
                database.execute("INSERT OR IGNORE INTO marks VALUES (?1, ?1, checksum(?1, ?1))", [mark])
            kept, *others = dict.fromkeys(self._account(mark) for mark in marks)
            for other in others:
                for mark, _ in self._rows("marks", "account = ?", other):
                    self._put("marks", mark, kept)
                merged = self._balances("? IN (peer, account)", other)
                database.execute("DELETE FROM spent WHERE ? IN (peer, account)", [other])
                for peer, account, spent, ahead in merged:
                    into = self._balance(kept, account) if peer == other else self._balance(peer, kept)
                    self._store(into._replace(spent=into.spent.plus(spent), ahead=into.ahead.plus(ahead)))

    def account(self, mark: str) -> str:
        with self._transaction():
            return self._account(mark)

    def spent(self, peer: str, mark: str) -> Cost:
        with self._transaction():
            return self._balance(peer, mark).spent

    def charge(self, peer: str, mark: str, cost: Cost) -> None:
        with self._transaction(durable=False):
            balance = self._balance(peer, mark)
            if not any(cost.less(balance.ahead)):
                self._store(balance._replace(spent=balance.spent.plus(cost), ahead=balance.ahead.less(cost)))
                return
        with self._transaction():
            balance = self._balance(peer, mark)
            block = _block(cost, balance.spent)
            self._store(balance._replace(spent=balance.spent.plus(cost), ahead=block))
            self._paid_ahead |= any(block)

    def close(self) -> None:
        # If this fails, the blocks count as after a crash.
        with suppress(InputError):
            if self._paid_ahead:
                with self._transaction():
                    for balance in self._balances():
                        self._store(balance._replace(ahead=Cost()))
        with self._lock:
            self._database.close()

    def _account(self, mark: str) -> str:
        return next((str(account) for _, account in self._rows("marks", "mark = ?", mark)), mark)

    def _balance(self, peer: str, mark: str) -> _Balance:
        key = self._account(peer), self._account(mark)
        return next(iter(self._balances("peer = ? AND account = ?", *key)), _Balance(*key))

    def _balances(self, condition: str = "1", *values: str) -> list[_Balance]:
        rows = self._rows("spent", condition, *values)
        # SQLite keeps any value in any column, and version 1 had no checksum to notice it.
        if any([*map(type, row[2:])] != [float, int, int, int, int] or min(row[2:]) < 0 for row in rows):
            raise self._damaged("an amount spent is not a number from 0 up")
        return [_Balance(row[0], row[1], Cost(*row[2:5]), Cost(0.0, *row[5:])) for row in rows]

    def _store(self, balance: _Balance) -> None:
        peer, account, (disclosure, *counts), ahead = balance
        self._put("spent", peer, account, float(disclosure), *map(int, (*counts, *ahead[1:])))

    def _rows(self, table: str, condition: str = "1", *values: str) -> list[tuple[Any, ...]]:
        rows = self._database.execute(f"SELECT * FROM {table} WHERE {condition}", values).fetchall()
        if any(row[-1] != _checksum(*row[:-1]) for row in rows):
            raise self._damaged("a checksum fails")
        return [row[:-1] for row in rows]

    def _put(self, table: str, *row: object) -> None:
        statement = f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)"
        self._database.execute(statement, (*row, _checksum(*row)))

    @contextmanager
    def _transaction(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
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

    def _damaged(self, sign: str) -> InputError:
        return InputError(
            f"{self._path} is not valid: it is damaged or was edited, as {sign}. Restore it from a copy. "
            "Deleting it would set every peer's spending back to 0."
        )


def _block(cost: Cost, spent: Cost) -> Cost:
    """Enough for some more charges like this one, if it is a small one for ids."""
    if cost.disclosure or not cost.ids:
        return Cost()
    repeats = min(_BLOCK_IDS, spent.ids // _SPENT_TO_BLOCK) // cost.ids
    return Cost(0.0, repeats * cost.ids, repeats * cost.routed_rows)


def _checksum(*row: object) -> str:
    return hashlib.sha256(ascii(row).encode()).hexdigest()[:16]


def name_mark(dataset: str) -> str:
    return f"name:{dataset}"
