"""Batch prediction: align, route every row through every tree, and write or measure the result."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from secureboost.active.connection import PeerData, RetryPolicy, connect
from secureboost.active.examples import complete_numbers
from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.binning import stability_index
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import chosen_classes, evaluate
from secureboost.boosting.predictor import explain, predict_margins
from secureboost.columns import TextColumn
from secureboost.data import Table, write_table
from secureboost.errors import InputError, RefusedError
from secureboost.options import PredictionOptions, check_prediction_options
from secureboost.party.folder import PartyFolder
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.messages import for_each
from secureboost.protocol.modes import mode_named
from secureboost.protocol.routing import PeerRouter
from secureboost.protocol.scoring import ask_drift
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass(frozen=True)
class Prediction:
    """Arrays have an entry for each row of the table, with NaN where a peer lacks the id.

    margins: (rows, outputs). contributions: (rows, outputs, features + 1), the bias last.
    drift: each feature's population stability index.
    """

    model: Model
    margins: Float64s
    contributions: Float64s | None
    drift: list[float] | None
    align_seconds: float
    predict_seconds: float
    bytes_on_wire: int

    @property
    def values(self) -> Float64s:
        return self.model.forest.transform(self.margins)

    @property
    def scored_rows(self) -> Int64s:
        return np.flatnonzero(~np.isnan(self.margins[:, 0]))


def peers_of(model: Model, given: Sequence[PeerData]) -> list[PeerData]:
    """The model's peers in its order. One that is not given is asked for the data set that it trained on."""
    datasets = {peer.name: peer.dataset for peer in model.part.peers}
    for peer in given:
        if peer.name not in datasets:
            raise InputError(
                f"{peer.name} has no part of {model} (its peers: {', '.join(datasets) or 'none'})."
            )
        datasets[peer.name] = peer.dataset
    return [PeerData(name, dataset) for name, dataset in datasets.items()]


@dataclass(frozen=True)
class Batch:
    """A table to be scored by a model, with all that it takes to ask the peers."""

    folder: PartyFolder
    model: Model
    table: Table
    peers: Sequence[PeerData]
    options: PredictionOptions
    observer: Observer
    base_margin: Float64s | None = None

    def predict(self, *, contributions: bool = False, drift: bool = False) -> Prediction:
        model, table = self.model, self.table
        check_prediction_options(self.options)
        batch = replace(
            self, peers=peers_of(model, self.peers), base_margin=_base_margin(model, table, self.base_margin)
        )
        # A fault in the file should show before any id is revealed.
        bin_rows(table, np.empty(0, np.int64), model.lookup)
        retries = RetryPolicy(self.options.retry_seconds, self.observer)
        try:
            prediction = retries.run(lambda: _attempt(batch, retries, contributions, drift))
        except RefusedError as error:
            raise RefusedError(f"Cannot predict with {model}: {error}") from None
        if unscored := table.rows - len(prediction.scored_rows):
            self.observer.say(
                f"{unscored:,} of {table.rows:,} rows have an empty prediction: a peer lacks their id. "
                "With join set to left they are scored, with that peer's features missing."
            )
        return prediction


def _attempt(batch: Batch, retries: RetryPolicy, contributions: bool, drift: bool) -> Prediction:
    model, table, started = batch.model, batch.table, time.perf_counter()
    forest, mode = model.forest, mode_named(batch.options.mode)
    join = batch.options.join or str(model.part.options["join"])
    with connect(batch.folder, batch.peers) as connection:
        links, requests = connection.links, connection.align_requests(table.rows, join)
        connection.propose(
            [wire.Predict(align=each, run=model.part.run, mode=mode.name) for each in requests], table
        )
        retries.note_contact()
        facts = {"task": "predict", "model": str(model), "run": model.part.run, "mode": mode.name}
        alignment = connection.align(
            table, np.arange(table.rows), join, int(join == "inner"), batch.observer, **facts
        )
        aligned, rows = time.perf_counter(), alignment.rows
        local = LocalFeatures(0, model.lookup, bin_rows(table, rows, model.lookup), threads=1)
        routers = for_each(
            links,
            lambda peer: PeerRouter(
                links[peer], mode, alignment.present[peer], forest.missing_left(peer + 1)
            ),
        )
        base = None if batch.base_margin is None else batch.base_margin[rows]
        if contributions:
            margins, credits = explain(forest, [local, *routers], len(rows), base)
        else:
            margins, credits = predict_margins(forest, [local, *routers], len(rows), base), None
        indexes = _drift(model, local, links) if drift else None
    return Prediction(
        model,
        _by_table_row(margins, rows, table),
        None if credits is None else _by_table_row(credits, rows, table),
        indexes,
        aligned - started,
        time.perf_counter() - aligned,
        connection.bytes_on_wire,
    )


def _base_margin(model: Model, table: Table, given: Float64s | None) -> Float64s | None:
    columns = model.part.base_margin_columns
    if given is None and columns:
        return complete_numbers(table, columns, np.ones(table.rows, np.bool_))
    if given is None and columns is not None:
        raise InputError(f"{model} was trained from a base_margin, so it needs one to predict.")
    if given is not None and (
        given.size != table.rows * model.forest.outputs or not np.isfinite(given).all()
    ):
        raise InputError(f"base_margin needs {model.forest.outputs} finite number(s) for every row.")
    return None if given is None else given.reshape(table.rows, -1)


def _drift(model: Model, local: LocalFeatures, links: Sequence[Link]) -> list[float]:
    theirs = for_each(links, lambda peer: ask_drift(links[peer], len(model.part.peers[peer].aliases)))
    return [*map(stability_index, model.lookup.features, local.binned), *chain(*theirs)]


def _by_table_row(values: Float64s, rows: Int64s, table: Table) -> Float64s:
    spread = np.full((table.rows, *values.shape[1:]), np.nan)
    spread[rows] = values
    return spread


def prediction_columns(values: Float64s, classes: Sequence[str]) -> dict[str, Float64s | TextColumn]:
    if values.shape[1] == 1:
        return {"prediction": values[:, 0]}
    codes = np.where(np.isnan(values[:, 0]), -1, chosen_classes(values)).astype(np.int32)
    probabilities = {f"probability_{name}": column for name, column in zip(classes, values.T, strict=True)}
    return {"prediction": TextColumn(codes, tuple(classes)), **probabilities}


def write_predictions(path: Path, table: Table, prediction: Prediction) -> None:
    write_rows(path, table, prediction_columns(prediction.values, prediction.model.part.class_names))


def write_rows(path: Path, table: Table, columns: Mapping[str, Any]) -> None:
    """Results for each row of the table, after its id."""
    ids = table.written_ids()
    for name in ids.keys() & columns.keys():
        raise InputError(f"The id column cannot be named {name!r}, as a column of the results is. Rename it.")
    write_table(path, {**ids, **columns})


def measure(prediction: Prediction, labels: Float64s, weights: Float64s | None = None) -> dict[str, float]:
    """Over the rows that have both a label and a prediction."""
    model, values = prediction.model, prediction.values
    rows = ~np.isnan(labels + values[:, 0])
    power = float(str(model.part.options["tweedie_variance_power"]))
    weights = None if weights is None else weights[rows]
    return evaluate(model.forest.objective, model.forest.classes, labels[rows], values[rows], weights, power)
