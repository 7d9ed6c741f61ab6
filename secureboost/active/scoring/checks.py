"""The active party's checks of a batch against training: its own columns, and how many ids still match."""

from collections.abc import Mapping, Sequence

from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.arrays import UInt16s
from secureboost.boosting.baseline import Rate, find_breaks, has_fallen, has_vanished
from secureboost.errors import InputError


def trained_match_rates(model: Model) -> dict[str, Rate]:
    """Only a left join's say anything: an inner join trains on no row that a peer lacks."""
    return {peer.name: Rate(peer.rows, model.part.rows) for peer in model.part.peers}


def column_faults(model: Model, binned: UInt16s, where: str) -> list[str]:
    breaks = find_breaks(model.lookup, binned)
    return (
        [f"{where} has lost values. {' '.join(map(str, breaks))} Mend the table, or retrain."]
        if breaks
        else []
    )


def match_faults(model: Model, rates: Mapping[str, Rate], observer: Observer) -> list[str]:
    """Under a left join. A rate that has fallen is reported, and one that has vanished is a fault."""
    faults = []
    for peer, then in trained_match_rates(model).items():
        now = rates[peer]
        comparison = (
            f"{peer} holds {now.some:,} of the {now.rows:,} ids ({now.fraction:.0%}), against "
            f"{then.fraction:.0%} in training."
        )
        advice = "Check that its table is whole, and that both parties write the ids as they did."
        if has_vanished(then, now):
            faults.append(f"{comparison} {advice}")
        elif has_fallen(then, now):
            observer.say(f"{comparison} {advice}")
    return faults


def refuse_unless_accepted(model: Model, faults: Sequence[str], accepted: bool, observer: Observer) -> None:
    if faults and not accepted:
        raise InputError(
            f"The scores of {model} would be wrong. {' '.join(faults)} "
            "To score all the same, pass --accept-broken-input (in Python, accept_broken_input=True)."
        )
    for fault in faults:
        observer.say(fault)
