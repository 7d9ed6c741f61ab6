"""Two SecretFlow parties as processes on loopback. This runs in SecretFlow's own environment."""

import json
import multiprocessing
import os
import socket
import sys
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path


def run_parties(party, ports=2):
    """Call `party(rank, addresses, *arguments)` at both parties, and print what the first returns."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(ports)]
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    context = multiprocessing.get_context("spawn")
    results = context.SimpleQueue()
    processes = [
        context.Process(target=_run, args=(party, rank, addresses, results), daemon=True) for rank in (0, 1)
    ]
    for process in processes:
        process.start()
    while running := [process.sentinel for process in processes if process.is_alive()]:
        wait(running)
        if any(process.exitcode for process in processes):
            break
    if any(process.exitcode for process in processes):
        sys.exit("A SecretFlow party failed; its log is above.")
    print(json.dumps(results.get()))


def loopback_mb():
    """All that has crossed loopback on this machine."""
    return int(Path("/proc/net/dev").read_text().partition("lo:")[2].split()[0]) / 1e6


def _run(party, rank, addresses, results):
    # SecretFlow logs to standard output.
    os.dup2(2, 1)
    facts = party(rank, addresses, *sys.argv[1:])
    if rank == 0:
        results.put(facts)
