"""The passive party's tables, read once and again whenever their sources change."""

import os
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from prometheus_client import Gauge

from secureboost.arrays import Bools, Int64s, UInt64s
from secureboost.data import Table, read_id_list, read_table, sql_table
from secureboost.errors import InputError
from secureboost.party.config import Dataset
from secureboost.party.folder import PartyFolder
from secureboost.passive.ledger import Ledger, name_mark
from secureboost.protocol.alignment import digests_of

_ROWS = Gauge("secureboost_table_rows", "Rows on offer when the table was last read.", ["dataset"])
_READ_AT = Gauge("secureboost_table_read_timestamp_seconds", "When the table was last read.", ["dataset"])


@dataclass(frozen=True)
class Snapshot:
    """A table at one moment. `digests` are of the ids on offer; those that opted out are not among them.

    `time` is when the file was written or the database read, in Unix seconds.
    """

    id: str
    time: int
    table: Table
    digests: UInt64s
    withheld: Int64s

    def rows(self, offered: Int64s) -> Int64s:
        """Turn indexes into `digests` into rows of the table."""
        offered_before = self.withheld - np.arange(len(self.withheld))
        return offered + np.searchsorted(offered_before, offered, side="right")


class Catalog:
    def __init__(self, folder: PartyFolder, ledger: Ledger, encoding: str) -> None:
        self._folder, self._ledger, self._encoding = folder, ledger, encoding
        self._snapshots: dict[str, tuple[object, Snapshot]] = {}
        self._objections: dict[str, tuple[object, UInt64s]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def snapshot(self, name: str) -> Snapshot:
        with self._locks[name]:
            state = self.state(name)
            if name not in self._snapshots or self._snapshots[name][0] != state:
                self._snapshots[name] = state, self._read(name)
            return self._snapshots[name][1]

    def state(self, name: str) -> object:
        """Changes when the table is to be read again. A database gives no sign, so there the clock does."""
        dataset = self._folder.config.datasets[name]
        if dataset.database_env:
            source: object = dataset.database_env, dataset.file, time.monotonic() // dataset.refresh_seconds
        else:
            source = self._file_state(dataset, dataset.file)
        return source, dataset.id, dataset.opted_out and self._file_state(dataset, dataset.opted_out)

    def opted_out(self, name: str, digests: UInt64s) -> Bools:
        dataset = self._folder.config.datasets[name]
        if not dataset.opted_out:
            return np.zeros(len(digests), np.bool_)
        state, known = self._file_state(dataset, dataset.opted_out), self._objections.get(name)
        if known is None or known[0] != state:
            ids = read_id_list(self._path(dataset.opted_out), dataset.id, dataset.encoding or self._encoding)
            # Half a digest is enough: a chance match withholds one row too many, never one too few.
            known = self._objections[name] = state, np.sort(digests_of(ids)[:, 0])
        listed, asked = known[1], digests[:, 0]
        return np.asarray(listed.searchsorted(asked, "right") > listed.searchsorted(asked))

    def _read(self, name: str) -> Snapshot:
        dataset = self._folder.config.datasets[name]
        if dataset.database_env:
            written = time.time()
            table = database_table(dataset.database_env, dataset.file, dataset.id)
            place = f"database:{dataset.database_env}:{dataset.file}"
        else:
            table = read_table(self._path(dataset.file), dataset.id, dataset.encoding or self._encoding)
            written = self._path(dataset.file).stat().st_mtime
            place = f"path:{self._path(dataset.file).resolve()}"
        digests = digests_of(table.ids)
        if len(withheld := np.flatnonzero(self.opted_out(name, digests))):
            digests = np.delete(digests, withheld, axis=0)
        content = self._folder.snapshot_id(table.fingerprint())
        self._ledger.link([name_mark(name), place, f"content:{content}"])
        _ROWS.labels(name).set(len(digests))
        _READ_AT.labels(name).set_to_current_time()
        return Snapshot(content, int(written), table, digests, withheld)

    def _file_state(self, dataset: Dataset, file: str) -> object:
        try:
            status = self._path(file).stat()
        except OSError as error:
            raise InputError(f"{self._path(file)} cannot be read: {error.strerror}.") from None
        # Unlike the time of writing, the last is moved by chmod and by a copy that preserves times.
        return file, dataset.id, dataset.encoding, status.st_ino, status.st_size, status.st_ctime_ns

    def _path(self, file: str) -> Path:
        return self._folder.path / file


def database_table(variable: str, table: str, id_columns: list[str]) -> Table:
    """The URL holds a password, so it is kept in the environment and never in party.toml."""
    if not variable.isidentifier():
        raise InputError("--database-env takes the name of an environment variable, not the URL itself.")
    if not (url := os.environ.get(variable)):
        raise InputError(f"Set {variable} to the database's URL, such as postgresql://user:password@host/db.")
    return sql_table(url, table, id_columns)
