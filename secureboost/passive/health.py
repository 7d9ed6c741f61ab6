"""The marks by which a running service tells `secureboost health` that it holds a table back."""

from contextlib import suppress
from pathlib import Path

from secureboost.party.folder import PartyFolder
from secureboost.storage import write_bytes


def mark_fault(folder: PartyFolder, name: str, held_back: bool) -> None:
    mark = _mark(folder, name)
    # A full disk should not stop the last good table from being served.
    with suppress(OSError):
        if not held_back:
            mark.unlink()
        elif not mark.exists():
            write_bytes(mark, b"")


def held_back(folder: PartyFolder) -> list[str]:
    shared = [name for name, dataset in folder.config.datasets.items() if dataset.shared]
    return [name for name in shared if _mark(folder, name).exists()]


def _mark(folder: PartyFolder, name: str) -> Path:
    return folder.path / "tables" / f"{name}.held-back"
