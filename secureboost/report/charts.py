"""Line charts in percentages of their frame, so that a chart fits any width and its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from secureboost.arrays import Float64s

_MOST_POINTS = 300
_MOST_STEPS = 5
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def percent(self, values: ArrayLike) -> Float64s:
        return np.round(100 * (np.asarray(values, np.float64) - self.low) / (self.high - self.low), 2)

    @property
    def marks(self) -> list[tuple[float, str]]:
        return [(float(self.percent(value)), text) for value, text in self.ticks]


class Series(NamedTuple):
    """`colour` numbers one of the page's colours; None is grey. Without a name it has no key."""

    name: str
    x: ArrayLike
    y: ArrayLike
    colour: int | None
    style: Literal["line", "dashed", "thin", "dots", "area"] = "line"


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    note: str = ""

    def points(self, series: Series) -> list[tuple[float, float]]:
        """From the top left corner."""
        points = np.column_stack([self.x.percent(series.x), np.round(100 - self.y.percent(series.y), 2)])
        kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(np.intp)
        return [(x, y) for x, y in points[kept].tolist()]


def chart(title: str, x: str | Axis, y: str | Axis, series: Sequence[Series], note: str = "") -> Chart:
    """An axis given by its title is fitted to the series."""
    return Chart(
        title,
        axis(x, *(each.x for each in series)) if isinstance(x, str) else x,
        axis(y, *(each.y for each in series)) if isinstance(y, str) else y,
        series,
        note,
    )


def axis(title: str, *values: ArrayLike, least_step: float = 0.0) -> Axis:
    """From one round number to another, around all the values."""
    joined = np.concatenate([np.ravel(each) for each in values])
    low, high = float(joined.min()), float(joined.max())
    if math.isclose(low, high, rel_tol=1e-6):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    wanted = max((high - low) / _MOST_STEPS, least_step)
    unit = 10.0 ** math.floor(math.log10(wanted))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= wanted * (1 - 1e-9))
    ticks = [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(title, ticks[0], ticks[-1], [(tick, short_number(tick, 8)) for tick in ticks])


def fraction_axis(title: str) -> Axis:
    return Axis(title, 0, 1, [(fraction, f"{fraction:.0%}") for fraction in (0, 0.25, 0.5, 0.75, 1)])


def round_axis(rounds: int) -> Axis:
    return axis("Round", 0, rounds, least_step=1)


def short_number(value: float, digits: int) -> str:
    size, prefix = next(
        (each for each in _PREFIXES if 1e4 <= abs(value) < 1e15 and abs(value) >= each[0]), (1, "")
    )
    return f"{value / size:.{digits}g}{prefix}"
