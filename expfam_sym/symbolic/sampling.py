"""Seeded sample points of domains, as values for `evaluate`."""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from random import Random
from typing import Any

from mpmath import mp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Counts, Domain, Finite, Integers, Interval, Mixed, Simplex, Spd, Sphere, Union
from expfam_sym.symbolic.evaluate import Assignment, evaluate

_MAX_UNSCALED_BOUND = 1e4  # the distance from a larger bound grows with it, so that float64 can resolve it


def sample_assignment(
    domains: Mapping[Expr, Domain], rng: Random, fixed: Assignment | None = None, log_range: float = 1
) -> dict[Expr, Any]:
    """Return a value for each symbol that is not `fixed`, sampled after the symbols in its domain.

    Symbolic dimensions get values from 2 to 4.
    """
    values = dict(fixed or {})
    graph = {symbol: sorted(domain.free_symbols, key=str) for symbol, domain in domains.items()}
    for rows, columns in (d.shape for d in domains.values() if len(d.shape) == 2 and len(set(d.shape)) == 2):
        if rows.is_Symbol and columns.is_Symbol and not {rows, columns} & set(values):
            # A design matrix has more rows than columns, so that XᵀX has an inverse.
            values |= {rows: mp.mpf(rng.randint(3, 4)), columns: mp.mpf(2)}
    order: Iterable[Expr] = TopologicalSorter(graph).static_order()
    for symbol in order:
        if symbol in values:
            continue
        values[symbol] = (
            sample_point(domains[symbol], rng, values, log_range) if symbol in domains else mp.mpf(rng.randint(2, 3))
        )
    return values


def sample_point(domain: Domain, rng: Random, values: Assignment, log_range: float = 1) -> Any:
    """Return an interior point of `domain`. Its distance from a bound is between exp(±`log_range`)."""
    shape = [int(evaluate(n, values)) for n in domain.shape]
    match domain:
        case Finite():
            return evaluate(rng.choice(domain.values), values)
        case Mixed():  # a statistic such as log x may be undefined at a mass point
            return sample_point(domain.continuous, rng, values, log_range)
        case Union():
            return sample_point(rng.choice(domain.pieces), rng, values, log_range)
        case Interval():
            return _sample_between(evaluate(domain.lo, values), evaluate(domain.hi, values), rng, log_range)
        case Integers():
            lo, hi = mp.ceil(evaluate(domain.lo, values)), mp.floor(evaluate(domain.hi, values))
            span = int(3 * mp.exp(log_range))
            lo = lo if mp.isfinite(lo) else min(hi, span) - 2 * span
            return mp.mpf(rng.randint(int(lo), int(hi if mp.isfinite(hi) else lo + span))) if lo <= hi else mp.nan
        case Counts():
            counts = mp.zeros(shape[0], 1)
            # A free index is evaluated at the first entries, so these must often be nonzero.
            span = rng.choice((shape[0], min(shape[0], 3)))
            batch_size, rest = divmod(int(evaluate(domain.n, values)), 64)
            for amount in [batch_size] * 64 * bool(batch_size) + [1] * rest:
                counts[rng.randrange(span)] += amount
            return counts
        case Simplex():
            weights = mp.matrix([_sample_between(0, mp.inf, rng, log_range) for _ in range(shape[0])])
            return weights / mp.fsum(weights)
        case Sphere():
            direction = mp.matrix([rng.gauss(0, 1) for _ in range(shape[0])])
            return direction / mp.norm(direction)
        case Spd():
            factor = mp.diag([_sample_between(0, mp.inf, rng, log_range / 2) for _ in range(shape[0])])
            for i in range(shape[0]):
                for j in range(i):
                    factor[i, j] = rng.uniform(-0.5, 0.5) * factor[i, i]
            return factor * factor.T
    rows, columns = (*shape, 1)[:2]
    return mp.matrix(
        [[sample_point(domain.entry, rng, values, log_range) for _ in range(columns)] for _ in range(rows)]
    )


def _sample_between(lo: Any, hi: Any, rng: Random, log_range: float) -> Any:
    step = mp.mpf(float(mp.exp(rng.uniform(-log_range, log_range))))
    if mp.isfinite(lo) and mp.isfinite(hi):
        return lo + (hi - lo) * step**1.5 / (1 + step**1.5)
    if mp.isfinite(lo) or mp.isfinite(hi):
        step *= max(1, abs(lo if mp.isfinite(lo) else hi) / _MAX_UNSCALED_BOUND)
        return lo + 1.5 * step if mp.isfinite(lo) else hi - 1.5 * step
    return rng.choice((-1, 1)) * step * 0.75
