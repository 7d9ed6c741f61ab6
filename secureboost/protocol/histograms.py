"""Both sides of a level's histograms: the active party encrypts gradients, and a peer sums them by bin."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s
from secureboost.boosting.interfaces import Feature, HistogramSource, Level, slots_at
from secureboost.boosting.local import level_totals
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.paillier.aggregator import Aggregator
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.crypto.paillier.layout import Layout, choose_layout
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import for_each, in_frames, receive_exactly
from secureboost.protocol.modes import MODES, Fact, Mode
from secureboost.protocol.training import equations_a_row, planned_sums
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass(frozen=True)
class PeerFeatures:
    link: Link
    features: list[Feature]
    implied_bins: list[int]


@dataclass(frozen=True)
class PeerSample:
    """The features of one peer that were drawn for this round."""

    peer: PeerFeatures
    indexes: list[int]

    @property
    def summed_bins(self) -> Int64s:
        return np.array([self.peer.features[index].bins - 1 for index in self.indexes])

    def complete(self, sums: Int64s, totals: Int64s) -> Int64s:
        """Insert the bin that the peer left out of each feature: it is the total less the other bins."""
        starts = np.cumsum(self.summed_bins) - self.summed_bins
        implied = totals[:, :, None] - np.add.reduceat(sums, starts, axis=2)
        return np.insert(sums, starts + np.take(self.peer.implied_bins, self.indexes), implied, axis=2)


class EncryptedHistograms:
    """The histograms of peers that hold the same rows, and so can all be sent the same ciphertexts."""

    def __init__(
        self, key: KeyHolder, peers: Sequence[PeerFeatures], mode: Mode, max_depth: int, rounds: int
    ) -> None:
        self.features = [feature for peer in peers for feature in peer.features]
        self._key, self._peers, self._mode, self._max_depth = key, peers, mode, max_depth
        self._rounds_to_plan = rounds

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        samples = self._samples(sampled)
        # The classes' trees have different nodes within the same ciphertexts, so they always need slots.
        if Fact.NODES not in self._mode.reveals or level.slots.shape[1] > 1:
            layout, nodes = self._send_in_slots(level, samples), 1
        else:
            layout, nodes = self._send_by_node(level, samples), level.slot_count
        totals = level_totals(level)

        def receive(position: int) -> Int64s:
            sample = samples[position]
            cells = int(sample.summed_bins.sum())
            sums = self._key.decrypt(layout, nodes * cells, sample.peer.link.receive_run())
            by_slot = sums.reshape(nodes, cells, layout.slots, 2).swapaxes(1, 2)
            return sample.complete(by_slot.reshape(*totals.shape[:2], cells, 2), totals)

        return np.concatenate(for_each([sample.peer.link for sample in samples], receive), axis=2)

    def _send_in_slots(self, level: Level, samples: Sequence[PeerSample]) -> Layout:
        """Fresh ciphertexts for every row, with its g and h in the slot of its node and zeros elsewhere."""
        outputs = level.slots.shape[1]
        layout = self._layout(level, samples, outputs * level.slot_count, nodes=1)
        slots = np.where(
            level.slots < 0, -1, level.slots + np.arange(outputs, dtype=np.int32) * level.slot_count
        )
        _request(samples, layout, wire.Sum(node_count=1))
        self._upload(samples, layout, level, slots, self._max_depth)
        return layout

    def _send_by_node(self, level: Level, samples: Sequence[PeerSample]) -> Layout:
        """The paper's way: ciphertexts once a tree, and each row's node in the clear."""
        layout = self._layout(level, samples, 1, nodes=sum(map(slots_at, range(self._max_depth))))
        _request(samples, layout, wire.Sum(by_node=True, node_count=level.slot_count, reuse=level.depth > 0))
        _broadcast(samples, in_frames(level.slots.astype("<i2").tobytes()))
        if level.depth == 0:
            self._upload(samples, layout, level, np.zeros_like(level.slots), 1)
        return layout

    def _upload(
        self,
        samples: Sequence[PeerSample],
        layout: Layout,
        level: Level,
        slots: Int32s,
        uploads_a_round: int,
    ) -> None:
        planned, self._rounds_to_plan = self._rounds_to_plan * uploads_a_round, 0
        _broadcast(samples, self._key.encrypt(layout, level.gradients, slots, planned))

    def _layout(self, level: Level, samples: Sequence[PeerSample], slots: int, nodes: int) -> Layout:
        bins = np.concatenate([sample.summed_bins for sample in samples])
        return choose_layout(
            self._key.public_key.bits, len(level.slots), slots, len(bins), nodes * int(bins.sum())
        )

    def _samples(self, sampled: Int32s) -> list[PeerSample]:
        chosen = [self.features[position] for position in sampled]
        samples = [
            PeerSample(peer, [feature.index for feature in chosen if feature.party == peer.features[0].party])
            for peer in self._peers
        ]
        return [sample for sample in samples if sample.indexes]


def _request(samples: Sequence[PeerSample], layout: Layout, request: wire.Sum) -> None:
    request.slots, request.rows_per_ciphertext = layout.slots, layout.rows_per_ciphertext
    for sample in samples:
        request.features[:] = sample.indexes
        sample.peer.link.tell(request)


def _broadcast(samples: Sequence[PeerSample], blobs: Iterable[bytes]) -> None:
    for blob in blobs:
        for sample in samples:
            sample.peer.link.send(blob)
    for sample in samples:
        sample.peer.link.tell(wire.Done())


class LeftJoinedHistograms:
    """A peer that holds only some of the rows. The others fall in each feature's bin for missing values."""

    def __init__(self, source: HistogramSource, present: Int64s) -> None:
        self.features = source.features
        self._source, self._present = source, present

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        held = Level(level.depth, level.gradients[self._present], level.slots[self._present])
        sums = self._source.histograms(held, sampled)
        missing_bins = np.cumsum([self.features[position].bins for position in sampled]) - 1
        sums[:, :, missing_bins] += (level_totals(level) - level_totals(held))[:, :, None]
        return sums


class SumAllowance:
    """The sums that a run announced. `charge` is told what each answer discloses, before it is sent."""

    def __init__(self, plan: wire.Train, rows: int, charge: Callable[[float], None]) -> None:
        self._left, self._most = planned_sums(plan), plan.outputs * slots_at(plan.max_depth - 1)
        self._rows, self._charge = rows, charge

    def check(self, sums: int) -> None:
        if not 1 <= sums <= min(self._left, self._most):
            raise ProtocolError("the run asks for more sums than it announced")

    def spend(self, sums: int) -> None:
        self.check(sums)
        self._left -= sums
        self._charge(equations_a_row(sums, self._rows))


class HistogramServer:
    """The passive party's side."""

    def __init__(
        self,
        link: Link,
        plan: wire.Train,
        lookup: LookupTable,
        binned: UInt16s,
        make_aggregator: Callable[[UInt16s, Int32s], Aggregator],
        allowance: SumAllowance,
    ) -> None:
        self._link, self._allowance, self._plan, self._rows = link, allowance, plan, binned.shape[1]
        self._summed_bins = np.array([feature.bins - 1 for feature in lookup.features], np.int32)
        # Each feature's fullest bin is not summed: it would cost the most, and the node's total implies it.
        self.implied_bins = [int(np.bincount(bins).argmax()) for bins in binned]
        cells = np.empty_like(binned)
        for out, bins, implied, last in zip(cells, binned, self.implied_bins, self._summed_bins, strict=True):
            out[:] = np.where(bins == implied, last, bins - (bins > implied))
        self._aggregator = make_aggregator(cells, self._summed_bins)

    def answer(self, request: wire.Sum) -> None:
        link = self._link
        nodes = self._receive_nodes() if request.by_node else None
        sums = request.slots * request.node_count
        self._allowance.check(sums)
        layout = Layout(self._plan.key_bits, self._rows, request.slots, request.rows_per_ciphertext)
        features = np.array(request.features, np.uint32).view(np.int32)
        ciphertexts = None if request.reuse else link.receive_run()
        replies = self._aggregator.sum(layout, features, ciphertexts, nodes, request.node_count)
        self._allowance.spend(sums)
        link.send_run(replies)

    def close(self) -> None:
        self._aggregator.close()

    def _receive_nodes(self) -> Int32s:
        if Fact.NODES not in MODES[self._plan.mode].reveals:
            raise ProtocolError("the rows' nodes do not fit the run")
        data = receive_exactly(self._link, 2 * self._rows, "the rows' nodes")
        return np.frombuffer(data, "<i2").astype(np.int32)
