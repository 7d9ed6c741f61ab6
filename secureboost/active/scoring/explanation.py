"""Why a model predicts what it does: importance overall, and contributions and reasons for each row."""

from dataclasses import dataclass

import numpy as np

from secureboost.active.scoring.prediction import Batch, Prediction, prediction_columns
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.metrics import chosen_classes
from secureboost.columns import TextColumn
from secureboost.errors import InputError

MAX_REASONS = 100


@dataclass(frozen=True)
class Explanation:
    """A row's `contributions`, (rows, features), and its `bias` add up to the explained class's margin."""

    prediction: Prediction
    features: list[str]
    contributions: Float64s
    bias: Float64s

    def reasons(self, count: int = 4) -> list[list[str]]:
        """For each row, up to `count` reasons that raise the margin, the strongest first."""
        columns = self._reason_columns(count)
        ranks = [[column.names[code] if code >= 0 else "" for code in column.codes] for column in columns]
        return [[text for text in row if text] for row in zip(*ranks, strict=True)]

    def columns(self, reasons: int) -> dict[str, Float64s | Int64s | TextColumn]:
        """As a file has them."""
        credits = zip(self.features, self.contributions.T, strict=True)
        return {
            **prediction_columns(self.prediction.values, self.prediction.model.part.class_names),
            **{f"reason_{rank}": each for rank, each in enumerate(self._reason_columns(reasons), 1)},
            **{f"contribution_{name}": column for name, column in credits},
            "bias": self.bias,
            **self.prediction.matched_columns,
        }

    def _reason_columns(self, count: int) -> list[TextColumn]:
        """Features that were published with the same text count as one reason.

        So do all those of a peer that lacks the row: its texts would state facts that nobody holds.
        """
        check_reason_count(count)
        model, credits = self.prediction.model, self.contributions.copy()
        owners, lacking = np.array([feature.party for feature in model.forest.features]), {}
        for party, (peer, held) in enumerate(self.prediction.held.items(), 1):
            cells = ~held[:, None] & (owners == party)
            lacking[f"No record at {peer}"] = credits.sum(axis=1, where=cells)
            credits[cells] = 0
        texts, text_of = np.unique([*model.reasons, *lacking], return_inverse=True)
        totals = np.zeros((len(self.bias), max(len(texts), count)))
        np.add.at(totals.T, text_of, np.vstack([credits.T, *lacking.values()]))
        order = np.argsort(-totals, axis=1, kind="stable")[:, :count]
        codes = np.where(np.take_along_axis(totals, order, axis=1) > 0, order, -1).astype(np.int32)
        return [TextColumn(np.ascontiguousarray(column), tuple(texts.tolist())) for column in codes.T]


def check_reason_count(count: int) -> None:
    if not 1 <= count <= MAX_REASONS:
        raise InputError(f"The number of reasons must be from 1 to {MAX_REASONS}, not {count}.")


def explain(batch: Batch, class_name: str | None = None) -> Explanation:
    """By default the positive one of two classes is explained, and of more each row's likeliest."""
    classes = batch.model.part.class_names
    codes = {name.casefold(): code for code, name in enumerate(classes)}
    code = None if class_name is None else codes.get(class_name.casefold())
    if class_name is not None and code is None:
        known = ", ".join(map(repr, classes)) or "none"
        raise InputError(f"{batch.model} has no class {class_name!r} (its classes: {known}).")
    return explained(batch.predict(contributions=True), code)


def explained(prediction: Prediction, code: int | None = None) -> Explanation:
    forest = prediction.model.forest
    assert prediction.contributions is not None
    if forest.outputs > 1:
        outputs = chosen_classes(prediction.values) if code is None else code
        credits = prediction.contributions[np.arange(len(prediction.margins)), outputs]
    else:
        credits = prediction.contributions[:, 0] * (-1 if code == 0 else 1)
        # A forest's margin is a probability, and the other class has the rest.
        credits[:, -1] += code == 0 and forest.averaged
    return Explanation(prediction, [each.name for each in forest.features], credits[:, :-1], credits[:, -1])
