import copy
import math
import sys

import gmpy2
import numpy as np
import pytest

from secureboost.compute.engines import make_key_holder
from secureboost.crypto.paillier import words
from secureboost.crypto.paillier.native.speed import measure_speed
from secureboost.crypto.paillier.private import generate_key
from secureboost.crypto.paillier.public import PublicKey
from secureboost.errors import InputError, ProtocolError


@pytest.fixture(scope="module")
def key():
    return generate_key(2048)


@pytest.mark.parametrize("bits", [2048, 3072])
def test_a_key_has_its_full_length_and_survives_the_wire(bits):
    public = generate_key(bits).public_key
    assert public.bits == bits
    assert PublicKey.from_bytes(public.to_bytes()) == public


def prime_factors(number):
    small = [d for d in range(2, 1 << 15) if number % d == 0 and gmpy2.is_prime(d)]
    for factor in small:
        number = gmpy2.remove(number, factor)[0]
    if gmpy2.is_prime(number):
        return [*small, number]
    # One factor of under 30 bits is left beside the large one: Pollard's rho.
    slow, fast, factor = 2, 2, 1
    while factor == 1:
        slow, fast = (slow**2 + 1) % number, ((fast**2 + 1) ** 2 + 1) % number
        factor = gmpy2.gcd(slow - fast, number)
    return [*small, factor, number // factor]


def test_the_generator_spans_all_nth_residues(key):
    order, square = key.p.value - 1, key.p.value**2
    factors = prime_factors(order)
    assert all(map(gmpy2.is_prime, factors))
    assert max(factors).bit_length() > 990

    def spans(generator):
        return all(gmpy2.powmod(generator, order // factor, square) != 1 for factor in factors)

    assert gmpy2.powmod(key.p.generator, order, square) == 1
    assert spans(key.p.generator)
    assert not spans(key.p.generator**2)
    assert math.gcd(key.public_key.n, order * (key.q.value - 1)) == 1


def test_the_private_key_is_neither_shown_nor_serialised(key):
    assert str(key.p.value)[:20] not in repr(key) + repr(key.p)
    assert str(key.public_key.n)[:20] in repr(key.public_key)
    with pytest.raises(TypeError, match="never serialised"):
        copy.deepcopy(key)


def test_malformed_keys_are_refused(key):
    n, p = key.public_key.n, key.p.value
    cases = {
        b"": "sizes",
        p.to_bytes(128): "sizes",
        p.to_bytes(256): "sizes",
        n.to_bytes(257): "sizes",
        (n - 1).to_bytes(256): "small factor",
        (65521 * int(gmpy2.next_prime(n // 65521))).to_bytes(256): "small factor",
        (p * p).to_bytes(256): "distinct primes",
        int(gmpy2.next_prime(n)).to_bytes(256): "distinct primes",
    }
    for data, reason in cases.items():
        with pytest.raises(ProtocolError, match=reason):
            PublicKey.from_bytes(data)


def test_a_short_key_and_an_unknown_engine_are_refused():
    with pytest.raises(InputError, match="--key-bits"):
        make_key_holder("native", 1024, 1)
    with pytest.raises(InputError, match="--engine"):
        make_key_holder("abacus", 2048, 1)


def test_a_missing_phe_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "phe", None)
    with pytest.raises(InputError, match=r"pip install '\.\[phe\]'"):
        make_key_holder("phe", 2048, 1)


def test_random_numbers_fill_their_range_evenly():
    bound = (3 << 126) + 12345
    draws = words.to_ints(words.random_below(30_000, bound))
    assert max(draws) < bound
    # Reducing modulo the bound instead would put half of them in the first third. The margin is 7 sigma.
    assert np.abs(np.bincount([3 * draw // bound for draw in draws]) - 10_000).max() < 600


def test_speed_is_measured_for_each_operation():
    assert all(0 < microseconds < math.inf for microseconds in vars(measure_speed()).values())
