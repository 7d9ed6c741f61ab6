"""An additive model's curves. Those of a sealed model take every peer to open."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from secureboost.active.connection import PeerData, connect
from secureboost.active.models.model import Model
from secureboost.active.models.scorecard import points_a_margin, points_at_even_odds
from secureboost.active.scoring.prediction import peers_of
from secureboost.active.scoring.sealed_scores import SealedScores
from secureboost.arrays import Float64s
from secureboost.boosting.curves import NOT_ADDITIVE, curve_constant, curve_steps, party_curves
from secureboost.boosting.forest import Forest
from secureboost.crypto.mpc import connect_active
from secureboost.errors import InputError, RefusedError
from secureboost.options import ScoreScale
from secureboost.party.folder import PartyFolder
from secureboost.party.outputs import check_output, record_kind
from secureboost.protocol.handover import CurvePoint, CurveScale, HandedCurves, curve_points
from secureboost.protocol.messages import tell_all
from secureboost.sealed.explanation import mixes_features, mixes_parties
from secureboost.sealed.forest import SealedForest
from secureboost.storage import encode_record, write_output
from secureboost.transport import federation_pb2 as wire


def own_curves(
    folder: PartyFolder, model: Model, peers: Sequence[PeerData]
) -> tuple[list[Float64s], Float64s]:
    """(bins, outputs) for each of this party's features, and the model's constant."""
    if isinstance(model.forest, Forest):
        return party_curves(model.forest, 0, model.lookup), curve_constant(model.forest)
    curves, constant = _open_curves(folder, model, peers, 0)
    assert constant is not None
    return curves, constant


def own_points(
    folder: PartyFolder, model: Model, peers: Sequence[PeerData], scale: ScoreScale
) -> list[CurvePoint]:
    """The model's constant, then this party's features."""
    named, constants = _curve_scale(model, scale), []
    curves, constant = own_curves(folder, model, peers)
    for output, margin in zip(named.outputs, constant.tolist(), strict=True):
        points = None if named.points is None else points_at_even_odds(scale) + margin * named.points
        constants.append(CurvePoint("(constant)", "", model.part.rows, output, margin, points))
    return constants + curve_points(model.lookup.features, curves, named)


def hand_curves(folder: PartyFolder, model: Model, peer: str, scale: ScoreScale, out: Path) -> None:
    names = [entry.name for entry in model.part.peers]
    if peer not in names:
        raise InputError(f"{peer} has no part of {model} (its peers: {', '.join(names) or 'none'}).")
    party, named = names.index(peer) + 1, _curve_scale(model, scale)
    check_output(out, record_kind("a file of curves for a peer", HandedCurves))
    if isinstance(model.forest, Forest):
        steps, curves = curve_steps(model.forest, party), None
    else:
        steps, curves = [], [curve.tolist() for curve in _open_curves(folder, model, (), party)[0]]
    snapshot = model.part.peers[party - 1].snapshot
    handed = HandedCurves(run=model.part.run, snapshot=snapshot, scale=named, steps=steps, curves=curves)
    write_output(out, encode_record(handed))
    folder.log("curves", peer=peer, model=str(model), run=model.part.run)


def _curve_scale(model: Model, scale: ScoreScale) -> CurveScale:
    return CurveScale(model.output_names, points_a_margin(model, scale))


def _open_curves(
    folder: PartyFolder, model: Model, peers: Sequence[PeerData], party: int
) -> tuple[list[Float64s], Float64s | None]:
    """(bins, outputs) for each of that party's features. With its own the active party gets the constant."""
    forest = model.forest
    assert isinstance(forest, SealedForest)
    if mixes_parties(forest.trees) or mixes_features(forest.trees, model.lookup):
        raise InputError(NOT_ADDITIVE)
    bins = [feature.bins for feature in forest.features if feature.party == party]
    request = wire.Curves(run=model.part.run, owner=party, features=len(bins), bins=max(bins, default=1))
    try:
        with connect(folder, peers_of(model, peers)) as connection:
            links, proposals = connection.links, []
            for align in connection.align_requests(1, "inner", sealed=True):
                proposals.append(wire.Curves(align=align))
                proposals[-1].MergeFrom(request)
            connection.propose(proposals)
            tell_all(links, wire.Done())
            curves, means = SealedScores(model, links, connect_active(links)).outputs.curves(request)
    except RefusedError as error:
        raise RefusedError(f"Cannot read the curves of {model}: {error}") from None
    assert curves is not None
    by_feature = np.moveaxis(curves * forest.tree_scale, -1, 0)
    constant = None if means is None else forest.base_margin + means * forest.tree_scale
    return [curve[:count] for curve, count in zip(by_feature, bins, strict=True)], constant
