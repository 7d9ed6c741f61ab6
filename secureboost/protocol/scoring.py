"""Both sides of what scoring needs besides routing: drift in a batch, and the ids of online scores.

Unlike an alignment, an online request shows the id's digest to every peer, whether or not the peer holds it.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Int64s, UInt16s, UInt64s
from secureboost.boosting.binning import stability_index
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.psi.presence import PresenceSender, held_by_all, introduce
from secureboost.crypto.symmetric import BLOCK_BYTES
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import blaming
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

# A reply about ids ends with the time of the table, since a conversation outlives many tables.
_TIME_BYTES = 8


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


class IdClient:
    """The active party's side of online alignment, with peers that have accepted."""

    def __init__(self, links: Sequence[Link], join: str) -> None:
        self._links, self._inner = links, join == "inner"
        self.table_ages: dict[str, int] = {}
        self._names = " or ".join(link.name for link in links)
        for link in links:
            link.tell(wire.Done())
        with blaming(self._names):
            for together in [links] if self._inner else [[link] for link in links]:
                introduce(together)

    def align(self, digests: UInt64s) -> tuple[Bools, list[Int64s | None]]:
        """Which ids can be scored, and which of those each peer holds, or None for all."""
        for link in self._links:
            link.tell(wire.Ask(digests=digests.tobytes()))
        received = {link.name: link.receive() for link in self._links}
        replies = [reply[:-_TIME_BYTES] for reply in received.values()]
        self.table_ages = {
            name: age_seconds(int.from_bytes(reply[-_TIME_BYTES:], "little"))
            for name, reply in received.items()
        }
        with blaming(self._names):
            known = held_by_all(replies if self._inner else [], len(digests))
            kept = [known if self._inner else held_by_all([reply], len(digests)) for reply in replies]
        for link, rows in zip(self._links, kept, strict=True):
            if not rows.all():
                link.tell(wire.Narrow(kept=rows.tolist()))
        return known, [None if self._inner or rows.all() else np.flatnonzero(rows) for rows in kept]


class IdServer:
    """The passive party's side. `find` says which ids are held, and gives their bins as (features, ids)."""

    def __init__(
        self,
        link: Link,
        peers: int,
        features: int,
        find: Callable[[UInt64s], tuple[Bools, UInt16s]],
        table_time: Callable[[], int],
    ) -> None:
        self._link, self._find, self._presence = link, find, PresenceSender(link, peers)
        self._table_time = table_time
        # For the warm-up, a row in every first bin. That tells nothing: the caller chose each split's bins.
        self._held, self._binned = np.ones(1, np.bool_), np.zeros((features, 1), np.uint16)

    @property
    def binned(self) -> UInt16s:
        """The rows of the ids last asked about."""
        if not self._held.all():
            raise ProtocolError("a routing request covers an id that not every party holds")
        return self._binned

    def answer(self, request: wire.Ask) -> None:
        ids, odd_bytes = divmod(len(request.digests), BLOCK_BYTES)
        if odd_bytes or ids > limits.ONLINE_IDS:
            raise ProtocolError(f"a request must hold at most {limits.ONLINE_IDS} whole ids")
        digests = np.frombuffer(request.digests, np.uint64).reshape(ids, 2)
        self._held, self._binned = self._find(digests)
        written = max(0, self._table_time()).to_bytes(_TIME_BYTES, "little")
        self._link.send(self._presence.answer(digests, self._held) + written)

    def narrow(self, request: wire.Narrow) -> None:
        if len(request.kept) != len(self._held):
            raise ProtocolError("the ids to keep are not among those asked about")
        rows = np.flatnonzero(list(request.kept))
        self._held, self._binned = self._held[rows], self._binned[:, rows]
