"""Making, reading and describing X.509 certificates."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from secureboost.errors import InputError

LIFETIME = timedelta(days=730)
# TLS wants a host name. A pinned certificate is its own proof, so one reserved name serves every party.
_DNS_NAME = "party.secureboost.invalid"
# For HTTPS clients of the active service, which check the name that they dialled.
_LOOPBACK = [x509.DNSName("localhost"), *(x509.IPAddress(ip_address(ip)) for ip in ("127.0.0.1", "::1"))]
_USES = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]

_Extension = TypeVar("_Extension", bound=x509.ExtensionType)


def make_identity(name: str, certificate_file: Path | None, key_file: Path | None) -> tuple[bytes, bytes]:
    if certificate_file and key_file:
        return _read_identity(certificate_file, key_file)
    if certificate_file or key_file:
        raise InputError("Give both --cert and --key, or neither.")
    return new_identity(name)


def new_identity(name: str) -> tuple[bytes, bytes]:
    """A P-256 key and its self-signed certificate, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    # TLS finds trusted certificates by subject, so a renewed one needs a subject of its own.
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, name),
            x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(8)),
        ]
    )
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(_USES), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(_DNS_NAME), *_LOOPBACK]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return _key_pem(key), pem(certificate)


def _read_identity(certificate_file: Path, key_file: Path) -> tuple[bytes, bytes]:
    """A company's own key and certificate chain, as PEM. The key is encoded anew, so nothing else is kept."""
    chain = read_certificates(certificate_file)
    try:
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except (ValueError, TypeError, OSError, UnsupportedAlgorithm):
        raise InputError(
            f"{key_file} is not a readable RSA, P-256 or P-384 private key in PEM form without a password."
        ) from None
    if not _is_usable(key):
        raise InputError(
            f"The parties' TLS cannot use the key in {key_file}. Get a certificate for a P-256 or P-384 key, "
            "or for an RSA key of 2048 to 8192 bits."
        )
    # Comparing the encodings also refuses RSA-PSS keys and spelled-out curves, which gRPC cannot read.
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    if public not in chain[0].tbs_certificate_bytes:
        raise InputError(
            f"{key_file} is not the key of the first certificate in {certificate_file}, or that holds it in "
            "a form that the parties' TLS cannot use, such as RSA-PSS or a curve without a name."
        )
    _check_usable(chain[0], certificate_file)
    return _key_pem(key), pem(*chain)


def _is_usable(key: PrivateKeyTypes) -> bool:
    """gRPC's handshake offers no signature scheme for Ed25519, P-521 or other curves."""
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    return isinstance(key, rsa.RSAPrivateKey) and 2048 <= key.key_size <= 8192


def _check_usable(certificate: x509.Certificate, path: Path) -> None:
    check_not_expired(certificate, path)
    if not has_begun(certificate):
        start = certificate.not_valid_before_utc
        raise InputError(f"{path} is valid only from {start:%Y-%m-%d %H:%M} UTC; try again then.")
    usage, uses = _extension(certificate, x509.KeyUsage), _extension(certificate, x509.ExtendedKeyUsage)
    if (usage and not usage.digital_signature) or (uses and not set(uses) & set(_USES)):
        raise InputError(
            f"{path} is not for TLS. Ask for one that allows digital signatures, and client authentication "
            "for an active party or server authentication for a passive one."
        )


def _key_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except (ValueError, OSError):
        raise InputError(
            f"{path} is not a readable PEM certificate. Check the path; a party's is DIR/identity.pem."
        ) from None


def pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def common_name(certificate: x509.Certificate) -> str:
    return next(
        (str(name.value) for name in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)), ""
    )


def _extension(certificate: x509.Certificate, kind: type[_Extension]) -> _Extension | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def _names(certificate: x509.Certificate, kind: type[x509.DNSName | x509.IPAddress]) -> list[str]:
    listed = _extension(certificate, x509.SubjectAlternativeName) or ()
    return [str(name.value) for name in listed if isinstance(name, kind)]


def lists(certificate: x509.Certificate, dns_name: str) -> bool:
    """Whether it has this very DNS name, in any letter case and with or without the final dot."""
    listed = _names(certificate, x509.DNSName)
    return dns_name.lower().removesuffix(".") in (name.lower().removesuffix(".") for name in listed)


def server_name(certificate: x509.Certificate) -> str:
    """The name for TLS to check when this very certificate is pinned."""
    return [
        *_names(certificate, x509.DNSName),
        *_names(certificate, x509.IPAddress),
        common_name(certificate),
    ][0]


def look_alike(one: x509.Certificate, other: x509.Certificate) -> bool:
    """Whether TLS would confuse two self-signed certificates: it finds them by subject and key identifier."""
    if one == other or not one.subject == one.issuer == other.subject == other.issuer:
        return False
    identifiers = {_key_identifier(one), _key_identifier(other)}
    return len(identifiers) == 1 or None in identifiers


def _key_identifier(certificate: x509.Certificate) -> bytes | None:
    """It helps only where the certificate gives it for its subject and for its issuer."""
    issuer = _extension(certificate, x509.AuthorityKeyIdentifier)
    return issuer.key_identifier if issuer and _extension(certificate, x509.SubjectKeyIdentifier) else None


def leads_to(chain: Sequence[x509.Certificate], authorities: list[x509.Certificate]) -> bool:
    """Whether the first certificate has a valid path through the others to one of these CAs."""
    # Companies' CAs seldom follow the public web's profile of extensions.
    any_extensions = ExtensionPolicy.permit_all()
    is_ca = any_extensions.require_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
    policy = (
        PolicyBuilder()
        .store(Store(authorities))
        .extension_policies(ca_policy=is_ca, ee_policy=any_extensions)
    )
    try:
        policy.build_client_verifier().verify(chain[0], list(chain[1:]))
    except VerificationError:
        return False
    return True


def check_not_expired(certificate: x509.Certificate, path: Path) -> None:
    if has_expired(certificate):
        raise InputError(f"{path} expired on {certificate.not_valid_after_utc:%Y-%m-%d}; ask for a new one.")


def has_begun(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_before_utc <= datetime.now(UTC)


def has_expired(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_after_utc < datetime.now(UTC)
