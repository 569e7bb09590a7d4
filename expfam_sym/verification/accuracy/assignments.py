"""Seeded values for the sizes, known constants and parameters of a spec, and tests of domain membership."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from random import Random

import sympy as sp
from mpmath import mp

from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import (
    POSITIVE,
    REALS,
    Domain,
    Finite,
    Integers,
    Interval,
    Mixed,
    Simplex,
    Sphere,
    Union,
)
from expfam_sym.symbolic.evaluate import Assignment, evaluate, list_entries
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.verification.accuracy.arrays import MpValue, convert_to_mpmath, convert_to_numpy
from expfam_sym.verification.accuracy.batch import get_free_symbols
from expfam_sym.verification.accuracy.singularities import find_switching_functions

type MutableAssignment = dict[Expr, MpValue]

MAX_ATTEMPT_COUNT = 600
ATTEMPTS_PER_RANGE = 100  # after this many attempts the range of the samples widens
MAX_SECANT_STEP_COUNT = 25
MAX_BREAKPOINT = 1e30  # a larger secant iterate has diverged
# In units of mpmath's epsilon: the residual at a root, and the distance within which a simpler value replaces it.
RESIDUAL_ULPS, SNAP_ULPS = 100, 1e4


class Boundary(Enum):
    """Whether the closed endpoints of an interval count as part of it."""

    INCLUDED = auto()
    EXCLUDED = auto()


def satisfies_conditions(conditions: tuple[Expr, ...] | None, assignment: Assignment) -> bool:
    return all(evaluate(condition, assignment) is True for condition in conditions or ())


def is_in_domain(
    domains: Mapping[Expr, Domain], assignment: Assignment, boundary: Boundary = Boundary.INCLUDED
) -> bool:
    """Return True if each entry is finite and in its range. Constraints between an array's entries are not tested."""

    def contains_value(domain: Domain, value: MpValue) -> bool:
        if isinstance(domain, Mixed):
            return contains_value(Finite(domain.mass_points), value) or contains_value(domain.continuous, value)
        if isinstance(domain, Union):
            return any(contains_value(interval, value) for interval in domain.pieces)
        if isinstance(domain, Finite):
            return any(float(value) == float(evaluate(element, assignment)) for element in domain.values)
        assert isinstance(domain, Interval | Integers)
        lower, upper = evaluate(domain.lo, assignment), evaluate(domain.hi, assignment)
        if isinstance(domain, Integers):
            return bool(mp.isint(value) and lower <= value <= upper)
        # A module compares with the float64 value of a bound such as 1/a or 0.1.
        bounds = (lower, domain.lo), (upper, domain.hi)
        lower, upper = (x if e.is_number and not e.is_Rational else mp.mpf(float(x)) for x, e in bounds)
        is_endpoint = (domain.lo_closed and value == lower) or (domain.hi_closed and value == upper)
        return bool(lower < value < upper or (is_endpoint and boundary is Boundary.INCLUDED))

    def get_entry_domain(domain: Domain) -> Domain:
        # Rounding can make an entry of a simplex or a sphere equal to 1.
        return POSITIVE if isinstance(domain, Simplex) else REALS if isinstance(domain, Sphere) else domain.entry

    return all(
        mp.isfinite(entry) and contains_value(get_entry_domain(domain), entry)
        for symbol, domain in domains.items()
        for entry in list_entries(assignment[symbol])
    )


def round_to_float(assignment: Assignment) -> MutableAssignment:
    return {symbol: convert_to_mpmath(convert_to_numpy(value)) for symbol, value in assignment.items()}


def list_size_assignments(spec: Spec) -> list[MutableAssignment]:
    """Return sizes of 2 and 3, in both orders if there are several, raised to the lower bounds of their domains.

    A known matrix is never wide, since the inverse mean map needs a design of full column rank.
    """
    assignments, shapes = [], (domain.shape for domain in spec.known.values())
    design_shapes = [shape for shape in shapes if len(shape) == 2 and set(shape).issubset(spec.sizes)]
    for pattern in [(2,), (3,)] if len(spec.sizes) < 2 else [(2,), (3, 2), (2, 3)]:
        assignment: MutableAssignment = {}
        for index, size in enumerate(spec.sizes):
            domain, value = spec.domains.get(size), pattern[min(index, len(pattern) - 1)]
            if isinstance(domain, Integers) and domain.lo.is_number and domain.hi.is_number:
                value = int(min(value + max(domain.lo - 2, 0), domain.hi))
            assignment[size] = mp.mpf(value)
        if all(assignment[rows] >= assignment[columns] for rows, columns in design_shapes):
            assignments.append(assignment)
    return (assignments or [assignment]) if spec.sizes else [{}]


def generate_assignments(
    spec: Spec, conditions: tuple[Expr, ...], fixed: Assignment, seed: int
) -> Iterator[MutableAssignment]:
    """Yield extensions of `fixed` that satisfy `conditions`. Every second one reverses the real scalars' signs."""
    rng, domains = Random(seed), spec.known | spec.parameters
    real_symbols = [symbol for symbol, domain in domains.items() if domain == REALS and symbol not in fixed]
    previous: MutableAssignment = {}
    for attempt in range(MAX_ATTEMPT_COUNT):
        reversed_values = {s: -mp.sign(previous[s]) * rng.uniform(0.3, 2) for s in real_symbols if previous}
        assignment = sample_assignment(domains, rng, {**fixed, **reversed_values}, 1 + attempt // ATTEMPTS_PER_RANGE)
        if is_in_domain(domains, assignment) and satisfies_conditions(conditions, assignment):
            yield assignment
            previous = {} if previous else assignment
        else:
            previous = {}


def move_from_bounds(spec: Spec, assignment: Assignment) -> MutableAssignment:
    """Move each scalar on a half-line away from its lower bound.

    A shape parameter near that bound gives a singularity or a heavy tail, which a multivariate rule cannot resolve.
    """
    moved = dict(assignment)
    for symbol, domain in (spec.known | spec.parameters).items():
        if isinstance(domain, Interval) and domain.hi == sp.oo and domain.lo != -sp.oo:
            moved[symbol] += 5 if domain.lo.free_symbols else 2
    return moved


def scale_assignment(spec: Spec, assignment: Assignment, factor: float) -> MutableAssignment:
    """Multiply the distance of each unbounded scalar from its finite bound, or else from 0, by `factor`."""
    scaled = dict(assignment)
    for symbol, domain in (spec.known | spec.parameters).items():
        if isinstance(domain, Interval) and (domain.lo == -sp.oo or domain.hi == sp.oo):
            bounds = [evaluate(bound, assignment) for bound in (domain.lo, domain.hi)]
            origin = next(filter(mp.isfinite, bounds), mp.zero)
            scaled[symbol] = origin + (assignment[symbol] - origin) * factor
    return scaled


def interpolate_parameters(spec: Spec, start: Assignment, end: Assignment, fraction: float) -> MutableAssignment:
    """Return `start` with the parameters moved by `fraction` of the distance to `end`, within their domains."""
    interpolated = dict(start)
    for parameter, domain in spec.parameters.items():
        interpolated[parameter] = start[parameter] + (end[parameter] - start[parameter]) * fraction
        if isinstance(domain, Sphere):
            interpolated[parameter] /= mp.norm(interpolated[parameter])
    return interpolated


def find_breakpoints(
    expr: Expr, domains: Mapping[Expr, Domain], assignment: Assignment
) -> Iterator[tuple[Expr, MpValue]]:
    """Yield each scalar of `domains` with a value at which `expr` changes formula, the other symbols being fixed."""
    for function in find_switching_functions(expr):
        symbols = get_free_symbols(function)
        for symbol in (s for s, domain in domains.items() if s in symbols and not domain.shape):
            if symbols <= assignment.keys() and mp.isfinite(root := _find_root(function, symbol, assignment)):
                yield symbol, root


def _find_root(function: Expr, symbol: Expr, assignment: Assignment) -> MpValue:
    """Return a root in `symbol`, or nan. The secant method starts at 0 and 1, then at the assigned value."""

    def evaluate_at(value: MpValue) -> MpValue:
        return evaluate(function, {**assignment, symbol: value})

    for a, b in ((mp.zero, mp.one), (assignment[symbol], assignment[symbol] * 1.01)):
        fa, fb = evaluate_at(a), evaluate_at(b)
        for _ in range(MAX_SECANT_STEP_COUNT):
            if fa == fb or not mp.isfinite(fa - fb) or abs(b) > MAX_BREAKPOINT:
                break
            a, fa, b = b, fb, (a * fb - b * fa) / (fb - fa)
            fb = evaluate_at(b)
            if abs(fb) < RESIDUAL_ULPS * mp.eps:
                # An integer, or the constant of `symbol ± constant`, is free of the iteration's rounding.
                constant = -evaluate_at(mp.zero) if function.is_Add else b
                tolerance = SNAP_ULPS * mp.eps * (1 + abs(b))
                return next((root for root in (mp.nint(b), constant, -constant) if abs(root - b) < tolerance), b)
    return mp.nan
