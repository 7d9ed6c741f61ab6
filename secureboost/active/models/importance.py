"""How much each feature and each party adds to a model."""

import math
from typing import Literal, NamedTuple

import numpy as np

from secureboost.active.models.model import Model
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.forest import Forest


class Importance(NamedTuple):
    """Totals over a feature's splits, or a party's. `share` is of all gain.

    None stands for what a sealed model keeps secret: any cover, and the splits on a peer's feature.
    """

    name: str
    share: float
    gain: float
    cover: float | None
    splits: int | None


def by_feature(model: Model) -> list[Importance]:
    """In the order of the pooled table."""
    return _rows([feature.name for feature in model.forest.features], _totals(model))


def by_party(model: Model, own_name: str) -> list[Importance]:
    """This party, then its peers."""
    forest, names = model.forest, [own_name, *(peer.name for peer in model.part.peers)]
    owners = [feature.party for feature in forest.features]
    totals = np.array([np.bincount(owners, each, len(names)) for each in _totals(model)], np.float64)
    if not isinstance(forest, Forest):
        totals[2] = np.bincount(_of_splits(model, "party"), minlength=len(names))
    return _rows(names, totals)


def importance(model: Model, own_name: str) -> dict[str, list[Importance]]:
    """By "feature" and by "party", the most gain first."""
    tables = {"feature": by_feature(model), "party": by_party(model, own_name)}
    return {by: sorted(rows, key=lambda row: -row.gain) for by, rows in tables.items()}


def scaled_gains(model: Model) -> Float64s:
    """Each feature's mean gain of a split, scaled to sum to 1. In a sealed model it is the total gain."""
    gains, _, splits = _totals(model)
    gains = gains if model.sealed else gains / np.maximum(splits, 1)
    return np.asarray(gains / (gains.sum() or 1))


def _totals(model: Model) -> Float64s:
    """The gains, covers and splits by feature, with NaN for what is not known."""
    if isinstance(forest := model.forest, Forest):
        return np.array(forest.importance(), np.float64)
    totals, own = np.full((3, len(forest.features)), np.nan), model.lookup
    totals[0] = forest.gains
    used = np.array([record.split.feature for record in own.records], np.int64)[_of_splits(model, "record")]
    totals[2, : len(own.features)] = np.bincount(used, minlength=len(own.features))
    return totals


def _of_splits(model: Model, field: Literal["party", "record"]) -> Int64s:
    """The values that the splits have. An additive tree's root is its guard, which does not count."""
    first = int(model.part.options["ensemble"] == "additive")
    values = (value for tree in model.forest.trees for value in getattr(tree, field)[first:])
    return np.array([value for value in values if value >= 0], np.int64)


def _rows(names: list[str], totals: Float64s) -> list[Importance]:
    whole = float(totals[0].sum()) or 1.0
    return [
        Importance(
            name,
            gain / whole,
            gain,
            None if math.isnan(cover) else cover,
            None if math.isnan(splits) else int(splits),
        )
        for name, (gain, cover, splits) in zip(names, totals.T.tolist(), strict=True)
    ]
