"""Limit the CPU time of one step inside a job. `worker` limits the wall-clock time of a whole job."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

# The timer fires again at this interval, since the exception can be lost: mpmath has handlers that catch every
# exception, and Python discards one that is raised in a finalizer or in a callback of the garbage collector.
_REPEAT_SECONDS = 0.1


class CpuTimeoutError(BaseException):
    """A step has exceeded its CPU time limit. It is not an `Exception`, which SymPy might catch."""


@contextlib.contextmanager
def limit_cpu_time(seconds: float) -> Iterator[None]:
    """Raise `CpuTimeoutError` in the block once it has used `seconds` of CPU time.

    A block that was interrupted always ends with that error: what it computed after losing the exception is not valid.
    The limit applies only in the main thread, where workers run their jobs, and only on POSIX.
    Inside another `limit_cpu_time` block, the outer limit applies instead.
    """
    if seconds <= 0:
        raise CpuTimeoutError
    has_timer = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not has_timer or signal.getsignal(signal.SIGVTALRM) != signal.SIG_DFL:
        yield
        return
    is_expired, report_unraisable = False, sys.unraisablehook

    def raise_timeout(*_: object) -> None:
        nonlocal is_expired
        is_expired = True
        raise CpuTimeoutError

    try:
        sys.unraisablehook = lambda details: is_expired or report_unraisable(details)
        signal.signal(signal.SIGVTALRM, raise_timeout)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _REPEAT_SECONDS)
        yield
    except Exception:  # native code can wrap the timeout: python-flint's integrator raises SystemError
        if not is_expired:
            raise
    finally:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        finally:  # a last signal is handled when the call above returns
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
            sys.unraisablehook = report_unraisable
    if is_expired:
        raise CpuTimeoutError
