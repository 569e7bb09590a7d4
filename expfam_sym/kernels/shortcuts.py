"""Stages that accept elements which would otherwise need mpmath, where that is slow."""

import functools
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _flatten_blocks, _get_core_shapes
from expfam_sym.kernels.multiprecision import _exceeds_work_limit, _has_large_matrix
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, _TOLERANCE, Array, _call_with_traps

_CONDITION_TOLERANCE = 1e-15  # an error bound is also small enough if it is below this times Σ|input · derivative|

_LARGE_MATRIX_TOLERANCE = 5e-10  # the relative error bound for a matrix that is too large for mpmath

_MIN_SHORTCUT_COUNT = 8  # for fewer elements mpmath is quick enough, and it gets an exact 0 right


def _call_in_range(variant: Any, xp: Any, args: Any) -> Any:
    try:
        return _call_with_traps(variant, xp, args)
    except FloatingPointError:
        raise NotImplementedError("no shortcut applies after an overflow or underflow") from None


@np.errstate(all="ignore")
def _accept_by_condition_number(formula: Any, variant: Any, xp: Any, *args: Array) -> tuple[Any, Any]:
    """Return a variant, with a bound of 0 where its error is less than the rounding of the inputs causes."""

    def evaluate_rows(*point: Array) -> tuple[Any, Array, Array]:
        value, error_bound = _call_in_range(variant, xp, point)
        outputs = [*value, *error_bound] if type(value) is tuple else [value, error_bound]
        if formula.ranks:
            count = len(outputs) // 2
            cores = _get_core_shapes(outputs[:count], formula.output_ranks or [0] * count)
            rows = _flatten_blocks([*outputs, np.empty(batch_shape)], [*cores, *cores, ()]).T[:-1]
        else:
            rows = np.array(np.broadcast_arrays(*outputs, np.empty(batch_shape))[:-1])
        return value, rows[: len(rows) // 2], rows[len(rows) // 2 :]

    shapes = [x.shape[: x.ndim - formula.ranks[n]] if formula.ranks else x.shape for n, x in enumerate(args)]
    batch_shape, step = np.broadcast_shapes((1,), *shapes), xp.eps * 2**15
    result, value, error_bound = evaluate_rows(*args)
    tolerance, error = _TOLERANCE * abs(value), xp.eps * error_bound
    for n, x in enumerate(args):
        if not np.any((error > tolerance) & (error < 1e-3 * (1 + abs(value)))):
            break
        # An array moves in a generic direction. It depends on the entries alone, so that it keeps a symmetry.
        scale = 1 - np.frexp(x)[0] * 2**20 % 1 if formula.ranks and formula.ranks[n] else 1
        forward, backward = ([*args[:n], x * (1 + side * scale), *args[n + 1 :]] for side in (step, -step))
        # An integer has no neighbors in its domain: it is exact.
        is_continuous = np.logical_and(*formula.compute_masks(forward)) & np.logical_and(
            *formula.compute_masks(backward)
        )
        if np.any(is_continuous):
            changes = evaluate_rows(*forward)[1] - value, value - evaluate_rows(*backward)[1]
            change = abs(sum(changes)) / 2 - abs(changes[0] - changes[1]) - 2 * (error + xp.eps * abs(value))
            tolerance = tolerance + np.where(is_continuous & (change > 0), _CONDITION_TOLERANCE / step * change, 0)
    bound = np.where(((error <= tolerance) & (tolerance < np.inf)).all(0), 0.0, np.inf)
    bounds = tuple(bound.reshape(-1, *[1] * rank) for rank in formula.output_ranks or [0] * len(value))
    return result, bounds if type(result) is tuple else bounds[0]


@np.errstate(all="ignore")
def _accept_poles(variant: Any, xp: Any, *args: Array) -> tuple[Array, Array]:
    """Return a variant, marked as final where it is an infinity, or exp(−∞), that only an input of 0 or 1 causes."""
    value, error_bound = _call_in_range(variant, xp, args)
    moved = [np.where(x == 0, 1e-18, np.where(x == 1, x - xp.eps, x))[()] for x in args]
    nearby, nearby_bound = _call_in_range(variant, xp, moved)
    is_pole = np.isinf(value) | (value == 0) & ~np.isfinite(error_bound)
    is_isolated = np.isfinite(nearby) & (nearby_bound * xp.eps <= _TOLERANCE * (abs(nearby) + 1e-308))
    return value, np.where(is_pole & is_isolated, -np.inf, np.inf)


def _accept_by_distance(formula: Any, variant: Any, xp: Any, *args: Array) -> tuple[Array, Array]:
    """Return a divergence's variant, with a bound of 0 where its error is less than rounding the inputs causes.

    A divergence is convex in one side, and 0 on the diagonal. So Σ|input · derivative| is at least its value over the
    largest relative difference between the two sides.
    """
    (value, error_bound), size, distance = variant(xp, *args), formula.side_size, 0
    with np.errstate(all="ignore"):
        for p, q, rank in zip(args, args[size : 2 * size], formula.ranks or [0] * size, strict=False):
            are_integers = (np.rint(p) == p) & (np.rint(q) == q)  # which may be exact
            ratios = np.where(p == q, 0, np.where(are_integers, np.inf, abs(p - q) / np.minimum(abs(p), abs(q))))
            distance = np.maximum(distance, ratios.max(tuple(range(-rank, 0))))
        is_accepted = xp.eps * error_bound * distance <= _CONDITION_TOLERANCE * abs(value)
    return value, np.where(is_accepted, np.minimum(error_bound, 0), error_bound)


def _accept_fewer_digits(variant: Any, xp: Any, *args: Array) -> tuple[Array, Any]:
    """Return a variant with its bound scaled to `_LARGE_MATRIX_TOLERANCE`."""
    (value, bound), factor = variant(xp, *args), _TOLERANCE / _LARGE_MATRIX_TOLERANCE
    return value, tuple(factor * b for b in bound) if type(value) is tuple else factor * bound


def _add_shortcuts(formula: Any, stages: list[Any], args: list[Array], count: int) -> list[Any]:
    """Return the (backend, variant) `stages` for `count` elements, with the shortcuts that suit `formula`."""
    if formula.side_size:  # the first variant cancels most, so it keeps its bound if there is another
        relaxed = {
            v: functools.partial(_accept_by_distance, formula, v) for v in formula.variants[1:] or formula.variants
        }
        stages = [(xp, relaxed.get(variant, variant) if xp is _EXTENDED else variant) for xp, variant in stages]
    if formula.ranks and _has_large_matrix(args, formula.ranks):
        stages += [(_EXTENDED, functools.partial(_accept_by_condition_number, formula, v)) for v in formula.variants]
        if _exceeds_work_limit(args, formula.ranks):
            stages += [(_EXTENDED, functools.partial(_accept_fewer_digits, v)) for v in formula.variants]
    elif count > _MIN_SHORTCUT_COUNT:
        by_condition = functools.partial(_accept_by_condition_number, formula, formula.variants[0])
        stages = [*stages, (_DOUBLE, by_condition), (_EXTENDED, by_condition)]
        # Long double is slow for many elements. But a divergence needs its other variants first.
        if not formula.side_size and stages[0][0] is _DOUBLE:
            stages.insert(0, stages.pop(-2))
    if not formula.is_tuple and not any(formula.output_ranks) and 2 not in formula.ranks:
        stages = [*stages, (_EXTENDED, functools.partial(_accept_poles, formula.variants[0]))]
    return stages
