"""Cumulants, estimates, the GLM view and the conjugate prior: textbook values, and checks that notice a wrong one."""

from dataclasses import replace

import pytest
import sympy as sp

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.extras import RESULTS, collect_extra_results, get_extras
from expfam_sym.parsing.load import load_spec
from expfam_sym.parsing.read import read_expression
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import make_scalar
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.verification.extras import verify_extras

CURVED = {
    "source": "exp(-(x - mu)^2 / (2 mu^2)) / (mu sqrt(2 pi))",
    "variable": ["x in reals"],
    "parameters": ["mu > 0"],
}


def derive_named_family(name):
    return derive_family(load_spec(**CURVED) if name == "curved" else load_spec(name))


TEXTBOOK = [
    ("bernoulli", "link", "log(mu/(1 - mu))"),
    ("bernoulli", "variance_function", "mu*(1 - mu)"),
    ("bernoulli", "margin", "(2*x - 1)*theta"),
    ("bernoulli", "variable_mgf", "1 - p + p*exp(s)"),
    ("bernoulli", "prior_kernel_classical", "p**(chi - 1)*(1 - p)**(nu - chi - 1)"),
    ("bernoulli", "prior_log_normaliser", "log(beta(chi, nu - chi))"),
    ("poisson", "unit_deviance", "2*(k*log(k/mu) - k + mu)"),
    ("poisson", "prior_log_normaliser", "loggamma(chi) - chi*log(nu)"),
    ("poisson", "log_marginal_likelihood", "log(gamma(chi + n*T_bar)/gamma(chi)*nu**chi/(nu + n)**(chi + n*T_bar))"),
    ("poisson", "fourth_cumulants 0", "exp(theta)"),
    ("normal", "variable_mgf", "exp(mu*s + sigma**2*s**2/2)"),
    ("normal", "estimates sigma", "sqrt(T_bar2 - T_bar1**2)"),
    ("normal", "cramer_rao 3", "sigma**2/(2*n)"),
    ("normal", "unit_deviance", "(x - m)**2"),
    ("normal", "dispersion_form phi", "sigma**2"),
    ("gamma", "link", "-1/mu"),
    ("gamma", "variance_function", "mu**2"),
    ("gamma", "dispersion_form phi", "1/alpha"),
    ("gamma", "dispersion_form theta", "-beta/alpha"),
    ("gamma", "unit_deviance", "2*((x - mu)/mu - log(x/mu))"),
    ("inverse_gaussian", "link", "-1/(2*m**2)"),
    ("inverse_gaussian", "variance_function", "m**3"),
    ("curved", "estimates mu", "(sqrt(T_bar1**2 + 4*T_bar2) - T_bar1)/2"),
    ("curved", "cramer_rao 0", "mu**2/(3*n)"),
]


@pytest.mark.parametrize(("name", "path", "expected"), TEXTBOOK)
def test_textbook_value(name, path, expected):
    family = derive_named_family(name)
    key, *inner = path.split()
    value = collect_extra_results(family)[key]
    for step in inner:
        value = value[int(step) if step.isdigit() else step]
    symbols = {s.name: s for s in value.free_symbols}
    (x,) = family.spec.variables
    symbols |= {"x": x, "k": x}
    truth = read_expression(expected, symbols)
    # In this order, 0 < chi < nu and T_bar1² < T_bar2.
    order = sorted(value.free_symbols | truth.free_symbols, key=str)
    point = {s: evaluate(sp.Rational(n + 2, 11), {}) for n, s in enumerate(order)}
    assert are_close(evaluate(value, point), evaluate(truth, point), 1e-12)


def test_a_result_without_a_closed_form_is_none():
    actual = collect_extra_results(derive_named_family("conway_maxwell_poisson"))
    assert actual.keys() == RESULTS.keys()
    assert [actual[key] for key in ("mgf", "link", "estimates", "prior_log_normaliser")] == [None] * 4
    assert set(actual["prior_update"]) == {"chi1", "chi2", "n_0"}  # nu is the family's own


def test_the_gamma_estimate_leaves_one_equation():
    actual = collect_extra_results(derive_named_family("gamma"))
    assert list(actual["estimates"]) == ["beta"]
    (equation,) = actual["remaining_equations"]
    assert "digamma(alpha)" in to_text(equation)


def test_the_beta_has_no_dispersion_form():
    assert collect_extra_results(derive_named_family("beta"))["dispersion_form"] is None


@pytest.mark.parametrize(
    "name", ["binomial", "normal", "gamma", "curved", "categorical", "multivariate_normal", "log_series"]
)
def test_results_pass_their_checks(name):
    checks = verify_extras(derive_named_family(name))
    assert {check.status for check in checks} <= {"proved", "numeric"}
    assert {"generating function", "likelihood", "conjugate prior"} <= {check.name for check in checks}


def perturb_result(value):
    """The value, wrong by a little."""
    if isinstance(value, dict):
        return {key: perturb_result(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(perturb_result, value))
    if isinstance(value, sp.Eq):
        return sp.Eq(value.lhs, perturb_result(value.rhs), evaluate=False)
    return value * sp.Rational(1001, 1000)


CORRUPTIONS = [
    ("poisson", "cumulants", "mgf", "generating function"),
    ("poisson", "cumulants", "cgf", "generating function"),
    ("poisson", "cumulants", "higher", "cumulants"),
    ("binomial", "shifted_sum", "term", "direct sum"),
    ("gamma", "sample", "log_likelihood", "likelihood"),
    ("gamma", "sample", "equations", "estimates"),
    ("gamma", "sample", "estimates", "estimates"),
    ("gamma", "sample", "remaining", "estimates"),
    ("gamma", "sample", "bound", "Cramér–Rao bound"),
    ("gamma", "glm", "link", "link"),
    ("gamma", "glm", "inverse_link", "link"),
    ("gamma", "glm", "variance", "variance function"),
    ("gamma", "glm", "deviance", "deviance"),
    ("bernoulli", "glm", "deviance", "deviance"),
    ("bernoulli", "glm", "margin", "margin"),
    ("poisson", "prior", "update", "conjugate prior"),
    ("poisson", "prior", "log_kernel", "conjugate prior"),
    ("poisson", "prior", "kernel", "conjugate prior"),
    ("poisson", "prior", "log_normaliser", "marginal likelihood"),
    ("poisson", "prior", "normaliser", "conjugate prior"),
    ("poisson", "prior", "log_marginal", "conjugate prior"),
]


def list_failed_checks(family):
    return {check.name for check in verify_extras(family) if check.status == "failed"}


@pytest.mark.parametrize(("name", "part", "field", "check"), CORRUPTIONS)
def test_a_corrupted_result_fails(name, part, field, check):
    family = derive_named_family(name)
    sound = getattr(get_extras(family), part)
    setattr(get_extras(family), part, replace(sound, **{field: perturb_result(getattr(sound, field))}))
    assert check in list_failed_checks(family)


@pytest.mark.parametrize("field", ["value", "natural", "cumulant", "rest"])
def test_a_corrupted_dispersion_form_fails(field):
    family = derive_named_family("gamma")
    glm = get_extras(family).glm
    wrong = replace(glm.dispersion, **{field: perturb_result(getattr(glm.dispersion, field))})
    get_extras(family).glm = replace(glm, dispersion=wrong)
    assert "dispersion form" in list_failed_checks(family)


def test_new_symbols_avoid_the_users():
    spec = load_spec("s^n exp(-s) / n!", variable=["n in {0, 1, ...}"], parameters=["s > 0"])
    actual = collect_extra_results(derive_family(spec))
    assert actual["mgf_arguments"] == (make_scalar("t"),)
    assert actual["sample_size"].name == "N"
