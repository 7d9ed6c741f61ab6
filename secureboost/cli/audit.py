"""The verb `audit`, and its text."""

from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

from typer import Option

from secureboost.boosting.options import option
from secureboost.cli.arguments import Encoding, Ids, Json, expand_options
from secureboost.cli.output import Terminal, show, table_text
from secureboost.options import ExampleOptions, TrainingOptions
from secureboost.protocol.modes import MODES

if TYPE_CHECKING:
    from secureboost.audit.bin_guessing import Guessed
    from secureboost.audit.findings import AimedScores, Findings, PeerFindings

_WIDTH = 100


@dataclass(kw_only=True, eq=False, repr=False)
class _Options(TrainingOptions):
    mode: str = option("all", f"Audit only this mode: {', '.join(MODES)}.")


@expand_options
def audit_command(
    passive: Annotated[list[Path], Option(metavar="FILE", help="A passive party's table; may be repeated.")],
    ids: Ids,
    parts: ExampleOptions,
    options: _Options,
    active: Annotated[
        Path | None, Option(metavar="FILE", help="The table that has the label. Default: a made-up one.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of --active to predict.")] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Measure what each party could learn, on your own files."""
    from secureboost.audit.files import audit_files

    with Terminal() as terminal:
        found = audit_files(active, passive, ids, label, parts, options, terminal, encoding)
    show(as_json, {**asdict(found), "made_up_labels": active is None}, _text(found))


def _text(found: "Findings") -> str:
    blocks = [fill(sentences, _WIDTH) for sentences in found.summary.values()]
    for name in next(iter(found.modes.values())).peers:
        by_mode = {mode: each.peers[name] for mode, each in found.modes.items()}
        blocks += [_guessed_text(name, by_mode), _labels_text(name, found.event, by_mode)]
        if name in found.outputs:
            blocks.append(_outputs_text(name, found.outputs[name]))
        if summed := {mode: each for mode, each in by_mode.items() if not MODES[mode].sealed}:
            blocks.append(_sums_text(name, summed))
    purities = zip(*(each.leaf_purity for each in found.modes.values()), strict=False)
    trees = table_text(["tree", *found.modes], [(tree, *row) for tree, row in enumerate(purities, 1)])
    return "\n\n".join([*blocks, f"Leaf purity, against {found.base_purity:.4g} for a single leaf:\n{trees}"])


def _guessed_text(name: str, by_mode: "dict[str, PeerFindings]") -> str:
    guesses = {mode: each.guessed_bins for mode, each in by_mode.items()}
    first_mode, first = next(iter(guesses.items()))
    header = ["column", "own data", "+ scores", *(f"+ all received in {mode}" for mode in guesses)]
    lines: list[tuple[str, list[Guessed]]] = [
        *((column, [each.columns[column] for each in guesses.values()]) for column in first.columns),
        ("(mean)", list(guesses.values())),
    ]
    rows = [
        (column, *map(_percent, [line[0].own_columns, line[0].with_scores, *(x.all_received for x in line)]))
        for column, line in lines
    ]
    title = (
        f"Bins at {name} that the active party guesses, knowing those of {first.known_rows} rows "
        f"(the scores are {first_mode}'s):"
    )
    return f"{title}\n{table_text(header, rows)}"


def _outputs_text(name: str, found: "AimedScores") -> str:
    header = ["attack", "within the quotas", "adapted to them", "without them"]
    rows = [(attack, *map(_percent, results.values())) for attack, results in found.attacks.items()]
    title = (
        f"Bins at {name} that a year of aimed scores gives away in sealed, on {found.rows:,} rows "
        f"(one ordinary model gives {found.ordinary:.1%}):"
    )
    return f"{title}\n{table_text(header, rows)}"


def _labels_text(name: str, event: str, by_mode: "dict[str, PeerFindings]") -> str:
    guesses = {mode: each.labels for mode, each in by_mode.items()}
    rows = [
        (mode, each.own_columns, each.with_lookup_table, each.all_received, each.no_known_label)
        for mode, each in guesses.items()
    ]
    header = ["mode", "own columns", "+ lookup table", "+ all it received", "lookup table, no known label"]
    known = next(iter(guesses.values())).known_labels
    title = f"How well {name} guesses whether {event}, knowing {known} labels (AUC; 0.5 is chance):"
    return f"{title}\n{table_text(header, rows)}"


def _sums_text(name: str, by_mode: "dict[str, PeerFindings]") -> str:
    header = ["column", "by guessing the fullest bin", "by least squares", "read in small nodes"]
    modes_by_text: dict[str, list[str]] = {}
    for mode, found in by_mode.items():
        bins = found.bins
        rows = [
            (each.column, _percent(each.fullest_bin), _percent(each.least_squares), f"{each.matched_rows:,}")
            for each in bins.columns
        ]
        text = (
            f"{bins.equations_a_row:.4g} equations a row:\n{table_text(header, rows)}\n"
            f"{bins.matched_rows:,} of {bins.rows:,} rows had at least one bin read in a small node."
        )
        modes_by_text.setdefault(text, []).append(mode)
    return "\n\n".join(
        f"Rows whose bins at {name} the active party gets right in {' and '.join(modes)}, from {text}"
        for text, modes in modes_by_text.items()
    )


def _percent(fraction: float | None) -> str:
    return "not tried" if fraction is None else f"{fraction:.1%}"
