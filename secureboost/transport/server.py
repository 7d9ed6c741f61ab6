"""The passive party's end: listen, and run each conversation on a thread of its own."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, cast

import grpc
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server

from secureboost import limits
from secureboost.errors import InputError, LinkError, ProtocolError, RefusedError
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.addresses import listening
from secureboost.transport.channel import SERVER_OPTIONS, Credentials
from secureboost.transport.link import METHOD, PROTOCOL_VERSION, SERVICE, VERSION_HEADER, Link
from secureboost.transport.lobby import Lobby, raise_open_file_limit

logger = logging.getLogger(__name__)

# Takes the link and the caller's certificate, followed by any intermediate ones, as PEM.
Conversation = Callable[[Link, bytes], None]
_Status = tuple[grpc.StatusCode, str]


class Listener:
    """A running gRPC server with TLS and health checks. `credentials` is asked again for each connection."""

    def __init__(
        self,
        address: str,
        credentials: Callable[[], Credentials],
        handler: grpc.GenericRpcHandler,
        *,
        mutual: bool = True,
    ) -> None:
        self._credentials, self._current = credentials, credentials()
        raise_open_file_limit()
        self._lobby = Lobby(limits.MAX_CONNECTIONS // 2)
        self._server = grpc.server(
            ThreadPoolExecutor(limits.MAX_CONNECTIONS),
            [handler],
            [_FirstRequests(self._lobby)],
            options=SERVER_OPTIONS,
            maximum_concurrent_rpcs=limits.MAX_CONNECTIONS,
        )
        self._health = HealthServicer()
        add_HealthServicer_to_server(self._health, self._server)
        # None keeps the configuration, though the stubs do not say so.
        tls = grpc.dynamic_ssl_server_credentials(
            _configuration(self._current), cast(Any, self._changed), mutual
        )
        with listening(address):
            self.port = self._server.add_secure_port(address, tls)
        self._server.start()

    def stop(self, grace_seconds: float) -> None:
        self._health.enter_graceful_shutdown()
        self._server.stop(grace_seconds).wait()
        self._lobby.close()

    def _changed(self) -> grpc.ServerCertificateConfiguration | None:
        try:
            latest = self._credentials()
        except InputError:
            # The conversation reads the same files, and refuses the caller.
            return None
        if latest == self._current:
            return None
        self._current = latest
        return _configuration(latest)


class _FirstRequests(grpc.ServerInterceptor):
    """A call holds one of the server's threads from its headers on, so it awaits its request in the lobby."""

    def __init__(self, lobby: Lobby) -> None:
        self._lobby = lobby

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        if (handler := continuation(handler_call_details)) is None:
            return None
        answer = handler.stream_stream or handler.stream_unary or handler.unary_stream or handler.unary_unary
        # An active party dials all its peers at once, and may then be busy with one of them.
        patient = handler_call_details.method == f"/{SERVICE}/{METHOD}"

        def admitted(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            with self._lobby.waiting(context.cancel, patient=patient):
                first = list(islice(requests, 1))
            yield from first
            if first:
                yield from requests

        def behave(requests: Iterator[Any], context: grpc.ServicerContext, *send: Any) -> Any:
            if handler.request_streaming:
                return answer(admitted(requests, context), context)
            # Health checks are open to strangers, who might also never take their answer.
            with self._lobby.waiting(context.cancel):
                return answer(_only_request(requests, context), context, *send)

        # A watch of the service's health holds no thread.
        vars(behave).update(getattr(answer, "__dict__", {}))
        return request_stream_handler(
            behave, handler.response_streaming, handler.request_deserializer, handler.response_serializer
        )


def request_stream_handler(behave: Any, streams_replies: bool, parse: Any, serialize: Any) -> Any:
    """Takes any call's requests as a stream, or gRPC would await a single one before `behave` has a say."""
    make = grpc.stream_stream_rpc_method_handler if streams_replies else grpc.stream_unary_rpc_method_handler
    return make(behave, parse, serialize)


def _only_request(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
    try:
        return next(requests)
    except (grpc.RpcError, StopIteration):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "The call needs one request message.")


def _configuration(credentials: Credentials) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration(
        [(credentials.key, credentials.chain)], credentials.trusted
    )


def conversations(converse: Conversation) -> grpc.GenericRpcHandler:
    def handle(frames: Iterator[wire.Frame], context: grpc.ServicerContext) -> Iterator[wire.Frame]:
        if dict(context.invocation_metadata()).get(VERSION_HEADER) != PROTOCOL_VERSION:
            context.abort(
                grpc.StatusCode.UNIMPLEMENTED,
                f"it speaks version {PROTOCOL_VERSION}. The party with the lower one upgrades SecureBoost",
            )
        link = Link("the active party")
        link.attach(frames, lambda _: LinkError("the active party's connection was lost"))
        shown = context.auth_context()
        certificate = b"".join([*shown["x509_pem_cert"], *shown.get("x509_pem_cert_chain", ())])
        outcome: Future[_Status | None] = Future()
        arguments = converse, link, certificate, outcome
        threading.Thread(target=_run, name="conversation", args=arguments, daemon=True).start()
        context.add_callback(link.close)
        yield from link.outgoing()
        if status := outcome.result():
            context.abort(*status)

    method = grpc.stream_stream_rpc_method_handler(
        handle, wire.Frame.FromString, wire.Frame.SerializeToString
    )
    return grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})


def _run(converse: Conversation, link: Link, certificate: bytes, outcome: "Future[_Status | None]") -> None:
    try:
        converse(link, certificate)
        outcome.set_result(None)
    except Exception as error:
        # The error itself would keep the run's arrays alive through its traceback.
        outcome.set_result(_status(error))
    finally:
        link.close()


class BusyError(LinkError):
    """The service already runs as many jobs as it may."""


def _status(error: Exception) -> _Status:
    match error:
        case RefusedError():
            return grpc.StatusCode.PERMISSION_DENIED, str(error)
        case ProtocolError():
            return grpc.StatusCode.INVALID_ARGUMENT, str(error)
        case BusyError():
            return grpc.StatusCode.RESOURCE_EXHAUSTED, str(error)
        case LinkError():
            return grpc.StatusCode.UNAVAILABLE, str(error)
    # Any other message may hold ids, values or paths, so it stays here.
    logger.error("%s", error, exc_info=None if isinstance(error, InputError | OSError) else error)
    return grpc.StatusCode.FAILED_PRECONDITION, "it met a fault of its own; its operator can read the cause"
