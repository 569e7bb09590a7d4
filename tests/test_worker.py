"""The life cycle of worker processes."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import expfam_sym
from expfam_sym import Undecided
from expfam_sym.worker import run_with_timeout

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run_script(script):
    command = [sys.executable, "-W", "error", "-c", script]
    # This returns only once every process that holds standard error has ended.
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_a_worker_is_reused_until_it_times_out_or_crashes():
    pid = run_with_timeout(60, os.getpid)
    with pytest.raises(Undecided, match="internal error"):
        run_with_timeout(60, int, "x")
    assert run_with_timeout(60, os.getpid) == pid != os.getpid()
    for timeout, job, argument in ((0.1, time.sleep, 60), (60, os._exit, 1)):
        with pytest.raises(Undecided):
            run_with_timeout(timeout, job, argument)
        previous_pid, pid = pid, run_with_timeout(60, os.getpid)
        assert pid != previous_pid


def test_a_job_sees_the_current_directory_environment_and_import_path(tmp_path, monkeypatch):
    run_with_timeout(60, os.getpid)
    (tmp_path / "local_jobs.py").write_text("def get_answer():\n    print('ignored')\n    return 42\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXPFAM_TEST", "1")
    monkeypatch.setattr(sys, "path", [str(tmp_path), Path("ignored"), *sys.path])
    assert run_with_timeout(60, Path.cwd) == Path.cwd()
    assert run_with_timeout(60, os.getenv, "EXPFAM_TEST") == "1"
    assert run_with_timeout(60, __import__("local_jobs").get_answer) == 42


def test_each_thread_gets_its_own_answer():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: run_with_timeout(60, abs, -n), range(60))) == list(range(60))


def test_later_jobs_reuse_the_derived_family():
    count_misses = "__import__('expfam_sym.pipeline').pipeline.get_verified_family.cache_info().misses"
    family = expfam_sym.derive("b exp(-b x)", ["x > 0"], ["b > 0"])
    miss_count = run_with_timeout(60, eval, count_misses)
    family.latex()
    assert run_with_timeout(60, eval, count_misses) == miss_count


def test_the_command_line_leaves_sympy_to_the_worker():
    script = "import sys; from expfam_sym.cli import main; main(['derive', 'poisson']); print('sympy' in sys.modules)"
    result = run_script(script)
    assert (result.stdout.split()[-1], result.stderr) == ("False", "")


@posix_only
def test_a_forked_child_does_not_share_its_parents_worker():
    result = run_script("""
import os, sys
from expfam_sym.worker import run_with_timeout
pid = run_with_timeout(60, os.getpid)
if not os.fork():
    print(run_with_timeout(60, os.getpid) != pid)
    sys.exit()
os.wait()
print(run_with_timeout(60, os.getpid) == pid)
""")
    assert (result.stdout.split(), result.stderr) == (["True", "True"], "")


@posix_only
def test_a_busy_worker_ends_when_its_parent_is_killed():
    result = run_script("""
from expfam_sym.worker import run_with_timeout
run_with_timeout(600, exec, "import os, time; os.kill(os.getppid(), 9); time.sleep(600)")
""")
    assert result.returncode == -signal.SIGKILL


def test_a_note_reaches_the_message_of_a_timeout():
    run_with_timeout(60, os.getpid)
    job = "from expfam_sym.worker import add_error_note; add_error_note('the note'); __import__('time').sleep(60)"
    with pytest.raises(Undecided, match=r"timeout of 2 s.*\nthe note$"):
        run_with_timeout(2, exec, job)
