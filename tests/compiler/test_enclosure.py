"""Interval bounds on a log-density and its derivative, and the modes that they reveal."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy
import sympy as sp
from mpmath import mp
from scipy import integrate, special

from expfam_sym.compiler.bounded_functions import rewrite_for_bounds
from expfam_sym.compiler.interval_printer import IntervalPrinter
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.errors import Undecided
from expfam_sym.kernels import intervals, meijer, series  # noqa: F401  (meijer registers its primitive)
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.evaluate import evaluate

from support.families import compile_family, make_spec

slow = pytest.mark.slow
FUNCTIONS = [
    "x^3 - 2/x^2 + sin(x)/x + log(1 + Abs(x - 2))*cos(3*x) + log(exp(x) + exp(x^2))",
    "tan(x/8) + sech(x) + acot(x) + sinc(x) + acosh(1 + x) + erfinv(x/9) + LambertW(x)",
    "loggamma(x) + digamma(x) + gamma(x/3)",
    "log(besseli(0, x)) - log(besseli(5/2, 2*x)) + log(besseli(-3/4, x)) + log(besseli(x, 2))",
    "log(besselk(1/3, x)) + besselk(x - 3, 2)",
    "besselj(0, x) + besselj(5/2, x)",
    "log(erfc(x)) + log(1 + erf(3 - x)) + log_abs_gamma(1/5, x - 2)",
    "Max(x, 2) + Piecewise((x^2, (x > 1) & (x < 3)), (-x, (x > 4) | (x < 1/2)), (1, True))",
    "Si(3*x) + Ci(x) + harmonic(x) + log(meijerg([[-1], [3]], [[0, 1/2], []], x))",
    pytest.param("Ei(-x) + log(expint(x, 2)) + log(Sum(x^j/j!^2, (j, 1, oo)))", marks=slow),
    pytest.param("log(lowergamma(1/3, x)) + log(uppergamma(1/3, x)) + log(expint(2, x))", marks=slow),
    pytest.param("log(zeta(x + 1)) + log(erfi(x)) + polylog(5/2, x/9)", marks=slow),
    pytest.param("log(hyper([1/3], [5/2], 3 - x)) + hyper([], [2], x) + hyper([1/3, 4], [5/2], -x)", marks=slow),
]


def compile_kernel(*declarations):
    return compile_family(derive_family(make_spec(*declarations, normalize=True)))


@np.errstate(all="ignore")
@pytest.mark.parametrize("formula", FUNCTIONS)
def test_bounds_contain_the_value_and_the_derivative(formula):
    spec = make_spec(f"exp(t*x)*({formula})", "x > 0", "t < 0", normalize=True)
    (x,), ctx = spec.variables, Context(spec.domains, ())
    expr = spec.density.subs(*spec.parameters, 0)
    rewritten, printer = rewrite_for_bounds(expr, spec.variables, ctx), IntervalPrinter(spec.variables, str, ctx)
    rng = np.random.default_rng(0)
    points, radii = rng.uniform(0.1, 6, 12), np.geomspace(1e-4, 0.9, 12)
    box = intervals._Interval(points * (1 - radii * rng.random(12)), points * (1 + radii * rng.random(12)))
    with mp.workdps(30):
        below, above = (np.array([evaluate(expr, {x: mp.mpf(p) + h}) for p in points]) for h in (-1e-9, 1e-9))
        expected = np.array([(below + above) / 2, (above - below) / 2e-9], float)
    for form, values in zip((rewritten, compute_differential(rewritten, {x: sp.S.One})), expected, strict=True):
        bounds = eval(printer.format(form), vars(intervals) | vars(series) | {"x": box, "scipy": scipy})
        assert ((bounds.lower <= values + 1e-9) & (values - 1e-9 <= bounds.upper)).all()
        assert bounds.upper[0] - bounds.lower[0] < 0.05 * (1 + abs(values[0]))


PEAK = "exp(45*exp(-10^6*(x - 20.3)^2))"


@pytest.mark.parametrize(
    ("carrier", "log_carrier"),
    [
        ("besseli(1, x)", lambda x: np.log(special.iv(1, x))),
        ("besselk(1/3, x)", lambda x: np.log(special.kv(1 / 3, x))),
        ("1/gamma(x/4 + 1)", lambda x: -special.gammaln(x / 4 + 1)),
        ("(2 + cos(9*x))", lambda x: np.log(2 + np.cos(9 * x))),
        ("Piecewise((3, x < 2), (x, True))", lambda x: np.log(3 if x < 2 else x)),
    ],
)
@slow
def test_narrow_mode_beside_another_function(carrier, log_carrier):
    module = compile_kernel(f"exp(-t*x)*{carrier}*{PEAK}", "x > 0", "t > 1")

    def compute_density(x):
        return np.exp(-2 * x + log_carrier(x) + 45 * np.exp(-1e6 * (x - 20.3) ** 2))

    points = [2, 5, 10, 15, *(20.3 + side * 10.0**-n for n in range(5) for side in (-1, 1))]
    mass = integrate.quad(compute_density, 0, 60, points=points, limit=500, epsabs=0, epsrel=1e-11)[0]
    assert module.pdf(1.0, 2.0) == pytest.approx(compute_density(1.0) / mass, rel=1e-9)


@slow
def test_narrow_case_whose_breakpoints_have_no_closed_form():
    module = compile_kernel("exp(-t*x)*Piecewise((10^9, (x + log(x) - 20)^2 < 10^-8), (1, True))", "x > 0", "t > 0")
    left, right = special.wrightomega([20 - 1e-4, 20 + 1e-4])
    mass = 2 + (1e9 - 1) * 2 * (np.exp(-left / 2) - np.exp(-right / 2))
    assert module.pdf(1.0, 0.5) == pytest.approx(np.exp(-0.5) / mass, rel=1e-8)


@slow
@pytest.mark.parametrize("wave", ["1", "(1 + Mod(k, 2))"])
def test_distant_mode_of_a_count(wave):
    module = compile_kernel(f"t^k*{wave}/factorial(k)*exp(40000*exp(-(k - 5000)^2))", "k in {0, 1, ...}", "t > 0")
    assert module.mean(3.0) == pytest.approx(5000, rel=1e-12)


@slow
def test_distant_case_of_two_counts():
    density = "t^k/(2^j*factorial(k))*Piecewise((2^300, Eq(j, 300)), (1, True))"
    module = compile_kernel(density, "k in {0, 1, ...}; j in {0, 1, ...}", "t > 0")
    assert module.pdf((0, 0), 1.0) == pytest.approx(1 / (3 * np.e), rel=1e-9)


@pytest.mark.parametrize("factor", ["zeta(x + 2, x + 1)", "Sum(exp(-10^6*(x - j)^2)/j!, (j, 1, oo)) + 1"])
def test_function_without_bounds_gives_no_module(factor):
    with pytest.raises(Undecided, match=r"no interval bounds on (zeta|Sum)"):
        compile_kernel(f"exp(-t*x)*({factor})", "0 < x < 30", "t > 1")


@slow
def test_normalized_density_without_bounds_keeps_its_classical_functions():
    carrier = "Sum(binomial(k - 1, j - 1)/j!, (j, 1, k))"
    spec = make_spec(f"(r*exp(r - 1))^k*{carrier}/(exp(1/(exp(1 - r)/r - 1)) - 1)", "k in {1, 2, ...}", "0 < r < 1")
    family = replace(derive_family(spec), log_partition=None)
    module, k = compile_family(family), np.arange(1, 200)
    assert module.mean(0.5) == pytest.approx(k @ module.pmf(k, 0.5), rel=1e-9)
    with pytest.raises(NotImplementedError, match="no interval bounds"):
        module.log_partition(-1.0)


@slow
def test_narrow_mode_in_the_argument_of_a_meijer_function():
    module = compile_kernel(
        "exp(-t*x)*meijerg([[], []], [[0, 0], []], 400/(1 + 399*exp(-10^6*(x - 7.3)^2)))", "0 < x < 30", "t > 0"
    )

    def evaluate_kernel(x):
        return np.exp(-2 * x) * 2 * special.k0(2 * np.sqrt(400 / (1 + 399 * np.exp(-1e6 * (x - 7.3) ** 2))))

    edges = itertools.pairwise([0, 7.29, 7.299, 7.3, 7.301, 7.31, 30])
    mass = sum(integrate.quad(evaluate_kernel, *pair, epsabs=0, epsrel=1e-11)[0] for pair in edges)
    assert module.pdf(1.0, 2.0) == pytest.approx(evaluate_kernel(1.0) / mass, rel=1e-9, abs=0)


@slow
@pytest.mark.parametrize(
    ("kernel", "variable", "expected_mean"),
    [
        ("t^k*bell(k)/k!", "k in {0, 1, ...}", 1.5 * np.exp(1.5)),
        ("exp(-t*x)*Sum(x^j/(j!*(j - 1)!), (j, 1, oo))", "x > 0", 2 / 1.5 + 1 / 1.5**2),
        ("exp(-t*x)*Si(x)", "x > 0", 1 / 1.5 + 1 / (3.25 * np.arctan(1 / 1.5))),
    ],
)
def test_carrier_with_a_series_or_an_integral_function(kernel, variable, expected_mean):
    assert compile_kernel(kernel, variable, "t > 0").mean(1.5) == pytest.approx(expected_mean, rel=1e-9)
