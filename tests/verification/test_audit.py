"""The audit passes a correct module, and detects each kind of defect."""

import functools
import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from expfam_sym.cli import audit as command
from expfam_sym.cli import main
from expfam_sym.compiler.module import generate_source
from expfam_sym.derivation.canonical import derive_family
from expfam_sym.loader import load_module
from expfam_sym.parsing.load import load_spec
from expfam_sym.verification.accuracy.audit import audit_module
from expfam_sym.verification.accuracy.calling import ARGUMENTS


@functools.cache
def build_module(name):
    family = derive_family(load_spec(name))
    return family, load_module(generate_source(family), name)


def audit_functions(name, **functions):
    """Audit a module that has only `functions`."""
    return audit_module(build_module(name)[0], SimpleNamespace(**functions))


def scale_result(function, factor):
    @functools.wraps(function)
    def call_scaled(*args, **keywords):
        result = function(*args, **keywords)
        return (*result[:-1], result[-1] * factor) if isinstance(result, tuple) else result * factor

    return call_scaled


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bernoulli", "normal", "binomial", "continuous_bernoulli", "multivariate_normal"])
def test_a_correct_module_passes_in_every_function(name):
    audit = audit_module(*build_module(name))
    assert (audit.check.status, audit.violations) == ("numeric", ())
    expected = {function for function in ARGUMENTS if hasattr(build_module(name)[1], function)}
    assert {function for function, summary in audit.summaries.items() if summary.compared_count} == expected


@pytest.mark.parametrize("bound", ["0.1", "1e25"])
def test_a_bound_that_is_no_float_causes_no_miss(bound):
    family = derive_family(load_spec(f"a*({bound})^a/x^(a + 1)", variable=f"x > {bound}", parameters="a > 0"))
    audit = audit_module(family, load_module(generate_source(family), "pareto"))
    assert (audit.check.status, audit.violations) == ("numeric", ())


@pytest.mark.parametrize("function", ARGUMENTS)
def test_an_error_in_the_tenth_digit_fails(function):
    # The inverse Gaussian has a carrier, and the gamma has no closed inverse of its mean map.
    name = "inverse_gaussian" if function == "log_carrier" else "gamma"
    correct = getattr(build_module(name)[1], function)
    others = {"sample": build_module(name)[1].sample} if function == "fit" else {}
    check = audit_functions(
        name, **others, **{function: scale_result(correct, 1.2 if function == "sample" else 1 + 1e-10)}
    ).check
    assert check.status == "failed" and check.detail.startswith(f"{function}(")


@pytest.mark.parametrize("function", ["logpdf", "mean", "entropy", "log_partition", "to_mean", "fisher", "kl"])
def test_a_numeric_family_is_held_to_nine_digits(function):
    correct = getattr(build_module("conway_maxwell_poisson")[1], function)
    assert (
        audit_functions("conway_maxwell_poisson", **{function: scale_result(correct, 1 + 1e-10)}).check.status
        == "numeric"
    )
    assert (
        audit_functions("conway_maxwell_poisson", **{function: scale_result(correct, 1 + 1e-7)}).check.status
        == "failed"
    )


def compute_naive_poisson_logpdf(x, rate):
    if rate <= 0:
        return np.nan
    return special.xlogy(x, rate) - rate - special.gammaln(x + 1) if x >= 0 and x % 1 == 0 else -np.inf


def fit_uncentred_moments(x):
    return x.mean(), np.sqrt(abs((x**2).mean() - x.mean() ** 2))


def compute_naive_softplus(theta):
    with np.errstate(all="ignore"):
        return np.log(1 + np.exp(theta))


def compute_naive_kl(p, q):
    return special.rel_entr(p[0], q[0]) + special.rel_entr(1 - p[0], 1 - q[0])


@pytest.mark.parametrize(
    ("name", "function", "naive"),
    [
        ("poisson", "logpdf", compute_naive_poisson_logpdf),
        ("bernoulli", "log_partition", compute_naive_softplus),
        ("bernoulli", "kl", compute_naive_kl),
        ("normal", "fit", fit_uncentred_moments),
        ("continuous_bernoulli", "log_partition", lambda theta: np.log(special.expm1(theta) / (theta or np.nan))),
        ("poisson", "dual", lambda mu: mu * np.log(mu) - mu if mu else np.nan),
    ],
)
def test_a_textbook_formula_fails_only_in_extreme_cases(name, function, naive):
    audit = audit_functions(name, sample=build_module(name)[1].sample, **{function: naive})
    assert audit.check.status == "numeric"
    assert [line.split("(")[0] for line in audit.violations] == [function]
    assert audit.summaries[function].max_error > 1


def test_an_error_that_rounding_of_the_inputs_explains_is_allowed():
    correct = build_module("poisson")[1].logpdf
    assert audit_functions("poisson", logpdf=lambda x, rate: correct(x, rate * (1 + 1e-15))).violations == ()
    assert audit_functions("poisson", logpdf=lambda x, rate: correct(x, rate * (1 + 1e-14))).violations != ()


def test_warnings_exceptions_and_wrong_shapes_fail():
    def emit_warning(rate):
        warnings.warn("overflow", RuntimeWarning, stacklevel=1)
        return rate

    assert "warns" in audit_functions("poisson", mean=emit_warning).check.detail
    assert "raises ZeroDivisionError" in audit_functions("poisson", mean=lambda rate: 1 / 0).check.detail
    assert "has 2 entries" in audit_functions("poisson", mean=lambda rate: [rate, rate]).check.detail


def test_a_missing_function_is_no_violation_but_an_empty_module_is_not_verified():
    def raise_not_implemented(rate):
        raise NotImplementedError

    assert audit_functions("poisson", mean=raise_not_implemented, variance=lambda rate: rate).check.status == "numeric"
    assert audit_functions("poisson", mean=raise_not_implemented).check.status == "failed"


def test_the_audit_is_deterministic():
    assert audit_module(*build_module("poisson")) == audit_module(*build_module("poisson"))


@pytest.mark.slow
def test_the_command_prints_a_table(capsys):
    assert main(["audit", "exponential"]) == 0
    assert "exponential: no miss" in capsys.readouterr().out


def test_the_command_fails_on_a_violation(capsys, monkeypatch):
    monkeypatch.setattr(command, "run_with_timeout", lambda _, job, *args: job(*args))
    monkeypatch.setattr(
        "expfam_sym.loader.load_module", lambda *_: SimpleNamespace(logpdf=compute_naive_poisson_logpdf)
    )
    assert main(["audit", "poisson", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["functions"]["logpdf"]["misses"] > 0
