"""A model as a scorecard: points, which rise with the odds against the positive class."""

import math

import numpy as np

from secureboost.active.models.model import Model
from secureboost.arrays import Float64s
from secureboost.boosting.objectives import HALF_LOGIT, LINKS, LOGIT
from secureboost.errors import InputError
from secureboost.options import ScoreScale

# A forest's probability can be exactly 0 or 1, which has no odds.
_LEAST_PROBABILITY = 1e-9


def check_points(model: Model, scale: ScoreScale) -> None:
    if model.forest.classes != 2:
        raise InputError(f"Points need a model of two classes, and {model} is not one.")
    if not (math.isfinite(scale.base_points) and 0 < scale.base_odds < math.inf and 0 < scale.pdo < math.inf):
        raise InputError("base_points must be a finite number, and base_odds and pdo numbers above 0.")


def to_points(probabilities: Float64s, scale: ScoreScale) -> Float64s:
    risk = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.asarray(scale.base_points + scale.pdo * np.log2((1 - risk) / risk / scale.base_odds))


def points_at_even_odds(scale: ScoreScale) -> float:
    return float(to_points(np.array(0.5), scale))


def points_a_margin(model: Model, scale: ScoreScale) -> float | None:
    """None unless the margin is a multiple of the log odds."""
    log_odds = {LOGIT: 1, HALF_LOGIT: 2}.get(LINKS[model.forest.objective])
    if log_odds is None:
        return None
    check_points(model, scale)
    return -log_odds * scale.pdo / math.log(2)
