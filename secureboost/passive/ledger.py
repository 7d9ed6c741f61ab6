"""What each peer has spent on each table, kept across restarts and power cuts.

A table is known by its data set's name, its file's path and its content. Two data sets that agree in any of
these have one account, so renaming, copying or refreshing a table does not reset what was spent on it.
Likewise a peer is known by its name and by each certificate that it has called with.

Every charge is covered on the disk before it returns. So that online scores need not each wait for the disk,
a small charge pays a block ahead, on which the next ones draw. After a crash the whole block counts as spent.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from secureboost.errors import InputError
from secureboost.passive.ledger_file import LedgerFile, this_year
from secureboost.passive.people import People, merge_peers

# A block is at most this many ids, and at most one in so many of those spent before.
_BLOCK_IDS, _SPENT_TO_BLOCK = 1000, 100
_ALL_TIME = 0


class Cost(NamedTuple):
    disclosure: float = 0.0
    ids: int = 0
    routed_rows: int = 0
    runs: int = 0
    measurements: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def less(self, other: "Cost") -> "Cost":
        return Cost._make(max(mine - theirs, 0) for mine, theirs in zip(self, other, strict=True))


class _Balance(NamedTuple):
    peer: str
    account: str
    year: int
    spent: Cost = Cost()
    ahead: Cost = Cost()


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._file, self._paid_ahead = LedgerFile(folder), False
        try:
            with self._file.transaction():
                self._balances()
        except BaseException:
            self._file.close()
            raise

    def recover(self) -> None:
        """As a service starts. A power cut may have undone the charges that drew on a block."""
        with self._file.transaction():
            for balance in self._balances("ids_ahead > 0 OR routed_rows_ahead > 0"):
                self._store(balance._replace(spent=balance.spent.plus(balance.ahead), ahead=Cost()))

    def link(self, marks: Sequence[str]) -> None:
        """Note that these marks belong to one table or one peer, and merge the accounts that they had."""
        file = self._file
        with file.transaction() as database:
            for mark in marks:
                database.execute("INSERT OR IGNORE INTO marks VALUES (?1, ?1, checksum(?1, ?1))", [mark])
            kept, *others = dict.fromkeys(map(file.account, marks))
            for other in others:
                file.put("marks", [(mark, kept) for mark, _ in file.rows("marks", "account = ?", other)])
                merged = self._balances("? IN (peer, account)", other)
                file.delete("spent", "? IN (peer, account)", other)
                for peer, account, year, spent, ahead in merged:
                    into = self._balance(*((kept, account) if peer == other else (peer, kept)), year)
                    self._store(into._replace(spent=into.spent.plus(spent), ahead=into.ahead.plus(ahead)))
                merge_peers(file, other, kept)

    def account(self, mark: str) -> str:
        with self._file.transaction():
            return self._file.account(mark)

    def spent(self, peer: str, mark: str) -> Cost:
        """What counts for all time, and what counts for this year."""
        with self._file.transaction():
            key = self._file.account(peer), self._file.account(mark), _ALL_TIME, this_year()
            balances = self._balances("peer = ? AND account = ? AND year IN (?, ?)", *key)
        return reduce(Cost.plus, (balance.spent for balance in balances), Cost())

    def charge(self, peer: str, mark: str, cost: Cost, *, yearly: bool = False) -> None:
        year = this_year() if yearly else _ALL_TIME
        with self._file.transaction(durable=False):
            balance = self._balance(peer, mark, year)
            if not any(cost.less(balance.ahead)):
                self._store(balance._replace(spent=balance.spent.plus(cost), ahead=balance.ahead.less(cost)))
                return
        with self._file.transaction():
            balance = self._balance(peer, mark, year)
            block = _block(cost, balance.spent)
            self._store(balance._replace(spent=balance.spent.plus(cost), ahead=block))
            self._paid_ahead |= any(block)

    def refund(self, peer: str, mark: str, cost: Cost) -> None:
        """Take back some of a yearly charge."""
        with self._file.transaction(durable=False):
            balance = self._balance(peer, mark, this_year())
            self._store(balance._replace(spent=balance.spent.less(cost)))

    @contextmanager
    def people(self, peer: str) -> Iterator[People]:
        """This year's counts for a peer. Changes are on the disk at the end, or undone by an exception."""
        with self._file.transaction():
            yield People(self._file, self._file.account(peer), this_year())

    def close(self) -> None:
        # If this fails, the blocks count as after a crash.
        with suppress(InputError):
            if self._paid_ahead:
                with self._file.transaction():
                    for balance in self._balances():
                        self._store(balance._replace(ahead=Cost()))
        self._file.close()

    def _balance(self, peer: str, mark: str, year: int) -> _Balance:
        key = self._file.account(peer), self._file.account(mark), year
        return next(iter(self._balances("peer = ? AND account = ? AND year = ?", *key)), _Balance(*key))

    def _balances(self, condition: str = "1", *values: object) -> list[_Balance]:
        rows = self._file.rows("spent", condition, *values)
        # SQLite keeps any value in any column, and version 1 had no checksum to notice it.
        if any([*map(type, row[3:])] != [float, *[int] * 6] or min(row[3:]) < 0 for row in rows):
            raise self._file.damaged("an amount spent is not a number from 0 up")
        return [_Balance(row[0], row[1], row[2], Cost(*row[3:8]), Cost(0.0, *row[8:])) for row in rows]

    def _store(self, balance: _Balance) -> None:
        peer, account, year, (disclosure, *counts), ahead = balance
        amounts = float(disclosure), *map(int, (*counts, ahead.ids, ahead.routed_rows))
        self._file.put("spent", [(peer, account, year, *amounts)])


def _block(cost: Cost, spent: Cost) -> Cost:
    """Enough for some more charges like this one, if it is a small one for ids."""
    if cost.disclosure or not cost.ids:
        return Cost()
    repeats = min(_BLOCK_IDS, spent.ids // _SPENT_TO_BLOCK) // cost.ids
    return Cost(0.0, repeats * cost.ids, repeats * cost.routed_rows)


def name_mark(dataset: str) -> str:
    return f"name:{dataset}"
