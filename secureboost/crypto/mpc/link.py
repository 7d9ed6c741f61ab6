"""Messages and OTs between the two parties of a pair. Each sends some OTs while it receives others.

Every size follows from shapes and widths, which both know, so no message carries a length or a type.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import UInt8s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.mpc.words import LIMB, Shape, Words
from secureboost.crypto.ot.hashing import NO_OFFSET
from secureboost.crypto.ot.silent import BATCH, Pool, SilentReceiver, SilentSender

MESSAGE_BYTES = 1 << 22
# Messages sent before the peer's first is read. With those that refill OTs, they must fit the channel.
_WINDOW = 4
_LOWEST = np.uint8(1)
NO_BYTES = np.empty(0, np.uint8)


class _Transfers:
    """OTs whose pads are as long as is asked for. No word of a pad is handed out twice."""

    def __init__(self, pool: Pool, count: int, space: "_Space") -> None:
        self.count, self._runs = count, pool.take(count)
        self._hash, self._space, self._used = pool.hash, space, 0

    def _next_pads(self, words: int, offsets: UInt64s) -> UInt64s:
        place, self._used = self._used, self._used + -(-words // 2)
        size = 1 if words == 1 else 2 * (self._used - place)
        pads, start = self._space.array((len(offsets), self.count, size)), 0
        for blocks, number in self._runs:
            self._hash(blocks, number, place, offsets, pads[:, start : start + len(blocks)])
            start += len(blocks)
        return pads


class Offered(_Transfers):
    """OTs that this party sends. `flips` is None until the receiver's have arrived."""

    def __init__(self, pool: SilentSender, count: int, space: "_Space") -> None:
        super().__init__(pool, count, space)
        self._offsets = pool.offsets
        self.flips: UInt8s | None = None

    def pads(self, words: int) -> UInt64s:
        """At least `words` new words for random choices 0 and 1, good until the link's next such call."""
        return self._next_pads(words, self._offsets)


class Chosen(_Transfers):
    """OTs that this party receives. Sending `flips` turns random choices into real ones (Beaver, 1995)."""

    def __init__(self, pool: SilentReceiver, choices: NDArray[Any], space: "_Space") -> None:
        super().__init__(pool, choices.size, space)
        lowest = [blocks[:, 0].astype(np.uint8) for blocks, _ in self._runs]
        self.randoms: UInt8s = np.concatenate([NO_BYTES, *lowest]) & _LOWEST
        self.flips: UInt8s = self.randoms ^ choices.reshape(-1)

    def pads(self, words: int) -> UInt64s:
        return np.asarray(self._next_pads(words, NO_OFFSET)[0])


class _Space:
    """Memory that is used again, since faulting fresh pages in costs as much as hashing them."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.uint64)

    def array(self, shape: Shape) -> UInt64s:
        size = math.prod(shape)
        if size > len(self._words):
            self._words = np.empty(size, np.uint64)
        return self._words[:size].reshape(shape)


class Link:
    def __init__(self, channel: Channel, leads: bool) -> None:
        self.leads = leads
        self._channel, self._spaces = channel, (_Space(), _Space())
        if leads:
            self._sender, self._receiver = SilentSender(channel), SilentReceiver(channel)
        else:
            self._receiver, self._sender = SilentReceiver(channel), SilentSender(channel)

    def halves(self, count: int) -> tuple[slice, slice]:
        """The elements for which this party chooses, and those for which it offers."""
        first, second = slice(count // 2), slice(count // 2, None)
        return (first, second) if self.leads else (second, first)

    def rejoin(self, halves: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(halves if self.leads else halves[::-1])

    def draw(self, offers: int, choices: NDArray[Any]) -> tuple[Offered, Chosen]:
        """New OTs each way. The peer draws the same with the roles swapped."""
        if offers > self._sender.available or choices.size > self._receiver.available:
            # Topping up both ways together spares each party a wait. The sender's side sends, so it is first.
            for pool, count in ((self._sender, offers), (self._receiver, choices.size)):
                pool.stock(count + BATCH if count <= pool.available else count)
        return Offered(self._sender, offers, self._spaces[0]), Chosen(
            self._receiver, choices, self._spaces[1]
        )

    def swap(self, offered: Offered, chosen: Chosen, message: NDArray[Any], size: int) -> "Reply":
        """Send a message, and with it the flips if these OTs are new. The peer's has `size` bytes."""
        flips = np.packbits(chosen.flips) if offered.flips is None else NO_BYTES
        return Reply(self, offered, b"".join((message.data, flips.data)), size)

    def exchange(self, message: bytes, size: int) -> UInt8s:
        """Send one message and receive another. Empty ones do not travel, and long ones go in pieces."""
        return self.receive(size, self.send_ahead(message))

    def send_ahead(self, message: bytes) -> list[bytes]:
        """Send as much as cannot block both parties. The rest is for `receive`."""
        pieces = [message[start : start + MESSAGE_BYTES] for start in range(0, len(message), MESSAGE_BYTES)]
        for piece in pieces[:_WINDOW]:
            self._channel.send(piece)
        return pieces[_WINDOW:]

    def receive(self, size: int, unsent: list[bytes]) -> UInt8s:
        """The array has room after the message for a stream's spare word."""
        received = np.empty(size + 16 - size % 8, np.uint8)
        received[size:] = 0
        for start in range(0, size, MESSAGE_BYTES):
            length = min(MESSAGE_BYTES, size - start)
            received[start : start + length] = sized(self._channel.receive(), length, "arithmetic message")
            if unsent:
                self._channel.send(unsent.pop(0))
        for piece in unsent:
            self._channel.send(piece)
        return received

    def send_words(self, words: Words, width: int) -> None:
        self.exchange(pack(words, width), 0)

    def receive_words(self, shape: Shape, width: int, sent: bytes = b"") -> Words:
        size = -(-width // 8)
        count = math.prod(shape)
        padded = np.zeros((count, 8 if width <= LIMB else 16), np.uint8)
        padded[:, :size] = self.exchange(sent, count * size)[: count * size].reshape(count, size)
        return Words(*padded.view(np.uint64).T).reshape(*shape)


class Reply:
    """The peer's half of a swap. This party's half is on its way, so it can work before it waits."""

    def __init__(self, link: Link, offered: Offered, message: bytes, size: int) -> None:
        self._link, self._offered, self._size = link, offered, size
        self._unsent = link.send_ahead(message)

    def wait(self) -> UInt64s:
        """The peer's stream. Its flips go to the OTs."""
        offered, size = self._offered, self._size
        count = offered.count if offered.flips is None else 0
        received = self._link.receive(size + -(-count // 8), self._unsent)
        if offered.flips is None:
            offered.flips = np.unpackbits(received[size:], count=count)
        return received.view(np.uint64)


def pack(words: Words, width: int) -> bytes:
    """Whole bytes for each element. Bits above `width` are cleared, since they tell of its history."""
    size = -(-width // 8)
    packed = words.stored(width).lines().view(np.uint8)[:, :size].copy()
    packed[:, -1] &= 0xFF >> -width % 8
    return packed.tobytes()
