"""Links that go silent or drop, and what a retry may not repeat."""

import gc
import hashlib
import os
import weakref
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest

from secureboost.crypto.ot.pads import PadReceiver
from secureboost.errors import LinkError, ProtocolError
from secureboost.passive.parts import PartStore
from secureboost.transport import channel, client
from secureboost.transport import federation_pb2 as wire
from secureboost.transport.link import Link
from tests.faults.shortcuts import after_round, await_idle, sending
from tests.faults.world import World


def hurried(options):
    """The product's own settings, with its keepalive times divided by 20."""
    return [
        (name, value // 20 if "ping" in name or "keepalive" in name else value) for name, value in options
    ]


def test_both_ends_notice_a_link_that_silently_drops_everything(tmp_path, quickly):
    with (
        patch.object(client, "client_options", lambda *given: hurried(channel.client_options(*given))),
        patch("secureboost.transport.server.SERVER_OPTIONS", hurried(channel.SERVER_OPTIONS)),
        World(tmp_path) as world,
    ):
        with (
            after_round(1, world.relay().silence),
            pytest.raises(LinkError, match=r"telco.*(ping|keepalive)"),
        ):
            world.fit()
        await_idle()


def test_an_abandoned_run_frees_its_rows_without_the_cycle_collector(world):
    relay, rows, save = world.relay(), [], PartStore.save_draft

    def save_and_watch(store, draft):
        rows.append(weakref.ref(draft.binned))
        save(store, draft)

    def cut_inside_a_sum(_, message):
        yield message
        if message.HasField("sum"):
            assert rows[0]() is not None
            relay.cut()

    gc.disable()
    try:
        with (
            patch.object(PartStore, "save_draft", save_and_watch),
            sending(cut_inside_a_sum),
            pytest.raises(LinkError),
        ):
            world.fit()
        await_idle()
        assert rows[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("stuck_randomness", [False, True])
def test_a_retry_uses_no_pad_twice(world, stuck_randomness):
    world.fit()
    relay, pads, choose, cuts = world.relay(), [], PadReceiver.choose, [1]

    def choose_and_keep(*arguments):
        corrections, chosen = choose(*arguments)
        pads.append(chosen.copy())
        return corrections, chosen

    def cut_once(_, message):
        if message.HasField("route") and cuts and cuts.pop():
            relay.cut()
        return [message]

    stuck = patch.object(os, "urandom", lambda size: hashlib.shake_128().digest(size))
    with (
        patch.object(PadReceiver, "choose", choose_and_keep),
        sending(cut_once),
        stuck if stuck_randomness else nullcontext(),
    ):
        world.predict(world.frame, "m")
    every = np.concatenate(pads)
    assert not cuts and len(every) > 200
    assert (len(np.unique(every, axis=0)) < len(every)) == stuck_randomness


@pytest.mark.parametrize(
    ("data", "named"), [(b"", "empty frame"), (bytes(1_000_000), "larger than 64 MiB")], ids=["empty", "full"]
)
def test_a_message_without_end_is_refused(data, named):
    link = Link("telco")
    link.attach(iter(lambda: wire.Frame(data=data, more=True), None), None)
    with pytest.raises(ProtocolError, match=named):
        link.receive()
    link.close()
