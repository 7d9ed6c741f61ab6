"""What every call passes through, by gRPC or HTTPS: who calls, what it may do, and how it ended."""

import hashlib
import hmac
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Histogram
from pydantic import ValidationError

from secureboost.errors import InputError, LinkError, ProtocolError, RefusedError
from secureboost.monitoring import note
from secureboost.party.config import Client, checked_name
from secureboost.party.folder import PartyFolder
from secureboost.transport.api_errors import ApiError

logger = logging.getLogger(__name__)

_TRAINING = {"StartTraining", "FollowTraining", "CancelTraining"}
_CALLS = Counter("secureboost_calls", "Calls to the active service.", ["method", "outcome"])
_SECONDS = Histogram("secureboost_call_seconds", "How long calls to the active service took.", ["method"])


class AuthInterceptor:
    def __init__(self, folder: PartyFolder) -> None:
        self._folder = folder

    @contextmanager
    def guard(self, method: str, authorization: str) -> Iterator[None]:
        started, caller, outcome = time.perf_counter(), None, "cancelled"
        try:
            caller, client = self._identify(authorization)
            if method in _TRAINING and not client.may_train:
                raise ApiError(
                    "forbidden", f"{caller} may not train; it needs a token made with --may-train."
                )
            yield
            outcome = "ok"
        except Exception as error:
            failure = for_caller(error)
            outcome = failure.kind
            raise failure from None
        finally:
            seconds = time.perf_counter() - started
            _CALLS.labels(method, outcome).inc()
            _SECONDS.labels(method).observe(seconds)
            note("call", method=method, caller=caller, outcome=outcome, seconds=round(seconds, 4))

    def _identify(self, authorization: str) -> tuple[str, Client]:
        scheme, _, token = authorization.partition(" ")
        try:
            found = find_caller(self._folder, token.strip()) if scheme.lower() == "bearer" else None
        except InputError as error:
            # A stranger may be asking, so what is wrong with party.toml is not told.
            raise own_fault(error) from None
        if found is None:
            raise ApiError("unauthenticated", "Send a token that `secureboost callers DIR --add NAME` made.")
        return found


def for_caller(error: Exception) -> ApiError:
    """A new error each time, so that one failure can be raised to many callers."""
    match error:
        case ApiError():
            return ApiError(error.kind, str(error))
        case InputError():
            return ApiError("invalid_request", str(error))
        case RefusedError() | ProtocolError():
            return ApiError("peer_refused", str(error))
        case LinkError():
            return ApiError("peer_unavailable", str(error))
    return own_fault(error)


def own_fault(error: Exception) -> ApiError:
    logger.error("%s", error, exc_info=None if isinstance(error, InputError | OSError) else error)
    return ApiError("internal", "The service met a fault of its own; its operator can read the cause.")


def malformed(what: str, error: ValidationError) -> ApiError:
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"][:2]))
    return ApiError("invalid_request", f"In the {what}{f', at {where}' if where else ''}: {problem['msg']}.")


def add_caller(folder: PartyFolder, name: str, may_train: bool) -> str:
    """Returns a new token. An earlier one under that name stops working."""
    token = secrets.token_hex(32)
    with folder.editing() as config:
        client = Client(token_sha256=_digest(token), may_train=may_train)
        config.setdefault("callers", {})[checked_name(name, "caller")] = client.model_dump()
    folder.log("add_caller", caller=name, may_train=may_train)
    return token


def remove_caller(folder: PartyFolder, name: str) -> None:
    if name not in folder.config.callers:
        raise InputError(f"There is no caller {name} (known: {', '.join(folder.config.callers) or 'none'}).")
    with folder.editing() as config:
        del config["callers"][name]
    folder.log("remove_caller", caller=name)


def find_caller(folder: PartyFolder, token: str) -> tuple[str, Client] | None:
    digest = _digest(token).encode()
    for name, client in folder.config.callers.items():
        if hmac.compare_digest(client.token_sha256.encode(), digest):
            return name, client
    return None


def _digest(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
