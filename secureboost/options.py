"""The options of a training run. The command line and the estimators are both generated from them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from secureboost import limits
from secureboost.boosting.options import BoostingOptions, check_options, option
from secureboost.compute.settings import ENGINES, Scheduler, check_scheduler, usable_cores
from secureboost.errors import InputError
from secureboost.protocol.modes import MODES, mode_named

_JOINS = ("inner", "left")
_RETRY_SECONDS, _RETRY_HELP = 120.0, "How long to wait for a peer that drops out before stopping."
BROKEN_INPUT_HELP = "Score even if a column has lost its values, or a peer its ids, since training."


@dataclass(kw_only=True, eq=False, repr=False)
class Compute:
    """How a party does its own arithmetic. No choice here changes the model."""

    engine: str | None = option(None, f"The Paillier engine: {', '.join(ENGINES)}. Default: native.")
    threads: int | None = option(None, "Threads for heavy work. Default: every usable core.")
    scheduler: str | None = option(
        None, "The address of this party's own Dask cluster, whose workers then run the engine."
    )
    scheduler_ca: Path | None = option(None, "For a tls:// scheduler: the certificate of the cluster's CA.")
    scheduler_cert: Path | None = option(None, "For a tls:// scheduler: a client certificate from that CA.")
    scheduler_key: Path | None = option(None, "The private key of --scheduler-cert.")

    @property
    def engine_name(self) -> str:
        return self.engine or "native"

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()

    def cluster_of(self, party: str) -> Scheduler | None:
        if self.scheduler is None:
            return None
        return Scheduler(self.scheduler, party, self.scheduler_ca, self.scheduler_cert, self.scheduler_key)

    def without_cluster(self) -> "Compute":
        """What another party on this machine may copy of these choices."""
        return Compute(engine=self.engine, threads=self.threads)


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingOptions(Compute, BoostingOptions):
    mode: str | None = option(
        None,
        "; ".join(f"{mode.name} {mode.summary}" for mode in MODES.values())
        + ". Default: sealed if every peer allows it, else blind.",
    )
    cipher: str | None = option(
        None,
        "How sums by bin are encrypted: lattice or paillier. Default: lattice in the sealed mode, unless "
        "--engine, --key-bits or --scheduler is given; else paillier.",
    )
    key_bits: int | None = option(None, "The size of a Paillier key: 2048 (default) or 3072.")
    join: str = option("inner", "inner keeps rows that every peer has; left keeps all, with gaps as missing.")
    positive_class: str | None = option(
        None, "The label of the event. Not needed for 0/1, true/false, yes/no."
    )
    features: Sequence[str] | None = option(None, "Use only these: own columns, and peers' as PEER.ALIAS.")
    drop: Sequence[str] | None = option(None, "Leave these out: own columns, and peers' as PEER.ALIAS.")
    validation_fraction: float = option(0.0, "Fraction of the rows held out, and scored each round.")
    retry_seconds: float = option(_RETRY_SECONDS, _RETRY_HELP)


@dataclass(kw_only=True, eq=False, repr=False)
class PredictionOptions:
    mode: str | None = option(
        None, "Default: sealed for a sealed model, else blind. classic shows passive parties each row's path."
    )
    join: str | None = option(None, "inner, or left if it trained so. Default: as in training.")
    accept_broken_input: bool = option(False, BROKEN_INPUT_HELP)
    retry_seconds: float = option(_RETRY_SECONDS, _RETRY_HELP)


@dataclass(kw_only=True, eq=False, repr=False)
class ExampleOptions:
    """The roles of a training file's columns and rows."""

    weight: str | None = option(None, "The column of sample weights.")
    base_margin: Sequence[str] | None = option(
        None, "The column of margins to start from; one for each of three or more classes."
    )
    validation: Path | None = option(None, "A file of further rows, held out and scored each round.")
    time_column: str | None = option(None, "The column of dates or numbers for an out-of-time split.")
    validation_from: str | None = option(None, "Hold out the rows whose time is this or later.")


def _as_in_training(name: str) -> Any:
    (field,) = (field for field in fields(TrainingOptions) if field.name == name)
    return option(field.default, field.metadata["help"])


@dataclass(kw_only=True, eq=False, repr=False)
class ScreenOptions(Compute):
    max_bin: int = option(10, "Most bins for a column's values; missing values get one more.")
    key_bits: int | None = _as_in_training("key_bits")
    join: str = _as_in_training("join")
    positive_class: str | None = _as_in_training("positive_class")
    features: Sequence[str] | None = _as_in_training("features")
    drop: Sequence[str] | None = _as_in_training("drop")


@dataclass(kw_only=True, eq=False, repr=False)
class ScoreScale:
    base_points: float = option(600.0, "Scorecard points at the base odds.")
    base_odds: float = option(50.0, "The odds against the positive class that earn the base points.")
    pdo: float = option(20.0, "Points that double those odds.")


def model_options(options: TrainingOptions) -> dict[str, Any]:
    """The options that a manifest records and a resumed run must repeat, as JSON values."""
    own_choices = {"retry_seconds", *(field.name for field in fields(Compute))}
    values = {
        field.name: getattr(options, field.name)
        for field in fields(TrainingOptions)
        if field.name not in own_choices
    }
    # What JSON lacks is a NumPy number from a parameter search, or an objective function.
    text = json.dumps(values, default=lambda value: value.tolist() if hasattr(value, "tolist") else "custom")
    return dict(json.loads(text))


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def check_compute(compute: Compute) -> None:
    check_choice("engine", compute.engine_name, list(ENGINES))
    check_scheduler(compute.scheduler, compute.scheduler_ca, compute.scheduler_cert, compute.scheduler_key)
    if compute.threads is not None and not 1 <= compute.threads <= limits.MAX_THREADS:
        raise InputError(f"threads must be from 1 to {limits.MAX_THREADS}, not {compute.threads}.")


def check_prediction_options(options: PredictionOptions) -> None:
    if options.mode is not None:
        mode_named(options.mode)
    check_choice("join", options.join or "inner", _JOINS)


def check_training_options(options: TrainingOptions) -> None:
    check_options(options)
    check_compute(options)
    if options.mode is not None:
        mode_named(options.mode)
    if options.key_bits is not None:
        check_choice("key_bits", options.key_bits, limits.KEY_SIZES)
    check_choice("join", options.join, _JOINS)
    if not 0 <= options.validation_fraction < 1:
        raise InputError(
            f"validation_fraction must be at least 0 and below 1, not {options.validation_fraction}."
        )
