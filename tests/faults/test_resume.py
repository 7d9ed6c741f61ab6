"""Runs that are interrupted, and what the parties are left with."""

import errno
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from secureboost.active.models.store import ModelStore
from secureboost.errors import InputError, LinkError, RefusedError
from tests.faults.shortcuts import after_round, await_idle, press_ctrl_c, sending
from tests.faults.world import World
from tests.parties import cli


@pytest.fixture(scope="module")
def both(tmp_path_factory, quickly):
    with World(tmp_path_factory.mktemp("both"), ("telco", "shop")) as world:
        world.fit(model="unbroken")
        yield world


def interrupt(world, model, *options):
    with after_round(1, press_ctrl_c):
        return world.fit(*options, model=model)


def test_changed_data_or_options_are_refused_by_name_and_the_run_is_kept(both):
    assert "--resume" in interrupt(both, "changed").stderr
    frame = both.frame
    for options, changed, named in [
        (["--max-depth=3"], frame, r"max_depth \(was 2, now 3\)"),
        (["--mode=classic"], frame, "mode"),
        ([], frame.assign(p0c0=frame.p0c0 + 1), "the data"),
        ([], frame.assign(y=1 - frame.y), "the labels"),
    ]:
        with pytest.raises(InputError, match=f"cannot be resumed.*{named}"):
            both.fit("--resume", *options, model="changed", frame=changed)
    both.fit("--resume", "--threads=2", model="changed")
    assert both.learnt("changed") == both.learnt("unbroken")
    assert not both.files("bank/checkpoints/changed.npz")


def test_a_resumed_run_keeps_the_rows_that_its_peer_began_with(both):
    interrupt(both, "pinned")
    both.write("telco-d", both.theirs[0].head(20))
    both.fit("--resume", model="pinned")
    both.write("telco-d", both.theirs[0])
    assert both.learnt("pinned") == both.learnt("unbroken")


def test_a_restarted_peer_is_ridden_out(both):
    with patch("secureboost.passive.service._GRACE_SECONDS", 0), after_round(2, lambda: both.restart("shop")):
        said = both.fit("--retry-seconds=60", model="ridden").stderr
    assert "Trying again" in said
    assert both.learnt("ridden") == both.learnt("unbroken")


def test_a_peer_that_stays_away_is_named(both):
    with (
        patch("secureboost.passive.service._GRACE_SECONDS", 0),
        after_round(2, lambda: both.stop("shop")),
        pytest.raises(LinkError, match="shop"),
    ):
        both.fit("--retry-seconds=0.1", model="away")
    both.start("shop")
    both.fit("--resume", model="away")
    assert both.learnt("away") == both.learnt("unbroken")


@contextmanager
def full_disk(folder, suffix):
    make = tempfile.mkstemp

    def make_full(dir, prefix, **options):
        descriptor, name = make(dir=dir, prefix=prefix, **options)
        if Path(dir) == folder and prefix.endswith(f"{suffix}."):
            os.close(descriptor)
            descriptor = os.open("/dev/full", os.O_RDWR)
        return descriptor, name

    with patch.object(tempfile, "mkstemp", make_full):
        yield


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize(
    ("folder", "suffix"),
    [
        ("bank/checkpoints", ".npz"),
        ("bank/models/full", ".json"),
        ("telco/shares/bank", ".npz"),
        ("shop/shares/bank", ".json"),
    ],
)
def test_a_full_disk_leaves_no_model_that_a_peer_lacks(both, folder, suffix):
    store = ModelStore(both.folder("bank"))
    before = store.versions("full")
    with full_disk(both.root / folder, suffix), pytest.raises((OSError, RefusedError)) as caught:
        both.fit(model="full")
    if folder.startswith("bank"):
        assert (caught.value.errno, Path(caught.value.filename).parent) == (errno.ENOSPC, both.root / folder)
    else:
        assert str(caught.value).startswith(f"{folder.partition('/')[0]} refused: it met a fault of its own")
    assert store.versions("full") == before
    # Another party may still be writing its own file.
    assert not both.files(f"{folder}/*.tmp")
    both.fit("--resume", model="full")
    assert both.learnt("full") == both.learnt("unbroken")


def test_a_log_line_cut_short_does_not_spoil_the_next(both):
    folder = both.folder("shop")
    folder.log_file.write_text('{"format_ver')
    folder.log("first")
    folder.log("second")
    assert [line[:13] for line in folder.log_file.read_text().splitlines()] == [
        '{"format_ver',
        *['{"format_vers'] * 2,
    ]


def test_old_drafts_expire_and_old_shares_are_settled_by_the_active_party(world):
    def lose_settle(_, message):
        if message.HasField("settle"):
            raise LinkError("lost")
        return [message]

    with sending(lose_settle):
        world.fit(model="kept")
    with patch.object(ModelStore, "add", side_effect=KeyboardInterrupt):
        world.fit(model="orphan")
    await_idle()
    old = world.files("telco/shares/bank/*")
    assert len(old) == 6
    for path in old:
        os.utime(path, (0, 0))
    world.fit(model="later")
    runs = [ModelStore(world.folder("bank")).load(name).part.run for name in ("kept", "later")]
    assert [path.name for path in world.files("telco/shares/bank/*")] == sorted(f"{run}.json" for run in runs)
    with pytest.raises(RefusedError, match="no longer holds this run"):
        world.fit("--resume", model="orphan")


def test_a_run_resumes_while_its_peer_still_believes_in_the_old_connection(world):
    relay = world.relay()
    # Enough for one run, but not for what remains of it twice over.
    cost = world.fit("--dry-run").json["costs"][0]["cost"]
    cli("policy", world.root / "telco", "d", "--with=bank", f"--set=disclosure_limit={1.5 * cost}")
    with after_round(1, relay.cut_caller_only):
        assert "Trying again" in world.fit("--retry-seconds=60").stderr
    assert len(world.learnt()[1][0]["trees"]) == 3


def test_a_link_that_drops_at_every_try_is_given_up_on(world):
    relay, cuts = world.relay(), []

    def cut_at_sums(_, message):
        if message.HasField("sum"):
            cuts.append(relay.cut())
        return [message]

    with (
        sending(cut_at_sums),
        patch("secureboost.active.connection._RETRY_PAUSE_SECONDS", 0),
        pytest.raises(LinkError, match="telco"),
    ):
        world.fit("--retry-seconds=3600")
    assert len(cuts) == 5
