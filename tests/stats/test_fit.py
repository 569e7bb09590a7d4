"""Fits of one sample, and their standard errors."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from expfam_sym.errors import InvalidSpec, NoMaximum
from expfam_sym.generated import (
    bernoulli,
    binomial,
    categorical,
    gamma,
    multivariate_normal,
    normal,
    poisson,
    von_mises,
)
from expfam_sym.stats import fit_data


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_streamed_file_with_a_large_offset_loses_nothing(tmp_path, rng, suffix):
    frame = pd.DataFrame({"x": 1e9 + rng.standard_normal(150_000)})
    getattr(frame, f"to_{suffix}")(tmp_path / f"data.{suffix}", index=False)
    result, noise = fit_data(normal, tmp_path / f"data.{suffix}"), frame.x.to_numpy() - 1e9
    assert result.parameters["mu"] - 1e9 == pytest.approx(noise.mean(), abs=2.4e-7)
    assert result.parameters["sigma"] == pytest.approx(noise.std(), rel=1e-10)
    assert_allclose(list(result.standard_errors.values()), noise.std() / np.sqrt([150_000, 300_000]), rtol=1e-6)
    assert result.log_likelihood == pytest.approx(stats.norm(noise.mean(), noise.std()).logpdf(noise).sum(), rel=1e-12)


@pytest.mark.parametrize("shape", [0.05, 3, 1e8])
def test_gamma_standard_errors(rng, shape):
    result = fit_data(gamma, rng.gamma(shape, 1e-5, 500))
    a, b = result.parameters.values()
    excess = a * special.polygamma(1, a) - 1 if a < 1e6 else 1 / (2 * a) + 1 / (6 * a**2)
    assert_allclose(500 * result.covariance, np.array([[a, b], [b, b**2 * (1 + excess) / a]]) / excess, rtol=1e-6)
    assert result.aic == 4 - 2 * result.log_likelihood


def test_von_mises_standard_errors(rng):
    result = fit_data(von_mises, rng.vonmises(1, 2, 400))
    kappa = result.parameters["kappa"]
    r = special.i1(kappa) / special.i0(kappa)
    assert_allclose(
        list(result.standard_errors.values()), (400 * np.array([kappa * r, 1 - r / kappa - r**2])) ** -0.5, rtol=1e-6
    )


@pytest.mark.parametrize("k", [3, 17])
def test_a_vector_and_a_matrix(rng, k):
    result = fit_data(multivariate_normal, rng.standard_normal((300, k)) @ (np.eye(k) + 0.3) + 5)
    S = result.parameters["Sigma"]
    assert_allclose(result.standard_errors["mu"], np.sqrt(S.diagonal() / 300), rtol=1e-6)
    assert_allclose(
        result.standard_errors["Sigma"], np.sqrt((S**2 + np.outer(S.diagonal(), S.diagonal())) / 300), rtol=1e-6
    )
    assert result.aic == pytest.approx(k * (k + 3) - 2 * result.log_likelihood)


def test_labels_are_classes():
    result, p = fit_data(categorical, list("bacbbacbbb")), np.array([0.2, 0.6, 0.2])
    assert result.levels == ["a", "b", "c"]
    assert_allclose([result.parameters["p"], result.standard_errors["p"]], [p, np.sqrt(p * (1 - p) / 10)], rtol=1e-6)


def test_weights_are_frequencies():
    frame = pd.DataFrame({"k": [0, 1, 2, 5], "seen": [3, 4, 0, 2]})
    weighted = fit_data(binomial, frame, weights="seen", known={"n": 5})
    repeated = fit_data(binomial, np.repeat(frame.k.to_numpy(), frame.seen), known={"n": 5})
    for result in (weighted, repeated):
        assert_allclose([result.parameters["p"], result.n], [14 / 45, 9])
        assert result.standard_errors["p"] == pytest.approx(np.sqrt(14 * 31 / 45**3))
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood)


def test_an_estimate_on_the_boundary_has_no_standard_error():
    result = fit_data(bernoulli, [1, 1, 1])
    assert_allclose([result.parameters["p"], result.standard_errors["p"], result.log_likelihood], [1, np.nan, 0])
    assert "on the boundary" in result.summary()


def test_no_maximum():
    with pytest.raises(NoMaximum):
        fit_data(normal, [2.0, 2.0])


@pytest.mark.parametrize(
    ("module", "data", "options", "message"),
    [
        (poisson, [1, 2.5], {}, r"row 1: \w = 2.5 is outside the support"),
        (poisson, [], {}, "no observations"),
        (poisson, [1, 2], {"weights": [0, 0]}, "positive weight"),
        (poisson, pd.DataFrame({"a": [1], "b": [2]}), {}, "name the column"),
        (binomial, [1, 2], {"known": {"n": [3, 4]}}, "differs from row to row"),
    ],
)
def test_bad_input(module, data, options, message):
    with pytest.raises(InvalidSpec, match=message):
        fit_data(module, data, **options)


def test_the_plotted_density_follows_the_bars(rng):
    document = ElementTree.fromstring(fit_data(normal, rng.normal(5, 2, 5000)).plot())
    curve = np.array([point.split(",") for point in document.find(".//{*}polyline").get("points").split()], float)
    bars = [path.get("d") for path in document.findall(".//{*}path") if path.get("d").endswith("z")]
    left, _, top, right, _ = np.array([bar.translate(str.maketrans("MVHz", "    ")).split() for bar in bars], float).T
    assert_allclose(np.interp((left + right) / 2, *curve.T), top, atol=30)  # of 260 pixels
    assert np.ptp(top) > 200


def test_a_vector_is_plotted_by_its_marginals(rng):
    frame = pd.DataFrame(rng.standard_normal((50, 2)), columns=["a<b", "c"])
    document = ElementTree.fromstring(fit_data(multivariate_normal, frame).plot())
    assert [panel[-1].text for panel in document.findall("{*}g")] == ["a<b", "c"]


def test_many_classes_need_no_matrix():
    labels = np.repeat([f"class {i}" for i in range(20_000)], 2)  # a matrix of these classes would take 3.2 GB
    result = fit_data(categorical, labels)
    assert_allclose(result.standard_errors["p"], np.sqrt(5e-5 * (1 - 5e-5) / 40_000))
    assert result.log_likelihood == pytest.approx(40_000 * np.log(5e-5))
    assert result.aic == pytest.approx(2 * 19_999 - 2 * result.log_likelihood)


def test_a_fit_can_be_pickled(rng):
    result = fit_data(normal, rng.standard_normal(50))
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.summary(), restored.plot()) == (result.summary(), result.plot())
