"""Where the closed forms of a family are 0/0 inside the domain of their parameters."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.derivation.family import Family
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.evaluate import evaluate


def find_removable_singularities(family: Family) -> dict[Expr, float]:
    """Return the coordinates of a θ, and of classical parameters, at which a denominator of ∇A vanishes.

    A is analytic in the interior of its domain, so such a singularity is removable. The candidates are the origin,
    0 and 1 in each coordinate, and the zeros of linear factors. A framework's module gives nan at one that is missed.
    """
    point, parameters = family.context.sample_points[0], family.spec.parameters
    scalars = {p: domain.entry for p, domain in parameters.items() if not is_array(p) and not domain.discrete}
    interior = [c for p, domain in scalars.items() for c in (p > domain.lo, p < domain.hi)]
    natural_point = family.dual_context.sample_points[0]
    return _search_singularities(
        family.mean or (), family.thetas, family.natural_space or (), natural_point
    ) | _search_singularities(family.mean_classical or (), list(scalars), [*interior, *family.conditions], point)


def _search_singularities(
    exprs: Sequence[Expr], symbols: Sequence[Expr], conditions: Sequence[Expr], point: dict[Expr, Any]
) -> dict[Expr, float]:
    powers = sorted(sp.Tuple(*exprs).atoms(sp.Pow), key=sp.default_sort_key)
    denominators = [power.base for power in powers if power.exp.is_negative and not is_array(power.base)]
    for candidate in _generate_candidates(denominators, symbols, point):
        values = point | {s: point[s] * 0 + value if value else point[s] * 0 for s, value in candidate.items()}
        if any(evaluate(d, values) == 0 for d in denominators) and all(evaluate(c, values) is True for c in conditions):
            return {symbol: float(value) for symbol, value in candidate.items()}
    return {}


def _generate_candidates(
    denominators: Sequence[Expr], symbols: Sequence[Expr], point: dict[Expr, Any]
) -> Iterator[dict[Expr, Any]]:
    for symbol in symbols:
        yield {symbol: 0}
        if not is_array(symbol):
            yield {symbol: 1}
            for denominator in denominators:
                if denominator.is_polynomial(symbol) and (slope := denominator.diff(symbol)).is_number and slope != 0:
                    yield {symbol: mp.re(evaluate(-denominator.xreplace({symbol: sp.S.Zero}) / slope, point))}
    yield dict.fromkeys(symbols, 0)
