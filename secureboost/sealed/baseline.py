"""The baseline for drift: how the training rows' scores are spread, opened coarsely and only once.

For each output the active party learns their mean and mean deviation, which place the edges of eleven bins,
and each bin's part of the rows in 256ths.
"""

import numpy as np

from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.binning import LARGEST_FLOAT32, FeatureBins
from secureboost.boosting.objectives import transform
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared
from secureboost.errors import ProtocolError
from secureboost.sealed.fixed import absolute, fixed, open_rounded, private, rounded, times_private
from secureboost.sealed.losses import ONE, RowValues
from secureboost.sealed.metrics import RowSets
from secureboost.sealed.scores import Scores

PURPOSE = "score baseline"
# In mean deviations from the mean, which is no edge, since all scores may equal it.
_EDGES = np.arange(-2.25, 2.5, 0.5)
# In fixed point. Bins narrower than this would be upset by rounding.
_LEAST_DEVIATION = 1 << 8
_PART_BITS, _FACTOR_FRACTION = 8, 30
# More rows would not change a 256th by much.
_MOST_ROWS = 8192


def open_baseline(scores: Scores) -> list[FeatureBins]:
    """Of the rows in the first set, whatever their weights. Passive parties get an empty list."""
    mpc, plan, known = scores.mpc, scores.plan, scores.known
    softmax, origin = plan.objective == "multi:softprob", known.base.mean(axis=0)
    spread = RowValues(scores.probabilities, 1 / ONE) if softmax else scores.margins_less(origin)
    step = -(-plan.rows // _MOST_ROWS)
    values = mpc.extend(spread.values[::step], spread.values.bits + 4)
    rows = RowSets(mpc, known.members[None, ::step].astype(np.float64), weighted=False)

    means = _open_mean(mpc, rows, values)
    deviations = _open_mean(mpc, rows, absolute(mpc, values - private(mpc, means, values.bits))[0])
    edges = means[:, None] + fixed(np.maximum(deviations, _LEAST_DEVIATION)[:, None] * _EDGES, 0)
    below = rows.sums(mpc.to_integer(mpc.less(values[..., None], private(mpc, edges, values.bits)), 2))[0]
    bits = _PART_BITS + _FACTOR_FRACTION + 2
    factor = fixed(1 / max(rows.totals[0], 1), _PART_BITS + _FACTOR_FRACTION)
    parts = mpc.open(
        rounded(mpc, times_private(mpc, below, factor, bits, bits), _FACTOR_FRACTION), ACTIVE, PURPOSE
    )
    if parts is None:
        return []
    if (np.diff(parts, prepend=0, append=1 << _PART_BITS) < 0).any():
        raise ProtocolError("The opened parts of the rows do not ascend from none to all.")
    places = edges * spread.unit + (0 if softmax else origin[:, None])
    if not (softmax or plan.averages):
        with np.errstate(over="ignore"):
            places = transform(plan.objective, places)
    return [_bins(str(output), *each) for output, each in enumerate(zip(places, parts, strict=True))]


def _open_mean(mpc: Arithmetic, rows: RowSets, values: Shared) -> Int64s:
    sums = open_rounded(mpc, rows.sums(values)[0], PURPOSE)
    return fixed(np.zeros(values.shape[1]) if sums is None else sums / max(rows.totals[0], 1), 0)


def _bins(name: str, edges: Float64s, below: Int64s) -> FeatureBins:
    distinct, firsts = np.unique(
        edges.clip(-LARGEST_FLOAT32, LARGEST_FLOAT32).astype(np.float32), return_index=True
    )
    counts = np.diff([0, *below[firsts], 1 << _PART_BITS])
    return FeatureBins(name, (*counts.tolist(), 0), tuple(distinct.tolist()))
