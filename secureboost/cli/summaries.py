"""What several verbs read, and what they say of models and predictions."""

from pathlib import Path
from typing import Any

from secureboost.active.connection import parse_peers
from secureboost.active.models.importance import importance
from secureboost.active.models.model import Model
from secureboost.active.models.store import ModelStore
from secureboost.active.scoring.evaluation import Evaluation
from secureboost.active.scoring.prediction import Batch, Prediction
from secureboost.cli.arguments import ScoringArguments
from secureboost.cli.output import Terminal, metrics_text, records, records_text, table_text
from secureboost.data import read_table
from secureboost.options import PredictionOptions
from secureboost.party.folder import PartyFolder

_LISTED_FEATURES = 30


def read_batch(scoring: ScoringArguments, options: PredictionOptions) -> Batch:
    party = PartyFolder.open(scoring.folder)
    model = ModelStore(party).load(scoring.name)
    table = read_table(scoring.file, scoring.ids or model.part.id_columns, scoring.encoding)
    return Batch(party, model, table, parse_peers(scoring.peers or ()), options, Terminal())


def training_facts(model: Model, engine: str) -> dict[str, Any]:
    part = model.part
    return {
        "model": str(model),
        "rows": part.rows,
        "rounds": model.forest.rounds,
        **{name: part.options[name] for name in ("objective", "mode", "key_bits")},
        "cipher": part.options["cipher"],
        "engine": engine,
        "feature_kinds": _feature_kinds(model),
        **part.costs.model_dump(),
        "metrics": part.metrics,
    }


def training_text(model: Model) -> str:
    part = model.part
    options = part.options
    cipher = f"{options['key_bits']}-bit key" if options["key_bits"] else f"{options['cipher']} cipher"
    privacy = f"{options['mode']} mode, {cipher}" if part.peers else "no peers"
    trees, seconds = len(model.forest.trees), part.costs.train_seconds
    lines = [f"{model}: {trees} trees on {part.rows:,} rows in {seconds:.1f} s ({privacy})"]
    kinds = _feature_kinds(model)
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        more = f" and {len(names) - _LISTED_FEATURES:,} more" if len(names) > _LISTED_FEATURES else ""
        lines.append(f"Features read as {kind}: {', '.join(names[:_LISTED_FEATURES])}{more}")
    return "\n".join(lines)


def _feature_kinds(model: Model) -> dict[str, str]:
    """A peer tells only whether a feature is text."""
    own = ["dates" if feature.dates else "numbers" for feature in model.lookup.features]
    return {
        feature.name: "text"
        if feature.categorical
        else "numbers or dates"
        if feature.party
        else own[feature.index]
        for feature in model.forest.features
    }


def model_summary(model: Model, own_name: str) -> tuple[dict[str, Any], str]:
    part, ranked = model.part, importance(model, own_name)
    facts = {
        "model": str(model),
        **{name: getattr(part, name) for name in ("run", "created", "continued_from", "label", "rows")},
        "predicts": model.output_names,
        "rounds": model.forest.rounds,
        "peers": [f"{peer.name}:{peer.dataset}" for peer in part.peers],
    }
    listed = [
        (name, ", ".join(map(str, value)) if isinstance(value, list) else value)
        for name, value in (facts | part.options).items()
        if value is not None
    ]
    blocks = [table_text(["model", str(model)], listed[1:]), metrics_text(part.metrics)]
    for by, rows in reversed(ranked.items()):
        cells = [["unknown" if cell is None else cell for cell in row] for row in rows]
        blocks.append(table_text([by, *rows[0]._fields[1:]], cells))
    details = {"options": part.options, "metrics": part.metrics, "history": part.history}
    ranks = {"importance": {by: records(rows) for by, rows in ranked.items()}}
    return facts | details | ranks, "\n\n".join(blocks)


def evaluation_facts(result: Evaluation) -> dict[str, Any]:
    facts = {"rows": result.rows, "metrics": result.metrics, "deciles": records(result.deciles)}
    groups = {name: evaluation_facts(group) for name, group in result.groups.items()}
    return facts | {"groups": groups} if groups else facts


def evaluation_text(result: Evaluation, group_deciles: bool) -> str:
    parts = [("(all)", result), *result.groups.items()]
    rows = [
        [name, part.rows, *(part.metrics.get(metric, "") for metric in result.metrics)]
        for name, part in parts
    ]
    deciles = [
        f"{name}\n{records_text(part.deciles)}"
        for name, part in (parts if group_deciles else parts[:1])
        if part.deciles
    ]
    return "\n\n".join([table_text(["group", "rows", *result.metrics], rows), *deciles])


def prediction_text(prediction: Prediction, verb: str, out: Path) -> str:
    headline = f"{prediction.model} {verb} {len(prediction.scored_rows):,} rows: {out}"
    return "\n".join([headline, *prediction.peer_notes])


def prediction_facts(prediction: Prediction, mode: str) -> dict[str, Any]:
    return {
        "model": str(prediction.model),
        "rows": len(prediction.scored_rows),
        "rows_without_prediction": len(prediction.margins) - len(prediction.scored_rows),
        "matched": prediction.matched,
        "table_age_seconds": prediction.table_ages,
        "mode": mode,
        "align_seconds": prediction.align_seconds,
        "predict_seconds": prediction.predict_seconds,
        "bytes_on_wire": prediction.bytes_on_wire,
    }
