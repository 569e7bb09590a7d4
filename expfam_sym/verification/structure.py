"""The shape of a family: the ranks of T and of θ, the image of the parameters and the mean space."""

from collections.abc import Iterator
from itertools import chain, islice
from random import Random

import sympy as sp
from flint import arb, arb_mat

from expfam_sym.derivation.family import Family
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr, Symmetric
from expfam_sym.symbolic.ball_functions import Ball
from expfam_sym.symbolic.balls import BallEvaluator, is_finite, list_entries, use_precision
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import Domain, Scalars, Simplex, Sphere, list_points
from expfam_sym.verification.assignments import PRECISION, Assignment, Sampler, convert_to_balls
from expfam_sym.verification.check import Check, Method, Status
from expfam_sym.verification.comparison import compare_values, format_ball
from expfam_sym.verification.scopes import FamilyScopes

MAX_ORDER = 300  # entries of T, past which no rank is computed
RANK_PRECISION = 1024  # bits: the determinant of powers up to x³⁰ keeps its digits
DIFFERENCE_STEP_BITS = 256  # leaves three quarters of that precision
EXTRA_ROW_COUNT = 60
MAX_POINT_COUNT = 4
MAX_MOVED_BLOCKS = 4


def list_free_entries(family: Family, blocks: list[Ball]) -> list[Ball]:
    """Return the entries of values shaped like θ, a symmetric matrix by its upper triangle."""
    entries: list[Ball] = []
    for theta, block in zip(family.thetas, blocks, strict=True):
        rows = (
            [row[i:] for i, row in enumerate(block.tolist())] if isinstance(theta, Symmetric) else [list_entries(block)]
        )
        entries += chain(*rows)
    return entries


def _has_full_rank(rows: list[list[Ball]]) -> bool:
    """Return True if the columns are certainly independent."""
    if not rows or len(rows) < len(rows[0]):
        return False
    matrix = arb_mat(rows)
    return bool((matrix.transpose() * matrix).det() > 0)


def _generate_observations(family: Family, fixed: Assignment, count: int) -> Iterator[Assignment]:
    sampler, (x, domain) = Sampler(family.spec.domains), next(iter(family.spec.variables.items()))
    if len(family.spec.variables) == 1 and isinstance(domain, Scalars) and (values := list_points(domain)):
        yield from (fixed | {x: value} for value in values[:count])
    ordinary = sampler.generate_all(sp.Tuple(*family.statistics), fixed, len(family.blocks) + 2)
    yield from chain(islice(ordinary, len(family.blocks) + 2), sampler.generate_ordinary(count, fixed), ordinary)


def _are_statistics_independent(family: Family, fixed: Assignment, order: int) -> bool:
    rows = []
    for assignment in _generate_observations(family, fixed, 3 * order + EXTRA_ROW_COUNT):
        evaluator = BallEvaluator(convert_to_balls(assignment))
        blocks = list(map(evaluator.evaluate, family.statistics))
        if all(map(is_finite, blocks)) and not evaluator.evaluate(family.log_carrier) <= arb.neg_inf():
            rows.append([arb(1), *list_free_entries(family, blocks)])
            if len(rows) % (order + 1) == 0 and _has_full_rank(rows):
                return True
    return _has_full_rank(rows)


def _draw_tangent(value: Ball, symbol: Expr, domain: Domain, rng: Random) -> Ball:
    """Return a random direction in which a parameter can move inside its domain."""
    if not domain.shape:
        return arb(rng.uniform(-1, 1))
    direction = arb_mat([[rng.uniform(-1, 1) for _ in row] for row in value.tolist()])
    if isinstance(domain, Simplex):
        return direction - value * sum(direction.entries())
    if isinstance(domain, Sphere):
        return direction - value * (value.transpose() * direction)[0, 0]
    return direction + direction.transpose() if isinstance(symbol, Symmetric) else direction


def _estimate_slopes(family: Family, values: dict[Expr, Ball], tangents: dict[Expr, Ball]) -> list[Ball]:
    """Return θ's difference quotients along `tangents`, with a radius far above their truncation error."""
    step = arb(2) ** -DIFFERENCE_STEP_BITS
    moved = values | {parameter: values[parameter] + tangent * step for parameter, tangent in tangents.items()}
    before, after = (map(BallEvaluator(point).evaluate, family.natural) for point in (values, moved))
    return [(b - a) / step * arb(1, step.sqrt()) for a, b in zip(before, after, strict=True)]


def _is_theta_free(family: Family, values: dict[Expr, Ball], order: int) -> bool:
    """Return True if the parameters certainly move θ in every direction."""
    parameters, rng, rows = family.spec.parameters, Random(0), []
    slopes = [compute_differential(block, {p: family.direction[p] for p in parameters}) for block in family.natural]
    for _ in range(order):
        tangents = {family.direction[p]: _draw_tangent(values[p], p, domain, rng) for p, domain in parameters.items()}
        blocks = list(map(BallEvaluator(values | tangents).evaluate, slopes))
        if not all(map(is_finite, blocks)):  # a derivative with no closed form, as in the order of a Bessel function
            blocks = _estimate_slopes(family, values, {p: tangents[family.direction[p]] for p in parameters})
        rows.append(list_free_entries(family, blocks))
    return _has_full_rank(rows)


def check_ranks(family: Family) -> Iterator[Check]:
    """A rank can only fall at special values, so one point at which it is full decides."""
    spec, is_minimal, is_full, order = family.spec, False, False, 0
    for assignment in Sampler(spec.domains, family.conditions).generate_ordinary(MAX_POINT_COUNT):
        with use_precision(RANK_PRECISION):
            values = convert_to_balls(assignment)
            order = len(list_free_entries(family, list(map(BallEvaluator(values).evaluate, family.natural))))
            if order > MAX_ORDER:
                return
            fixed = {symbol: value for symbol, value in assignment.items() if symbol not in spec.variables}
            is_minimal = is_minimal or _are_statistics_independent(family, fixed, order)
            is_full = is_full or _is_theta_free(family, values, order)
        if is_minimal and (is_full or family.curved):
            break
    for name, is_right, success, failure in (
        ("minimal statistics", is_minimal, "1 and T have full rank", f"the {order} entries of T and 1 are dependent"),
        (
            "verdict",
            is_full != family.curved,
            "the rank of θ's Jacobian",
            f"θ's Jacobian is not that of a {family.verdict} family",
        ),
    ):
        yield Check(
            name, Status.NUMERIC if is_right else Status.FAILED, Method.ENCLOSURE, success if is_right else failure
        )


def check_spaces(family: Family, scopes: FamilyScopes) -> Iterator[Check]:
    """Test the image of the parameters and the mean space at a member, and on both sides of their boundaries."""
    if (point := scopes.classical.first_point) is None:
        return
    values = {symbol: value for symbol, value in point[1].cache.items() if symbol.is_symbol}
    parameters = family.spec.parameters
    with use_precision(PRECISION):
        if family.image is not None and family.inverse is not None:
            memberships = [d.contains(p) for p, d in parameters.items() if isinstance(d, Scalars)]
            is_testable = family.scalar and family.natural_space is not None and len(memberships) == len(parameters)
            is_testable = is_testable and not any(domain.discrete for domain in parameters.values())
            maps = (family.inverse, memberships, family.to_classical) if is_testable else None
            yield _check_space("image", family.image, family.natural_space or (), values, maps)
        if family.mean_space is not None and family.mean is not None:
            is_testable = family.scalar and family.mean_inverse is not None and family.natural_space is not None
            inverse = dict(zip(family.thetas, family.mean_inverse or (), strict=False))
            forward = dict(zip(family.mus, family.mean, strict=True))
            maps = (inverse, list(family.natural_space or ()), forward) if is_testable else None
            yield _check_space("mean space", family.mean_space, (), values, maps)


def _check_space(
    name: str,
    conditions: tuple[Expr, ...],
    ambient: tuple[Expr, ...],
    values: dict[Expr, Ball],
    maps: tuple[dict[Expr, Expr], list[Expr], dict[Expr, Expr]] | None,
) -> Check:
    """`maps` holds the inverse map, the conditions on its values, and the forward map whose image is the space."""
    evaluator = BallEvaluator(values)
    for condition in conditions:
        is_on_boundary = condition.is_Relational and evaluator.evaluate(condition.lhs - condition.rhs).contains(0)
        if evaluator.evaluate(condition) is False and not is_on_boundary:
            return Check(name, Status.FAILED, Method.SAMPLING, f"{to_text(condition)} does not hold for a member")
    inverse, requirements, forward = maps or ({}, [], {})
    for symbol in islice(forward, MAX_MOVED_BLOCKS):
        start = values[symbol]
        for moved in (start / 3, 3 * start, -start, start - 2.3, start + 2.3):
            moved_evaluator = BallEvaluator(values | {symbol: moved})
            claims = [moved_evaluator.evaluate(condition) for condition in conditions]
            back = BallEvaluator(values | {s: moved_evaluator.evaluate(e) for s, e in inverse.items()})
            results = [
                *map(back.evaluate, requirements),
                *(compare_values(back.evaluate(e), moved_evaluator.evaluate(s)) for s, e in forward.items()),
            ]
            is_undefined = not all(is_finite(back.evaluate(s)) for s in inverse)
            is_reached = False if False in results or is_undefined else None if None in results else True
            if (
                all(map(moved_evaluator.evaluate, ambient))
                and None not in (*claims, is_reached)
                and all(claims) != is_reached
            ):
                detail = f"{symbol.name} = {format_ball(moved, 6)} is {'' if is_reached else 'not '}reached"
                return Check(name, Status.FAILED, Method.SAMPLING, detail)
    return Check(
        name, Status.NUMERIC, Method.SAMPLING, "points on both sides of its boundary" if maps else "one member"
    )
