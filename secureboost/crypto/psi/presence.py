"""Whether every passive party holds an id that all of them have been told.

Each replies with its share of zero if it holds the id, and with random bytes if not, so the active party
learns whether all hold it and not which one lacks it. Shares are bound to the request's number: otherwise
asking twice would single out the party whose reply changed.
"""

import os
from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Bools, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.psi.shares import ZeroShares, receive_key, relay_keys
from secureboost.crypto.symmetric import BLOCK_BYTES


class PresenceSender:
    """A passive party's end. All parties must be asked about the same ids in the same order."""

    def __init__(self, channel: Channel, peer_count: int, seed: bytes = b"") -> None:
        self._shares = ZeroShares(channel, peer_count, seed)
        self._asked = 0

    def answer(self, digests: UInt64s, held: Bools) -> bytes:
        numbered = digests.copy()
        numbered[:, 1] = np.arange(self._asked, self._asked + len(digests))
        self._asked += len(digests)
        # Both are made for every id, so that the time taken does not tell them apart.
        noise = np.frombuffer(os.urandom(digests.nbytes), np.uint32).reshape(-1, BLOCK_BYTES // 4)
        return np.where(held[:, None], self._shares.of(numbered).T, noise).tobytes()


def introduce(channels: Sequence[Channel]) -> None:
    """Let these passive parties agree on their shares."""
    keys = [receive_key(channel) for channel in channels]
    for peer, channel in enumerate(channels):
        relay_keys(channel, keys, peer)


def held_by_all(replies: Sequence[bytes], ids: int) -> Bools:
    total = np.zeros(ids * BLOCK_BYTES, np.uint8)
    for reply in replies:
        total ^= sized(reply, len(total), "reply about ids")
    return np.asarray(~total.reshape(ids, BLOCK_BYTES).any(axis=1))
