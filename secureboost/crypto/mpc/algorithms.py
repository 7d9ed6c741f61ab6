"""Operations that are written on `Arithmetic`. Sizes choose how they work, but never their results."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from secureboost.crypto.mpc.arithmetic import Arithmetic
from secureboost.crypto.mpc.backend import prefix_steps
from secureboost.crypto.mpc.shared import Bits, Shared, concatenate

# A step may make this many comparisons where fewer would do, if that saves round trips.
_SPARE_COMPARISONS = 200

Beats = Callable[[list[Shared], list[Shared]], Bits]


def divide(mpc: Arithmetic, numerator: Shared, denominator: Shared, bits: int) -> Shared:
    """`numerator // denominator`, rounded down. The denominator is positive and the quotient fits in `bits`.

    This is long division. A digit comes from comparing the remainder with each multiple of the denominator.
    """
    shape = np.broadcast_shapes(numerator.shape, denominator.shape)
    digit_bits = max(1, (_SPARE_COMPARISONS // max(1, math.prod(shape))).bit_length() - 1)
    width = denominator.bits + bits
    divisor = mpc.extend(denominator, width)[..., None]
    # Adding 2**(bits - 1) to the quotient makes it positive.
    remainder = mpc.extend(numerator, width)[..., None] + divisor * (1 << bits - 1)
    quotient = mpc.constant(np.full(shape, -(1 << bits - 1)), bits + 1)
    for top in range(bits, 0, -digit_bits):
        place = max(0, top - digit_bits)
        remainder, divisor = remainder.narrow(denominator.bits + top), divisor.narrow(denominator.bits + top)
        step = divisor * (1 << place)
        reached = ~mpc.is_negative(remainder - step * np.arange(1, 1 << top - place))
        taken, counted = mpc.select_each(reached, [step, mpc.constant(1, bits + 1 - place)], [0, 0])
        remainder, quotient = remainder - taken.sum(-1, keepdims=True), quotient + (counted.sum(-1) << place)
    if mpc.is_clear and (mpc.is_negative(remainder) ^ ~mpc.less(remainder, divisor)).words.low.any():
        raise OverflowError(f"A denominator is not positive, or a quotient does not fit in {bits} bits.")
    return quotient.narrow(bits)


def highest_bit(mpc: Arithmetic, x: Shared) -> Bits:
    """Which of its `x.bits - 1` bits is the highest set, along a new last axis. Zero has none.

    `x` must not be negative.
    """
    count = x.bits - 1
    if mpc.is_clear and mpc.is_negative(x).words.low.any():
        raise OverflowError("A negative value has no highest bit.")
    if x.size * count <= 8 * _SPARE_COMPARISONS:
        below = mpc.is_negative(x[..., None] - np.array([1 << place for place in range(count)], object))
    else:
        below = ~mpc.to_bits(x)[..., -2::-1]
        for later, earlier in prefix_steps(count):
            order = np.arange(count)
            order[later] = count + np.arange(len(later))
            below = concatenate([below, mpc.both(below[..., later], below[..., earlier])], -1)[..., order]
        below = below[..., ::-1]
    return below ^ concatenate([below, mpc.constant_bits(np.ones((*x.shape, 1), np.bool_))], -1)[..., 1:]


def tournament(mpc: Arithmetic, fields: Sequence[Shared], beats: Beats) -> list[Shared]:
    """The fields of the best entry along the last axis. Of equals, the first wins.

    `beats(later, earlier)` gets two lists of fields and says where the later entry is strictly better. It
    must order the entries as some score would.
    """
    shape = np.broadcast_shapes(*(field.shape for field in fields))
    entries = [field.broadcast_to(shape) for field in fields]
    while (count := entries[0].shape[-1]) > 1:
        size = _group_size(math.prod(shape[:-1]), count)
        if size > 2:
            # The last entry fills the last group. A copy never beats its original.
            places = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
            entries = _round_robin(mpc, [field.take(places, -1) for field in entries], beats)
            continue
        paired = count - count % 2
        earlier, later = ([field[..., first:paired:2] for field in entries] for first in (0, 1))
        winners = mpc.select_each(beats(later, earlier), later, earlier)
        entries = [
            concatenate([won, field[..., paired:]], -1) for won, field in zip(winners, entries, strict=True)
        ]
    return [field[..., 0] for field in entries]


def _group_size(tournaments: int, count: int) -> int:
    """The largest group in which all may meet, then made as small as gives the same number of groups."""
    sizes = range(3, min(count, math.isqrt(2 * _SPARE_COMPARISONS)) + 1)
    fitting = [s for s in sizes if tournaments * -(-count // s) * math.comb(s, 2) <= _SPARE_COMPARISONS]
    return -(-count // -(-count // max(fitting, default=2)))


def _round_robin(mpc: Arithmetic, groups: list[Shared], beats: Beats) -> list[Shared]:
    """The winner along the last axis beats every earlier entry, and no later one beats it."""
    size = groups[0].shape[-1]
    earlier, later = np.triu_indices(size, 1)
    beaten = beats([field.take(later, -1) for field in groups], [field.take(earlier, -1) for field in groups])
    by_entry = np.argsort(np.concatenate([later, earlier])).reshape(size, size - 1)
    won = concatenate([beaten, ~beaten], -1).take(by_entry, -1)
    while (count := won.shape[-1]) > 1:
        half = count // 2
        won = concatenate([mpc.both(won[..., :half], won[..., half : 2 * half]), won[..., 2 * half :]], -1)
    return [field.sum(-1) for field in mpc.select_each(won[..., 0], groups, [0] * len(groups))]
