"""Training across a slow link between two network namespaces.

The kernel's token bucket sets the rate and VDE's wirefilter the delay, since not every kernel has netem.
Needs root, and Debian's iproute2, iputils-ping, vde-switch and vde-wirefilter.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.parties import Hosts
from benchmarks.results import Facts
from benchmarks.rivals import MODES
from benchmarks.shapes import CREDIT_1, CREDIT_2, Shape

MEGABITS = 100
ROUND_TRIP_MS = 50
LINK_SHAPES = (CREDIT_2, CREDIT_1)
_TREES = 5
# Reserved for documentation, and reachable only inside the two namespaces.
_ADDRESSES = "192.0.2.1", "192.0.2.2"


def link(bench: Bench) -> None:
    for shape in LINK_SHAPES:
        for mode in MODES:
            bench.measure(f"link/{shape.name}/{mode}", train, bench, shape, mode, _TREES, ROUND_TRIP_MS)


def train(bench: Bench, shape: Shape, mode: str, trees: int, round_trip_ms: int) -> Facts:
    with slow_link(bench.new_folder(), round_trip_ms) as hosts:
        # The first ping waits for the wire to come up.
        for count in "1", "4":
            pings = _run(*hosts.active, "ping", "-c", count, "-i", "0.2", "-w", "10", hosts.address)
        round_trip = min(map(float, re.findall(r"time=([\d.]+)", pings)))
        return bench.train(shape, trees, mode, hosts) | {"round_trip_ms": round_trip}


@contextmanager
def slow_link(folder: Path, round_trip_ms: int) -> Iterator[Hosts]:
    with ExitStack() as stack:
        active, passive = (stack.enter_context(_host(address)) for address in _ADDRESSES)
        switch = folder / "switch"
        stack.enter_context(_running(*active, "vde_switch", "--hub", "--tap", "wire", "--sock", switch))
        deadline = time.monotonic() + 10
        while not (switch / "ctl").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        stack.enter_context(
            _running(*passive, "wirefilter", "-v", f"{switch}:tap://wire", "-d", round_trip_ms // 2)
        )
        yield Hosts(active, passive, _ADDRESSES[1])


@contextmanager
def _host(address: str) -> Iterator[tuple[str, ...]]:
    """A namespace with a tap device. Yields what runs a command in it."""
    name = f"secureboost-{os.getpid()}-{address}"
    inside = "ip", "netns", "exec", name
    _run("ip", "netns", "add", name)
    try:
        for command in (
            "ip tuntap add wire mode tap",
            f"ip address add {address}/30 dev wire",
            "ip link set wire up",
            f"tc qdisc add dev wire root tbf rate {MEGABITS}mbit burst 32k latency 100ms",
        ):
            _run(*inside, *command.split())
        yield inside
    finally:
        _run("ip", "netns", "delete", name)


@contextmanager
def _running(*command: object) -> Iterator[None]:
    # Both VDE programs read a console from standard input, and stop at its end.
    with subprocess.Popen(
        list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
