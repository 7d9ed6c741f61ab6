import math
import os
import tempfile

import numpy as np
import pytest
from scipy import fft, stats

from secureboost import limits
from secureboost.crypto.lattice import messages, parameters, ring, sampling, sender
from secureboost.crypto.lattice.histogram import Histograms
from secureboost.crypto.lattice.owner import Owner
from secureboost.crypto.lattice.parameters import COINS, DEGREE, noise_bits
from secureboost.crypto.lattice.sender import Sender
from secureboost.errors import InputError, ProtocolError
from tests.crypto.channels import channel_pair, run_parties

EPSILON = 2.0**-53
TWIDDLE_ERROR = 8 * EPSILON
# Secrets come from the operating system, so a test of their distribution must all but never fail by chance.
UNLIKELY = 1e-9
# (bits of a limb, products added before rounding)
USES = [(parameters.MESSAGE_LIMB_BITS, 1), (parameters.DIGEST_LIMB_BITS, parameters.DIGEST_BLOCKS)]


def random_words(rng, *shape):
    return rng.integers(0, 1 << 64, shape, np.uint64)


def random_bins(rng, rows, counts):
    """Some rows are in no cell."""
    return np.array([rng.integers(0, count + 2, rows) for count in counts], np.uint16).reshape(-1, rows)


def plain_sums(bins, counts, features, vectors):
    cells = [vectors[:, bins[f] == b].sum(axis=1) for f in features for b in range(counts[f])]
    return np.array(cells, np.uint64).reshape(len(cells), len(vectors)).T


def negacyclic(words, small):
    """The schoolbook product, in NumPy's wrapping integers."""
    full = np.append(np.convolve(words, small.astype(np.uint64)), np.uint64(0))
    return full[:DEGREE] - full[DEGREE:]


def transposed(words):
    return np.concatenate([words[:1], -words[:0:-1]])


def looks_uniform(words):
    counts = [np.bincount(column, minlength=256) for column in words.ravel().view(np.uint8).reshape(-1, 8).T]
    return stats.chisquare(counts, axis=1).pvalue.min() > UNLIKELY


class Pair:
    def __init__(self, bins, counts, tamper=(None, None)):
        self.counts, self.channels = np.array(counts, np.int32), channel_pair()
        for channel, change in zip(self.channels, tamper, strict=True):
            channel.tamper = change or channel.tamper
        self.owner, self.sender = self.run(
            lambda: Owner(self.channels[0], bins, self.counts),
            lambda: Sender(self.channels[1], bins.shape[1], self.counts),
        )

    def run(self, *parties):
        return run_parties(parties, self.channels)

    def sum(self, at_owner, at_sender, features=None):
        features = np.array(range(len(self.counts)) if features is None else features, np.int32)
        return sum(
            self.run(
                lambda: self.owner.sum(at_owner, features, np.copy),
                lambda: self.sender.sum(at_sender, features, np.copy),
            )
        )

    def received(self, party):
        """As words, without the seed."""
        return np.frombuffer(b"".join(self.channels[party].received[1:]), np.uint64)


def recorded(monkeypatch, module, name):
    results, function = [], getattr(module, name)

    def recording(*arguments, **named):
        results.append(function(*arguments, **named))
        return results[-1]

    monkeypatch.setattr(module, name, recording)
    return results


def rounding_bound(bits, terms):
    """Percival's Theorem 5.1 for length 2^11, with three twists and the sum of the terms added."""
    levels = 3 * int(math.log2(ring.HALF))
    relative = math.expm1(
        (levels + terms) * EPSILON + (levels + 4) * math.sqrt(5) * EPSILON + (levels + 3) * TWIDDLE_ERROR
    )
    return terms * math.sqrt(DEGREE) * math.sqrt(DEGREE) * 2 ** (bits - 1) * relative


@pytest.mark.parametrize(("bits", "terms"), USES)
def test_the_ffts_rounding_is_bounded_for_every_input(bits, terms):
    assert rounding_bound(bits, terms) < 0.4
    assert terms * DEGREE << (bits - 1) < 1 << 51
    assert rounding_bound(parameters.MESSAGE_LIMB_BITS, parameters.DIGEST_BLOCKS) > 0.5


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="There is no wider float to compare with.")
def test_the_roots_of_unity_are_as_accurate_as_the_bound_assumes():
    turns = np.arange(ring.HALF, dtype=np.longdouble) * 4j * np.arctan(np.longdouble(1))
    impulse = np.eye(1, ring.HALF, 1, np.complex128).repeat(8, axis=0)
    assert np.abs(ring.TWIST - np.exp(turns / DEGREE)).max() < TWIDDLE_ERROR
    assert np.abs(fft.fft(impulse) - np.exp(-2 * turns / ring.HALF)).max() < TWIDDLE_ERROR
    assert np.abs(fft.ifft(impulse) * ring.HALF - np.exp(2 * turns / ring.HALF)).max() < TWIDDLE_ERROR


def by_fft(words, small, bits):
    product = np.zeros((1, DEGREE), np.uint64)
    ring.add_products(product, ring.spectra(small)[None], ring.limb_spectra(words, bits)[None], bits)
    return product[0]


@pytest.mark.parametrize(("bits", "terms"), USES)
def test_products_are_exact_with_the_largest_limbs(bits, terms):
    rng = np.random.default_rng(0)
    lowest = np.uint64(sum(-1 << (start + bits - 1) for start in range(0, 64, bits)) % (1 << 64))
    signs = rng.choice(np.array([-1, 1], np.int8), DEGREE)
    cases = [
        (np.full(DEGREE, lowest), np.ones(DEGREE, np.int8)),
        (transposed(np.where(signs > 0, lowest, ~lowest)), signs),
        (np.full(DEGREE, ~np.uint64(0)), signs),
        (random_words(rng, DEGREE), rng.integers(-1, 2, DEGREE, np.int8)),
    ]
    for words, small in cases:
        product = by_fft(np.tile(words, (terms, 1)), np.tile(small, (terms, 1)), bits)
        assert (product == negacyclic(words, small) * np.uint64(terms)).all()
    assert (by_fft(words[None], small[None], 50) != negacyclic(words, small)).any()


@pytest.mark.parametrize("count", [0, 1, 4, 7])
def test_inner_products_equal_numpys(count):
    rng = np.random.default_rng(count)
    words, rows = random_words(rng, 9, DEGREE), rng.permutation(9)[:count]
    ternary = rng.integers(-1, 2, (3, DEGREE), np.int8)
    assert np.array_equal(
        ring.inner_products(words, rows, ternary), words[rows] @ ternary.T.astype(np.uint64)
    )


@pytest.mark.parametrize("vectors", [1, 4, 9])
def test_histograms_equal_numpys(vectors):
    rng, counts = np.random.default_rng(vectors), np.array([3, 0, 1025, 7], np.int32)
    bins, values = random_bins(rng, 1500, counts), random_words(rng, vectors, 1100)
    for features in ([], [3], [2, 1, 0], [0, 1, 2, 3]):
        sums = Histograms(bins, counts).sum(values, np.array(features, np.int32), 400)
        assert np.array_equal(sums, plain_sums(bins[:, 400:], counts, features, values))
    with pytest.raises(ValueError, match="do not fit"):
        Histograms(bins, counts).sum(values, np.array([0], np.int32), 401)


@pytest.mark.parametrize("rows", [1, 500, 20_000, 10**6, 10**7, limits.MAX_ROWS])
def test_the_noise_passes_its_bound_with_negligible_probability(rows):
    """The exact tail, for a bin that holds every row and secrets without zeros."""
    coins = COINS * (rows + 2 * DEGREE)

    def tail(bits):
        return 2 * stats.binom.sf(coins // 2 + (1 << bits) - 1, coins, 0.5)

    assert tail(noise_bits(rows)) < 2.0**-100 < tail(noise_bits(rows) - 2)


def test_the_parameters_are_within_the_guidelines():
    assert (DEGREE, parameters.FAILURE_BITS) == (4096, 100)
    assert math.sqrt(COINS / 4) >= 3.19


def test_secrets_are_uniform_and_noise_is_binomial():
    signs = sampling.signs(sampling.fresh_secrets(100))
    assert signs.shape == (100, DEGREE) and set(np.unique(signs)) == {-1, 0, 1}
    assert stats.chisquare(np.bincount((signs.reshape(-1, 4) + 1) @ [1, 3, 9, 27])).pvalue > UNLIKELY
    # The bias that rejection removes would be seen.
    assert (
        stats.chisquare(np.bincount(np.frombuffer(os.urandom(signs.size // 4), np.uint8) % 81)).pvalue
        < UNLIKELY
    )

    noise = sampling.fresh_noise(100)
    seen = np.bincount(noise.clip(-10, 10).ravel() + 10)

    def fit(coins):
        expected = np.diff([0, *stats.binom.cdf(np.arange(-10, 10) + coins // 2, coins, 0.5), 1])
        return stats.chisquare(seen, expected * noise.size).pvalue

    assert fit(COINS) > UNLIKELY > fit(COINS - 2)


def test_public_blocks_are_one_stream_however_they_are_cut():
    seed = bytes(range(16))
    whole = sampling.public_blocks(seed, range(5))
    assert (whole[3:] == sampling.public_blocks(seed, range(3, 5))).all()
    assert len(np.unique(whole)) == whole.size and looks_uniform(whole)


@pytest.mark.parametrize(
    ("rows", "counts", "vectors", "features"),
    [
        (1, [2], 1, [0]),
        (500, [33, 0, 140, 5], 19, [3, 1, 2]),
        (DEGREE, [4, 3], 8, [1, 0]),
        (DEGREE + 1, [4, 3], 3, []),
        (33 * DEGREE - 5, [3, 2], 5, [0, 1]),
    ],
)
def test_shares_add_up_to_the_sums_within_the_noise(rows, counts, vectors, features):
    rng = np.random.default_rng(rows)
    bins, (x, y) = random_bins(rng, rows, counts), random_words(rng, 2, vectors, rows)
    noise = Pair(bins, counts).sum(x, y, features) - plain_sums(bins, counts, features, x + y)
    assert np.abs(noise.view(np.int64)).max(initial=0) < 1 << noise_bits(rows)


def test_the_noise_has_all_three_of_its_terms():
    """M e, U e0 and E s are equal in variance here, so a missing one would take a third away."""
    rows = DEGREE * 2 // 3
    pair, zeros = Pair(np.zeros((1, rows), np.uint16), [1]), np.zeros((2000, rows), np.uint64)
    variance = pair.sum(zeros, zeros).view(np.int64).var()
    assert 0.8 < variance / (COINS / 4 * 3 * rows) < 1.2


def test_a_large_digest_is_mapped_from_a_file_without_a_name(monkeypatch, tmp_path):
    monkeypatch.setattr(sender, "CELLS_IN_MEMORY", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rng, counts = np.random.default_rng(0), [200, 7]
    bins, x = random_bins(rng, 300, counts), random_words(rng, 2, 300)
    pair = Pair(bins, counts)
    assert isinstance(pair.sender._digest.base, np.memmap) and not list(tmp_path.iterdir())
    noise = pair.sum(x, x) - plain_sums(bins, counts, [0, 1], x + x)
    assert np.abs(noise.view(np.int64)).max() < 1 << noise_bits(300)


def test_a_folder_that_cannot_hold_the_digest_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sender, "CELLS_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(InputError, match="Set TMPDIR"):
        Pair(np.zeros((1, 5), np.uint16), [2])


@pytest.mark.parametrize("blinded", [True, False])
def test_the_digest_does_not_confirm_a_right_guess_at_the_bins(monkeypatch, blinded):
    seeds = recorded(monkeypatch, messages, "agree_on_seed")
    if not blinded:
        monkeypatch.setattr(sampling, "signs", lambda secrets: np.zeros((len(secrets), DEGREE), np.int8))
    bins = random_bins(np.random.default_rng(0), DEGREE, [2])
    digest = Pair(bins, [2]).received(1).reshape(2, DEGREE)
    block = transposed(sampling.public_blocks(seeds[0], range(1, 2))[0])
    rest = digest - [negacyclic(block, bins[0] == b) for b in range(2)]
    assert looks_uniform(rest) == looks_uniform(rest[0] - rest[1]) == blinded


@pytest.mark.parametrize("fresh", [True, False])
def test_messages_for_equal_vectors_are_unrelated(monkeypatch, fresh):
    pair, zeros = Pair(np.zeros((1, 3 * DEGREE), np.uint16), [2]), np.zeros((1, 3 * DEGREE), np.uint64)
    if not fresh:
        secret = sampling.fresh_secrets(1)
        monkeypatch.setattr(sampling, "fresh_secrets", lambda count: secret)
    pair.sum(zeros, zeros)
    pair.sum(zeros, zeros)
    first, second = pair.received(0).reshape(2, -1)
    assert looks_uniform(first) and looks_uniform(first[DEGREE:] - first[:-DEGREE])
    assert looks_uniform(first - second) == fresh


def test_no_secret_noise_or_seed_is_used_twice(monkeypatch):
    secrets, noise = (recorded(monkeypatch, sampling, name) for name in ("fresh_secrets", "fresh_noise"))
    seeds = recorded(monkeypatch, messages, "agree_on_seed")
    cells, vectors, blocks = 150, 11, 4
    for _ in range(2):
        pair, x = Pair(np.zeros((1, 10_000), np.uint16), [cells]), np.zeros((vectors, 10_000), np.uint64)
        pair.sum(x, x)
        pair.sum(x, x)
    assert len({row.tobytes() for row in np.concatenate(secrets)}) == 2 * (cells + 2 * vectors)
    assert len({row.tobytes() for row in np.concatenate(noise)}) == 2 * (cells + 2 * vectors * blocks)
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]


@pytest.mark.parametrize("party", [0, 1])
def test_one_partys_coins_do_not_fix_the_seed(party):
    class Replay:
        def send(self, data):
            pass

        def receive(self):
            return bytes(16)

    assert messages.agree_on_seed(Replay(), party == 0) != messages.agree_on_seed(Replay(), party == 0)


@pytest.mark.parametrize(("party", "number"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("change", [lambda data: data[:-8], lambda data: data + b"\0"])
def test_a_message_of_the_wrong_size_is_refused(party, number, change):
    tamper, x = [None, None], np.zeros((1, 9), np.uint64)
    tamper[party] = lambda sent, data: change(data) if sent == number else data
    with pytest.raises(ProtocolError, match="were expected"):
        Pair(np.zeros((1, 9), np.uint16), [2], tamper).sum(x, x)


@pytest.mark.parametrize(
    ("rows", "counts"),
    [(0, [2]), (limits.MAX_ROWS + 1, [2]), (5, [-1]), (5, [1025] * 512), (5, [2**31 - 1] * 2)],
)
def test_a_table_past_the_limits_is_refused_before_anything_is_sent(rows, counts):
    with pytest.raises(ProtocolError):
        Sender(None, rows, np.array(counts, np.int32))
