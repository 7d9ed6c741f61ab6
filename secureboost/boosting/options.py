"""The options that shape a model, under XGBoost's names. Only the standard library is imported here."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeVar

from secureboost import limits
from secureboost.errors import InputError

OBJECTIVES = (
    "binary:logistic",
    "binary:exponential",
    "multi:softprob",
    "reg:squarederror",
    "count:poisson",
    "reg:tweedie",
    "reg:gamma",
    "reg:pseudohubererror",
)
ENSEMBLES = ("boosting", "gbdt", "forest", "cart", "additive")
CLASS_METRICS = ("logloss", "auc", "ks", "accuracy", "f1")
NUMBER_METRICS = ("rmse", "mae", "poisson-deviance", "gamma-deviance", "tweedie-deviance")

Default = TypeVar("Default")


def option(default: Default, description: str) -> Default:
    return field(default=default, metadata={"help": description})


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingOptions:
    """Unchecked until `check_options`, as scikit-learn's estimators require."""

    objective: str | Callable[..., Any] | None = field(
        default=None,
        metadata={"help": f"The loss: {', '.join(OBJECTIVES)}. By default it follows from the label."},
    )
    ensemble: str = option("boosting", f"The kind of model: {', '.join(ENSEMBLES)}.")
    n_estimators: int = option(25, "Rounds: a tree each, or one for each of three or more classes.")
    max_depth: int = option(3, "Levels of splits in a tree.")
    learning_rate: float = option(0.3, "Shrinks each tree's leaves (not for forest or cart).")
    max_bin: int = option(32, "Most bins for a column's values; missing values get one more.")
    reg_lambda: float = option(1.0, "L2 penalty on leaf weights (boosting and additive).")
    reg_alpha: float = option(0.0, "L1 penalty on leaf weights (boosting and additive).")
    gamma: float = option(0.0, "Least gain of a split.")
    min_child_weight: float = option(
        1.0, "Least hessian sum of a leaf; for gbdt, forest and cart, least weight of its rows."
    )
    max_delta_step: float | None = option(
        None, "Largest leaf weight before shrinking; 0 for no limit. Default: 0.7 for count:poisson, else 0."
    )
    max_leaves: int = option(0, "Most leaves of a tree, grown level by level; 0 for no limit.")
    subsample: float = option(1.0, "Fraction of the rows drawn for each round (with replacement for forest).")
    colsample_bytree: float = option(1.0, "Fraction of all parties' features drawn for each round.")
    base_score: float | None = option(None, "The prediction before any tree. Default: from the labels.")
    scale_pos_weight: float = option(1.0, "Multiplies the weight of the positive one of two classes.")
    tweedie_variance_power: float = option(1.5, "For reg:tweedie: from 1 (Poisson) to below 2 (gamma).")
    huber_slope: float = option(1.0, "For reg:pseudohubererror: the error at which the loss turns linear.")
    monotone_constraints: Mapping[str, int] | None = option(
        None, "By feature name: 1 if the prediction may only rise with it, -1 if it may only fall."
    )
    interaction_constraints: Sequence[Sequence[str]] | None = option(
        None, "Groups of feature names; the features on a path to a leaf all come from one group."
    )
    early_stopping_rounds: int | None = option(
        None, "Stop after this many rounds without a better validation metric, and keep the best round."
    )
    eval_metric: str | None = option(
        None, f"Scored each round: {', '.join(CLASS_METRICS + NUMBER_METRICS)}. Default: the objective's own."
    )
    random_state: int = option(0, "Seeds the sampling of rows and features, never any key.")
    local_trees: int | None = option(None, "First rounds that use the active party's features alone.")

    @property
    def rounds(self) -> int:
        return 1 if self.ensemble == "cart" else self.n_estimators

    @property
    def additive(self) -> bool:
        return self.ensemble == "additive"

    @property
    def averages(self) -> bool:
        """Whether the trees are fitted to the labels and averaged, instead of boosted."""
        return self.ensemble in ("forest", "cart")


_WHOLE_RANGES = {
    "n_estimators": (1, limits.MAX_ROUNDS),
    "max_depth": (1, limits.MAX_DEPTH),
    "max_bin": (2, limits.MAX_BINS),
    "max_leaves": (0, 1 << limits.MAX_DEPTH),
    "early_stopping_rounds": (1, limits.MAX_ROUNDS),
    "random_state": (0, (1 << 63) - 1),
    "local_trees": (0, limits.MAX_ROUNDS),
}
_NUMBER_RULES: list[tuple[tuple[str, ...], str, Callable[[Any], bool]]] = [
    (("learning_rate", "scale_pos_weight", "huber_slope"), "a number above 0", lambda value: value > 0),
    (
        ("reg_lambda", "reg_alpha", "gamma", "min_child_weight", "max_delta_step"),
        "a number, 0 or more",
        lambda value: value >= 0,
    ),
    (("subsample", "colsample_bytree"), "above 0 and at most 1", lambda value: 0 < value <= 1),
    (("tweedie_variance_power",), "at least 1 and below 2", lambda value: 1 <= value < 2),
    (("base_score",), "a finite number", lambda value: True),
]


def check_options(options: BoostingOptions) -> None:
    """Raise InputError for the first option that no data could make right."""
    _check_numbers(options)
    _check_choices(options)
    _check_constraints(options)
    _check_combinations(options)


def _require(options: BoostingOptions, name: str, holds: bool, wanted: str) -> None:
    value = getattr(options, name)
    left_out = value is None and getattr(BoostingOptions, name) is None
    if not holds and not left_out:
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def _check_numbers(options: BoostingOptions) -> None:
    for name, (least, most) in _WHOLE_RANGES.items():
        value = getattr(options, name)
        holds = isinstance(value, Integral) and least <= int(value) <= most
        _require(options, name, holds, f"a whole number from {least} to {most}")
    for names, wanted, rule in _NUMBER_RULES:
        for name in names:
            value = getattr(options, name)
            _require(options, name, isinstance(value, Real) and math.isfinite(value) and rule(value), wanted)


def _check_choices(options: BoostingOptions) -> None:
    metrics = CLASS_METRICS + NUMBER_METRICS
    known = callable(options.objective) or options.objective in OBJECTIVES
    _require(options, "objective", known, f"one of {', '.join(OBJECTIVES)}, or a function")
    _require(options, "ensemble", options.ensemble in ENSEMBLES, f"one of {', '.join(ENSEMBLES)}")
    _require(options, "eval_metric", options.eval_metric in metrics, f"one of {', '.join(metrics)}")


def _check_constraints(options: BoostingOptions) -> None:
    signs, groups = options.monotone_constraints, options.interaction_constraints
    holds = isinstance(signs, Mapping) and all(sign in (-1, 0, 1) for sign in signs.values())
    _require(options, "monotone_constraints", holds, "a mapping from feature names to -1, 0 or 1")
    holds = isinstance(groups, list | tuple) and all(
        isinstance(group, list | tuple) and all(isinstance(name, str) for name in group) for group in groups
    )
    _require(options, "interaction_constraints", holds, "a list of lists of feature names")


def _check_combinations(options: BoostingOptions) -> None:
    ensemble = options.ensemble
    plain = (None, "binary:logistic", "multi:softprob", "reg:squarederror")
    if options.averages and options.objective not in plain:
        raise InputError(
            f"The {ensemble} ensemble averages labels and has no other loss. Leave objective out."
        )
    if ensemble == "gbdt" and options.monotone_constraints:
        raise InputError("The gbdt ensemble's leaf steps would break monotone_constraints. Use boosting.")
    if options.additive and options.max_depth == limits.MAX_DEPTH:
        raise InputError(f"An additive model's max_depth must be below {limits.MAX_DEPTH}.")
    if ensemble == "additive" and options.interaction_constraints:
        raise InputError("An additive model has no interactions. Leave interaction_constraints out.")
