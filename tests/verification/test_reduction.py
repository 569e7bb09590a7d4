"""The table of standard integrals is right, and no altered density or proof is accepted."""

from dataclasses import fields, replace
from random import Random

import pytest
import sympy as sp
from flint import arb

from expfam_sym import catalog
from expfam_sym.derivation.reduction.steps import Problem, Reduction, StandardForm, make_problem
from expfam_sym.derivation.reduction.table import TABLE
from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.load import load_spec
from expfam_sym.symbolic.arrays import Symmetric, is_array, make_scalar
from expfam_sym.symbolic.balls import evaluate_ball, use_precision
from expfam_sym.symbolic.domains import Integers, Interval, Power
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import UnprovedError
from expfam_sym.verification.assignments import convert_to_balls
from expfam_sym.verification.comparison import Scope
from expfam_sym.verification.density import validate_density
from expfam_sym.verification.reduction import check_reduction, prove_integral
from expfam_sym.verification.totals import generate_totals

from support.families import make_spec

Y, Q = make_scalar("y"), sp.Rational
TINY = Q(1, 10**40)
SCALAR_ARGUMENTS = {
    "gamma": (Q(3, 2), Q(7, 4)),
    "gaussian": (Q(3, 2), Q(-7, 4)),
    "beta": (Q(3, 4), Q(7, 4)),
    "beta_prime": (Q(3, 4), Q(7, 4)),
    "exponential": (Q(-3, 2),),
    "bessel_k": (Q(-1, 3), Q(3, 2), Q(7, 4)),
    "bessel_i": (Q(3, 2), Q(-7, 4), Q(1, 5)),
    "error_function": (Q(3, 2), Q(7, 4), Q(1, 5), sp.oo),
    "upper_gamma": (Q(-1, 3), Q(7, 4), Q(1, 5)),
    "kummer": (Q(3, 4), Q(7, 4), Q(-5, 2)),
    "euler": (Q(3, 4), Q(7, 4), Q(5, 2), Q(1, 3)),
    "bose": (Q(7, 2),),
    "bessel_transform": (Q(3, 4), Q(7, 4), Q(1, 3), Q(6, 5)),
    "weber": (Q(3, 4), Q(7, 4), Q(1, 3), Q(6, 5)),
    "hyperbolic": (Q(1, 3), Q(-3, 4), Q(7, 4), Q(6, 5)),
    "schlafli": (Q(7, 4), Q(5, 4)),
    "pearson": (Q(9, 4), Q(-3, 2)),
    "meixner": (Q(1, 3), Q(7, 4)),
    "exponential_series": (Q(7, 4),),
    "geometric_series": (Q(1, 3),),
    "binomial_series": (Q(1, 3), Q(7, 4)),
    "hypergeometric_series": (Q(7, 4), sp.Tuple(Q(1, 3)), sp.Tuple(Q(3, 2), Q(5, 4))),
    "binomial_theorem": (Q(7, 4), Q(9)),
    "geometric_sum": (Q(7, 4), Q(9)),
    "vandermonde": (Q(1, 3), Q(7, 4), Q(9)),
    "zeta": (Q(9, 2), Q(7, 4)),
    "polylogarithm": (Q(1, 3), Q(-7, 4), Q(3)),
    "lambert": (Q(1, 5), Q(7, 4)),
    "lagrange": (Q(1, 12), Q(7, 4), Q(5, 2)),
}
VECTOR, SQUARE, ROW = sp.MatrixSymbol("z", 2, 1), Symmetric("P", 2, 2), Symmetric("R", 1, 1)
ARRAY_VALUES = {VECTOR: ((Q(1, 3),), (Q(1, 4),)), SQUARE: ((Q(2), Q(1, 2)), (Q(1, 2), Q(1))), ROW: ((Q(3),),)}
ARRAY_ARGUMENTS = {
    "vector_gaussian": (VECTOR, SQUARE),
    "matrix_gaussian": (VECTOR, SQUARE, ROW, sp.true),
    "matrix_t": (Q(7, 2), VECTOR, SQUARE, 3 * SQUARE * SQUARE, ROW, sp.false),
    "dirichlet": (9 * VECTOR,),
    "inverted_dirichlet": (9 * VECTOR, Q(9)),
    "categorical": (VECTOR,),
    "multinomial": (VECTOR, Q(5)),
    "negative_multinomial": (VECTOR / 2, Q(7, 4)),
    "axial_sphere": (3 * VECTOR, Q(5, 4)),
    "sphere": (9 * VECTOR,),
    "wishart": (Q(7, 2), SQUARE, Q(-1)),
}


@pytest.mark.parametrize("name", TABLE)
def test_row_agrees_with_its_total(name):
    if name in SCALAR_ARGUMENTS:
        y, formula = Y, TABLE[name].instantiate(Y, *SCALAR_ARGUMENTS[name])
    else:
        y = Symmetric("y", 2, 2) if name == "wishart" else sp.MatrixSymbol("y", 2, 1)
        formula = TABLE[name].instantiate(y, *ARRAY_ARGUMENTS[name])
    domain = Power(formula.domain.base, (Q(2),)) if name.startswith("matrix_") else formula.domain
    scope = Scope((), {})
    scope.make_evaluator = lambda _: Scope.make_evaluator(scope, ARRAY_VALUES)
    (total,) = generate_totals(formula.kernel, {y: domain}, scope, max_count=1)
    with use_precision(200):
        assert all(total.evaluator.evaluate(c) for c in formula.conditions + formula.requirements)
        assert total.evaluator.evaluate(formula.value).overlaps(total.value)
    assert total.value.rad() < (1e-3 if is_array(y) else 1e-8) * total.value


@pytest.mark.parametrize(("name", "orders"), [("gamma", (1, 0)), ("gaussian", (1, 1)), ("binomial_series", (2,))])
def test_derivative_of_a_row_agrees_with_its_total(name, orders):
    form = StandardForm(make_problem(Y, Y, Interval(0, 1)), Q(1), name, SCALAR_ARGUMENTS[name], orders)
    (total,) = generate_totals(form.formula.kernel, {Y: form.formula.domain}, Scope((), {}), max_count=1)
    assert total.is_accurate and evaluate_ball(form.value, {}).overlaps(total.value)


NORMALIZED = [name for name in catalog.list_spec_paths() if not load_spec(name).normalize]
QUICK = ["gamma", "poisson", "laplace", "zero_truncated_poisson", "normal_gamma", "dirichlet", "von_mises_fisher"]
FAMILIES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in NORMALIZED]


def generate_density_mutants(spec):
    """Yield specs that are certainly no densities: each has lost or gained mass, or a value, somewhere."""
    yield replace(spec, density=spec.density * (1 + TINY))
    for symbol, domain in (spec.parameters | spec.known).items():
        if isinstance(domain, Interval) and domain.lo.is_number and domain.lo.is_finite:
            yield replace(spec, density=spec.density * (1 + TINY * (symbol - domain.lo)))
            break
    for size in spec.sizes[:1]:
        yield replace(spec, density=spec.density * (1 + TINY * (size - 2) ** 2 * (size - 3) ** 2))
    x, support = next(iter(spec.variables.items()))
    if len(spec.variables) == 1 and isinstance(support, Interval | Integers) and support.hi != 1:
        shorter = replace(support, hi=support.lo + 1000 if support.lo.is_finite is not False else Q(1000))
        shorter = (
            shorter if support.hi.is_infinite else replace(support, hi=support.hi - (1 if support.discrete else TINY))
        )
        yield replace(spec, variables={x: shorter})


def assert_not_accepted(spec):
    try:
        checks = validate_density(spec)
    except InvalidSpec:
        return
    assert any(check.status == "failed" for check in checks), spec


@pytest.mark.parametrize("name", FAMILIES)
def test_altered_density_is_not_accepted(name):
    for mutant in generate_density_mutants(load_spec(name)):
        assert_not_accepted(mutant)


@pytest.mark.parametrize(
    ("name", "parameter", "end"),
    [
        ("gamma", "alpha", "lo"),
        ("gamma", "beta", "lo"),
        ("beta", "beta", "lo"),
        ("bernoulli", "p", "hi"),
        ("geometric", "p", "hi"),
        ("binomial", "p", "lo"),
        ("poisson", "lambda", "lo"),
        ("borel", "m", "hi"),
        ("zeta", "s", "lo"),
        ("normal", "sigma", "lo"),
        ("bivariate_normal", "rho", "hi"),
        ("hyperbolic_secant", "t", "hi"),
        ("wishart", "n", "lo"),
        ("pareto", "alpha", "lo"),
    ],
)
def test_domain_that_is_too_wide_is_not_accepted(name, parameter, end):
    spec = load_spec(name)
    domain = spec.parameters[symbol := spec.names[parameter]]
    wider = replace(domain, **{end: getattr(domain, end) + (1 if end == "hi" else -1) * Q(1, 10**6)})
    assert_not_accepted(replace(spec, parameters=spec.parameters | {symbol: wider}))


def generate_alterations(value, rng):
    if isinstance(value, Reduction):
        yield from generate_proof_mutants(value, rng)
    elif isinstance(value, Problem):
        yield replace(value, integrand=value.integrand * (1 + TINY))
        x, domain = next(iter(value.variables.items()))
        if isinstance(domain, Interval | Integers):
            other = replace(domain, lo=domain.lo + 1 if domain.lo.is_finite is not False else Q(0))
            yield replace(value, variables=value.variables | {x: other})
    elif isinstance(value, tuple) and value:
        position = rng.randrange(len(value))
        yield value[:position] + value[position + 1 :]
        yield from ((*value[:position], v, *value[position + 1 :]) for v in generate_alterations(value[position], rng))
    elif isinstance(value, sp.Expr) and not value.is_infinite:
        yield value * (1 + TINY) if value != 0 else TINY
    elif isinstance(value, str):
        yield rng.choice([name for name in TABLE if name != value])
    elif isinstance(value, int):
        yield value + 1


def generate_proof_mutants(step, rng):
    for field in fields(step):
        for altered in generate_alterations(getattr(step, field.name), rng):
            yield replace(step, **{field.name: altered})


@pytest.mark.parametrize("name", FAMILIES)
def test_altered_proof_is_rejected_or_still_right(name):
    spec = load_spec(name)
    algebra, problem = ExactAlgebra(spec.domains), Problem(spec.density, frozendict(spec.variables))
    scope, rejected_count = Scope((), spec.domains), 0
    for mutant in generate_proof_mutants(prove_integral(spec.density, spec.variables, algebra).reduction, Random(0)):
        try:
            check_reduction(mutant, problem, algebra)
        except UnprovedError:
            rejected_count += 1
            continue
        with use_precision(400):
            value = evaluate_ball(mutant.value, convert_to_balls(scope.make_sampler().draw()))
            assert abs(value - 1) < arb(10) ** -60, mutant
    assert rejected_count >= 3


@pytest.mark.parametrize(
    "declarations",
    [
        ("6 a x^5/(1 + x^6)^(a + 1)", "x > 0", "a > 0"),
        ("b^2 log(x) x^(-b - 1)", "x > 1", "b > 0"),
        ("(k + 1) (k + 2) p^k (1 - p)^3/2", "k in {0, 1, ...}", "0 < p < 1"),
        ("(a + 1) cos(x) sin(x)^a", "0 < x < pi/2", "a > -1"),
        ("t^3 (1 + x^2) exp(-t x)/(t^2 + 2)", "x > 0", "t > 0"),
        ("a Phi(x)^(a - 1) phi(x)", "x in reals", "a > 0"),
        ("a (sqrt(x^2 + 1) - x)^a/sqrt(x^2 + 1)", "x > 0", "a > 0"),
        ("l^(2 k)/((2 k)! cosh(l))", "k in {0, 1, ...}", "l > 0"),
        ("binomial(n, k) p^k (1 - p)^(n - k)/(1 - (1 - p)^n)", "k in {1, ..., n}", "0 < p < 1", "n in {2, 3, ...}"),
        ("gamma(a) (1 + x^2)^(-a)/(sqrt(pi) gamma(a - 1/2))", "x in reals", "a > 1/2"),
        ("exp(-b norm(x)) b^k gamma(k/2)/(2 pi^(k/2) gamma(k))", "x in reals^k", "b > 0"),
        ("k exp(k cos(x)) sin(x)/(2 sinh(k))", "0 < x < pi", "k > 0"),
        ("2 a (1 - x) x^(a - 1) (2 - x)^(a - 1)", "0 < x < 1", "a > 0"),
        ("x sqrt(x^2 - 1) exp(-x/t)/(t besselk(2, 1/t))", "x > 1", "t > 0"),
        ("binomial(m k, k - 1) t^(k - 1) (1 - t)^(m k - k + 1)/k", "k in {1, 2, ...}", "0 < t < 1/m", "m > 1"),
        ("m^k (1 + a k)^(k - 1) exp(-m (1 + a k))/k!", "k in {0, 1, ...}", "0 < m < 1/a", "a > 0"),
        ("exp(-(2 x - 1)^2/(2 s x (1 - x)))/sqrt(8 pi s (x (1 - x))^3)", "0 < x < 1", "s > 0"),
        ("exp(2 m erfinv(2 x - 1) - m^2)", "0 < x < 1", "m in reals"),
        ("l (1 + 2 x) exp(-l (x + x^2))", "x > 0", "l > 0"),
        ("Piecewise((Phi(-m), Eq(y, 0)), (phi(y - m), True))", "y in {0} U (0, oo)", "m in reals"),
        (
            "multigamma(a, n)/(multigamma(a - p/2, n) pi^(n p/2) det(U)^(p/2))"
            " det(eye(n) + inv(U) (X - M) (X - M).T)^(-a)",
            "X in reals^(n, p)",
            "a > (n + p - 1)/2",
            "M in reals^(n, p);U in spd(n)",
        ),
        ("exp(-(x - mu)^2/2)/(2 pi)^25", "x in reals^50", "mu in reals^50"),
    ],
)
def test_density_outside_the_catalog_is_proved(declarations):
    assert [check.status for check in validate_density(make_spec(*declarations))] == ["proved", "proved"]
