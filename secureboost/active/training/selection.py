"""Choosing features among the active party's columns and the peers' aliases."""

from collections.abc import Mapping, Sequence

from secureboost.active.connection import feature_name
from secureboost.active.examples import Examples
from secureboost.errors import InputError
from secureboost.options import TrainingOptions
from secureboost.protocol.binned_rows import default_features


def select_features(
    examples: Examples, offered: Mapping[str, Sequence[str]], options: TrainingOptions
) -> tuple[list[str], list[list[str]]]:
    """The own columns and each peer's aliases, in their owners' order. `PEER.*` is all of a peer's."""
    table = examples.table
    own = [column for column in table.columns if column not in examples.reserved]
    theirs = {peer: [feature_name(peer, alias) for alias in aliases] for peer, aliases in offered.items()}
    everything = own + [name for names in theirs.values() for name in names]
    if len(set(everything)) < len(everything):
        raise InputError(f"{table.name} has a column named like a peer's feature, PEER.ALIAS. Rename it.")

    def meant(name: str) -> list[str]:
        peer, _, alias = name.partition(".")
        if name in everything:
            return [name]
        if peer not in theirs or name in table.columns:
            return [table.resolve(name)]
        if alias != "*":
            raise InputError(f"{peer} offers no column {alias!r}; `secureboost columns` lists what it does.")
        return theirs[peer]

    usual = default_features(table, own) + everything[len(own) :]
    chosen = {each for name in options.features or usual for each in meant(name)}
    for column in chosen.difference(everything):
        raise InputError(f"{column!r} cannot be a feature: it is the id, the label or serves another option.")
    chosen -= {each for name in options.drop or () for each in meant(name)}
    aliases = [[alias for alias in offered[peer] if feature_name(peer, alias) in chosen] for peer in offered]
    for peer, kept in zip(offered, aliases, strict=True):
        if not offered[peer]:
            raise InputError(f"{peer} offers only ids, which serve for `secureboost align`. Leave it out.")
        if not kept:
            raise InputError(
                f"No feature of {peer} is chosen. Add {peer}.* to --features, or leave the peer out."
            )
    return [column for column in own if column in chosen], aliases
