import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from secureboost.columns import Schema
from secureboost.data import stack_tables, value_columns
from secureboost.errors import InputError
from tests.data.plain import cells, content

LARGEST = float(np.finfo(np.float32).max)
MANY = [str(number) for number in range(200)]
NUMBER_COLUMNS = [
    (["1e+05", " +2 ", ".5", "\u22123", "\uff14"], [100000, 2, 0.5, -3, 4]),
    (["1", "", "NA", "n/a", "null", "NaN", "?", "None", "-", "#N/A"], [1] + [None] * 9),
    (["", ""], [None, None]),
    (["inf", "-Infinity", "1e39", "1e999"], [LARGEST, -LARGEST, LARGEST, LARGEST]),
    (["TRUE", "false", ""], [1, 0, None]),
    (["1,200", "1,234,567", "12,34,567"], [1200, 1234567, 1234567]),
    (["1.200", "2,5", "1\u00a0234,5"], [1200, 2.5, 1234.5]),
    (["0,125", "1,250"], [0.125, 1.25]),
    (["1.250", "2.500"], [1.25, 2.5]),
    (
        ["1970-01-02", "1970/1/3", "04.01.1970", "5 Jan 1970", "January 6, 1970", "1970-02"],
        [1, 2, 3, 4, 5, 31],
    ),
    (["1970-01-02T12:00:00", "1970-01-02 14:00+02:00", "1/13/1970 6:00 PM"], [1.5, 1.5, 12.75]),
    (["Feb-1970", "March 1970", "04/1970", "1970-May", "1970/06"], [31, 59, 90, 120, 151]),
    (["13.5%", "", "-2 %", "n/a"], [13.5, None, -2, None]),
    (["$1,200.50", "-$3", "$-4", "$ 5"], [1200.5, -3, -4, 5]),
    (["1.200,5 €", "7 €"], [1200.5, 7]),
    (["EUR 12", "13 EUR"], [12, 13]),
    ([" 36 months", "1 month", "60 Months"] * 10, [36, 1, 60] * 10),
    (["12kg", "9 kg"], [12, 9]),
]


@pytest.mark.parametrize(("written", "expected"), NUMBER_COLUMNS)
def test_numbers_in_files_and_requests(column_table, written, expected):
    ((column, schema),) = column_table(written).read([("x", Schema())], None)
    assert (column.dtype, cells(column)) == (np.float32, expected)
    assert [cells(value_columns({"x": cell}, {"x": schema})[0])[0] for cell in written] == expected


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([*MANY, "unknown", *MANY], "line 202, column 'x': 'unknown' is not a number"),
        (["unknown"] * 300 + MANY, "line 2, column 'x': 'unknown'"),
        (["0", "1"] * 100 + ["l"], "line 202, column 'x': 'l'"),
        (["1.5", "2,5"], "line 3, column 'x': '2,5'"),
        (["12 kg", "15 kg", "9 lb"], "line 4, column 'x': '9 lb' is not a number"),
        *(
            ([form.format(number) for number in MANY], "not a number")
            for form in ("'{}", "SEK {}.50", "{} m2")
        ),
        (["$5", "7"], "one unit throughout"),
        (["5", "(7)"] * 20, r"'\(7\)'"),
        (["6.00%", "6.25%", "unknown"] * 20, "'unknown'"),
        (["6.25", "6.5", "6.75", "7.1", *["not offered"] * 9] * 20, "'not offered'"),
        *(
            ([form.format(number) for number in (10, 11, 12)] * 20, "dates like 2024-01-31")
            for form in (
                *("Jan-{}", "{}-Jan", "{} Jan", "31-Jan-{}", "01/{}", "20{}Q1", "Q1 20{}", "{}:30"),
                *(
                    "3. März 20{}",
                    "Mon, {} Jan 2024",
                    "January {}th, 2024",
                    "20{}年1月",
                    "20{}-W05",
                    "01JAN20{}:00:00:00",
                ),
            )
        ),
        (["2024-01-31", "2024-02-30"], "line 3"),
        (["1/31/24", "2/28/24"], "dates like 2024-01-31"),
        (["7", "1,200"], "line 3, column 'x': '1,200' could have a decimal mark"),
        (["01/01/2024", "01/02/2024"], "line 3, column 'x': '01/02/2024' could have the day or the month"),
    ],
)
def test_a_doubtful_cell_is_named_even_in_a_row_not_asked_for(column_table, either_size, written, message):
    with pytest.raises(InputError, match=message):
        column_table(written).features(["x"], np.array([0]))


def test_other_columns_bear_on_a_thousands_separator(csv_table):
    assert cells(csv_table('id,x,y\na,"1,200",0.5\n').features(["x"])[0]) == [1200]
    with pytest.raises(InputError, match="thousands separator"):
        csv_table("id;x;y\na;1.200;0,5\n").features(["x"])


def test_three_decimals_beside_none_may_be_thousands(column_table, either_size):
    with pytest.raises(InputError, match=r"line 3, column 'x': '45\.300' could have a decimal mark"):
        column_table(["950", "45.300", "720", "12.500", "80"]).features(["x"])


def test_a_late_row_settles_the_date_order(column_table, either_size):
    table = column_table(["02/01/1970"] * 100 + ["13/01/1970"])
    assert cells(table.features(["x"], np.array([0]))[0]) == [1]


@pytest.mark.parametrize(
    "written",
    [
        ["0", "1", "2", "3+"] * 10,
        ["< 1 year", "1 year", "2 years", "10+ years"] * 10,
        ["1 week", "1 month", "1 year"] * 10,
        ["860xx", "309xx", "606xx"],
        ["decile 1", "decile 10", "q123", "mark 2"],
        ["18-25", "26-35", "65+"],
        ["true", "false", "maybe"],
        ["none", "some", "-"],
        ["1234 ab", "2345 cd", "3456 ef", "4567 gh"],
        ["7"] * 100 + ["a", "b", "c"] * 100,
    ],
)
def test_categories_are_text(column_table, either_size, written):
    table = column_table(written)
    assert table.is_text("x")
    assert cells(table.features(["x"])[0]) == written


def test_only_the_rows_asked_for_give_names(column_table, either_size):
    (column,) = column_table(["b", "secret", "1", "a", "?"]).features(["x"], np.array([4, 0, 2]))
    assert (column.names, column.codes.tolist()) == (("1", "b"), [-1, 1, 0])


def test_training_types_bind_prediction(column_table):
    ((column, _),) = column_table(["007", "1.0", ""]).read([("X", Schema("text"))], None)
    assert cells(column) == ["007", "1", None]
    with pytest.raises(InputError, match="line 2, column 'x': 'low'"):
        column_table(["low", "high"]).read([("x", Schema("numbers"))], None)


@pytest.mark.parametrize(
    ("trained", "scored", "expected"),
    [
        (["45.300"] * 90 + ["1.250.000"], ["45.300"], [45300]),
        (["45.3"], ["45.300"], [np.float32(45.3)]),
        (["1,5"], ["30,500"], [30.5]),
        (["1,200,000"], ["30,500"], [30500]),
        (["1,5"], ["2.5"], [2.5]),
        (["31/01/1970"], ["02/01/1970"], [1]),
        (["01/31/1970"], ["02/01/1970"], [31]),
        (["1970-01-31"], ["02/01/1970"], "day or the month first"),
        (["31/01/1970"], ["02/01/1970"] * 90 + ["01/13/1970"], "day or the month first"),
        (["1.250.000"], ["45.300"] * 90 + ["12.5"], "decimal mark"),
        (["45300.0"], ["45.300"], "decimal mark"),
        (["45.300,25", "950,5"], ["45,300"], "decimal mark"),
        (["1.5"], ["30,500"], "decimal mark"),
        (["45.300", "12.500"], ["1.250.000"], "training took 1.200 for 1.2"),
        (["45.300", "12.500"], ["45300"], "training took 1.200 for 1.2"),
        (["13.5%"], ["0.135"], "the unit '%'"),
        (["$5"], ["€5"], r"the unit '\$'"),
        (["5"], ["5k"], "no unit"),
    ],
)
def test_scoring_reads_by_the_schema(column_table, either_size, trained, scored, expected):
    ((_, schema),) = column_table(trained).read([("x", Schema())], None)
    table = column_table(scored)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"column 'x'.*{expected}"):
            table.read([("x", schema)], None)
    else:
        assert cells(table.read([("x", schema)], None)[0][0]) == expected


def test_a_file_that_changed_its_decimal_mark_is_not_read_by_the_old_one(csv_table):
    ((_, schema),) = csv_table("id,x,y\na,45.3,0.5\n").read([("x", Schema())], None)
    with pytest.raises(InputError, match="thousands separator"):
        csv_table("id;x;y\na;45.300;0,5\n").read([("x", schema)], None)
    ((_, schema),) = csv_table("id,x,y\na,45300,0.5\n").read([("x", Schema())], None)
    assert cells(csv_table("id;x;y\na;45.300;0,5\n").read([("x", schema)], None)[0][0]) == [45300]


def test_labels(column_table):
    assert cells(column_table(["Yes", "yes ", "Yes", "1", "1.0", "NA"]).text("x")) == [
        *["Yes"] * 3,
        "1",
        "1",
        None,
    ]
    assert cells(column_table(["1000000001.25", ""]).numbers("x")) == [1000000001.25, None]
    with pytest.raises(InputError, match="line 3, column 'x': infinite"):
        column_table(["1", "inf"]).numbers("x")


def test_resolving_names(csv_table):
    table = csv_table("id,Income,age,AGE\n1,2,3,4\n")
    assert [table.resolve(name) for name in (" income", "AGE")] == ["Income", "AGE"]
    with pytest.raises(InputError, match="could be 'age', 'AGE'"):
        table.resolve("Age")
    with pytest.raises(InputError, match="Did you mean 'Income'"):
        table.resolve("incme")


@given(
    numbers=st.lists(st.none() | st.floats() | st.integers(-(10**400), 10**400), min_size=1, max_size=5),
    words=st.lists(st.sampled_from([None, True, 1, 1.0, 2.5, " Red", "e\u0301", "N/A", "007"]), min_size=1),
)
def test_a_request_equals_a_file(column_table, numbers, words):
    for values, schema in (numbers, Schema("numbers", "point", ".")), (words, Schema("text")):
        table = column_table(["" if value is None else value for value in values])
        online = [cells(value_columns({"x": value, "extra": []}, {"x": schema})[0])[0] for value in values]
        assert online == cells(table.read([("x", schema)], None)[0][0])


@pytest.mark.parametrize(
    ("record", "message"),
    [({"y": 1}, "has no column 'x'"), ({"x": [1]}, "not a list"), ({"x": "low"}, "Feature 'x': 'low'")],
)
def test_faulty_requests(record, message):
    with pytest.raises(InputError, match=message):
        value_columns(record, {"x": Schema("numbers")})


def test_stacking(csv_table):
    first = csv_table("id,x,t,unused\na,1,red,0\nb,2,blue,0\n")
    stacked = stack_tables(first, csv_table("T,ID,x\n\n7,c,3\n", name="later.csv"))
    assert content(stacked, ["x", "t"]) == ([b"a", b"b", b"c"], [[1, 2, 3], ["red", "blue", "7"]])
    assert stacked.where(2).endswith("later.csv, line 3")
    with pytest.raises(InputError, match=r"later\.csv has no column 'unused'"):
        stacked.features(["unused"])
    with pytest.raises(InputError, match=r"'b' occurs twice: .*bank\.csv, line 3 and .*later\.csv, line 2"):
        stack_tables(first, csv_table("id,x\nb,1\n", name="later.csv"))
