"""Where ∫ h e^(θ·T) converges, from the growth of T and log h towards each endpoint of a scalar support."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import find_breakpoints, guess_rational
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Interval, Mixed, Union
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.functions import all_positive, positive_definite
from expfam_sym.symbolic.normal_form import to_normal_form
from expfam_sym.symbolic.rational import collect_coefficients
from expfam_sym.symbolic.simplify import simplify_expression

Endpoint = tuple[Expr, int]  # a location, and the side from which it is approached
DIGITS = 300
_LIMIT_TOLERANCE = 1e-10  # of a ratio at the last probe, against its limit
_BOUNDED_CHANGE = 1e-3  # a function that changes less between the last two probes has a finite limit
# Between probes log x triples. So a ratio such as 1/log x or log x passes these thresholds, and a constant does not.
_DECAY_RATIO, _GROWTH_RATIO = 0.6, 1.6
PROBE_EXPONENTS = (15, 45, 135)  # the probes are at distances of 10^±n


def make_positive_condition(expr: Expr, ctx: Context) -> Expr:
    """Return the condition expr > 0 in its usual form: θ < −1, not −θ − 1 > 0."""
    expr = simplify_expression(expr, ctx)
    if expr.is_Pow and expr.exp == -1:
        expr = expr.base
    if expr.is_number:
        return sp.true if expr > 0 else sp.false
    number, rest = expr.as_content_primitive()
    constant, rest = (expr / number).as_coeff_Add() if rest.is_Add else (sp.S.Zero, rest)
    scale, rest = rest.as_content_primitive()
    if all(term.could_extract_minus_sign() for term in sp.Add.make_args(rest)):
        return sp.Lt(-rest, constant / scale, evaluate=False)
    return sp.Gt(rest, -constant / scale, evaluate=False)


def get_margin(condition: Expr) -> Expr:
    """Return the quantity that `condition` states to be positive."""
    if isinstance(condition, all_positive | positive_definite):
        return condition.args[0]
    return condition.gts - condition.lts


def drop_implied_conditions(conditions: Sequence[Expr]) -> tuple[Expr, ...]:
    """Remove each condition that is true, repeats another, or is weaker than another by a constant."""
    distinct = [condition for condition in dict.fromkeys(conditions) if condition is not sp.true]
    margins = {condition: get_margin(condition) for condition in distinct if isinstance(condition, sp.Lt | sp.Gt)}

    def is_implied(condition: Expr) -> bool:
        differences = (margins[condition] - other for other in margins.values())
        return condition in margins and any(difference.is_number and difference > 0 for difference in differences)

    return tuple(condition for condition in distinct if not is_implied(condition))


def restate_condition(condition: Expr, value: Expr, ctx: Context) -> Expr:
    """Return the same kind of condition as `condition`, on `value`."""
    if isinstance(condition, all_positive | positive_definite):
        return condition.func(simplify_expression(value, ctx))
    return make_positive_condition(value, ctx)


def find_convergence_conditions(
    statistics: Sequence[Expr], thetas: Sequence[Expr], log_carrier: Expr, x: Expr, domain: Domain, ctx: Context
) -> tuple[Expr, ...] | None:
    """Return the conditions on θ for the interior of the natural space; None if the growth is unclear."""
    if isinstance(domain, Mixed):  # the point masses add finitely many terms
        on_interval = [domain.restrict_to_continuous(statistic, x) for statistic in statistics]
        varying = {theta: t for theta, t in zip(thetas, on_interval, strict=True) if depends_on(t, [x])}
        log_carrier = domain.restrict_to_continuous(log_carrier, x)
        return (
            find_convergence_conditions([*varying.values()], [*varying], log_carrier, x, domain.continuous, ctx)
            if varying
            else ()
        )
    conditions: list[Expr] = []
    with mp.workdps(DIGITS):
        for endpoint in iterate_endpoints(domain, sp.Tuple(*statistics, log_carrier), x, ctx):
            # dx = |x − a| d log|x − a|, so with this term the threshold of every scale is 0.
            measure = log_carrier + _make_log_distance(x, endpoint)
            rate = _find_leading_coefficient(statistics, thetas, measure, x, endpoint, ctx)
            if rate is None:
                return None
            conditions.append(make_positive_condition(-rate, ctx))
    return tuple(dict.fromkeys(c for c in conditions if c is not sp.true))


def _make_log_distance(x: Expr, endpoint: Endpoint) -> Expr:
    """Return log |x − a| for a finite endpoint a, and log |x| for an infinite one."""
    location = endpoint[0]
    return sp.log(sp.Abs(x - location if location.is_finite is not False else x))


def iterate_endpoints(domain: Domain, expr: Expr, x: Expr, ctx: Context) -> Iterator[Endpoint]:
    """Yield the endpoints and interior singularities near which a sum or an integral could diverge."""
    if isinstance(domain, Integers):
        yield from ((location, side) for location, side in ((domain.lo, 1), (domain.hi, -1)) if location.is_infinite)
    elif not isinstance(domain, Finite):
        assert isinstance(domain, Interval | Union)
        poles = [sp.Abs(p.base, evaluate=False) for p in expr.atoms(sp.Pow) if p.exp.is_negative]
        for interval in domain.pieces if isinstance(domain, Union) else (domain,):
            yield from ((interval.lo, 1), (interval.hi, -1))
            for location in find_breakpoints(sp.Tuple(expr, *poles), x, ctx):
                if ctx.is_in_domain(location, Interval(interval.lo, interval.hi)):
                    yield from ((location, 1), (location, -1))


def measure_growth(expr: Expr, x: Expr, endpoint: Endpoint, point: dict[Expr, Any]) -> tuple[Any, Any]:
    """Return the changes of `expr` between three probes that approach `endpoint`."""
    location, side = evaluate(endpoint[0], point), endpoint[1]
    probes = (
        location + side * mp.mpf(10) ** -n if mp.isfinite(location) else -side * mp.mpf(10) ** n
        for n in PROBE_EXPONENTS
    )
    a, b, c = (evaluate(expr, {**point, x: value}) for value in probes)
    return b - a, c - b


def find_limit(g: Expr, x: Expr, endpoint: Endpoint, ctx: Context) -> Expr | None:
    """Return the limit of `g` at `endpoint` if substitution or its growth shows it; otherwise None."""
    if g == x:
        return endpoint[0]
    with mp.workdps(DIGITS):
        changes = [measure_growth(g, x, endpoint, point) for point in ctx.sample_points[:3]]
    if all(not abs(second) <= max(abs(first), _BOUNDED_CHANGE) for first, second in changes):
        signs = {mp.sign(first if mp.isnan(second) else second) for first, second in changes}
        return sp.oo * int(signs.pop()) if signs in ({1}, {-1}) else None
    # SymPy can evaluate a power of 0 or ∞ only if it knows the signs of the other symbols.
    signed = {
        s: sign * sp.Dummy(positive=True) for s in g.free_symbols - {x} if s.is_Symbol and (sign := ctx.infer_sign(s))
    }
    unsigned = {d.as_coeff_Mul()[1]: d.as_coeff_Mul()[0] * s for s, d in signed.items()}
    value = g.xreplace(signed).xreplace({x: endpoint[0].xreplace(signed)}).xreplace(unsigned)
    return None if value.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.AccumBounds) else simplify_expression(value, ctx)


def _find_leading_coefficient(
    statistics: Sequence[Expr], thetas: Sequence[Expr], measure: Expr, x: Expr, endpoint: Endpoint, ctx: Context
) -> Expr | None:
    """Return the coefficient of the fastest-growing term of θ·T + `measure`, taken to tend to +∞."""
    points = ctx.sample_points[:3]
    tables = [[measure_growth(e, x, endpoint, point) for e in (*statistics, measure)] for point in points]
    if not all(mp.isfinite(change) for table in tables for row in table for change in row):
        return None
    fastest_indices = {
        max(range(len(table)), key=lambda j: abs(table[j][1]) * (j < len(statistics))) for table in tables
    }
    fastest_index = min(fastest_indices)

    def find_ratio_limit(expr: Expr) -> Expr | None:
        """lim expr / |top statistic|"""
        limits = []
        for point, table in zip(points, tables, strict=True):
            first, second = (
                a / abs(b) for a, b in zip(measure_growth(expr, x, endpoint, point), table[fastest_index], strict=True)
            )
            limits.append(_extrapolate_ratio(first, second))
        return _identify_constant(limits, points, expr.free_symbols.union(statistics[fastest_index].free_symbols) - {x})

    slow = all(1e-3 < abs(table[fastest_index][1]) < 10 and abs(table[-1][1]) < 10 for table in tables)
    if slow and not any(t.has(sp.sin, sp.cos) for t in statistics):
        # Everything grows like log log x, so the measure is taken one logarithm further.
        measure += sp.log(sp.Abs(_make_log_distance(x, endpoint)))
    elif not any(abs(table[fastest_index][1]) > 10 for table in tables):
        # T stays bounded, so the measure alone decides.
        falling = {table[-1][1] < -1e-6 for table in tables}
        if len(falling) > 1:
            return None
        return sp.S.NegativeOne if falling.pop() else sp.S.One
    rest = find_ratio_limit(measure)
    if rest is None:
        term_limits = [
            (find_ratio_limit(atom), c)
            for atom, c in collect_coefficients(to_normal_form(measure, ctx), lambda e: depends_on(e, [x])).items()
        ]
        rest = (
            None
            if any(r is None or r.is_infinite for r, _ in term_limits)
            else sp.Add(*(r * c for r, c in term_limits))
        )
    if rest is not None and rest.is_infinite:
        return sp.sign(rest)
    rates = [find_ratio_limit(t) for t in statistics]
    if rest is None or any(rate is None or rate.is_infinite for rate in rates):
        return None
    return rest + sp.Add(*(rate * theta for rate, theta in zip(rates, thetas, strict=True)))


def _extrapolate_ratio(first: Any, second: Any) -> Any:
    """Return 0 or ±∞ if two successive values tend there, and otherwise the second."""
    if abs(second) <= _DECAY_RATIO * abs(first) or abs(second) < 10 * _LIMIT_TOLERANCE:
        return 0
    return mp.sign(second) * mp.inf if abs(second) > _GROWTH_RATIO * abs(first) else second


def _identify_constant(limits: list[Any], points: list[dict[Expr, Any]], symbols: set[Expr]) -> Expr | None:
    """Return the fraction, times π or a known constant or its reciprocal, that has the values `limits`."""
    if all(mp.isinf(value) and value == limits[0] for value in limits):
        return sp.oo * int(mp.sign(limits[0]))
    for scale in (sp.S.One, sp.pi, *(s**n for s in sorted(symbols, key=str) for n in (1, -1))):
        guesses = {
            guess_rational(v / (evaluate(scale, p) or 1), _LIMIT_TOLERANCE, 1000)
            for v, p in zip(limits, points, strict=True)
        }
        if len(guesses) == 1 and None not in guesses:
            return guesses.pop() * scale
    return None
