"""Interaction and monotone constraints, and the most leaves, with nobody knowing a path's features."""

import numpy as np

from secureboost.arrays import Int64s
from secureboost.crypto.mpc import Arithmetic, Bits, Shared, concatenate, stack
from secureboost.sealed.plan import MAX_GROUPS, Plan
from secureboost.sealed.widths import WEIGHT_BITS

_COUNT_BITS = MAX_GROUPS.bit_length() + 2


class Interactions:
    """For each node of a level: how often each feature is on its path, and which groups hold all of it."""

    def __init__(self, mpc: Arithmetic, plan: Plan, sampled: Int64s, roots: int) -> None:
        self._mpc = mpc
        members = [np.isin(sampled, group) for group in plan.groups]
        self._groups = np.array(members, np.bool_).reshape(len(members), len(sampled))
        self._used = mpc.constant(np.zeros((roots, len(sampled)), np.int64), _COUNT_BITS)
        self._holding = mpc.constant(np.ones((roots, len(members)), np.int64), _COUNT_BITS)

    def allowed(self) -> Bits:
        """(nodes, features), below the roots: the path's own, and those of every group that holds it."""
        return self._mpc.less(0, self._used + self._holding.total(lambda holding: holding @ self._groups))

    def descend(self, parents: Int64s, positions: Shared) -> None:
        """Go on to the children of these nodes, which split on the features at these positions."""
        mpc, twice = self._mpc, np.repeat(np.arange(len(parents)), 2)
        chosen = mpc.to_integer(mpc.one_hot(positions, self._groups.shape[1]), _COUNT_BITS)
        members = chosen.total(lambda features: features @ self._groups.T).narrow(2)
        self._holding = mpc.multiply(members, self._holding[parents], _COUNT_BITS)[twice]
        self._used = (self._used[parents] + chosen)[twice]


def monotone_bounds(mpc: Arithmetic, bounds: Shared, weights: Shared, signs: Shared) -> Shared:
    """Under a monotone split, the midpoint of the children's weights caps one side and floors the other.

    `bounds` is (2, nodes, 2): least and most, by node, for the left and the right child.
    """
    middle = mpc.extend(mpc.truncate(weights.sum(-1), 1).narrow(WEIGHT_BITS - 1), bounds.bits)
    falls_and_rises = mpc.is_negative(stack([signs, -signs], -1))
    return mpc.select(stack([falls_and_rises, falls_and_rises[:, ::-1]]), middle[:, None], bounds)


def within_max_leaves(mpc: Arithmetic, owners: Shared, places: Shared, trees: Int64s, room: Int64s) -> Shared:
    """Clear the owner of each split that its tree has no room for. Nodes further left are split first."""
    crowded = np.flatnonzero(np.bincount(trees, minlength=len(room)) > room)
    if not len(crowded):
        return owners
    splitting = mpc.to_integer(mpc.less(0, owners), places.bits)
    ahead = []
    for tree in np.unique(trees):
        nodes = np.flatnonzero(trees == tree)
        if tree in crowded:
            earlier = mpc.less(places[nodes][None], places[nodes][:, None])
            ahead.append(mpc.select(earlier, splitting[nodes]).sum(1))
        else:
            ahead.append(mpc.constant(np.zeros(len(nodes), np.int64), places.bits))
    return mpc.select(mpc.less(concatenate(ahead), room[trees]), owners)
