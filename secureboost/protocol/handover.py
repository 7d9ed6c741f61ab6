"""Files that one party's operator hands to another's, each by a command of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import FiniteFloat

from secureboost.arrays import Float64s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.curves import Step
from secureboost.boosting.lookup import StoredLookup
from secureboost.sealed.tree import SealedTree
from secureboost.storage import Versioned


class HandedPart(Versioned):
    """A passive party's lookup table. The snapshot tells apart the peers of one run."""

    run: str
    snapshot: str
    lookup: StoredLookup
    # Only of a sealed model: the party's secret shares.
    trees: list[SealedTree] | None = None


class CurveScale(NamedTuple):
    """What a model's outputs are called, and the points for a unit of margin, if it has points."""

    outputs: list[str]
    points: FiniteFloat | None


class HandedCurves(Versioned):
    """What an additive model makes of one passive party's features, and nothing of any other's."""

    run: str
    snapshot: str
    scale: CurveScale
    steps: list[Step]
    # In place of steps, for a sealed model: by feature, bin and output.
    curves: list[list[list[FiniteFloat]]] | None = None


class CurvePoint(NamedTuple):
    feature: str
    bin: str
    rows: int
    output: str
    margin: float
    points: float | None


def curve_points(
    features: Sequence[FeatureBins], curves: Sequence[Float64s], scale: CurveScale
) -> list[CurvePoint]:
    """Features that no tree uses are left out."""
    return [
        CurvePoint(
            feature.name,
            feature.describe(bin),
            feature.counts[bin],
            output,
            margin,
            None if scale.points is None else margin * scale.points,
        )
        for feature, curve in zip(features, curves, strict=True)
        if curve.any()
        for output, margins in zip(scale.outputs, curve.T.tolist(), strict=True)
        for bin, margin in enumerate(margins)
    ]
