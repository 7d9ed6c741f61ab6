"""What a passive party's operator can do with the model parts that it holds."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from secureboost.boosting.curves import read_curves
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import anchors
from secureboost.passive.parts import PartStore, PassivePart
from secureboost.protocol.handover import CurvePoint, HandedCurves, HandedPart, curve_points
from secureboost.storage import read_record, write_record


class ListedPart(NamedTuple):
    peer: str
    model: str
    run: str
    dataset: str
    created: str
    records: int
    revoked: bool


class ColumnUse(NamedTuple):
    column: str
    alias: str
    records: int


def holdings(folder: PartyFolder) -> list[ListedPart]:
    return [
        ListedPart(
            name,
            part.model,
            part.run,
            part.dataset,
            part.created,
            len(part.lookup.records),
            part.run in peer.revoked_runs,
        )
        for name, peer in folder.config.peers.items()
        for part in PartStore(folder, name).all()
    ]


def column_use(folder: PartyFolder, peer: str, model: str) -> list[ColumnUse]:
    part = _one_part(folder, peer, model)
    records = Counter(record.split.feature for record in part.lookup.records)
    return [
        ColumnUse(feature.name, alias, records[index])
        for index, (feature, alias) in enumerate(zip(part.lookup.features, part.aliases, strict=True))
    ]


def hand_over(folder: PartyFolder, peer: str, model: str, out: Path) -> None:
    """Write column names, bin edges, categories and records. The rows in each bin stay behind."""
    part = _one_part(folder, peer, model)
    features = [replace(feature, counts=(0,) * feature.bins) for feature in part.lookup.features]
    lookup = part.lookup.model_copy(update={"features": features})
    write_record(out, HandedPart(run=part.run, snapshot=part.snapshot, lookup=lookup))
    folder.log("handover", peer=peer, model=part.model, run=part.run)


def handed_curves(folder: PartyFolder, file: Path) -> list[CurvePoint]:
    handed = read_record(file, HandedCurves)
    parts = (part for peer in folder.config.peers for part in PartStore(folder, peer).all())
    part = next((each for each in parts if (each.run, each.snapshot) == (handed.run, handed.snapshot)), None)
    if part is None:
        raise InputError(f"{file} is for another party, or for a model that has no part here.")
    table, outputs = LookupTable.from_stored(part.lookup), len(handed.scale.outputs)
    for step in handed.steps:
        path = step.left + step.right
        if not (path and 0 <= min(path) <= max(path) < len(table) and 0 <= step.output < outputs):
            raise InputError(f"{file} does not fit this party's part. Ask for it again.")
    return curve_points(table.features, read_curves(handed.steps, table, outputs), handed.scale)


def _one_part(folder: PartyFolder, peer: str, model: str) -> PassivePart:
    parts = find_parts(folder, peer, model)
    if len(parts) > 1:
        runs = ", ".join(f"{part.run} ({part.created})" for part in parts)
        raise InputError(f"{model} has several versions here. Name the run that {peer} asks for: {runs}.")
    return parts[0]


def find_parts(folder: PartyFolder, peer: str, model: str) -> list[PassivePart]:
    """The parts of every version of a peer's model, or the one part of a run."""
    anchors(folder, peer)
    parts = [part for part in PartStore(folder, peer).all() if model in (part.model, part.run)]
    if not parts:
        raise InputError(f"{peer} has no model or run {model} here; `secureboost models` lists them.")
    return parts


def revoke(folder: PartyFolder, peer: str, model: str) -> list[str]:
    """Stop answering for a model. Its parts stay, so taking the runs off the list restores it."""
    runs = [part.run for part in find_parts(folder, peer, model)]
    with folder.editing() as config:
        revoked = config["peers"][peer].setdefault("revoked_runs", [])
        revoked.extend([run for run in runs if run not in revoked])
    folder.log("revoke", peer=peer, runs=runs)
    return runs
