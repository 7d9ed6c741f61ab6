"""The methods of protos/service.proto."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError

from secureboost.active.connection import parse_peers
from secureboost.active.examples import read_examples
from secureboost.active.models.model import Model
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.prediction import Batch, write_predictions
from secureboost.active.training.job import make_job
from secureboost.active.training.trainer import train
from secureboost.data import read_table
from secureboost.errors import InputError
from secureboost.options import Compute, ExampleOptions, PredictionOptions, TrainingOptions, check_choice
from secureboost.party.folder import PartyFolder
from secureboost.service.auth import malformed
from secureboost.service.jobs import Jobs, TrainingJob, Transcript
from secureboost.service.scoring import DEFAULT_REASONS, Scoring
from secureboost.service.uploads import UploadRoom, chunks
from secureboost.transport import service_pb2 as api

_OWN_CHOICES = [field.name for field in fields(Compute)]
_CALLERS_CHOICES = {field.name for field in fields(TrainingOptions)}.difference(_OWN_CHOICES)


class Methods:
    def __init__(
        self, folder: PartyFolder, scoring: Scoring, jobs: Jobs, compute: Compute, encoding: str
    ) -> None:
        self._folder, self._store, self._scoring, self._jobs = folder, ModelStore(folder), scoring, jobs
        self._compute, self._encoding, self._room = compute, encoding, UploadRoom(folder)

    def by_name(self) -> dict[str, Callable[[Any], Any]]:
        return {
            "ListModels": self.list_models,
            "Score": self.score,
            "Predict": self.predict,
            "StartTraining": self.start_training,
            "FollowTraining": self.follow_training,
            "CancelTraining": self.cancel_training,
        }

    def list_models(self, _: api.ListModelsRequest) -> api.Models:
        return api.Models(models=map(self._listed, self._store.all()))

    def score(self, request: api.ScoreRequest) -> api.ScoreReply:
        record: dict[str, object] = {
            name: getattr(value, kind) if (kind := value.WhichOneof("kind")) else None
            for name, value in request.features.items()
        }
        reasons = request.reasons if request.HasField("reasons") else DEFAULT_REASONS
        score = self._scoring.score(request.model, request.id, record, reasons)
        return api.ScoreReply(**score.model_dump())

    def predict(self, messages: Iterator[api.Upload]) -> Iterator[api.Download]:
        request = _first(messages, "predict").predict
        check_choice("The suffix of the result", request.suffix, (".csv", ".tsv", ".parquet"))
        model = self._store.load(self._scoring.resolve(request.model))
        peers = [*self._scoring.peers_for(model), *parse_peers(request.peers)]
        with self._room.enter() as uploads:
            (file,) = uploads.receive(messages, 1)
            ids, transcript = request.id_columns or model.part.id_columns, Transcript(uploads.as_named)
            table = read_table(file, ids, request.encoding or self._encoding)
            options = PredictionOptions(accept_broken_input=request.accept_broken_input)
            prediction = Batch(self._folder, model, table, peers, options, transcript).predict()
            write_predictions(out := uploads.folder / f"result{request.suffix}", table, prediction)
            yield from (api.Download(message=event.message) for event in transcript.events)
            yield from (api.Download(message=note) for note in prediction.peer_notes)
            yield from (api.Download(data=chunk) for chunk in chunks(out))
        yield api.Download(model=str(model))

    def start_training(self, messages: Iterator[api.Upload]) -> api.Job:
        request = _first(messages, "train").train
        options, peers = self._options(request.options or "{}"), parse_peers(request.peers)
        base = (
            self._store.load(self._scoring.resolve(request.continue_from)) if request.continue_from else None
        )
        with self._room.enter() as uploads:
            file, *validation = uploads.receive(messages, 2)
            parts = ExampleOptions(
                weight=request.weight or None,
                base_margin=list(request.base_margin) or None,
                validation=next(iter(validation), None),
                time_column=request.time_column or None,
                validation_from=request.validation_from or None,
            )
            encoding, classes = request.encoding or self._encoding, base.part.class_names if base else None
            # A table outlives its file.
            examples = read_examples(
                file, request.id_columns, request.label, parts, options, encoding, classes
            )
            watched = TrainingJob(uploads.as_named)
            job = make_job(
                self._folder, examples, peers, request.model, options, watched, base, resume=request.resume
            )
        self._jobs.start(watched, lambda: train(job, resume=request.resume))
        return api.Job(id=watched.id)

    def follow_training(self, request: api.Job) -> Iterator[api.Event]:
        return self._jobs.find(request.id).follow()

    def cancel_training(self, request: api.Job) -> api.Job:
        self._jobs.find(request.id).cancelled = True
        return request

    def _listed(self, model: Model) -> api.Models.Model:
        return api.Models.Model(
            name=model.name,
            version=model.version,
            current=self._store.is_current(model.name, model.version),
            created=model.part.created,
            id_columns=model.part.id_columns,
            features=[feature.name for feature in model.part.lookup.features],
            peers=map(str, self._scoring.peers_for(model)),
        )

    def _options(self, text: str) -> TrainingOptions:
        """An objective is one of the built-in names here, never a file to run."""
        try:
            given = TypeAdapter(dict[str, JsonValue]).validate_json(text)
            for name in given.keys() - _CALLERS_CHOICES:
                raise InputError(f"{json.dumps(name)} is not an option that a caller can set.")
            options = TypeAdapter(TrainingOptions).validate_python(given)
        except ValidationError as error:
            raise malformed("options", error) from None
        return replace(options, **{name: getattr(self._compute, name) for name in _OWN_CHOICES})


def _first(messages: Iterator[api.Upload], kind: str) -> api.Upload:
    first = next(messages, api.Upload())
    if first.WhichOneof("body") != kind:
        raise InputError(f"The first message must be a {kind.title()}; see service.proto.")
    return first
