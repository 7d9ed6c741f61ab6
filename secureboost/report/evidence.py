"""Labelled rows, scored by a model and by the active party's own, which a report compares."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from secureboost.active.labels import labels_as_trained
from secureboost.active.models.model import Model
from secureboost.active.models.store import ModelStore
from secureboost.active.observer import Observer
from secureboost.active.scoring.curves import own_curves
from secureboost.active.scoring.prediction import Batch, Prediction, measure
from secureboost.arrays import Bools, Float64s
from secureboost.boosting.curves import is_additive
from secureboost.boosting.forest import Forest
from secureboost.data import Table
from secureboost.errors import InputError
from secureboost.options import PredictionOptions
from secureboost.party.folder import PartyFolder
from secureboost.sealed.explanation import mixes_features, mixes_parties


@dataclass(frozen=True)
class Evidence:
    """`labels` has an entry for each row of the file, NaN where there is no label or no joint score.

    `curves` are a sealed additive model's for the active party's features, which take the peers to open.
    """

    file: str
    mode: str
    trained_on: bool
    labels: Float64s
    joint: Prediction
    alone: Prediction | None
    curves: list[Float64s] | None = None

    @cached_property
    def rows(self) -> Bools:
        return ~np.isnan(self.labels)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return measure(self.joint, self.labels)

    @cached_property
    def metrics_alone(self) -> dict[str, float]:
        return measure(self.alone, self.labels) if self.alone else {}


def gather(batch: Batch, alone: str | None) -> Evidence:
    """Score the table with the peers, and with the model named `alone` or one that suits."""
    folder, model, table = batch.folder, batch.model, batch.table
    # Everything that can fail here does so before a peer learns an id.
    labels_as_trained(table, model.part.label, model.part.class_names)
    own = _score_alone(folder, model, table, alone)
    additive = has_curves(model)
    evidence = _compare(folder, table, batch.mode.name, batch.predict(contributions=additive), own)
    if additive and model.sealed:
        return replace(evidence, curves=own_curves(folder, model, batch.peers)[0])
    return evidence


def evidence_of(folder: PartyFolder, table: Table, joint: Prediction, mode: str) -> Evidence:
    """For a table that the peers have scored already."""
    return _compare(folder, table, mode, joint, _score_alone(folder, joint.model, table, None))


def has_curves(model: Model) -> bool:
    if model.part.options["ensemble"] != "additive":
        return False
    if isinstance(forest := model.forest, Forest):
        return is_additive(forest)
    return not (mixes_parties(forest.trees) or mixes_features(forest.trees, model.lookup))


def _compare(
    folder: PartyFolder, table: Table, mode: str, joint: Prediction, alone: Prediction | None
) -> Evidence:
    part = joint.model.part
    labels = labels_as_trained(table, part.label, part.class_names).values
    labels = np.where(np.isnan(joint.margins[:, 0]), np.nan, labels)
    if np.isnan(labels).all():
        raise InputError(f"{table.name}: no row has both a label and an id that the peers hold.")
    snapshots = [prediction.model.part.snapshot for prediction in (joint, alone) if prediction]
    trained_on = folder.snapshot_id(table.fingerprint()) in snapshots
    return Evidence(Path(table.name).name, mode, trained_on, labels, joint, alone)


def _score_alone(folder: PartyFolder, model: Model, table: Table, name: str | None) -> Prediction | None:
    store = ModelStore(folder)
    alone = store.load(name) if name else _newest_alone(store, model)
    if alone is None:
        return None
    if not _is_alone_for(model, alone):
        raise InputError(
            f"{alone} cannot stand for this party alone: train it with no --peer, on the label of {model}."
        )
    return Batch(folder, alone, table, [], PredictionOptions(), Observer()).predict()


def _newest_alone(store: ModelStore, model: Model) -> Model | None:
    """Only a model of the same training table is taken unasked, since any other would compare data too."""
    suited = [
        other
        for other in (store.all() if model.part.peers else [])
        if _is_alone_for(model, other) and other.part.snapshot == model.part.snapshot
    ]
    return max(suited, key=lambda other: (other.part.created, other.version), default=None)


def _is_alone_for(model: Model, other: Model) -> bool:
    one, two = model.part, other.part
    return not two.peers and (one.label, one.class_names) == (two.label, two.class_names)
