"""What one party knows is in nothing that the other receives or stores."""

import struct

import numpy as np
import pandas as pd
import pytest

from secureboost.active.models.store import ModelStore
from secureboost.active.training.checkpoint import CheckpointFile
from secureboost.party.folder import PartyFolder
from secureboost.protocol.histograms import EncryptedHistograms
from secureboost.transport import federation_pb2 as wire
from tests.parties import make_frames
from tests.privacy.recorded import SMALL, as_bytes, stored_bytes

pytestmark = pytest.mark.usefixtures("same_key")
THRESHOLD = 7_654_321.5
WORDS = ("hidden_column", "hidden_kind", "hidden_category")


def found(patterns, data):
    return [pattern for pattern in patterns if pattern in data]


def spellings(number):
    return [struct.pack("<d", number), struct.pack(">d", number), repr(float(number))[:10].encode()]


def marked_frames():
    """Both passive columns decide the label, so that the model splits on the marked value and category."""
    high, special = np.arange(48) % 2 == 1, np.arange(48) % 4 > 1
    ids = [f"{number:03d}" for number in range(48)]
    passive = {WORDS[0]: np.where(high, THRESHOLD, 1), WORDS[1]: np.where(special, WORDS[2], "plain")}
    return pd.DataFrame({"id": ids, "x": 0, "y": high * 2.0 + special}), pd.DataFrame({"id": ids, **passive})


@pytest.mark.parametrize(
    ("engine", "mode"), [("native", "blind"), ("native", "classic"), ("native", "rl"), ("phe", "classic")]
)
def test_passive_values_and_names_never_reach_the_active_party(parties, engine, mode, monkeypatch, caplog):
    monkeypatch.setattr(CheckpointFile, "remove", lambda _: None)
    active, passive = marked_frames()
    parties.restart("telco", engine=engine)
    parties.share("telco", "marked", passive)
    options = ["--objective=reg:squarederror", "--max-depth=2", f"--n-estimators={1 + (mode == 'rl')}"]
    said = parties.train(active, "marked", "marked", *options, f"--mode={mode}", f"--engine={engine}")
    assert parties.predict(active, "marked")["prediction"].nunique() == 4
    parties.restart("telco")

    markers = [*(word.encode() for word in WORDS), *spellings(THRESHOLD), struct.pack("<f", THRESHOLD)]
    received = as_bytes(message for each in parties.transcripts["telco"][-2:] for message in each.to_active)
    assert b"f2" in received and not found(markers, received + stored_bytes(parties.bank))
    assert not found(markers, (said.stdout + said.stderr + caplog.text).encode())
    assert len(found(markers, stored_bytes(parties.root / "telco" / "shares"))) == 4


def test_the_same_search_finds_names_that_were_published(parties):
    active, passive = marked_frames()
    parties.share("telco", "published", passive, "--publish-names")
    parties.train(active, "published", "published", "--dry-run")
    assert len(found([word.encode() for word in WORDS], as_bytes(parties.last().to_active))) == 2


@pytest.mark.parametrize("mode", ["blind", "classic"])
def test_weights_gains_and_sums_never_reach_a_passive_party(parties, mode, monkeypatch):
    sums, histograms = [], EncryptedHistograms.histograms

    def keeping_sums(source, level, sampled):
        sums.append(histograms(source, level, sampled))
        return sums[-1]

    monkeypatch.setattr(EncryptedHistograms, "histograms", keeping_sums)
    active, passive = make_frames(120, regression=True)
    parties.share("telco", "plain", passive)
    parties.train(active, "plain", "plain", "--n-estimators=2", "--max-bin=4", f"--mode={mode}")
    parties.predict(active, "plain", f"--mode={mode}")

    flat = ModelStore(PartyFolder(parties.bank)).load("plain").forest.flat
    numbers = [number for number in (*flat.weight, *flat.gain) if len(repr(float(number))) > 12]
    # Hessians and their sums are round numbers here, which could occur by chance.
    gradient_sums = {int(value) for level in sums for value in level[..., 0].ravel() if abs(value) > 1e8}
    of_model = [pattern for number in numbers for pattern in spellings(number)]
    of_sums = [struct.pack(order, value) for value in gradient_sums for order in ("<q", ">q")]
    of_sums += [str(value).encode() for value in gradient_sums]
    received = as_bytes(message for each in parties.transcripts["telco"][-2:] for message in each.to_passive)
    assert len(received) > 50_000 and not found(
        of_model + of_sums, received + stored_bytes(parties.root / "telco")
    )

    assert len(found(of_model, stored_bytes(parties.bank))) >= len(numbers) > 20
    assert len(found(of_sums, as_bytes(wire.Message(blob=level.tobytes()) for level in sums))) > 20


def test_both_logs_name_the_mode_the_key_size_and_the_peer(parties):
    active, passive = make_frames(60)
    parties.share("telco", "logged", passive)
    for mode in "blind", "classic":
        parties.train(active, "logged", "logged", *SMALL, f"--mode={mode}")
        for name, peer in ("bank", "telco"), ("telco", "bank"):
            entry = parties.log(name, "train")[-1]
            assert (entry["mode"], entry["key_bits"], entry["peer"]) == (mode, 2048, peer)
            assert entry["fingerprint"] == PartyFolder(parties.root / peer).fingerprint
