"""Real parties, joined in memory: they equal the twin, and open what the threat model lists and no more."""

import numpy as np
import pytest

from secureboost.crypto.mpc import ACTIVE
from secureboost.crypto.sums.lattice import LatticeSums
from secureboost.sealed.fixed import OPENED_BITS
from secureboost.sealed.predictor import SealedPredictor
from tests.boosting.harness import as_text, make_labels, make_parties, make_table
from tests.crypto.mpc_parties import Federation
from tests.crypto.test_sums import under_paillier
from tests.sealed.harness import combined, prepared, run_real, values

ROWS = 120
TABLE, SIGNAL = make_table(rows=ROWS)
WEIGHTS = np.random.default_rng(2).uniform(0.2, 3, ROWS)
HELD_OUT = np.arange(ROWS) % 5 == 0
COLUMNS = [as_text(TABLE[:, 0] % 5), TABLE[:, 1], as_text(TABLE[:, 3]), as_text(TABLE[:, 4] % 4), TABLE[:, 2]]


def job(objective="binary:logistic", cuts=(2,), table=TABLE, signal=SIGNAL, max_bin=5, **options):
    labels, classes = make_labels(objective, signal)
    parties = make_parties(table, cuts, max_bin)
    return prepared(table, labels, classes, parties=parties, objective=objective, **options)


def assert_equals_twin(parts, twin):
    assert [combined(trees) for trees in zip(*(part.trees for part in parts), strict=True)] == twin.trees
    assert [part.features.table.records for part in parts] == [table.records for table in twin.tables]
    assert parts[0].history == twin.history[-len(parts[0].history) :]
    assert np.array_equal(parts[0].gains, twin.gains())
    sums = SealedPredictor(twin.twin(), twin.trees, twin.plan.outputs).predict(twin.parties, twin.plan.rows)
    assert np.array_equal(parts[0].sums, sums)
    for part in parts[1:]:
        assert part.gains is None and part.sums is None and not any(part.history)
        assert all(tree.units is None for tree in part.trees)


@pytest.mark.parametrize(
    ("objective", "cuts", "options"),
    [
        ("binary:logistic", (2,), {"max_depth": 1, "weights": WEIGHTS, "subsample": 0.7}),
        ("binary:logistic", (0, 2, 4), {"rows": ~HELD_OUT, "validation": HELD_OUT, "colsample_bytree": 0.5}),
        ("multi:softprob", (1, 3), {"table": COLUMNS, "max_leaves": 5}),
        (
            "count:poisson",
            (2,),
            {"max_depth": 2, "monotone_constraints": {"x2": 1, "x0": -1}, "reg_alpha": 1},
        ),
        ("reg:tweedie", (2, 2), {"max_depth": 2, "interaction_constraints": [["x0", "x2"]]}),
        ("reg:pseudohubererror", (2,), {"max_depth": 2, "ensemble": "additive"}),
        ("binary:exponential", (2, 4), {"max_depth": 2, "ensemble": "gbdt"}),
        ("multi:softprob", (1,), {"table": COLUMNS, "max_depth": 2, "ensemble": "forest"}),
    ],
)
def test_real_parties_equal_the_twin(objective, cuts, options):
    model = job(objective, cuts, **options)
    assert_equals_twin(run_real(model, 2), model.grown(2))


def test_a_tree_of_depth_8():
    model = job("reg:squarederror", (2, 4), max_depth=8, reg_lambda=0)
    twin = model.grown(1)
    assert max(record.depth for table in twin.tables for record in table.records) == 7
    assert_equals_twin(run_real(model, 1), twin)


def test_under_paillier():
    model = job(cuts=(1, 2), table=TABLE[:40, :3], signal=SIGNAL[:40], max_depth=2, min_child_weight=0.2)
    assert_equals_twin(run_real(model, 1, under_paillier()), model.grown(1))


def test_a_resumed_run_gives_the_same_model_on_other_shares():
    model = job("reg:squarederror", (2, 4), max_depth=2, subsample=0.8)
    unbroken = run_real(model, 2)
    for part in unbroken:
        part.trees, part.lost = part.trees[:1], part.trees[1]
    resumed = run_real(model, 2, parts=unbroken)
    assert_equals_twin(resumed, model.grown(2))
    for before, after in zip(unbroken, resumed, strict=True):
        assert not set(before.lost.weight) & set(after.trees[1].weight)


@pytest.fixture(scope="module")
def watched():
    """Three parties, each of which owns a node. The two passive ones have sorted categories."""
    model = job("reg:squarederror", (1, 3), table=[COLUMNS[4], *COLUMNS[:4]], max_depth=4)
    return model.grown(1), run_real(model, 1)


def test_all_that_is_opened(watched):
    twin, parts = watched
    learned = [{o.purpose for o in part.openings if o.values is not None} for part in parts]
    assert learned[0] == {"tree shape", "split", "overflow", "metric", "total gain", "scores"}
    assert learned[1] == learned[2] == {"tree shape", "split", "categories"}

    tree = twin.trees[0]
    for party, part in enumerate(parts):

        def opened(purpose, part=part):
            return [o.values for o in part.openings if o.purpose == purpose and o.values is not None]

        shape = np.concatenate(opened("tree shape")) - 1
        assert shape.tolist() == tree.party[: len(shape)]
        assert len(np.concatenate(opened("split"))) == tree.party.count(party)
        if party == ACTIVE:
            assert opened("overflow") == [False]
            assert [each.shape for each in opened("metric") + opened("total gain")] == [(3, 1), (3, 5)]
            assert all(each[1].max() < 1 << OPENED_BITS for each in opened("metric") + opened("total gain"))
        else:
            assert len(np.concatenate(opened("categories"))) == tree.party.count(party)


def test_it_takes_every_party_to_open_a_stored_tree(watched):
    twin, parts = watched

    def distance(some):
        tree = combined([parts[party].trees[0] for party in some]).model_copy(
            update={"units": twin.trees[0].units}
        )
        return min(
            np.abs(values(tree, name) - values(twin.trees[0], name)).min() for name in ("weight", "cover")
        )

    assert distance([0, 1, 2]) == 0
    assert all(distance(some) > 1e3 for some in ([0], [1], [2], [0, 1], [0, 2], [1, 2]))


def test_message_sizes_follow_from_the_plan_and_the_shapes():
    def sizes(model):
        federation = Federation()
        parts = run_real(model, 2, LatticeSums, federation=federation)
        traffic = [[len(message) for message in channel.received] for channel in federation.channels]
        return [tree.party for tree in parts[0].trees], parts[1].features.table.records, traffic

    def model_of(seed, **options):
        table, signal = make_table(seed, ROWS)
        columns = [table[:, 2], as_text(table[:, 0] % 4), table[:, 5]]
        weights = np.random.default_rng(seed).uniform(1, 1 + 9 * seed, ROWS)
        return job(cuts=(0,), table=columns, signal=signal, weights=weights, max_depth=2, **options)

    one, other = model_of(0), model_of(1, scale_pos_weight=2, reg_lambda=3, subsample=0.9, learning_rate=0.1)
    assert one.plan == other.plan
    first, second, pruned = sizes(one), sizes(other), sizes(model_of(0, gamma=1e3))
    assert first[0] == second[0] and first[1] != second[1] and first[2] == second[2]
    assert first[0] != pruned[0] and first[2] != pruned[2]
