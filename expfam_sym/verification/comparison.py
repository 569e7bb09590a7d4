"""Equalities between formulas: proved in exact algebra, or else compared in ball arithmetic."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from math import inf

import sympy as sp
from flint import arb

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, find_unreal_operand, is_finite, list_entries, use_precision
from expfam_sym.symbolic.domains import Domain
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.identities import prove_equal
from expfam_sym.verification.assignments import (
    MAX_KRONECKER_SIZE,
    PRECISION,
    Assignment,
    Sampler,
    convert_to_balls,
    format_assignment,
)
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.enclosure import IntegratingEvaluator

# Two balls agree if they overlap and are this narrow, relative to 1 + their size.
AGREEMENT_RTOL = 1e-20
HIGH_PRECISION = 1024  # bits, for a point at which the terms cancel


class Effort(Enum):
    """What is tried for an equality, in order."""

    PROOF_THEN_ALL_POINTS = auto()
    PROOF_THEN_ONE_POINT = auto()
    ONE_POINT_THEN_PROOF = auto()


class Scope:
    """The values over which a result must hold.

    `algebras` are tried in order for a proof. Points are drawn from `domains` under `conditions`, and extended by
    the `definitions` in order.
    """

    def __init__(
        self,
        algebras: Iterable[ExactAlgebra],
        domains: Mapping[Expr, Domain],
        conditions: Iterable[Expr] = (),
        definitions: Mapping[Expr, Expr] = frozendict(),
    ) -> None:
        self.algebras, self.domains, self.conditions = tuple(algebras), domains, tuple(conditions)
        self.definitions = definitions

    def extend(
        self, domains: Mapping[Expr, Domain] = frozendict(), definitions: Mapping[Expr, Expr] = frozendict()
    ) -> Scope:
        algebras = (algebra.extend(domains, definitions=definitions) for algebra in self.algebras)
        return Scope(algebras, {**self.domains, **domains}, self.conditions, {**self.definitions, **definitions})

    def make_sampler(self) -> Sampler:
        has_kronecker = any(
            isinstance(value, sp.MatrixExpr) and value.rows.is_Mul for value in self.definitions.values()
        )
        return Sampler(self.domains, self.conditions, max_size=MAX_KRONECKER_SIZE if has_kronecker else inf)

    def make_evaluator(self, assignment: Assignment) -> BallEvaluator:
        evaluator = IntegratingEvaluator(convert_to_balls(assignment))
        for symbol, definition in self.definitions.items():
            evaluator.cache[symbol] = evaluator.evaluate(definition)
        return evaluator

    @cached_property
    def first_point(self) -> tuple[Assignment, BallEvaluator] | None:
        """One ordinary assignment with its evaluator, which holds values at the default precision."""
        with use_precision(PRECISION):
            assignment = self.make_sampler().draw()
            return None if assignment is None else (assignment, self.make_evaluator(assignment))


@dataclass(frozen=True)
class Equality:
    """Part of the check `name`: the result `description` is `claimed`, and should be `expected`."""

    name: str
    description: str
    claimed: Expr
    expected: Expr
    scope: Scope


def compare_values(claimed: Ball, expected: Ball, rtol: float = AGREEMENT_RTOL) -> bool | None:
    """Return False if two enclosures are disjoint, True if they agree to `rtol`, and otherwise None."""
    left, right = list_entries(claimed), list_entries(expected)
    if not (is_finite(claimed) and is_finite(expected)):
        return True if all(a == b for a, b in zip(left, right, strict=False)) else None
    if len(left) != len(right) or not all(map(arb.overlaps, left, right)):
        return False
    return all((a - b).rad() <= rtol * (1 + abs(b)) for a, b in zip(left, right, strict=True)) or None


def format_ball(value: Ball, digits: int = 12) -> str:
    return ", ".join(entry.mid().str(digits, radius=False) for entry in list_entries(value)[:6])


def _compare_at(
    equality: Equality, assignment: Assignment, evaluator: BallEvaluator | None = None
) -> bool | str | None:
    """Return True if the sides agree, None if the balls do not tell, and otherwise the counterexample."""
    for bits in (PRECISION, HIGH_PRECISION):
        with use_precision(bits):
            evaluator = evaluator if evaluator and bits == PRECISION else equality.scope.make_evaluator(assignment)
            claimed, expected = evaluator.evaluate(equality.claimed), evaluator.evaluate(equality.expected)
            is_unreal = (
                is_finite(expected) and not is_finite(claimed) and find_unreal_operand(equality.claimed, evaluator)
            )
            if (result := compare_values(claimed, expected)) is False or is_unreal:
                symbols = sp.Tuple(
                    equality.claimed, equality.expected, *equality.scope.definitions.values()
                ).free_symbols
                location = format_assignment(assignment, (s for s in assignment if s in symbols))
                values = f"{format_ball(claimed)} and should be {format_ball(expected)}"
                return f"{equality.description} is {values} at {location}"
        if result or not (is_finite(claimed) and is_finite(expected)):
            break
    return result


def check_equality(equality: Equality, effort: Effort = Effort.PROOF_THEN_ALL_POINTS) -> Check:
    """Prove or compare. A proof is also compared at one point, in case of a fault in the algebra."""
    scope, name = equality.scope, equality.name
    first = _compare_at(equality, *scope.first_point) if scope.first_point else None
    if isinstance(first, str):
        return Check(name, Status.FAILED, Method.ENCLOSURE, first)
    algebras = () if first and effort is Effort.ONE_POINT_THEN_PROOF else scope.algebras
    if any(prove_equal(equality.claimed, equality.expected, algebra) for algebra in algebras):
        return Check(name, Status.PROVED, Method.IDENTITY, "exact identity")
    agreement_count, is_exhaustive = int(first is True), effort is Effort.PROOF_THEN_ALL_POINTS
    both = sp.Tuple(equality.claimed, equality.expected)
    for assignment in scope.make_sampler().generate_all(both) if is_exhaustive or not first else ():
        if isinstance(result := _compare_at(equality, assignment), str):
            return Check(name, Status.FAILED, Method.ENCLOSURE, result)
        agreement_count += result is True
    if not agreement_count:
        return Check(name, Status.FAILED, Method.ENCLOSURE, f"{equality.description} has no value at any point tried")
    detail = (
        "enclosures agree at points up to the ends of the domains" if is_exhaustive else "enclosures agree at a point"
    )
    return Check(name, Status.NUMERIC, Method.ENCLOSURE, detail)


def merge_checks(checks: Iterable[Check]) -> Iterator[Check]:
    """Yield one check for each name: its failure, or else its weakest part."""
    groups: dict[str, list[Check]] = {}
    for check in checks:
        groups.setdefault(check.name, []).append(check)
    for group in groups.values():
        yield max(group, key=lambda check: (list(Status).index(check.status), list(Method).index(check.method)))
