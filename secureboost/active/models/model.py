"""The active party's part of a model."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Discriminator, JsonValue, Tag, model_validator

from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.forest import Forest, StoredForest
from secureboost.boosting.lookup import LookupTable, StoredLookup
from secureboost.errors import InputError
from secureboost.party.config import Name
from secureboost.sealed.forest import SealedForest, StoredSealedForest
from secureboost.sealed.tree import is_part_of
from secureboost.storage import StrictModel, Versioned, decode_record, encode_record

AnyForest = Forest | SealedForest
AnyStoredForest = Annotated[
    Annotated[StoredForest, Tag("clear")] | Annotated[StoredSealedForest, Tag("sealed")],
    Discriminator(
        lambda stored: (
            "sealed"
            if "sealed" in (stored if isinstance(stored, dict) else getattr(stored, "__dict__", ()))
            else "clear"
        )
    ),
]


def load_forest(stored: StoredForest | StoredSealedForest) -> AnyForest:
    return (
        Forest.from_stored(stored) if isinstance(stored, StoredForest) else SealedForest.from_stored(stored)
    )


class PeerEntry(StrictModel):
    name: Name
    dataset: Name
    snapshot: str
    rows: int
    aliases: list[str]
    reasons: list[str]


class Traffic(StrictModel):
    """Bytes with one peer: both ways before the first tree, and each way from then on."""

    opening: int = 0
    sent: int = 0
    received: int = 0


class Costs(StrictModel):
    align_seconds: float = 0.0
    train_seconds: float = 0.0
    tree_seconds: list[float] = []  # noqa: RUF012 - pydantic copies defaults
    bytes_on_wire: int = 0
    bytes_by_peer: dict[str, Traffic] = {}  # noqa: RUF012


class ActivePart(Versioned):
    """Everything that the active party keeps of one training run."""

    run: str
    created: str
    software_version: str
    options: dict[str, JsonValue]
    continued_from: str | None
    id_columns: list[str]
    label: str
    class_names: list[str]
    # None: the model's own base margin serves. Empty: it was given as an array, and must be again.
    base_margin_columns: list[str] | None
    snapshot: str
    rows: int
    peers: list[PeerEntry]
    forest: AnyStoredForest
    lookup: StoredLookup
    # The training rows' predictions by output, as the baseline for drift.
    score_bins: list[FeatureBins]
    history: dict[str, list[float]]
    metrics: dict[str, dict[str, float]]
    costs: Costs

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        widths = [len(self.lookup.features), *(len(peer.aliases) for peer in self.peers)]
        owners = [(party, index) for party, width in enumerate(widths) for index in range(width)]
        if [(feature.party, feature.index) for feature in self.forest.features] != owners:
            raise ValueError("the trees' features are not the parties'")
        if load_forest(self.forest).own_records() != len(self.lookup.records):
            raise ValueError("the trees and the lookup table have different records")
        if isinstance(forest := self.forest, StoredSealedForest) and not (
            len(forest.gains) == len(forest.features) and is_part_of(0, forest.trees, self.lookup.records)
        ):
            raise ValueError("the trees do not fit their gains or the lookup table")
        if len(self.class_names) != self.forest.classes:
            raise ValueError("the class names do not fit the trees")
        if [bins.categorical for bins in self.score_bins] != [False] * len(self.forest.base_margin):
            raise ValueError("the scores' bins do not fit the trees")
        return self


@dataclass(frozen=True)
class Model:
    name: str
    version: int
    part: ActivePart

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    def __getstate__(self) -> dict[str, Any]:
        """The part is pickled as it is stored, so it has a version and a checksum, and names no class."""
        return {"name": self.name, "version": self.version, "stored": encode_record(self.part)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of version 1 holds the part as objects, which lack the fields added since.
        stored = state.get("stored") or json.dumps(state["share"], default=_fields_of).encode()
        part = decode_record(stored, ActivePart, "The model in this pickle")
        vars(self).update(name=state["name"], version=state["version"], part=part)

    @property
    def share(self) -> ActivePart:
        """The name that the Python API gives to `part`."""
        return self.part

    @cached_property
    def forest(self) -> AnyForest:
        return load_forest(self.part.forest)

    @property
    def sealed(self) -> bool:
        return isinstance(self.forest, SealedForest)

    def clear_forest(self, purpose: str) -> Forest:
        if isinstance(self.forest, SealedForest):
            raise InputError(f"{self} is sealed, and {purpose} would need its leaf weights.")
        return self.forest

    @cached_property
    def lookup(self) -> LookupTable:
        return LookupTable.from_stored(self.part.lookup)

    @property
    def join(self) -> str:
        return str(self.part.options["join"])

    @property
    def needed_peers(self) -> list[str]:
        """Those that held every training row: the model knows nothing of people whom they lack."""
        return [peer.name for peer in self.part.peers if peer.rows == self.part.rows]

    def check_join(self, join: str) -> None:
        if self.part.peers and (self.join, join) == ("inner", "left"):
            raise InputError(
                f"{self} was trained with an inner join, so it knows nothing of people whom a peer lacks, "
                "and would score them wrongly. Train a new model with a left join."
            )

    @property
    def output_names(self) -> list[str]:
        """What each output predicts: a class, the positive one of two, or the label."""
        return self.part.class_names[-self.forest.outputs :] or [self.part.label]


def _fields_of(instance: object) -> dict[str, Any]:
    return {name: value for name, value in vars(instance).items() if not name.startswith("_")}
