"""A made-up credit example: three companies that each see a part of what makes a customer default."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.data import write_table

ID, LABEL = "customer", "default"
_CUSTOMERS = 8_000
_COVERAGE = 0.9
_TEST_FRACTION = 0.25
_NOTE = "MADE-UP.txt"

Columns = dict[str, NDArray[Any]]


def holds_demo_files(folder: Path) -> bool:
    return (folder / _NOTE).exists()


def write_demo_files(folder: Path) -> dict[str, Path]:
    """Write bank, bank_test, telco and shop. Each company knows most of the customers, in its own order."""
    random = np.random.default_rng(0)
    tables = _tables(random)
    ids = np.char.add("C", np.char.zfill(np.arange(_CUSTOMERS).astype(str), 6))
    rows = {name: random.permutation(_CUSTOMERS)[: int(_COVERAGE * _CUSTOMERS)] for name in tables}
    rows["bank_test"], rows["bank"] = np.split(rows["bank"], [int(_TEST_FRACTION * len(rows["bank"]))])
    tables["bank_test"] = tables["bank"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NOTE).write_text("`secureboost demo` made these customers up, and may write them again.\n")
    files = {name: folder / f"{name}.csv" for name in tables}
    for name, columns in tables.items():
        write_table(files[name], {key: values[rows[name]] for key, values in {ID: ids, **columns}.items()})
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
