"""Losses: their gradients, the margin to start from, and the link from margins to predictions.

Labels are (rows,) class codes or numbers. Margins, predictions, g and h are (rows, outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from secureboost import limits
from secureboost.arrays import Float64s
from secureboost.boosting.options import CLASS_METRICS, NUMBER_METRICS, BoostingOptions
from secureboost.errors import InputError

Derivatives = tuple[Float64s, Float64s]
# XGBoost's floors for a hessian, and for a probability or mean before its logarithm.
LEAST_HESSIAN = 1e-16
LEAST_MEAN = 1e-6


def _sigmoid(margins: Float64s) -> Float64s:
    powers: Float64s = np.exp(np.minimum(-margins, 700))
    return 1 / (1 + powers)


def _logit(probabilities: Float64s) -> Float64s:
    return np.log(probabilities / (1 - probabilities))


def _softmax(margins: Float64s) -> Float64s:
    powers = np.exp(margins - margins.max(axis=1, keepdims=True))
    # A running sum adds in one order, whatever the number of rows.
    return np.asarray(powers / np.cumsum(powers, axis=1)[:, -1:])


@dataclass(frozen=True)
class LinkFunction:
    """`predict` maps margins into (least, most); `margin` is its inverse."""

    predict: Callable[[Float64s], Float64s]
    margin: Callable[[Float64s], Float64s]
    least: float = -np.inf
    most: float = np.inf


IDENTITY = LinkFunction(np.array, np.array)
LOGIT = LinkFunction(_sigmoid, _logit, 0, 1)
HALF_LOGIT = LinkFunction(
    lambda margins: _sigmoid(2 * margins), lambda fractions: _logit(fractions) / 2, 0, 1
)
SOFTMAX = LinkFunction(_softmax, lambda fractions: np.log(fractions) - np.log(fractions).mean(), 0, 1)
LOG = LinkFunction(np.exp, np.log, 0)
FRACTIONS = LinkFunction(lambda margins: np.clip(margins, 0, 1), np.array, 0, 1)

# By the name that a model stores. "gini" is a forest's or a CART tree's squared error on class indicators.
LINKS = {
    "binary:logistic": LOGIT,
    "binary:exponential": HALF_LOGIT,
    "multi:softprob": SOFTMAX,
    "reg:squarederror": IDENTITY,
    "count:poisson": LOG,
    "reg:tweedie": LOG,
    "reg:gamma": LOG,
    "reg:pseudohubererror": IDENTITY,
    "gini": FRACTIONS,
    "custom": IDENTITY,
    "custom:logistic": LOGIT,
    "custom:softprob": SOFTMAX,
}
_DEVIANCES = {
    "count:poisson": "poisson-deviance",
    "reg:tweedie": "tweedie-deviance",
    "reg:gamma": "gamma-deviance",
}


def transform(name: str, margins: Float64s) -> Float64s:
    """Turn margins into probabilities or predicted values."""
    return LINKS[name].predict(margins)


def output_count(classes: int) -> int:
    """One margin serves for a number, and for two classes."""
    return classes if classes > 2 else 1


def default_metric(name: str, classes: int) -> str:
    if classes >= 2:
        return "logloss"
    return "mae" if name == "reg:pseudohubererror" else _DEVIANCES.get(name, "rmse")


def suitable_metrics(name: str, classes: int) -> tuple[str, ...]:
    """A deviance needs predictions above 0."""
    if classes:
        return CLASS_METRICS
    return NUMBER_METRICS if LINKS[name] is LOG else ("rmse", "mae")


@dataclass(frozen=True)
class Objective:
    """A loss under a run's options. `classes` is 0 for regression."""

    name: str
    classes: int
    options: BoostingOptions

    @property
    def outputs(self) -> int:
        return output_count(self.classes)

    @property
    def metric(self) -> str:
        return self.options.eval_metric or default_metric(self.name, self.classes)

    @property
    def max_delta_step(self) -> float:
        default = 0.7 if self.name == "count:poisson" else 0.0
        return default if self.options.max_delta_step is None else self.options.max_delta_step

    def transform(self, margins: Float64s) -> Float64s:
        return transform(self.name, margins)

    def check_labels(self, labels: Float64s) -> None:
        valid, wanted = np.abs(labels) <= np.finfo(np.float32).max, "finite numbers"
        if self.classes:
            valid, wanted = np.isin(labels, np.arange(self.classes)), f"one of {self.classes} classes"
        elif self.name == "reg:gamma":
            valid, wanted = valid & (labels > 0), "numbers above 0"
        elif LINKS[self.name] is LOG:
            valid, wanted = valid & (labels >= 0), "numbers, 0 or more"
        if not valid.all():
            raise InputError(
                f"The objective {self.name} needs labels that are {wanted}, but {np.sum(~valid)} are not "
                f"(the first is {labels[~valid][0]:g}). Correct them or choose another objective."
            )

    def base_margin(self, labels: Float64s, weights: Float64s | None) -> Float64s:
        """Return (outputs,): `base_score` as a margin, or else XGBoost's estimate."""
        link, score = LINKS[self.name], self.options.base_score
        if score is None and callable(self.options.objective):
            score = 0.5
        if score is not None:
            scores = np.full(self.outputs, float(score))
            return scores if link is SOFTMAX else link.margin(scores)
        if self.name == "reg:pseudohubererror":
            step = self._newton_step(labels, weights)
            # Far from zero the hessians vanish, and the step would overshoot every label.
            return step if labels.min() <= step[0] <= labels.max() else np.median(labels, keepdims=True)
        if self.name == "binary:logistic" and self.options.scale_pos_weight != 1:
            return self._newton_step(labels, weights)
        mean = np.average(self._targets(labels), axis=0, weights=self.row_weights(labels, weights))
        if link is SOFTMAX:
            return link.margin(mean + LEAST_MEAN)
        if link is FRACTIONS:
            return link.margin(mean)
        return link.margin(np.clip(mean, link.least + LEAST_MEAN, link.most - LEAST_MEAN))

    def row_weights(self, labels: Float64s, weights: Float64s | None) -> Float64s | None:
        """The sample weights times `scale_pos_weight`, or None if all are 1."""
        if self.options.scale_pos_weight == 1:
            return weights
        scales = np.where(labels == 1, float(self.options.scale_pos_weight), 1.0)
        return scales if weights is None else scales * weights

    def gradients(self, labels: Float64s, margins: Float64s, weights: Float64s | None) -> Derivatives:
        """Return each row's g and h, weighted."""
        if callable(self.options.objective):
            g, h = _call_custom(self.options.objective, labels, margins)
        else:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller refuses what is not finite.
                g, h = _DERIVATIVES[self.name](self._targets(labels), margins, self)
        weights = self.row_weights(labels, weights)
        return (g, h) if weights is None else (g * weights[:, None], h * weights[:, None])

    def _targets(self, labels: Float64s) -> Float64s:
        if self.outputs == 1:
            return labels[:, None]
        return np.equal.outer(labels, np.arange(self.outputs)).astype(np.float64)

    def _newton_step(self, labels: Float64s, weights: Float64s | None) -> Float64s:
        g, h = self.gradients(labels, np.zeros((len(labels), 1)), weights)
        return np.asarray(-g.sum(axis=0) / np.maximum(h.sum(axis=0), LEAST_MEAN))


def _squared_error(y: Float64s, margins: Float64s, _: Objective) -> Derivatives:
    return margins - y, np.ones_like(margins)


def _logistic(y: Float64s, margins: Float64s, _: Objective) -> Derivatives:
    p = _sigmoid(margins)
    return p - y, np.maximum(p * (1 - p), LEAST_HESSIAN)


def _exponential(y: Float64s, margins: Float64s, _: Objective) -> Derivatives:
    signs = 2 * y - 1
    losses = np.exp(-signs * margins)
    return -signs * losses, losses


def _cross_entropy(y: Float64s, margins: Float64s, _: Objective) -> Derivatives:
    p = _softmax(margins)
    return p - y, np.maximum(2 * p * (1 - p), LEAST_HESSIAN)


def _poisson(y: Float64s, margins: Float64s, objective: Objective) -> Derivatives:
    return np.exp(margins) - y, np.exp(margins + objective.max_delta_step)


def _tweedie(y: Float64s, margins: Float64s, objective: Objective) -> Derivatives:
    power = objective.options.tweedie_variance_power
    observed, expected = y * np.exp((1 - power) * margins), np.exp((2 - power) * margins)
    return expected - observed, (2 - power) * expected - (1 - power) * observed


def _gamma(y: Float64s, margins: Float64s, _: Objective) -> Derivatives:
    ratios = y * np.exp(-margins)
    return 1 - ratios, ratios


def _pseudo_huber(y: Float64s, margins: Float64s, objective: Objective) -> Derivatives:
    errors = margins - y
    roots = np.hypot(1, errors / objective.options.huber_slope)
    return errors / roots, 1 / roots**3


_DERIVATIVES = {
    "binary:logistic": _logistic,
    "binary:exponential": _exponential,
    "multi:softprob": _cross_entropy,
    "reg:squarederror": _squared_error,
    "count:poisson": _poisson,
    "reg:tweedie": _tweedie,
    "reg:gamma": _gamma,
    "reg:pseudohubererror": _pseudo_huber,
    "gini": _squared_error,
}


def _call_custom(function: Callable[..., Any], labels: Float64s, margins: Float64s) -> Derivatives:
    given = margins[:, 0] if margins.shape[1] == 1 else margins
    g, h = (np.asarray(part, np.float64) for part in function(labels.copy(), given.copy()))
    if not {g.shape, h.shape} <= {given.shape, margins.shape}:
        raise InputError(
            f"The objective function returned shapes {g.shape} and {h.shape}. Return two of {given.shape}."
        )
    return g.reshape(margins.shape), h.reshape(margins.shape)


def make_objective(options: BoostingOptions, classes: int) -> Objective:
    """Check the options against the kind of label. `classes` is 0 for regression."""
    if classes == 1 or classes > limits.MAX_CLASSES:
        raise InputError(f"The label must have from 2 to {limits.MAX_CLASSES} classes, not {classes}.")
    objective = Objective(_stored_name(options, classes), classes, options)
    link, score = LINKS[objective.name], options.base_score
    if score is not None and options.averages:
        raise InputError(f"The {options.ensemble} ensemble averages labels. Leave base_score out.")
    if score is not None and not link.least < score < link.most:
        raise InputError(f"base_score must lie between {link.least} and {link.most} here, not at {score}.")
    if options.scale_pos_weight != 1 and classes != 2:
        raise InputError("scale_pos_weight needs a label with two classes. Use sample weights instead.")
    if options.monotone_constraints and classes > 2 and options.averages:
        raise InputError("The fractions of three or more classes cannot all be monotone. Use boosting.")
    if objective.metric not in suitable_metrics(objective.name, classes):
        raise InputError(f"eval_metric {objective.metric} does not suit {objective.name}. Choose another.")
    return objective


def _stored_name(options: BoostingOptions, classes: int) -> str:
    if callable(options.objective):
        return "custom:softprob" if classes > 2 else "custom:logistic" if classes else "custom"
    name = str(options.objective)
    if name == "multi:softprob" and classes == 2:
        name = "binary:logistic"  # One tree a round says all there is to say about two classes.
    suitable = "multi" if classes > 2 else "binary" if classes else ("reg", "count")
    if not name.startswith(suitable):
        label = f"{classes} classes" if classes else "numbers"
        raise InputError(f"The objective {name} does not suit a label of {label}. Choose another.")
    return "gini" if options.averages and classes else name
