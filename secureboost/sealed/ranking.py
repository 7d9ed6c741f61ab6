"""AUC and KS on shares, from a histogram of the scores that nobody sees.

Its cells divide the range from the lowest score to the highest evenly, and rows in one cell count as tied. A
row's cell is two shared digits, so its line of the histogram is the outer product of two short one-hot lines.
"""

from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.crypto.mpc import Arithmetic, Shared, concatenate, divide, stack, tournament
from secureboost.sealed.fixed import clamp, fixed, private, times_private
from secureboost.sealed.losses import RowValues
from secureboost.sealed.widths import FRACTION

_DIGIT_BITS = 4
CELLS = 1 << 2 * _DIGIT_BITS
# Scores keep this many bits after the point, and are clamped below 2**_RANGE, where a probability is 0 or 1.
_SCORE_FRACTION, _RANGE = 17, 5
_SCORE_BITS = _SCORE_FRACTION + _RANGE + 2
# The weights of a side are scaled to a mean of 2**this or more, as far as four counts fit in one number.
_WEIGHT_BITS, _MOST_COUNT_BITS = 8, 32
_RATE_FRACTION = 20
# So few rows are added up before their counts are widened, which keeps the products narrow.
_BUNDLE = 255
_BATCH_ROWS = 8 * _BUNDLE


@dataclass(frozen=True)
class RocCurves:
    """`true` and `false` are (outputs, sets, cells): the fractions of events and of others up to each cell.

    Both are 0 where a set lacks either side. The private `classes` counts, by set, the curves that are not.
    """

    true: Shared
    false: Shared
    classes: Int64s

    def auc(self, mpc: Arithmetic) -> RowValues:
        """By set, the sum over the classes."""
        bits = 2 * _RATE_FRACTION + 3 + len(self.true).bit_length()
        areas = mpc.multiply(self.true - _before(self.true), self.false + _before(self.false), bits)
        return RowValues(areas.sum((0, 2)), 0.5 ** (2 * _RATE_FRACTION + 1))

    def ks(self, mpc: Arithmetic) -> RowValues:
        """By set, the sum over the classes."""
        gaps = self.true - self.false
        widest = _largest(mpc, concatenate([gaps, -gaps], -1))
        return RowValues(mpc.extend(widest, widest.bits + len(gaps).bit_length()).sum(0), 0.5**_RATE_FRACTION)


def roc_curves(
    mpc: Arithmetic, scores: Shared, events: Bools, weights: Float64s, weighted: bool
) -> RocCurves:
    """`scores` and the private `events` are (rows, outputs), and the private `weights` (sets, rows)."""
    rows, outputs = scores.shape
    bits = min(rows.bit_length() + _WEIGHT_BITS * weighted + 2, _MOST_COUNT_BITS)
    cells = _cells(mpc, scores.transpose(1, 0))
    histograms, totals = [], []
    for output in range(outputs):
        sides = np.concatenate([weights * events[:, output], weights * ~events[:, output]])
        if weighted:
            sums = sides.sum(axis=1, keepdims=True)
            sides = np.ldexp(sides / np.where(sums > 0, sums, 1), bits - 2)
        counts = fixed(sides, 0)
        histograms.append(_histogram(mpc, cells[output], counts, weighted, bits))
        totals.append(counts.sum(axis=1))

    whole = np.reshape(totals, (outputs, 2, -1, 1))
    defined, fraction = whole.all(axis=1, keepdims=True), bits + _RATE_FRACTION
    factors = fixed(defined / np.maximum(whole, 1), fraction)
    below = stack(histograms).reshape(outputs, 2, -1, CELLS).cumsum(-1)
    rates = mpc.truncate(times_private(mpc, below, factors, fraction + 2, fraction + 3), bits)
    return RocCurves(rates[:, 0], rates[:, 1], defined.sum(axis=0).ravel())


def _cells(mpc: Arithmetic, scores: Shared) -> Shared:
    """From (outputs, rows), return each score's cell."""
    most = (1 << _SCORE_FRACTION + _RANGE) - 1
    scores = clamp(mpc, mpc.truncate(scores, FRACTION - _SCORE_FRACTION), -most, most).narrow(_SCORE_BITS)
    extremes = _largest(mpc, stack([scores, -scores]))[..., None]
    highest, negated_lowest = extremes[0], extremes[1]
    bits = _SCORE_BITS + CELLS.bit_length() + 1
    factors = divide(mpc, mpc.constant(CELLS << _SCORE_BITS, bits), highest + negated_lowest + 1, bits)
    return mpc.truncate(mpc.multiply(scores + negated_lowest, factors, bits), _SCORE_BITS)


def _histogram(mpc: Arithmetic, cells: Shared, weights: Int64s, weighted: bool, bits: int) -> Shared:
    """From (rows,) and the private (sides, rows), return (sides, cells).

    A row's weights travel as the fields of one number, which are taken apart once a bundle is added up.
    """
    field, bundle = (bits - 1, _BATCH_ROWS) if weighted else (_BUNDLE.bit_length(), _BUNDLE)
    places = np.array([1 << field * side for side in range(len(weights))], object)
    packed = (private(mpc, weights.T, field * len(weights) + 1) * places).sum(1)
    lower, upper = _split(mpc, cells, _DIGIT_BITS)
    digits, parts = stack([upper.narrow(lower.bits), lower]), []
    for start in range(0, len(cells), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        marks = mpc.one_hot(digits[:, rows], 1 << _DIGIT_BITS)
        lines = mpc.select(marks[0, :, :, None], mpc.select(marks[1], packed[rows, None])[:, None])
        parts.append(lines.total(lambda each: np.add.reduceat(each, np.arange(0, len(each), bundle))))
    rest, sides = concatenate(parts).reshape(-1, CELLS), []
    for _ in weights[1:]:
        side, rest = _split(mpc, rest, field)
        sides.append(side)
    return mpc.extend(stack([*sides, rest]), bits).sum(1)


def _split(mpc: Arithmetic, x: Shared, bits: int) -> tuple[Shared, Shared]:
    """The low bits, and the others."""
    upper = mpc.truncate(x, bits)
    return (x - (upper << bits)).narrow(bits + 1), upper


def _largest(mpc: Arithmetic, values: Shared) -> Shared:
    return tournament(mpc, [values], lambda later, earlier: mpc.less(earlier[0], later[0]))[0]


def _before(rates: Shared) -> Shared:
    return rates.rearrange(lambda limb: np.pad(limb[..., :-1], [(0, 0), (0, 0), (1, 0)]))
