"""Shares of zero: for any id, the shares of all the passive parties XOR to zero, and fewer look random.

Each pair of passive parties agrees on an AES key by ephemeral X25519, through the active party. A party's
share of an id is the XOR of its encryptions under all the party's keys (Kolesnikov, Matania, Pinkas, Rosulek
and Trieu, 2017). A lone passive party's share is zero.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from secureboost.arrays import UInt32s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.symmetric import BLOCK_BYTES, Permutation
from secureboost.errors import ProtocolError

KEY_BYTES = 32


def receive_key(channel: Channel) -> bytes:
    return sized(channel.receive(), KEY_BYTES, "alignment key").tobytes()


def relay_keys(channel: Channel, keys: Sequence[bytes], peer: int) -> None:
    channel.send(b"".join(key for other, key in enumerate(keys) if other != peer))


class ZeroShares:
    def __init__(self, channel: Channel, peer_count: int, seed: bytes = b"") -> None:
        """A `seed` that only the passive parties know makes replacing the relayed keys useless."""
        secret = X25519PrivateKey.generate()
        own = secret.public_key().public_bytes_raw()
        channel.send(own)
        relayed = sized(channel.receive(), (peer_count - 1) * KEY_BYTES, "list of alignment keys")
        others = [key.tobytes() for key in relayed.reshape(-1, KEY_BYTES)]
        # A key given twice would cancel itself out of the share.
        if len({own, *others}) != peer_count:
            raise ProtocolError("The list of alignment keys repeats a key.")
        self._pairs = [Permutation(_agree(secret, own, other, seed)) for other in others]

    def of(self, digests: UInt64s) -> UInt32s:
        """Each id's share, as (4, ids)."""
        shares = np.zeros_like(digests)
        for permute in self._pairs:
            shares ^= permute(digests)
        return shares.view(np.uint32).T


def _agree(secret: X25519PrivateKey, own: bytes, other: bytes, seed: bytes) -> bytes:
    try:
        agreed = secret.exchange(X25519PublicKey.from_public_bytes(other))
    except ValueError:
        raise ProtocolError("An alignment key is a point of small order.") from None
    transcript = agreed + min(own, other) + max(own, other)
    return hashlib.blake2b(transcript, digest_size=BLOCK_BYTES, key=seed, person=b"zero shares").digest()
