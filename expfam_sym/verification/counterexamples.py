"""Searches for a point at which an expression is negative, in regions too small for sampling to hit."""

from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from itertools import chain, pairwise
from typing import Any

import sympy as sp
from flint import arb, fmpq, fmpq_poly

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, use_precision
from expfam_sym.symbolic.domains import Domain, Integers, Interval, Union
from expfam_sym.symbolic.exact.identities import list_switches
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler, satisfies_conditions
from expfam_sym.verification.convergence import reverse_condition

MAX_BOXES = 1500
MAX_DEGREE = 40  # of a polynomial whose roots are isolated
LOG_RANGE = 69  # the boxes cover distances from 1e-30 to 1e30
START_COUNT = 2  # ordinary assignments, in each of which one symbol at a time is varied


def find_violation(condition: Expr, sampler: Sampler) -> Assignment | None:
    """Return an assignment at which `condition` fails strictly, if one is found."""
    opposite = [reverse_condition(condition)]
    for assignment in chain(sampler.generate_all(condition), generate_between_roots(condition, sampler)):
        if satisfies_conditions(opposite, assignment):
            return assignment
    return search_boxes(condition.gts - condition.lts, sampler)[1] if condition.is_Relational else None


def generate_between_roots(expr: Expr, sampler: Sampler) -> Iterator[Assignment]:
    """Yield assignments with one scalar between consecutive roots of the polynomials in `expr`.

    An integer symbol takes the values at and next to each root.
    """
    symbols = [s for s, d in sampler.domains.items() if isinstance(d, Interval | Union | Integers) and expr.has(s)]
    polynomials = {*expr.atoms(sp.Add), *list_switches(expr)}
    for start in sampler.generate_ordinary(START_COUNT):
        for symbol in symbols:
            # The symbols whose domains depend on this one are drawn again.
            others = {
                s: value
                for s, value in start.items()
                if s != symbol and not (s in sampler.domains and symbol in sampler.domains[s].free_symbols)
            }
            scalars = {s: value for s, value in others.items() if not isinstance(value, tuple)}
            domain = sampler.domains[symbol].xreplace(scalars).entry
            roots = {sp.S.Zero}.union(*(_isolate_roots(p.xreplace(scalars), symbol) for p in polynomials))
            if domain.discrete:
                values = sorted({sp.floor(root) + offset for root in roots for offset in (0, 1)})
            else:
                cuts = sorted(roots | {bound for bound in (domain.lo, domain.hi) if bound.is_comparable})
                values = [_choose_between(a, b) for a, b in pairwise(cuts) if a.is_finite and b.is_finite]
                values += [2 * min(roots) - 1, 2 * max(roots) + 1]
            for value in (value for value in values if domain.contains(value) is not sp.false):
                if (assignment := sampler.draw(others | {symbol: value})) is not None:
                    yield assignment


def _choose_between(lower: Expr, upper: Expr) -> Expr:
    """Return a short decimal near the midpoint, so that a counterexample is readable."""
    scale = sp.S.One
    while (upper - lower) * scale < 4:
        scale *= 10
    return sp.floor((lower + upper) * scale / 2 + sp.S.Half) / scale


def _isolate_roots(expr: Expr, symbol: Expr) -> set[Expr]:
    """Return rational approximations to the real roots, if `expr` is a polynomial with rational coefficients."""
    if expr.free_symbols != {symbol} or not expr.is_polynomial(symbol):
        return set()
    if any(power.exp > MAX_DEGREE for power in expr.atoms(sp.Pow)):
        return set()
    coefficients = sp.Poly(expr, symbol).all_coeffs()[::-1]
    if not all(c.is_Rational for c in coefficients):
        return set()
    with use_precision(PRECISION):
        roots: Any = fmpq_poly([fmpq(c.p, c.q) for c in coefficients]).complex_roots()
        return {_convert_midpoint(root.real) for root, _ in roots if root.imag.is_zero()}


def _convert_midpoint(value: Ball) -> Expr:
    fraction = value.mid().fmpq()
    return sp.Rational(int(fraction.p), int(fraction.q))


def _map_onto_domain(u: Expr, domain: Domain) -> Expr:
    lower, upper = domain.entry.lo, domain.entry.hi
    if domain.discrete:
        return sp.floor(_map_onto_domain(u, Interval(lower, upper + 1)), evaluate=False)
    if lower.is_infinite and upper.is_infinite:
        return sp.sinh(u)
    if lower.is_infinite or upper.is_infinite:
        return upper - sp.exp(u) if lower.is_infinite else lower + sp.exp(u)
    return lower + (upper - lower) / (1 + sp.exp(-u))


def _list_needed_symbols(expr: Expr, sampler: Sampler) -> list[Expr]:
    """Return the symbols of `expr` and of their domains, each after those on which its domain depends."""
    needed = set(expr.free_symbols)
    for symbol in reversed(sampler.order):
        needed |= sampler.domains[symbol].free_symbols if symbol in needed & sampler.domains.keys() else set()
    return [symbol for symbol in sampler.order if symbol in needed]


def search_boxes(expr: Expr, sampler: Sampler) -> tuple[bool, Assignment | None]:
    """Branch and bound over the scalars of `expr`.

    Return whether every box was enclosed as nonnegative, and an assignment with a negative value if one was found.
    """
    domains: Mapping[Expr, Domain] = sampler.domains
    symbols = _list_needed_symbols(expr, sampler)
    if not symbols or not all(isinstance(domains.get(symbol), Interval | Integers) for symbol in symbols):
        return False, None
    coordinates, maps = [sp.Dummy(real=True) for _ in symbols], dict[Expr, Expr]()
    for symbol, u in zip(symbols, coordinates, strict=True):
        maps[symbol] = _map_onto_domain(u, domains[symbol].xreplace(maps))

    def evaluate_box(box: tuple[Ball, ...]) -> tuple[Ball, dict[Expr, Ball]]:
        outer = BallEvaluator(dict(zip(coordinates, box, strict=True)))
        values = {symbol: outer.evaluate(value) for symbol, value in maps.items()}
        return BallEvaluator(values).evaluate(expr), values

    with use_precision(PRECISION):
        queue = [(0.0, 0, (arb(0, LOG_RANGE),) * len(symbols))]
        for count in range(1, MAX_BOXES):
            if not queue:
                return True, None
            for position, box in enumerate(_bisect_box(heappop(queue)[2])):
                value, values = evaluate_box(tuple(side.mid() for side in box))
                if value < 0:
                    return False, sampler.draw({s: _convert_midpoint(v) for s, v in values.items()})
                if not evaluate_box(box)[0] >= 0:
                    # Low values come first, and of those the large boxes.
                    priority = float(abs(value).log1p() / max(float(side.rad()) for side in box))
                    heappush(queue, (priority, 2 * count + position, box))
    return False, None


def _bisect_box(box: tuple[Ball, ...]) -> Iterator[tuple[Ball, ...]]:
    axis = max(range(len(box)), key=lambda i: float(box[i].rad()))
    for end in (box[axis].lower(), box[axis].upper()):
        yield (*box[:axis], box[axis].mid().union(end), *box[axis + 1 :])
