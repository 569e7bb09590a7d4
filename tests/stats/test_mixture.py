"""Mixtures by EM and by Bregman k-means."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

from expfam_sym import InvalidSpec, fit_mixture
from expfam_sym.errors import NoMaximum

from support.densities import compile_density

IRIS = load_iris().data


@pytest.mark.parametrize(("seed", "offset"), [(0, 0), (1, 0), (2, 1e7)])
def test_the_gaussian_mixture_is_scikit_learn_s(seed, offset):
    expected = GaussianMixture(3, reg_covar=0, tol=1e-12, max_iter=2000, random_state=0).fit(IRIS)
    result, order = (
        fit_mixture("multivariate_normal", IRIS + offset, 3, rng=seed, restart_count=1 if offset else 10),
        np.argsort(-expected.weights_),
    )
    assert_allclose([result.log_likelihood, result.bic], [150 * expected.score(IRIS), expected.bic(IRIS)], rtol=1e-7)
    assert_allclose([c.mu - offset for c in result.components], expected.means_[order], atol=1e-4)
    assert_allclose(result.predict_proba(IRIS + offset), expected.predict_proba(IRIS)[:, order], atol=1e-3)
    assert result.logpdf(IRIS + offset).sum() == pytest.approx(result.log_likelihood)


def test_the_hard_limit_of_a_known_covariance_is_k_means():
    result = fit_mixture("multivariate_normal_known_covariance", IRIS, 3, hard=True, rng=0, known={"Sigma": np.eye(4)})
    centers = np.array([component.mu for component in result.components])
    inertia = ((IRIS - centers[result.predict(IRIS)]) ** 2).sum()
    assert inertia == pytest.approx(KMeans(3, n_init=20, random_state=0).fit(IRIS).inertia_)


@pytest.mark.parametrize(
    ("family", "distributions", "expected"),
    [
        ("normal", [stats.norm(0, 1), stats.norm(0, 6)], [(0, 1), (0, 6)]),
        ("poisson", [stats.poisson(2), stats.poisson(6)], [(2,), (6,)]),
        ("gamma", [stats.gamma(2, scale=0.5), stats.gamma(20, scale=0.25)], [(2, 2), (20, 4)]),
        ("weibull", [stats.weibull_min(2), stats.weibull_min(5, scale=4)], [(1, 2), (4, 5)]),
    ],
)
def test_components_are_recovered(family, distributions, expected):
    x = np.concatenate([d.rvs(size, random_state=1) for d, size in zip(distributions, (2100, 900), strict=True)])
    result = fit_mixture(compile_density(family) if family == "weibull" else family, x, 2, rng=0, restart_count=3)
    assert_allclose(result.weights, [0.7, 0.3], atol=0.03)
    assert_allclose(result.components, expected, rtol=0.12, atol=0.3)
    assert stats.ks_2samp(result.sample(3000, rng=0), x).pvalue > 0.01


def test_bic_selects_the_number_of_components():
    x = np.random.default_rng(0).normal(np.repeat([0, 5], 200))
    assert np.argmin([fit_mixture("normal", x, count, rng=0, restart_count=3).bic for count in (1, 2, 3)]) == 1


def test_weights_are_frequencies():
    frame = pd.DataFrame({"k": range(10), "days": [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]})  # Hasselblad's deaths
    result = pickle.loads(pickle.dumps(fit_mixture("poisson", frame, 2, rng=0, weights="days")))
    assert_allclose([result.weights[1], *np.ravel(result.components)], [0.3599, 2.6634, 1.2561], atol=2e-3)
    assert result.predict(frame)[[0, -1]].tolist() == [1, 0]


def test_a_collapse_is_never_returned():
    x = np.append(np.zeros(50), np.random.default_rng(0).normal(5, 1, 50))
    with pytest.raises(NoMaximum, match="collapsed"):
        fit_mixture("normal", x, 2, rng=0)
    with pytest.raises(InvalidSpec, match=r"3 components .* 2 distinct"):
        fit_mixture("poisson", [1, 1, 4], 3)
