"""The tables that are trained on, as CSV files whose rows are aligned already, as SecretFlow needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

LABEL = "y"
_ROWS_A_WRITE = 1 << 17


@dataclass(frozen=True)
class Shape:
    """`file` names a public data set. Without it the features are normal, and a few decide the label."""

    name: str
    rows: int
    active: int
    passive: int
    depth: int = 3
    file: str | None = None
    classes: int = 2
    categories: int = 0
    bins: int = 32

    def shrunk(self) -> "Shape":
        return replace(self, rows=max(200, self.rows // 200), passive=min(self.passive, 20))


CREDIT_2 = Shape("Credit 2", 20_000, 11, 12, file="credit2.csv")
CREDIT_1 = Shape("Credit 1", 100_000, 5, 5, file="credit1.csv")
WIDE = Shape("Wide", 10_000, 10, 200, depth=5)
UNTUNED = Shape("Untuned", 30_000, 8, 30, depth=4)
SHAPES = (CREDIT_2, CREDIT_1, WIDE, UNTUNED)
_LABELS = {"credit1.csv": "SeriousDlqin2yrs", "credit2.csv": "default.payment.next.month"}


def write_shape(shape: Shape, data: Path, folder: Path, peers: int = 1) -> list[Path]:
    """The active party's file, then the passive features dealt out among `peers` files."""
    files = [folder / f"party{party}.csv" for party in range(1 + peers)]
    for number, frame in enumerate(_public(shape, data) if shape.file else _synthetic(shape)):
        names = [name for name in frame if name not in ("id", LABEL)]
        theirs = names[shape.active : shape.active + shape.passive]
        columns = [[LABEL, *names[: shape.active]], *(theirs[peer::peers] for peer in range(peers))]
        for file, own in zip(files, columns, strict=True):
            _append(file, pa.Table.from_pandas(frame[["id", *own]], preserve_index=False), first=not number)
    return files


def write_ids(file: Path, first: int, count: int) -> Path:
    for start in range(first, first + count, _ROWS_A_WRITE):
        numbers = pa.array(np.arange(start, min(start + _ROWS_A_WRITE, first + count))).cast(pa.string())
        digits = compute.utf8_lpad(numbers, 12, "0")
        ids = compute.binary_join_element_wise("user", digits, "-")
        _append(file, pa.table({"id": ids, "x": np.zeros(len(ids), np.int8)}), first=start == first)
    return file


def _append(file: Path, table: pa.Table, *, first: bool) -> None:
    with file.open("wb" if first else "ab") as stream:
        if first:
            stream.write(f"{','.join(table.column_names)}\n".encode())
        csv.write_csv(table, stream, csv.WriteOptions(include_header=False, quoting_style="none"))


def _public(shape: Shape, data: Path) -> Iterator[pd.DataFrame]:
    # Every third row is left out. SecretFlow takes no missing values.
    frame = pd.read_csv(data / str(shape.file)).fillna(-1)
    frame = frame.rename(columns={frame.columns[0]: "id", _LABELS[str(shape.file)]: LABEL})
    yield frame[frame.index % 3 > 0].head(shape.rows)


def _synthetic(shape: Shape) -> Iterator[pd.DataFrame]:
    rng, width = np.random.default_rng(0), shape.active + shape.passive
    weights = rng.normal(size=width) * (np.arange(width) % 3 == 0)
    for first in range(0, shape.rows, _ROWS_A_WRITE):
        values = rng.normal(size=(min(_ROWS_A_WRITE, shape.rows - first), width)).round(4)
        score = values @ weights / np.linalg.norm(weights) + rng.normal(0, 0.5, len(values))
        frame = pd.DataFrame(values).add_prefix("x")
        for name in frame.columns[width - shape.categories :]:
            frame[name] = "c" + (frame[name] * 4).astype(int).astype(str)
        labels = np.digitize(score, np.linspace(-2, 2, shape.classes + 1)[1:-1])
        yield frame.assign(id=first + np.arange(len(frame)), **{LABEL: labels})
