"""Real parties. The active party holds one share, and the passive parties all hold the same second share.

Any passive party can therefore work with the active party as a pair. To make a result common again, the
passive parties all draw a new share from their seed, and the one that worked sends the active party the
difference from its own. The active party never has the seed, and passive parties need no link to each other.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from secureboost.crypto.channel import Channel
from secureboost.crypto.mpc.arithmetic import Arithmetic
from secureboost.crypto.mpc.backend import Primitives
from secureboost.crypto.mpc.clear import ClearPrimitives
from secureboost.crypto.mpc.link import Link, pack
from secureboost.crypto.mpc.pair import Pair
from secureboost.crypto.mpc.shared import ACTIVE, Role
from secureboost.crypto.mpc.words import LIMB, Shape, Words
from secureboost.crypto.symmetric import BLOCK_BYTES, key_stream, random_bytes

SEED_BYTES = 32
# The passive party that acts for all when they hold the same share.
_FIRST = 1


def connect_active(channels: Sequence[Channel]) -> Arithmetic:
    """`channels[i]` leads to passive party i + 1."""
    return Arithmetic(_ActiveParty([Link(channel, leads=True) for channel in channels]))


def connect_passive(channel: Channel, party: int = 1, parties: int = 2, seed: bytes = b"") -> Arithmetic:
    """Several passive parties need a secret `seed` that they have agreed on for this connection alone."""
    if not ACTIVE < party < parties:
        raise ValueError(f"There is no passive party number {party}.")
    if parties > 2 and len(seed) != SEED_BYTES:
        raise ValueError(f"Several passive parties need a common seed of {SEED_BYTES} bytes.")
    return Arithmetic(_PassiveParty(Link(channel, leads=False), party, parties, seed))


class _ActiveParty:
    role = Role.ACTIVE

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = dict(enumerate(links, _FIRST))
        self.count = 1 + len(links)

    def plays(self, party: int) -> bool:
        return party == ACTIVE

    def pair(self, peer: int) -> Primitives:
        return Pair(self._links[peer])

    def reshare(self, x: Words, width: int, holder: int) -> Words:
        return x if self.count == 2 else x + self._links[holder].receive_words(x.shape, width)

    def open(self, x: Words, width: int, holder: int | None, recipient: int | None) -> Words | None:
        if recipient is not None and recipient != ACTIVE:
            if holder is not None and holder != recipient:
                x = self.reshare(x, width, holder)
            self._links[recipient].send_words(x, width)
            return None
        peer = holder or _FIRST
        values = x + self._links[peer].receive_words(
            x.shape, width, pack(x, width) if recipient is None else b""
        )
        if recipient is None:
            for party in self._links.keys() - {peer}:
                self._links[party].send_words(values, width)
        return values

    def store(self, x: Words, width: int) -> Words:
        # Without a fresh mask, the share of what this party put in could be the value itself.
        mask = Words(random_bytes(8 * x.low.size).view(np.uint64).reshape(x.shape))
        self._links[_FIRST].send_words(x - mask, width)
        return mask

    def restore(self, x: Words, width: int) -> Words:
        for party in self._links:
            x = self.reshare(x, width, party)
        return x


class _PassiveParty:
    role = Role.PASSIVE

    def __init__(self, link: Link, party: int, count: int, seed: bytes) -> None:
        self._link, self._party, self._seed = link, party, seed
        self.count = count
        self._step = 0

    def plays(self, party: int) -> bool:
        return party == self._party

    def pair(self, peer: int) -> Primitives:
        # A bystander needs only the shapes of the results, which the twin gives it.
        return Pair(self._link) if peer == self._party else ClearPrimitives()

    def reshare(self, x: Words, width: int, holder: int) -> Words:
        if self.count == 2:
            return x
        common = self._draw(holder, x.shape, width)
        if holder == self._party:
            self._link.send_words(x - common, width)
        return common

    def open(self, x: Words, width: int, holder: int | None, recipient: int | None) -> Words | None:
        if recipient is not None and recipient != ACTIVE:
            if holder is not None and holder != recipient:
                x = self.reshare(x, width, holder)
            return x + self._link.receive_words(x.shape, width) if recipient == self._party else None
        if (holder or _FIRST) != self._party:
            return self._link.receive_words(x.shape, width) if recipient is None else None
        if recipient is None:
            return x + self._link.receive_words(x.shape, width, pack(x, width))
        self._link.send_words(x, width)
        return None

    def store(self, x: Words, width: int) -> Words:
        shares = {party: self._draw(party, x.shape, width) for party in range(_FIRST + 1, self.count)}
        if self._party != _FIRST:
            return shares[self._party]
        return x + self._link.receive_words(x.shape, width) - sum(shares.values(), Words.zeros((), width))

    def restore(self, x: Words, width: int) -> Words:
        return sum(
            (self.reshare(x, width, party) for party in range(_FIRST, self.count)), Words.zeros((), width)
        )

    def _draw(self, sender: int, shape: Shape, width: int) -> Words:
        """Every passive party makes every draw, so their steps agree."""
        label = sender.to_bytes(8, "little") + self._step.to_bytes(8, "little")
        self._step += 1
        key = hashlib.blake2b(label, digest_size=BLOCK_BYTES, key=self._seed, person=b"common share").digest()
        limbs = 1 + (width > LIMB)
        stream = key_stream(key, bytes(BLOCK_BYTES)).update(bytes(8 * limbs * math.prod(shape)))
        return Words(*np.frombuffer(stream, np.uint64).reshape(limbs, *shape))
