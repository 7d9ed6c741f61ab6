"""The protocols that sit directly on OTs. In each, a party plays both roles at once, on different elements.

Each gives fresh, uniformly random shares: first those of the elements for which this party chose, and then
those for which it offered.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from secureboost.arrays import UInt8s, UInt64s
from secureboost.crypto.mpc import kernels
from secureboost.crypto.mpc.link import NO_BYTES, Chosen, Link, Offered
from secureboost.crypto.mpc.words import LIMB

# A batch takes at most this many OTs and words of pad each way. That bounds memory, at some 100 MB.
BATCH_TRANSFERS = 1 << 19
BATCH_WORDS = 1 << 21

_WEIGHTS = (1 << np.arange(8)[:, None]).astype(np.uint8)


def products(
    link: Link, choices: UInt8s, values: UInt64s, tops: UInt64s, widths: Sequence[int]
) -> tuple[UInt64s, UInt64s]:
    """Shares of one party's factors times the other's values (Gilboa, 1999), in one flight.

    `choices` (n, bits) are the bits of this party's factors. `values` (limbs, m, columns) meet the peer's,
    except that its top bit carries `tops`. Column c is taken modulo 2**widths[c], with at least `bits` bits.
    """
    bits, words = choices.shape[1], _pad_words(widths)
    chosen_shares = np.empty((len(values), len(choices), len(widths)), np.uint64)
    offered_shares = np.empty(values.shape, np.uint64)
    for rows in batches(max(len(choices), values.shape[1]), bits, bits * words):
        offered, chosen = link.draw(values[0, rows].shape[0] * bits, choices[rows])
        chosen_shares[:, rows], offered_shares[:, rows] = carry(
            link, offered, chosen, bits, values[:, rows], tops[:, rows], widths
        )
    return chosen_shares, offered_shares


def carry(
    link: Link,
    offered: Offered,
    chosen: Chosen,
    bits: int,
    values: UInt64s,
    tops: UInt64s,
    widths: Sequence[int],
) -> tuple[UInt64s, UInt64s]:
    """As `products`, on the next pads of OTs that are drawn already."""
    transfers = max(offered.count, chosen.count)
    if len(widths) > 1 and transfers * _pad_words(widths) > BATCH_WORDS:
        halves = slice(len(widths) // 2), slice(len(widths) // 2, None)
        parts = [carry(link, offered, chosen, bits, values[..., h], tops[..., h], widths[h]) for h in halves]
        return np.concatenate([parts[0][0], parts[1][0]], 2), np.concatenate([parts[0][1], parts[1][1]], 2)

    values, tops = np.ascontiguousarray(values), np.ascontiguousarray(tops)
    columns, words, rows = np.array(widths, np.int64), _pad_words(widths), chosen.count // bits
    row_bits = bits * sum(widths) - len(widths) * bits * (bits - 1) // 2
    zero, one = offered.pads(words)
    stream, message = _new_stream(values.shape[1] * row_bits)
    kernels.offer_products(zero, one, values, tops, columns, bits, stream)
    reply = link.swap(offered, chosen, message, _bytes(rows * row_bits))
    pads = chosen.pads(words)
    stream = reply.wait()
    assert offered.flips is not None
    chosen_shares, offered_shares = (
        np.empty((len(values), rows, len(widths)), np.uint64),
        np.empty_like(values),
    )
    kernels.sum_chosen(pads, chosen.randoms, chosen.flips, stream, columns, bits, chosen_shares)
    kernels.sum_offered(zero, offered.flips, values, tops, columns, bits, offered_shares)
    return chosen_shares, offered_shares


def bit_products(link: Link, choices: UInt8s, lines: UInt8s, bits: int) -> UInt8s:
    """XOR shares of shared bits (n,) times shared lines of bytes (n, size), of which the low `bits` count."""
    chosen, offered = line_products(link, choices, lines, bits)
    return np.asarray(chosen ^ offered ^ lines * choices[:, None] & np.uint8((1 << bits) - 1))


def line_products(link: Link, choices: UInt8s, lines: UInt8s, bits: int) -> tuple[UInt8s, UInt8s]:
    """XOR shares of one party's bits (n,) times the other's lines (m, size), in each byte's low `bits`."""
    size, low = lines.shape[1], np.uint8((1 << bits) - 1)
    words = -(-size // 8)
    chosen_shares, offered_shares = np.empty((len(choices), size), np.uint8), np.empty_like(lines)
    for rows in batches(max(len(choices), len(lines)), 1, words):
        own = lines[rows]
        offered, chosen = link.draw(len(own), choices[rows])
        zero, one = _first_bytes(offered.pads(words), size)
        message = _pack_low_bits((own ^ zero ^ one).reshape(-1), bits)
        reply = link.swap(offered, chosen, message, _bytes(chosen.count * size * bits))
        pads = _first_bytes(chosen.pads(words), size)
        offers = _unpack_low_bits(reply.wait().view(np.uint8), pads.size, bits).reshape(pads.shape)
        assert offered.flips is not None
        chosen_shares[rows] = (pads ^ offers * chosen.randoms[:, None]) & low
        offered_shares[rows] = (zero ^ own * offered.flips[:, None]) & low
    return chosen_shares, offered_shares


def digit_carries(link: Link, choices: UInt8s, own: UInt8s, digit_bits: int) -> tuple[UInt8s, UInt8s]:
    """XOR shares of how each digit of the sum of the parties' numbers bears on the carry, in two flights.

    The numbers come as bits (n, width). In a result (n, digits), bit 0 says that the digit makes a carry, and
    bit 1 that it passes one on. Each is a 1-out-of-N OT in the manner of Naor and Pinkas (1999), where every
    entry has a place of its own in the pads.
    """
    width = own.shape[1]
    digits = -(-width // digit_bits)
    row_bits = (digits - 1) * (2 << digit_bits) + (2 << width - (digits - 1) * digit_bits)
    chosen_shares, offered_shares = (np.empty((len(bits), digits), np.uint8) for bits in (choices, own))
    for rows in batches(max(len(choices), len(own)), width, width):
        offered, chosen = link.draw(own[rows].size, choices[rows])
        reply = link.swap(offered, chosen, NO_BYTES, 0)
        zero, one = offered.pads(1)
        reply.wait()
        assert offered.flips is not None
        stream, message = _new_stream(len(own[rows]) * row_bits)
        kernels.offer_digits(zero, one, offered.flips, own[rows], digit_bits, stream, offered_shares[rows])
        reply = link.swap(offered, chosen, message, _bytes(len(choices[rows]) * row_bits))
        kernels.choose_digits(chosen.pads(1), choices[rows], digit_bits, reply.wait(), chosen_shares[rows])
    return chosen_shares, offered_shares


def batches(rows: int, transfers: int, words: int) -> Iterator[slice]:
    """Equal slices of rows that each take so many OTs and words of pad."""
    most = max(1, min(BATCH_TRANSFERS // transfers, BATCH_WORDS // words))
    count = -(-rows // most)
    return (slice(rows * i // count, rows * (i + 1) // count) for i in range(count))


def _first_bytes(pads: UInt64s, size: int) -> UInt8s:
    """A cast takes one byte of each word far sooner than a copy does."""
    return pads.astype(np.uint8) if size == 1 else pads.view(np.uint8)[..., :size]


def _pack_low_bits(values: UInt8s, bits: int) -> UInt8s:
    return values if bits == 8 else np.packbits(values & _WEIGHTS[:bits])


def _unpack_low_bits(message: UInt8s, count: int, bits: int) -> UInt8s:
    if bits == 8:
        return message[:count]
    planes = np.unpackbits(message, count=bits * count).reshape(bits, count)
    return np.asarray(np.bitwise_or.reduce(planes * _WEIGHTS[:bits]))


def _pad_words(widths: Sequence[int]) -> int:
    """The last column has whole words, since that is how they are read."""
    return -(-sum(map(_bytes, widths[:-1])) // 8) + 1 + (max(widths[-1:], default=0) > LIMB)


def _bytes(bits: int) -> int:
    return -(-bits // 8)


def _new_stream(bits: int) -> tuple[UInt64s, UInt8s]:
    """An empty stream, and the bytes of it that travel."""
    stream = np.empty(bits // LIMB + 2, np.uint64)
    stream[0] = 0
    return stream, stream.view(np.uint8)[: _bytes(bits)]
