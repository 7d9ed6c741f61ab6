"""What a round's trees are fitted to: each row's weighted g and h, zero outside the round's sample."""

from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Float64s
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, concatenate
from secureboost.errors import InputError
from secureboost.sealed.fixed import fixed, private, rounded, times_private
from secureboost.sealed.inputs import PrivateInputs
from secureboost.sealed.losses import Fit, RowValues, where_private
from secureboost.sealed.metrics import RowSets
from secureboost.sealed.widths import FRACTION, largest_lambda, row_bits


@dataclass(frozen=True)
class Gradients:
    """`vectors` is (trees, rows, channels): a g for each tied output, then the curvature that splits go by.

    That is h, but for gbdt it is the rows' weights, and h follows it. The units are private.
    """

    vectors: Shared
    g_unit: float
    curvature_unit: float
    h_unit: float


def take_gradients(mpc: Arithmetic, inputs: PrivateInputs, fit: Fit, number: int) -> Gradients:
    plan, loss, weights = inputs.plan, inputs.loss, inputs.sample_weights(number)
    if plan.averages:
        return _of_labels(mpc, inputs, weights)
    bits, unit = plan.widths.sum, 1.0
    if plan.weighted:
        for_lambda = inputs.rules.penalties.reg_lambda / loss.h_unit / largest_lambda(plan.rows)
        # By all training rows and not the sample, since theirs is the mean that `DivergenceCheck` bounds.
        unit = _power_above(max(inputs.train_weights.sum() / _most_weight(plan.rows), for_lambda))
    integers = fixed(weights / unit)[:, None, None]
    if plan.weighted:
        value_bits = FRACTION + row_bits(plan.rows) + 1
        vectors = rounded(
            mpc, times_private(mpc, fit.derivatives, integers, value_bits, bits + FRACTION), FRACTION
        )
    else:
        vectors = mpc.extend(where_private(mpc, weights > 0, fit.derivatives), bits)
    plain = private(mpc, integers, bits).broadcast_to((plan.rows, plan.outputs, 1))
    g, h = vectors[..., :1], plain if vectors.shape[-1] == 1 else vectors[..., 1:]
    by_weight = plan.ensemble == "gbdt"
    vectors = concatenate([g, plain, h] if by_weight else [g, h], -1).transpose(1, 0, 2)
    h_unit = loss.h_unit * unit
    return Gradients(mpc.common(vectors), loss.g_unit * unit, unit if by_weight else h_unit, h_unit)


def _of_labels(mpc: Arithmetic, inputs: PrivateInputs, weights: Float64s) -> Gradients:
    """Averaged trees all start from the base margin, so the active party knows their gradients."""
    plan, loss = inputs.plan, inputs.loss
    g = inputs.objective.gradients(loss.labels, loss.base, None)[0] / loss.unit
    vectors = np.column_stack([g, np.ones(plan.rows)]) * weights[:, None]
    unit = _power_above(np.abs(vectors).sum(axis=0).max() / _most_weight(plan.rows))
    return Gradients(private(mpc, fixed(vectors / unit)[None], plan.widths.sum), loss.unit * unit, unit, unit)


def _most_weight(rows: int) -> float:
    return (8 << row_bits(rows)) / 9


def _power_above(value: float) -> float:
    """Dividing by a power of two keeps whole weights exact, and so ties with min_child_weight too."""
    return float(np.ldexp(1.0, np.frexp(value)[1]))


class DivergenceCheck:
    """Stops a run before a sum of gradients could outgrow its width. It opens that one bit."""

    def __init__(self, mpc: Arithmetic, inputs: PrivateInputs) -> None:
        self._mpc, self._rows = mpc, RowSets(mpc, inputs.train_weights[None], inputs.plan.weighted)

    def check(self, sizes: RowValues) -> None:
        total = self._rows.sums(sizes.values)[0]
        most = private(self._mpc, int(self._rows.totals[0] / sizes.unit), total.bits)
        if self._mpc.open(self._mpc.less(most, total), ACTIVE, "overflow"):
            raise InputError(
                "The gradients have grown too large for the sealed mode. Lower learning_rate, set "
                "max_delta_step, or train a new model if the labels' scale has changed."
            )
