"""The shape of party.toml."""

import re
from datetime import date
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints

from secureboost import limits
from secureboost.errors import InputError
from secureboost.protocol.modes import DEFAULT_MODE, mode_named
from secureboost.storage import StrictModel

# Safe as a file name, and free of the separators in PEER:DATASET, PEER.ALIAS and MODEL@VERSION.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Purpose = Literal["train", "predict"]
# The ledger and the wire hold 64 bits.
Quota = Annotated[int, Field(ge=0, lt=1 << 63)]


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def checked_name(text: str, what: str) -> str:
    if not is_name(text):
        raise InputError(f"{text!r} cannot name a {what}: use up to 64 letters, digits, '-' and '_'.")
    return text


class Grant(StrictModel):
    """What one peer may do with one data set. The last three limits count over all time."""

    columns: list[str]
    publish_names: bool = False
    # By column name, the text that this peer may show its customers.
    reasons: dict[str, str] = Field(default={})
    purposes: list[Purpose] = Field(default=list(get_args(Purpose)))
    until: date | None = None
    # The other modes hand this party clues to the peer's labels, so both operators must choose them.
    modes: list[Annotated[str, AfterValidator(lambda name: mode_named(name).name)]] = Field(
        default=[DEFAULT_MODE.name]
    )
    min_key_bits: PositiveInt = min(limits.KEY_SIZES)
    max_trees: PositiveInt = 1000
    max_depth: PositiveInt = 8
    max_bins: PositiveInt = 64
    allow_apart: bool = False
    # In sealed mode the passive parties hold one secret share, so a false one would give the peer both.
    beside: list[Name] = Field(default=[])
    disclosure_limit: NonNegativeFloat = 0.05
    max_ids: Quota = 10_000_000
    max_routed_rows: Quota = 1_000_000_000


class Dataset(StrictModel):
    # With `database_env`, the environment variable that holds a database's URL, this names a table there.
    file: str
    database_env: str | None = None
    refresh_seconds: PositiveFloat = 300.0
    id: list[str] = Field(min_length=1)
    encoding: str | None = None
    opted_out: str | None = None
    # By column name, what peers call it.
    aliases: dict[str, str] = Field(default={})
    shared: dict[Name, Grant] = Field(default={})

    def offered(self, grant: Grant) -> dict[str, str]:
        """What the grant's peer calls each of its columns. One that has no alias is not on offer."""
        columns = [column for column in grant.columns if column in self.aliases]
        return {column: column if grant.publish_names else self.aliases[column] for column in columns}


class Peer(StrictModel):
    certificates: list[str] = Field(default=[])
    # A CA's certificates, and the DNS name that it certifies for this peer.
    authority: str | None = None
    dns_name: str | None = None
    address: str | None = None
    proxy: str | None = None
    revoked_runs: list[str] = Field(default=[])


class Client(StrictModel):
    """A caller of the active service, from this party's own organisation."""

    token_sha256: str
    may_train: bool = False


class Config(StrictModel):
    """People edit it, so it has no checksum."""

    format_version: Literal[1] = 1
    name: Name
    max_jobs: PositiveInt = 4
    peers: dict[Name, Peer] = Field(default={})
    datasets: dict[Name, Dataset] = Field(default={})
    callers: dict[Name, Client] = Field(default={})

    @property
    def usual_role(self) -> Literal["active", "passive"]:
        """A party may be both, so this is only what `serve` takes it for unless told."""
        dials = any(peer.address for peer in self.peers.values())
        return "active" if (self.callers or dials) and not self.datasets else "passive"
