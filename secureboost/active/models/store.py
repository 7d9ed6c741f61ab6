"""A party's models, as immutable versions under a name: adding, listing, choosing and deleting them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from secureboost.active.connection import dial_all
from secureboost.active.models.model import ActivePart, Model
from secureboost.errors import InputError, LinkError, RefusedError
from secureboost.party.config import checked_name
from secureboost.party.folder import PartyFolder
from secureboost.protocol.messages import ask_each
from secureboost.storage import Versioned, read_record, write_bytes, write_record
from secureboost.transport import federation_pb2 as wire


class Current(Versioned):
    version: int
    # The newest version when this one was chosen; a later training run takes over again.
    newest: int


class ModelStore:
    def __init__(self, folder: PartyFolder) -> None:
        self._folder = folder.path / "models"

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self._folder.glob("*/[0-9]*.json")})

    def versions(self, name: str) -> list[int]:
        return self._numbers(name, "json")

    def all(self) -> list[Model]:
        return [self.load(f"{name}@{version}") for name in self.names() for version in self.versions(name)]

    def current_version(self, name: str) -> int:
        versions = self.versions(name)
        if not versions:
            raise InputError(f"There is no model {name} (stored: {', '.join(self.names()) or 'none'}).")
        if (path := self._path(name, "current.json")).exists():
            chosen = read_record(path, Current)
            if chosen.version in versions and versions[-1] <= chosen.newest:
                return chosen.version
        return versions[-1]

    def resolve(self, reference: str) -> tuple[str, int]:
        """`NAME` for the current version, or `NAME@3`."""
        name, given, number = reference.partition("@")
        version = self.current_version(name)
        if given:
            if number not in (versions := list(map(str, self.versions(name)))):
                raise InputError(f"{name} has no version {number!r} (stored: {', '.join(versions)}).")
            version = int(number)
        return name, version

    def load(self, reference: str) -> Model:
        name, version = self.resolve(reference)
        return Model(name, version, read_record(self._path(name, f"{version}.json"), ActivePart))

    def add(self, name: str, part: ActivePart) -> Model:
        """The commit point of a run. The caller holds the name's lock."""
        version = max([0, *self.versions(name), *self._numbers(name, "deleted")]) + 1
        write_record(self._path(name, f"{version}.json"), part, replace=False)
        return Model(name, version, part)

    def make_current(self, model: Model) -> None:
        chosen = Current(version=model.version, newest=self.versions(model.name)[-1])
        write_record(self._path(model.name, "current.json"), chosen)

    def remove(self, model: Model) -> None:
        # The mark keeps a version's number from ever meaning another model.
        write_bytes(self._path(model.name, f"{model.version}.deleted"), b"")
        self._path(model.name, f"{model.version}.json").unlink()

    def _numbers(self, name: str, suffix: str) -> list[int]:
        stems = (path.stem for path in self._path(name, "").glob(f"*.{suffix}"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, name: str, file: str) -> Path:
        return self._folder / checked_name(name, "model") / file


class Listed(NamedTuple):
    model: str
    current: bool
    created: str
    objective: str
    trees: int
    rows: int
    peers: str


def list_models(folder: PartyFolder) -> list[Listed]:
    store = ModelStore(folder)
    with models_lock(folder):
        return [
            Listed(
                str(model),
                model.version == store.current_version(model.name),
                model.part.created,
                model.forest.objective,
                len(model.forest.trees),
                model.part.rows,
                " ".join(f"{peer.name}:{peer.dataset}" for peer in model.part.peers),
            )
            for model in store.all()
        ]


def make_current(folder: PartyFolder, reference: str) -> Model:
    store = ModelStore(folder)
    store.make_current(model := store.load(reference))
    folder.log("current", model=str(model))
    return model


def delete(folder: PartyFolder, reference: str, *, here_only: bool = False) -> list[Model]:
    """`NAME@3`, `NAME@all`, or `NAME` if it has one version."""
    store, (name, _, version) = ModelStore(folder), reference.partition("@")
    with models_lock(folder):
        store.current_version(name)
        versions = store.versions(name)
        if not version and len(versions) > 1:
            raise InputError(
                f"{name} has {len(versions)} versions. Name one, as in {name}@{versions[0]}, or {name}@all."
            )
        references = [f"{name}@{each}" for each in versions] if version == "all" else [reference]
        models = [store.load(each) for each in references]
        try:
            remove_everywhere(folder, models, here_only)
        except (InputError, LinkError, RefusedError) as error:
            raise type(error)(
                f"{reference} is still stored here, though a peer may have dropped its part: {error}\n"
                "Delete it again later, or with --here-only if that peer is gone for good."
            ) from None
    return models


def remove_everywhere(folder: PartyFolder, models: Sequence[Model], here_only: bool = False) -> None:
    """Peers go first: a model that is still listed can be deleted again, and a forgotten one cannot."""
    store, doomed = ModelStore(folder), set(map(str, models))
    # One run is stored under two names if an estimator was saved twice.
    needed = {model.part.run for model in store.all() if str(model) not in doomed}
    dropped: dict[str, set[str]] = {}
    for model in models:
        for peer in () if here_only or model.part.run in needed else model.part.peers:
            dropped.setdefault(peer.name, set()).add(model.part.run)
    with dial_all(folder, list(dropped)) as links:
        ask_each(links, [wire.Settle(dropped=runs) for runs in dropped.values()], wire.Done)
    for model in models:
        store.remove(model)
        folder.log("delete", model=str(model), run=model.part.run, peers=list(dropped))


def models_lock(folder: PartyFolder) -> FileLock:
    return FileLock(folder.path / ".models.lock")
