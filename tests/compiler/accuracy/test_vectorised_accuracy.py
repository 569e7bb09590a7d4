"""Inputs with cancellation, underflow or infinite results are evaluated accurately without mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from expfam_sym.generated import (
    bernoulli,
    beta,
    binomial,
    gamma,
    multivariate_normal,
    zero_truncated_poisson,
)

from support.families import compile_family, load_family

pytestmark = pytest.mark.filterwarnings("error")

mp = mpmath.MPContext()
mp.prec = 1000


def compute_beta_logpdf(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))


@pytest.mark.parametrize("shapes", [(1, 1), (2.6, 4.2), (40, 90)])
def test_a_log_density_that_passes_through_zero_stays_vectorised(shapes, forbid_mpmath):
    x = np.linspace(1e-3, 1 - 1e-3, 400_001)
    actual = beta.logpdf(x, *shapes)
    for i in np.argsort(abs(actual))[:2000:50]:
        point = [mp.mpf(v) for v in (x[i], *shapes)]
        derivatives = [mp.diff(compute_beta_logpdf, point, np.eye(3, dtype=int)[j].tolist(), h=1e-30) for j in range(3)]
        expected, condition = (
            compute_beta_logpdf(*point),
            sum(abs(v * derivative) for v, derivative in zip(point, derivatives, strict=True)),
        )
        assert abs(actual[i] - expected) <= 1e-12 * abs(expected) + 4e-15 * condition


def compute_gamma_kl(a, b, c, d):
    return (a - c) * mp.digamma(a) - mp.loggamma(a) + mp.loggamma(c) + c * mp.log(b / d) + a * (d - b) / b


@pytest.mark.parametrize("difference", [1e-2, 1e-4, 1e-9, 1e-14])
def test_divergences_of_nearby_distributions_stay_vectorised(difference, forbid_mpmath):
    rng = np.random.default_rng(0)
    p = 1 + rng.integers(1, 2**20, (2, 3000)) / 2**17  # so that θ is exact
    q = (p * (1 + difference * rng.uniform(0.5, 1, p.shape) * [[1], [-1]]) + 16) - 16
    expected = [float(compute_gamma_kl(*map(mp.mpf, point))) for point in np.vstack([p, q]).T[:30]]
    assert_allclose(gamma.kl(tuple(p), tuple(q))[:30], expected, rtol=1e-12)
    assert_allclose(gamma.bregman(gamma.to_natural(*q), gamma.to_natural(*p))[:30], expected, rtol=1e-12)


def test_nearby_distributions_with_a_matrix_too_large_for_mpmath():
    sigma, step = np.eye(50) + 1, 2.0**-30
    actual = multivariate_normal.kl((np.zeros(50), sigma), (np.zeros(50), sigma * (1 + step)))
    assert actual == pytest.approx(float(25 * (1 / (1 + mp.mpf(step)) - 1 + mp.log1p(step))), rel=1e-12, abs=0)


def test_a_harmless_underflow_stays_vectorised(forbid_mpmath):
    k = np.arange(19_900.0, 20_100)
    expected = [float(v * mp.log(20_000) - 20_000 - mp.loggamma(v + 1)) for v in map(mp.mpf, k)]
    assert_allclose(zero_truncated_poisson.logpdf(k, 20_000), expected, rtol=1e-12)
    assert_allclose(bernoulli.loss(1, -k), k, rtol=1e-15)


def test_many_infinities_at_a_closed_endpoint_need_no_mpmath(monkeypatch):
    monkeypatch.setattr("expfam_sym.kernels.evaluation._evaluate_point", None)
    assert (binomial.logpdf(np.arange(1, 301), 0, n=300) == -np.inf).all()
    assert (binomial.pdf(np.arange(300), 1, n=300) == 0).all()


def test_zero_entry_of_a_simplex_needs_no_multiprecision(monkeypatch):
    module = compile_family(load_family("dirichlet"))
    monkeypatch.setattr(module, "_evaluate_point", None)
    values = module.logpdf([0.25, 0.75, 0.0], [[2, 1, 3], [2, 1, 1], [2, 1, 0.5]])
    assert values.tolist() == [-np.inf, pytest.approx(np.log(1.5)), np.inf]
