"""Numeric methods on a sphere, a simplex, a triangle and other supports that are no box."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from support.families import compile_family, compile_kernel, compile_spec, load_family

slow = pytest.mark.slow


def assert_sample_mean(variates, mean, variance):
    assert np.all(abs(np.mean(variates, 0) - mean) < 4.5 * np.sqrt(np.divide(variance, len(variates))))


@slow
def test_determinant_in_the_carrier():
    module = compile_kernel("exp(-t*trace(X))*det(X + eye(2))", "X in spd(2)", "t > 0")
    # Under exp(−tr X), a Wishart with 3 degrees of freedom, the mass is π/2, E tr X is 3 and E det X is 3/2.
    assert module.log_partition(-1.0) == pytest.approx(np.log(np.pi / 2 * (1 + 3 + 1.5)), rel=1e-9)


def test_vector_variable_at_a_large_parameter():
    module = compile_family(load_family("ising_chain"))
    # The two aligned states have all the mass.
    assert module.log_partition((0.25, 1e15)) == pytest.approx(3e15 + np.log(2 * np.cosh(1)), rel=1e-15)
    assert module.to_mean((0.25, 1e15))[0] == pytest.approx(4 * np.tanh(1), rel=1e-12)


def test_sphere():
    module = compile_kernel("exp(a*x[1]^2 + b*x[2]^2)", "x in sphere(3)", "a in reals; b in reals")
    # With a = b the density depends on the third entry alone, which is uniform on the sphere.
    log_mass = np.log(4 * np.pi * special.hyp1f1(0.5, 1.5, 6.0)) - 6
    assert module.logpdf([0.0, 0.0, 1.0], -6.0, -6.0) == pytest.approx(-log_mass, rel=1e-10)
    x = module.sample(-6.0, -6.0, size=5000, rng=0)
    assert_allclose((x**2).sum(-1), 1)
    assert stats.kstest(x[:, 2], lambda z: (1 + special.erfi(6**0.5 * z) / special.erfi(6**0.5)) / 2).pvalue > 1e-3


def test_simplex_with_an_array_parameter():
    module = compile_kernel("Product(w[i]^x[i], (i, 1, 3))", "x in simplex(3)", "w in simplex(3)")
    w = np.array([[0.125, 0.25, 0.625], [0.7, 0.2, 0.1]])
    differences = np.log(w[:, :, None] / w[:, None]) + np.eye(3)
    mass = (w / differences.prod(-1)).sum(-1)
    assert_allclose(module.pdf([1 / 3] * 3, w), w.prod(-1) ** (1 / 3) / mass, rtol=1e-10)
    assert_sample_mean(module.sample(w, size=(3000, 2), rng=0), module.mean(w), module.variance(w))


def test_triangle():
    module = compile_kernel("exp(t*x*y)", "x in (0, 1); y in (0, x)", "t in reals")
    mass = integrate.quad(lambda x: np.expm1(2 * x * x) / (2 * x), 0, 1)[0]
    assert module.pdf((0.5, 0.25), 2.0) == pytest.approx(np.exp(0.25) / mass, rel=1e-10)
    x, y = module.sample(0.0, size=5000, rng=0)
    assert stats.kstest(x**2, "uniform").pvalue > 1e-3 and stats.kstest(y / x, "uniform").pvalue > 1e-3
    assert np.isnan(module.sample([1.0, np.nan], rng=0)[0]).tolist() == [False, True]


@slow
def test_count_whose_range_depends_on_another():
    module = compile_kernel("p^n/(1 + k)", "n in {0, 1, ...}; k in {0, ..., n}", "p in (0, 1)")
    assert module.pdf((1, 1), 0.5) == pytest.approx(0.25 / (4 * np.log(2)), rel=1e-9)
    n, k = module.sample(0.5, size=5000, rng=0)
    assert (k <= n).all()
    assert_sample_mean(np.c_[n, k], module.mean(0.5), module.variance(0.5))


def test_fit_of_a_curved_family_on_a_sphere():
    module = compile_spec("exp(-(x-m)^T*(x-m)/2)/(2*pi)^(k/2)", "x in reals^k", "m in sphere(k)")
    x = module.sample([0.6, 0.0, -0.8], size=50, rng=0)
    assert_allclose(module.fit(x).m, x.mean(0) / np.linalg.norm(x.mean(0)), rtol=1e-11)


@slow
def test_fit_of_a_curved_family_with_a_vector_parameter():
    density = "Product(exp(-(x[i]-m[i])^2/(2*m[i]^2))/sqrt(2*pi*m[i]^2), (i, 1, k))"
    module = compile_spec(density, "x in reals^k", "m in (0, oo)^k")
    x = module.sample([1.0, 3.0, 0.2], size=50, rng=0)
    assert_allclose(module.fit(x).m, (np.sqrt(x.mean(0) ** 2 + 4 * (x**2).mean(0)) - x.mean(0)) / 2, rtol=1e-11)


def test_draws_of_two_counts_are_integers():
    module = compile_kernel("c^(k*j)/(factorial(k)*factorial(j))", "k in {0, 1, ...}; j in {0, 1, ...}", "0 < c < 1")
    assert [column.dtype for column in module.sample(0.5, size=3, rng=0)] == [np.int64] * 2
