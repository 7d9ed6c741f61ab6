"""A key holder and a aggregator joined in memory, against plain sums."""

import functools
import itertools
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gmpy2
import numpy as np
import phe
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from secureboost import limits
from secureboost.compute.engines import hold_key, make_aggregator
from secureboost.crypto.paillier import aggregator as histogram
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.layout import Layout, choose_layout
from secureboost.crypto.paillier.packing import ReplyFormat
from secureboost.crypto.paillier.private import generate_key
from secureboost.errors import ProtocolError

LARGEST = 1 << 30
ENGINES = ["native", "phe"]
key_of = functools.cache(generate_key)


@functools.cache
def holder_of(engine="native", bits=2048, threads=2):
    return hold_key(engine, key_of(bits), threads)


def ints(batches):
    return words.to_ints(words.from_bytes(b"".join(batches), 4096))


def phe_decrypt(ciphertext):
    key = key_of(2048)
    public = phe.PaillierPublicKey(key.public_key.n)
    return phe.PaillierPrivateKey(public, key.p.value, key.q.value).raw_decrypt(ciphertext)


class Job:
    """Random rows under a layout. Some rows are in no bin and some pairs in no slot."""

    def __init__(self, layout, bin_counts, seed=0, holder=None):
        self.layout, self.holder = layout, holder or holder_of(bits=layout.key_bits)
        self.rng = rng = np.random.default_rng(seed)
        self.bin_counts = np.array(bin_counts, np.int32)
        self.bins = rng.integers(0, self.bin_counts[:, None] + 2, (len(bin_counts), layout.rows), np.uint16)
        self.features = np.arange(len(bin_counts), dtype=np.int32)
        self.pairs = rng.integers(-LARGEST, LARGEST + 1, (layout.rows, 2, 2))
        self.slots = (rng.integers(0, layout.slots + 1, (layout.rows, 1)) + np.arange(2)) % (
            layout.slots + 1
        ) - 1

    def aggregator(self, engine="native", threads=2):
        return closing(make_aggregator(engine, self.holder.public_key, self.bins, self.bin_counts, threads))

    def upload(self):
        return self.holder.encrypt(self.layout, self.pairs, self.slots)

    def replies(self, ciphertexts, engine="native"):
        with self.aggregator(engine) as aggregator:
            return list(aggregator.sum(self.layout, self.features, ciphertexts, None, 1))

    def check(self, aggregator, ciphertexts, nodes=None, node_count=1):
        expected = self.plain_sums(np.zeros(self.layout.rows, int) if nodes is None else nodes, node_count)
        replies = aggregator.sum(self.layout, self.features, ciphertexts, nodes, node_count)
        np.testing.assert_array_equal(self.holder.decrypt(self.layout, len(expected), replies), expected)

    def plain_sums(self, nodes, node_count):
        rows = np.zeros((self.layout.rows, self.layout.slots + 1, 2), np.int64)
        rows[np.arange(self.layout.rows)[:, None], self.slots] = self.pairs
        cells = [
            rows[(nodes == node) & (self.bins[feature] == bin), :-1].sum(axis=0)
            for node in range(node_count)
            for feature in self.features
            for bin in range(self.bin_counts[feature])
        ]
        return np.array(cells, np.int64).reshape(-1, self.layout.slots, 2)

    def check_both_modes(self, engine="native", threads=2):
        ciphertexts = list(self.upload())
        with self.aggregator(engine, threads) as aggregator:
            self.check(aggregator, ciphertexts)
            self.check(
                aggregator, ciphertexts, self.rng.choice(np.int32([-1, 0, 0, 0, 1]), self.layout.rows), 2
            )
            self.check(aggregator, None, self.rng.integers(-1, 2, self.layout.rows, np.int32), 3)


@st.composite
def layouts(draw, rows, slots):
    sizes = draw(st.sampled_from(limits.KEY_SIZES)), draw(rows), draw(slots)
    return Layout(*sizes, draw(st.integers(1, Layout(*sizes, 1).most_rows_per_ciphertext)))


@settings(max_examples=40)
@given(
    layout=layouts(st.integers(1, 300), st.sampled_from([1, 1, 2, 3, 8, 26, 70])),
    bin_counts=st.lists(st.integers(0, 3), min_size=1, max_size=5),
    threads=st.integers(1, 3),
    data=st.data(),
)
def test_sums_equal_plain_sums(layout, bin_counts, threads, data):
    job = Job(layout, bin_counts, data.draw(st.integers(0, 1000)))
    job.features = np.array(
        data.draw(st.permutations(job.features))[data.draw(st.integers(0, 1)) :], np.int32
    )
    job.check_both_modes(threads=threads)


@pytest.mark.parametrize(("active", "passive"), list(itertools.product(ENGINES, repeat=2)))
@pytest.mark.parametrize(("rows", "slots", "k", "threads"), [(5, 2, 1, 1), (49, 1, 3, 3), (2, 40, 1, 2)])
def test_engines_mix(active, passive, rows, slots, k, threads):
    job = Job(Layout(2048, rows, slots, k), [1, 1], holder=holder_of(active, threads=threads))
    job.check_both_modes(passive, threads)


@pytest.mark.parametrize("k", [1, 2, 9])
@pytest.mark.parametrize("values", [(LARGEST, LARGEST), (-LARGEST, -LARGEST), (LARGEST, -LARGEST)])
def test_every_row_at_the_extreme_in_one_bin(k, values):
    job = Job(Layout(2048, 255, 1, k), [1, 1, 1])
    job.bins[:], job.pairs[:], job.slots[:] = 0, values, (0, -1)
    with job.aggregator() as aggregator:
        job.check(aggregator, job.upload())


@pytest.mark.parametrize(("rows", "slots", "k"), [(13_001, 1, 3), (60, 2000, 1)])
def test_uploads_of_many_batches(rows, slots, k, monkeypatch):
    monkeypatch.setattr(histogram, "_ADDITIONS_PER_SORT", 5000)
    monkeypatch.setattr(histogram, "_MOST_JOINT_TERMS", 100)
    job = Job(Layout(2048, rows, slots, k), [2, 3, 1, 0, 1, 3, 3] if slots == 1 else [1, 1])
    assert max(map(len, job.upload())) <= limits.FRAME_BYTES
    job.check_both_modes()


@given(layouts(st.integers(1, limits.MAX_ROWS), st.integers(1, 12) | st.integers(1, limits.MAX_SLOTS)))
def test_every_layout_fits_its_key_and_its_sums(layout):
    assert layout.rows * LARGEST < 1 << layout.field_bits - 1
    assert layout.slots_per_block * layout.ciphertexts_per_row >= layout.slots
    assert layout.blocks_per_reply >= 1
    reply_format = ReplyFormat(layout)
    masks = reply_format.masks(4)
    assert max(words.to_ints(masks)).bit_length() < layout.key_bits
    assert not reply_format.unpack(masks).any()


def test_tall_data_shares_ciphertexts_and_wide_data_does_not():
    assert choose_layout(2048, 1_000_000, 1, 50, 1600).rows_per_ciphertext == 7
    assert choose_layout(2048, 10_000, 1, 200, 6400).rows_per_ciphertext == 1


def test_several_threads_share_one_key_holder():
    def run(seed):
        Job(Layout(2048, 600, 2, 2), [4, 4], seed).check_both_modes()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))


def random_factor(ciphertext):
    """r^n modulo n: the plaintext does not touch it."""
    return ciphertext % key_of(2048).public_key.n


@pytest.mark.parametrize("engine", ENGINES)
def test_no_reply_is_the_raw_product_of_its_inputs(engine, monkeypatch):
    job = Job(Layout(2048, 6, 20, 1), [3])
    job.bins[:] = [0, 0, 0, 0, 0, 1]
    sent = list(job.upload())
    raw = [random_factor(math.prod(ints(sent)[rows])) for rows in (slice(5), slice(5, 6), slice(0))]

    def factors():
        return [random_factor(reply) for reply in ints(job.replies(sent, engine))]

    assert len({*raw, *factors(), *factors()}) == 9
    monkeypatch.setattr(words, "random_below", lambda count, _: words.from_ints([1] * count, 2048))
    monkeypatch.setattr(phe.PaillierPublicKey, "get_random_lt_n", lambda _: 1)
    assert factors() == raw


@pytest.mark.parametrize("engine", ENGINES)
def test_garbage_is_hidden_under_a_mask_40_bits_wider(engine, monkeypatch):
    layout = Layout(2048, 3, 1, 3)
    job = Job(layout, [1])
    job.pairs[:], job.slots[:], job.bins[:] = 12345, (0, -1), [1, 0, 1]
    sent, spacing = list(job.upload()), layout.spacing
    neighbours = spacing, 3 * spacing

    def fields_beside_the_cell(plaintext):
        return [plaintext >> start & (1 << layout.field_bits) - 1 for start in neighbours]

    with job.aggregator(engine) as aggregator:
        replies = [ints(aggregator.sum(layout, job.features, sent, None, 1))[0] for _ in range(40)]
    plaintexts = [phe_decrypt(reply) for reply in replies]
    assert all(12345 not in fields_beside_the_cell(plaintext) for plaintext in plaintexts[:3])
    varying = functools.reduce(lambda bits, plaintext: bits | plaintext ^ plaintexts[0], plaintexts, 0)
    for gap in (0, 3 * spacing):
        garbage_and_margin = (1 << spacing + layout.block_bits + 40) - 1
        assert varying >> gap & garbage_and_margin == garbage_and_margin

    monkeypatch.setattr(words, "random_bits", lambda count, bits: words.from_ints([1] * count, bits))
    assert fields_beside_the_cell(phe_decrypt(ints(job.replies(sent, engine))[0])) == [12345, 12345]


def test_no_random_factor_repeats_across_threads_calls_and_holders(monkeypatch):
    key, layout = key_of(2048), Layout(2048, 1500, 1, 1)
    zeros, nowhere = np.zeros((1500, 1, 2), np.int64), np.full((1500, 1), -1, np.int32)

    def distinct_factors():
        with closing(hold_key("native", key, 3)) as other:
            sent = ints(
                b for holder in (holder_of(), other, other) for b in holder.encrypt(layout, zeros, nowhere)
            )
        return [len({c % prime.value for c in sent}) for prime in (key.p, key.q)], sent

    counts, sent = distinct_factors()
    assert counts == [4500, 4500]
    # A subgroup, or exponents shared between the primes, would miss some of the four.
    assert len({(gmpy2.legendre(c, key.p.value), gmpy2.legendre(c, key.q.value)) for c in sent[:200]}) == 4
    monkeypatch.setattr(words.os, "urandom", lambda size: bytes([1]) * size)
    assert distinct_factors()[0] == [1, 1]


DAMAGE = {
    "wide": lambda data, n: [data[:-1]],
    "Only": lambda data, n: [data[:-512]],
    "More": lambda data, n: [data, data[:512]],
    "ciphertext is out of range": lambda data, n: [(n * n).to_bytes(512), data[512:]],
    "is out of range": lambda data, n: [data[512:], bytes(512)],
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_malformed_ciphertexts_are_refused_and_both_sides_go_on(reason):
    job = Job(Layout(2048, 8, 1, 1), [30])
    sent, n = b"".join(job.upload()), job.holder.public_key.n
    with job.aggregator() as aggregator:
        for nodes in (None, np.zeros(8, np.int32)):
            with pytest.raises(ProtocolError, match=reason):
                next(aggregator.sum(job.layout, job.features, DAMAGE[reason](sent, n), nodes, 1))
        with pytest.raises(ProtocolError, match=reason):
            job.holder.decrypt(job.layout, 30, DAMAGE[reason](b"".join(job.replies([sent])), n))
        job.check(aggregator, [sent])


@pytest.mark.parametrize("excess", [8 * LARGEST + 1, 1 << 2046])
def test_a_sum_out_of_range_discards_the_key(excess):
    layout = Layout(2048, 8, 1, 1)
    (zero,) = words.to_ints(ReplyFormat(layout).masks(1))
    with closing(hold_key("native", key_of(2048), 1)) as holder:

        def decrypt(value):
            return holder.decrypt(layout, 1, [(1 + (zero + value) * holder.public_key.n).to_bytes(512)])

        assert decrypt(8 * LARGEST).tolist() == [[[8 * LARGEST, 0]]]
        with pytest.raises(ProtocolError, match="sum is out of range"):
            decrypt(excess)
        with pytest.raises(ProtocolError, match="discarded"):
            decrypt(0)


@pytest.mark.parametrize(
    "sizes",
    [
        (1024, 10, 1, 1),
        (2048, 0, 1, 1),
        (2048, 1 << 40, 1, 1),
        (2048, 10, 0, 1),
        (2048, 10, 1 << 30, 1),
        (2048, 10, 1, 0),
        (2048, 20_000, 1, 9),
        (2048, 10, 40, 2),
    ],
)
def test_impossible_layouts_are_refused(sizes):
    with pytest.raises(ProtocolError):
        Layout(*sizes)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"layout": Layout(2048, 4, 1, 2)}, "No ciphertexts"),
        ({"layout": Layout(2048, 5, 1, 1)}, "does not match"),
        ({"layout": Layout(3072, 4, 1, 1)}, "does not match"),
        ({"layout": Layout(2048, 4, 100_000, 1), "node_count": 1000}, "at most"),
        ({"features": np.int32([2])}, "feature is out"),
        ({"features": np.int32([-1])}, "feature is out"),
        ({"features": np.int32([0, 0])}, "twice"),
        ({"nodes": None}, "must bring"),
        ({"nodes": None, "node_count": 2}, "number of nodes"),
        ({"node_count": 0}, "number of nodes"),
        ({"nodes": np.int32([0, 0, 0, 1])}, "nodes are out"),
        ({"nodes": np.int32([0, 0, 0, -2])}, "nodes are out"),
        ({"nodes": np.int32([0, 0, 0])}, "nodes are out"),
    ],
)
def test_malformed_requests_are_refused(change, reason):
    job, nodes = Job(Layout(2048, 4, 1, 1), [2, 2]), np.zeros(4, np.int32)
    request = {"layout": job.layout, "features": job.features, "nodes": nodes, "node_count": 1}
    with job.aggregator() as aggregator:
        with pytest.raises(ProtocolError, match="No ciphertexts"):
            next(aggregator.sum(ciphertexts=None, **request))
        job.check(aggregator, job.upload(), nodes)
        with pytest.raises(ProtocolError, match=reason):
            next(aggregator.sum(ciphertexts=None, **request | change))


@pytest.mark.parametrize(("value", "slot", "rows"), [(LARGEST + 1, 0, 4), (0, 1, 4), (0, -2, 4), (0, 0, 5)])
def test_rows_that_do_not_fit_are_not_encrypted(value, slot, rows):
    with pytest.raises(ValueError, match=r"larger|layout"):
        holder_of().encrypt(Layout(2048, 4, 1, 1), np.full((rows, 1, 2), value), np.full((rows, 1), slot))


def test_a_layout_needs_no_numba_and_an_aggregator_no_private_key():
    script = """
import sys
import secureboost.crypto.paillier.layout
assert "numba" not in sys.modules
from secureboost.crypto.paillier import aggregator
from secureboost.crypto.paillier.native import evaluator
assert "secureboost.crypto.paillier.private" not in sys.modules
from secureboost.crypto.paillier.native import cipher
assert "secureboost.crypto.paillier.private" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
