"""Plain sums by bin of 64-bit words, four vectors to an instruction."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.compiled import compiled

_LANES = 4
_ROWS_IN_CACHE = 512


class Histograms:
    """`bins` is (features, rows). A row whose bin is `bin_counts[f]` or more joins no cell of f."""

    def __init__(self, bins: UInt16s, bin_counts: Int32s) -> None:
        self._bins, self._bin_counts = _fixed(bins), bin_counts
        # Every bin gets a total, wanted or not, which spares the kernel a branch.
        self._widths = np.maximum(bins.max(axis=1, initial=0).astype(np.int64) + 1, bin_counts)

    def sum(self, vectors: UInt64s, features: Int32s, first_row: int = 0) -> UInt64s:
        """(vectors, cells) modulo 2^64, for vectors that cover some rows from `first_row` on."""
        if not 0 <= first_row <= self._bins.shape[1] - vectors.shape[1]:
            raise ValueError("The vectors do not fit the table.")
        paired = np.concatenate([features, features[: len(features) % 2]]).astype(np.int64)
        starts = np.cumulative_sum(self._widths[paired], include_initial=True)
        totals = np.zeros((-(-len(vectors) // _LANES), starts[-1], _LANES), np.uint64)
        lanes = np.zeros((_ROWS_IN_CACHE, _LANES), np.uint64)
        _add_rows(totals, lanes, self._bins, paired, starts, _fixed(vectors), first_row)
        cells = runs(starts[: len(features)], self._bin_counts[features])
        return totals[:, cells].transpose(0, 2, 1).reshape(len(totals) * _LANES, len(cells))[: len(vectors)]


def runs(starts: Int64s, lengths: Int32s) -> Int64s:
    """The ranges with these starts and lengths, one after another."""
    offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def _fixed(array: Any) -> Any:
    """Contiguous and read-only, so that Numba compiles one version."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@intrinsic  # type: ignore[untyped-decorator]
def _add_lanes(typing_context: Any, target: Any, to: Any, source: Any, row: Any) -> Any:
    """`target[to] += source[row]`, for contiguous rows of four words."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.VectorType(ir.IntType(64), _LANES).as_pointer()
        there, here = (
            builder.gep(
                builder.bitcast(context.make_array(kind)(context, builder, array).data, pointer), [index]
            )
            for kind, array, index in zip(signature.args[::2], values[::2], values[1::2], strict=True)
        )
        builder.store(builder.add(builder.load(there, align=8), builder.load(here, align=8)), there, align=8)

    return types.void(target, types.int64, source, types.int64), generate


@compiled
def _add_rows(
    totals: UInt64s,
    lanes: UInt64s,
    bins: UInt16s,
    features: Int64s,
    starts: Int64s,
    vectors: UInt64s,
    first_row: int,
) -> None:
    """Two features share a pass, so that a run of rows in one bin does not stall the processor."""
    for first in range(0, vectors.shape[1], _ROWS_IN_CACHE):
        rows = min(_ROWS_IN_CACHE, vectors.shape[1] - first)
        for group in range(len(totals)):
            for lane in range(min(_LANES, len(vectors) - group * _LANES)):
                vector = vectors[group * _LANES + lane, first:]
                for row in range(rows):
                    lanes[row, lane] = vector[row]
            total = totals[group]
            for index in range(0, len(features), 2):
                one, other = (
                    bins[features[index], first_row + first :],
                    bins[features[index + 1], first_row + first :],
                )
                start, other_start = starts[index], starts[index + 1]
                for row in range(rows):
                    _add_lanes(total, start + one[row], lanes, row)
                    _add_lanes(total, other_start + other[row], lanes, row)
