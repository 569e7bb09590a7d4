"""The rejection sampler and the generators of arrays, on densities whose distribution functions are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from expfam_sym.generated import inverse_wishart, linear_model, normal_wishart, wishart
from expfam_sym.kernels.array_generators import _sample_dirichlet, _sample_von_mises_fisher, _sample_wishart
from expfam_sym.kernels.rejection import _sample_by_rejection, _sample_indices

from support.families import compile_spec
from support.log_kernels import (
    beta_log_kernel,
    gamma_log_kernel,
    gaussian_log_kernel,
    poisson_log_density,
    quartic_log_kernel,
    zeta_log_kernel,
)

pytestmark = pytest.mark.filterwarnings("error")

INF = np.inf


def is_uniform(u):
    return stats.kstest(np.ravel(u), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("log_density", "inputs", "lower_bound", "upper_bound", "cdf"),
    [
        (gamma_log_kernel, (2.7, 1e200), 0, INF, stats.gamma(2.7, scale=1e200).cdf),
        (gamma_log_kernel, (0.01, 1), 0, INF, stats.gamma(0.01).cdf),
        (gaussian_log_kernel, (-1e9, 1e-2), -INF, INF, stats.norm(-1e9, 1e-2).cdf),
        (beta_log_kernel, (0.5, 0.3), 0, 1, stats.beta(0.5, 0.3).cdf),
        (beta_log_kernel, (1, 1), 0, 1, lambda x: x),
        (zeta_log_kernel, (1.5,), 1, INF, stats.pareto(0.5).cdf),
        (quartic_log_kernel, (40, 0), -INF, INF, lambda x: (x > 0) / 2 + special.erfc(np.sign(x) * (1600 - x * x)) / 4),
    ],
)
def test_continuous_samples(log_density, inputs, lower_bound, upper_bound, cdf):
    assert is_uniform(
        cdf(
            _sample_by_rejection(
                log_density, inputs, lower_bound, upper_bound, size=50_000, rng=np.random.default_rng(0)
            )
        )
    )


@pytest.mark.parametrize(
    ("log_density", "inputs", "lower_bound", "upper_bound", "distribution"),
    [
        (poisson_log_density, (3.7,), 0, INF, stats.poisson(3.7)),
        (poisson_log_density, (1e5,), 0, INF, stats.poisson(1e5)),
        (lambda k: 0 * k, (), -3, 4, stats.randint(-3, 5)),
        (lambda k: -1e-3 * abs(k), (), -INF, INF, stats.dlaplace(1e-3)),
    ],
)
def test_discrete_samples(log_density, inputs, lower_bound, upper_bound, distribution):
    rng = np.random.default_rng(0)
    variates = _sample_by_rejection(log_density, inputs, lower_bound, upper_bound, discrete=True, size=50_000, rng=rng)
    assert variates.dtype == np.int64
    assert is_uniform(distribution.cdf(variates) - rng.random(variates.shape) * distribution.pmf(variates))


def test_samples_broadcast_and_bad_parameters_give_nan():
    rng = np.random.default_rng(0)
    shape = rng.uniform(0.3, 30, 600)
    variates = _sample_by_rejection(gamma_log_kernel, (shape, 2), 0, INF, size=(20, 600), rng=rng)
    assert is_uniform(stats.gamma.cdf(variates, shape, scale=2))
    variates = _sample_by_rejection(gamma_log_kernel, ([1, np.nan, -1, 2], [1, 1, 1, -1]), 0, INF, rng=rng)
    assert np.isnan(variates).tolist() == [0, 1, 1, 1]
    assert type(_sample_by_rejection(gamma_log_kernel, (1, 1), 0, INF, rng=rng)) is np.float64


def test_sample_indices():
    rng, p = np.random.default_rng(0), np.array([[0.2, 0, 0.5, 0.3, 0], [0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        log = np.log(p) + 1000
    variates = _sample_indices(log, (40_000, 2), rng)
    assert_allclose((variates[..., None] == np.arange(5)).mean(0), p, rtol=0.03)
    assert_allclose(np.bincount(_sample_indices(log[0], 40_000, rng), minlength=5) / 40_000, p[0], rtol=0.03)
    assert _sample_indices(log[1], None, rng) == 4


def test_dirichlet():
    variates = _sample_dirichlet(np.random.default_rng(0), [[2, 3, 4], [1e-9, 2e-9, 1e-9], [1, -1, 1]], (20_000, 3))
    assert is_uniform(stats.beta.cdf(variates[:, 0, 0], 2, 7))
    assert_allclose(variates[:, 1].mean(0), [0.25, 0.5, 0.25], atol=0.01)
    assert np.isnan(variates[:, 2]).all()


def test_wishart():
    scale, v = np.array([[2, 0.6], [0.6, 1]]), np.array([1, -2])
    variates = _sample_wishart(np.random.default_rng(0), [1.5, 7, 0.5], scale, (20_000, 3))
    assert is_uniform(stats.chi2.cdf(v @ variates[:, :2] @ v / (v @ scale @ v), [1.5, 7]))
    assert np.isnan(variates[:, 2]).all()


@pytest.mark.parametrize("k", [2, 3, 20])
def test_nearly_singular_wishart_draws_stay_in_the_support(k):
    for module in wishart, inverse_wishart:
        parameters = np.eye(k) + 0.9, k - 0.9
        assert module.in_support(module.sample(*parameters, size=2000, rng=0)).all()
    draws = normal_wishart.sample(np.zeros(k), 1.0, *parameters, size=2000, rng=0)
    assert normal_wishart.in_support(draws).all()


def test_long_vector_with_independent_entries_needs_no_covariance_matrix():
    design = np.random.default_rng(0).random((200_000, 2))
    y = linear_model.sample([1.0, -2.0], 3.0, X=design, rng=1)
    assert is_uniform(stats.norm.cdf(y, design @ [1, -2], 3))


def test_tall_matrix_with_independent_rows_needs_no_covariance_matrix():
    density = "exp(-trace(inv(S) (Y - M).T (Y - M))/2)/((2 pi)^(n q/2) det(S)^(n/2))"
    module = compile_spec(density, "Y in reals^(n, q)", "M in reals^(n, q)", "S in spd(q)")
    covariance, direction = np.array([[2, 0.6], [0.6, 1]]), np.array([1, -2])
    y = module.sample(np.ones((200_000, 2)), S=covariance, rng=1)
    assert is_uniform(stats.norm.cdf(y @ direction, -1, np.sqrt(direction @ covariance @ direction)))


def test_von_mises_fisher():
    rng, axis, kappa = np.random.default_rng(0), np.array([2, -1, 2]) / 3, np.array([1e-9, 3, 1e12])
    variates = _sample_von_mises_fisher(rng, kappa[:, None] * axis, (20_000, 3))
    assert_allclose((variates**2).sum(-1), 1, rtol=1e-14)
    assert is_uniform(np.expm1(-kappa * ((variates - axis) ** 2).sum(-1) / 2) / np.expm1(-2 * kappa))
    x, y = _sample_von_mises_fisher(rng, [2, 0], (20_000,)).T
    assert is_uniform(stats.vonmises.cdf(np.arctan2(y, x), 2))
