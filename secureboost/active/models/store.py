"""A party's models, as immutable versions under a name: adding, listing, choosing and deleting them."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from secureboost.active.connection import dial_all
from secureboost.active.models.model import ActivePart, Model
from secureboost.errors import InputError, LinkError, RefusedError
from secureboost.party.config import checked_name
from secureboost.party.folder import PartyFolder
from secureboost.protocol.messages import ask_each
from secureboost.storage import Versioned, lock_file, read_record, try_record, write_bytes, write_record
from secureboost.transport import federation_pb2 as wire

_UNKNOWN = ""


class Current(Versioned):
    version: int
    # The newest version when this one was chosen; a later training run takes over again.
    newest: int


class Unreadable(NamedTuple):
    """A version whose file cannot be read, and in a word why."""

    name: str
    version: int
    status: str

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


class Survey(NamedTuple):
    models: list[Model]
    unreadable: list[Unreadable]


class ModelStore:
    def __init__(self, folder: PartyFolder) -> None:
        self._folder = folder.path / "models"

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self._folder.glob("*/[0-9]*.json")})

    def versions(self, name: str) -> list[int]:
        return self._numbers(name, "json")

    def survey(self, only_name: str | None = None) -> Survey:
        found = Survey([], [])
        for name in [only_name] if only_name else self.names():
            for version in self.versions(name):
                if isinstance(part := try_record(self._path(name, f"{version}.json"), ActivePart), str):
                    found.unreadable.append(Unreadable(name, version, part))
                else:
                    found.models.append(Model(name, version, part))
        return found

    def all(self) -> list[Model]:
        """Those that can be read."""
        return self.survey().models

    def known_versions(self, name: str) -> list[int]:
        if not (versions := self.versions(name)):
            raise InputError(f"There is no model {name} (stored: {', '.join(self.names()) or 'none'}).")
        return versions

    def current_version(self, name: str) -> int:
        versions = self.known_versions(name)
        if (path := self._path(name, "current.json")).exists():
            try:
                chosen = read_record(path, Current)
            except InputError as error:
                raise InputError(
                    f"{error}\nTo choose the version again, run "
                    f"`secureboost models DIR {name}@VERSION --make-current`."
                ) from None
            if chosen.version in versions and versions[-1] <= chosen.newest:
                return chosen.version
        return versions[-1]

    def is_current(self, name: str, version: int) -> bool:
        """No version is while the choice cannot be read."""
        try:
            return version == self.current_version(name)
        except InputError:
            return False

    def resolve(self, reference: str) -> tuple[str, int]:
        """`NAME` for the current version, or `NAME@3`."""
        name, given, number = reference.partition("@")
        if not given:
            return name, self.current_version(name)
        if number not in (versions := list(map(str, self.known_versions(name)))):
            raise InputError(f"{name} has no version {number!r} (stored: {', '.join(versions)}).")
        return name, int(number)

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

    def remove(self, model: Model | Unreadable) -> None:
        # The mark keeps a version's number from ever meaning another model.
        write_bytes(self._path(model.name, f"{model.version}.deleted"), b"")
        self._path(model.name, f"{model.version}.json").unlink()
        if not self.versions(model.name):
            self._path(model.name, "current.json").unlink(missing_ok=True)

    def _numbers(self, name: str, suffix: str) -> list[int]:
        stems = (path.stem for path in self._path(name, "").glob(f"*.{suffix}"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, name: str, file: str) -> Path:
        return self._folder / checked_name(name, "model") / file


class Listed(NamedTuple):
    model: str
    current: bool
    created: str = ""
    objective: str = ""
    trees: int = 0
    rows: int = 0
    peers: str = ""
    status: str = "ok"


def list_models(folder: PartyFolder) -> list[Listed]:
    store = ModelStore(folder)
    with models_lock(folder):
        models, unreadable = store.survey()
        return [
            Listed(
                str(model),
                store.is_current(model.name, model.version),
                model.part.created,
                model.forest.objective,
                len(model.forest.trees),
                model.part.rows,
                " ".join(f"{peer.name}:{peer.dataset}" for peer in model.part.peers),
            )
            for model in models
        ] + [
            Listed(str(each), store.is_current(each.name, each.version), status=each.status)
            for each in unreadable
        ]


def make_current(folder: PartyFolder, reference: str) -> Model:
    store = ModelStore(folder)
    store.make_current(model := store.load(reference))
    folder.log("current", model=str(model))
    return model


class Deletion(NamedTuple):
    """`doubts` are the unreadable models for whose sake the peers were not told."""

    models: list[str]
    doubts: list[str]


def delete(folder: PartyFolder, reference: str, *, here_only: bool = False) -> Deletion:
    """`NAME@3`, `NAME@all`, or `NAME` if it has one version."""
    store, (name, given, version) = ModelStore(folder), reference.partition("@")
    with models_lock(folder):
        versions = store.known_versions(name)
        if not given and len(versions) > 1:
            raise InputError(
                f"{name} has {len(versions)} versions. Name one, as in {name}@{versions[0]}, or {name}@all."
            )
        if given and version != "all":
            versions = [store.resolve(reference)[1]]
        references = [f"{name}@{each}" for each in versions]
        try:
            return Deletion(references, remove_everywhere(folder, references, here_only))
        except (InputError, LinkError, RefusedError) as error:
            raise type(error)(
                f"{reference} is still stored here, though a peer may have dropped its part: {error}\n"
                "Delete it again later, or with --here-only if that peer is gone for good."
            ) from None


def remove_everywhere(folder: PartyFolder, doomed: Collection[str], here_only: bool = False) -> list[str]:
    """Peers go first: a model that is still listed can be deleted again, and a forgotten one cannot.

    Returns the models whose runs are not known. Peers keep every part that one of those might need.
    """
    store = ModelStore(folder)
    models, unreadable = store.survey()
    stored: list[Model | Unreadable] = [*models, *unreadable]
    runs = {str(model): _run_of(folder, model) for model in stored}
    # One run is stored under two names if an estimator was saved twice.
    needed = {run for model, (run, _) in runs.items() if model not in doomed}
    dropped: dict[str, set[str]] = {}
    for run, peers in map(runs.__getitem__, doomed):
        for peer in () if here_only or needed & {run, _UNKNOWN} else peers:
            dropped.setdefault(peer, set()).add(run)
    with dial_all(folder, list(dropped)) as links:
        ask_each(links, [wire.Settle(dropped=each) for each in dropped.values()], wire.Done)
    for model in stored:
        if str(model) in doomed:
            store.remove(model)
            folder.log("delete", model=str(model), run=runs[str(model)][0], peers=list(dropped))
    return [] if here_only else [model for model, (run, _) in runs.items() if run == _UNKNOWN]


def _run_of(folder: PartyFolder, model: Model | Unreadable) -> tuple[str, list[str]]:
    """Its run and its peers. Nothing in a damaged file can be believed, but the log may tell."""
    if isinstance(model, Model):
        return model.part.run, [peer.name for peer in model.part.peers]
    made = folder.logged(event="commit", model=str(model)) or folder.logged(event="save", model=str(model))
    commit = folder.logged(event="commit", run=made.get("run"))
    return commit.get("run", _UNKNOWN), commit.get("peers", [])


def models_lock(folder: PartyFolder) -> FileLock:
    return lock_file(folder.path / ".models.lock")
