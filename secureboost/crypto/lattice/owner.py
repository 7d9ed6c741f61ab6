"""The party that has the bins. It sends their digest once, and afterwards only receives."""

import numpy as np

from secureboost.arrays import Int32s, UInt16s, UInt64s
from secureboost.crypto.channel import Channel
from secureboost.crypto.lattice import messages, ring, sampling
from secureboost.crypto.lattice.histogram import Histograms
from secureboost.crypto.lattice.parameters import DEGREE, DIGEST_BLOCKS, DIGEST_LIMB_BITS

_SECRETS_IN_CACHE = 64


class Owner:
    def __init__(self, channel: Channel, bins: UInt16s, bin_counts: Int32s) -> None:
        """`bins` is (features, rows)."""
        messages.check_size(bins.shape[1], bin_counts)
        self._channel, self._bins, self._bin_counts = channel, bins, bin_counts
        self._rows, self._histograms = bins.shape[1], Histograms(bins, bin_counts)
        seed = messages.agree_on_seed(channel, is_owner=True)
        self._secrets = sampling.fresh_secrets(int(bin_counts.sum()))
        for cells in messages.spans(len(self._secrets), messages.CELLS_PER_FRAME):
            channel.send(self._digest(seed, cells).tobytes())

    def sum(self, own: UInt64s, features: Int32s, encode: messages.Encode) -> UInt64s:
        """This party's noisy share, (vectors, cells), of the sums of `encode(own)` plus the sender's vectors."""
        cells = messages.cells_of(self._bin_counts, features)
        shares = np.zeros((len(own), len(cells)), np.uint64)
        for group in messages.slices(len(own), messages.VECTORS_PER_FRAME):
            vectors = own[group]
            for blocks in messages.frame_blocks(self._rows, len(vectors)):
                rows, columns = messages.rows_in(blocks, self._rows)
                frame = messages.receive_words(self._channel, len(vectors), columns.stop, "encrypted vector")
                shares[group] += self._histograms.sum(
                    frame[:, columns] + encode(vectors[:, rows]), features, rows.start
                )
                if blocks.start == 0:
                    b0 = frame[:, :DEGREE].copy()
            # Last, since that is when the sender works out its own share.
            for some in messages.slices(len(cells), _SECRETS_IN_CACHE):
                secrets = sampling.signs(self._secrets[cells[some]])
                shares[group, some] += ring.inner_products(b0, np.arange(len(b0)), secrets)
        return shares

    def _digest(self, seed: bytes, cells: range) -> UInt64s:
        """These rows of M A + U A0 + E."""
        starts = np.cumulative_sum(self._bin_counts, include_initial=True)
        features = np.searchsorted(starts, cells, side="right") - 1
        wanted = (cells - starts[features]).astype(np.uint16)[:, None]
        secrets = sampling.signs(self._secrets[cells.start : cells.stop])
        digest = np.empty((len(cells), DEGREE), np.uint64)
        for some in messages.spans(len(cells), messages.POLYNOMIALS_PER_FRAME):
            digest[some.start : some.stop] = sampling.fresh_noise(len(some))
        for blocks in messages.spans(messages.block_count(self._rows), DIGEST_BLOCKS):
            # A row times a block is a product with the block's transpose, whose spectrum is the conjugate.
            public = ring.limb_spectra(sampling.public_blocks(seed, blocks), DIGEST_LIMB_BITS).conj()[None]
            rows, columns = messages.rows_in(blocks, self._rows)
            for some in messages.spans(len(cells), DIGEST_BLOCKS // len(blocks)):
                part = slice(some.start, some.stop)
                small = np.zeros((len(some), len(blocks) * DEGREE), np.int8)
                small[:, columns] = self._bins[features[part], rows] == wanted[part]
                if blocks.start == 0:
                    small[:, :DEGREE] = secrets[part]
                spectra = ring.spectra(small.reshape(-1, DEGREE)).reshape(len(some), len(blocks), -1)
                ring.add_products(digest[part], spectra, public, DIGEST_LIMB_BITS)
        return digest
