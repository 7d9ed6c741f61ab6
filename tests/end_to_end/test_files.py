"""Ids and files as they come, from reading to the predictions file."""

import gzip

import numpy as np
import pandas as pd
import pytest

from secureboost.errors import InputError, RefusedError
from tests.parties import BLIND, Parties, cli, make_frames

ACTIVE, PASSIVE = make_frames(200, overlap=1)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Parties(tmp_path_factory.mktemp("pair")) as parties:
        parties.share("telco", "clean", PASSIVE)
        parties.train(ACTIVE, "clean", "clean", "--n-estimators=2")
        yield parties


def common_ids(pair, mine, theirs):
    pair.share("telco", "ids", pd.DataFrame({"id": theirs, "x": 1}))
    out = pair.root / "common.csv"
    cli(
        "align",
        pair.bank,
        pair.write("ids", pd.DataFrame({"id": mine})),
        "--id=id",
        "--peer=telco:ids",
        "--out",
        out,
    )
    return sorted(pd.read_csv(out, dtype=str, keep_default_na=False).id)


def as_people_save(frame):
    quoted = ",".join(f'"{name}"' for name in frame)
    rows = frame.to_csv(index=False, header=False, lineterminator="\r\n")
    return f"\ufeff{quoted}\r\n{rows}\r\n".encode()


WRITERS = {
    "saved.csv": lambda frame, path: path.write_bytes(as_people_save(frame)),
    "german.csv": lambda frame, path: path.write_text(
        "Export\n\n" + frame.to_csv(index=False, sep=";", decimal=",")
    ),
    "packed.tsv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(index=False, sep="\t").encode())
    ),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "book.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_of_file_gives_the_clean_files_scores(pair, name):
    mine, theirs, out = pair.root / f"bank-{name}", pair.root / f"telco-{name}", pair.root / "out.csv"
    WRITERS[name](ACTIVE, mine)
    WRITERS[name](PASSIVE, theirs)
    terms = ["--id=id", "--with=bank", "--set=disclosure_limit=100", f"--set={BLIND}"]
    cli("share", pair.root / "telco", "form", theirs, *terms)
    cli(
        "train",
        pair.bank,
        mine,
        "--id=id",
        "--label=y",
        "--peer=telco:form",
        "--model=form",
        "--n-estimators=2",
    )
    cli("predict", pair.bank, mine, "--model=form", "--out", out)
    pair.predict(ACTIVE, "clean")
    assert out.read_bytes() == (pair.root / "predictions.csv").read_bytes()


@pytest.mark.parametrize("common", [0, 1])
def test_too_few_common_ids(pair, common):
    ids = ACTIVE.id.str.removeprefix("0").where(np.arange(len(ACTIVE)) >= common, ACTIVE.id)
    with pytest.raises(
        InputError, match=rf"Only {common} ids? .* has 200, telco:clean has 200.*leading zeros"
    ):
        pair.train(ACTIVE.assign(id=ids), "clean", "few")


def test_a_repeated_id_is_shown_only_to_its_owner(pair, caplog):
    with pytest.raises(InputError, match=r"'alice' occurs twice: .*line 2 and .*line 3"):
        common_ids(pair, ["alice", "alice", "bob"], ["alice", "bob"])
    pair.write("telco-ids", pd.DataFrame({"id": ["alice", "bob", "bob"], "x": 1}))
    file = pair.write("ids", pd.DataFrame({"id": ["alice", "bob"]}))
    with pytest.raises(RefusedError) as refusal:
        cli("align", pair.bank, file, "--id=id", "--peer=telco:ids")
    assert "bob" not in str(refusal.value)
    assert "'bob' occurs twice" in caplog.text


@pytest.mark.parametrize("small_side", ["active", "passive"])
def test_ten_ids_against_a_hundred_thousand(pair, small_side):
    many, few = [f"c{n}" for n in range(100_000)], [f"c{n}" for n in range(5, 160_000, 16_000)]
    sides = (few, many) if small_side == "active" else (many, few)
    assert common_ids(pair, *sides) == sorted(set(few) & set(many))


def test_ids_are_text(pair):
    long = "12345678901234567890"
    mine = ["007", "1e3", long + "1", long + "2", "Zoe\u0308", " a ", "NA"]
    theirs = ["7", "1000", long + "1", long + "3", "Zo\u00eb", "a", "NA"]
    assert common_ids(pair, mine, theirs) == sorted([long + "1", "Zoe\u0308", " a ", "NA"])


def test_a_key_of_two_columns(pair):
    def keyed(frame):
        return frame.assign(month=frame.id.str[-1], id=frame.id.str[:-1])

    pair.share("telco", "keyed", keyed(PASSIVE), "--id=month")
    assert pair.train(keyed(ACTIVE), "keyed", "keyed", "--id=month", "--n-estimators=2").json["rows"] == 200
    scores = pair.predict(keyed(ACTIVE), "keyed")
    assert list(scores) == ["id", "month", "prediction"]
    assert scores.prediction.equals(pair.predict(ACTIVE, "clean").prediction)


def test_prediction_files_with_other_columns(pair):
    expected = pair.predict(ACTIVE, "clean")
    reordered = ACTIVE[["p0c1", "id", "p0c0"]].assign(note="new").rename(columns=str.upper)
    cli(
        "predict",
        pair.bank,
        pair.write("other", reordered),
        "--model=clean",
        "--out",
        pair.root / "other.tsv",
    )
    scores = pd.read_csv(pair.root / "other.tsv", sep="\t")
    assert scores.prediction.equals(expected.prediction)
    with pytest.raises(InputError, match="no column 'p0c1'"):
        pair.predict(ACTIVE.drop(columns="p0c1"), "clean")
    with pytest.raises(InputError, match=r"line 2, column 'p0c1': 'high' is not a number"):
        pair.predict(ACTIVE.assign(p0c1="high"), "clean")


def test_labels_that_are_missing_or_all_alike(pair):
    output = pair.train(
        ACTIVE.assign(y=ACTIVE.y.mask(ACTIVE.index < 30)), "clean", "gaps", "--n-estimators=1"
    )
    assert output.json["rows"] == 170
    assert "30 rows have no label" in output.stderr
    with pytest.raises(InputError, match="has 1 class"):
        pair.train(ACTIVE.assign(y=1), "clean", "alike")


def test_an_id_cannot_run_as_a_formula(pair):
    scores = pair.predict(ACTIVE.assign(id=ACTIVE.id.mask(ACTIVE.index == 0, "=cmd|' /C calc'!A0")), "clean")
    assert scores.id[0] == "'=cmd|' /C calc'!A0"


@pytest.mark.parametrize("form", ["%Y%m%d", "%j"])
def test_numbers_do_not_pass_for_dates(pair, form):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(ACTIVE.p0c0 * 30, "D")
    pair.train(ACTIVE.assign(p0c0=days), "clean", "dated", "--n-estimators=2")
    respelled = ACTIVE.assign(p0c0=days.dt.strftime("%d %b %Y"))
    assert pair.predict(respelled, "dated").equals(pair.predict(ACTIVE, "clean"))
    with pytest.raises(InputError, match="'p0c0' held dates in training and holds numbers now"):
        pair.predict(ACTIVE.assign(p0c0=days.dt.strftime(form)), "dated")
    with pytest.raises(InputError, match="'p0c0' held numbers in training and holds dates now"):
        pair.predict(respelled, "clean")


def test_a_column_that_was_empty_in_training_may_hold_anything(pair):
    pair.train(ACTIVE.assign(later=None), "clean", "empty", "--n-estimators=2")
    assert pair.predict(ACTIVE.assign(later="Paris"), "empty").equals(pair.predict(ACTIVE, "clean"))
