"""What the active party knows of each aligned row."""

from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Bools, Float64s, Int64s
from secureboost.boosting.objectives import Objective
from secureboost.errors import InputError


@dataclass
class Targets:
    """Labels are class codes or numbers. A row in neither mask is only routed, and its label is not read."""

    labels: Float64s
    weights: Float64s | None
    train: Bools
    validation: Bools | None = None
    # Of shuffled rows: where each one was. Rows are drawn in that order, so shuffling changes no model.
    ranks: Int64s | None = None

    def shuffled(self, order: Int64s) -> "Targets":
        weights = None if self.weights is None else self.weights[order]
        validation = None if self.validation is None else self.validation[order]
        return Targets(self.labels[order], weights, self.train[order], validation, order)

    @property
    def training_rows(self) -> Int64s:
        rows = np.flatnonzero(self.train)
        return rows if self.ranks is None else rows[np.argsort(self.ranks[rows])]

    @property
    def masks(self) -> dict[str, Bools]:
        if self.validation is None or not self.validation.any():
            return {"train": self.train}
        return {"train": self.train, "validation": self.validation}

    def among(self, rows: Bools) -> tuple[Float64s, Float64s | None]:
        """Return these rows' labels and weights."""
        return self.labels.compress(rows), None if self.weights is None else self.weights.compress(rows)

    def check(self, objective: Objective) -> None:
        if not self.train.any():
            raise InputError("No row is left to train on. Hold fewer rows out.")
        if objective.options.early_stopping_rounds and "validation" not in self.masks:
            raise InputError("early_stopping_rounds needs validation rows. Hold some out, or leave it unset.")
        for name, rows in self.masks.items():
            labels, weights = self.among(rows)
            objective.check_labels(labels)
            if weights is not None and not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
                raise InputError(f"The {name} rows' weights must be finite, 0 or more, and not all 0.")
        if objective.classes and np.ptp(self.labels.compress(self.train)) == 0:
            raise InputError("The label has only one class among the training rows. It needs two or more.")
