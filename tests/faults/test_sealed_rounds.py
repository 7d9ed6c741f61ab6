"""A sealed run goes on only from stored rounds that belong together, and within the limits of a new one."""

import pytest

from secureboost.errors import RefusedError
from secureboost.party.folder import PartyFolder
from secureboost.passive.parts import PartStore
from tests.faults.shortcuts import after_round, press_ctrl_c, sending
from tests.parties import OPEN_TERMS, Parties, make_frames

ACTIVE, PASSIVE = make_frames(60, (0, 1), regression=True)
SMALL = ("--mode=sealed", "--n-estimators=4", "--max-depth=1", "--max-bin=4", "--retry-seconds=0")


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with Parties(tmp_path_factory.mktemp("parties")) as parties:
        parties.share("telco", "d", PASSIVE, terms=(*OPEN_TERMS, 'modes=["sealed"]'))
        yield parties


def interrupted(parties, until, *options):
    """Train until that round has ended, and return the checkpoint."""
    with after_round(until, press_ctrl_c):
        parties.train(ACTIVE, "d", "m", *SMALL, *options)
    return (parties.bank / "checkpoints" / "m.npz").read_bytes()


def test_a_round_that_is_grown_again_cuts_off_the_later_ones(parties):
    """A backup of the first attempt has the tag of its last round, but other shares of the one before."""
    checkpoint = parties.bank / "checkpoints" / "m.npz"
    early, late = interrupted(parties, 1), interrupted(parties, 3, "--resume")
    checkpoint.write_bytes(early)
    interrupted(parties, 2, "--resume")
    checkpoint.write_bytes(late)
    with pytest.raises(RefusedError, match="lacks a round"):
        interrupted(parties, 4, "--resume")


def test_a_resumed_run_cannot_claim_more_rows_than_a_new_one(parties):
    def inflating(_, message):
        if message.HasField("resume"):
            message.resume.plan.align.ids = 1 << 40
        return [message]

    interrupted(parties, 1)
    with sending(inflating), pytest.raises(RefusedError, match="past the limits"):
        interrupted(parties, 2, "--resume")


def test_a_new_draft_inherits_no_round_of_an_earlier_one(parties):
    interrupted(parties, 1)
    run = str(next((parties.root / "telco" / "shares" / "bank").glob("*.rounds")).stem)
    parts = PartStore(PartyFolder(parties.root / "telco"), "bank")
    assert parts.load_round(run, 0).trees
    parts.save_draft(parts.load_draft(run))
    with pytest.raises(RefusedError, match="lacks a round"):
        parts.load_round(run, 0)
