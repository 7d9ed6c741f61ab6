"""Packing rows into plaintexts, masking the replies, and unpacking the sums, all by a `Layout`."""

import numpy as np

from secureboost.arrays import Int32s, Int64s, UInt64s
from secureboost.compiled import compiled
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.layout import VALUE_BITS, Layout
from secureboost.errors import ProtocolError


def pack_rows(layout: Layout, n: int, pairs: Int64s, slots: Int32s, span: range) -> UInt64s:
    """The plaintexts numbered `span` of an upload, modulo n."""
    digits = np.zeros((len(span), layout.key_bits // 32), np.int64)
    shape = layout.rows_per_ciphertext, layout.ciphertexts_per_row, layout.slots_per_block
    _place(digits, pairs, slots, span.start, shape, layout.spacing, layout.field_bits)
    _carry(digits, words.from_ints([n], layout.key_bits)[0].view(np.uint32).astype(np.int64))
    return digits.astype(np.uint32).view(np.uint64)


@compiled
def _place(
    digits: Int64s,
    pairs: Int64s,
    slots: Int32s,
    first: int,
    shape: tuple[int, int, int],
    spacing: int,
    field_bits: int,
) -> None:
    """Write signed values into base-2^32 digits. Fields are at least 32 bits apart, so no two meet in one."""
    rows_per_ciphertext, ciphertexts_per_row, slots_per_block = shape
    for plaintext in range(len(digits)):
        group, block = divmod(first + plaintext, ciphertexts_per_row)
        first_row = group * rows_per_ciphertext
        for row in range(first_row, min(first_row + rows_per_ciphertext, len(pairs))):
            for pair in range(slots.shape[1]):
                slot = slots[row, pair] - block * slots_per_block
                if 0 <= slot < slots_per_block:
                    for side in range(2):
                        bit = (row - first_row) * spacing + (2 * slot + side) * field_bits
                        digits[plaintext, bit >> 5] += pairs[row, pair, side] << (bit & 31)


@compiled
def _carry(digits: Int64s, modulus: Int64s) -> None:
    """Bring every digit into [0, 2^32). The first sweep finds the sign; the second adds n if negative."""
    for plaintext in range(len(digits)):
        negative = 0
        for _ in range(2):
            carry = 0
            for digit in range(len(modulus)):
                carry += digits[plaintext, digit] + (modulus[digit] & negative)
                digits[plaintext, digit] = carry & 0xFFFFFFFF
                carry >>= 32
            negative = carry


class ReplyFormat:
    """The bits of a reply's plaintext. The passive party adds `masks`; the active party calls `unpack`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        k = layout.rows_per_ciphertext
        blocks = [(block * k + k - 1) * layout.spacing for block in range(layout.blocks_per_reply)]
        fields = [start + bit for start in blocks for bit in range(0, layout.block_bits, layout.field_bits)]
        end = (layout.terms_per_reply + k - 1) * layout.spacing
        gaps = list(zip([0] + [start + layout.block_bits for start in blocks], [*blocks, end], strict=True))
        gaps = gaps if k > 1 else []
        # The bias lifts every signed field and gap above zero, so that none borrows from the next.
        bias = sum(1 << (start + layout.field_bits - 1) for start in fields)
        bias += sum(1 << (stop - 2) for _, stop in gaps)
        noise = sum((1 << (stop - 2)) - (1 << start) for start, stop in gaps)
        unused = (1 << layout.key_bits) - (1 << end)
        self._fields = np.array(fields)
        self._bias, self._noise, self._unused = words.from_ints([bias, noise, unused], layout.key_bits)

    def masks(self, count: int) -> UInt64s:
        masks: UInt64s = words.random_bits(count, self._layout.key_bits) & self._noise | self._bias
        return masks

    def unpack(self, plaintexts: UInt64s) -> Int64s:
        """The signed sums, of shape (blocks, slots a block, 2)."""
        layout = self._layout
        fields = words.bit_fields(plaintexts, 64, self._fields, layout.field_bits)
        sums = fields.view(np.int64) - (1 << (layout.field_bits - 1))
        if (plaintexts & self._unused).any() or (np.abs(sums) > layout.rows << VALUE_BITS).any():
            raise SumOutOfRangeError("A decrypted sum is out of range.")
        return sums.reshape(-1, layout.slots_per_block, 2)


def by_cell(layout: Layout, cells: int, blocks: Int64s) -> Int64s:
    """(cells, slots, 2), from the blocks of all the replies."""
    parts = layout.ciphertexts_per_row
    padded = blocks[: cells * parts].reshape(cells, parts * layout.slots_per_block, 2)
    return np.ascontiguousarray(padded[:, : layout.slots])


class SumOutOfRangeError(ProtocolError):
    """A reply decrypts to a number that the rows sent cannot add up to."""
