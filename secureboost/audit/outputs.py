"""The attacks that an unmodified active party can make through a sealed model's scores alone.

They run on the clear grower, which gives the sealed mode's model, and each score is charged to a real ledger.
The attacker knows the passive columns of some rows, and from those learns what the scores say of the others.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from secureboost.arrays import Float64s, Int64s, UInt16s
from secureboost.boosting.binning import FeatureBins, apply_bins, fit_bins
from secureboost.boosting.booster import boost, start
from secureboost.boosting.forest import Forest
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.options import BoostingOptions
from secureboost.boosting.predictor import predict_margins
from secureboost.boosting.targets import Targets
from secureboost.party.config import Grant
from secureboost.passive.bounds import BoundError, Bounds, ScoringModel
from secureboost.passive.ledger import Ledger
from secureboost.passive.narrow import FEW_TREES, few_columns

KNOWN_ROWS = 500
# All rows are treated alike, so a sample of them is guessed.
_GUESSED_ROWS = 1500
# Without the bounds, an attack stops at this many scores for each person.
_UNBOUNDED_SCORES = 300
_DEEP = 6


class Attack(NamedTuple):
    """Fractions of the passive bins. `adapted` is the attack made just wide enough never to be held."""

    name: str
    bounded: float
    adapted: float
    unbounded: float


class OutputFindings(NamedTuple):
    ordinary: float
    attacks: list[Attack]


class _Asked(NamedTuple):
    model: ScoringModel
    scores: Float64s


def attack_outputs(
    own: Float64s, passive: Float64s, labels: Float64s, seed: int = 0, **terms: Any
) -> OutputFindings:
    """`own` and `passive` are (rows, columns). `terms` change those of a default grant."""
    order = np.random.default_rng(seed).permutation(len(labels))
    world = _World(
        _Side.of(0, own[order]), _Side.of(1, passive[order]), labels[order].astype(np.float64), seed
    )
    grant = Grant(columns=[feature.name for feature in world.passive.features], **terms)
    usual = world.train(world.own.all, world.passive.all)
    ordinary = world.recovered([usual.asked().scores])
    deep = world.train([], world.passive.all, n_estimators=_UNBOUNDED_SCORES, max_depth=_DEEP)
    mixed = world.train(world.own.all, world.passive.all, n_estimators=100, max_depth=_DEEP)

    def recovered(asked: Iterable[_Asked], *, steps: bool = False) -> float:
        scores = [each.scores for each in asked]
        return max(
            ordinary,
            world.recovered(list(np.diff(scores, axis=0, prepend=0)) if steps and scores else scores),
        )

    def attack(
        name: str, plain: Callable[[], Iterator[_Asked]], wide: Iterator[_Asked] | None, steps: bool
    ) -> Attack:
        bounded = recovered(_allowed(plain(), grant), steps=steps)
        adapted = recovered(_allowed(wide, grant), steps=steps) if wide else bounded
        return Attack(name, bounded, adapted, recovered(islice(plain(), _UNBOUNDED_SCORES), steps=steps))

    narrow = list(_one_model_a_column(world))
    return OutputFindings(
        ordinary,
        [
            attack("one model a column", narrow.__iter__, _models_of_some_columns(world), steps=False),
            attack("differences of models", lambda: _steps(deep, 1), _steps(deep, FEW_TREES + 1), steps=True),
            attack("varied own features", lambda: _probes(world, mixed), None, steps=True),
        ],
    )


def _allowed(asked: Iterator[_Asked], grant: Grant) -> list[_Asked]:
    """What is answered before the first refusal."""
    answered = []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Ledger(Path(folder))) as ledger,
        suppress(BoundError),
    ):
        for each in islice(asked, _UNBOUNDED_SCORES):
            Bounds(ledger, "attacker", grant).charge(each.model, np.arange(len(each.scores), dtype=np.uint64))
            answered.append(each)
    return answered


def _one_model_a_column(world: "_World") -> Iterator[_Asked]:
    """The column that is hardest to guess comes first, since the first narrow model passes."""
    for column in np.argsort([max(feature.counts) for feature in world.passive.features]):
        yield world.train([], [column]).asked()


def _models_of_some_columns(world: "_World") -> Iterator[_Asked]:
    columns, random = world.passive.all, np.random.default_rng(world.seed)
    for number in count():
        chosen = sorted(random.permutation(columns)[: few_columns(len(columns)) + 1])
        yield world.train([], chosen, random_state=number, subsample=0.8).asked()


def _steps(model: "_Trained", trees: int) -> Iterator[_Asked]:
    for rounds in range(trees, model.forest.rounds + 1, trees):
        yield model.asked(rounds)


def _probes(world: "_World", model: "_Trained") -> Iterator[_Asked]:
    """Everybody is given the same own features, of which one changes from each score to the next."""
    random, own, name = np.random.default_rng(world.seed), world.own.binned, model.asked().model
    probe = own[:, :1].copy()
    while len(own):
        column = random.integers(len(own))
        probe[column] = random.choice(own[column])
        yield _Asked(name, model.scores(model.forest, np.repeat(probe, world.scored, axis=1)))


class _Side(NamedTuple):
    party: int
    features: list[FeatureBins]
    binned: UInt16s

    @classmethod
    def of(cls, party: int, values: Float64s) -> "_Side":
        columns = list(np.ascontiguousarray(values.T, np.float32))
        features = fit_bins(
            [f"{party}.{at}" for at in range(len(columns))], columns, BoostingOptions().max_bin
        )
        return cls(party, features, apply_bins(features, columns, len(values)))

    @property
    def all(self) -> list[int]:
        return list(range(len(self.features)))

    def local(self, columns: Sequence[int]) -> LocalFeatures:
        lookup = LookupTable([self.features[column] for column in columns])
        return LocalFeatures(self.party, lookup, self.binned[list(columns)], threads=1)


@dataclass(frozen=True)
class _Trained:
    name: str
    forest: Forest
    own: LocalFeatures
    passive: LocalFeatures
    rows: int

    def asked(self, rounds: int | None = None) -> _Asked:
        forest, lookup = self.forest.truncated(rounds or self.forest.rounds), self.passive.table.to_stored()
        del lookup.records[forest.record_counts(2)[1] :]
        model = ScoringModel(f"{self.name}:{forest.rounds}", lookup)
        return _Asked(model, self.scores(forest, self.own.binned[:, : self.rows]))

    def scores(self, forest: Forest, own: UInt16s) -> Float64s:
        theirs = LocalFeatures(1, self.passive.table, self.passive.binned[:, : self.rows], threads=1)
        return predict_margins(forest, [LocalFeatures(0, self.own.table, own, threads=1), theirs], self.rows)[
            :, 0
        ]


class _World:
    def __init__(self, own: _Side, passive: _Side, labels: Float64s, seed: int) -> None:
        self.own, self.passive, self.labels, self.seed = own, passive, labels, seed
        self._known, self._names = min(KNOWN_ROWS, len(labels) // 2), map(str, count())
        self.scored = min(len(labels), self._known + _GUESSED_ROWS)

    def train(self, own: Sequence[int], passive: Sequence[int], **chosen: Any) -> _Trained:
        classes = 2 if set(np.unique(self.labels)) == {0, 1} else 0
        options = BoostingOptions(objective="binary:logistic" if classes else "reg:squarederror", **chosen)
        sides = [self.own.local(own), self.passive.local(passive)]
        targets = Targets(self.labels, None, np.ones(len(self.labels), np.bool_))
        last = first = start(options, classes, [each for side in sides for each in side.features], targets)
        for last in boost(options, targets, sides, sides, first, options.rounds):  # noqa: B007
            pass
        return _Trained(next(self._names), last.forest, sides[0], sides[1], self.scored)

    def recovered(self, outputs: list[Float64s]) -> float:
        """The better of a forest's guesses, and of those that also heed which rows have equal outputs."""
        known, scored = self._known, self.scored
        view = np.column_stack([*self.own.binned[:, :scored], self.labels[:scored], *outputs])
        groups = [np.unique(output.round(9), return_inverse=True)[1] for output in outputs]
        hits = np.zeros(2)
        for feature, bins in zip(self.passive.features, self.passive.binned[:, :scored], strict=True):
            forest = ExtraTreesClassifier(
                20, max_features=0.5 if len(outputs) < 100 else 0.2, random_state=self.seed
            )
            forest.fit(view[:known], bins[:known])
            odds = np.log(forest.predict_proba(view[known:]) @ np.eye(feature.bins)[forest.classes_] + 0.01)
            narrowed = odds + sum(_outside_penalty(group, bins[:known], feature.bins) for group in groups)
            hits += [np.mean(each.argmax(axis=1) == bins[known:]) for each in (odds, narrowed)]
        return float(hits.max() / len(self.passive.features))


def _outside_penalty(group: Int64s, known_bins: UInt16s, bins: int) -> Float64s:
    """Rows of one output mostly lie in one leaf, and so in one range of bins.

    For each row to guess and each bin beyond the range of its group's known rows: the logarithm of the chance
    that they would all have missed that side by luck.
    """
    known = len(known_bins)
    seen = np.bincount(group[:known] * bins + known_bins, minlength=(group.max() + 1) * bins).reshape(
        -1, bins
    )
    rows, mass = seen.sum(axis=1, keepdims=True), (seen.sum(axis=0) + 0.5) / (known + bins)
    below, above = seen.cumsum(axis=1) == 0, seen.cumsum(axis=1) - seen == rows
    penalty = sum(side * rows * np.log1p(-(side @ mass))[:, None] for side in (below, above))
    # Luck in many groups must not add up to evidence.
    return np.asarray(np.minimum(penalty + 3, 0)[group[known:]])
