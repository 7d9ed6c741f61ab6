"""Nothing stored is lost or changed unnoticed, and no command replaces a file that is not its to replace."""

import json
import os
import pickle
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

from secureboost import Party, SecureBoostClassifier, SecureBoostError
from secureboost.data import write_table
from secureboost.errors import InputError
from secureboost.passive.ledger import Cost, Ledger
from tests.faults.shortcuts import after_round, press_ctrl_c
from tests.faults.world import SMALL, World
from tests.parties import cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with World(tmp_path_factory.mktemp("storage")) as world:
        world.telco, world.file = world.root / "telco", world.write("loans", world.frame)
        world.fit("--n-estimators=1", "--max-depth=1", model="card")
        world.fit()
        world.fit()
        cli("models", world.bank, "m@1", "--make-current")
        with after_round(2, press_ctrl_c):
            world.fit(model="half")
        cli("handover", world.telco, "card", "--with=bank", "--out", world.root / "part.json")
        cli("curves", world.bank, "--model=card", "--for=telco", "--out", world.root / "curves.json")
        yield world


def contents(world):
    """The service has the ledger open."""
    return {
        path: path.read_bytes()
        for path in world.files("**/*")
        if path.is_file() and "ledger" not in path.name
    }


@pytest.fixture
def world(trained):
    kept = contents(trained)
    yield trained
    for path in contents(trained).keys() - kept.keys():
        path.unlink()
    for path, data in kept.items():
        path.touch(0o600)
        if path.read_bytes() != data:
            path.write_bytes(data)


def part_of(world, version):
    run = json.loads((world.bank / f"models/{version}.json").read_text())["run"]
    return world.telco / f"shares/bank/{run}.json"


def with_changed_digit(data, after):
    at = re.compile(rb"\d").search(data, data.index(after) + len(after)).start()
    return data[:at] + (b"2" if data[at : at + 1] == b"1" else b"1") + data[at + 1 :]


def change_digit(path, after):
    path.write_bytes(with_changed_digit(path.read_bytes(), after))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def listed(folder, kind="models"):
    return {
        each.get("run", each["model"]): each["status"] for each in cli("models", folder, "--json").json[kind]
    }


def assert_doctor_fails(folder, check):
    with pytest.raises(SecureBoostError, match=f"checks failed: {check}"):
        cli("doctor", folder)


def test_a_changed_digit_at_the_active_party_is_refused(world):
    cli("doctor", world.bank)
    change_digit(world.bank / "models/m/1.json", b'"weight":')
    with pytest.raises(InputError, match=r"1\.json .*checksum"):
        world.predict(world.frame, "m")
    assert_doctor_fails(world.bank, "model m")


def test_a_changed_digit_at_the_passive_party_is_refused(world):
    cli("doctor", world.telco)
    change_digit(part_of(world, "m/1"), b'"counts":')
    with pytest.raises(SecureBoostError, match=r"telco.*damaged"):
        world.predict(world.frame, "m")
    assert_doctor_fails(world.telco, "peer bank")


def test_no_changed_byte_and_no_cut_of_a_record_is_read(world):
    path, party = world.bank / "models/m/current.json", Party.open(world.bank)
    whole = path.read_bytes()
    cuts = [whole[:at] for at in range(len(whole))]
    flips = [
        whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :]
        for at in range(len(whole))
        for bits in (1, 3)
    ]
    for data in *cuts, *flips:
        path.write_bytes(data)
        with pytest.raises(InputError, match=r"current\.json"):
            party.export("m", [], world.root / "out.json")
    assert set(listed(world.bank)) == {"card@1", "m@1", "m@2"}
    party.make_current("m@2")
    assert [each.model for each in party.models() if each.current] == ["card@1", "m@2"]


@pytest.mark.parametrize(("version", "advice"), [(1, "checksum"), (3, "upgrade")])
def test_a_changed_format_version_does_not_slip_through(world, version, advice):
    path = world.bank / "models/m/1.json"
    path.write_text(re.sub(r'"format_version":\d', f'"format_version":{version}', path.read_text()))
    with pytest.raises(InputError, match=advice):
        cli("models", world.bank, "m@1")


def test_handed_files_are_checked_and_may_gain_a_newline(world):
    part, curves, out = (world.root / f"{name}.json" for name in ("part", "curves", "out"))
    part.write_bytes(part.read_bytes() + b"\r\n")
    Party.open(world.bank).export("card", [part], out)
    change_digit(part, b'"counts":')
    change_digit(curves, b'"scale":')
    with pytest.raises(InputError, match="checksum"):
        Party.open(world.bank).export("card", [part], out)
    with pytest.raises(InputError, match="checksum"):
        Party.open(world.telco).read_curves(curves)


def test_a_changed_digit_in_a_pickle_is_refused(world):
    data = pickle.dumps(SecureBoostClassifier.load(Party.open(world.bank).connect("telco:d", id="id"), "m"))
    pickle.loads(data)
    with pytest.raises(InputError, match=r"pickle.*checksum"):
        pickle.loads(with_changed_digit(data, b'"weight":'))


@pytest.mark.parametrize(
    ("pattern", "array", "check"),
    [("bank/checkpoints/*.npz", "margins", "run half"), ("telco/shares/*/*.npz", "binned", "peer bank")],
)
def test_a_changed_array_of_an_unfinished_run_is_refused(world, pattern, array, check):
    (path,) = world.files(pattern)
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {array: np.zeros_like(arrays[array])})
    assert_doctor_fails(world.root / pattern.partition("/")[0], check)
    with pytest.raises(SecureBoostError):
        world.fit("--resume", model="half")


@pytest.mark.parametrize("length", [0, 31, 32])
def test_a_salt_that_is_cut_short_is_refused(world, length):
    (world.bank / "salt").write_bytes(b"\1" * 32)
    cli("doctor", world.bank)
    (world.bank / "salt").write_bytes((world.telco / "salt").read_bytes()[:length])
    assert_doctor_fails(world.bank, "identity")


def test_everything_stored_is_private(world):
    stored = [path for name in ("bank", "telco") for path in world.files(f"{name}/**/*")]
    assert {path.name for path in stored if path.stat().st_mode & 0o077} == {"identity.pem"}


def test_a_cut_model_is_listed_and_deleted_on_all_parties_while_the_others_work(world):
    parts = {version: part_of(world, version) for version in ("card/1", "m/1", "m/2")}
    cut_short(world.bank / "models/m/2.json")
    assert listed(world.bank) == {"card@1": "ok", "m@1": "ok", "m@2": "damaged"}
    assert world.predict(world.frame, "m").prediction.notna().any()
    cli("report", world.bank, world.file, "--model=m", "--out", world.root / "report.html")
    cli("models", world.bank, "card", "--delete")
    assert [version for version, path in parts.items() if path.exists()] == ["m/1", "m/2"]
    cli("models", world.bank, "m@2", "--delete")
    assert [version for version, path in parts.items() if path.exists()] == ["m/1"]
    assert listed(world.bank) == {"m@1": "ok"}


@pytest.mark.parametrize("log", ["kept", "lost"])
def test_the_part_that_a_cut_model_needs_outlasts_its_twin(world, log):
    SecureBoostClassifier.load(Party.open(world.bank).connect("telco:d", id="id"), "card").save("twin")
    part = part_of(world, "card/1")
    cut_short(world.bank / "models/twin/1.json")
    if log == "lost":
        (world.bank / "log.jsonl").unlink()
    cli("models", world.bank, "card", "--delete")
    assert part.exists()
    said = cli("models", world.bank, "twin", "--delete").stderr
    assert part.exists() == ("may still hold" in said) == (log == "lost")


def test_the_unsettled_part_of_a_cut_model_is_not_swept(world):
    part, path = part_of(world, "card/1"), world.bank / "models/card/1.json"
    (mark := part.with_suffix(".unsettled")).touch()
    os.utime(mark, (0, time.time() - 30 * 86_400))
    whole = path.read_bytes()
    cut_short(path)
    world.fit("--n-estimators=1", model="later")
    assert part.exists() and mark.exists()
    path.write_bytes(whole)
    world.fit("--n-estimators=1", model="later")
    assert part.exists() and not mark.exists()


def test_a_cut_part_is_listed_revoked_and_deleted_while_the_others_work(world):
    cut_short(part := part_of(world, "m/2"))
    assert {run for run, status in listed(world.telco, "shares").items() if status == "damaged"} == {
        part.stem
    }
    assert world.predict(world.frame, "m@1").prediction.notna().any()
    cli("handover", world.telco, "card", "--with=bank", "--out", world.root / "part.json")
    cli("revoke", world.telco, "m", "--with=bank")
    assert part.stem in (world.telco / "party.toml").read_text()
    with pytest.raises(InputError, match="No part of card is damaged"):
        cli("models", world.telco, "card", "--with=bank", "--delete")
    cli("models", world.telco, "m", "--with=bank", "--delete")
    assert list(listed(world.telco, "shares").values()) == ["ok", "ok"]


@pytest.mark.parametrize("name", ["data/bank.csv", "data/shop.csv", "data/MADE-UP.txt", "predictions.csv"])
def test_the_demo_keeps_a_file_that_the_user_changed(tmp_path, name):
    for _ in range(2):
        cli("demo", "--files-only", "--out", tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("id,prediction\n")
    mine = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="would write over"):
        cli("demo", *["--files-only"] * name.startswith("data"), "--out", tmp_path)
    assert (tmp_path / name).read_bytes() == mine


def test_a_new_party_keeps_the_files_that_are_there(tmp_path):
    (tmp_path / "identity.pem").write_text("mine")
    with pytest.raises(InputError, match=r"identity\.pem exists"):
        cli("init", tmp_path, "--name=bank")


def writer(world, name):
    """What writes to a path, and the suffix that it wants."""
    bank, telco, part = world.bank, world.telco, world.root / "part.json"
    scoring, ids = (bank, world.file, "--model=card"), (bank, world.file, "--id=id")
    commands = {
        "export": (".json", "export", bank, "--model=card", "--share", part),
        "handover": (".json", "handover", telco, "card", "--with=bank"),
        "curves --for": (".json", "curves", bank, "--model=card", "--for=telco"),
        "curves": (".tsv", "curves", bank, "--model=card"),
        "report": (".html", "report", bank, "--model=card"),
        "predict": (".csv", "predict", *scoring),
        "explain": (".parquet", "explain", *scoring),
        "align": (".csv", "align", *ids, "--peer=telco:d"),
        "cv": (".csv", "cv", *ids, "--label=y", "--folds=2", *SMALL),
    }
    if name in commands:
        return partial(cli, *commands[name][1:], "--out"), commands[name][0]
    return {
        "Party.export": partial(Party.open(bank).export, "card", [part]),
        "Party.hand_over": partial(Party.open(telco).hand_over, "card", "bank"),
        "Party.hand_curves": partial(Party.open(bank).hand_curves, "card", "telco"),
    }[name], ".json"


@pytest.mark.parametrize(
    "name",
    [
        *("export", "handover", "curves --for", "curves", "report", "predict", "explain", "align", "cv"),
        *("Party.export", "Party.hand_over", "Party.hand_curves"),
    ],
)
def test_results_replace_only_earlier_results(world, name):
    write, suffix = writer(world, name)
    write(out := world.root / f"out{suffix}")
    write(out)
    (link := world.root / f"link{suffix}").symlink_to(world.bank / "models/m/1.json")
    (mine := world.root / f"mine{suffix}").write_text("id,income\n1,2\n")
    stored = [
        *world.files("bank/models/m/*"),
        part_of(world, "m/1"),
        *(world.telco / name for name in ("party.toml", "identity.key", "salt", "log.jsonl")),
        world.bank / f"models/m/3{suffix}",
    ]
    other_kind = world.root / ("curves.json" if "hand_over" in name or name == "handover" else "part.json")
    before = contents(world)
    for path in *stored, link, mine, other_kind, world.file, world.root / "telco-d.csv":
        with pytest.raises(InputError):
            write(path)
    assert contents(world) == before


def test_predictions_may_lie_in_a_partys_folder_but_not_on_their_input(world):
    predict = partial(cli, "predict", world.bank, "--model=card")
    predict(world.file, "--out", world.bank / "scores.csv")
    scored = world.write("scored", world.frame.assign(prediction=0))
    os.link(scored, twin := world.root / "twin.csv")
    with pytest.raises(InputError, match="is an input too"):
        predict(scored, "--out", twin)


STOPS_WHILE_WRITING = """
import os, pathlib, sys
from secureboost.data import write_table
os.umask(0o022)
os.fsync = lambda _: (print(flush=True), sys.stdin.read())
write_table(pathlib.Path(sys.argv[1]), {"id": ["a"], "prediction": [0.5]})
"""


def test_what_a_killed_writer_leaves_is_private_and_goes_with_the_next_run(tmp_path):
    write_table(out := tmp_path / "scores.csv", {"x": [1]})
    out.chmod(0o644)
    command = [sys.executable, "-c", STOPS_WHILE_WRITING, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (hidden,) = tmp_path.glob(".*")
        write_table(out, {"x": [2]})
        kept_while_alive = hidden.exists()
        process.send_signal(signal.SIGKILL)
    assert kept_while_alive and hidden.stat().st_mode & 0o777 == 0o600
    write_table(tmp_path / "other.csv", {"x": [3]})
    assert not hidden.exists() and out.stat().st_mode & 0o777 == 0o644


@pytest.fixture
def statements(monkeypatch):
    """Every statement that SQLite runs."""
    run, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (database := connect(*arguments, **options)).set_trace_callback(run.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    return run


def copy_ledger(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*-shm"))


def test_a_power_cut_refunds_no_charge_and_few_scores_wait_for_the_disk(tmp_path, statements):
    """The disk is taken to hold only what was there at the last commit that SQLite synchronised."""
    live, disk, after = (tmp_path / name for name in ("live", "disk", "after"))
    live.mkdir()
    score, waits = Cost(0.0, 1, 30), 0
    with closing(Ledger(live)) as ledger:
        for cost in Cost(0.5), Cost(ids=2000), Cost(routed_rows=7), *[score] * 50:
            ledger.charge("bank", "d", cost)
            if "FULL" in [each for each in statements if "synchronous" in each][-1]:
                copy_ledger(live, disk)
                waits += cost is score
            assert disk.exists()
            spent = ledger.spent("bank", "d")
            copy_ledger(disk, after)
            with closing(Ledger(after)) as restarted:
                restarted.recover()
                counted = restarted.spent("bank", "d")
            assert not any(spent.less(counted)) and counted.ids <= 1.01 * spent.ids
    assert waits == 3
    with closing(Ledger(live)) as ledger:
        ledger.recover()
        assert ledger.spent("bank", "d") == Cost(0.5, 2050, 1507)


def test_the_ledger_asks_for_nothing_that_an_old_sqlite_lacks(tmp_path, statements):
    with closing(Ledger(tmp_path)) as ledger:
        for table in "a", "b", "b":
            ledger.charge("bank", table, Cost(0.25, 1, 2))
        ledger.link(["a", "b"])
        assert ledger.spent("bank", "a") == Cost(0.75, 3, 6)
    assert statements and not re.search("RETURNING|ON CONFLICT|DROP COLUMN|STRICT", " ".join(statements))


def test_no_changed_byte_or_cut_of_a_ledger_changes_what_was_spent(tmp_path):
    with closing(Ledger(tmp_path)) as ledger:
        ledger.link(["table", "renamed"])
        ledger.charge("bank", "table", Cost(0.25, 12345, 6789))
    whole = (path := tmp_path / "ledger.sqlite").read_bytes()
    # The format's version, and the counts and rows of each page but the schema's.
    places = [63, *(at for at in range(4096, len(whole)) if whole[at])]
    flips = [whole[:at] + bytes([whole[at] ^ 3]) + whole[at + 1 :] for at in places]
    for data in b"", whole[:4096], *flips:
        path.write_bytes(data)
        with suppress(InputError), closing(Ledger(tmp_path)) as ledger:
            assert ledger.spent("bank", "renamed") == Cost(0.25, 12345, 6789)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_a_process_that_may_use_one_core_takes_one():
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.cpu_count = lambda: 64
from secureboost.api.doctor import check_machine
from secureboost.options import Compute
print(Compute().thread_count, next(each.text for each in check_machine() if each.check == "kernels"))
"""
    assert re.fullmatch(
        r"1 .*, 1 cores?\n", subprocess.check_output([sys.executable, "-c", script], text=True)
    )


def test_an_option_of_one_value_is_refused_two(world):
    evaluate = "evaluate", world.bank, world.file, "--model", "card"
    assert cli(*evaluate, "--model=card", "--json").json["model"] == "card@1"
    for command, option in [
        ((*evaluate, "--model=m"), "--model"),
        (
            (
                "train",
                world.bank,
                world.file,
                "--id=id",
                "--label=y",
                "--model=x",
                "--weight",
                1,
                "--weight",
                2,
            ),
            "--weight",
        ),
        (("remote", "--cert=a.pem", "--cert=b.pem", "models"), "--cert"),
    ]:
        with pytest.raises(InputError, match=f"{option} takes one value"):
            cli(*command)


def test_a_dry_run_of_cv_costs_a_run_for_each_fold_and_spends_nothing(world):
    def spent():
        return cli("policy", world.telco, "--json").json["grants"][0]["spent"]

    before, asked = spent(), (world.bank, world.file, "--id=id", "--label=y", "--peer=telco:d", *SMALL)
    one, three = (
        {each["limit"]: each["cost"] for each in cli(*verb, *asked, "--dry-run", "--json").json["costs"]}
        for verb in (("train", "--model=x"), ("cv", "--folds=3"))
    )
    assert spent() == before
    assert three["disclosure_limit"] == pytest.approx(3 * one["disclosure_limit"])
    assert three["max_ids"] == one["max_ids"]
