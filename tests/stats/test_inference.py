"""Robust covariances, tests, profile intervals, residuals, predictions and reports."""

import pickle
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from expfam_sym import InvalidSpec, fit_glm, glm

from support.densities import compile_density, simulate_regression

STACKLOSS, STACKLOSS_FORMULA = sm.datasets.stackloss.load_pandas().data, "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"
VISITS = sm.datasets.randhie.load_pandas().data[::40].reset_index(drop=True).assign(site=lambda d: d.index // 10)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_least_squares(cov_type):
    data, is_clustered = STACKLOSS.assign(site=STACKLOSS.index % 7), cov_type == "cluster"
    options = {"cov_kwds": {"groups": data.site}} if is_clustered else {}
    expected = smf.ols(STACKLOSS_FORMULA, data).fit(cov_type=cov_type, use_t=True, **options)
    result = glm("normal", STACKLOSS_FORMULA, data, cov_type=cov_type, groups="site" if is_clustered else None)
    assert_allclose(result.cov_params(), expected.cov_params(), rtol=1e-8)
    assert_allclose(result.pvalues, expected.pvalues, rtol=1e-7)
    assert_allclose(result.conf_int(), expected.conf_int(), rtol=1e-7)
    assert_allclose(result.leverage, expected.get_influence().hat_matrix_diag, rtol=1e-9)


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
@pytest.mark.parametrize(
    ("family", "options", "reference"),
    [
        ("poisson", {}, sm.families.Poisson()),
        ("gamma", {"link": "log"}, sm.families.Gamma(sm.families.links.Log())),
        ("negative_binomial", {"link": "log", "known": {"r": 2}}, sm.families.NegativeBinomial(alpha=0.5)),
    ],
)
def test_robust_errors_use_the_observed_information(family, options, reference, cov_type):
    formula, groups = "I(mdvis + 1) ~ lncoins + disea", VISITS.site if cov_type == "cluster" else None
    keywords = {} if groups is None else {"cov_kwds": {"groups": groups}}
    expected = smf.glm(formula, VISITS, family=reference).fit(cov_type=cov_type, tol=1e-13, **keywords)
    result = glm(family, formula, VISITS, cov_type=cov_type, groups=groups, **options)
    assert_allclose(result.bse, expected.bse, rtol=1e-5)


def test_robust_errors_of_named_parameters():
    expected = smf.negativebinomial("mdvis ~ lncoins", VISITS).fit(method="newton", cov_type="HC0", disp=0)
    result = glm(compile_density("negative_binomial"), "mdvis ~ lncoins", VISITS, cov_type="HC0")
    r, error = result.constants["r"]
    assert_allclose([*result.bse, error / r**2], expected.bse, rtol=1e-6)
    assert result.leverage.sum() == pytest.approx(3)


def test_hc3_of_several_predictors_approximates_the_jackknife():
    X, y = simulate_regression("gumbel", 80, np.random.default_rng(0))
    result = fit_glm(compile_density("gumbel"), X, y, cov_type="HC3")
    deletions = [fit_glm(compile_density("gumbel"), np.delete(X, i, 0), np.delete(y, i)).params for i in range(80)]
    assert_allclose(result.bse, np.linalg.norm(deletions - result.params, axis=0), rtol=0.03)
    assert (result.bse > 1.03 * fit_glm(compile_density("gumbel"), X, y, cov_type="HC0").bse).all()


def test_likelihood_ratio_tests():
    formulas = STACKLOSS_FORMULA, "STACKLOSS ~ AIRFLOW"
    (full, restricted), expected = (
        (glm("normal", f, STACKLOSS) for f in formulas),
        [smf.ols(f, STACKLOSS).fit() for f in formulas],
    )
    assert_allclose(full.compare_lr_test(restricted), expected[0].compare_lr_test(expected[1]), rtol=1e-9)
    with pytest.raises(InvalidSpec, match="not nested"):
        restricted.compare_lr_test(full)
    with pytest.raises(InvalidSpec, match="different responses"):
        full.compare_lr_test(glm("normal", "WATERTEMP ~ AIRFLOW", STACKLOSS))


def test_a_least_squares_profile_is_the_t_interval():
    result = glm("normal", STACKLOSS_FORMULA, STACKLOSS.assign(AIRFLOW=STACKLOSS.AIRFLOW + 1e6))
    assert_allclose(result.conf_int(method="profile"), result.conf_int(), rtol=1e-6)


@pytest.mark.parametrize(("family", "link"), [("bernoulli", None), ("bernoulli", "probit")])
def test_profile_bounds_invert_the_likelihood_ratio_test(family, link):
    data = sm.datasets.spector.load_pandas().data
    result = glm(family, "GRADE ~ GPA + PSI", data, link=link)
    for bound in result.conf_int(0.1, "profile").loc["GPA"]:
        restricted = glm(family, "GRADE ~ PSI", data, link=link, offset=bound * data.GPA)
        assert result.compare_lr_test(restricted).pvalue == pytest.approx(0.1, rel=1e-5)


def test_the_profile_interval_of_a_constant():
    result = glm(compile_density("negative_binomial"), "mdvis ~ disea", VISITS)
    for r in result.conf_int_constants(method="profile")["r"]:
        restricted = glm("negative_binomial", "mdvis ~ disea", VISITS, link="log", known={"r": r})
        assert result.compare_lr_test(restricted).pvalue == pytest.approx(0.05, rel=1e-5)


@pytest.mark.parametrize(("name", "limit"), [("negative_binomial", np.inf), ("negative_binomial", 4), ("gumbel", 2)])
def test_quantile_residuals_are_standard_normal(name, limit):
    X, y = simulate_regression(name, 1000, np.random.default_rng(0))
    result = fit_glm(compile_density(name), X, np.minimum(y, limit), right_censored=y >= limit)
    assert stats.kstest(result.resid_quantile, "norm").pvalue > 0.05
    assert len(ElementTree.fromstring(result.plot_diagnostics()).findall(".//{*}circle")) == 2000


def test_quantile_residuals_keep_their_digits_in_the_tails():
    result = fit_glm("unit_normal", np.ones((3, 1)), [-30.0, 1.0, 29.0])
    assert_allclose(result.resid_quantile, [-30, 1, 29], rtol=1e-10)


def test_each_row_has_a_distribution():
    result = glm("gamma", "STACKLOSS ~ AIRFLOW", STACKLOSS, link="log")
    expected = stats.gamma(1 / result.dispersion, scale=result.fittedvalues * result.dispersion)
    for new in (None, STACKLOSS):
        assert_allclose(result.get_distribution(new).ppf(0.9), expected.ppf(0.9), rtol=1e-10)
        assert_allclose(result.predict_interval(new, 0.2), np.transpose(expected.interval(0.8)), rtol=1e-10)
    trials = glm("binomial", "k ~ 1", {"k": [1, 5], "n": [2, 10]}, known={"n": "n"})
    assert_allclose(trials.get_distribution().mean(), [1, 5])


def test_results_can_be_pickled():
    result = glm(compile_density("negative_binomial"), {"m": "mdvis ~ center(disea) + C(idp)"}, VISITS)
    restored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_series_equal(restored.predict(VISITS), result.fittedvalues)
    assert pickle.loads(pickle.dumps(restored.summary())).as_html() == result._repr_html_()


def test_labels_stay_text_in_html_and_latex(tmp_path):
    label = r"<b>50% & $5_{a}^~\x"
    summary = glm("normal", {"mu": "y ~ g"}, {"y": [1, 2e-7, 4, 7], "g": ["!", "!", label, label]}).summary()
    document = ElementTree.fromstring(f"<div>{summary.as_html().replace('<br>', '<br/>')}</div>")
    assert f"mu:g[T.{label}]" in [cell.text for cell in document.iter("th")]
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (tmp_path / "summary.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{summary.as_latex()}\end{{document}}"
    )
    assert (
        subprocess.run(["pdflatex", "-halt-on-error", "summary.tex"], cwd=tmp_path, capture_output=True).returncode == 0
    )
