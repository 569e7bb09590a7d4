"""The dual F and its divergence at a μ within rounding of a boundary where F is infinite, as T(x) is."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.elementary import _evaluate_piecewise
from expfam_sym.kernels.evaluation import _Formula
from expfam_sym.kernels.masks import _to_floats
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, _TOLERANCE, Array, _all, _any, _Function, _get_mpmath

_INWARD_STEP = 2.0**-30  # relative to the largest entry of a block; a search in long double resolves it

_OUTWARD_STEP = -(2.0**-48)  # 16 ulps of that entry

_MAX_INNER_ERROR = 1e-3  # of a divergence above 1 after the inward step, which rules out cancellation

_MAX_STEP_SCALE = 1e4  # keeps those steps short of b

_RESOLUTION_ULPS = 32  # of the working precision; a point that is still outside after such a step is so exactly


def _are_positive(formula: _Function, points: Array) -> Array:
    """Return for which columns of `points` every output is positive. 128 bits hold any product of two floats."""
    is_positive, pending = np.zeros(points.shape[1], bool), np.arange(points.shape[1])
    for xp in (_EXTENDED, _get_mpmath(128)):
        with contextlib.suppress(NotImplementedError):
            pairs = list(zip(*formula(xp, *map(xp.number, points[:, pending])), strict=True))
            is_positive[pending] = np.all([value > bound * xp.eps * 4 for value, bound in pairs], 0)
            is_negative = np.any([value < bound * xp.eps * -4 for value, bound in pairs], 0)
            pending = pending[~is_positive[pending] & ~is_negative]
    return is_positive


def _step_inward(margins: _Function, points: Array) -> Array:
    """Return the `points` with each coordinate moved by an ulp of float64, if that raises the smallest margin."""

    def compute_margin(at: Array) -> Array:
        return np.min(margins(_EXTENDED, *at)[0], 0)

    points, steps = _EXTENDED.number(points), np.spacing(points) * np.eye(len(points))[..., None]
    return points + sum(np.sign(compute_margin(points + step) - compute_margin(points)) * step for step in steps)


@np.errstate(all="ignore")
def _evaluate_from_boundary(formula: _Formula, is_near: _Function, margins: _Function, *inputs: Array) -> Array:
    """Return `formula`, or ∞ where μ `is_near` the boundary and one of its `margins` from it is not positive."""

    def evaluate_near(xp: object, *args: Array) -> Array:
        points = np.array(np.broadcast_arrays(*args))
        values = np.where(formula.compute_masks(list(points))[0], np.inf, np.nan) + np.zeros(points.shape[1:])
        values, points = np.ravel(values), points.reshape(len(args), -1)
        pending = np.flatnonzero((values > 0) & _are_positive(margins, points))
        # Rounding such a μ matters more than the error of long double, and than a step that long double resolves.
        moves = _EXTENDED.number, functools.partial(_step_inward, margins)
        for move, variant in itertools.product(moves, formula.variants):
            if not len(pending):
                break
            with contextlib.suppress(NotImplementedError):
                values[pending], error_bound = variant(_EXTENDED, *move(points[:, pending]))
                pending = pending[~(4 * _EXTENDED.eps * error_bound < 1 + abs(values[pending]))]
        else:
            values[pending] = formula.evaluate(*points[:, pending])
        return values.reshape(np.broadcast(*args).shape)[()]

    args = _to_floats(*inputs)
    mask = mask & np.isfinite(sum(args)) if _any(mask := is_near(*args)) else mask
    return _evaluate_piecewise(mask, evaluate_near, lambda _, *at: formula.evaluate(*at), _DOUBLE, *args)


def _locate_boundary(
    xp: Any, divergence: _Function, *inputs: Array, ranks: Sequence[int], is_searched: bool = False
) -> tuple[Array, Array]:
    """Return `divergence(xp, *a, *b, *known)`, as final where a is within rounding of the boundary; ∞ if beyond it.

    That needs no formula for the mean space: it is convex, so the line from b through a leaves it once.
    """
    value, error_bound = divergence(xp, *inputs)
    if xp.eps >= _DOUBLE.eps or _all((value < 1) | (xp.eps * error_bound < _TOLERANCE * value)):
        return value, error_bound
    a, b, known = inputs[: len(ranks)], inputs[len(ranks) : 2 * len(ranks)], inputs[2 * len(ranks) :]
    scale: Array = _MAX_STEP_SCALE
    for x, y, rank in zip(a, b, ranks, strict=True):
        size, distance = (abs(np.asarray(z, float)).max(tuple(range(-rank, 0))) for z in (x, y - x))
        scale = np.fmin(scale, np.where(size > 0, size / distance, np.nan))

    def evaluate_at(step: float) -> Any:
        moved = (x + (y - x) * (step * scale[(..., *[None] * r)]) for x, y, r in zip(a, b, ranks, strict=True))
        return divergence(xp, *moved, *b, *known)

    (inner, inner_bound), (outer, _) = map(evaluate_at, (_INWARD_STEP, _OUTWARD_STEP))
    is_near = (inner > 1) & (xp.eps * inner_bound < _MAX_INNER_ERROR) & (outer != outer)
    is_outside = value != value
    if xp is _EXTENDED:  # where a point just inside may round to one outside, and a search may fail there
        nearest = evaluate_at(_RESOLUTION_ULPS * xp.eps)[0] if not is_searched else 0
        is_outside = is_outside & (nearest != nearest)
    is_final = is_near & (is_outside | (xp.eps * error_bound < value / 4))
    return xp.where(is_near & is_outside, xp.inf, value), xp.where(is_final, -xp.inf, error_bound)
