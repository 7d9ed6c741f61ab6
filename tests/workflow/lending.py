"""A lender and two partners, with pre-binned columns, and pooled XGBoost on the same rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost

from secureboost.party.folder import PartyFolder
from secureboost.passive.parts import PartStore
from tests.boosting.harness import make_labels, train_xgboost
from tests.parties import pool

ALIASES = {
    "income": "income",
    "age": "age",
    "late": "telco.f1",
    "calls": "telco.f2",
    "plan": "telco.f3",
    "spend": "shop.f1",
    "returns": "shop.f2",
}
PLANS = ["basic", "family", "max", "prepaid", "student"]


@dataclass
class Lending:
    bank: pd.DataFrame
    telco: pd.DataFrame
    shop: pd.DataFrame
    signal: pd.Series

    def pooled(self, how="inner"):
        return pool([self.bank, self.telco, self.shop], how)

    def labelled(self, objective="binary:logistic", how="inner"):
        """The pooled table with a label `y`, and the number of classes."""
        pooled = self.pooled(how)
        pooled["y"], classes = make_labels(objective, self.signal[pooled.id].to_numpy())
        return pooled, classes


def make_lending(rows=500):
    random = np.random.default_rng(3)
    ids = [f"c{number:04d}" for number in range(rows)]
    sizes = {"income": 9, "age": 6, "late": 5, "calls": 8, "spend": 7, "returns": 3}
    table = pd.DataFrame({name: random.integers(0, size, rows).astype(float) for name, size in sizes.items()})
    plan = random.choice(5, rows, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    signal = table.late / 2 - table.income / 4 + np.sin(table.calls) / 2 + np.abs(table.spend - 3) / 3
    signal += np.array([0, 1.2, -0.8, 0.6, -0.3])[plan] + table.returns / 3 + random.normal(0, 0.6, rows)
    table = table.mask(random.random(table.shape) < 0.07).assign(id=ids, plan=np.array(PLANS)[plan])
    frames = [
        table[["id", *columns]].sample(frac=0.92, random_state=random).reset_index(drop=True)
        for columns in (["income", "age"], ["late", "calls", "plan"], ["spend", "returns"])
    ]
    return Lending(*frames, pd.Series((signal - signal.mean()).to_numpy() / 1.4, ids))


def own(pooled, *more):
    return pooled[["id", "income", "age", *more]]


def matrix_of(pooled, columns=tuple(ALIASES), **more):
    """Features go by their aliases, and `plan` is a category."""
    features = pooled.assign(plan=pd.Categorical(pooled.plan, PLANS))[list(columns)].rename(columns=ALIASES)
    return xgboost.DMatrix(features, pooled.get("y"), enable_categorical=True, nthread=1, **more)


def oracle(pooled, classes=2, objective="binary:logistic", n_estimators=3, **options):
    return train_xgboost(matrix_of(pooled), classes, n_estimators, objective=objective, **options)


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def shares_at(parties, peer):
    return PartStore(PartyFolder(parties.root / peer), "bank").all()


def share_files(parties):
    """Shares and drafts alike, at every peer."""
    return set(parties.root.glob("*/shares/bank/*"))
