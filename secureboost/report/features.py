"""What each party and feature contributes: importance, and an additive model's curves."""

import itertools
from typing import NamedTuple

import numpy as np

from secureboost.active.models.importance import by_feature, by_party
from secureboost.active.models.model import Model
from secureboost.arrays import Float64s
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.curves import party_curves
from secureboost.boosting.forest import Forest
from secureboost.report.charts import Axis, Chart, Series, axis, chart, short_number
from secureboost.report.evidence import Evidence

_MOST_FEATURES = 15
_MOST_CURVES = 24
_MOST_CATEGORIES = 12
# The kernel's standard deviation, as a fraction of the rows.
_BANDWIDTH = 0.1
_LEAST_BINS_TO_SMOOTH = 5
_SPREAD_BINS = 25
_ADDS = "Adds to the margin"


class Bar(NamedTuple):
    name: str
    colour: int | None
    value: float
    text: str


class Levels(NamedTuple):
    """What each category of a text column adds."""

    title: str
    bars: list[Bar]
    note: str


def importance_by_party(model: Model, own_name: str) -> list[Bar]:
    rows = by_party(model, own_name)
    return [Bar(row.name, party, row.share, f"{row.share:.1%}") for party, row in enumerate(rows)]


def importance_by_feature(model: Model) -> list[Bar]:
    fractions, features, used = _gain_fractions(model), model.forest.features, _by_importance(model)
    bars = [(features[at].name, features[at].party, fractions[at]) for at in used[:_MOST_FEATURES]]
    rest = [(f"{len(more):,} more", None, fractions[more].sum()) for more in [used[_MOST_FEATURES:]] if more]
    return [Bar(name, colour, fraction, f"{fraction:.1%}") for name, colour, fraction in [*bars, *rest]]


def _gain_fractions(model: Model) -> Float64s:
    return np.array([row.share for row in by_feature(model)])


def _by_importance(model: Model) -> list[int]:
    """The features that some tree splits on."""
    fractions = _gain_fractions(model)
    return [int(at) for at in np.argsort(-fractions, kind="stable") if fractions[at]]


def curves(model: Model, evidence: Evidence | None) -> tuple[list[Chart | Levels], int]:
    """The most important curves, and how many were left out.

    A peer's values and thresholds are its own. Of its features the active party knows only what each scored
    row was credited with, so without scored rows they have no curve.
    """
    forest, credits = model.forest, evidence.joint.contributions if evidence else None
    if isinstance(forest, Forest):
        own = dict(enumerate(party_curves(forest, 0, model.lookup)))
        used = {(at, tree.output) for tree in forest.trees if (at := int(tree.feature[0])) >= 0}
    else:
        own = dict(enumerate(evidence.curves or ())) if evidence else {}
        used = set(itertools.product(_by_importance(model), range(forest.outputs)))
    known = [
        (at, output)
        for at in _by_importance(model)
        for output in range(forest.outputs)
        if (at, output) in used and (at in own or credits is not None)
    ]
    # One scale for all, so that a weak feature looks weak.
    scale = axis(_ADDS, 0, *(adds[:-1] for adds in own.values()))
    figures: list[Chart | Levels] = []
    for at, output in known[:_MOST_CURVES]:
        feature = forest.features[at]
        title = feature.name + (f", class {model.part.class_names[output]}" if forest.outputs > 1 else "")
        if at in own and feature.categorical:
            figures.append(_own_levels(title, model.lookup.features[at], own[at][:, output]))
        elif at in own:
            figures.append(_own_curve(title, model.lookup.features[at], own[at][:, output], scale))
        elif credits is not None:
            figures.append(_peer_spread(title, feature.party, credits[:, output, at]))
    return figures, len(used) - len(figures)


def _own_curve(title: str, bins: FeatureBins, adds: Float64s, scale: Axis) -> Chart:
    """Each bin is as wide as its fraction of the training rows, so that a long tail takes little room."""
    counts, values = np.array(bins.counts[:-1], np.float64), adds[:-1]
    bounds = np.append(0, np.cumsum(counts)) / counts.sum()
    series = [Series("model", np.repeat(bounds, 2)[1:-1], np.repeat(values, 2), 0, "thin")]
    if len(counts) >= _LEAST_BINS_TO_SMOOTH:
        grid = np.linspace(0, 1, 51)
        smooth = local_regression((bounds[1:] + bounds[:-1]) / 2, values, counts, grid)
        series.append(Series("local regression", grid, np.clip(smooth, scale.low, scale.high), 0))
    missing = f"A missing value adds {adds[-1]:+.3g}." if bins.counts[-1] else ""
    return chart(title, _edge_axis(bins, bounds[1:-1]), scale, series, missing)


def _edge_axis(bins: FeatureBins, fractions: Float64s) -> Axis:
    ticks: list[tuple[float, str]] = []
    for edge, fraction in enumerate(fractions.tolist()):
        text = bins.edge_text(edge).partition("T")[0] if bins.dates else short_number(bins.edges[edge], 4)
        if not ticks or fraction - ticks[-1][0] >= (0.35 if bins.dates else 0.2):
            ticks.append((fraction, text))
    return Axis("Value, spaced by fraction of rows", 0, 1, ticks)


def local_regression(x: Float64s, y: Float64s, weights: Float64s, grid: Float64s) -> Float64s:
    """At each point of the grid, the straight line that fits the points near it (Cleveland, 1979)."""
    # One very full bin leaves a gap, which the kernel must span.
    bandwidth = max(_BANDWIDTH, float(np.diff(x).max()) / 2)
    nearness = weights * np.exp(-0.5 * (np.subtract.outer(grid, x) / bandwidth) ** 2)
    fitted = [np.polyfit(x - at, y, 1, w=np.sqrt(near))[1] for at, near in zip(grid, nearness, strict=True)]
    return np.array(fitted)


def _own_levels(title: str, bins: FeatureBins, adds: Float64s) -> Levels:
    seen = [bin for bin in np.argsort(bins.counts)[::-1].tolist() if bins.counts[bin]]
    shown = sorted(seen[:_MOST_CATEGORIES], key=lambda bin: -adds[bin])
    note = f"The {len(shown)} commonest of {len(seen)} categories." if len(shown) < len(seen) else ""
    return Levels(title, [Bar(bins.describe(bin), 0, adds[bin], f"{adds[bin]:+.3g}") for bin in shown], note)


def _peer_spread(title: str, party: int, credits: Float64s) -> Chart:
    """A histogram, so that nobody takes it for a curve."""
    credits = credits[~np.isnan(credits)]
    x = axis(_ADDS, credits)
    counts, bounds = np.histogram(np.clip(credits, x.low, x.high), _SPREAD_BINS, (x.low, x.high))
    heights = np.pad(np.repeat(100 * counts / len(credits), 2), 1)
    note = "What it added to the scored rows. Only its owner knows for which values."
    return chart(title, x, "% of rows", [Series("", np.repeat(bounds, 2), heights, party, "area")], note)
