"""The active party's connection to its peers: dialling, aligning and retrying, with no model or cipher."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from secureboost import limits
from secureboost.active.observer import Observer
from secureboost.arrays import Int64s, UInt64s
from secureboost.data import Table
from secureboost.errors import InputError, LinkError
from secureboost.party import trust
from secureboost.party.config import is_name
from secureboost.party.folder import PartyFolder
from secureboost.protocol.alignment import Alignment, align_requests, digests_of, intersect
from secureboost.protocol.group import relay_seed
from secureboost.protocol.messages import fetch_offers
from secureboost.protocol.routing import naming_parties
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.client import dial
from secureboost.transport.link import Link

Result = TypeVar("Result")
_RETRY_PAUSE_SECONDS = 0.5
# Each fresh start spends some of the peers' quotas.
_MAX_STARTS_WITHOUT_PROGRESS = 5

# Below this fraction of the smaller set, the ids are more likely spelled differently than really apart.
_LOW_MATCH_RATE = 0.05


@dataclass(frozen=True)
class PeerData:
    """A passive party, and the data set asked of it."""

    name: str
    dataset: str

    def __str__(self) -> str:
        return f"{self.name}:{self.dataset}"


def feature_name(peer: str, alias: str) -> str:
    return f"{peer}.{alias}"


def parse_peers(texts: Sequence[str]) -> list[PeerData]:
    peers = []
    for text in texts:
        name, _, dataset = text.partition(":")
        if not (is_name(name) and is_name(dataset)):
            raise InputError(f"{text!r} is not a peer and its data set; write NAME:DATASET.")
        peers.append(PeerData(name, dataset))
    if len({peer.name for peer in peers}) < len(peers) or len(peers) > limits.MAX_PEERS:
        raise InputError(f"Name each peer once, and at most {limits.MAX_PEERS} of them.")
    return peers


@contextmanager
def dial_all(folder: PartyFolder, names: Sequence[str]) -> Iterator[list[Link]]:
    targets = [trust.target(folder, name) for name in names]
    with ExitStack() as stack:
        yield [stack.enter_context(dial(target)) for target in targets]


class RetryPolicy:
    """Tries again after each lost link for `seconds`, once a task has reached its peers.

    A first failure is reported at once, and so is one that keeps coming back before any progress.
    """

    def __init__(self, seconds: float, observer: Observer) -> None:
        self._seconds, self._observer = seconds, observer
        self._reached, self._starts = False, 0
        self._deadline: float | None = None

    def note_contact(self) -> None:
        self._reached, self._deadline = True, None
        self._starts += 1

    def note_progress(self) -> None:
        self._starts = 0

    def run(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except LinkError as error:
                if self._starts >= _MAX_STARTS_WITHOUT_PROGRESS:
                    raise
                if self._deadline is None and self._reached and self._seconds > 0:
                    self._deadline = time.monotonic() + self._seconds
                    self._observer.say(f"Trying again for {self._seconds:g} s: {error}")
                if self._deadline is None or time.monotonic() > self._deadline:
                    raise
            time.sleep(_RETRY_PAUSE_SECONDS)


def align(
    folder: PartyFolder, table: Table, peers: Sequence[PeerData], observer: Observer
) -> tuple[Int64s, int]:
    """The rows whose ids every peer has, ascending, and the bytes that it took."""
    with connect(folder, peers) as connection:
        connection.propose(connection.align_requests(table.rows, "inner"), table)
        alignment = connection.align(table, np.arange(table.rows), "inner", 0, observer, task="align")
    return np.sort(alignment.rows), connection.bytes_on_wire


class Connection:
    """One conversation with each peer. A task is proposed, and then the ids of a table are aligned."""

    def __init__(self, folder: PartyFolder, peers: Sequence[PeerData], links: Sequence[Link]) -> None:
        self.folder, self.peers, self.links = folder, peers, links
        self.accepted: list[wire.Accepted] = []
        self._digests: UInt64s | None = None
        self._grouped = False

    @property
    def bytes_on_wire(self) -> int:
        return sum(link.bytes_on_wire for link in self.links)

    def offers(self) -> list[wire.Offer]:
        return fetch_offers(self.links, [peer.dataset for peer in self.peers])

    def align_requests(self, ids: int, join: str, sealed: bool = False) -> list[wire.Align]:
        self._grouped = sealed and len(self.peers) > 1
        return align_requests([peer.dataset for peer in self.peers], ids, join, sealed)

    def propose(self, requests: Sequence[Any], table: Table | None = None) -> None:
        """Have each peer accept its request, which reveals no id. A table to align is hashed meanwhile."""
        for link, request in zip(self.links, requests, strict=True):
            link.tell(request)
        self._digests = None if table is None else digests_of(table.ids)
        self.accepted = [link.expect(wire.Accepted) for link in self.links]
        if self._grouped:
            relay_seed(self.links)
        if table is not None:
            self.check_key(table.id_columns)

    def check_key(self, id_columns: Sequence[str]) -> None:
        for peer, accepted in zip(self.peers, self.accepted, strict=True):
            if accepted.id_columns != len(id_columns):
                raise InputError(
                    f"An id has {len(id_columns)} column(s) here ({', '.join(id_columns)}) and "
                    f"{accepted.id_columns} at {peer}, so none could match and none was compared. Both "
                    "parties must name the same id columns with --id, in the same order."
                )

    def align(
        self,
        table: Table,
        candidates: Int64s,
        join: str,
        min_matches: int,
        observer: Observer,
        **facts: object,
    ) -> Alignment:
        """Align those rows of the proposed table. Refuse too few matches, and warn of a low rate."""
        assert self._digests is not None
        asked, sizes = len(candidates), [accepted.ids for accepted in self.accepted]
        alignment = intersect(table.ids, self._digests, candidates, self.links, sizes, join)
        self._digests, matches = None, [alignment.rows_at(peer) for peer in range(len(self.peers))]
        for peer, matched in zip(self.peers, matches, strict=True):
            self.folder.log(
                "align", peer=peer.name, dataset=peer.dataset, rows_asked=asked, rows_matched=matched, **facts
            )
        if self.peers and min(matches) < max(min_matches, _LOW_MATCH_RATE * min(asked, *sizes)):
            counts = ", ".join(f"{peer} has {size:,}" for peer, size in zip(self.peers, sizes, strict=True))
            message = f"Only {min(matches):,} ids are in common: {table.name} has {asked:,}, {counts}. "
            message += table.ids.describe()
            if min(matches) < min_matches:
                raise InputError(message)
            observer.say(message)
        elif min(matches, default=asked) < asked:
            present = alignment.present[matches.index(min(matches))]
            found = alignment.rows if present is None else alignment.rows[present]
            if shape := table.ids.unmatched_shape(candidates, found):
                observer.say(
                    f"Ids of {table.name} that {shape} found no match, unlike the others. Ids are compared "
                    "as text, so check that every party writes them alike, down to letter case: X is not x."
                )
        return alignment


@contextmanager
def connect(folder: PartyFolder, peers: Sequence[PeerData]) -> Iterator[Connection]:
    with dial_all(folder, [peer.name for peer in peers]) as links, naming_parties(links):
        yield Connection(folder, peers, links)
