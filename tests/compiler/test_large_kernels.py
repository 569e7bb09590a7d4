"""Kernels whose logarithm is so large that its rounding would hide the shape of the density."""

import numpy as np
import pytest
import scipy
import sympy as sp
from mpmath import mp
from numpy.testing import assert_allclose
from scipy import stats

from expfam_sym.compiler.differences import subtract_at_origin
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.ir.inline import NumpyPrinter
from expfam_sym.kernels import differences

from support.families import compile_family, compile_kernel, compile_spec, make_spec

x, origin = sp.symbols("x origin", positive=True)


@pytest.mark.parametrize(
    "expr",
    [
        10**9 * x - (x - 3) ** 3 / (1 + x**2),
        x * sp.log(x) - sp.loggamma(2 * x + 1) + 1 / sp.loggamma(x**2),
        sp.exp(x / 10**5) * sp.sqrt(x) + x**12 / 10**60,
        10**12 * (sp.cos(x) + sp.sin(x) * sp.cosh(x / 10**6)),
    ],
    ids=str,
)
def test_difference_keeps_its_digits(expr):
    points = {"x": 1e6 + 2.0**-20, "origin": 1e6}
    actual = eval(
        NumpyPrinter(str).doprint(subtract_at_origin(expr, x, origin)), vars(differences) | points | {"scipy": scipy}
    )
    with mp.workdps(60):
        function = sp.lambdify(x, expr, "mpmath")
        assert actual == pytest.approx(float(function(mp.mpf(points["x"])) - function(mp.mpf(1e6))), rel=1e-9)


def test_distant_mode():
    module = compile_family(
        derive_family(make_spec("exp(b*x - x^2)/(1 + x^2)", "x in reals", "b in reals", normalize=True))
    )
    b, reference = 1e9, stats.norm(5e8, 0.5**0.5)
    assert_allclose([module.variance(b), module.entropy(b)], [0.5, reference.entropy()], rtol=1e-12)
    assert module.logpdf(5e8, b) == pytest.approx(reference.logpdf(5e8), rel=1e-12)
    # Float64 has no points within the peak.
    assert module.mean(1e20) == pytest.approx(5e19, rel=1e-14)
    assert np.isnan(module.variance(1e20))


@pytest.mark.slow
def test_large_constant_factor():
    """As b grows, the hyper-Poisson distribution with t = b/2 becomes geometric."""
    density = "gamma(b)*t^k/(gamma(b + k)*hyper([1], [b], t))"
    module = compile_family(derive_family(make_spec(density, "k in {0, 1, ...}", "t > 0", "b > 0")))
    b = np.array([1e15, 1e100])
    moments = [module.mean(b / 2, b=b), module.variance(b / 2, b=b), module.entropy(b / 2, b=b)]
    assert_allclose(moments, [[1, 1], [2, 2], [np.log(4)] * 2], rtol=1e-12)
    assert_allclose([module.pmf(1, b / 2, b=b), module.sf(1, b / 2, b=b)], 0.25, rtol=1e-12)
    assert_allclose(module.sample(b / 2, b=b, size=(4000, 2), rng=0).mean(0), 1, atol=0.1)


@pytest.mark.slow
def test_listed_points_keep_the_carrier_beside_a_huge_exponent():
    module = compile_kernel("(x + 1)*exp(t*abs(x - 3))", "x in {0, 1, ..., 6}", "t in reals")
    t, p = np.array([1e6, 1e12, 1e100, 1e300]), np.array([1 / 8, 7 / 8])
    moments = [module.mean(t), module.variance(t), module.entropy(t), module.cdf(3, t), module.sf(3, t)]
    assert_allclose(np.transpose(moments), [[6 * p[1], 36 * p.prod(), -p @ np.log(p), *p]] * 4, rtol=1e-12)
    assert_allclose(module.pmf([[0], [6], [5], [0.5]], t).T, [[*p, 0, 0]] * 4, rtol=1e-12)
    assert_allclose([module.pmf(0, 1e20), module.to_mean(1e20)], [p[0], 3], rtol=1e-12)
    assert module.sample(1e20, size=4000, rng=0).mean() == pytest.approx(6 * p[1], abs=0.15)


@pytest.mark.slow
def test_listed_pairs_keep_the_carrier_beside_a_huge_exponent():
    module = compile_kernel("(j + 1)*exp(t*(j - k)^2)", "j in {0, 1, ..., 4}; k in {0, 1, ..., 4}", "t in reals")
    assert_allclose(module.pmf(([0, 4, 1], [4, 0, 1]), 1e20), [1 / 6, 5 / 6, 0], rtol=1e-12)
    assert_allclose(module.mean(1e20), [20 / 6, 4 / 6], rtol=1e-12)


@pytest.mark.slow
def test_joint_kernel_is_nan_where_a_large_constant_hides_its_shape():
    density = "exp(t*(x^2 + y^2 - x*y) + c)*(1 + x*y^2)"
    module = compile_spec(density, "0 < x < 1; 0 < y < 1", "t in reals", "c in reals", normalize=True)
    reference = module.mean(1.0, c=0.0), module.entropy(1.0, c=0.0), module.logpdf((0.3, 0.4), 1.0, c=0.0)
    for c in (1e3, 1e9, 1e20):
        actual = np.hstack([module.mean(1.0, c=c), module.entropy(1.0, c=c), module.logpdf((0.3, 0.4), 1.0, c=c)])
        assert_allclose(actual, np.hstack(reference) * (1 if c < 1e6 else np.nan), rtol=1e-9)


@pytest.mark.slow
def test_point_mass_is_nan_where_rounding_hides_its_weight():
    module = compile_kernel("exp(t*x)*Piecewise((1, Eq(x, 1)), (1/(1 + x^3), True))", "x in (0, 1) U {1}", "t > 0")
    t = np.array([1e3, 1e17])
    continuous = mp.quad(lambda u: mp.exp(-u) / (1 + (1 - u / 1e3) ** 3), [0, 10, 100]) / 1e3
    assert_allclose(module.logpdf(1.0, t), [float(-mp.log1p(continuous)), np.nan], rtol=1e-9)
    assert np.isnan([module.variance(t)[1], module.entropy(t)[1], module.cdf(np.nextafter(1, 0), t)[1]]).all()
