"""Vertical federated gradient boosting in which no party sees a gradient or a sum."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from secureboost.api.estimators import SecureBoostClassifier, SecureBoostRegressor
    from secureboost.api.party import Federation, Party
    from secureboost.api.scorers import scorer
    from secureboost.api.simulation import simulate
    from secureboost.errors import SecureBoostError

__all__ = [
    "Federation",
    "Party",
    "SecureBoostClassifier",
    "SecureBoostError",
    "SecureBoostRegressor",
    "scorer",
    "simulate",
]

# Imported on first use, so that a command loads only what it needs.
_MODULES = {
    "Federation": "api.party",
    "Party": "api.party",
    "SecureBoostClassifier": "api.estimators",
    "SecureBoostError": "errors",
    "SecureBoostRegressor": "api.estimators",
    "scorer": "api.scorers",
    "simulate": "api.simulation",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
