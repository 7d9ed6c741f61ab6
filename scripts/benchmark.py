"""Measure SecureBoost, beside SecretFlow where it has the same job, and refresh docs/performance.md.

Each result is saved as it is taken and replaces the earlier one of its case. `page` measures nothing: it
draws the tables and the plot from the saved results. Linux only; `link` needs root.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import counts, everyday, growth, link, page, rivals, sealed
from benchmarks.bench import Bench
from benchmarks.results import Results

ROOT = Path(__file__).resolve().parent.parent
SECTIONS = {
    "sealed": sealed.sealed,
    "published": sealed.published,
    "training": rivals.training,
    "portable": rivals.portable,
    "prediction": rivals.prediction,
    "alignment": rivals.alignment,
    "counts": counts.counts,
    "link": link.link,
    "scaling": growth.scaling,
    "memory": growth.memory,
    "everyday": everyday.everyday,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=[*SECTIONS, "page"])
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the cases whose names match")
    parser.add_argument("--tiny", action="store_true", help="shrink every case, to try the script")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="for the results, page and plot")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="has credit[12].csv")
    parser.add_argument("--secretflow", type=Path, help="the Python that install_secretflow.sh made")
    arguments = parser.parse_args()
    if arguments.tiny and arguments.docs == ROOT / "docs":
        parser.error("--tiny needs a --docs of its own")
    results = Results(arguments.docs / "performance.jsonl")
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        bench = Bench(
            results, Path(scratch), arguments.data, arguments.secretflow, arguments.only, arguments.tiny
        )
        for section in arguments.sections:
            if section == "page":
                page.refresh(results, arguments.docs)
            else:
                SECTIONS[section](bench)


if __name__ == "__main__":
    main()
