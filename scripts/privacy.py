"""Take the figures of docs/threat-model.md with the audit, as Markdown tables.

labels: what a passive party guesses in each mode. Exits with 1 if blind adds more than 0.01 AUC to its own
columns and lookup table, or if the same attack does not find the leak in classic and rl.
curve: what the active party recovers, by equations a row. The default disclosure limit follows from it.
sealed: both parties' attacks on a long run, in sealed and in blind. Exits with 1 if sealed adds more than 2
points of the bins or 0.01 AUC, or if the same attack recovers no more than 80% of the bins in blind.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from secureboost.active.examples import read_examples
from secureboost.active.observer import Observer
from secureboost.audit.findings import MOST_AUC_ADDED, MOST_BINS_ADDED, ModeFindings
from secureboost.audit.paths import Shape
from secureboost.audit.trials import Recording, Trials
from secureboost.boosting.booster import start
from secureboost.boosting.local import LocalFeatures
from secureboost.boosting.lookup import LookupTable
from secureboost.crypto.mpc import Opening, clear_twin
from secureboost.crypto.sums.clear import ClearSums
from secureboost.options import ExampleOptions, TrainingOptions
from secureboost.sealed.booster import SealedBooster
from secureboost.sealed.importance import total_gains
from secureboost.sealed.inputs import prepare
from secureboost.sealed.plan import find_gaps
from secureboost.sealed.predictor import SealedPredictor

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
LONG_RUN = TrainingOptions(objective="binary:logistic", n_estimators=300, max_depth=6, learning_rate=0.1)
LONG_RUN_ROWS = 10_000
LEAST_LEAK, LEAST_BINS_IN_BLIND = 0.05, 0.8


@contextmanager
def trials_on(data: Path, name: str, rows: int | None) -> Iterator[Trials]:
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
        examples = read_examples(active, ["id"], label, ExampleOptions(), TrainingOptions(), "utf-8")
        yield Trials(Path(scratch), examples, [passive], "utf-8", Observer())


def audit(data: Path, name: str, rows: int | None, options: TrainingOptions) -> ModeFindings:
    with trials_on(data, name, rows) as trials:
        return trials.attack(trials.record(options))


def finished_by_twin(real: Recording) -> Recording:
    """Add what the whole run opens to each party, from the clear twin, to the traffic of its first trees."""
    owners = [
        LocalFeatures(each.party, LookupTable(each.table.features), each.binned, 1) for each in real.owners
    ]
    features = [feature for owner in owners for feature in owner.features]
    gaps = [gap for owner in owners for gap in find_gaps(owner)]
    first = start(LONG_RUN, 2, features, real.targets, None)
    inputs = prepare(LONG_RUN, 2, features, gaps, len(owners), real.targets, first.margins)

    def hear(opening: Opening) -> None:
        for party, view in enumerate(real.views):
            if opening.recipient in (party, None):
                view.hear(opening)

    mpc = clear_twin(len(owners))
    mpc.observers.append(hear)
    booster = SealedBooster(
        mpc, inputs.plan, owners, lambda pair, _, table: ClearSums(pair, table), (), inputs
    )
    rounds = [booster.add_round(number, inputs.sample_features(number)) for number in range(LONG_RUN.rounds)]
    trees, metric = [grown[0] for grown, _ in rounds], [metrics["train-logloss"] for _, metrics in rounds]
    shapes = [Shape(np.array(tree.party), np.array(tree.record)) for tree in trees]
    if metric[: len(real.metric)] != real.metric or not all(map(np.array_equal, shapes, real.trees)):
        sys.exit("The twin's first trees are not those of the real parties.")
    gains = total_gains(mpc, [len(owner.features) for owner in owners], owners, trees)
    sums = SealedPredictor(mpc, trees, 1).predict(owners, inputs.plan.rows)
    assert gains is not None and sums is not None
    margins = first.margins + sums
    return replace(real, owners=owners, trees=shapes, metric=metric, gains=gains.tolist(), margins=margins)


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
        for mode in "blind", "classic", "rl":
            found = audit(data, name, None, TrainingOptions(mode=mode, subsample=0.8))
            auc = found.peers["peer"].labels
            figures = auc.own_columns, auc.with_lookup_table, auc.all_received, auc.no_known_label
            print_row(name, f"`{mode}`", *figures, *found.leaf_purity[:2])
            gain = auc.all_received - auc.with_lookup_table
            met &= gain <= MOST_AUC_ADDED if mode == "blind" else gain >= LEAST_LEAK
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
            bins = audit(data, name, rows, options).peers["peer"].bins
            fullest, solved, read = np.array(
                [(each.fullest_bin, each.least_squares, each.matched_rows / rows) for each in bins.columns]
            ).T
            fractions = fullest.mean(), solved.mean(), read.mean()
            print_row(name, f"{rows:,}", trees, depth, bins.equations_a_row, *(f"{x:.1%}" for x in fractions))
    return True


def sealed(data: Path, names: list[str], real_trees: int) -> bool:
    print_header(
        *("Data", "Mode", "Bins: own columns and labels", "Plus scores", "Plus all received"),
        *("AUC: own columns", "Plus lookup table", "Plus all received", "Traffic searched", "Clues", "CPU"),
    )
    met = True
    for name in names:
        for mode, trees in ("sealed", real_trees), ("blind", LONG_RUN.rounds):
            started = time.process_time()
            with trials_on(data, name, LONG_RUN_ROWS) as trials:
                run = trials.record(replace(LONG_RUN, mode=mode, cipher="lattice", n_estimators=trees))
                found = trials.attack(finished_by_twin(run) if trees < LONG_RUN.rounds else run)
            bins, auc = found.peers["peer"].guessed_bins, found.peers["peer"].labels
            print_row(
                *(name, f"`{mode}`"),
                *(f"{each:.1%}" for each in (bins.own_columns, bins.with_scores, bins.all_received)),
                *(auc.own_columns, auc.with_lookup_table, auc.all_received),
                f"{sum(each.bytes_searched for each in found.received.values()) / 1e9:.1f} GB, {trees} trees",
                sum(each.clues for each in found.received.values()),
                f"{time.process_time() - started:.0f} s",
            )
            met &= auc.all_received - auc.with_lookup_table <= MOST_AUC_ADDED
            if mode == "sealed":
                met &= bins.all_received - bins.with_scores <= MOST_BINS_ADDED
            else:
                met &= bins.all_received > LEAST_BINS_IN_BLIND
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["labels", "curve", "sealed"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--only", choices=DATA, help="one data set")
    parser.add_argument(
        "--real-trees",
        type=int,
        default=LONG_RUN.rounds,
        help="how many sealed trees real parties grow; the clear twin then gives what all of them open",
    )
    arguments = parser.parse_args()
    data, names = arguments.data, [arguments.only] if arguments.only else list(DATA)
    if arguments.table == "sealed":
        sys.exit(not sealed(data, names, arguments.real_trees))
    sys.exit(not {"labels": labels, "curve": curve}[arguments.table](data, names))


if __name__ == "__main__":
    main()
