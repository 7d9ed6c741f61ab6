"""Tune a scikit-learn Pipeline whose trees use the columns of two passive parties, each a process."""

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from secureboost import SecureBoostClassifier, scorer, simulate

table, y = load_breast_cancer(return_X_y=True, as_frame=True)
table["patient"] = table.index
X = table[["patient", "mean area", "mean texture"]]
passive = {
    "lab": table[["patient", "worst concavity", "worst texture"]].sample(frac=0.95, random_state=1),
    "imaging": table[["patient", "worst radius", "worst smoothness"]].sample(frac=0.95, random_state=2),
}

# The id must reach the estimator as it is, and in a frame.
prepare = make_column_transformer(
    (FunctionTransformer(np.log), ["mean area"]), remainder="passthrough", verbose_feature_names_out=False
).set_output(transform="pandas")

with simulate(passive=passive, id="patient") as federation:
    # roc_auc_score needs a prediction for every row, so keep the rows that every party holds.
    common = federation.common(X)
    X_train, X_test, y_train, y_test = train_test_split(X[common], y[common], random_state=0)
    pipeline = Pipeline([("prepare", prepare), ("boost", SecureBoostClassifier(federation, n_estimators=3))])
    search = GridSearchCV(
        pipeline, {"boost__max_depth": [1, 3]}, scoring=scorer("auc"), cv=2, error_score="raise"
    )
    search.fit(X_train, y_train)
    auc = roc_auc_score(y_test, search.predict_proba(X_test)[:, 1])
    print(f"{search.best_params_}: test AUC {auc:.3f}")
    print("Saved as", search.best_estimator_["boost"].save("diagnosis"))
