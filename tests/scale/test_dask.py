"""One party's work on a real scheduler with two worker processes, over TLS."""

import collections
import io
import itertools
import logging
import os
import pickle
import shlex
import subprocess
import time
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from secureboost import simulate
from secureboost.compute.dask import accumulator, pool
from secureboost.compute.dask.worker import Worker
from secureboost.compute.engines import hold_key, make_aggregator
from secureboost.compute.settings import Scheduler, is_private
from secureboost.crypto.paillier.layout import Layout
from secureboost.errors import InputError, ProtocolError
from secureboost.options import Compute, check_compute
from tests.crypto.test_paillier_sums import Job, key_of
from tests.faults.authority import Issued
from tests.manual import blocks, on_loopback, user_environment
from tests.parties import cli, make_frames
from tests.scale.clusters import LOOPBACK, TlsCluster

MODES = ["blind", "classic", "rl"]


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with TlsCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.renew()
    return _cluster


class Calls:
    """Counts what each worker is asked. `before(address, method)` runs ahead of each call."""

    def __init__(self, monkeypatch):
        self.made, self.before, call = [], lambda *_: None, Worker.call

        def counted(member, method, *arguments):
            self.made.append((member._address, method.__name__))
            self.before(*self.made[-1])
            return call(member, method, *arguments)

        monkeypatch.setattr(Worker, "call", counted)

    def by_worker(self, method):
        return collections.Counter(address for address, name in self.made if name == method)

    def kill_at(self, cluster, method, number):
        processes, counter = cluster.client.run(os.getpid), itertools.count(1)
        self.before = lambda address, name: (
            name == method and next(counter) == number and cluster.kill(processes[address])
        )


@pytest.fixture
def calls(monkeypatch):
    return Calls(monkeypatch)


def summer_on(scheduler, job):
    return closing(make_aggregator("native", job.holder.public_key, job.bins, job.bin_counts, 1, scheduler))


@pytest.mark.parametrize("mode", MODES)
def test_the_active_partys_cluster_gives_the_default_model(trainer, cluster, calls, mode):
    assert trainer.train(mode, *cluster.flags) == trainer.expected(mode)
    assert calls.by_worker("encrypt") and calls.by_worker("decrypt")


@pytest.mark.parametrize("mode", MODES)
def test_the_passive_partys_cluster_gives_the_default_model(trainer, cluster, calls, mode):
    trainer.parties.restart("telco", **cluster.choices)
    assert trainer.train(mode) == trainer.expected(mode)
    assert list(calls.by_worker("hold_bins").values()) == [1, 1]
    assert calls.by_worker("pack")


@pytest.mark.parametrize(
    ("layout", "bin_counts"),
    [
        (Layout(2048, 101, 1, 7), [2, 0, 3]),
        (Layout(2048, 41, 70, 1), [2]),
        (Layout(3072, 1, 2, 2), [1]),
        (Layout(2048, 5, 1, 1), [0]),
    ],
)
def test_shards_that_cut_through_ciphertexts_merge(cluster, calls, monkeypatch, layout, bin_counts):
    monkeypatch.setattr(accumulator, "_MOST_ROWS_PER_SHARD", 30)
    monkeypatch.setattr(accumulator, "_MOST_CIPHERTEXTS_PER_TASK", 3 * layout.ciphertexts_per_row**2)
    monkeypatch.setattr(accumulator, "_TASKS_PER_PARTIAL_SUM", 2)
    monkeypatch.setattr(accumulator.ClusterEvaluator, "batch", 5)
    job = Job(layout, bin_counts)
    with summer_on(cluster.of("telco"), job) as aggregator:
        job.check(aggregator, job.upload())
        job.check(aggregator, job.upload(), np.zeros(layout.rows, np.int32))
        uploads = calls.by_worker("keep")
        job.check(aggregator, None, job.rng.integers(-1, 2, layout.rows, np.int32), 3)
        assert calls.by_worker("keep") == uploads
        job.pairs //= 2
        job.check(aggregator, job.upload(), np.zeros(layout.rows, np.int32))
        with pytest.raises(ProtocolError, match="More than"):
            job.check(aggregator, [*job.upload(), *job.upload()])


def test_nothing_of_the_key_reaches_a_disk_or_the_scheduler_or_outlives_the_run(cluster):
    key = key_of(2048)
    secret = hex(key.p.value)

    def spills():
        written = cluster.client.run(
            lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "count"]
        )
        return sum(written.values())

    def scheduler_has_it():
        tasks = cluster.scheduler.tasks.values()
        return any(secret.encode() in pickle.dumps(task.run_spec) for task in list(tasks))

    def actors():
        return sum(cluster.client.run(lambda dask_worker: len(dask_worker.state.actors)).values())

    with closing(hold_key("native", key, 1, cluster.of("bank"))) as holder:
        Job(Layout(2048, 4200, 1, 1), [2], holder=holder).check_both_modes()
        assert actors() == 2
        assert (spills(), secret.encode() in cluster.on_disk(), scheduler_has_it()) == (0, False, False)
    deadline = time.monotonic() + 60
    while actors():
        assert time.monotonic() < deadline
        time.sleep(0.05)

    task = cluster.client.submit(str, secret)
    task.exception()
    assert (spills(), secret.encode() in cluster.on_disk(), scheduler_has_it()) == (1, True, True)
    task.release()


def test_a_worker_that_logs_every_message_does_not_log_the_key(caplog):
    key, logger = key_of(2048), logging.getLogger("distributed.core")
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK
        ) as one,
        caplog.at_level(logging.DEBUG, logger.name),
        closing(hold_key("native", key, 1, Scheduler(one.scheduler_address, "bank"))) as holder,
        ExitStack() as stack,
    ):
        logger.addHandler(caplog.handler)
        stack.callback(logger.removeHandler, caplog.handler)
        list(Job(Layout(2048, 1, 1, 1), [1], holder=holder).upload())
    assert "'function': 'settle'" in caplog.text
    assert not any(spell(key.p.value)[:30] in caplog.text for spell in (hex, str))


def test_a_cluster_serves_one_party(trainer, cluster):
    trainer.parties.restart("telco", **cluster.choices)
    with pytest.raises(InputError, match="belongs to the party 'telco'"):
        trainer.train("blind", *cluster.flags)
    pool.connect(cluster.of("telco")).close()


def test_a_simulation_gives_the_cluster_to_one_party(cluster, calls, tmp_path):
    frames = make_frames(60, (1, 1, 1))
    with (
        pytest.raises(InputError, match="one party"),
        simulate({"a": frames[1], "b": frames[2]}, "id", **cluster.choices),
    ):
        pass
    for name, frame in zip(("active", "passive"), frames, strict=False):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    files = [f"--{name}={tmp_path / name}.csv" for name in ("active", "passive")]
    cli(
        "simulate",
        *files,
        "--mode=blind",
        "--id=id",
        "--label=y",
        f"--out={tmp_path}",
        "--n-estimators=1",
        *cluster.flags,
    )
    assert list(cluster.client.get_metadata(["secureboost-parties"])) == ["active"]
    assert calls.by_worker("encrypt") and len(pd.read_csv(tmp_path / "predictions.csv")) == len(frames[0])


def test_a_scheduler_that_the_named_authority_did_not_certify_is_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_CONNECT_SECONDS", 1)
    other = Issued(tmp_path, "other")
    with pytest.raises(InputError, match="cannot be joined"):
        pool.connect(Scheduler(cluster.address, "bank", other.file, *cluster.files[1:]))


def test_a_workers_own_error_is_not_taken_for_a_loss(cluster):
    holder = hold_key("abacus", key_of(2048), 1, cluster.of("bank"))
    with closing(holder), pytest.raises(InputError, match="no engine 'abacus'"):
        list(Job(Layout(2048, 1, 1, 1), [1], holder=holder).upload())


@pytest.mark.parametrize(
    ("mode", "party", "method"), [("blind", "bank", "encrypt"), ("classic", "telco", "add_kept")]
)
def test_a_worker_killed_mid_run_costs_time_only(trainer, cluster, calls, caplog, mode, party, method):
    calls.kill_at(cluster, method, 4)
    if party == "telco":
        trainer.parties.restart("telco", **cluster.choices)
    flags = cluster.flags if party == "bank" else ()
    assert trainer.train(mode, *flags, "--retry-seconds=0") == trainer.expected(mode)
    assert "A Dask worker was lost" in caplog.text
    assert len(cluster.client.nthreads()) == 1


@pytest.mark.parametrize(("method", "number"), [("add_sent", 5), ("collect", 1)])
def test_a_lost_tally_is_redone_and_no_row_counted_twice(cluster, calls, monkeypatch, method, number):
    monkeypatch.setattr(accumulator, "_MOST_ROWS_PER_SHARD", 10)
    job, counter = Job(Layout(2048, 80, 1, 3), [2, 3]), itertools.count(1)

    def drop_the_link(_, name):
        if name == method and next(counter) == number:
            raise ConnectionResetError

    calls.before = drop_the_link
    with summer_on(cluster.of("telco"), job) as aggregator:
        job.check(aggregator, job.upload())
    assert calls.by_worker("add_sent").total() > 8


def test_shards_move_to_a_newcomer_and_stay_there():
    class Worker:
        def __init__(self):
            self.homes = set()

    old, new = Worker(), Worker()
    assert {pool._worker_for([old], shard) for shard in range(7)} == {old}
    placed = [pool._worker_for([old, new], shard) for shard in range(7)]
    assert (placed.count(old), placed.count(new)) == (4, 3)
    assert [pool._worker_for([old, new], shard) for shard in range(7)] == placed


def test_the_scaling_pages_commands_give_a_service_its_cluster(tmp_path, monkeypatch):
    (block,) = (each for each in blocks("docs/scaling.md", "console") if "dask scheduler" in each)
    *dask, serve = map(shlex.split, on_loopback(block).splitlines())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool, "_CONNECT_SECONDS", 120)
    # With --simulated, the service stops at the end of its input.
    monkeypatch.setattr("sys.stdin", io.StringIO())
    cli("init", "telco", "--name=telco")
    with ExitStack() as stack:
        for command in dask:
            stack.callback(stack.enter_context(subprocess.Popen(command, env=user_environment())).terminate)
        cli(*serve[1:], "--simulated")
        client = stack.enter_context(Client(serve[-1], set_as_default=False))
        assert list(client.get_metadata(["secureboost-parties"])) == ["telco"]
        client.wait_for_workers(1, 120)
        ((address, threads),) = client.nthreads().items()
        assert is_private(address) and threads == 4


def test_loopback_needs_no_tls_but_does_need_a_worker(monkeypatch):
    monkeypatch.setattr(pool, "_WAIT_FOR_WORKERS_SECONDS", 0.3)
    job = Job(Layout(2048, 9, 1, 2), [2])
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK
    ) as plain:
        scheduler = Scheduler(plain.scheduler_address, "telco")
        with pytest.raises(InputError, match="has no worker"):
            summer_on(scheduler, job)
        plain.scale(1)
        plain.wait_for_workers(1)
        with summer_on(scheduler, job) as aggregator:
            job.check(aggregator, job.upload())
        # Only the scheduler's list says that this worker is there; nothing may be sent to it.
        monkeypatch.setattr(pool.Client, "nthreads", lambda _: {"tcp://192.0.2.1:1": 1})
        monkeypatch.setattr(pool, "Worker", lambda *_: pytest.fail("The worker was enlisted."))
        with pytest.raises(InputError, match="without TLS"):
            summer_on(scheduler, job)


@pytest.mark.parametrize(
    "address",
    ["tcp://192.0.2.1:1", "dask.test:1", "tcp://127.0.0.1.test:1", "tcp://0.0.0.0:1", "ws://[::1]:1", ""],
)
def test_an_address_beyond_loopback_needs_tls(address):
    with pytest.raises(InputError, match="must be tls://"):
        check_compute(Compute(scheduler=address))


def test_tls_files_go_with_a_tls_address(tmp_path):
    files = dict.fromkeys(("scheduler_ca", "scheduler_cert", "scheduler_key"), tmp_path / "absent.pem")
    for address in ("127.0.0.1:1", "tcp://localhost:1", "tcp://[::1]:1"):
        check_compute(Compute(scheduler=address))
    for choices in ({"scheduler": "tls://127.0.0.1:1"}, {"scheduler": "127.0.0.1:1", **files}, files):
        with pytest.raises(InputError, match="go together"):
            check_compute(Compute(**choices))
    with pytest.raises(InputError, match=r"absent\.pem does not exist"):
        check_compute(Compute(scheduler="tls://127.0.0.1:1", **files))
