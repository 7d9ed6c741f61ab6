"""Both sides of agreeing on the seed that the passive parties of a sealed task have in common.

The active party relays every message and must not learn the seed, or it would hold both secret shares. Each
passive party draws a nonce, signs a fresh X25519 key together with everyone's nonces, and checks every other
party's signature against its own grant. This is signed Diffie-Hellman with the challenges of ISO/IEC 9798-3.
Without the nonces, one leaked X25519 secret would let the relay pose as its signer on every later connection.

The first party draws the seed and encrypts it for each of the others with AES-GCM, under a key that HKDF
binds to the whole list of signed keys, and so to their signers' certificates.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secureboost.crypto.channel import sized
from secureboost.errors import ProtocolError
from secureboost.protocol.messages import for_each
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link, parse

SEED_BYTES = 32
NONCE_BYTES = 32

_CONTEXT = b"secureboost group key"

# Each key encrypts one seed, so AES-GCM's initial value can be fixed.
_INITIAL_VALUE = bytes(12)


class Identity(NamedTuple):
    """`sign` returns this party's certificates and signature. `verify` returns another signer's name."""

    sign: Callable[[bytes], tuple[bytes, bytes]]
    verify: Callable[[bytes, bytes, bytes], str]


def relay_seed(links: Sequence[Link]) -> None:
    """The active party's side."""
    nonces = for_each(links, lambda peer: sized(links[peer].receive(), NONCE_BYTES, "nonce").tobytes())
    for link in links:
        link.send(b"".join(nonces))
    keys = for_each(links, lambda peer: parse(wire.SignedKey, links[peer].receive()))
    for link in links:
        link.send(wire.SignedKeys(keys=keys).SerializeToString())
    for link in links[1:]:
        link.send(links[0].receive())


def agree_on_seed(link: Link, party: int, group: int, identity: Identity) -> bytes:
    """A passive party's side. `party` counts from 1."""
    nonces = _exchange_nonces(link, party, group)
    secret = X25519PrivateKey.generate()
    public = secret.public_key().public_bytes_raw()
    certificates, signature = identity.sign(_statement(party, nonces, public))
    own = wire.SignedKey(key=public, certificates=certificates, signature=signature)
    link.send(own.SerializeToString())

    listed = link.receive()
    keys = parse(wire.SignedKeys, listed).keys
    if len(keys) != group or keys[party - 1] != own:
        raise ProtocolError("the relayed keys are not one for each passive party")
    others = {number: key for number, key in enumerate(keys, 1) if number != party}
    names = {
        identity.verify(key.certificates, _statement(number, nonces, key.key), key.signature)
        for number, key in others.items()
    }
    if len(names) != len(others):
        raise ProtocolError("the relayed keys name one passive party twice")

    if party == 1:
        seed = os.urandom(SEED_BYTES)
        for key in others.values():
            link.send(_cipher(secret, key.key, listed).encrypt(_INITIAL_VALUE, seed, None))
        return seed
    try:
        return _cipher(secret, others[1].key, listed).decrypt(_INITIAL_VALUE, link.receive(), None)
    except InvalidTag:
        raise ProtocolError("the relayed seed does not come from the first passive party") from None


def _exchange_nonces(link: Link, party: int, group: int) -> bytes:
    own = os.urandom(NONCE_BYTES)
    link.send(own)
    nonces = link.receive()
    if len(nonces) != group * NONCE_BYTES or not nonces.startswith(own, (party - 1) * NONCE_BYTES):
        raise ProtocolError("the relayed nonces are not one for each passive party")
    return nonces


def _statement(party: int, nonces: bytes, key: bytes) -> bytes:
    """The nonces are hashed, so that the identity key, which TLS also uses, signs no bytes of the relay's."""
    return _CONTEXT + bytes([party]) + hashlib.sha256(nonces).digest() + key


def _cipher(secret: X25519PrivateKey, other: bytes, listed: bytes) -> AESGCM:
    try:
        agreed = secret.exchange(X25519PublicKey.from_public_bytes(other))
    except ValueError:
        raise ProtocolError("a relayed key is not a usable X25519 key") from None
    return AESGCM(HKDF(SHA256(), 32, salt=listed, info=_CONTEXT).derive(agreed))
