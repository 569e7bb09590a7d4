"""How long deriving takes.

    python benchmarks/derive.py [cold] [route] [catalog] [growth]

cold: a whole `expfam derive` against `import sympy`. route: reaching F against SymPy's integrate, solve and
simplify. catalog: deriving and verifying each family. growth: inputs of ten times the usual size.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sympy as sp

from expfam_sym import catalog, pipeline
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.errors import ExpfamError
from expfam_sym.generation import generate_module
from expfam_sym.module_options import ModuleOptions
from expfam_sym.parsing.load import load_spec
from expfam_sym.worker import run_with_timeout

OUTSIDE = [
    ("t^2 (1 + x) exp(-t x)/(1 + t)", "--var", "x > 0", "--param", "t > 0"),
    ("a b x^(a - 1) (1 - x^a)^(b - 1)", "--var", "0 < x < 1", "--param", "b > 0", "--known", "a > 0"),
    ("b^a exp(a x - b exp(x))/gamma(a)", "--var", "x in reals", "--param", "a > 0", "--param", "b > 0"),
    ("(k + 1) p^2 (1 - p)^k", "--var", "k in {0, 1, ...}", "--param", "0 < p < 1"),
    ("sqrt(t/(2 pi)) exp(-t (x - m)^2/2)", "--var", "x in reals", "--param", "m in reals", "--param", "t > 0"),
]
TEXTBOOK = """bernoulli binomial poisson geometric negative_binomial normal unit_normal exponential gamma beta
rayleigh log_normal inverse_gaussian laplace pareto""".split()
TIMEOUT_SECONDS = 10.0


def measure_command(command):
    """Seconds, and the peak memory in MB of the process or its worker."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_cold_start():
    expfam = [str(Path(sys.executable).with_name("expfam")), "derive"]
    with tempfile.TemporaryDirectory() as directory:
        rounds = [
            [
                measure_command(c)
                for c in ([sys.executable, "-c", "import sympy"], [*expfam, *spec], [*expfam, *spec, "-o", directory])
            ]
            for spec in [OUTSIDE[0], *OUTSIDE * 3]
        ][1:]
    base, plain, files = (statistics.median(seconds for seconds, _ in column) for column in zip(*rounds, strict=True))
    peak = max(memory for row in rounds for _, memory in row)
    print(
        f"import sympy {base:.2f} s; derive {plain:.2f} s ({plain / base:.1f}×); with -o {files:.2f} s "
        f"({files / base:.1f}×); {peak:.0f} MB"
    )


def time_derivation(spec):
    start = time.perf_counter()
    family = derive_family(spec)
    closed = family.dual is not None
    assert family.dual_in_unknowns is not None
    return time.perf_counter() - start, closed


def usual_route(spec):
    """From T and h, which it is given for free, to F."""
    family = derive_family(spec)
    start = time.perf_counter()
    ((x, domain),) = spec.variables.items()
    over = sp.summation if domain.discrete else sp.integrate
    try:
        z = over(family.carrier * sp.exp(family.exponent), (x, domain.lo, domain.hi))
        a = sp.simplify(sp.log(z.replace(sp.Piecewise, lambda *cases: cases[0][0])))
        (inverse, *_) = sp.solve([a.diff(b.theta) - b.mu for b in family.blocks], family.thetas, dict=True)
        dual = sp.simplify((sum(b.theta * b.mu for b in family.blocks) - a).subs(inverse))
    except NotImplementedError, ValueError, TypeError:
        return time.perf_counter() - start, False
    return time.perf_counter() - start, not dual.has(sp.Sum, sp.Integral, *family.thetas)


def compare_with_sympy():
    def run_with_limit(job, name):
        try:
            return run_with_timeout(TIMEOUT_SECONDS, job, load_spec(name))
        except ExpfamError:
            return TIMEOUT_SECONDS, False

    # Lazy imports are not part of either route.
    time_derivation(load_spec("maxwell")), usual_route(load_spec("power_function"))
    totals = []
    for label, job in (("expfam-sym", time_derivation), ("integrate, solve, simplify", usual_route)):
        seconds, closed = map(sum, zip(*(run_with_limit(job, name) for name in TEXTBOOK), strict=True))
        totals.append(seconds)
        print(f"{label}: {seconds:.2f} s, a closed F for {closed} of {len(TEXTBOOK)}")
    print(f"ratio {totals[1] / totals[0]:.0f}×")


def time_verification(spec):
    start = time.perf_counter()
    pipeline.derive_and_verify(spec)
    return time.perf_counter() - start


def measure_catalog():
    times = {name: run_with_timeout(60, time_verification, load_spec(name)) for name in catalog.list_spec_paths()}
    slowest = max(times, key=times.get)
    print(
        f"{len(times)} families: median {statistics.median(times.values()):.2f} s; slowest {slowest}, "
        f"{times[slowest]:.2f} s"
    )


def make_polynomial_spec(n):
    density = "exp(" + " + ".join(f"a{i}*x^{i}" for i in range(1, n)) + f" - b*x^{n})"
    return load_spec(
        density, variable=["x in reals"], parameters=[*(f"a{i} in reals" for i in range(1, n)), "b > 0"], normalize=True
    )


def make_finite_spec(n):
    return load_spec("k^(-s)", variable=[f"k in {{1, 2, ..., {n}}}"], parameters=["s > 0"], normalize=True)


def make_joint_spec(n):
    density = "*".join(f"exp(-(x{i} - m{i})^2/(2*v{i}))/sqrt(2*pi*v{i})" for i in range(n))
    parameters = [text for i in range(n) for text in (f"m{i} in reals", f"v{i} > 0")]
    return load_spec(density, variable=[f"x{i} in reals" for i in range(n)], parameters=parameters)


def time_generation(spec):
    start = time.perf_counter()
    family = pipeline.derive_and_verify(spec)[0]
    middle = time.perf_counter()
    generate_module(family, ModuleOptions())
    return f"{middle - start:.1f} s, and {time.perf_counter() - middle:.1f} s for the module"


def measure_growth():
    for make, sizes in (
        (make_polynomial_spec, (4, 20)),
        (make_finite_spec, (1000, 10_000)),
        (make_joint_spec, (2, 10)),
    ):
        for n in sizes:
            try:
                print(f"{make.__name__} {n}: {run_with_timeout(60, time_generation, make(n))}", flush=True)
            except ExpfamError as error:
                print(f"{make.__name__} {n}: {error.verdict}: {error.reason[:300]}", flush=True)


def main():
    parts = {
        "cold": measure_cold_start,
        "route": compare_with_sympy,
        "catalog": measure_catalog,
        "growth": measure_growth,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()


if __name__ == "__main__":
    from derive import main  # a worker cannot import jobs from `__main__`

    main()
