"""The limit on the CPU time of one step, where the exception that enforces it is wrapped or lost."""

import gc
import signal
import sys
from contextlib import suppress

import pytest
from flint import acb, arb

from expfam_sym.timeout import CpuTimeoutError, limit_cpu_time

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
LONG_TIMEOUT = 1000.0


def expire_timer(*_):
    signal.raise_signal(signal.SIGVTALRM)


def test_a_timeout_inside_a_ball_integral_is_a_timeout():
    def evaluate_slowly(z, _):
        return acb(sum(arb(n) for n in range(1000))) * (1000 * z).sin()

    with pytest.raises(CpuTimeoutError), limit_cpu_time(0.05):
        acb.integral(evaluate_slowly, 0, 1000)


def test_a_timeout_that_the_block_catches_is_raised_at_its_end():
    with pytest.raises(CpuTimeoutError), limit_cpu_time(LONG_TIMEOUT), suppress(BaseException):
        expire_timer()


def test_a_timeout_in_a_callback_of_the_garbage_collector_is_raised_and_not_reported(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (reports := []).append)
    with pytest.raises(CpuTimeoutError), limit_cpu_time(LONG_TIMEOUT):
        gc.callbacks.append(expire_timer)
        try:
            gc.collect(0)
        finally:
            gc.callbacks.remove(expire_timer)
    assert reports == []


def test_another_error_passes_and_the_handlers_are_restored():
    hook = sys.unraisablehook
    with pytest.raises(ZeroDivisionError), limit_cpu_time(LONG_TIMEOUT):
        divmod(1, 0)
    assert (sys.unraisablehook, signal.getsignal(signal.SIGVTALRM)) == (hook, signal.SIG_DFL)
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)
