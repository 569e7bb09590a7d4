"""Time `cdf` and `ppf` beside SciPy's: `python benchmarks/distribution_functions.py [FAMILY ...] [--sizes N ...]`.

One thread, CPU time, the least of several interleaved runs. Results are compared before they are timed. Each cell of
the Markdown table is SciPy's time over ours, and is marked where it is below the target: 1 where SciPy has a closed
form, and 20 where it integrates or sums the density. There SciPy is timed on at most `MAX_NUMERIC_PEER_SIZE` elements,
and its time is scaled, since it takes them one at a time. Times in brackets are ours.
"""

import argparse
import itertools
import math
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from typing import Any

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

import numpy as np
from scipy import integrate, special, stats

from expfam_sym.compiler.module import generate_source
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.loader import load_module
from expfam_sym.parsing.load import load_spec

FUNCTIONS = ("cdf", "ppf")
MAX_NUMERIC_PEER_SIZE = 20
MAX_NUMERIC_BATCH_SIZE = 2000  # of distinct parameters, each of which needs a quadrature of its own
AGREEMENT_RTOL = 1e-6  # SciPy's quadrature stops at an absolute error of 1.5e-8
MIN_RUN_SECONDS = 0.003
CALL_COUNTER = itertools.count(1)


class ParameterMode(StrEnum):
    """A module keeps the tables of its last numeric distributions, which only repeated parameters can use."""

    REPEATED = ""
    NEW = ", new parameters"
    ARRAY = ", array parameters"


class Quartic(stats.rv_continuous):
    """A kernel with its normalizer, as a SciPy user would define it. The normalizer is not timed."""

    def _argcheck(self, *parameters):
        return True

    def _pdf(self, x, a, b, c):
        return np.exp(a * x + b * x**2 - c * x**4) / integrate_quartic(*(np.ravel(p)[0] for p in (a, b, c)))


@cache
def integrate_quartic(a: float, b: float, c: float) -> float:
    return integrate.quad(lambda x: math.exp(a * x + b * x**2 - c * x**4), -np.inf, np.inf)[0]


class ConwayMaxwellPoisson(stats.rv_discrete):
    def _pmf(self, k, rate, nu):
        j = np.arange(200.0).reshape(-1, *[1] * np.ndim(rate))
        mass = np.exp(j * np.log(rate) - nu * special.gammaln(j + 1)).sum(0)
        return np.exp(k * np.log(rate) - nu * special.gammaln(k + 1)) / mass


@dataclass(frozen=True)
class Case:
    """`get_arguments(*parameters)` gives the arguments of `peer`. Arrays of parameters vary the first one."""

    parameters: tuple[float, ...]
    peer: Any
    get_arguments: Callable[..., tuple[Any, ...]] = lambda *parameters: parameters
    known: frozendict[str, float] = frozendict()
    numeric_functions: tuple[str, ...] = ()  # those for which SciPy integrates, sums or searches


CASES = {
    "normal": Case((1.0, 2.0), stats.norm),
    "exponential": Case((2.0,), stats.expon, lambda rate: (0, 1 / rate)),
    "gamma": Case((2.5, 2.0), stats.gamma, lambda a, rate: (a, 0, 1 / rate)),
    "beta": Case((2.5, 4.0), stats.beta),
    "log_normal": Case((0.5, 0.8), stats.lognorm, lambda mu, sigma: (sigma, 0, np.exp(mu))),
    "inverse_gaussian": Case((1.5, 2.0), stats.invgauss, lambda mu, shape: (mu / shape, 0, shape)),
    "truncated_normal": Case(
        (0.5, 1.0), stats.truncnorm, lambda mu, s: ((-1 - mu) / s, (2 - mu) / s, mu, s), frozendict(a=-1.0, b=2.0)
    ),
    "bernoulli": Case((0.3,), stats.bernoulli),
    "poisson": Case((7.5,), stats.poisson),
    "binomial": Case((0.3,), stats.binom, lambda p: (100, p), frozendict(n=100)),
    "negative_binomial": Case((0.4,), stats.nbinom, lambda p: (5.0, 1 - p), frozendict(r=5.0)),
    "geometric": Case((0.2,), stats.geom, lambda p: (p, -1)),
    "von_mises": Case((0.0, 2.0), stats.vonmises_line, lambda mu, kappa: (kappa, mu), numeric_functions=("ppf",)),
    "log_series": Case((0.6,), stats.logser, numeric_functions=FUNCTIONS),
    "zeta": Case((3.5,), stats.zipf, numeric_functions=FUNCTIONS),
    "conway_maxwell_poisson": Case((3.0, 0.8), ConwayMaxwellPoisson(), numeric_functions=FUNCTIONS),
    "generalized_inverse_gaussian": Case(
        (0.7, 2.0, 3.0),
        stats.geninvgauss,
        lambda p, a, b: (p, np.sqrt(a * b), 0, np.sqrt(b / a)),
        numeric_functions=FUNCTIONS,
    ),
    "quartic": Case((0.3, 0.5, 0.8), Quartic(), numeric_functions=FUNCTIONS),
}


def measure_seconds(*runs: Callable[[], Any]) -> list[float]:
    def measure_mean_seconds(run: Callable[[], Any], repeat_count: int) -> float:
        start = time.process_time()
        for _ in range(repeat_count):
            run()
        return (time.process_time() - start) / repeat_count

    best = [measure_mean_seconds(run, 1) for run in runs]
    for _ in range(3):
        best = [
            t if t > 0.05 else min(t, measure_mean_seconds(run, math.ceil(MIN_RUN_SECONDS / max(t, 1e-6))))
            for t, run in zip(best, runs, strict=True)
        ]
    return best


def compare_speed(module: Any, case: Case, function: str, size: int, mode: ParameterMode) -> str:
    """Return one cell of the table."""
    rng, is_shared = np.random.default_rng(0), mode is not ParameterMode.ARRAY
    is_numeric = function in case.numeric_functions
    size = min(size, MAX_NUMERIC_BATCH_SIZE) if case.numeric_functions and not is_shared else size
    parameters = list(case.parameters)
    varying = int(case.parameters[0] == 0)  # a location of 0 cannot be scaled
    parameters[varying] *= 1 if is_shared else rng.uniform(0.8, 1.2, size)
    points = rng.uniform(0.01, 0.99, size)
    points = module.ppf(points, *parameters, **case.known) if function == "cdf" else points
    count = min(size, MAX_NUMERIC_PEER_SIZE) if is_numeric else size
    arguments = case.get_arguments(*(p[:count] if np.ndim(p) else p for p in parameters))
    call_module = partial(getattr(module, function), points, *parameters, **case.known)
    call_peer = partial(getattr(case.peer, function), points[:count], *arguments)
    np.testing.assert_allclose(call_module()[:count], call_peer(), rtol=AGREEMENT_RTOL, atol=AGREEMENT_RTOL / 10)

    def call_with_new_parameter() -> None:
        parameters[varying] = case.parameters[varying] * (1 + 1e-14 * next(CALL_COUNTER))
        call_module.func(points, *parameters, **case.known)

    seconds, peer_seconds = measure_seconds(
        call_with_new_parameter if mode is ParameterMode.NEW else call_module, call_peer
    )
    ratio = peer_seconds * size / count / seconds
    return f"{ratio:.3g}{'*' * (ratio < (20 if is_numeric else 1))} ({1e3 * seconds:.2g} ms)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", choices=list(CASES), metavar="FAMILY", help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 100, 20_000], metavar="N")
    options = parser.parse_args()
    warnings.simplefilter("ignore", integrate.IntegrationWarning)
    columns = [(size, mode) for size in options.sizes for mode in list(ParameterMode)[: 2 + (size > 1)]]
    labels = [f"{size:,}{mode}" for size, mode in columns]
    print(f"| family | function | {' | '.join(labels)} |\n{'| --- ' * (2 + len(columns))}|")
    for name in options.families or CASES:
        module = load_module(generate_source(derive_family(load_spec(name))), name)
        for function in FUNCTIONS:
            cells = [compare_speed(module, CASES[name], function, *column) for column in columns]
            print(f"| {name} | {function} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
