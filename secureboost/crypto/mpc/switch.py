"""Multiplying by bits that their owners know, again and again on the same OTs: routing rows through nodes."""

import math

import numpy as np

from secureboost.arrays import Bools, Int64s
from secureboost.crypto.mpc.backend import Parties
from secureboost.crypto.mpc.shared import ACTIVE, Shared
from secureboost.crypto.mpc.words import Words


class Switch:
    def __init__(self, parties: Parties, owners: Int64s, bits: Bools, default_peer: int) -> None:
        """Party `owners[i]` knows `bits[i]`. What the other parties pass there is ignored."""
        if owners.shape != bits.shape[:1] or not ((owners >= 0) & (owners < parties.count)).all():
            raise ValueError("A switch needs one owner, a party's number, for each line of its bits.")
        self._parties, self._shape = parties, bits.shape
        known = np.array([parties.plays(party) for party in range(parties.count)])[owners]
        bits = bits.reshape(len(bits), math.prod(bits.shape[1:])) & known[:, None]
        peers = np.where(owners == ACTIVE, default_peer, owners)
        self._pairs = []
        for peer in np.unique(peers).tolist():
            lines = np.flatnonzero((peers == peer) & (owners == ACTIVE)), np.flatnonzero(owners == peer)
            mask = parties.pair(peer).private_mask(bits[lines[0]].ravel(), bits[lines[1]].ravel())
            self._pairs.append((peer, lines, mask))

    def apply(self, x: Shared) -> Shared:
        """The bits times `x`, whose leading axes broadcast to theirs. Each bit carries all further axes."""
        parties, carried = self._parties, x.shape[len(self._shape) :]
        words = x.words if x.holder is None else parties.reshare(x.words, x.width, x.holder)
        words = words.broadcast_to(self._shape + carried)
        result = Words.zeros(words.shape, x.width)
        row_count, columns = math.prod(self._shape[1:]), math.prod(carried)
        for peer, lines, mask in self._pairs:
            first, second = (words[some].reshape(len(some) * row_count, columns) for some in lines)
            for some, product in zip(lines, mask(first, second, x.width), strict=True):
                common = parties.reshare(product, x.width, peer).reshape(len(some), *words.shape[1:])
                result.low[some] = common.low
                if result.high is not None and common.high is not None:
                    result.high[some] = common.high
        return Shared(result, x.width, x.role, None)
