"""Both sides of what scoring needs besides routing: drift in a batch, and the ids of online scores.

Unlike an alignment, an online request shows the id's digest to every peer, whether or not the peer holds it.
"""

import struct
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, UInt16s, UInt64s
from secureboost.boosting.binning import stability_index
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.channel import sized
from secureboost.crypto.psi.presence import PresenceSender, held_by_all, introduce
from secureboost.crypto.symmetric import BLOCK_BYTES
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import blaming
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

# A conversation outlives many tables and grants, so a reply about ids ends with the time of the table and
# whether the wording of reasons has changed.
_NEWS = struct.Struct("<Q?")


def age_seconds(table_time: int) -> int:
    """The peer's clock may be ahead."""
    return max(0, int(time.time()) - table_time)


def ask_drift(link: Link, features: int) -> list[float]:
    link.tell(wire.MeasureDrift())
    indexes = list(link.expect(wire.Drift).indexes)
    if len(indexes) != features or not np.isfinite(indexes).all():
        raise ProtocolError("its drift is not of the model's features")
    return indexes


def tell_drift(link: Link, lookup: LookupTable, binned: UInt16s, *, coarse: bool) -> None:
    """An exact index can give away every bin's count, and two of them the bins of the rows that differ."""
    indexes = map(stability_index, lookup.features, binned)
    link.tell(wire.Drift(indexes=[round(index, 2) for index in indexes] if coarse else indexes))


class Holders(NamedTuple):
    """Each is (ids, peers). Under an inner join, an id is held by all or by none.

    `spent` marks a person whose yearly scores are used up at that peer.
    """

    held: Bools
    spent: Bools


class IdClient:
    """The active party's side of online alignment, with peers that have accepted."""

    def __init__(self, links: Sequence[Link], join: str) -> None:
        self._links, self._inner = links, join == "inner"
        self.table_ages: dict[str, int] = {}
        self.reworded = False
        self._names = " or ".join(link.name for link in links)
        for link in links:
            link.tell(wire.Done())
        with blaming(self._names):
            for together in [links] if self._inner else [[link] for link in links]:
                introduce(together)

    def align(self, digests: UInt64s) -> Holders:
        for link in self._links:
            link.tell(wire.Ask(digests=digests.tobytes()))
        ids, marks, self.reworded = len(digests), [], False
        held, spent = np.empty((2, ids, len(self._links)), np.bool_)
        for peer, link in enumerate(self._links):
            with blaming(link.name):
                reply = sized(link.receive(), digests.nbytes + ids + _NEWS.size, "reply about ids")
            marks.append(reply[: digests.nbytes].tobytes())
            spent[:, peer] = reply[digests.nbytes : -_NEWS.size]
            written, reworded = _NEWS.unpack(reply[-_NEWS.size :].tobytes())
            self.table_ages[link.name] = age_seconds(written)
            self.reworded |= reworded
        for peer, own in enumerate(marks):
            held[:, peer] = held_by_all(marks if self._inner else [own], ids)
        return Holders(held, spent)

    def narrow(self, kept: Bools) -> None:
        """`kept` is (ids, peers): the rows that each peer goes on with."""
        for link, rows in zip(self._links, kept.T, strict=True):
            if not rows.all():
                link.tell(wire.Narrow(kept=rows.tolist()))


class Found(NamedTuple):
    """For some ids, what a passive party has. `binned` is (features, ids), and means nothing unless held."""

    held: Bools
    binned: UInt16s
    spent: Bools
    table_time: int
    reworded: bool


class IdServer:
    """The passive party's side. `seed` is its group's, if it has one."""

    def __init__(
        self, link: Link, peers: int, seed: bytes, lookup: LookupTable, find: Callable[[UInt64s], Found]
    ) -> None:
        self._link, self._find, self._presence = link, find, PresenceSender(link, peers, seed)
        self._alone = peers == 1
        self._missing = np.array([feature.bins - 1 for feature in lookup.features], np.uint16)[:, None]
        # For the warm-up, a row in every first bin. That tells nothing: the caller chose each split's bins.
        self._held, self._binned = np.ones(1, np.bool_), np.zeros_like(self._missing)
        self._people: UInt64s | None = None

    @property
    def binned(self) -> UInt16s:
        """The rows of the ids last asked about."""
        self._check_held()
        return self._binned

    def take(self) -> tuple[UInt64s, UInt16s]:
        """For one sealed score of the ids last asked about: the people held, and a row for every id.

        Under a left join, an id that this party lacks has every value missing.
        """
        if (people := self._people) is None:
            raise ProtocolError("scores are asked for without new ids")
        if not self._alone:
            self._check_held()
        self._people = None
        return people[self._held], np.where(self._held, self._binned, self._missing)

    def answer(self, request: wire.Ask) -> None:
        ids, odd_bytes = divmod(len(request.digests), BLOCK_BYTES)
        if odd_bytes or ids > limits.ONLINE_IDS:
            raise ProtocolError(f"a request must hold at most {limits.ONLINE_IDS} whole ids")
        digests = np.frombuffer(request.digests, np.uint64).reshape(ids, 2)
        found = self._find(digests)
        self._held, self._binned, self._people = found.held, found.binned, digests[:, 0]
        news = _NEWS.pack(max(0, found.table_time), found.reworded)
        self._link.send(self._presence.answer(digests, self._held) + found.spent.tobytes() + news)

    def narrow(self, request: wire.Narrow) -> None:
        if self._people is None or len(request.kept) != len(self._held):
            raise ProtocolError("the ids to keep are not among those asked about")
        rows = np.flatnonzero(list(request.kept))
        self._held, self._binned, self._people = self._held[rows], self._binned[:, rows], self._people[rows]

    def _check_held(self) -> None:
        if not self._held.all():
            raise ProtocolError("a request covers an id that not every party holds")
