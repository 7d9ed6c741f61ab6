"""The passive party's model parts, and the drafts of runs still in training.

A draft pins a run's binned rows, so that it can resume whatever has become of the file. A part stays
unsettled until the active party says whether its own write happened. Only that party's word deletes one.
"""

import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from secureboost.arrays import UInt16s, UInt64s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.lookup import LookupTable, Record, StoredLookup
from secureboost.errors import InputError, ProtocolError, RefusedError
from secureboost.party.folder import PartyFolder
from secureboost.protocol.modes import Mode
from secureboost.sealed.tree import SealedTree
from secureboost.storage import (
    StrictModel,
    Versioned,
    read_archive,
    read_record,
    try_record,
    write_archive,
    write_bytes,
    write_record,
)
from secureboost.transport import federation_pb2 as wire

EXPIRY_DAYS = 7


class SealedTrees(StrictModel):
    """This party is number `party` of `group` passive ones. Continuations began at `continued_at`."""

    party: int
    group: int
    outputs: PositiveInt
    trees: list[SealedTree]
    # How many ids the active party paid for when the run began. A left join computes on that many rows.
    ids: NonNegativeInt = 0
    continued_at: list[int] = Field(default=[])

    def continued(self, ids: int) -> "SealedTrees":
        return self.model_copy(update={"ids": ids, "continued_at": [*self.continued_at, len(self.trees)]})


class StoredRound(Versioned):
    """What one round of an unfinished sealed run added at this party."""

    tag: str
    trees: list[SealedTree]
    records: list[Record]


class PassivePart(Versioned):
    run: str
    model: str
    dataset: str
    snapshot: str
    created: str
    software_version: str
    aliases: list[str]
    lookup: StoredLookup
    # Only in a sealed model's part.
    sealed: SealedTrees | None = None

    @model_validator(mode="after")
    def _check_aliases(self) -> Self:
        if len(self.aliases) != len(self.lookup.features):
            raise ValueError("the aliases do not fit the lookup table")
        return self

    def check_task(self, align: wire.Align, mode: Mode) -> None:
        """A sealed model's paths are never opened, and its secret shares serve only the same parties."""
        if mode.sealed != (self.sealed is not None):
            raise RefusedError(f"this model {'is' if self.sealed else 'is not'} sealed, and keeps its mode")
        if self.sealed and (align.party, align.group) != (self.sealed.party, self.sealed.group):
            raise RefusedError("this model was trained with other passive parties, or in another order")


@dataclass(frozen=True)
class Draft:
    """The part as the run began, and the aligned rows by bin: (features, rows).

    `marks` are half of each row's id digest, in any order. Format version 1 has none.
    """

    part: PassivePart
    binned: UInt16s
    marks: UInt64s | None


class PartStore:
    """The parts of the models of one peer."""

    def __init__(self, folder: PartyFolder, peer: str) -> None:
        self._folder = folder.path / "shares" / peer

    def survey(self) -> dict[str, PassivePart | str]:
        """By run, the part, or in a word why it cannot be read."""
        return {path.stem: try_record(path, PassivePart) for path in sorted(self._folder.glob("*.json"))}

    def all(self) -> list[PassivePart]:
        """Those that can be read."""
        parts = [part for part in self.survey().values() if isinstance(part, PassivePart)]
        return sorted(parts, key=lambda part: part.created)

    def features(self) -> Iterator[FeatureBins]:
        for part in self.all():
            yield from part.lookup.features

    def check(self) -> int:
        """Read every draft, round and part, and count the parts."""
        for path in self._folder.glob("*.rounds/*.json"):
            read_record(path, StoredRound)
        for path in self._folder.glob("*.npz"):
            read_archive(path, PassivePart)
        return len([read_record(path, PassivePart) for path in self._folder.glob("*.json")])

    def load(self, run: str) -> PassivePart:
        path = self._path(run, "json")
        if not path.exists():
            raise RefusedError("it holds no part of this model; the part was deleted or never stored there")
        if isinstance(part := try_record(path, PassivePart), str):
            raise RefusedError(
                f"it cannot read its part of this model ({part}); its operator runs `secureboost doctor`"
            )
        if part.run != run:
            raise RefusedError("its part of this model comes from another training run")
        return part

    def commit(self, part: PassivePart) -> None:
        """Safe to repeat with the same part."""
        stored = self._path(part.run, "json").exists()
        if stored and self.load(part.run).model_dump_json() != part.model_dump_json():
            raise ProtocolError("this run has already stored a different model")
        # Written afresh on a repeat, so that another run does not drop this part as an old orphan.
        write_bytes(self._path(part.run, "unsettled"), b"")
        if not stored:
            write_record(self._path(part.run, "json"), part, replace=False)

    def settle(self, word: wire.Settle) -> None:
        for runs, suffixes in (word.kept, ("npz", "unsettled")), (word.dropped, ("npz", "json", "unsettled")):
            for run, suffix in itertools.product(runs, suffixes):
                self._path(run, suffix).unlink(missing_ok=True)
        for run in *word.kept, *word.dropped:
            shutil.rmtree(self._path(run, "rounds"), ignore_errors=True)

    def old_unsettled_runs(self) -> list[str]:
        return [path.stem for path in self._folder.glob("*.unsettled") if _is_old(path)]

    def save_draft(self, draft: Draft) -> None:
        if self._path(draft.part.run, "json").exists():
            raise ProtocolError("this run has already stored a model")
        # The rounds of an earlier draft were grown on its rows and columns, and perhaps with other parties.
        shutil.rmtree(self._path(draft.part.run, "rounds"), ignore_errors=True)
        marks = {} if draft.marks is None else {"marks": draft.marks}
        write_archive(self._path(draft.part.run, "npz"), draft.part, {"binned": draft.binned, **marks})

    def load_draft(self, run: str) -> Draft:
        path = self._path(run, "npz")
        if not path.exists():
            raise RefusedError(f"it no longer holds this run (a stopped one is kept for {EXPIRY_DAYS} days)")
        part, arrays = read_archive(path, PassivePart)
        binned = arrays.get("binned", np.empty(0))
        bins = [feature.bins for feature in LookupTable.from_stored(part.lookup).features]
        whole = binned.dtype == np.uint16 and binned.shape[:-1] == (len(bins),) and binned.size > 0
        if not whole or np.any(binned.max(axis=1) >= bins):
            raise InputError(f"{path} is not valid: its rows do not fit its bins.")
        self.keep_draft(run)
        return Draft(part, binned, arrays.get("marks"))

    def save_round(self, run: str, number: int, grown: StoredRound) -> None:
        """A round that is grown again replaces the earlier one, and those that followed it go first."""
        end = next(later for later in itertools.count(number + 1) if not self.has_round(run, later))
        for later in reversed(range(number + 1, end)):
            self._round_path(run, later).unlink(missing_ok=True)
        write_record(self._round_path(run, number), grown)
        self.keep_draft(run)

    def load_round(self, run: str, number: int) -> StoredRound:
        if not self.has_round(run, number):
            raise RefusedError("it lacks a round of this run; train again without --resume")
        return read_record(self._round_path(run, number), StoredRound)

    def has_round(self, run: str, number: int) -> bool:
        return self._round_path(run, number).exists()

    def keep_draft(self, run: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._path(run, "npz"))

    def _round_path(self, run: str, number: int) -> Path:
        return self._path(run, "rounds") / f"{number}.json"

    def _path(self, run: str, suffix: str) -> Path:
        return self._folder / f"{checked_run(run)}.{suffix}"


def checked_run(run: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", run):
        raise ProtocolError("a run's id is not 32 hexadecimal digits")
    return run


def expire_drafts(folder: PartyFolder) -> None:
    for pattern in "*.npz", ".*.tmp":
        for path in folder.path.glob(f"shares/*/{pattern}"):
            if _is_old(path):
                path.unlink(missing_ok=True)
                shutil.rmtree(path.with_suffix(".rounds"), ignore_errors=True)


def _is_old(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > EXPIRY_DAYS * 86_400
    except FileNotFoundError:
        return False
