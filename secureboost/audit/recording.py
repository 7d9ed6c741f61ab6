"""What each party received: every message of a link, what was opened, and the decrypted sums."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from secureboost.active.observer import Observer
from secureboost.arrays import Int32s, Int64s, UInt8s
from secureboost.audit.views import View
from secureboost.boosting.interfaces import Feature, HistogramSource, Level
from secureboost.crypto.mpc import Opening
from secureboost.crypto.paillier.layout import Layout
from secureboost.crypto.routing import request_by_row
from secureboost.options import Compute
from secureboost.party.folder import PartyFolder
from secureboost.passive.service import PassiveService
from secureboost.protocol.modes import MODES, Fact
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

# Called with each message, and with true if the passive party received it or false if the active one did.
Tap = Callable[[wire.Message, bool], None]


class TappedService(PassiveService):
    """The real service, on loopback. `new_tap` is called for each conversation."""

    def __init__(
        self, folder: PartyFolder, compute: Compute, new_tap: Callable[[], Tap], view: View | None = None
    ) -> None:
        self._new_tap, self._view = new_tap, view
        super().__init__(folder, "127.0.0.1:0", compute)

    def converse(self, link: Link, certificate_pem: bytes) -> None:
        link.tap = self._new_tap()
        link.opening_taps = [self._view.hear] if self._view else []
        super().converse(link, certificate_pem)


@dataclass(frozen=True)
class ColumnSums:
    """One level's decrypted sums of one column: (outputs, slots, bins, 2)."""

    level: Level
    sums: Int64s


class ActiveRecorder(Observer):
    """Keeps each passive column's sums, shows openings to `view`, and passes progress on to `observer`."""

    def __init__(self, view: View, observer: Observer) -> None:
        self.columns: dict[Feature, list[ColumnSums]] = {}
        self._view, self._observer = view, observer

    def say(self, message: str) -> None:
        self._observer.say(message)

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        self._observer.round_done(done, total, metrics)

    def opened(self, opening: Opening) -> None:
        self._view.hear(opening)

    def watch(self, peers: HistogramSource) -> HistogramSource:
        self.columns.update({feature: [] for feature in peers.features})
        return _Watched(peers, self.columns)


class _Watched:
    def __init__(self, peers: HistogramSource, columns: dict[Feature, list[ColumnSums]]) -> None:
        self.features = peers.features
        self._peers, self._columns = peers, columns

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        sums, start = self._peers.histograms(level, sampled), 0
        for feature in (self.features[position] for position in sampled):
            self._columns[feature].append(ColumnSums(level, sums[:, :, start : start + feature.bins]))
            start += feature.bins
        return sums


class LinkTap:
    """Shows one conversation's messages to the party that received them.

    Lists of nodes, Paillier ciphertexts and routing requests are first cut into each row's bytes.
    """

    def __init__(self, active: View, passive: View) -> None:
        self._active, self._passive = active, passive
        self._mode, self._key_bits = "", 0
        # For each run of blobs that a Sum has announced: how many rows are in each piece of it.
        self._awaited: list[int] = []
        self._blobs: list[bytes] = []
        self._request: list[UInt8s] = []

    def __call__(self, message: wire.Message, received: bool) -> None:
        (self._passive if received else self._active).search_message(
            message.blob or message.SerializeToString()
        )
        match received and message.WhichOneof("body"):
            case "train":
                self._mode, self._key_bits = message.train.mode, message.train.key_bits
            case "predict":
                self._mode = message.predict.mode
            case "sum" if self._key_bits:
                self._await_runs(message.sum)
            case "blob" if self._awaited:
                self._blobs.append(message.blob)
            case "done" if self._awaited:
                self._end_run(self._awaited.pop(0))
            case "route":
                self._add_to_request(message.route)

    def _await_runs(self, request: wire.Sum) -> None:
        layout = Layout(self._key_bits, self._passive.rows, request.slots, request.rows_per_ciphertext)
        self._awaited = [1] * request.by_node + [layout.rows_per_ciphertext] * (not request.reuse)

    def _end_run(self, rows_a_piece: int) -> None:
        view = self._passive
        pieces = np.frombuffer(b"".join(self._blobs), np.uint8).reshape(-(-view.rows // rows_a_piece), -1)
        self._blobs = []
        view.search_rows(pieces[view.places // rows_a_piece])

    def _add_to_request(self, route: wire.Route) -> None:
        if Fact.NODES not in MODES[self._mode].reveals:
            part = request_by_row(np.array(route.counts, np.int32), route.rows, route.choices)
        else:
            by_group = np.frombuffer(route.choices, np.uint8).reshape(len(route.counts), route.rows, -1)
            part = np.hstack(list(by_group))
        self._request.append(part)
        if route.first_row + route.rows == self._passive.rows:
            self._passive.search_rows(np.concatenate(self._request)[self._passive.places])
            self._request = []
