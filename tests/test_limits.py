"""Limits, timeouts and interruptions, through real processes."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from expfam_sym import InvalidSpec, Undecided
from expfam_sym.files import write_files
from expfam_sym.parsing import limits
from expfam_sym.parsing.load import load_spec
from expfam_sym.worker import run_with_timeout

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits and process groups")
MAIN = "import sys; from expfam_sym.cli import main; sys.exit(main())"


def make_spec_text(factor="1", variable="x = '(0, oo)'", parameters="", header=""):
    tables = f"[variable]\n{variable}\n[parameters]\nb = '(0, oo)'\n{parameters}"
    return f"density = 'b exp(-b x) * {factor}'\n{header}\n{tables}"


def repeat_pattern(pattern, count, separator):
    return separator.join(pattern.replace("#", str(n)) for n in range(1, count + 1))


MATRIX = "S = 'spd(k)'"
HUGE = 10**100
# The spec as a function of a size; a size just over the limit, and one far over; the expected message.
OVERSIZED_SPECS = {
    "characters": (lambda n: make_spec_text("1" + " " * n), limits.MAX_FORMULA_LENGTH, 900_000, "100,000"),
    "file": (lambda n: make_spec_text() + "#" * n, limits.MAX_FILE_LENGTH, 20_000_000, "1,000,000"),
    "parts of a key": (lambda n: make_spec_text(header="a" + ".a" * n + " = 1"), 1001, 400_000, "nested too deeply"),
    "brackets": (lambda n: make_spec_text("(" * n + "1" + ")" * n), 41, 10_000, "40 levels"),
    "exponents": (lambda n: make_spec_text("x^" * n + "x"), 41, 10_000, "40 levels"),
    "fractions": (lambda n: make_spec_text(r"\frac{1}{" * n + "x" + "}" * n), 41, 2000, "40 levels"),
    "Min": (lambda n: make_spec_text(f"Min({repeat_pattern('x^#', n, ', ')})"), 41, 1000, "40 arguments"),
    "matrices": (lambda n: make_spec_text(f"trace({'S ' * n})", parameters=MATRIX), 41, 5000, "is 40"),
    "cases": (lambda n: make_spec_text(f"Sum({repeat_pattern('(i + 1_{x > #})', n, ' ')}, (i, 1, 3))"), 9, 100, "256"),
    "variables": (lambda n: make_spec_text(variable=repeat_pattern("x# = 'reals'", n, "\n")), 51, 10_000, "is 50"),
    "parameters": (lambda n: make_spec_text(parameters=repeat_pattern("a# = 'reals'", n, "\n")), 500, 10_000, "is 500"),
    "statistics": (
        lambda n: make_spec_text(header=f"statistics = [{repeat_pattern(repr('x'), n, ', ')}]"),
        501,
        50_000,
        "is 500",
    ),
    "listed statistics": (
        lambda n: make_spec_text(header=f"statistics = ['{repeat_pattern('x^#', n, ',')}']"),
        501,
        5000,
        "is 500",
    ),
    "size": (lambda n: make_spec_text(parameters=f"S = 'spd({n})'"), 1001, HUGE, "1,000"),
    "support": (lambda n: make_spec_text(variable=f"x = '{{1, ..., {n}}}'"), 100_001, HUGE, "100,000"),
    "support in steps": (lambda n: make_spec_text(variable=f"x = '{{2, 4, ..., {2 * n}}}'"), 100_001, HUGE, "100,000"),
    "support by indicator": (
        lambda n: make_spec_text(f"1_{{x <= {n}}}", "x = '{1, 2, ...}'"),
        100_001,
        HUGE,
        "100,000",
    ),
    "digits": (lambda n: make_spec_text("9" * n), 4001, 90_000, "4,000"),
    "digits of a power": (lambda n: make_spec_text(f"10^{n}"), 4001, 99_999, "4,000"),
    "exponent": (lambda n: make_spec_text(f"x^{n}"), 100_001, HUGE, "100,000"),
    "argument": (lambda n: make_spec_text(f"{n}!"), 1001, HUGE, "1,000"),
    "order": (lambda n: make_spec_text(f"polygamma({n}, x)"), 41, HUGE, "is 40"),
    "matrix power": (lambda n: make_spec_text(f"trace(S^{n})", parameters=MATRIX), 41, HUGE, "at most 40"),
}
# One worker serves all the files, and inherits the limits on resources.
LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from expfam_sym.cli import main
for path in sys.argv[1:]:
    print("\\0", main(["derive", path]), "\\0", file=sys.stderr)
"""


def derive_with_resource_limits(directory, texts):
    """Return the exit status and the first line of the message for each spec, under limits on memory and CPU time."""
    paths = [directory / f"{n}.toml" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", LIMITED_SCRIPT, *paths]
    fields = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr.split("\0")
    return [
        (int(status), message.strip().partition("\n")[0])
        for message, status in zip(fields[::2], fields[1::2], strict=False)
    ]


def test_an_exceeded_limit_is_named(tmp_path):
    cases = [
        (name, make(n), message) for name, (make, near, far, message) in OVERSIZED_SPECS.items() for n in (near, far)
    ]
    answers = zip(cases, derive_with_resource_limits(tmp_path, [text for _, text, _ in cases]), strict=True)
    assert [(name, line) for (name, _, message), (status, line) in answers if status != 2 or message not in line] == []


def test_what_is_slow_to_read_is_interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CPU_SECONDS", 0.2)
    (path := tmp_path / "slow.toml").write_text(make_spec_text("cos(atan(999!))"))
    with pytest.raises(InvalidSpec, match=r"the limit is 0\.2 seconds"):
        load_spec(path)


def test_the_timeout_stops_a_job_from_any_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_with_timeout, 20, abs, -3).result() == 3
        with pytest.raises(Undecided, match="timeout"):
            pool.submit(run_with_timeout, 0.5, time.sleep, 60).result()


def test_an_internal_error_or_a_crash_is_undecided():
    with pytest.raises(Undecided, match="internal error"):
        run_with_timeout(20, int, "x")
    with pytest.raises(Undecided, match="stopped"):
        run_with_timeout(20, os._exit, 1)
    with pytest.raises(Undecided, match="no answer within the memory"):
        run_with_timeout(20, bytes, 1 << 60)


def test_the_timeout_in_a_notebook():
    """Like a kernel, this has other threads, a __main__ with no file, and a standard output with no descriptor."""
    script = """
import io, sys, threading, time
import expfam_sym
from expfam_sym.worker import run_with_timeout
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
real, sys.stdout = sys.stdout, io.StringIO()
print(expfam_sym.derive("poisson").log_partition, file=real)
try:
    run_with_timeout(0.3, time.sleep, 600)
except expfam_sym.Undecided as error:
    print(error, file=real)
"""
    result = subprocess.run(
        [sys.executable, "-"], input=script, capture_output=True, text=True, timeout=120, check=True
    )
    assert result.stdout.startswith("exp(theta)\nno answer within the timeout of 0.3 s")
    assert result.stderr == ""


def test_the_timeout_in_the_worker_of_a_spawned_pool(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import multiprocessing, time
from expfam_sym import Undecided
from expfam_sym.worker import run_with_timeout
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(run_with_timeout, (20, abs, -3)))
        try:
            pool.apply(run_with_timeout, (0.3, time.sleep, 600))
        except Undecided as error:
            print(error)
""")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=True)
    assert result.stdout.startswith("3\nno answer within the timeout of 0.3 s")


@pytest.mark.parametrize("group", [True, False], ids=["from a terminal", "to the parent alone"])
def test_an_interrupt_leaves_no_process_and_no_file(tmp_path, group):
    os.mkfifo(pipe := tmp_path / "endless.toml")
    # A background job inherits an ignored SIGINT.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n" + MAIN
    with (
        subprocess.Popen(
            [sys.executable, "-c", program, "derive", pipe, "-o", tmp_path / "out"],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as parent,
        pipe.open("w"),  # which returns once the worker is reading
    ):
        (os.killpg if group else os.kill)(parent.pid, signal.SIGINT)
        assert (parent.wait(60), parent.stderr.read().strip()) == (130, "")
        with pytest.raises(ProcessLookupError):
            os.killpg(parent.pid, 0)
    assert list(tmp_path.iterdir()) == [pipe]


def test_an_interrupt_while_writing_keeps_the_old_files(tmp_path, monkeypatch):
    old = {tmp_path / name: f"# Generated by expfam-sym: {name}" for name in ("a.py", "a.tex")}
    write_files(old)
    write_bytes, written = Path.write_bytes, []

    def interrupted(path, data):
        written.append(write_bytes(path, data[:5] if written else data))
        if written[1:]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_files({path: text + " anew" for path, text in old.items()})
    assert {path: path.read_text() for path in tmp_path.iterdir()} == old


def test_two_commands_into_one_directory(tmp_path):
    command = [sys.executable, "-c", MAIN, "handout", "exponential", "--sections", "summary", "--html", "-o", tmp_path]
    runs = [subprocess.Popen([*command, "--title", title], stdout=subprocess.DEVNULL) for title in ("First", "Second")]
    assert [run.wait(120) for run in runs] == [0, 0]
    texts = {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()}
    assert {name: text.split()[-1] for name, text in texts.items()} == {
        "exponential.tex": r"\end{document}",
        "exponential.html": "</html>",
    }
    assert all(("First" in text) != ("Second" in text) for text in texts.values())
