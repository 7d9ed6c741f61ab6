"""Modes fail closed, and messages come only in their legal order."""

import dataclasses

import pytest

from secureboost.errors import InputError, ProtocolError, RefusedError
from secureboost.protocol import messages, modes
from secureboost.transport import client
from secureboost.transport import federation_pb2 as wire
from tests.parties import cli, make_frames
from tests.privacy.recorded import SMALL, plan_for

ACTIVE, PASSIVE = make_frames(100)


@pytest.fixture(scope="module")
def run(parties):
    parties.share("telco", "table", PASSIVE)
    parties.train(ACTIVE, "table", "m", *SMALL)
    return cli("models", parties.bank, "m", "--json").json["run"]


def test_the_active_party_refuses_an_unknown_mode_before_it_dials(parties, run):
    conversations = len(parties.transcripts["telco"])
    with pytest.raises(InputError, match="mode must be one of"):
        parties.train(ACTIVE, "table", "m", "--mode=secret")
    with pytest.raises(InputError, match="mode must be one of"):
        parties.predict(ACTIVE, "m", "--mode=secret")
    assert len(parties.transcripts["telco"]) == conversations


def test_the_passive_party_refuses_an_unknown_mode_or_cipher(parties, run):
    known = plan_for(ACTIVE, "table")
    for request, cause in (
        (plan_for(ACTIVE, "table", mode="secret"), "mode must be one of"),
        (plan_for(ACTIVE, "table", cipher="rot13"), "cipher"),
        (wire.Predict(align=known.align, run=run, mode="secret"), "mode must be one of"),
    ):
        with parties.dial() as link, pytest.raises(RefusedError, match=cause):
            messages.ask_each([link], [request], wire.Accepted)
    with parties.dial() as link:
        assert messages.ask_each([link], [known], wire.Accepted)[0].ids == len(PASSIVE)


def test_no_grant_can_name_an_unknown_mode(parties, run):
    with pytest.raises(InputError, match="mode must be one of"):
        cli("policy", parties.root / "telco", "table", "--with=bank", '--set=modes=["secret"]')


@pytest.mark.parametrize("nodes_revealed", [False, True])
def test_nodes_are_sent_only_if_the_table_says_so(parties, run, monkeypatch, nodes_revealed):
    reveals = modes.MODES["blind"].reveals | ({modes.Fact.NODES} if nodes_revealed else set())
    monkeypatch.setitem(modes.MODES, "classic", dataclasses.replace(modes.MODES["classic"], reveals=reveals))
    parties.train(ACTIVE, "table", "other", *SMALL, "--mode=classic")
    assert [request.by_node for request in parties.last().bodies("sum")] == [nodes_revealed]


@pytest.mark.parametrize("state", [state for state, allowed in messages.ORDER.items() if allowed])
def test_each_state_leads_to_known_states_and_admits_only_its_requests(state):
    class Link:
        def expect(self, *kinds):
            raise ProtocolError(kinds)

    requests = messages.Requests(Link())
    requests._state = state
    with pytest.raises(ProtocolError) as refused:
        requests.next()
    assert set(refused.value.args[0]) == set(messages.ORDER[state])
    assert set(messages.ORDER[state].values()) <= set(messages.ORDER)


@pytest.mark.parametrize(("version", "older"), [("1", "This party"), ("99", "telco")])
def test_the_party_with_the_older_protocol_is_told_to_upgrade(parties, run, monkeypatch, version, older):
    monkeypatch.setattr(client, "PROTOCOL_VERSION", version)
    with pytest.raises(RefusedError, match=f"{older} must upgrade"):
        parties.predict(ACTIVE, "m")
