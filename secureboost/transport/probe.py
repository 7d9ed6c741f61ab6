"""The steps of reaching a peer, one at a time, since gRPC reports them all as one failure.

Nothing is sent but the handshakes. A running service can also be asked for its health.
"""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import cast

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from secureboost.errors import LinkError
from secureboost.transport.addresses import Address, Proxy
from secureboost.transport.client import Target, open_channel

_SECONDS = 10.0

_HEALTH_SECONDS = 5.0


def look_up(address: Address) -> list[str]:
    with _failing(f"{address.host} is not found", "Check the name, and this machine's DNS"):
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(*address, type=socket.SOCK_STREAM)})


def connect(address: Address) -> socket.socket:
    with _failing(f"{address} takes no connection", "Check that it is running, and the firewalls between"):
        return socket.create_connection(address, _SECONDS)


def tunnel(connection: socket.socket, proxy: Proxy, address: Address) -> None:
    lines = [f"CONNECT {address} HTTP/1.0", f"Host: {address}", *filter(None, [proxy.authorization]), "", ""]
    with _failing(f"{proxy.address} does not answer as a proxy", "Check --proxy"):
        connection.sendall("\r\n".join(lines).encode())
        with HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
    if response.status // 100 != 2:
        advice = {401: "user and password", 403: "allowed hosts and ports", 407: "user and password"}
        raise LinkError(
            f"the proxy answers {response.status} {response.reason[:80]!r}. "
            f"Check the {advice.get(response.status, 'address, and that the peer is serving there')}"
        )


def shake_hands(connection: socket.socket, identity_file: Path, target: Target) -> ssl.SSLSocket:
    target = target.pinned()
    return _secure(connection, identity_file, target, target.credentials.trusted)


def shown_certificate(target: Target, identity_file: Path, authorities: bytes | None = None) -> bytes:
    """The peer's certificate, as DER. With `authorities` it leads to one of them. Its names are unchecked."""
    with connect(target.first_hop) as connection:
        if target.proxy:
            tunnel(connection, target.proxy, target.address)
        with _secure(connection, identity_file, target, authorities) as secured:
            return secured.getpeercert(binary_form=True) or b""


def untrusted(target: Target, reason: str) -> LinkError:
    return LinkError(
        f"it is not trusted ({reason}). Get the present identity.pem of {target.name} "
        "for `secureboost trust`. If you have it, the address is wrong or a firewall inspects TLS"
    )


def _secure(
    connection: socket.socket, identity_file: Path, target: Target, trusted: bytes | None
) -> ssl.SSLSocket:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A pinned certificate is its own proof, and a CA's is held to a stricter rule for names than TLS has.
    context.check_hostname = False
    if trusted is None:
        context.verify_mode = ssl.CERT_NONE
    else:
        # As in gRPC, a pinned certificate needs no issuer.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=trusted.decode())
    context.set_alpn_protocols(["h2"])
    with _failing("the handshake fails", "Check that a SecureBoost service has that port"):
        context.load_cert_chain(identity_file)
        try:
            return context.wrap_socket(connection, server_hostname=target.server_name or None)
        except ssl.SSLCertVerificationError as error:
            raise untrusted(target, error.verify_message) from None


def await_greeting(connection: ssl.SSLSocket) -> None:
    """In TLS 1.3 the server judges the caller's certificate last, and then speaks or hangs up."""
    advice = "Its operator runs `secureboost trust` with this party's present identity.pem"
    with _failing("it does not accept this party's certificate", advice):
        if not connection.recv(1):
            raise ConnectionError("it hung up")


@contextmanager
def _failing(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, UnicodeError) as error:
        raise LinkError(f"{what} ({getattr(error, 'strerror', None) or error}). {advice}") from None


def check_health(target: Target) -> None:
    with open_channel(target) as channel:
        check = HealthStub(channel).Check  # type: ignore[attr-defined]
        try:
            status = check(HealthCheckRequest(), timeout=_HEALTH_SECONDS).status
        except grpc.RpcError as error:
            raise LinkError(
                f"no answer from the service of {target.name} at {target.address}. Check that it is running "
                f"there, on this folder. gRPC says: {cast(grpc.Call, error).details()}"
            ) from None
    if status != HealthCheckResponse.SERVING:
        raise LinkError(f"the service of {target.name} at {target.address} is stopping")
