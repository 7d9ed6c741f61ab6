"""A run's state after each round. It holds no key: a resumed run makes a new one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from filelock import Timeout
from pydantic import JsonValue

from secureboost import limits
from secureboost.active.models.model import AnyForest, AnyStoredForest, Costs, load_forest
from secureboost.active.training.job import Job
from secureboost.active.training.mode_choice import checkpoint_path
from secureboost.active.training.proposal import ResumeState
from secureboost.active.training.run import PeerState, Run
from secureboost.boosting.booster import Progress
from secureboost.boosting.forest import StoredForest
from secureboost.boosting.lookup import LookupTable, StoredLookup
from secureboost.boosting.tree import StoredTree
from secureboost.errors import InputError
from secureboost.options import model_options
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.routing import RecordGroup
from secureboost.sealed.forest import SealedForest, StoredSealedForest
from secureboost.sealed.tree import is_part_of
from secureboost.storage import Versioned, lock_file, read_archive, reading, write_archive

_BINS = frozenset(range(limits.MAX_BINS + 1))


class _Stored(Versioned):
    run: str
    inputs: dict[str, JsonValue]
    aliases: list[list[str]]
    groups: list[list[RecordGroup]]
    lookup: StoredLookup
    forest: AnyStoredForest
    tag: str = ""
    history: dict[str, list[float]]
    best_round: int
    costs: Costs


@dataclass(frozen=True)
class Checkpoint:
    resumed: ResumeState
    peers: PeerState
    progress: Progress[Any]
    costs: Costs


class CheckpointFile:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._trees: list[StoredTree] = []
        self._path = checkpoint_path(job.folder, job.name)
        self._data = {name: job.folder.snapshot_id(digest) for name, digest in job.examples.digests().items()}
        self.snapshot = self._data["data"]
        self._inputs: dict[str, JsonValue] = {
            **self._data,
            **model_options(job.options),
            "peers": [str(peer) for peer in job.peers],
            "continued model": str(job.base) if job.base else None,
        }

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            lock = lock_file(self._path.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self._job.name} is being trained already; wait, or choose another name."
            ) from None
        with lock:
            yield

    def exists(self) -> bool:
        return self._path.exists()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def save(self, run: Run[Any], progress: Progress[Any], costs: Costs) -> None:
        # Validating would check every record of the lookup table again, each round.
        stored = _Stored.model_construct(
            run=run.id,
            inputs=self._inputs,
            aliases=[entry.aliases for entry in run.entries],
            **run.peer_state()._asdict(),
            lookup=run.local.table.to_stored(),
            forest=self._stored_forest(progress.forest),
            history=progress.history,
            best_round=progress.best_round,
            costs=costs,
        )
        present = {
            f"present{peer}": rows for peer, rows in enumerate(run.alignment.present) if rows is not None
        }
        margins = {"margins": progress.margins}
        if progress.best_margins is not None:
            margins["best_margins"] = progress.best_margins
        write_archive(self._path, stored, {"rows": run.alignment.rows, **margins, **present})

    def _stored_forest(self, forest: AnyForest) -> StoredForest | StoredSealedForest:
        """Each tree is converted once, or a run's time would grow with the square of its length."""
        if isinstance(forest, SealedForest):
            return forest.to_stored()
        self._trees += [tree.to_stored() for tree in forest.trees[len(self._trees) :]]
        return forest.truncated(0).to_stored().model_copy(update={"trees": self._trees})

    def load(self) -> Checkpoint:
        self._trees = []
        stored, arrays = read_archive(self._path, _Stored)
        self._check_unchanged(stored.inputs)
        job = self._job
        with reading(self._path):
            rows, margins, best_margins = arrays["rows"], arrays["margins"], arrays.get("best_margins")
            present = [
                arrays[f"present{peer}"] if job.options.join == "left" else None
                for peer in range(len(job.peers))
            ]
            lookup, forest = LookupTable.from_stored(stored.lookup), load_forest(stored.forest)
            checkpoint = Checkpoint(
                ResumeState(stored.run, Alignment(rows, present), lookup, stored.aliases),
                PeerState(stored.groups, stored.tag),
                Progress(forest, margins, stored.history, stored.best_round, best_margins),
                stored.costs,
            )
            if not (_arrays_fit(checkpoint, job) and _trees_fit(checkpoint, job)):
                raise ValueError("its parts do not fit the run")
        return checkpoint

    def _check_unchanged(self, before: Mapping[str, JsonValue]) -> None:
        changes = [
            f"the {name}" if name in self._data else f"{name} (was {before[name]!r}, now {value!r})"
            for name, value in self._inputs.items()
            if before.get(name, value) != value
        ]
        if changes:
            raise InputError(
                f"{self._job.name} cannot be resumed, as these changed: {'; '.join(changes)}. "
                "Put them back, or train without --resume."
            )


def _arrays_fit(checkpoint: Checkpoint, job: Job) -> bool:
    alignment, progress = checkpoint.resumed.alignment, checkpoint.progress
    rows = alignment.rows
    indexes = [(rows, job.examples.table.rows), *((each, rows.size) for each in alignment.present)]
    return all(
        each.dtype == np.int64 and each.ndim == 1 and 0 <= each.min() <= each.max() < end
        for each, end in indexes
        if each is not None
    ) and all(
        each.shape == (len(rows), job.outputs) and each.dtype == np.float64 and np.isfinite(each).all()
        for each in (progress.margins, progress.best_margins)
        if each is not None
    )


def _trees_fit(checkpoint: Checkpoint, job: Job) -> bool:
    resumed, progress, parties = checkpoint.resumed, checkpoint.progress, len(job.peers) + 1
    forest = progress.forest
    if not (
        len(resumed.aliases) == len(job.peers)
        and isinstance(forest, SealedForest) == job.sealed
        and forest.classes == len(job.examples.labels.class_names)
        and 0 <= progress.best_round <= forest.rounds <= job.last_round
        and all(0 < len(values) <= forest.rounds for values in progress.history.values())
        and forest.own_records() == len(resumed.lookup)
    ):
        return False
    if isinstance(forest, SealedForest):
        return is_part_of(0, forest.trees, resumed.lookup.records)
    inherited = job.base.clear_forest("resuming").record_counts(parties) if job.base else [0] * parties
    records = [
        earlier + sum(len(group.splits) for group in groups)
        for earlier, groups in zip(inherited[1:], checkpoint.peers.groups, strict=True)
    ]
    return (
        forest.record_counts(parties)[1:] == records
        and all(
            split.left_bins and 0 <= split.feature < len(aliases) and set(split.left_bins) <= _BINS
            for aliases, groups in zip(resumed.aliases, checkpoint.peers.groups, strict=True)
            for group in groups
            for split in group.splits
        )
        and all(
            group.splits and 0 <= group.tree < len(forest.trees) and 0 <= group.depth < limits.MAX_DEPTH
            for groups in checkpoint.peers.groups
            for group in groups
        )
    )
