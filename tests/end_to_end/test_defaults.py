"""The mode that a run takes when none is named, and what each operator is told."""

import re
import shlex

import numpy as np
import pytest

from secureboost import Party, SecureBoostRegressor
from secureboost.errors import InputError, RefusedError
from secureboost.party.folder import PartyFolder
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.parties import Parties, cli, make_frames

ACTIVE, PASSIVE = make_frames(150, (1, 2), overlap=1)
SMALL = ("--n-estimators=2", "--max-depth=1", "--max-bin=4", "--retry-seconds=0")
ROOMY = ["min_rows=100", "disclosure_limit=1"]
SUMS = "the active party the sums of gradients"


@pytest.fixture
def pair(tmp_path):
    with Parties(tmp_path) as parties:
        parties.share("telco", "d", PASSIVE, terms=ROOMY)
        parties.telco = tmp_path / "telco"
        yield parties


def allow(parties, *modes):
    cli("policy", parties.telco, "d", "--with=bank", f"--set=modes={list(modes)}")


def test_a_new_grant_is_sealed_alone_and_a_refusal_says_what_agreeing_shows(pair):
    trained = pair.train(ACTIVE, "d", "m", *SMALL)
    assert (trained.json["mode"], trained.json["cipher"]) == ("sealed", "lattice")
    assert "Mode: sealed" in trained.stderr and not cli("policy", pair.telco).stderr
    with pytest.raises(RefusedError, match=f"Agreeing to blind would show {SUMS}.*change modes"):
        pair.train(ACTIVE, "d", "m", *SMALL, "--mode=blind")
    with pytest.raises(
        RefusedError, match=r"a passive party which rows are in the same tree node.*change modes"
    ):
        pair.train(ACTIVE, "d", "m", *SMALL, "--mode=classic")


def test_a_grant_that_names_no_mode_stays_blind_and_both_hear_how_to_end_that(pair, caplog):
    with PartyFolder(pair.telco).editing() as config:
        del config["datasets"]["d"]["shared"]["bank"]["modes"]
    pair.share("telco", "d", PASSIVE, terms=ROOMY)
    trained = pair.train(ACTIVE, "d", "m", *SMALL)
    assert trained.json["mode"] == "blind"
    for told in trained.stderr, caplog.text, cli("policy", pair.telco).stderr:
        assert SUMS in told
        (command,) = re.findall("`secureboost (.*)`", told)
    cli(*(pair.telco if word == "DIR" else word for word in shlex.split(command)))
    assert pair.train(ACTIVE, "d", "m", *SMALL).json["mode"] == "sealed"


def test_a_resumed_or_continued_run_keeps_its_mode(pair):
    allow(pair, "blind")
    with after_round(1, press_ctrl_c):
        pair.train(ACTIVE, "d", "m", *SMALL)
    allow(pair, "sealed", "blind")
    assert (pair.bank / "checkpoints/m.npz").exists()
    assert pair.train(ACTIVE, "d", "m", *SMALL, "--resume").json["mode"] == "blind"
    assert pair.train(ACTIVE, "d", "m", *SMALL, "--continue-from=m").json["mode"] == "blind"


def test_a_python_objective_takes_blind_only_where_it_is_allowed(pair):
    federation = Party.open(pair.bank).connect("telco:d", id="id")
    model = SecureBoostRegressor(
        federation, objective=lambda y, margin: (margin - y, np.ones_like(y)), n_estimators=1, max_depth=1
    )
    with pytest.raises(InputError, match=r"built-in objective, or ask telco to allow the mode blind"):
        model.fit(ACTIVE.drop(columns="y"), ACTIVE.y)
    allow(pair, "sealed", "blind")
    with pytest.warns(UserWarning, match="The mode is blind"):
        model.fit(ACTIVE.drop(columns="y"), ACTIVE.y)
    assert model.model_.part.options["mode"] == "blind"


def test_screening_is_the_only_blind_run_that_a_sealed_grant_answers(pair):
    screen = "screen", pair.bank, pair.write("bank", ACTIVE), "--id=id", "--label=y", "--peer=telco:d"
    assert "telco.f2" in cli(*screen).stdout
    spent = cli("policy", pair.telco, "--json").json["grants"][0]["spent"]
    assert spent["disclosure_limit"] == pytest.approx(2 / 150)
    # The first routes its rows. The second finds no split, and commits.
    for more in ["--features=telco.f1"], ["--gamma=1e6"], ["--n-estimators=2"], ["--mode=classic"]:
        with pytest.raises(RefusedError, match="the allowed modes are sealed"):
            pair.train(ACTIVE, "d", "screen", *SMALL, "--n-estimators=1", "--mode=blind", *more)
    assert not Party.open(pair.telco).shares()
