"""The guard of `boosting.additive`, which gives a bin without training rows the tree's mean.

Every sealed additive tree has one, even if it turns no bin away: otherwise the shape would show which feature
the tree is on. Its owner makes it alone, from the bins of all aligned rows.
"""

from collections.abc import Sequence

import numpy as np

from secureboost.boosting.interfaces import Split
from secureboost.boosting.local import LocalFeatures
from secureboost.sealed.tree import SealedTree


def with_guard(tree: SealedTree, number: int, own: Sequence[LocalFeatures]) -> SealedTree:
    """The old root becomes the guard's left child, and its right child is the neutral leaf."""
    owner, record = tree.party[0], -1
    if owner < 0:
        return tree
    for local in own:
        if local.party == owner:
            index = local.table.records[tree.record[0]].split.feature
            feature = local.table.features[index]
            seen = np.bincount(local.binned[index], minlength=feature.bins) > 0
            # Numbers between two seen ones are no surprise.
            seen[:-1] |= not feature.categorical
            record = local.record(number, 0, [Split(index, tuple(np.flatnonzero(seen).tolist()))])
    # If every party's secret share is 0, so is the number.
    guard_and_leaf = {
        "party": (owner, -1),
        "record": (record, -1),
        "weight": (tree.weight[0], tree.weight[0]),
        "cover": (tree.cover[0], 0),
        "gain": (0, 0),
    }
    return tree.model_copy(
        update={
            name: [guard, getattr(tree, name)[0], leaf, *getattr(tree, name)[1:]]
            for name, (guard, leaf) in guard_and_leaf.items()
        }
    )
