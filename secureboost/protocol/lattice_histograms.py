"""Both sides of a blind level's histograms on the lattice: sealed sums, opened to the active party.

The peer's secret share of the gradients is zero. Each slot is two vectors over all rows, so nothing that the
peer receives depends on which rows are in a node.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from secureboost import limits
from secureboost.arrays import Int32s, Int64s, UInt16s
from secureboost.boosting.interfaces import Level
from secureboost.boosting.local import level_totals
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import ACTIVE, Arithmetic, connect_active, connect_passive
from secureboost.crypto.paillier.layout import VALUE_BITS
from secureboost.crypto.sums.lattice import LatticeSums
from secureboost.crypto.sums.seam import Binned
from secureboost.errors import ProtocolError
from secureboost.protocol.histograms import PeerFeatures, PeerSample, SumAllowance
from secureboost.protocol.messages import blaming
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

# Slots times rows in one pass, which bounds memory.
_BATCH_CELLS = 1 << 21


class _OpenedSums:
    def __init__(self, mpc: Arithmetic, link: Link, table: Binned, threads: int) -> None:
        self._mpc, self._rows = mpc, table.rows
        self._sums = LatticeSums(mpc, link, table, threads)

    def close(self) -> None:
        self._sums.close()

    def _open(self, slots: int, features: Int32s, vectors: Callable[[Int64s], Int64s | None]) -> list[Any]:
        """`vectors` gives some slots' g and h as (2 * slots, rows). A peer gives, and is returned, None."""
        bits, step, opened = self._rows.bit_length() + VALUE_BITS + 1, max(1, _BATCH_CELLS // self._rows), []
        for start in range(0, slots, step):
            some = np.arange(start, min(start + step, slots))
            shared = self._mpc.input(ACTIVE, vectors(some), (2 * len(some), self._rows), bits)
            opened.append(self._mpc.open(self._sums.sum(shared, features), ACTIVE, "sums by bin"))
        return opened


class LatticeHistograms(_OpenedSums):
    """The active party's side, for one peer that holds `rows` of its rows."""

    def __init__(self, peer: PeerFeatures, rows: int, threads: int) -> None:
        self.features, self._peer = peer.features, peer
        counts = np.array([feature.bins - 1 for feature in peer.features], np.int32)
        super().__init__(connect_active([peer.link]), peer.link, Binned(rows, counts, None), threads)

    def histograms(self, level: Level, sampled: Int32s) -> Int64s:
        totals, link = level_totals(level), self._peer.link
        slots = level.slots.shape[1] * level.slot_count

        def vectors(some: Int64s) -> Int64s:
            outputs, places = np.divmod(some, level.slot_count)
            members = level.slots.T[outputs] == places[:, None]
            masked: Int64s = level.gradients.transpose(1, 2, 0)[outputs] * members[:, None]
            return masked.reshape(2 * len(some), -1)

        link.tell(wire.Sum(slots=slots, node_count=1, features=sampled.tolist()))
        with blaming(link.name):
            sums = np.concatenate(self._open(slots, sampled, vectors)).reshape(*totals.shape, -1)
        return PeerSample(self._peer, sampled.tolist()).complete(sums.swapaxes(2, 3), totals)


class LatticeHistogramServer(_OpenedSums):
    """The passive party's side. Each feature's missing bin is the implied one."""

    def __init__(
        self, link: Link, lookup: LookupTable, binned: UInt16s, threads: int, allowance: SumAllowance
    ) -> None:
        self._allowance = allowance
        self._counts = np.array([feature.bins - 1 for feature in lookup.features], np.int32)
        super().__init__(
            connect_passive(link, 1, 2, b""), link, Binned(binned.shape[1], self._counts, binned), threads
        )

    def answer(self, request: wire.Sum) -> None:
        features = list(request.features)
        if request.by_node or request.reuse or request.node_count != 1:
            raise ProtocolError("sums on the lattice take no nodes and reuse nothing")
        if not features or len(set(features)) < len(features) or max(features) >= len(self._counts):
            raise ProtocolError("a feature is out of range or listed twice")
        if request.slots * int(self._counts[features].sum()) > limits.MAX_LEVEL_CELLS:
            raise ProtocolError(f"a level may have at most {limits.MAX_LEVEL_CELLS:,} sums")
        self._allowance.spend(request.slots)
        self._open(request.slots, np.array(features, np.int32), lambda _: None)
