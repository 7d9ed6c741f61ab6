"""A made-up credit example: three companies that each see a part of what makes a customer default."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.data import write_table
from secureboost.errors import InputError
from secureboost.storage import write_bytes

ID, LABEL = "customer", "default"
_CUSTOMERS = 8_000
_COVERAGE = 0.9
_TEST_FRACTION = 0.25
_TABLES = ("bank", "telco", "shop", "bank_test")
_NOTE = "MADE-UP.txt"
_NOTE_TEXT = "`secureboost demo` made these customers up, and may write them again."

Columns = dict[str, NDArray[Any]]


@contextmanager
def demo_outputs(folder: Path, others: Sequence[Path] = ()) -> Iterator[dict[str, Path]]:
    """The paths of the tables in `folder`. These and `others` must be absent, or as the demo left them.

    A note beside the tables lists what was written, by checksum.
    """
    note, tables = folder / _NOTE, {name: folder / f"{name}.csv" for name in _TABLES}
    files = [*tables.values(), *others]
    listed = _listed(note)
    for file in files:
        if file.exists() and _entry(file) not in listed:
            raise _not_ours(file)
    try:
        yield tables
    finally:
        if written := {_entry(file) for file in files if file.exists()}:
            names = tuple(f" {file.name}" for file in files)
            kept = {entry for entry in listed if not entry.endswith(names)}
            write_bytes(note, "\n".join([_NOTE_TEXT, *sorted(kept | written), ""]).encode())


def _listed(note: Path) -> list[str]:
    lines = note.read_text(errors="replace").splitlines() if note.exists() else [_NOTE_TEXT]
    if lines[:1] != [_NOTE_TEXT] or not all(re.fullmatch(r"[0-9a-f]{64}  \S+", line) for line in lines[1:]):
        raise _not_ours(note)
    return lines[1:]


def _entry(file: Path) -> str:
    with file.open("rb") as content:
        return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}"


def _not_ours(file: Path) -> InputError:
    return InputError(
        f"{file} is not as the demo left it, and the demo would write over it. "
        "Remove it, or choose another --out."
    )


def write_demo_files(folder: Path) -> dict[str, Path]:
    """Write bank, bank_test, telco and shop. Each company knows most of the customers, in its own order."""
    random = np.random.default_rng(0)
    tables = _tables(random)
    ids = np.char.add("C", np.char.zfill(np.arange(_CUSTOMERS).astype(str), 6))
    rows = {name: random.permutation(_CUSTOMERS)[: int(_COVERAGE * _CUSTOMERS)] for name in tables}
    rows["bank_test"], rows["bank"] = np.split(rows["bank"], [int(_TEST_FRACTION * len(rows["bank"]))])
    tables["bank_test"] = tables["bank"]
    folder.mkdir(parents=True, exist_ok=True)
    with demo_outputs(folder) as files:
        for name, file in files.items():
            write_table(file, {key: values[rows[name]] for key, values in {ID: ids, **tables[name]}.items()})
    return files


def _tables(random: np.random.Generator) -> dict[str, Columns]:
    def noise(scale: float = 1.0) -> NDArray[np.float64]:
        return random.normal(0, scale, _CUSTOMERS)

    means, care, strain = noise(), noise(), noise()
    age = random.integers(19, 75, _CUSTOMERS)
    margin = (
        -2.2
        - 0.7 * means
        - 0.9 * care
        + 0.8 * strain
        + 0.5 * (age < 27)
        + 0.6 * ((strain > 0.5) & (means < 0))
    )
    bank = {
        "age": age,
        "income": np.where(
            random.random(_CUSTOMERS) < 0.1, np.nan, np.exp(10.5 + 0.4 * means + noise(0.15)).round(-2)
        ),
        "card_use": (1 / (1 + np.exp(-0.5 * strain + noise()))).round(2),
        "years_as_customer": random.binomial(age - 18, 0.3),
        LABEL: (random.logistic(size=_CUSTOMERS) < margin).astype(np.int64),
    }
    telco = {
        "late_bills": random.poisson(np.exp(0.4 - 0.9 * care)),
        "months_on_contract": np.exp(3 + 0.4 * care + noise(0.4)).round(),
        "plan": np.array(["prepaid", "basic", "family", "premium"])[
            np.digitize(means + care + noise(), [-1, 0.3, 1.5])
        ],
        "data_gb": np.exp(2 + noise(0.7)).round(1),
    }
    shop = {
        "instalment_plans": random.poisson(np.exp(0.3 + 0.8 * strain)),
        "basket": np.exp(3.8 + 0.3 * means - 0.2 * strain + noise(0.3)).round(2),
        "returns": random.poisson(1.0, _CUSTOMERS),
    }
    return {"bank": bank, "telco": telco, "shop": shop}
