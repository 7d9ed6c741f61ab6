"""Who a party trusts: pinned certificates, or a CA together with a DNS name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cryptography import x509

from secureboost.errors import InputError, RefusedError
from secureboost.party import certificates
from secureboost.party.certificates import fingerprint, has_expired, pem, read_certificates
from secureboost.party.config import checked_name, withdraw_grant
from secureboost.party.folder import PartyFolder
from secureboost.storage import write_bytes
from secureboost.transport import probe
from secureboost.transport.addresses import parse_address, parse_proxy
from secureboost.transport.channel import Credentials
from secureboost.transport.client import Target


@dataclass(frozen=True)
class Anchors:
    """What vouches for one peer."""

    pinned: list[x509.Certificate]
    authorities: list[x509.Certificate]
    dns_name: str | None

    def accept(self, chain: Sequence[x509.Certificate]) -> bool:
        return chain[0] in self.pinned or (
            bool(self.authorities) and self.names(chain[0]) and certificates.leads_to(chain, self.authorities)
        )

    def names(self, certificate: x509.Certificate) -> bool:
        """Whether it lists the peer's own DNS name. A wildcard or a common name may be anyone's."""
        return self.dns_name is not None and certificates.lists(certificate, self.dns_name)

    @property
    def valid(self) -> list[x509.Certificate]:
        return [anchor for anchor in self.authorities + self.pinned if not has_expired(anchor)]

    @property
    def for_server(self) -> list[x509.Certificate]:
        """Of pins that TLS would confuse, the one that was trusted last."""
        pins = [pin for pin in self.pinned if certificates.has_begun(pin) and not has_expired(pin)]
        replaced = [
            pin
            for place, pin in enumerate(pins)
            if any(certificates.look_alike(pin, later) for later in pins[place + 1 :])
        ]
        return [
            anchor for anchor in self.valid if anchor in self.authorities + pins and anchor not in replaced
        ]


def trust(
    folder: PartyFolder,
    certificate_file: Path,
    *,
    name: str | None = None,
    address: str | None = None,
    proxy: str | None = None,
    dns_name: str | None = None,
) -> tuple[str, str]:
    """Pin a certificate or, with `dns_name`, trust the CA in the file. Returns name and fingerprint."""
    if address:
        parse_address(address)
    if proxy:
        parse_proxy(proxy)
    chain = read_certificates(certificate_file)
    first = chain[0]
    certificates.check_not_expired(first, certificate_file)
    if dns_name and not name:
        raise InputError("A CA's certificate does not name the peer: add --name.")
    # The certificate's own claim must not be enough to take over a known peer's data sets and models.
    claimed = certificates.common_name(first)
    if not name and claimed in folder.config.peers and first not in anchors(folder, claimed).pinned:
        raise InputError(f"{claimed} is known by another certificate or was untrusted; add --name {claimed}.")
    name = checked_name(name or claimed, "peer (--name sets another)")
    if name == folder.config.name:
        raise InputError(f"{name} is this party's own name; trust the other party's identity.pem.")
    for other in folder.config.peers:
        if other != name and first in anchors(folder, other).pinned:
            raise InputError(f"This certificate is already trusted as {other}; use that name, or untrust it.")
    if not (address or (name in folder.config.peers and folder.config.peers[name].address)):
        _check_distinct(folder, name, first)
    stored = f"trusted/{name}-{fingerprint(first)[:16]}.pem"
    write_bytes(folder.path / stored, pem(*chain) if dns_name else pem(first))
    with folder.editing() as config:
        peer = config.setdefault("peers", {}).setdefault(name, {})
        if dns_name:
            peer.update(authority=stored, dns_name=dns_name)
        else:
            peer["certificates"] = [
                *(file for file in peer.get("certificates", []) if file != stored),
                stored,
            ]
        peer.update({key: value for key, value in {"address": address, "proxy": proxy}.items() if value})
    folder.log("trust", peer=name, fingerprint=fingerprint(first))
    return name, fingerprint(first)


def _check_distinct(folder: PartyFolder, name: str, certificate: x509.Certificate) -> None:
    """All who call this party are looked up in one store, where a look-alike would lock another out."""
    others = {
        other: anchors(folder, other).valid
        for other, peer in folder.config.peers.items()
        if other != name and not peer.address
    }
    for other, known in (
        others | {folder.config.name: read_certificates(folder.certificate_file)[:1]}
    ).items():
        if any(certificates.look_alike(certificate, anchor) for anchor in known):
            raise InputError(
                f"This certificate has the same subject as that of {other}, and TLS could not tell the two "
                f"apart. Ask {name} for one with a subject of its own, or with key identifiers. "
                "If it is a passive party, add --address."
            )


def untrust(folder: PartyFolder, name: str) -> None:
    """Refuse the peer from its next call. Its grants go too, so trusting the name again opens nothing."""
    anchors(folder, name)
    with folder.editing() as config:
        for key in "certificates", "authority", "dns_name":
            config["peers"][name].pop(key, None)
        for dataset in config.get("datasets", {}).values():
            withdraw_grant(dataset, name)
    folder.log("untrust", peer=name)


def anchors(folder: PartyFolder, name: str) -> Anchors:
    peer = folder.config.peers.get(name)
    if peer is None:
        known = ", ".join(folder.config.peers) or "none"
        raise InputError(
            f"{name} is not a trusted peer (trusted: {known}); run `secureboost trust` on its identity.pem."
        )
    pinned = [read_certificates(folder.path / file)[0] for file in peer.certificates]
    authorities = read_certificates(folder.path / peer.authority) if peer.authority else []
    return Anchors(pinned, authorities, peer.dns_name)


def identify(folder: PartyFolder, chain: Sequence[x509.Certificate]) -> str:
    """The peer that holds the first certificate. TLS has only shown that it leads to someone's anchor."""
    for name in folder.config.peers:
        if anchors(folder, name).accept(chain):
            return name
    raise RefusedError("it does not trust this party's certificate; its operator runs `secureboost trust`")


def own_credentials(folder: PartyFolder, trusted: list[x509.Certificate]) -> Credentials:
    chain = read_certificates(folder.key_file)
    if has_expired(chain[0]):
        raise InputError(
            f"This party's certificate expired on {chain[0].not_valid_after_utc:%Y-%m-%d}; "
            "run `secureboost renew` and send the new identity.pem to its peers."
        )
    return Credentials(folder.key_file.read_bytes(), pem(*chain), pem(*trusted))


def server_credentials(folder: PartyFolder) -> Credentials:
    trusted = [anchor for name in folder.config.peers for anchor in anchors(folder, name).for_server]
    # The party's own certificate is for health checks: it is no peer's, so it opens no conversation.
    return own_credentials(folder, [*trusted, read_certificates(folder.key_file)[0]])


def own_target(folder: PartyFolder, address: str) -> Target:
    """This party's own service."""
    name, own = folder.config.name, read_certificates(folder.key_file)[0]
    credentials = own_credentials(folder, [own])
    return Target(name, parse_address(address), None, certificates.server_name(own), credentials)


def target(folder: PartyFolder, name: str) -> Target:
    known, peer = anchors(folder, name), folder.config.peers[name]
    if not known.valid:
        state = "has expired" if known.pinned or known.authorities else "is no longer trusted"
        raise InputError(
            f"The certificate of {name} {state}; get its identity.pem and run `secureboost trust`."
        )
    if not peer.address:
        raise InputError(f"{name} has no address; run `secureboost trust` again with --address HOST:PORT.")
    server_name = known.dns_name or certificates.server_name(known.valid[-1])
    proxy = parse_proxy(peer.proxy) if peer.proxy else None
    credentials = own_credentials(folder, known.valid)
    one_pin = len(known.valid) == 1 and not known.authorities
    narrow = None if one_pin else partial(_pin_shown, folder, known)
    return Target(name, parse_address(peer.address), proxy, server_name, credentials, narrow)


def _pin_shown(folder: PartyFolder, known: Anchors, target: Target) -> Target:
    """gRPC takes wildcards and common names, confuses pins of one subject, and hides what it was shown.

    So the peer's certificate is fetched and judged here, and gRPC then trusts no other.
    """

    def fetch(authorities: bytes | None = None) -> x509.Certificate:
        try:
            return x509.load_der_x509_certificate(
                probe.shown_certificate(target, folder.key_file, authorities)
            )
        except ValueError:
            raise probe.untrusted(target, "its certificate cannot be read") from None

    shown = fetch() if known.pinned else None
    if shown is None or shown not in known.pinned:
        if not known.authorities:
            raise probe.untrusted(target, "it shows another certificate")
        shown = fetch(pem(*known.authorities))
        if not known.names(shown):
            raise probe.untrusted(target, f"its certificate does not list the DNS name {known.dns_name}")
    # A load balancer may route by the name, so the usual one is kept where it fits.
    fits = certificates.lists(shown, target.server_name)
    server_name = target.server_name if fits else certificates.server_name(shown)
    credentials = replace(target.credentials, trusted=pem(shown))
    return replace(target, server_name=server_name, credentials=credentials, narrow=None)
