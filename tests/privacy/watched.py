"""A sealed training run and prediction between real services, seen from inside every party."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from secureboost.active.models.store import ModelStore
from secureboost.crypto.lattice.owner import Owner
from secureboost.crypto.lattice.sender import Sender
from secureboost.crypto.mpc import Arithmetic, link
from secureboost.crypto.mpc import parties as sharing
from secureboost.party.folder import PartyFolder
from secureboost.passive import conversation
from secureboost.passive.parts import PartStore
from secureboost.sealed.histograms import PooledSums
from tests.faults.shortcuts import await_idle
from tests.parties import OPEN_TERMS, cli
from tests.privacy.recorded import kind_of

TERMS = (*OPEN_TERMS, 'modes=["sealed"]')
SEALED = ("--mode=sealed", "--n-estimators=1", "--max-depth=2", "--retry-seconds=0")


@contextmanager
def spying(owner, name, note):
    """`note(result, *arguments)` hears of every call, in every thread."""
    real = getattr(owner, name)

    def spy(*arguments):
        note(result := real(*arguments), *arguments)
        return result

    with patch.object(owner, name, spy):
        yield


def party_of(mpc):
    return next(filter(mpc.plays, range(mpc.party_count)))


@dataclass
class Watched:
    """`learned` has (party, purpose, values) for each opening that gave a party something.

    `trees` are each party's stored ones, `sums` its shares of the sums by bin, and `links` each passive
    party's transcripts.
    """

    learned: list
    sums: dict
    trees: list
    links: dict
    scores: np.ndarray
    said: str

    def exchanged(self):
        """By passive party and direction, the messages from the start of alignment on."""
        return {
            (name, received): [
                message for each in transcripts for message, side in since(each, "done") if side == received
            ]
            for name, transcripts in self.links.items()
            for received in (True, False)
        }

    def blobs(self):
        return [each.blob for messages in self.exchanged().values() for each in messages if each.blob]

    def stored(self, field, parties=None):
        return added([self.trees[party] for party in parties or range(len(self.trees))], field)


def added(trees_by_party, field):
    """What those parties' stored shares add up to."""
    shares = [[word for tree in trees for word in getattr(tree, field)] for trees in trees_by_party]
    return np.array(shares, np.uint64).sum(0).view(np.int64)


def since(transcript, kind):
    return transcript[[kind_of(message) for message, _ in transcript].index(kind) :]


def share_all(parties, dataset, frames):
    for name, frame in zip(parties.passive, frames[1:], strict=True):
        beside = [f"--beside={other}" for other in parties.passive if other != name]
        parties.share(name, dataset, frame, *beside, terms=TERMS)


def trust_each_other(parties):
    for name in parties.passive:
        for other in set(parties.passive) - {name}:
            cli("trust", parties.root / name, parties.root / other / "identity.pem")


def stored_trees(parties, name):
    model = ModelStore(PartyFolder(parties.bank)).load(name)
    parts = [
        PartStore(PartyFolder(parties.root / peer), "bank").load(model.part.run) for peer in parties.passive
    ]
    return [model.forest.trees, *(part.sealed.trees for part in parts)]


def watch(parties, name, frames, *options, reasons=False):
    learned, sums = [], defaultdict(list)

    def opened(values, mpc, _, __, purpose):
        if values is not None:
            learned.append((party_of(mpc), purpose, values))

    def summed(shares, pooled, *_):
        sums[party_of(pooled._mpc)].append(shares)

    share_all(parties, name, frames)
    with spying(Arithmetic, "open", opened), spying(PooledSums, "histograms", summed):
        said = parties.train(frames[0], name, name, *SEALED, *options)
        scores = parties.predict(frames[0], name).prediction.to_numpy()
        if reasons:
            asked = parties.write("bank-asked", frames[0][:60])
            cli("explain", parties.bank, asked, f"--model={name}", f"--out={parties.root / 'reasons.csv'}")
        await_idle()
    links = {peer: parties.transcripts[peer][-2 - reasons :] for peer in parties.passive}
    return Watched(learned, sums, stored_trees(parties, name), links, scores, said.stdout + said.stderr)


@contextmanager
def secrets_used():
    """By kind, 64 bits of each secret at the place where it is used. Of two holders, one is asked."""
    used = defaultdict(list)

    def note(kind, data):
        used[kind].append(np.frombuffer(bytes(data)[:8], np.uint64))

    def note_rows(kind, rows):
        for row in rows:
            note(kind, row.tobytes())

    def padded(pads, *_):
        used["pad"].append(pads[..., ::2].flatten())

    def drawn(words, party, *_):
        if party._party == 1:
            used["common share"].append(words.low.flatten())

    def agreed(seed, _, party, *__):
        if party == 1:
            note("seed", seed)

    def encrypted(_, __, ___, ____, spectra, blocks):
        if blocks.start == 0:
            note_rows("secret of a vector", spectra)

    spies = (
        (link.Offered, "pads", padded),
        (link, "SilentSender", lambda pool, _: note("offset of the OTs", pool.delta.tobytes())),
        (sharing._PassiveParty, "_draw", drawn),
        (conversation, "agree_on_seed", agreed),
        (Sender, "_encrypt", encrypted),
        (Owner, "__init__", lambda _, owner, *__: note_rows("secret of a bin", owner._secrets)),
    )
    with ExitStack() as stack:
        for spy in spies:
            stack.enter_context(spying(*spy))
        yield used
        await_idle()
