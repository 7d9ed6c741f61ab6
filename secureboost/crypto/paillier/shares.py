"""Plaintexts for the sealed mode, where the key holder sends secret shares and must not learn their sums.

Every field of a reply, wanted or garbage, gets a mask 40 bits longer than anything that it can hold.
"""

from dataclasses import dataclass

import numpy as np

from secureboost.arrays import Int64s, UInt64s
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.layout import Layout

MASK_MARGIN = 40


@dataclass(frozen=True)
class ShareLayout(Layout):
    """A slot holds two vectors' shares, which are unsigned and a word wide at most."""

    share_bits: int

    @property
    def sum_bits(self) -> int:
        """A gap takes garbage from the cells on both sides, so twice the rows can meet in a field."""
        return self.share_bits + (2 * self.rows).bit_length()

    @property
    def field_bits(self) -> int:
        return self.sum_bits + MASK_MARGIN + 1


def pack_shares(layout: ShareLayout, vectors: UInt64s, span: range) -> UInt64s:
    """The plaintexts numbered `span` of an upload of `vectors`, which is (vectors, rows)."""
    k, fields = layout.rows_per_ciphertext, 2 * layout.slots_per_block
    groups, blocks = np.divmod(np.arange(span.start, span.stop), layout.ciphertexts_per_row)
    rows = groups[:, None, None] * k + np.arange(k)[:, None]
    chosen = blocks[:, None, None] * fields + np.arange(fields)
    values = vectors[chosen.clip(max=len(vectors) - 1), rows.clip(max=layout.rows - 1)]
    values &= np.uint64((1 << layout.share_bits) - 1)
    values *= (chosen < len(vectors)) & (rows < layout.rows)
    word, skip = np.divmod(_field_starts(layout, range(k)), 64)
    plaintexts = np.zeros((len(span), layout.key_bits // 64 + 1), np.uint64)
    for value, at, shift in zip(values.reshape(len(span), -1).T, word, skip.astype(np.uint64), strict=True):
        plaintexts[:, at] |= value << shift
        plaintexts[:, at + 1] |= value >> (np.uint64(64) - shift)
    return plaintexts[:, :-1].copy()


class MaskedReplies:
    """The owner of the bins adds `masks`, and keeps them as its shares. The key holder calls `unpack`."""

    def __init__(self, layout: ShareLayout) -> None:
        k = layout.rows_per_ciphertext
        everywhere = _field_starts(layout, range(layout.terms_per_reply + k - 1))
        noise = sum((1 << layout.field_bits - 1) - 1 << int(start) for start in everywhere)
        self._layout, self._noise = layout, words.from_ints([noise], layout.key_bits)
        self._sums = _field_starts(layout, range(k - 1, layout.terms_per_reply, k))
        self._drawn: list[Int64s] = []

    def masks(self, count: int) -> UInt64s:
        """For the next `count` replies."""
        masks = words.random_bits(count, self._layout.key_bits) & self._noise
        self._drawn.append(self.unpack(masks))
        return masks

    def drawn(self) -> Int64s:
        """The masks of all the replies so far, as `unpack` gives them."""
        return np.concatenate(self._drawn)

    def unpack(self, plaintexts: UInt64s) -> Int64s:
        """The low bits of each sum's field, of shape (blocks, slots a block, 2)."""
        fields = words.bit_fields(plaintexts, 64, self._sums, self._layout.share_bits)
        return fields.view(np.int64).reshape(-1, self._layout.slots_per_block, 2)


def _field_starts(layout: Layout, positions: range) -> Int64s:
    blocks = np.array(positions, np.int64)[:, None] * layout.spacing
    return (blocks + np.arange(0, layout.block_bits, layout.field_bits)).ravel()
