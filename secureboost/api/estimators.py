"""scikit-learn estimators. Their parameters are the fields of `TrainingOptions`, and `accept_broken_input`.

X is a pandas, Polars or Arrow frame with the federation's id column. Results follow its rows, and are
empty for an id that a peer lacks, unless the model was fitted with `join` left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from secureboost.active.labels import check_event, event_pair, order_classes, refuse_strays
from secureboost.active.models.importance import Importance, importance, scaled_gains
from secureboost.active.models.lease import Lease, save_as
from secureboost.active.models.model import Model
from secureboost.active.models.scorecard import check_points, to_points
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring import evaluation, explanation
from secureboost.active.scoring.curves import own_points
from secureboost.active.scoring.measurement import measure_metric
from secureboost.active.scoring.prediction import Batch
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.api.inputs import (
    Part,
    WarningObserver,
    as_table,
    codes_of,
    distinct_classes,
    label_values,
    name_of,
    row_numbers,
    row_weights,
    stacked_examples,
    values_of,
)
from secureboost.api.party import Federation
from secureboost.arrays import Float64s
from secureboost.data import frame_table
from secureboost.errors import InputError
from secureboost.options import PredictionOptions, ScoreScale, TrainingOptions, check_choice
from secureboost.protocol.handover import CurvePoint


@dataclass(eq=False, repr=False)
class _Estimator(TrainingOptions, BaseEstimator):  # type: ignore[misc]
    federation: Federation
    accept_broken_input: bool = field(default=False, kw_only=True)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        continue_from: "_Estimator | str | None" = None,
    ) -> Self:
        """`eval_set` holds one pair of validation rows, and perhaps (X, y) itself, which is always scored.

        `continue_from` is a fitted estimator or a stored model's name. The fitted model lasts as long as
        this estimator, unless it is saved or pickled.
        """
        if not isinstance(self.federation, Federation):
            raise InputError(
                "The first parameter is a federation: use `with simulate(...) as federation`, or "
                "Party.open(DIR).connect(...)."
            )
        folder, id_columns = self.federation.folder, self.federation.id_columns
        base = self._base(continue_from)
        parts = [Part(frame_table(X, id_columns, "X"), y, sample_weight, base_margin)]
        for position, (frame, labels) in enumerate(eval_set or ()):
            if frame is not X:
                more = (_entry(each, position) for each in (sample_weight_eval_set, base_margin_eval_set))
                parts.append(Part(frame_table(frame, id_columns, "eval_set"), labels, *more))
        examples = stacked_examples(parts, self._class_names(y, base))
        if base is None and examples.labels.class_names and not str(self.objective).startswith("multi:"):
            refuse_strays(examples.labels.values, examples.labels.class_names, lambda row: f"y, row {row}")
        options = TrainingOptions(**{each.name: getattr(self, each.name) for each in fields(TrainingOptions)})
        lease = Lease(folder)
        job = make_job(folder, examples, self.federation.peers, lease.name, options, WarningObserver(), base)
        self._adopt(train(job), lease, y)
        self._event_named: bool = self.positive_class is not None or (
            base is not None and getattr(continue_from, "_event_named", True)
        )
        self.federation.sweep()
        return self

    def save(self, name: str) -> str:
        """Keep the model, as the next version of `name`. Returns `NAME@VERSION`."""
        self._check_event()
        self.model_: Model = save_as(self.federation.folder, self._model, name)
        self._lease: Lease | None = None
        self.federation.sweep()
        return str(self.model_)

    @classmethod
    def load(cls, federation: Federation, model: str) -> Self:
        """A stored model, `NAME` or `NAME@3`, with the parameters that trained it."""
        stored = cls._checked(ModelStore(federation.folder).load(model))
        options: dict[str, Any] = stored.part.options
        estimator = cls(federation, **options)
        estimator._adopt(stored, None, None)
        estimator._event_named = True
        return estimator

    def explain(self, X: Any, *, base_margin: Any = None, class_name: Any = None) -> explanation.Explanation:
        if class_name is None:
            self._check_event()
        name = None if class_name is None else name_of(class_name)
        return explanation.explain(self._batch(X, base_margin), name)

    def measure(
        self, X: Any, y: Any, metric: str, *, sample_weight: Any = None, base_margin: Any = None
    ) -> float:
        """One metric, over the rows that have a prediction. A sealed model opens no score."""
        batch = self._batch(X, base_margin)
        labels = label_values(y, batch.table, batch.model.part.class_names)
        return measure_metric(batch, metric, labels, row_weights(sample_weight, batch.table))

    def evaluate(
        self, X: Any, y: Any, *, by: str | None = None, sample_weight: Any = None, base_margin: Any = None
    ) -> evaluation.Evaluation:
        """Metrics and deciles, also for each value of X's column `by`."""
        batch = self._batch(X, base_margin)
        table = batch.table
        labels = label_values(y, table, batch.model.part.class_names)
        weights = row_weights(sample_weight, table)
        return evaluation.evaluate(batch, labels, weights, table.text(by) if by else None)

    def drift(self, X: Any, *, base_margin: Any = None) -> evaluation.Drift:
        return evaluation.drift(self._batch(X, base_margin))

    def importance(self, by: str = "feature") -> list[Importance]:
        check_choice("by", by, ("feature", "party"))
        return importance(self._model, self.federation.party.name)[by]

    def curves(self, **scale: float) -> list[CurvePoint]:
        """An additive model's curves for this party's features."""
        self._check_event()
        return own_points(self.federation.folder, self._model, self.federation.peers, ScoreScale(**scale))

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """The metric after each round, for "train" and perhaps "validation"."""
        history = ((key.partition("-"), values) for key, values in self._model.part.history.items())
        return {rows: {metric: list(values)} for (rows, _, metric), values in history}

    @property
    def feature_names_(self) -> list[str]:
        """Every party's features: this party's columns, then the peers' aliases."""
        return [feature.name for feature in self._model.forest.features]

    @property
    def feature_importances_(self) -> Float64s:
        """For `feature_names_`, and summing to 1: XGBoost's "total_gain" if sealed, else its "gain"."""
        return scaled_gains(self._model)

    @property
    def best_iteration(self) -> int:
        """The model's last round, counting from 0. Early stopping drops those after the best."""
        return self._model.forest.rounds - 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _check_event(self) -> None:
        """Points, reasons and a stored model's scores would be upside down if the order of classes misled."""
        names = self._model.part.class_names
        if len(names) != 2 or self._event_named or event_pair(names):
            return
        if self.positive_class is None or name_of(self.positive_class).casefold() != names[1].casefold():
            raise InputError(
                f"This needs to know which class is the event. If it is {names[1]!r}, confirm that with "
                f"set_params(positive_class={names[1]!r}). "
                f"If not, fit again with positive_class={names[0]!r}."
            )

    @classmethod
    def _checked(cls, model: Model) -> Model:
        if bool(model.part.class_names) != issubclass(cls, ClassifierMixin):
            other = "SecureBoostClassifier" if model.part.class_names else "SecureBoostRegressor"
            raise InputError(f"{model} is a model for {other}.")
        return model

    def _adopt(self, model: Model, lease: Lease | None, y: Any) -> None:
        self.model_, self._lease = model, lease

    def _base(self, continue_from: "_Estimator | str | None") -> Model | None:
        if isinstance(continue_from, str):
            return self._checked(ModelStore(self.federation.folder).load(continue_from))
        return None if continue_from is None else self._checked(continue_from._model)

    def _batch(self, X: Any, base_margin: Any = None) -> Batch:
        model, federation = self._model, self.federation
        table = as_table(X, federation.id_columns, "X")
        if base_margin is not None:
            base_margin = row_numbers(base_margin, table, "base_margin", model.forest.outputs)
        # The training mode is no reason to show peers the paths of new rows.
        options = PredictionOptions(
            join=self.join, accept_broken_input=self.accept_broken_input, retry_seconds=self.retry_seconds
        )
        return Batch(
            federation.folder, model, table, federation.peers, options, WarningObserver(), base_margin
        )

    def _margins(self, X: Any, base_margin: Any) -> Float64s:
        margins = self._batch(X, base_margin).predict().margins
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def _class_names(self, y: Any, base: Model | None) -> list[str]:
        return []


class SecureBoostRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Gradient-boosted regression on this party's columns and its peers'."""

    def predict(self, X: Any, *, base_margin: Any = None, output_margin: bool = False) -> Float64s:
        margins = self._margins(X, base_margin)
        return margins if output_margin else self._model.forest.transform(margins)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², over the rows that have a prediction."""
        return self.measure(X, y, "r2", sample_weight=sample_weight)


class SecureBoostClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Gradient-boosted classification on this party's columns and its peers'.

    Two classes other than 0/1, true/false and yes/no need `positive_class` for whatever has a direction.
    """

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Float64s:
        """A column for each of `classes_`."""
        values = self._batch(X, base_margin).predict().values
        by_code = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
        return by_code[:, codes_of(self.classes_, self._model.part.class_names)]

    def predict(self, X: Any, *, base_margin: Any = None, output_margin: bool = False) -> NDArray[Any]:
        """If a row has no prediction, the array holds objects, and None for it."""
        if output_margin:
            margins = self._margins(X, base_margin)
            codes = codes_of(self.classes_, self._model.part.class_names)
            return margins if margins.ndim == 1 else margins[:, codes]
        probabilities = self.predict_proba(X, base_margin=base_margin)
        classes, empty = self.classes_[probabilities.argmax(axis=1)], np.isnan(probabilities[:, 0])
        return np.where(empty, np.array(None), classes) if empty.any() else np.asarray(classes)

    def predict_points(self, X: Any, *, base_margin: Any = None, **scale: float) -> Float64s:
        """Scorecard points, on the scale of `base_points`, `base_odds` and `pdo`."""
        self._check_event()
        check_points(self._model, chosen := ScoreScale(**scale))
        return to_points(self._batch(X, base_margin).predict().values[:, 0], chosen)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, over the rows that have a prediction."""
        return self.measure(X, y, "accuracy", sample_weight=sample_weight)

    def _adopt(self, model: Model, lease: Lease | None, y: Any) -> None:
        super()._adopt(model, lease, y)
        names = model.part.class_names
        given = np.unique(column_or_1d(y)) if y is not None else np.empty(0)
        self.classes_ = given if len(given) == len(names) else np.sort(values_of(names))

    def _class_names(self, y: Any, base: Model | None) -> list[str]:
        positive = None if self.positive_class is None else name_of(self.positive_class)
        if base:
            check_event(base.part.class_names, positive)
            return base.part.class_names
        names = [name_of(value) for value in distinct_classes(y)[0]]
        if len({name.casefold() for name in names}) < len(names):
            raise InputError("y has classes that differ only in letter case. Merge or rename them.")
        one_sided = self.monotone_constraints or self.scale_pos_weight != 1
        if positive is None and len(names) == 2 and not (event_pair(names) or one_sided):
            positive = names[1]
        return order_classes(names, positive, "y")


def _entry(values: Sequence[Any] | None, position: int) -> Any:
    if values is not None and position >= len(values):
        raise InputError("sample_weight_eval_set and base_margin_eval_set need an entry for each pair.")
    return None if values is None else values[position]
