"""The sealed program on the clear twin, and between real parties."""

from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from secureboost.boosting.booster import start
from secureboost.boosting.forest import Forest
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.boosting.options import BoostingOptions
from secureboost.boosting.targets import Targets
from secureboost.crypto.mpc import ACTIVE, clear_twin
from secureboost.crypto.sums.clear import ClearSums
from secureboost.crypto.sums.lattice import LatticeSums
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.importance import total_gains
from secureboost.sealed.inputs import PrivateInputs, prepare
from secureboost.sealed.plan import Plan, find_gaps
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.tree import SealedTree
from secureboost.sealed.widths import FRACTION
from tests.boosting import harness as clear
from tests.crypto.mpc_parties import Federation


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

    def gains(self):
        counts = [len(party.features) for party in self.parties]
        return total_gains(self.twin(), counts, self.parties, self.trees)

    def splits(self, tree):
        """By node: its owner and split, or None."""
        return [
            None if party < 0 else (party, self.tables[party].records[record].split)
            for party, record in zip(tree.party, tree.record, strict=True)
        ]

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
    unit = tree.units.margin / 2**FRACTION if name == "weight" else getattr(tree.units, name)
    return np.array(getattr(tree, name), np.uint64).view(np.int64) * unit


@dataclass
class Part:
    """What one real party has after a run."""

    features: LocalFeatures
    trees: list = field(default_factory=list)
    history: list = field(default_factory=list)
    openings: list = field(default_factory=list)
    gains: np.ndarray | None = None
    sums: np.ndarray | None = None


def run_real(model, rounds, make_sums=LatticeSums, parts=None, federation=None):
    """Train, take the gains and predict, each party in a thread with only its own inputs.

    The run goes on from `parts`, after they have passed through their stored form.
    """
    federation = federation or Federation(len(model.parties))
    samples = [model.inputs.sample_features(number) for number in range(rounds)]
    counts = [len(party.features) for party in model.parties]

    def program(mpc):
        me = next(filter(mpc.plays, range(mpc.party_count)))
        local, plan = model.parties[me], Plan.model_validate_json(model.plan.model_dump_json())
        table, trees = LookupTable(local.table.features), []
        if parts:
            table = LookupTable.from_stored(parts[me].features.table.to_stored())
            trees = [SealedTree.model_validate_json(tree.model_dump_json()) for tree in parts[me].trees]
        part = Part(LocalFeatures(me, table, local.binned, 1), trees)
        mpc.observers[:] = [part.openings.append]

        def open_sums(pair, owner, binned):
            ends = dict(zip((ACTIVE, pair.peer), federation.ends[pair.peer - 1], strict=True))
            return make_sums(pair, ends.get(me), binned)

        own, inputs = [part.features], model.inputs if me == ACTIVE else None
        with closing(SealedBooster(mpc, plan, own, open_sums, trees, inputs)) as booster:
            for number in range(booster.rounds, rounds):
                added, metrics = booster.add_round(number, samples[number])
                part.trees += added
                part.history.append(metrics)
        part.gains = total_gains(mpc, counts, own, part.trees)
        part.sums = SealedPredictor(mpc, part.trees, plan.outputs).predict(own, plan.rows)
        mpc.observers.clear()
        return part

    return federation.run(program)


def combined(trees):
    """One tree from every party's part of it, as the twin would hold it."""
    fields = {
        name: np.sum([np.array(getattr(tree, name), np.uint64) for tree in trees], axis=0).tolist()
        for name in ("weight", "cover", "gain")
    }
    assert all(tree.party == trees[0].party for tree in trees)
    return trees[0].model_copy(
        update=fields | {"record": np.max([tree.record for tree in trees], 0).tolist()}
    )
