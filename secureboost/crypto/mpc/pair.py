"""Exact arithmetic between two parties, after Rathee and others, "CrypTFlow2" (2020) and "SIRNN" (2021).

Widening and multiplying rest on one identity. Add 2**(width - 2) to a value, so that its top bit is clear.
If s and t are then its shares read as signed integers, and a and b their top bits, it is exactly
`s + t + 2**width * a * b`.

Where one party would choose and the other offer, each takes either role for half of the elements.
"""

from collections.abc import Sequence

import numpy as np

from secureboost.arrays import Bools, UInt8s, UInt64s
from secureboost.crypto.mpc import carries, kernels, transfers
from secureboost.crypto.mpc.backend import PrivateMask, prefix_steps
from secureboost.crypto.mpc.link import Link
from secureboost.crypto.mpc.words import Words

# Up to this many bits in all, a line for each share of an index costs less than the flights that it saves.
_FEW_BITS = 1 << 22


class Pair:
    """`backend.Primitives` gives the meaning of each method."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def extend(self, x: Words, width: int, to: int) -> Words:
        own, top = self._lift(x, width, to)
        wraps = self._joint_product(top, to - width).stored(to) << width
        return own + wraps - self._constant(1 << width - 2, to)

    def multiply(self, x: Words, width: int, y: Words, to: int) -> Words:
        width, y = min(width, to), y.stored(to)
        own, top = self._lift(x, width, to)
        # The peer's top bit has a negative weight, and carries the term 2**width * a * b * y as well.
        chosen, offered = self._products(own.digits(width), y, _negate(y, ~top[:, None]), to)
        return (own - Words.of(1 << width - 2, to))[:, None] * y + chosen + offered

    def square(self, x: Words, width: int, to: int) -> Words:
        width = min(width, to)
        own, top = self._lift(x, width, to)
        choosing, offering = self._link.halves(len(top))
        s, t = own[choosing], own[offering] - Words.of(1 << width - 2, to)
        # (s + t + 2**width * a * b)**2. All but a * b * s can ride on the bits of s.
        tops = _negate(t << 1, ~top[offering]) + Words.of(2 << width, to).where(top[offering])
        chosen, offered = self._products(s.digits(width), (t << 1)[:, None], tops[:, None], to)
        s_side, t_side = s * s + chosen[:, 0], t * t + offered[:, 0]
        if to > width + 1:
            carried = s.where(top[choosing])[:, None]
            chosen, offered = self._products(top[offering, None], carried, carried, to - width - 1)
            s_side += offered[:, 0].stored(to) << width + 1
            t_side += chosen[:, 0].stored(to) << width + 1
        return Words.join([s_side, t_side], self._link.rejoin)

    def multiply_private(self, by_active: bool, x: Words, bits: int, y: Words, to: int) -> Words:
        bits, y = min(bits, to), y.stored(to)
        if by_active == self._link.leads:
            return x.stored(to)[:, None] * y + self._products(x.digits(bits), y[:0], y[:0], to)[0]
        return self._products(x[:0].digits(bits), y, -y, to)[1]

    def truncate(self, x: Words, shift: int, to: int) -> Words:
        return (x >> shift).stored(to) + self.to_integer(self._carries(x, shift)[0], to)

    def round_noisy(self, x: Words, shift: int, to: int) -> Words:
        top = x.bit(shift - 1)
        return (x >> shift) + Words.of(top, to) - self._joint_product(top, to)

    def top_bit(self, x: Words, width: int) -> Bools:
        return x.bit(width - 1) ^ self._carries(x, width - 1)[0] if width > 1 else x.bit(0)

    def sign(self, x: Words, width: int) -> tuple[Bools, Bools]:
        # One less than zero is all ones, and one less than anything not positive has its top bit set.
        less_one = x - self._constant(1, x.capacity)
        carry, is_zero = self._carries(less_one, width - 1)
        return less_one.bit(width - 1) ^ carry ^ is_zero, is_zero

    def both(self, first: Bools, second: Bools) -> Bools:
        lines = second.view(np.uint8)[:, None]
        return transfers.bit_products(self._link, first.view(np.uint8), lines, 1)[:, 0].view(np.bool_)

    def to_integer(self, bits: Bools, to: int) -> Words:
        return Words.of(bits, to) - (self._joint_product(bits, to - 1).stored(to) << 1)

    def mask(self, bits: Bools, values: Sequence[Words], widths: Sequence[int]) -> list[Words]:
        widest, counts = max(widths), [value.shape[1] for value in values]
        joined = Words.join(
            [value.stored(widest) for value in values], lambda limbs: np.concatenate(limbs, 1)
        )
        signed = _negate(joined, bits[:, None]).limbs()
        columns = [width for width, count in zip(widths, counts, strict=True) for _ in range(count)]
        chosen, offered = transfers.products(
            self._link, bits.view(np.uint8)[:, None], signed, signed, columns
        )
        masked = joined.where(bits[:, None]) + Words(*chosen) + Words(*offered)
        ends = np.cumsum(counts).tolist()
        return [masked[:, end - count : end] for end, count in zip(ends, counts, strict=True)]

    def private_mask(self, active_bits: Bools, passive_bits: Bools) -> PrivateMask:
        link = self._link
        own, other = (active_bits, passive_bits) if link.leads else (passive_bits, active_bits)
        drawn = [
            (rows, link.draw(len(other[rows]), own[rows]))
            for rows in transfers.batches(max(len(own), len(other)), 1, 1)
        ]

        def apply(first: Words, second: Words, width: int) -> tuple[Words, Words]:
            kept, sent = (first, second) if link.leads else (second, first)
            values, widths = sent.limbs(), [width] * sent.shape[1]
            chosen, offered = np.empty((len(values), *kept.shape), np.uint64), np.empty_like(values)
            for rows, ots in drawn:
                some = values[:, rows]
                chosen[:, rows], offered[:, rows] = transfers.carry(link, *ots, 1, some, some, widths)
            kept, sent = kept.where(own[:, None]) + Words(*chosen), Words(*offered)
            return (kept, sent) if link.leads else (sent, kept)

        return apply

    def to_bits(self, x: Words, count: int) -> Bools:
        """A parallel-prefix adder on the two shares."""
        own = x.digits(count)
        spans: UInt8s = np.left_shift(own[:, :-1], 1, dtype=np.uint8) | self._makes_carry(own[:, :-1])
        for upper, before in prefix_steps(count - 1):
            spans[:, upper] = carries.join_spans(self._link, np.stack([spans[:, before], spans[:, upper]]))
        bits = own == 1
        bits[:, 1:] ^= spans & 1 == 1
        return np.asarray(bits)

    def one_hot(self, index: UInt64s, size: int) -> Bools:
        lines, _ = self._mark(index, _index_bits(size))
        return np.unpackbits(lines, axis=1, count=size, bitorder="little").view(np.bool_)

    def lookup(self, index: UInt64s, tables: Sequence[Words], widths: Sequence[int]) -> list[Words]:
        """The shares of a one-hot line differ in one place, so the sums of the entries that they mark differ
        by the wanted entry or its negative (Wagh, "Pika", 2022). Their counts of marks say which.
        """
        [size] = tables[0].shape
        count = _index_bits(size)
        # Selecting from a long table's two halves sends less than marking the whole.
        halved = 1 << count - 1 > sum(widths) and len(index) << 2 * (count - 1) > _FEW_BITS
        lines, is_upper = self._mark(index, count - halved)
        padded = np.zeros((len(tables), 1 << count), np.uint64)
        padded[:, :size] = [table.low for table in tables]
        marked = _marked_sums(lines, padded.reshape(len(tables) << halved, -1))
        counts = np.bitwise_count(lines).sum(1, dtype=np.uint8)
        if not self._link.leads:
            marked, counts = -marked, counts + 1
        entries = [Words(column[:, None]) for column in marked.T]
        if halved:
            lower, upper = entries[::2], entries[1::2]
            steps = self.mask(is_upper, [b - a for a, b in zip(lower, upper, strict=True)], widths)
            entries = [entry + step for entry, step in zip(lower, steps, strict=True)]
        wrong = self.mask(counts & 2 != 0, entries, [width - 1 for width in widths])
        return [(entry - (part << 1))[:, 0] for entry, part in zip(entries, wrong, strict=True)]

    def _mark(self, index: UInt64s, count: int) -> tuple[UInt8s, Bools]:
        """XOR shares of packed one-hot lines for the low `count` bits of an index. Each bit doubles a line.

        Unless the entries are few, the index's next bit comes too.
        """
        if len(index) << 2 * count <= _FEW_BITS:
            return self._mark_at_once(index, 1 << count), np.empty(0, np.bool_)
        own = Words(index).digits(count + 1).T.copy()
        makes = self._makes_carry(own[:count])
        lines, carry = (own[0] << 1 | own[0] ^ self._link.leads)[:, None], makes[0]
        for place in range(1, count):
            # The adder's next carry needs this bit times the XOR of the shares' bits, on the same OTs.
            carried = np.concatenate([lines, own[place, :, None]], 1)
            products = transfers.bit_products(self._link, own[place] ^ carry, carried, min(8, 1 << place))
            upper, carry = products[:, :-1], makes[place] ^ own[place] ^ products[:, -1] & 1
            if 1 << place < 8:
                lines = lines ^ upper | upper << (1 << place)
            else:
                lines = np.concatenate([lines ^ upper, upper], 1)
        return np.asarray(lines), own[count] != carry

    def _mark_at_once(self, index: UInt64s, size: int) -> UInt8s:
        """One party offers the line for each share that the other might hold."""
        own, entries = index.astype(np.int64) % size, np.arange(size)[:, None]
        choosing, offering = self._link.halves(len(own))
        lines = np.packbits(np.eye(size, dtype=np.bool_), axis=1, bitorder="little")
        marks, offers = (own[choosing] == entries).view(np.uint8), lines[(own[offering] + entries) % size]
        length = lines.shape[1]
        halves = transfers.line_products(self._link, marks.ravel(), offers.reshape(-1, length), min(8, size))
        return self._link.rejoin([np.bitwise_xor.reduce(half.reshape(size, -1, length)) for half in halves])

    def _makes_carry(self, own: UInt8s) -> UInt8s:
        return self._joint_product(own.ravel() == 1, 1).bit(0).reshape(own.shape).view(np.uint8)

    def _carries(self, x: Words, width: int) -> tuple[Bools, Bools]:
        """Whether adding the low `width` bits of the two shares carries, and whether it gives all ones."""
        spans = carries.whole_span(self._link, x.digits(width))
        return spans & 1 == 1, spans > 1

    def _joint_product(self, bits: Bools, width: int) -> Words:
        """Shares of one party's bits times the other's."""
        choosing, offering = self._link.halves(len(bits))
        values = Words.of(bits[offering, None], width)
        return Words.join(self._products(bits[choosing, None], values, values, width), self._link.rejoin)[
            :, 0
        ]

    def _products(
        self, choices: UInt8s | Bools, values: Words, tops: Words, width: int
    ) -> tuple[Words, Words]:
        limbs = values.stored(width).limbs()
        top_limbs = limbs if tops is values else tops.stored(width).limbs()
        widths = [width] * values.shape[1]
        chosen, offered = transfers.products(self._link, choices.view(np.uint8), limbs, top_limbs, widths)
        return Words(*chosen), Words(*offered)

    def _lift(self, x: Words, width: int, to: int) -> tuple[Words, Bools]:
        """This party's s and a in the module's identity."""
        own = (x + self._constant(1 << width - 2, x.capacity)).signed(width)
        return own.stored(to), own.bit(width - 1)

    def _constant(self, value: int, width: int) -> Words:
        return Words.of(value if self._link.leads else 0, width)


def _negate(x: Words, condition: Bools) -> Words:
    return x - (x << 1).where(condition)


def _index_bits(size: int) -> int:
    return max(1, (size - 1).bit_length())


def _marked_sums(lines: UInt8s, tables: UInt64s) -> UInt64s:
    """The sum of each table's entries that each packed line marks, as (n, tables)."""
    padded = np.zeros((-(-len(tables) // 4) * 4, 8 * lines.shape[1]), np.uint64)
    padded[: len(tables), : len(tables[0])] = tables
    ways = np.arange(16, dtype=np.uint64)[:, None] >> np.arange(4, dtype=np.uint64) & 1
    totals = np.empty((len(padded) // 4, len(lines), 4), np.uint64)
    for group, out in zip(padded.reshape(len(totals), 4, -1), totals, strict=True):
        kernels.sum_marked(lines, (ways @ group.T.reshape(-1, 4, 4)).ravel(), out)
    return np.concatenate(totals, 1)[:, : len(tables)]
