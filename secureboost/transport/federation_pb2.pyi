from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("data", "more")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    more: bool
    def __init__(self, data: _Optional[bytes] = ..., more: _Optional[bool] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("blob", "done", "describe", "offer", "align", "train", "predict", "accepted", "begin", "features", "sum", "route", "commit", "settle", "measure_drift", "drift", "resume", "score", "seal", "start", "round", "finish", "infer", "ask", "narrow", "ask_wording", "wording", "arrange", "curves", "measure", "take_baseline", "keep_scores")
    BLOB_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    SETTLE_FIELD_NUMBER: _ClassVar[int]
    MEASURE_DRIFT_FIELD_NUMBER: _ClassVar[int]
    DRIFT_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    INFER_FIELD_NUMBER: _ClassVar[int]
    ASK_FIELD_NUMBER: _ClassVar[int]
    NARROW_FIELD_NUMBER: _ClassVar[int]
    ASK_WORDING_FIELD_NUMBER: _ClassVar[int]
    WORDING_FIELD_NUMBER: _ClassVar[int]
    ARRANGE_FIELD_NUMBER: _ClassVar[int]
    CURVES_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    TAKE_BASELINE_FIELD_NUMBER: _ClassVar[int]
    KEEP_SCORES_FIELD_NUMBER: _ClassVar[int]
    blob: bytes
    done: Done
    describe: Describe
    offer: Offer
    align: Align
    train: Train
    predict: Predict
    accepted: Accepted
    begin: Begin
    features: Features
    sum: Sum
    route: Route
    commit: Commit
    settle: Settle
    measure_drift: MeasureDrift
    drift: Drift
    resume: Resume
    score: Score
    seal: Seal
    start: Start
    round: Round
    finish: Finish
    infer: Infer
    ask: Ask
    narrow: Narrow
    ask_wording: AskWording
    wording: Wording
    arrange: Arrange
    curves: Curves
    measure: Measure
    take_baseline: TakeBaseline
    keep_scores: KeepScores
    def __init__(self, blob: _Optional[bytes] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., describe: _Optional[_Union[Describe, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., align: _Optional[_Union[Align, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., predict: _Optional[_Union[Predict, _Mapping]] = ..., accepted: _Optional[_Union[Accepted, _Mapping]] = ..., begin: _Optional[_Union[Begin, _Mapping]] = ..., features: _Optional[_Union[Features, _Mapping]] = ..., sum: _Optional[_Union[Sum, _Mapping]] = ..., route: _Optional[_Union[Route, _Mapping]] = ..., commit: _Optional[_Union[Commit, _Mapping]] = ..., settle: _Optional[_Union[Settle, _Mapping]] = ..., measure_drift: _Optional[_Union[MeasureDrift, _Mapping]] = ..., drift: _Optional[_Union[Drift, _Mapping]] = ..., resume: _Optional[_Union[Resume, _Mapping]] = ..., score: _Optional[_Union[Score, _Mapping]] = ..., seal: _Optional[_Union[Seal, _Mapping]] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., round: _Optional[_Union[Round, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., infer: _Optional[_Union[Infer, _Mapping]] = ..., ask: _Optional[_Union[Ask, _Mapping]] = ..., narrow: _Optional[_Union[Narrow, _Mapping]] = ..., ask_wording: _Optional[_Union[AskWording, _Mapping]] = ..., wording: _Optional[_Union[Wording, _Mapping]] = ..., arrange: _Optional[_Union[Arrange, _Mapping]] = ..., curves: _Optional[_Union[Curves, _Mapping]] = ..., measure: _Optional[_Union[Measure, _Mapping]] = ..., take_baseline: _Optional[_Union[TakeBaseline, _Mapping]] = ..., keep_scores: _Optional[_Union[KeepScores, _Mapping]] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Describe(_message.Message):
    __slots__ = ("dataset",)
    DATASET_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    def __init__(self, dataset: _Optional[str] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("columns", "purposes", "modes")
    class Column(_message.Message):
        __slots__ = ("alias", "reason")
        ALIAS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        alias: str
        reason: str
        def __init__(self, alias: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    PURPOSES_FIELD_NUMBER: _ClassVar[int]
    MODES_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Offer.Column]
    purposes: _containers.RepeatedScalarFieldContainer[str]
    modes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, columns: _Optional[_Iterable[_Union[Offer.Column, _Mapping]]] = ..., purposes: _Optional[_Iterable[str]] = ..., modes: _Optional[_Iterable[str]] = ...) -> None: ...

class Align(_message.Message):
    __slots__ = ("dataset", "ids", "peers", "apart", "group", "party")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    APART_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    PARTY_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    ids: int
    peers: int
    apart: bool
    group: int
    party: int
    def __init__(self, dataset: _Optional[str] = ..., ids: _Optional[int] = ..., peers: _Optional[int] = ..., apart: _Optional[bool] = ..., group: _Optional[int] = ..., party: _Optional[int] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("align", "run", "model", "mode", "key_bits", "aliases", "max_bin", "max_depth", "outputs", "model_rounds", "summed_rounds", "base_run", "cipher", "additive")
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    KEY_BITS_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    MAX_BIN_FIELD_NUMBER: _ClassVar[int]
    MAX_DEPTH_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SUMMED_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    BASE_RUN_FIELD_NUMBER: _ClassVar[int]
    CIPHER_FIELD_NUMBER: _ClassVar[int]
    ADDITIVE_FIELD_NUMBER: _ClassVar[int]
    align: Align
    run: str
    model: str
    mode: str
    key_bits: int
    aliases: _containers.RepeatedScalarFieldContainer[str]
    max_bin: int
    max_depth: int
    outputs: int
    model_rounds: int
    summed_rounds: int
    base_run: str
    cipher: str
    additive: bool
    def __init__(self, align: _Optional[_Union[Align, _Mapping]] = ..., run: _Optional[str] = ..., model: _Optional[str] = ..., mode: _Optional[str] = ..., key_bits: _Optional[int] = ..., aliases: _Optional[_Iterable[str]] = ..., max_bin: _Optional[int] = ..., max_depth: _Optional[int] = ..., outputs: _Optional[int] = ..., model_rounds: _Optional[int] = ..., summed_rounds: _Optional[int] = ..., base_run: _Optional[str] = ..., cipher: _Optional[str] = ..., additive: _Optional[bool] = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ("plan",)
    PLAN_FIELD_NUMBER: _ClassVar[int]
    plan: Train
    def __init__(self, plan: _Optional[_Union[Train, _Mapping]] = ...) -> None: ...

class Predict(_message.Message):
    __slots__ = ("align", "run", "mode", "accept_broken_input")
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ACCEPT_BROKEN_INPUT_FIELD_NUMBER: _ClassVar[int]
    align: Align
    run: str
    mode: str
    accept_broken_input: bool
    def __init__(self, align: _Optional[_Union[Align, _Mapping]] = ..., run: _Optional[str] = ..., mode: _Optional[str] = ..., accept_broken_input: _Optional[bool] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("align", "run")
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    align: Align
    run: str
    def __init__(self, align: _Optional[_Union[Align, _Mapping]] = ..., run: _Optional[str] = ...) -> None: ...

class Ask(_message.Message):
    __slots__ = ("digests",)
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    digests: bytes
    def __init__(self, digests: _Optional[bytes] = ...) -> None: ...

class Narrow(_message.Message):
    __slots__ = ("kept",)
    KEPT_FIELD_NUMBER: _ClassVar[int]
    kept: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, kept: _Optional[_Iterable[bool]] = ...) -> None: ...

class Accepted(_message.Message):
    __slots__ = ("ids", "disclosure_left", "ids_left", "routed_rows_left", "unsettled_runs", "table_time", "id_columns", "runs_left")
    IDS_FIELD_NUMBER: _ClassVar[int]
    DISCLOSURE_LEFT_FIELD_NUMBER: _ClassVar[int]
    IDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    ROUTED_ROWS_LEFT_FIELD_NUMBER: _ClassVar[int]
    UNSETTLED_RUNS_FIELD_NUMBER: _ClassVar[int]
    TABLE_TIME_FIELD_NUMBER: _ClassVar[int]
    ID_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    RUNS_LEFT_FIELD_NUMBER: _ClassVar[int]
    ids: int
    disclosure_left: float
    ids_left: int
    routed_rows_left: int
    unsettled_runs: _containers.RepeatedScalarFieldContainer[str]
    table_time: int
    id_columns: int
    runs_left: int
    def __init__(self, ids: _Optional[int] = ..., disclosure_left: _Optional[float] = ..., ids_left: _Optional[int] = ..., routed_rows_left: _Optional[int] = ..., unsettled_runs: _Optional[_Iterable[str]] = ..., table_time: _Optional[int] = ..., id_columns: _Optional[int] = ..., runs_left: _Optional[int] = ...) -> None: ...

class Begin(_message.Message):
    __slots__ = ("public_key",)
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    def __init__(self, public_key: _Optional[bytes] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("features", "snapshot")
    class Feature(_message.Message):
        __slots__ = ("alias", "reason", "bins", "categorical", "implied_bin", "gaps")
        ALIAS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        BINS_FIELD_NUMBER: _ClassVar[int]
        CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
        IMPLIED_BIN_FIELD_NUMBER: _ClassVar[int]
        GAPS_FIELD_NUMBER: _ClassVar[int]
        alias: str
        reason: str
        bins: int
        categorical: bool
        implied_bin: int
        gaps: bool
        def __init__(self, alias: _Optional[str] = ..., reason: _Optional[str] = ..., bins: _Optional[int] = ..., categorical: _Optional[bool] = ..., implied_bin: _Optional[int] = ..., gaps: _Optional[bool] = ...) -> None: ...
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedCompositeFieldContainer[Features.Feature]
    snapshot: str
    def __init__(self, features: _Optional[_Iterable[_Union[Features.Feature, _Mapping]]] = ..., snapshot: _Optional[str] = ...) -> None: ...

class Sum(_message.Message):
    __slots__ = ("slots", "rows_per_ciphertext", "features", "by_node", "node_count", "reuse")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    ROWS_PER_CIPHERTEXT_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BY_NODE_FIELD_NUMBER: _ClassVar[int]
    NODE_COUNT_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    slots: int
    rows_per_ciphertext: int
    features: _containers.RepeatedScalarFieldContainer[int]
    by_node: bool
    node_count: int
    reuse: bool
    def __init__(self, slots: _Optional[int] = ..., rows_per_ciphertext: _Optional[int] = ..., features: _Optional[_Iterable[int]] = ..., by_node: _Optional[bool] = ..., node_count: _Optional[int] = ..., reuse: _Optional[bool] = ...) -> None: ...

class TableUpdate(_message.Message):
    __slots__ = ("keep", "groups")
    class Split(_message.Message):
        __slots__ = ("feature", "left_bins")
        FEATURE_FIELD_NUMBER: _ClassVar[int]
        LEFT_BINS_FIELD_NUMBER: _ClassVar[int]
        feature: int
        left_bins: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, feature: _Optional[int] = ..., left_bins: _Optional[_Iterable[int]] = ...) -> None: ...
    class Group(_message.Message):
        __slots__ = ("tree", "depth", "splits")
        TREE_FIELD_NUMBER: _ClassVar[int]
        DEPTH_FIELD_NUMBER: _ClassVar[int]
        SPLITS_FIELD_NUMBER: _ClassVar[int]
        tree: int
        depth: int
        splits: _containers.RepeatedCompositeFieldContainer[TableUpdate.Split]
        def __init__(self, tree: _Optional[int] = ..., depth: _Optional[int] = ..., splits: _Optional[_Iterable[_Union[TableUpdate.Split, _Mapping]]] = ...) -> None: ...
    KEEP_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    keep: int
    groups: _containers.RepeatedCompositeFieldContainer[TableUpdate.Group]
    def __init__(self, keep: _Optional[int] = ..., groups: _Optional[_Iterable[_Union[TableUpdate.Group, _Mapping]]] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("update", "firsts", "counts", "first_row", "rows", "choices")
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    FIRSTS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROW_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    update: TableUpdate
    firsts: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    first_row: int
    rows: int
    choices: bytes
    def __init__(self, update: _Optional[_Union[TableUpdate, _Mapping]] = ..., firsts: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ..., first_row: _Optional[int] = ..., rows: _Optional[int] = ..., choices: _Optional[bytes] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("update",)
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    update: TableUpdate
    def __init__(self, update: _Optional[_Union[TableUpdate, _Mapping]] = ...) -> None: ...

class Settle(_message.Message):
    __slots__ = ("kept", "dropped")
    KEPT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    kept: _containers.RepeatedScalarFieldContainer[str]
    dropped: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kept: _Optional[_Iterable[str]] = ..., dropped: _Optional[_Iterable[str]] = ...) -> None: ...

class MeasureDrift(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Drift(_message.Message):
    __slots__ = ("indexes",)
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    indexes: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, indexes: _Optional[_Iterable[float]] = ...) -> None: ...

class SignedKey(_message.Message):
    __slots__ = ("key", "certificates", "signature")
    KEY_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    certificates: bytes
    signature: bytes
    def __init__(self, key: _Optional[bytes] = ..., certificates: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class SignedKeys(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[SignedKey]
    def __init__(self, keys: _Optional[_Iterable[_Union[SignedKey, _Mapping]]] = ...) -> None: ...

class Seal(_message.Message):
    __slots__ = ("left_join",)
    LEFT_JOIN_FIELD_NUMBER: _ClassVar[int]
    left_join: bool
    def __init__(self, left_join: _Optional[bool] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("plan", "rounds", "tag")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    plan: bytes
    rounds: int
    tag: str
    def __init__(self, plan: _Optional[bytes] = ..., rounds: _Optional[int] = ..., tag: _Optional[str] = ...) -> None: ...

class Round(_message.Message):
    __slots__ = ("number", "features", "tag")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    number: int
    features: _containers.RepeatedScalarFieldContainer[int]
    tag: str
    def __init__(self, number: _Optional[int] = ..., features: _Optional[_Iterable[int]] = ..., tag: _Optional[str] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("plan", "rounds")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    plan: bytes
    rounds: int
    def __init__(self, plan: _Optional[bytes] = ..., rounds: _Optional[int] = ...) -> None: ...

class TakeBaseline(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class KeepScores(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Finish(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Infer(_message.Message):
    __slots__ = ("reasons", "contributions")
    REASONS_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    reasons: int
    contributions: bool
    def __init__(self, reasons: _Optional[int] = ..., contributions: _Optional[bool] = ...) -> None: ...

class AskWording(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Wording(_message.Message):
    __slots__ = ("features", "explain")
    class Feature(_message.Message):
        __slots__ = ("text", "name")
        TEXT_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        text: str
        name: str
        def __init__(self, text: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedCompositeFieldContainer[Wording.Feature]
    explain: bool
    def __init__(self, features: _Optional[_Iterable[_Union[Wording.Feature, _Mapping]]] = ..., explain: _Optional[bool] = ...) -> None: ...

class Arrange(_message.Message):
    __slots__ = ("groups", "reasons")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedScalarFieldContainer[int]
    reasons: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, groups: _Optional[_Iterable[int]] = ..., reasons: _Optional[_Iterable[int]] = ...) -> None: ...

class Curves(_message.Message):
    __slots__ = ("align", "run", "owner", "features", "bins")
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    align: Align
    run: str
    owner: int
    features: int
    bins: int
    def __init__(self, align: _Optional[_Union[Align, _Mapping]] = ..., run: _Optional[str] = ..., owner: _Optional[int] = ..., features: _Optional[int] = ..., bins: _Optional[int] = ...) -> None: ...
