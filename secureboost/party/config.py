"""The shape of party.toml."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints

from secureboost import limits
from secureboost.errors import InputError
from secureboost.protocol.modes import DEFAULT_MODE, FALLBACK_MODE, mode_named
from secureboost.storage import StrictModel

# Safe as a file name, and free of the separators in PEER:DATASET, PEER.ALIAS and MODEL@VERSION.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Purpose = Literal["train", "predict", "explain"]
# The ledger and the wire hold 64 bits.
Quota = Annotated[int, Field(ge=0, lt=1 << 63)]


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def checked_name(text: str, what: str) -> str:
    if not is_name(text):
        raise InputError(f"{text!r} cannot name a {what}: use up to 64 letters, digits, '-' and '_'.")
    return text


class Grant(StrictModel):
    """What one peer may do with one data set."""

    columns: list[str]
    publish_names: bool = False
    # By column name, the text that this peer may show its customers.
    reasons: dict[str, str] = Field(default={})
    purposes: list[Purpose] = Field(default=["train", "predict"])
    until: date | None = None
    # A grant that omits this was written when it meant blind. `new` gives today's default.
    modes: list[Annotated[str, AfterValidator(lambda name: mode_named(name).name)]] = Field(
        default=[FALLBACK_MODE.name]
    )
    min_key_bits: PositiveInt = min(limits.KEY_SIZES)
    max_trees: PositiveInt = 1000
    max_depth: PositiveInt = 8
    max_bins: PositiveInt = 64
    allow_apart: bool = False
    # In sealed mode the passive parties hold one secret share, so a false one would give the peer both.
    beside: list[Name] = Field(default=[])
    # These three count over all time, but the ids of sealed tasks count for the calendar year.
    disclosure_limit: NonNegativeFloat = 0.05
    max_ids: Quota = 10_000_000
    max_routed_rows: Quota = 1_000_000_000
    # The rest bound sealed models, each calendar year. scripts/output_attacks.py measures the defaults.
    min_rows: PositiveInt = 1000
    max_runs: Quota = 1000
    max_measurements: Quota = 2000
    max_models_per_person: Quota = 26
    max_scores_per_person: Quota = 48
    max_narrow_models: Quota = 1

    @classmethod
    def new(cls, columns: list[str], **terms: Any) -> "Grant":
        return cls(columns=columns, modes=[DEFAULT_MODE.name], **terms)

    def within_defaults(self) -> "Grant":
        """Each term at the stricter of its value and its default."""
        default = Grant.new(self.columns, purposes=self.purposes, until=self.until)
        return default.model_copy(
            update={
                "modes": default.modes if self.modes else [],
                "purposes": [purpose for purpose in self.purposes if purpose != "explain"],
                **{term: max(getattr(self, term), getattr(default, term)) for term in _FLOORS},
                **{term: min(getattr(self, term), getattr(default, term)) for term in _CEILINGS},
            }
        )


_FLOORS = [term for term in Grant.model_fields if term.startswith("min_")]
_CEILINGS = ["disclosure_limit", *(term for term in Grant.model_fields if term.startswith("max_"))]


class OptOutList(StrictModel):
    """A table of people whom no data set offers to any peer. `dataset` is the one that it was named with."""

    file: str
    id: list[str] = Field(min_length=1)
    encoding: str | None = None
    dataset: Name | None = None


class Dataset(StrictModel):
    # With `database_env`, the environment variable that holds a database's URL, this names a table there.
    file: str
    database_env: str | None = None
    refresh_seconds: PositiveFloat = 300.0
    id: list[str] = Field(min_length=1)
    encoding: str | None = None
    # A list with this table's id columns and encoding. Like the party's other lists, it holds for all tables.
    opted_out: str | None = None
    # By column name, what peers call it.
    aliases: dict[str, str] = Field(default={})
    shared: dict[Name, Grant] = Field(default={})
    # Grants that were taken back. They allow nothing, and bound what sharing again allows unasked.
    withdrawn: dict[Name, Grant] = Field(default={})

    @property
    def columns(self) -> list[str]:
        """Those that any peer is offered."""
        return list(dict.fromkeys(column for grant in self.shared.values() for column in self.offered(grant)))

    def offered(self, grant: Grant) -> dict[str, str]:
        """What the grant's peer calls each of its columns. One that has no alias is not on offer."""
        columns = [column for column in grant.columns if column in self.aliases]
        return {column: column if grant.publish_names else self.aliases[column] for column in columns}


def withdraw_grant(dataset: dict[str, Any], peer: str) -> None:
    """Edit a data set's table in party.toml."""
    if peer in dataset.get("shared", {}):
        dataset.setdefault("withdrawn", {})[peer] = dataset["shared"].pop(peer).unwrap()


class Peer(StrictModel):
    certificates: list[str] = Field(default=[])
    # A CA's certificates, and the DNS name that it certifies for this peer.
    authority: str | None = None
    dns_name: str | None = None
    address: str | None = None
    proxy: str | None = None
    revoked_runs: list[str] = Field(default=[])
    # Models that may score although they are narrow.
    approved_runs: list[str] = Field(default=[])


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
    opted_out: list[OptOutList] = Field(default=[])

    @property
    def opt_out_lists(self) -> list[OptOutList]:
        return self.opted_out + [
            OptOutList(file=each.opted_out, id=each.id, encoding=each.encoding, dataset=name)
            for name, each in self.datasets.items()
            if each.opted_out
        ]

    def is_own_list(self, name: str, entry: OptOutList) -> bool:
        """Whether the list was named with this data set's table, and so must write ids as it does."""
        named = self.datasets.get(entry.dataset or name)
        return named is not None and named.file == self.datasets[name].file

    @property
    def usual_role(self) -> Literal["active", "passive"]:
        """A party may be both, so this is only what `serve` takes it for unless told."""
        dials = any(peer.address for peer in self.peers.values())
        return "active" if (self.callers or dials) and not self.datasets else "passive"
