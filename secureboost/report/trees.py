"""Trees as the active party knows them: its own conditions, and only a feature and a record of a peer's.

Of a sealed tree it knows the shape, each split's owner and its own conditions.
"""

from collections.abc import Sequence
from typing import NamedTuple

from secureboost.active.models.model import Model
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.tree import Tree
from secureboost.sealed.tree import SealedTree

_MOST_SKETCHES, _SKETCH_LEVELS = 120, 6
_MOST_DRAWINGS, _DRAWING_LEVELS = 6, 3
_MOST_CATEGORIES = 4


class Block(NamedTuple):
    """A split in a sketch, placed in percentages."""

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
    """A leaf has no party. A split without children has been cut off. `fraction` is of its parent."""

    party: int | None
    name: str
    detail: str
    fraction: float
    children: list["Node"]


class Drawing(NamedTuple):
    title: str
    root: Node


def sketches(model: Model, parties: Sequence[str]) -> list[Sketch]:
    roots = _roots(model, parties, _MOST_SKETCHES, _SKETCH_LEVELS - 1)
    levels = max([1, *map(_levels, roots)])
    return [
        Sketch(_title(model, number), _blocks(root, 0, 0, 100, 100 / levels))
        for number, root in enumerate(roots)
    ]


def drawings(model: Model, parties: Sequence[str]) -> list[Drawing]:
    roots = _roots(model, parties, _MOST_DRAWINGS, _DRAWING_LEVELS)
    return [Drawing(_title(model, number), root) for number, root in enumerate(roots)]


def _title(model: Model, number: int) -> str:
    rounds, output = divmod(number, model.forest.outputs)
    return f"{rounds + 1}" + (f", class {model.part.class_names[output]}" if model.forest.outputs > 1 else "")


def _levels(node: Node) -> int:
    return 0 if node.party is None else 1 + max(map(_levels, node.children), default=0)


def _blocks(node: Node, x: float, y: float, width: float, height: float) -> list[Block]:
    if node.party is None:
        return []
    blocks = [Block(node.party, node.name, *(round(each, 1) for each in (x, y, width, height)))]
    for child in node.children:
        blocks += _blocks(child, x, y + height, width * child.fraction, height)
        x += width * child.fraction
    return blocks


def _roots(model: Model, parties: Sequence[str], trees: int, depth: int) -> list[Node]:
    """The first trees, down to that depth."""

    def root(tree: Tree | SealedTree) -> Node:
        splits = [node for node, party in enumerate(tree.party) if party >= 0]
        children = {node: (2 * rank + 1, 2 * rank + 2) for rank, node in enumerate(splits)}

        def subtree(node: int, fraction: float, levels: int) -> Node:
            below = [
                subtree(child, _fraction(tree, node, child), levels - 1)
                for child in (children.get(node, ()) if levels else ())
            ]
            party = int(tree.party[node]) if node in children else None
            return Node(party, *_words(model, parties, tree, node), fraction, below)

        return subtree(0, 1.0, depth)

    return list(map(root, model.forest.trees[:trees]))


def _fraction(tree: Tree | SealedTree, parent: int, child: int) -> float:
    return float(tree.cover[child] / tree.cover[parent]) if isinstance(tree, Tree) else 0.5


def _words(model: Model, parties: Sequence[str], tree: Tree | SealedTree, node: int) -> tuple[str, str]:
    party, record = int(tree.party[node]), int(tree.record[node])
    if party == 0:
        split = model.lookup.records[record].split
        name = model.forest.features[split.feature].name
        return name, condition(model.lookup.features[split.feature], split.left_bins)
    if isinstance(tree, SealedTree):
        return ("leaf", "") if party < 0 else (parties[party], "its own condition")
    if party < 0:
        return f"{tree.weight[node]:+.3g}", ""
    return model.forest.features[tree.feature[node]].name, f"record {record}"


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
