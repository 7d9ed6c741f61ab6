"""The intersection protocol, after Kolesnikov, Matania, Pinkas, Rosulek and Trieu (2017).

Shard by shard, the active party learns an oblivious PRF of its own ids from each passive party, which replies
with a key-value store of `id -> PRF(id) ^ share(id)`. The active party so gets that party's share of zero for
an id that both hold, and noise for any other, and cannot tell which. Only for an id that all hold do the
results XOR to zero. It then names those ids to every passive party.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from typing import TypeVar

import numpy as np

from secureboost.arrays import Bools, Int64s, UInt32s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.ot.extension import WORD_BITS
from secureboost.crypto.psi import store
from secureboost.crypto.psi.oprf import OprfReceiver, OprfSender
from secureboost.crypto.psi.shards import SALT_BYTES, Shard, Shards
from secureboost.crypto.psi.shares import ZeroShares, receive_key, relay_keys
from secureboost.crypto.symmetric import BLOCK_BYTES, random_bytes
from secureboost.errors import ProtocolError
from secureboost.limits import MAX_PEERS, MAX_ROWS

Result = TypeVar("Result")

STATISTICAL_BITS = 40
# Requests in flight: enough to keep a long link full, and few enough to fit the channel's buffer.
_WINDOW = 12


def intersect_as_active(digests: UInt64s, channels: Sequence[Channel], peer_sizes: Sequence[int]) -> Int64s:
    """Ascending indexes of the ids that all parties hold.

    The first failure on any channel is raised at once. Closing the other channels then ends their threads.
    """
    for size in peer_sizes:
        _check_sizes(size, len(channels))
    keys = _for_each_peer(lambda peer: receive_key(channels[peer]), len(channels))
    sums = _ShareSums(len(digests))

    def collect(peer: int) -> Shards:
        relay_keys(channels[peer], keys, peer)
        return _collect_shares(digests, channels[peer], peer_sizes[peer], sums)

    dealt = _for_each_peer(collect, len(channels))
    common = sums.are_zero()

    def announce(peer: int) -> None:
        for shard in dealt[peer].only(common):
            channels[peer].send(shard.tags.tobytes())

    _for_each_peer(announce, len(channels))
    return np.flatnonzero(common)


def intersect_as_passive(
    digests: UInt64s, channel: Channel, active_size: int, peer_count: int, seed: bytes = b""
) -> Int64s:
    """Ascending indexes of the ids that all parties hold. `peer_count` counts the passive parties."""
    _check_sizes(active_size, peer_count)
    shares = ZeroShares(channel, peer_count, seed)
    salt = sized(channel.receive(), SALT_BYTES, "alignment salt").tobytes()
    shards = Shards(digests, active_size, salt)
    oprf = OprfSender(channel, store.cell_count(active_size / shards.count))
    words, cells = _share_words(active_size), store.cell_count(len(digests) / shards.count)
    for shard in shards:
        bands = shards.bands(shard)
        values = oprf.evaluate(shard, bands, shards.codewords(shard), channel.receive())
        values ^= shares.of(shard.digests)
        reply = random_bytes(4 * words * cells).view(np.uint32).reshape(words, cells)
        store.encode(shard.places, bands, values[:words], reply)
        channel.send(reply.tobytes())
    common = np.concatenate([shard.indexes[_announced(shard, channel.receive())] for shard in shards])
    if len(common) > active_size:
        raise ProtocolError("The intersection is larger than the active party's set.")
    return np.sort(common).astype(np.int64)


class _ShareSums:
    """For each of the active party's ids, the XOR of what the passive parties' stores gave."""

    def __init__(self, size: int) -> None:
        self.words = _share_words(size)
        self._sums = np.zeros((self.words, size), np.uint32)
        self._lock = threading.Lock()

    def add(self, shard: Shard, shares: UInt32s) -> None:
        with self._lock:
            for sums, word in zip(self._sums, shares, strict=True):
                sums[shard.indexes] ^= word

    def are_zero(self) -> Bools:
        return np.logical_not(self._sums.any(axis=0))


def _collect_shares(digests: UInt64s, channel: Channel, peer_size: int, sums: _ShareSums) -> Shards:
    salt = os.urandom(SALT_BYTES)
    channel.send(salt)
    shards = Shards(digests, peer_size, salt)
    oprf = OprfReceiver(channel, store.cell_count(len(digests) / shards.count))
    words, cells = sums.words, store.cell_count(peer_size / shards.count)
    asked: deque[tuple[Shard, UInt64s, UInt32s]] = deque()

    def read_reply() -> None:
        shard, bands, values = asked.popleft()
        reply = sized(channel.receive(), 4 * words * cells, "alignment reply").view(np.uint32)
        sums.add(shard, store.decode(shard.places, bands, reply.reshape(words, cells)) ^ values[:words])

    for shard in shards:
        bands = shards.bands(shard)
        request, values = oprf.ask(shard, bands, shards.codewords(shard))
        channel.send(request)
        asked.append((shard, bands, values))
        if len(asked) == _WINDOW:
            read_reply()
    while asked:
        read_reply()
    return shards


def _announced(shard: Shard, message: bytes) -> Bools:
    """Which of a shard's ids the active party named as common."""
    count = min(len(message) // BLOCK_BYTES, len(shard.tags))
    if len(message) == count * BLOCK_BYTES:
        found = shard.among(np.frombuffer(message, np.uint64).reshape(count, 2))
        if np.count_nonzero(found) == count:
            return found
    raise ProtocolError("The list of common ids is out of order, or has an id that this party lacks.")


def _share_words(active_size: int) -> int:
    """Long enough that noise is unlikely to be zero for even one of the active party's ids."""
    return -(-(STATISTICAL_BITS + active_size.bit_length()) // WORD_BITS)


def _check_sizes(other_size: int, peer_count: int) -> None:
    if not (0 <= other_size <= MAX_ROWS and 1 <= peer_count <= MAX_PEERS):
        raise ProtocolError(f"Alignment takes up to {MAX_ROWS:,} ids and 1 to {MAX_PEERS} passive parties.")


def _for_each_peer(task: Callable[[int], Result], peers: int) -> list[Result]:
    """Run the task for all peers at once. Unlike an executor's, these threads need not end for it to fail."""
    futures: list[Future[Result]] = [Future() for _ in range(peers)]

    def run(peer: int) -> None:
        try:
            futures[peer].set_result(task(peer))
        except BaseException as error:
            futures[peer].set_exception(error)

    for peer in range(peers):
        threading.Thread(target=run, args=(peer,), name=f"align-{peer}", daemon=True).start()
    for future in as_completed(futures):
        future.result()
    return [future.result() for future in futures]
