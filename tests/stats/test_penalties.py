"""The elastic net, and the scikit-learn estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import ElasticNet, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import expfam_sym
from expfam_sym.errors import InvalidSpec, NoMaximum
from expfam_sym.sklearn import ExpFamRegressor

from support.densities import compile_density, simulate_regression


@pytest.mark.parametrize("shape", [(100, 8), (20, 60), (12_000, 5)])
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
def test_the_elastic_net_is_scikit_learn_s(shape, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))
    y, weights = 3 + X[:, :3] @ [1, -2, 0.1] + rng.standard_normal(len(X)), rng.random(len(X))
    expected = ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=100_000).fit(X, y, weights)
    model = ExpFamRegressor("normal", alpha=0.1, l1_ratio=l1_ratio).fit(X, y, weights)
    assert_allclose([model.intercept_, *model.coef_], [expected.intercept_, *expected.coef_], rtol=1e-6, atol=0)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_poisson_ridge(convert):
    X, y = simulate_regression("negative_binomial", 200, np.random.default_rng(0))
    expected = PoissonRegressor(alpha=0.5, solver="newton-cholesky", tol=1e-12).fit(X[:, 1:], y)
    model = ExpFamRegressor("poisson", alpha=0.5).fit(convert(X[:, 1:]), y)
    assert_allclose(model.predict(convert(X[:, 1:])), expected.predict(X[:, 1:]), rtol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_penalty_resolves_separation(l1_ratio):
    frame = {"y": np.array([1, 1, 0, 0]), "x": np.array([0, 0, 2, 1])}
    with pytest.raises(NoMaximum, match=r"alpha=0.01"):
        expfam_sym.glm("bernoulli", "y ~ x", frame)
    result = expfam_sym.glm("bernoulli", "y ~ x", frame, alpha=0.01, l1_ratio=l1_ratio)
    intercept, slope = result.params
    residuals = frame["y"] - special.expit(intercept + slope * frame["x"])
    assert_allclose([residuals.mean(), residuals @ frame["x"] / 4], [0, 0.01 * (-1 if l1_ratio else slope)], atol=1e-11)
    assert result.bse.isna().all() and "no standard errors" in result.summary()
    with pytest.raises(InvalidSpec, match="penalised"):
        result.conf_int(method="profile")


def test_a_lasso_on_a_named_parameter_leaves_the_constants_free():
    X, y = simulate_regression("weibull", 200, np.random.default_rng(0))
    model = ExpFamRegressor(compile_density("weibull"), alpha=10, l1_ratio=1, parameter="s").fit(X[:, 1:], y)
    pooled = expfam_sym.fit_data(compile_density("weibull"), y).parameters
    assert_allclose(
        [*model.coef_, np.exp(model.intercept_), model.result_.constants["k"][0]], [0, *pooled.values()], rtol=1e-7
    )


def test_the_estimator_checks():
    check_estimator(ExpFamRegressor("normal"), on_skip=None)


def test_a_grid_search_over_a_derived_family():
    family = expfam_sym.derive("b exp(-b x)", variable={"x": "(0, oo)"}, parameters={"b": "(0, oo)"})
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    pipeline = make_pipeline(StandardScaler(), ExpFamRegressor(family, link="log"))
    search = GridSearchCV(pipeline, {"expfamregressor__alpha": [0.01, 100]}, cv=3).fit(
        X, rng.exponential(np.exp(0.5 * X[:, 0]))
    )
    assert search.best_params_ == {"expfamregressor__alpha": 0.01}
    assert_allclose(search.best_estimator_[-1].coef_, [0.5, 0], atol=0.15)
