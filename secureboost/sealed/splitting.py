"""Finding each node's best split on shares. Nothing is opened here.

Candidates rank by an exact total order, the first of equals winning, and a split ranks exactly as its mirror
image does. So the winner does not depend on the tournament's bracket, and ties break as XGBoost's do.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from secureboost.arrays import Float64s
from secureboost.crypto.mpc import MAX_BITS, Arithmetic, Bits, Shared, concatenate, stack, tournament
from secureboost.sealed.candidates import SealedCandidates
from secureboost.sealed.fixed import private, rounded, times_private
from secureboost.sealed.penalties import SealedPenalties
from secureboost.sealed.plan import Plan


@dataclass(frozen=True)
class Nodes:
    """Nodes lie along the last axis.

    totals: (tied + 1, nodes), each G and then H
    weight: (tied, nodes), with `score`, as a leaf
    inverses: (2, nodes), of H + 2 lambda and of H
    bounds: (2, nodes), the least and the most weight
    place: where the node would be in its level, had no split's sides been swapped
    """

    totals: Shared
    weight: Shared
    score: Shared
    inverses: Shared
    bounds: Shared
    place: Shared

    @property
    def arrays(self) -> list[Shared]:
        return [getattr(self, field.name) for field in fields(self)]

    def at(self, *index: Any) -> Self:
        return type(self)(*(array[(..., *index)] for array in self.arrays))


class Splitter:
    def __init__(
        self,
        mpc: Arithmetic,
        plan: Plan,
        candidates: SealedCandidates,
        penalties: SealedPenalties,
        signs: Float64s,
    ) -> None:
        """`signs` holds the private monotone constraint of each feature in the pooled table."""
        self._mpc, self._plan, self._candidates, self._penalties = mpc, plan, candidates, penalties
        self._signs = signs[candidates.sampled][candidates.position].astype(np.int64)

    def describe(self, totals: Shared, bounds: Shared, place: Shared, is_root: bool = False) -> Nodes:
        penalties, g, h = self._penalties, totals[:-1], totals[-1]
        inverses = penalties.invert(stack([h + penalties.reg_lambda, h + penalties.reg_lambda * 2, h + 1]))
        weight, score = penalties.leaf(penalties.unless_light(g, h) if is_root else g, h, inverses[0], bounds)
        return Nodes(totals, weight, score, inverses[1:], bounds.broadcast_to((2, *h.shape)), place)

    def best(
        self, nodes: Nodes, left: Shared, allowed: Bits | None, carried: dict[str, Shared]
    ) -> tuple[Shared, dict[str, Shared]]:
        """From `left`, (channels, nodes, candidates), return the winners' sums and what they carry.

        They also carry "owner": the party's number plus 1, or 0 where no candidate is valid.
        """
        mpc, plan = self._mpc, self._plan
        by_weights = plan.l1 or plan.bounded or plan.monotone
        rank, valid = self._scores(nodes, left) if by_weights else self._fractions(nodes, left)
        if allowed is not None:
            valid = mpc.both(valid, allowed)
        lowest = -(1 << rank[0].bits - 2) if by_weights else -1
        owners = mpc.constant(self._candidates.owner + 1, plan.parties.bit_length() + 1)
        rank[0], owner = mpc.select_each(valid, [rank[0], owners], [lowest, 0])
        carried = carried | {"owner": owner}
        if plan.monotone:
            carried["sign"] = private(mpc, self._signs, 2)
        entries = [*rank, *(left[channel] for channel in range(len(left))), *carried.values()]
        won = tournament(mpc, entries, self._has_more_score if by_weights else self._has_greater_fraction)
        return stack(won[len(rank) : -len(carried)]), dict(zip(carried, won[-len(carried) :], strict=True))

    def _fractions(self, nodes: Nodes, left: Shared) -> tuple[list[Shared], Bits]:
        """Rank without a division for each candidate, where only lambda bears on the weights.

        With a = HL + lambda, b = HR + lambda, S = a + b, x = (a - b) / S and d = GL - GR - x G,
        GL^2 / a + GR^2 / b = (G^2 + d^2 / (1 - x^2)) / S. So candidates rank by d^2 over 1 - x^2.
        """
        mpc, widths, penalties = self._mpc, self._plan.widths, self._penalties
        g, h, point = nodes.totals[:-1, :, None], nodes.totals[-1, :, None], widths.ratio_fraction
        # Both children are heavy enough if |a - b| is at most this.
        spare = h - penalties.min_child_weight * 2
        spare, closed = mpc.select_each(mpc.is_negative(spare), [0, mpc.constant(1, point + 2)], [spare, 0])
        # The limit and the whole are rounded just as the candidates are, so equal sums compare as equal.
        gaps = concatenate([left[-1] - (h - left[-1]), spare, h + penalties.reg_lambda * 2], -1)
        # An odd factor keeps a product off the halfway point, where x and -x would round differently.
        finer = max(1, point + 3 - widths.reciprocal_fraction)
        shift = penalties.inverse_shift + finer - point
        inverse = (nodes.inverses[0, :, None] << finer) + 1
        x = rounded(mpc, mpc.multiply(gaps, inverse, shift + point + 2), shift)
        squares = mpc.truncate(mpc.square(x, 2 * point + 2), point)
        valid = ~mpc.less(squares[:, -2:-1] - closed, squares[:, :-2])

        room = (MAX_BITS - point - (self._plan.tied - 1).bit_length()) // 2
        difference = (left[:-1] - (g - left[:-1])) << point + 1
        difference = difference - mpc.multiply(x[:, :-2], (g << 1) + 1, difference.bits)
        d = rounded(mpc, difference, point + 1 + max(0, widths.sum - room))
        bits = 2 * d.bits + point + (self._plan.tied - 1).bit_length()
        return [mpc.square(d, bits).sum(0), squares[:, -1:] - squares[:, :-2] + 1], valid

    def _has_greater_fraction(self, later: list[Shared], earlier: list[Shared]) -> Bits:
        numerators, denominators = stack([earlier[0], later[0]]), stack([later[1], earlier[1]])
        products = self._mpc.multiply(numerators, denominators, numerators.bits)
        return self._mpc.less(products[0], products[1])

    def _scores(self, nodes: Nodes, left: Shared) -> tuple[list[Shared], Bits]:
        """Rank by the children's scores, which takes each one's weight."""
        mpc, penalties = self._mpc, self._penalties
        sides = stack([left, nodes.totals[..., None] - left], 1)
        g, h = sides[:-1], sides[-1]
        weights, scores = penalties.leaf(
            g, h, penalties.invert(h + penalties.reg_lambda), nodes.bounds[..., None]
        )
        light = mpc.less(h, penalties.min_child_weight)
        invalid = mpc.either(light[0], light[1])
        if self._plan.monotone:
            rise = weights[0, 1] - weights[0, 0]
            invalid = mpc.either(
                invalid, mpc.is_negative(times_private(mpc, rise, self._signs, 2, rise.bits))
            )
        return [scores.sum(0)], ~invalid

    def _has_more_score(self, later: list[Shared], earlier: list[Shared]) -> Bits:
        return self._mpc.less(earlier[0], later[0])
