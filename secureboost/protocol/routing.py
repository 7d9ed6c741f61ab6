"""Both sides of routing: the active party asks which way rows go at a peer's records, and it answers."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Int16s, Int32s, Int64s, UInt16s
from secureboost.boosting.interfaces import (
    Directions,
    Feature,
    InconsistentPartyError,
    RemoteRouter,
    RoutingRequest,
    Split,
    most_records,
)
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.channel import sized
from secureboost.crypto.routing import RouteReceiver, RouteSender
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import blaming
from secureboost.protocol.modes import Fact, Mode
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

_CHOICES_PER_REQUEST = 1 << 17
# Requests in flight. Their replies must fit the link's inbox, or both sides would wait to send.
_WINDOW = 8

Reader = Callable[[bytes], Bools]


class PeerRouter(RemoteRouter):
    """Asks one peer. `present` lists the rows that it holds, or is None for all. Others count as missing."""

    def __init__(self, link: Link, mode: Mode, present: Int64s | None, missing_left: Bools) -> None:
        self.link = link
        self.present, self._missing_left = present, missing_left
        self._receiver = None if Fact.NODES in mode.reveals else RouteReceiver(link)

    def begin(self, request: RoutingRequest) -> Directions:
        if self.present is None:
            return self._ask(request, request.choices)
        directions = self._ask(request, request.choices[:, self.present])

        def with_absent_rows() -> Bools:
            records = request.firsts[:, None] + np.maximum(request.choices, 0)
            left: Bools = self._missing_left[records] & (request.choices >= 0)
            left[:, self.present] = directions()
            return left

        return with_absent_rows

    def _ask(self, request: RoutingRequest, choices: Int16s) -> Directions:
        firsts, counts = request.firsts.tolist(), request.counts.tolist()
        step = max(1, min(_CHOICES_PER_REQUEST // len(counts), limits.ROUTE_BITS // sum(counts)))
        left = np.empty(choices.shape, np.bool_)
        waiting: deque[tuple[int, Reader]] = deque()

        def collect(in_flight: int = 0) -> Bools:
            while len(waiting) > in_flight:
                first, read = waiting.popleft()
                with blaming(self.link.name):
                    left[:, first : first + step] = read(self.link.receive())
            return left

        for start in range(0, choices.shape[1], step):
            batch = choices[:, start : start + step]
            encoded, read = self._encode(request.counts, batch)
            self.link.tell(
                wire.Route(
                    update=self._update(),
                    firsts=firsts,
                    counts=counts,
                    first_row=start,
                    rows=batch.shape[1],
                    choices=encoded,
                )
            )
            waiting.append((start, read))
            collect(_WINDOW)
        return collect

    def _encode(self, counts: Int32s, choices: Int16s) -> tuple[bytes, Reader]:
        if self._receiver is None:
            return choices.astype("<i2").tobytes(), partial(_read_bits, choices.shape)
        encoded, pending = self._receiver.ask(counts, choices)
        return encoded, partial(self._receiver.read, pending)

    def _update(self) -> wire.TableUpdate | None:
        return None


def _read_bits(shape: tuple[int, ...], reply: bytes) -> Bools:
    count = shape[0] * shape[1]
    return (
        np.unpackbits(sized(reply, -(-count // 8), "routing reply"), count=count)
        .view(np.bool_)
        .reshape(shape)
    )


class RecordGroup(NamedTuple):
    tree: int
    depth: int
    splits: list[Split]


class PeerRecorder(PeerRouter):
    """A peer's growing lookup table. New records travel with the next request, which saves a round trip.

    The table starts with the records of a continued model, one for each entry of `missing_left`.
    """

    def __init__(
        self, link: Link, mode: Mode, present: Int64s | None, missing_left: Bools, features: Sequence[Feature]
    ) -> None:
        super().__init__(link, mode, present, missing_left)
        self.groups: list[RecordGroup] = []
        self._features = features
        self._sent_groups, self._sent_records = 0, len(missing_left)

    def record(self, tree: int, depth: int, splits: Sequence[Split]) -> int:
        first = len(self._missing_left)
        sides = [split.left_bins[-1] == self._features[split.feature].bins - 1 for split in splits]
        self._missing_left = np.append(self._missing_left, sides)
        self.groups.append(RecordGroup(tree, depth, list(splits)))
        return first

    def truncate(self, records: int) -> None:
        while len(self._missing_left) > records:
            self._missing_left = self._missing_left[: -len(self.groups.pop().splits)]
        self._sent_groups = min(self._sent_groups, len(self.groups))
        self._sent_records = min(self._sent_records, records)

    def commit(self) -> None:
        self.link.tell(wire.Commit(update=self._update()))
        self.link.expect(wire.Done)

    def _update(self) -> wire.TableUpdate:
        update = wire.TableUpdate(keep=self._sent_records)
        for tree, depth, splits in self.groups[self._sent_groups :]:
            group = update.groups.add(tree=tree, depth=depth)
            for split in splits:
                group.splits.add(feature=split.feature, left_bins=split.left_bins)
        self._sent_groups, self._sent_records = len(self.groups), len(self._missing_left)
        return update


class RoutingServer:
    """The passive party's side. `charge` is told how many rows each answer routes, before it is sent."""

    def __init__(self, link: Link, mode: Mode, charge: Callable[[int], None]) -> None:
        self._link, self._charge = link, charge
        self._sender = None if Fact.NODES in mode.reveals else RouteSender(link)
        # Online scoring pays for its routed rows in advance, so that no request waits for the ledger.
        self.prepaid_rows = 0

    def answer(self, request: wire.Route, lookup: LookupTable, binned: UInt16s) -> None:
        firsts, counts = np.array(request.firsts, np.int32), np.array(request.counts, np.int32)
        end = request.first_row + request.rows
        if len(firsts) != len(counts) or not len(firsts) or not lookup.is_group(firsts, counts):
            raise ProtocolError("a routing request does not name whole groups of records")
        if not request.rows or end > binned.shape[1] or int(counts.sum()) * request.rows > limits.ROUTE_BITS:
            raise ProtocolError("a routing request names too many rows")
        rows = binned[:, request.first_row : end]
        owed = len(firsts) * request.rows - self.prepaid_rows
        if owed > 0:
            self._charge(owed)
        self.prepaid_rows = max(-owed, 0)
        if self._sender:
            reply = self._sender.answer(counts, lookup.goes_left(rows, firsts, counts), request.choices)
        else:
            if len(request.choices) != 2 * len(firsts) * request.rows:
                raise ProtocolError("a routing request has the wrong size for its rows and groups")
            choices = np.frombuffer(request.choices, "<i2").reshape(len(firsts), -1).astype(np.int16)
            if choices.min() < -1 or np.any(choices.max(axis=1) >= counts):
                raise ProtocolError("a routing request chooses a record outside its group")
            reply = np.packbits(
                lookup.route(rows, RoutingRequest(lookup.records[firsts[0]].depth, firsts, counts, choices))
            ).tobytes()
        self._link.send(reply)


@contextmanager
def naming_parties(links: Sequence[Link]) -> Iterator[None]:
    try:
        yield
    except InconsistentPartyError as error:
        with blaming(links[error.party - 1].name if error.party else "this party"):
            raise


def apply_update(update: wire.TableUpdate, lookup: LookupTable, plan: wire.Train) -> None:
    """The passive party's side of `PeerRecorder`."""
    if update.keep > len(lookup):
        raise ProtocolError("an update keeps more records than the lookup table has")
    if update.keep < len(lookup):
        lookup.truncate(update.keep)
    for group in update.groups:
        within = (
            group.tree < plan.model_rounds * plan.outputs and group.depth < plan.max_depth + plan.additive
        )
        if not within or not 1 <= len(group.splits) <= most_records(group.depth):
            raise ProtocolError("the records do not fit the trees that the run announced")
        lookup.add(
            group.tree, group.depth, [Split(each.feature, tuple(each.left_bins)) for each in group.splits]
        )
