"""The loop over rounds, and one round of any ensemble. All state is in `Progress`, so a run can resume."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from secureboost.arrays import Bools, Float64s, Int32s, Int64s
from secureboost.boosting.additive import AdditiveGrower, with_neutral_weight
from secureboost.boosting.constraints import Constraints
from secureboost.boosting.forest import Ensemble, Forest
from secureboost.boosting.grower import Grower, PooledFeatures, Rules, quantise
from secureboost.boosting.interfaces import Feature, HistogramSource, Recorder
from secureboost.boosting.metrics import HIGHER_IS_BETTER, score, undefined_metric
from secureboost.boosting.objectives import Objective, make_objective
from secureboost.boosting.options import BoostingOptions, check_options
from secureboost.boosting.splitting import Penalties
from secureboost.boosting.targets import Targets
from secureboost.boosting.tree import Tree
from secureboost.errors import InputError

XGBOOST_LEAST_GAIN = 1e-6
Grown = TypeVar("Grown", bound=Ensemble[Any])


@dataclass
class Progress(Generic[Grown]):
    """`margins` is (rows, outputs); in the sealed mode they stay as they were before any tree.

    Each list in `history` ends at the forest's last round.
    `best_round` is the number of rounds to keep: all of them, unless early stopping is on.
    `best_margins` are that round's, if it is not the last.
    """

    forest: Grown
    margins: Float64s
    history: dict[str, list[float]]
    best_round: int = 0
    best_margins: Float64s | None = None

    def best(self) -> "Progress[Grown]":
        margins = self.margins if self.best_margins is None else self.best_margins
        return Progress(self.forest.truncated(self.best_round), margins, self.history, self.best_round)


def start(
    options: BoostingOptions,
    classes: int,
    features: Sequence[Feature],
    targets: Targets,
    base_margin: Float64s | None = None,
) -> Progress[Forest]:
    """Check everything that can be checked before a round. `classes` is 0 for regression.

    Rows' own base margins replace the model's, which is then zero: add them to its margins when predicting.
    """
    objective, _ = _prepare(options, classes, features, targets)
    shape = len(targets.labels), objective.outputs
    if base_margin is None:
        base = objective.base_margin(*targets.among(targets.train))
        margins = np.broadcast_to(base, shape).copy()
    else:
        if options.averages:
            raise InputError(f"The {options.ensemble} ensemble has no margin to start from. Use boosting.")
        base, margins = np.zeros(objective.outputs), np.array(base_margin, np.float64)
        margins = margins[:, None] if margins.ndim == 1 else margins
        if margins.shape != shape or not np.isfinite(margins).all():
            raise InputError(f"base_margin needs {objective.outputs} finite number(s) for every row.")
    return Progress(Forest(objective.name, classes, base, list(features), (), options.averages), margins, {})


def boost(
    options: BoostingOptions,
    targets: Targets,
    sources: Sequence[HistogramSource],
    recorders: Sequence[Recorder],
    progress: Progress[Forest],
    until_round: int,
) -> Iterator[Progress[Forest]]:
    """Boost on sums that this party sees. `sources[0]` is its own, and `recorders` is indexed by party."""
    forest = progress.forest
    objective, rules = _prepare(options, forest.classes, forest.features, targets)
    check_continuable(forest, objective, [feature for source in sources for feature in source.features])

    def add_round(progress: Progress[Forest]) -> tuple[Forest, Float64s, dict[str, float]]:
        askable = sources[:1] if progress.forest.rounds < (options.local_trees or 0) else sources
        forest, margins = _add_round(objective, rules, targets, askable, recorders, progress)
        return forest, margins, _round_metrics(objective, targets, margins)

    yield from run_rounds(objective, progress, until_round, add_round)


def _prepare(
    options: BoostingOptions, classes: int, features: Sequence[Feature], targets: Targets
) -> tuple[Objective, Rules]:
    check_options(options)
    objective = make_objective(options, classes)
    targets.check(objective)
    if not features:
        raise InputError("No party has a feature left to train on.")
    if options.local_trees and features[0].party != 0:
        raise InputError("Local trees need features at the active party. Give it some, or use another mode.")
    return objective, make_rules(objective, features)


def _add_round(
    objective: Objective,
    rules: Rules,
    targets: Targets,
    sources: Sequence[HistogramSource],
    recorders: Sequence[Recorder],
    progress: Progress[Forest],
) -> tuple[Forest, Float64s]:
    """Sample, take gradients, grow a tree for each output, and add its leaves to the margins.

    The ensembles differ only in what the grower fits and in the leaves' weights.
    """
    options, forest, margins = objective.options, progress.forest, progress.margins
    # Two streams, so that the features drawn, which peers see, say nothing of the row mask.
    for_features, for_rows = np.random.default_rng([options.random_state, forest.rounds]).spawn(2)
    offered = sum(len(source.features) for source in sources)
    pooled = PooledFeatures(sources, sample_features(options, offered, for_features))
    pooled.check_size(forest.outputs, options.max_depth)
    rows, weights = sample_rows(options, targets, for_rows)

    origin = np.broadcast_to(forest.base_margin, margins.shape) if forest.averaged else margins
    labels = targets.labels.compress(rows)
    g, h = objective.gradients(labels, origin.compress(rows, axis=0), weights)
    curvature = h
    if options.ensemble == "gbdt":  # Least squares on the gradient; the hessians only set the leaves.
        weights = objective.row_weights(labels, weights)
        curvature = np.broadcast_to(1.0 if weights is None else weights[:, None], h.shape)

    grower = AdditiveGrower if options.additive else Grower
    trees, leaves = grower(rules, pooled, recorders, quantise(g, curvature, rows)).grow(len(forest.trees))
    for output, tree in enumerate(trees):
        steps = tree.weight
        if options.ensemble == "gbdt":
            steps = _newton_steps(objective, tree, leaves[output][rows], g[:, output], h[:, output])
        trees[output] = replace(tree, weight=steps if options.averages else steps * options.learning_rate)
    if options.additive:
        trees = list(map(with_neutral_weight, trees))

    steps = np.stack([tree.weight.take(at) for tree, at in zip(trees, leaves, strict=True)], axis=1)
    forest = replace(forest, trees=(*forest.trees, *trees))
    if forest.averaged:
        steps = (origin + steps - margins) / forest.rounds
    return forest, margins + steps


def _round_metrics(objective: Objective, targets: Targets, margins: Float64s) -> dict[str, float]:
    metrics = {}
    for name, rows in targets.masks.items():
        labels, weights = targets.among(rows)
        predictions = objective.transform(margins.compress(rows, axis=0))
        value = score(
            objective.metric, labels, predictions, weights, objective.options.tweedie_variance_power
        )
        if np.isnan(value):
            raise undefined_metric(name, objective.metric)
        metrics[f"{name}-{objective.metric}"] = value
    return metrics


def _best_round(objective: Objective, rounds: int, history: dict[str, list[float]]) -> int:
    values = history.get(f"validation-{objective.metric}")
    if not objective.options.early_stopping_rounds or not values:
        return rounds
    best = np.argmax(values) if objective.metric in HIGHER_IS_BETTER else np.argmin(values)
    return rounds - len(values) + int(best) + 1


def make_rules(objective: Objective, features: Sequence[Feature]) -> Rules:
    options = objective.options
    if options.ensemble in ("boosting", "additive"):
        penalties = Penalties(
            options.reg_lambda,
            options.reg_alpha,
            objective.max_delta_step,
            options.min_child_weight,
            max(options.gamma, XGBOOST_LEAST_GAIN),
            bool(options.monotone_constraints),
        )
    else:
        penalties = Penalties(min_child_weight=options.min_child_weight, least_gain=options.gamma)
    constraints = Constraints(options, features)
    return Rules(options.max_depth, options.max_leaves, penalties, constraints, options.averages)


def sample_features(options: BoostingOptions, features: int, random: np.random.Generator) -> Int64s:
    count = max(1, int(options.colsample_bytree * features + 1e-9))
    return np.sort(random.permutation(features)[:count])


def sample_rows(
    options: BoostingOptions, targets: Targets, random: np.random.Generator
) -> tuple[Bools, Float64s | None]:
    """Return which rows this round fits, and the weights of those. Masked rows draw no random number."""
    rows, weights = targets.train.copy(), targets.weights
    if options.ensemble == "forest":  # The bootstrap, with each row's count drawn on its own.
        draws = np.zeros(len(rows))
        draws[targets.training_rows] = random.poisson(options.subsample, np.count_nonzero(rows))
        rows, weights = draws > 0, draws if weights is None else draws * weights
    elif options.subsample < 1:
        rows[targets.training_rows] = random.random(np.count_nonzero(rows)) < options.subsample
    return rows, None if weights is None else weights[rows]


def _newton_steps(objective: Objective, tree: Tree, leaves: Int32s, g: Float64s, h: Float64s) -> Float64s:
    """Friedman's step for each node (Greedy Function Approximation, 2001)."""
    sums = np.array([np.bincount(leaves, values, len(tree.weight)) for values in (g, h)], np.float64)
    for node, parent in reversed(list(enumerate(tree.parents()))[1:]):
        sums[:, parent] += sums[:, node]
    if objective.name == "multi:softprob":  # His (K - 1) / K, without XGBoost's doubling of the hessian.
        sums[0] *= 2 * (objective.classes - 1) / objective.classes
    return Penalties(max_delta_step=objective.max_delta_step).weight(*sums)


def check_continuable(forest: Ensemble[Any], objective: Objective, features: Sequence[Feature]) -> None:
    if (objective.name, objective.options.averages) != (forest.objective, forest.averaged):
        raise InputError("A model can be continued only with its own objective and kind of ensemble.")
    if list(features) != list(forest.features):
        raise InputError("A model can be continued only with its own features, in the same order.")


def run_rounds(
    objective: Objective,
    progress: Progress[Grown],
    until_round: int,
    add_round: Callable[[Progress[Grown]], tuple[Grown, Float64s, dict[str, float]]],
) -> Iterator[Progress[Grown]]:
    """Yield after each round, until the forest has `until_round` rounds or early stopping ends it."""
    patience = objective.options.early_stopping_rounds or until_round
    while (rounds := progress.forest.rounds) < until_round:
        if rounds - _best_round(objective, rounds, progress.history) >= patience:
            return
        forest, margins, metrics = add_round(progress)
        history = {key: [*progress.history.get(key, []), value] for key, value in metrics.items()}
        best_round = _best_round(objective, forest.rounds, history)
        best_margins = None if best_round == forest.rounds else progress.best().margins
        progress = Progress(forest, margins, history, best_round, best_margins)
        yield progress
