"""The bounds on a sealed model's outputs: for each person, on narrow models, and on runs."""

from collections import Counter, defaultdict
from contextlib import closing

import numpy as np
import pytest

from secureboost import Party
from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.interfaces import Split
from secureboost.boosting.lookup import Record, StoredLookup
from secureboost.errors import RefusedError
from secureboost.party.config import Grant
from secureboost.passive import ledger as ledger_module
from secureboost.passive.bounds import BoundError, Bounds, ScoringModel, year_so_far
from secureboost.passive.ledger import Cost, Ledger
from tests.parties import Parties, cli, make_frames

COLUMNS = [f"c{number}" for number in range(12)]
FEATURES = [FeatureBins(name, (1,) * 33, tuple(map(float, range(31)))) for name in COLUMNS]
SOMEONE = np.array([7], np.uint64)
STUMP = ("--mode=sealed", "--n-estimators=1", "--max-depth=1", "--retry-seconds=0")


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path)) as opened:
        yield opened


def trees(count, columns=range(12), seed=0, splits=30):
    """Each tree as its splits."""
    rng = np.random.default_rng(seed)
    return [
        [Split(int(rng.choice(columns)), tuple(range(rng.integers(1, 32)))) for _ in range(splits)]
        for _ in range(count)
    ]


def model(name, grown, **facts):
    records = [Record(tree, 0, split) for tree, splits in enumerate(grown) for split in splits]
    return ScoringModel(str(name), StoredLookup.model_construct(features=FEATURES, records=records), **facts)


def refusals(ledger, models, columns=COLUMNS, **terms):
    """For each model in turn, the term that stops it."""
    bounds, found = Bounds(ledger, "bank", Grant(columns=columns, **terms)), []
    for each in models:
        try:
            bounds.charge(each, SOMEONE)
            found.append(None)
        except BoundError as error:
            found.append(error.term)
    return found


def test_the_counts_are_those_of_a_dictionary(tmp_path):
    rng, scores, models = np.random.default_rng(0), Counter(), defaultdict(set)
    everybody = rng.integers(0, 2**64, 1500, np.uint64)
    everybody[:500] >>= np.uint64(12)
    for step in range(30):
        marks, number = rng.choice(everybody, rng.choice([1, 40, 900])), int(rng.integers(step + 1))
        with closing(Ledger(tmp_path)) as ledger, ledger.people("bank") as people:
            known = set(scores)
            if step % 3 == 0:
                assert people.meet(marks) == len(set(marks.tolist()) - known)
            counts = people.count_scores(marks, number, keep=True)
        for mark in marks.tolist():
            scores[mark] += 1
            models[mark].add(number)
        assert counts.scores.tolist() == [scores[mark] for mark in marks.tolist()]
        assert counts.models.tolist() == [len(models[mark]) for mark in marks.tolist()]
    with closing(Ledger(tmp_path)) as ledger, ledger.people("bank") as people:
        assert people.most() == (max(scores.values()), max(map(len, models.values())))


def test_a_refused_batch_counts_for_nobody_and_a_new_year_starts_afresh(ledger, monkeypatch):
    bounds, wide = (
        Bounds(ledger, "bank", Grant(columns=COLUMNS, max_scores_per_person=2)),
        model("m", trees(20)),
    )
    both = np.array([7, 8], np.uint64)
    bounds.charge(wide, np.repeat(SOMEONE, 2))
    ledger.charge("bank", "d", Cost(ids=5, runs=1), yearly=True)
    ledger.charge("bank", "d", Cost(ids=3))
    with pytest.raises(BoundError, match="may have 2 scores a year"):
        bounds.charge(wide, both)
    bounds.charge(wide, both[1:])
    assert bounds.have_room("m", both).tolist() == [False, True]
    assert ledger.spent("bank", "d") == Cost(ids=8, runs=1)
    next_year = ledger_module.this_year() + 1
    monkeypatch.setattr(ledger_module, "this_year", lambda: next_year)
    assert bounds.have_room("m", both).all() and ledger.spent("bank", "d") == Cost(ids=3)


def test_a_peer_under_a_new_name_keeps_its_counts(ledger):
    for peer in "bank", "lender", "other":
        Bounds(ledger, peer, Grant(columns=COLUMNS)).charge(model(peer, trees(20, seed=len(peer))), SOMEONE)
    ledger.link(["bank", "lender"])
    assert [list(year_so_far(ledger, peer).values()) for peer in ("lender", "other")] == [
        [2, 2, 0],
        [1, 1, 0],
    ]


def test_monthly_models_with_a_challenger_pass_and_more_do_not(ledger):
    monthly = [model(number, trees(25, seed=number)) for number in range(27)]
    assert refusals(ledger, monthly[:26] + monthly[:21] + monthly[26:]) == [None] * 47 + [
        "max_models_per_person"
    ]


LONG, HELD = trees(30), "max_narrow_models"
SERIES = {
    "one model a column": ([model(n, trees(25, [n])) for n in range(3)], [None, HELD, HELD]),
    "a few columns each": ([model(n, trees(25, range(n, n + 5))) for n in range(2)], [None, HELD]),
    "the same few columns again": ([model(n, trees(25, [1, 2], n)) for n in range(4)], [None] * 4),
    "one tree more": ([model(n, LONG[:n]) for n in (20, 21, 22, 28)], [None, None, HELD, None]),
    "one tree fewer": ([model(n, LONG[:n]) for n in (22, 21, 20)], [None, None, HELD]),
    "a few trees each": ([model(n, trees(3, seed=n)) for n in range(2)], [None, HELD]),
    "coarse toys": ([model(n, trees(2, seed=n, splits=2)) for n in range(8)], [None] * 8),
    "one column, continued on all": (
        [model(n, trees(25, [n]) + trees(25, seed=n), continued_at=[25]) for n in range(2)],
        [None, HELD],
    ),
    "approved": ([model(n, trees(25, [n]), approved=n == 1) for n in range(3)], [None, None, HELD]),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_series_of_narrow_models_is_held(ledger, name):
    assert refusals(ledger, SERIES[name][0]) == SERIES[name][1]


def test_a_party_with_one_column_holds_nothing(ledger):
    steps = [model(n, trees(9, [0])[:n]) for n in range(1, 9)]
    assert refusals(ledger, steps, COLUMNS[:1]) == [None] * 8


@pytest.fixture
def world(tmp_path):
    with Parties(tmp_path) as parties:
        parties.frame, parties.theirs = make_frames(1300, (1, 2))
        parties.share("telco", "d", parties.theirs, terms=['modes=["sealed"]'])
        parties.set = lambda *terms: cli(
            "policy", tmp_path / "telco", "d", "--with=bank", *(f"--set={term}" for term in terms)
        )
        parties.spent = lambda: cli("policy", tmp_path / "telco", "--json").json["grants"][0]["spent"]
        yield parties


def test_runs_need_rows_are_counted_and_pay_for_ids_once(world):
    with pytest.raises(RefusedError, match=r"at least 1,000 ids in common.*min_rows"):
        world.train(world.frame[:999], "d", "m", *STUMP)
    assert not any(world.spent().values())
    world.set("max_runs=2")
    costs = world.train(world.frame, "d", "m", *STUMP, "--dry-run").json["costs"]
    assert costs[-1] == {"peer": "telco", "limit": "max_runs", "cost": 1, "left": 2}
    for _ in range(2):
        world.train(world.frame, "d", "m", *STUMP)
    assert {term: spent for term, spent in world.spent().items() if spent} == {"max_ids": 1170, "max_runs": 2}
    with pytest.raises(RefusedError, match="max_runs"):
        world.train(world.frame, "d", "m", *STUMP)
    world.set("max_runs=3")
    with pytest.raises(RefusedError, match="min_rows"):
        world.train(world.frame[:1010], "d", "m", *STUMP)


def test_a_held_model_scores_once_approved_and_people_count_under_any_data_set(world):
    world.set("max_scores_per_person=2")
    for alias in "f1", "f2":
        world.train(world.frame, "d", alias, *STUMP, "--max-depth=4", f"--features=telco.{alias}")
    world.predict(world.frame, "f1")
    with pytest.raises(
        RefusedError, match=r"held for approval.*secureboost approve DIR \w{32} --with bank"
    ) as held:
        world.predict(world.frame, "f2")
    assert "p1c1" not in str(held.value)
    Party.open(world.root / "telco").approve("f2", "bank")
    assert world.predict(world.frame, "f2").prediction.nunique() > 4
    assert list(world.spent().values())[-3:] == [2, 2, 2]
    world.restart("telco")
    world.share("telco", "e", world.theirs[1:], terms=['modes=["sealed"]', "max_scores_per_person=2"])
    world.train(world.frame, "e", "other", *STUMP)
    cli("approve", world.root / "telco", "other", "--with=bank")
    with pytest.raises(RefusedError, match="max_scores_per_person"):
        world.predict(world.frame, "other")
