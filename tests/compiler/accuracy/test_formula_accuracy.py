"""Closed forms are accurate where their terms cancel, overflow or underflow."""

from importlib import import_module

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

from expfam_sym.compiler.module import create_context
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.generated import (
    bernoulli,
    beta,
    dirichlet,
    hardy_weinberg,
    poisson,
    zero_inflated_poisson,
)
from expfam_sym.ir.printer import format_definition
from expfam_sym.verification.accuracy.audit import audit_module

from support.families import compile_family, compile_spec, load_family, make_spec
from support.formulas import evaluate_formula

pytestmark = pytest.mark.filterwarnings("error")

mp = mpmath.MPContext()
mp.prec = 1000


@pytest.mark.parametrize("shapes", [(0.5, 1e100), (1e-9, 1e3)])
def test_the_dual_near_the_boundary_of_the_mean_space(shapes):
    a, b = map(mp.mpf, shapes)
    mu = [mp.digamma(v) - mp.digamma(a + b) for v in (a, b)]
    expected = (a - 1) * mu[0] + (b - 1) * mu[1] - mp.log(mp.beta(a, b))
    assert beta.dual(tuple(map(float, mu))) == pytest.approx(float(expected), rel=1e-12)


def test_dual_bregman_keeps_the_digits_that_theta_loses():
    p, q = np.array([1e-8, 3e-8]), np.array([2e-8, 2.5e-8])  # θ = α − 1

    def compute_mean(alpha):
        return [float(mp.digamma(v) - mp.digamma(mp.fsum(alpha))) for v in alpha]

    assert dirichlet.dual_bregman(compute_mean(p), compute_mean(q)) == pytest.approx(dirichlet.kl(p, q), rel=1e-12)


def test_a_bessel_function_of_a_negative_argument():
    module = compile_spec("exp(k*cos(x))/(2*pi*besseli(0, k))", "x in (-pi, pi]", "k > 0")
    assert module.log_partition(-40.0) == pytest.approx(module.log_partition(40.0), rel=1e-15)


def test_normal_tails():
    module = compile_spec("Phi(t)^x*(1 - Phi(t))^(1 - x)", "x in {0, 1}", "t in reals")
    expected = [float(mp.log(mp.ncdf(t))) for t in (-50, -8, 8, 50)]
    assert_allclose(module.logpdf(1, [-50, -8, 8, 50]), expected, rtol=1e-12)
    assert_allclose(module.logpdf(0, [50, 8, -8, -50]), expected, rtol=1e-12)


def test_a_mixture_with_a_spike_at_a_large_rate():
    w, rate = 0.3, 1e6
    module, expected = zero_inflated_poisson, np.log(2 * np.pi * np.e * rate) / 2 - 1 / (12 * rate)
    assert module.entropy(rate, w) == pytest.approx(bernoulli.entropy(w) + (1 - w) * expected, rel=1e-12)
    x = module.sample(rate, w, size=500, rng=0)
    assert module.fit(x) == pytest.approx((x[x > 0].mean(), np.mean(x == 0)), rel=1e-12)
    assert module.from_natural(module.to_natural(rate, w)) == pytest.approx((rate, w), rel=1e-8)


def test_an_entropy_near_a_closed_endpoint():
    p = 1 - 2.0**-27
    q, total = 1 - mp.mpf(p), 0
    for weight in (mp.mpf(p) ** 2, 2 * p * q, q**2):
        total -= weight * mp.log(weight)
    assert hardy_weinberg.entropy(p, n=1) == pytest.approx(float(total), abs=1e-14)


@pytest.mark.parametrize("log_shape", [1e10, -1e10])
def test_a_shape_with_more_digits_than_memory_holds(log_shape):
    family = derive_family(make_spec("x^(exp(u) - 1)*exp(-x)/gamma(exp(u))", "x > 0", "u in reals"))
    module = compile_family(family)
    assert module.logpdf(1.0, log_shape) == (-np.inf if log_shape > 0 else log_shape - 1)
    assert audit_module(family, module).violations == ()


def test_a_density_whose_logarithm_has_no_digit_in_float64():
    module = compile_spec("exp(a*x)/((1 + exp(x))^(a + b)*beta(a, b))", "x in reals", "a > 0;b > 0")
    assert module.pdf(230.0, 1e100, 2.5) == pytest.approx(np.exp(module.logpdf(230.0, 1e100, 2.5)), rel=1e-12)
    assert module.pdf(230.0, 1e100, 2.5) > 0.1


def test_a_natural_space_whose_test_overflows():
    density = "exp(-(x^2 + (y - r*x)^2)/(2*v)) / (2*pi*v)"
    module = compile_family(derive_family(make_spec(density, "x in reals;y in reals", "r in reals;v > 0")))
    theta = np.array(module.to_natural(0.7, 1))
    assert module.log_partition(tuple(1e300 * theta)) == pytest.approx(
        module.log_partition(tuple(theta)) - np.log(1e300)
    )


def test_a_normaliser_that_cancels_to_zero():
    family = derive_family(make_spec("l^k/(k + 2)!", "k in {0, 1, ...}", "l > 0", normalize=True))
    assert str(family.log_carrier) == "-loggamma(k + 3)"
    module = compile_family(family)
    assert module.log_partition(-800) == pytest.approx(-np.log(2), rel=1e-14)
    assert module.partition(-800) == 0.5
    assert np.isnan([module.log_partition(-1e6), module.partition(-1e6)]).all()  # past 5,120 bits, and not −inf or 0
    p = 1e-12 / 3  # of k = 1
    assert module.entropy(1e-12) == pytest.approx(p * (1 - np.log(p)), rel=1e-9)


def test_a_series_that_starts_late_keeps_its_value_at_a_far_theta():
    module = compile_family(derive_family(make_spec("l^k/k!", "k in {3, 4, ...}", "l > 0", normalize=True)))
    assert module.log_partition(-800) == pytest.approx(-2400 - np.log(6), rel=1e-14)
    assert_allclose(module.fisher(np.full(12, -18.0)), np.exp(-18) / 4, rtol=1e-7)


def test_a_value_beyond_the_range_of_mpmath_is_infinite():
    assert (poisson.partition([800, 1e6, 1e15]) == np.inf).all()


@pytest.mark.parametrize(
    ("name", "x", "parameters"),
    [
        ("gamma", np.geomspace(1e-200, 1e200, 21), (2.0, 1.0)),
        ("normal", np.linspace(-7, 9, 301), (0.5, 2.0)),
    ],
)
def test_divergence_from_one_observation_is_never_nan(name, x, parameters):
    module = compile_family(load_family(name))
    mean = module.to_mean(module.to_natural(*parameters))
    # Where rounding leaves T(x) inside the mean space, the divergence of that point is finite but large.
    assert (module.dual_bregman(module.statistics(x), mean) > 10).all()
    assert not np.isnan(module.dual(module.statistics(x))).any()
    assert np.isnan(module.dual_bregman((1.0, -1.0), mean)) and np.isnan(module.dual((1.0, -1.0)))


@pytest.mark.parametrize(
    ("name", "x", "parameters"),
    [
        ("normal", np.linspace(0.1, 3, 200), (np.linspace(1, 2, 200), 2.0)),
        ("gamma", np.linspace(0.1, 3, 200), (np.linspace(1, 2, 200), 2.0)),
        ("geometric", np.zeros(200), (np.linspace(0.1, 0.9, 200),)),
        ("zero_truncated_poisson", np.ones(200), (np.linspace(0.5, 9, 200),)),
    ],
)
def test_divergence_from_one_observation_needs_no_multiprecision(name, x, parameters, monkeypatch):
    module = import_module(f"expfam_sym.generated.{name}")
    statistics, mean = module.statistics(x), module.to_mean(module.to_natural(*parameters))
    monkeypatch.setattr("expfam_sym.kernels.evaluation._evaluate_point", None)
    divergences = module.dual_bregman(statistics, mean)
    if hasattr(module, "logpmf"):  # x is an end of the support, where T(x) is the mean of a point mass
        assert divergences == pytest.approx(-module.logpmf(x, *parameters), rel=1e-12)
    else:
        assert (divergences > 10).all()


@pytest.mark.parametrize(
    ("name", "x", "theta", "expected"),
    [
        ("bernoulli", 1.0, 40.0, 4.248354255291589e-18),
        ("poisson", 485165195.0, 20.0, 10.918938533127178),
        ("normal", 1e6 + 1, (1e6, -0.5), 0.5 + 0.9189385332046727),
    ],
)
def test_loss_that_cancels_needs_no_multiprecision(name, x, theta, expected, monkeypatch):
    module = import_module(f"expfam_sym.generated.{name}")
    monkeypatch.setattr("expfam_sym.kernels.evaluation._evaluate_point", None)
    assert module.loss(x, theta) == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_product_of_two_sums_that_cancel_to_zero():
    spec = make_spec("exp(-(x - m)^2/2)/sqrt(2*pi)", "x in reals", "m in reals")
    x, m = spec.domains
    context = create_context(derive_family(spec))
    product = (sp.sqrt(x**2 + 1) - x) * (sp.sqrt(m**2 + 1) - m)
    namespace = {"Any": None, "Array": None}
    exec(format_definition(context.plan.writer.add_formula("_product", (x, m), product, context.plan.ctx)), namespace)
    assert evaluate_formula(namespace["_product"], (1e12, 1e12)) == pytest.approx(0.25e-24, rel=1e-12, abs=0)


@pytest.mark.slow
def test_cancelled_noise_beyond_float64_is_no_overflow():
    density = "x^(a - 1)*(1 - x)^(exp(b) - 1)/beta(a, exp(b))"
    module = compile_family(derive_family(make_spec(density, "0 < x < 1", "a > 0; b in reals")))
    assert not module.kl((3.0, 1.2e15), (3.003, 1.2012e15)) < 0


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("von_mises_fisher", ([0.48, 0.6, 0.64], [4.5, 2.0])), ("dirichlet", ([[1, 2, 3], [4, 5, 6]],))],
)
def test_a_search_takes_a_batch_of_vectors(name, parameters):
    module = import_module(f"expfam_sym.generated.{name}")
    theta = module.to_natural(*parameters)
    mean = module.to_mean(theta)
    assert_allclose(module.from_mean(mean), theta, atol=1e-11)
    assert_allclose(module.dual(mean), (theta * mean).sum(-1) - module.log_partition(theta), rtol=1e-11)


@pytest.mark.slow
def test_one_statistic_of_a_vector_of_counts_has_a_dual():
    spec = make_spec("Product(t^x[i]*i^(1 - x[i])/(t + i), (i, 1, n))", "x in {0, 1}^n", "t > 0")
    module = compile_family(derive_family(spec))
    mean = module.to_mean(0.0, n=2)
    assert module.dual(mean, n=2) == pytest.approx(-module.log_partition(0.0, n=2), rel=1e-11)
    nearby = module.dual_bregman(1.3481589524823157, 1.3481589439201391, n=2)  # which needs mpmath
    assert nearby == pytest.approx(8.5621766030101063e-17, rel=1e-11, abs=0)
