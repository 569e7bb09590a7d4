"""A short run of the reader's fuzzer."""

import runpy
import signal
from pathlib import Path

import pytest


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="the fuzzer needs POSIX timers")
def test_no_crash_hang_or_misprint():
    fuzzer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fuzz.py"))
    assert list(fuzzer["generate_failures"](range(400))) == []
