"""One round of sealed boosting. The active party keeps the loop over rounds, and tells the others of each."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from secureboost import limits
from secureboost.arrays import Int64s
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.metrics import undefined_metric
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared
from secureboost.errors import ProtocolError
from secureboost.sealed.additive import with_guard
from secureboost.sealed.candidates import SealedCandidates
from secureboost.sealed.gradients import DivergenceCheck, take_gradients
from secureboost.sealed.grower import Grower
from secureboost.sealed.histograms import OpenSums, PooledSums
from secureboost.sealed.inputs import PrivateInputs
from secureboost.sealed.leaves import finish_trees
from secureboost.sealed.metrics import RowSets, open_metrics
from secureboost.sealed.penalties import SealedPenalties
from secureboost.sealed.plan import Plan, find_gaps
from secureboost.sealed.predictor import SealedPredictor
from secureboost.sealed.scores import Known, Scores
from secureboost.sealed.tree import SealedTree, record_count


class SealedBooster:
    """One job on one connection. Every party makes the same calls, and only the active party has `inputs`.

    `own` holds the features of the parties that this process plays. The run goes on from `trees`: the rows'
    margins are predicted from them, exactly, and records that they do not use leave the lookup tables.
    After any error, start again with a new booster on a new connection.
    """

    def __init__(
        self,
        mpc: Arithmetic,
        plan: Plan,
        own: Sequence[LocalFeatures],
        open_sums: OpenSums,
        trees: Sequence[SealedTree] = (),
        inputs: PrivateInputs | None = None,
    ) -> None:
        if (inputs is not None) != mpc.plays(ACTIVE):
            raise ValueError("The active party has the private inputs, and no other party does.")
        _check_plan(mpc, plan, own)
        self._mpc, self._plan, self._own = mpc, plan, own
        self._inputs = inputs = inputs or PrivateInputs.blank(plan)
        self.rounds = len(trees) // plan.outputs
        self._totals = SealedPredictor(mpc, trees, plan.outputs).totals(own, plan.rows)
        for local in own:
            local.table.truncate(record_count(trees, local.party))
        self._fit = inputs.loss.fit(mpc, self._totals, self.rounds) if trees else inputs.loss.first_fit(mpc)
        self._known = Known.of(inputs.targets, inputs.loss.base, inputs.loss.unit)
        self._sets = RowSets(mpc, self._known.weights, plan.weighted)
        self._divergence = DivergenceCheck(mpc, inputs) if plan.may_diverge else None
        self._sums = PooledSums(mpc, plan, own, open_sums)

    def add_round(self, number: int, sampled: Int64s) -> tuple[list[SealedTree], dict[str, float]]:
        """Return this party's part of the round's trees and, at the active party, the metrics after it."""
        mpc, plan, inputs = self._mpc, self._plan, self._inputs
        if number != self.rounds or number >= limits.MAX_ROUNDS:
            raise ProtocolError("The round asked for does not follow the trees so far.")
        if not len(sampled) or any(a >= b for a, b in pairwise([-1, *sampled, len(plan.features)])):
            raise ProtocolError("A round's features must be the plan's, in ascending order.")
        if self._divergence and self._fit.sizes:
            self._divergence.check(self._fit.sizes)
        gradients = take_gradients(mpc, inputs, self._fit, number)
        penalties = SealedPenalties(
            mpc, plan, inputs.rules.penalties, gradients.g_unit, gradients.curvature_unit
        )
        candidates = SealedCandidates(plan, np.asarray(sampled, np.int64))
        grower = Grower(
            mpc, plan, self._own, self._sums, candidates, penalties, inputs.rules.constraints.signs
        )
        levels = grower.grow(number * plan.outputs, gradients.vectors)
        trees = finish_trees(mpc, inputs, gradients, levels, penalties.inverse_shift)
        if plan.ensemble == "additive":
            trees = [with_guard(tree, at, self._own) for at, tree in enumerate(trees, number * plan.outputs)]

        self._totals = self._totals + SealedPredictor(mpc, trees, plan.outputs).totals(self._own, plan.rows)
        self.rounds += 1
        self._fit = inputs.loss.fit(mpc, self._totals, self.rounds)
        return trees, self._round_metrics()

    def totals_without(self, last_trees: Sequence[SealedTree]) -> Shared:
        """(rows, outputs): the sums of the rows' leaves, as they were before the last few rounds."""
        predictor = SealedPredictor(self._mpc, last_trees, self._plan.outputs)
        return self._totals - predictor.totals(self._own, self._plan.rows)

    def close(self) -> None:
        self._sums.close()

    def _round_metrics(self) -> dict[str, float]:
        plan, metrics = self._plan, {}
        scores = Scores(self._mpc, plan.each_round, self._known, self._totals, self.rounds, self._fit)
        for name, found in zip(
            self._inputs.targets.masks, open_metrics(scores, self._sets) or (), strict=False
        ):
            if not found:
                raise undefined_metric(name, plan.metric)
            metrics[f"{name}-{plan.metric}"] = found[plan.metric]
        return metrics


def _check_plan(mpc: Arithmetic, plan: Plan, own: Sequence[LocalFeatures]) -> None:
    if plan.parties != mpc.party_count:
        raise ProtocolError("The plan has the wrong number of parties.")
    described = {
        local.party: [
            (feature.bins, feature.categorical, gaps)
            for feature, gaps in zip(local.features, find_gaps(local), strict=True)
        ]
        for local in own
    }
    for party in filter(mpc.plays, range(plan.parties)):
        planned = [(feature.bins, feature.categorical, feature.gaps) for feature in plan.features_of(party)]
        if planned != described.get(party, []) or any(local.binned.shape[1] != plan.rows for local in own):
            raise ProtocolError("The plan does not describe this party's rows and features.")
