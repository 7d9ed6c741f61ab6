"""Blind routing: 1-out-of-K oblivious transfer of a bit, after Naor and Pinkas (1999).

A group has `count` options and a dummy, numbered `count`. For each row, the receiver makes one random
1-out-of-2 OT for each binary digit of its choice. Option j is masked with the XOR, over the digits, of bit j
of the pad that j's digit selects. Every other option differs from the choice in some digit, so its mask holds
a bit that the receiver lacks and that masks nothing else. The dummy's bit is always False, and is not sent.

Messages are numbered: one that was lost or repeated would leave the two ends on different pads, and the
receiver reading noise.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from secureboost.arrays import Bools, Int16s, Int32s, UInt8s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.channel import Channel, sized
from secureboost.crypto.ot.pads import CORRECTION_BYTES, PadReceiver, PadSender
from secureboost.errors import ProtocolError

MAX_OPTIONS = 8192
_BLOCK_BITS = 128
_NUMBER_BYTES = 8
# Rows are taken a few at a time, so that their pads stay in the processor's cache.
_TILE_TRANSFERS = 1 << 13
_DIGITS = np.array([count.bit_length() for count in range(MAX_OPTIONS + 1)])
# Bit j of entry d is digit d of j.
_HAS_DIGIT = np.array([sum(1 << j for j in range(64) if j >> digit & 1) for digit in range(6)], np.uint64)


@dataclass(frozen=True)
class Pending:
    """What the receiver keeps between asking and reading."""

    number: int
    counts: Int32s
    choices: Int16s = field(repr=False)
    masks: Bools = field(repr=False)


class RouteReceiver:
    """The active party's end. Requests must reach the sender in the order they were made."""

    def __init__(self, channel: Channel) -> None:
        self._pads = PadReceiver(channel)
        self._asked = 0
        self._lock = threading.Lock()

    def ask(self, counts: Int32s, choices: Int16s) -> tuple[bytes, Pending]:
        """Ask for option `choices[group, row]`, or for nothing where that is -1."""
        counts, choices = np.array(counts, np.int32), np.array(choices, np.int16, order="C")
        transfers = _transfers_a_row(counts)
        if len(choices) != len(counts) or not _in_range(counts, choices):
            raise ValueError("Each group needs choices from -1 to its count less one.")
        masks = np.zeros(choices.shape, np.bool_)
        with self._lock:
            number, self._asked = self._asked, self._asked + 1
            request = [_header(number)]
            for start, stop in _tiles(transfers, choices.shape[1]):
                corrections, pads = self._pads.choose(*_ot_bits(counts, choices, start, stop, transfers))
                _chosen_masks(counts, choices, start, stop, pads, masks)
                request.append(corrections)
        return b"".join(request), Pending(number, counts, choices, masks)

    def read(self, pending: Pending, reply: bytes) -> Bools:
        """The chosen bits, as (groups, rows)."""
        bits = int(pending.counts.sum()) * pending.choices.shape[1]
        masked = _body(reply, pending.number, -(-bits // 8), "routing reply")
        return _unmask(pending.counts, pending.choices, pending.masks, masked)


class RouteSender:
    """The passive party's end."""

    def __init__(self, channel: Channel) -> None:
        self._pads = PadSender(channel)
        self._answered = 0
        self._lock = threading.Lock()

    def answer(self, counts: Int32s, goes_left: Bools, request: bytes) -> bytes:
        """Offer `goes_left` (options of all groups, rows), of which one bit a group and row can be read."""
        counts = np.array(counts, np.int32)
        transfers = _transfers_a_row(counts)
        options, rows = goes_left.shape
        if options != counts.sum():
            raise ValueError("goes_left must have one row for each option.")
        blocks = -(-int(counts.max(initial=0)) // _BLOCK_BITS)
        masked = np.array(goes_left, np.bool_, order="C")
        with self._lock:
            number = self._answered
            body = _body(request, number, transfers * rows * CORRECTION_BYTES, "routing request")
            self._answered += 1
            for start, stop in _tiles(transfers, rows):
                corrections = body.view(np.uint32)[start * transfers : stop * transfers]
                for block, pads in enumerate(self._pads.offer(corrections, blocks)):
                    _mask(counts, start, stop, block, pads, masked)
        return _header(number) + np.packbits(masked, bitorder="little").tobytes()


def request_by_row(counts: Int32s, rows: int, request: bytes) -> UInt8s:
    """For the audit: a request's corrections as (rows, bytes)."""
    transfers = _transfers_a_row(counts)
    words = np.frombuffer(request, np.uint32, offset=_NUMBER_BYTES)
    tiles = (words[start * transfers : stop * transfers] for start, stop in _tiles(transfers, rows))
    return np.hstack([tile.reshape(transfers, -1) for tile in tiles]).T.copy().view(np.uint8)


def _header(number: int) -> bytes:
    return number.to_bytes(_NUMBER_BYTES, "little")


def _body(message: bytes, number: int, size: int, name: str) -> UInt8s:
    whole = sized(message, _NUMBER_BYTES + size, name)
    if message[:_NUMBER_BYTES] != _header(number):
        raise ProtocolError(f"The {name} is out of order.")
    return whole[_NUMBER_BYTES:]


def _transfers_a_row(counts: Int32s) -> int:
    transfers = _count_digits(counts)
    if transfers < 0:
        raise ValueError(f"A group must have from 1 to {MAX_OPTIONS} options.")
    return transfers


def _tiles(transfers: int, rows: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows. Within one, OTs are ordered by group, then digit, then row."""
    step = max(1, _TILE_TRANSFERS // max(1, transfers))
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


@compiled
def _count_digits(counts: Int32s) -> int:
    total = 0
    for group in range(len(counts)):
        if not 1 <= counts[group] <= MAX_OPTIONS:
            return -1
        total += _DIGITS[counts[group]]
    return total


@compiled
def _in_range(counts: Int32s, choices: Int16s) -> bool:
    valid = True
    for group in range(len(counts)):
        for row in range(choices.shape[1]):
            valid &= (choices[group, row] >= -1) & (choices[group, row] < counts[group])
    return valid


@compiled
def _ot_bits(counts: Int32s, choices: Int16s, start: int, stop: int, transfers: int) -> tuple[Bools, UInt8s]:
    """Each OT's choice, and the block of its pad that holds the chosen option's bit."""
    digits = np.empty(transfers * (stop - start), np.bool_)
    blocks = np.empty(len(digits), np.uint8)
    at = 0
    for group in range(len(counts)):
        count, chosen = counts[group], choices[group, start:stop]
        for digit in range(_DIGITS[count]):
            own_digits, own_blocks = digits[at:], blocks[at:]
            for row in range(len(chosen)):
                option = count if chosen[row] < 0 else chosen[row]
                own_digits[row] = option >> digit & 1
                own_blocks[row] = option >> 7
            at += len(chosen)
    return digits, blocks


@compiled
def _chosen_masks(
    counts: Int32s, choices: Int16s, start: int, stop: int, pads: UInt64s, masks: Bools
) -> None:
    at = 0
    for group in range(len(counts)):
        chosen, out = choices[group, start:stop], masks[group, start:stop]
        for _ in range(_DIGITS[counts[group]]):
            own = pads[at:]
            for row in range(len(chosen)):
                out[row] ^= own[row, chosen[row] >> 6 & 1] >> np.uint64(chosen[row] & 63) & np.uint64(1) != 0
            at += len(chosen)


@compiled
def _mask(counts: Int32s, start: int, stop: int, block: int, pads: UInt64s, bits: Bools) -> None:
    """Mask the options that this block of the pads covers, 64 at a time."""
    rows = stop - start
    masks = np.empty(rows, np.uint64)
    at = line = 0
    for group in range(len(counts)):
        count = counts[group]
        for first in range(block * _BLOCK_BITS, min(count, (block + 1) * _BLOCK_BITS), 64):
            word = first >> 6 & 1
            for row in range(rows):
                masks[row] = 0
            for digit in range(_DIGITS[count]):
                ones = _HAS_DIGIT[digit] if digit < 6 else np.uint64(-(first >> digit & 1))
                if_zero, if_one = pads[0, at + digit * rows :], pads[1, at + digit * rows :]
                for row in range(rows):
                    masks[row] ^= (if_zero[row, word] & ~ones) | (if_one[row, word] & ones)
            for option in range(min(64, count - first)):
                out = bits[line + first + option, start:stop]
                for row in range(rows):
                    out[row] ^= masks[row] >> np.uint64(option) & np.uint64(1) != 0
        at += _DIGITS[count] * rows
        line += count


@compiled
def _unmask(counts: Int32s, choices: Int16s, masks: Bools, masked: UInt8s) -> Bools:
    bits = np.empty(choices.shape, np.bool_)
    rows = choices.shape[1]
    line = 0
    for group in range(len(counts)):
        for row in range(rows):
            at = (line + max(choices[group, row], 0)) * rows + row
            bit = masked[at >> 3] >> (at & 7) & 1
            bits[group, row] = (bit != masks[group, row]) & (choices[group, row] >= 0)
        line += counts[group]
    return bits
