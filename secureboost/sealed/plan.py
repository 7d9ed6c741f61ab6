"""All that is public about a sealed job. The active party writes it, and a passive party checks it."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from secureboost import limits
from secureboost.boosting.interfaces import Feature
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.objectives import output_count, suitable_metrics
from secureboost.boosting.options import ENSEMBLES, OBJECTIVES
from secureboost.crypto.lattice.parameters import MAX_CELLS
from secureboost.sealed.widths import MAX_ROWS, Widths

# Rows times nodes of a level, for which a party keeps g and h: 16 bytes each.
MAX_ROUTED_CELLS = 1 << 28
MAX_GROUPS = 1000
# The losses whose gradients have no bound.
_UNBOUNDED = ("binary:exponential", "reg:squarederror", "count:poisson", "reg:tweedie", "reg:gamma")


class PlannedFeature(BaseModel):
    """`bins` counts the missing bin, and `gaps` says whether any row is in it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    party: int = Field(ge=0, le=limits.MAX_PEERS)
    bins: int = Field(ge=2, le=limits.MAX_BINS + 1)
    categorical: bool
    gaps: bool


class Plan(BaseModel):
    """`features` is the pooled table, and `groups` holds the interaction constraints as positions in it.

    The four flags say only which steps run: rows have weights, there is an L1 penalty, leaves have a largest
    step, some feature is monotone. The values behind them are the active party's private inputs.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    rows: int = Field(ge=limits.MIN_TRAINING_ROWS)
    parties: int = Field(ge=2, le=limits.MAX_PEERS + 1)
    features: list[PlannedFeature] = Field(min_length=1)
    objective: str
    classes: int = Field(ge=0, le=limits.MAX_CLASSES)
    tweedie_power: float = Field(ge=1, lt=2)
    ensemble: str
    max_depth: int = Field(ge=1, le=limits.MAX_DEPTH)
    max_leaves: int = Field(ge=0, le=1 << limits.MAX_DEPTH)
    groups: list[list[Annotated[int, Field(ge=0)]]]
    metric: str
    validation: bool
    weighted: bool
    l1: bool
    bounded: bool
    monotone: bool

    @property
    def outputs(self) -> int:
        return output_count(self.classes)

    @property
    def averages(self) -> bool:
        return self.ensemble in ("forest", "cart")

    @property
    def tied(self) -> int:
        """How many outputs' trees have the same splits, and so grow as one."""
        return self.outputs if self.averages else 1

    @property
    def may_diverge(self) -> bool:
        return self.objective in _UNBOUNDED and not self.averages

    @cached_property
    def widths(self) -> Widths:
        return Widths(self.rows, self.may_diverge, self.tied, self.monotone)

    @cached_property
    def pooled(self) -> list[Feature]:
        """The features, without names."""
        parties = [feature.party for feature in self.features]
        indices = np.arange(len(parties)) - np.searchsorted(parties, parties)
        return [
            Feature(feature.party, index, "", feature.bins, feature.categorical)
            for feature, index in zip(self.features, indices.tolist(), strict=True)
        ]

    @property
    def each_round(self) -> "MetricPlan":
        same = {name: getattr(self, name) for name in MetricPlan.model_fields if hasattr(self, name)}
        return MetricPlan(**same, metrics=[self.metric], sets=1 + self.validation)

    def features_of(self, party: int) -> list[PlannedFeature]:
        return [feature for feature in self.features if feature.party == party]

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.ensemble not in ENSEMBLES or self.objective not in _objectives(self.classes, self.averages):
            raise ValueError("The objective, the ensemble and the classes do not go together.")
        if self.metric not in suitable_metrics(self.objective, self.classes):
            raise ValueError("The metric does not suit the objective.")
        if self.monotone and (self.tied > 1 or self.ensemble == "gbdt"):
            raise ValueError("This ensemble cannot be monotone.")
        return self

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        parties = [feature.party for feature in self.features]
        if parties != sorted(parties) or parties[-1] >= self.parties:
            raise ValueError("The features must be listed party by party.")
        if len(self.groups) > MAX_GROUPS:
            raise ValueError(f"The sealed mode takes at most {MAX_GROUPS:,} groups of interacting features.")
        if any(position >= len(parties) for group in self.groups for position in group):
            raise ValueError("An interaction constraint names a feature that is not in the run.")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.rows > MAX_ROWS:
            raise ValueError(f"The sealed mode trains on at most {MAX_ROWS:,} rows. Use a sample of them.")
        nodes = self.outputs << max(self.max_depth - 2, 0)
        if self.rows * nodes > MAX_ROUTED_CELLS:
            raise ValueError(
                "Trees this deep on this many rows would not fit in memory in the sealed mode. "
                "Lower max_depth, or use fewer rows."
            )
        cells = np.bincount(
            [feature.party for feature in self.features], [feature.bins for feature in self.features]
        )
        if cells.max() > MAX_CELLS or nodes * cells.sum() > limits.MAX_LEVEL_CELLS:
            raise ValueError(
                "The features have too many bins for trees this deep in the sealed mode. "
                "Lower max_bin or max_depth, or use fewer features."
            )
        return self


class MetricPlan(BaseModel):
    """All that is public about measuring a model. Only the active party knows which rows are in each set."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rows: int = Field(ge=1, le=MAX_ROWS)
    objective: str
    classes: int = Field(ge=0, le=limits.MAX_CLASSES)
    tweedie_power: float = Field(ge=1, lt=2)
    averages: bool
    weighted: bool
    metrics: list[str] = Field(min_length=1)
    sets: int = Field(ge=1, le=2)

    @property
    def outputs(self) -> int:
        return output_count(self.classes)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.objective not in _objectives(self.classes, self.averages):
            raise ValueError("The objective, the ensemble and the classes do not go together.")
        if len(set(self.metrics) & set(suitable_metrics(self.objective, self.classes))) < len(self.metrics):
            raise ValueError("A metric is repeated, or does not suit the objective.")
        return self


def _objectives(classes: int, averages: bool) -> list[str]:
    if classes == 1:
        return []
    if averages:
        return ["gini" if classes else "reg:squarederror"]
    kinds = "multi" if classes > 2 else "binary" if classes else ("reg", "count")
    return [name for name in OBJECTIVES if name.startswith(kinds)]


def find_gaps(local: LocalFeatures) -> list[bool]:
    """Whether each of a party's features is missing in any of its rows."""
    highest = local.binned.max(axis=1, initial=0).tolist()
    return [bin == feature.bins - 1 for bin, feature in zip(highest, local.features, strict=True)]
