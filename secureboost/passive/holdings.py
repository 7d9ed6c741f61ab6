"""What a passive party's operator can do with the model parts that it holds."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from secureboost.boosting.curves import read_curves
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import InputError
from secureboost.party.folder import PartyFolder
from secureboost.party.outputs import check_output, record_kind
from secureboost.party.trust import anchors
from secureboost.passive.parts import PartStore, PassivePart
from secureboost.protocol.handover import CurvePoint, HandedCurves, HandedPart, curve_points
from secureboost.storage import encode_record, read_record, write_output
from secureboost.transport import federation_pb2 as wire


class ListedPart(NamedTuple):
    peer: str
    model: str
    run: str
    dataset: str
    created: str
    records: int
    revoked: bool
    status: str = "ok"


class ColumnUse(NamedTuple):
    column: str
    alias: str
    records: int


def holdings(folder: PartyFolder) -> list[ListedPart]:
    return [part for peer in folder.config.peers for part in _listed_parts(folder, peer)]


def _listed_parts(folder: PartyFolder, peer: str) -> list[ListedPart]:
    listed, revoked = [], folder.config.peers[peer].revoked_runs
    for run, part in PartStore(folder, peer).survey().items():
        if isinstance(part, PassivePart):
            facts = part.dataset, part.created, len(part.lookup.records)
            listed.append(ListedPart(peer, part.model, run, *facts, run in revoked))
        else:
            # Nothing in a damaged file can be believed, but the log may tell.
            logged = folder.logged(event="commit", peer=peer, run=run)
            model, dataset, created = (logged.get(fact, "") for fact in ("model", "dataset", "time"))
            listed.append(ListedPart(peer, model, run, dataset, created, 0, run in revoked, part))
    return sorted(listed, key=lambda part: part.created)


def column_use(folder: PartyFolder, peer: str, model: str) -> list[ColumnUse]:
    part = _one_part(folder, peer, model)
    records = Counter(record.split.feature for record in part.lookup.records)
    return [
        ColumnUse(feature.name, alias, records[index])
        for index, (feature, alias) in enumerate(zip(part.lookup.features, part.aliases, strict=True))
    ]


def hand_over(folder: PartyFolder, peer: str, model: str, out: Path) -> HandedPart:
    """Write column names, bin edges, categories, records and secret shares. Each bin's count stays behind."""
    part = _one_part(folder, peer, model)
    features = [replace(feature, counts=(0,) * feature.bins) for feature in part.lookup.features]
    lookup = part.lookup.model_copy(update={"features": features})
    check_output(out, record_kind("a part that was handed over", HandedPart))
    trees = part.sealed.trees if part.sealed else None
    handed = HandedPart(run=part.run, snapshot=part.snapshot, lookup=lookup, trees=trees)
    write_output(out, encode_record(handed))
    folder.log("handover", peer=peer, model=part.model, run=part.run)
    return handed


def handed_curves(folder: PartyFolder, file: Path) -> list[CurvePoint]:
    handed = read_record(file, HandedCurves)
    parts = (part for peer in folder.config.peers for part in PartStore(folder, peer).all())
    part = next((each for each in parts if (each.run, each.snapshot) == (handed.run, handed.snapshot)), None)
    if part is None:
        raise InputError(f"{file} is for another party, or for a model that has no part here.")
    table, outputs = LookupTable.from_stored(part.lookup), len(handed.scale.outputs)
    paths = [(step.output, step.left + step.right) for step in handed.steps]
    shapes = [[outputs] * feature.bins for feature in table.features]
    if not (
        all(path and 0 <= min(path) <= max(path) < len(table) and 0 <= at < outputs for at, path in paths)
        and (handed.curves is None or [list(map(len, curve)) for curve in handed.curves] == shapes)
    ):
        raise InputError(f"{file} does not fit this party's part. Ask for it again.")
    curves = (
        read_curves(handed.steps, table, outputs) if handed.curves is None else map(np.array, handed.curves)
    )
    return curve_points(table.features, list(curves), handed.scale)


def _one_part(folder: PartyFolder, peer: str, model: str) -> PassivePart:
    parts = find_parts(folder, peer, model)
    if len(parts) > 1:
        runs = ", ".join(f"{part.run} ({part.created})" for part in parts)
        raise InputError(f"{model} has several versions here. Name the run that {peer} asks for: {runs}.")
    if (part := parts[0]).status != "ok":
        raise InputError(
            f"The part of {model} cannot be read ({part.status}); `secureboost doctor` says more."
        )
    return PartStore(folder, peer).load(part.run)


def find_parts(folder: PartyFolder, peer: str, model: str) -> list[ListedPart]:
    """The parts of every version of a peer's model, or the one part of a run."""
    anchors(folder, peer)
    parts = [part for part in _listed_parts(folder, peer) if model in (part.model, part.run)]
    if not parts:
        raise InputError(f"{peer} has no model or run {model} here; `secureboost models` lists them.")
    return parts


def delete_damaged(folder: PartyFolder, peer: str, model: str) -> list[str]:
    runs = [part.run for part in find_parts(folder, peer, model) if part.status == "damaged"]
    if not runs:
        raise InputError(
            f"No part of {model} is damaged. A whole part goes when {peer} deletes the model; "
            "`secureboost revoke` stops its use."
        )
    PartStore(folder, peer).settle(wire.Settle(dropped=runs))
    folder.log("delete", peer=peer, runs=runs)
    return runs


def revoke(folder: PartyFolder, peer: str, model: str) -> list[str]:
    """Stop answering for a model. Its parts stay, so taking the runs off the list restores it."""
    return _list_runs(folder, peer, model, "revoke", "revoked_runs")


def approve(folder: PartyFolder, peer: str, model: str) -> list[str]:
    """Let the versions that a model has now score, although they are narrow."""
    return _list_runs(folder, peer, model, "approve", "approved_runs")


def _list_runs(folder: PartyFolder, peer: str, model: str, event: str, setting: str) -> list[str]:
    runs = [part.run for part in find_parts(folder, peer, model)]
    with folder.editing() as config:
        listed = config["peers"][peer].setdefault(setting, [])
        listed.extend([run for run in runs if run not in listed])
    folder.log(event, peer=peer, runs=runs)
    return runs
