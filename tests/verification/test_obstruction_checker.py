"""The checker accepts the arguments that the derivation finds, and rejects altered ones and those against a family."""

from dataclasses import replace
from functools import cache

import pytest
import sympy as sp

from expfam_sym.derivation.canonical import derive_family
from expfam_sym.derivation.obstruction_arguments import LogSplit
from expfam_sym.derivation.obstruction_search import iterate_arguments
from expfam_sym.errors import NotExponentialFamily, Undecided
from expfam_sym.parsing.load import load_spec
from expfam_sym.symbolic.arrays import make_scalar
from expfam_sym.verification.obstruction import check_argument, verify_obstruction
from expfam_sym.verification.restricted_density import RejectedArgumentError

from support.families import CASES, list_case_names, make_spec

REAL, POSITIVE, COUNT, ANGLE = "x in reals", "x > 0", "x in {0, 1, ...}", "x in (-pi, pi]"
# name: the kind of argument, then the kernel, its variables, its parameters and its known constants
NON_FAMILIES = {
    "uniform": ("support", "1/(b - a)", "x in [a, b]", "a in reals;b > a"),
    "uniform by cases": ("support", "Piecewise((1/b, x < b), (0, True))", POSITIVE, "b > 0"),
    "multinomial": ("support", "n! prod(p^x)/prod(x!)", "x in counts(k, n)", "n in {1, 2, ...};p in simplex(k)"),
    "laplace": ("kink", "exp(-abs(x - m)/b)", REAL, "m in reals;b > 0"),
    "triangular": ("kink", "Piecewise((x/c, x < c), ((1 - x)/(1 - c), True))", "0 < x < 1", "0 < c < 1"),
    "huber": ("kink", "exp(-Piecewise(((x - m)^2/2, abs(x - m) < 1), (abs(x - m) - 1/2, True)))", REAL, "m in reals"),
    "weibull": ("growth", "x^(k - 1) exp(-(x/s)^k)", POSITIVE, "k > 0;s > 0"),
    "gompertz": ("growth", "exp(b x - a exp(b x))", POSITIVE, "a > 0;b > 0"),
    "generalized gamma": ("growth", "x^(d - 1) exp(-(x/a)^p)", POSITIVE, "a > 0;d > 0;p > 0"),
    "discrete stretched exponential": ("growth", "exp(-x^b)", "x in {1, 2, ...}", "b > 0"),
    "cauchy": ("singularity", "1/(1 + (x - m)^2)", REAL, "m in reals"),
    "logistic": ("singularity", "exp(m - x)/(1 + exp(m - x))^2", REAL, "m in reals"),
    "log-logistic": ("singularity", "x^(b - 1)/(1 + x^b)^2", POSITIVE, "b > 0"),
    "kumaraswamy": ("singularity", "x^(a - 1) (1 - x^a)^(b - 1)", "0 < x < 1", "a > 0;b > 0"),
    "hyperbolic": ("singularity", "exp(-sqrt(d^2 + x^2))", REAL, "d > 0"),
    "power 3/2": ("singularity", "exp(-abs(x - m)^(3/2))", REAL, "m in reals"),
    "wrapped cauchy": ("singularity", "1/(1 + r^2 - 2 r cos(x))", ANGLE, "0 < r < 1"),
    "multivariate t": ("singularity", "(1 + x.T x/n)^(-(n + k)/2)", "x in reals^k", "n > 0"),
    "bivariate cauchy": (
        "singularity",
        "(1 + (x^2 - 2 r x y + y^2)/(1 - r^2))^(-3/2)",
        f"{REAL};y in reals",
        "-1 < r < 1",
    ),
    "angular gaussian": ("singularity", "(x.T S x)^(-k/2)", "x in sphere(k)", "S in spd(k)"),
    "negative binomial": ("singularity", "gamma(x + r) p^x/x!", COUNT, "r > 0;0 < p < 1"),
    "generalized poisson": ("singularity", "(l + x d)^(x - 1) exp(-x d)/x!", COUNT, "l > 0;0 < d < 1"),
    "rice": ("closure", "x exp(-x^2/2) besseli(0, x v)", POSITIVE, "v > 0"),
    "skew normal": ("closure", "phi(x) Phi(a x)", REAL, "a in reals"),
    "chen": ("rank", "x^(b - 1) exp(x^b - exp(x^b))", POSITIVE, "b > 0"),
    "discrete laplace": ("rank", "exp(-abs(x - m))", "x in integers", "m in reals"),
}
# Families that are written so that they look like none.
DISGUISED_FAMILIES = [
    ("exp(-(x - m)^(2 n))", REAL, "m in reals", "n in {1, 2, ...}"),
    ("exp(-abs(x - m)^(2 n))", REAL, "m in reals", "n in {40, 41, ...}"),
    ("exp(Sum(cos(j (x - m)), (j, 1, n)))", ANGLE, "m in reals", "n in {50, 51, ...}"),
    ("exp(Sum(cos(j (x - m)), (j, 1, 300)))", ANGLE, "m in reals"),
    ("exp(sin(5 (x - m)/2)/sin((x - m)/2))", ANGLE, "m in reals"),
    ("exp(sin(81 (x - m)/2)/sin((x - m)/2))", ANGLE, "m in reals"),
    ("exp(-(x^70 - m^70)/(x - m))", POSITIVE, "m > 0"),
    ("exp(-gamma(x + m + 70)/gamma(x + m))", POSITIVE, "m > 0"),
    ("exp(-x) (x^2 + 2 m x + m^2)/(x + m)^2 * exp(-m x)", POSITIVE, "m > 0"),
    ("exp(-x^2) (exp(m x) + exp((m + 1) x))", REAL, "m in reals"),
    ("exp(-x^2 + Max(x, m) + Min(x, m) + m x)", REAL, "m in reals"),
    ("exp(-x - sqrt((x + m)^4 + 2 (x + m)^2 + 1))", POSITIVE, "m > 0"),
    ("1/(1 + m + floor(x))", "0 < x < 100", "m > 0"),
    ("1/(m + x)", "x in {0, 1, ..., 1000}", "m > 0"),
    ("binomial(10, x)/(m + x)", COUNT, "m > 0"),
    ("exp(-x)/(m + x)", POSITIVE, "m in {1, 2, ..., 100}"),
]


@cache
def get_error(name):
    spec = make_spec(*NON_FAMILIES[name][1:], normalize=True)
    with pytest.raises(NotExponentialFamily) as caught:
        derive_family(spec)
    return verify_obstruction(caught.value.obstruction)


def assert_rejected(spec, argument):
    with pytest.raises(RejectedArgumentError):
        check_argument(spec, argument)


@pytest.mark.parametrize("name", NON_FAMILIES)
def test_argument_is_found_and_accepted(name):
    error, kind = get_error(name), NON_FAMILIES[name][0]
    assert error.obstruction.argument.kind == kind
    assert [check.status for check in error.checks] == ["numeric" if kind == "rank" else "proved"]
    assert ("not an exponential family" in error.reason) == (kind != "rank")


def iterate_mutants(argument):
    """Yield copies of `argument` in which one premise is false."""
    restriction = argument.restriction
    t, p = restriction.variable, restriction.parameter
    yield replace(argument, restriction=replace(restriction, variable=p, parameter=t))
    if split := getattr(argument, "split", None):
        yield replace(argument, split=replace(split, term=split.term * (1 + sp.Rational(1, 10**40))))
        yield replace(argument, split=LogSplit(2 * split.term, split.separable - split.term))
    if singularity := getattr(argument, "singularity", None):
        yield replace(argument, singularity=replace(singularity, location=singularity.location + 1e-4))
        yield replace(argument, singularity=replace(singularity, factor=singularity.factor + 1))
    match argument.kind:
        case "support":
            yield replace(argument, other_parameter_value=restriction.parameter_value)
            yield replace(argument, restriction=replace(restriction, variable_value=sp.Integer(-100)))
        case "kink":
            shifted = restriction.variable_value + sp.Rational(1, 100)
            yield replace(argument, restriction=replace(restriction, variable_value=shifted))
            yield replace(argument, switch=argument.switch.xreplace({p: restriction.parameter_value}))
        case "growth":
            yield replace(argument, rate=argument.rate**2)
            yield replace(argument, scale=argument.scale + t)
        case "closure":
            yield replace(argument, coordinate=t + p)
        case "rank":
            yield replace(argument, variable_values=argument.variable_values[:-1] + argument.variable_values[:1])
            yield replace(
                argument, variable_values=argument.variable_values[:8], parameter_values=argument.parameter_values[:8]
            )


@pytest.mark.parametrize("name", NON_FAMILIES)
def test_altered_argument_is_rejected(name):
    obstruction = get_error(name).obstruction
    for mutant in iterate_mutants(obstruction.argument):
        assert_rejected(obstruction.spec, mutant)


@pytest.mark.parametrize(
    "name", [name for name, case in NON_FAMILIES.items() if "^k" not in case[2] and "(k" not in case[2]]
)
def test_argument_is_rejected_for_a_family_on_the_same_symbols(name):
    obstruction = get_error(name).obstruction
    spec, x = obstruction.spec, make_scalar("x")
    domain = (
        spec.variables[x]
        if obstruction.argument.kind != "support"
        else make_spec("exp(-m x^2)", REAL, "m > 0").variables[x]
    )
    family = replace(spec, density=sp.exp(sum(spec.parameters) * x - x**2), variables=spec.variables | {x: domain})
    assert_rejected(family, obstruction.argument)


@pytest.mark.slow
@pytest.mark.parametrize("case", DISGUISED_FAMILIES, ids=lambda case: case[0])
def test_no_argument_is_accepted_against_a_disguised_family(case):
    spec = make_spec(*case, normalize=True)
    for argument in iterate_arguments(spec, list(spec.parameters)):
        assert_rejected(spec, argument)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_case_names("full", "curved"))
def test_no_argument_is_accepted_against_a_family(name):
    spec = load_spec(str(CASES / f"{name}.toml"))
    for argument in iterate_arguments(spec, list(spec.parameters)):
        assert_rejected(spec, argument)


def test_order_that_depends_on_a_constant_is_undecided():
    with pytest.raises(NotExponentialFamily) as caught:
        derive_family(make_spec(*DISGUISED_FAMILIES[0], normalize=True))
    with pytest.raises(Undecided, match="No argument excludes a family"):
        verify_obstruction(caught.value.obstruction)
