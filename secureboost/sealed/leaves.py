"""From a round's grown levels to the trees that each party keeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.boosting.splitting import Penalties
from secureboost.crypto.mpc import ACTIVE, WORD_BITS, Arithmetic, Shared, concatenate
from secureboost.sealed.fixed import fixed, rounded, times_private
from secureboost.sealed.gradients import Gradients
from secureboost.sealed.grower import Level
from secureboost.sealed.inputs import PrivateInputs
from secureboost.sealed.penalties import SealedPenalties
from secureboost.sealed.tree import SealedTree, Units
from secureboost.sealed.widths import (
    FRACTION,
    LEAF_BITS,
    RATE_FRACTION,
    RATE_RANGE,
    SCORE_FRACTION,
    WEIGHT_FRACTION,
)


def finish_trees(
    mpc: Arithmetic, inputs: PrivateInputs, gradients: Gradients, levels: Sequence[Level], inverse_shift: int
) -> list[SealedTree]:
    """Return a tree for each output. `inverse_shift` is that of the nodes' inverses."""
    plan = inputs.plan
    totals = concatenate([level.nodes.totals for level in levels], -1)
    leaves, covers = _leaves(mpc, inputs, gradients, levels, totals[:-1]), totals[-1]
    weights = _with_means(mpc, levels, leaves, covers, inverse_shift)
    dropped = plan.widths.score - WORD_BITS
    gains = mpc.truncate(concatenate([level.gains for level in levels]), dropped)
    wide = [mpc.extend(weights, WORD_BITS), mpc.extend(covers, WORD_BITS)[None], gains[None]]
    shares = mpc.store(concatenate(wide))

    units = None
    if mpc.plays(ACTIVE):
        gain_unit = gradients.g_unit / gradients.curvature_unit * gradients.g_unit / plan.tied
        units = Units(
            margin=inputs.loss.unit,
            cover=gradients.curvature_unit * 2.0**-FRACTION,
            gain=gain_unit * 2.0 ** (dropped - SCORE_FRACTION),
        )
    trees, owners, records = (
        np.concatenate([getattr(level, name) for level in levels], -1)
        for name in ("trees", "owners", "records")
    )
    return [
        SealedTree(
            party=owners[nodes].tolist(),
            record=records[output, nodes].tolist(),
            weight=shares[output, nodes].tolist(),
            cover=shares[-2, nodes].tolist(),
            gain=shares[-1, nodes].tolist(),
            units=units,
        )
        for nodes in (trees == tree for tree in levels[0].trees)
        for output in range(plan.tied)
    ]


def _leaves(
    mpc: Arithmetic, inputs: PrivateInputs, gradients: Gradients, levels: Sequence[Level], g: Shared
) -> Shared:
    """(tied, nodes): what each node would add to a margin as a leaf."""
    plan, objective, g_unit = inputs.plan, inputs.objective, gradients.g_unit
    weights = concatenate([level.nodes.weight for level in levels], -1)
    if plan.ensemble == "gbdt":  # Friedman's step, as in the clear booster.
        if plan.classes > 2:
            g_unit *= 2 * (plan.classes - 1) / plan.classes
        newton = SealedPenalties(
            mpc, plan, Penalties(max_delta_step=objective.max_delta_step), g_unit, gradients.h_unit
        )
        h = concatenate([level.hessians for level in levels], -1)
        weights = newton.weight(
            newton.unless_light(g, h), newton.invert(h + newton.reg_lambda), newton.bounds
        )
    rate = 1.0 if plan.averages else objective.options.learning_rate
    factor = fixed(rate * g_unit / gradients.h_unit / inputs.loss.unit, RATE_FRACTION)
    shift = RATE_FRACTION + WEIGHT_FRACTION - FRACTION
    return rounded(
        mpc, times_private(mpc, weights, factor, RATE_FRACTION + RATE_RANGE + 1, LEAF_BITS + shift), shift
    )


def _with_means(
    mpc: Arithmetic, levels: Sequence[Level], leaves: Shared, covers: Shared, shift: int
) -> Shared:
    """Give each split the mean of the leaves below it, by cover."""
    is_split = np.concatenate([level.owners for level in levels]) >= 0
    ends = np.cumsum([len(level.owners) for level in levels])

    def add_children(values: NDArray[Any]) -> NDArray[Any]:
        parts = np.split(values.copy(), ends[:-1], axis=-1)
        for depth in reversed(range(len(levels) - 1)):
            parts[depth][:, levels[depth].owners >= 0] = parts[depth + 1][:, ::2] + parts[depth + 1][:, 1::2]
        return np.concatenate(parts, -1)[:, is_split]

    below = mpc.multiply(leaves, covers).total(add_children)
    inverses = concatenate([level.nodes.inverses[1] for level in levels])[is_split]
    means = rounded(mpc, mpc.multiply(below, inverses, LEAF_BITS + shift), shift)
    sources = np.where(is_split, len(is_split) + np.cumsum(is_split) - 1, np.arange(len(is_split)))
    return concatenate([leaves, means], -1).take(sources, -1)
