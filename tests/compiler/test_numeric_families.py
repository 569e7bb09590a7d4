"""Moments and estimates of families whose modules sum or integrate."""

import subprocess
import sys

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose
from scipy import special, stats

from expfam_sym.compiler.module import generate_source
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.generated import generalized_inverse_gaussian, truncated_normal

from support.families import compile_kernel, compile_spec, make_spec

slow = pytest.mark.slow


@slow
def test_covariance_of_a_statistic_that_levels_off():
    module, variance = compile_kernel("exp(a*exp(-x) - b*x^2)*(1 + x)", "x > 0", "a in reals; b > 0"), 1e-60
    # So near 0 the density is half-normal, and exp(−x) is 1 − x.
    expected = np.array([[1 - 2 / np.pi, -((2 * variance / np.pi) ** 0.5)], [0, 2 * variance]]) * variance
    theta = module.to_natural(0.5, 0.5 / variance)
    assert_allclose(np.triu(module.fisher(theta)), expected, rtol=1e-9)
    assert_allclose(
        module.cumulants(([0.5, 0.5], [-1.0, theta[1]]))[2], [module.fisher((0.5, -1.0)), module.fisher(theta)]
    )


def test_known_endpoint_at_infinity():
    reference = stats.truncnorm(-1, np.inf, 2, 2)
    distribution = truncated_normal.Distribution(2.0, 2.0, a=0.0, b=np.inf)
    assert_allclose([distribution.mean(), distribution.ppf(0.3)], [reference.mean(), reference.ppf(0.3)], rtol=1e-10)
    assert truncated_normal.logpdf(1.0, 0.0, 1.0, a=-np.inf, b=np.inf) == pytest.approx(stats.norm.logpdf(1), rel=1e-12)


@slow
def test_from_mean_of_a_concentrated_bessel_family():
    mu = generalized_inverse_gaussian.to_mean(generalized_inverse_gaussian.to_natural(0.7, 1e5, 2e5))
    assert_allclose(generalized_inverse_gaussian.to_mean(generalized_inverse_gaussian.from_mean(mu)), mu, rtol=1e-12)


@pytest.mark.parametrize(("power", "a"), [(4, 0.252), pytest.param(20, 0.0502, marks=slow)])
def test_heavy_tail_where_long_double_is_float64(power, a, tmp_path):
    family = derive_family(make_spec(f"(1 + x + x^{power})^(-a)", "x > 0", f"a > 1/{power}", normalize=True))
    (tmp_path / "tail.py").write_text(generate_source(family), encoding="utf-8")
    script = f"import numpy, scipy.special; numpy.longdouble = numpy.float64; import tail; print(tail.pdf(1.0, {a}))"
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    # Beyond 1e10 the density is x to the power −a·power.
    body = mp.quad(
        lambda u: mp.exp(u) * (1 + mp.exp(u) + mp.exp(power * u)) ** -a, [-40, -5, -1, 0, 0.2, 1, 5, mp.log(1e10)]
    )
    mass = body + 1e10 ** (1 - a * power) / (a * power - 1)
    assert float(output.stdout) == pytest.approx(float(3**-a / mass), rel=1e-9)


@slow
def test_results_where_long_double_is_float64():
    script = """
import numpy as np, scipy.linalg, scipy.special
np.longdouble = np.float64
from expfam_sym.generated import generalized_inverse_gaussian as module
from expfam_sym.kernels.precision import _DOUBLE
print(_DOUBLE.ive(90, 0.1), *module.from_mean(module.to_mean((-0.3, -1.0, -1.5))))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    bessel, *theta = map(float, output.stdout.split())
    with mp.workdps(30):
        assert bessel == pytest.approx(float(mp.besseli(90, 0.1) * mp.exp(-mp.mpf(0.1))), rel=2e-15, abs=0)
    assert_allclose(theta, [-0.3, -1.0, -1.5], rtol=3e-13)


@pytest.mark.slow
def test_fit_reports_no_maximum_without_a_search_where_the_parameters_are_open():
    module = compile_kernel("exp(-a*x - b*y - c*x*y)", "x > 0;y > 0", "a > 0;b > 0;c > 0")
    assert not hasattr(module, "_maximize_likelihood")
    with pytest.raises(ValueError, match="no maximum"):  # c > 0 gives a negative correlation
        module.fit(([0.5, 1.0, 2.0, 3.0], [0.4, 1.1, 2.5, 2.9]))


@slow
def test_moments_cover_mass_that_rounds_to_a_bound():
    density = "sqrt((1 - r)/r)*exp(erfinv(2*x - 1)^2 - (sqrt(1 - r)*erfinv(2*x - 1) - erfinv(2*p - 1))^2/r)"
    module = compile_spec(density, "x in (0, 1)", "p in (0, 1); r in (0, 1)")
    p, r = np.array([0.3, 0.74, 0.1, 0.6, 2]), np.array([0.3, 0.68, 0.9, 0.999999, 0.5])
    # The Vasicek variance is Φ₂(z, z; r) − p² at z = Φ⁻¹(p), which Owen's T function gives.
    variance = p - 2 * special.owens_t(special.ndtri(p), np.sqrt((1 - r) / (1 + r))) - p**2
    assert_allclose(module.mean(p, r), [*p[:-1], np.nan], rtol=1e-9)
    assert_allclose(module.variance(p, r), variance, rtol=1e-9)
    assert_allclose(module.mean(0.74, 0.68), 0.74, rtol=1e-9)


@slow
def test_log_laplace_moments_are_infinite_where_they_diverge():
    module, a = compile_spec("a*exp(-a*abs(log(x)))/(2*x)", "x in (0, oo)", "a > 0"), np.array([0.5, 1.5, 2.01, 3])
    mean, square = (np.where(a > n, a**2 / (a**2 - n**2), np.inf) for n in (1, 2))
    assert_allclose(module.mean(a), mean, rtol=1e-9)
    assert_allclose(module.variance(a), [np.inf, *(square[1:] - mean[1:] ** 2)], rtol=1e-9)


@slow
def test_fit_stops_early_where_theta_has_no_parameters(monkeypatch):
    module = compile_kernel("(1 - x)^(2/a)/sqrt(x)", "x in (0, 1)", "a > 0")
    monkeypatch.setattr(module, "_evaluate_point", lambda *_: pytest.fail("a nan off the domain reached mpmath"))
    with pytest.raises(ValueError, match="maximum"):
        module.fit([0.2, 0.5, 0.995])  # the mean of log(1 − x) needs θ < 0
    x = np.array([0.1, 0.2, 0.3])
    theta = 2 / module.fit(x).a
    assert_allclose(special.digamma(theta + 1) - special.digamma(theta + 1.5), np.log1p(-x).mean(), rtol=1e-12)
