"""Evaluate one element in mpmath, at the precision that it needs, or as a limit."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.features import _HAS_EXPONENTIALS
from expfam_sym.kernels.precision import _DOUBLE, _TOLERANCE, Array, _Function, _get_mpmath

_UNDERFLOW_SCALE = 1e-313  # an error that is accepted beside it rounds to 0, so a value that underflows gains no sign

_MAX_RESOLVED_EXPONENT = 200  # beside 1, exp(−x) of a larger x needs the last precisions, or is lost in all of them

_MAX_SMALL_ENTRY_COUNT = 1024  # of a matrix for which every precision is tried, and then a limit

_MAX_MATRIX_WORK = 3_000_000  # multiplications in one factorization, each of which takes a microsecond or two


def _list_matrix_shapes(args: Sequence[Array], ranks: Sequence[int]) -> list[tuple[int, int]]:
    return [x.shape[-2:] for x, rank in zip(args, ranks, strict=True) if rank == 2]


def _has_large_matrix(args: Sequence[Array], ranks: Sequence[int]) -> bool:
    return any(rows * columns > _MAX_SMALL_ENTRY_COUNT for rows, columns in _list_matrix_shapes(args, ranks))


def _exceeds_work_limit(args: Sequence[Array], ranks: Sequence[int]) -> bool:
    return any(m * n * (min(m, n) + 4) > _MAX_MATRIX_WORK for m, n in _list_matrix_shapes(args, ranks))


def _raise_precision(variants: Sequence[_Function], point: Sequence[Array], precisions: Sequence[int]) -> Any:
    """Return each output with its error, at the first precision that is enough, and whether one was."""
    best: list[Any] = []
    for bits, variant in itertools.product(precisions, variants):
        xp = _get_mpmath(bits)
        with contextlib.suppress(ArithmeticError, ValueError, NotImplementedError, TypeError):  # as for a complex power
            values, bounds = variant(xp, *(xp.number(np.asarray(x)[None]) for x in point))
            pairs = zip(values, bounds, strict=True) if isinstance(values, tuple) else [(values, bounds)]
            outputs = [np.broadcast_arrays(xp.number(value), xp.number(bound) * xp.eps) for value, bound in pairs]
            entries = (entry for value, error in outputs for entry in zip(value.flat, error.flat, strict=True))
            if all(e == -xp.inf or e <= _TOLERANCE * (abs(v) + _UNDERFLOW_SCALE) < xp.inf for v, e in entries):
                return outputs, True
            best = outputs if not best or all(np.all(value == value) for value, _ in outputs) else best
    return best, False


def _evaluate_point(formula: Any, point: list[Array]) -> tuple[Array, ...]:
    """Return the outputs of a `_Formula` at one point; none if they have neither a value nor a limit."""
    if formula.ranks and _has_large_matrix(point, formula.ranks):
        precisions = () if _exceeds_work_limit(point, formula.ranks) else (192, 1280)
        outputs, has_converged = _raise_precision(formula.variants, point, precisions)
        return tuple(np.asarray(value, float) for value, _ in outputs if has_converged)
    outputs, has_converged = _raise_precision(formula.variants, point, (128, 384, 1280))
    # The next precision is slow, and does not resolve a singularity. But extreme inputs can cancel until then.
    is_extreme = any(_MAX_RESOLVED_EXPONENT < x < np.inf or 0 < x < 1e-130 for x in abs(np.concatenate(point, None)))
    if not has_converged and (is_extreme or (outputs and all(np.all(abs(value) < np.inf) for value, _ in outputs))):
        outputs, has_converged = _raise_precision(formula.variants, point, (2560,))
    values = tuple(np.asarray(value, float) for value, _ in outputs)
    if _HAS_EXPONENTIALS:  # what has cancelled to noise beyond the range of float64 is no overflow
        noise = [np.isinf(x) & (abs(v) < e) & (e < np.inf) for x, (v, e) in zip(values, outputs, strict=True)]
        if any(map(np.any, noise)):
            return tuple(np.where(is_noise, np.nan, x) for is_noise, x in zip(noise, values, strict=True))
    is_infinite = any(np.isinf(v).any() for v in values) and not any(np.isnan(v).any() for v in values)
    if _HAS_EXPONENTIALS and is_infinite and not has_converged and _may_have_cancelled(formula, point):
        if _compute_limit(formula, point):  # a true pole has values next to it
            return values
        values, is_infinite = tuple(np.where(np.isinf(v), np.nan, v) for v in values), False
    if has_converged or is_infinite:
        return values
    if limit := _compute_limit(formula, point):
        return limit
    if (last := _raise_precision(formula.variants, point, (5120,)))[1]:
        return tuple(np.asarray(value, float) for value, _ in last[0])
    return tuple(np.where(e <= _TOLERANCE * abs(v), x, np.nan) for x, (v, e) in zip(values, outputs, strict=True))


def _may_have_cancelled(formula: Any, point: list[Array]) -> bool:
    """Return whether an infinite value may be due to exp(−x) of a large x, and is not an overflow."""
    with contextlib.suppress(NotImplementedError), np.errstate(over="raise"):
        try:
            formula.variants[0](_DOUBLE, *point)
        except FloatingPointError:
            return False
    return any(np.any((abs(x) > _MAX_RESOLVED_EXPONENT) & np.isfinite(x)) for x in point)


def _find_inward_steps(formula: Any, point: list[Array], fixed_count: int, side: int) -> list[Array]:
    """Return a small step into the domain, or 0, for each entry of the inputs after the first `fixed_count`."""
    sizes = [min(size, 1 / size) for size in abs(np.concatenate(point, None)) if 0 < size < np.inf]
    # A zero has no scale of its own: it moves by less than any other entry could notice.
    minimum_step = max(min(sizes, default=1) / (16 * len(sizes) + 16), 1e-310)
    steps, moved = [np.zeros(x.shape) for x in point], list(map(np.array, point))
    positions = [(n, index) for n in range(fixed_count, len(point)) for index in np.ndindex(point[n].shape)]
    # Zeros go last: under a joint constraint the other entries must first make room for them.
    for n, index in sorted(positions, key=lambda position: point[position[0]][position[1]] == 0):
        x = point[n][index]
        step = (side * x or minimum_step) * (1 - n / (2 * len(point)))  # unequal, to leave a singularity at a = b too
        if formula.ranks and len(index) == 1:
            step *= 1 - index[0] / (3 * len(point[n]))
        for trial in [np.sign(x) / minimum_step] if np.isinf(x) else (step, -step, 0):
            steps[n][index], moved[n][index] = trial, x + trial * 2.0**-40
            if all(map(np.all, formula.compute_masks([entry[()] for entry in moved]))):
                break
    return steps


def _compute_limit(formula: Any, point: list[Array]) -> tuple[Array, ...]:
    """Return the limit of the outputs from inside the domain, as infinite inputs grow; none if they fail on the way."""
    xp, valid_count = _get_mpmath(384), formula.valid.__code__.co_argcount if formula.valid else 0
    variable_count = formula.variable_count or (len(point) - valid_count) % len(point)
    # Where the masks do not know the whole domain, the way into it may lead away from 0.
    for fixed_count, side in itertools.product(dict.fromkeys((variable_count, 0)), (-1, 1)):
        pairs, sequence = list(zip(point, _find_inward_steps(formula, point, fixed_count, side), strict=True)), []
        for scale in (xp.mp.ldexp(1, -exponent) for exponent in (64, 128, 256)):
            moved = [xp.where(np.isinf(x), xp.number(s) / scale, xp.number(x) + xp.number(s) * scale) for x, s in pairs]
            outputs, has_converged = _raise_precision(formula.variants, moved, (384, 1280, 2560))
            if not has_converged:
                break
            sequence.append(outputs)
        else:
            extrapolate, terms = np.vectorize(_extrapolate_limit, [float]), zip(*sequence, strict=True)
            return tuple(extrapolate(a, b, c, 4 * (e + f) + abs(c) * 2.0**-300) for (a, _), (b, e), (c, f) in terms)
    return ()


def _extrapolate_limit(a: Any, b: Any, c: Any, error: Any) -> float:
    """Estimate the limit of a sequence from three terms."""
    first, second = b - a, c - b
    if abs(second) <= error or abs(second) <= 1e-3 * abs(first):
        return 0.0 if abs(c) <= abs(second) else float(c)
    if abs(second) >= 0.9 * abs(first):
        return np.inf if second > 0 else -np.inf
    # Slow convergence, as of 1/log: Aitken's extrapolation can recognize 0, but has too few digits for more.
    return 0.0 if abs(c + second * second / (first - second)) < abs(c) / 8 else np.nan
