"""An active party cannot make a passive one do more in the sealed mode than its grant allows.

Nor does either party crash on a number that a damaged computation opens.
"""

import json
from contextlib import contextmanager

import numpy as np
import pytest

from secureboost.crypto.mpc import Arithmetic
from secureboost.errors import SecureBoostError
from tests.faults.shortcuts import after_round, press_ctrl_c, sending
from tests.faults.world import SealedWorld
from tests.parties import cli


@pytest.fixture(scope="module")
def world(tmp_path_factory, quickly):
    with SealedWorld(tmp_path_factory.mktemp("plans")) as world:
        yield world


@contextmanager
def changing(kind, change):
    def send(sender, message):
        if sender == "active" and message.HasField(kind):
            change(getattr(message, kind))
        return [message]

    with sending(send):
        yield


def runs(world):
    (grant,) = cli("policy", world.root / "telco", "--json").json["grants"]
    return grant["spent"]["max_runs"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan["features"][0].update(bins=1000), "max_bins"),
        (lambda plan: plan.update(max_depth=12), "not of the run that was announced"),
        (lambda plan: plan.update(rows=1 << 24), "does not describe"),
        (
            lambda plan: plan.update(classes=100, objective="multi:softprob", metric="logloss"),
            "not of the run",
        ),
    ],
    ids=["bins", "depth", "rows", "classes"],
)
def test_a_plan_past_the_grant_is_refused(world, change, message):
    def change_plan(start):
        change(plan := json.loads(start.plan))
        start.plan = json.dumps(plan).encode()

    with changing("start", change_plan), pytest.raises(SecureBoostError, match=message):
        world.fit(model="refused")


def test_a_resumed_run_has_no_more_ids_and_pays_to_grow_rounds_again(world):
    checkpoint, options = world.bank / "checkpoints" / "m.npz", ("--max-depth=1", "--join=left")

    def grow_to(number):
        with after_round(number, press_ctrl_c):
            world.train(world.frame, "d", "m", "--max-bin=4", "--retry-seconds=0", "--resume", *options)
        return checkpoint.read_bytes()

    before, first = runs(world), grow_to(1)
    with (
        changing("resume", lambda resume: setattr(resume.plan.align, "ids", 10**8)),
        pytest.raises(SecureBoostError, match="more ids than it began with"),
    ):
        grow_to(2)
    grow_to(2)
    checkpoint.write_bytes(first)
    grow_to(3)
    assert runs(world) == before + 1
    checkpoint.write_bytes(first)
    grow_to(2)
    assert runs(world) == before + 2


@pytest.mark.parametrize("purpose", ["tree shape", "split", "metric", "score baseline", "total gain"])
def test_an_opened_number_out_of_range_is_refused(world, monkeypatch, caplog, purpose):
    open_whole = Arithmetic.open

    def open_damaged(mpc, values, party, named):
        opened = open_whole(mpc, values, party, named)
        return np.full_like(opened, -5000) if named == purpose and opened is not None else opened

    monkeypatch.setattr(Arithmetic, "open", open_damaged)
    small = "--objective=reg:squarederror", "--n-estimators=1", "--max-depth=1", "--max-bin=4"
    with pytest.raises(SecureBoostError):
        world.train(world.frame, "d", "damaged", *small, "--retry-seconds=0")
    assert not any(record.exc_info for record in caplog.records)
