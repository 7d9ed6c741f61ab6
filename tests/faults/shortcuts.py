"""Ways to stop a run at a chosen place, and to make many runs cheap."""

import threading
import time
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import pytest

from secureboost.cli.output import Terminal
from secureboost.compute import engines
from secureboost.crypto.ot import base
from secureboost.transport.link import Link


@contextmanager
def after_round(number, action):
    """Act once, when that round's checkpoint has been written."""
    pending = [action]

    def round_done(_, done, *__):
        if done == number and pending:
            pending.pop()()

    with patch.object(Terminal, "round_done", round_done):
        yield
    assert not pending, "the round never came"


def press_ctrl_c():
    raise KeyboardInterrupt


@contextmanager
def sending(change):
    """`change(sender, message)` returns what to send instead. The sender is "active" or "passive"."""
    send = Link._send_message

    def send_changed(link, message):
        for each in change("passive" if link.name == "the active party" else "active", message):
            send(link, each)

    with patch.object(Link, "_send_message", send_changed):
        yield


def await_idle(seconds=60):
    """Until every conversation of the services in this process has ended."""
    for thread in threading.enumerate():
        if thread.name == "conversation":
            # A thread is listed a moment before it can be joined.
            while not thread.is_alive() and thread in threading.enumerate():
                time.sleep(0.001)
            thread.join(seconds)
            if thread.is_alive():
                pytest.fail("a conversation has not ended")


@contextmanager
def quick_keys():
    """One Paillier key and one base OT secret for all runs: unsafe, and several times quicker."""
    scalar, fixed = base._random_scalar(), {}
    for name in "crypto_scalarmult_ed25519_noclamp", "crypto_scalarmult_ed25519_base_noclamp":
        fixed[name] = cache(getattr(base.sodium, name))
    for name in "crypto_core_ed25519_add", "crypto_core_ed25519_sub":
        fixed[name] = cache(getattr(base.sodium, name))
    keys = {name: cache(getattr(engines, name)) for name in ("generate_key", "make_cipher")}
    with (
        patch.object(base, "_random_scalar", lambda: scalar),
        patch.multiple(base.sodium, **fixed),
        patch.multiple(engines, **keys),
    ):
        yield
