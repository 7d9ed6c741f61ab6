"""A refreshed table that is broken does not go live, and ordinary change does."""

import sqlite3
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import pytest
from prometheus_client import REGISTRY

from secureboost.active.connection import PeerData
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.online import make_query, open_session
from secureboost.api.doctor import check_folder
from secureboost.errors import InputError, RefusedError, SecureBoostError
from secureboost.party.folder import PartyFolder
from tests.parties import OPEN_TERMS, Parties, cli
from tests.service.office import eventually, replace_file

ROWS = np.arange(300)
TABLE = pd.DataFrame(
    {
        "id": [f"{row:04d}" for row in ROWS],
        "calls": 100 + ROWS % 2 * 50 + ROWS % 7,
        "plan": np.array(["basic", "family", "max"])[ROWS % 3],
        "joined": [f"2020-{1 + row % 12:02d}-15" for row in ROWS],
    }
)
OWN = TABLE[["id"]].assign(y=ROWS % 2)
QUICK = "--mode=classic", "--max-depth=1", "--n-estimators=1"
TERMS = [f"--set={term}" for term in OPEN_TERMS]


def text(frame):
    return frame.to_csv(index=False)


BROKEN = {
    "half the lines": (text(TABLE[:150]), "150 rows"),
    "cut in a value": (text(TABLE[["id", "plan", "joined", "calls"]][:280])[:-2], "half written"),
    "an empty column": (text(TABLE.assign(calls=None)), "'calls'"),
    "a half empty column": (text(TABLE.assign(plan=TABLE.plan.where(ROWS < 140))), "'plan'"),
    "a column of NULL": (text(TABLE.assign(plan="NULL")), "'plan'"),
    "a column of zeros": (text(TABLE.assign(calls=0)), "'calls'"),
    "a column of errors": (text(TABLE.assign(calls="#REF!")), "'calls'"),
    "new categories": (text(TABLE.assign(plan="tariff " + TABLE.plan)), "'plan'"),
    "codes for categories": (text(TABLE.assign(plan=ROWS % 3)), "'plan'"),
    "numbers for dates": (text(TABLE.assign(joined=43845 + ROWS)), "'joined'"),
    "ids without zeros": (text(TABLE.assign(id=ROWS)), "leading zeros"),
}


@pytest.fixture
def telco(tmp_path):
    for name in "telco", "bank":
        cli("init", tmp_path / name, f"--name={name}")
    cli("trust", tmp_path / "telco", tmp_path / "bank/identity.pem")
    return tmp_path / "telco"


def share(telco, *options, name="d", file="table.csv"):
    return cli("share", telco, name, telco.parent / file, "--id=id", "--with=bank", *options)


def doctor(telco, name="d"):
    return next(each for each in check_folder(PartyFolder(telco)) if each.check == f"data set {name}")


@pytest.mark.parametrize(("broken", "named"), BROKEN.values(), ids=BROKEN)
def test_doctor_fails_on_a_broken_table_until_it_is_accepted(telco, broken, named):
    (file := telco.parent / "table.csv").write_text(text(TABLE))
    share(telco)
    file.write_text(broken)
    found = doctor(telco)
    assert not found.ok and named in found.text and "secureboost accept" in found.text
    with pytest.raises(InputError, match="--accept"):
        share(telco, "--until=2099-01-01")
    assert named in cli("accept", telco, "d").stderr
    assert doctor(telco).ok


def test_a_column_that_is_not_shared_may_break(telco):
    replace_file(file := telco.parent / "table.csv", TABLE)
    share(telco, "--columns=calls")
    replace_file(file, TABLE.assign(plan=None))
    assert doctor(telco).ok


def test_a_damaged_summary_is_named_and_replaced(telco):
    replace_file(telco.parent / "table.csv", TABLE)
    share(telco)
    summary = telco / "tables/d.json"
    assert "family" not in summary.read_text()
    summary.write_text("{")
    assert "d.json" in doctor(telco).text
    cli("accept", telco, "d")
    assert doctor(telco).ok


def is_healthy(parties, address, *options):
    with suppress(SecureBoostError):
        return "SERVING" in cli("health", parties.root / "telco", f"--address={address}", *options).stdout
    return False


def held_back(name):
    return REGISTRY.get_sample_value("secureboost_table_held_back", {"dataset": name})


@pytest.mark.parametrize("source", ["file", "database"])
def test_the_last_good_table_stays_until_the_new_one_is_accepted(tmp_path, monkeypatch, source):
    def refresh(frame):
        if source == "file":
            return replace_file(tmp_path / "table.csv", frame)
        with closing(sqlite3.connect(tmp_path / "new.db")) as database:
            frame.to_sql("t", database, index=False)
        return (tmp_path / "new.db").replace(tmp_path / "t.db")

    with Parties(tmp_path) as parties:
        telco, bank, address = tmp_path / "telco", PartyFolder(parties.bank), parties.restart("telco")
        refresh(TABLE)
        monkeypatch.setenv("URL", f"sqlite:///{tmp_path}/t.db")
        origin = ["t", "--database-env=URL", "--refresh-seconds=0.3"]
        origin = [tmp_path / "table.csv"] if source == "file" else origin
        cli("share", telco, source, *origin, "--id=id", "--with=bank", *TERMS)
        parties.train(OWN, source, "m", *QUICK)
        good, model = parties.predict(OWN, "m").prediction, ModelStore(bank).load("m")
        assert good[0] < good[1] and is_healthy(parties, address)
        with open_session(bank, model, [PeerData("telco", source)]) as session:

            def online():
                answers = session.score([make_query(model, [each], {}, 1) for each in OWN.id[:2]])
                return [answer and pytest.approx(answer.values[-1]) for answer in answers]

            refresh(TABLE.assign(calls=None))
            # With no call to make it look.
            eventually(lambda: not is_healthy(parties, address), 10)
            assert is_healthy(parties, address, "--alive") and held_back(source) == 1
            assert parties.predict(OWN, "m").prediction.equals(good)
            parties.train(OWN, source, "again", *QUICK)
            assert parties.predict(OWN, "again").prediction.equals(good)
            assert online() == list(good[:2])

            refresh(TABLE[1:100])
            assert not doctor(telco, source).ok
            cli("accept", telco, source)
            eventually(lambda: online() == [None, good[1]], 10)
            eventually(lambda: is_healthy(parties, address) and held_back(source) == 0, 10)

        parties.stop("telco")
        refresh(TABLE.assign(calls=None))
        address = parties.start("telco")
        with pytest.raises(RefusedError):
            parties.predict(OWN, "m")
        assert not is_healthy(parties, address)
        refresh(TABLE)
        assert parties.predict(OWN, "m").prediction.equals(good)
        assert is_healthy(parties, address)


@pytest.mark.parametrize(
    "file",
    ["adult", "credit1", "credit2"]
    + [f"fate/{name}_hetero_host" for name in ("breast", "dvisits", "ionosphere_scale", "motor", "student")],
)
def test_ordinary_growth_and_drift_pass(telco, public_data, file):
    frame = pd.read_csv(public_data / f"{file}.csv", dtype=str, keep_default_na=False, nrows=3000)
    frame = frame.drop(columns=frame.filter(regex="^(id|ID|Unnamed)").columns).assign(id=frame.index)
    half, shuffled = len(frame) // 2, frame.sample(frac=1, random_state=0)
    older = frame.sort_values(next((name for name in ("age", "AGE") if name in frame), "id"), kind="stable")
    pairs = [
        (frame[:half], frame[half:]),
        (shuffled[:half], shuffled[half:]),
        (shuffled[:60], shuffled[60:120]),
        (frame[: half // 4], frame),
        (frame, shuffled[: len(frame) * 3 // 4]),
        (older[: -half // 2], older[half // 2 :]),
    ]
    for number, (then, now) in enumerate(pairs):
        replace_file(path := telco.parent / "table.csv", then)
        share(telco, name=f"d{number}")
        replace_file(path, now)
        # Sharing again judges the table as the service does.
        share(telco, name=f"d{number}")
    replace_file(path, now[:10])
    with pytest.raises(InputError, match="held back"):
        share(telco, name=f"d{number}")
