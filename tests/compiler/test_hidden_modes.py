"""A numeric normalizer accounts for every mode, or gives nan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from expfam_sym.kernels.integrand import _Integrand
from expfam_sym.kernels.quadrature import _compute_moments

from support.families import compile_kernel

slow = pytest.mark.slow
PLANE = "x in reals; y in reals"
LOG_TWO_PI = np.log(2 * np.pi)


def integrate_with_points(log_density, points):
    return np.log(
        integrate.quad(
            lambda x: np.exp(log_density(x)), points[0], points[-1], points=points, limit=500, epsabs=0, epsrel=1e-11
        )[0]
    )


def assert_sample_mean(variates, mean, variance):
    assert np.all(abs(np.mean(variates, 0) - mean) < 4.5 * np.sqrt(np.divide(variance, len(variates))))


@pytest.mark.parametrize("t", [0.5, 100.0])
def test_distant_narrow_component_in_two_variables(t):
    module = compile_kernel("exp(t*y)*(exp(-(x^2+y^2)/2) + 100*exp(-50*((x-20)^2+y^2)))", PLANE, "t in reals")
    log_mass = LOG_TWO_PI + np.logaddexp(t**2 / 2, t**2 / 200)
    assert module.logpdf((0.0, 0.0), t) == pytest.approx(-log_mass, rel=1e-10)
    weight = np.exp(LOG_TWO_PI + t**2 / 200 - log_mass)
    assert_allclose(module.mean(t), [20 * weight, t * (1 - 0.99 * weight)], rtol=1e-9, atol=1e-9)
    assert_sample_mean(module.sample(t, size=5000, rng=0)[0], 20 * weight, module.variance(t)[0])


@slow
def test_mode_that_no_ascent_reaches_in_two_variables():
    module = compile_kernel("exp(t*y - (x^2+y^2)/2 + 200*exp(-(x-20)^2 - y^2))", PLANE, "t in reals")
    x, y = np.ix_(np.arange(-1000, 2200) / 100, np.arange(-1000, 1000) / 100)
    expected = special.logsumexp(0.5 * y - (x**2 + y**2) / 2 + 200 * np.exp(-((x - 20) ** 2) - y**2)) - np.log(1e4)
    assert module.log_partition(0.5) == pytest.approx(expected, rel=1e-9)


@slow
@pytest.mark.parametrize(
    ("density", "log_carrier", "center"),
    [
        (
            "exp(t*x - x^2/2 + 205*exp(-10^6*(x-20.3)^2))",
            lambda x: -(x**2) / 2 + 205 * np.exp(-1e6 * (x - 20.3) ** 2),
            20.3,
        ),
        (
            "exp(t*x - x^2/2)*(1 + exp(-10^8*(x-0.3)^2)/10)",
            lambda x: -(x**2) / 2 + np.log1p(np.exp(-1e8 * (x - 0.3) ** 2) / 10),
            0.3,
        ),
        ("exp(t*x - x^2*(x-21)^2*(x^2+1)/1000)", lambda x: -(x**2) * (x - 21) ** 2 * (x**2 + 1) / 1000, 21.0),
    ],
    ids=["peak in the exponent", "term of a sum", "well of a polynomial"],
)
def test_hidden_mode_in_one_variable(density, log_carrier, center):
    module = compile_kernel(density, "x in reals", "t in reals")
    points = sorted([-12, 40, *(center + side * 10.0**-n for n in range(6) for side in (-1, 1))])
    log_mass = integrate_with_points(lambda x: 0.1 * x + log_carrier(x), points)
    assert module.logpdf(0.0, 0.1) == pytest.approx(log_carrier(0.0) - log_mass, rel=1e-9)
    sf = np.exp(integrate_with_points(lambda x: 0.1 * x + log_carrier(x), points[1:]) - log_mass)
    assert module.sf(points[1], 0.1) == pytest.approx(sf, rel=1e-9)
    assert_sample_mean(module.sample(0.1, size=5000, rng=0) > points[1], sf, sf * (1 - sf))


def test_normalized_density_that_loses_mass_gives_nan():
    def log_density(x):
        return np.log(stats.norm.pdf(x) / 2 + stats.norm.pdf(x, 23.4, 1e-5) / 2)

    assert np.isnan(
        _compute_moments(_Integrand(log_density, is_normalized=True), lambda x, _: [x], (), -np.inf, np.inf)[1]
    )


@pytest.mark.parametrize(
    ("exponent", "compute_exponent"),
    [
        ("a*exp(x) - b*exp(2*x) + x", lambda x: 1.5 * np.exp(x) - 2 * np.exp(2 * x) + x),
        ("a*x - b*x*exp(x - 1) - exp(x - 1)", lambda x: 1.5 * x - (2 * x + 1) * np.exp(x - 1)),
        ("a*2^x - b*4^x + x", lambda x: 1.5 * 2**x - 2 * 4**x + x),
        ("a*sinh(x) - b*sinh(x)^2", lambda x: 1.5 * np.sinh(x) - 2 * np.sinh(x) ** 2),
        ("a*sinh(x) - b*cosh(x)", lambda x: 1.5 * np.sinh(x) - 2 * np.cosh(x)),
    ],
)
def test_terms_that_overflow_with_opposite_signs(exponent, compute_exponent):
    module = compile_kernel(f"exp({exponent})", "x in reals", "a in reals; b > 0")
    expected = compute_exponent(0.5) - integrate_with_points(compute_exponent, [-50, -5, 0, 5, 20])
    assert module.logpdf(0.5, 1.5, 2) == pytest.approx(expected, rel=1e-9)
