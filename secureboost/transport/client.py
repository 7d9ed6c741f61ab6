"""The active party's end: dial a passive party and open a conversation."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import grpc

from secureboost.errors import LinkError, RefusedError, SecureBoostError
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.addresses import Address, Proxy
from secureboost.transport.channel import Credentials, client_options
from secureboost.transport.link import METHOD, PROTOCOL_VERSION, SERVICE, VERSION_HEADER, Link

_GOODBYE_SECONDS = 5.0
_REFUSALS = {
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
}


class VersionError(RefusedError):
    """The peer speaks another version of the protocol."""


@dataclass(frozen=True)
class Target:
    name: str
    address: Address
    proxy: Proxy | None
    server_name: str
    credentials: Credentials
    # For a peer that may show one of several certificates: asks it which, and trusts that one alone.
    narrow: "Callable[[Target], Target] | None" = None

    def pinned(self) -> "Target":
        return self.narrow(self) if self.narrow else self

    @property
    def first_hop(self) -> Address:
        return self.proxy.address if self.proxy else self.address


def open_channel(target: Target) -> grpc.Channel:
    try:
        target = target.pinned()
    except LinkError as error:
        raise _unreached(target, f"The first attempt says: {error}") from None
    mine = target.credentials
    tls = grpc.ssl_channel_credentials(mine.trusted, mine.key, mine.chain)
    options = client_options(target.server_name, target.address, target.proxy)
    return grpc.secure_channel(f"dns:///{target.first_hop}", tls, options)


@contextmanager
def dial(target: Target) -> Iterator[Link]:
    link = Link(target.name)
    with open_channel(target) as channel:
        converse = channel.stream_stream(
            f"/{SERVICE}/{METHOD}", wire.Frame.SerializeToString, wire.Frame.FromString
        )
        call = converse(link.outgoing(), metadata=((VERSION_HEADER, PROTOCOL_VERSION),))
        ended = threading.Event()
        cast("grpc.Future[wire.Frame]", call).add_done_callback(lambda _: ended.set())
        link.attach(call, lambda error: _explain(target, cast(grpc.Call, error)))
        try:
            yield link
            link.close()
            # Closing the channel at once would look like a failure to the peer.
            ended.wait(_GOODBYE_SECONDS)
        finally:
            link.close()


def _explain(target: Target, error: grpc.Call) -> SecureBoostError:
    # The text is the peer's, so it may not drive this party's terminal.
    details = "".join(c if c.isprintable() else " " for c in (error.details() or ""))[:1000]
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return _version_error(target.name, details)
    if error.code() in _REFUSALS:
        return RefusedError(f"{target.name} refused: {details}")
    if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return LinkError(f"{target.name} is busy: {details}")
    return _unreached(target, f"gRPC says: {details}")


def _unreached(target: Target, details: str) -> SecureBoostError:
    if "certificate has expired" in details:
        return RefusedError(
            f"the certificate of {target.name} has expired; its operator runs `secureboost renew`"
        )
    return LinkError(
        f"no connection to {target.name} at {target.address}. Check that its service is running, and that "
        f"each of you trusts the other's identity.pem; `secureboost doctor DIR --peer {target.name}:DATASET` "
        f"finds the cause. {details}"
    )


def _version_error(peer: str, details: str) -> VersionError:
    theirs = re.search(r"version ([0-9]{1,9})", details)
    if theirs is None:
        return VersionError(f"{peer} does not speak protocol version {PROTOCOL_VERSION}: {details}")
    older = peer if int(theirs[1]) < int(PROTOCOL_VERSION) else "This party"
    return VersionError(
        f"{peer} speaks protocol version {theirs[1]}, and this party version {PROTOCOL_VERSION}. "
        f"{older} must upgrade SecureBoost."
    )
