"""Every generator that a module calls, across its domain, against its distribution function or its limit."""

import numpy as np
import pytest
from scipy import special, stats

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.generated import (
    beta,
    beta_prime,
    binomial,
    exponential,
    gamma,
    generalized_gaussian,
    geometric,
    gompertz,
    inverse_gaussian,
    log_series,
    logit_normal,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    von_mises,
    zeta,
)
from expfam_sym.kernels.array_generators import _sample_watson

from support.families import compile_family, make_spec

SAMPLE_SIZE = 50_000
MIN_P_VALUE = 1e-4


def draw_sample(module, *parameters, **constants):
    return module.sample(*parameters, size=SAMPLE_SIZE, rng=0, **constants)


def assert_distributed(variates, cdf):
    assert stats.kstest(np.asarray(variates, float), cdf).pvalue > MIN_P_VALUE


def assert_frequencies(variates, thresholds, probabilities):
    """Check P(variate ≤ threshold) at each threshold, to 4.5 standard errors."""
    probabilities = np.asarray(probabilities)
    frequencies = (variates[:, None] <= np.asarray(thresholds)).mean(0)
    assert np.all(
        abs(frequencies - probabilities) <= 4.5 * np.sqrt(probabilities * (1 - probabilities) / len(variates))
    )


@pytest.mark.parametrize("rate", [9e6, 1.1e7, 1e12, 1e15, 1e17, 1e19, 1e26])
def test_poisson_with_large_rate(rate):
    assert_distributed((draw_sample(poisson, rate) - rate) / rate**0.5, special.ndtr)


def test_poisson_with_mixed_rates():
    counts = poisson.sample([3.0, 1e17, np.nan, 1e300], size=(SAMPLE_SIZE, 4), rng=0)
    assert_frequencies(counts[:, 0], np.arange(8), stats.poisson.cdf(np.arange(8), 3))
    assert np.isnan(counts[:, 2]).all()
    np.testing.assert_allclose(counts[:, 3], 1e300, rtol=1e-15)
    assert poisson.sample(1e17, rng=0).dtype == np.int64


@pytest.mark.parametrize(("n", "p"), [(2e7, 0.3), (1e15, 0.5), (1e18, 1e-9), (1e18, 0.9), (1e25, 0.3), (1e200, 1e-190)])
def test_binomial_with_large_count(n, p):
    assert_distributed((draw_sample(binomial, p, n=n) - n * p) / (n * p * (1 - p)) ** 0.5, special.ndtr)


@pytest.mark.parametrize(("n", "mean"), [(1e9, 0.2), (1e17, 3.0), (1e17, 100.0), (1e100, 40.0)])
def test_binomial_in_poisson_limit(n, mean):
    thresholds = stats.poisson.ppf([0.01, 0.3, 0.5, 0.9, 0.999], mean)
    assert_frequencies(draw_sample(binomial, mean / n, n=n), thresholds, stats.poisson.cdf(thresholds, mean))


def test_multinomial_with_large_count():
    p, n = np.array([0.25, 3e-15, 0.75 - 3e-15]), 1e15
    counts = draw_sample(multinomial, p, n=n)
    assert (counts.sum(-1) == n).all()
    assert_distributed((counts[:, 0] - n / 4) / (n * 3 / 16) ** 0.5, special.ndtr)
    assert_frequencies(counts[:, 1], np.arange(8), stats.poisson.cdf(np.arange(8), 3))


@pytest.mark.parametrize(("r", "p"), [(2.5, 0.6), (1e20, 3e-20), (0.01, 0.999)])
def test_negative_binomial(r, p):
    k = np.arange(8)
    expected = special.betaincc(k + 1, r, p)
    assert_frequencies(draw_sample(negative_binomial, p, r=r), k, expected)


def test_negative_binomial_with_large_mean():
    assert_distributed((draw_sample(negative_binomial, 0.5, r=1e20) - 1e20) / 2e20**0.5, special.ndtr)


@pytest.mark.parametrize("p", [1.0, 0.9, 0.2, 1e-10, 1e-25, 1e-300])
def test_geometric(p):
    k = np.floor(np.array([0.01, 0.5, 1, 3]) / p)
    assert_frequencies(draw_sample(geometric, p), k, -np.expm1(special.xlog1py(k + 1, -p)))


@pytest.mark.parametrize("p", [1e-300, 0.3, 0.99, 1 - 1e-15])
def test_log_series(p):
    k = np.arange(1, 30)
    assert_frequencies(draw_sample(log_series, p), k, np.minimum(np.cumsum(p**k / k / -np.log1p(-p)), 1))


@pytest.mark.parametrize("s", [1.001, 1.01, 1.2, 2.0, 8.0, 2000.0])
def test_zeta(s):
    k = np.array([1, 2, 10, 1e5, 1e18, 1e30, 1e200])
    assert_frequencies(draw_sample(zeta, s), k, 1 - np.nan_to_num(special.zeta(s, k + 1)) / special.zeta(s))


@pytest.mark.parametrize(
    ("mean", "shape", "cdf"),
    [
        (2.0, 3.0, stats.invgauss(2 / 3, scale=3).cdf),
        (1e20, 1.0, stats.levy.cdf),
        (1e300, 1e-100, stats.levy(scale=1e-100).cdf),
        (1.0, 1e20, stats.norm(1, 1e-10).cdf),
    ],
)
def test_inverse_gaussian(mean, shape, cdf):
    assert_distributed(draw_sample(inverse_gaussian, mean, shape), cdf)


@pytest.mark.parametrize("alpha", [0.03, 0.1, 1.0, 7.5, 1e10, 1e17, 1e19, 1e26])
def test_gamma(alpha):
    cdf = stats.gamma(alpha).cdf if alpha < 1e3 else stats.norm(alpha, alpha**0.5).cdf
    assert_distributed(4 * draw_sample(gamma, alpha, 4.0), cdf)


def test_gamma_variate_that_underflows_before_scaling():
    alpha, x = 1e-3, np.array([1e-300, 1e-100, 1.0, 1e200])
    expected = np.exp(alpha * (np.log(x) + np.log(1e-300)) - special.gammaln(1 + alpha))
    assert_frequencies(draw_sample(gamma, alpha, 1e-300), x, expected)


def test_root_of_a_gamma_variate_that_underflows():
    assert_distributed(draw_sample(generalized_gaussian, 1.0, beta=1e6), stats.uniform(-1, 2).cdf)


def test_logarithm_of_a_gamma_variate_that_underflows():
    module = compile_family(derive_family(make_spec("exp(a*x - exp(x))/gamma(a)", "x in reals", "a > 0")))
    assert_distributed(-1e-8 * draw_sample(module, 1e-8), stats.expon.cdf)


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.5), (0.05, 2.0), (2.0, 1e15), (0.5, 1e200), (1e6, 3e6)])
def test_beta(a, b):
    assert_distributed(draw_sample(beta, a, b), stats.beta(a, b).cdf)


def test_beta_with_tiny_shapes():
    assert_frequencies(draw_sample(beta, 1e-200, 3e-200), [0.5], [0.75])


def test_beta_prime_beyond_the_resolution_of_a_beta_variate():
    x = np.array([1.0, 1e10, 1e20, 1e100])
    assert_frequencies(draw_sample(beta_prime, 2.0, 0.01), x, special.betaincc(0.01, 2.0, 1 / (1 + x)))


@pytest.mark.parametrize("kappa", [1e-300, 1e-7, 1e-4, 2.0, 9e5, 2e6, 1e20])
def test_von_mises(kappa):
    assert_distributed(draw_sample(von_mises, 0.0, kappa), stats.vonmises(kappa).cdf)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_normal_and_exponential(scale):
    assert_distributed(draw_sample(normal, 0.0, scale) / scale, special.ndtr)
    assert_distributed(draw_sample(exponential, scale) * scale, stats.expon.cdf)


@pytest.mark.parametrize("k", [2, 3, 40])
@pytest.mark.parametrize("kappa", [-1e200, -30.0, 0.0, 0.5, 25.0, 1e200])
def test_watson_variates(k, kappa):
    axis = np.eye(k)[0]
    x = _sample_watson(np.random.default_rng(0), 2 * axis, kappa / 4, (4000,))
    assert abs(np.vecdot(x, x) - 1).max() < 1e-14 and abs(np.sign(x[:, 0]).mean()) < 0.07
    # The squared length s of the part that κ shrinks has the density of a beta, tilted by exp(−|κ| s).
    s, a = (x[:, 0] ** 2, 0.5) if kappa < 0 else (np.vecdot(x[:, 1:], x[:, 1:]), (k - 1) / 2)
    if abs(kappa) > 1e100:
        assert stats.kstest(s * abs(kappa), stats.gamma(a).cdf).pvalue > 1e-3
    else:
        mean = a / (k / 2) * special.hyp1f1(a + 1, k / 2 + 1, -abs(kappa)) / special.hyp1f1(a, k / 2, -abs(kappa))
        assert stats.ttest_1samp(s, mean).pvalue > 1e-3


def test_transformed_variates_neither_overflow_nor_cancel():
    assert np.mean(logit_normal.sample(0.0, 1e4, size=SAMPLE_SIZE, rng=0) > 0.5) == pytest.approx(0.5, abs=0.01)
    assert not np.isnan(logit_normal.sample(0.0, 1e4, size=SAMPLE_SIZE, rng=0)).any()
    x = gompertz.sample(1e20, b=2.0, size=SAMPLE_SIZE, rng=0)
    assert stats.kstest(2e20 * x, "expon").pvalue > MIN_P_VALUE
