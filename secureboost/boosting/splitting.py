"""Algorithm 2 of the paper: find each node's best split from its histogram."""

from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.candidates import Candidates

# Gains closer than float32 can tell apart are ties, as in XGBoost.
TIE = 2.0**-24
# Against the node's own score, a gain this small is rounding error.
NOISE = 1e-13


@dataclass(frozen=True)
class Penalties:
    reg_lambda: float = 0
    reg_alpha: float = 0
    max_delta_step: float = 0
    min_child_weight: float = 0
    least_gain: float = 0
    monotone: bool = False

    def weight(self, g: Float64s, h: Float64s) -> Float64s:
        """-G / (H + lambda), after the L1 penalty and within the largest step; 0 for too light a leaf."""
        if self.reg_alpha:
            g = g - np.clip(g, -self.reg_alpha, self.reg_alpha)
        weight = -g / np.where(self.heavy_enough(h), h + self.reg_lambda, np.inf)
        return np.clip(weight, -self.max_delta_step, self.max_delta_step) if self.max_delta_step else weight

    def score(self, g: Float64s, h: Float64s, weight: Float64s) -> Float64s:
        """Twice the fall in loss from a leaf of this weight: G^2 / (H + lambda) at the best weight."""
        score = -weight * (2 * g + (h + self.reg_lambda) * weight)
        # Where weights are bounded, XGBoost 3.2 shrinks them by the L1 penalty but leaves it out of the gain.
        if self.reg_alpha and not (self.max_delta_step or self.monotone):
            score -= 2 * self.reg_alpha * np.abs(weight)
        return score

    def heavy_enough(self, h: Float64s) -> Bools:
        return h >= self.min_child_weight if self.min_child_weight else h > 0


@dataclass(frozen=True)
class Nodes:
    """Nodes to split. Along the axis of `outputs` lie trees that must split alike; usually there is one.

    histograms: (2, outputs, nodes, cells) and totals: (2, outputs, nodes), integer sums of g and h
    units: (2, outputs, nodes, 1), what one of those integers is worth
    bounds: (2, outputs, nodes, 1), the least and most weight that monotone constraints allow
    allowed: (nodes, features), by the interaction constraints
    """

    histograms: Int64s
    totals: Int64s
    units: Float64s
    bounds: Float64s
    allowed: Bools


@dataclass(frozen=True)
class BestSplits:
    """By node; the gain is -inf where no split is worth making. `left` is (2, outputs, nodes)."""

    gain: Float64s
    candidate: Int64s
    left: Int64s
    order: Int64s


def find_splits(nodes: Nodes, candidates: Candidates, penalties: Penalties, signs: Float64s) -> BestSplits:
    """`signs` holds each feature's monotone constraint."""

    def leaf(sums: Int64s) -> tuple[Float64s, Float64s, Bools]:
        g, h = sums * nodes.units
        weight = np.minimum(np.maximum(penalties.weight(g, h), nodes.bounds[0]), nodes.bounds[1])
        return weight, penalties.score(g, h, weight), penalties.heavy_enough(h)

    order = candidates.rank_cells(_cell_weights(nodes, penalties))
    left = candidates.left_sums(nodes.histograms, nodes.totals, order)
    left_weight, left_score, left_fits = leaf(left)
    right_weight, right_score, right_fits = leaf(nodes.totals[..., None] - left)
    _, parent_score, _ = leaf(nodes.totals[..., None])

    gain = (left_score + right_score - parent_score).sum(axis=0)
    valid = (left_fits & right_fits & (signs[candidates.feature] * (right_weight - left_weight) >= 0)).all(0)
    valid &= nodes.allowed[:, candidates.feature]
    valid &= (gain >= penalties.least_gain) & (gain > NOISE * np.abs(parent_score).sum(axis=0))
    gain = np.where(valid, gain, -np.inf)

    best = np.argmax(gain >= gain.max(axis=1, keepdims=True) * (1 - TIE), axis=1)
    each = np.arange(len(best))
    return BestSplits(gain[each, best], best, left[:, :, each, best], order)


def _cell_weights(nodes: Nodes, penalties: Penalties) -> Float64s:
    """(nodes, cells): each bin's leaf weight, which orders categories, for the most underpredicted class."""
    output = np.argmin(nodes.totals[0] * nodes.units[0, :, :, 0], axis=0)
    each = np.arange(len(output))
    return penalties.weight(*(nodes.histograms[:, output, each] * nodes.units[:, output, each]))
