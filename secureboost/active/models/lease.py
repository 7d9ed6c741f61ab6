"""Models that last only as long as the estimator that fitted them, unless they are saved."""

import secrets
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from secureboost.active.models.model import Model
from secureboost.active.models.store import ModelStore, models_lock, remove_everywhere
from secureboost.errors import InputError, SecureBoostError
from secureboost.party.config import checked_name
from secureboost.party.folder import PartyFolder
from secureboost.storage import lock_file, write_bytes

_UNSAVED = "unsaved"


def save_as(folder: PartyFolder, model: Model, name: str) -> Model:
    """Store a model as the next version of a name. Its peers' parts serve both."""
    store = ModelStore(folder)
    with models_lock(folder):
        if store.load(str(model)).part.run != model.part.run:
            raise InputError(
                f"{model} in {folder.path} is another model. Save from the party that trained it."
            )
        if _unsaved_mark(folder, name).exists():
            raise InputError(f"{name} lasts only as long as its estimator. Save under a name of your own.")
        saved = store.add(name, model.part)
    folder.log("save", model=str(saved), run=model.part.run)
    return saved


class Lease:
    """A fresh model name, whose model the next `sweep` deletes once this object is gone.

    Its lock is freed with it, or however the process ends. Pickling makes the model permanent, since
    nothing can tell when a pickle will be read.
    """

    def __init__(self, folder: PartyFolder) -> None:
        self.name = f"fit-{secrets.token_hex(6)}"
        self._mark = _unsaved_mark(folder, self.name)
        with models_lock(folder):
            write_bytes(self._mark, b"")
            self._lock = _lock_of(self._mark)
            self._lock.acquire()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self._mark.unlink(missing_ok=True)
        return type(None), ()


def sweep(folder: PartyFolder, peers: Collection[str]) -> None:
    """Delete the models of ended leases, if their peers are among these. What fails is left for next time."""
    store = ModelStore(folder)
    with models_lock(folder):
        for mark in list(folder.path.glob(f"models/*/{_UNSAVED}")):
            name = mark.parent.name
            with suppress(Timeout, SecureBoostError):
                with _lock_of(mark).acquire(timeout=0):
                    models = [store.load(f"{name}@{version}") for version in store.versions(name)]
                    # Pickling may have removed the mark just before the lease ended.
                    if not mark.exists() or any(
                        peer.name not in peers for model in models for peer in model.part.peers
                    ):
                        continue
                    remove_everywhere(folder, list(map(str, models)))
                for leftover in folder.path.glob(f"checkpoints/{name}.*"):
                    leftover.unlink()
                shutil.rmtree(mark.parent)


def _unsaved_mark(folder: PartyFolder, name: str) -> Path:
    return folder.path / "models" / checked_name(name, "model") / _UNSAVED


def _lock_of(mark: Path) -> FileLock:
    return lock_file(mark.with_name("lease.lock"), thread_local=False)
