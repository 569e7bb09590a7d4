"""Correct families beyond the catalog are proved, and no expectation is reported without a check."""

from dataclasses import replace

import pytest
import sympy as sp

from expfam_sym import pipeline
from expfam_sym.derivation.reduction.steps import Antiderivative, make_problem
from expfam_sym.parsing.load import load_spec
from expfam_sym.symbolic.arrays import make_scalar
from expfam_sym.symbolic.domains import POSITIVE, Interval
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import UnprovedError
from expfam_sym.verification import expectations
from expfam_sym.verification.density import validate_density
from expfam_sym.verification.reduction import check_reduction, prove_integral

from support.families import make_spec

X = make_scalar("x")
CORE = ("mass", "canonical form", "log-partition", "mean", "Fisher information", "natural space")
LEVY = ("sqrt(c/(2 pi)) exp(-c/(2 (x - m)))/(x - m)^(3/2)", "x > m", "c > 0", "m in reals")
ARGUS = "c^3/(sqrt(2 pi) (Phi(c) - c phi(c) - 1/2)) * x sqrt(1 - x^2) exp(-c^2 (1 - x^2)/2)"


def get_statuses(*declarations):
    return {check.name: check.status for check in pipeline.derive_and_verify(make_spec(*declarations))[1]}


@pytest.mark.parametrize(
    "declarations",
    [
        ("binomial(2 k, k) p^k sqrt(1 - 4 p)", "k in {0, 1, ...}", "0 < p < 1/4"),
        ("p^(2 k + 1)/((2 k + 1) atanh(p))", "k in {0, 1, ...}", "0 < p < 1"),
        ("exp(-t x) (1 - cos(x)) t (t^2 + 1)", "x > 0", "t > 0"),
        ("a b^a/(x log(x)^(a + 1))", "x > exp(b)", "a > 0", "b > 0"),
        ("exp(-t x) besseli(0, x) sqrt(t^2 - 1)", "x > 0", "t > 1"),
        ("exp(k cos(pi (x - m)/180))/(360 besseli(0, k))", "0 <= x < 360", "0 <= m < 360; k > 0"),
        ("binomial(k + 199, k) p^200 (1 - p)^k", "k in {0, 1, ...}", "0 < p < 1"),
        ("x^(100 m - 1) (1 - x)^(99 - 100 m)/beta(100 m, 100 - 100 m)", "0 < x < 1", "0 < m < 1"),
    ],
)
def test_core_results_are_proved(declarations):
    statuses = get_statuses(*declarations)
    assert [statuses[name] for name in CORE] == ["proved"] * len(CORE)


def test_sign_of_one_less_a_high_power_is_proved():
    statuses = get_statuses("(1 - q) q^k/(1 - q^1001)", "k in {0, ..., 1000}", "0 < q < 1")
    assert statuses["nonnegativity"] == statuses["mass"] == "proved"


@pytest.mark.parametrize(
    ("name", "declarations"),
    [
        pytest.param("canonical form", (ARGUS, "0 < x < 1", "c > 0"), marks=pytest.mark.slow),
        ("moments", LEVY),
        ("moments", ("x^(p-1) (y-x)^(q-1) exp(-a y) a^(p+q)/(gamma(p) gamma(q))", "x > 0; y > x", "a, p, q > 0")),
    ],
)
def test_result_is_proved(name, declarations):
    assert get_statuses(*declarations)[name] == "proved"


@pytest.mark.parametrize(
    "declarations",
    [
        ("x/s^2 * exp(-(x^2 + v^2)/(2 s^2)) besseli(0, x v/s^2)", "x > 0", "v, s > 0"),
        (
            "Piecewise((exp(-m), Eq(y, 0)), (exp(-m - y/p) sqrt(m/(p y)) besseli(1, 2 sqrt(m y/p)), True))",
            "y in {0} U (0, oo)",
            "m, p > 0",
        ),
    ],
)
def test_mass_with_a_bessel_function_is_proved(declarations):
    assert validate_density(make_spec(*declarations))[1].status == "proved"


def test_expectation_without_a_check_is_withheld(monkeypatch):
    monkeypatch.setattr(expectations, "prove_divergence", lambda *_: False)
    family, checks = pipeline.derive_and_verify(make_spec(*LEVY))
    assert list(family.moments.values()) == [(None, None)]
    assert family.entropy is not None and "entropy" in {check.name for check in checks}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inverse_wishart", "normal_wishart"])
def test_heavy_tailed_moments_are_checked(name):
    family, checks = pipeline.derive_and_verify(load_spec(name))
    assert not family.withheld and "moments" in {check.name for check in checks}


def test_altered_antiderivative_is_rejected():
    algebra, problem = ExactAlgebra({}), make_problem(sp.exp(-X) * sp.cos(X), X, POSITIVE)
    step = prove_integral(problem.integrand, {X: POSITIVE}, algebra).reduction
    assert isinstance(step, Antiderivative) and step.value == sp.S.Half
    for mutant in (replace(step, function=2 * step.function), replace(step, upper_limit=sp.S.One)):
        with pytest.raises(UnprovedError):
            check_reduction(mutant, problem, algebra)


def test_antiderivative_across_a_pole_is_rejected():
    problem = make_problem(X**-2, X, Interval(sp.S.NegativeOne, sp.S.One))
    with pytest.raises(UnprovedError, match="smooth"):
        check_reduction(Antiderivative(problem, -1 / X, sp.S.One, sp.S.NegativeOne, ()), problem, ExactAlgebra({}))
