"""Whether an interrupted run may go on with the rows that it began on."""

import numpy as np

from secureboost.arrays import Bools, Int64s
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import RefusedError
from secureboost.passive.catalog import Catalog, Snapshot
from secureboost.passive.parts import Draft
from secureboost.protocol.binned_rows import bin_rows


def check_consent(catalog: Catalog, draft: Draft) -> None:
    if not catalog.anyone_opted_out():
        return
    name = draft.part.dataset
    snapshot = catalog.snapshot(name)
    if draft.marks is None:
        refused = _may_hold_objector(draft, snapshot)
    else:
        refused = bool(catalog.opted_out(name, snapshot, draft.marks).any())
    if refused:
        raise RefusedError(
            "the rows that this run began on are not all on offer now. Train again without --resume"
        )


def _may_hold_objector(draft: Draft, snapshot: Snapshot) -> bool:
    """For a draft of format version 1, which has no ids.

    Its rows are a subsequence of its table's, in the order of their ids. So it is free of objectors if the
    table is unchanged, and no subsequence that has the same bins includes one.
    """
    if draft.part.snapshot != snapshot.id:
        return True
    if not len(snapshot.withheld):
        return False
    order = snapshot.table.ids.sort(np.arange(snapshot.table.rows))
    binned = bin_rows(snapshot.table, order, LookupTable.from_stored(draft.part.lookup))
    kinds = np.unique(np.hstack([binned, draft.binned]), axis=1, return_inverse=True)[1].ravel()
    return _may_include(kinds[: len(order)], kinds[len(order) :], np.isin(order, snapshot.withheld))


def _may_include(whole: Int64s, part: Int64s, marked: Bools) -> bool:
    """Whether `part` is no subsequence of `whole`, or can be one that includes a marked place."""
    earliest, latest = _earliest(whole, part), len(whole) - 1 - _earliest(whole[::-1], part[::-1])[::-1]
    if len(earliest) < len(part):
        return True
    # Item i can stand at any place from earliest[i] to latest[i] that has its value.
    places = np.flatnonzero(marked)
    spans = zip(places, latest.searchsorted(places), earliest.searchsorted(places, "right"), strict=True)
    return any(whole[place] in part[first:end] for place, first, end in spans)


def _earliest(whole: Int64s, part: Int64s) -> Int64s:
    places, wanted = list[int](), part.tolist()
    for place, value in enumerate(whole.tolist()):
        if len(places) < len(wanted) and value == wanted[len(places)]:
            places.append(place)
    return np.array(places, np.int64)
