"""Wide tables, long runs, and a party killed inside a level."""

import gc
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

from secureboost.api.simulation import address_of, serving
from secureboost.cli.output import Terminal
from secureboost.errors import LinkError, RefusedError
from secureboost.options import Compute
from secureboost.passive.parts import PartStore
from secureboost.transport import federation_pb2 as wire
from tests.faults.shortcuts import sending
from tests.parties import make_frames


def test_a_thousand_passive_features_train(world):
    bank, telco = make_frames(120, (1, 1000), overlap=1)
    bank["y"] = (bank[["id"]].merge(telco, on="id").p1c999 < 6).astype(int)
    world.share("telco", "wide", telco)
    trained = world.train(bank, "wide", "m", "--n-estimators=1", "--max-depth=1", "--threads=1")
    assert trained.json["metrics"]["train"]["auc"] == 1
    assert [
        record.split.feature for record in PartStore(world.folder("telco"), "bank").all()[0].lookup.records
    ] == [999]


def test_a_message_larger_than_grpcs_default_limit_arrives(world):
    with world.dial() as (link,), pytest.raises(RefusedError, match="shares no data set with"):
        link.tell(wire.Describe(dataset="x" * (5 << 20)))
        link.expect(wire.Offer)


def test_memory_and_disk_stay_flat_over_200_trees(world):
    rows, marks = 1200, []
    bank, telco = make_frames(rows, (1, 1), overlap=1)
    world.share("telco", "tall", telco)

    def measure(_, done, *__):
        if done == 188:
            tracemalloc.start()
        if done >= 190:
            gc.collect()
            # SQLite reuses its write-ahead log once that has 1,000 pages.
            sizes = [path.stat().st_size for path in world.files("*/**/*") if path.suffix != ".sqlite-wal"]
            marks.append((tracemalloc.get_traced_memory()[0], sum(sizes), len(sizes)))

    world.callback(tracemalloc.stop)
    with patch.object(Terminal, "round_done", measure):
        world.train(bank, "tall", "m", "--n-estimators=200", "--max-depth=1", "--max-bin=4", "--threads=1")
    # A round adds its tree, and now and then refills a buffer. A number kept for each row takes 8 bytes.
    memory, disk, files = np.median(np.diff(marks, axis=0), axis=0)
    assert (memory < 8 * rows, disk < rows, files) == (True, True, 0), (memory, disk)


def test_a_party_killed_inside_a_level_is_named_and_the_run_resumes(world):
    world.fit(model="unbroken")
    world.stop("telco")
    process = world.enter_context(serving(world.root / "telco", Compute(threads=1)))
    world.route(f"--address={address_of(process, 'telco')}")
    levels = []

    def kill_in_fourth_level(_, message):
        yield message
        if message.HasField("sum"):
            levels.append(message)
            if len(levels) == 4:
                process.kill()

    with sending(kill_in_fourth_level), pytest.raises(LinkError, match="telco"):
        world.fit()
    world.start("telco")
    world.fit("--resume")
    assert world.learnt() == world.learnt("unbroken")
