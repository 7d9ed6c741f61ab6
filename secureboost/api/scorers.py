"""Scorers for scikit-learn's searches, which ask the peers for a metric and for no score."""

from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline

from secureboost.api.estimators import SecureBoostClassifier, SecureBoostRegressor
from secureboost.boosting.metrics import HIGHER_IS_BETTER
from secureboost.boosting.options import CLASS_METRICS, NUMBER_METRICS
from secureboost.errors import InputError
from secureboost.options import check_choice


@dataclass(frozen=True)
class _Scorer:
    metric: str

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if hasattr(estimator, "best_estimator_"):
            return self(estimator.best_estimator_, X, y, sample_weight)
        if isinstance(estimator, Pipeline):
            return self(
                estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X, y, sample_weight
            )
        if not isinstance(estimator, SecureBoostClassifier | SecureBoostRegressor):
            raise InputError(
                f"This scorer takes a SecureBoost estimator, or a pipeline or search that ends in one, not "
                f"{type(estimator).__name__}. Use one of scikit-learn's scorers."
            )
        value = estimator.measure(X, y, self.metric, sample_weight=sample_weight)
        return value if self.metric in (*HIGHER_IS_BETTER, "r2") else -value


def scorer(metric: str) -> _Scorer:
    """For `scoring=` in scikit-learn: "r2", or any `eval_metric`. Higher is better, so losses are negated.

    Rows that a peer lacks are left out, and a sealed model opens no score.
    """
    check_choice("metric", metric, (*CLASS_METRICS, *NUMBER_METRICS, "r2"))
    return _Scorer(metric)
