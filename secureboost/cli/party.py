"""The verbs that set up and check a party."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secureboost.cli.arguments import Certificate, Folder, Json, Key, Peers
from secureboost.cli.output import say, show
from secureboost.errors import InputError, SecureBoostError


def init_command(
    folder: Folder,
    name: Annotated[str, Option(help="What peers will call this party.")],
    certificate: Certificate = None,
    key: Key = None,
) -> None:
    """Make a party's folder, with its key and certificate."""
    from secureboost.party.certificates import make_identity
    from secureboost.party.config import checked_name
    from secureboost.party.folder import PartyFolder

    party = PartyFolder.create(folder, name, make_identity(checked_name(name, "party"), certificate, key))
    say(f"Send {party.certificate_file} to your peers, and read them this fingerprint:")
    print(party.fingerprint)


def trust_command(
    folder: Folder,
    certificate: Annotated[Path, Argument(metavar="CERTIFICATE", help="The peer's identity.pem, or a CA's.")],
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Where a passive peer listens.")] = None,
    proxy: Annotated[str | None, Option(metavar="URL", help="A CONNECT proxy that leads there.")] = None,
    name: Annotated[str | None, Option(help="The peer's name. Default: the one in the certificate.")] = None,
    dns_name: Annotated[
        str | None, Option(help="Take the certificate as a CA's, and trust what it issues for this DNS name.")
    ] = None,
) -> None:
    """Trust a peer's certificate."""
    from secureboost.party.folder import PartyFolder
    from secureboost.party.trust import trust

    peer, fingerprint = trust(
        PartyFolder(folder), certificate, name=name, address=address, proxy=proxy, dns_name=dns_name
    )
    say(f"{peer} is trusted. Compare this fingerprint with theirs, by phone or in person:")
    print(fingerprint)


def untrust_command(
    folder: Folder, peer: Annotated[str, Argument(metavar="PEER", help="The peer's name.")]
) -> None:
    """Refuse a peer from its next call."""
    from secureboost.party.folder import PartyFolder
    from secureboost.party.trust import untrust

    untrust(PartyFolder(folder), peer)
    say(f"{peer} is no longer trusted, and nothing is shared with it.")


def renew_command(folder: Folder, certificate: Certificate = None, key: Key = None) -> None:
    """Replace this party's key and certificate; models stay."""
    from secureboost.party.certificates import make_identity
    from secureboost.party.folder import PartyFolder

    party = PartyFolder(folder)
    name = party.config.name
    party.set_identity(*make_identity(name, certificate, key))
    party.log("renew", fingerprint=party.fingerprint)
    say(
        f"Send {party.certificate_file} to your peers for `secureboost trust --name {name}`. Its fingerprint:"
    )
    print(party.fingerprint)


def doctor_command(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Default: check this machine.")] = None,
    peers: Peers = None,
    as_json: Json = False,
) -> None:
    """Check this machine's speed, a party's folder, or each step of reaching a peer."""
    from secureboost.active.connection import parse_peers
    from secureboost.api.doctor import check_folder, check_machine, reach
    from secureboost.party.folder import PartyFolder

    if peers and not folder:
        raise InputError("--peer needs this party's folder: secureboost doctor DIR --peer NAME:DATASET.")
    checks = check_folder(PartyFolder(folder)) if folder else check_machine()
    if peers and folder:
        checks = chain.from_iterable(reach(PartyFolder(folder), peer) for peer in parse_peers(peers))
    findings = []
    for finding in checks:
        findings.append(finding)
        if not as_json:
            show(False, {}, f"{'ok' if finding.ok else 'FAIL':<5}{finding.check:<25} {finding.text}")
    if as_json:
        show(True, {"checks": [finding._asdict() for finding in findings]}, "")
    if failed := [finding.check for finding in findings if not finding.ok]:
        raise SecureBoostError(f"These checks failed: {', '.join(failed)}.")
