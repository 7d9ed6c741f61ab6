"""Each operation against Python's integers, on the clear twin and between two real parties."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from secureboost.crypto.mpc import (
    MAX_BITS,
    WORD_BITS,
    clear_twin,
    concatenate,
    divide,
    highest_bit,
    link,
    stack,
    tournament,
    transfers,
)
from tests.crypto.mpc_parties import Federation, share, share_bits
from tests.manual import blocks

COUNT = 6
examples = settings(max_examples=40)


@pytest.fixture(scope="module")
def pair():
    return Federation()


def widths(low=1, high=MAX_BITS):
    edges = [bits for bits in (low, low + 1, 62, 63, 64, 65, high - 1, high) if low <= bits <= high]
    return st.sampled_from(edges) | st.integers(low, high)


def integers(bits):
    limit = 1 << bits - 1
    edges = [value for value in (-limit, 1 - limit, -1, 0, 1, limit - 1) if -limit <= value < limit]
    return st.sampled_from(edges) | st.integers(-limit, limit - 1)


def lists(elements, size=COUNT):
    return st.lists(elements, min_size=size, max_size=size)


class Secret:
    """Values, and second shares that sit on the edges of their ring as often as not."""

    def __init__(self, data, bits, values=None):
        self.bits = bits
        self.values = np.array(data.draw(lists(integers(bits) if values is None else values)), object)
        self._second = data.draw(lists(integers(bits + 1) | integers(bits) | integers(128)))

    def on(self, mpc):
        return share(mpc, self.values, self.bits, self._second)


def width_of(values):
    return max(int(value if value >= 0 else ~value).bit_length() + 1 for value in np.ravel(values))


def plain(*arrays):
    return [np.asarray(array).tolist() for array in arrays]


@examples
@given(data=st.data(), bits=widths(1, MAX_BITS - 6), shift=st.integers(0, 70))
def test_local_operations(pair, data, bits, shift):
    x, y = Secret(data, bits + 6, integers(bits)), Secret(data, bits + 6, integers(bits))
    a, b, public, shift = x.values, y.values, np.arange(COUNT) - 3, min(shift, MAX_BITS - bits - 6)

    def program(mpc):
        u, v = x.on(mpc), y.on(mpc)
        table = stack([u, v], 1)
        return [
            *(u + v, u - v.narrow(bits + 2), -u, 3 - u, public + u, u * public, u << shift, u.narrow(bits)),
            *(
                table.sum(0),
                table.sum(),
                u.cumsum(0),
                u[2] + v[3],
                u[1] * -3,
                table.transpose().take([1, 1], 1),
            ),
            *(concatenate([u[4:], v[:1]]), u.total(np.diff)),
        ]

    table = np.stack([a, b], 1)
    assert pair.values(program) == plain(
        *(a + b, a - b, -a, 3 - a, public + a, a * public, a << shift, a),
        *(table.sum(0), table.sum(), a.cumsum(), a[2] + b[3], a[1] * -3, table.T.take([1, 1], 1)),
        *(np.concatenate([a[4:], b[:1]]), np.diff(a)),
    )


@examples
@given(data=st.data(), bits=widths())
def test_extend_and_truncate(pair, data, bits):
    x, wider, shift = Secret(data, bits), data.draw(widths(bits)), data.draw(widths(0, bits - 1))
    result = pair.values(lambda mpc: [mpc.extend(x.on(mpc), wider), mpc.truncate(x.on(mpc), shift)])
    assert result == plain(x.values, x.values >> shift)


@examples
@given(data=st.data(), bits=widths(1, MAX_BITS - 1))
def test_multiply(pair, data, bits):
    other = data.draw(widths(1, MAX_BITS - bits))
    # An operand may be wider than its values, and than the product.
    x, y = Secret(data, data.draw(widths(bits)), integers(bits)), Secret(data, other)
    products = x.values[:, None] * y.values
    to = data.draw(widths(width_of(products)))

    def program(mpc):
        u, v = x.on(mpc), y.on(mpc)
        private = [mpc.multiply_private(u[:, None], owner, y.values, (COUNT,), other, to) for owner in (0, 1)]
        return [mpc.multiply(u, v, to), mpc.multiply(u[:, None], v, to), mpc.multiply(u[0], v, to), *private]

    assert pair.values(program) == plain(products.diagonal(), products, products[0], products, products)


@examples
@given(data=st.data(), bits=widths(1, WORD_BITS))
def test_square(pair, data, bits):
    x = Secret(data, data.draw(st.just(bits) | widths(bits)), integers(bits))
    to = data.draw(widths(width_of(x.values**2)))
    assert pair.values(lambda mpc: [mpc.square(x.on(mpc), to)]) == plain(x.values**2)


@examples
@given(data=st.data(), bits=widths(), other=st.none() | widths())
def test_comparisons(pair, data, bits, other):
    x, y = Secret(data, bits), Secret(data, other or bits)
    a, b = x.values[:, None], y.values

    def program(mpc):
        u, v = x.on(mpc)[:, None], y.on(mpc)
        return [mpc.is_negative(u), mpc.less(u, v), *mpc.compare(u, v), mpc.equal(u, a.T), mpc.less(a.T, u)]

    assert pair.values(program) == plain(a < 0, a < b, a < b, a == b, a == a.T, a > a.T)


@pytest.mark.parametrize("bits", [1, 2, 4, 6])
def test_every_value_and_every_share_of_a_small_width(pair, bits):
    values, second = np.meshgrid(np.arange(-(1 << bits - 1), 1 << bits - 1), np.arange(2 << bits))

    def program(mpc):
        x = share(mpc, values, bits, second)
        same = [mpc.extend(x, 70), mpc.truncate(x, bits - 1), mpc.square(x), mpc.multiply(x, x[::-1])]
        return [*same, mpc.is_negative(x), *mpc.compare(x, 0)]

    assert pair.values(program) == plain(
        values, values >> bits - 1, values**2, values**2, values < 0, values < 0, values == 0
    )


@pytest.mark.parametrize("bits", [11, 21, 64, 127])
def test_a_carry_runs_through_every_digit(pair, bits):
    """One share is all ones up to each place in turn."""
    second = np.array([[(1 << place) - 1] * 3 for place in range(bits + 1)], object)
    values = np.broadcast_to([-1, 0, 1], second.shape)

    def program(mpc):
        x = share(mpc, values, bits, second)
        return [mpc.is_negative(x), mpc.equal(x, 0), mpc.truncate(x, bits - 2)]

    assert pair.values(program) == plain(values < 0, values == 0, values >> 1)


@examples
@given(data=st.data(), bits=widths(), copies=st.sampled_from([1, 50]))
def test_to_bits_and_highest_bit(pair, data, bits, copies):
    x = Secret(data, bits)
    size = Secret(data, bits, st.integers(1, bits).flatmap(integers).map(lambda value: max(value, ~value)))

    def program(mpc):
        return [mpc.to_bits(x.on(mpc)), highest_bit(mpc, size.on(mpc).broadcast_to((copies, COUNT)))[-1]]

    highest = [[value.bit_length() == place for place in range(1, bits)] for value in size.values]
    assert pair.values(program) == plain(x.values[:, None] >> np.arange(bits).astype(object) & 1, highest)


@pytest.mark.parametrize("size", [1, 2, 5, 8, 16, 512, 1000])
def test_every_entry_of_a_table_in_a_large_batch(pair, size):
    rng = np.random.default_rng(size)
    index, sizes = np.arange(1100) % size, [1, 11, 30, 46, 63]
    tables = [rng.integers(-(1 << bits - 1), 1 << bits - 1, size) for bits in sizes]

    def program(mpc):
        shared = share(mpc, index, 11)
        return [*mpc.lookup(shared, tables, sizes), mpc.one_hot(shared, size)]

    assert pair.values(program) == plain(*(table[index] for table in tables), np.eye(size, dtype=bool)[index])


@pytest.mark.parametrize("size", [5, 8, 16, 33])
def test_a_narrow_table_in_a_large_batch(pair, size):
    index, table = np.arange(1100) % size, -(np.arange(size) % 3 % 2)
    assert pair.values(lambda mpc: mpc.lookup(share(mpc, index, 7), [table], [1])) == plain(table[index])


@pytest.mark.parametrize("count", [1, 30, 300, 3000])
@pytest.mark.parametrize("bits", [7, 23, 38, 107])
def test_carries_are_right_however_many_are_found_at_once(pair, count, bits):
    """The count decides how digits are found and how many are joined. Small values make long runs."""
    rng = np.random.default_rng(count)
    values = rng.integers(-2, 2, count).astype(object) << rng.integers(0, bits - 1, count).astype(object)

    def program(mpc):
        x = share(mpc, values, bits)
        return [*mpc.compare(x, 0), mpc.truncate(x, bits - 3)]

    expected = [values < 0, values == 0, values >> bits - 3]
    assert pair.values(program) == [each.tolist() for each in expected]


def test_bits(pair):
    a, b, first, second = np.array(list(itertools.product([False, True], repeat=4))).T

    def program(mpc):
        u, v = share_bits(mpc, a, first), share_bits(mpc, b, second)
        numbers = [mpc.to_integer(u, bits) for bits in (2, 63, 64, 127)]
        return [u ^ v, ~u, u & b, u ^ b, mpc.both(u, v), mpc.either(u[:, None], v), *numbers]

    assert pair.values(program) == plain(a ^ b, ~a, a & b, a ^ b, a & b, a[:, None] | b, a, a, a, a)


@examples
@given(data=st.data(), sizes=st.lists(widths(), min_size=1, max_size=4), bits=lists(st.booleans(), 2 * COUNT))
def test_select(pair, data, sizes, bits):
    xs, ys = ([Secret(data, size) for size in sizes] for _ in range(2))
    chosen = np.array(bits[:COUNT])

    def program(mpc):
        condition = share_bits(mpc, chosen, bits[COUNT:])
        each = mpc.select_each(condition, [x.on(mpc) for x in xs], [y.on(mpc)[:, None] for y in ys])
        return [
            *each,
            mpc.select(condition, xs[0].on(mpc), ys[-1].on(mpc)),
            mpc.select(condition, -1, ys[0].on(mpc)),
        ]

    assert pair.values(program) == plain(
        *(np.where(chosen, x.values, y.values[:, None]) for x, y in zip(xs, ys, strict=True)),
        np.where(chosen, xs[0].values, ys[-1].values),
        np.where(chosen, -1, ys[0].values),
    )


@examples
@given(
    data=st.data(), sizes=lists(widths(), 2), owners=lists(st.integers(0, 1)), bits=lists(st.booleans(), 18)
)
def test_a_switch_can_be_applied_again_and_again(pair, data, sizes, owners, bits):
    x, y, bits = Secret(data, sizes[0]), Secret(data, sizes[1]), np.reshape(bits, (COUNT, 3))

    def program(mpc):
        # A party passes nonsense for the bits that it does not own.
        switch = mpc.switch(owners, bits ^ np.array([[not mpc.plays(owner)] for owner in owners]))
        return [switch.apply(x.on(mpc)[:, None]), switch.apply(y.on(mpc).reshape(1, 3, 2))]

    assert pair.values(program) == plain(bits * x.values[:, None], bits[..., None] * y.values.reshape(3, 2))


@examples
@given(data=st.data(), size=st.integers(1, 70), sizes=st.lists(widths(1, WORD_BITS), min_size=1, max_size=5))
def test_lookup_and_one_hot(pair, data, size, sizes):
    index = Secret(data, data.draw(widths(width_of(size - 1))), st.integers(0, size - 1))
    tables = [np.resize(data.draw(lists(integers(bits), 11)), size) for bits in sizes]
    at = index.values.astype(int)
    result = pair.values(
        lambda mpc: [*mpc.lookup(index.on(mpc), tables, sizes), mpc.one_hot(index.on(mpc), size)]
    )
    assert result == plain(*(table[at] for table in tables), at[:, None] == np.arange(size))


@examples
@given(data=st.data(), shift=st.integers(1, 62), second=lists(integers(64)))
def test_noisy_sums_are_rounded_exactly(pair, data, shift, second):
    bits = data.draw(widths(1, WORD_BITS - shift))
    x = Secret(data, bits)
    noise = np.array(data.draw(lists(integers(shift).map(lambda value: max(value, ~value)))), np.uint64)
    second = np.array(second, np.int64).view(np.uint64)

    def program(mpc):
        words = mpc.to_words(x.on(mpc)) << shift
        if mpc.plays(0):
            words += noise
        if not mpc.is_clear:
            words += second if mpc.plays(0) else -second
        return [mpc.round_noisy(words, shift, bits), mpc.from_words(mpc.to_words(x.on(mpc)), bits)]

    assert pair.values(program) == plain(x.values, x.values)


@settings(max_examples=25)
@given(data=st.data(), bits=widths(2, 100), count=st.sampled_from([1, COUNT]))
def test_divide(pair, data, bits, count):
    quotient_bits = data.draw(widths(1, MAX_BITS - bits))
    denominator = Secret(data, bits, integers(bits).map(lambda value: max(1, value, ~value)))
    quotients = np.array(data.draw(lists(integers(quotient_bits))), object)
    remainders = [data.draw(st.sampled_from([0, d - 1]) | st.integers(0, d - 1)) for d in denominator.values]
    numerators = quotients * denominator.values + np.array(remainders, object)

    def program(mpc):
        numerator = share(mpc, numerators, width_of(numerators))
        return [divide(mpc, numerator[:count], denominator.on(mpc)[:count], quotient_bits)]

    assert pair.values(program) == plain(quotients[:count])


@pytest.mark.parametrize("count", [1, 2, 3, 5, 7, 12, 33, 200])
@pytest.mark.parametrize("tournaments", [1, 9, 80])
def test_the_first_of_the_best_wins_a_tournament(pair, tournaments, count):
    scores = np.random.default_rng(count).integers(-3, 3, (tournaments, count))

    def program(mpc):
        fields = [share(mpc, scores, 4), mpc.constant(np.arange(count), 9)]
        return tournament(mpc, fields, lambda later, earlier: mpc.less(earlier[0], later[0]))

    assert pair.values(program) == plain(scores.max(1), scores.argmax(1))


def everything(mpc, a, b):
    """`a` and `b` are (n, k), with values of up to 20 bits."""
    x, y = share(mpc, a, 20), share(mpc, b, 70)
    less, index = mpc.less(x, y), share(mpc, a & 7, 5)
    switch = mpc.switch(np.arange(len(a)) % 3 % 2, a[:, 0] > 0)
    return [
        *(mpc.multiply(x, y), mpc.multiply(x[:, :1], y), mpc.square(x), mpc.truncate(x, 7), less),
        *(mpc.select(less[:, :1], x, y), switch.apply(x), switch.apply(y), mpc.one_hot(index, 8)),
        *mpc.lookup(index, [np.arange(8) ** 2], [7]),
    ]


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 70), (101, 3)])
def test_work_in_many_batches_and_messages_gives_the_same(pair, monkeypatch, shape):
    monkeypatch.setattr(transfers, "BATCH_TRANSFERS", 90)
    monkeypatch.setattr(transfers, "BATCH_WORDS", 500)
    monkeypatch.setattr(link, "MESSAGE_BYTES", 50)
    a, b = np.random.default_rng(0).integers(-(2**19), 2**19, (2, *shape))
    first = a[:, :1]
    assert pair.values(lambda mpc: everything(mpc, a, b)) == plain(
        *(a * b, first * b, a * a, a >> 7, a < b),
        *(
            np.where(first < b[:, :1], a, b),
            (first > 0) * a,
            (first > 0) * b,
            (a & 7)[..., None] == np.arange(8),
        ),
        (a & 7) ** 2,
    )


def test_arrays_without_columns(pair):
    def program(mpc):
        x, column = mpc.constant(np.zeros((3, 0), int), 70), mpc.constant(np.zeros((3, 1), int), 9)
        selected = mpc.select(mpc.is_negative(column), x)
        return [mpc.multiply(column, x), selected, mpc.switch([0, 1, 1], np.ones(3, bool)).apply(x)]

    assert pair.values(program) == [[[], [], []]] * 3


def test_a_large_array_stays_exact_and_its_messages_small(pair):
    a, b = np.random.default_rng(1).integers(-(2**19), 2**19, (2, 6000, 3))
    assert pair.values(lambda mpc: everything(mpc, a, b))[0] == (a * b).tolist()
    assert max(len(message) for end in pair.channels for message in end.received) <= link.MESSAGE_BYTES


OVERFLOWS = {
    "sum": lambda mpc, x: x + x,
    "negation": lambda mpc, x: -(-x - 1),
    "total": lambda mpc, x: x.sum(),
    "total that wraps to zero": lambda mpc, x: (x[0].broadcast_to((8,)) - (1 << x.bits - 2) + 1).sum(),
    "narrowing": lambda mpc, x: x.narrow(x.bits - 1),
    "public product": lambda mpc, x: x * 2,
    "public product that wraps": lambda mpc, x: x * 4,
    "product that wraps": lambda mpc, x: mpc.multiply(x, x, x.bits),
    "square that wraps": lambda mpc, x: mpc.square(x, x.bits),
    "constant": lambda mpc, x: mpc.constant(1 << x.bits - 1, x.bits),
    "input": lambda mpc, x: mpc.input(1, np.array([2**64 - 1], np.uint64), (1,), 8),
    "index": lambda mpc, x: mpc.lookup(mpc.constant(3, 4), [np.arange(3)], [4]),
    "negative index": lambda mpc, x: mpc.one_hot(mpc.constant(-1, 4), 4),
    "negative highest bit": lambda mpc, x: highest_bit(mpc, -x),
    "noise": lambda mpc, x: mpc.round_noisy(np.array([8], np.uint64), 4, 8),
    "large quotient": lambda mpc, x: divide(mpc, mpc.constant(8, 8), mpc.constant(1, 8), 4),
    "small quotient": lambda mpc, x: divide(mpc, mpc.constant(-9, 8), mpc.constant(1, 8), 4),
    "zero denominator": lambda mpc, x: divide(mpc, mpc.constant(0, 8), mpc.constant(0, 8), 4),
    "negative denominator": lambda mpc, x: divide(mpc, mpc.constant(3, 8), mpc.constant(-1, 8), 4),
}


@pytest.mark.parametrize("bits", [20, WORD_BITS, 64, MAX_BITS])
@pytest.mark.parametrize("name", OVERFLOWS)
def test_the_twin_raises_where_shares_would_be_silently_wrong(name, bits):
    twin = clear_twin()
    largest = twin.constant(np.array([(1 << bits - 1) - 1] * 2, object), bits)
    with pytest.raises(OverflowError):
        OVERFLOWS[name](twin, largest)


def test_a_secret_can_be_neither_branched_on_nor_printed():
    x = clear_twin().constant(np.array([12345]), 20)
    assert "12345" not in repr(x)
    with pytest.raises(TypeError, match="branch"):
        bool(x)


def test_the_example_in_the_docs_runs():
    [example] = blocks("docs/arithmetic.md", "python")
    names = {}
    exec(example, names)
    assert names["mpc"].open(names["product"], None, "test").tolist() == [30, -100]
