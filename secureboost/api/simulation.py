"""A federation on one machine: a process, a folder and a key for each party, and mutual TLS between them."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from secureboost import limits
from secureboost.active.connection import PeerData, feature_name
from secureboost.api.inputs import WarningObserver
from secureboost.api.party import Federation, id_columns_of
from secureboost.compiled import load_numba
from secureboost.data import frame_table
from secureboost.data.names import NoColumnError
from secureboost.data.writing import copy_to_parquet
from secureboost.errors import InputError, SecureBoostError
from secureboost.options import Compute, check_compute
from secureboost.party.config import checked_name, is_name
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import trust
from secureboost.passive.bounds import PERSON_TERMS
from secureboost.passive.grants import grant_table
from secureboost.protocol.modes import MODES

ACTIVE = "active"
TRAINING_DATASET = "train"
_NO_QUOTA = 2**62
# One person holds all the files here, so there is nobody to protect them from.
_OPEN_TERMS = {
    "modes": list(MODES),
    "max_trees": limits.MAX_ROUNDS * limits.MAX_CLASSES,
    "max_depth": limits.MAX_DEPTH,
    "max_bins": limits.MAX_BINS,
    "allow_apart": True,
    "disclosure_limit": float(_NO_QUOTA),
    "min_rows": 1,
    **dict.fromkeys(("max_ids", "max_routed_rows", "max_runs", "max_measurements"), _NO_QUOTA),
    **dict.fromkeys((*PERSON_TERMS, "max_narrow_models"), _NO_QUOTA),
}

_STOP_SECONDS = 10


class Offered(NamedTuple):
    """`aliases` are by peer, and `faults` by feature: an unreadable column matters only if it is used."""

    peers: list[PeerData]
    aliases: dict[str, list[str]]
    faults: dict[str, InputError]


@dataclass(frozen=True)
class Simulation:
    active: PartyFolder
    passive: dict[str, PartyFolder]

    def offer(
        self,
        dataset: str,
        files: Sequence[Path],
        id_columns: Sequence[str],
        *,
        encoding: str = "utf-8",
        publish_names: bool = False,
    ) -> Offered:
        """Have each passive party offer its file, whole."""
        offered = Offered([PeerData(name, dataset) for name in self.passive], {}, {})
        for (name, folder), file in zip(self.passive.items(), files, strict=True):
            with folder.editing() as config:
                # An earlier simulation in this folder may have shared other columns.
                config.get("datasets", {}).pop(dataset, None)
            faults: dict[str, InputError] = {}
            aliases = grant_table(
                folder,
                dataset,
                file,
                id_columns,
                ACTIVE,
                publish_names=publish_names,
                encoding=encoding,
                terms={
                    **_OPEN_TERMS,
                    "beside": [name for name in self.passive if self.passive[name] is not folder],
                },
                faults=faults,
            )
            offered.aliases[name] = list(aliases.values())
            offered.faults.update({feature_name(name, aliases[column]): faults[column] for column in faults})
        return offered


def make_parties(root: Path, names: Sequence[str]) -> Simulation:
    """Each party's folder is `root/NAME`. Those of an earlier simulation are kept, with their models."""
    if ACTIVE in names or len(names) > limits.MAX_PEERS:
        raise InputError(f"Give at most {limits.MAX_PEERS} passive parties, and none named {ACTIVE!r}.")
    active, passive = _folder(root, ACTIVE), {name: _folder(root, name) for name in names}
    for folder in passive.values():
        trust(folder, active.certificate_file, name=ACTIVE)
        for name, other in passive.items():
            if other is not folder:
                trust(folder, other.certificate_file, name=name)
        with folder.editing() as config:
            config["max_jobs"] = limits.MAX_CONNECTIONS
    return Simulation(active, passive)


@contextmanager
def start_parties(root: Path, names: Sequence[str], compute: Compute) -> Iterator[Simulation]:
    check_compute(compute)
    if compute.scheduler and len(names) > 1:
        raise InputError("A Dask cluster belongs to one party. Give a scheduler only with one passive party.")
    parties = make_parties(root, names)
    active, passive = parties.active, parties.passive
    with ExitStack() as stack:
        processes = [stack.enter_context(serving(folder.path, compute)) for folder in passive.values()]
        load_numba()
        for (name, folder), process in zip(passive.items(), processes, strict=True):
            trust(active, folder.certificate_file, name=name, address=address_of(process, name))
        yield parties


def _folder(root: Path, name: str) -> PartyFolder:
    folder = PartyFolder(root.absolute() / checked_name(name, "party"))
    mark = folder.path / "simulated"
    if not mark.exists():
        # This refuses a real party's folder, whose policy a simulation must never open up.
        PartyFolder.create(folder.path, name)
        mark.touch(0o600)
    return folder


def names_for(files: Sequence[Path]) -> list[str]:
    """Each passive party is named after its file, or all by number if that would not tell them apart."""
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", file.name.partition(".")[0]) for file in files]
    if all(map(is_name, names)) and len({ACTIVE, *map(str.lower, names)}) > len(names):
        return names
    return [f"passive{number}" for number in range(1, len(files) + 1)]


@contextmanager
def passive_id_columns(own: Sequence[str], given: Sequence[str], option: str) -> Iterator[Sequence[str]]:
    """What the passive tables call the id. If one of them lacks it, the error says how to name another."""
    if given and len(given) != len(own):
        raise InputError(f"{option} needs a column for each id column, in order: {', '.join(own)}.")
    try:
        yield given or own
    except NoColumnError as error:
        raise InputError(f"{error} The passive tables' id column is set by {option}.") from None


@contextmanager
def simulate(
    passive: Mapping[str, Any],
    id: str | Sequence[str],
    *,
    passive_id: str | Sequence[str] = (),
    publish_names: bool = False,
    out: str | PathLike[str] | None = None,
    **compute: Any,
) -> Iterator[Federation]:
    """Serve each frame or file from a passive party's process, for as long as the block lasts.

    `passive_id` is their name for `id`, if it differs. Their features are `NAME.f1`, `NAME.f2`, ..., or
    `NAME.COLUMN` with `publish_names`. The parties' folders are kept only if `out` is given. `engine`,
    `threads` and `scheduler` are the passive parties'.
    """
    if not isinstance(passive, Mapping):
        raise InputError('Give each passive party a name, as in passive={"telco": frame}.')
    id_columns = id_columns_of(id)
    with (
        tempfile.TemporaryDirectory(prefix="secureboost-") as scratch,
        start_parties(Path(out or scratch), list(passive), Compute(**compute)) as parties,
    ):
        with passive_id_columns(id_columns, id_columns_of(passive_id), "passive_id") as theirs:
            files = [_as_file(data, theirs, name, parties.passive[name]) for name, data in passive.items()]
            offered = parties.offer(TRAINING_DATASET, files, theirs, publish_names=publish_names)
        for feature, fault in offered.faults.items():
            WarningObserver().say(f"{fault} Until then, a fit is refused unless it drops {feature}.")
        yield Federation(parties.active.path, tuple(offered.peers), id_columns)


def _as_file(data: Any, id_columns: Sequence[str], name: str, folder: PartyFolder) -> Path:
    if isinstance(data, str | PathLike):
        return Path(data)
    copy_to_parquet(
        file := folder.path / "table.parquet", frame_table(data, id_columns, f"the frame of {name}")
    )
    return file


@contextmanager
def serving(folder: Path, compute: Compute) -> Iterator["subprocess.Popen[str]"]:
    """The child ends when its standard input closes, which happens however this process ends."""
    choices = [
        f"--{field.name.replace('_', '-')}={value}"
        for field in fields(Compute)
        if (value := getattr(compute, field.name)) is not None
    ]
    # -P keeps the user's own files from shadowing modules.
    command = [sys.executable, "-P", "-m", "secureboost", "serve", str(folder), "--listen=127.0.0.1:0"]
    with subprocess.Popen(
        [*command, "--simulated", *choices],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # Ctrl-C is for the parent, which then stops its children.
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def address_of(process: "subprocess.Popen[str]", name: str) -> str:
    """Wait until the service listens."""
    assert process.stdout
    if not (address := process.stdout.readline().strip()):
        raise SecureBoostError(f"The service of {name} did not start; its message is above.")
    return address
