"""A Dask scheduler on loopback, with worker processes that spill every result of a task at once."""

import os
import subprocess
import sys
from contextlib import ExitStack

from distributed import Client, LocalCluster, Security

from secureboost.compute.settings import Scheduler
from tests.faults.authority import Issued

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
_SPILL_AT_ONCE = {"DASK_DISTRIBUTED__WORKER__MEMORY__TARGET": "1e-9"}


class TlsCluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.scratch, self._workers = folder / "scratch", {}
        authority = Issued(folder, "authority")
        node = Issued(folder, "node", authority, "node.test")
        self.files = ca, cert, key = authority.file, node.file, node.key_file
        own = {
            f"tls_{role}_{part}": str(file)
            for role in ("scheduler", "client")
            for part, file in (("cert", cert), ("key", key))
        }
        security = Security(tls_ca_file=str(ca), **own)
        cluster = self.enter_context(
            LocalCluster(n_workers=0, protocol="tls://", security=security, **LOOPBACK)
        )
        self.address, self.scheduler = cluster.scheduler_address, cluster.scheduler
        self.client = self.enter_context(Client(self.address, security=security, set_as_default=False))
        self.callback(lambda: [self.kill(process) for process in list(self._workers)])

    @property
    def choices(self):
        names = "scheduler", "scheduler_ca", "scheduler_cert", "scheduler_key"
        return dict(zip(names, (self.address, *self.files), strict=True))

    @property
    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.choices.items()]

    def of(self, party):
        return Scheduler(self.address, party, *self.files)

    def renew(self):
        """Two workers, and no owner, as if it had just been started."""
        self.client.set_metadata(["secureboost-parties"], {})
        while len(self._workers) < 2:
            self.start_worker()
        self.client.wait_for_workers(2, 120)

    def start_worker(self):
        tls = [
            f"--tls-{name}={file}" for name, file in zip(("ca-file", "cert", "key"), self.files, strict=True)
        ]
        loopback = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, *tls, *loopback]
        command += ["--no-nanny", "--nthreads=2", "--memory-limit=8GB", f"--local-directory={self.scratch}"]
        process = subprocess.Popen(command, env=os.environ | _SPILL_AT_ONCE)
        self._workers[process.pid] = process

    def kill(self, process_id):
        process = self._workers.pop(process_id)
        process.kill()
        process.wait()

    def on_disk(self):
        return b"".join(file.read_bytes() for file in self.scratch.rglob("*") if file.is_file())
