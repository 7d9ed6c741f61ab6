"""What the parties of `crypto.mpc` receive: its size, its randomness, and the refusal of malformed input."""

import itertools
import math
from operator import xor

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secureboost.crypto.mpc import Bits, link
from secureboost.crypto.ot import silent
from secureboost.crypto.ot.hashing import BLOCKS_PER_KEY, BlockHash
from secureboost.crypto.ot.silent import SilentReceiver, SilentSender
from secureboost.errors import ProtocolError
from tests.crypto.channels import channel_pair, run_parties
from tests.crypto.mpc_parties import Federation

ROWS = 1024
OPERATIONS = {
    "extend": lambda mpc, x, bit: mpc.extend(x, 80),
    "multiply": lambda mpc, x, bit: mpc.multiply(x, x << 60),
    "square": lambda mpc, x, bit: mpc.square(x),
    "private factor": lambda mpc, x, bit: mpc.multiply_private(x, 1, bit.words.low, (ROWS,), 4, 16),
    "truncate": lambda mpc, x, bit: mpc.truncate(x, 6),
    "round": lambda mpc, x, bit: mpc.round_noisy(mpc.to_words(x) << 20, 20, x.bits),
    "compare": lambda mpc, x, bit: mpc.less(x, 5),
    "compare a few": lambda mpc, x, bit: mpc.less(x[:64] << 20, 5),
    "equal": lambda mpc, x, bit: mpc.equal(x, 0),
    "and": lambda mpc, x, bit: mpc.both(bit, bit),
    "to integer": lambda mpc, x, bit: mpc.to_integer(bit, 9),
    "select": lambda mpc, x, bit: mpc.select(bit, x, 1),
    "select several": lambda mpc, x, bit: mpc.select_each(bit, [x, x << 55, x, x << 3], [0] * 4)[0],
    "switch": lambda mpc, x, bit: mpc.switch(np.arange(ROWS) % 2, bit.words.bit(0)).apply(x),
    "lookup": lambda mpc, x, bit: mpc.lookup(x, [np.arange(8), -np.arange(8)], [4, 40])[0],
    "long lookup": lambda mpc, x, bit: mpc.lookup(x, [np.arange(256)], [9])[0],
    "to bits": lambda mpc, x, bit: mpc.to_bits(x),
    "one-hot": lambda mpc, x, bit: mpc.one_hot(x, 8),
}


@pytest.fixture(scope="module")
def pair():
    return Federation()


def record(pair, name, value):
    """What each party receives, and its share of the result, where both put in `value` for every row."""

    def program(mpc):
        x = mpc.input(0, value, (ROWS,), 12) + mpc.input(1, value, (ROWS,), 12)
        signs = [mpc.input(party, int(value > 0), (ROWS,), 2) for party in (0, 1)]
        bit = xor(*(Bits(each.words, 1, each.role, each.holder) for each in signs))
        return OPERATIONS[name](mpc, x, bit).words.bit(0)

    shares = pair.run(program)
    # Batches of OTs come whenever the last is spent, and have nothing to do with the inputs.
    batch = silent.LANES * silent.DEPTH * silent.TREES * 16
    return [[message for message in end.received if len(message) != batch] for end in pair.channels], shares


def is_balanced(bits):
    """Within seven deviations of half ones, after allowing for the zeros that pad the last byte."""
    return abs(bits.sum() - bits.size / 2) < 3.5 * math.sqrt(bits.size) + 4


def looks_random(message):
    """Every row is alike, so whatever is not masked repeats."""
    pieces = [message[start : start + 16] for start in range(0, len(message) - 16, 4)]
    return len(set(pieces)) == len(pieces)


def messages_hide_the_inputs(pair, name):
    views = [record(pair, name, value)[0] for value in (0, 3)]
    for first, second in zip(*map(itertools.chain.from_iterable, views), strict=True):
        assert len(first) == len(second)
        bits, others = (np.unpackbits(np.frombuffer(message, np.uint8)) for message in (first, second))
        # Where the two differ, either must have the 1 as often as the other.
        if not (looks_random(first) and looks_random(second) and is_balanced(bits[bits != others])):
            return False
    return True


@pytest.mark.parametrize("name", OPERATIONS)
def test_messages_look_random_whatever_the_inputs(pair, name):
    assert messages_hide_the_inputs(pair, name)


@pytest.mark.parametrize(
    ("name", "transfers", "carried", "flights"),
    [
        ("extend", 1, 68, 1),
        ("select", 2, 26, 1),
        ("and", 2, 2, 1),
        ("round", 1, 13, 1),
        ("compare", 18, 108, 3),
    ],
)
def test_an_operation_sends_no_more_than_it_must(pair, name, transfers, carried, flights):
    received, _ = record(pair, name, 0)
    assert [len(messages) for messages in received] == [flights, flights]
    assert 8 * sum(map(len, itertools.chain(*received))) == ROWS * (transfers + carried)


@pytest.mark.parametrize("repeated", [False, True])
def test_no_byte_of_a_pad_masks_two_columns(pair, monkeypatch, repeated):
    """With nothing to carry, a message is the difference of the two pads, whose bytes would repeat."""
    if repeated:
        pads = link.Offered.pads
        monkeypatch.setattr(link.Offered, "pads", lambda *args: (pads(*args) & 255) * 0x0101010101010101)

    def program(mpc):
        bits = mpc.constant_bits(np.zeros(ROWS, bool))
        mpc.select_each(bits, [mpc.constant(0, width - 1) for width in (8, 72, 16, 8)], [0] * 4)

    pair.run(program)
    columns = np.frombuffer(pair.channels[0].received[-1], np.uint8)[: 13 * ROWS].reshape(ROWS, 13).T
    alike = [((a - b + 1) % 256 < 3).mean() for a, b in itertools.combinations(columns.astype(int), 2)]
    assert (max(alike) > 0.1) == repeated


def test_the_shares_of_a_rounded_sum_are_fresh(pair):
    assert all(is_balanced(share) for share in record(pair, "round", 0)[1])


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("mask", ["pads", "choices"])
def test_a_removed_mask_is_detected(pair, monkeypatch, name, mask):
    if mask == "pads":
        offered_pads, chosen_pads = link.Offered.pads, link.Chosen.pads
        monkeypatch.setattr(link.Offered, "pads", lambda *args: offered_pads(*args) * 0)
        monkeypatch.setattr(link.Chosen, "pads", lambda *args: chosen_pads(*args) * 0)
    else:
        draw = link.Link.draw

        def unmasked(self, offers, choices):
            offered, chosen = draw(self, offers, choices)
            chosen.flips ^= chosen.randoms
            return offered, chosen

        monkeypatch.setattr(link.Link, "draw", unmasked)
    assert not messages_hide_the_inputs(pair, name)


def test_no_pad_is_made_twice(monkeypatch):
    """Across operations, a switch's applications, batches of OTs and connections."""
    pads = []
    pads_of = link.Offered.pads

    def recorded(self, words):
        both = pads_of(self, words)
        pads.append(both.flatten())
        return both

    def program(mpc):
        switch = mpc.switch([0, 1], np.ones((2, ROWS), bool))
        for columns in (1, 3, 1, 2):
            switch.apply(mpc.constant(np.zeros((1, 1, columns), int), 70))
        x = mpc.constant(np.zeros(8 * ROWS, int), 62)
        mpc.multiply(x, x)

    monkeypatch.setattr(link.Offered, "pads", recorded)
    for _ in range(2):
        Federation().run(program)
    words = np.sort(np.concatenate(pads))
    assert len(words) > 8 * silent.LENGTH
    # Fewer than 2**24 random words collide once in 100,000 runs, and twice far more rarely.
    assert (words[1:] == words[:-1]).sum() <= 1


def test_no_tweak_is_used_twice(monkeypatch):
    used = {}
    call = BlockHash.__call__

    def recorded(self, inputs, number, place, offsets, out):
        if len(inputs):
            places = range(place, place + -(-out.shape[2] // 2))
            used.setdefault(self, []).append((range(number, number + len(inputs)), places))
        return call(self, inputs, number, place, offsets, out)

    monkeypatch.setattr(BlockHash, "__call__", recorded)
    federation = Federation()
    for name in OPERATIONS:
        record(federation, name, 1)
    assert len(used) == 4
    for calls in used.values():
        for first, second in itertools.combinations(calls, 2):
            assert any(a.stop <= b.start or b.stop <= a.start for a, b in zip(first, second, strict=True))


def test_an_opened_share_has_no_bits_above_its_ring(pair):
    pair.run(lambda mpc: mpc.open(mpc.square(mpc.constant(np.zeros(ROWS, int), 9)).narrow(4), 0, "test"))
    assert set(pair.channels[0].received[-1]) == set(range(32))


@pytest.mark.parametrize("sender", [0, 1])
def test_a_message_of_the_wrong_size_is_refused(sender):
    def run(ends):
        def program(mpc):
            mpc.open(mpc.truncate(mpc.constant(np.arange(2), 4), 1), None, "test")

        Federation(ends=[ends]).run(program)

    ends, numbers = channel_pair(), []
    ends[sender].tamper = lambda number, data: numbers.append(number) or data
    run(ends)
    # The OT extension's own tests cover its first messages.
    for number in numbers[3:]:
        ends = channel_pair()
        ends[sender].tamper = lambda n, data, at=number: (
            data if n != at else data[:-1] if n % 2 else data + b"0"
        )
        with pytest.raises(ProtocolError, match="bytes where"):
            run(ends)


def test_the_hash_is_the_published_one_and_its_key_changes():
    seed, rng, most = bytes(range(16)), np.random.default_rng(0), BLOCKS_PER_KEY
    inputs, offset = rng.integers(0, 2**64, (most + 1, 2), np.uint64), rng.integers(0, 2**64, 2, np.uint64)
    keys = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor().update(bytes(16 * 9))

    def expected(key, block, number, place):
        encrypt = Cipher(algorithms.AES(keys[16 * key : 16 * key + 16]), modes.ECB()).encryptor().update
        mixed = np.array([block[0] ^ block[1], block[0]]) ^ np.array([number, place], np.uint64)
        return (np.frombuffer(encrypt(mixed.tobytes()), np.uint64) ^ mixed).tolist()

    hashed = BlockHash(seed)
    # For each call: its rows and places, and the numbers of the keys of its first and last blocks.
    for rows, places, first_key, last_key in (
        (most + 1, range(4, 5), 0, 1),
        (most // 2 - 1, range(2, 4), 1, 1),
        (2, range(1), 2, 2),
        (2, range(most + 3), 3, 6),
    ):
        out = np.empty((2, rows, 2 * len(places)), np.uint64)
        hashed(inputs[:rows], 77, places[0], np.array([0 * offset, offset]), out)
        for side, blocks in enumerate((inputs, inputs ^ offset)):
            assert out[side, 0, :2].tolist() == expected(first_key, blocks[0], 77, places[0])
            assert out[side, -1, -2:].tolist() == expected(last_key, blocks[rows - 1], 76 + rows, places[-1])
    short = np.empty((1, 2, 1), np.uint64)
    hashed(inputs[:2], 5, 9, offset[None], short)
    assert short[0, 1, 0] == expected(6, inputs[1] ^ offset, 6, 9)[0]


def test_silent_transfers_are_correlated_distinct_and_random():
    ends = channel_pair()
    sender, receiver = run_parties([lambda: SilentSender(ends[0]), lambda: SilentReceiver(ends[1])], ends)
    count = 2 * silent.BATCH

    def take(pool):
        pool.stock(count)
        return np.concatenate([blocks for size in (7, count - 7) for blocks, _ in pool.take(size)])

    sent, received = take(sender), take(receiver)
    choices = received[:, 0] & 1
    assert np.array_equal(received, sent ^ choices[:, None] * sender.delta)
    assert len(np.unique(sent[:, 1])) == count
    assert is_balanced(choices)
    assert is_balanced(choices[: silent.BATCH] ^ choices[silent.BATCH :])
    assert is_balanced(choices[::2] ^ choices[1::2])


def test_each_lane_is_the_matrix_times_a_secret_of_its_own():
    rng, lanes = np.random.default_rng(1), (silent.LANES, 2)
    secret, leaves = (
        rng.integers(0, 2**64, (n, *lanes), np.uint64) for n in (silent.DIMENSION, silent.LENGTH)
    )
    rows, columns = slice(silent.LENGTH - 1, None, -997), silent._matrix().reshape(-1, silent.ROW_WEIGHT)
    expected = leaves[rows] & ~np.array([1, 0], np.uint64) ^ np.bitwise_xor.reduce(secret[columns[rows]], 1)
    silent._add_products(columns.ravel(), secret.reshape(-1, 2), leaves.reshape(-1, 2))
    assert np.array_equal(leaves[rows], expected)
    assert len(np.unique(columns)) == silent.DIMENSION


def test_the_noise_is_one_place_in_each_tree_and_dense_enough():
    ends = channel_pair()
    sender, receiver = run_parties([lambda: SilentSender(ends[0]), lambda: SilentReceiver(ends[1])], ends)
    keys = [
        pool._kept[silent.LANES * silent.DIMENSION :].reshape(silent.DEPTH, -1, 2)
        for pool in (sender, receiver)
    ]
    sent, (received, noise) = sender._leaves(keys[0])[0], receiver._leaves(keys[1])
    differs = (sent != received).any(-1)
    assert (differs.sum(0) == 1).all()
    assert np.array_equal(np.flatnonzero(differs), np.sort(noise))
    assert is_balanced(np.unpackbits(differs.argmax(0).astype(np.uint8)))
    # The attacks were estimated for this much noise among the unknowns, and for no more rows than these.
    assert silent.DIMENSION >> silent.DEPTH >= 128
    assert silent.TREES <= 1836
