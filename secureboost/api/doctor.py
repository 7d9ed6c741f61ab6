"""What `secureboost doctor` checks: this machine, a party's folder, and each step of reaching a peer."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from secureboost.active.connection import PeerData
from secureboost.active.models.store import ModelStore
from secureboost.compute.settings import usable_cores
from secureboost.crypto.paillier.native.speed import kernel_path, measure_speed
from secureboost.errors import InputError, RefusedError, SecureBoostError
from secureboost.party import trust
from secureboost.party.certificates import read_certificates
from secureboost.party.folder import PartyFolder
from secureboost.passive.catalog import read_dataset, read_lists, withheld_rows
from secureboost.passive.consent import Matcher
from secureboost.passive.ledger import Ledger, name_mark
from secureboost.passive.ledger_file import LEDGER_FILE
from secureboost.passive.parts import PartStore
from secureboost.protocol.binned_rows import unreadable
from secureboost.protocol.messages import fetch_offers
from secureboost.storage import AnyRecord, read_archive
from secureboost.transport import probe
from secureboost.transport.client import Target, VersionError, dial
from secureboost.transport.link import PROTOCOL_VERSION

# Long enough to get a new certificate to every peer.
_NOTICE = timedelta(days=30)
_LEAST_FREE_BYTES = 100 << 20
_PATHS = {"ifma": "AVX-512 IFMA", "portable": "without AVX-512 IFMA, so several times slower"}


class Finding(NamedTuple):
    check: str
    ok: bool
    text: str


def finding(check: str, describe: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, describe())
    except (SecureBoostError, OSError) as error:
        return Finding(check, False, str(error))


class Steps:
    """Checks that each need the one before. A failure is charged to the step under way."""

    def __init__(self, first: str) -> None:
        self._check = first

    def passed(self, text: str, then: str = "") -> Finding:
        check, self._check = self._check, then
        return Finding(check, True, text)

    def until_failure(self, findings: Iterator[Finding]) -> Iterator[Finding]:
        try:
            yield from findings
        except (SecureBoostError, OSError) as error:
            yield Finding(self._check, False, str(error))


def check_machine() -> Iterator[Finding]:
    yield Finding("software", True, f"{version('secureboost')}, protocol version {PROTOCOL_VERSION}")
    yield Finding("kernels", True, f"{kernel_path()} ({_PATHS[kernel_path()]}), {usable_cores()} cores")
    times = ", ".join(f"{name} {value:,.1f}" for name, value in vars(measure_speed()).items())
    yield Finding("speed", True, f"microseconds of one core for a ciphertext at 2048 bits: {times}")


def check_folder(folder: PartyFolder) -> Iterator[Finding]:
    yield (settings := finding("settings", lambda: f"party {folder.config.name}"))
    if not settings.ok:
        return
    config, store = folder.config, ModelStore(folder)
    yield finding("identity", partial(_identity, folder))
    yield finding("disk", partial(_disk, folder))
    for peer in config.peers:
        yield finding(f"peer {peer}", partial(_peer, folder, peer))
    for dataset in config.datasets:
        yield finding(f"data set {dataset}", partial(_dataset, folder, dataset))
    for name in store.names():
        yield finding(f"model {name}", partial(_model, store, name))
    for path in sorted(folder.path.glob("checkpoints/*.npz")):
        yield finding(f"run {path.stem}", partial(_checkpoint, path))
    if (folder.path / LEDGER_FILE).exists():
        yield finding("ledger", partial(_ledger, folder))


def _checkpoint(path: Path) -> str:
    read_archive(path, AnyRecord)
    return "running or interrupted; train --resume finishes it"


def _ledger(folder: PartyFolder) -> str:
    Ledger(folder.path).close()
    return "whole"


def _identity(folder: PartyFolder) -> str:
    own = read_certificates(folder.key_file)[0]
    trust.own_credentials(folder, [own])
    if folder.key_file.stat().st_mode & 0o007:
        raise InputError(f"Every user can read {folder.key_file}; run chmod o-rwx on it.")
    if own != read_certificates(folder.certificate_file)[0]:
        raise InputError(f"{folder.certificate_file} is not the certificate in use; run `secureboost renew`.")
    folder.snapshot_id(b"")
    return f"{folder.fingerprint}, {_validity(own, 'run `secureboost renew`')}"


def _validity(certificate: x509.Certificate, advice: str) -> str:
    end = certificate.not_valid_after_utc
    if (left := end - datetime.now(UTC)) < _NOTICE:
        raise InputError(f"The certificate {'expired' if left.days < 0 else 'expires'} on {end:%F}; {advice}")
    return f"valid until {end:%F}"


def _disk(folder: PartyFolder) -> str:
    if not os.access(folder.path, os.W_OK):
        raise InputError(f"This user cannot write to {folder.path}.")
    if (free := shutil.disk_usage(folder.path).free) < _LEAST_FREE_BYTES:
        raise InputError(f"Only {free >> 20} MiB are free for checkpoints and models; free some space.")
    return f"{free >> 20:,} MiB free"


def _peer(folder: PartyFolder, name: str) -> str:
    known, parts = trust.anchors(folder, name), PartStore(folder, name).check()
    held = f"; {parts} model parts held for it" if parts else ""
    if not (vouching := known.pinned + known.authorities):
        return f"no longer trusted{held}"
    last = max(vouching, key=lambda certificate: certificate.not_valid_after_utc)
    return _validity(last, "ask for a new one, and run `secureboost trust`") + held


def _dataset(folder: PartyFolder, name: str) -> str:
    grants = folder.config.datasets[name].shared
    table, refresh = read_dataset(folder, name, "utf-8")
    refresh.check()
    lists = read_lists(folder, folder.config, "utf-8")
    withheld = withheld_rows(folder.config, name, Matcher(table), lists).sum()
    with closing(Ledger(folder.path)) as ledger:
        for peer, grant in grants.items():
            ledger.spent(peer, name_mark(name))
            for fault in unreadable(table, grant.columns, PartStore(folder, peer).features).values():
                raise fault
    opted_out = f"; {withheld:,} opted out" if lists else ""
    return f"{table.rows - withheld:,} rows on offer to {', '.join(grants) or 'nobody'}{opted_out}"


def _model(store: ModelStore, name: str) -> str:
    models = [store.load(f"{name}@{number}") for number in store.versions(name)]
    return f"{len(models)} stored, version {store.current_version(name)} is current"


def reach(folder: PartyFolder, peer: PeerData) -> Iterator[Finding]:
    """Ends at the first failure. No id is sent, and no quota spent."""
    steps = Steps(f"{peer.name}: settings")
    return steps.until_failure(_all_steps(steps, folder, peer))


def _all_steps(steps: Steps, folder: PartyFolder, peer: PeerData) -> Iterator[Finding]:
    target, name = trust.target(folder, peer.name), peer.name
    through = f" through {target.proxy.address}" if target.proxy else ""
    yield steps.passed(f"{target.address}{through}", then=f"{name}: name lookup")
    yield steps.passed(", ".join(probe.look_up(target.first_hop)), then=f"{name}: TCP")
    with ExitStack() as stack:
        connection = stack.enter_context(probe.connect(target.first_hop))
        yield steps.passed("connected", then=f"{name}: {'proxy' if target.proxy else 'their certificate'}")
        if target.proxy:
            probe.tunnel(connection, target.proxy, target.address)
            yield steps.passed("tunnel open", then=f"{name}: their certificate")
        secured = stack.enter_context(probe.shake_hands(connection, folder.key_file, target))
        until = x509.load_der_x509_certificate(secured.getpeercert(True) or b"").not_valid_after_utc
        yield steps.passed(f"trusted, valid until {until:%Y-%m-%d}", then=f"{name}: our certificate")
        probe.await_greeting(secured)
        until = read_certificates(folder.key_file)[0].not_valid_after_utc
        yield steps.passed(f"accepted, valid until {until:%Y-%m-%d}", then=f"{name}: protocol")
    yield from _conversation(steps, target, peer)


def _conversation(steps: Steps, target: Target, peer: PeerData) -> Iterator[Finding]:
    def spoken() -> Finding:
        return steps.passed(f"version {PROTOCOL_VERSION}", then=f"{peer.name}: data set")

    try:
        with dial(target) as link:
            (offer,) = fetch_offers([link], [peer.dataset])
    except RefusedError as error:
        if not isinstance(error, VersionError):
            yield spoken()
        raise
    yield spoken()
    purposes, modes = " and ".join(offer.purposes), " or ".join(offer.modes)
    yield steps.passed(
        f"{peer.dataset} has {len(offer.columns):,} columns to {purposes}, in the mode {modes}"
    )
