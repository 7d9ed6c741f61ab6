"""Several passive parties, openings and storage."""

import numpy as np
import pytest

from secureboost.crypto.mpc import ACTIVE, clear_twin, concatenate, connect_passive, tournament
from tests.crypto.channels import channel_pair
from tests.crypto.mpc_parties import Federation, share

ROWS = 40


@pytest.fixture(scope="module", params=[2, 3, 4])
def federation(request):
    return Federation(request.param)


def column(party):
    return np.random.default_rng(party).integers(-1000, 1000, ROWS)


def private(mpc, party, bits=11):
    return mpc.input(party, column(party) if mpc.plays(party) else None, (ROWS,), bits)


def test_each_pair_works_alone_and_one_pair_holds_the_final(federation):
    count = len(federation.parties)
    owners = np.arange(2 * count) % count

    def program(mpc):
        products = []
        for peer in range(1, count):
            pair = mpc.pair(peer)
            product = pair.truncate(pair.multiply(private(mpc, ACTIVE), private(mpc, peer), 100), 3)
            negative = pair.is_negative(product)
            products.append(mpc.common(pair.select(negative, -product, product))[:, None])
        last = mpc.pair(count - 1)
        [best] = tournament(last, [concatenate(products, 1)], lambda a, b: last.less(b[0], a[0]))
        switch = mpc.switch(owners, [(column(owner) > 0) & mpc.plays(owner) for owner in owners])
        return [
            best,
            switch.apply(best[None]),
            mpc.common(negative),
            mpc.restore(mpc.store(best.narrow(30)), 30),
        ]

    products = [column(ACTIVE) * column(peer) >> 3 for peer in range(1, count)]
    best = np.abs(products).max(0)
    routed = [(best * (column(owner) > 0)).tolist() for owner in owners]
    assert federation.values(program) == [best.tolist(), routed, (products[-1] < 0).tolist(), best.tolist()]


@pytest.mark.parametrize("bits", [11, 90])
def test_an_opening_reaches_its_recipient_alone_and_is_listed(federation, bits):
    parties = range(len(federation.parties))
    for owner in parties:
        for recipient in [*parties, None]:

            def program(mpc, owner=owner, recipient=recipient):
                mpc.observers.append((seen := []).append)
                values = mpc.pair(parties[-1]).open(private(mpc, owner, bits), recipient, "a reason")
                mpc.observers.clear()
                [opening] = seen
                assert (opening.purpose, opening.recipient, opening.shape) == ("a reason", recipient, (ROWS,))
                assert opening.values is values
                return values if values is None else values.tolist()

            told = [recipient in (party, None) for party in parties]
            assert federation.run(program) == [
                column(owner).tolist() if is_told else None for is_told in told
            ]
            assert [bool(end.received) for _, end in federation.ends] == told[1:]


def test_a_stored_value_needs_every_party_and_outlives_its_connection(federation):
    count = len(federation.parties)
    stored = federation.run(lambda mpc: mpc.store(mpc.extend(share(mpc, column(0), 11), 63)))
    assert (np.sum(stored, 0).view(np.int64) == column(0)).all()
    for missing in range(count):
        assert not (np.sum(np.delete(stored, missing, 0), 0).view(np.int64) == column(0)).any()

    def restore(mpc):
        own = next(words for party, words in enumerate(stored) if mpc.plays(party))
        return mpc.open(mpc.restore(own, 63), None, "test").tolist()

    assert Federation(count).run(restore) == [column(0).tolist()] * count


def test_stored_shares_are_random_even_for_a_plain_input(federation):
    stored = np.array(federation.run(lambda mpc: mpc.store(private(mpc, ACTIVE, 63))))
    assert np.abs(stored.view(np.int64)).min() > 1000


def test_common_shares_hide_an_input_and_never_repeat():
    def program(mpc):
        return [mpc.common(private(mpc, peer, 63)).words.low for peer in (1, 2, 1, 2)]

    runs = [federation.run(program) for federation in (Federation(3), Federation(3)) for _ in range(2)]
    for active, first, second in runs:
        assert np.array_equal(first, second)
        assert np.abs(np.array(active).view(np.int64)).min() > 1000
    commons = np.array([first for _, first, _ in runs])
    assert len(np.unique(commons)) == commons.size


def test_with_one_passive_party_common_and_restored_shares_take_no_message():
    federation = Federation()
    federation.run(lambda mpc: mpc.restore(mpc.to_words(mpc.common(private(mpc, 1))), 11))
    assert not any(end.received for end in federation.channels)


def test_a_value_of_another_pair_is_refused_until_it_is_common():
    twin = clear_twin(3)
    x = private(twin, 2)
    with pytest.raises(ValueError, match="another pair"):
        twin.square(x)
    with pytest.raises(ValueError, match="different pairs"):
        x + private(twin, 1)
    assert twin.open(twin.square(twin.common(x)), ACTIVE, "test").tolist() == (column(2) ** 2).tolist()


def test_several_passive_parties_need_a_seed():
    with pytest.raises(ValueError, match="seed"):
        connect_passive(channel_pair()[0], 1, 3)
