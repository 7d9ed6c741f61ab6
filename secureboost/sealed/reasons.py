"""A row's strongest reasons, ranked on shares, so that their names and their order are all that is opened."""

import numpy as np

from secureboost.arrays import Bools, Int64s
from secureboost.crypto.mpc import ACTIVE, Arithmetic, Shared, concatenate
from secureboost.sealed.explanation import add_by

# Up to this many reasons all meet each other at once. More would save flights and cost comparisons.
_BLOCK = 16


def credits_by_reason(
    mpc: Arithmetic, credits: Shared, explained: Int64s | None, held: Bools | None, reason_of: Int64s
) -> Shared:
    """From (rows, outputs, groups) to (rows, reasons). Only the active party has `explained` and `held`.

    `explained` is each row's output. With one output, 1 is its negative: the other of two classes.
    `reason_of` names each group's reason. Under a left join it then names them again, for the rows that the
    group's owner lacks, and `held` is (rows, groups).
    """
    rows, outputs, groups = credits.shape
    owners = np.full(rows, ACTIVE)
    options = concatenate([credits, -credits], 1) if outputs == 1 else credits
    chosen = np.zeros(rows, np.int64) if explained is None else explained
    credits = mpc.switch(owners, chosen[:, None] == np.arange(options.shape[1])).apply(options).sum(1)
    if len(reason_of) > groups:
        kept = mpc.switch(owners, np.zeros((rows, groups), np.bool_) if held is None else held).apply(credits)
        credits = concatenate([kept, credits - kept], 1)
    return add_by(credits, reason_of, int(reason_of.max()) + 1)


def strongest(mpc: Arithmetic, credits: Shared, count: int) -> Shared:
    """Return (rows, count): the positions of the largest positive credits, counted from 1, and then zeros.

    Of equal credits the earlier comes first. A difference of two credits must fit their width.
    """
    rows, reasons = credits.shape
    names = mpc.constant(np.arange(1, reasons + 1), reasons.bit_length() + 1).broadcast_to(credits.shape)
    while True:
        blocks = -(-credits.shape[1] // max(_BLOCK, 3 * count))
        credits, names = _in_blocks(credits, blocks), _in_blocks(names, blocks)
        placed = mpc.equal(_places(mpc, credits, count)[..., None], np.arange(count))
        fields = [names] if blocks == 1 else [names, credits]
        best = mpc.select_each(placed, [field[..., None] for field in fields], [0] * len(fields))
        names, credits = (field.sum(2).reshape(rows, -1) for field in (best[0], best[-1]))
        if blocks == 1:
            return names


def _in_blocks(values: Shared, blocks: int) -> Shared:
    padding = (0, 0), (0, -values.shape[1] % blocks)
    return values.rearrange(lambda limb: np.pad(limb, padding).reshape(len(limb), blocks, -1))


def _places(mpc: Arithmetic, credits: Shared, count: int) -> Shared:
    """How many credits along the last axis come before each. One that is not positive is `count` later."""
    size = credits.shape[-1]
    earlier, later = np.triu_indices(size, 1)
    gaps = concatenate([credits[..., earlier] - credits[..., later], -credits], -1)
    facts = mpc.to_integer(mpc.is_negative(gaps), (size + count).bit_length() + 1)
    overtaken, positive = facts[..., : len(later)], facts[..., len(later) :]
    moves = add_by(overtaken, earlier, size) - add_by(overtaken, later, size)
    return moves + np.arange(size) + (1 - positive) * count
