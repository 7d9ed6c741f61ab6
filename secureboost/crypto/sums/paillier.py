"""Sums by bin under Paillier's cryptosystem, on any of its engines.

The party without the bins encrypts its shares under a fresh key of its own. The owner sums the ciphertexts,
adds a mask to each sum and re-randomises the reply. The decrypted reply is one share; the other is the sum of
the owner's own shares, less the mask.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt16s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.lattice.histogram import Histograms
from secureboost.crypto.mpc import Arithmetic, Shared
from secureboost.crypto.paillier.aggregator import Aggregator
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.crypto.paillier.layout import cheapest
from secureboost.crypto.paillier.packing import by_cell
from secureboost.crypto.paillier.public import PublicKey
from secureboost.crypto.paillier.shares import MaskedReplies, ShareLayout, pack_shares
from secureboost.crypto.sums.seam import Binned, check_place

MakeAggregator = Callable[[PublicKey, UInt16s, Int32s], Aggregator]

CIPHERTEXTS_PER_FRAME = 512
# These bound the encrypted sums that the owner holds at once.
_SLOTS_PER_UPLOAD = 256
_SUMS_PER_UPLOAD = 1 << 20


class PaillierSums:
    def __init__(
        self,
        mpc: Arithmetic,
        channel: Channel | None,
        table: Binned,
        make_key_holder: Callable[[], KeyHolder],
        make_aggregator: MakeAggregator,
    ) -> None:
        """The other party sends the owner a key. A party outside the pair has no channel, and stands by."""
        check_place(mpc, channel)
        self._mpc, self._table = mpc, table
        self._side: _Owner | _Sender | None = None
        if channel is not None and table.bins is not None:
            self._side = _Owner(channel, table.bins, table.bin_counts, make_aggregator)
        elif channel is not None:
            self._side = _Sender(channel, make_key_holder())

    def sum(self, vectors: Shared, features: Int32s) -> Shared:
        shares = np.zeros(self._table.result_shape(vectors, features), np.uint64)
        words, cells = self._mpc.to_words(vectors), shares.shape[1]
        if self._side is not None and cells:
            step = 2 * max(1, min(_SLOTS_PER_UPLOAD, _SUMS_PER_UPLOAD // cells))
            for first in range(0, len(words), step):
                some = words[first : first + step]
                layout = ShareLayout(
                    self._side.key.bits, self._table.rows, -(-len(some) // 2), 1, vectors.width
                )
                layout = cheapest(layout, len(features), cells)
                shares[first : first + step] = self._side.sum(layout, some, features, cells)
        return self._mpc.from_words(shares, vectors.bits)

    def close(self) -> None:
        if self._side is not None:
            self._side.close()


class _Owner:
    def __init__(self, channel: Channel, bins: UInt16s, bin_counts: Int32s, make: MakeAggregator) -> None:
        self._channel, self.key = channel, PublicKey.from_bytes(channel.receive())
        self._histograms, self._aggregator = Histograms(bins, bin_counts), make(self.key, bins, bin_counts)

    def sum(self, layout: ShareLayout, own: UInt64s, features: Int32s, cells: int) -> UInt64s:
        replies, upload = MaskedReplies(layout), _receive(self._channel, layout, layout.ciphertexts)
        _send(self._channel, layout, self._aggregator.sum(layout, features, upload, None, 1, replies.masks))
        masks = _by_vector(by_cell(layout, cells, replies.drawn()), len(own))
        return self._histograms.sum(own, features) - masks

    def close(self) -> None:
        self._aggregator.close()


class _Sender:
    def __init__(self, channel: Channel, holder: KeyHolder) -> None:
        self._channel, self._holder, self.key = channel, holder, holder.public_key
        try:
            channel.send(self.key.to_bytes())
        except BaseException:
            holder.close()
            raise

    def sum(self, layout: ShareLayout, own: UInt64s, features: Int32s, cells: int) -> UInt64s:
        _send(self._channel, layout, self._holder.encrypt_packed(layout, partial(pack_shares, layout, own)))
        replies = _receive(self._channel, layout, layout.replies(cells))
        return _by_vector(
            self._holder.decrypt(layout, cells, replies, MaskedReplies(layout).unpack), len(own)
        )

    def close(self) -> None:
        self._holder.close()


def _by_vector(sums: Int64s, vectors: int) -> UInt64s:
    return sums.reshape(len(sums), -1).T[:vectors].view(np.uint64)


def _send(channel: Channel, layout: ShareLayout, batches: Iterable[bytes]) -> None:
    """In frames of one size, whatever batches the engine and its threads make."""
    size, pending = CIPHERTEXTS_PER_FRAME * layout.ciphertext_bytes, bytearray()
    for batch in batches:
        pending += batch
        while len(pending) >= size:
            channel.send(bytes(pending[:size]))
            del pending[:size]
    if pending:
        channel.send(bytes(pending))


def _receive(channel: Channel, layout: ShareLayout, count: int) -> Iterator[bytes]:
    for first in range(0, count, CIPHERTEXTS_PER_FRAME):
        frame = channel.receive()
        sized(
            frame, min(CIPHERTEXTS_PER_FRAME, count - first) * layout.ciphertext_bytes, "batch of ciphertexts"
        )
        yield frame
