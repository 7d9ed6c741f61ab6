"""All that the grower and the predictor know of the parties.

Party 0 is the active party. The pooled table is its features, then each peer's. A cell is one feature's bin.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from secureboost.arrays import Bools, Int16s, Int32s, Int64s
from secureboost.compute.threads import concurrently
from secureboost.errors import ProtocolError

Depth = TypeVar("Depth", int, Int32s)

# Up to here, waking a thread for each party costs more than all the work that it would do.
_FEW_ROWS = 64

Directions = Callable[[], Bools]


@dataclass(frozen=True)
class Feature:
    """A column as the active party sees it. Bins 0..bins-2 hold values; the last holds missing ones."""

    party: int
    index: int
    name: str
    bins: int
    categorical: bool


@dataclass(frozen=True, order=True)
class Split:
    """The bins of one of an owner's features that go left, ascending; the missing bin may be one."""

    feature: int
    left_bins: tuple[int, ...]


@dataclass(frozen=True)
class Level:
    """One level of a round's trees, one tree for each output.

    gradients: (rows, outputs, 2) integers g and h, at most 2**30 in size, zero for a row that is masked
        or not sampled. The same array serves every level of a round; depth 0 begins a round.
    slots: (rows, outputs), which sum of that output the row joins, or -1 for none.
    """

    depth: int
    gradients: Int64s
    slots: Int32s

    @property
    def slot_count(self) -> int:
        return slots_at(self.depth)


def slots_at(depth: int) -> int:
    """Sums a bin needs at this depth: one for each pair of siblings that a full tree would have there."""
    return max(1, (1 << depth) // 2)


def most_records(depth: Depth) -> Depth:
    """The most records in one group: a split for each node of the level, and three decoys of each."""
    return 4 << depth


class HistogramSource(Protocol):
    """Sums gradients by bin over the features of one or more parties."""

    @property
    def features(self) -> Sequence[Feature]: ...

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        """Return (outputs, slot_count, cells, 2): the bins of `features[i]` for each i in `sampled`."""
        ...


@dataclass(frozen=True)
class RoutingRequest:
    """Which way rows go at one party's nodes, for several trees at once.

    Group i is all of the party's records at one level of one tree: the `counts[i]` (at least one) ids from
    `firsts[i]`. `choices[i, row]` counts from `firsts[i]`, or is -1 where the row is at no such record.
    """

    depth: int
    firsts: Int32s
    counts: Int32s
    choices: Int16s


class Router(Protocol):
    """One party's lookup table, applied to the aligned rows."""

    def route(self, request: RoutingRequest) -> Bools:
        """Return (groups, rows): true where the chosen record sends the row left, false for no choice."""
        ...


class Recorder(Router, Protocol):
    """A router whose lookup table is still growing."""

    def record(self, tree: int, depth: int, splits: Sequence[Split]) -> int:
        """Add one group of records, with consecutive ids, and return the first id.

        The splits come sorted and without repeats, so that their order says nothing about the tree.
        """
        ...


class RemoteRouter(ABC):
    """A router at a peer, which can work on a request while other parties are asked."""

    @abstractmethod
    def begin(self, request: RoutingRequest) -> Directions:
        """Send the request. Return a function, to be called once, that waits for the answer."""

    def route(self, request: RoutingRequest) -> Bools:
        return self.begin(request)()


class InconsistentPartyError(ProtocolError):
    """A party's answer contradicts the request, or its own earlier answers."""

    def __init__(self, party: int, fault: str) -> None:
        super().__init__(f"Party {party} {fault}.")
        self.party = party


def ask(router: Router, party: int, request: RoutingRequest) -> Bools:
    return _checked(router.route(request), party, request)


def ask_all(routers: Sequence[Router], asked: dict[int, RoutingRequest], rows: int) -> list[Bools]:
    """Ask several parties at once. `asked` is by party."""
    if rows > _FEW_ROWS:
        return concurrently([partial(ask, routers[party], party, each) for party, each in asked.items()])
    waits = {party: _begin(routers[party], each) for party, each in asked.items()}
    return [_checked(waits[party](), party, each) for party, each in asked.items()]


def _begin(router: Router, request: RoutingRequest) -> Directions:
    return router.begin(request) if isinstance(router, RemoteRouter) else partial(router.route, request)


def _checked(goes_left: Bools, party: int, request: RoutingRequest) -> Bools:
    if goes_left.shape != request.choices.shape:
        raise InconsistentPartyError(
            party, "gave directions for other rows or records than those asked about"
        )
    return np.require(goes_left, np.bool_, ["C", "W"])
