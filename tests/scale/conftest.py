import functools

import pytest

from secureboost.active.models.store import ModelStore
from secureboost.party.folder import PartyFolder
from tests.parties import Parties, make_frames


class Trainer:
    """Real parties, and what the default engine makes of their rows."""

    def __init__(self, parties):
        self.parties, self._frames = parties, make_frames(150)
        parties.share("telco", "rows", self._frames[1])
        self.expected = functools.cache(self.train)

    def train(self, mode, *options):
        sizes = "--n-estimators=2", "--max-depth=3"
        self.parties.train(self._frames[0], "rows", "model", f"--mode={mode}", *sizes, *options)
        share = ModelStore(PartyFolder(self.parties.bank)).load("model").part
        return share.forest, share.lookup, self.parties.predict(self._frames[0], "model").to_csv()


@pytest.fixture(scope="session")
def _trainer(tmp_path_factory):
    with Parties(tmp_path_factory.mktemp("parties")) as parties:
        yield Trainer(parties)


@pytest.fixture
def trainer(_trainer):
    for mode in ("blind", "classic", "rl"):
        _trainer.expected(mode)
    yield _trainer
    _trainer.parties.restart("telco")
