"""Changes of variable that are worth trying, read from the subexpressions of an integrand."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import sympy as sp

from expfam_sym.derivation.reduction.table import UNIT
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import POSITIVE, REALS, Interval
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.asymptotics import Endpoint, Expander
from expfam_sym.symbolic.exact.field import Element, Kind, Sign, UnprovedError
from expfam_sym.symbolic.exact.identities import list_switches, solve_linear
from expfam_sym.symbolic.exact.regularity import is_analytic
from expfam_sym.symbolic.invert import INVERSE_BRANCHES
from expfam_sym.symbolic.rational import count_nodes

MAX_CANDIDATES = 16
MAX_COMBINED_BASES = 3


@dataclass(frozen=True)
class Change:
    """The new variable is `definition`, and ranges over `domain`. `jacobian` is |d definition/dx|."""

    definition: Expr
    domain: Interval
    jacobian: Expr


def generate_changes(integrand: Expr, x: Expr, domain: Interval, algebra: ExactAlgebra) -> Iterator[Change]:
    """Yield monotone functions of `x`, each moved and scaled onto the line, the half-line or the unit interval."""
    seen = set()
    for g in _generate_candidates(integrand, x, algebra):
        try:
            for change in _normalize_substitution(g, x, domain, algebra):
                if (key := algebra.convert(change.definition).key) not in seen:
                    seen.add(key)
                    yield change
        except UnprovedError:
            continue


def _generate_candidates(integrand: Expr, x: Expr, algebra: ExactAlgebra) -> Iterator[Expr]:
    yield x
    candidates: list[Element] = []
    try:
        pairs = algebra.take_logarithm(integrand).separate([x])
    except UnprovedError:
        pairs = []
    for atom, _ in pairs:
        candidates.append(atom)
        for factor in (g.arguments[0] for g in atom.generators if g.kind is Kind.LOG):
            terms = factor.separate([x])
            constant = next((c for term, c in terms if x not in term.symbols), None)
            # With y = g/c, the factor c + g is a multiple of 1 + y.
            candidates += [factor] if constant is None else [factor / constant - 1, factor]
    candidates += _list_factor_combinations(pairs, x)
    nodes = {node for node in sp.preorder_traversal(integrand) if isinstance(node, sp.Expr) and node != integrand}
    exprs = {candidate.expr for candidate in candidates}
    exprs |= {node for node in nodes if node.is_Add or isinstance(node, sp.Function) or node.is_Pow}
    exprs |= {node.args[0] for node in nodes if node.is_Pow or isinstance(node, sp.log)}
    exprs |= {sp.cos(x) for node in nodes if node == sp.sin(x)} | {sp.sin(x) for node in nodes if node == sp.cos(x)}
    angles = (node.args[0] for node in nodes if isinstance(node, sp.sin | sp.cos))
    exprs |= {slope * x for angle in angles if (slope := angle.diff(x)).is_number and slope != -1}  # in radians
    exprs |= {sp.exp(2 * node.args[0]) for node in nodes if isinstance(node, sp.cosh | sp.sech | sp.sinh)}
    usable = (e for e in exprs if x in e.free_symbols and e != x and not e.has(sp.gamma, sp.Piecewise, sp.Sum))
    yield from sorted(usable, key=lambda e: (count_nodes(e), sp.default_sort_key(e)))[:MAX_CANDIDATES]


def _list_factor_combinations(pairs: list[tuple[Element, Element]], x: Expr) -> list[Element]:
    """Return the product and the quotient of the two bases in a logarithm, such as x (2 − x) and x/(1 − x)."""
    logarithms = (atom.generator for atom, _ in pairs if atom.generator and atom.generator.kind is Kind.LOG)
    bases = [logarithm.arguments[0] for logarithm in logarithms if x in logarithm.symbols]
    if len(bases) > MAX_COMBINED_BASES:
        return []
    return [combination for u, v in combinations(bases, 2) for combination in (u * v, u / v)]


def compute_range(g: Expr, x: Expr, domain: Interval, algebra: ExactAlgebra) -> tuple[Expr, Expr]:
    """Return the limits of `g` at the lower and the upper bound of `x`."""
    if g == x:
        return domain.lo, domain.hi
    first, second = (
        Expander(x, Endpoint(bound, side), algebra).compute_limit(g)
        for bound, side in ((domain.lo, 1), (domain.hi, -1))
    )
    return first, second


def _normalize_substitution(g: Expr, x: Expr, domain: Interval, algebra: ExactAlgebra) -> Iterator[Change]:
    slope = compute_differential(g, {x: sp.S.One})
    if Sign.NONZERO in (sign := algebra.get_sign(slope)) or sign is Sign.ZERO or not is_analytic(g, {x}, algebra):
        return
    lower, upper = compute_range(g, x, domain, algebra)
    if Sign.NEGATIVE in sign:
        lower, upper, slope = upper, lower, -slope
    if upper.is_finite is not False and (lower.is_infinite or upper == 0):
        g, lower, upper = -g, -upper, -lower
    if lower.is_infinite:
        yield Change(g, REALS, slope)
    elif upper.is_infinite:
        yield Change(g - lower, POSITIVE, slope)
        if lower != 0 and algebra.get_sign(lower) is Sign.POSITIVE:
            yield Change(g / lower - 1, POSITIVE, slope / lower)
    else:
        yield Change((g - lower) / (upper - lower), UNIT, slope / (upper - lower))
    if not lower.is_infinite and (lower != 0 or not (upper.is_infinite or upper == 1)):
        yield Change(g, Interval(lower, upper), slope)


def invert_substitution(g: Expr, x: Expr, y: Expr, algebra: ExactAlgebra) -> Expr | None:
    """Return `x` in terms of y = g, by undoing one operation at a time. The checker confirms the branch."""
    while g != x:
        operands = [argument for argument in g.args if x in argument.free_symbols]
        if len(operands) != 1:
            return solve_linear(algebra.convert(g - y).split_fraction()[0].expr, x, algebra)
        (operand,) = operands
        others = [argument for argument in g.args if argument is not operand]
        if g.is_Add or g.is_Mul:
            y = y - sp.Add(*others) if g.is_Add else y / sp.Mul(*others)
        elif g.is_Pow and operand is g.base:
            y = y ** (1 / g.exp) * (-1 if algebra.get_sign(operand) is Sign.NEGATIVE else 1)
        elif g.is_Pow or isinstance(g, sp.exp):
            y = sp.log(y) / sp.log(g.base)
        elif isinstance(g, sp.log) or g.func.__name__ == "log_abs":
            y = sp.exp(y) * (-1 if algebra.get_sign(operand) is Sign.NEGATIVE else 1)
        elif len(branches := INVERSE_BRANCHES.get(g.func, lambda _: [])(y)) == 1:
            (y,) = branches
        else:
            return None
        g = operand
    return y


def list_breakpoints(integrand: Expr, x: Expr, algebra: ExactAlgebra) -> list[Expr]:
    """Return the values of `x` at which the integrand changes its formula."""
    return _list_roots(list_switches(integrand), x, algebra)


def list_centers(integrand: Expr, x: Expr, algebra: ExactAlgebra) -> list[Expr]:
    """Return the values of `x` about which the integrand may be even."""
    squares = [power.base for power in integrand.atoms(sp.Pow) if power.exp.is_even or not power.exp.is_number]
    return _list_roots([*sorted(squares, key=sp.default_sort_key), x], x, algebra)


def _list_roots(equations: list[Expr], x: Expr, algebra: ExactAlgebra) -> list[Expr]:
    roots = []
    for equation in equations:
        try:
            factors = algebra.convert(equation).factors[1] if x in equation.free_symbols else []
        except UnprovedError:
            continue
        for factor, _ in factors:
            is_logarithm = factor.generator is not None and factor.generator.kind is Kind.LOG
            root = solve_linear(factor.generators[0].arguments[0].expr - 1 if is_logarithm else factor.expr, x, algebra)
            roots += [] if root is None else [root]
    return list(dict.fromkeys(roots))
