"""Quadrature in one scalar variable: double-exponential rules between the density's kinks, poles and peaks.

Integers are summed directly in a window around each split point. Between the windows the terms vary slowly, and the
Euler-Maclaurin formula turns their sum into an integral, so a power-law tail is summed completely.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Finite, Mixed, Scalars, Union
from expfam_sym.symbolic.evaluate import Assignment, evaluate
from expfam_sym.verification.accuracy.arrays import EPS, FloatArray, IndexArray
from expfam_sym.verification.accuracy.batch import BatchEvaluator, get_free_symbols
from expfam_sym.verification.accuracy.nodes import (
    SEED_SHIFT,
    DiscretizedDensity,
    QuadratureRule,
    RuleKind,
    compute_log_density,
)
from expfam_sym.verification.accuracy.singularities import STEP_FUNCTIONS, find_critical_expressions

LOG_NODE_RANGE = 230  # nodes come within exp(−230) of a finite endpoint, and extend to exp(230)
# The step and the half-width of the directly summed windows, at each level of refinement.
REFINEMENTS = ((1 / 32, 400), (1 / 128, 3200), (1 / 512, 25_600))
TARGET_RTOL = 1e-10  # a tenth of the accuracy guarantee of a numeric normaliser
STALL_RTOL = 1e-5  # below this, an error that refinement does not halve is due to rounding
MAX_ENUMERATED_COUNT = 5000  # a smaller finite range of integers is summed term by term
MAX_EXACT_INTEGER = 1e15
EULER_MACLAURIN_RTOL = 1e-3  # the omitted corrections, relative to the two terms at the end of a window

SCAN_STEP = 1 / 16
MAX_SPLIT_POINT_COUNT = 24
MAX_ROOT_COUNT, MAX_PEAK_COUNT = 8, 4  # roots of one expression, and peaks of the density
MAX_BRACKET_REFINEMENT_COUNT = 12
# Split points closer than this are duplicates.
SPLIT_POINT_RTOL, SPLIT_POINT_ATOL = 1e-13, 1e-30
# In the second difference of the log-density: a peak above the first value needs a split point, and is located once
# the difference is below the second.
MIN_PEAK_CURVATURE, RESOLVED_PEAK_CURVATURE = 0.5, 0.01
# A rule comes only within exp(−LOG_NODE_RANGE) of its length to an endpoint, so a very long interval is split here.
LARGE_SPLIT_POINTS = (1e20, 1e90, 1e160, 1e230)


class Segment(NamedTuple):
    """Ascending abscissas, with the corresponding fields of `QuadratureRule`."""

    abscissas: FloatArray
    log_weight: FloatArray
    group: IndexArray
    relative_error: FloatArray
    truncation_error: FloatArray


def discretize_univariate(
    density: Expr, x: Expr, domain: Scalars, assignment: Assignment, seed: int
) -> DiscretizedDensity:
    """Evaluate `density` on a rule that is refined until its error reaches `TARGET_RTOL` or stops falling."""

    def evaluate_all(exprs: tuple[Expr, ...]) -> FloatArray:
        return np.array([float(evaluate(expr, assignment)) for expr in exprs])

    point_masses = []
    if isinstance(domain, Mixed):
        # A point mass has no neighbours, so a node that cannot be evaluated adds nothing to its error.
        segment = _make_sum_segment(evaluate_all(domain.mass_points))
        point_masses = [segment._replace(truncation_error=np.zeros(len(domain.mass_points)))]
        domain = domain.continuous

    def join_segments(segments: list[Segment], kind: RuleKind) -> DiscretizedDensity:
        joined = Segment(*map(np.concatenate, zip(*segments, *point_masses, strict=True)))
        if not len(joined.abscissas):
            raise NotImplementedError("the support has no float64 node that is distinct from its endpoints")
        rule = QuadratureRule(kind, {x: joined.abscissas}, *joined[1:], int(joined.group.max()))
        return DiscretizedDensity(density, assignment, rule)

    if isinstance(domain, Finite):
        return join_segments([_make_sum_segment(evaluate_all(domain.values))], RuleKind.DIRECT_SUM)
    intervals = domain.pieces if isinstance(domain, Union) else (domain,)
    bounds = [tuple(evaluate_all((interval.lo, interval.hi)).tolist()) for interval in intervals]
    if domain.discrete:
        bounds = [(np.ceil(lower), np.floor(upper)) for lower, upper in bounds]
    bounds = [(lower, upper) for lower, upper in bounds if lower < upper + domain.discrete]
    if not bounds:
        raise NotImplementedError("the support is empty at these parameter values")
    if domain.discrete and bounds[0][1] - bounds[0][0] < MAX_ENUMERATED_COUNT:
        return join_segments([_make_sum_segment(np.arange(bounds[0][0], bounds[0][1] + 1))], RuleKind.DIRECT_SUM)

    split_points = [_find_split_points(density, x, assignment, lower, upper) for lower, upper in bounds]
    has_steps = any(x in get_free_symbols(call) for call in density.atoms(*STEP_FUNCTIONS))
    shift, best = SEED_SHIFT * seed % 1, None
    for step, half_width in REFINEMENTS:
        if domain.discrete:
            segments = _make_integer_segments(split_points[0], half_width, step, shift, has_steps)
        else:
            segments = [_make_integral_segment(a, b, step, shift) for row in split_points for a, b in pairwise(row)]
        current = join_segments(segments, RuleKind.DIRECT_SUM if domain.discrete else RuleKind.QUADRATURE)
        if current.is_divergent:
            return current
        has_stalled = best is not None and best.error / 2 < current.error < STALL_RTOL
        best = current if best is None or current.error < best.error else best
        if best.error < TARGET_RTOL or has_stalled:
            break
    assert best is not None
    return best


def _make_sum_segment(abscissas: FloatArray) -> Segment:
    count = len(abscissas)
    # A term that cannot be evaluated may begin a long run of them, so its neighbour's error is very large.
    truncation_error = np.full(count, max(count, 1e6))
    return Segment(abscissas, np.zeros(count), np.zeros(count, int), np.zeros(count), truncation_error)


def _make_integral_segment(lower: float, upper: float, step: float, shift: float) -> Segment:
    """Return the tanh-sinh rule, or the exp-sinh rule if one bound is infinite."""
    max_index = int(math.asinh(LOG_NODE_RANGE / 2) / step)
    indices = np.arange(-max_index, max_index + 1)
    t = (indices + shift) * step
    s, log_weight = 2 * np.sinh(t), np.log(2 * step * np.cosh(t))
    if math.isfinite(lower) and math.isfinite(upper):
        distance, endpoint = (upper - lower) / (1 + np.exp(np.abs(s))), np.where(s < 0, lower, upper)
        abscissas = endpoint + np.where(s < 0, distance, -distance)
        log_weight += np.log(distance) - np.log1p(np.exp(-np.abs(s)))
    else:
        direction, endpoint = (1, np.array(lower)) if math.isfinite(lower) else (-1, np.array(upper))
        distance = np.exp(direction * s)
        abscissas = endpoint + direction * distance
        log_weight += direction * s
    # Near an endpoint other than 0, rounding changes the distance to it by this fraction.
    rounding_error = EPS * np.abs(endpoint) / distance
    is_kept = rounding_error < 0.5
    relative_error, truncation_error = rounding_error[is_kept], np.full(is_kept.sum(), 2 / step)
    relative_error[:1] += truncation_error[:1]
    relative_error[-1:] += truncation_error[-1:]
    return Segment(abscissas[is_kept], log_weight[is_kept], 1 + indices[is_kept] % 2, relative_error, truncation_error)


def _make_integer_segments(
    split_points: list[float], half_width: int, step: float, shift: float, has_steps: bool
) -> list[Segment]:
    """Return direct sums around `split_points`, and integrals between them unless the density `has_steps`."""
    lower, upper = split_points[0], split_points[-1]
    windows: list[list[float]] = []
    for center in (round(point) for point in split_points if abs(point) < MAX_EXACT_INTEGER):
        if windows and center - half_width <= windows[-1][1] + half_width:
            windows[-1][1] = min(center + half_width, upper)
        else:
            windows.append([max(center - half_width, lower), min(center + half_width, upper)])
    if not windows:
        raise NotImplementedError(f"the support has no split point below {MAX_EXACT_INTEGER:g} in magnitude")

    def approximate_sum(first: float, last: float) -> list[Segment]:
        return [] if first > last or has_steps else [_make_integral_segment(first - 0.5, last + 0.5, step, shift)]

    segments = approximate_sum(lower, windows[0][0] - 1)
    for (first, last), (next_first, *_) in zip(windows, [*windows[1:], [upper + 1]], strict=True):
        segment = _make_sum_segment(np.arange(first, last + 1, dtype=float))
        for outer, inner, is_interior in ((0, 1, first > lower), (-1, -2, last < upper)):
            if is_interior:
                # The Euler-Maclaurin term in the first derivative, as a finite difference.
                segment.log_weight[[outer, inner]] = np.log([1 + 1 / 24, 1 - 1 / 24])
                segment.relative_error[[outer, inner]] = 10 * half_width if has_steps else EULER_MACLAURIN_RTOL
        segments += [segment, *approximate_sum(last + 1, next_first - 1)]
    return segments


def _find_split_points(density: Expr, x: Expr, assignment: Assignment, lower: float, upper: float) -> list[float]:
    """Return `lower`, `upper`, and the points between them at which the nodes must be dense."""

    def evaluate_at(expr: Expr, abscissas: FloatArray) -> FloatArray:
        return BatchEvaluator(assignment, {x: abscissas}).evaluate(expr)

    def evaluate_log_density(abscissas: FloatArray) -> FloatArray:
        log_density, _ = compute_log_density(density, BatchEvaluator(assignment, {x: abscissas}))
        return np.nan_to_num(log_density, nan=-np.inf, neginf=-np.inf)

    large_points = [
        math.copysign(point, bound)
        for bound in (lower, upper)
        for point in LARGE_SPLIT_POINTS
        if 1e9 * point < abs(bound) < np.inf
    ]
    split_points = sorted([lower, *(point for point in (0.0, *large_points) if lower < point < upper), upper])
    scan_segments = [_make_integral_segment(a, b, SCAN_STEP, 0) for a, b in pairwise(split_points)]
    grid = np.unique(np.concatenate([segment.abscissas for segment in scan_segments]))
    batch, candidates = BatchEvaluator(assignment, {x: grid}), []
    for expr in find_critical_expressions(density, x):
        signs = np.sign(batch.evaluate(expr))
        signed_indices = np.flatnonzero(np.abs(signs) == 1)
        brackets = [(grid[i], grid[j]) for i, j in pairwise(signed_indices.tolist()) if signs[i] != signs[j]]
        brackets.sort(key=lambda bracket: abs(bracket[0]))
        candidates += [_refine_root(partial(evaluate_at, expr), a, b) for a, b in brackets[:MAX_ROOT_COUNT]]

    log_density = evaluate_log_density(grid)
    rise, fall = log_density[1:-1] - log_density[:-2], log_density[1:-1] - log_density[2:]
    peaks = np.flatnonzero((rise >= 0) & (fall >= 0) & (rise + fall > MIN_PEAK_CURVATURE) & np.isfinite(rise + fall))
    highest_peaks = sorted(peaks, key=lambda i: -log_density[i + 1])[:MAX_PEAK_COUNT]
    candidates += [_refine_peak(evaluate_log_density, grid[i], grid[i + 2]) for i in highest_peaks]
    for candidate in candidates:
        min_distance = SPLIT_POINT_RTOL * abs(candidate) + SPLIT_POINT_ATOL
        if len(split_points) < MAX_SPLIT_POINT_COUNT and all(abs(candidate - p) > min_distance for p in split_points):
            split_points.append(candidate)
    return sorted(split_points)


def _refine_root(function: Callable[[FloatArray], FloatArray], lower: float, upper: float) -> float:
    for _ in range(MAX_BRACKET_REFINEMENT_COUNT):
        grid = np.linspace(lower, upper, 257)
        signs = np.sign(function(grid))
        index = max(int(np.argmax(signs != signs[0])), 1)
        lower, upper = grid[index - 1], grid[index]
        if signs[index] == 0 or upper - lower <= EPS * abs(upper):
            break
    return float(upper)


def _refine_peak(function: Callable[[FloatArray], FloatArray], lower: float, upper: float) -> float:
    for _ in range(MAX_BRACKET_REFINEMENT_COUNT):
        grid = np.linspace(lower, upper, 65)
        values = function(grid)
        index = min(max(int(values.argmax()), 1), len(grid) - 2)
        lower, upper = grid[index - 1], grid[index + 1]
        if 2 * values[index] - values[index - 1] - values[index + 1] < RESOLVED_PEAK_CURVATURE:
            break
    return float(grid[index])
