"""Messages and OTs between the two parties of a pair. Each sends some OTs while it receives others.

Every size follows from shapes and widths, which both know, so no message carries a length or a type.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secureboost.arrays import UInt8s, UInt64s
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.mpc.words import LIMB, Shape, Words
from secureboost.crypto.ot.silent import SilentReceiver, SilentSender

MESSAGE_BYTES = 1 << 22
# Messages sent before the peer's first is read. With those that refill OTs, they must fit the channel.
_WINDOW = 4


@dataclass
class Offered:
    """OTs that this party sends. `flips` is None until the receiver's have arrived."""

    pool: SilentSender
    blocks: UInt64s
    number: int
    flips: UInt8s | None = None
    used: int = 0

    def pads(self, words: int) -> tuple[UInt64s, UInt64s]:
        """At least `words` new words of the pads of random choices 0 and 1."""
        places = range(self.used, self.used + -(-words // 2))
        self.used = places.stop
        zero = self.pool.hash(self.blocks, self.number, places)
        return zero, self.pool.hash(self.blocks, self.number, places, self.pool.delta)


@dataclass
class Chosen:
    """OTs that this party receives. Sending `flips` turns random choices into real ones (Beaver, 1995)."""

    pool: SilentReceiver
    blocks: UInt64s
    number: int
    randoms: UInt8s
    flips: UInt8s
    used: int = 0

    def pads(self, words: int) -> UInt64s:
        places = range(self.used, self.used + -(-words // 2))
        self.used = places.stop
        return self.pool.hash(self.blocks, self.number, places)


class Link:
    def __init__(self, channel: Channel, leads: bool) -> None:
        self.leads = leads
        self._channel = channel
        if leads:
            self._sender, self._receiver = SilentSender(channel), SilentReceiver(channel)
        else:
            self._receiver, self._sender = SilentReceiver(channel), SilentSender(channel)

    def draw(self, offers: int, choices: NDArray[Any]) -> tuple[Offered, Chosen]:
        """New OTs each way. The peer draws the same with the roles swapped."""
        offered = Offered(self._sender, *self._sender.take(offers))
        blocks, number = self._receiver.take(choices.size)
        randoms = blocks.view(np.uint8)[:, 0] & np.uint8(1)
        return offered, Chosen(self._receiver, blocks, number, randoms, randoms ^ choices.reshape(-1))

    def swap(self, offered: Offered, chosen: Chosen, message: NDArray[Any], size: int) -> "Reply":
        """Send a message, and with it the flips if these OTs are new. The peer's has `size` bytes."""
        flips = np.packbits(chosen.flips) if offered.flips is None else chosen.flips[:0]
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
        count = int(np.prod(shape))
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
        count = len(offered.blocks) if offered.flips is None else 0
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
