"""Monotone and interaction constraints, from feature names to positions in the pooled table."""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Bools, Int32s
from secureboost.boosting.interfaces import Feature
from secureboost.boosting.options import BoostingOptions
from secureboost.errors import InputError


class Constraints:
    def __init__(self, options: BoostingOptions, features: Sequence[Feature]) -> None:
        self._features = features
        self.signs = np.zeros(len(features))
        for name, sign in (options.monotone_constraints or {}).items():
            position = self._position(name, "monotone_constraints")
            if sign and features[position].categorical:
                raise InputError(f"monotone_constraints names {name!r}, whose categories have no order.")
            self.signs[position] = sign
        groups = options.interaction_constraints or []
        self._restricts = bool(groups) or options.ensemble == "additive"
        self._groups = np.zeros((len(groups), len(features)), np.bool_)
        for members, names in zip(self._groups, groups, strict=True):
            members[[self._position(name, "interaction_constraints") for name in names]] = True

    def allowed(self, paths: Int32s) -> Bools:
        """From the features above each node, (nodes, depth), return those it may use, (nodes, features).

        These are the path's own, and those of every group that holds the whole path.
        """
        if not self._restricts or not paths.size:
            return np.ones((len(paths), len(self._features)), np.bool_)
        allowed: Bools = self._groups[:, paths].all(axis=2).T @ self._groups
        np.put_along_axis(allowed, paths, True, axis=1)
        return allowed

    def _position(self, name: str, option: str) -> int:
        matches = [position for position, feature in enumerate(self._features) if feature.name == name]
        if len(matches) != 1:
            fault = "but several features have that name" if matches else "which is not a feature of this run"
            raise InputError(f"{option} names {name!r}, {fault}. Use a column's name or a peer's alias.")
        return matches[0]
