"""Driving an active service from another process or machine."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

from secureboost.active.observer import Observer
from secureboost.errors import InputError
from secureboost.options import Compute, TrainingOptions, model_options
from secureboost.party.certificates import pem, read_certificates, server_name
from secureboost.service.uploads import chunks
from secureboost.storage import output_file
from secureboost.transport import service_pb2 as api
from secureboost.transport.addresses import parse_address
from secureboost.transport.api_client import ApiClient, connect

TOKEN_VARIABLE = "SECUREBOOST_TOKEN"


class Remote:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    def models(self) -> Sequence[api.Models.Model]:
        models: api.Models = self._client.call("ListModels", api.ListModelsRequest())
        return models.models

    def predict(self, request: api.Predict, file: Path, out: Path, observer: Observer) -> str:
        """Returns the version that scored."""
        with output_file(out) as result:
            for message in self._client.call("Predict", _upload(api.Upload(predict=request), [file])):
                result.write(message.data)
                if message.message:
                    observer.say(message.message)
        return str(message.model)

    def start(self, request: api.Train, files: Sequence[Path]) -> str:
        return str(self._client.call("StartTraining", _upload(api.Upload(train=request), files)).id)

    def follow(self, job: str, observer: Observer) -> str:
        """Returns the new version."""
        for event in self._client.call("FollowTraining", api.Job(id=job)):
            if event.HasField("round"):
                observer.round_done(
                    event.round.done, event.round.total, dict(sorted(event.round.metrics.items()))
                )
            elif event.message:
                observer.say(event.message)
        return str(event.model)

    def cancel(self, job: str) -> None:
        self._client.call("CancelTraining", api.Job(id=job))


@contextmanager
def open_remote(address: str, certificate_file: Path) -> Iterator[Remote]:
    """The token comes from the environment, since other users can read a command line."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isalnum()):
        raise InputError(f"Set {TOKEN_VARIABLE} to the token that `secureboost callers DIR --add NAME` made.")
    pinned = read_certificates(certificate_file)[0]
    with connect(parse_address(address), pem(pinned), server_name(pinned), token) as client:
        yield Remote(client)


def options_text(options: TrainingOptions) -> str:
    for field in fields(Compute):
        if getattr(options, field.name) != field.default:
            flag = field.name.replace("_", "-")
            raise InputError(f"--{flag} is the service's own choice; give it to `secureboost serve`.")
    if callable(options.objective):
        raise InputError("The service runs no caller's code. Train with your own objective where DIR is.")
    return json.dumps(model_options(options) | {"retry_seconds": options.retry_seconds})


def _upload(first: api.Upload, files: Sequence[Path]) -> Iterator[api.Upload]:
    def messages() -> Iterator[api.Upload]:
        yield first
        for file in files:
            yield api.Upload(table=file.name)
            yield from (api.Upload(data=chunk) for chunk in chunks(file))
        yield api.Upload(end=True)

    # gRPC reads on a thread of its own, where the cause of a failure would be lost.
    for file in files:
        file.open("rb").close()
    return messages()
