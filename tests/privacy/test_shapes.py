"""In blind mode, the sizes of a passive party's messages follow from public sizes and its own records."""

import numpy as np
import pytest

from secureboost.protocol.histograms import EncryptedHistograms
from tests.parties import make_frames
from tests.privacy.recorded import kind_of

pytestmark = pytest.mark.usefixtures("same_key")
ACTIVE, PASSIVE = make_frames(200, overlap=1)
# One split on the active party's own column fits these, so the trees end at their first level.
PLAIN = ACTIVE.assign(y=(ACTIVE["p0c0"] > 5).astype(int))
SHUFFLED = ACTIVE.assign(y=np.random.default_rng(0).permutation(ACTIVE["y"]))


def conversations(parties, active, *options):
    parties.share("telco", "table", PASSIVE)
    parties.train(active, "table", "model", "--n-estimators=3", "--max-bin=12", *options)
    parties.predict(active, "model")
    return parties.transcripts["telco"][-2:]


def sizes_apart_from_records(transcripts):
    messages = [message for each in transcripts for message in each.to_passive]
    return [(kind_of(each), each.ByteSize()) for each in messages if kind_of(each) not in ("route", "commit")]


def test_labels_and_hold_outs_change_no_size_but_those_of_the_records(parties):
    runs = [conversations(parties, active) for active in (ACTIVE, SHUFFLED, PLAIN)]
    runs.append(conversations(parties, ACTIVE, "--validation-fraction=0.3", "--subsample=0.5"))
    assert all(sizes_apart_from_records(run) == sizes_apart_from_records(runs[0]) for run in runs)

    routes = [[route for each in run for route in each.bodies("route")] for run in runs]
    assert routes[0] and routes[1] and not routes[2]
    for route in (route for run in routes for route in run):
        digits = sum(count.bit_length() for count in route.counts)
        assert (route.first_row, route.rows, len(route.choices)) == (0, 200, 8 + 4 * digits * 200)


def test_the_same_check_catches_an_active_party_that_skips_empty_levels(parties, monkeypatch):
    histograms = EncryptedHistograms.histograms

    def thrifty(source, level, sampled):
        if (level.slots >= 0).any():
            return histograms(source, level, sampled)
        return np.zeros((1, level.slot_count, sum(each.bins for each in source.features), 2), np.int64)

    monkeypatch.setattr(EncryptedHistograms, "histograms", thrifty)
    full, stunted = (sizes_apart_from_records(conversations(parties, each)) for each in (ACTIVE, PLAIN))
    assert len(stunted) < len(full)
