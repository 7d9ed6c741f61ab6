"""The GPU: its size, its memory and launches on it.

Everything goes through the default stream, so the device does its work in order, whichever thread asks.
"""

import warnings
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from secureboost.arrays import UInt64s
from secureboost.errors import InputError

# An array in the device's memory. It has a length and can be sliced, but not read.
DeviceArray = Any

_THREADS_PER_BLOCK = 128
# Two warps for each scheduler keep it multiplying. More would push the numbers out of the cache.
_THREADS_PER_PROCESSOR = 256
# A batch leaves room for those queued behind it, for tables and sums, and for other runs.
_BATCHES_IN_MEMORY = 32

# The last rounds of a sum are small on purpose.
warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")


def check_device() -> None:
    if not cuda.is_available():
        raise InputError(
            "--engine cuda found no GPU that it can use. It needs an NVIDIA device, its driver and "
            "`pip install '.[cuda]'` in SecureBoost's clone. Without a device, use --engine native."
        )


def threads_at_once() -> int:
    return int(cuda.get_current_device().MULTIPROCESSOR_COUNT) * _THREADS_PER_PROCESSOR


def free_bytes() -> int:
    return int(cuda.current_context().get_memory_info().free)


def items_that_fit(item_bytes: int) -> int:
    """The most that one batch may hold."""
    return max(1, free_bytes() // _BATCHES_IN_MEMORY // item_bytes)


def empty(*shape: int) -> DeviceArray:
    try:
        return cuda.device_array(shape, np.uint32)
    except cuda.cudadrv.driver.CudaAPIError as error:
        raise InputError(
            f"The GPU could not give more memory ({error}). Stop its other work, spread the rows over "
            "several cards with --scheduler, or use --engine native."
        ) from error


def send(array: NDArray[Any]) -> DeviceArray:
    return cuda.to_device(np.ascontiguousarray(array))


def send_words(integers: UInt64s) -> DeviceArray:
    return send(np.ascontiguousarray(integers).view(np.uint32))


def launch(kernel: Any, threads: int, *arguments: Any) -> None:
    if threads:
        kernel[-(-threads // _THREADS_PER_BLOCK), _THREADS_PER_BLOCK](*arguments)
