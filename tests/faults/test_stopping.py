"""Stopping a service."""

import signal
import threading
import zipfile
from unittest.mock import patch

import numpy as np
import pytest

from secureboost.storage import Versioned, write_archive
from tests.parties import cli


@pytest.mark.timeout(60)
def test_a_service_stops_when_another_of_its_threads_takes_the_signal(tmp_path):
    """The kernel may hand a signal to any thread, and that does not wake the main one."""
    cli("init", tmp_path, "--name=telco")
    notes = []

    def note(event, **_):
        notes.append(event)
        if event == "serving":
            threading.Timer(0.3, signal.raise_signal, [signal.SIGUSR1]).start()

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with patch("secureboost.monitoring.note", note):
            cli("serve", tmp_path, "--listen=127.0.0.1:0")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert notes == ["serving", "stopping"]


def test_ctrl_c_inside_an_archive_stays_an_interrupt_and_leaves_no_file(tmp_path):
    open_entry, main = zipfile.ZipFile.open, threading.main_thread().ident

    def interrupted(archive, name, *arguments, **options):
        entry = open_entry(archive, name, *arguments, **options)
        if name == "rows.npy":
            signal.pthread_kill(main, signal.SIGINT)
        return entry

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with patch.object(zipfile.ZipFile, "open", interrupted), pytest.raises(KeyboardInterrupt):
            write_archive(tmp_path / "run.npz", Versioned(), {"rows": np.arange(3)})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not list(tmp_path.iterdir())
