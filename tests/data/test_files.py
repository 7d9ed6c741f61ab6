import gzip
import io
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from secureboost import limits
from secureboost.data import read_table
from secureboost.errors import InputError
from tests.data.plain import cells, content

CLEAN = "id,town,debt,joined\n007,Zoë,1234.5,2024-01-31\nNA,Bath,,2024-02-03\n12345678901234567890,Bath,-2,\n"
NAMES = ["town", "debt", "joined"]
EXPECTED = (
    [b"007", b"NA", b"12345678901234567890"],
    [["zoë", "bath", "bath"], [1234.5, None, -2], [19753, 19756, None]],
)
ROWS = [
    ["id", *NAMES],
    ["007", "Zoë", 1234.5, date(2024, 1, 31)],
    ["NA", "Bath", None, date(2024, 2, 3)],
    ["12345678901234567890", "Bath", -2, None],
]
SAVED_AS = {
    "clean": CLEAN,
    "mark, CRLF, quoted header, blank last line": "\ufeff"
    + CLEAN.replace("id,town", '"id","town"').replace("\n", "\r\n")
    + "\r\n",
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "title": "Customers, by id\n\nExported,today,,\n" + CLEAN,
    "notes": CLEAN.replace("\nNA", "\n\nLoans outside the policy\nNA") + "Total amount funded: 0\n",
    "padded totals": CLEAN + ",,,\nTotal amount funded: 0,,,\n",
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\n   \nNA") + ",,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("joined,", "joined"),
    "spaces and quotes": CLEAN.replace("Bath", '"Bath"').replace(",", ", "),
    "letter case": CLEAN.replace("id,town", "ID , Town").replace("NA,Bath", "NA,BATH"),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-03", "03/02/2024"),
    "month first": CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-03", "2/3/2024"),
}


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet():
    return pd.DataFrame(ROWS[1:], columns=ROWS[0], index=[5, 9, 2]).to_parquet()


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_as_people_save_it_equals_the_clean_one(csv_table, either_size, saved):
    table = csv_table(SAVED_AS[saved])
    assert content(table, NAMES) == EXPECTED
    assert [name.lower() for name in table.columns] == NAMES


def test_every_format_gives_the_same_table(csv_table, either_size):
    for name, saved in {
        "bank.TSV.gz": gzip.compress(SAVED_AS["tabs"].encode()),
        "bank.parquet": parquet(),
        "bank.xlsx": workbook(notes=[["Read me"]], data=[["Customers"], [], *ROWS[:2], [], *ROWS[2:]]),
    }.items():
        table = csv_table(saved, name=name)
        assert (content(table, NAMES), list(table.columns)) == (EXPECTED, NAMES)
    assert table.where(1).endswith("bank.xlsx, sheet 'data', row 6")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(csv_table, encoding):
    assert content(csv_table(CLEAN.encode(encoding), encoding=encoding), NAMES) == EXPECTED
    with pytest.raises(InputError, match=r"line [12]: not utf-8.*--encoding"):
        csv_table(CLEAN.encode(encoding))
    with pytest.raises(InputError, match="no text encoding"):
        csv_table(CLEAN, encoding="klingon")


def test_lines_are_counted_as_an_editor_does(csv_table, either_size):
    table = csv_table('Title\n\nid,x\na,"two\nlines"\n\n,\n,\nb,1\n  \nc,2\n')
    assert [table.where(row).split("bank.csv, ")[1] for row in range(3)] == ["line 4", "line 9", "line 11"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "is empty"),
        ("id,x\n", "no rows"),
        ("id,x\n,\n", "no rows"),
        ("ids,x\n1,2\n", "no column 'id'. Did you mean 'ids'"),
        ("id,x,x\n1,2,3\n", "'x' occurs twice"),
        ("id,x\n1,2\n ,3\n", "line 3: the id in 'id' is empty"),
        ("id,x\n1,2\nTotal,2\n", "line 3: this is a row of totals"),
        ("id,x\n1,2\n2,3,5\n", "line 3: 3 cells"),
        ("id,x,y\n1,2,3\n2,3", "line 3: 2 cells"),
        ('id,x,y\n1,"a,5\n2, b,6\n\n3,tv 5",7\n', "line 2: a quotation mark is not closed"),
        ('id\n1\n"2\n3"\n4\n', "line 3: a quotation mark is not closed"),
        ("id,x\n1,2\nJane Doe Jr\n", "line 3: 1 cells"),
        ('id,x\n1,a\n2,"b\n3,c\n', "line 3: a quotation mark is not closed"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(csv_table, either_size, saved, message):
    with pytest.raises(InputError, match=message):
        csv_table(saved)


def test_quoted_cells_may_hold_lines_and_inches(csv_table, either_size):
    table = csv_table('id,x,y\n1,"Flat 1, Main St\nBath, UK",5\n2,5" screen,6\n')
    assert content(table, ["y"]) == ([b"1", b"2"], [[5, 6]])


def test_doubtful_workbooks_are_refused(csv_table):
    with pytest.raises(InputError, match="'march' and 'april'"):
        csv_table(workbook(march=ROWS, april=ROWS), name="bank.xlsx")
    with pytest.raises(InputError, match=r"row 3, column 'id'.*digits"):
        csv_table(workbook(data=[["id"], [7], [4111111111111111]]), name="bank.xlsx")
    typed = csv_table(workbook(data=[["id", "x", "y"], [1, "2,5", "1.200"]]), name="bank.xlsx")
    with pytest.raises(InputError, match="thousands separator"):
        typed.features(["y"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv cannot be read"):
        read_table(tmp_path / "gone.csv", ["id"])


@pytest.mark.parametrize("name", ["bank.csv", "bank.csv.gz", "bank.parquet", "bank.xlsx"])
def test_damaged_files_are_read_or_refused_clearly(csv_table, name):
    sound = {
        ".csv": CLEAN.encode,
        ".gz": lambda: gzip.compress(CLEAN.encode(), mtime=0),
        ".parquet": parquet,
    }.get(name[name.rindex(".") :], lambda: workbook(data=ROWS))()
    chance, refused = random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(sound[: chance.choice([None, None, chance.randrange(1, len(sound))])])
        damaged[chance.randrange(len(damaged))] = chance.choice(b'\0\n",\xff9a')
        try:
            table = csv_table(bytes(damaged), name=name)
            table.features(table.columns)
        except InputError:
            refused += 1
    assert refused > 10


def test_limits(csv_table, monkeypatch):
    for limit, word in ("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"):
        monkeypatch.setattr(limits, limit, 2)
        for saved, name in (CLEAN, "bank.csv"), (parquet(), "bank.parquet"):
            with pytest.raises(InputError, match=f"more than 2 {word}"):
                csv_table(saved, name=name)
        monkeypatch.undo()


def test_a_table_outlives_its_files_replacement(csv_table, tmp_path, either_size):
    table = csv_table(CLEAN)
    other = csv_table(CLEAN.replace("-2", "-3"), name="new.csv").fingerprint()
    (tmp_path / "new.csv").replace(tmp_path / "bank.csv")
    assert content(table, NAMES) == EXPECTED
    assert other != table.fingerprint() == csv_table(CLEAN, name="same.csv").fingerprint()


def test_writing_into_a_streamed_file_is_noticed(csv_table, tmp_path, streamed):
    table = csv_table(CLEAN)
    (tmp_path / "bank.csv").write_text(CLEAN.replace("-2", "-30"))
    with pytest.raises(InputError, match="written to while in use"):
        table.features(NAMES)


def test_threads_get_their_own_rows(csv_table, either_size):
    table = csv_table("id,x,t\n" + "".join(f"{row},{row},t{row % 7}\n" for row in range(300)))
    requests = np.random.default_rng(0).integers(0, 300, (8, 40))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda rows: table.features(["x", "t"], rows), requests))
    for rows, (numbers, text) in zip(requests, answers, strict=True):
        assert (cells(numbers), cells(text)) == (rows.tolist(), [f"t{row % 7}" for row in rows])


def test_files_do_not_import_pandas(tmp_path):
    (tmp_path / "bank.csv").write_text(SAVED_AS["empty rows"], encoding="utf-8")
    script = """
import pathlib, sys, numpy
from secureboost.data import *
table = read_table(pathlib.Path("bank.csv"), ["id"])
columns = table.features(table.columns, table.ids.sort(numpy.arange(3)))
table.ids.describe()
for path in map(pathlib.Path, ["out.csv", "out.parquet"]):
    write_table(path, {**table.written_ids(), **dict(zip(table.columns, columns))})
    read_table(path, ["id"]).features(table.columns)
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"


def test_the_public_files_equal_pandas_reading(public_data):
    for path in public_data.glob("**/*.csv"):
        frame = pd.read_csv(path, na_values="?")
        first = frame.columns[0].replace("Unnamed: 0", "")
        table = read_table(path, [] if path.stem == "adult" else [first])
        assert len(table.id_columns + table.columns) == frame.shape[1]
        for name, column in zip(table.columns, table.features(table.columns), strict=True):
            if pd.api.types.is_numeric_dtype(frame[name]):
                np.testing.assert_array_equal(column, frame[name].to_numpy(np.float32))
            else:
                assert [cell or "" for cell in cells(column)] == frame[name].str.lower().fillna("").tolist()
