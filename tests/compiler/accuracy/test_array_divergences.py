"""Losses and divergences of array families at their limits."""

import numpy as np
import pytest
from mpmath import mp
from numpy.testing import assert_allclose
from scipy import special

from expfam_sym.generated import (
    categorical,
    dirichlet,
    independent_poissons,
    isotropic_normal,
    multinomial,
    multivariate_normal,
    multivariate_normal_known_covariance,
    von_mises_fisher,
    wishart,
)

P = np.array([0.2, 0.1, 0.3, 0.4])


@pytest.mark.parametrize("lead", [20, 60, 300])
def test_loss_of_a_confident_prediction(lead, forbid_mpmath):
    scores = np.random.default_rng(0).normal(size=(4, 4)) + lead * np.eye(4)
    odds = np.exp(scores - scores.diagonal()[:, None]) * (1 - np.eye(4))
    actual = categorical.loss(np.eye(4), scores[:, :3] - scores[:, 3:])
    assert_allclose(actual, np.log1p(odds.sum(1)), rtol=1e-12)


def test_divergence_from_counts_with_zeros(forbid_mpmath):
    counts = np.array([[3, 0, 2, 0], [0, 0, 0, 5], [5, 0, 0, 0], [1, 1, 0, 3.0]])
    expected = special.rel_entr(counts, 5 * P).sum(1)
    assert_allclose(multinomial.dual_bregman(counts[:, :3], 5 * P[:3], n=5), expected, rtol=1e-13)
    assert_allclose(categorical.dual_bregman(np.eye(4)[:, :3], P[:3]), -np.log(P), rtol=1e-13)
    assert_allclose(independent_poissons.dual_bregman(counts, P), special.kl_div(counts, P).sum(1), rtol=1e-13)


def test_dual_at_counts_with_zeros(forbid_mpmath):
    counts = np.array([[3, 0, 1, 0], [0, 2, 0, 2.0]])
    assert_allclose(categorical.dual(counts[:, :3] / 4), -special.entr(counts / 4).sum(1), rtol=1e-13)
    assert_allclose(independent_poissons.dual(counts), -(special.entr(counts) + counts).sum(1), rtol=1e-13)


def test_divergence_of_nearby_probabilities(forbid_mpmath):
    q = P + 2.0**-30 * np.array([1, -2, 3, -2])
    assert categorical.kl(P, q) == pytest.approx(((q - P) ** 2 / P).sum() / 2, rel=1e-7, abs=0)


def test_divergence_of_nearby_means_that_need_a_search(forbid_mpmath):
    alpha, direction = np.array([2.0, 0.5, 7.0]), np.array([1e-5, -2e-5, 3e-5])
    means = (dirichlet.to_mean(dirichlet.to_natural(a)) for a in (alpha, alpha + direction))
    with mp.workdps(40):
        p, q = (mp.matrix(list(a)) for a in (alpha, alpha + direction))
        terms = (mp.loggamma(b) - mp.loggamma(a) + (a - b) * mp.digamma(a) for a, b in zip(p, q, strict=True))
        expected = sum(terms) + mp.loggamma(sum(p)) - mp.loggamma(sum(q)) + (sum(q) - sum(p)) * mp.digamma(sum(p))
    assert dirichlet.dual_bregman(*means) == pytest.approx(float(expected), rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("module", "parameters"),
    [
        pytest.param(multivariate_normal, (np.zeros(2), np.eye(2)), id="multivariate_normal"),
        pytest.param(isotropic_normal, (np.zeros(2), 1.0), id="isotropic_normal"),
        pytest.param(dirichlet, (np.full(3, 2.0),), id="dirichlet", marks=pytest.mark.slow),
        pytest.param(von_mises_fisher, (np.array([0, 0, 1.0]), 2.0), id="von_mises_fisher"),
        pytest.param(wishart, (np.eye(2), 5.0), id="wishart"),
    ],
)
def test_divergence_from_an_observation_of_a_density(module, parameters):
    statistics = module.statistics(module.sample(*parameters, size=10, rng=0))
    # T(x) is on the boundary, to within rounding, where the divergence grows as −log of the distance.
    assert np.all(module.dual_bregman(statistics, module.to_mean(module.to_natural(*parameters))) > 25)


def test_observation_inside_the_mean_space_has_a_finite_divergence():
    module, known = multivariate_normal_known_covariance, {"Sigma": np.eye(2)}
    assert module.dual_bregman(module.statistics([3.0, 4.0]), np.zeros(2), **known) == pytest.approx(12.5)
