"""The party without the bins. It receives their digest once, and afterwards only sends."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import call

import numpy as np

from secureboost.arrays import Int32s, UInt64s
from secureboost.crypto.channel import Channel
from secureboost.crypto.lattice import messages, ring, sampling
from secureboost.crypto.lattice.messages import Encode, Map
from secureboost.crypto.lattice.parameters import DEGREE, MESSAGE_LIMB_BITS
from secureboost.errors import InputError

# 256 MB.
CELLS_IN_MEMORY = 1 << 13


class Sender:
    def __init__(self, channel: Channel, rows: int, bin_counts: Int32s, run: Map = map) -> None:
        messages.check_size(rows, bin_counts)
        self._channel, self._rows, self._bin_counts, self._run = channel, rows, bin_counts, run
        seed = messages.agree_on_seed(channel, is_owner=False)
        self._public = np.empty(
            (messages.block_count(rows), 1, 64 // MESSAGE_LIMB_BITS, ring.HALF), np.complex128
        )
        for blocks in messages.spans(len(self._public), messages.POLYNOMIALS_PER_FRAME):
            words = sampling.public_blocks(seed, blocks)
            self._public[blocks.start : blocks.stop, 0] = ring.limb_spectra(words, MESSAGE_LIMB_BITS)
        cells = int(bin_counts.sum())
        frames = (
            messages.receive_words(channel, len(some), DEGREE, "digest")
            for some in messages.spans(cells, messages.CELLS_PER_FRAME)
        )
        self._digest = (_in_memory if cells <= CELLS_IN_MEMORY else _on_disk)(frames, cells)

    def sum(self, own: UInt64s, features: Int32s, encode: Encode) -> UInt64s:
        """This party's noisy share, (vectors, cells), of the sums of both parties' encoded vectors."""
        cells = messages.cells_of(self._bin_counts, features)
        shares = np.empty((len(own), len(cells)), np.uint64)

        def fill_in(group: slice, secrets: sampling.Int8s) -> None:
            shares[group] = -ring.inner_products(self._digest, cells, secrets).T

        def tasks() -> Iterator[Callable[[], bytes | None]]:
            for group in messages.slices(len(own), messages.VECTORS_PER_FRAME):
                secrets = sampling.signs(sampling.fresh_secrets(len(own[group])))
                spectra = ring.spectra(secrets)[:, None]
                for blocks in messages.frame_blocks(self._rows, len(secrets)):
                    yield partial(self._encrypt, own[group], encode, spectra, blocks)
                yield partial(fill_in, group, secrets)

        for frame in filter(None, self._run(call, tasks())):
            self._channel.send(frame)
        return shares

    def _encrypt(self, vectors: UInt64s, encode: Encode, secrets: ring.Spectra, blocks: range) -> bytes:
        """These blocks of A0 s + e0 and A s + e + x."""
        rows, columns = messages.rows_in(blocks, self._rows)
        frame = sampling.fresh_noise(len(vectors) * len(blocks)).astype(np.uint64).reshape(len(vectors), -1)
        frame[:, columns] += encode(vectors[:, rows])
        ring.add_products(frame, secrets, self._public[blocks.start : blocks.stop], MESSAGE_LIMB_BITS)
        return frame[:, : columns.stop].tobytes()


def _in_memory(frames: Iterable[UInt64s], cells: int) -> UInt64s:
    digest = np.empty((cells, DEGREE), np.uint64)
    for some, frame in zip(messages.slices(cells, messages.CELLS_PER_FRAME), frames, strict=True):
        digest[some] = frame
    return digest


def _on_disk(frames: Iterable[UInt64s], cells: int) -> UInt64s:
    """The file has no name, and goes with its mapping. To anyone without U, its bytes look random."""
    try:
        with tempfile.TemporaryFile() as file:
            # Written, not stored through the mapping, where a full disk would kill the process.
            file.writelines(frame.data for frame in frames)
            file.flush()
            return np.asarray(np.memmap(file, np.uint64, "r+", shape=(cells, DEGREE)))
    except OSError as error:
        raise InputError(
            f"The digest of the other party's bins needs {cells * DEGREE * 8 / 1e9:.1f} GB in "
            f"{tempfile.gettempdir()}, which could not be written. Set TMPDIR to a folder with room for it."
        ) from error
