"""Strategies that bring a sum or integral in one scalar to a row of the table."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.decompositions import (
    MAX_ENUMERATED,
    enumerate_points,
    expand_products,
    split_polynomial_factors,
)
from expfam_sym.derivation.reduction.matching import Match, generate_integral_matches, generate_sum_matches
from expfam_sym.derivation.reduction.recursion import (
    MAX_ATTEMPTS,
    MAX_DEPTH,
    Search,
    find_first,
    make_unused_symbol,
)
from expfam_sym.derivation.reduction.steps import Problem, Reduction, make_problem
from expfam_sym.derivation.reduction.substitutions import (
    Change,
    generate_changes,
    invert_substitution,
)
from expfam_sym.derivation.reduction.table import TABLE
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import (
    POSITIVE,
    Integers,
    Interval,
)
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Element, UnprovedError
from expfam_sym.symbolic.exact.powers import exponentiate

MAX_MOMENT_ORDER = 8


def _divide_products(numerator: Expr, denominator: Expr, algebra: ExactAlgebra) -> Element:
    (a, u), (b, v) = algebra.split_product(numerator), algebra.split_product(denominator)
    return a / b * exponentiate(u - v)


def compute_constant(integrand: Expr, kernel: Expr, x: Expr, algebra: ExactAlgebra) -> Expr | None:
    """Return integrand/kernel if it is free of `x`. Factors that are evidently so keep the user's form."""
    constant, rest = integrand.as_independent(x, as_Add=False)
    (a, u), (b, v) = algebra.split_product(rest), algebra.split_product(kernel)
    if x not in (a / b).symbols | (u - v).symbols:
        return constant * (a / b).expr * format_exponential(u - v)
    ratio = _divide_products(rest, kernel, algebra)
    return None if x in ratio.symbols else constant * ratio.expr


def format_exponential(exponent: Element) -> Expr:
    """Return exp(exponent), with logarithms as powers and the other terms under one exponential."""
    logarithms = [g for g in exponent.generators if g.kind.name == "LOG" or g.label is sp.loggamma]
    if any(g in exponent.split_fraction()[1].generators for g in logarithms):
        return sp.exp(exponent.expr)
    pairs = exponent.collect(logarithms)
    return sp.Mul(*(exponentiate(m * c).expr if m.generator else sp.exp((m * c).expr) for m, c in pairs))


def make_standard_form(
    search: Search, problem: Problem, match: Match, algebra: ExactAlgebra, moment: Expr = sp.S.One
) -> Reduction | None:
    """Complete a match of the integrand over `moment`, which is to be a product of the row's statistics."""
    search.attempt_count += 1
    row, x = TABLE[match[0]], problem.variable
    try:
        form = steps.StandardForm(problem, sp.S.One, *match)
        if not all(map(algebra.decide, form.formula.requirements)):
            return None
        orders = () if moment == 1 else _find_orders(form, moment, algebra)
        if orders is None or len(orders) > row.natural_count:
            return None
        kernel = steps.StandardForm(problem, sp.S.One, *match, orders).formula.kernel
        constant = compute_constant(problem.integrand, kernel, x, algebra)
    except UnprovedError:
        return None
    return None if constant is None else steps.StandardForm(problem, constant, *match, orders)


def _find_orders(form: steps.StandardForm, moment: Expr, algebra: ExactAlgebra) -> tuple[int, ...] | None:
    count, x, statistics = TABLE[form.row_name].natural_count, form.problem.variable, []
    for position in range(count):
        orders = tuple(int(i == position) for i in range(count))
        derivative = steps.StandardForm(form.problem, sp.S.One, form.row_name, form.arguments, orders)
        statistics.append(_divide_products(derivative.formula.kernel, form.formula.kernel, algebra))
    target = algebra.convert(moment)
    for orders in sorted(product(range(MAX_MOMENT_ORDER + 1), repeat=count), key=sum):
        if sum(orders) > MAX_MOMENT_ORDER:
            break
        if x not in prod((t**-n for t, n in zip(statistics, orders, strict=True)), start=target).symbols:
            return orders
    return None


def _match_with_moments(
    search: Search, problem: Problem, algebra: ExactAlgebra, generate: Callable[[Expr], Iterable[Match]]
) -> Reduction | None:
    """Try the whole integrand, and then the integrand without each set of its polynomial factors."""
    factors, _ = split_polynomial_factors(problem.integrand, problem.variable)
    monomials = [f for f in factors if not f.as_base_exp()[0].is_Add]
    without_variable = [f for f in monomials if f.as_base_exp()[0] != problem.variable]
    for moment in dict.fromkeys([sp.S.One, sp.Mul(*without_variable), sp.Mul(*monomials)]):
        try:
            forms = (
                make_standard_form(search, problem, m, algebra, moment) for m in generate(problem.integrand / moment)
            )
            if (form := find_first(forms)) is not None:
                return form
        except UnprovedError:
            continue
    return None


def match_elementary_integral(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    return _match_integral(search, problem, algebra, depth, is_elementary=True)


def match_special_integral(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    return _match_integral(search, problem, algebra, depth, is_elementary=False)


def _match_integral(
    search: Search, problem: Problem, algebra: ExactAlgebra, depth: int, is_elementary: bool
) -> Reduction | None:
    x, domain = problem.variable, problem.domain
    assert isinstance(domain, Interval)
    identity = Change(x, Interval(domain.lo, domain.hi), sp.S.One)

    def generate_reductions(integrand: Expr, change: Change = identity) -> Iterator[Match]:
        search.attempt_count += 1
        logarithm = algebra.take_logarithm(integrand) - algebra.take_logarithm(change.jacobian)
        return generate_integral_matches(logarithm, change.definition, change.domain, x, algebra, is_elementary)

    if (form := _match_with_moments(search, problem, algebra, generate_reductions)) is not None:
        return form
    factors, rest = split_polynomial_factors(problem.integrand, x)
    changes = []
    for change in generate_changes(problem.integrand, x, domain, algebra):
        if search.attempt_count > MAX_ATTEMPTS:
            return None
        if change.definition != x:
            changes.append(change)
            forms = (
                _substitute_variable(search, problem, change, m, algebra)
                for m in generate_reductions(problem.integrand, change)
            )
            if (form := find_first(forms)) is not None:
                return form
    for change in changes if factors and is_elementary and depth < MAX_DEPTH else ():
        candidates = (
            _substitute_moments(search, problem, change, m, factors, algebra, depth)
            for m in generate_reductions(rest, change)
        )
        if (form := find_first(candidates)) is not None:
            return form
    return None


def _substitute_variable(
    search: Search, problem: Problem, change: Change, match: Match, algebra: ExactAlgebra
) -> Reduction | None:
    x, y = problem.variable, make_unused_symbol(algebra, problem.integrand)
    formula = TABLE[match[0]].instantiate(y, *match[1])
    if not all(map(algebra.decide, formula.requirements)):
        return None
    kernel = substitute(formula.kernel, {y: change.definition}) * change.jacobian
    if (constant := compute_constant(problem.integrand, kernel, x, algebra)) is None:
        return None
    form = steps.StandardForm(make_problem(constant * formula.kernel, y, change.domain), constant, *match)
    return steps.Substitution(problem, change.definition, form)


def _substitute_moments(
    search: Search,
    problem: Problem,
    change: Change,
    match: Match,
    factors: list[Expr],
    algebra: ExactAlgebra,
    depth: int,
) -> Reduction | None:
    """Change the variable in an integrand that is a standard one times polynomial `factors`."""
    x, moment = problem.variable, sp.Mul(*factors)
    step = _substitute_variable(
        search, make_problem(problem.integrand / moment, x, problem.domain), change, match, algebra
    )
    if (
        step is None
        or (inverse := invert_substitution(change.definition, x, (y := step.parts[0].problem.variable), algebra))
        is None
    ):
        return None
    moment = algebra.extend({y: change.domain}).convert(substitute(moment, {x: inverse})).expr
    moved = make_problem(step.parts[0].problem.integrand * moment, y, change.domain)
    inside = algebra.extend(moved.variables)
    result = expand_products(search, moved, inside, depth + 1) or search.reduce(moved, algebra, MAX_DEPTH)
    return result and steps.Substitution(problem, change.definition, result)


def expand_after_substitution(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    """Map a bounded interval onto the half-line, if a polynomial factor then appears that can be multiplied out."""
    x, domain = problem.variable, problem.domain.entry
    if depth or domain.lo.is_infinite or domain.hi.is_infinite:
        return None
    y = make_unused_symbol(algebra, problem.integrand)
    definition, inverse = (x - domain.lo) / (domain.hi - x), (domain.lo + domain.hi * y) / (1 + y)
    integrand = substitute(problem.integrand, {x: inverse}) * (domain.hi - domain.lo) / (1 + y) ** 2
    inside = algebra.extend({y: POSITIVE})
    factor, exponent = inside.split_product(integrand)
    moved = make_problem(factor.expr * format_exponential(exponent), y, POSITIVE)
    result = expand_products(search, moved, inside, depth + 1)
    return result and steps.Substitution(problem, definition, result)


def match_sum(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain
    if not isinstance(domain, Integers) or (domain.lo.is_infinite and domain.hi.is_infinite):
        return None
    if domain.lo == 0:
        return _match_with_moments(
            search, problem, algebra, lambda term: generate_sum_matches(term, x, domain, algebra)
        )
    y = make_unused_symbol(algebra, problem.integrand)
    definition, inverse = (domain.hi - x, domain.hi - y) if domain.lo.is_infinite else (x - domain.lo, y + domain.lo)
    shifted = make_problem(substitute(problem.integrand, {x: inverse}), y, Integers(sp.S.Zero, domain.hi - domain.lo))
    result = search.reduce(shifted, algebra, depth)
    return result and steps.Substitution(problem, definition, result)


def match_elementary_sum(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    reduction = match_sum(search, problem, algebra, depth)
    return None if reduction is None or reduction.value.has(sp.hyper) else reduction


def complete_sum(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain.entry
    if not (isinstance(domain, Integers) and domain.lo.is_Integer and 0 < domain.lo <= MAX_ENUMERATED):
        return None
    whole, missing = (
        make_problem(problem.integrand, x, Integers(sp.S.Zero, last)) for last in (domain.hi, domain.lo - 1)
    )
    total = match_elementary_sum(search, whole, algebra.extend(whole.variables), depth)
    terms = total and enumerate_points(search, missing, algebra, depth)
    return steps.Completion(problem, total, terms) if total and terms else None


def use_definition(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain.entry
    for total in problem.integrand.atoms(sp.Sum if domain.discrete else sp.Integral):
        if len(total.limits) == 1 and tuple(total.limits[0][1:]) == (domain.lo, domain.hi):
            body = total.function.xreplace({total.limits[0][0]: x})
            if (constant := compute_constant(problem.integrand, body, x, algebra)) is not None:
                return steps.Definition(problem, constant, total)
    return None
