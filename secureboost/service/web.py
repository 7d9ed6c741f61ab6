"""JSON scoring over HTTPS, with its OpenAPI page."""

import asyncio
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from secureboost import limits
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import AuthInterceptor, malformed
from secureboost.service.scoring import DEFAULT_REASONS, Score, Scoring
from secureboost.transport.addresses import listening, with_port
from secureboost.transport.api_errors import KINDS, ApiError
from secureboost.transport.lobby import Lobby, raise_open_file_limit

_HEADERS = [
    # The browser itself keeps the page from loading or sending anything elsewhere.
    ("content-security-policy", "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
]
# Each costs asyncio a buffer of 256 kB.
_WAITING_CONNECTIONS = 1024
_DESCRIPTION = "Every passive party of the model learns the id that is asked about, and nothing of its score."


class ScoreRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        json_schema_extra={"examples": [{"id": "C0042", "features": {"age": 41, "region": "north"}}]},
    )

    id: str | int | list[str | int] = Field(description="A list if the model has several id columns.")
    features: dict[str, float | int | str | bool | None] = Field(
        {}, description="Every one of this party's features, by column name; null for a missing value."
    )
    reasons: int = Field(
        DEFAULT_REASONS,
        ge=0,
        le=limits.MAX_REASONS,
        description="The most reasons to give. With 0 the score comes sooner.",
    )


class Failure(BaseModel):
    error: str
    message: str


def make_app(auth: AuthInterceptor, scoring: Scoring) -> FastAPI:
    app = FastAPIOffline(
        title="SecureBoost scoring", description=_DESCRIPTION, version=version("secureboost"), redoc_url=None
    )
    # A thread for each score that may wait, so that a silent peer holds up only its own models' callers.
    threads = ThreadPoolExecutor(limits.ONLINE_MODELS * limits.WAITING_SCORES)
    # The body is read by hand, so that a stranger's is never read; this describes it.
    body = {"required": True, "content": {"application/json": {"schema": ScoreRequest.model_json_schema()}}}

    @app.post(
        "/v1/models/{model}/score",
        response_model=Score,
        responses=_failures(),
        dependencies=[Security(HTTPBearer(auto_error=False))],
        openapi_extra={"requestBody": body},
    )
    async def score(model: str, request: Request) -> Response:
        """Score one id. `model` is a name for its current version, or NAME@3 for a given one."""
        try:
            with auth.guard("Score", request.headers.get("authorization", "")):
                listener: _Listener = request.app.state.listener
                listener.await_request(request)
                asked = await _read(request)
                parts = [str(part) for part in (asked.id if isinstance(asked.id, list) else [asked.id])]
                record: dict[str, object] = dict(asked.features)
                reply = threads.submit(scoring.score, model, parts, record, asked.reasons)
                with listener.answering(request):
                    return _json(await asyncio.wrap_future(reply), 200)
        except ApiError as error:
            return _json(Failure(error=error.kind, message=str(error)), KINDS[error.kind].http)

    return app


async def _read(request: Request) -> ScoreRequest:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.SCORE_REQUEST_BYTES:
                raise ApiError("too_large", f"A request may have {limits.SCORE_REQUEST_BYTES:,} bytes.")
        return ScoreRequest.model_validate_json(body)
    except ClientDisconnect:
        raise ApiError("cancelled", "The caller hung up.") from None
    except ValidationError as error:
        raise malformed("request", error) from None


def _json(content: BaseModel, status: int) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == KINDS["unauthenticated"].http else None
    return Response(content.model_dump_json(exclude_none=True), status, headers, "application/json")


def _failures() -> dict[int | str, dict[str, Any]]:
    meanings = defaultdict(list)
    for name, kind in KINDS.items():
        if name not in ("forbidden", "unknown_job", "cancelled"):
            meanings[kind.http].append(f"`{name}`: {kind.meaning}")
    return {status: {"model": Failure, "description": " ".join(texts)} for status, texts in meanings.items()}


class _Connection(socket.socket):
    listener: "_Listener"
    ends: tuple[object, object]

    def dismiss(self) -> None:
        # The event loop sees the end of the stream, and closes it.
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.listener.forget(self)
        super().close()


class _Listener(socket.socket):
    """Keeps each connection in a lobby, except while a caller with a token awaits its score.

    Uvicorn times only the silence after a reply: not a handshake, headers, a body or the taking of a reply.
    Its own limit on connections would refuse the new ones and keep the idle.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self.lobby = Lobby(min(_WAITING_CONNECTIONS, raise_open_file_limit() // 4))
        self._open: dict[tuple[object, object], _Connection] = {}
        self._making_room = False

    def accept(self) -> tuple[socket.socket, Any]:
        if self._making_room:
            # The event loop would accept its whole backlog before it closed a dismissed connection.
            self._making_room = False
            raise BlockingIOError
        accepted, address = super().accept()
        connection = _Connection(fileno=accepted.detach())
        connection.listener, connection.ends = self, (address[:2], connection.getsockname()[:2])
        self._open[connection.ends], self._making_room = connection, self.lobby.full
        self.lobby.enter(connection, connection.dismiss)
        return connection, address

    def forget(self, connection: _Connection) -> None:
        self.lobby.leave(connection)
        if self._open.get(connection.ends) is connection:
            del self._open[connection.ends]

    def await_request(self, request: Request) -> None:
        if connection := self._connection_of(request):
            self.lobby.enter(connection, connection.dismiss)

    @contextmanager
    def answering(self, request: Request) -> Iterator[None]:
        self.lobby.leave(self._connection_of(request))
        try:
            yield
        finally:
            self.await_request(request)

    def _connection_of(self, request: Request) -> _Connection | None:
        return self._open.get((request.scope["client"], request.scope["server"]))


class WebServer:
    def __init__(self, folder: PartyFolder, address: str, app: FastAPI, grace_seconds: int) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=folder.key_file,
            headers=_HEADERS,
            lifespan="off",
            # Uvicorn would prefer httptools if it is installed, and that has no limit on headers.
            http="h11",
            ws="none",
            # Uvicorn would prefer uvloop if it is installed, and that bypasses the listener's `accept`.
            loop="asyncio",
            log_config=None,
            # Its lines would hold whatever a caller put in a URL.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=grace_seconds,
        )
        config.load()
        with listening(address) as at:
            bound = socket.create_server(at, family=socket.AF_INET6 if ":" in at.host else socket.AF_INET)
        self._listener = app.state.listener = listener = _Listener(bound)
        # Connections inherit this. Without it a reply's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"https://{with_port(address, listener.getsockname()[1])}"
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop_accepting(self) -> None:
        self._server.should_exit = True

    def stop(self) -> None:
        self.stop_accepting()
        self._thread.join()
        self._listener.lobby.close()
