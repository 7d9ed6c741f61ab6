"""A value means the same at scoring as in training, and training notices broken input."""

import gzip
import json
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from secureboost import Party, SecureBoostClassifier
from secureboost.data import read_table, sql_table
from secureboost.errors import InputError, RefusedError
from tests.parties import OPEN_TERMS, cli
from tests.service.office import Office

ROWS = 240
IDS = [f"c{row:04}" for row in range(ROWS)]
# Twelve levels, each of which raises the chance of the event.
LEVEL = np.arange(ROWS) % 12
LABEL = (np.random.default_rng(0).random(ROWS) < (LEVEL / 11) ** 2).astype(int)
HIGH = LEVEL > 6
AMOUNTS = np.where(LEVEL == 11, 1_250_000, 45_300 + 7_000 * LEVEL)
DAYS = pd.Series(pd.to_datetime([f"2024-{level + 1:02}-{2 + 2 * level:02}" for level in LEVEL]))
QUICK = ("--n-estimators=2", "--max-depth=2", "--mode=classic")
TERMS = [f"--set={term}" for term in (*OPEN_TERMS, "max_ids=100000000", "max_routed_rows=10000000000")]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(x, **columns):
    return pd.DataFrame({"id": IDS, "x": x, "y": LABEL, **columns})


def german(numbers, form=",d"):
    return [format(number, form).translate(str.maketrans(",.", ".,")) for number in numbers]


def flags(no, yes):
    return [yes if high else no for high in HIGH]


class Lender(Office):
    """Trains and scores on a table that `owner` holds. The bank keeps the label either way."""

    def save(self, name, frame, form="csv"):
        path = self.root / f"{name}.{form.rpartition(' ')[2]}"
        if form == "parquet":
            frame.to_parquet(path)
        elif form == "xlsx":
            frame.to_excel(path, index=False)
        else:
            frame.to_csv(path, index=False, sep={"semicolon csv": ";", "tsv.gz": "\t"}.get(form, ","))
        return path

    def fit_file(self, file, *options, model="m"):
        return cli("train", self.bank, file, "--id=id", "--label=y", f"--model={model}", *QUICK, *options)

    def scores_of(self, file, *options, model="m"):
        out = self.root / "scores.csv"
        cli("predict", self.bank, file, f"--model={model}", "--out", out, *options)
        return pd.read_csv(out).prediction.to_numpy()

    def _lend(self, frame, form):
        self.lent = getattr(self, "lent", 0) + 1
        file = self.save(name := f"t{self.lent}", frame.drop(columns="y"), form)
        cli("share", self.root / "telco", name, file, "--id=id", "--with=bank", *TERMS)
        return f"--peer=telco:{name}"

    def fit(self, frame, *options, owner="bank", form="csv", model="m"):
        if owner == "bank":
            return self.fit_file(self.save("train", frame, form), *options, model=model)
        return self.fit_file(self.save("train", frame[["id", "y"]]), self._lend(frame, form), model=model)

    def scores(self, frame, owner="bank", form="csv", model="m"):
        if owner == "bank":
            return self.scores_of(self.save("asked", frame, form), model=model)
        return self.scores_of(self.save("asked", frame[["id"]]), self._lend(frame, form), model=model)

    def online(self, features, model):
        return self.post(model, {"id": IDS[0], "features": features})


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    with Lender(tmp_path_factory.mktemp("lender"), ("telco",)) as lender:
        yield lender


SAME_VALUES = {
    "no millions": (german(AMOUNTS), None, LEVEL < 11),
    "only 30,964": ([f"{amount:,}" for amount in AMOUNTS], None, LEVEL == 9),
    "only 02/06/2024": (DAYS.dt.strftime("%d/%m/%Y"), None, LEVEL == 5),
    "Y/N as 1/0": (flags("N", "Y"), flags(0, 1), LEVEL >= 0),
    "Y/N as TRUE/FALSE": (flags("N", "Y"), flags("FALSE", "TRUE"), LEVEL >= 0),
    "boolean categories": (pd.Categorical(HIGH), flags(0, 1), LEVEL >= 0),
    "float32 categories": (pd.Categorical(np.float32(LEVEL // 4 / 10)), LEVEL // 4 / 10, LEVEL >= 0),
    "a closing period": (flags("basic", "gold"), flags("Basic.", "gold."), LEVEL >= 0),
    "leading zeros": (
        np.array(["007", "other", "010"])[LEVEL // 4],
        np.array(["7", "other", "10"])[LEVEL // 4],
        LEVEL >= 0,
    ),
}


@pytest.mark.parametrize(
    ("case", "owner"),
    [(case, "bank") for case in SAME_VALUES]
    + [(case, "telco") for case in ("no millions", "only 30,964", "Y/N as 1/0")],
)
def test_a_value_means_the_same_at_scoring(lender, case, owner):
    trained, scored, rows = SAME_VALUES[case]
    if isinstance(trained, pd.Categorical):
        model = SecureBoostClassifier(Party.open(lender.bank).connect(id="id"), n_estimators=2)
        expected = model.fit(table(trained)[["id", "x"]], LABEL).predict_proba(table(trained))
        found = model.predict_proba(table(scored))
    else:
        lender.fit(table(trained), owner=owner)
        expected = lender.scores(table(trained), owner)
        found = lender.scores(table(trained if scored is None else scored)[rows], owner)
    assert np.ptp(expected) > 0.1
    np.testing.assert_array_equal(found, expected[rows])


@pytest.mark.parametrize(
    ("model", "trained", "sent"),
    [
        ("amounts", german(AMOUNTS), ["108.300", 108300]),
        ("days", DAYS.dt.strftime("%m/%d/%Y"), ["10/11/2024", "2024-10-20"]),
        ("flags", np.where(HIGH, "Y", np.where(LEVEL < 2, "", "N")), [True, 1, "yes"]),
        ("rates", [f"{6 + level / 4:.2f}%" for level in LEVEL], ["8.25%", "8.250 %"]),
    ],
)
def test_online_scores_read_by_the_same_schema(lender, model, trained, sent):
    lender.fit(table(trained), model=model)
    expected = lender.scores(table(trained), model=model)[9]
    for value in sent:
        assert lender.online({"x": value}, model)[1].get("score") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (DAYS.dt.strftime("%b-%Y"), DAYS.dt.strftime("%Y-%m-01")),
        ([f"{6 + level / 2:.2f}%" for level in LEVEL], [f"{6.25 + level / 2:.2f}%" for level in LEVEL]),
        ([f"${amount:,}" for amount in AMOUNTS], [f"${amount + 1:,}" for amount in AMOUNTS]),
        ([f" {level} months" for level in LEVEL], [f" {level}.5 months" for level in LEVEL]),
    ],
)
def test_months_and_units_keep_their_order(lender, trained, later):
    lender.fit(table(LEVEL))
    expected = lender.scores(table(LEVEL))
    lender.fit(table(trained))
    np.testing.assert_array_equal(lender.scores(table(later)), expected)


def test_a_refreshed_table_is_read_by_the_schema(lender):
    frame = table([f"{amount:,}" for amount in AMOUNTS])
    lender.fit(frame, owner="telco")
    expected = lender.scores_of(asked := lender.save("asked", frame[["id"]]))
    lender.save(f"t{lender.lent}", frame[["id", "x"]].replace("1,250,000", "950,000"))
    np.testing.assert_array_equal(lender.scores_of(asked)[LEVEL < 11], expected[LEVEL < 11])


def test_months_without_a_century_are_refused(lender):
    with pytest.raises(InputError, match="column 'x': 'Jan-24'"):
        lender.fit(table(DAYS.dt.strftime("%b-%y")))


@pytest.mark.parametrize(("trained", "scored"), [(("F", "M"), (0, 1)), (("N", "Y"), (0, -1))])
def test_words_that_became_numbers_are_refused(lender, trained, scored):
    lender.fit(table(flags(*trained)))
    with pytest.raises(InputError, match=r"column 'x'.*training had words"):
        lender.scores(table(flags(*scored))[6:8])


def test_a_decimal_zero_is_a_class(lender):
    labels = pa.array([Decimal(int(label)) for label in LABEL], pa.decimal128(38, 10))
    pq.write_table(pa.table({"id": IDS, "x": LEVEL, "y": labels}), file := lender.root / "decimal.parquet")
    assert "binary:logistic" in lender.fit_file(file).stderr


def test_a_decimal_id_is_the_same_from_sql_and_parquet(tmp_path, postgres):
    from tests.postgres import execute

    execute(
        postgres, "create table cents (id numeric(9, 2))", "insert into cents values (0), (1001), (1001.5)"
    )
    ids = pa.array(map(Decimal, ["0", "1001", "1001.5"]), pa.decimal128(38, 10))
    pq.write_table(pa.table({"id": ids}), file := tmp_path / "cents.parquet")
    for source in sql_table(postgres, "cents", ["id"]), read_table(file, ["id"]):
        assert [source.ids.parts(row) for row in range(3)] == [["0"], ["1001"], ["1001.5"]]


@pytest.mark.parametrize("kind", [int, bool, Decimal])
def test_labels_of_dtype_object(lender, kind):
    model = SecureBoostClassifier(Party.open(lender.bank).connect(id="id"), n_estimators=2)
    frame = table(LEVEL)[["id", "x"]]
    expected = model.fit(frame, LABEL).predict_proba(frame)
    labels = pd.Series([kind(int(label)) for label in LABEL], dtype=object)
    np.testing.assert_array_equal(model.fit(frame, labels).predict_proba(frame), expected)


def test_sparks_last_day(tmp_path):
    day, file = datetime(9999, 12, 31), tmp_path / "spark.parquet"
    columns = pa.table({"id": [1], "x": [day]})
    pq.write_table(columns, file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(file, ["id"]).numbers("x").tolist() == [(day - datetime(1970, 1, 1)).days]


def test_a_flipped_bit_fails_the_pages_checksum(tmp_path):
    file, plain = tmp_path / "flipped.parquet", {"compression": None, "write_statistics": False}
    pq.write_table(pa.table({"id": [1], "x": [1234.5]}), file, write_page_checksum=True, **plain)
    file.write_bytes(file.read_bytes().replace(np.float64(1234.5).tobytes(), np.float64(1234.25).tobytes()))
    with pytest.raises(InputError, match="checksum"):
        read_table(file, ["id"]).numbers("x")


@pytest.mark.parametrize("closing", ['5" screen', 'screen 5"', '"fine"'])
def test_stray_quotes_swallow_no_rows(tmp_path, closing):
    notes = ["ok", '"urgent', *["ok"] * 600, closing, "ok"]
    file = tmp_path / "notes.csv"
    file.write_text("id,note,x\n" + "".join(f"{row},{note},{row}\n" for row, note in enumerate(notes)))
    with pytest.raises(InputError, match="line 3: a quotation mark"):
        read_table(file, ["id"])


def test_a_very_common_value_has_a_bin_to_itself(lender):
    chance = np.random.default_rng(0)
    x = np.concatenate([[-999] * 20, [0] * 1500, chance.uniform(1, 100, 1480)])
    frame = pd.DataFrame(
        {"id": range(3000), "x": x, "y": ((x < 0) | (chance.random(3000) < 0.05)).astype(int)}
    )
    lender.fit(frame, "--n-estimators=10", "--learning-rate=0.3")
    oracle = xgboost.XGBClassifier(n_estimators=10, max_depth=2, learning_rate=0.3).fit(frame[["x"]], frame.y)
    assert lender.scores(frame)[0] == pytest.approx(oracle.predict_proba(frame[["x"]])[0, 1], abs=0.05)


@pytest.mark.parametrize(
    ("classes", "stray"),
    [((0, 1), -1), ((0, 1), 2), ((0, 1), 0.5), ((1, 2), 99), (("no", "yes"), "yse"), (("a", "b"), "-")],
)
def test_a_stray_label_is_refused(lender, classes, stray):
    labels = [classes[row % 2] for row in range(2000)]
    labels[700] = stray
    frame = pd.DataFrame({"id": range(2000), "x": 1, "y": labels})
    with pytest.raises(InputError, match=f"line 702, column 'y': the label '{stray}'"):
        lender.fit(frame)
    meant = "multi:softprob" if isinstance(stray, str) else "reg:squarederror"
    assert lender.fit(frame, f"--objective={meant}", "--json").json["objective"] == meant


def test_an_estimator_refuses_a_stray_label_too(lender):
    model = SecureBoostClassifier(Party.open(lender.bank).connect(id="id"), n_estimators=1)
    with pytest.raises(InputError, match="row 7: the label '-1'"):
        model.fit(table(LEVEL)[["id", "x"]], np.where(np.arange(ROWS) == 7, -1, LABEL))


def test_a_counts_tail_is_no_stray_label(lender):
    counts = np.repeat([0, 1, 2, 3], [1800, 185, 14, 1])
    frame = pd.DataFrame({"id": range(2000), "x": 1, "y": counts})
    assert lender.fit(frame, "--json").json["objective"] == "reg:squarederror"


@pytest.mark.parametrize(
    ("name", "owner"),
    [("Unnamed: 0", "telco"), *((name, "bank") for name in ("Unnamed: 0", "...1", "X", "index", "Row No."))],
)
def test_row_numbers_are_no_feature(lender, name, owner):
    frame = table(np.arange(ROWS) % 7).sort_values("y").assign(**{name: range(ROWS)})
    lender.fit(frame, owner=owner)
    assert roc_auc_score(frame.y, lender.scores(frame, owner)) < 0.7


def test_train_says_which_features_it_took(lender):
    frame = table(
        LEVEL, opened=DAYS, plan=flags("basic", "gold"), index=LEVEL * 2, **{"Unnamed: 0": range(ROWS)}
    )
    assert [line for line in lender.fit(frame).stdout.splitlines() if "Features" in line] == [
        "Features read as numbers: x, index",
        "Features read as dates: opened",
        "Features read as text: plan",
    ]
    assert "numbers: Unnamed: 0" in lender.fit(frame, "--features=Unnamed: 0").stdout


def test_one_huge_weight(lender):
    weights = np.ones(ROWS)
    weights[5] = 1e12
    with pytest.raises(InputError, match=r"line 7: the weight 1e\+12"):
        lender.fit(table(LEVEL, w=weights), "--weight=w")
    # Just below the limit, the model is still XGBoost's.
    weights[5] = 1e6
    lender.fit(table(LEVEL, w=weights), "--weight=w", "--base-score=0.5", "--learning-rate=0.3")
    oracle = xgboost.XGBClassifier(n_estimators=2, max_depth=2, learning_rate=0.3, base_score=0.5)
    expected = oracle.fit(LEVEL[:, None], LABEL, sample_weight=weights).predict_proba(LEVEL[:, None])[:, 1]
    np.testing.assert_allclose(lender.scores(table(LEVEL)), expected, atol=1e-3)


def test_simulate_drops_a_passive_column_that_cannot_be_read(lender, tmp_path):
    mine = lender.save("mine", table(LEVEL)[["id", "y"]])
    theirs = lender.save("shop", table(LEVEL, since=DAYS.dt.strftime("%d/%m/%y")).drop(columns="y"))
    command = ["simulate", "--active", mine, "--passive", theirs, "--id=id", "--label=y", "--out", tmp_path]
    assert cli(*command, "--drop=shop.f2", "--json", *QUICK).json["predicted_rows"] == ROWS
    with pytest.raises(InputError, match=r"column 'since'.*--drop shop\.f2"):
        cli(*command, *QUICK)


def test_a_packed_file_is_named_as_such(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "loans.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("loans.csv", table(LEVEL).to_csv())
    with pytest.raises(InputError, match="is a zip file"):
        read_table(file, ["id"])
    (file := tmp_path / "loans.csv").write_bytes(gzip.compress(b"id\n1\n"))
    with pytest.raises(InputError, match="is gzipped"):
        read_table(file, ["id"])


def test_a_long_cell_is_read(lender):
    file = lender.save("long", table(LEVEL, note=["word " * 40_000] + ["ok"] * (ROWS - 1)))
    assert read_table(file, ["id"]).where(ROWS - 1).endswith(f"line {ROWS + 1}")


@pytest.mark.parametrize("second", ["9.90000E+17", "9.90001E+17"])
def test_rounded_ids_are_named_as_such(tmp_path, second):
    (file := tmp_path / "cards.csv").write_text(f"id,x\n9.90000E+17,1\n{second},2\n")
    with pytest.raises(InputError, match=r"line 2, column 'id'.*rounded.*as text"):
        read_table(file, ["id"])


def test_a_check_letter_in_another_case_gets_a_hint(lender):
    ids = pd.Series([f"{row:05}{'0123456789X'[row % 11]}" for row in range(ROWS)])
    mine = lender.save("mine", table(LEVEL, id=ids))
    peer = lender._lend(table(LEVEL, id=ids.str.lower()), "csv")
    assert "that have capital letters found no match" in lender.fit_file(mine, peer).stderr
    peer = lender._lend(table(LEVEL, id=ids).sample(frac=0.8, random_state=0), "csv")
    assert "no match" not in lender.fit_file(mine, peer).stderr


def test_a_request_without_features(lender):
    lender.fit(table(LEVEL), model="bare")
    status, reply = lender.online({}, "bare")
    assert status >= 400
    assert "The request has no column 'x'. Add it, as null if unknown." in json.dumps(reply)


def test_lending_clubs_layout(lender):
    clean = table(6 + LEVEL * 1.07, term=np.where(HIGH, 60, 36), issued=DAYS.dt.strftime("%Y-%m-01")).round(2)
    clean["length"] = np.array(["< 1 year", "1 year", "3 years", "10+ years", "n/a"])[np.arange(ROWS) % 5]
    saved = clean.assign(
        x=clean.x.map(" {:.2f}%".format),
        term=clean.term.map(" {} months".format),
        issued=DAYS.dt.strftime("%b-%Y"),
    )
    header, *rows = saved.to_csv(index=False, quoting=1).splitlines()
    title = "Notes offered by Prospectus (https://lender.example/prospectus)"
    heading = ["", "", "Loans that do not meet the credit policy"]
    totals = [
        "",
        "",
        "Total amount funded in policy code 1: 460296150",
        "Total amount funded in policy code 2: 0",
    ]
    file = lender.root / "LoanStats.csv"
    file.write_text("\n".join([title, header, *rows[:200], *heading, *rows[200:], *totals, ""]))
    lender.fit(clean)
    expected = lender.scores(clean)
    assert "numbers: x, term\nFeatures read as dates: issued\n" in lender.fit_file(file).stdout
    np.testing.assert_array_equal(lender.scores_of(file), expected)


CENTS = AMOUNTS + LEVEL % 3 / 4
CODES = np.array(["007", "a1", "010", "b"])[LEVEL // 3]
# For each kind of column, the same values in many notations and dtypes.
FORMS = {
    "amount": [
        *(AMOUNTS, AMOUNTS.astype(np.float32), german(AMOUNTS), german(AMOUNTS, ",.2f")),
        *(
            [form.format(amount) for amount in AMOUNTS]
            for form in ("{:,}", "{:.3f}", "{:e}", "${:,}", "{} kg")
        ),
        [Decimal(f"{amount}.0000000000") for amount in AMOUNTS],
    ],
    "balance": [CENTS, german(CENTS, ",.2f"), german(CENTS, ".3f"), [f"{cents:,.2f}" for cents in CENTS]],
    "rate": [LEVEL / 8 + 1, german(LEVEL / 8 + 1, ".3f"), [f"{level / 8 + 1:.3f}%" for level in LEVEL]],
    "day": [
        *(DAYS, DAYS.dt.date, DAYS.dt.tz_localize("UTC"), DAYS.dt.strftime("%Y%m%d")),
        *(DAYS.dt.strftime(form) for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d/%m/%y")),
    ],
    "flag": [
        HIGH,
        *(flags(*pair) for pair in ((0, 1), "NY", ("no", "yes"), "ft", ("FALSE", "TRUE"), (0.0, 1.0))),
    ],
    "code": [CODES, pd.Categorical(CODES), np.char.upper(CODES), np.char.lstrip(CODES, "0")],
}
FORMATS = st.sampled_from(["csv", "semicolon csv", "tsv.gz", "parquet", "xlsx"])


def written(values, form):
    """A workbook has no time zones."""
    zoned = getattr(getattr(values, "dtype", None), "tz", None)
    return table(values), "parquet" if zoned and form == "xlsx" else form


@pytest.mark.parametrize(("owner", "examples"), [("bank", 40), ("telco", 5)])
def test_any_two_forms_give_the_same_scores_or_a_refusal(lender, caplog, owner, examples):
    outcomes = []

    @settings(max_examples=examples)
    @given(st.data(), st.sampled_from(list(FORMS)), FORMATS, FORMATS, st.sampled_from([12, 11, 9]))
    def compare(data, kind, first, second, levels):
        trained, scored = (data.draw(st.integers(0, len(FORMS[kind]) - 1)) for _ in range(2))
        rows = (levels > LEVEL) & (np.arange(ROWS) < 48)
        caplog.clear()
        try:
            frame, form = written(FORMS[kind][trained], first)
            lender.fit(frame, owner=owner, form=form)
            expected = lender.scores(frame, owner, form)[rows]
            frame, form = written(FORMS[kind][scored], second)
            found = lender.scores(frame[rows], owner, form)
        except InputError as error:
            assert "olumn 'x'" in str(error)
            outcomes.append("refused")
        except RefusedError as error:
            assert "olumn 'x'" in caplog.text and "'x'" not in str(error)
            outcomes.append("refused")
        else:
            assert np.ptp(expected) > 0
            np.testing.assert_array_equal(found, expected)
            outcomes.append("same")

    compare()
    assert outcomes.count("same") > len(outcomes) / 3
