"""Regression on the spec's own parameters, for families and for other densities."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

import expfam_sym
from expfam_sym import InvalidSpec, fit_data, fit_glm, glm
from expfam_sym.errors import NoMaximum, NotConverged

from support.densities import DENSITIES, SIMULATIONS, TRUE_COEFFICIENTS, compile_density, simulate_regression

SCHOOLS = sm.datasets.star98.load_pandas().data.assign(y=lambda d: d.NABOVE / (d.NABOVE + d.NBELOW))


def minimize_precisely(function, start):
    return optimize.minimize(
        function, start, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12, "maxfev": 5000}
    )


def get_estimates(result):
    """Return the coefficients and constants, and their standard errors."""
    values, errors = zip(*result.constants.values(), strict=True)
    return np.append(result.params, values), np.append(result.bse, errors)


@pytest.mark.parametrize("name", [name for name in DENSITIES if name != "laplace"])
def test_the_estimate_maximizes_scipy_s_likelihood(name):
    X, y = simulate_regression(name, 300, np.random.default_rng(0))
    result = fit_glm(compile_density(name), {next(iter(DENSITIES[name][2])): X}, y)

    def compute_loss(values):
        distribution = DENSITIES[name][3](SIMULATIONS[name][0](X @ values[:2]), *values[2:])
        return -(distribution.logpdf if hasattr(distribution.dist, "pdf") else distribution.logpmf)(y).sum()

    estimates, errors = get_estimates(result)
    assert result.llf == pytest.approx(-compute_loss(estimates), rel=1e-12)
    hessian = approx_hess(estimates, compute_loss)
    gradient = [(compute_loss(estimates + s) - compute_loss(estimates - s)) / 2e-4 for s in 1e-4 * np.diag(errors)]
    assert_allclose(gradient, 0, atol=1e-5)
    assert_allclose(result.cov_params(), np.linalg.inv(hessian), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", DENSITIES)
def test_the_module_of_a_general_density(name):
    module, parameters = compile_density(name), [0.6, *SIMULATIONS[name][1]]
    expected = DENSITIES[name][3](*parameters)
    x = expected.ppf([0.1, 0.5, 0.99])
    assert_allclose(module.sf(x, *parameters), expected.sf(x), rtol=1e-9, atol=1e-15)
    assert_allclose([module.mean(*parameters), module.variance(*parameters)], expected.stats(), rtol=1e-8)
    assert module.cdf(x[1], *parameters) == pytest.approx(
        np.mean(module.sample(*parameters, size=20_000, rng=0) <= x[1]), abs=0.012
    )


def test_a_mean_that_does_not_exist_is_nan():
    assert_allclose(compile_density("student").mean(1.0, 1.0, [0.5, 1, 1.5]), [np.nan, np.nan, 1])


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_beta_regression_with_a_modelled_precision(link):
    reference_link = {"logit": sm.families.links.Logit(), "probit": sm.families.links.Probit()}[link]
    model = BetaModel.from_formula(
        "y ~ LOWINC + PERBLACK", SCHOOLS, exog_precision_formula="~ LOWINC", link=reference_link
    )
    expected = model.fit(method="newton", disp=0)
    result = glm("beta_mean_precision", {"phi": "~ LOWINC", "mu": "y ~ LOWINC + PERBLACK"}, SCHOOLS, link={"mu": link})
    assert result.terms == ["mu:Intercept", "mu:LOWINC", "mu:PERBLACK", "phi:Intercept", "phi:LOWINC"]
    assert_allclose([*result.params, result.llf, result.bic], [*expected.params, expected.llf, expected.bic], rtol=1e-7)
    assert_allclose(result.cov_params(), np.linalg.inv(-model.hessian(expected.params, observed=False)), rtol=1e-5)
    assert_allclose(result.predict(SCHOOLS[:5]), expected.predict(SCHOOLS[:5]), rtol=1e-7)


def test_one_formula_gives_the_conventional_model_or_names_the_choices():
    assert glm("beta_mean_precision", "y ~ LOWINC + PERBLACK", SCHOOLS, link="logit").llf == pytest.approx(
        277.58, abs=0.01
    )
    result = glm("log_normal", "y ~ LOWINC", SCHOOLS)
    assert_allclose(result.params, smf.ols("np.log(y) ~ LOWINC", SCHOOLS).fit().params, rtol=1e-9)
    assert result.equations == ["y ~ log_normal(mu, sigma)", "mu = b0 + b1 LOWINC", "sigma: the same in every row"]
    with pytest.raises(InvalidSpec, match=r"one of alpha, beta.*beta_mean_precision"):
        glm("beta", "y ~ LOWINC", SCHOOLS, link="logit")
    with pytest.raises(InvalidSpec, match="one of lambda, w"):
        glm("zero_inflated_poisson", "NABOVE ~ LOWINC", SCHOOLS)
    with pytest.raises(InvalidSpec, match="one of mu, sigma"):  # the link would be of E[y], which is not mu
        glm("log_normal", "y ~ LOWINC", SCHOOLS, link="log")


@pytest.mark.parametrize(
    ("family", "options", "equations"),
    [
        ("poisson", {"offset": "x"}, ["log(lambda) = b0 + b1 x + offset"]),
        ("binomial", {"known": {"n": 9}, "link": "probit"}, ["probit(p) = b0 + b1 x"]),
        ("exponential", {}, ["-lambda = b0 + b1 x"]),
        ("gamma", {}, ["1/(alpha/beta) = b0 + b1 x", "dispersion = 1/alpha: the same in every row"]),
        ("conway_maxwell_poisson", {}, ["log(lambda) = b0 + b1 x", "-nu: the same in every row"]),
    ],
)
def test_the_summary_states_the_model(family, options, equations):
    result = glm(family, "y ~ x", {"y": [1, 3, 2, 5, 7], "x": [0, 0, 1, 1, 1]}, **options)
    assert result.equations[1:] == equations
    assert "\n".join(equations) in result.summary()


def test_zero_inflated_poisson_with_both_formulas():
    visits = sm.datasets.randhie.load_pandas().data[::20]
    X = sm.add_constant(visits[["lncoins", "disea"]])
    expected = sm.ZeroInflatedPoisson(visits.mdvis, X, X[["const", "disea"]]).fit(maxiter=500, gtol=1e-8, disp=0)
    result = glm("zero_inflated_poisson", {"lambda": "mdvis ~ lncoins + disea", "w": "~ disea"}, visits)
    assert_allclose([*result.params, result.llf], [*np.roll(expected.params, -2), expected.llf], rtol=1e-6)


def test_a_curved_family():
    y = np.random.default_rng(0).normal([2, 5] * 50, [0.6, 1.5] * 50)
    result = fit_glm("normal_known_cv", np.tile(np.eye(2), (50, 1)), y, known={"c": 0.3})
    expected = [fit_data("normal_known_cv", y[i::2], known={"c": 0.3}) for i in range(2)]
    assert_allclose(np.exp(result.params), [fit.parameters["mu"] for fit in expected], rtol=1e-9)
    assert_allclose(np.exp(result.params) * result.bse, [fit.standard_errors["mu"] for fit in expected], rtol=1e-6)


def test_a_numeric_normalizer():
    X, y = simulate_regression("negative_binomial", 100, np.random.default_rng(1))
    named, natural = (fit_glm("conway_maxwell_poisson", design, y) for design in ({"lambda": X}, X))
    assert_allclose(
        [*named.params, *named.bse, *named.constants["nu"]],
        [*natural.params, *natural.bse, *natural.constants["nu"]],
        rtol=1e-6,
    )


def test_a_tweedie_with_a_point_mass():
    density = (
        "Piecewise((exp(-2 sqrt(m)/p), Eq(y, 0)), "
        "(exp(-2 (sqrt(m) + y/sqrt(m))/p) * 2 besseli(1, 4 sqrt(y)/p) / (p sqrt(y)), True))"
    )
    spec = {"density": density, "variable": {"y": "{0} U (0, oo)"}, "parameters": {"m": "(0, oo)", "p": "(0, oo)"}}
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(300), rng.standard_normal(300)])
    root_mean = np.exp(X @ [0.25, 0.2])
    y = rng.gamma(rng.poisson(2 * root_mean / 1.5), 1.5 * root_mean / 2)
    result = fit_glm(spec, {"m": X}, y)
    expected = sm.GLM(y, X, sm.families.Tweedie(var_power=1.5)).fit(tol=1e-13)
    assert_allclose([*result.params, *result.predict(X[:3])], [*expected.params, *expected.mu[:3]], rtol=1e-6)
    assert abs(result.constants["p"][0] - 1.5) < 3 * result.constants["p"][1]
    assert stats.kstest(result.resid_quantile, "norm").pvalue > 0.05


def test_a_kink_gives_median_regression():
    X, y = simulate_regression("laplace", 201, np.random.default_rng(0))
    result = fit_glm(compile_density("laplace"), X, y)
    program = optimize.linprog(
        [0, 0, *[1] * 402],
        A_eq=np.hstack([X, np.eye(201), -np.eye(201)]),
        b_eq=y,
        bounds=[(None, None)] * 2 + [(0, None)] * 402,
    )
    assert_allclose([*result.params, result.constants["b"][0]], [*program.x[:2], program.fun / 201], rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_tobit(scale):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(200)
    y = np.clip(0.5 + x + rng.standard_normal(200), 0, 2)

    def compute_loss(values):
        latent = stats.norm(values[0] + values[1] * x, values[2])
        return -np.select([y == 0, y == 2], [latent.logcdf(0), latent.logsf(2)], latent.logpdf(y)).sum()

    frame = pd.DataFrame({"y": scale * y, "x": x, "low": y == 0, "high": y == 2})
    result, expected = (
        glm("normal", "y ~ x", frame, left_censored="low", right_censored="high"),
        minimize_precisely(compute_loss, [0, 1, 1]),
    )
    estimates, errors = get_estimates(result)
    assert_allclose(estimates / scale, expected.x, rtol=1e-6)
    assert_allclose(errors / scale, np.linalg.inv(approx_hess(expected.x, compute_loss)).diagonal() ** 0.5, rtol=1e-5)
    assert result.llf + np.log(scale) * ((y > 0) & (y < 2)).sum() == pytest.approx(-expected.fun, rel=1e-9)


def test_a_censored_count_is_at_least_its_value():
    y = np.array([0, 1, 2, 3, 3])
    result = fit_data("poisson", y, right_censored=y == 3)
    expected = minimize_precisely(
        lambda rate: -stats.poisson.logpmf([0, 1, 2], rate).sum() - 2 * stats.poisson.logsf(2, rate)[0], [2]
    )
    assert_allclose([result.parameters["lambda"], result.log_likelihood], [expected.x[0], -expected.fun], rtol=1e-7)


def test_a_typed_weibull_with_censoring():
    density, variable, parameters, _ = DENSITIES["weibull"]
    y = 40 * np.random.default_rng(0).weibull(1.5, 150)
    spec = {"density": density, "variable": variable, "parameters": parameters}
    result = fit_data(spec, np.minimum(y, 50), right_censored=y > 50)
    k, _, s = stats.weibull_min.fit(stats.CensoredData.right_censored(np.minimum(y, 50), y > 50), floc=0)
    assert_allclose(list(result.parameters.values()), [s, k], rtol=1e-4)
    with pytest.raises(expfam_sym.NotExponentialFamily):
        expfam_sym.derive(spec)


@pytest.mark.parametrize(
    ("density", "domain", "message"),
    [("1/a", "(0, a)", "support depends on a parameter"), ("2 a x^(a - 1) exp(-x^a)", "(0, oo)", "mass is 2")],
)
def test_an_irregular_or_invalid_density_is_rejected(density, domain, message):
    with pytest.raises(InvalidSpec, match=message):
        fit_data({"density": density, "variable": {"x": domain}, "parameters": {"a": "(0, oo)"}}, [0.5, 1.0])


@pytest.mark.parametrize("row_count", [60, 30_000])
@pytest.mark.parametrize(
    ("family", "parameter", "values", "message"),
    [
        ("negative_binomial", "m", [2, 3, 4], "r tends to inf"),
        ("student", "m", [-1.0, 0.2, 1.0], "nu tends to inf"),
        ("zero_inflated_poisson", "lambda", [0, 1, 1, 1, 2, 1], "w tends to 0"),
    ],
)
def test_a_limit_names_its_parameter(family, parameter, values, message, row_count):
    module = compile_density(family) if family in DENSITIES else family
    with pytest.raises(NoMaximum, match=message):
        fit_glm(module, {parameter: np.ones((row_count, 1))}, np.resize(values, row_count))


def test_a_regressed_parameter_that_diverges_names_its_term():
    frame = {"y": [0, 0, 0, 4, 5, 3, 4, 2, 5, 3], "g": list("aaaaabbbbb")}
    with pytest.raises(NoMaximum, match=r"of g\[T.b\] grows.*w tends to 0"):
        glm("zero_inflated_poisson", {"lambda": "y ~ 1", "w": "~ g"}, frame)


def test_an_exact_fit_names_the_scale():
    with pytest.raises(NotConverged, match="sigma tends to 0"):
        glm("normal", {"mu": "y ~ g", "sigma": "~ g"}, {"y": [1, 1, 1, 2, 4, 5], "g": list("aaabbb")})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ({"tau": "y ~ LOWINC"}, {}, "tau is not a parameter.*mu, phi"),
        ({"mu": "~ LOWINC"}, {}, "response ~ terms"),
        ({"mu": "y ~ 1", "phi": "LOWINC ~ 1"}, {}, "response ~ terms"),
        ({"mu": "y ~ 1"}, {"link": {"phi": "cubic"}}, "no link 'cubic'"),
        ({"mu": "y ~ 1"}, {"right_censored": "LOWINC"}, "row 0: right_censored is .* not a boolean"),
        ({"mu": "y ~ 1"}, {"block": 1}, "cannot be combined"),
    ],
)
def test_invalid_options(formula, options, message):
    with pytest.raises(InvalidSpec, match=message):
        glm("beta_mean_precision", formula, SCHOOLS, **options)


@pytest.mark.parametrize("repeat_count", [100, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in DENSITIES if name != "laplace"])
def test_intervals_cover_95_percent(name, repeat_count):
    rng, hit_counts = np.random.default_rng(1), 0
    true_values = np.append(TRUE_COEFFICIENTS, SIMULATIONS[name][1])
    for _ in range(repeat_count):
        X, y = simulate_regression(name, 400, rng)
        result = fit_glm(compile_density(name), {next(iter(DENSITIES[name][2])): X}, y)
        lower, upper = np.vstack([result.conf_int(), *result.conf_int_constants().values()]).T
        hit_counts += (lower < true_values) & (true_values < upper)
    print(name, hit_counts / repeat_count)
    assert_allclose(hit_counts / repeat_count, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / repeat_count))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        # The derivatives of these hold exponentials that overflow unless they are cancelled symbolically.
        ("zero_truncated_poisson", {"lambda": 2000.0}),
        ("hurdle_poisson", {"p": 0.3, "lambda": 2000.0}),
        ("von_mises", {"mu": 0.5, "kappa": 2000.0}),
        # From the start, Newton's step for ν points through 0.
        ("conway_maxwell_poisson", {"lambda": 1.18, "nu": 0.0718}),
    ],
)
def test_constant_model_reaches_the_pooled_maximum(name, parameters):
    module = expfam_sym.derive(name).compile()
    y = module.sample(*parameters.values(), size=300, rng=0)
    result = fit_glm(module, {next(iter(parameters)): np.ones((len(y), 1))}, y)
    assert result.llf == pytest.approx(module.logpdf(y, *module.fit(y)).sum(), abs=1e-7)


def test_normalizer_with_exponents_of_both_signs_does_not_overflow():
    module = expfam_sym.derive("k exp(k x)/(exp(2 k) - exp(-k))", variable="-1 < x < 2", parameters="k > 0").compile()
    y = module.sample(900.0, size=300, rng=0)
    result = fit_glm(module, {"k": np.ones((len(y), 1))}, y)
    assert np.exp(result.params) == pytest.approx(1 / np.mean(2 - y), rel=1e-7)
