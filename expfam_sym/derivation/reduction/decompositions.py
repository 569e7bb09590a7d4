"""Strategies that write a sum or integral as several: by points, by pieces of the domain, or by terms."""

from collections.abc import Iterable
from functools import cmp_to_key

import sympy as sp

from expfam_sym.derivation.reduction import steps
from expfam_sym.derivation.reduction.recursion import (
    Search,
    find_first,
)
from expfam_sym.derivation.reduction.steps import Problem, Reduction, make_problem
from expfam_sym.derivation.reduction.substitutions import (
    list_breakpoints,
    list_centers,
)
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import (
    Domain,
    Finite,
    Integers,
    Interval,
    Mixed,
    Union,
    list_points,
)
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign

MAX_ENUMERATED = 300
MAX_EXPANDED_TERMS = 40


def count_points(domain: Domain) -> float:
    if isinstance(domain, Finite):
        return len(domain.values)
    assert isinstance(domain, Integers)
    return int(domain.hi - domain.lo + 1) if domain.lo.is_Integer and domain.hi.is_Integer else float("inf")


def split_polynomial_factors(integrand: Expr, x: Expr) -> tuple[list[Expr], Expr]:
    """Return the factors that may be multiplied out or be moments, and the product of the others."""
    factors = sp.Mul.make_args(integrand)

    def is_polynomial(factor: Expr) -> bool:
        base, power = factor.args if factor.is_Pow else (factor, sp.S.One)
        is_candidate = base.is_Add or base == x or isinstance(base, sp.log | sp.sin | sp.cos | sp.sinh | sp.cosh)
        return bool(
            x in base.free_symbols
            and (is_candidate or base.func.__name__ == "log_abs")
            and power.is_Integer
            and power > 0
        )

    return [f for f in factors if is_polynomial(f)], sp.Mul(*(f for f in factors if not is_polynomial(f)))


def enumerate_points(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    if count_points(problem.domain) > MAX_ENUMERATED:
        return None
    terms = (substitute(problem.integrand, {problem.variable: point}) for point in list_points(problem.domain) or ())
    return steps.Enumeration(problem, tuple(terms))


def _select_branches(expr: Expr, algebra: ExactAlgebra) -> Expr:
    """Replace each function with branches by the branch that is proved to be taken."""
    if not expr.args or not expr.has(sp.Piecewise, sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside, sp.KroneckerDelta):
        return expr
    if isinstance(expr, sp.Abs) and Sign.NONZERO not in (sign := algebra.get_sign(expr.args[0])):
        return _select_branches(expr.args[0], algebra) * (-1 if Sign.NEGATIVE in sign else 1)
    if isinstance(expr, sp.Piecewise | sp.Max | sp.Min | sp.sign | sp.Heaviside | sp.KroneckerDelta):
        definition = algebra.expand_definition(expr)
        return expr if definition is None else _select_branches(definition, algebra)
    return expr.func(*(_select_branches(argument, algebra) for argument in expr.args))


def _reduce_pieces(
    search: Search, problem: Problem, domains: Iterable[Domain], algebra: ExactAlgebra, depth: int
) -> Reduction | None:
    x = problem.variable
    problems = (make_problem(_select_branches(problem.integrand, algebra.extend({x: d})), x, d) for d in domains)
    pieces = search.reduce_all(problems, algebra, depth)
    return steps.Partition(problem, pieces) if pieces else None


def split_domain(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    domain = problem.domain
    if isinstance(domain, Mixed):
        return _reduce_pieces(search, problem, (Finite(domain.mass_points), domain.continuous), algebra, depth)
    assert isinstance(domain, Union)
    return _reduce_pieces(search, problem, domain.pieces, algebra, depth)


def _split_at_points(
    search: Search, problem: Problem, cuts: list[Expr], algebra: ExactAlgebra, depth: int
) -> Reduction | None:
    domain = problem.domain.entry

    def is_below(a: Expr, b: Expr) -> bool:
        return bool(algebra.decide((sp.Le if domain.discrete else sp.Lt)(a, b, evaluate=False)))

    cuts = [cut for cut in cuts if is_below(domain.lo, cut) and is_below(cut, domain.hi)]
    cuts.sort(key=cmp_to_key(lambda a, b: -1 if is_below(a, b) else 1))
    if not cuts or isinstance(domain, Finite):
        return None
    if not domain.discrete:
        return _reduce_pieces(search, problem, map(Interval, [domain.lo, *cuts], [*cuts, domain.hi]), algebra, depth)
    # Each integer at which a formula changes is a piece of its own.
    cuts = [sp.floor(cut) if cut.is_number else cut for cut in cuts]
    starts = list(dict.fromkeys([domain.lo, *(start for cut in cuts for start in (cut, cut + 1))]))
    pieces = map(Integers, starts, [*(start - 1 for start in starts[1:]), domain.hi])
    return _reduce_pieces(search, problem, [piece for piece in pieces if piece.hi != piece.lo - 1], algebra, depth)


def split_at_breakpoints(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    return _split_at_points(
        search, problem, list_breakpoints(problem.integrand, problem.variable, algebra), algebra, depth
    )


def split_at_center(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    domain = problem.domain.entry
    centers = list_centers(problem.integrand, problem.variable, algebra)[:2]
    if not (domain.lo.is_infinite or domain.hi.is_infinite):
        centers = [] if domain.discrete or depth > 1 else [(domain.lo + domain.hi) / 2]
    elif not (domain.lo.is_infinite and domain.hi.is_infinite):
        return None
    return find_first(_split_at_points(search, problem, [center], algebra, depth) for center in centers)


def _add_terms(
    search: Search, problem: Problem, rest: Expr, summands: tuple[Expr, ...], algebra: ExactAlgebra, depth: int
) -> Reduction | None:
    if not 1 < len(summands) <= MAX_EXPANDED_TERMS:
        return None
    terms = search.reduce_all((Problem(rest * term, problem.variables) for term in summands), algebra, depth)
    return steps.Expansion(problem, rest, summands, terms) if terms else None


def expand_products(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x = next(iter(problem.variables))
    factors, rest = split_polynomial_factors(problem.integrand, x)
    if len(factors) == 1 and factors[0].is_Add:
        summands = list(factors[0].args)
    else:
        summands = [atom.expr * c.expr for atom, c in algebra.convert(sp.Mul(*factors)).separate([x])]
    return _add_terms(search, problem, rest, tuple(summands), algebra, depth)


def expand_fractions(search: Search, problem: Problem, algebra: ExactAlgebra, depth: int) -> Reduction | None:
    x = problem.variable
    rational = sp.Mul(
        *(f for f in sp.Mul.make_args(problem.integrand) if f.free_symbols == {x} and f.is_rational_function(x))
    )
    if rational.is_polynomial(x) or problem.integrand.free_symbols == {x}:
        return None
    summands = sp.Add.make_args(sp.apart(rational, x))
    reduction = _add_terms(search, problem, problem.integrand / rational, summands, algebra, depth)
    # Alone, a term such as 1/k may diverge.
    return None if reduction is None or False in map(algebra.decide, reduction.conditions) else reduction
