"""The tables of `speed.py` that have no peer: every function's time, peak memory, and the time to start."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from speed_cases import SCIPY, compile_module, draw_normal_vectors, draw_parameters, draw_points

SMALL_COUNT, LARGE_COUNT = 10, 100_000
MAX_SECONDS_TO_GROW = 0.01  # a batch that takes longer is not followed by a larger one


def bind_functions(name: str, n: int, backend: str = "numpy") -> dict[str, Callable]:
    """Every function of a module, on n different members."""
    m, (x, *p), q = compile_module(name), draw_points(name, n, True), draw_parameters(name, n, 1)
    theta, other = m.to_natural(*p), m.to_natural(*q)
    mu = m.to_mean(theta)
    arguments = {
        ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf"): (x, *p),
        ("ppf", "isf"): (np.random.default_rng(2).random(n), *p),
        ("mean", "variance", "entropy", "sample", "to_natural"): p,
        ("kl",): (tuple(p), q),
        ("fit", "statistics", "log_carrier", "in_support"): (x,),
        ("from_natural", "log_partition", "partition", "to_mean", "fisher", "cumulants"): (theta,),
        ("from_mean", "dual"): (mu,),
        ("loss",): (x, theta),
        ("bregman",): (theta, other),
        ("dual_bregman",): (mu, m.to_mean(other)),
    }
    m = compile_module(name, backend)
    return {f: partial(getattr(m, f), *given) for functions, given in arguments.items() for f in functions}


def measure_cost(run: Callable) -> float:
    """Return the least CPU time of a few calls, the first of which may compile."""
    times = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 0.05):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def format_costs(name: str, backend: str) -> Iterator[str]:
    """Yield a cell for each function. One that is slow is timed on fewer elements."""
    get_calls = cache(partial(bind_functions, name, backend=backend))
    for function in get_calls(SMALL_COUNT):
        seconds = small_seconds = measure_cost(get_calls(n := SMALL_COUNT)[function])
        while n < LARGE_COUNT and seconds < MAX_SECONDS_TO_GROW:
            seconds = measure_cost(get_calls(n := 10 * n)[function])
        yield f"{1e6 * small_seconds:,.0f} / {1e9 * seconds / n:,.1f}"


def tabulate_costs(backend: str, only: str) -> Iterator[str]:
    names = [name for name in SCIPY if only in name]
    yield f"Microseconds for {SMALL_COUNT} elements / nanoseconds an element on up to {LARGE_COUNT:,}.\n"
    yield f"| function | {' | '.join(name.replace('_', ' ') for name in names)} |\n|{' --- |' * (len(names) + 1)}"
    for function, *cells in zip(
        bind_functions("normal", SMALL_COUNT), *(format_costs(name, backend) for name in names), strict=True
    ):
        yield f"| `{function}` | {' | '.join(cells)} |"


def measure_extra_memory(run: Callable) -> float:
    run()
    tracemalloc.start()
    found = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - sum(np.asarray(part).nbytes for part in (found if isinstance(found, tuple) else [found]))) / 1e6


def tabulate_memory(only: str) -> Iterator[str]:
    def format_row(label: str, *runs: Callable) -> str:
        return f"| {label} | {' | '.join(f'{measure_extra_memory(run):.1f} MB' for run in runs)} |"

    yield "| peak memory beyond the input and output | smaller input | four times the points |\n| --- | --- | --- |"
    small, large = bind_functions("gamma", 250_000), bind_functions("gamma", 10**6)
    for function in small:
        if function not in ("sample", "cumulants") and only in (label := f"gamma `{function}`, 2.5e5 points"):
            yield format_row(label, small[function], large[function])
    m, (x, *p), (_, *q) = (
        compile_module("multivariate_normal"),
        draw_normal_vectors(500, 20_000),
        draw_normal_vectors(500, 1, 1),
    )
    for function, run in (("logpdf", lambda x: m.logpdf(x, *p)), ("kl", lambda _: m.kl(p, q)), ("fit", m.fit)):
        if only in (label := f"multivariate normal `{function}`, 5000 points, k = 500 (a matrix is 2 MB)"):
            yield format_row(label, partial(run, x[:5000]), partial(run, x))


GENERATE = """
from expfam_sym.compiler.module import generate_body
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.parsing.load import load_spec
family = derive_family(load_spec("{}"))
"""


def tabulate_start_times(only: str) -> Iterator[str]:
    yield "| in a new process | CPU time |\n| --- | --- |"
    rows = {
        f"generate {name}": (GENERATE.format(name), "generate_body(family)") for name in ("normal", "gamma", "poisson")
    }
    for name in ("normal", "gamma", "poisson"):
        rows[f"import {name}, after NumPy"] = "import numpy", f"import expfam_sym.generated.{name}"
    for label, (before, timed) in rows.items():
        if only in label:
            script = f"{before}\nimport time\nt = time.process_time()\n{timed}\nprint(time.process_time() - t)"
            seconds = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(2))
            yield f"| {label} | {1e3 * seconds:.0f} ms |"


COMMAND = """
import sys, time
from expfam_sym.cli import main
try:
    main()
except SystemExit as stop:
    assert not stop.code
print(f"\\n{1e3 * time.process_time():.0f} ms | {'yes' if 'sympy' in sys.modules else 'no'}")
"""


def tabulate_command_times(only: str) -> Iterator[str]:
    yield "| command | CPU time | loads SymPy |\n| --- | --- | --- |"
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        table = np.c_[rng.poisson(3, 1000), rng.random(1000)]
        np.savetxt(f"{directory}/data.csv", table, "%g", ",", header="y,x", comments="")
        for line in ("--help", "list", "fit poisson data.csv --column y", "glm poisson data.csv --formula y~x"):
            if only in line:
                printed = subprocess.check_output(
                    [sys.executable, "-c", COMMAND, *line.split()], cwd=directory, text=True
                )
                yield f"| `expfam {line}` | {printed.splitlines()[-1]} |"


TABLES = {
    "functions": partial(tabulate_costs, "numpy"),
    "numba_functions": partial(tabulate_costs, "numba"),
    "memory": tabulate_memory,
    "start": tabulate_start_times,
    "commands": tabulate_command_times,
}
