"""Slices of the fault script and of the fuzzer."""

import subprocess
import sys

import pytest

from tests.manual import ROOT


@pytest.mark.parametrize(
    ("script", "last"),
    [("faults --trials=2", "1 3 parties"), ("fuzz --cases=20", "case 19")],
    ids=["faults", "fuzz"],
)
def test_a_slice_finds_nothing(script, last):
    command = [sys.executable, "-m", *f"scripts.{script}".split()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and last in result.stdout, result.stdout + result.stderr
