"""Enclosures hold the exact value, are narrow where they should be, and are never finite for a divergent total."""

import pytest
import sympy as sp
from flint import arb

from expfam_sym.parsing.read import read_expression
from expfam_sym.symbolic.balls import evaluate_ball, use_precision
from expfam_sym.verification.enclosure import IntegratingEvaluator, enclose_integral

from support.families import make_spec


def enclose_total(integrand, support):
    spec = make_spec(f"a ({integrand})", f"x in {support}", "a > 0", normalize=True)
    with use_precision(160):
        return enclose_integral(spec.density, *next(iter(spec.variables.items())), {spec.names["a"]: arb(1)})


@pytest.mark.parametrize(
    ("integrand", "support", "expected"),
    [
        ("exp(-x^4)", "reals", "2 gamma(5/4)"),
        ("exp(-x^2) + exp(-10^6 (x - 500)^2)", "reals", "1001 sqrt(pi)/1000"),
        ("x^(-1/2) (1 - x^2)^(-1/3)", "(0, 1)", "beta(1/4, 2/3)/2"),
        ("(1 + x)^(-3/2)", "(0, oo)", "2"),
        ("exp(-Abs(x - 3))", "reals", "2"),
        ("log(x) exp(-x)", "(0, oo)", "-EulerGamma"),
        ("300^x/x!", "{0, 1, ...}", "exp(300)"),
        ("2^(-Abs(x))", "integers", "3"),
    ],
)
def test_enclosure_is_right_and_narrow(integrand, support, expected):
    value = enclose_total(integrand, support)
    with use_precision(160):
        assert value.contains(evaluate_ball(read_expression(expected, {}), {}))
    assert value.rad() < 1e-10 * abs(value)


@pytest.mark.parametrize(
    ("integrand", "support"),
    [("1/x", "(1, oo)"), ("1/x", "(0, 1)"), ("1/x", "{1, 2, ...}"), ("exp(-x) + 10^(-99) x^(-1/2)", "(1, oo)")],
)
def test_divergent_total_has_no_finite_enclosure(integrand, support):
    assert not enclose_total(integrand, support).is_finite()


def test_series_inside_an_expression_is_enclosed():
    with use_precision(120):
        series = read_expression("Sum(3^j/j!, (j, 0, oo))", {})
        value = IntegratingEvaluator({}).evaluate(sp.log(series, evaluate=False))
    assert value.contains(3) and value.rad() < 1e-20
