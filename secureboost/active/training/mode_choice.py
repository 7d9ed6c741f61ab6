"""The mode of a run whose user has named none."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from secureboost.active.connection import PeerData, connect
from secureboost.active.observer import Observer
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.protocol.modes import DEFAULT_MODE, FALLBACK_MODE, allowing, unsealed_notice
from secureboost.storage import AnyRecord, read_archive

NEEDS_MARGINS = "An objective of your own needs each row's margin, which the sealed mode shows to nobody."


class _Inputs(BaseModel):
    mode: str


class _Checkpoint(AnyRecord):
    inputs: _Inputs


def checkpoint_path(folder: PartyFolder, model: str) -> Path:
    return folder.path / "checkpoints" / f"{model}.npz"


def interrupted_mode(folder: PartyFolder, model: str) -> str | None:
    path = checkpoint_path(folder, model)
    return read_archive(path, _Checkpoint)[0].inputs.mode if path.exists() else None


def choose_mode(
    folder: PartyFolder, peers: Sequence[PeerData], own_objective: bool, observer: Observer
) -> str:
    """Sealed where every grant and the objective allow it."""
    if not peers:
        return DEFAULT_MODE.name
    with connect(folder, peers) as connection:
        offers = connection.offers()
    wanted, me = FALLBACK_MODE if own_objective else DEFAULT_MODE, folder.config.name
    lacking = [peer for peer, offer in zip(peers, offers, strict=True) if wanted.name not in offer.modes]
    reveals = FALLBACK_MODE.beyond([DEFAULT_MODE])
    if own_objective and lacking:
        command = allowing(lacking[0].dataset, me, DEFAULT_MODE, FALLBACK_MODE)
        raise InputError(
            f"{NEEDS_MARGINS} Choose a built-in objective, or ask {lacking[0].name} to allow the mode blind, "
            f"with {command}. It would show {reveals}."
        )
    if own_objective:
        observer.say(f"The mode is blind. {NEEDS_MARGINS} Blind shows {reveals}.")
    elif not lacking:
        observer.mode_chosen(wanted.name)
    for peer in lacking:
        observer.say(f"The mode is blind. {unsealed_notice(peer.name, peer.dataset, me)}")
    return FALLBACK_MODE.name if lacking else wanted.name
