"""Telling from this party's lookup table that a model's scores are a code for its bins.

They are if the model rests on very few of its columns, or if very few trees do. The same goes for the
difference between two models' scores, and for what continuing a model added to it, since a peer can give the
rest any weight. Each of these is a piece of the model, and a model with such a piece is narrow.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from secureboost.boosting.lookup import StoredLookup
from secureboost.storage import StrictModel

# Chosen with scripts/output_attacks.py.
_FEW_COLUMNS, FEW_TREES = 5, 3
# A cut tells about one bin more of its column. Narrow models pass while all their cuts tell no more than this
# fraction of the columns offered. Finer bins do not make a cut cheaper.
_COARSE_FRACTION, _FINEST_BINS = 0.1, 32


class _Cut(NamedTuple):
    checksum: int
    column: int
    bins: int


class _Tree(NamedTuple):
    """This party's splits in one tree."""

    checksum: int
    cuts: frozenset[_Cut]


class Outline(StrictModel):
    """What is kept of a model that has scored. `pieces` and `cuts` are those that made it narrow."""

    trees: list[_Tree]
    pieces: frozenset[int]
    cuts: frozenset[_Cut]


def outline(
    lookup: StoredLookup, continued_at: Sequence[int], offered: int, earlier: Sequence[Outline]
) -> Outline:
    """`continued_at` has the first tree of each continuation. A piece seen before is left out."""
    numbered = _trees(lookup)
    trees = Counter(numbered.values())
    pieces: list[list[_Tree]] = [
        [tree for number, tree in numbered.items() if first <= number < end]
        for first, end in pairwise([0, *continued_at, float("inf")])
    ]
    for other in (Counter(each.trees) for each in earlier):
        pieces.append(list(((trees - other) + (other - trees)).elements()))
    seen = {piece for each in earlier for piece in each.pieces}
    named = {_narrow_name(piece, offered): piece for piece in pieces}
    narrow = {name: piece for name, piece in named.items() if name is not None and name not in seen}
    cuts = frozenset(cut for piece in narrow.values() for tree in piece for cut in tree.cuts)
    return Outline(trees=list(numbered.values()), pieces=frozenset(narrow), cuts=cuts)


def fits_series(model: Outline, earlier: Sequence[Outline], offered: int, most: int) -> bool:
    """Whether the model may score unapproved, after these others, if a year may have `most` narrow ones."""
    if not model.pieces or sum(bool(each.pieces) for each in earlier) < most:
        return True
    cuts = model.cuts.union(*(each.cuts for each in earlier))
    return most > 0 and sum(1 / cut.bins for cut in cuts) <= _COARSE_FRACTION * offered


def few_columns(offered: int) -> int:
    return min(_FEW_COLUMNS, offered // 2)


def _narrow_name(trees: Sequence[_Tree], offered: int) -> int | None:
    """Models on the same few columns have one name, so retraining makes no series."""
    columns = sorted({cut.column for tree in trees for cut in tree.cuts})
    # Any model on a party's only column reads that column.
    if not trees or offered == 1:
        return None
    if len(columns) <= few_columns(offered):
        return _checksum(columns)
    return _checksum(sorted(tree.checksum for tree in trees)) if len(trees) <= FEW_TREES else None


def _trees(lookup: StoredLookup) -> dict[int, _Tree]:
    splits, columns = defaultdict(list), [_checksum(feature.name.casefold()) for feature in lookup.features]
    for tree, depth, split in lookup.records:
        column, bins = columns[split.feature], min(lookup.features[split.feature].bins - 1, _FINEST_BINS)
        splits[tree].append((depth, _Cut(_checksum((column, *split.left_bins)), column, bins)))
    return {
        tree: _Tree(
            _checksum(sorted((depth, cut.checksum) for depth, cut in its)), frozenset(cut for _, cut in its)
        )
        for tree, its in splits.items()
    }


def _checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())
