"""From a column of labels to class codes or numbers, and the objective that suits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Float64s
from secureboost.columns import TextColumn
from secureboost.data import Table
from secureboost.errors import InputError

_EVENT_PAIRS = [("0", "1"), ("false", "true"), ("no", "yes")]
# Whole numbers are taken for classes if there are this few, and none is as rare as a count's tail.
_MOST_NUMBERED_CLASSES = 10
_LEAST_CLASS_FRACTION = 0.01


@dataclass(frozen=True)
class Labels:
    """NaN marks a row without a label. Of two classes the positive one is second; regression has none."""

    name: str
    values: Float64s
    class_names: list[str]

    @property
    def default_objective(self) -> str:
        classes = len(self.class_names)
        return "multi:softprob" if classes > 2 else "binary:logistic" if classes else "reg:squarederror"


def read_labels(table: Table, column: str, objective: object, positive_class: str | None) -> Labels:
    name = table.resolve(column)
    if isinstance(objective, str):
        classify = objective.startswith(("binary:", "multi:"))
    else:
        classify = positive_class is not None or table.is_text(name) or _are_classes(table.numbers(name))
    if objective is None or str(objective).startswith("binary:"):
        _check_strays(table, name, classify)
    if not classify:
        return labels_as_trained(table, name, [])
    text = table.text(name)
    return labels_as_trained(
        table, name, order_classes(text.names, positive_class, f"{table.name}, column {name!r}")
    )


def _check_strays(table: Table, name: str, classify: bool) -> None:
    def where(row: int) -> str:
        return f"{table.where(row)}, column {name!r}"

    if classify:
        text = table.text(name)
        refuse_strays(np.where(text.codes < 0, np.nan, text.codes), text.names, where)
    else:
        refuse_strays(table.numbers(name), (), where)


def refuse_strays(labels: Float64s, names: Sequence[str], where: Callable[[int], str]) -> None:
    """A few rows outside the usual classes would change the task. With `names`, labels are codes."""
    values, counts = np.unique(labels[~np.isnan(labels)], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    # Counts and ratings thin out by nature, so among them only a much steeper fall shows a mistake.
    is_scale = not names and len(values) > 0 and values[0] >= 0 and bool((np.diff(values) == 1).all())
    for classes in range(2, min(len(values), len(values) if names else _MOST_NUMBERED_CLASSES + 1)):
        usual, rare = order[:classes], order[classes:]
        strays = counts[rare].sum()
        if strays > max(1, _LEAST_CLASS_FRACTION * counts.sum()) or (values[usual] % 1).any():
            continue
        if counts[usual[-1]] >= strays * (100 if is_scale else 5):
            row = int(np.isin(labels, values[rare]).argmax())
            stray, *others = (
                names[int(one)] if names else f"{one:g}" for one in (labels[row], *values[usual])
            )
            raise InputError(
                f"{where(row)}: the label {stray!r} looks like a mistake, since all but {strays:,} of "
                f"{counts.sum():,} labels are {_listed(others)}. Correct it; if it is meant, set the "
                "objective, such as multi:softprob or reg:squarederror."
            )


def labels_as_trained(table: Table, column: str, class_names: Sequence[str]) -> Labels:
    name = table.resolve(column)
    values = _codes(table, name, table.text(name), class_names) if class_names else table.numbers(name)
    if np.isnan(values).all():
        raise InputError(f"{table.name}, column {name!r}: no row has a label.")
    return Labels(name, values, list(class_names))


def order_classes(names: Sequence[str], positive_class: str | None, where: str) -> list[str]:
    """One spelling for each class, since letter case does not tell classes apart."""
    classes = {name.casefold(): name for name in sorted(names, reverse=True)}
    if len(classes) < 2:
        raise InputError(f"{where}: the label has {len(classes)} class and needs two or more.")
    if positive_class is not None:
        positive = str(positive_class).strip().casefold()
        if len(classes) != 2 or positive not in classes:
            raise InputError(
                f"{where}: --positive-class must be one of two classes; there are {_listed(names)}."
            )
        return [classes[key] for key in sorted(classes, key=lambda key: key == positive)]
    if len(classes) > 2:
        return sorted(classes.values(), key=natural_order)
    if pair := event_pair(names):
        return [classes[key] for key in pair]
    raise InputError(f"{where}: name the event with --positive-class; the classes are {_listed(names)}.")


def check_event(class_names: Sequence[str], positive_class: str | None) -> None:
    """A continued model's trees have fixed which class is the event."""
    if positive_class is None or not class_names:
        return
    if order_classes(class_names, positive_class, "The model") != [*class_names]:
        raise InputError(
            f"The model's event is {class_names[1]!r}, and continuing cannot change it. "
            "Name that class as the positive one, or train afresh."
        )


def natural_order(name: str) -> tuple[int, str]:
    """A key that sorts numbered names by their numbers."""
    return len(name) if name.isdigit() else 0, name


def event_pair(names: Sequence[str]) -> tuple[str, str] | None:
    """Two classes in lower case, the event second, if their names say which it is."""
    return next((pair for pair in _EVENT_PAIRS if set(pair) == set(map(str.casefold, names))), None)


def _are_classes(numbers: Float64s) -> bool:
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2:
        return True
    few = len(values) <= _MOST_NUMBERED_CLASSES and counts.min() >= max(
        2, _LEAST_CLASS_FRACTION * counts.sum()
    )
    return bool(few and np.all(values % 1 == 0))


def _codes(table: Table, name: str, text: TextColumn, class_names: Sequence[str]) -> Float64s:
    known = {class_name.casefold(): code for code, class_name in enumerate(class_names)}
    for code, spelling in enumerate(text.names):
        if spelling.casefold() not in known:
            where = table.where(int(np.argmax(text.codes == code)))
            raise InputError(f"{where}, column {name!r}: {spelling!r} is not one of {_listed(class_names)}.")
    return np.array([*(known[spelling.casefold()] for spelling in text.names), np.nan])[text.codes]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10])) + (", ..." if len(names) > 10 else "")
