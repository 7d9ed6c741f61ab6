"""The one place that sets gRPC's options, each with its reason."""

from dataclasses import dataclass, field

from secureboost import limits
from secureboost.transport.addresses import Address, Proxy
from secureboost.transport.lobby import REQUEST_SECONDS

Options = list[tuple[str, int | str]]


@dataclass(frozen=True)
class Credentials:
    """PEM texts: this party's key and certificate chain, and the certificates that it trusts."""

    key: bytes = field(repr=False)
    chain: bytes
    trusted: bytes


_COMMON: Options = [
    # A frame and its protobuf header; anything larger is refused before it is read.
    ("grpc.max_receive_message_length", limits.FRAME_BYTES + 64),
    # No compression: ciphertexts do not shrink, and a small message could unpack to a huge one.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    # Ping through long silent computations, so middleboxes keep the connection and a dead one is noticed.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    # gRPC waits this long for any ping's answer, whatever the timeout above says.
    ("grpc.http2.ping_timeout_ms", 30_000),
    # By default a silent stream is pinged twice, and then once a minute or never.
    ("grpc.http2.max_pings_without_data", 0),
]

SERVER_OPTIONS: Options = [
    *_COMMON,
    # Below the clients' ping interval, or the server would drop them for pinging too often.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Only connections with a call are pinged, so the others need an end of their own.
    ("grpc.max_connection_idle_ms", 30_000),
    # The default would let a stranger hold a connection for two minutes.
    ("grpc.server_handshake_timeout_ms", int(1000 * REQUEST_SECONDS)),
    # A second service on the same port should fail, not take half of the calls.
    ("grpc.so_reuseport", 0),
]


def client_options(server_name: str, address: Address, proxy: Proxy | None) -> Options:
    """For a channel to the proxy if there is one, and otherwise to the address."""
    tunnel = {
        "grpc.http_connect_server": proxy and str(address),
        "grpc.http_connect_headers": proxy and proxy.authorization,
    }
    return [
        *_COMMON,
        # Identity is checked against the certificate's name, whatever address or proxy leads there.
        ("grpc.ssl_target_name_override", server_name),
        # The operator's choice alone counts. grpc.http_proxy would give way to no_proxy in the environment.
        ("grpc.enable_http_proxy", 0),
        *((name, value) for name, value in tunnel.items() if value),
        # A replayed stream would reuse OT pads; a run reconnects with fresh keys instead.
        ("grpc.enable_retries", 0),
        # A shared connection would carry an earlier failure's back-off into the next attempt.
        ("grpc.use_local_subchannel_pool", 1),
    ]
