"""What each party received: every message of a link, and the sums that the active party decrypted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from secureboost.active.observer import Observer
from secureboost.arrays import Bools, Int32s, Int64s, UInt8s
from secureboost.boosting.interfaces import Feature, HistogramSource, Level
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

    def __init__(self, folder: PartyFolder, compute: Compute, new_tap: Callable[[], Tap]) -> None:
        self._new_tap = new_tap
        super().__init__(folder, "127.0.0.1:0", compute)

    def converse(self, link: Link, certificate_pem: bytes) -> None:
        link.tap = self._new_tap()
        super().converse(link, certificate_pem)


@dataclass(frozen=True)
class ColumnSums:
    """One level's decrypted sums of one column: (outputs, slots, bins, 2)."""

    level: Level
    sums: Int64s


class SumRecorder(Observer):
    """Keeps each passive column's sums, and passes progress on to `observer`."""

    def __init__(self, observer: Observer) -> None:
        self.columns: dict[Feature, list[ColumnSums]] = {}
        self._observer = observer

    def say(self, message: str) -> None:
        self._observer.say(message)

    def round_done(self, done: int, total: int, metrics: dict[str, float]) -> None:
        self._observer.round_done(done, total, metrics)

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


class RowBytes:
    """A tap on one conversation. Prediction aligns all common rows, and training those that are `labelled`.

    `sample` counts among the labelled rows. `take` gets (len(sample), bytes) for each list of nodes, upload
    of ciphertexts and routing request. Once the rows are aligned, no other message is about a row.
    """

    def __init__(self, labelled: Bools, sample: Int64s, take: Callable[[UInt8s], None]) -> None:
        self._labelled, self._take = labelled, take
        self._rows, self._sample = int(labelled.sum()), sample
        self._mode, self._key_bits = "", 0
        # For each run of blobs that a Sum has announced: how many rows are in each piece of it.
        self._awaited: list[int] = []
        self._blobs: list[bytes] = []
        self._request: list[UInt8s] = []

    def __call__(self, message: wire.Message, received: bool) -> None:
        match received and message.WhichOneof("body"):
            case "train":
                self._mode, self._key_bits = message.train.mode, message.train.key_bits
            case "predict":
                self._mode = message.predict.mode
                self._rows, self._sample = len(self._labelled), np.flatnonzero(self._labelled)[self._sample]
            case "sum":
                self._await_runs(message.sum)
            case "blob" if self._awaited:
                self._blobs.append(message.blob)
            case "done" if self._awaited:
                self._end_run(self._awaited.pop(0))
            case "route":
                self._add_to_request(message.route)

    def _await_runs(self, request: wire.Sum) -> None:
        layout = Layout(self._key_bits, self._rows, request.slots, request.rows_per_ciphertext)
        self._awaited = [1] * request.by_node + [layout.rows_per_ciphertext] * (not request.reuse)

    def _end_run(self, rows_a_piece: int) -> None:
        pieces = np.frombuffer(b"".join(self._blobs), np.uint8).reshape(-(-self._rows // rows_a_piece), -1)
        self._blobs = []
        self._take(pieces[self._sample // rows_a_piece])

    def _add_to_request(self, route: wire.Route) -> None:
        if Fact.NODES not in MODES[self._mode].reveals:
            part = request_by_row(np.array(route.counts, np.int32), route.rows, route.choices)
        else:
            by_group = np.frombuffer(route.choices, np.uint8).reshape(len(route.counts), route.rows, -1)
            part = np.hstack(list(by_group))
        self._request.append(part)
        if route.first_row + route.rows == self._rows:
            self._take(np.concatenate(self._request)[self._sample])
            self._request = []
