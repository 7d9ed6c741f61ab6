"""The party that has the bins. It sends their digest once, and afterwards only receives."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import call

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.crypto.channel import Channel
from secureboost.crypto.lattice import messages, ring, sampling
from secureboost.crypto.lattice.histogram import Histograms
from secureboost.crypto.lattice.messages import Encode, Map
from secureboost.crypto.lattice.parameters import DEGREE, DIGEST_BLOCKS, DIGEST_LIMB_BITS

_SECRETS_IN_CACHE = 64


class Owner:
    def __init__(self, channel: Channel, bins: UInt16s, bin_counts: Int32s, run: Map = map) -> None:
        """`bins` is (features, rows)."""
        self._channel, self._bins, self._bin_counts, self._run = channel, bins, bin_counts, run
        self._rows = bins.shape[1]
        messages.check_size(self._rows, bin_counts)
        seed = messages.agree_on_seed(channel, is_owner=True)
        self._histograms = Histograms(bins, bin_counts)
        self._secrets = sampling.fresh_secrets(int(bin_counts.sum()))
        frames = messages.spans(len(self._secrets), messages.CELLS_PER_FRAME)
        for frame in run(partial(self._digest, seed), frames):
            channel.send(frame)

    def sum(self, own: UInt64s, features: Int32s, encode: Encode) -> UInt64s:
        """This party's noisy share, (vectors, cells), of the sums of both parties' encoded vectors."""
        cells = messages.cells_of(self._bin_counts, features)
        shares = np.zeros((len(own), len(cells)), np.uint64)

        def add_rows(group: slice, rows: slice, b: UInt64s) -> tuple[slice, UInt64s]:
            return group, self._histograms.sum(b + encode(own[group, rows]), features, rows.start)

        def add_blinding(group: slice, b0: UInt64s) -> tuple[slice, UInt64s]:
            return group, self._blinding(b0, cells)

        def tasks() -> Iterator[Callable[[], tuple[slice, UInt64s]]]:
            for group in messages.slices(len(own), messages.VECTORS_PER_FRAME):
                vectors = len(own[group])
                for blocks in messages.frame_blocks(self._rows, vectors):
                    rows, columns = messages.rows_in(blocks, self._rows)
                    frame = messages.receive_words(self._channel, vectors, columns.stop, "encrypted vector")
                    yield partial(add_rows, group, rows, frame[:, columns])
                    if blocks.start == 0:
                        yield partial(add_blinding, group, frame[:, :DEGREE].copy())

        for group, term in self._run(call, tasks()):
            shares[group] += term
        return shares

    def _blinding(self, b0: UInt64s, cells: Int64s) -> UInt64s:
        """U b0."""
        products = np.empty((len(b0), len(cells)), np.uint64)
        for some in messages.slices(len(cells), _SECRETS_IN_CACHE):
            secrets = sampling.signs(self._secrets[cells[some]])
            products[:, some] = ring.inner_products(b0, np.arange(len(b0)), secrets)
        return products

    def _digest(self, seed: bytes, cells: range) -> bytes:
        """These rows of M A + U A0 + E."""
        starts = np.cumulative_sum(self._bin_counts, include_initial=True)
        features = np.searchsorted(starts, cells, side="right") - 1
        wanted = (cells - starts[features]).astype(np.uint16)[:, None]
        secrets = sampling.signs(self._secrets[cells.start : cells.stop])
        digest = np.empty((len(cells), DEGREE), np.uint64)
        for some in messages.slices(len(cells), messages.POLYNOMIALS_PER_FRAME):
            digest[some] = sampling.fresh_noise(len(digest[some]))
        for blocks in messages.spans(messages.block_count(self._rows), DIGEST_BLOCKS):
            # A row times a block is a product with the block's transpose, whose spectrum is the conjugate.
            public = ring.limb_spectra(sampling.public_blocks(seed, blocks), DIGEST_LIMB_BITS).conj()[None]
            rows, columns = messages.rows_in(blocks, self._rows)
            for some in messages.slices(len(cells), DIGEST_BLOCKS // len(blocks)):
                small = np.zeros((len(digest[some]), len(blocks) * DEGREE), np.int8)
                small[:, columns] = self._bins[features[some], rows] == wanted[some]
                if blocks.start == 0:
                    small[:, :DEGREE] = secrets[some]
                spectra = ring.spectra(small.reshape(-1, DEGREE)).reshape(len(small), len(blocks), -1)
                ring.add_products(digest[some], spectra, public, DIGEST_LIMB_BITS)
        return digest.tobytes()
