"""Random 1-out-of-2 base OTs: Chou and Orlandi, "The Simplest Protocol for Oblivious Transfer" (2015).

The sender publishes A = aG. For choice c the receiver replies B = bG + cA and hashes bA; the sender hashes
aB and a(B - A). The group is Ed25519's prime-order subgroup, and libsodium refuses to multiply any point that
is not canonical, not in that subgroup, or the identity.
"""

import hashlib
import os

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from secureboost.arrays import Bools, UInt8s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.symmetric import BLOCK_BYTES
from secureboost.errors import ProtocolError

POINT_BYTES = 32


def send_base(channel: Channel, count: int) -> UInt8s:
    """Both keys of each OT, as (count, 2, 16)."""
    secret = _random_scalar()
    offer = sodium.crypto_scalarmult_ed25519_base_noclamp(secret)
    channel.send(offer)
    shift = _multiply(secret, offer)
    replies = sized(channel.receive(), count * POINT_BYTES, "base OT reply").reshape(count, POINT_BYTES)
    keys = []
    for index, reply in enumerate(map(bytes, replies)):
        agreed = _multiply(secret, reply)
        keys.append(_key(index, offer, reply, agreed))
        keys.append(_key(index, offer, reply, sodium.crypto_core_ed25519_sub(agreed, shift)))
    return np.frombuffer(b"".join(keys), np.uint8).reshape(count, 2, BLOCK_BYTES)


def receive_base(channel: Channel, choices: Bools) -> UInt8s:
    """The chosen key of each OT, as (count, 16)."""
    offer = sized(channel.receive(), POINT_BYTES, "base OT offer").tobytes()
    if not sodium.crypto_core_ed25519_is_valid_point(offer):
        raise ProtocolError("The base OT offer is not a point of the group.")
    secrets = [_random_scalar() for _ in choices]
    replies = []
    for secret, choice in zip(secrets, choices.tolist(), strict=True):
        point = sodium.crypto_scalarmult_ed25519_base_noclamp(secret)
        # Both are computed, so that the time taken says nothing of the choices.
        replies.append((point, sodium.crypto_core_ed25519_add(point, offer))[choice])
    channel.send(b"".join(replies))
    keys = [_key(i, offer, replies[i], _multiply(secret, offer)) for i, secret in enumerate(secrets)]
    return np.frombuffer(b"".join(keys), np.uint8).reshape(len(choices), BLOCK_BYTES)


def _random_scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(os.urandom(64))


def _multiply(scalar: bytes, point: bytes) -> bytes:
    try:
        return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)
    except CryptoError:
        raise ProtocolError("A base OT message is not a point of the group.") from None


def _key(index: int, offer: bytes, reply: bytes, agreed: bytes) -> bytes:
    transcript = index.to_bytes(4, "little") + offer + reply + agreed
    return hashlib.blake2b(transcript, digest_size=BLOCK_BYTES, person=b"base OT").digest()
