"""Strategies for several variables, and for a vector or matrix."""

from collections.abc import Iterable

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.arrays import generate_array_matches, sort_terms
from expfam_sym.derivation.reduction.recursion import (
    Search,
    find_first,
    make_unused_symbol,
)
from expfam_sym.derivation.reduction.standard_forms import (
    compute_constant,
    format_exponential,
    make_standard_form,
)
from expfam_sym.derivation.reduction.steps import Problem, Reduction, make_problem
from expfam_sym.symbolic.arrays import Entry, Expr, make_scalar
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Counts,
    Power,
    Simplex,
)
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign
from expfam_sym.symbolic.exact.identities import expand_entries
from expfam_sym.symbolic.functions import positive_definite

MAX_COORDINATES = 6


def iterate_variables(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    for x, domain in reversed(problem.variables.items()):
        others = frozendict({other: d for other, d in problem.variables.items() if other != x})
        if any(x in d.free_symbols for d in others.values()):
            continue
        if (inner := search.reduce(make_problem(problem.integrand, x, domain), algebra, depth)) is None:
            continue
        restated = (_remove_variables(c, others, algebra) for c in inner.conditions if not algebra.decide(c))
        conditions = tuple(condition for condition in restated if condition is not sp.true)
        if None in conditions:
            continue
        outer = search.reduce(Problem(inner.value, others), algebra.extend(conditions=conditions), depth)
        if outer is not None:
            return steps.Iteration(problem, inner, conditions, outer)
    return None


def _remove_variables(condition: Expr, variables: Iterable[Expr], algebra: ExactAlgebra) -> Expr | None:
    """Restate a condition without its factors in the outer variables, which must have a known sign."""
    variables = set(variables)
    if variables.isdisjoint(condition.free_symbols):
        return condition
    if isinstance(condition, positive_definite):
        scale, word = algebra.arrays.words.to_scaled_word(condition.args[0])
        matrix = sp.MatMul(*(letter.expr for letter in word)) if word else None
        if matrix is not None and variables.isdisjoint(matrix.free_symbols):
            margin = _remove_variables(sp.Gt(scale, 0, evaluate=False), variables, algebra)
            return None if margin is None else positive_definite(sp.MatMul(margin.lhs, matrix))
        if matrix is not None and algebra.arrays.get_definiteness(matrix) is not Sign.POSITIVE:
            return None
        condition = sp.Gt(scale, 0, evaluate=False)
    if not isinstance(condition, sp.Gt):
        return None
    margin = algebra.convert(condition.lhs - condition.rhs)
    for factor, power in margin.factors[1]:
        if not variables.isdisjoint(factor.symbols):
            if (sign := algebra.get_sign(factor.expr)) not in (Sign.POSITIVE, Sign.NEGATIVE):
                return None
            margin /= (factor if sign is Sign.POSITIVE else -factor) ** power
    return sp.Gt(margin.expr, 0, evaluate=False)


def reduce_array(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain
    terms = sort_terms(algebra.take_logarithm(problem.integrand), x, algebra)
    if isinstance(domain, Power) and not terms.traces and not terms.others and len(domain.shape) == 1:
        y, entry = make_unused_symbol(algebra, problem.integrand), Entry(x, terms.index)
        factor = format_exponential(terms.entry_sum)
        kernel = sp.Product(factor, (terms.index, 1, x.rows))
        constant = compute_constant(problem.integrand, kernel, x, algebra)
        scalar_problem = make_problem(factor.xreplace({entry: y}), y, domain.base)
        if constant is not None and x not in scalar_problem.integrand.free_symbols:
            result = search.reduce(scalar_problem, algebra, depth)
            return result and steps.Independence(problem, constant, terms.index, result)
    matches = generate_array_matches(terms, x, domain, algebra)
    return find_first(make_standard_form(search, problem, match, algebra) for match in matches)


def use_radius(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, q = problem.variable, make_unused_symbol(algebra, problem.integrand)
    forms = {form for form in problem.integrand.atoms(sp.Trace, sp.Sum) if x in form.free_symbols}
    if problem.domain != Power(REALS, (x.rows,)) or len(forms) != 1:
        return None
    (form,) = forms
    terms = sort_terms(algebra.convert(-form / 2), x, algebra)
    (_, (slope, matrix)), profile = (
        next(generate_array_matches(terms, x, problem.domain, algebra)),
        problem.integrand.xreplace({form: q}),
    )
    integrand = profile * steps.get_shell_volume(q, matrix)
    result = search.reduce(make_problem(integrand, q, POSITIVE), algebra, depth)
    return result and steps.Radial(problem, sp.Inverse(matrix) * slope, matrix, form, result)


def use_coordinates(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x, domain = problem.variable, problem.domain
    is_short = len(domain.shape) == 1 and x.rows.is_Integer and 1 < x.rows <= MAX_COORDINATES
    if not (is_short and isinstance(domain, Power | Simplex | Counts)):
        return None
    symbols = [make_scalar(f"{x.name}_{i}") for i in range(1, x.rows + 1)]
    entries, variables = steps.list_coordinates(domain, symbols)
    if (explicit := expand_entries(problem.integrand)) is None:
        return None
    integrand = explicit.xreplace({Entry(x, i): entry for i, entry in enumerate(entries, 1)})
    result = search.reduce(Problem(integrand, variables), algebra, depth)
    return result and steps.Coordinates(problem, result)
