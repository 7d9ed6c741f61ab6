"""With two passive parties, alignment reveals only the ids that all three hold."""

import numpy as np
import pandas as pd
import pytest

from secureboost.crypto.psi import protocol
from secureboost.errors import RefusedError
from tests.parties import BLIND, cli
from tests.privacy.recorded import SMALL, RecordedParties

PEERS = ("telco", "shop")


def frame(*ranges):
    numbers = np.concatenate([np.array(each) for each in ranges])
    return pd.DataFrame({"id": [f"person-{number:05d}" for number in numbers], "y": numbers % 2})


BANK = frame(range(300))


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with RecordedParties(tmp_path_factory.mktemp("three"), PEERS) as parties:
        # In both, 0 to 99 are common to all. Only in the first does each peer share more with the bank.
        for dataset, extras in ("pairs", (100, 200)), ("alone", (1000, 2000)):
            for name, first in zip(PEERS, extras, strict=True):
                table = frame(range(100), range(first, first + 100))
                parties.share(name, dataset, table, terms=[BLIND, "disclosure_limit=10"])
        yield parties


@pytest.fixture
def decoded(monkeypatch):
    """What the active party decodes for each of its ids, from one passive party at a time."""
    views, add = [], protocol._ShareSums.add

    def record(sums, shard, shares):
        views.append([tuple(share) for share in shares[:, np.argsort(shard.indexes)].T.tolist()])
        add(sums, shard, shares)

    monkeypatch.setattr(protocol._ShareSums, "add", record)
    return views


def run_align(parties, dataset):
    cli("align", parties.bank, parties.write("bank", BANK), "--id=id", *parties.peers(dataset))
    return [[(message.ByteSize(), received) for message, received in parties.last(name)] for name in PEERS]


def test_overlaps_of_two_parties_leave_no_trace(parties, decoded):
    assert run_align(parties, "pairs") == run_align(parties, "alone")
    for name in "bank", *PEERS:
        assert {entry["rows_matched"] for entry in parties.log(name, "align")} == {100}
    for name in PEERS:
        assert not any(b"person-" in message.SerializeToString() for message, _ in parties.last(name))
    first, second = decoded[:2]
    assert [row for row in range(300) if first[row] == second[row]] == list(range(100))
    for view in first, second:
        assert len(set(view)) == 300 and all(map(any, view))


@pytest.mark.usefixtures("same_key")
def test_a_left_join_does_show_each_overlap_and_needs_every_peers_consent(parties, decoded):
    for name in PEERS:
        with pytest.raises(RefusedError, match=f"{name} refused.*allow_apart"):
            parties.train(BANK, "pairs", "left", *SMALL, "--join=left")
        assert not decoded
        cli("policy", parties.root / name, "pairs", "--with=bank", "--set=allow_apart=true")
    parties.train(BANK, "pairs", "left", *SMALL, "--join=left")
    assert [sum(not any(share) for share in view) for view in decoded] == [200, 200]
