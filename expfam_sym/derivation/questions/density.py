"""A density with its support, and exact expectations under it from the table of integrals."""

from collections.abc import Mapping
from dataclasses import dataclass

import sympy as sp

from expfam_sym.derivation.array_integrals import integrate_exponent
from expfam_sym.derivation.convergence import get_margin, make_positive_condition
from expfam_sym.derivation.questions.exact import (
    compute_derivative,
    compute_derivative_factor,
    exponentiate_log,
    is_identically_zero,
    simplify_exactly,
    solve_linear_identity,
)
from expfam_sym.errors import Undecided
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, depends_on, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.domains import Domain
from expfam_sym.symbolic.normal_form import expand_log, to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients

MAX_MOMENT_ORDER = 8  # each order is one more symbolic derivative
MAX_TERM_COUNT = 24  # each term is one search of the table


@dataclass(frozen=True)
class Density:
    """exp(`log_density`) over `variables`. A variable's bounds may depend on the variables before it."""

    variables: Mapping[Expr, Domain]
    log_density: Expr
    context: Context  # has a domain or a definition for every symbol, the variables included


@dataclass(frozen=True)
class ExpectedValue:
    value: Expr
    conditions: tuple[Expr, ...]  # under which it is finite


def compute_expectation(function: Expr, density: Density) -> ExpectedValue:
    """Return the sum or integral of `function` times the density, term by term.

    Raises
    ------
    Undecided
        If a term is not in the table of integrals, or diverges.
    """
    ctx = density.context
    terms = collect_coefficients(to_normal_form(function, ctx), lambda e: depends_on(e, density.variables))
    if len(terms) > MAX_TERM_COUNT:
        raise Undecided(f"the expectation has {len(terms)} terms, and the limit is {MAX_TERM_COUNT}")
    results = {term: _integrate_product(term, density) for term in terms}
    value = sp.Add(*(coefficient * results[term].value for term, coefficient in terms.items()))
    conditions = dict.fromkeys(c for result in results.values() for c in result.conditions)
    return ExpectedValue(simplify_exactly(value, ctx), tuple(conditions))


def _integrate_product(product: Expr, density: Density) -> ExpectedValue:
    """A factor of constant sign joins the exponent. Any other factor g is the derivative of e^(s g) at s = 0."""
    ctx, exponent = density.context, density.log_density
    is_discrete = any(domain.discrete for domain in density.variables.values())
    statistics = collect_coefficients(to_normal_form(exponent, ctx), lambda e: depends_on(e, density.variables))
    sign, requirements = sp.S.One, []
    tilts: list[Expr] = []
    for index, factor in enumerate(sp.Mul.make_args(product) if product != 1 else ()):
        base, power = factor.as_base_exp()
        base_sign = 1 if isinstance(factor, sp.exp) else ctx.infer_sign(base, proved=True)
        # A count can be 0, where its logarithm is not defined.
        needs_tilt = base_sign is None or is_discrete or base in statistics or isinstance(base, sp.log)
        if power.is_Integer and power > 0 and needs_tilt and not isinstance(base, sp.gamma):
            tilts += [make_scalar(f"_tilt{index}")] * int(power)
            exponent += tilts[-1] * base
        elif base_sign is not None:
            sign *= base_sign**power
            exponent += expand_log(factor, ctx)
        else:
            requirements.append(make_positive_condition(_find_minimum(base, density), ctx))
            exponent += power * (sp.loggamma(base + 1) - sp.loggamma(base))
    if len(tilts) > MAX_MOMENT_ORDER:
        raise Undecided(f"the expectation needs a moment of order {len(tilts)}, and the limit is {MAX_MOMENT_ORDER}")
    origin = dict.fromkeys(tilts, sp.S.Zero)
    ctx = ctx.extend(definitions=origin)
    integral = integrate_exponent(exponent, dict(reversed(list(density.variables.items()))), ctx)
    if integral is None:
        raise Undecided(f"the expectation of {to_text(product)} is not in the table of sums and integrals")
    conditions = [
        c if c is sp.false else make_positive_condition(substitute(get_margin(c), origin), ctx)
        for c in integral.conditions
    ]
    conditions += requirements
    if sp.false in conditions:
        raise Undecided(f"the expectation of {to_text(product)} is infinite")
    factor = substitute(compute_derivative_factor(integral.log_value, tilts, ctx), origin)
    value = sign * factor * exponentiate_log(substitute(integral.log_value, origin), density.context)
    if value.has(sp.nan, sp.zoo):
        raise Undecided(f"the expectation of {to_text(product)} has no closed form at its singular parameter value")
    return ExpectedValue(value, tuple(c for c in conditions if c is not sp.true))


def _find_minimum(base: Expr, density: Density) -> Expr:
    """Return the value of x + c at the lower bound of x."""
    (x, domain), *other_variables = density.variables.items()
    if other_variables or depends_on(base - x, [x]) or domain.entry.lo.is_infinite:
        raise Undecided(f"the sign of the factor {to_text(base)} was not proved")
    return base.xreplace({x: domain.entry.lo})


def find_antidifference_factor(function: Expr, density: Density, max_degree: int = 2) -> Expr | None:
    """Return a polynomial R such that `function`·f is −(R f)′, or R f at x minus R f at x + 1 on the integers."""
    ((x, domain),), ctx = density.variables.items(), density.context
    unknowns = [make_scalar(f"_unknown{degree}") for degree in range(max_degree + 1)]
    ansatz = sp.Add(*(unknown * x**degree for degree, unknown in enumerate(unknowns)))
    if domain.discrete:
        ratio = exponentiate_log(substitute(density.log_density, {x: x + 1}) - density.log_density, ctx)
        residual = ansatz - ansatz.xreplace({x: x + 1}) * ratio - function
        if not residual.is_rational_function(x):
            return None
    else:
        residual = ansatz.diff(x) + ansatz * compute_derivative(density.log_density, x, ctx) + function
    solutions = solve_linear_identity(residual, unknowns, [x])
    # The trailing 1 of a null vector is the coefficient of `function`.
    solution = next((vector for vector in solutions if vector[-1] != 0), None)
    if solution is None:
        return None
    values = {unknown: value / solution[-1] for unknown, value in zip(unknowns, solution, strict=False)}
    if not is_identically_zero(residual.xreplace(values), ctx):
        return None
    return simplify_exactly(ansatz.xreplace(values), ctx)
