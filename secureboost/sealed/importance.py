"""Each feature's total gain, added up on shares and opened rounded."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Float64s
from secureboost.boosting.local import LocalFeatures
from secureboost.crypto.mpc import WORD_BITS, Arithmetic, concatenate
from secureboost.sealed.fixed import fixed, open_rounded, times_private
from secureboost.sealed.tree import SealedTree, joined, restored

# Splits times features in one pass.
BATCH_CELLS = 1 << 20
_UNIT_FRACTION = 30


def total_gains(
    mpc: Arithmetic, feature_counts: Sequence[int], own: Sequence[LocalFeatures], trees: Sequence[SealedTree]
) -> Float64s | None:
    """By position in the pooled table, at the active party. `feature_counts` is by party."""
    owners, records = joined(trees, "party"), joined(trees, "record")
    splits = np.flatnonzero(owners >= 0)
    owners, records = owners[splits], records[splits]
    units = np.array([tree.units.gain if tree.units else 1.0 for tree in trees])
    unit = units.max(initial=0)
    factors = np.repeat(fixed(units / unit, _UNIT_FRACTION), [len(tree.party) for tree in trees])[splits]
    bits = WORD_BITS + _UNIT_FRACTION + len(splits).bit_length()
    gains = times_private(mpc, restored(mpc, trees, "gain")[splits], factors, _UNIT_FRACTION + 2, bits)

    features = np.full(len(splits), -1)
    for local in own:
        mine = owners == local.party
        features[mine] = [local.table.records[record].split.feature for record in records[mine]]
    totals = []
    for party, count in enumerate(feature_counts):
        total, theirs = mpc.constant(np.zeros(count, np.int64), bits), np.flatnonzero(owners == party)
        step = max(1, BATCH_CELLS // max(count, 1))
        for some in (theirs[start : start + step] for start in range(0, len(theirs), step)):
            switch = mpc.switch(owners[some], features[some, None] == np.arange(count))
            total = total + switch.apply(gains[some, None]).sum(0)
        totals.append(total)
    opened = open_rounded(mpc, concatenate(totals), "total gain")
    return None if opened is None else np.ldexp(opened * unit, -_UNIT_FRACTION)
