"""Real parties whose links are recorded, and an active party that can be driven message by message."""

import contextlib
import json
import secrets

import numpy as np

from secureboost.audit.recording import TappedService
from secureboost.crypto.paillier import words
from secureboost.crypto.psi import intersect_as_active
from secureboost.data import frame_table
from secureboost.options import Compute
from secureboost.party import trust
from secureboost.party.folder import PartyFolder
from secureboost.protocol.alignment import digests_of
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.client import dial
from tests.parties import Parties, cli

CIPHERTEXT_BYTES = 512
SMALL = ("--n-estimators=1", "--max-depth=1", "--max-bin=4")


class Transcript(list):
    """One conversation at a passive party, as pairs of a message and whether that party received it."""

    def __call__(self, message, received):
        self.append((wire.Message.FromString(message.SerializeToString()), received))

    @property
    def to_passive(self):
        return [message for message, received in self if received]

    @property
    def to_active(self):
        return [message for message, received in self if not received]

    def bodies(self, kind):
        return [getattr(message, kind) for message, _ in self if kind_of(message) == kind]

    @property
    def modulus(self):
        return int.from_bytes(self.bodies("begin")[0].public_key)

    def sums(self):
        """For each Sum, the ciphertexts that went with it and those that came back, as integers."""
        exchanges, runs = [], {True: [], False: []}
        for message, received in self:
            if kind_of(message) == "sum":
                counts = {True: message.sum.by_node + (not message.sum.reuse), False: 1}
                runs = {side: [[] for _ in range(count)] for side, count in counts.items()}
                exchanges.append(([] if message.sum.reuse else runs[True][-1], runs[False][0]))
            elif runs[received] and kind_of(message) == "done":
                runs[received].pop(0)
            elif runs[received]:
                runs[received][0].append(message.blob)
        return [tuple(map(integers, exchange)) for exchange in exchanges]


def kind_of(message):
    return message.WhichOneof("body")


def integers(blobs):
    data = b"".join(blobs)
    return [int.from_bytes(data[at : at + CIPHERTEXT_BYTES]) for at in range(0, len(data), CIPHERTEXT_BYTES)]


def as_bytes(messages):
    return b"".join(message.SerializeToString() for message in messages)


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


class RecordedParties(Parties):
    def __init__(self, root, passive=("telco",)):
        self.transcripts = {name: [] for name in passive}
        super().__init__(root, passive)

    def start(self, name, **compute):
        def new_transcript():
            self.transcripts[name].append(Transcript())
            return self.transcripts[name][-1]

        service = TappedService(PartyFolder(self.root / name), Compute(**compute), new_transcript)
        self._running[name] = contextlib.ExitStack()
        self._running[name].callback(service.stop)
        self.address = f"127.0.0.1:{service.port}"
        cli("trust", self.bank, self.root / name / "identity.pem", "--address", self.address)

    def last(self, name="telco"):
        return self.transcripts[name][-1]

    def log(self, name, event):
        lines = map(json.loads, (self.root / name / "log.jsonl").read_text().splitlines())
        return [line for line in lines if line["event"] == event]

    def dial(self):
        return dial(trust.target(PartyFolder(self.bank), "telco"))


def without_randomness(monkeypatch):
    monkeypatch.setattr(
        words, "random_below", lambda count, bound: words.from_ints([1] * count, bound.bit_length())
    )


def plan_for(frame, dataset, **changes):
    sizes = {"key_bits": 2048, "max_bin": 4, "max_depth": 2, "outputs": 1, "model_rounds": 1}
    align = wire.Align(dataset=dataset, ids=len(frame), peers=1)
    named = {
        "run": secrets.token_hex(16),
        "model": "probe",
        "mode": "blind",
        "cipher": "paillier",
        "aliases": ["f1"],
    }
    return wire.Train(**{"align": align, "summed_rounds": 1, **sizes, **named, **changes})


def align(link, frame, request):
    """Open a task, and return how many rows are common."""
    link.tell(request)
    size = link.expect(wire.Accepted).ids
    link.tell(wire.Done())
    digests = digests_of(frame_table(frame, ["id"], "frame").ids)
    return np.size(intersect_as_active(digests, [link], [size]))
