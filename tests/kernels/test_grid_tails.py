"""Tails and quantiles from a fixed grid: what they accept as accurate must be so, and the body must be accepted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from expfam_sym.kernels.cumulative import _cache_distributions, _NumericDistribution
from expfam_sym.kernels.grid_tails import _IntegerSums, _RealSums
from expfam_sym.kernels.integer_tails import _compute_integer_quantile
from expfam_sym.kernels.integrand import _Integrand
from expfam_sym.kernels.modes import _make_integrands

PROBABILITIES = np.concatenate([np.geomspace(1e-30, 0.4, 150), 1 - np.geomspace(1e-12, 0.4, 100)])
ROWS, IS_BODY = np.zeros(250, int), abs(PROBABILITIES - 0.5) < 0.45
CONTINUOUS = [stats.gamma(0.6), stats.gamma(8), stats.norm(0.3), stats.t(9), stats.beta(2.5, 4), stats.weibull_max(3)]


def make_sums(distribution, node_count):
    is_discrete = hasattr(distribution, "pmf")
    integrand = _Integrand(distribution.logpmf if is_discrete else distribution.logpdf, is_normalized=True)
    batch = _make_integrands(integrand, (), *distribution.support(), (), is_discrete)[0]
    return (_IntegerSums if is_discrete else _RealSums)(batch, node_count)


@np.errstate(all="ignore")
@pytest.mark.parametrize("distribution", [*CONTINUOUS, stats.poisson(7.5), stats.zipf(3)], ids=lambda d: d.dist.name)
def test_accepted_tails_are_accurate(distribution):
    is_discrete = hasattr(distribution, "pmf")
    sums = make_sums(distribution, 48 if is_discrete else 576)
    x = np.arange(1.0, 251) if is_discrete else distribution.ppf(PROBABILITIES)
    for name in ("cdf", "sf", "logcdf", "logsf"):
        value, is_accurate = sums.compute_tail(ROWS, x, name.endswith("sf"), name.startswith("log"))
        assert is_accurate[abs(distribution.cdf(x) - 0.5) < 0.45].all()
        own, other = (distribution.sf(x), distribution.cdf(x))[:: 1 if name.endswith("sf") else -1]
        expected = np.where(own < 0.5, np.log(own), np.log1p(-other)) if name.startswith("log") else own
        assert_allclose(value[is_accurate], expected[is_accurate], rtol=2e-10)


@np.errstate(all="ignore")
@pytest.mark.parametrize("distribution", CONTINUOUS, ids=lambda d: d.dist.name)
def test_accepted_quantiles_are_accurate(distribution):
    for name in ("ppf", "isf"):
        value, is_accurate = make_sums(distribution, 576).compute_quantile(ROWS, PROBABILITIES, name == "isf")
        assert is_accurate[IS_BODY].all()
        tail, complement = (distribution.sf(value), distribution.cdf(value))[:: 1 if name == "isf" else -1]
        residual = np.where(PROBABILITIES < 0.5, tail - PROBABILITIES, complement - (1 - PROBABILITIES))
        assert (abs(residual / distribution.pdf(value) / value) < 2e-10)[is_accurate].all()


@np.errstate(all="ignore")
def test_quantiles_beyond_the_grid_keep_their_rows():
    rate, q = np.array([[5e3], [9e4]]), np.array([1e-9, 0.3, 0.9])
    distribution = _NumericDistribution(
        lambda k, rate: k * np.log(rate) - special.gammaln(k + 1), [rate], 0, np.inf, discrete=True
    )
    assert_array_equal(distribution.compute_quantile(q, False), stats.poisson.ppf(q, rate))


@pytest.mark.parametrize("offset", [0, 1, -2, 3, 40, np.nan])
@pytest.mark.parametrize("is_shared", [True, False])
def test_integer_quantile_does_not_depend_on_its_estimate(offset, is_shared):
    distribution, q = stats.binom(60, 0.3), np.linspace(1e-9, 1 - 1e-9, 41)

    def estimate(q):
        return distribution.ppf(q) + offset

    actual = _compute_integer_quantile(distribution.cdf, estimate, q, False, (0.0, 60.0), is_shared)
    assert_array_equal(actual, distribution.ppf(q))


@np.errstate(all="ignore")
def test_point_in_a_far_tail_leaves_the_others_their_values():
    x, distribution = np.array([1e-300, 1e-9, 1.0]), _NumericDistribution(stats.lognorm(1).logpdf, (), 0, np.inf)
    assert_allclose(distribution.compute_tail(x, False, True), special.log_ndtr(np.log(x)), rtol=1e-9)


@np.errstate(all="ignore")
@pytest.mark.parametrize(
    "distribution", [stats.gamma(2.5), stats.poisson(70), stats.norm(0.3)], ids=lambda d: d.dist.name
)
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0,), (5000,)])
def test_lone_density_takes_arguments_of_any_shape(distribution, shape):
    is_discrete, q = hasattr(distribution, "pmf"), np.random.default_rng(0).uniform(0.01, 0.99, shape)
    log_density = distribution.logpmf if is_discrete else distribution.logpdf
    numeric = _NumericDistribution(log_density, (), *distribution.support(), discrete=is_discrete)
    x = np.asarray(distribution.ppf(q))
    assert_allclose(numeric.compute_quantile(q, False), x, rtol=1e-9, strict=True)
    assert_allclose(numeric.compute_tail(x, True, False), distribution.sf(x), rtol=1e-9, strict=True)


@np.errstate(all="ignore")
@pytest.mark.parametrize("distribution", [stats.beta(2.5, 4), stats.binom(9, 0.4)], ids=lambda d: d.dist.name)
def test_grid_decides_points_outside_the_support(distribution):
    sums, x = (
        make_sums(distribution, 48 if hasattr(distribution, "pmf") else 576),
        np.array([-np.inf, -1, 9, np.inf, np.nan]),
    )
    value, is_accurate = sums.compute_tail(0, x, False, True)
    assert is_accurate.tolist() == [True] * 4 + [False]
    assert value[:4].tolist() == [-np.inf, -np.inf, 0, 0]


@np.errstate(all="ignore")
def test_repeated_parameters_reuse_their_table_and_get_the_same_values():
    evaluated_rates = []

    def compute_log_density(x, rate):
        evaluated_rates.append(np.ravel(rate).tolist())
        return -rate * x

    get_distribution = _cache_distributions(lambda rate: _NumericDistribution(compute_log_density, [rate], 0, np.inf))
    rates = [2.0, 3.0, 2.0, np.array([2.0, 3.0])]
    tails = [get_distribution(rate).compute_tail(np.array(0.5), True, False) for rate in rates]
    assert evaluated_rates == [[2], [3], [2, 3]]
    assert tails[0] == tails[2]
    assert_allclose(np.hstack(tails), np.exp(-0.5 * np.hstack(rates)), rtol=1e-10)
