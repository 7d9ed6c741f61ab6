"""Both sides of opening a training run: its plan, what it will cost, and the features that take part.

Each (g, h) sum of a bin gives the active party two exact equations about which rows that bin holds. A bin has
one unknown for each row, so disclosure is measured in equations a row, which is the same for every column.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from secureboost import limits
from secureboost.boosting.interfaces import slots_at
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import ProtocolError, RefusedError
from secureboost.protocol.modes import FALLBACK_MODE, Mode, mode_named
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link

SCREENING_RUN = "screen"


def is_screening(model: str, rounds: int, max_depth: int) -> bool:
    return (model, rounds, max_depth) == (SCREENING_RUN, 1, 1)


def only_screens(plan: wire.Train) -> bool:
    """Whether the run asks for one level of sums over new, coarse bins, and for nothing else."""
    asked = plan.mode, plan.summed_rounds, plan.outputs, plan.base_run, plan.additive
    return is_screening(plan.model, plan.model_rounds, plan.max_depth) and asked == (
        FALLBACK_MODE.name,
        1,
        1,
        "",
        False,
    )


def planned_sums(plan: wire.Train) -> int:
    """Sums of each bin that the run will open to the active party."""
    if _is_sealed(plan):
        return 0
    return plan.summed_rounds * plan.outputs * sum(map(slots_at, range(plan.max_depth)))


def equations_a_row(sums: int, rows: int) -> float:
    return 2 * sums / rows


def planned_routed_rows(plan: wire.Train, rows: int) -> int:
    """At most: every row through every level of every tree, those of a continued model included."""
    if _is_sealed(plan):
        return 0
    rounds = plan.summed_rounds + (plan.model_rounds if plan.base_run else 0)
    return rounds * plan.outputs * (plan.max_depth + plan.additive) * rows


def planned_runs(plan: wire.Train) -> int:
    """Each fold of a sealed cross-validation is a run."""
    return max(1, -(-plan.summed_rounds // plan.model_rounds)) if _is_sealed(plan) else 0


def _is_sealed(plan: wire.Train) -> bool:
    return mode_named(plan.mode, RefusedError).sealed


def check_plan(plan: wire.Train) -> Mode:
    mode = mode_named(plan.mode, RefusedError)
    if plan.cipher not in mode.ciphers:
        raise RefusedError(f"the cipher of the mode {mode.name} must be {' or '.join(mode.ciphers)}")
    if plan.cipher == "paillier" and plan.key_bits not in limits.KEY_SIZES:
        raise RefusedError(f"the key must have {' or '.join(map(str, limits.KEY_SIZES))} bits")
    if not (
        2 <= plan.max_bin <= limits.MAX_BINS
        and 1 <= plan.max_depth <= limits.MAX_DEPTH
        and 1 <= plan.outputs <= limits.MAX_CLASSES
        and 1 <= plan.model_rounds <= limits.MAX_ROUNDS
    ):
        raise ProtocolError("the bins, depth, classes or rounds are past the limits")
    return mode


def receive_features(link: Link, plan: wire.Train) -> wire.Features:
    """The active party's side: the sizes of the peer's features."""
    told = link.expect(wire.Features)
    if [feature.alias for feature in told.features] != list(plan.aliases) or not all(
        2 <= feature.bins <= limits.MAX_BINS + 1 and feature.implied_bin < feature.bins
        for feature in told.features
    ):
        raise ProtocolError("its features are not those asked for")
    return told


def read_key(request: wire.Begin, plan: wire.Train) -> PublicKey:
    return checked_key(PublicKey.from_bytes(request.public_key), plan)


def checked_key(key: PublicKey, plan: wire.Train) -> PublicKey:
    if key.bits != plan.key_bits:
        raise ProtocolError("the key is not of the size that the run announced")
    return key


def tell_features(
    link: Link,
    lookup: LookupTable,
    aliases: Sequence[str],
    reasons: Mapping[str, str],
    snapshot: str,
    **facts: Sequence[Any],
) -> None:
    """The passive party's side. `reasons` are by column, and `facts` are further fields by feature."""
    features = [
        wire.Features.Feature(
            alias=alias,
            reason=reasons.get(feature.name),
            bins=feature.bins,
            categorical=feature.categorical,
            **{name: values[at] for name, values in facts.items()},
        )
        for at, (alias, feature) in enumerate(zip(aliases, lookup.features, strict=True))
    ]
    link.tell(wire.Features(features=features, snapshot=snapshot))
