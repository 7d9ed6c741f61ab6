"""Take the figures of docs/policy.md on what a sealed model's scores tell, as a Markdown table.

    python scripts/output_attacks.py ../shared/data [TERM=NUMBER ...]

The terms change those of a default grant.
"""

import sys
from pathlib import Path

import pandas as pd
from privacy import DATA

from secureboost.audit.outputs import attack_outputs

ROWS = 10_000


def main(data: Path, terms: dict[str, int]) -> None:
    print("| Data | Attack | One ordinary model | Bounded | Bounded, and widened | Unbounded |")
    print("| --- " * 6 + "|")
    for name, (file, label, own) in DATA.items():
        frame = pd.read_csv(data / file).iloc[:, 1:].sample(ROWS, random_state=0)
        labels, values = frame.pop(label).to_numpy(), frame.to_numpy(float)
        found = attack_outputs(values[:, :own], values[:, own:], labels, **terms)
        for attack, *fractions in found.attacks:
            cells = (f"{fraction:.1%}" for fraction in (found.ordinary, *fractions))
            print("|", " | ".join((name, attack, *cells)), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), {term: int(value) for term, value in (each.split("=") for each in sys.argv[2:])})
