"""A model as a scorecard: points, which rise with the odds against the positive class, and curves."""

import math
from pathlib import Path

import numpy as np

from secureboost.active.models.model import Model
from secureboost.arrays import Float64s
from secureboost.boosting.curves import curve_constant, curve_steps, party_curves
from secureboost.boosting.objectives import HALF_LOGIT, LINKS, LOGIT
from secureboost.errors import InputError
from secureboost.options import ScoreScale
from secureboost.party.folder import PartyFolder
from secureboost.party.outputs import check_output, record_kind
from secureboost.protocol.handover import CurvePoint, CurveScale, HandedCurves, curve_points
from secureboost.storage import encode_record, write_output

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


def own_curves(model: Model, scale: ScoreScale) -> list[CurvePoint]:
    """The model's constant, then this party's features."""
    curves = party_curves(model.clear_forest("its curves"), 0, model.lookup)
    named, constants = _curve_scale(model, scale), []
    for output, margin in zip(
        named.outputs, curve_constant(model.clear_forest("its curves")).tolist(), strict=True
    ):
        points = None if named.points is None else points_at_even_odds(scale) + margin * named.points
        constants.append(CurvePoint("(constant)", "", model.part.rows, output, margin, points))
    return constants + curve_points(model.lookup.features, curves, named)


def hand_curves(folder: PartyFolder, model: Model, peer: str, scale: ScoreScale, out: Path) -> None:
    names = [entry.name for entry in model.part.peers]
    if peer not in names:
        raise InputError(f"{peer} has no part of {model} (its peers: {', '.join(names) or 'none'}).")
    position = names.index(peer)
    handed = HandedCurves(
        run=model.part.run,
        snapshot=model.part.peers[position].snapshot,
        scale=_curve_scale(model, scale),
        steps=curve_steps(model.clear_forest("its curves"), position + 1),
    )
    check_output(out, record_kind("a file of curves for a peer", HandedCurves))
    write_output(out, encode_record(handed))
    folder.log("curves", peer=peer, model=str(model), run=model.part.run)


def _curve_scale(model: Model, scale: ScoreScale) -> CurveScale:
    return CurveScale(model.output_names, points_a_margin(model, scale))
