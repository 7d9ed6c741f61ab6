"""Carries in the sum of the two parties' numbers, after Rathee and others, "CrypTFlow2" (2020).

A span of bits is described by XOR shares of two bits: bit 0 says that it makes a carry, and bit 1 that it
passes one on. Digits are the first spans, and neighbours are then joined until one is left. With few numbers,
more OTs are spent on each so that fewer flights are needed.
"""

from functools import lru_cache

import numpy as np

from secureboost.arrays import UInt8s
from secureboost.crypto.mpc import transfers
from secureboost.crypto.mpc.link import Link

# A flight takes about as long as this many OTs, even on one machine.
_FLIGHT_COST = 16_000
# And so many bits take as long as one OT, on a fast link.
_BITS_PER_TRANSFER = 32
# Two tables of 2**5 bits fill a word of pad. Shorter digits send less, and need more ANDs to be joined.
_TABLE_BITS = (4, 5)
_MOST_AT_ONCE = 8
_PASSES = np.uint8(2)


def whole_span(link: Link, bits: UInt8s) -> UInt8s:
    """From this party's numbers as (n, width) bits, return the span of each sum."""
    by_table, digit_bits, sizes = _plan(*bits.shape)
    choosing, offering = link.halves(len(bits))
    find = transfers.digit_carries if by_table else _digits_at_once
    spans = link.rejoin(find(link, bits[choosing], bits[offering], digit_bits)).T
    for size in sizes:
        groups = _group_count(len(spans), size)
        padding = np.full((max(0, groups * size - len(spans)), len(bits)), _PASSES * link.leads)
        grouped = np.concatenate([spans[: groups * size], padding]).reshape(groups, size, len(bits))
        spans = np.concatenate([join_spans(link, grouped.swapaxes(0, 1)), spans[groups * size :]])
    return np.asarray(spans[0])


def join_spans(link: Link, spans: UInt8s) -> UInt8s:
    """Join the spans along the first axis, lowest first, in one flight.

    Once it is known which of the upper spans pass a carry on, the result is linear in the other bits. So each
    party works out its part for every share of that knowledge that the peer might hold, and the peer chooses.
    """
    flat = spans.reshape(len(spans), spans[0].size)
    parts, held = flat[:1], np.ones_like(flat[:1])
    for span in flat[1:]:
        passes, makes = (span > 1).view(np.uint8), span & 1
        passed, marked = parts * passes, held * passes
        parts = np.concatenate([passed ^ makes, parts ^ passed ^ makes])
        held = np.concatenate([held ^ marked, marked])
    lines = (parts[1:] ^ parts[0]).reshape(-1, 1)
    chosen, offered = transfers.line_products(link, held[1:].ravel(), lines, 2)
    chosen = (chosen ^ offered).reshape(parts[1:].shape)
    return np.asarray(parts[0] ^ np.bitwise_xor.reduce(chosen)).reshape(spans.shape[1:])


def _digits_at_once(link: Link, choices: UInt8s, own: UInt8s, digit_bits: int) -> tuple[UInt8s, UInt8s]:
    """As `transfers.digit_carries` but in one flight, with an OT for each value that a digit might have."""
    width = own.shape[1]
    starts, values = np.arange(0, width, digit_bits), np.arange(1 << digit_bits)[:, None, None]
    wanted, sums = (
        np.add.reduceat(bits << np.arange(width) % digit_bits, starts, 1) for bits in (choices, own)
    )
    full = (1 << np.minimum(digit_bits, width - starts)) - 1
    spans = (sums + values > full) | (sums + values == full) * _PASSES
    marks = (wanted == values).view(np.uint8)
    chosen, offered = transfers.line_products(link, marks.ravel(), spans.reshape(-1, 1), 2)
    return np.bitwise_xor.reduce(chosen.reshape(marks.shape)), np.bitwise_xor.reduce(
        offered.reshape(spans.shape)
    )


def _group_count(spans: int, size: int) -> int:
    """A single span that is left over waits for a later flight."""
    return -(-(spans - 1) // size)


@lru_cache(1024)
def _plan(count: int, width: int) -> tuple[bool, int, tuple[int, ...]]:
    """The cheapest way: whether digits go by table, their bits, and how many spans each flight joins."""
    ways = []
    for bits in _TABLE_BITS:
        table_bits = (width // bits << bits + 1) + (2 << width % bits)
        ways.append((2 * _FLIGHT_COST + count * (width + table_bits // _BITS_PER_TRANSFER), True, bits))
    for bits in range(1, _MOST_AT_ONCE + 1):
        ways.append((_FLIGHT_COST + (count * -(-width // bits) << bits), False, bits))
    _, by_table, bits = min(ways, key=lambda way: way[0] + _joins(count, -(-width // way[2]))[0])
    return by_table, bits, _joins(count, -(-width // bits))[1]


@lru_cache(4096)
def _joins(count: int, spans: int) -> tuple[int, tuple[int, ...]]:
    ways = []
    for size in range(2, min(spans, _MOST_AT_ONCE) + 1):
        cost, later = _joins(count, -(-spans // size))
        ways.append((cost + _FLIGHT_COST + count * _group_count(spans, size) * (2**size - 2), (size, *later)))
    return min(ways, default=(0, ()))
