"""The services let in only whom they should, and a renewal never costs a party its working key."""

import json
import resource
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from ipaddress import ip_address
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from secureboost import SecureBoostError
from secureboost.transport import service_pb2 as api
from secureboost.transport.link import METHOD, PROTOCOL_VERSION, SERVICE, VERSION_HEADER
from tests.faults.relay import Relay
from tests.parties import Parties, cli, command_line, make_frames
from tests.service.office import eventually, https

FRAMES = make_frames(40, (1, 1), overlap=1)
PAIRS = ("bank", "telco"), ("telco", "bank")
API = api.DESCRIPTOR.services_by_name["ActiveParty"].full_name
BODY = json.dumps({"id": "1", "features": {"p0c0": 3}})
HEALTH = "grpc.health.v1.Health"


@dataclass
class Identity:
    key: object
    chain: list
    file: Path
    key_file: Path


class Companies(Parties):
    def __init__(self, root):
        super().__init__(root)
        self.share("telco", "d", FRAMES[1])

    def start(self, name):
        self.address = super().start(name)

    def issue(self, name, *dns_names, by=None, key=None, extensions=(), identifiers=False, starts=-1):
        """Self-signed unless `by` is given. The file ends with the root's certificate."""
        key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject, signer = x509.Name.from_rfc4514_string(f"CN={name}"), by.key if by else key
        builder = x509.CertificateBuilder(
            by.chain[0].subject if by else subject, subject, key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now + timedelta(starts)).not_valid_after(now + timedelta(90))
        extensions = [*extensions]
        if dns_names:
            extensions.append(x509.SubjectAlternativeName([*map(x509.DNSName, dns_names)]))
        if identifiers:
            extensions.append(x509.SubjectKeyIdentifier.from_public_key(key.public_key()))
            extensions.append(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()))
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        hashed = isinstance(signer, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
        chain = [builder.sign(signer, hashes.SHA256() if hashed else None), *(by.chain if by else ())]
        file = self.root / f"{chain[0].serial_number}.pem"
        file.write_bytes(b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain))
        key_file = file.with_suffix(".key")
        key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return Identity(key, chain, file, key_file)

    def authority(self, name="root", by=None):
        return self.issue(name, by=by, extensions=[x509.BasicConstraints(ca=True, path_length=None)])

    def renew(self, party, identity):
        cli("renew", self.root / party, f"--cert={identity.file}", f"--key={identity.key_file}")

    def trust(self, party, peer, identity, *options):
        cli("trust", self.root / party, identity.file, f"--name={peer}", *options)

    def check_served(self):
        ids = self.write("ids", FRAMES[0])
        assert cli("align", self.bank, ids, "--id=id", "--peer=telco:d", "--json").json["rows"] == 40

    def doctor(self):
        cli("doctor", self.bank, "--peer=telco:d")


@pytest.fixture
def companies(tmp_path):
    with Companies(tmp_path) as companies:
        yield companies


@pytest.mark.parametrize(
    ("common_name", "dns_names"),
    [("any", ["*.corp.example"]), ("x.corp.example", []), ("*.corp.example", [])],
    ids=["wildcard", "common name", "wildcard common name"],
)
def test_a_ca_vouches_for_a_server_only_by_its_very_dns_name(companies, common_name, dns_names):
    root = companies.authority()
    issuer = companies.authority("issuing", root)
    companies.trust("bank", "telco", root, "--dns-name=x.corp.example")
    companies.renew("telco", companies.issue("telco", "other.example", "x.corp.example", by=issuer))
    companies.check_served()
    companies.renew("telco", companies.issue(common_name, *dns_names, by=issuer))
    with pytest.raises(SecureBoostError, match=r"does not list the DNS name x\.corp\.example"):
        companies.check_served()
    with pytest.raises(SecureBoostError, match="their certificate"):
        companies.doctor()


def test_a_server_cannot_show_one_certificate_to_the_check_and_another_to_the_conversation(
    companies, monkeypatch
):
    root = companies.authority()
    companies.trust("bank", "telco", root, "--dns-name=x.corp.example")
    companies.renew("telco", companies.issue("telco", "x.corp.example", by=root))
    wildcard, open_channel = companies.issue("any", "*.corp.example", by=root), grpc.secure_channel

    def swap_and_open(*arguments):
        companies.renew("telco", wildcard)
        return open_channel(*arguments)

    monkeypatch.setattr(grpc, "secure_channel", swap_and_open)
    with pytest.raises(SecureBoostError, match="no connection"):
        companies.check_served()


@pytest.mark.parametrize(
    ("listed", "trusted"),
    [("{}.Corp.Example", "{}.corp.example"), ("{}.corp.example", "{}.CORP.example.")],
)
def test_names_compare_without_letter_case_on_both_sides_and_through_a_proxy(companies, listed, trusted):
    root = companies.authority()
    for party, peer in PAIRS:
        companies.renew(party, companies.issue(party, listed.format(party), by=root))
        companies.trust(peer, party, root, f"--dns-name={trusted.format(party)}")
    companies.check_served()
    proxy = companies.enter_context(Relay(companies.address, proxy=True))
    companies.trust("bank", "telco", root, "--dns-name=telco.corp.example", f"--proxy=http://{proxy.address}")
    companies.check_served()
    companies.doctor()
    assert proxy.requests


def test_a_pin_holds_beside_a_ca_and_another_cas_certificate_does_not(companies):
    companies.trust("bank", "telco", companies.authority(), "--dns-name=telco.example")
    companies.check_served()
    companies.renew("telco", companies.issue("telco", "telco.example", by=companies.authority()))
    with pytest.raises(SecureBoostError, match="not trusted"):
        companies.check_served()


@pytest.mark.parametrize(("party", "peer"), PAIRS)
@pytest.mark.parametrize("kind", ["new key", "same key", "same key and identifiers", "identifiers at times"])
def test_a_self_signed_certificate_is_renewed_with_the_same_subject(companies, party, peer, kind):
    key, issued = ec.generate_private_key(ec.SECP256R1()) if "same key" in kind else None, []
    for number in range(3):
        identifiers = kind.endswith("identifiers") or (kind.endswith("times") and number == 1)
        issued.append(companies.issue(party, f"{party}.example", key=key, identifiers=identifiers))
    for identity in *issued, issued[0]:
        companies.renew(party, identity)
        companies.trust(peer, party, identity)
        companies.check_served()
    companies.doctor()


def test_an_earlier_pin_stays_trusted_wherever_tls_can_tell_it_apart(companies):
    for party, peer in PAIRS:
        earlier, later = (companies.issue(party, identifiers=party == "bank") for _ in range(2))
        for identity in earlier, later, companies.issue(party, starts=5):
            companies.trust(peer, party, identity)
        for identity in later, earlier:
            companies.renew(party, identity)
            companies.check_served()


def test_one_callers_certificate_cannot_shadow_anothers(companies):
    companies.renew("bank", own := companies.issue("localhost"))
    companies.trust("telco", "bank", own)
    with pytest.raises(SecureBoostError, match="same subject as that of bank"):
        companies.trust("telco", "insurer", companies.issue("localhost"))
    companies.check_served()


def traditional(identity):
    return identity.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())


@pytest.mark.parametrize(
    "make_key",
    [lambda: ec.generate_private_key(ec.SECP384R1()), lambda: rsa.generate_private_key(65537, 2048)],
    ids=["P-384", "RSA"],
)
def test_a_key_works_however_its_file_is_laid_out(companies, make_key):
    key, other = make_key(), companies.issue("other").file.read_bytes()
    for party, peer in PAIRS:
        identity = companies.issue(party, f"{party}.example", key=key)
        companies.trust(peer, party, identity)
        plain = identity.key_file.read_bytes()
        for text in plain.rstrip(), traditional(identity).rstrip().replace(b"\n", b"\r\n"), other + plain:
            identity.key_file.write_bytes(text)
            companies.renew(party, identity)
            companies.check_served()


def test_a_party_is_made_from_a_key_without_a_final_newline_and_a_certificate_for_an_ip_address(companies):
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    identity = companies.issue("shop", extensions=[names])
    identity.key_file.write_bytes(identity.key_file.read_bytes().rstrip())
    shop = companies.root / "shop"
    cli("init", shop, "--name=shop", f"--cert={identity.file}", f"--key={identity.key_file}")
    cli("trust", shop, companies.bank / "identity.pem")
    companies.start("shop")
    companies.share("shop", "d", FRAMES[1])
    assert "shop: data set" in cli("doctor", companies.bank, "--peer=shop:d").stdout


UNUSABLE = {
    "Ed25519": lambda: {"key": ed25519.Ed25519PrivateKey.generate()},
    "Ed448": lambda: {"key": ed448.Ed448PrivateKey.generate()},
    "P-521": lambda: {"key": ec.generate_private_key(ec.SECP521R1())},
    "P-224": lambda: {"key": ec.generate_private_key(ec.SECP224R1())},
    "secp256k1": lambda: {"key": ec.generate_private_key(ec.SECP256K1())},
    "RSA-1024": lambda: {"key": rsa.generate_private_key(65537, 1024)},
    "not yet valid": lambda: {"starts": 2},
    "for e-mail": lambda: {"extensions": [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.EMAIL_PROTECTION])]},
    "cannot sign": lambda: {"extensions": [x509.KeyUsage(*(place == 4 for place in range(9)))]},
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_an_identity_that_cannot_shake_hands_is_refused_before_anything_changes(companies, kind):
    identity = companies.issue("telco", "telco.example", **UNUSABLE[kind]())
    before = {file: file.read_bytes() for file in companies.root.glob("telco/identity.*")}
    with pytest.raises(SecureBoostError, match=r"P-256 or P-384|valid only from|not for TLS"):
        companies.renew("telco", identity)
    with pytest.raises(SecureBoostError):
        cli("init", companies.root / "new", "--name=new", "--cert", identity.file, "--key", identity.key_file)
    assert before == {file: file.read_bytes() for file in companies.root.glob("telco/identity.*")}
    assert not (companies.root / "new").exists()


@contextmanager
def serve(folder, limit, *options):
    """A service of its own, under a limit on open files that is set as `ulimit` takes it."""
    command = command_line("serve", folder, "--listen=127.0.0.1:0", *options)
    shell = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *command]
    with subprocess.Popen(shell, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield lambda: process.stdout.readline().strip()
        finally:
            process.kill()


class Services(Companies):
    """The active service cannot raise its limit on open files, and the passive one can."""

    def __init__(self, root):
        super().__init__(root)
        self.certificate = self.bank / "identity.pem"
        self.tls = ssl.create_default_context(cafile=self.certificate)
        self.token = cli("callers", self.bank, "--add=app").stdout.strip()
        options = "--id=id", "--label=y", "--model=m", "--n-estimators=1"
        cli("train", self.bank, self.write("own", FRAMES[0]), *options)
        self.stop("telco")
        active = self.enter_context(serve(self.bank, "-n 1024", "--https=127.0.0.1:0"))
        passive = self.enter_context(serve(root / "telco", "-S -n 1024"))
        self.active, self.url, self.passive_address = active(), active(), passive()
        self.https = self.url.removeprefix("https://")
        cli("trust", self.bank, root / "telco/identity.pem", f"--address={self.passive_address}")

    def channel(self, party):
        own = (self.bank / "identity.key").read_bytes(), self.certificate.read_bytes()
        trusted = (self.root / party / "identity.pem").read_bytes()
        tls = grpc.ssl_channel_credentials(trusted, *own if party == "telco" else ())
        address = self.passive_address if party == "telco" else self.active
        return grpc.secure_channel(address, tls, [("grpc.enable_http_proxy", 0)])

    def connect(self, address, first_bytes=None):
        """Plain TCP, or TLS if there are bytes to send."""
        connection = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 30)
        if first_bytes is not None:
            connection = self.tls.wrap_socket(connection, server_hostname="127.0.0.1")
            connection.sendall(first_bytes)
        return connection

    def check_all_served(self):
        assert https(self.url, self.certificate, "POST", "/v1/models/m/score", BODY, self.token)[0] == 200
        with self.channel("bank") as channel:
            list_models = channel.unary_unary(f"/{API}/ListModels", None, api.Models.FromString)
            assert len(list_models(b"", timeout=30, metadata=self.authorization).models) == 1
        for party in "bank", "telco":
            with self.channel(party) as channel:
                assert HealthStub(channel).Check(HealthCheckRequest(), timeout=30).status == 1
        self.check_served()

    @property
    def authorization(self):
        return (("authorization", f"Bearer {self.token}"),)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 4096:
        pytest.skip("this system allows too few open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with Services(tmp_path_factory.mktemp("services")) as services:
        # A caller that is locked out fails instead of waiting.
        socket.setdefaulttimeout(30)
        yield services
        socket.setdefaulttimeout(None)


@contextmanager
def silent_calls(channel, method, count, metadata=()):
    """Calls that never send a request."""
    ended = threading.Event()
    call = channel.stream_stream(method)
    calls = [call(iter(ended.wait, True), metadata=metadata) for _ in range(count)]
    try:
        yield calls
    finally:
        for each in calls:
            each.cancel()
        ended.set()


@pytest.mark.parametrize("method", ["ListModels", "Score", "FollowTraining"])
def test_calls_without_a_token_are_refused_before_their_request(services, method):
    with services.channel("bank") as channel, silent_calls(channel, f"/{API}/{method}", 128) as calls:
        eventually(lambda: all(call.done() for call in calls), 30)
        assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
        services.check_all_served()


@pytest.mark.parametrize(
    ("party", "method"),
    [
        ("bank", f"/{HEALTH}/Check"),
        ("bank", f"/{HEALTH}/Watch"),
        ("bank", f"/{API}/Score"),
        ("telco", f"/{HEALTH}/Check"),
        ("telco", f"/{SERVICE}/{METHOD}"),
    ],
)
def test_silent_calls_make_room_for_real_ones(services, party, method):
    metadata = *services.authorization, (VERSION_HEADER, PROTOCOL_VERSION)
    with services.channel(party) as channel, silent_calls(channel, method, 128, metadata) as calls:
        eventually(lambda: sum(call.done() for call in calls) >= 64, 30)
        services.check_all_served()


def test_watching_the_health_holds_no_thread(services):
    with services.channel("bank") as channel:
        watches = []
        for _ in range(130):
            watches.append(HealthStub(channel).Watch(HealthCheckRequest()))
            assert next(watches[-1]).status == HealthCheckResponse.SERVING
        services.check_all_served()
        assert not any(watch.done() for watch in watches)


@pytest.mark.parametrize(
    ("port", "first_bytes"), [("https", None), ("https", b""), ("passive_address", None)], ids=str
)
def test_a_thousand_idle_connections_lock_nobody_out(services, port, first_bytes):
    with ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(services.connect(getattr(services, port), first_bytes))
        services.doctor()
        services.check_all_served()


def has_ended(connection):
    connection.setblocking(False)
    try:
        while connection.recv(1 << 16):
            pass
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        pass
    return True


def test_whoever_is_slow_with_a_request_is_closed_and_a_busy_caller_is_not(services):
    post = b"POST /v1/models/m/score HTTP/1.1\r\nHost: bank\r\n"
    token, long = f"Authorization: Bearer {services.token}\r\n".encode(), b"Content-Length: 99999\r\n\r\n"
    dripping = {"headers": post + b"X: ", "body": post + token + long, "a stranger's body": post + long}
    with ExitStack() as stack:
        busy = stack.enter_context(closing(HTTPSConnection(services.https, context=services.tls)))
        busy.connect()
        slow = {name: services.connect(services.https, start) for name, start in dripping.items()}
        slow["nothing after the handshake"] = services.connect(services.https, b"")
        slow |= {
            port: services.connect(getattr(services, port)) for port in ("https", "active", "passive_address")
        }
        for connection in slow.values():
            stack.enter_context(connection)
        calls = []
        for party in "bank", "telco":
            channel = stack.enter_context(services.channel(party))
            calls += stack.enter_context(silent_calls(channel, f"/{HEALTH}/Check", 1))

        def all_closed():
            for name in dripping:
                with suppress(OSError):
                    slow[name].send(b" ")
            busy.request("POST", "/v1/models/m/score", BODY, dict(services.authorization))
            assert "score" in json.load(busy.getresponse())
            return all(map(has_ended, slow.values())) and all(call.done() for call in calls)

        eventually(all_closed, 40)
