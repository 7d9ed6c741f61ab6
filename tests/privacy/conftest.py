import pytest

from secureboost.audit.trials import Trials
from secureboost.compute import engines
from secureboost.crypto.paillier import private
from secureboost.crypto.paillier.layout import Layout
from secureboost.protocol import histograms as encrypted_histograms
from tests.privacy.recorded import RecordedParties


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with RecordedParties(tmp_path_factory.mktemp("parties")) as parties:
        yield parties


@pytest.fixture(scope="package")
def key():
    return private.generate_key(2048)


@pytest.fixture
def same_key(key, monkeypatch):
    """Every run takes this key, which saves making one and shows what a fresh key would otherwise hide."""
    monkeypatch.setattr(engines, "generate_key", lambda bits: key)
    return key


@pytest.fixture
def one_row_a_ciphertext(monkeypatch):
    monkeypatch.setattr(encrypted_histograms, "choose_layout", lambda *sizes: Layout(*sizes[:3], 1))


@pytest.fixture
def without_aimed_scores(monkeypatch):
    """The attacks on outputs are slow, so one test runs them, by undoing this."""
    monkeypatch.setattr(Trials, "aim_scores", lambda trials, run: {})
