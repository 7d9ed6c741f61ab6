"""The legal order of messages, and the exchanges that belong to no one task.

A conversation is one stream that does one task. The active party sends requests, and the passive party
answers each. Raw bytes (an intersection, base OTs, ciphertexts) travel as blobs within one such exchange.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from secureboost import limits
from secureboost.compute.threads import Result, concurrently
from secureboost.errors import ProtocolError
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Expected, HungUpError, Link

_TASKS: dict[type, str] = {
    wire.Align: "align: accepted",
    wire.Train: "train: accepted",
    wire.Resume: "train: aligned",
    wire.Predict: "predict: accepted",
    wire.Score: "score: accepted",
    wire.Curves: "curves: accepted",
    wire.Settle: "ended",
}

# For each state, the requests that may come and the state that follows each. Any other message is an error.
# Done starts the intersection, once every peer has accepted. The active party may hang up in any state.
ORDER: dict[str, dict[type, str]] = {
    "new": {wire.Describe: "described", **_TASKS},
    "described": _TASKS,
    "align: accepted": {wire.Done: "ended"},
    "train: accepted": {wire.Done: "train: aligned"},
    "train: aligned": {wire.Begin: "train: growing", wire.Seal: "sealed: ready"},
    "train: growing": dict.fromkeys([wire.Sum, wire.Route, wire.Commit, wire.Settle], "train: growing"),
    "sealed: ready": {wire.Start: "sealed: growing"},
    "sealed: growing": {
        **dict.fromkeys([wire.Round, wire.Start], "sealed: growing"),
        wire.Measure: "sealed: measured",
        wire.Settle: "ended",
    },
    "sealed: measured": {
        wire.TakeBaseline: "sealed: described",
        wire.KeepScores: "sealed: kept",
        wire.Start: "sealed: growing",
        wire.Settle: "ended",
    },
    "sealed: kept": {wire.Start: "sealed: growing", wire.Infer: "sealed: committed"},
    "sealed: described": {wire.Finish: "sealed: finished"},
    "sealed: finished": {wire.Commit: "sealed: committed"},
    "sealed: committed": {wire.Settle: "ended"},
    "predict: accepted": {wire.Done: "predict: aligned"},
    "predict: aligned": {
        wire.Route: "predict: routing",
        wire.MeasureDrift: "predict: routing",
        wire.AskWording: "predict: aligned",
        wire.Seal: "sealed: predicting",
        wire.Measure: "sealed: measuring",
    },
    "sealed: measuring": {wire.Seal: "ended"},
    "sealed: predicting": {wire.Arrange: "sealed: predicting", wire.Infer: "sealed: predicted"},
    "sealed: predicted": {wire.MeasureDrift: "ended"},
    "predict: routing": dict.fromkeys([wire.Route, wire.AskWording, wire.MeasureDrift], "predict: routing"),
    "score: accepted": {wire.Done: "score: open"},
    "score: open": dict.fromkeys(
        [wire.Ask, wire.Narrow, wire.AskWording, wire.Route, wire.Arrange, wire.Infer], "score: open"
    ),
    "curves: accepted": {wire.Done: "ended"},
    "ended": {},
}


class PeerProtocolError(ProtocolError):
    """A protocol error that names its party."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the peer's name in any protocol error raised inside."""
    try:
        yield
    except PeerProtocolError:
        raise
    except ProtocolError as error:
        raise PeerProtocolError(f"{name} broke the protocol: {error}") from error


def for_each(links: Sequence[Link], task: Callable[[int], Result]) -> list[Result]:
    """Run `task(position)` for every link concurrently."""

    def run(position: int) -> Result:
        with blaming(links[position].name):
            return task(position)

    return concurrently([partial(run, position) for position in range(len(links))])


def fetch_offers(links: Sequence[Link], datasets: Sequence[str]) -> list[wire.Offer]:
    return ask_each(links, [wire.Describe(dataset=dataset) for dataset in datasets], wire.Offer)


class Requests:
    """The passive party's end of a conversation, which lets requests through only in the legal order."""

    def __init__(self, link: Link) -> None:
        self.link, self._state = link, "new"

    def next(self, *kinds: type) -> Any:
        """The next request, which must be legal now and, if `kinds` are named, one of those."""
        legal = [kind for kind in ORDER[self._state] if kind in kinds or not kinds]
        request: Any = self.link.expect(*legal)
        self._state = ORDER[self._state][type(request)]
        return request

    def answer(
        self, handlers: Mapping[type, Callable[[Any], None]], check: Callable[[], None] = lambda: None
    ) -> None:
        """Hand each request to the handler of its type, after `check`, until the task or the stream ends."""
        while ORDER[self._state]:
            try:
                request = self.next(*handlers)
            except HungUpError:
                self._state = "ended"
                return
            check()
            handlers[type(request)](request)


def ask_each(links: Sequence[Link], requests: Sequence[Any], reply: type[Expected]) -> list[Expected]:
    """Send every request before waiting for any reply."""
    for link, request in zip(links, requests, strict=True):
        link.tell(request)
    return [link.expect(reply) for link in links]


def in_frames(data: bytes) -> Iterator[bytes]:
    return (data[start : start + limits.FRAME_BYTES] for start in range(0, len(data), limits.FRAME_BYTES))


def receive_exactly(link: Link, size: int, what: str) -> bytes:
    """A run of blobs that must hold exactly `size` bytes."""
    data = bytearray()
    for blob in link.receive_run():
        data += blob
        if len(data) > size:
            break
    if len(data) != size:
        raise ProtocolError(f"{what} do not fit the run")
    return bytes(data)


def tell_all(links: Sequence[Link], request: Any) -> None:
    for link in links:
        link.tell(request)
