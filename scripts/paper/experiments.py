"""Every model here is trained by two processes, under a 2048-bit key."""

import numpy as np
import pandas as pd
import xgboost
from scipy.stats import wilcoxon
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier

from secureboost import SecureBoostClassifier, simulate
from secureboost.audit.label_guessing import leaf_purity

# The file, its label, and how many of its first features the active party holds.
CREDIT = {
    "Credit 1": ("credit1.csv", "SeriousDlqin2yrs", 5),
    "Credit 2": ("credit2.csv", "default.payment.next.month", 11),
}
SETTINGS = {"max_depth": 3, "subsample": 0.8, "learning_rate": 0.3}
# As XGBoost began when the paper was written. From the labels' mean, no first tree would predict an event.
_START = {"base_score": 0.5}
TREES, SPLITS, TIMED_TREES = 25, 8, 2
SWEEPS = {"depth": range(3, 9), "features": (50, 500, 1000, 5000), "rows": (5000, 10_000, 30_000)}
_HELD = {"depth": 3, "features": 50, "rows": 10_000}
TIMED_MODES, COMPARED_MODES = ("classic", "blind"), ("classic", "rl")
STAGES, METRICS = ("first tree", "whole model"), ("accuracy", "f1", "auc")


def read_credit(folder, name):
    """The active party's frame, the passive party's, and the labels."""
    file, label, own = CREDIT[name]
    table = pd.read_csv(folder / file, index_col=0).rename_axis("id")
    labels = table.pop(label)
    return table.iloc[:, :own], table.iloc[:, own:], labels


def loss(folder, results):
    for name in CREDIT:
        own, theirs, labels = read_credit(folder, name)
        pooled, test = own.join(theirs), np.arange(len(labels)) % 3 == 2
        options = {"n_estimators": TREES, **SETTINGS}
        with simulate({"passive": theirs}, "id") as federation:
            ours = SecureBoostClassifier(federation, mode="classic", **options)
            ours.fit(own[~test], labels[~test], eval_set=[(own[test], labels[test])])
            curves = {rows: values["logloss"] for rows, values in ours.evals_result().items()}
            auc = metrics.roc_auc_score(labels[test], ours.predict_proba(own[test])[:, 1])
        facts = {"train": curves["train"], "test": curves["validation"], "auc": auc}
        results.save(f"loss/{name}/SecureBoost", facts)
        booster = xgboost.XGBClassifier(max_bin=32, **options).fit(pooled[~test], labels[~test])
        stages = [booster.predict_proba(pooled, iteration_range=(0, n + 1)) for n in range(TREES)]
        results.save(f"loss/{name}/XGBoost", _curves(stages, labels, test))
        # scikit-learn's GBDT takes no missing values.
        filled = pooled.fillna(-1)
        gbdt = GradientBoostingClassifier(random_state=0, **options).fit(filled[~test], labels[~test])
        results.save(f"loss/{name}/GBDT", _curves(list(gbdt.staged_predict_proba(filled)), labels, test))


def _curves(stages, labels, test):
    losses = {
        name: [metrics.log_loss(labels[rows], stage[rows, 1].astype(float)) for stage in stages]
        for name, rows in {"train": ~test, "test": test}.items()
    }
    return losses | {"auc": metrics.roc_auc_score(labels[test], stages[-1][test, 1])}


def time(folder, results):
    own, theirs, labels = read_credit(folder, "Credit 2")
    for swept, values in SWEEPS.items():
        for value in values:
            size = _HELD | {swept: value}
            table = _with_products(own.join(theirs)[: size["rows"]], size["features"])
            with simulate({"passive": table.iloc[:, 1::2]}, "id") as federation:
                for mode in TIMED_MODES:
                    options = SETTINGS | {"max_depth": size["depth"], "n_estimators": TIMED_TREES}
                    model = SecureBoostClassifier(federation, mode=mode, **options)
                    costs = model.fit(table.iloc[:, ::2], labels[: size["rows"]]).model_.part.costs
                    results.save(f"time/{swept}/{value}/{mode}", {"seconds": np.mean(costs.tree_seconds)})


def _with_products(table, features):
    """The original columns, then products of three drawn at random: pairs would give too few."""
    values, rng = table.to_numpy(np.float32), np.random.default_rng(0)
    factors = rng.integers(0, values.shape[1], (features - values.shape[1], 3))
    products = {f"product{n}": values[:, chosen].prod(axis=1) for n, chosen in enumerate(factors)}
    return table.join(pd.DataFrame(products, table.index))


def splits(folder, results):
    for name in CREDIT:
        own, theirs, labels = read_credit(folder, name)
        with simulate({"passive": theirs}, "id") as federation:
            runs = {
                mode: pd.DataFrame(_one_split(federation, mode, own, labels, seed) for seed in range(SPLITS))
                for mode in COMPARED_MODES
            }
        for measure in runs["classic"]:
            pair = [runs[mode][measure] for mode in COMPARED_MODES]
            means = {mode: values.mean() for mode, values in zip(COMPARED_MODES, pair, strict=True)}
            # The test has no result where every pair is tied.
            p_value = None if pair[0].equals(pair[1]) else wilcoxon(*pair).pvalue
            results.save(f"splits/{name}/{measure}", means | {"p": p_value})


def _one_split(federation, mode, own, labels, seed):
    test = np.random.default_rng(seed).permutation(len(labels)) % 3 == 2
    model, margins = None, [0]
    # Continuing a model gives the trees of an unbroken run, and shows the first two on the way.
    for trees in 1, 1, TREES - 2:
        options = {"mode": mode, "n_estimators": trees, "random_state": seed, **SETTINGS, **_START}
        model = SecureBoostClassifier(federation, **options).fit(
            own[~test], labels[~test], continue_from=model
        )
        margins.append(model.predict(own, output_margin=True))
    # A leaf's rows are those to which its tree adds the same weight.
    added = [np.round(margins[tree + 1] - margins[tree], 9)[~test] for tree in (0, 1)]
    leaves = [np.zeros(len(added[0]), int), *(np.unique(each, return_inverse=True)[1] for each in added)]
    purities = leaf_purity(np.array(leaves), labels[~test].to_numpy())
    facts = {f"purity {tree}": purity for tree, purity in enumerate(purities)}
    for stage, margin in zip(STAGES, (margins[1][test], margins[-1][test]), strict=True):
        facts[f"{stage} accuracy"] = metrics.accuracy_score(labels[test], margin > 0)
        facts[f"{stage} f1"] = metrics.f1_score(labels[test], margin > 0)
        facts[f"{stage} auc"] = metrics.roc_auc_score(labels[test], margin)
    return facts
