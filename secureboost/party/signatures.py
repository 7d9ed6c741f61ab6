"""Signing with a party's identity key, and checking another party's signature."""

from collections.abc import Sequence
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from secureboost.errors import ProtocolError, RefusedError
from secureboost.party.certificates import has_expired, pem, read_certificates
from secureboost.party.folder import PartyFolder


def sign(folder: PartyFolder, statement: bytes) -> tuple[bytes, bytes]:
    """This party's certificates as PEM, and its signature."""
    key: Any = load_pem_private_key(folder.key_file.read_bytes(), None)
    return pem(*read_certificates(folder.key_file)), key.sign(statement, *_scheme(key.public_key()))


def signer(certificates: bytes, statement: bytes, signature: bytes) -> Sequence[x509.Certificate]:
    """The chain whose first certificate signed the statement. The caller decides whether to trust it."""
    try:
        chain = x509.load_pem_x509_certificates(certificates)
        key: Any = chain[0].public_key()
        key.verify(signature, statement, *_scheme(key))
    except (ValueError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ProtocolError("a relayed key is not signed by the certificate that came with it") from None
    if has_expired(chain[0]):
        raise RefusedError("another passive party's certificate has expired")
    return chain


def _scheme(key: object) -> tuple[Any, ...]:
    if isinstance(key, ec.EllipticCurvePublicKey):
        return (ec.ECDSA(SHA256()),)
    if isinstance(key, rsa.RSAPublicKey):
        return padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH), SHA256()
    raise ValueError("an identity key must be an elliptic-curve or RSA key")
