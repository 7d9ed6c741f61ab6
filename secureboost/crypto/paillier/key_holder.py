"""The active party's side: encrypt rows, and decrypt the sums that come back."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from secureboost import limits
from secureboost.arrays import Int32s, Int64s, UInt64s
from secureboost.compute.threads import ThreadPool
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.engine import Cipher
from secureboost.crypto.paillier.layout import VALUE_BITS, Layout
from secureboost.crypto.paillier.packing import ReplyFormat, SumOutOfRangeError, by_cell, pack_rows
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import ProtocolError

_DECRYPTIONS_PER_TASK = 64


class KeyHolder:
    def __init__(
        self, cipher: Cipher, public_key: PublicKey, threads: int, on_close: Callable[[], None] = lambda: None
    ) -> None:
        self.public_key, self._threads, self._on_close = public_key, ThreadPool(threads), on_close
        self._cipher: Cipher | None = cipher

    def encrypt(self, layout: Layout, pairs: Int64s, slots: Int32s, planned: int = 1) -> Iterator[bytes]:
        """Batches of ciphertexts in row order, with pairs[r, j] in slot slots[r, j] of row r (-1: nowhere).

        `pairs` is (rows, m, 2) and `slots` is (rows, m); a row names no slot twice. `planned` counts the
        uploads to come that no earlier call counted, so that the cipher can size its tables once for the run.
        """
        _check_rows(layout, pairs, slots)
        pairs, slots = np.ascontiguousarray(pairs, np.int64), np.ascontiguousarray(slots, np.int32)
        return self.encrypt_packed(
            layout, partial(pack_rows, layout, self.public_key.n, pairs, slots), planned
        )

    def encrypt_packed(
        self, layout: Layout, pack: Callable[[range], UInt64s], planned: int = 1
    ) -> Iterator[bytes]:
        """As `encrypt`, where `pack` gives the plaintexts with those numbers."""
        cipher = self._cipher_for(layout)
        cipher.prepare(planned * layout.ciphertexts)
        size = self._threads.task_size(layout.ciphertexts, cipher.batch)
        per_frame = limits.FRAME_BYTES // layout.ciphertext_bytes

        def encrypt_batch(first: int) -> list[bytes]:
            span = range(first, min(first + size, layout.ciphertexts))
            batch = cipher.encrypt(pack(span))
            return [words.to_bytes(batch[i : i + per_frame]) for i in range(0, len(batch), per_frame)]

        batches = self._threads.map(encrypt_batch, range(0, layout.ciphertexts, size))
        return (frame for frames in batches for frame in frames)

    def decrypt(
        self,
        layout: Layout,
        cells: int,
        replies: Iterable[bytes],
        unpack: Callable[[UInt64s], Int64s] | None = None,
    ) -> Int64s:
        """The sums, of shape (cells, slots, 2). `unpack` stands in for `ReplyFormat`'s."""
        cipher, count = self._cipher_for(layout), layout.replies(cells)
        unpack = unpack or ReplyFormat(layout).unpack

        def decrypt_batch(ciphertexts: UInt64s) -> Int64s:
            return unpack(cipher.decrypt(ciphertexts))

        size = self._threads.task_size(count, _DECRYPTIONS_PER_TASK)
        batches = words.read_ciphertexts(replies, self.public_key, count, size)
        blocks = np.empty((count * layout.blocks_per_reply, layout.slots_per_block, 2), np.int64)
        try:
            for batch, sums in enumerate(self._threads.map(decrypt_batch, batches)):
                blocks[batch * size * layout.blocks_per_reply :][: len(sums)] = sums
        except SumOutOfRangeError:
            # Whether a crafted reply is accepted would tell the peer about its plaintext, so drop the key.
            self._cipher = None
            raise
        return by_cell(layout, cells, blocks)

    def close(self) -> None:
        self._cipher = None
        self._on_close()
        self._threads.close()

    def _cipher_for(self, layout: Layout) -> Cipher:
        cipher = self._cipher
        if cipher is None:
            raise ProtocolError("The run's key has been discarded.")
        if layout.key_bits != self.public_key.bits:
            raise ValueError("The layout is for a key of another size.")
        return cipher


def _check_rows(layout: Layout, pairs: Int64s, slots: Int32s) -> None:
    if slots.ndim != 2 or len(slots) != layout.rows or pairs.shape != (*slots.shape, 2):
        raise ValueError("The pairs and slots do not have the layout's shape.")
    if slots.min(initial=0) < -1 or slots.max(initial=0) >= layout.slots:
        raise ValueError("A slot is outside the layout.")
    if max(-int(pairs.min(initial=0)), int(pairs.max(initial=0))) > 1 << VALUE_BITS:
        raise ValueError(f"A value is larger than 2^{VALUE_BITS}.")
