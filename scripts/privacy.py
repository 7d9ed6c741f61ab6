"""Take the figures of docs/threat-model.md with the audit, as Markdown tables.

labels: what a passive party guesses in each mode. Exits with 1 if blind adds more than 0.01 AUC to its own
columns and lookup table, or if the same attack does not find the leak in classic and rl.
curve: what the active party recovers, by equations a row. The default disclosure limit follows from it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from secureboost.active.observer import Observer
from secureboost.audit.trials import Findings, audit_files
from secureboost.options import ExampleOptions, TrainingOptions

# The file, its label, and how many of its first features are the active party's.
DATA = {
    "Credit 1": ("credit1.csv", "SeriousDlqin2yrs", 5),
    "Credit 2": ("credit2.csv", "default.payment.next.month", 11),
}
# Rows, trees and depth.
CURVE = [
    *((rows, 25, 3) for rows in (20_000, 10_000, 4_000, 2_000, 1_000)),
    *((10_000, trees, 3) for trees in (62, 125)),
    (20_000, 15, 6),
]
MOST_GAIN, LEAST_LEAK = 0.01, 0.05


def audit(data: Path, name: str, rows: int | None, options: TrainingOptions) -> Findings:
    """On the rows that are not held out, or a sample of them."""
    file, label, own = DATA[name]
    frame = pd.read_csv(data / file)
    frame = frame[frame.index % 3 != 2].rename(columns={frame.columns[0]: "id"})
    frame = frame.sample(rows, random_state=0) if rows else frame
    features = list(frame.columns.drop(["id", label]))
    with tempfile.TemporaryDirectory() as scratch:
        active, passive = Path(scratch, "bank.csv"), Path(scratch, "peer.csv")
        frame[["id", label, *features[:own]]].to_csv(active, index=False)
        frame[["id", *features[own:]]].to_csv(passive, index=False)
        return audit_files(active, [passive], ["id"], label, ExampleOptions(), options, Observer())


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    sys.stdout.flush()


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def labels(data: Path, names: list[str]) -> bool:
    print_header(
        *("Data", "Mode", "Own columns", "Plus lookup table", "Plus all received"),
        *("Lookup table, no known label", "Purity of tree 1", "Of tree 2"),
    )
    met = True
    for name in names:
        for mode, found in audit(data, name, None, TrainingOptions(mode="all", subsample=0.8)).modes.items():
            auc = found.peers["peer"].labels
            figures = auc.own_columns, auc.with_lookup_table, auc.all_received, auc.no_known_label
            print_row(name, f"`{mode}`", *figures, *found.leaf_purity[:2])
            gain = auc.all_received - auc.with_lookup_table
            met &= gain <= MOST_GAIN if mode == "blind" else gain >= LEAST_LEAK
    return met


def curve(data: Path, names: list[str]) -> bool:
    print_header(
        *("Data", "Rows", "Trees", "Depth", "Equations a row"),
        *("Fullest bin", "Least squares", "Bins read in small nodes"),
    )
    for name in names:
        for rows, trees, depth in CURVE:
            # The active party decrypts the same sums in classic as in blind, for a third of the work.
            options = TrainingOptions(mode="classic", n_estimators=trees, max_depth=depth)
            bins = audit(data, name, rows, options).modes["classic"].peers["peer"].bins
            fullest, solved, read = np.array(
                [(each.fullest_bin, each.least_squares, each.matched_rows / rows) for each in bins.columns]
            ).T
            shares = fullest.mean(), solved.mean(), read.mean()
            print_row(name, f"{rows:,}", trees, depth, bins.equations_a_row, *(f"{x:.1%}" for x in shares))
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["labels", "curve"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--only", choices=DATA, help="one data set")
    arguments = parser.parse_args()
    measure = {"labels": labels, "curve": curve}[arguments.table]
    sys.exit(not measure(arguments.data, [arguments.only] if arguments.only else list(DATA)))


if __name__ == "__main__":
    main()
