"""What the user asked to train, checked as far as it can be before a run is proposed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from secureboost import limits
from secureboost.active.connection import PeerData
from secureboost.active.examples import Examples
from secureboost.active.models.model import Model
from secureboost.active.observer import Observer
from secureboost.active.training.mode_choice import NEEDS_MARGINS, choose_mode, interrupted_mode
from secureboost.boosting.objectives import make_objective, output_count
from secureboost.boosting.options import OBJECTIVES
from secureboost.compute.engines import check_ready
from secureboost.errors import InputError
from secureboost.options import TrainingOptions, check_choice, check_training_options
from secureboost.party.config import checked_name
from secureboost.party.folder import PartyFolder
from secureboost.protocol.modes import Mode, mode_named


@dataclass(frozen=True)
class Job:
    """What the user asked for. `options` are checked, and name their objective, mode and cipher."""

    folder: PartyFolder
    examples: Examples
    peers: Sequence[PeerData]
    name: str
    options: TrainingOptions
    observer: Observer
    base: Model | None = None

    @property
    def mode(self) -> Mode:
        return mode_named(self.options.mode)

    @property
    def sealed(self) -> bool:
        """Without a peer there is nobody to hide anything from."""
        return self.mode.sealed and bool(self.peers)

    @property
    def outputs(self) -> int:
        return output_count(len(self.examples.labels.class_names))

    @property
    def first_round(self) -> int:
        return self.base.forest.rounds if self.base else 0

    @property
    def last_round(self) -> int:
        return self.first_round + self.options.rounds

    def summed_rounds(self, done: int) -> int:
        """How many of the remaining rounds involve the peers."""
        return max(0, self.last_round - max(done, self.options.local_trees or 0))


def make_job(
    folder: PartyFolder,
    examples: Examples,
    peers: Sequence[PeerData],
    name: str,
    options: TrainingOptions,
    observer: Observer,
    base: Model | None = None,
    *,
    resume: bool = False,
) -> Job:
    """Check all that can be checked here, and fill in what follows from the data and the peers' grants."""
    check_training_options(options)
    checked_name(name, "model")
    check_ready(options.engine_name, options.cluster_of(folder.config.name))
    labels = examples.labels
    if options.objective is None:
        options = replace(options, objective=_objective_of(base) if base else labels.default_objective)
        observer.objective_chosen(str(options.objective), "model" if base else "label")
    labelled = examples.labelled_rows
    make_objective(options, len(labels.class_names)).check_labels(labels.values[labelled])
    if len(labelled) < examples.table.rows:
        observer.say(f"{examples.table.rows - len(labelled):,} rows have no label and are left out.")
    if base:
        _check_continuable(base, examples, peers)
        base.check_join(options.join)
    mode = mode_named(
        options.mode
        or (resume and interrupted_mode(folder, name))
        or (base and base.part.options["mode"])
        or choose_mode(folder, peers, callable(options.objective), observer)
    )
    if peers and base and base.sealed != mode.sealed:
        raise InputError(f"{base} can be continued only in its own mode, {base.part.options['mode']}.")
    if peers and mode.sealed and callable(options.objective):
        raise InputError(f"{NEEDS_MARGINS} Choose a built-in objective, or the mode blind.")
    local_trees = mode.local_trees if options.local_trees is None else options.local_trees
    options = _with_cipher(replace(options, mode=mode.name, local_trees=local_trees), mode, observer)
    return Job(folder, examples, peers, name, options, observer, base)


def _with_cipher(options: TrainingOptions, mode: Mode, observer: Observer) -> TrainingOptions:
    cipher, ciphers = options.cipher, mode.ciphers
    if (
        cipher is None
        and ciphers[0] != "paillier"
        and (options.engine or options.key_bits or options.scheduler)
    ):
        observer.say("The cipher is paillier, since --engine, --key-bits and --scheduler belong to it.")
        cipher = "paillier"
    check_choice(f"In the mode {options.mode}, cipher", cipher := cipher or ciphers[0], ciphers)
    key_bits = options.key_bits or min(limits.KEY_SIZES)
    return replace(options, cipher=cipher, key_bits=key_bits if cipher == "paillier" else None)


def _objective_of(base: Model) -> str:
    objective = str(base.part.options["objective"])
    if objective not in OBJECTIVES:
        raise InputError(f"{base} was trained with your own objective function; give it again to continue.")
    return objective


def _check_continuable(base: Model, examples: Examples, peers: Sequence[PeerData]) -> None:
    names = [peer.name for peer in base.part.peers]
    if [peer.name for peer in peers] != names:
        raise InputError(
            f"{base} can be continued only with its own peers, in order: {', '.join(names) or 'none'}."
        )
    if examples.labels.class_names != base.part.class_names:
        raise InputError(f"{base} can be continued only with its own classes.")
    if (examples.base_margin is None) != (base.part.base_margin_columns is None):
        raise InputError(f"{base} can be continued only as it began, with a base margin or without.")
