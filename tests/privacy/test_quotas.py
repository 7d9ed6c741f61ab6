"""The disclosure limit and the quotas on ids and routed rows last, whatever is restarted or renamed."""

import re
import shlex

import pytest

from secureboost.errors import RefusedError
from secureboost.party.config import Grant
from secureboost.transport import federation_pb2 as wire
from tests.parties import BLIND, cli, make_frames
from tests.privacy.recorded import SMALL, RecordedParties, align, plan_for

pytestmark = pytest.mark.usefixtures("same_key")
# With no feature of its own, the active party must split on the peer's.
ACTIVE, PASSIVE = make_frames(100, widths=(0, 2), overlap=1)
SMALL_COST = 2 / 100


@pytest.fixture
def parties(tmp_path):
    with RecordedParties(tmp_path) as parties:
        yield parties


def spent(parties, dataset="table"):
    return cli("policy", parties.root / "telco", dataset, "--json").json["grants"][0]["spent"]


def quoted(parties, active, *options, dataset="table"):
    costs = parties.train(active, dataset, "model", *options, "--dry-run").json["costs"]
    return {each["limit"]: (each["cost"], each["left"]) for each in costs}


def test_the_default_limit_has_room_for_two_default_runs_on_ten_thousand_rows(parties):
    active, passive = make_frames(10_000, widths=(1, 1), overlap=1)
    parties.share("telco", "table", passive, terms=[BLIND])
    cost, left = quoted(parties, active)["disclosure_limit"]
    assert 2 * cost <= left == Grant(columns=[]).disclosure_limit
    with pytest.raises(RefusedError, match=r"would disclose 0\.2 equations a row"):
        parties.train(active[:1000], "table", "model")


def test_a_dry_run_spends_nothing_and_quotes_what_the_run_spends(parties):
    parties.share("telco", "table", PASSIVE)
    options = ["--n-estimators=2", "--max-depth=2", "--max-bin=4"]
    costs = {limit: cost for limit, (cost, _) in quoted(parties, ACTIVE, *options).items()}
    assert not parties.last().bodies("blob") and not any(spent(parties).values())
    parties.train(ACTIVE, "table", "model", *options)
    sums = sum(request.slots for request in parties.last().bodies("sum"))
    assert {term: amount for term, amount in spent(parties).items() if amount} == pytest.approx(costs)
    assert costs == {"disclosure_limit": 2 * sums / 100, "max_ids": 100, "max_routed_rows": 400}


def test_what_was_disclosed_outlives_restarts_and_new_names(parties):
    telco, terms = parties.root / "telco", [f"disclosure_limit={1.5 * SMALL_COST}", BLIND]
    settings = [f"--set={term}" for term in terms]

    def assert_used_up(dataset):
        with pytest.raises(RefusedError, match=r"0\.02 equations a row, and 0\.01 are left"):
            parties.train(ACTIVE, dataset, "another-name", *SMALL)

    parties.share("telco", "table", PASSIVE, terms=terms)
    parties.train(ACTIVE, "table", "model", *SMALL)
    parties.restart("telco")
    assert_used_up("table")

    cli("unshare", telco, "table")
    parties.share("telco", "copy", PASSIVE, terms=terms)
    assert_used_up("copy")
    parties.share("telco", "copy", PASSIVE.assign(p1c0=1), terms=terms)
    assert_used_up("copy")
    refreshed = parties.write("telco-copy", PASSIVE.assign(p1c0=2))
    cli("share", telco, "same-file", refreshed, "--id=id", "--with=bank", *settings)
    assert_used_up("same-file")

    parties.share("telco", "unrelated", PASSIVE.assign(p1c0=3), terms=terms)
    assert quoted(parties, ACTIVE, *SMALL, dataset="unrelated")["disclosure_limit"] == (0.02, 0.03)

    cli("untrust", telco, "bank")
    cli("trust", telco, parties.bank / "identity.pem", "--name=rebranded")
    cli("share", telco, "copy", refreshed, "--id=id", "--with=rebranded", *settings)
    assert_used_up("copy")


def test_the_refusals_own_command_tops_up_just_enough(parties):
    parties.share("telco", "table", PASSIVE, terms=[BLIND, "disclosure_limit=0.0075"])
    with pytest.raises(RefusedError) as refusal:
        parties.train(ACTIVE, "table", "model", *SMALL)
    (command,) = re.findall("`secureboost (.*)`", str(refusal.value))
    cli(*(parties.root / "telco" if word == "DIR" else word for word in shlex.split(command)))
    parties.train(ACTIVE, "table", "model", *SMALL)
    with pytest.raises(RefusedError, match="disclosure_limit"):
        parties.train(ACTIVE, "table", "model", *SMALL)


def test_few_matches_cost_more_and_are_refused_before_any_sum(parties):
    parties.share("telco", "table", PASSIVE, terms=[BLIND, f"disclosure_limit={SMALL_COST}"])
    half_strangers = ACTIVE.assign(id=ACTIVE["id"].where(ACTIVE.index < 50, "x" + ACTIVE["id"]))
    with pytest.raises(RefusedError, match=r"would disclose 0\.04"):
        parties.train(half_strangers, "table", "model", *SMALL)
    assert not parties.last().bodies("sum") and spent(parties)["disclosure_limit"] == 0


def test_two_runs_at_once_cannot_both_spend_what_is_left(parties, key):
    parties.share("telco", "table", PASSIVE, terms=[BLIND, f"disclosure_limit={SMALL_COST}"])
    with parties.dial() as link:
        align(link, ACTIVE, plan_for(ACTIVE, "table", max_depth=1, mode="blind"))
        link.tell(wire.Begin(public_key=key.public_key.to_bytes()))
        link.expect(wire.Features)
        with pytest.raises(RefusedError, match="and 0 are left"):
            parties.train(ACTIVE, "table", "model", *SMALL)
    parties.train(ACTIVE, "table", "model", *SMALL)


@pytest.mark.parametrize("quota", ["max_ids", "max_routed_rows"])
def test_quotas_add_up_over_training_prediction_and_restarts(parties, quota):
    parties.share("telco", "table", PASSIVE, terms=[BLIND, f"{quota}=150"])
    parties.train(ACTIVE, "table", "model", *SMALL)
    parties.restart("telco")
    with pytest.raises(RefusedError, match=f"51 (ids|rows), and 50 are left.*{quota}"):
        parties.predict(ACTIVE[:51], "model")
    assert not parties.last().bodies("route")
    parties.predict(ACTIVE[:50], "model")
    assert spent(parties)[quota] == 150
