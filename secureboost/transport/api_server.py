"""The active service's gRPC end: it turns plain functions over messages into the service's methods."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from secureboost.transport import service_pb2 as api
from secureboost.transport.api_errors import KIND_TRAILER, KINDS, ApiError
from secureboost.transport.server import request_stream_handler

API = api.DESCRIPTOR.services_by_name["ActiveParty"]
# gRPC drops a status whose text is past its limit on headers.
_MESSAGE_CHARACTERS = 800

# Takes a method's name and the authorization header. Only an ApiError comes out of its block.
Guard = Callable[[str, str], AbstractContextManager[None]]


def calls(methods: Mapping[str, Callable[[Any], Any]], guard: Guard) -> grpc.GenericRpcHandler:
    handlers = {method.name: _handler(method, methods[method.name], guard) for method in API.methods}
    return grpc.method_handlers_generic_handler(API.full_name, handlers)


def shape(method: MethodDescriptor) -> str:
    """As in the names of gRPC's functions: unary_stream and so on."""
    return "_".join(
        "stream" if many else "unary" for many in (method.client_streaming, method.server_streaming)
    )


def _handler(method: MethodDescriptor, answer: Callable[[Any], Any], guard: Guard) -> Any:
    @contextmanager
    def guarded(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            # The token comes first, so that nobody waits for a stranger's request or reads it.
            with guard(method.name, str(dict(context.invocation_metadata()).get("authorization", ""))):
                received = _received(requests)
                yield answer(received if method.client_streaming else _first(received))
        except ApiError as error:
            context.set_trailing_metadata(((KIND_TRAILER, error.kind),))
            context.abort(KINDS[error.kind].grpc, str(error)[:_MESSAGE_CHARACTERS])

    def reply(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        with guarded(requests, context) as response:
            return response

    def stream(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        with guarded(requests, context) as responses:
            yield from responses

    return request_stream_handler(
        stream if method.server_streaming else reply,
        method.server_streaming,
        getattr(api, method.input_type.name).FromString,
        getattr(api, method.output_type.name).SerializeToString,
    )


def _first(requests: Iterator[Any]) -> Any:
    if (request := next(requests, None)) is None:
        raise ApiError("cancelled", "The call ended before its request.")
    return request


def _received(requests: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from requests
    except grpc.RpcError:
        raise ApiError("cancelled", "The caller hung up.") from None
