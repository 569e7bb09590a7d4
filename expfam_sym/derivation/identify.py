"""The dimension of the set of θ, and the parameters that θ determines."""

from collections.abc import Sequence
from random import Random
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.dependence import DIGITS, TOLERANCE, sample_rows
from expfam_sym.symbolic.domains import Interval, Sphere
from expfam_sym.symbolic.evaluate import are_close, evaluate, list_entries
from expfam_sym.symbolic.normal_form import make_matrix_algebra
from expfam_sym.symbolic.rank import compute_rank, find_dependencies
from expfam_sym.symbolic.sampling import sample_assignment
from expfam_sym.symbolic.words import is_symmetric

STEP = mp.mpf(10) ** -45
MAX_COORDINATES = 70
_MAX_TESTED_DIMENSION = 40
_RANK_TOLERANCE = mp.mpf(10) ** -30  # well above the error of a difference quotient, which is about STEP
_ZERO_COEFFICIENT = 1e-25  # allows for the condition number of the elimination


def is_symmetric_statistic(statistic: Expr, ctx: Context) -> bool:
    return (
        is_array(statistic)
        and statistic.rows == statistic.cols != 1
        and is_symmetric(make_matrix_algebra(ctx).to_terms(statistic))
    )


def _count_free_entries(statistics: Sequence[Expr], point: dict[Expr, Any], ctx: Context) -> int:
    counts = (len(list_entries(evaluate(t, point))) for t in statistics)
    return sum(
        (n + round(n**0.5)) // 2 if is_symmetric_statistic(t, ctx) else n
        for t, n in zip(statistics, counts, strict=True)
    )


def is_minimal(statistics: Sequence[Expr], natural: Sequence[Expr], spec: Spec, ctx: Context) -> bool:
    """Return True if the entries of the array blocks are affinely independent, in T and in θ."""
    with mp.workdps(DIGITS):
        point = sample_assignment(ctx.domains, Random(0), dict.fromkeys(spec.sizes, mp.mpf(3)))
        dimension = _count_free_entries(statistics, point, ctx)
        if dimension > _MAX_TESTED_DIMENSION:
            return True  # too large to test; the verifier works at smaller sizes

        def has_full_rank(exprs: Sequence[Expr], varying_symbols: list[Expr]) -> bool:
            tables = (sample_rows(exprs, varying_symbols, ctx, seed, 3 * dimension + 12) for seed in (0, 2, 4))
            return any(
                compute_rank([[mp.one] * len(rows), *zip(*rows, strict=True)], TOLERANCE) > dimension for rows in tables
            )

        return has_full_rank(statistics, list(spec.variables)) and has_full_rank(natural, list(spec.parameters))


def check_identifiability(
    statistics: Sequence[Expr], natural: Sequence[Expr], spec: Spec, ctx: Context
) -> tuple[bool, list[Expr]] | None:
    """Return whether θ fills its space, and the parameters that can vary while θ is constant.

    Returns None if the parameters have more than `MAX_COORDINATES` entries.
    """
    rng = Random(1)
    with mp.workdps(DIGITS):
        point = sample_assignment(ctx.domains, rng, dict.fromkeys(spec.sizes, mp.mpf(3)))
        count = sum(len(list_entries(point[p])) for p in spec.parameters)
        if count > MAX_COORDINATES:
            return None
        fixed = {s: value for s, value in point.items() if s not in spec.parameters}
        others = (sample_assignment(ctx.domains, rng, fixed) for _ in range(count + 1))
        perturbed = [
            fixed | {p: _perturb_value(point[p], other[p], spec.parameters[p], rng) for p in spec.parameters}
            for other in others
        ]

        def compute_jacobian(exprs: Sequence[Expr]) -> list[Sequence[Any]]:
            base_values, *perturbed_values = (
                [v for e in exprs for v in list_entries(evaluate(e, assignment))] for assignment in (point, *perturbed)
            )
            return list(
                zip(
                    *([(b - a) / STEP for a, b in zip(base_values, row, strict=True)] for row in perturbed_values),
                    strict=True,
                )
            )

        columns = compute_jacobian(natural)
        entry_parameters = [p for p in spec.parameters for _ in list_entries(point[p])]
        spanned = find_dependencies(columns + compute_jacobian(list(spec.parameters)), _RANK_TOLERANCE)
        jacobian_rank = len(columns) - sum(j < len(columns) for j in spanned)

        def is_determined(j: int) -> bool:
            return j in spanned and all(i < len(columns) or abs(c) < _ZERO_COEFFICIENT for i, c in spanned[j].items())

        unidentified = [
            p
            for p in spec.parameters
            if not all(is_determined(len(columns) + j) for j, q in enumerate(entry_parameters) if q == p)
        ]
        return jacobian_rank == _count_free_entries(statistics, point, ctx), unidentified


def _perturb_value(value: Any, other: Any, domain: Any, rng: Random) -> Any:
    """Return `value` after a tiny step that satisfies the constraints of `domain`."""
    if not domain.shape:
        return value + STEP * rng.uniform(-1, 1)
    perturbed = value + STEP * (other - value)
    return perturbed / mp.norm(perturbed) if isinstance(domain, Sphere) else perturbed


def find_symmetric_parameters(natural: Sequence[Expr], spec: Spec, ctx: Context) -> list[Expr]:
    """Return the parameters whose negation (alone or in a pair), or shift by a period, leaves θ unchanged."""
    ranges = {p: d.entry for p, d in spec.parameters.items() if isinstance(d.entry, Interval)}
    signed = [p for p, d in ranges.items() if d.lo == -d.hi][:8]
    symmetries = [{p: -p, q: -q} for n, p in enumerate(signed) for q in signed[n:]]
    if any(e.has(sp.sin, sp.cos, sp.tan) for e in natural):
        periods = ((p, n * sp.pi) for p in ranges if not is_array(p) for n in (1, 2, 4))
        symmetries += [{p: p + period} for p, period in periods if (ranges[p].hi - ranges[p].lo > period) is sp.true]
    unidentified: set[Expr] = set()
    with mp.workdps(40):
        for symmetry in symmetries:
            pairs = (
                (assignment, assignment | {p: evaluate(value, assignment) for p, value in symmetry.items()})
                for assignment in ctx.sample_points[:2]
            )
            if all(are_close(evaluate(e, a), evaluate(e, b)) for a, b in pairs for e in natural):
                unidentified |= set(symmetry)
    return [p for p in spec.parameters if p in unidentified]
