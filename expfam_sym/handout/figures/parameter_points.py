"""Round values of a family's parameters, and floating-point values of expressions there."""

import math
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from random import Random
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Finite, Integers, Scalars, Union
from expfam_sym.symbolic.evaluate import evaluate
from expfam_sym.symbolic.sampling import sample_point

type Assignment = dict[Expr, Any]

DIGITS = 20
# Round values: fractions of a bounded interval, distances from the bound of a half-line, and points of the line.
FRACTIONS, DISTANCES, ABSCISSAE = (0.3, 0.5, 0.8, 0.6, 0.1), (1, 2, 4, 3, 0.5), (0, 1, -2, 2, -1)
INTEGER_OFFSETS = (2, 4, 9, 3, 6)
CHOICE_COUNT = 5
MAX_ATTEMPTS = 200
ARRAY_SIZE = 3


def evaluate_float(expr: Expr, values: Mapping[Expr, Any]) -> float:
    """Return the value of a scalar expression, or nan where it has none."""
    try:
        with mp.workdps(DIGITS):
            return float(evaluate(expr, values))
    except KeyError, NotImplementedError, TypeError:
        return math.nan


def satisfies_conditions(conditions: Iterable[Expr], values: Assignment) -> bool:
    with mp.workdps(DIGITS):
        return all(evaluate(condition, values) is True for condition in conditions)


def cache_constant_calls(expr: Expr, values: Assignment) -> Assignment:
    """Return `values` with those of the function calls that they determine, which a curve then computes once."""
    calls = [f for f in expr.atoms(sp.Function) if isinstance(f, sp.Expr) and f.free_symbols <= values.keys()]
    with mp.workdps(DIGITS):
        return values | {call: evaluate(call, values) for call in calls}


def choose_round_value(domain: Domain, values: Assignment, choice: int) -> Any:
    if not isinstance(domain, Scalars):
        return sample_point(domain, Random(choice), values, 0.5)
    if isinstance(domain, Finite):
        return evaluate(domain.values[choice % len(domain.values)], values)
    interval = domain.pieces[-1 - choice // 2 % len(domain.pieces)] if isinstance(domain, Union) else domain
    lower, upper, choice = (
        evaluate_float(interval.lo, values),
        evaluate_float(interval.hi, values),
        choice % CHOICE_COUNT,
    )
    if isinstance(domain, Integers):
        start = lower if math.isfinite(lower) else min(upper, 10) - 10
        return mp.mpf(min(start + INTEGER_OFFSETS[choice] + (start == 0), upper))
    if math.isfinite(upper - lower):
        value = lower + (upper - lower) * FRACTIONS[choice]
        return mp.mpf(f"{value:.2g}" if lower * upper <= 0 else f"{value:.12g}")
    if math.isfinite(lower) or math.isfinite(upper):
        return mp.mpf(lower + DISTANCES[choice] if math.isfinite(lower) else upper - DISTANCES[choice])
    return mp.mpf(ABSCISSAE[choice])


def choose_parameter_points(
    parameters: Mapping[Expr, Domain],
    known: Mapping[Expr, Domain],
    conditions: tuple[Expr, ...],
    seed: int | None = None,
) -> list[Assignment]:
    """Return up to three assignments with the same known constants. They are fixed, unless `seed` is given."""
    domains = {**known, **parameters}
    graph = {symbol: sorted(domain.free_symbols, key=str) for symbol, domain in domains.items()}
    order = list(TopologicalSorter(graph).static_order())
    rng, points = Random(seed or 0), list[Assignment]()
    for attempt in range(MAX_ATTEMPTS):
        values: Assignment = {}
        for symbol in order:
            if symbol in parameters:
                fixed_choice = (attempt, (1, 0, 1)[attempt % 3], attempt + 1)[list(parameters).index(symbol) % 3]
                choice = fixed_choice if attempt < 3 and seed is None else rng.randrange(CHOICE_COUNT)
            elif symbol in known:
                # Constants with the same domain differ: equal ones often make the family degenerate.
                peers = [s for s, domain in known.items() if domain == known[symbol]]
                choice = 2 * peers.index(symbol) if peers[1:] else 1 + known[symbol].discrete
            values[symbol] = (
                choose_round_value(domains[symbol], values, choice) if symbol in domains else mp.mpf(ARRAY_SIZE)
            )
        if values not in points and satisfies_conditions(conditions, values):
            points.append(values)
        if len(points) == 3:
            break
    return points
