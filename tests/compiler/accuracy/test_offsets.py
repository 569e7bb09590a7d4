"""Moving a density and its data far from 0 changes no result by more than the rounding of the inputs does."""

import functools

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose

from expfam_sym.generated import conway_maxwell_poisson, truncated_normal

from support.families import compile_spec

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow

GAUSSIAN, LOCATION_SCALE = "exp(-(x - m)^2/(2*s^2))", "m in reals; s > 0"
# The density, in which {0} is the offset; its variables; its parameters; their values. The first may be a location.
CASES = {
    "listed": (GAUSSIAN, "x in {{{0}, ..., {0} + 30}}", LOCATION_SCALE, (12.25, 6.5)),
    "integers": (GAUSSIAN, "x in integers", LOCATION_SCALE, (0.25, 1.5)),
    "half line": (GAUSSIAN, "x > {0}", LOCATION_SCALE, (1.25, 1.5)),
    "carrier": (GAUSSIAN + "/(1 + (x - {0})^2)", "x in reals", LOCATION_SCALE, (0.25, 1.5)),
    "cubic": (
        "exp(a*(x - {0})^2 + b*(x - {0})^3 + c*(x - {0}))",
        "{0} < x < {0} + 4",
        "a > 0; b < 0; c > 0",
        (0.75, -0.25, 0.5),
    ),
    "cosh": ("exp(-cosh(x - m))", "x in reals", "m in reals", (1.25,)),
    "sixth power": ("exp(-(x - m)^6)", "x in reals", "m in reals", (1.25,)),
    "curved quartic": ("exp(-(x - m)^4 - b*(x - m)^2)", "x in reals", "m in reals; b in reals", (0.25, -1.5)),
}
SLOW_CASES = ("carrier", "cubic", "sixth power", "curved quartic")


@functools.cache
def compile_case(density, variable, parameters):
    return compile_spec(density, variable, parameters, normalize=True)


def compute_results(name, offset, x=None):
    """Return the data less the offset, and the results that no offset should change."""
    density, variable, parameters, values = CASES[name]
    module = compile_case(density.format(offset), variable.format(offset), parameters)
    shift = np.eye(len(values))[0] * offset * parameters.startswith("m ")
    p = values + shift
    x = np.round(module.sample(*p, size=200, rng=0) * 4096) / 4096 if x is None else x
    x = x[module.in_support(x + offset)]
    results = {
        "fit": module.fit(x + offset) - shift,
        "logpdf": module.logpdf(x[:5] + offset, *p),
        "cdf": module.cdf(x[:5] + offset, *p),
        "variance": module.variance(*p),
        "kl": [module.kl(tuple(p), tuple(p + step)) for step in (2.0**-3, 2.0**-12)],
    }
    return x, results


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name in SLOW_CASES)) for name in CASES])
def test_numeric_family_is_the_same_at_any_offset(name):
    x, expected = compute_results(name, 0)
    for offset in (10**6, 10**9):
        for function, actual in compute_results(name, offset, x)[1].items():
            assert_allclose(actual, expected[function], rtol=1e-9 + 2e-14 * offset, err_msg=f"{function} at {offset}")


@pytest.mark.parametrize("offset", [1e4, 1e6, 1.7e9])
def test_truncated_normal_keeps_its_scale(offset):
    x = np.round(truncated_normal.sample(3, 2, a=0, b=10, size=500, rng=1) * 1024) / 1024
    actual, expected = truncated_normal.fit(x + offset, a=offset, b=offset + 10), truncated_normal.fit(x, a=0, b=10)
    assert_allclose(actual, [expected.mu + offset, expected.sigma], rtol=1e-11)


def test_common_mean_of_two_samples():
    density = "exp(-(x - m)^2/(2*s^2) - (y - m)^2/(2*t^2))/(2*pi*s*t)"
    module = compile_spec(density, "x in reals; y in reals", "m in reals; s > 0; t > 0")
    x, y = np.round(module.sample(0.3, 1.7, 0.6, size=200, rng=0), 0)
    m, s, t = module.fit((x + 1e9, y + 1e9))
    assert_allclose([m - 1e9, s, t], module.fit((x, y)), rtol=1e-12, atol=2e-7)
    assert_allclose([s, t], [np.sqrt(np.mean((z - (m - 1e9)) ** 2)) for z in (x, y)], rtol=1e-6)


def test_curved_family_with_no_symmetry():
    module = compile_spec("exp(-(x - m)^2/(2*m))/sqrt(2*pi*m)", "x in reals", "m > 0")
    x = module.sample(1e14, size=100, rng=0)
    assert module.fit(x).m == pytest.approx(np.sqrt(np.mean(x * x) + 0.25) - 0.5, rel=1e-14)


@pytest.mark.parametrize(
    ("declarations", "values", "scale"),
    [
        pytest.param(("exp(-a*x^2 - b/x^2)", "x in reals", "a > 0; b > 0"), (1, 0.5), 2.0**40, marks=slow),
        (("x^a*exp(-b*log(x)^2 - c*x)", "x > 0", "a in reals; b > 0; c > 0"), (1, 0.5, 0.7), 2.0**13),
    ],
)
def test_search_that_passes_close_to_the_boundary_of_the_natural_space(declarations, values, scale):
    module = compile_case(*declarations)
    x = module.sample(*values, size=400, rng=0)
    actual = module.logpdf(scale * x, *module.fit(scale * x)) + np.log(scale)
    assert_allclose(actual, module.logpdf(x, *module.fit(x)), atol=1e-9)


def test_mean_of_a_narrow_quartic_far_from_the_start():
    module = compile_spec("exp(-(x - m)^4/s^4)*2/(s*gamma(1/4))", "x in reals", "m in reals; s > 0")
    theta = module.to_natural(-1.867, 0.663)
    assert_allclose(module.from_mean(module.to_mean(theta)), theta, rtol=1e-7)


def test_fit_of_large_counts_with_a_log_factorial_statistic():
    counts = np.random.default_rng(0).poisson(1e7, 300)
    lambda_, nu = conway_maxwell_poisson.fit(counts)
    with mp.workdps(60):  # one Newton step, with the sum taken at every 1,500th count
        data, nodes = (
            [(mp.mpf(int(k)), mp.loggamma(int(k) + 1)) for k in ks]
            for ks in (counts, range(9_940_000, 10_060_000, 1500))
        )
        centered = np.array(nodes, object) - np.array(data, object).sum(0) / len(data)
        weights = np.array([mp.exp(u) for u in centered @ [mp.log(lambda_), -mp.mpf(nu)]])
        hessian = mp.matrix(((centered.T * weights) @ centered).tolist())
        assert abs(mp.lu_solve(hessian, list(weights @ centered))[1]) < 1e-9 * nu
