"""Merging every party's part of a model into one XGBoost file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from secureboost.active.models.model import Model
from secureboost.boosting.export import to_xgboost
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import InputError
from secureboost.party.outputs import EXPORT, check_output
from secureboost.protocol.handover import HandedPart
from secureboost.sealed.forest import SealedForest
from secureboost.sealed.unsealing import unsealed
from secureboost.storage import read_record, write_output


def export(model: Model, parts: Sequence[Path], out: Path) -> None:
    """A feature keeps its column's name; a peer's is `PEER.COLUMN` if another party has that name too."""
    check_output(out, EXPORT, *parts)
    forest, handed = model.forest, _handed_parts(model, parts)
    tables = [model.lookup, *(LookupTable.from_stored(part.lookup) for part in handed)]
    if isinstance(forest, SealedForest):
        forest = unsealed(forest, [part.trees or () for part in handed], tables)
    prefixes = ["", *(f"{peer.name}." for peer in model.part.peers)]
    owners = Counter(feature.name for table in tables for feature in table.features)
    names = [
        prefix * (owners[feature.name] > 1) + feature.name
        for prefix, table in zip(prefixes, tables, strict=True)
        for feature in table.features
    ]
    merged = to_xgboost(forest, tables, names)
    merged["learner"]["attributes"]["classes"] = json.dumps(model.part.class_names)
    write_output(out, json.dumps(merged).encode())


def _handed_parts(model: Model, files: Sequence[Path]) -> list[HandedPart]:
    run, parts = model.part.run, {}
    for file in files:
        handed = read_record(file, HandedPart)
        if handed.run != run:
            raise InputError(f"{file} comes from another training run than {model}, whose run is {run}.")
        parts[handed.snapshot] = handed
    if lacking := [peer.name for peer in model.part.peers if peer.snapshot not in parts]:
        raise InputError(
            f"{model} needs the part of {' and '.join(lacking)} too. Its operator runs "
            f"`secureboost handover DIR {run} --with PEER --out FILE` and sends you the file."
        )
    return [parts[peer.snapshot] for peer in model.part.peers]
