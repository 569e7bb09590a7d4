"""Numeric values of a sum or integral for which there is no proof: enclosures, and failing those, quadrature."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import sympy as sp
from flint import arb

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, list_entries, use_precision
from expfam_sym.symbolic.domains import Domain
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler
from expfam_sym.verification.check import Method
from expfam_sym.verification.comparison import Scope
from expfam_sym.verification.enclosure import DEFAULT_ACCURACY, enclose_integral
lazy from expfam_sym.verification.accuracy.estimate import estimate_total

TOTAL_RTOL = 1e-9  # a total that is known less well confirms nothing
FINE_ACCURACY = 150  # bits, at the first point: a constant that is wrong in its 40th digit shows there
MAX_ENCLOSED_POINTS = 24
MAX_INCONCLUSIVE_POINTS = 3
ESTIMATED_POINT_COUNT = 3
WORKING_MARGIN = 110  # bits beyond the accuracy: they resolve a point that is 1e-30 from an end


@dataclass(frozen=True)
class Total:
    """The value of the integral at `assignment`. `evaluator` gives other values there."""

    assignment: Assignment
    evaluator: BallEvaluator
    value: Ball
    method: Method

    @property
    def is_accurate(self) -> bool:
        return bool(self.value.rad() <= TOTAL_RTOL * abs(self.value))


def generate_totals(
    integrand: Expr,
    variables: Mapping[Expr, Domain],
    scope: Scope,
    statistic: Expr = sp.S.One,
    max_count: int = MAX_ENCLOSED_POINTS,
) -> Iterator[Total]:
    """Yield the total of `integrand` · `statistic` at points of `scope`. Only `statistic` may change sign."""
    needed = sp.Tuple(integrand, statistic).free_symbols.union(*(d.free_symbols for d in variables.values()))
    for symbol, value in reversed([*scope.domains.items(), *scope.definitions.items()]):
        needed |= value.free_symbols if symbol in needed else set()
    sampler = Sampler(scope.domains, scope.conditions)
    varied = [symbol for symbol in scope.domains if symbol in needed and symbol not in variables]
    (x, domain), *others = variables.items()
    enclosed_count = inconclusive_count = 0
    if not others and not domain.shape:
        for assignment in islice(sampler.generate_all(integrand, varied=varied, ordinary_count=2), max_count):
            accuracy = FINE_ACCURACY if not enclosed_count and max_count == MAX_ENCLOSED_POINTS else DEFAULT_ACCURACY
            with use_precision(accuracy + WORKING_MARGIN):
                evaluator = _make_evaluator(scope, assignment, variables)
                value = enclose_integral(integrand * statistic, x, domain, evaluator.cache, accuracy)
            total = Total(assignment, evaluator, value, Method.ENCLOSURE)
            yield from [total] if value.is_finite() else []
            enclosed_count += total.is_accurate or bool(value.rad() < TOTAL_RTOL / 1000)
            inconclusive_count += not total.is_accurate
            if inconclusive_count >= (MAX_INCONCLUSIVE_POINTS if enclosed_count else 2):
                break
    for assignment in () if enclosed_count else sampler.generate_ordinary(min(max_count, ESTIMATED_POINT_COUNT)):
        with use_precision(PRECISION):
            evaluator = _make_evaluator(scope, assignment, variables)
            values = {s: v for s, v in evaluator.cache.items() if s.is_symbol}
            estimate = estimate_total(integrand, statistic, variables, values)
        if estimate is not None and all(entry.is_finite() for entry in list_entries(estimate)):
            yield Total(assignment, evaluator, estimate, Method.SAMPLING)


def _make_evaluator(scope: Scope, assignment: Assignment, variables: Mapping[Expr, Domain]) -> BallEvaluator:
    return scope.make_evaluator({symbol: value for symbol, value in assignment.items() if symbol not in variables})


def format_mass(mass: Ball, excess: Ball) -> str:
    """Show enough digits to tell `mass` from 1. `excess` encloses their difference."""
    if abs(excess) < arb(10) ** -5:
        return f"1 {'+' if excess > 0 else '-'} {_format_magnitude(abs(excess), 3)}"
    return _format_magnitude(mass, 6)


def _format_magnitude(value: Ball, digits: int) -> str:
    is_float = arb(10) ** -300 < abs(value) < arb(10) ** 300 or value.contains(0)
    return f"{float(value):.{digits}g}" if is_float else str(value.mid().str(digits, radius=False))
