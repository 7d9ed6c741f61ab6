"""What a model's reasons are called, by what its peers publish now."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from secureboost.active.connection import feature_name
from secureboost.active.models.model import Model
from secureboost.protocol.explaining import fetch_wordings
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass(frozen=True)
class Wording:
    """`told` is by peer."""

    model: Model
    told: Sequence[wire.Wording]

    @classmethod
    def fetch(cls, model: Model, links: Sequence[Link]) -> Self:
        return cls(model, fetch_wordings(links, [len(peer.aliases) for peer in model.part.peers]))

    @cached_property
    def texts(self) -> list[str]:
        """For each feature, the text that its owner publishes, else its name, else its owner's."""
        return [feature.name for feature in self.model.lookup.features] + [
            each.text or (feature_name(peer.name, each.name) if each.name else peer.name)
            for peer, told in zip(self.model.part.peers, self.told, strict=True)
            for each in told.features
        ]

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """All that a row can have, each once."""
        peers = [peer.name for peer in self.model.part.peers]
        return tuple(dict.fromkeys([*self.texts, *map(no_record, peers)]))

    @property
    def withholding(self) -> list[str]:
        """The peers whose grants keep a sealed model's contributions closed."""
        peers = zip(self.model.part.peers, self.told, strict=True)
        return [peer.name for peer, told in peers if self.model.sealed and not told.explain]

    @property
    def remedy(self) -> str:
        return (
            f"{self.model} is sealed, so its contributions, and more than four reasons, need the purpose "
            f"'explain' from {' and '.join(self.withholding)}. An operator there gives it with "
            "`secureboost share --for explain`."
        )


def no_record(peer: str) -> str:
    return f"No record at {peer}"
