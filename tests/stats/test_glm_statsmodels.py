"""Regressions against statsmodels, on its own data sets."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal as reference_normal

from expfam_sym.generated import (
    bernoulli,
    binomial,
    categorical,
    gamma,
    inverse_gaussian,
    multivariate_normal,
    negative_binomial,
    normal,
    poisson,
)
from expfam_sym.stats import fit_glm, glm

families, links = sm.families, sm.families.links
LINKS = {
    "identity": links.Identity,
    "log": links.Log,
    "logit": links.Logit,
    "probit": links.Probit,
    "cloglog": links.CLogLog,
    "inverse": links.InversePower,
    "inverse_squared": links.InverseSquared,
    "sqrt": links.Sqrt,
}
SCOTLAND = "scotland", "YES ~ COUTAX + UNEMPF + MOR + ACT + GDP + AGE"
SPECTOR = "spector", "GRADE ~ GPA + TUCE + PSI"
CPUNISH = "cpunish", "EXECUTIONS ~ INCOME + np.log(VC100k96) + C(SOUTH) + DEGREE"
CASES = [
    *((normal, families.Gaussian, link, *SCOTLAND) for link in (None, "log", "inverse")),
    *((gamma, families.Gamma, link, *SCOTLAND) for link in (None, "inverse", "log", "identity")),
    *((inverse_gaussian, families.InverseGaussian, link, *SCOTLAND) for link in (None, "log", "inverse")),
    *((bernoulli, families.Binomial, link, *SPECTOR) for link in (None, "logit", "probit", "cloglog")),
    *((poisson, families.Poisson, link, *CPUNISH) for link in (None, "log")),
    *((poisson, families.Poisson, link, "cpunish", "EXECUTIONS ~ SOUTH + PERPOVERTY") for link in ("sqrt", "identity")),
    (negative_binomial, families.NegativeBinomial, "log", *CPUNISH),
]


def load_dataset(name):
    return getattr(sm.datasets, name).load_pandas().data


def fit_to_convergence(model):
    with warnings.catch_warnings(action="ignore"):
        has_dispersion = isinstance(model.family, families.Gaussian | families.Gamma | families.InverseGaussian)
        return model.fit(use_t=has_dispersion, maxiter=2000, tol_criterion="params", atol=0, rtol=1e-11)


def assert_agree(actual, expected):
    order = expected.params.index if hasattr(expected.params, "index") else slice(None)
    if hasattr(expected.params, "index"):
        order = order.str.replace("[T.1.0]", "[T.1]", regex=False)
    assert_allclose(actual.params[order], expected.params, rtol=1e-6)
    assert_allclose(actual.bse[order], expected.bse, rtol=1e-6)
    assert_allclose(
        [actual.deviance, actual.dispersion, actual.llf], [expected.deviance, expected.scale, expected.llf], rtol=1e-6
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("module", "family", "link", "name", "formula"), CASES)
def test_shared_families(module, family, link, name, formula, weighted):
    data = load_dataset(name)
    data["w"] = 1 + np.arange(len(data)) % 3 if weighted else 1
    options, known = ({"alpha": 0.5}, {"r": 2}) if module is negative_binomial else ({}, None)
    with warnings.catch_warnings(action="ignore"):
        model = smf.glm(formula, data, family=family(link and LINKS[link](), **options), var_weights=data["w"])
    expected = fit_to_convergence(model)
    actual = glm(module, formula, data, link=link, weights="w" if weighted else None, known=known)
    assert_agree(actual, expected)
    assert LINKS[actual.link] is type(model.family.link)
    for residuals in ("resid_response", "resid_pearson", "resid_deviance"):
        assert_allclose(getattr(actual, residuals), getattr(expected, residuals), rtol=1e-6, atol=1e-8)
    assert_allclose(actual.predict(data[3:9]), expected.fittedvalues[3:9], rtol=1e-7)
    assert_allclose(np.sort(actual.pvalues), np.sort(expected.pvalues), rtol=1e-4)
    assert_allclose(np.sort(actual.conf_int(0.1), 0), np.sort(expected.conf_int(0.1), 0), rtol=1e-5)
    assert actual.aic == pytest.approx(expected.aic + 2 * actual.has_dispersion)


@pytest.mark.parametrize("link", [None, "logit", "probit", "cloglog"])
def test_binomial_with_trials_from_a_column(link):
    star = sm.datasets.star98.load_pandas()
    X, counts = sm.add_constant(star.exog.to_numpy()), star.endog.to_numpy()
    expected = fit_to_convergence(sm.GLM(counts, X, families.Binomial(LINKS[link or "logit"]())))
    actual = fit_glm(binomial, X, counts[:, 0], link=link, known={"n": counts.sum(1)})
    assert_agree(actual, expected)
    assert_allclose(actual.predict(X[:4], known={"n": 10}), 10 * expected.mu[:4], rtol=1e-7)


@pytest.mark.parametrize(
    ("module", "family", "link", "size"), [(poisson, families.Poisson, None, 1), (gamma, families.Gamma, None, 0.02)]
)
def test_offset(module, family, link, size):
    data = load_dataset("cpunish").assign(shift=lambda d: size * np.log(d.PERPOVERTY))
    with warnings.catch_warnings(action="ignore"):
        expected = fit_to_convergence(smf.glm("EXECUTIONS ~ SOUTH", data, family=family(), offset=data["shift"]))
    actual = glm(module, "EXECUTIONS ~ SOUTH", data, link=link, offset="shift")
    assert_agree(actual, expected)
    assert_allclose(actual.predict(data), expected.fittedvalues, rtol=1e-7)


def test_multinomial_logit():
    data, terms = load_dataset("anes96"), "logpopul + selfLR + age + educ + income"
    expected = smf.mnlogit(f"PID ~ {terms}", data).fit(disp=0, tol=1e-12)
    actual = glm(categorical, f"PID ~ {terms}", data)
    assert list(actual.params.columns) == list("123456")
    assert_allclose(actual.params, expected.params, rtol=1e-6)
    assert_allclose(actual.bse, expected.bse, rtol=1e-6)
    assert_allclose(
        [actual.llf, actual.deviance, actual.aic], [expected.llf, -2 * expected.llf, expected.aic], rtol=1e-9
    )
    assert_allclose(actual.predict(data[:5]), expected.predict(data[:5]), rtol=1e-6)


def test_longley_to_eight_digits():
    """NIST's certified values."""
    actual = glm(normal, "TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", load_dataset("longley"))
    certified = np.array(
        [
            (-3482258.63459582, 890420.383607373),
            (15.0618722713733, 84.9149257747669),
            (-0.358191792925910e-01, 0.334910077722432e-01),
            (-2.02022980381683, 0.488399681651699),
            (-1.03322686717359, 0.214274163161675),
            (-0.511041056535807e-01, 0.226073200069370),
            (1829.15146461355, 455.478499142212),
        ]
    )
    assert_allclose(np.column_stack([actual.params, actual.bse]), certified, rtol=1e-9)


@pytest.mark.parametrize("link", [None, "identity"])
def test_a_vector_response_is_least_squares(link):
    data = load_dataset("stackloss")
    actual = glm(multivariate_normal, "STACKLOSS + WATERTEMP ~ AIRFLOW", data, link=link)
    separate_fits = [smf.ols(f"{y} ~ AIRFLOW", data).fit() for y in ("STACKLOSS", "WATERTEMP")]
    coefficients, errors = (
        np.column_stack([getattr(fit, name) for fit in separate_fits]) for name in ("params", "resid")
    )
    covariance = errors.T @ errors / len(data)
    assert_allclose(actual.params, coefficients if link else coefficients @ np.linalg.inv(covariance), rtol=1e-7)
    assert_allclose(actual.resid_response, errors, atol=1e-7)
    assert actual.llf == pytest.approx(reference_normal(cov=covariance).logpdf(errors).sum(), rel=1e-10)
    assert actual.deviance == pytest.approx(2 * len(data), rel=1e-7)


@pytest.mark.parametrize(
    ("module", "family", "link"),
    [(poisson, families.Poisson, "log"), (bernoulli, families.Binomial, "logit"), (gamma, families.Gamma, "log")],
)
@pytest.mark.parametrize("has_rare_columns", [False, True])
def test_subsampling_does_not_change_the_estimate(module, family, link, has_rare_columns):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(30_000), rng.standard_normal((30_000, 5))])
    if has_rare_columns:
        X[:, 2] = X[:, 1] + 0.05 * X[:, 2]
        X[:, 4:] = rng.random((30_000, 2)) < [5e-4, 3e-3]
    mean = LINKS[link]().inverse(X @ [0.3, 0.4, -0.2, 0.3, 0.5, -0.5])
    y = {poisson: rng.poisson(mean), bernoulli: rng.random(len(X)) < mean, gamma: rng.gamma(3, mean / 3)}[module]
    assert_agree(fit_glm(module, X, y, link=link), fit_to_convergence(sm.GLM(1.0 * y, X, family(LINKS[link]()))))
