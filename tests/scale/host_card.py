"""A stand-in for `numba.cuda` that compiles the same kernels for the CPU, at full key sizes.

It is stricter than a GPU: indexes are checked, fresh memory holds rubbish, threads run in a shuffled order,
and the host cannot read the device's arrays or hand its own to a kernel.
"""

import ctypes
import random
import threading
from types import ModuleType, SimpleNamespace

import numba
import numpy as np

_RUBBISH = 0xDEADBEEF
_running = threading.local()


class DeviceArray:
    def __init__(self, array):
        self._array = array

    def __len__(self):
        return len(self._array)

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return DeviceArray(self._array[rows])

    def __array__(self, *_, **__):
        raise TypeError("The host read an array that is on the device.")

    def copy_to_host(self):
        return self._array.copy()

    def copy_to_device(self, source):
        assert source._array.shape == self._array.shape
        self._array[:] = source._array


class Kernel:
    def __init__(self, compiled):
        self._compiled = compiled

    def __getitem__(self, grid):
        def launch(*arguments):
            assert all(isinstance(each, DeviceArray | int) for each in arguments)
            arguments = [getattr(each, "_array", each) for each in arguments]
            count = grid[0] * grid[1]
            assert count > 0
            for _running.thread in random.Random(count).sample(range(count), count):
                self._compiled(*arguments)

        return launch


def jit(function=None, device=False):
    compile_ = numba.njit(boundscheck=True, no_cfunc_wrapper=True, no_cpython_wrapper=device)
    return compile_ if device else Kernel(compile_(function))


@numba.njit
def _local_array(shape, dtype):
    return np.full(shape, _RUBBISH, dtype)


def make():
    cuda = ModuleType("cuda")
    cuda.jit, cuda.local = jit, ModuleType("local")
    cuda.local.array = _local_array
    cuda.grid = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda _: _running.thread)
    cuda.is_available = lambda: True
    cuda.to_device = lambda array: DeviceArray(array.copy())
    cuda.device_array = lambda shape, dtype: DeviceArray(np.full(shape, _RUBBISH, dtype))
    cuda.get_current_device = lambda: SimpleNamespace(MULTIPROCESSOR_COUNT=1)
    cuda.current_context = lambda: SimpleNamespace(get_memory_info=lambda: SimpleNamespace(free=1 << 30))
    return cuda
