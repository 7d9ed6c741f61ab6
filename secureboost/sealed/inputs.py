"""The active party's private inputs to a sealed job, and the plan that it makes of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import ValidationError

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.booster import make_rules, sample_features, sample_rows
from secureboost.boosting.grower import Rules
from secureboost.boosting.interfaces import Feature
from secureboost.boosting.objectives import Objective, make_objective
from secureboost.boosting.options import BoostingOptions
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE
from secureboost.errors import InputError
from secureboost.sealed.exponentials import ExponentialLoss, Tweedie
from secureboost.sealed.losses import Gini, Logistic, Loss, PseudoHuber, Softmax, SquaredError
from secureboost.sealed.plan import Plan, PlannedFeature
from secureboost.sealed.tree import SealedTree
from secureboost.sealed.widths import RATE_RANGE, largest_lambda

LOSSES: dict[str, type[Loss]] = {
    "binary:logistic": Logistic,
    "binary:exponential": ExponentialLoss,
    "multi:softprob": Softmax,
    "reg:squarederror": SquaredError,
    "count:poisson": Tweedie,
    "reg:tweedie": Tweedie,
    "reg:gamma": Tweedie,
    "reg:pseudohubererror": PseudoHuber,
    "gini": Gini,
}
# Friedman's step for several classes is up to twice the rate.
LARGEST_LEARNING_RATE = 1 << RATE_RANGE - 1


@dataclass(frozen=True)
class PrivateInputs:
    """Nothing here but the plan leaves the active party. A passive party runs the program on blanks."""

    plan: Plan
    objective: Objective
    rules: Rules
    targets: Targets
    loss: Loss

    @staticmethod
    def blank(plan: Plan) -> "PrivateInputs":
        objective = Objective(plan.objective, plan.classes, BoostingOptions(ensemble=plan.ensemble))
        every = np.ones(plan.rows, np.bool_)
        targets = Targets(np.ones(plan.rows), None, every, every if plan.validation else None)
        loss = LOSSES[plan.objective](plan, objective, targets, np.zeros((plan.rows, plan.outputs)), None)
        return PrivateInputs(plan, objective, make_rules(objective, plan.pooled), targets, loss)

    def sample_features(self, number: int) -> Int64s:
        """The positions in the pooled table that round `number` may split on. Every party is told them."""
        options = self.objective.options
        local = number < (options.local_trees or 0)
        offered = self.plan.features_of(ACTIVE) if local else self.plan.features
        return sample_features(options, len(offered), self._streams(number)[0])

    def sample_weights(self, number: int) -> Float64s:
        """Each row's weight in round `number`, which is 0 if it is held out or not drawn."""
        return self._row_weights(*sample_rows(self.objective.options, self.targets, self._streams(number)[1]))

    @cached_property
    def train_weights(self) -> Float64s:
        return self._row_weights(self.targets.train, self.targets.among(self.targets.train)[1])

    def _row_weights(self, rows: Bools, weights: Float64s | None) -> Float64s:
        """From some rows and their sample weights, return every row's weight in the loss."""
        weights = self.objective.row_weights(self.targets.labels[rows], weights)
        spread = np.zeros(len(rows))
        spread[rows] = 1 if weights is None else weights
        return spread

    def _streams(self, number: int) -> list[np.random.Generator]:
        return np.random.default_rng([self.objective.options.random_state, number]).spawn(2)


def prepare(
    options: BoostingOptions,
    classes: int,
    features: Sequence[Feature],
    gaps: Sequence[bool],
    parties: int,
    targets: Targets,
    margins: Float64s,
    trees: Sequence[SealedTree] = (),
) -> PrivateInputs:
    """Refuse a job that the sealed mode cannot run exactly. Call it after `boosting.booster.start`.

    `margins` is (rows, outputs) before any tree, and `trees` are those that the run goes on from.
    """
    if callable(options.objective):
        raise InputError(
            "An objective function needs the margins, which the sealed mode shows to nobody. "
            "Choose a built-in objective, or another mode."
        )
    if options.learning_rate > LARGEST_LEARNING_RATE and not options.averages:
        raise InputError(f"In the sealed mode learning_rate must be at most {LARGEST_LEARNING_RATE}.")
    objective = make_objective(options, classes)
    rules = make_rules(objective, features)
    try:
        plan = _make_plan(objective, rules, features, gaps, parties, targets)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from error
    unit = trees[0].units.margin if trees and trees[0].units else None
    loss = LOSSES[plan.objective](plan, objective, targets, margins, unit)
    return PrivateInputs(plan, objective, rules, targets, loss)


def _make_plan(
    objective: Objective,
    rules: Rules,
    features: Sequence[Feature],
    gaps: Sequence[bool],
    parties: int,
    targets: Targets,
) -> Plan:
    options, penalties, rows = objective.options, rules.penalties, len(targets.labels)
    position_of = {feature.name: position for position, feature in enumerate(features)}
    groups = options.interaction_constraints or []
    return Plan(
        rows=rows,
        parties=parties,
        features=[
            PlannedFeature(party=feature.party, bins=feature.bins, categorical=feature.categorical, gaps=gap)
            for feature, gap in zip(features, gaps, strict=True)
        ],
        objective=objective.name,
        classes=objective.classes,
        tweedie_power=options.tweedie_variance_power,
        ensemble=options.ensemble,
        max_depth=options.max_depth,
        max_leaves=options.max_leaves,
        groups=[[position_of[name] for name in group] for group in groups],
        metric=objective.metric,
        validation="validation" in targets.masks,
        # Scaling the weights down is also how a very large lambda is made to fit.
        weighted=targets.weights is not None
        or options.scale_pos_weight != 1
        or penalties.reg_lambda > largest_lambda(rows),
        l1=penalties.reg_alpha > 0,
        bounded=penalties.max_delta_step > 0,
        monotone=penalties.monotone,
    )
