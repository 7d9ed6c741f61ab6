"""Commands as processes that start quickly and report their steps, so a fault can strike at any of them.

They are forked from a server that has loaded the modules and kernels, but has never started gRPC.
"""

import faulthandler
import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import typer
from numba.core.dispatcher import Dispatcher

from secureboost import cli
from secureboost.crypto.ot import silent
from secureboost.transport.link import Link

HANG_SECONDS = 90
_LOADED = "FAULTS_LOADED"
# By the message that begins it.
_PHASES = {"begin": "training", "seal": "training", "finish": "saving", "commit": "saving"}
_FILE_EVENTS = ("tempfile.mkstemp", "os.rename", "os.link", "os.remove")


def warm_context(scratch):
    """A context whose processes begin with all that this one has loaded."""
    kernels = {
        name: {key: value.signatures for key, value in vars(module).items() if isinstance(value, Dispatcher)}
        for name, module in list(sys.modules.items())
        if name.startswith("secureboost")
    }
    (listing := scratch / "loaded").write_bytes(pickle.dumps(kernels))
    os.environ[_LOADED] = str(listing)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.parties", *filter(_is_library, sys.modules)])
    return context


def _is_library(name):
    return name.startswith(("sklearn", "pyarrow", "numpy")) and name.count(".") < 2


if _LOADED in os.environ:
    for _name, _kernels in pickle.loads(Path(os.environ[_LOADED]).read_bytes()).items():
        _module = importlib.import_module(_name)
        for _key, _signatures in _kernels.items():
            for _signature in _signatures:
                getattr(_module, _key).compile(_signature)
    silent._matrix()
    _command = typer.main.get_command(cli.make_app())
    typer.main.get_command = lambda _: _command
    # The collector would make each process copy every page that holds an object.
    gc.freeze()


class Command:
    """With `trap`, a (phase, number), it sends on `pipe` at that step and waits for an answer."""

    def __init__(self, context, output, arguments, *, task, trap=None):
        self._output = output
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_run, args=(output, arguments, task, trap, theirs), daemon=True)
        for suffix in "out", "err", "steps":
            output.with_suffix(f".{suffix}").write_text("")
        self.process.start()
        theirs.close()

    def read(self, suffix):
        return self._output.with_suffix(f".{suffix}").read_text()

    def wait(self):
        self.process.join(HANG_SECONDS)
        if self.process.exitcode is None:
            # The fault handler then prints every thread's stack.
            os.kill(self.process.pid, signal.SIGABRT)
            self.process.join()
            raise AssertionError(f"{self._output.name} hangs: {self.read('err')}")
        return self.process.exitcode


def _run(output, arguments, task, trap, pipe):
    for descriptor, suffix in (1, "out"), (2, "err"):
        os.dup2(os.open(output.with_suffix(f".{suffix}"), os.O_WRONLY | os.O_APPEND), descriptor)
    _Steps(os.open(output.with_suffix(".steps"), os.O_WRONLY | os.O_APPEND), task, trap, pipe).watch()
    faulthandler.enable()
    # A shell's background job would ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["secureboost", *map(str, arguments)]
    cli.main()


class _Steps:
    """A step is a message sent, a message received, or a change to a folder."""

    def __init__(self, record, task, trap, pipe):
        self._record, self._task, self._trap, self._pipe = record, task, trap, pipe
        self._counts, self._lock, self._phases = Counter(), threading.Lock(), {}

    def watch(self):
        make_link = Link.__init__

        def make_watched_link(link, name):
            make_link(link, name)
            link.tap = lambda message, _: self._message(link, message.WhichOneof("body"))

        Link.__init__ = make_watched_link
        sys.addaudithook(lambda event, _: event in _FILE_EVENTS and self._write())

    def _write(self):
        # A service writes as it starts, and a fault before the first contact is never ridden out.
        self._step("saving" if self._phases else "alignment")

    def _message(self, link, kind):
        if kind in _PHASES:
            self._phases[link] = _PHASES[kind]
        self._step(self._phases.get(link, "alignment"))

    def _step(self, phase):
        phase = phase if self._task == "train" else "prediction"
        with self._lock:
            number = self._counts[phase]
            self._counts[phase] += 1
        os.write(self._record, f"{phase}\n".encode())
        if (phase, number) == self._trap:
            self._pipe.send(None)
            self._pipe.recv()
