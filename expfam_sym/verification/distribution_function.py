"""Check a closed distribution function: it rises by the density from 0, and its inverse undoes it."""

from collections.abc import Iterator
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.distribution_function import DistributionFunction, derive_distribution_function
from expfam_sym.derivation.family import Family
from expfam_sym.printing.text import to_text
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import list_points
from expfam_sym.symbolic.evaluate import are_close, evaluate
from expfam_sym.verification.check import Check, Method, Status

NAME = "distribution function"
DIGITS = 40
POINT_COUNT = 3
RTOL = 1e-15


def _generate_comparisons(
    family: Family, closed: DistributionFunction, point: dict[Expr, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Yield what is compared, its value and its expected value."""
    ((x, domain),) = family.spec.variables.items()

    def evaluate_cdf(at: Any) -> Any:
        return evaluate(closed.cdf, point | {x: at})

    value, lower_bound = evaluate_cdf(point[x]), evaluate(domain.entry.lo, point)
    yield "cdf + sf", value + evaluate(closed.sf, point), mp.one
    if not domain.discrete:
        increment = mp.diff(evaluate_cdf, point[x])
    elif point[x] == lower_bound:
        increment = value
    else:
        below = [v for v in (evaluate(p, point) for p in list_points(domain) or ()) if v < point[x]]
        increment = value - evaluate_cdf(max(below, default=point[x] - 1))
    if family.log_density is not None:
        yield "the increment of the cdf", increment, evaluate(sp.exp(family.log_density, evaluate=False), point)
    else:  # a kernel gives only ratios
        ratio = evaluate(sp.exp(-family.log_kernel, evaluate=False), point) * increment
        other = (point[x] + lower_bound) / 2 if mp.isfinite(lower_bound) else point[x] - 1
        if not domain.discrete:
            expected = ratio * evaluate(sp.exp(family.log_kernel, evaluate=False), point | {x: other})
            yield "the increment of the cdf", mp.diff(evaluate_cdf, other), expected
    if closed.quantile is not None and 1e-10 < value < 1 - 1e-10:
        probability = value - increment / 2 if domain.discrete else value
        yield "the quantile of the cdf", evaluate(closed.quantile, point | {closed.q: probability}), point[x]
    if domain.discrete:
        yield (
            "the cdf at the lower bound",
            evaluate_cdf(lower_bound),
            evaluate(sp.exp(family.log_density or sp.nan, evaluate=False), point | {x: lower_bound}),
        )
    elif mp.isfinite(lower_bound):
        yield "the cdf at the lower bound", evaluate_cdf(lower_bound), mp.zero


def verify_distribution_function(family: Family) -> tuple[Check, ...]:
    """Return the check of the closed forms, if there are any. A comparison that has no finite value is left out."""
    if not (closed := derive_distribution_function(family)):
        return ()
    count = 0
    with mp.workdps(DIGITS):
        for point in family.context.sample_points[:POINT_COUNT]:
            for what, value, expected in _generate_comparisons(family, closed, point):
                if not (mp.isfinite(value) and mp.isfinite(expected)):
                    continue
                if not are_close(value, expected, RTOL):
                    at = ", ".join(f"{to_text(s)} = {mp.nstr(point[s], 6)}" for s in family.spec.domains if s.is_Symbol)
                    detail = f"{what} is {mp.nstr(value, 12)} and should be {mp.nstr(expected, 12)} at {at}"
                    return (Check(NAME, Status.FAILED, Method.SAMPLING, detail),)
                count += 1
    detail = f"{count} comparisons with the density at {DIGITS} digits"
    return (Check(NAME, Status.NUMERIC if count else Status.FAILED, Method.SAMPLING, detail),)
