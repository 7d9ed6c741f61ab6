"""AES from OpenSSL and BLAKE2b from libsodium, over whole arrays."""

import os
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from llvmlite import ir
from nacl import bindings
from nacl._sodium import ffi, lib  # type: ignore[import-not-found,unused-ignore]
from numba import types
from numba.extending import intrinsic

from secureboost.arrays import Int64s, UInt8s, UInt64s
from secureboost.compiled import compiled

BLOCK_BYTES = 16

# The address changes from process to process. As an argument, it stays out of Numba's cache.
_BLAKE2B = int(ffi.cast("uintptr_t", ffi.addressof(lib, "crypto_generichash_blake2b_salt_personal")))


def block_cipher(key: bytes) -> CipherContext:
    """AES-128 on each 16 bytes alone."""
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor()


class Permutation:
    """AES-128 under one key, applied to each 16 bytes of an array. One thread at a time."""

    def __init__(self, key: bytes) -> None:
        self._cipher = block_cipher(key)

    def __call__(self, blocks: UInt64s) -> UInt64s:
        # The library wants room for one block more than it writes.
        result = np.empty(blocks.size + 2, np.uint64)
        self._cipher.update_into(blocks.ravel().view(np.uint8).data, result.view(np.uint8).data)
        return result[:-2].reshape(blocks.shape)


def key_stream(seed: bytes, first_counter: bytes) -> CipherContext:
    """AES-128 in counter mode: encrypting zeros gives the seed's next pseudorandom bytes."""
    return Cipher(algorithms.AES(seed), modes.CTR(first_counter)).encryptor()


def random_bytes(size: int) -> UInt8s:
    """Secret random bytes, stretched from a fresh seed of the operating system's."""
    stream = key_stream(os.urandom(BLOCK_BYTES), os.urandom(BLOCK_BYTES)).update(bytes(size))
    return np.frombuffer(stream, np.uint8).copy()


def hash_slices(offsets: Int64s, data: UInt8s, size: int, domain: bytes) -> UInt8s:
    """BLAKE2b of each `data[offsets[i]:offsets[i + 1]]`, personalised by `domain`, as (slices, size)."""
    offsets, data = (
        np.ascontiguousarray(offsets, np.int64).view(),
        np.ascontiguousarray(data, np.uint8).view(),
    )
    if offsets[0] < 0 or offsets[-1] > data.size or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("Offsets must ascend and lie within the data.")
    # Numba would compile once for writable arrays and again for read-only ones.
    offsets.flags.writeable = data.flags.writeable = False
    personal = np.frombuffer(domain.ljust(bindings.crypto_generichash_PERSONALBYTES, b"\0"), np.uint8)
    digests = np.empty((len(offsets) - 1, size), np.uint8)
    _hash_slices(_BLAKE2B, offsets, data, personal, digests)
    return digests


def hash_rows(rows: UInt8s, size: int, domain: bytes) -> UInt8s:
    """BLAKE2b along the last axis, which becomes `size` bytes long."""
    offsets = np.arange(0, rows.size + 1, rows.shape[-1], dtype=np.int64)
    return hash_slices(offsets, rows.ravel(), size, domain).reshape(*rows.shape[:-1], size)


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of 64-bit pointers and sizes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return types.int32(address, arguments), generate


@compiled
def _hash_slices(blake2b: int, offsets: Int64s, data: UInt8s, personal: UInt8s, digests: UInt8s) -> None:
    size = digests.shape[1]
    source, target = np.int64(data.ctypes.data), np.int64(digests.ctypes.data)
    domain = np.int64(personal.ctypes.data)
    for i in range(len(digests)):
        length = offsets[i + 1] - offsets[i]
        # The zeros stand for no key and no salt.
        _call(blake2b, (target + i * size, size, source + offsets[i], length, 0, 0, 0, domain))
