from contextlib import closing
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

from secureboost import limits
from secureboost.compute.engines import hold_key, make_aggregator, make_cipher
from secureboost.crypto.lattice.parameters import noise_bits
from secureboost.crypto.mpc import ACTIVE, WORD_BITS, clear_twin, connect_active, connect_passive
from secureboost.crypto.paillier import shares, words
from secureboost.crypto.paillier.key_holder import KeyHolder
from secureboost.crypto.paillier.shares import MaskedReplies, ShareLayout, pack_shares
from secureboost.crypto.sums import lattice, paillier
from secureboost.crypto.sums.clear import ClearSums
from secureboost.crypto.sums.lattice import LatticeSums, limb_bits, native_width
from secureboost.crypto.sums.paillier import PaillierSums
from secureboost.crypto.sums.seam import Binned
from secureboost.errors import ProtocolError
from tests.crypto.channels import channel_pair, run_parties
from tests.crypto.test_lattice import looks_uniform, plain_sums, random_bins, random_words
from tests.crypto.test_paillier_sums import key_of, phe_decrypt


@cache
def cipher_of(engine, key_bits):
    """Its tables take most of a small test's time."""
    return make_cipher(engine, key_of(key_bits))


def under_paillier(engine="native", key_bits=2048, schedulers=(None, None)):
    def make_key_holder():
        if schedulers[0]:
            return hold_key(engine, key_of(key_bits), 2, schedulers[0])
        return KeyHolder(cipher_of(engine, key_bits), key_of(key_bits).public_key, 2)

    aggregator = partial(make_aggregator, engine, threads=2, scheduler=schedulers[1])
    return partial(PaillierSums, make_key_holder=make_key_holder, make_aggregator=aggregator)


both_ciphers = pytest.mark.parametrize("make", [LatticeSums, under_paillier()], ids=["lattice", "paillier"])


class Case:
    """A table, and vectors whose sums just fit their width. The first two are the extremes."""

    def __init__(self, rows, counts, vectors, bits, features=None, seed=0):
        rng, most = np.random.default_rng(seed), ((1 << bits - 1) - 1) // rows
        self.rows, self.bits, self.counts = rows, bits, np.array(counts, np.int32)
        self.features = np.array(range(len(counts)) if features is None else features, np.int32)
        self.bins = random_bins(rng, rows, counts)
        self.bins[:1] = 0
        self.values = rng.integers(-most, most, (vectors, rows), endpoint=True)
        self.values[:1], self.values[1:2] = most, -most
        self.mask = random_words(rng, vectors, rows)

    @property
    def expected(self):
        return plain_sums(self.bins, counts=self.counts, features=self.features, vectors=self.words).view(
            np.int64
        )

    @property
    def words(self):
        return self.values.view(np.uint64)

    def run(self, make, owner=ACTIVE, parties=2, calls=1, tamper=None):
        """Checks the opened sums, and returns each party's shares from each call."""
        self.links, peer = [channel_pair() for _ in range(parties - 1)], parties - 1

        def party(me):
            if me == ACTIVE:
                mpc = connect_active([ends[0] for ends in self.links]).pair(peer)
            else:
                mpc = connect_passive(self.links[me - 1][1], me, parties, bytes(32)).pair(peer)
            channel = {ACTIVE: self.links[-1][0], peer: self.links[-1][1]}.get(me)
            if channel and tamper:
                channel.tamper = partial(tamper, me)
            table = Binned(self.rows, self.counts, self.bins if me == owner else None)
            vectors = mpc.from_words(self.mask if me == ACTIVE else self.words - self.mask, self.bits)
            with closing(make(mpc, channel, table)) as sums:
                results = [sums.sum(vectors, self.features) for _ in range(calls)]
            for result in results:
                assert result.bits == self.bits
                assert np.array_equal(mpc.open(result, None, "a test"), expected)
            return [mpc.to_words(result) for result in results]

        expected, ends = self.expected, [end for link in self.links for end in link]
        return run_parties([partial(party, me) for me in range(parties)], ends)

    def in_the_twin(self):
        twin = clear_twin()
        with closing(ClearSums(twin, Binned(self.rows, self.counts, self.bins))) as sums:
            return twin.open(sums.sum(twin.constant(self.values, self.bits), self.features), None, "a test")


SHAPES = [
    (1, [2], 1, 1),
    (1, [2], 3, 63),
    (7, [3, 0, 2], 2, 20),
    (150, [4, 3, 5], 2, 40, [2, 0]),
    (61, [2, 3], 37, 49),
    (61, [2, 3], 5, 50),
    (20, [2, 3], 0, 30),
    (20, [2, 0], 2, 30, [1]),
    (20, [], 2, 30),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_twins_sums_are_numpys(shape):
    case = Case(*shape)
    assert np.array_equal(case.in_the_twin(), case.expected)


@both_ciphers
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_two_parties_sums_are_numpys(make, shape):
    Case(*shape).run(make, owner=SHAPES.index(shape) % 2)


@both_ciphers
@pytest.mark.parametrize("owner", [0, 2])
def test_a_third_party_stands_by(make, owner):
    Case(30, [3, 2], 2, 60).run(make, owner, parties=3)


@pytest.mark.parametrize("bits", [native_width(37_444), native_width(37_444) + 1, WORD_BITS])
def test_the_lattice_is_exact_on_threads_where_the_noise_has_least_room(bits):
    Case(37_444, [2, 150], 11, bits).run(partial(LatticeSums, threads=3))


def test_a_width_that_left_the_noise_no_room_would_give_wrong_sums(monkeypatch):
    monkeypatch.setattr(lattice, "noise_bits", lambda rows: 6)
    with pytest.raises(AssertionError):
        Case(100, [50], 4, lattice.native_width(100)).run(LatticeSums)


@pytest.mark.parametrize("rows", [10**7, limits.MAX_ROWS])
def test_the_limbs_of_the_largest_tables_add_up(monkeypatch, rows):
    width, bits = native_width(rows), limb_bits(rows)
    monkeypatch.setattr(lattice, "native_width", lambda _: width)
    monkeypatch.setattr(lattice, "limb_bits", lambda _: bits)
    Case(100, [2, 5], 4, WORD_BITS).run(LatticeSums)


@pytest.mark.parametrize("rows", [1, 2**15 - 1, 2**15, 10**6, 10**7, limits.MAX_ROWS])
def test_noise_and_limbs_fit_for_every_table_allowed(rows):
    shift = WORD_BITS - native_width(rows)
    assert (1 << shift - 2) + (1 << noise_bits(rows)) <= 1 << shift - 1
    assert 2 * rows << limb_bits(rows) - 1 <= 1 << native_width(rows) - 1
    assert native_width(rows) + (1 if rows <= 10**7 else 2) * limb_bits(rows) >= WORD_BITS


def test_a_limb_holds_the_largest_sum_that_shares_can_give():
    case = Case(255, [1], 2, WORD_BITS)
    case.mask[:] = 1 << limb_bits(255) - 1
    case.values[:] = 1 << limb_bits(255)
    case.values[1], case.mask[1] = case.values[1] - 2, case.mask[1] - np.uint64(1)
    case.run(LatticeSums)


@both_ciphers
@pytest.mark.parametrize("bits", [31, WORD_BITS])
def test_result_shares_are_fresh_and_uniform(make, bits):
    case = Case(3, [60], 18, bits)
    case.values[:] = case.mask[:] = 0
    for first, second in case.run(make, calls=2):
        for share in (first, first - second):
            assert looks_uniform(share.astype(np.uint32).ravel().view(np.uint64))
            assert 0.4 < (share >> np.uint64(bits) & np.uint64(1)).mean() < 0.6


@both_ciphers
def test_sizes_of_messages_depend_on_public_shapes_alone(make):
    def sizes(rows, seed):
        case = Case(rows, [3, 4], 3, 60, seed=seed)
        case.bins[:] *= seed
        case.run(make)
        return [[len(message) for message in end.received] for end in case.links[0]]

    assert sizes(40, 0) == sizes(40, 1) != sizes(80, 1)


@both_ciphers
@pytest.mark.parametrize("party", [0, 1])
def test_any_short_message_is_refused(make, party):
    case, numbers = Case(5, [2], 2, 20), []
    case.run(make, tamper=lambda me, number, data: (me == party and numbers.append(number)) or data)
    for cut in numbers:
        with pytest.raises(ProtocolError):
            case.run(
                make,
                tamper=lambda me, number, data, cut=cut: data[:-1] if (me, number) == (party, cut) else data,
            )


@pytest.mark.parametrize(("bits", "value"), [(10, 300), (63, 1 << 61), (63, (1 << 62) - 1)])
def test_the_twin_refuses_sums_that_overflow(bits, value):
    case = Case(4, [1], 1, bits)
    case.values[:] = value
    with pytest.raises(OverflowError):
        case.in_the_twin()


@pytest.mark.parametrize(("rows", "features"), [(4, [0]), (5, [0, 0]), (5, [-1]), (5, [2])])
def test_a_callers_mistake_is_refused(rows, features):
    twin, table = clear_twin(), Binned(5, np.array([2, 2], np.int32), np.zeros((2, 5), np.uint16))
    with pytest.raises(ValueError):
        ClearSums(twin, table).sum(
            twin.constant(np.zeros((1, rows), np.int64), 9), np.array(features, np.int32)
        )


@both_ciphers
def test_a_member_of_the_pair_cannot_stand_by(make):
    with pytest.raises(ValueError, match="stand by"):
        Case(5, [2], 2, 20).run(lambda mpc, channel, table: make(mpc, None, table))


@pytest.mark.parametrize(("engine", "key_bits"), [("phe", 2048), ("native", 3072)])
def test_other_engines_and_keys_give_the_same_sums(engine, key_bits):
    Case(13, [3, 2], 3, 45).run(under_paillier(engine, key_bits))


def test_paillier_cuts_many_vectors_into_uploads_and_frames(monkeypatch):
    monkeypatch.setattr(paillier, "_SLOTS_PER_UPLOAD", 12)
    monkeypatch.setattr(paillier, "CIPHERTEXTS_PER_FRAME", 3)
    Case(90, [30, 9], 27, 40).run(under_paillier())


@pytest.mark.parametrize("k", [1, 2, 3])
def test_paillier_is_exact_with_the_largest_shares_and_masks(monkeypatch, k):
    monkeypatch.setattr(paillier, "cheapest", lambda _, *__: ShareLayout(2048, 63, 1, k, 64))
    use_the_largest_masks(monkeypatch)
    case = Case(63, [1, 1, 1], 2, WORD_BITS)
    case.bins[:], case.mask[:] = 0, ~np.uint64(0)
    case.run(under_paillier(), owner=1)


def use_the_largest_masks(monkeypatch):
    def ones(count, bits):
        return words.from_ints([(1 << bits) - 1] * count, bits)

    monkeypatch.setattr(shares, "words", SimpleNamespace(**vars(words) | {"random_bits": ones}))


@pytest.mark.parametrize("rows", [1, 1000, limits.MAX_ROWS])
@pytest.mark.parametrize("slots", [1, 3, 256])
def test_every_field_of_a_reply_has_a_mask_forty_bits_longer_than_its_sum(rows, slots):
    most = ShareLayout(2048, rows, slots, 1, 64).most_rows_per_ciphertext
    layout, largest = ShareLayout(2048, rows, slots, most, 64), 2 * rows * ((1 << 64) - 1)
    (mask,) = words.to_ints(np.bitwise_or.reduce(MaskedReplies(layout).masks(100), keepdims=True))
    assert mask.bit_length() < 2047
    for position in range(layout.terms_per_reply + most - 1):
        for bit in range(0, layout.block_bits, layout.field_bits):
            field = mask >> position * layout.spacing + bit & (1 << layout.field_bits) - 1
            assert field & field + 1 == 0
            assert largest << 40 <= field + 1 and field + largest < 1 << layout.field_bits


def test_packed_shares_equal_pythons_integers():
    layout, vectors = ShareLayout(2048, 5, 2, 2, 37), random_words(np.random.default_rng(0), 3, 5)
    expected = [0, 0, 0]
    for (vector, row), value in np.ndenumerate(vectors):
        expected[row // 2] += int(value) % (1 << 37) << row % 2 * layout.spacing + vector * layout.field_bits
    assert words.to_ints(pack_shares(layout, vectors, range(3))) == expected


@pytest.mark.parametrize("masked", [True, False])
def test_a_reply_does_not_show_that_its_bins_are_empty(monkeypatch, masked):
    if not masked:
        use_the_largest_masks(monkeypatch)
    case, replies = Case(4, [60], 2, 40), []
    case.bins[:] = 60
    case.run(under_paillier(), tamper=lambda me, _, data: (me == ACTIVE and replies.append(data)) or data)
    ciphertexts = words.to_ints(words.from_bytes(replies[-2], 4096))
    n = key_of(2048).public_key.n
    assert len({c % n for c in ciphertexts} - {1}) == len(ciphertexts) > 1
    assert (len(set(map(phe_decrypt, ciphertexts))) == len(ciphertexts)) == masked
