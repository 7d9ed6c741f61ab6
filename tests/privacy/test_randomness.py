"""Recorded ciphertexts are fresh. Modulo n, a ciphertext is its random factor, whatever its plaintext."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from secureboost.active.models.store import ModelStore
from secureboost.cli.output import Terminal
from secureboost.party.folder import PartyFolder
from tests.parties import make_frames
from tests.privacy.recorded import SMALL, without_randomness


@pytest.mark.usefixtures("same_key", "one_row_a_ciphertext")
@pytest.mark.parametrize("mode", ["blind", "classic"])
@pytest.mark.parametrize("gaps", [0, 1, 7], ids=["empty bin", "one missing value", "several"])
def test_no_reply_is_the_raw_product_of_its_bin(parties, mode, gaps, monkeypatch):
    """The column has one value, so the only sum that comes back is that of its missing values."""
    ids, missing = [f"{number:02d}" for number in range(20)], np.arange(20) < gaps
    parties.share("telco", "gaps", pd.DataFrame({"id": ids, "c": np.where(missing, np.nan, 1)}))

    def is_raw_product():
        active = pd.DataFrame({"id": ids, "y": np.arange(20) % 2})
        parties.train(active, "gaps", "gaps", *SMALL, f"--mode={mode}")
        ((sent, (reply,)),), n = parties.last().sums(), parties.last().modulus
        return reply % n == math.prod(sent[:gaps]) % n

    assert not is_raw_product()
    if mode == "classic":
        without_randomness(monkeypatch)
        assert is_raw_product()


def factors(transcripts):
    return [
        ciphertext % each.modulus
        for each in transcripts
        for exchange in each.sums()
        for ciphertext in itertools.chain(*exchange)
    ]


def test_runs_with_one_seed_give_one_model_under_unrelated_keys(parties):
    active, passive = make_frames(100)
    parties.share("telco", "seeded", passive)
    for _ in range(2):
        parties.train(
            active, "seeded", "seeded", *SMALL, "--mode=blind", "--subsample=0.7", "--random-state=5"
        )
    first, second = (ModelStore(PartyFolder(parties.bank)).load(f"seeded@{number}") for number in (1, 2))
    one, other = parties.transcripts["telco"][-2:]
    assert first.part.forest == second.part.forest
    assert math.gcd(one.modulus, other.modulus) == 1
    assert not set(one.sums()[0][0]) & set(other.sums()[0][0])


class StoppedError(Exception):
    pass


def stop_after_a_round(_, done, total, metrics):
    if done == 1:
        raise StoppedError


def random_blocks(transcripts):
    """Pieces of the oblivious transfers' requests, past each one's number."""
    requests = [route.choices[8:] for each in transcripts for route in each.bodies("route")]
    return [request[at : at + 16] for request in requests for at in range(0, len(request) - 16, 16)]


@pytest.mark.usefixtures("same_key", "one_row_a_ciphertext")
def test_no_random_factor_repeats_across_threads_runs_or_resumes(parties, monkeypatch):
    active, passive = make_frames(1100, widths=(0, 2), overlap=1)
    parties.restart("telco", threads=3)
    parties.share("telco", "tall", passive)
    options = ["--mode=blind", "--n-estimators=2", "--max-depth=1", "--max-bin=4", "--threads=3"]
    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr(Terminal, "round_done", stop_after_a_round)
        parties.train(active, "tall", "tall", *options)
    parties.train(active, "tall", "tall", *options, "--resume")
    parties.train(active, "tall", "tall", *options)
    transcripts = parties.transcripts["telco"][-3:]
    assert [bool(each.bodies("resume")) for each in transcripts] == [False, True, False]
    for values, least in (factors(transcripts), 4400), (random_blocks(transcripts), 1000):
        assert len(set(values)) == len(values) > least

    without_randomness(monkeypatch)
    parties.train(active, "tall", "tall", *SMALL)
    assert len(set(factors([parties.last()]))) < 10
