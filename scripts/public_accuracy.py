"""Test metrics on Adult and FATE's vehicle and dvisits files: federated, and by pooled XGBoost.

Usage: python scripts/public_accuracy.py DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from sklearn import metrics

from secureboost import SecureBoostClassifier, SecureBoostRegressor, simulate

OBJECTIVES = {"adult": "binary:logistic", "vehicle": "multi:softprob", "dvisits": "count:poisson"}


def read(folder, name):
    """Both parties' frames, indexed by id, the labels, and which rows are for testing."""
    if name == "adult":
        table = pd.read_csv(folder / "adult.csv").rename_axis("id")
        labels = table.pop("income")
        return table.iloc[:, :7], table.iloc[:, 7:], labels, table.index >= 32561
    stem, label = {"vehicle": ("vehicle_scale", "y"), "dvisits": ("dvisits", "doctorco")}[name]
    guest, host = (
        pd.read_csv(folder / "fate" / f"{stem}_hetero_{side}.csv", index_col="id")
        for side in ("guest", "host")
    )
    return guest, host, guest.pop(label), np.arange(len(guest)) % 3 == 2


def measure(model, X, y):
    if not hasattr(model, "predict_proba"):
        return {"rmse": metrics.root_mean_squared_error(y, model.predict(X))}
    probabilities = model.predict_proba(X)
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return {
        "auc": metrics.roc_auc_score(y, scores, multi_class="ovr"),
        "accuracy": metrics.accuracy_score(y, probabilities.argmax(axis=1)),
        "logloss": metrics.log_loss(y, probabilities),
    }


def compare(federation, name, guest, host, labels, test, n_estimators=25):
    """Our metrics and XGBoost's, both at depth 3 with 32 bins. `federation` must serve `host`."""
    options = {"objective": OBJECTIVES[name], "n_estimators": n_estimators, "max_depth": 3, "max_bin": 32}
    counts = name == "dvisits"
    codes = labels if counts else np.unique(labels, return_inverse=True)[1]
    ours = (SecureBoostRegressor if counts else SecureBoostClassifier)(federation, mode="blind", **options)
    ours.fit(guest[~test], labels[~test])
    pooled = guest.join(host.add_prefix("host.")).replace("?", None)
    pooled = pooled.astype(dict.fromkeys(pooled.select_dtypes(exclude="number"), "category"))
    theirs = (xgboost.XGBRegressor if counts else xgboost.XGBClassifier)(
        enable_categorical=True, n_jobs=1, **options
    )
    theirs.fit(pooled[~test], codes[~test])
    return measure(ours, guest[test], codes[test]), measure(theirs, pooled[test], codes[test])


if __name__ == "__main__":
    for name in OBJECTIVES:
        data = read(Path(sys.argv[1]), name)
        with simulate({"host": data[1]}, "id") as federation:
            ours, theirs = compare(federation, name, *data)
        for metric, value in ours.items():
            other = theirs[metric]
            print(f"{name} {metric}: {value:.4f}, XGBoost {other:.4f} ({value / other - 1:+.2%})")
