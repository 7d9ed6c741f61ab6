"""A party's folder, and the peers that an active party works with."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from secureboost.active.connection import PeerData, align, parse_peers
from secureboost.active.examples import examples_of
from secureboost.active.models.export import export
from secureboost.active.models.lease import sweep
from secureboost.active.models.model import Model
from secureboost.active.models.store import Listed, ModelStore, delete, list_models, make_current
from secureboost.active.scoring.curves import hand_curves
from secureboost.active.training import screening
from secureboost.active.training.cross_validation import CrossValidation, cross_validate
from secureboost.active.training.job import make_job
from secureboost.api import pickles
from secureboost.api.inputs import WarningObserver, as_table
from secureboost.arrays import Bools
from secureboost.errors import InputError
from secureboost.options import ExampleOptions, ScoreScale, ScreenOptions, TrainingOptions
from secureboost.party.folder import PartyFolder
from secureboost.party.trust import target
from secureboost.passive import holdings
from secureboost.protocol.handover import CurvePoint

AnyPath = str | PathLike[str]
# Every pickle that holds a federation or an estimator imports this module first.
pickles.admit_version_1()


@dataclass(frozen=True)
class Federation:
    """Names only: each task opens connections of its own, so a federation can be copied and pickled.

    `data` is a pandas, Polars or Arrow frame, or the path of a file.
    """

    path: Path
    peers: tuple[PeerData, ...]
    id_columns: tuple[str, ...]

    @property
    def folder(self) -> PartyFolder:
        if not self.path.exists():
            raise InputError(
                f"The party's folder {self.path} is gone. A simulated federation and its models work only "
                "inside the `with simulate(...)` block."
            )
        return PartyFolder(self.path)

    @property
    def party(self) -> "Party":
        return Party.open(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sweep()

    def sweep(self) -> None:
        """Delete, on all parties, the unsaved models of estimators that no longer exist."""
        sweep(self.folder, [peer.name for peer in self.peers])

    def columns(self) -> list[screening.Offered]:
        return screening.offered_columns(self.folder, self.peers)

    def common(self, data: Any) -> Bools:
        """For each row, whether every peer has its id."""
        table = as_table(data, self.id_columns, "the frame")
        return np.isin(np.arange(table.rows), align(self.folder, table, self.peers, WarningObserver())[0])

    def screen(self, data: Any, label: str, **options: Any) -> screening.Screening:
        """Takes the options of `secureboost screen`."""
        chosen = screening.screening_options(ScreenOptions(**options))
        examples = examples_of(as_table(data, self.id_columns, "the frame"), label, ExampleOptions(), chosen)
        return screening.screen(self.folder, examples, self.peers, chosen, WarningObserver())

    def cross_validate(
        self, data: Any, label: str, folds: int = 5, *, predictions: bool = False, **options: Any
    ) -> CrossValidation:
        """Takes the options of `secureboost cv`. In the sealed mode, `predictions` does what `--out` does."""
        parts = {each.name: options.pop(each.name) for each in fields(ExampleOptions) if each.name in options}
        chosen, table = TrainingOptions(**options), as_table(data, self.id_columns, "the frame")
        examples = examples_of(table, label, ExampleOptions(**parts), chosen)
        job = make_job(self.folder, examples, self.peers, "cv", chosen, WarningObserver())
        return cross_validate(job, folds, predictions=predictions)


@dataclass(frozen=True)
class Party:
    """A `model` is `NAME` for the current version, or `NAME@3`."""

    path: Path
    name: str

    @classmethod
    def open(cls, path: AnyPath) -> Self:
        """A folder made by `secureboost init`."""
        folder = PartyFolder.open(Path(path).absolute())
        return cls(folder.path, folder.config.name)

    @property
    def folder(self) -> PartyFolder:
        return PartyFolder(self.path)

    def connect(self, *peers: str, id: str | Sequence[str]) -> Federation:
        """Each peer is `NAME:DATASET`. `id` names the id column, or columns, of this party's frames."""
        federation = Federation(self.path, tuple(parse_peers(peers)), id_columns_of(id))
        for peer in federation.peers:
            target(federation.folder, peer.name)
        return federation

    def models(self) -> list[Listed]:
        return list_models(self.folder)

    def make_current(self, model: str) -> None:
        make_current(self.folder, model)

    def delete(self, model: str, *, here_only: bool = False) -> None:
        """On all parties. `NAME@all` is every version."""
        delete(self.folder, model, here_only=here_only)

    def export(self, model: str, shares: Sequence[AnyPath], out: AnyPath) -> None:
        """Write XGBoost's model file, from the file that each peer has handed over."""
        export(self._load(model), list(map(Path, shares)), Path(out))

    def hand_curves(self, model: str, peer: str, out: AnyPath, **scale: float) -> None:
        """Write the file from which a peer reads an additive model's curves for its own features."""
        hand_curves(self.folder, self._load(model), peer, ScoreScale(**scale), Path(out))

    def shares(self) -> list[holdings.ListedPart]:
        """What this party holds of its peers' models."""
        return holdings.holdings(self.folder)

    def hand_over(self, model: str, peer: str, out: AnyPath) -> None:
        """Write this party's part of a peer's model, given by name or by run."""
        holdings.hand_over(self.folder, peer, model, Path(out))

    def approve(self, model: str, peer: str) -> None:
        """Let a peer's model, given by name or by run, score although the policy holds it back."""
        holdings.approve(self.folder, peer, model)

    def read_curves(self, file: AnyPath) -> list[CurvePoint]:
        return holdings.handed_curves(self.folder, Path(file))

    def _load(self, model: str) -> Model:
        return ModelStore(self.folder).load(model)


def id_columns_of(id: str | Sequence[str]) -> tuple[str, ...]:
    return (id,) if isinstance(id, str) else tuple(id)
