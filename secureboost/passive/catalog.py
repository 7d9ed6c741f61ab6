"""The passive party's tables, read again whenever their sources change, less the people who opted out."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from prometheus_client import Gauge

from secureboost.arrays import Bools, Int64s, UInt64s
from secureboost.data import Table, read_table, sql_table
from secureboost.errors import InputError
from secureboost.monitoring import note
from secureboost.party.config import Config, Dataset, OptOutList
from secureboost.party.folder import PartyFolder
from secureboost.passive.consent import Matcher, Objectors
from secureboost.passive.health import mark_fault
from secureboost.passive.ledger import Ledger, name_mark
from secureboost.passive.refresh import Refresh, check_lists, list_sizes_file, record_lists, summary_file
from secureboost.protocol.alignment import digests_of

_WATCH_SECONDS = 1.0
_ROWS = Gauge("secureboost_table_rows", "Rows on offer when the table was last read.", ["dataset"])
_READ_AT = Gauge("secureboost_table_read_timestamp_seconds", "When the table was last read.", ["dataset"])
_HELD_BACK = Gauge(
    "secureboost_table_held_back",
    "1 while the newest table, or an opt-out list, cannot be used.",
    ["dataset"],
)

logger = logging.getLogger(__name__)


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
    loaded: "_Loaded"

    def rows(self, offered: Int64s) -> Int64s:
        """Turn indexes into `digests` into rows of the table."""
        offered_before = self.withheld - np.arange(len(self.withheld))
        return offered + np.searchsorted(offered_before, offered, side="right")


@dataclass(frozen=True, repr=False)
class _Withheld:
    """`marks` ascend, and are of the listed ids and of these rows' ids."""

    lists: object
    rows: Int64s
    marks: UInt64s


@dataclass(repr=False, eq=False)
class _Loaded:
    """A good table, with all of its rows."""

    id: str
    time: int
    table: Table
    digests: UInt64s
    matcher: Matcher
    withheld: _Withheld | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _Slot:
    """`tried` is the state of the source at the last reading, which `fault` kept from going live."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    origin: object = None
    tried: object = None
    fault: object = None
    loaded: _Loaded | None = None
    snapshot: Snapshot | None = None


class Catalog:
    def __init__(self, folder: PartyFolder, ledger: Ledger, encoding: str) -> None:
        self._folder, self._ledger, self._encoding = folder, ledger, encoding
        self._slots: defaultdict[str, _Slot] = defaultdict(_Slot)
        self._lists: tuple[object, list[Objectors]] = [], []

    def snapshot(self, name: str) -> Snapshot:
        """The newest good table."""
        slot = self._slots[name]
        with slot.lock:
            try:
                loaded = self._newest_good(name, slot)
                withheld = self._withheld(name, loaded).rows
            except (InputError, OSError):
                self._report(name, held_back=True)
                raise
            self._report(name, held_back=slot.fault is not None)
            if not (slot.snapshot and slot.snapshot.withheld is withheld):
                digests = np.delete(loaded.digests, withheld, axis=0) if len(withheld) else loaded.digests
                slot.snapshot = Snapshot(loaded.id, loaded.time, loaded.table, digests, withheld, loaded)
                _ROWS.labels(name).set(len(digests))
            return slot.snapshot

    def state(self, name: str) -> object:
        """Changes when the snapshot may have."""
        config = self._folder.config
        lists = self._lists_state(config), _file_state(list_sizes_file(self._folder))
        return self._source_state(config.datasets[name]), self._verdict_state(name), lists

    def anyone_opted_out(self) -> bool:
        return any(map(len, self._objectors(self._folder.config)[1]))

    def opted_out(self, name: str, snapshot: Snapshot, marks: UInt64s) -> Bools:
        """By the lists as they are now, however old the snapshot is. `marks` are digests' first halves."""
        # Half a digest is enough: a chance match withholds one row too many, never one too few.
        listed = self._withheld(name, snapshot.loaded).marks
        return np.asarray(listed.searchsorted(marks, "right") > listed.searchsorted(marks))

    def watch(self, stopped: threading.Event) -> None:
        """Follow each shared table, so that a good one is at hand and a broken one is reported."""
        seen: dict[str, object] = {}
        while not stopped.wait(_WATCH_SECONDS):
            names = []
            # Whoever calls next meets a broken party.toml too, and reports it.
            with suppress(InputError, OSError):
                names = [name for name, dataset in self._folder.config.datasets.items() if dataset.shared]
            for name in names:
                try:
                    if not stopped.is_set() and seen.get(name) != (state := self.state(name)):
                        seen[name] = state
                        self.snapshot(name)
                except Exception as error:
                    if not stopped.is_set():
                        logger.error("The data set %s cannot be served. %s", name, error)

    def _newest_good(self, name: str, slot: _Slot) -> _Loaded:
        dataset = self._folder.config.datasets[name]
        origin = dataset.database_env, dataset.file, dataset.id
        if slot.origin != origin:
            # The last good table of another source is not what the operator now offers.
            slot.origin, slot.loaded, slot.snapshot = origin, None, None
        state, verdict = self._source_state(dataset), self._verdict_state(name)
        if slot.loaded is None or slot.tried != state or slot.fault not in (None, verdict):
            try:
                slot.loaded, slot.fault = self._load(name, dataset, state), None
            except (InputError, OSError) as error:
                if slot.loaded is None:
                    raise
                slot.fault = verdict
                logger.error("The last good table stays in use. %s", error)
                note("refresh_failed", dataset=name)
            slot.tried = state
        return slot.loaded

    def _load(self, name: str, dataset: Dataset, state: object) -> _Loaded:
        path, written = self._folder.path / dataset.file, time.time()
        table, refresh = read_dataset(self._folder, name, self._encoding)
        if dataset.database_env:
            place = f"database:{dataset.database_env}:{dataset.file}"
        else:
            place, written = f"path:{path.resolve()}", path.stat().st_mtime
            if self._source_state(dataset) != state:
                raise InputError(
                    f"{path} is still being written. Write a new file and rename it over the old."
                )
        refresh.check()
        refresh.record()
        self._ledger.link([name_mark(name), place, f"content:{refresh.content}"])
        _READ_AT.labels(name).set_to_current_time()
        return _Loaded(refresh.content, int(written), table, digests_of(table.ids), Matcher(table))

    def _withheld(self, name: str, loaded: _Loaded) -> _Withheld:
        config = self._folder.config
        state, lists = self._objectors(config)
        with loaded.lock:
            if loaded.withheld is None or loaded.withheld.lists != state:
                rows = np.flatnonzero(withheld_rows(config, name, loaded.matcher, lists))
                digests = np.concatenate([loaded.digests[rows], *(each.digests for each in lists)])
                loaded.withheld = _Withheld(state, rows, np.sort(digests[:, 0]))
            return loaded.withheld

    def _objectors(self, config: Config) -> tuple[object, list[Objectors]]:
        state, known = self._lists_state(config), self._lists
        if known[0] != state:
            known = state, read_lists(self._folder, config, self._encoding)
            record_lists(self._folder, known[1])
            self._lists = known
        return known

    def _report(self, name: str, *, held_back: bool) -> None:
        _HELD_BACK.labels(name).set(held_back)
        mark_fault(self._folder, name, held_back)

    def _source_state(self, dataset: Dataset) -> object:
        """A database gives no sign of a change, so there the clock does."""
        if dataset.database_env:
            sign: object = time.monotonic() // dataset.refresh_seconds
        else:
            sign = _file_state(self._folder.path / dataset.file)
        return dataset.database_env, dataset.file, dataset.id, dataset.encoding, sign

    def _verdict_state(self, name: str) -> object:
        """Changes when a table that was held back may pass."""
        return _file_state(summary_file(self._folder, name)), self._folder.config.datasets[name].columns

    def _lists_state(self, config: Config) -> list[tuple[OptOutList, object]]:
        return [(entry, _file_state(self._folder.path / entry.file)) for entry in config.opt_out_lists]


def _file_state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as error:
        return error.errno
    # Unlike the time of writing, the last is moved by chmod and by a copy that preserves times.
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_dataset(folder: PartyFolder, name: str, encoding: str) -> tuple[Table, Refresh]:
    """The source as it is now, not yet judged."""
    dataset = folder.config.datasets[name]
    if dataset.database_env:
        table, file = database_table(dataset.database_env, dataset.file, dataset.id), None
    else:
        table = read_table(file := folder.path / dataset.file, dataset.id, dataset.encoding or encoding)
    return table, Refresh(folder, name, table, dataset.columns, file)


def read_lists(folder: PartyFolder, config: Config, encoding: str) -> list[Objectors]:
    lists = [Objectors.read(folder.path, entry, encoding) for entry in config.opt_out_lists]
    check_lists(folder, lists)
    return lists


def withheld_rows(config: Config, name: str, matcher: Matcher, lists: Sequence[Objectors]) -> Bools:
    found = [matcher.rows(each, own=config.is_own_list(name, each.entry)) for each in lists]
    return np.asarray(np.logical_or.reduce(found))


def database_table(variable: str, table: str, id_columns: list[str]) -> Table:
    """The URL holds a password, so it is kept in the environment and never in party.toml."""
    if not variable.isidentifier():
        raise InputError("--database-env takes the name of an environment variable, not the URL itself.")
    if not (url := os.environ.get(variable)):
        raise InputError(f"Set {variable} to the database's URL, such as postgresql://user:password@host/db.")
    return sql_table(url, table, id_columns)
