"""Format version 1 stored features without a schema, and categories as they were written."""

import numpy as np
import pytest

from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.lookup import LookupTable
from secureboost.errors import InputError
from secureboost.protocol.binned_rows import bin_record, bin_rows


def numbers(*edges):
    return FeatureBins("x", (10,) * (len(edges) + 2), edges=edges)


def text(*categories):
    return FeatureBins("x", (10,) * (len(categories) + 1), categories=categories)


@pytest.mark.parametrize(
    ("feature", "written", "expected"),
    [
        (numbers(2.5, 900.5), ["1.200", "2,5"], [2, 1]),
        (numbers(2.5), ["1.250", "2.500"], [0, 1]),
        (numbers(50_000), ["45.300", "1.250.000"], [0, 1]),
        (numbers(50_000), ["45.300", "61.000"], "thousands separator"),
        (numbers(5), ["7%"], "no unit"),
        (text("36 months", "60 months"), [" 60 months"], [1]),
        (text("6.00%", "6.50%"), ["6.25%"], "took the column's numbers or dates for categories"),
        (text("dec-2011", "jan-2012"), ["Feb-2012"], "for categories"),
        (text("007", "7", "x"), ["7", "007", "new"], [1, 0, 3]),
        (text("0.10000000149011612", "0e-10"), ["0", "0.1"], [1, 0]),
        (text("false", "true"), ["1", "0"], [1, 0]),
        (text("n", "y"), ["TRUE"], [1]),
        (text("f", "m"), ["0", "1"], "training had words"),
    ],
)
def test_it_is_read_as_before_or_refused(column_table, feature, written, expected):
    table, lookup = column_table(written), LookupTable([feature])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"column 'x'.*{expected}"):
            bin_rows(table, np.arange(table.rows), lookup)
        with pytest.raises(InputError, match=expected):
            bin_record({"x": written[0]}, lookup)
    else:
        assert bin_rows(table, np.arange(table.rows), lookup)[0].tolist() == expected
