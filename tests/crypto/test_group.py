"""The passive parties' common seed, agreed through a relay that must not learn it."""

from functools import partial
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from secureboost.errors import ProtocolError, RefusedError
from secureboost.party.certificates import common_name
from secureboost.party.folder import PartyFolder
from secureboost.party.signatures import sign, signer
from secureboost.protocol import group
from secureboost.transport import federation_pb2 as wire
from tests.crypto.channels import channel_pair, run_parties

NONCES, KEYS, SEED = range(3)


def name_of_signer(*signed):
    return common_name(signer(*signed)[0])


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    folders = [PartyFolder.create(tmp_path_factory.mktemp(name), name) for name in ("telco", "shop", "gym")]
    return [group.Identity(partial(sign, folder), name_of_signer) for folder in folders]


def agree(identities, tamper=lambda number, message: message, victim=0):
    """Each passive party's seed, and all that the relay received from each."""
    relay, ends = zip(*(channel_pair() for _ in identities), strict=True)
    for link in relay:
        link.name = "peer"
    relay[victim].tamper = tamper
    parties = [
        partial(group.agree_on_seed, end, party, len(ends), identity)
        for party, (end, identity) in enumerate(zip(ends, identities, strict=True), 1)
    ]
    seeds = run_parties([partial(group.relay_seed, relay), *parties], relay + ends)[1:]
    return seeds, [link.received for link in relay]


@pytest.mark.parametrize("count", [2, 3])
def test_all_get_one_fresh_seed_that_the_relay_does_not_see(identities, count):
    (seeds, relayed), (later, _) = agree(identities[:count]), agree(identities[:count])
    assert len(set(seeds)) == 1 and len(seeds[0]) == group.SEED_BYTES and seeds[0] != later[0]
    assert not any(seeds[0] in message for messages in relayed for message in messages)


@pytest.mark.parametrize("nonces_signed", [True, False])
def test_a_signed_key_of_an_earlier_connection_is_refused(identities, monkeypatch, nonces_signed):
    secrets = []

    def generate():
        secrets.append(X25519PrivateKey.generate())
        return secrets[-1]

    monkeypatch.setattr(group, "X25519PrivateKey", SimpleNamespace(generate=generate))
    if not nonces_signed:
        statement = group._statement
        monkeypatch.setattr(group, "_statement", lambda party, _, key: statement(party, b"", key))
    old = wire.SignedKey.FromString(agree(identities[:2])[1][1][KEYS])
    (leaked,) = (each for each in secrets if each.public_key().public_bytes_raw() == old.key)
    link, end = channel_pair()

    def relay_with_the_old_key():
        link.send(link.receive() + bytes(group.NONCE_BYTES))
        first = wire.SignedKey.FromString(link.receive())
        link.send(listed := wire.SignedKeys(keys=[first, old]).SerializeToString())
        return group._cipher(leaked, first.key, listed).decrypt(group._INITIAL_VALUE, link.receive(), None)

    parties = [relay_with_the_old_key, partial(group.agree_on_seed, end, 1, 2, identities[0])]
    if nonces_signed:
        with pytest.raises(ProtocolError, match="not signed by"):
            run_parties(parties, [link, end])
    else:
        learned, seed = run_parties(parties, [link, end])
        assert learned == seed


def flipped(message, place):
    changed = bytearray(message)
    changed[place] ^= 1
    return bytes(changed)


@pytest.mark.parametrize(
    ("step", "change", "reason"),
    [
        (NONCES, lambda message: message[:-1], "nonces are not one for each"),
        (NONCES, lambda message: message + message, "nonces are not one for each"),
        (NONCES, partial(flipped, place=-1), "nonces are not one for each"),
        (NONCES, partial(flipped, place=0), "not signed by"),
        (KEYS, lambda message: b"", "keys are not one for each"),
        (SEED, partial(flipped, place=0), "does not come from the first"),
        (SEED, lambda message: b"", "does not come from the first"),
    ],
)
def test_a_changed_message_is_refused(identities, step, change, reason):
    with pytest.raises(ProtocolError, match=reason):
        agree(identities[:2], lambda number, message: change(message) if number == step else message, 1)


def test_one_party_cannot_take_two_places(identities):
    with pytest.raises(ProtocolError, match="one passive party twice"):
        agree([*identities[:2], identities[1]])


def test_a_damaged_certificate_is_refused_or_still_holds_the_signers_key(identities):
    certificates, signature = identities[0].sign(b"statement")
    key = x509.load_pem_x509_certificate(certificates).public_key()
    refused = 0
    for place in range(len(certificates)):
        try:
            assert signer(flipped(certificates, place), b"statement", signature)[0].public_key() == key
        except (ProtocolError, RefusedError):
            refused += 1
    assert refused > len(certificates) // 4
