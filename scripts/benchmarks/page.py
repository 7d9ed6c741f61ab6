"""Redrawing performance.md: the text between `<!-- NAME -->` and `<!-- end -->` is `tables.NAME`."""

import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.results import Results
from benchmarks.shapes import SHAPES

_BARS = {
    "SecretFlow, OU": ("#cccccc", "secretflow/ou"),
    "SecureBoost, sealed": ("#0072b2", "secureboost/sealed"),
    "SecureBoost, blind on the lattice": ("#56b4e9", "secureboost/blind"),
}


def refresh(results: Results, docs: Path) -> None:
    redraw(docs / "performance.md", tables, results)
    _plot(results).savefig(docs / "images/performance.png", dpi=100)


def redraw(page: Path, makers: ModuleType, results: Results) -> None:
    def redrawn(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{_markdown(getattr(makers, match[1])(results))}\n<!-- end -->"

    page.write_text(re.sub(r"<!-- (\w+) -->.*?<!-- end -->", redrawn, page.read_text(), flags=re.DOTALL))


def _markdown(table: tables.Table) -> str:
    rows = []
    for row in table:
        # A case that has not been measured has no row.
        with suppress(KeyError):
            cells = row() if callable(row) else row
            rows.append([tables.number(cell) if isinstance(cell, float) else str(cell) for cell in cells])
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _plot(results: Results) -> Figure:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    for axes, shape in zip(figure.subplots(2, 2, sharey=True).flat, SHAPES, strict=True):
        for name, (colour, case) in _BARS.items():
            if facts := results.get(f"sealed/{shape.name}/{case}"):
                bar = axes.barh(name, facts["seconds"], color=colour)
                axes.bar_label(bar, [tables.number(facts["seconds"])], padding=3)
        axes.set_title(f"{shape.name}: {shape.rows:,} rows, depth {shape.depth}", loc="left", fontsize=11)
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.suptitle("Seconds a tree; each panel has its own scale")
    return figure
