"""Where each row's and each cell's (g, h) sit in a plaintext. Both parties derive it from public sizes.

A field is one signed sum, a slot is two fields (g below h), and a block is the slots that one ciphertext
holds of one row. A plaintext is a sequence of positions, `spacing` bits apart, each with room for a block.

With k rows a ciphertext, row j sits at position j. The passive party shifts a ciphertext so that the row
it wants lands at the cell's position, and the other rows land in the k - 1 positions on either side. That
garbage is masked. Neighbouring cells have one gap between them; with k = 3 a reply is, from bit 0:

    gap gap CELL gap gap CELL gap gap
"""

from dataclasses import dataclass, replace
from typing import TypeVar

from secureboost import limits
from secureboost.errors import ProtocolError

VALUE_BITS = 30
# A mask is 40 bits wider than the garbage it hides; two more keep their sum positive and inside the gap.
GUARD_BITS = 42

# Costs at 2048 bits, in products modulo n^2. Encryptions and replies grow with the key's length.
_ENCRYPTION = 60
_UPLOAD = 15
_REPLY = 2400


@dataclass(frozen=True)
class Layout:
    key_bits: int
    rows: int
    slots: int
    rows_per_ciphertext: int

    def __post_init__(self) -> None:
        if self.key_bits not in limits.KEY_SIZES:
            raise ProtocolError(f"The key must have one of these sizes in bits: {limits.KEY_SIZES}.")
        if not 1 <= self.rows <= limits.MAX_ROWS:
            raise ProtocolError(f"A layout must have from 1 to {limits.MAX_ROWS:,} rows.")
        if not 1 <= self.slots <= limits.MAX_SLOTS:
            raise ProtocolError(f"A layout must have from 1 to {limits.MAX_SLOTS:,} slots.")
        if not 1 <= self.rows_per_ciphertext <= self.most_rows_per_ciphertext:
            raise ProtocolError("The layout's rows do not fit in a ciphertext.")

    @property
    def field_bits(self) -> int:
        """Room for the sum of all rows, and a sign."""
        return self.rows.bit_length() + VALUE_BITS + 1

    @property
    def ciphertexts_per_row(self) -> int:
        return -(-self.slots // (self._plaintext_bits // (2 * self.field_bits)))

    @property
    def slots_per_block(self) -> int:
        return -(-self.slots // self.ciphertexts_per_row)

    @property
    def block_bits(self) -> int:
        return 2 * self.field_bits * self.slots_per_block

    @property
    def spacing(self) -> int:
        return self.block_bits + (GUARD_BITS if self.rows_per_ciphertext > 1 else 0)

    @property
    def most_rows_per_ciphertext(self) -> int:
        """The largest k for which a reply holds one block and both its gaps: 2k - 1 positions."""
        return max(1, (self._plaintext_bits // (self.block_bits + GUARD_BITS) + 1) // 2)

    @property
    def blocks_per_reply(self) -> int:
        """A cell takes `ciphertexts_per_row` blocks."""
        last_gap = self.rows_per_ciphertext - 1
        return (self._plaintext_bits // self.spacing - last_gap) // self.rows_per_ciphertext

    @property
    def terms_per_cell(self) -> int:
        """The products kept for a cell: one for each block of a row, and each position in a ciphertext."""
        return self.ciphertexts_per_row * self.rows_per_ciphertext

    @property
    def terms_per_reply(self) -> int:
        return self.blocks_per_reply * self.rows_per_ciphertext

    @property
    def ciphertext_bytes(self) -> int:
        return self.key_bits // 4

    @property
    def ciphertexts(self) -> int:
        """How many the active party sends."""
        return -(-self.rows // self.rows_per_ciphertext) * self.ciphertexts_per_row

    def replies(self, cells: int) -> int:
        """How many ciphertexts come back."""
        return -(-cells * self.ciphertexts_per_row // self.blocks_per_reply)

    def products(self, features: int, cells: int) -> int:
        """Both parties' work for one upload, in products modulo n^2, summing one feature a pass."""
        powers = self.ciphertexts * _ENCRYPTION + self.replies(cells) * _REPLY
        sums = self.rows * self.ciphertexts_per_row * features + cells * self.terms_per_cell
        return powers * self.key_bits // 2048 + sums

    @property
    def _plaintext_bits(self) -> int:
        return self.key_bits - 1


AnyLayout = TypeVar("AnyLayout", bound=Layout)


def choose_layout(key_bits: int, rows: int, slots: int, features: int, cells: int) -> Layout:
    """The cheapest layout for one upload from which `cells` sums will come back in all."""
    return cheapest(Layout(key_bits, rows, slots, 1), features, cells)


def cheapest(layout: AnyLayout, features: int, cells: int) -> AnyLayout:
    """This layout with the best number of rows in a ciphertext."""
    counts = range(1, layout.most_rows_per_ciphertext + 1)
    layouts = (replace(layout, rows_per_ciphertext=count) for count in counts)
    return min(layouts, key=lambda layout: layout.products(features, cells) + layout.ciphertexts * _UPLOAD)
