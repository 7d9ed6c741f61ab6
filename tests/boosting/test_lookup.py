import json

import numpy as np
import pytest
from pydantic import ValidationError

from secureboost.boosting.binning import FeatureBins
from secureboost.boosting.interfaces import RoutingRequest, Split
from secureboost.boosting.lookup import LookupTable, StoredLookup
from secureboost.errors import ProtocolError

FEATURES = [
    FeatureBins("age", (5, 5, 5, 1), edges=(20.0, 40.0)),
    FeatureBins("job", (10, 10, 10, 0), categories=("cook", "nurse"), pooled=True),
]
BINNED = np.uint16([[0, 1, 2, 3], [2, 1, 0, 3]])
DIRECTIONS = [[1, 0, 0, 0], [1, 1, 0, 1], [1, 0, 1, 0]]


@pytest.fixture
def table():
    table = LookupTable(FEATURES)
    assert table.add(0, 0, [Split(0, (0,))]) == 0
    assert table.add(0, 1, [Split(0, (0, 1, 3)), Split(1, (0, 2))]) == 1
    return table


def test_directions(table):
    firsts, counts = np.int32([0, 1]), np.int32([1, 2])
    assert np.array_equal(table.goes_left(BINNED, firsts, counts), DIRECTIONS)
    assert np.array_equal(table.goes_left(BINNED[:, 1:3], firsts[1:], counts[1:]), [[1, 0], [0, 1]])
    questions = RoutingRequest(1, firsts[1:], counts[1:], np.int16([[-1, 0, 1, 1]]))
    assert np.array_equal(table.route(BINNED, questions), [[0, 1, 1, 0]])


@pytest.mark.parametrize(
    ("first", "count"), [(1, 1), (2, 1), (2, 0), (0, 3), (3, 1), (-2, 2), (1, 2**31 - 1)]
)
def test_only_whole_groups_may_be_asked_about(table, first, count):
    assert not table.is_group(np.int32([0, first]), np.int32([1, count]))
    with pytest.raises(ProtocolError):
        table.goes_left(BINNED, np.int32([first]), np.int32([count]))


@pytest.mark.parametrize("choices", [[0, 0, 0, 2], [0, 0, 0, -2], [0, 0, 0]])
def test_choices_out_of_range_are_refused(table, choices):
    with pytest.raises(ProtocolError):
        table.route(BINNED, RoutingRequest(1, np.int32([1]), np.int32([2]), np.int16([choices])))


@pytest.mark.parametrize(
    ("tree", "depth", "splits"),
    [
        (0, 1, [Split(0, (0,))]),
        (-1, 0, [Split(0, (0,))]),
        (1, 99, [Split(0, (0,))]),
        (1, 0, []),
        (1, 0, [Split(0, (0,)), *(Split(1, (bin,)) for bin in range(4))]),
        (1, 1, [Split(1, (0,)), Split(0, (0,))]),
        (1, 1, [Split(0, (0,)), Split(0, (0,))]),
        (1, 1, [Split(0, (0,)), Split(2, (0,))]),
        *[(1, 0, [Split(1, bins)]) for bins in [(), (-1,), (4,), (1, 0), (0, 0)]],
        (1, 0, [Split(0, (1,))]),
    ],
)
def test_an_invalid_group_adds_nothing(table, tree, depth, splits):
    with pytest.raises(ProtocolError):
        table.add(tree, depth, splits)
    assert len(table) == 3


def test_truncating_forgets_whole_groups(table):
    with pytest.raises(ProtocolError):
        table.truncate(2)
    table.truncate(1)
    assert table.add(0, 1, [Split(1, (1,))]) == 1
    assert np.array_equal(table.goes_left(BINNED, np.int32([1]), np.int32([1])), [[0, 1, 0, 0]])


def test_storage_round_trip(table):
    loaded = LookupTable.from_stored(StoredLookup.model_validate_json(table.to_stored().model_dump_json()))
    assert (loaded.features, loaded.records) == (FEATURES, table.records)
    assert np.array_equal(loaded.goes_left(BINNED, np.int32([0, 1]), np.int32([1, 2])), DIRECTIONS)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ('"version":1', '"version":2'),
        ("[20.0,40.0]", "[40.0,20.0]"),
        ("[20.0,40.0]", "[20.0,1e99]"),
        ("[20.0,40.0]", "[20.0]"),
        ('"nurse"', '"cook"'),
        ("[0,1,3]", "[0,1,4]"),
        ('"feature":1', '"feature":2'),
    ],
)
def test_a_damaged_table_is_refused(table, good, bad):
    stored = table.to_stored().model_dump_json()
    assert good in stored
    with pytest.raises(ValidationError):
        StoredLookup.model_validate(json.loads(stored.replace(good, bad)))
