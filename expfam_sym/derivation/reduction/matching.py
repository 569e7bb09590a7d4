"""Match an integrand with the rows of the table, by linear algebra on the terms of its logarithm."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations

import sympy as sp

from expfam_sym.derivation.reduction.table import NATURALS, TABLE, UNIT
from expfam_sym.symbolic.arrays import Expr, make_scalar
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.domains import POSITIVE, REALS, Integers, Interval
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Element, Kind, UnprovedError
from expfam_sym.symbolic.exact.powers import exponentiate, take_square_root
from expfam_sym.symbolic.exact.signs import is_positive
from expfam_sym.symbolic.functions import besseli_order, log_abs_gamma

type Match = tuple[str, tuple[Expr, ...]]  # a row's name and its arguments

UNKNOWNS = tuple(make_scalar(f"_a{i}") for i in range(3))
TEMPLATE_VARIABLE = make_scalar("_y")
MAX_POLYLOGARITHM_SHIFT = 40


def solve_for_unknowns(difference: Element, x: Expr, count: int, algebra: ExactAlgebra) -> list[Element] | None:
    """Return values of the first `count` UNKNOWNS that make `difference`, which is affine in them, free of `x`."""
    generators = [algebra.convert(unknown).generators[0] for unknown in UNKNOWNS[:count]]
    zero, rows = algebra.field.make_number(0), []
    for atom, coefficient in difference.separate([x]):
        if x in atom.symbols:
            by_unknown = {monomial.generator: value for monomial, value in coefficient.collect(generators)}
            rows.append([*(by_unknown.get(generator, zero) for generator in generators), -by_unknown.get(None, zero)])
    return solve_linear_system(rows, count)


def solve_linear_system(rows: list[list[Element]], count: int) -> list[Element] | None:
    """Return the unique solution for `count` unknowns, or None. Each row ends in its right-hand side."""
    for column in range(count):
        pivot = next((i for i in range(column, len(rows)) if rows[i][column]), None)
        if pivot is None:
            return None
        row = rows.pop(pivot)
        row = [value / row[column] for value in row]
        rows = [[a - other[column] * b for a, b in zip(other, row, strict=True)] for other in rows]
        rows.insert(column, row)
    return None if any(row[-1] for row in rows[count:]) else [row[-1] for row in rows[:count]]


def fit_row(
    name: str, count: int, fixed: tuple[Expr, ...], logarithm: Element, g: Expr, x: Expr, algebra: ExactAlgebra
) -> Match | None:
    """Find the first `count` arguments for which the row's kernel at `g` is proportional to exp(logarithm)."""
    kernel = TABLE[name].instantiate(TEMPLATE_VARIABLE, *UNKNOWNS[:count], *fixed).kernel
    try:
        difference = logarithm - algebra.take_logarithm(_substitute_variable(kernel, g))
        values = solve_for_unknowns(difference, x, count, algebra)
    except UnprovedError:
        return None
    return None if values is None else (name, (*(value.expr for value in values), *fixed))


def _substitute_variable(expr: Expr, g: Expr) -> Expr:
    """Put `g` in place of the template's variable. SymPy's automatic rewriting would cost more than the match."""
    if expr == TEMPLATE_VARIABLE:
        return g
    if TEMPLATE_VARIABLE not in expr.free_symbols:
        return expr
    arguments = [_substitute_variable(argument, g) for argument in expr.args]
    return expr.func(*arguments, evaluate=False)


def generate_integral_matches(
    logarithm: Element, g: Expr, domain: Interval, x: Expr, algebra: ExactAlgebra, is_elementary: bool
) -> Iterator[Match]:
    """Yield the rows over `domain` whose kernel at `g` is proportional to exp(logarithm)."""
    for name, count, fixed, vanishing in _list_integral_rows(logarithm, g, domain, x, algebra, is_elementary):
        match = fit_row(name, count, fixed, logarithm, g, x, algebra)
        if match and all(match[1][position] != 0 for position in vanishing):
            yield match


def _list_integral_rows(
    logarithm: Element, g: Expr, domain: Interval, x: Expr, algebra: ExactAlgebra, is_elementary: bool
) -> list[tuple[str, int, tuple[Expr, ...], tuple[int, ...]]]:
    """Return each row's name, its count of linear arguments, its other ones, and those that must not be 0."""
    rows: list[tuple[str, int, tuple[Expr, ...], tuple[int, ...]]] = []
    if is_elementary:
        if domain == POSITIVE:
            rows += [("gamma", 2, (), (1,)), ("beta_prime", 2, (), ()), ("bessel_k", 3, (), (1, 2))]
        if domain == UNIT:
            rows += [("beta", 2, (), ()), ("exponential", 1, (), (0,))]
        if domain == REALS:
            rows.append(("gaussian", 2, (), (0,)))
        if domain.hi - domain.lo == 2 * sp.pi:
            rows.append(("bessel_i", 2, (domain.lo,), ()))
        return rows
    if domain == UNIT:
        rows.append(("kummer", 3, (), (2,)))
        rows += [("euler", 3, (z,), (2,)) for z in _list_reciprocal_roots(logarithm, g, x, algebra)]
    if domain != REALS:
        rows.append(("error_function", 2, (domain.lo, domain.hi), (0,)))
    if domain == POSITIVE:
        rows.append(("bose", 1, (), ()))
        for name, multiple in (("bessel_transform", g), ("weber", sp.sqrt(g))):
            rows += [(name, 2, fixed, ()) for fixed in _list_bessel_arguments(logarithm, multiple, x, algebra)]
    elif domain.hi == sp.oo and domain.lo != -sp.oo:
        rows.append(("upper_gamma", 2, (domain.lo,), (1,)))
        rows += [("schlafli", 2, (), (0,))] if domain.lo == 1 else []
    if domain == REALS and g == x:
        rows += [("hyperbolic", 1, fixed, ()) for fixed in _list_hyperbolic_arguments(logarithm, x, algebra)]
    if domain == REALS:
        calls = [generator for generator in logarithm.generators if generator.label is log_abs_gamma]
        rows += [("meixner", 1, (call.arguments[0].expr,), ()) for call in calls[:1]]
        rows += [("pearson", 2, (), (1,))] if any(g.label is sp.atan2 for g in logarithm.generators) else []
    return rows


def _list_logarithm_arguments(logarithm: Element, x: Expr) -> list[Element]:
    return [g.arguments[0] for g in logarithm.generators if g.kind is Kind.LOG and x in g.symbols]


def _list_reciprocal_roots(logarithm: Element, g: Expr, x: Expr, algebra: ExactAlgebra) -> list[Expr]:
    """Return each z for which some factor of the integrand is a multiple of 1 − z g."""
    roots, (scale, slope) = [], map(algebra.convert, UNKNOWNS[:2])
    for factor in _list_logarithm_arguments(logarithm, x):
        variable = algebra.convert(x)  # multiplying by it keeps the constant terms in the equations
        values = solve_for_unknowns((factor - scale + slope * algebra.convert(g)) * variable, x, 2, algebra)
        if values and values[0] and values[1] and values[0] - values[1]:
            roots.append((values[1] / values[0]).expr)
    return roots


def _list_bessel_arguments(logarithm: Element, g: Expr, x: Expr, algebra: ExactAlgebra) -> Iterator[tuple[Expr, Expr]]:
    """Yield (order, c) for a factor that is the Bessel function I at c g."""
    calls = [call for f in _list_logarithm_arguments(logarithm, x) for call in f.generators]
    # The recurrence writes one order through its neighbours, so the integrand's order is among the nearby ones.
    for call in [call for call in calls if call.label is besseli_order][:1]:
        _, order, argument = call.arguments
        if x not in (rate := argument / algebra.convert(g)).symbols | order.symbols:
            yield from (((order + shift).expr, rate.expr) for shift in (0, 1, -1, 2))


def _list_hyperbolic_arguments(logarithm: Element, x: Expr, algebra: ExactAlgebra) -> Iterator[tuple[Expr, ...]]:
    """Yield (order, a, d) for a term in √(d² + x²), which stands in a Bessel function or alone."""
    bessels = [g for f in _list_logarithm_arguments(logarithm, x) for g in f.generators if len(g.arguments) == 3]
    candidates = [(sign * call.arguments[1], call.arguments[2]) for call in bessels for sign in (1, -1)]
    half = algebra.field.make_number(Fraction(1, 2))
    candidates += [(half, -atom * coefficient) for atom, coefficient in logarithm.separate([x])]
    for order, argument in candidates:
        roots = [g for g in argument.generators if g.kind is Kind.ROOT and x in g.symbols and g.degree == 2]
        if len(roots) == 1 and x not in (offset := roots[0].arguments[0] - algebra.convert(x) ** 2).symbols:
            rate = argument / algebra.field.get_element(roots[0])
            if x not in rate.symbols:
                yield order.expr, rate.expr, take_square_root(offset).expr


def generate_sum_matches(integrand: Expr, y: Expr, domain: Integers, algebra: ExactAlgebra) -> Iterator[Match]:
    """Yield the rows over {0, ..., n} that may be proportional to `integrand`."""
    logarithm = algebra.take_logarithm(integrand)
    slope = next((c for atom, c in logarithm.separate([y]) if atom.generator and atom.generator.expr == y), None)
    z = sp.S.One if slope is None else exponentiate(slope).expr
    linear_factors = _list_linear_factors(logarithm, y, algebra)
    shifts = [intercept / rate for intercept, rate in linear_factors]
    series = _match_hypergeometric(logarithm, integrand, y, domain, algebra)
    if series and series[0] != "hypergeometric_series":
        yield series
    for shift in shifts if domain == NATURALS else ():
        if match := fit_row("zeta", 1, (shift.expr,), logarithm - (slope or 0) * algebra.convert(y), y, y, algebra):
            if slope is None:
                yield match
            elif shift.integer is not None and 0 < shift.integer <= MAX_POLYLOGARITHM_SHIFT:
                yield "polylogarithm", (z, *match[1])
    for intercept, rate in linear_factors if slope is not None and domain == NATURALS else ():
        yield "lambert", (z * rate.expr, (intercept / rate).expr)
    if series and series[0] == "hypergeometric_series":
        yield series
    if slope is not None and series is None and domain == NATURALS:
        yield from _generate_lagrange_matches(logarithm, slope, y, algebra)


def _list_linear_factors(logarithm: Element, y: Expr, algebra: ExactAlgebra) -> list[list[Element]]:
    """Return [a, b] for each base a + b y of a power in the term."""
    (variable,) = algebra.convert(y).generators
    polynomials = (factor.list_coefficients(variable) for factor in _list_logarithm_arguments(logarithm, y))
    return [p for p in polynomials if len(p) == 2 and not any(y in coefficient.symbols for coefficient in p)]


def _generate_lagrange_matches(logarithm: Element, slope: Element, y: Expr, algebra: ExactAlgebra) -> Iterator[Match]:
    """Read m and a from Γ(m y + a) in the numerator, and t from a factor of the base exp(`slope`)."""
    bases = [g.arguments[0] for g in slope.generators if g.kind is Kind.LOG and g.symbols]
    bases = [sign * base for base in bases for sign in (1, -1)]
    candidates = [*bases, *(1 - base for base in bases), *(u / v for u, v in permutations(bases, 2))]
    (variable,) = algebra.convert(y).generators
    for atom, coefficient in logarithm.separate([y]):
        if atom.generator and atom.generator.label is sp.loggamma and coefficient.rational == 1 and y in atom.symbols:
            a, m, *higher_terms = atom.generator.arguments[0].list_coefficients(variable)
            for t in candidates if not higher_terms else ():
                if is_positive(t) and is_positive(1 - m * t):
                    # The recurrence of Γ may have moved a by an integer.
                    yield from (("lagrange", (t.expr, (a + shift).expr, m.expr)) for shift in (0, -1, 1, -2, 2))


def _match_hypergeometric(
    logarithm: Element, term: Expr, y: Expr, domain: Integers, algebra: ExactAlgebra
) -> Match | None:
    """Read the parameters from the ratio of consecutive terms, z ∏(y + a) / ((y + 1) ∏(y + b))."""
    inner = algebra.extend({y: Integers(domain.lo, domain.hi - 1)})
    step = inner.take_logarithm(substitute(term, {y: y + 1})) - inner.take_logarithm(term)
    ratio = exponentiate(step) * (inner.convert(y) + 1)
    (variable,), upper, lower = inner.convert(y).generators, list[Element](), list[Element]()
    for factor, power in ratio.factors[1]:
        if y in factor.symbols:
            coefficients = factor.list_coefficients(variable)
            if len(coefficients) != 2 or y in coefficients[0].symbols | coefficients[1].symbols:
                return None
            shift = coefficients[0] / coefficients[1]
            (upper if power > 0 else lower).extend([shift] * abs(power))
            ratio /= (inner.convert(y) + shift) ** power
    z = ratio.expr
    if domain.hi != sp.oo:
        return _match_terminating(ratio, upper, lower, inner.convert(domain.hi))
    if not all(map(is_positive, upper + lower)):
        return None
    if not lower and not upper:
        return "exponential_series", (z,)
    if not lower and len(upper) == 1:
        return ("geometric_series", (z,)) if upper[0].rational == 1 else ("binomial_series", (z, upper[0].expr))
    return "hypergeometric_series", (z, sp.Tuple(*(a.expr for a in upper)), sp.Tuple(*(b.expr for b in lower)))


def _match_terminating(z: Element, upper: list[Element], lower: list[Element], n: Element) -> Match | None:
    if len(upper) == 1 and not lower:
        if not upper[0] + n:
            return "binomial_theorem", ((-z).expr, n.expr)
        return ("geometric_sum", (z.expr, n.expr)) if upper[0].rational == 1 else None
    if len(upper) == 2 and len(lower) == 1 and z.rational == 1:
        shapes = (a for minus_n, a in permutations(upper) if not minus_n + n)
        return next((("vandermonde", (a.expr, (1 - n - lower[0]).expr, n.expr)) for a in shapes), None)
    return None
