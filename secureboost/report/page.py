"""One HTML page about a model, with no script and nothing to fetch.

It is made from the active party's own part and predictions, so it can show nothing else of a peer's.
"""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from secureboost.active.models.model import Model
from secureboost.protocol.modes import Fact, mode_named
from secureboost.report import costs, features, quality, trees
from secureboost.report.charts import Chart
from secureboost.report.evidence import Evidence, has_curves
from secureboost.storage import write_output


def write_report(path: Path, party: str, model: Model, evidence: Evidence | None) -> None:
    write_output(path, render(party, model, evidence).encode())


def render(party: str, model: Model, evidence: Evidence | None) -> str:
    part = model.part
    parties = [party, *(peer.name for peer in part.peers)]
    curves, curves_left_out = features.curves(model, evidence) if has_curves(model) else ([], 0)
    return (
        _environment()
        .get_template("page.html")
        .render(
            party=party,
            parties=parties,
            model=model,
            part=part,
            options=part.options,
            mode=mode_named(part.options["mode"]),
            paths_shown=evidence is not None and Fact.NODES in mode_named(evidence.mode).reveals,
            evidence=evidence,
            comparisons=quality.comparisons(evidence) if evidence else [],
            learning=quality.learning_curves(model),
            score_charts=quality.score_charts(evidence, party) if evidence else [],
            by_party=features.importance_by_party(model, party),
            by_feature=features.importance_by_feature(model),
            curves=curves,
            curves_left_out=curves_left_out,
            sketches=trees.sketches(model, parties),
            drawings=trees.drawings(model, parties),
            time_bars=costs.time_bars(part.costs),
            byte_bars=costs.byte_bars(part.costs),
            round_times=costs.round_times(part.costs),
            exchanges=costs.exchanges(model),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("secureboost.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=costs.duration,
        size=costs.size,
        metric=quality.metric_name,
        thousands="{:,}".format,
        figure=_figure,
    )
    environment.tests["chart"] = lambda value: isinstance(value, Chart)
    return environment


def _figure(value: float, sign: str = "") -> str:
    if abs(value) >= 1000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if abs(value) >= 0.001 or not value else f"{value:{sign}.2g}"
