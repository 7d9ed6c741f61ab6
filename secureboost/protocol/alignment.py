"""Both sides of finding the ids that the parties have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Int64s, UInt64s
from secureboost.crypto.psi import id_digests, intersect_as_active
from secureboost.crypto.psi.protocol import intersect_as_passive
from secureboost.data import Ids
from secureboost.protocol.messages import blaming, for_each
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


def digests_of(ids: Ids) -> UInt64s:
    digests, start = np.empty((len(ids), 2), np.uint64), 0
    for offsets, data in ids.batches():
        batch = id_digests(offsets, data)
        digests[start : start + len(batch)] = batch
        start += len(batch)
    return digests


@dataclass(frozen=True)
class Alignment:
    """`rows` are the table's, in the order of their ids.

    Under a left join, `present[peer]` holds the positions in `rows` that the peer has; otherwise it is None.
    """

    rows: Int64s
    present: list[Int64s | None]

    def rows_at(self, peer: int) -> int:
        present = self.present[peer]
        return len(self.rows if present is None else present)


def align_requests(datasets: Sequence[str], ids: int, join: str, sealed: bool = False) -> list[wire.Align]:
    # Under a left join each peer is aligned apart from the others.
    together = len(datasets) if join == "inner" else 1
    return [
        wire.Align(
            dataset=name,
            ids=ids,
            peers=together,
            apart=together < len(datasets),
            group=len(datasets) * sealed,
            party=party * sealed,
        )
        for party, name in enumerate(datasets, 1)
    ]


def intersect(
    ids: Ids, digests: UInt64s, candidates: Int64s, links: Sequence[Link], sizes: Sequence[int], join: str
) -> Alignment:
    """The active party's side: align these rows with peers that accepted. `digests` are of all `ids`."""
    if not links:
        return Alignment(ids.sort(candidates), [])
    for link in links:
        link.tell(wire.Done())
    if len(candidates) < len(digests):
        digests = digests[candidates]
    if join == "inner":
        with blaming(" or ".join(link.name for link in links)):
            common = intersect_as_active(digests, links, sizes)
        return Alignment(ids.sort(candidates[common]), [None] * len(links))
    matches = for_each(links, lambda peer: intersect_as_active(digests, [links[peer]], [sizes[peer]]))
    rows = ids.sort(candidates)
    return Alignment(rows, [np.flatnonzero(np.isin(rows, candidates[match])) for match in matches])


def answer_intersection(link: Link, request: wire.Align, digests: UInt64s, seed: bytes) -> Int64s:
    """The passive party's side: the positions in `digests` of the ids that every party holds."""
    return intersect_as_passive(digests, link, request.ids, request.peers, seed)
