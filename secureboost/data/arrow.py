"""Moving values between Arrow, NumPy and Python.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer
than reading most files. These go through buffers instead.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secureboost.arrays import Bools, Float64s, Int64s, UInt8s
from secureboost.data.cells import SPACES, cell_text

Array = Any  # pyarrow.Array, which has no type hints
TEXT = pa.large_string()
_TICKS_A_DAY = {"s": 86400.0, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def _bitmap(flags: Bools) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: Bools | None = None) -> Array:
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bitmap(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_bytes(items: Sequence[bytes]) -> Array:
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(items))]
    return pa.Array.from_buffers(pa.large_binary(), len(items), buffers)


def from_strings(items: Iterable[str]) -> Array:
    return from_bytes([item.encode(errors="backslashreplace") for item in items]).view(TEXT)


def from_values(values: Sequence[object]) -> Array:
    """Floats if every value is one or is empty, else text."""
    if all(
        isinstance(value, float) or value is None or (type(value) is str and not value) for value in values
    ):
        return from_numpy(np.array([value if isinstance(value, float) else np.nan for value in values]))
    return from_strings(map(cell_text, values))


def to_numpy(array: Array, dtype: Any) -> NDArray[Any]:
    """A view of a fixed-width array. What it shows for a null is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def to_bools(array: Array) -> Bools:
    return to_numpy(array.cast(pa.uint8()), np.bool_)


def text_buffers(array: Array) -> tuple[Int64s, UInt8s]:
    """Offsets, from zero, and bytes of a large string or large binary array."""
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, array.offset + len(array) + 1)[array.offset :]
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def take(array: Array, rows: Int64s) -> Array:
    return array.take(from_numpy(rows))


def distinct(array: Array) -> tuple[list[str], NDArray[np.int32]]:
    """The different texts, in order of first appearance, and each row's index among them."""
    encoded = array.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices, np.int32)


def contains(array: Array, character: str) -> bool:
    return character.encode() in text_buffers(array)[1].tobytes()


def is_visible_ascii(array: Array) -> bool:
    """A quick proof that there is nothing to trim or normalise."""
    return bool(text_buffers(array)[1].view(np.int8).min(initial=127) > 32)


def trimmed(array: Array) -> Array:
    return array if is_visible_ascii(array) else pc.utf8_trim(array, SPACES)


def decoded(array: Array) -> Array:
    if not pa.types.is_dictionary(array.type):
        return array
    names = array.dictionary
    return (names.cast(TEXT) if pa.types.is_string_view(names.type) else names).take(array.indices)


def as_text(array: Array) -> Array:
    """Any array as text with no nulls; equal values give equal text whatever their types."""
    array = decoded(array)
    kind = array.type
    if kind in (pa.string(), TEXT, pa.string_view(), pa.bool_(), pa.null()) or pa.types.is_integer(kind):
        text = array.cast(TEXT)
        return pc.coalesce(text, from_strings([""])[0]) if text.null_count else text
    if pa.types.is_floating(kind):
        return _float_text(array)
    if pa.types.is_decimal(kind) and not contains(text := as_text(array.cast(TEXT)), "E"):
        return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_timestamp(kind):
        array = array.cast(pa.timestamp("us", kind.tz), safe=False)
    return from_strings(map(cell_text, array.to_pylist()))


def _float_text(array: Array) -> Array:
    values = floats(array)
    whole = (values == np.trunc(values)) & (np.abs(values) < 1e16)
    text = from_numpy(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
    # By way of its own shortest digits, a float32 0.1 is written as a float64 one is.
    shortest = floats(array.cast(TEXT)) if array.type == pa.float32() else values
    others = from_strings(map(cell_text, shortest[~whole].tolist()))
    return pc.replace_with_mask(text, from_numpy(~whole), others)


def floats(array: Array) -> Float64s:
    values = to_numpy(array.cast(pa.float64(), safe=False), np.float64)
    return np.where(to_bools(array.is_null()), np.nan, values) if array.null_count else values


def as_numbers(array: Array) -> Float64s | None:
    """The values of an array whose type makes them numbers or dates; None for any other."""
    kind = array.type
    if pa.types.is_date(kind):
        return as_numbers(array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return floats(array.view(pa.int64())) / _TICKS_A_DAY[kind.unit]
    if pa.types.is_decimal(kind):
        # Arrow's direct cast does not round as reading the digits does.
        return floats(array.cast(TEXT))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()):
        return floats(array)
    return None
