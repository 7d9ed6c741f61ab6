"""The active party's two attacks on decrypted sums, and their score against the true bins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secureboost.arrays import Float32s, Float64s, Int64s, UInt16s
from secureboost.audit.recording import ColumnSums
from secureboost.boosting.interfaces import Level

# Least squares and forests are slow, so they are tried on this many columns. The others would fare alike.
MAX_COLUMNS = 32

# Equations times rows: the coefficients are held as one dense matrix.
MAX_COEFFICIENTS = 1 << 26
# The solver takes fewer steps on a table of many rows, where each step costs more and fewer are needed.
_WORK, _FEWEST_STEPS, _MOST_STEPS = 400_000_000, 50, 1000
_SETTLED = 1e-3
_DEPENDENT = 1e-12

# In a larger node, a bin seldom holds only two rows.
_MOST_ROWS_FOR_PAIRS = 512
# Folds g and h into one number, modulo 2^64, that still adds up.
_FOLD = np.array([0x2545F4914F6CDD1D, 1])


@dataclass(frozen=True)
class ColumnRecovery:
    """Fractions of the training rows whose bin is guessed right, and counts of those that are read.

    `fullest_bin` needs no attack: it guesses that bin for every row. `least_squares` is None if not tried.
    """

    column: str
    fullest_bin: float
    least_squares: float | None
    matched_rows: int
    mismatched_rows: int


@dataclass(frozen=True)
class BinRecovery:
    """`matched_rows` had the bin of at least one column read exactly."""

    rows: int
    equations_a_row: float
    matched_rows: int
    columns: list[ColumnRecovery]


class SumGuesses(NamedTuple):
    """(columns, rows): the bins read in small nodes, and those that least squares gives. Others are -1."""

    read: Int64s
    solved: Int64s
    equations: int


def attack_sums(columns: Sequence[Sequence[ColumnSums]], aligned: int, rows: Int64s) -> SumGuesses:
    """Of the `aligned` rows, `rows` were trained on."""
    read, solved = np.full((2, len(columns), aligned), -1)
    equations = 0
    for group in _summed_together(columns):
        levels = [each.level for each in columns[group[0]]]
        sums = [
            np.concatenate([columns[column][at].sums for column in group], axis=2)
            for at in range(len(levels))
        ]
        read[group] = match_rows(levels, sums, [columns[column][0].sums.shape[2] for column in group])
        count = count_equations(levels)
        equations = max(equations, count)
        if count * max(count, len(rows)) <= MAX_COEFFICIENTS and group[0] < MAX_COLUMNS:
            system = Equations(levels, rows)
            for column in (column for column in group if column < MAX_COLUMNS):
                solved[column, rows] = system.solve(columns[column])
    return SumGuesses(read, solved, equations)


def score_sums(guesses: SumGuesses, names: Sequence[str], truth: UInt16s, rows: Int64s) -> BinRecovery:
    """`truth` is (columns, aligned rows)."""
    truth, read, solved = truth[:, rows], guesses.read[:, rows], guesses.solved[:, rows]
    right, wrong = read == truth, (read != truth) & (read >= 0)
    outcomes = [
        ColumnRecovery(
            name,
            float(np.bincount(truth[column]).max() / len(rows)),
            float(np.mean(solved[column] == truth[column])) if solved[column, 0] >= 0 else None,
            int(right[column].sum()),
            int(wrong[column].sum()),
        )
        for column, name in enumerate(names)
    ]
    return BinRecovery(len(rows), guesses.equations / len(rows), int(right.any(axis=0).sum()), outcomes)


def _summed_together(columns: Sequence[Sequence[ColumnSums]]) -> list[list[int]]:
    """Group the columns that were drawn for the same rounds, since their equations have the same terms."""
    groups = defaultdict(list)
    for position, column in enumerate(columns):
        if column:
            groups[tuple(id(each.level) for each in column)].append(position)
    return list(groups.values())


def count_equations(levels: Sequence[Level]) -> int:
    return sum(2 * level.slots.shape[1] * level.slot_count for level in levels)


class Equations:
    """The coefficients of these levels' sums over `rows`, made orthonormal so that few steps are needed."""

    def __init__(self, levels: Sequence[Level], rows: Int64s) -> None:
        matrix = np.concatenate([_coefficients(level, rows) for level in levels])
        lengths = np.maximum(np.linalg.norm(matrix, axis=1), 1)
        matrix /= lengths[:, None]
        values, vectors = np.linalg.eigh(matrix @ matrix.T)
        independent = values > _DEPENDENT * values[-1]
        mixer = (vectors[:, independent] / np.sqrt(values[independent])).T
        self._basis: Float32s = (mixer @ matrix).astype(np.float32)
        self._mixer = mixer / lengths

    def solve(self, column: Sequence[ColumnSums]) -> Int64s:
        """The likeliest bin of each row."""
        sums = np.hstack([each.sums.transpose(2, 0, 1, 3).reshape(each.sums.shape[2], -1) for each in column])
        hessians = sums[:, 1::2].sum(axis=1, dtype=np.float64)
        used = np.flatnonzero(sums.any(axis=1))
        targets = (sums[used] @ self._mixer.T).astype(np.float32)
        fractions = (hessians[used] / hessians.sum()).astype(np.float32)
        solution = ahead = np.repeat(fractions[:, None], self._basis.shape[1], axis=1)
        for step in range(np.clip(_WORK // self._basis.size, _FEWEST_STEPS, _MOST_STEPS)):
            exact = ahead - (ahead @ self._basis.T - targets) @ self._basis
            exact += (1 - exact.sum(axis=0)) / len(used)
            previous, solution = solution, np.maximum(exact, 0)
            if exact.min() > -_SETTLED:
                break
            ahead = solution + step / (step + 3) * (solution - previous)
        return np.asarray(used[solution.argmax(axis=0)])


def _coefficients(level: Level, rows: Int64s) -> Float64s:
    """Return (equations, rows), by output, then slot, then g and h."""
    members = level.slots[rows].T[:, None, None] == np.arange(level.slot_count)[:, None, None]
    gradients = level.gradients[rows].transpose(1, 2, 0)[:, None].astype(np.float64)
    return np.asarray(members * gradients).reshape(-1, len(rows))


def match_rows(levels: Sequence[Level], sums: Sequence[Int64s], bins: Sequence[int]) -> Int64s:
    """Return (columns, rows): the bins that could be read, and -1 elsewhere.

    Each level's `sums` are (outputs, slots, cells, 2), with the columns' `bins` end to end.
    """
    column_of = np.repeat(np.arange(len(bins)), bins)
    bin_of = np.concatenate([np.arange(count) for count in bins])
    read = np.full((len(bins), len(levels[0].slots)), -1)
    for output in range(levels[0].slots.shape[1]):
        for rows, values, totals in _nodes(levels, sums, output):
            members, cells = _sole_matches(values, totals)
            read[column_of[cells], rows[members]] = bin_of[cells]
    return read


def _nodes(
    levels: Sequence[Level], sums: Sequence[Int64s], output: int
) -> Iterator[tuple[Int64s, Int64s, Int64s]]:
    """Each node's rows, their values and its cells' totals. A sibling is its parent less the summed child."""
    for level, level_sums in zip(levels, sums, strict=True):
        if level.depth == 0:
            values = level.gradients[:, output] @ _FOLD
            node_of = np.zeros(len(values), np.int64)
            nodes = [(np.flatnonzero(values), level_sums[output, 0] @ _FOLD)]
            changed = [0]
        else:
            changed, slots = [], np.where(values != 0, level.slots[:, output], -1)
            for slot in np.unique(slots[slots >= 0]):
                rows, totals = np.flatnonzero(slots == slot), level_sums[output, slot] @ _FOLD
                parent = node_of[rows[0]]
                node_of[rows] = len(nodes)
                changed += [parent, len(nodes)]
                parent_rows, parent_totals = nodes[parent]
                nodes[parent] = parent_rows[slots[parent_rows] != slot], parent_totals - totals
                nodes.append((rows, totals))
        yield from ((nodes[node][0], values[nodes[node][0]], nodes[node][1]) for node in changed)


def _sole_matches(values: Int64s, totals: Int64s) -> tuple[Int64s, Int64s]:
    """Find totals that only one value or pair adds up to. Return those values' positions and their cells."""
    count = len(values)
    firsts, seconds = np.triu_indices(count if count <= _MOST_ROWS_FOR_PAIRS else 0, 1)
    candidates = np.append(values, values[firsts] + values[seconds])
    order = np.argsort(candidates)
    starts, stops = (np.searchsorted(candidates[order], totals, side) for side in ("left", "right"))
    cells = np.flatnonzero((stops - starts == 1) & (totals != 0))
    found = order[starts[cells]]
    members = [np.append(np.arange(count), ends)[found] for ends in (firsts, seconds)]
    return np.concatenate(members), np.tile(cells, 2)
