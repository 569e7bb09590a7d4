"""Densities with a series or a special function that NumPy lacks."""

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose
from scipy import special, stats

from support.families import compile_kernel, compile_spec

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(
    ("density", "compute_expected"),
    [
        ("(2k - 1)!! * (t/2)^k * sqrt(1 - t)/k!", lambda k: stats.nbinom.pmf(k, 0.5, 0.7)),
        ("exp(-t/2) * t^k/(2k)!!", lambda k: stats.poisson.pmf(k, 0.15)),
    ],
)
def test_double_factorial(density, compute_expected):
    module, k = compile_spec(density, "k in {0, 1, ...}", "0 < t < 1"), np.arange(6)
    assert_allclose(module.pmf(k, 0.3), compute_expected(k), rtol=1e-12)


@slow
def test_carrier_that_is_a_sum_of_binomial_coefficients():
    carrier = "Sum(binomial(k - 1, j - 1)*3^j/j!, (j, 1, k))"
    module = compile_spec(f"r^k*{carrier}/(exp(3*r/(1 - r)) - 1)", "k in {1, 2, ...}", "0 < r < 1")
    assert module.entropy(0.68) == pytest.approx(special.entr(module.pmf(np.arange(1, 400), 0.68)).sum(), rel=1e-9)
    # The carrier is 3 L¹ₖ₋₁(−3)/k, which grows as exp(2√(3k)).
    assert module.log_carrier(1e12) == pytest.approx(2 * 3e12**0.5, rel=1e-5)


@slow
def test_harmonic_number_of_an_integer_and_of_a_real():
    module = compile_spec("k^(-s)/harmonic(N, s)", "k in {1, ..., N}", "s > 0", "N in {2, 3, ...}")
    assert_allclose(module.pmf(2, [1.0, 2.0], N=3), [3 / 11, 9 / 49], rtol=1e-12)
    module = compile_kernel("exp(-t*x)*harmonic(x, 2)", "1 < x < 2", "t > 0")
    assert module.log_carrier(1.5) == pytest.approx(np.log(special.zeta(2) - special.zeta(2, 2.5)), rel=1e-12)


def test_normalizer_with_a_hypergeometric_function():
    density = "gamma(b)*t^k/(gamma(b + k)*hyper([1], [b], t))"
    module = compile_spec(density, "k in {0, 1, ...}", "t > 0", "b > 0")
    expected = special.gamma(2.5) * 4.0**3 / (special.gamma(5.5) * special.hyp1f1(1, 2.5, 4.0))
    assert module.pmf(3, 4.0, b=2.5) == pytest.approx(expected, rel=1e-12)
    assert module.mean(1e6, b=1.0) == pytest.approx(1e6, rel=1e-9)  # with b = 1 it is the Poisson


def test_normalizer_that_is_a_sum_of_known_length():
    module = compile_spec("k^(-s)/Sum(j^(-s), (j, 1, N))", "k in {1, ..., N}", "s in reals", "N in {2, 3, ...}")
    n = np.array([5, 10**9])
    assert_allclose(module.pmf(2, 1.0, N=n), 0.5 / (special.digamma(n + 1) + np.euler_gamma), rtol=1e-12)


def test_carrier_with_a_hypergeometric_function():
    module = compile_kernel("exp(-t*x)*hyper([1/3], [5/2], -x)", "x > 0", "t > 0")
    expected = -2 + mp.log(mp.hyp1f1(mp.mpf(1) / 3, 2.5, -1) * 2 / mp.hyp2f1(mp.mpf(1) / 3, 1, 2.5, -0.5))
    assert module.logpdf(1.0, 2.0) == pytest.approx(float(expected), rel=1e-10)


@slow
def test_carrier_that_is_an_infinite_series():
    """The Tweedie distribution of power 3/2 is a quarter of a noncentral χ² with no degrees of freedom."""
    series = "Sum((4*y)^j/(factorial(j)*gamma(j)), (j, 1, oo))"
    density = f"Piecewise((exp(-2*sqrt(m)), Eq(y, 0)), (exp(-2*sqrt(m) - 2*y/sqrt(m))*{series}/y, True))"
    module, y = compile_spec(density, "y in {0} U (0, oo)", "m > 0"), np.array([1.0, 300.0, 1e8])
    expected = np.log(2 * special.ive(1, 4 * y**0.5) / y**0.5) + 4 * y**0.5 - 2 - 2 * y
    assert_allclose(module.logpdf(y, 1.0), expected, rtol=1e-12)
    assert module.sf(1.0, 1.0) == pytest.approx(stats.ncx2.sf(4.0, 1e-14, 4.0), rel=1e-9)


def test_normalizer_with_bessel_functions_of_orders_zero_and_one():
    module = compile_spec("exp(-k*cosh(x - m))/(2*besselk(0, k))", "x in reals", "m in reals; k > 0")
    expected = 2 * (np.cosh(0.5) - 1) * special.k1(2) / special.k0(2)
    assert module.kl((1, 2), (1.5, 2)) == pytest.approx(expected, rel=1e-12)
