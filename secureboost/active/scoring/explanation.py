"""Why a model predicts what it does: importance overall, and contributions and reasons for each row."""

from dataclasses import dataclass

import numpy as np

from secureboost import limits
from secureboost.active.scoring.prediction import Batch, Prediction, prediction_columns
from secureboost.active.scoring.wording import Wording, no_record
from secureboost.arrays import Float64s, Int64s
from secureboost.boosting.metrics import chosen_classes
from secureboost.columns import TextColumn
from secureboost.errors import InputError, RefusedError


@dataclass(frozen=True)
class Explanation:
    """A row's `contributions`, (rows, features), and its `bias` add up to the explained class's margin.

    A sealed model has them only under the purpose `explain`. Its reasons need no such purpose.
    """

    prediction: Prediction
    features: list[str]
    _wording: Wording
    _credits: Float64s | None

    @property
    def contributions(self) -> Float64s:
        return self._opened()[:, :-1]

    @property
    def bias(self) -> Float64s:
        return self._opened()[:, -1]

    @property
    def withheld(self) -> str | None:
        """Why there are no contributions, and the remedy."""
        return self._wording.remedy if self._credits is None else None

    def reasons(self, count: int = 4) -> list[list[str]]:
        """For each row, up to `count` reasons that raise the margin, the strongest first."""
        columns = self._reason_columns(count)
        ranks = [[column.names[code] if code >= 0 else "" for code in column.codes] for column in columns]
        return [[text for text in row if text] for row in zip(*ranks, strict=True)]

    def columns(self, reasons: int) -> dict[str, Float64s | Int64s | TextColumn]:
        """As a file has them."""
        names = [*(f"contribution_{name}" for name in self.features), "bias"]
        return {
            **prediction_columns(self.prediction.values, self.prediction.model.part.class_names),
            **{f"reason_{rank}": each for rank, each in enumerate(self._reason_columns(reasons), 1)},
            **({} if self._credits is None else dict(zip(names, self._credits.T, strict=True))),
            **self.prediction.matched_columns,
        }

    def _opened(self) -> Float64s:
        if self._credits is None:
            raise RefusedError(self._wording.remedy)
        return self._credits

    def _reason_columns(self, count: int) -> list[TextColumn]:
        check_reason_count(count)
        texts, codes = self._wording.reasons, self.prediction.reasons
        if codes is None:
            texts, codes = self._ranked(count)
        padded = np.full((count, len(codes)), -1, np.int32)
        padded[: codes.shape[1]] = codes.T[:count]
        return [TextColumn(column, texts) for column in padded]

    def _ranked(self, count: int) -> tuple[tuple[str, ...], Int64s]:
        """Features that are published with the same text count as one reason.

        So do all those of a peer that lacks the row: its texts would state facts that nobody holds.
        """
        model, credits = self.prediction.model, self.contributions.copy()
        owners, lacking = np.array([feature.party for feature in model.forest.features]), {}
        for party, (peer, held) in enumerate(self.prediction.held.items(), 1):
            cells = ~held[:, None] & (owners == party)
            lacking[no_record(peer)] = credits.sum(axis=1, where=cells)
            credits[cells] = 0
        texts, text_of = np.unique([*self._wording.texts, *lacking], return_inverse=True)
        totals = np.zeros((len(credits), len(texts)))
        np.add.at(totals.T, text_of, np.vstack([credits.T, *lacking.values()]))
        order = np.argsort(-totals, axis=1, kind="stable")[:, :count]
        return tuple(texts.tolist()), np.where(np.take_along_axis(totals, order, axis=1) > 0, order, -1)


def check_reason_count(count: int, least: int = 1) -> None:
    if not least <= count <= limits.MAX_REASONS:
        raise InputError(f"The number of reasons must be from {least} to {limits.MAX_REASONS}, not {count}.")


def explain(batch: Batch, class_name: str | None = None, reasons: int = limits.OPEN_REASONS) -> Explanation:
    """By default the positive one of two classes is explained, and of more each row's likeliest.

    `reasons` is the most that a sealed model opens in place of contributions.
    """
    classes = batch.model.part.class_names
    codes = {name.casefold(): code for code, name in enumerate(classes)}
    code = None if class_name is None else codes.get(class_name.casefold())
    if class_name is not None and code is None:
        known = ", ".join(map(repr, classes)) or "none"
        raise InputError(f"{batch.model} has no class {class_name!r} (its classes: {known}).")
    return explained(batch.predict(contributions=True, reasons=reasons, code=code), code)


def explained(prediction: Prediction, code: int | None = None) -> Explanation:
    forest, credits = prediction.model.forest, prediction.contributions
    assert prediction.wording is not None
    if credits is not None and forest.outputs > 1:
        outputs = chosen_classes(prediction.values) if code is None else code
        credits = credits[np.arange(len(prediction.margins)), outputs]
    elif credits is not None:
        credits = credits[:, 0] * (-1 if code == 0 else 1)
        # A forest's margin is a probability, and the other class has the rest.
        credits[:, -1] += code == 0 and forest.averaged
    return Explanation(prediction, [each.name for each in forest.features], prediction.wording, credits)
