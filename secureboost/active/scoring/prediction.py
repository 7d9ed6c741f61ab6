"""Batch prediction: align, route every row through every tree, and write or measure the result."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from secureboost import limits
from secureboost.active.connection import Connection, PeerData, RetryPolicy, connect
from secureboost.active.examples import complete_numbers
from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.active.scoring.checks import column_faults, match_faults, refuse_unless_accepted
from secureboost.active.scoring.sealed_scores import Scored, SealedScores, Wanted
from secureboost.active.scoring.wording import Wording
from secureboost.arrays import Bools, Float64s, Int64s, UInt16s
from secureboost.boosting.baseline import Rate
from secureboost.boosting.binning import stability_index
from secureboost.boosting.forest import Forest
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import chosen_classes, evaluate
from secureboost.boosting.predictor import explain, predict_margins
from secureboost.columns import TextColumn
from secureboost.compute.threads import Result
from secureboost.data import Table, write_table
from secureboost.errors import InputError, RefusedError
from secureboost.options import PredictionOptions, check_prediction_options
from secureboost.party.folder import PartyFolder
from secureboost.protocol.alignment import Alignment
from secureboost.protocol.binned_rows import bin_rows
from secureboost.protocol.messages import for_each
from secureboost.protocol.modes import Mode, mode_named
from secureboost.protocol.routing import PeerRouter
from secureboost.protocol.scoring import age_seconds, ask_drift
from secureboost.protocol.sealed import seal, shuffled_rows
from secureboost.sealed.forest import SealedForest
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link


@dataclass(frozen=True)
class Prediction:
    """Arrays have an entry for each row of the table, with NaN where a peer lacks the id.

    margins: (rows, outputs). contributions: (rows, outputs, features + 1), the bias last.
    drift: each feature's population stability index, or NaN if its owner holds too few of the rows.
    held: under a left join, whether each peer holds the row; otherwise empty.
    table_ages: the seconds since each peer's table was written.
    reasons: for a sealed model that opens no contributions, (rows, count) in `wording.reasons`, or -1.
    """

    model: Model
    margins: Float64s
    contributions: Float64s | None
    held: dict[str, Bools]
    table_ages: dict[str, int]
    drift: list[float] | None = None
    align_seconds: float = 0
    predict_seconds: float = 0
    bytes_on_wire: int = 0
    wording: Wording | None = None
    reasons: Int64s | None = None

    @property
    def values(self) -> Float64s:
        return self.model.forest.transform(self.margins)

    @property
    def scored_rows(self) -> Int64s:
        return np.flatnonzero(~np.isnan(self.margins[:, 0]))

    @property
    def matched(self) -> dict[str, int]:
        """The rows that each peer holds. An inner join finds only those that all of them hold."""
        return {
            peer.name: int(self.held[peer.name].sum()) if self.held else len(self.scored_rows)
            for peer in self.model.part.peers
        }

    @property
    def peer_notes(self) -> list[str]:
        return [
            f"The table of {peer} is {_duration(self.table_ages[peer])} old, and {rows:,} of the "
            f"{len(self.margins):,} ids matched."
            for peer, rows in self.matched.items()
        ]

    @property
    def matched_columns(self) -> dict[str, Int64s]:
        return {f"matched_{peer}": rows.astype(np.int64) for peer, rows in self.held.items()}


def _duration(seconds: int) -> str:
    for unit, length in ("days", 86_400), ("hours", 3_600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:,} {unit}"
    return "less than 2 minutes"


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

    @property
    def mode(self) -> Mode:
        """The mode that trained a model is no reason to show peers the paths of new rows."""
        model = self.model
        mode = mode_named(self.options.mode or ("sealed" if model.sealed else "blind"))
        if mode.sealed != model.sealed and model.part.peers:
            raise InputError(
                f"{model} was trained in the mode {model.part.options['mode']}, so it cannot predict in the "
                f"mode {mode.name}. Leave --mode out."
            )
        return mode

    def predict(
        self, *, contributions: bool = False, drift: bool = False, reasons: int = 0, code: int | None = None
    ) -> Prediction:
        """If a grant withholds a sealed model's contributions, so many `reasons` for class `code` come."""
        wanted = Wanted(contributions, reasons, code)
        model, table = self.model, self.table
        prediction = self.run(lambda batch, retries: _attempt(batch, retries, wanted, drift))
        if unscored := table.rows - len(prediction.scored_rows):
            remedy = "train a model with a left join, on rows of which it lacks some"
            remedy = remedy if model.needed_peers else "set join to left"
            self.observer.say(
                f"{unscored:,} of {table.rows:,} rows have an empty prediction: a peer lacks their id. "
                f"To score such rows, {remedy}."
            )
        return prediction

    def run(self, attempt: Callable[["Batch", RetryPolicy], Result]) -> Result:
        """Check all that can be checked without a peer, then attempt until the connections hold."""
        model, table = self.model, self.table
        check_prediction_options(self.options)
        model.check_join(self.options.join or model.join)
        batch = replace(
            self, peers=peers_of(model, self.peers), base_margin=_base_margin(model, table, self.base_margin)
        )
        # A fault in the file should show before any id is revealed.
        bin_rows(table, np.empty(0, np.int64), model.lookup)
        retries = RetryPolicy(self.options.retry_seconds, self.observer)
        try:
            return retries.run(lambda: attempt(batch, retries))
        except RefusedError as error:
            raise RefusedError(f"Cannot predict with {model}: {error}") from None


class Aligned(NamedTuple):
    """`local` and `base` are of the aligned rows. `held` is as in a `Prediction`.

    unknown: whether each of the table's rows is lacked by a peer that held every training row.
    """

    connection: Connection
    alignment: Alignment
    local: LocalFeatures
    held: dict[str, Bools]
    base: Float64s | None
    unknown: Bools


@contextmanager
def aligned(batch: Batch, retries: RetryPolicy) -> Iterator[Aligned]:
    """Propose to predict, align, and bin this party's rows."""
    model, table = batch.model, batch.table
    mode = batch.mode
    join = batch.options.join or model.join
    with connect(batch.folder, batch.peers) as connection:
        requests = connection.align_requests(table.rows, join, mode.sealed)
        terms = partial(
            wire.Predict,
            run=model.part.run,
            mode=mode.name,
            accept_broken_input=batch.options.accept_broken_input,
        )
        connection.propose([terms(align=each) for each in requests], table)
        retries.note_contact()
        facts = {"task": "predict", "model": str(model), "run": model.part.run, "mode": mode.name}
        alignment = connection.align(
            table, np.arange(table.rows), join, int(join == "inner"), batch.observer, **facts
        )
        rows = alignment.rows
        local = LocalFeatures(0, model.lookup, bin_rows(table, rows, model.lookup), threads=1)
        held = _held(batch, alignment)
        _check_baseline(batch, local.binned, held)
        base = None if batch.base_margin is None else batch.base_margin[rows]
        unknown = np.zeros(table.rows, np.bool_)
        for peer in () if batch.options.accept_broken_input else held.keys() & model.needed_peers:
            unknown |= ~held[peer]
        yield Aligned(connection, alignment, local, held, base, unknown)


def _attempt(batch: Batch, retries: RetryPolicy, wanted: Wanted, drift: bool) -> Prediction:
    model, mode, started = batch.model, batch.mode, time.perf_counter()
    with aligned(batch, retries) as (connection, alignment, local, held, base, unknown):
        links, rows, begun = connection.links, alignment.rows, time.perf_counter()
        fetch_wording = partial(Wording.fetch, model, links) if wanted.contributions else lambda: None
        if isinstance(model.forest, SealedForest):
            wording = fetch_wording()
            margins, credits, reasons = _sealed_scores(batch, local, links, alignment, base, wanted, wording)
        else:
            margins, credits, reasons = _routed_scores(
                model.forest, mode, local, links, alignment, base, wanted.contributions
            )
            wording = fetch_wording()
        indexes = _drift(model, local, links, alignment) if drift else None
    by_table_row = partial(_by_table_row, rows=rows, unknown=unknown)
    return Prediction(
        model,
        by_table_row(margins),
        None if credits is None else by_table_row(credits),
        held,
        {
            link.name: age_seconds(told.table_time)
            for link, told in zip(links, connection.accepted, strict=True)
        },
        indexes,
        begun - started,
        time.perf_counter() - begun,
        connection.bytes_on_wire,
        wording,
        None if reasons is None else np.nan_to_num(by_table_row(reasons), nan=-1).astype(int),
    )


def _routed_scores(
    forest: Forest,
    mode: Mode,
    local: LocalFeatures,
    links: Sequence[Link],
    alignment: Alignment,
    base: Float64s | None,
    contributions: bool,
) -> Scored:
    peers = for_each(
        links,
        lambda peer: PeerRouter(links[peer], mode, alignment.present[peer], forest.missing_left(peer + 1)),
    )
    if contributions:
        return Scored(*explain(forest, [local, *peers], len(alignment.rows), base))
    return Scored(predict_margins(forest, [local, *peers], len(alignment.rows), base))


def _sealed_scores(
    batch: Batch,
    local: LocalFeatures,
    links: Sequence[Link],
    alignment: Alignment,
    base: Float64s | None,
    wanted: Wanted,
    wording: Wording | None,
) -> Scored:
    order = shuffled_rows(alignment)
    mpc = seal(links, alignment, order)
    mpc.observers.append(batch.observer.opened)
    scores = SealedScores(batch.model, links, mpc)
    if wording and (wanted.reasons or not wording.withholding):
        scores.arrange(wording, batch.options.join or batch.model.join)
    held = [np.isin(order, order if rows is None else rows) for rows in (None, *alignment.present)]
    margins, credits, reasons = scores.score(
        local.binned[:, order], None if base is None else base[order], np.array(held).T, wanted
    )
    back = np.argsort(order)
    return Scored(
        margins[back], None if credits is None else credits[back], None if reasons is None else reasons[back]
    )


def _held(batch: Batch, alignment: Alignment) -> dict[str, Bools]:
    return {
        peer.name: np.isin(np.arange(batch.table.rows), alignment.rows[present])
        for peer, present in zip(batch.peers, alignment.present, strict=True)
        if present is not None
    }


def _check_baseline(batch: Batch, binned: UInt16s, held: Mapping[str, Bools]) -> None:
    model, observer = batch.model, batch.observer
    faults = column_faults(model, binned, f"At {batch.folder.config.name}, {batch.table.name}")
    if held:
        faults += match_faults(
            model, {peer: Rate(int(rows.sum()), len(rows)) for peer, rows in held.items()}, observer
        )
    refuse_unless_accepted(model, faults, batch.options.accept_broken_input, observer)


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


def _drift(model: Model, local: LocalFeatures, links: Sequence[Link], alignment: Alignment) -> list[float]:
    def of_peer(peer: int) -> list[float]:
        features = len(model.part.peers[peer].aliases)
        # Under a left join, that so few match is itself the finding.
        if alignment.present[peer] is not None and alignment.rows_at(peer) < limits.MIN_DRIFT_ROWS:
            return [np.nan] * features
        return ask_drift(links[peer], features)

    return [*map(stability_index, model.lookup.features, local.binned), *chain(*for_each(links, of_peer))]


def _by_table_row(values: Float64s | Int64s, rows: Int64s, unknown: Bools) -> Float64s:
    spread = np.full((len(unknown), *values.shape[1:]), np.nan)
    spread[rows] = values
    spread[unknown] = np.nan
    return spread


def prediction_columns(values: Float64s, classes: Sequence[str]) -> dict[str, Float64s | TextColumn]:
    if values.shape[1] == 1:
        return {"prediction": values[:, 0]}
    codes = np.where(np.isnan(values[:, 0]), -1, chosen_classes(values)).astype(np.int32)
    probabilities = {f"probability_{name}": column for name, column in zip(classes, values.T, strict=True)}
    return {"prediction": TextColumn(codes, tuple(classes)), **probabilities}


def write_predictions(path: Path, table: Table, prediction: Prediction, **more: Float64s) -> None:
    columns = prediction_columns(prediction.values, prediction.model.part.class_names)
    write_rows(path, table, {**columns, **more, **prediction.matched_columns})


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
