"""The conjugate update, against the named posteriors of SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import expfam_sym
from expfam_sym.errors import InvalidSpec
from expfam_sym.generated import bernoulli, binomial, categorical, gamma, normal, poisson
from expfam_sym.stats import Conjugate, posterior  # without a compiler, so that the normaliser is numeric


@pytest.mark.parametrize(("a", "b"), [(2, 3), (0.05, 0.5), (1e4, 3e4)])
def test_the_beta_binomial(a, b):
    result = posterior(binomial, Conjugate(a, (a + b) / 10), [7], known={"n": 10})
    assert result.log_marginal_likelihood == pytest.approx(stats.betabinom.logpmf(7, 10, a, b), abs=1e-8)
    assert result.mode.p == pytest.approx((a + 7) / (a + b + 10))


def test_updates_chain():
    first = posterior(poisson, (2, 0.5), [3, 1])
    second, both = posterior(poisson, first, [4]), posterior(poisson, (2, 0.5), [3, 1, 4])
    assert tuple(second) == pytest.approx((10, 3.5))
    assert second.log_marginal_likelihood == pytest.approx(stats.nbinom.logpmf(4, 6, 2.5 / 3.5), abs=1e-9)
    assert first.log_marginal_likelihood + second.log_marginal_likelihood == pytest.approx(both.log_marginal_likelihood)


def test_the_normal_predicts_by_a_t():
    # Over θ = (τμ, −τ/2) the prior is normal-gamma, with shape (ν + 3)/2 and rate (χ₂ − χ₁²/ν)/2.
    result = posterior(normal, ((2.0, 7.0), 2.0), [0.3])
    assert result.log_marginal_likelihood == pytest.approx(stats.t.logpdf(0.3, 5, 1, np.sqrt(1.5)), abs=1e-8)


@pytest.mark.parametrize(("k", "tolerance"), [(3, 1e-8), (4, 1e-7), (7, 1e-2)])
def test_the_dirichlet_categorical(k, tolerance):
    alpha = 2.0 + np.arange(k)
    result = posterior(categorical, (alpha[:-1], alpha.sum()), np.eye(k)[[1]])
    assert result.log_marginal_likelihood == pytest.approx(np.log(alpha[1] / alpha.sum()), abs=tolerance)


@pytest.mark.parametrize("prior", [(0, 0), (3, 2), (0, 1)])
def test_an_improper_prior_updates_but_has_no_marginal_likelihood(prior):
    result = posterior(bernoulli, prior, [1, 0, 0])
    assert tuple(result) == pytest.approx((prior[0] + 1, prior[1] + 3))
    with pytest.raises(InvalidSpec, match="cannot be normalised"):
        _ = result.log_marginal_likelihood


def test_the_compiled_poisson_prior_is_the_gamma():
    result = pickle.loads(pickle.dumps(expfam_sym.posterior("poisson", (2, 0.5), [3, 1, 4])))
    expected = stats.gamma(10, scale=1 / 3.5)
    assert_allclose(result.module.logpdf([1.0, 4.0], 10, 3.5), expected.logpdf([1, 4]), rtol=1e-12)
    assert_allclose(result.credible_interval(0.1)["lambda"], expected.interval(0.9), rtol=1e-9)
    assert stats.kstest(result.sample(5000, rng=0).lambda_, expected.cdf).pvalue > 0.01
    assert_allclose(result.predictive_logpdf([0, 7]), stats.nbinom.logpmf([0, 7], 10, 3.5 / 4.5), rtol=1e-12)
    assert result.sample_predictive(20_000, rng=0).var() == pytest.approx(stats.nbinom.var(10, 3.5 / 4.5), rel=0.05)
    assert result.log_marginal_likelihood == pytest.approx(
        posterior(poisson, (2, 0.5), [3, 1, 4]).log_marginal_likelihood
    )


def test_compiled_priors_take_known_constants_and_simplexes():
    result = expfam_sym.posterior("binomial", (2, 0.5), [7], known={"n": 10})
    assert result.log_marginal_likelihood == pytest.approx(stats.betabinom.logpmf(7, 10, 2, 3), abs=1e-12)
    assert_allclose(result.credible_interval()["p"], stats.beta.interval(0.95, 9, 6), rtol=1e-9)
    alpha = 2.0 + np.arange(7)
    result = expfam_sym.posterior("categorical", (alpha[:-1], alpha.sum()), np.eye(7)[[1]])
    assert result.log_marginal_likelihood == pytest.approx(np.log(3 / 35), abs=1e-12)
    assert_allclose(result.sample(20_000, rng=0).p.mean(0), (alpha + np.eye(7)[1]) / 36, atol=2e-3)


def test_the_four_dimensional_normal_has_a_closed_marginal_likelihood():
    # Over θ the prior is normal-inverse-Wishart with ν + k + 2 degrees of freedom and scale χ₂ − χ₁χ₁ᵀ/ν.
    k, nu, center, scale = 4, 3.0, np.arange(4.0), np.eye(4) + 0.5
    x = np.random.default_rng(0).standard_normal((1, k))
    result = expfam_sym.posterior("multivariate_normal", ((nu * center, scale + nu * np.outer(center, center)), nu), x)
    degrees = nu + 3
    expected = stats.multivariate_t(center, scale * (nu + 1) / (nu * degrees), degrees).logpdf(x[0])
    assert result.log_marginal_likelihood == pytest.approx(expected, rel=1e-11)
    draws = result.sample(40_000, rng=0)
    updated_scale = result.chi[1] - np.outer(result.chi[0], result.chi[0]) / result.nu
    assert_allclose(draws.mu.mean(0), result.chi[0] / result.nu, atol=0.02)
    assert_allclose(draws.Sigma.mean(0), updated_scale / (result.nu + 1), rtol=0.04, atol=0.02)


def test_rejection_draws_follow_the_known_posterior():
    draws = posterior(normal, ((2.0, 7.0), 2.0), [0.3]).sample(10_000, rng=0)
    rate = (7.09 - 2.3**2 / 3) / 2
    assert stats.kstest(draws.sigma**-2, stats.gamma(3, scale=1 / rate).cdf).pvalue > 0.01
    assert stats.kstest((draws.mu - 2.3 / 3) / draws.sigma * np.sqrt(3), "norm").pvalue > 0.01


def test_a_prior_without_a_closed_normalizer():
    x = np.random.default_rng(0).gamma(3, 0.5, 30)
    result = expfam_sym.posterior(gamma, ((-0.3, 1.0), 1.0), x)
    assert result.module is None
    (log_total, total), nu = result.chi, result.nu

    def compute_shape_density(a):  # the rate is integrated out
        return np.exp(a * log_total - nu * special.gammaln(a) + special.gammaln(nu * a + 1) - nu * a * np.log(total))

    lower, upper = result.credible_interval()["alpha"]
    mass = integrate.quad(compute_shape_density, 0, 40, points=[3], epsabs=0)[0]
    tails = [integrate.quad(compute_shape_density, *bounds, epsabs=0)[0] / mass for bounds in ((0, lower), (upper, 40))]
    assert_allclose(tails, 0.025, atol=0.002)
