"""The image of the user's parameters in θ, and the space of μ."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, islice
from random import Random
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.canonical_form import CanonicalForm
from expfam_sym.derivation.convergence import find_limit, get_margin, make_positive_condition
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, Stacked, depends_on, get_shape, make_scalar
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints
from expfam_sym.symbolic.domains import (
    POSITIVE,
    Domain,
    Integers,
    Interval,
    Mixed,
    Simplex,
    Spd,
    Sphere,
    Union,
    list_points,
)
from expfam_sym.symbolic.evaluate import are_close, evaluate, list_entries
from expfam_sym.symbolic.functions import all_positive, positive_definite
from expfam_sym.symbolic.invert import isolate_unknown
from expfam_sym.symbolic.normal_form import factor_with_signs, to_normal_form
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import Solution

_OUTSIDE_SAMPLE_COUNT = 6
# Of the functions that the solver inverts, the interior of each range that no logarithm or root in the inverse shows.
_RANGES = frozendict(
    {sp.Abs: POSITIVE, sp.cosh: Interval(sp.S.One, sp.oo), sp.acos: Interval(sp.S.Zero, sp.pi)}
    | dict.fromkeys((sp.asin, sp.atan), Interval(-sp.pi / 2, sp.pi / 2))
    | dict.fromkeys((sp.sin, sp.cos, sp.erf), Interval(sp.S.NegativeOne, sp.S.One))
    | {sp.erfc: Interval(sp.S.Zero, sp.Integer(2))}
)
_CANCELLATION_DIGITS = 600  # so that a difference such as 1 − √(1 − eᶿ) does not round to 0 at a sample


def _list_membership_conditions(value: Expr, domain: Domain, ctx: Context) -> list[Expr]:
    """Return the conditions for `value` to be real and in the interior of `domain`."""
    if isinstance(domain, Spd | Sphere):
        return [positive_definite(value)] if isinstance(domain, Spd) else []
    if isinstance(value, Stacked):
        return [all_positive(value.args[0]), make_positive_condition(value.args[1], ctx)]
    if len(domain.shape) == 2:
        return []
    entry = Entry(value, I) if domain.shape else value
    margins = {f.args[0] for f in entry.atoms(sp.log, sp.Pow) if isinstance(f, sp.log) or not f.exp.is_Integer}
    # Positive entries that sum to 1 are below 1, and an angle is wrapped into its range.
    bounds = [(domain.entry.lo, 1), (sp.oo if isinstance(domain, Simplex) else domain.entry.hi, -1)]
    margins |= {side * (entry - bound) for bound, side in bounds if not bound.is_infinite and not entry.has(sp.atan2)}
    simplified = (simplify_expression(m, ctx) for m in sorted(margins, key=sp.default_sort_key))
    return [
        all_positive(to_normal_form(Each(m, (I, 1, value.rows)), ctx))
        if depends_on(m, [I])
        else make_positive_condition(m, ctx)
        for m in simplified
        if not all(map(_is_evidently_positive, sp.Mul.make_args(m)))
    ]


def _is_evidently_positive(factor: Expr) -> bool:
    return bool(factor.is_positive or isinstance(factor, sp.exp) or (factor.is_Pow and not factor.exp.is_Integer))


def list_domain_conditions(values: dict[Expr, Expr], family: CanonicalForm, ctx: Context) -> tuple[Expr, ...]:
    """Return the conditions for the `values` of the parameters to be in their domains."""
    domains = family.spec.parameters
    return _deduplicate_conditions(
        c for p in domains for c in _list_membership_conditions(values[p], domains[p].xreplace(values), ctx)
    )


def list_solution_conditions(solution: Solution, family: CanonicalForm, ctx: Context) -> tuple[Expr, ...]:
    """Return the conditions for `solution` to be one."""
    return _deduplicate_conditions(
        (*list_domain_conditions(solution.values, family, ctx), *list_range_conditions(solution, ctx))
    )


def list_range_conditions(solution: Solution, ctx: Context) -> tuple[Expr, ...]:
    """Return the conditions that the steps of `solution` lose, as squaring √a = u loses u > 0."""
    conditions = []
    for lhs, rhs in (equation for _, steps in solution.steps for equation in steps):
        if value_range := POSITIVE if lhs.is_Pow and _is_evidently_positive(lhs) else _RANGES.get(lhs.func):
            conditions += _list_membership_conditions(substitute(rhs, solution.values), value_range, ctx)
    return _deduplicate_conditions(conditions)


def _deduplicate_conditions(conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(c for c in dict.fromkeys(conditions) if c is not sp.true)


def find_image_conditions(family: CanonicalForm) -> tuple[Expr, ...] | None:
    """Return the conditions of the inverse map that fail somewhere in the natural space."""
    if family.inverse is None or family.curved:
        return None
    conditions = _deduplicate_conditions(
        (*list_domain_conditions(family.inverse, family, family.context), *family.inverse_range)
    )
    if family.natural_space is None:
        return conditions
    with mp.workdps(30):
        samples = _sample_natural_space(family) if conditions else []

        def is_violated(c: Expr, assignment: dict[Expr, Any]) -> bool:
            # A margin that rounds to 0 says nothing.
            return evaluate(c, assignment) is False and all(
                v != 0 and mp.isfinite(v) for v in list_entries(evaluate(get_margin(c), assignment))
            )

        return tuple(c for c in conditions if any(is_violated(c, assignment) for assignment in samples))


def is_real_on_natural_space(log_partition: Expr, family: CanonicalForm) -> bool:
    """Return False for a formula that holds only for the θ that the parameters reach, as √θ does for θ = χ²/2."""
    if family.natural_space is None or not (conditions := find_image_conditions(family)):
        return True
    with mp.workdps(30):
        outside = (
            assignment
            for assignment in _sample_natural_space(family)
            if any(evaluate(c, assignment) is False for c in conditions)
        )
        undefined = [a for a in islice(outside, _OUTSIDE_SAMPLE_COUNT) if mp.isnan(evaluate(log_partition, a))]
    with mp.workdps(_CANCELLATION_DIGITS):
        return not any(mp.isnan(evaluate(log_partition, assignment)) for assignment in undefined)


def _sample_natural_space(family: CanonicalForm) -> list[dict[Expr, Any]]:
    """Return seeded assignments in which θ lies in the natural space, but not necessarily in the image."""
    rng = Random(0)

    def perturb_value(value: Any, theta: Expr) -> Any:
        if len(get_shape(theta)) == 1:
            return mp.matrix([perturb_value(entry, sp.S.One) for entry in value])
        return value * rng.choice((1, 1, -1)) * mp.exp(rng.uniform(-4, 4)) if rng.random() < 0.8 else value

    starts = family.context.sample_points[:6] * 12
    trials = (start | {theta: perturb_value(start[theta], theta) for theta in family.thetas} for start in starts)
    return [
        assignment for assignment in trials if all(evaluate(c, assignment) is True for c in family.natural_space or ())
    ]


def find_hull_conditions(family: CanonicalForm, ctx: Context) -> tuple[Expr, ...] | None:
    """Return the conditions on μ for the interior of the convex hull of T: the mean space of a steep family."""
    (x, domain), *others = family.spec.variables.items()
    if others or domain.shape or isinstance(domain, Mixed) or len(family.blocks) > 2 or not _is_steep(family):
        return None
    first, *second = family.blocks
    conditions = (
        _bound_convex_curve(family, x, domain, ctx)
        if second
        else _bound_mean(first.statistic, first.mu, x, domain, ctx)
    )
    return None if conditions is None else _deduplicate_conditions(conditions)


def find_pair_conditions(family: CanonicalForm, ctx: Context) -> tuple[Expr, ...]:
    """Return necessary conditions on μ: those of the hulls of pairs of statistics, one convex in the other."""
    (x, domain), *others = family.spec.variables.items()
    conditions: list[Expr] = []
    for pair in () if others or domain.shape else combinations(family.blocks[:3], 2):
        hulls = (_bound_convex_curve(replace(family, blocks=blocks), x, domain, ctx) for blocks in (pair, pair[::-1]))
        conditions += next(filter(None, hulls), [])
    return _deduplicate_conditions(conditions)


def _is_steep(family: CanonicalForm) -> bool:
    """Return True if ∇A is unbounded towards each finite boundary of the natural space."""
    if family.natural_space is None or (family.natural_space and family.mean is None):
        return False
    with mp.workdps(80):
        for condition in family.natural_space:
            theta = next((t for t in family.thetas if depends_on(condition, [t])), None)
            if theta is None:
                return False
            point = family.context.sample_points[0]
            derivative = evaluate(compute_differential(get_margin(condition), {theta: sp.S.One}), point)
            boundary = point[theta] - evaluate(get_margin(condition), point) / derivative
            magnitudes = [
                max(
                    abs(evaluate(m, {**point, theta: boundary + mp.mpf(10) ** -n / derivative}))
                    for m in family.mean or ()
                )
                for n in (10, 30)
            ]
            if not magnitudes[1] > 1.3 * magnitudes[0]:
                return False
    return True


def _bound_mean(statistic: Expr, mu: Expr, x: Expr, domain: Domain, ctx: Context) -> list[Expr] | None:
    """Return the bounds on `mu` that the minimum and the maximum of `statistic` give."""
    if support := list_points(domain):
        ordered_points = sorted(
            support, key=lambda point: evaluate(statistic, {**ctx.sample_points[0], x: evaluate(point, {})})
        )
        values: list[Expr] | None = [
            to_normal_form(statistic.xreplace({x: point}), ctx) for point in (ordered_points[0], ordered_points[-1])
        ]
    else:
        assert isinstance(domain, Interval | Union | Integers)
        values = _list_extreme_values(statistic, x, domain, ctx)
    if values is None:
        return None
    bounds = (values[0], 1), (values[-1], -1)
    return [
        make_positive_condition(side * (mu - extreme), ctx)
        for extreme, side in bounds
        if extreme.is_finite is not False
    ]


def _list_extreme_values(
    statistic: Expr, x: Expr, domain: Interval | Union | Integers, ctx: Context
) -> list[Expr] | None:
    """Return the values of `statistic` at the endpoints and the stationary points, in ascending order."""
    derivative = to_normal_form(compute_differential(statistic, {x: sp.S.One}), ctx)
    turning = find_breakpoints(statistic, x, ctx)
    if derivative.has(sp.Derivative):
        return None
    for factor, _, has_sign in factor_with_signs(derivative, ctx, proved=True)[1]:
        if not has_sign and depends_on(factor, [x]) and not isinstance(factor, sp.sign | sp.Piecewise):
            roots = [steps[-1][1] for steps in isolate_unknown(factor, sp.S.Zero, x, ctx)]
            if not roots or domain.discrete or factor.has(sp.sin, sp.cos):
                return None
            turning += roots
    turning = [location for location in turning if ctx.is_in_domain(location, domain)]
    intervals = domain.pieces if isinstance(domain, Union) else (domain,)
    endpoints = [endpoint for interval in intervals for endpoint in ((interval.lo, 1), (interval.hi, -1))]
    endpoints += [(location, side) for location in turning for side in (1, -1)]

    def evaluate_limit(location: Expr, side: int) -> Expr | None:
        is_attained = domain.discrete and location.is_finite is not False
        return statistic.xreplace({x: location}) if is_attained else find_limit(statistic, x, (location, side), ctx)

    values = [evaluate_limit(*endpoint) for endpoint in endpoints]
    if None in values or statistic.has(sp.Piecewise):
        return None
    return sorted(values, key=lambda value: evaluate(value, ctx.sample_points[0]))


def _bound_convex_curve(family: CanonicalForm, x: Expr, domain: Domain, ctx: Context) -> list[Expr] | None:
    """Bound the hull of T = (u, g(u)) for a convex or concave g, by Jensen's inequality and by the chord."""
    first, second = family.blocks
    if not isinstance(domain, Interval):
        return None
    if {first.statistic, second.statistic} == {sp.cos(x), sp.sin(x)} and domain.hi - domain.lo == 2 * sp.pi:
        return [make_positive_condition(1 - first.mu**2 - second.mu**2, ctx)]
    u = make_scalar("_u")
    u_context = ctx.extend(definitions={u: first.statistic})
    branches = (steps[-1][1] for steps in isolate_unknown(first.statistic, u, x, u_context))
    inverse = next(
        (
            b
            for b in branches
            if all(map(are_close, u_context.evaluate_samples(b, 8), u_context.evaluate_samples(x, 8)))
        ),
        None,
    )
    endpoints = (domain.lo, 1), (domain.hi, -1)
    corners: list[Any] = [find_limit(b.statistic, x, endpoint, ctx) for endpoint in endpoints for b in family.blocks]
    if inverse is None or None in corners:
        return None
    g = curvature = to_normal_form(second.statistic.xreplace({x: inverse}), u_context)
    for _ in range(2):
        curvature = to_normal_form(compute_differential(curvature, {u: sp.S.One}), u_context)
    curvature_sign, bounds = (
        u_context.infer_sign(curvature, proved=True),
        _bound_mean(first.statistic, first.mu, x, domain, ctx),
    )
    if curvature_sign is None or bounds is None:
        return None
    conditions = [*bounds, make_positive_condition(curvature_sign * (second.mu - g.xreplace({u: first.mu})), ctx)]
    a, ga, b, gb = corners
    if not any(value.is_infinite for value in corners):
        return [
            *conditions,
            make_positive_condition(curvature_sign * (ga + (gb - ga) * (first.mu - a) / (b - a) - second.mu), ctx),
        ]
    # The hull has no other boundary if, at some endpoint, the graph becomes vertical on its convex side.
    secant_slope = simplify_expression(g / u, u_context).xreplace({u: first.statistic})
    for endpoint, (abscissa, ordinate) in zip(endpoints, ((a, ga), (b, gb)), strict=True):
        if ordinate == curvature_sign * sp.oo and (
            not abscissa.is_infinite or find_limit(secant_slope, x, endpoint, ctx) in (sp.oo, -sp.oo)
        ):
            return conditions
    return None
