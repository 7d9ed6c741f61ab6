"""Every party's side of a sealed model's outputs: scores, reasons, contributions and curves.

Each passive party says how its features are worded, and credits them in the groups that its own words make.
The active party can join groups that have one text, and can never split one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from secureboost import limits
from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared
from secureboost.crypto.sums.lattice import LatticeSums
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import ask_each, blaming
from secureboost.sealed.explanation import Grouping, SealedExplainer, in_steps
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.reasons import credits_by_reason, strongest
from secureboost.sealed.tree import SealedTree
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

# Rows times outputs times groups that are ranked at once.
_RANKED_CELLS = 1 << 16

# From some rows and their sums, what `credits_by_reason` takes as `explained` and `held`.
Choose = Callable[[range, Float64s], tuple[Int64s, Bools]]


def fetch_wordings(links: Sequence[Link], features: Sequence[int]) -> list[wire.Wording]:
    wordings = ask_each(links, [wire.AskWording()] * len(links), wire.Wording)
    for link, wording, count in zip(links, wordings, features, strict=True):
        with blaming(link.name):
            if len(wording.features) != count:
                raise ProtocolError("its reasons are not of the model's features")
    return wordings


def groups_of(wording: wire.Wording) -> list[int]:
    """Each feature's group. Those with one text are in one, and so are those with neither text nor name."""
    if wording.explain:
        return list(range(len(wording.features)))
    numbers: dict[tuple[str, str], int] = {}
    words = [(each.text, "" if each.text else each.name) for each in wording.features]
    return [numbers.setdefault(each, len(numbers)) for each in words]


class Opened(NamedTuple):
    """sums: (rows, outputs). credits: (rows, outputs, groups). reasons: (rows, count), -1 for none."""

    sums: Float64s
    credits: Float64s | None = None
    reasons: Int64s | None = None


class SealedOutputs:
    """One model on one connection, at party number `party`. `links` are this party's, by passive party."""

    def __init__(
        self,
        mpc: Arithmetic,
        links: Mapping[int, Link],
        party: int,
        table: LookupTable,
        trees: Sequence[SealedTree],
        outputs: int,
    ) -> None:
        self._mpc, self._links, self._party, self._table = mpc, links, party, table
        self._trees, self._outputs = trees, outputs
        self._plain: SealedPredictor | None = None
        self._explainer: SealedExplainer | None = None
        self._reason_of = np.empty(0, np.int64)

    def arrange(self, request: wire.Arrange, groups: Sequence[int]) -> None:
        """`groups` has one for each of this party's features."""
        counts, reason_of = list(request.groups), np.array(request.reasons, np.int64)
        if not (
            len(counts) == self._mpc.party_count
            and counts[self._party] == len(set(groups))
            and max(counts) <= limits.MAX_COLUMNS
            and len(reason_of) in (sum(counts), 2 * sum(counts))
            and 0 <= reason_of.max(initial=-1) < sum(counts) + len(counts)
        ):
            raise ProtocolError("the reasons do not fit the parties' groups")
        self._explainer, self._reason_of = self._explaining(counts, groups), reason_of

    def infer(self, request: wire.Infer, own: LocalFeatures, choose: Choose | None = None) -> Opened | None:
        """Only the active party passes `choose`, and only it gets a result."""
        rows = own.binned.shape[1]
        if not (rows and (request.reasons or request.contributions)):
            sums = self._predictor().predict([own], rows)
            return None if sums is None else Opened(sums)
        if (explainer := self._explainer) is None:
            raise ProtocolError("reasons are asked for before they are arranged")
        step = _RANKED_CELLS // (self._outputs * sum(explainer.counts))
        passes = [
            self._explain(explainer, request, own, some, choose) for some in in_steps(range(rows), step)
        ]
        if self._party != ACTIVE:
            return None
        sums, credits, reasons = (
            None if each[0] is None else np.concatenate(each) for each in zip(*passes, strict=True)
        )
        assert sums is not None
        return Opened(sums, credits, reasons)

    def rehearse(self) -> None:
        """Compute on a made-up row and open nothing, so that no caller waits for kernels or for OTs."""
        assert self._explainer is not None
        own = self._first_bins(1)
        self._predictor().totals([own], 1)
        self._rank(self._explainer.credits([own], range(1)), limits.OPEN_REASONS, None, None)

    def curves(self, request: wire.Curves) -> tuple[Float64s | None, Float64s | None]:
        """What each of one party's features adds in each bin, as (bins, outputs, features). No tree may mix
        parties, so no other party's rows matter. The active party's own come with the trees' means.
        """
        counts = [request.features if party == request.owner else 1 for party in range(self._mpc.party_count)]
        features = len(self._table.features)
        groups = range(features) if self._party == request.owner else [0] * features
        explainer, rows = self._explaining(counts, groups), range(request.bins)
        credits = explainer.credits([self._first_bins(len(rows))], rows)
        curves = explainer.open(credits[..., request.owner : request.owner + request.features], "curves")
        return curves, explainer.open_means() if request.owner == ACTIVE else None

    def _predictor(self) -> SealedPredictor:
        # Making one waits for peers, and before Python 3.12 `cached_property` holds one lock for all objects.
        self._plain = self._plain or SealedPredictor(self._mpc, self._trees, self._outputs)
        return self._plain

    def _explaining(self, counts: Sequence[int], groups: Sequence[int]) -> SealedExplainer:
        return SealedExplainer(
            self._mpc,
            self._trees,
            self._outputs,
            counts,
            {self._party: Grouping(self._table, groups)},
            lambda pair, table: LatticeSums(pair, self._links.get(pair.peer), table),
        )

    def _explain(
        self,
        explainer: SealedExplainer,
        request: wire.Infer,
        own: LocalFeatures,
        rows: range,
        choose: Choose | None,
    ) -> tuple[Float64s | None, Float64s | None, Int64s | None]:
        credits = explainer.credits([own], rows)
        sums = explainer.open_sums(credits)
        if request.contributions:
            return sums, explainer.open(credits, "contributions"), None
        explained, held = (None, None) if choose is None or sums is None else choose(rows, sums)
        names = self._mpc.open(self._rank(credits, request.reasons, explained, held), ACTIVE, "reasons")
        if names is not None and not 0 <= names.min() <= names.max() <= self._reason_of.max() + 1:
            raise ProtocolError("a reason is none of those that were arranged")
        return sums, None, None if names is None else names - 1

    def _rank(self, credits: Shared, count: int, explained: Int64s | None, held: Bools | None) -> Shared:
        by_reason = credits_by_reason(self._mpc, credits, explained, held, self._reason_of)
        return strongest(self._mpc, by_reason, min(count, by_reason.shape[1]))

    def _first_bins(self, rows: int) -> LocalFeatures:
        """Row b has every feature in bin b, or in its last."""
        last = np.array([feature.bins - 1 for feature in self._table.features], np.int64)
        binned = np.minimum(np.arange(rows), last[:, None]).astype(np.uint16)
        return LocalFeatures(self._party, self._table, binned, threads=1)
