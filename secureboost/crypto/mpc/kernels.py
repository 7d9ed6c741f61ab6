"""Loops over OTs. They write and read streams of fields of any width, packed into words with one to spare.

An OT's pads are a line of words. `flips` is the XOR of the receiver's real and random choices, so real choice
c has pad number `c ^ flip`. Integers are (limbs, ...). Each column takes the next whole bytes of a pad.
They are read a word at a time, so what lies above its width is the next column's, and is never sent.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from secureboost.arrays import Int64s, UInt8s, UInt64s
from secureboost.compiled import compiled

_ONE = np.uint64(1)
_ZERO = np.uint64(0)
_ONES = np.uint64(2**64 - 1)
# Element j marks the places in a word whose number has bit j set.
_PLACES = np.array([sum(1 << place for place in range(64) if place >> j & 1) for j in range(6)], np.uint64)


@intrinsic  # type: ignore[untyped-decorator]
def _word_at(typing_context: Any, line: Any, byte: Any) -> Any:
    """The word that starts at this byte of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = context.make_array(signature.args[0])(context, builder, values[0]).data
        start = builder.gep(builder.bitcast(words, ir.IntType(8).as_pointer()), [values[1]])
        return builder.load(builder.bitcast(start, words.type), align=1)

    return types.uint64(line, types.int64), generate


@compiled
def _write(stream: UInt64s, position: int, value: np.uint64, width: int) -> None:
    word, used = np.uint64(position >> 6), np.uint64(position & 63)
    value &= _ONES >> np.uint64(64 - width)
    stream[word] |= value << used
    stream[word + _ONE] = value >> _ONE >> (np.uint64(63) - used)


@compiled
def _read(stream: UInt64s, position: int) -> np.uint64:
    """The next 64 bits."""
    word, used = np.uint64(position >> 6), np.uint64(position & 63)
    return np.uint64(stream[word] >> used | stream[word + _ONE] << _ONE << (np.uint64(63) - used))


@compiled
def offer_products(
    zero: UInt64s, one: UInt64s, values: UInt64s, tops: UInt64s, widths: Int64s, bits: int, stream: UInt64s
) -> None:
    """Write `value + zero - one` for each bit of the peer's factor, less what its weight shifts out."""
    position, last = 0, len(values) - 1
    for row in range(values.shape[1]):
        byte = 0
        for column in range(len(widths)):
            width = widths[column]
            low, high = tops[0, row, column], tops[last, row, column]
            for bit in range(bits - 1, -1, -1):
                at = (row * bits + bit) * 8 * zero.shape[1] + byte
                first, second = _word_at(zero, at), _word_at(one, at)
                total = low + first
                if width - bit <= 64:
                    _write(stream, position, total - second, width - bit)
                else:
                    upper = high + _word_at(zero, at + 8) - _word_at(one, at + 8)
                    upper += np.uint64(total < first) - np.uint64(total < second)
                    _write(stream, position, total - second, 64)
                    _write(stream, position + 64, upper, width - bit - 64)
                position += width - bit
                low, high = values[0, row, column], values[last, row, column]
            byte += width + 7 >> 3


@compiled
def sum_offered(
    zero: UInt64s, flips: UInt8s, values: UInt64s, tops: UInt64s, widths: Int64s, bits: int, out: UInt64s
) -> None:
    """The sender's share of a bit times a value is `value + zero` after a flip, and `-zero` otherwise."""
    last = len(values) - 1
    for row in range(values.shape[1]):
        byte = 0
        for column in range(len(widths)):
            wide = widths[column] > 64
            low, high = tops[0, row, column], tops[last, row, column]
            sum_low = sum_high = _ZERO
            for bit in range(bits - 1, -1, -1):
                ot, at = np.uint64(row * bits + bit), (row * bits + bit) * 8 * zero.shape[1] + byte
                flipped, pad = _ZERO - np.uint64(flips[ot]), _word_at(zero, at)
                term_low, term_high = pad + (low & flipped), _ZERO
                if wide:
                    term_high = _word_at(zero, at + 8) + (high & flipped) + np.uint64(term_low < pad)
                sum_low, sum_high = _double_and_add(sum_low, sum_high, term_low, term_high, ~flipped)
                low, high = values[0, row, column], values[last, row, column]
            out[last, row, column] = sum_high
            out[0, row, column] = sum_low
            byte += widths[column] + 7 >> 3


@compiled
def sum_chosen(
    pads: UInt64s, randoms: UInt8s, flips: UInt8s, stream: UInt64s, widths: Int64s, bits: int, out: UInt64s
) -> None:
    """The receiver's share is its pad, plus the offer if its random choice was 1, negated after a flip."""
    position, last = 0, len(out) - 1
    for row in range(out.shape[1]):
        byte = 0
        for column in range(len(widths)):
            width = widths[column]
            sum_low = sum_high = _ZERO
            for bit in range(bits - 1, -1, -1):
                ot, at = np.uint64(row * bits + bit), (row * bits + bit) * 8 * pads.shape[1] + byte
                taken, pad = _ZERO - np.uint64(randoms[ot]), _word_at(pads, at)
                term_low, term_high = pad + (_read(stream, position) & taken), _ZERO
                if width - bit > 64:
                    term_high = _word_at(pads, at + 8) + (_read(stream, position + 64) & taken)
                    term_high += np.uint64(term_low < pad)
                negated = _ZERO - np.uint64(flips[ot])
                sum_low, sum_high = _double_and_add(sum_low, sum_high, term_low, term_high, negated)
                position += width - bit
            out[last, row, column] = sum_high
            out[0, row, column] = sum_low
            byte += width + 7 >> 3


@compiled
def _double_and_add(
    low: np.uint64, high: np.uint64, term_low: np.uint64, term_high: np.uint64, negated: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Horner's rule on 128 bits. `negated` is all ones to subtract, and nothing branches on it."""
    doubled = low << _ONE | negated & _ONE
    total = doubled + (term_low ^ negated)
    return total, (high << _ONE | low >> np.uint64(63)) + (term_high ^ negated) + np.uint64(total < doubled)


@compiled
def offer_digits(
    zero: UInt64s, one: UInt64s, flips: UInt8s, own: UInt8s, digit_bits: int, stream: UInt64s, out: UInt8s
) -> None:
    """For each digit of the bits `own` (n, width), a masked table over the digit that the receiver may add.

    The table's first half says whether the sum carries, and its second whether it is all ones. The sender's
    shares of the two go to `out` (n, digits). They are entry 0 under its mask, so that entry is sent as 0.
    """
    position, width = 0, own.shape[1]
    for row in range(len(own)):
        for digit in range(out.shape[1]):
            first = digit * digit_bits
            bits = min(digit_bits, width - first)
            mask = complement = _ZERO
            for bit in range(bits):
                ot = np.uint64(row * width + first + bit)
                from_one = _PLACES[bit] ^ (_ZERO - np.uint64(flips[ot]))
                mask ^= zero[ot, 0] & ~from_one | one[ot, 0] & from_one
                complement |= np.uint64(own[row, np.uint64(first + bit)] ^ 1) << np.uint64(bit)
            size = _ONE << np.uint64(bits)
            half = (_ONE << size) - _ONE
            table = (half << _ONE << complement & half | _ONE << complement << size) ^ mask
            carries, passes = table & _ONE, table >> size & _ONE
            out[row, digit] = carries | passes << _ONE
            _write(stream, position, table ^ carries * half ^ passes * half << size, 2 << bits)
            position += 2 << bits


@compiled
def choose_digits(pads: UInt64s, own: UInt8s, digit_bits: int, stream: UInt64s, out: UInt8s) -> None:
    position, width = 0, own.shape[1]
    for row in range(len(own)):
        for digit in range(out.shape[1]):
            first = digit * digit_bits
            bits = min(digit_bits, width - first)
            table, entry = _read(stream, position), _ZERO
            for bit in range(bits):
                table ^= pads[np.uint64(row * width + first + bit), 0]
                entry |= np.uint64(own[row, np.uint64(first + bit)]) << np.uint64(bit)
            table >>= entry
            out[row, digit] = table & _ONE | (table >> np.uint64(1 << bits) & _ONE) << _ONE
            position += 2 << bits


@compiled
def sum_marked(lines: UInt8s, sums: UInt64s, out: UInt64s) -> None:
    """Add up the entries of four tables that each packed line marks, into `out` (n, 4).

    `sums` is flat (entries / 4, 16, 4): the totals for each way of marking four neighbouring entries.
    """
    for row in range(len(lines)):
        first = second = third = fourth = _ZERO
        for byte in range(lines.shape[1]):
            marks = lines[row, byte]
            low, high = (
                np.uint64(128 * byte + 4 * (marks & 15)),
                np.uint64(128 * byte + 64 + 4 * (marks >> 4)),
            )
            first += sums[low] + sums[high]
            second += sums[low + np.uint64(1)] + sums[high + np.uint64(1)]
            third += sums[low + np.uint64(2)] + sums[high + np.uint64(2)]
            fourth += sums[low + np.uint64(3)] + sums[high + np.uint64(3)]
        out[row, 0], out[row, 1], out[row, 2], out[row, 3] = first, second, third, fourth
