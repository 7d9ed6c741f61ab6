"""Trees as the active party knows them: its own conditions, and only a feature and a record of a peer's."""

from typing import NamedTuple

from secureboost.active.models.model import Model
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.tree import Tree

_MOST_SKETCHES, _SKETCH_LEVELS = 120, 6
_MOST_DRAWINGS, _DRAWING_LEVELS = 6, 3
_MOST_CATEGORIES = 4


class Block(NamedTuple):
    """A split in a sketch, placed in percentages. It is as wide as its fraction of the root's cover."""

    party: int
    feature: str
    x: float
    y: float
    width: float
    height: float


class Sketch(NamedTuple):
    title: str
    blocks: list[Block]


class Node(NamedTuple):
    """A leaf has no party. A split without children has been cut off."""

    party: int | None
    name: str
    detail: str
    children: list["Node"]


class Drawing(NamedTuple):
    title: str
    root: Node


def sketches(model: Model) -> list[Sketch]:
    levels = min(_SKETCH_LEVELS, int(model.clear_forest("a report").flat.depth.max(initial=1)))
    return [
        Sketch(_title(model, number), _blocks(model, tree, levels))
        for number, tree in enumerate(model.clear_forest("a report").trees[:_MOST_SKETCHES])
    ]


def drawings(model: Model) -> list[Drawing]:
    return [
        Drawing(_title(model, number), _node(model, tree, 0, _DRAWING_LEVELS))
        for number, tree in enumerate(model.clear_forest("a report").trees[:_MOST_DRAWINGS])
    ]


def _title(model: Model, number: int) -> str:
    rounds, output = divmod(number, model.forest.outputs)
    return f"{rounds + 1}" + (f", class {model.part.class_names[output]}" if model.forest.outputs > 1 else "")


def _blocks(model: Model, tree: Tree, levels: int) -> list[Block]:
    blocks, starts, depths = [], {0: 0.0}, tree.depths()
    for node, left in enumerate(tree.left_children().tolist()):
        if left >= 0 and depths[node] < levels:
            x, scale = starts[node], 100 / tree.cover[0]
            starts |= {left: x, left + 1: x + scale * tree.cover[left]}
            place = (x, 100 * depths[node] / levels, scale * tree.cover[node], 100 / levels)
            name = model.forest.features[tree.feature[node]].name
            blocks.append(Block(int(tree.party[node]), name, *(round(float(each), 1) for each in place)))
    return blocks


def _node(model: Model, tree: Tree, node: int, levels: int) -> Node:
    left, party, record = int(tree.left_children()[node]), int(tree.party[node]), int(tree.record[node])
    if left < 0:
        return Node(None, f"{tree.weight[node]:+.3g}", "", [])
    feature = model.forest.features[tree.feature[node]]
    if party == 0:
        split = model.lookup.records[record].split
        detail = condition(model.lookup.features[split.feature], split.left_bins)
    else:
        detail = f"record {record}"
    children = [_node(model, tree, child, levels - 1) for child in (left, left + 1)] if levels else []
    return Node(party, feature.name, detail, children)


def condition(bins: FeatureBins, left_bins: tuple[int, ...]) -> str:
    """What sends a row left."""
    missing = bins.bins - 1
    values = [bin for bin in left_bins if bin != missing]
    if not values:
        return "is missing"
    if len(values) == missing:
        return "is present"
    if bins.categorical:
        more = [f"{len(values) - _MOST_CATEGORIES} more"] * (len(values) > _MOST_CATEGORIES)
        text = "in " + ", ".join([*map(bins.describe, values[:_MOST_CATEGORIES]), *more])
    else:
        text = f"< {bins.edge_text(values[-1])}"
    return f"{text} or missing" if missing in left_bins and bins.counts[missing] else text
