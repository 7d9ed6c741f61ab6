"""An active party's table made up to fit a passive party's, so that it can audit its own file alone."""

from pathlib import Path

import numpy as np

from secureboost.audit.label_guessing import own_columns
from secureboost.data import Table, write_table
from secureboost.protocol.binned_rows import fit_rows

LABEL = "made-up label"
_OWN_COLUMNS = 5
_EVENT_FRACTION = 0.2
_BINS = 32


def write_made_up(path: Path, passive: Table, seed: int) -> None:
    """The passive party's columns, the made-up ones and noise contribute equally to the label."""
    random, rows = np.random.default_rng(seed), np.arange(passive.rows)
    inputs = own_columns(*fit_rows(passive, rows, passive.columns, _BINS))
    theirs = sum((random.normal() * values for values in inputs), np.zeros(len(rows)))
    ours = random.normal(size=(_OWN_COLUMNS, len(rows)))
    risk = theirs / (theirs.std() or 1) + ours.sum(axis=0) / _OWN_COLUMNS**0.5 + random.normal(size=len(rows))
    columns = {f"made-up column {number}": values for number, values in enumerate(ours, 1)}
    labels = (risk > np.quantile(risk, 1 - _EVENT_FRACTION)).astype(np.int64)
    write_table(path, {**passive.written_ids(), **columns, LABEL: labels})
