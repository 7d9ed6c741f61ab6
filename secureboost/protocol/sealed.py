"""Both sides of a sealed task: setting up the arithmetic, and leading or following the one program.

The program itself is in `secureboost.sealed`. The active party names each step, and all parties then run it.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
from pydantic import ValidationError

from secureboost.arrays import Int32s, Int64s, UInt16s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.compute.engines import make_aggregator, make_key_holder
from secureboost.compute.settings import Scheduler
from secureboost.crypto.mpc import Arithmetic, connect_active, connect_passive
from secureboost.crypto.paillier.aggregator import Aggregator
from secureboost.crypto.paillier.public import PublicKey
from secureboost.crypto.sums.lattice import LatticeSums
from secureboost.crypto.sums.paillier import PaillierSums
from secureboost.crypto.sums.seam import Binned, BinSums
from secureboost.crypto.symmetric import random_bytes
from secureboost.errors import ProtocolError
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.messages import in_frames, receive_exactly
from secureboost.protocol.training import checked_key
from secureboost.sealed.plan import MetricPlan, Plan
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


def shuffled_rows(alignment: Alignment) -> Int64s:
    """The order in which the parties compute: for each place, a position in `alignment.rows`.

    Under a left join it is secret and random. The order of the ids would tell a peer how many of the active
    party's other ids lie between two of its own.
    """
    rows = len(alignment.rows)
    if all(present is None for present in alignment.present):
        return np.arange(rows)
    return np.argsort(random_bytes(16 * rows).view("S16"))


def seal(links: Sequence[Link], alignment: Alignment, order: Int64s) -> Arithmetic:
    """The active party's side of setting up the arithmetic."""
    places = np.argsort(order)
    for link, present in zip(links, alignment.present, strict=True):
        link.tell(wire.Seal(left_join=present is not None))
        if present is not None:
            link.send_run(in_frames(places[present].astype("<u4").tobytes()))
    return connect_active(links)


def answer_seal(
    link: Link,
    request: wire.Seal,
    align: wire.Align,
    seed: bytes,
    lookup: LookupTable,
    binned: UInt16s,
    threads: int,
) -> tuple[Arithmetic, LocalFeatures]:
    """A passive party's side. Under a left join, the rows that it lacks have every value missing."""
    if request.left_join:
        places = np.frombuffer(receive_exactly(link, 4 * binned.shape[1], "the rows' places"), "<u4")
        if places.max(initial=0) >= align.ids or len(np.unique(places)) < len(places):
            raise ProtocolError("the rows' places are out of range or repeated")
        missing = np.array([feature.bins - 1 for feature in lookup.features], np.uint16)
        held, binned = binned, np.repeat(missing[:, None], align.ids, axis=1)
        binned[:, places] = held
    mpc = connect_passive(link, align.party, align.group + 1, seed)
    mpc.observers += link.opening_taps
    return mpc, LocalFeatures(align.party, lookup, binned, threads)


class SumsByBin(ExitStack):
    """Opens each table's sums under the run's cipher. `links` are this party's, by passive party.

    A run's tables never change, so the folds of a cross-validation go on with the same digests or keys.
    """

    def __init__(
        self,
        links: Mapping[int, Link],
        plan: wire.Train,
        engine: str,
        threads: int,
        scheduler: Scheduler | None,
    ) -> None:
        super().__init__()
        self._links, self._plan, self._threads = links, plan, threads
        self._key_holder = partial(make_key_holder, engine, plan.key_bits, threads, scheduler)
        self._make_aggregator = partial(make_aggregator, engine, threads=threads, scheduler=scheduler)
        self._opened: dict[int, BinSums] = {}

    def __call__(self, pair: Arithmetic, owner: int, table: Binned) -> BinSums:
        if owner in self._opened:
            return self._opened[owner]
        # A passive party outside the pair has no link in it, and stands by.
        link = self._links.get(pair.peer)
        sums: BinSums
        if self._plan.cipher == "lattice":
            sums = LatticeSums(pair, link, table, self._threads)
        else:
            sums = PaillierSums(pair, link, table, self._key_holder, self._aggregator)
        self.callback(sums.close)
        self._opened[owner] = sums
        return sums

    def _aggregator(self, key: PublicKey, bins: UInt16s, bin_counts: Int32s) -> Aggregator:
        return self._make_aggregator(checked_key(key, self._plan), bins, bin_counts)


def read_plan(request: wire.Start, announced: wire.Train) -> Plan:
    """The program's plan, if it is within what the run announced and the grant allowed."""
    try:
        plan = Plan.model_validate_json(request.plan)
    except ValidationError:
        raise ProtocolError("the plan of the run is not valid") from None
    if (plan.outputs, plan.max_depth, plan.parties) != (
        announced.outputs,
        announced.max_depth,
        announced.align.group + 1,
    ):
        raise ProtocolError("the plan is not of the run that was announced")
    return plan


def read_metric_plan(request: wire.Measure, rows: int, outputs: int) -> MetricPlan:
    try:
        plan = MetricPlan.model_validate_json(request.plan)
    except ValidationError:
        raise ProtocolError("the plan of the metrics is not valid") from None
    if (plan.rows, plan.outputs) != (rows, outputs):
        raise ProtocolError("the metrics are not of these rows and this model")
    return plan
