"""f ≥ 0: a proof from the sign of each factor, or else a search for a counterexample in ball arithmetic."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import sympy as sp

from expfam_sym.parsing.model import Spec
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.balls import BallEvaluator, evaluate_ball, find_unreal_operand, use_precision
from expfam_sym.symbolic.domains import Integers
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.asymptotics import Endpoint, Expander
from expfam_sym.symbolic.exact.field import Sign, UnprovedError
from expfam_sym.symbolic.exact.identities import generate_cases, generate_points
from expfam_sym.symbolic.exact.regularity import is_analytic
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler, convert_to_balls, format_assignment
from expfam_sym.verification.counterexamples import generate_between_roots

MAX_CASES = 300
MAX_POINTS = 2500


@dataclass(frozen=True)
class SignProof:
    """The density is the product of the `factors`, each with the set of signs that it was proved to keep."""

    factors: tuple[tuple[Expr, Sign], ...]


def get_proved_sign(expr: Expr, algebra: ExactAlgebra) -> Sign:
    """Return the signs of a real expression, by cases if need be; `Sign.ANY` if it is not proved to be real."""
    for generate in (lambda _, whole: [whole], generate_cases, generate_points):
        cases, sign = list(islice(generate(expr, algebra), MAX_CASES + 1)), Sign(0)
        try:
            for case in cases[:MAX_CASES]:
                sign |= case.get_sign(expr)
        except UnprovedError:
            continue
        if Sign.NONZERO not in sign and len(cases) <= MAX_CASES:
            return sign
    return Sign.ANY


def prove_nonnegative(expr: Expr, algebra: ExactAlgebra) -> SignProof | None:
    if Sign.NEGATIVE in (sign := get_proved_sign(expr, algebra)):
        return None
    factors = tuple((factor, get_proved_sign(factor, algebra)) for factor in sp.Mul.make_args(expr))
    return SignProof(factors if all(Sign.NONZERO not in s for _, s in factors) else ((expr, sign),))


def find_negative_value(spec: Spec) -> str | None:
    """Describe a point at which the density is certainly negative or not real, if one is found."""
    sampler, density = Sampler(spec.domains), spec.density
    starts = ({s: v for s, v in start.items() if s not in spec.variables} for start in sampler.generate_all(density))
    points = (assignment for start in starts for assignment in sampler.generate_all(density, start))
    assignments = chain(islice(points, MAX_POINTS), generate_between_roots(density, sampler))
    return next(filter(None, (describe_negative_value(spec, assignment) for assignment in assignments)), None)


def describe_negative_value(spec: Spec, assignment: Assignment) -> str | None:
    """Return the counterexample, if the density is certainly negative or not real at `assignment`."""
    with use_precision(PRECISION):
        evaluator = BallEvaluator(convert_to_balls(assignment))
        value = evaluator.evaluate(spec.density)
        operand = None if value.is_finite() else find_unreal_operand(spec.density, evaluator)
    if not value < 0 and operand is None:
        return None
    location = format_assignment(assignment, [*spec.variables, *spec.parameters, *spec.known, *spec.sizes])
    if operand is not None:
        return f"the density is not real at {location}: {to_text(operand)} has no real value"
    return f"the density is negative: it is {value.str(6, radius=False)} at {location}"


def find_infinite_term(spec: Spec, algebra: ExactAlgebra) -> str | None:
    """Describe a pole at a point of an integer support. Signs and identities hold only where a formula is defined."""
    for x, domain in spec.variables.items():
        if not isinstance(domain, Integers) or is_analytic(spec.density, {x}, algebra, allows_kinks=True):
            continue
        for assignment in generate_between_roots(spec.density, Sampler(spec.domains)):
            with use_precision(PRECISION), suppress(UnprovedError):
                if evaluate_ball(spec.density, convert_to_balls(assignment)).is_finite():
                    continue
                others = {s: value for s, value in assignment.items() if s != x and not isinstance(value, tuple)}
                expander = Expander(x, Endpoint(assignment[x], 1), algebra.extend(definitions=others))
                if expander.compute_limit(spec.density).is_infinite:
                    symbols = [*spec.variables, *spec.parameters, *spec.known]
                    return f"the density is infinite at {format_assignment(assignment, symbols)}"
    return None
