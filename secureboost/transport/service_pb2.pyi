from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Models(_message.Message):
    __slots__ = ("models",)
    class Model(_message.Message):
        __slots__ = ("name", "version", "current", "created", "id_columns", "features", "peers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        CURRENT_FIELD_NUMBER: _ClassVar[int]
        CREATED_FIELD_NUMBER: _ClassVar[int]
        ID_COLUMNS_FIELD_NUMBER: _ClassVar[int]
        FEATURES_FIELD_NUMBER: _ClassVar[int]
        PEERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        version: int
        current: bool
        created: str
        id_columns: _containers.RepeatedScalarFieldContainer[str]
        features: _containers.RepeatedScalarFieldContainer[str]
        peers: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., current: _Optional[bool] = ..., created: _Optional[str] = ..., id_columns: _Optional[_Iterable[str]] = ..., features: _Optional[_Iterable[str]] = ..., peers: _Optional[_Iterable[str]] = ...) -> None: ...
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Models.Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Models.Model, _Mapping]]] = ...) -> None: ...

class ScoreRequest(_message.Message):
    __slots__ = ("model", "id", "features", "reasons")
    class Value(_message.Message):
        __slots__ = ("number", "text")
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        number: float
        text: str
        def __init__(self, number: _Optional[float] = ..., text: _Optional[str] = ...) -> None: ...
    class FeaturesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: ScoreRequest.Value
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ScoreRequest.Value, _Mapping]] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    model: str
    id: _containers.RepeatedScalarFieldContainer[str]
    features: _containers.MessageMap[str, ScoreRequest.Value]
    reasons: int
    def __init__(self, model: _Optional[str] = ..., id: _Optional[_Iterable[str]] = ..., features: _Optional[_Mapping[str, ScoreRequest.Value]] = ..., reasons: _Optional[int] = ...) -> None: ...

class ScoreReply(_message.Message):
    __slots__ = ("model", "version", "score", "predicted_class", "probabilities", "reasons", "table_age_seconds")
    class ProbabilitiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class TableAgeSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_CLASS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    TABLE_AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    score: float
    predicted_class: str
    probabilities: _containers.ScalarMap[str, float]
    reasons: _containers.RepeatedScalarFieldContainer[str]
    table_age_seconds: _containers.ScalarMap[str, int]
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., score: _Optional[float] = ..., predicted_class: _Optional[str] = ..., probabilities: _Optional[_Mapping[str, float]] = ..., reasons: _Optional[_Iterable[str]] = ..., table_age_seconds: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("predict", "train", "table", "data", "end")
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    predict: Predict
    train: Train
    table: str
    data: bytes
    end: bool
    def __init__(self, predict: _Optional[_Union[Predict, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., table: _Optional[str] = ..., data: _Optional[bytes] = ..., end: _Optional[bool] = ...) -> None: ...

class Predict(_message.Message):
    __slots__ = ("model", "peers", "id_columns", "encoding", "suffix", "accept_broken_input")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    ID_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    ACCEPT_BROKEN_INPUT_FIELD_NUMBER: _ClassVar[int]
    model: str
    peers: _containers.RepeatedScalarFieldContainer[str]
    id_columns: _containers.RepeatedScalarFieldContainer[str]
    encoding: str
    suffix: str
    accept_broken_input: bool
    def __init__(self, model: _Optional[str] = ..., peers: _Optional[_Iterable[str]] = ..., id_columns: _Optional[_Iterable[str]] = ..., encoding: _Optional[str] = ..., suffix: _Optional[str] = ..., accept_broken_input: _Optional[bool] = ...) -> None: ...

class Download(_message.Message):
    __slots__ = ("message", "data", "model")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    message: str
    data: bytes
    model: str
    def __init__(self, message: _Optional[str] = ..., data: _Optional[bytes] = ..., model: _Optional[str] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("model", "peers", "id_columns", "encoding", "label", "options", "weight", "base_margin", "time_column", "validation_from", "continue_from", "resume")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    ID_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    BASE_MARGIN_FIELD_NUMBER: _ClassVar[int]
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FROM_FIELD_NUMBER: _ClassVar[int]
    CONTINUE_FROM_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    model: str
    peers: _containers.RepeatedScalarFieldContainer[str]
    id_columns: _containers.RepeatedScalarFieldContainer[str]
    encoding: str
    label: str
    options: str
    weight: str
    base_margin: _containers.RepeatedScalarFieldContainer[str]
    time_column: str
    validation_from: str
    continue_from: str
    resume: bool
    def __init__(self, model: _Optional[str] = ..., peers: _Optional[_Iterable[str]] = ..., id_columns: _Optional[_Iterable[str]] = ..., encoding: _Optional[str] = ..., label: _Optional[str] = ..., options: _Optional[str] = ..., weight: _Optional[str] = ..., base_margin: _Optional[_Iterable[str]] = ..., time_column: _Optional[str] = ..., validation_from: _Optional[str] = ..., continue_from: _Optional[str] = ..., resume: _Optional[bool] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("message", "round", "model")
    class Round(_message.Message):
        __slots__ = ("done", "total", "metrics")
        class MetricsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        DONE_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        METRICS_FIELD_NUMBER: _ClassVar[int]
        done: int
        total: int
        metrics: _containers.ScalarMap[str, float]
        def __init__(self, done: _Optional[int] = ..., total: _Optional[int] = ..., metrics: _Optional[_Mapping[str, float]] = ...) -> None: ...
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    message: str
    round: Event.Round
    model: str
    def __init__(self, message: _Optional[str] = ..., round: _Optional[_Union[Event.Round, _Mapping]] = ..., model: _Optional[str] = ...) -> None: ...
