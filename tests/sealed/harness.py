"""The sealed program on the clear twin, called as the clear booster's harness is."""

from dataclasses import dataclass, field, replace

import numpy as np

from secureboost.boosting.booster import start
from secureboost.boosting.forest import Forest
from secureboost.boosting.options import BoostingOptions
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import clear_twin
from secureboost.crypto.sums.clear import ClearSums
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.inputs import PrivateInputs, prepare
from secureboost.sealed.plan import find_gaps
from secureboost.sealed.predictor import SealedPredictor
from tests.boosting import harness as clear


def clear_sums(pair, owner, table):
    return ClearSums(pair, table)


@dataclass
class Model:
    """`header` is a forest without trees: the objective, the base margin and the features."""

    inputs: PrivateInputs
    header: Forest
    parties: list
    trees: list = field(default_factory=list)
    history: list = field(default_factory=list)
    openings: list = field(default_factory=list)

    routers = clear.Model.routers
    tables = clear.Model.tables

    @property
    def plan(self):
        return self.inputs.plan

    def twin(self):
        mpc = clear_twin(len(self.parties))
        mpc.observers.append(self.openings.append)
        return mpc

    def grown(self, until_round):
        trees, history = list(self.trees), list(self.history)
        booster = SealedBooster(self.twin(), self.plan, self.parties, clear_sums, trees, self.inputs)
        for number in range(booster.rounds, until_round):
            added, metrics = booster.add_round(number, self.inputs.sample_features(number))
            trees += added
            history.append(metrics)
        return replace(self, trees=trees, history=history)

    def margins(self, table):
        predictor = SealedPredictor(self.twin(), self.trees, self.plan.outputs)
        sums = predictor.predict(self.routers(table), clear.count_rows(clear.columns_of(table)))
        rounds = len(self.trees) // self.plan.outputs
        return self.header.base_margin + sums / (rounds if self.header.averaged else 1)

    def predict(self, table):
        return self.header.transform(self.margins(table)).squeeze()


def prepared(
    table,
    labels,
    classes=0,
    *,
    parties=None,
    weights=None,
    rows=None,
    validation=None,
    margin=None,
    **options,
):
    default = "multi:softprob" if classes > 2 else "binary:logistic" if classes else "reg:squarederror"
    options = BoostingOptions(**{"objective": default, "n_estimators": 8} | options)
    parties = parties or clear.make_parties(table, max_bin=options.max_bin)
    targets = Targets(labels, weights, np.ones(len(labels), bool) if rows is None else rows, validation)
    features = [feature for party in parties for feature in party.features]
    gaps = [gap for party in parties for gap in find_gaps(party)]
    progress = start(options, classes, features, targets, margin)
    inputs = prepare(options, classes, features, gaps, len(parties), targets, progress.margins)
    return Model(inputs, progress.forest, parties)


def train(*arguments, **options):
    model = prepared(*arguments, **options)
    return model.grown(model.inputs.objective.options.rounds)


def values(tree, name):
    """A twin's stored shares are the numbers themselves."""
    unit = tree.units.margin / 2**22 if name == "weight" else getattr(tree.units, name)
    return np.array(getattr(tree, name), np.uint64).view(np.int64) * unit
