"""The zero of a monotone formula, with an error bound, so that a search can be the body of a formula."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import _DOUBLE, Array, _all, _any, _Function, _get_maximum

_MAX_UNBRACKETED_STEPS = 12  # an ordinary root takes about five


def _map_from_reals(xp: Any, t: Array, lower: Array, upper: Array) -> Array:
    """Map the real line onto (lower, upper), so that every order of magnitude near either bound has equal length."""
    has_lower, has_upper = lower > -np.inf, upper < np.inf
    growth = xp.exp(t)
    if _all(has_lower) and not _any(has_upper):
        return lower + growth * (1 + abs(lower))
    decay = xp.exp(-t)
    two_sided = _select_values(t < 0, lower + (upper - lower) / (1 + decay), upper - (upper - lower) / (1 + growth))
    one_sided = _select_values(has_lower, lower + growth * (1 + abs(lower)), upper - decay * (1 + abs(upper)))
    return _select_values(
        has_lower & has_upper, two_sided, _select_values(has_lower | has_upper, one_sided, growth - decay)
    )


def _map_to_reals(xp: Any, u: Array, lower: Array, upper: Array) -> Array:
    """Invert `_map_from_reals`."""
    has_lower, has_upper = lower > -np.inf, upper < np.inf
    left, right = (
        _select_values(has_lower, u - lower, 1 + abs(upper)),
        _select_values(has_upper, upper - u, 1 + abs(lower)),
    )
    t = xp.log(left) - xp.log(right)
    return t if _all(has_lower | has_upper) else _select_values(has_lower | has_upper, t, xp.arcsinh(u / 2))


def _split_bracket(xp: Any, a: Array, b: Array, lower: Array, upper: Array) -> Array:
    """Return a point between a and b that halves their orders of magnitude, or triples them towards a bound."""
    s, t = _map_to_reals(xp, a, lower, upper), _map_to_reals(xp, b, lower, upper)
    middle = _select_values(a == lower, t - 2 * abs(t) - 2, _select_values(b == upper, s + 2 * abs(s) + 2, (s + t) / 2))
    # Stop at the edge of the range of float64 before trying beyond it.
    middle = _select_values((middle > 705) & (s < 700), 705, _select_values((middle < -705) & (t > -700), -705, middle))
    u = _map_from_reals(xp, _select_values(abs(middle) < 3000, middle, xp.nan), lower, upper)
    largest = xp.maximum(-a, b)
    is_near_zero = (lower < 0) & (upper > 0) & (largest < 1) & (lower < a) & (b < upper)
    if _any(is_near_zero):  # a zero inside the interval has orders of magnitude around it too
        sign = _select_values(b > -a, 1, -1)
        closer = xp.maximum(largest * xp.minimum(largest, 0.25), xp.minimum(1e-305, largest / 2**30))
        u = _select_values(
            is_near_zero, sign * _select_values((a <= 0) & (b >= 0), closer, xp.sqrt(abs(a)) * xp.sqrt(abs(b))), u
        )
    is_inside = (a < u) & (u < b)
    if _all(is_inside):
        return u
    # The map has no resolution left: in a narrow bracket, or near a bound other than 0, which short steps can approach.
    bound, point = _select_values(a == lower, a, b), _select_values(a == lower, b, a)
    short_step = _select_values(abs(point - bound) < abs(bound), bound + (point - bound) / 16, xp.nan)
    return _select_values(is_inside, u, _select_values(t - s < 1500, (a + b) / 2, short_step))


@functools.lru_cache
def _list_start_points(lower: float, upper: float) -> list[Array]:
    return [_map_from_reals(_DOUBLE, t, np.float64(lower), np.float64(upper)) for t in (-0.9, 1.5, 0.3)]


def _find_scalar_root(xp: Any, residual: _Function, lower: float, upper: float) -> tuple[Array, Array] | None:
    """Return the zero of a scalar residual in float64, if steps without a bracket converge to it."""
    u0, u1, u = _list_start_points(lower, upper)
    if type(f0 := residual(xp, u0)[0]) is np.ndarray:
        return None
    f1 = residual(xp, u1)[0]
    for _ in range(_MAX_UNBRACKETED_STEPS):
        f, error_bound = residual(xp, u)
        distance, change = u1 - u, f - f1
        secant, slope_ratio = distance * f / change, distance / (u0 - u) * (f - f0) / change
        step = secant / (1 + (1 - slope_ratio) * f1 / (f0 - f1))
        if abs(distance) <= 1e-3 * abs(u) and abs(slope_ratio - 1) < 0.5:  # the points are near enough to give a slope
            if not abs(change) > 16 * xp.eps * error_bound:
                return None
            if abs(step - secant) <= 64 * xp.eps * min(abs(u), u - lower, upper - u):
                return (u + step, error_bound * abs(distance / change)) if lower < u + step < upper else None
        u0, f0, u1, f1, u = u1, f1, u, f, u + step
        if not lower < u < upper:  # move towards the bound on the side of the root
            bound, nearest = (lower, min(u0, u1)) if secant < 0 else (upper, max(u0, u1))
            u = (7 * bound + nearest) / 8 if abs(bound) < np.inf else nearest + 4 * (nearest - u0 + nearest - u1)
    return None


def _find_root(
    xp: Any, residual: _Function, lower: Array, upper: Array, inputs: Sequence[Array]
) -> tuple[Array, Array]:
    """Return the zero in (lower, upper) of the monotone formula `residual(xp, u, *inputs)`, or nan.

    Each step interpolates a ratio of linear functions through the last three points, which is exact for a line and
    for c/u, and falls back on splitting the bracket. The residual always sees the whole batch.
    """

    def evaluate_residual(u: Array) -> tuple[Array, Array]:
        try:  # a bare number of mpmath's could not take the axis of a sum
            value, error_bound = residual(xp, u if xp.eps > 1e-30 else np.atleast_1d(u), *inputs)
        except ZeroDivisionError:  # in mpmath, which has one element at a time
            value = error_bound = xp.number(np.array([np.nan]))
        # A value whose error is unbounded does not even have a sign.
        return value if _get_maximum(error_bound) < np.inf else xp.where(
            error_bound < np.inf, value, xp.nan
        ), error_bound

    if xp.number is np.float64 and not (inputs or type(lower) is np.ndarray or type(upper) is np.ndarray):
        with contextlib.suppress(FloatingPointError):
            if result := _find_scalar_root(xp, residual, lower, upper):
                return result
    flags = []
    with np.errstate(all="ignore", over="call", under="call", call=lambda *flag: flags.append(flag)):
        root, root_error = _search_bracket(xp, evaluate_residual, xp.number(lower), xp.number(upper))
    if flags and xp.eps > 1e-30:
        residual(xp, root, *inputs)  # lets the caller see an overflow or underflow at the root itself
    return root, root_error


def _find_direction(xp: Any, evaluate: _Function, lower: Array, upper: Array) -> tuple[Array, ...]:
    """Return two points and their residuals, far enough apart to tell whether the function increases."""
    best: tuple[Array, ...] = ()
    for radius in (1.2, 4, 12, 30, 150, 700):
        u0, u1 = (
            _map_from_reals(xp, xp.number(0.3 - radius), lower, upper),
            _map_from_reals(xp, xp.number(0.3 + radius), lower, upper),
        )
        (f0, error0), (f1, error1) = evaluate(u0), evaluate(u1)
        difference = abs(f1 - f0)
        is_distinct = (difference > xp.eps * (error0 + error1)) | (difference == np.inf)
        candidate = (u0, f0, u1, f1, is_distinct)
        if best:
            candidate = (
                *(xp.where(best[4], x, y) for x, y in zip(best[:4], candidate, strict=False)),
                best[4] | is_distinct,
            )
        best = candidate
        if _all(best[4]) or _all(best[4] | (f0 != f0) & (f1 != f1) & (radius > 1)):
            break
    return best


def _select_values(condition: Array, a: Array, b: Array) -> Array:
    """Return `np.where`, at no cost when the elements agree, as they mostly do."""
    if type(condition) is not np.ndarray:
        return a if condition else b
    count = np.count_nonzero(condition)
    if count in (0, condition.size):
        return a if count else b
    a, b = np.asarray(a), np.asarray(b)
    if condition.size > 2000 and 0.03 < count / condition.size < 0.97 and a.dtype == b.dtype == np.float64:
        # `where` branches at each element, which is slow on a long and mixed mask. Blend the bits instead.
        first, second = a.view(np.int64), b.view(np.int64)
        return ((first ^ second) * condition ^ second).view(float)
    return np.where(condition, a, b)


def _search_bracket(xp: Any, evaluate: _Function, lower: Array, upper: Array) -> tuple[Array, Array]:
    divide, eps = xp.divide, xp.eps
    u0, f0, u1, f1, active = _find_direction(xp, evaluate, lower, upper)
    is_increasing, start, root, root_error = f1 > f0, u0, xp.nan, xp.nan
    is_left0, is_left1 = (f0 < 0) == is_increasing, (f1 < 0) == is_increasing
    a, b = (
        _select_values(is_left1, u1, _select_values(is_left0, u0, lower)),
        _select_values(is_left0, _select_values(is_left1, upper, u1), u0),
    )
    u = u1 + (u0 - u1) * divide(f1, f1 - f0)
    is_interpolated = active & (a < u) & (u < b)
    for count in range(130 if _any(active) else 0):
        if is_splitting := _any(active & ~is_interpolated):
            u = _select_values(is_interpolated, u, _split_bracket(xp, a, b, lower, upper))
            is_stalled = active & ~(is_interpolated | (a < u) & (u < b))
            if _any(is_stalled):
                # Either the sign changes between neighbouring numbers, or there is no zero. A residual that has
                # stopped falling will not reach one in any precision.
                has_sign_change = (
                    is_stalled & (lower < a) & (b < upper) & (abs(f0) + abs(f1) < np.inf) & ((f0 < 0) != (f1 < 0))
                )
                has_no_root = is_stalled & (abs(f1) >= abs(f0) * (1 - 1e-9)) & (f1 != 0) & ((a == lower) | (b == upper))
                root, root_error = (
                    _select_values(has_sign_change, u1, root),
                    _select_values(has_sign_change, 0, _select_values(has_no_root, -xp.inf, root_error)),
                )
                active = active & ~is_stalled
                if not _any(active):
                    break
        f, error_bound = evaluate(u)
        distance, change = u1 - u, f - f1
        secant = distance * divide(f, change)
        slope_ratio = divide(distance, u0 - u) * divide(f - f0, change)  # the ratio of two slopes: 1 for a line
        step = divide(secant, 1 + (1 - slope_ratio) * divide(f1, f0 - f1))
        trial, magnitude, scale, short_step = u + step, abs(f), abs(u), abs(secant)
        is_within_error = magnitude - eps * error_bound <= 0
        is_close = active & (is_within_error | (short_step <= 1e-7 * scale))
        if _any(is_close):
            ulp, width = eps * scale, abs(distance)
            if _any((lower != 0) & (lower > -np.inf) | (upper != 0) & (upper < np.inf)):
                scale = xp.minimum(scale, xp.minimum(u - lower, upper - u))
            # Only a neighbouring point gives the slope on which both the stop and the error bound rest.
            is_local = np.logical_or(width <= 1e-3 * scale + 8 * ulp, u == 0)
            steps_agree = abs(step - secant) <= ulp
            converged = (
                is_close
                & is_local
                & (is_within_error | (abs(slope_ratio - 1) < 0.5) & (steps_agree | (short_step <= 2 * ulp)))
            )
            if _any(converged):
                error = width * divide(error_bound, abs(change))
                if not _all(is_bounded := ~converged | (error < np.inf)):
                    error = _select_values(is_bounded, error, abs(u) / eps)
                root, root_error = (
                    _select_values(converged, _select_values(steps_agree | ~converged, trial, u), root),
                    _select_values(converged, error, root_error),
                )
                active, is_close = active & ~converged, is_close & ~converged
                if not _any(active):
                    break

        is_left = (f < 0) == is_increasing
        is_interpolated = active & (a < trial) & (trial < b)
        # While the first few steps go well, the bracket need not follow them.
        if is_splitting or count >= 4 or not _all(is_interpolated == active):
            # After an overflow the root, if any, is back towards the start.
            is_left = _select_values(f == f, is_left, u < start)
            a, b = _select_values(is_left, u, a), _select_values(is_left, b, u)
            is_interpolated = active & (a < trial) & (trial < b)
        is_nearly_linear = True if count < 4 else (slope_ratio > 1 / 16) & (slope_ratio < 16)
        if count >= 4:  # by now the points must be near enough to interpolate, and every other step must gain much
            is_interpolated &= is_nearly_linear & (30 * magnitude < abs(f1)) if count % 2 else is_nearly_linear
        if _any(is_close):
            length = abs(step)
            needs_neighbor = (
                is_close
                & (is_within_error | is_nearly_linear)
                & ~(is_local & (length > 4 * ulp) | ~is_local & (length > 1e-10 * scale))
            )
            if _any(needs_neighbor):
                perturbation = xp.minimum(scale / 2**17, width / 16) + 2 * ulp
                trial, is_interpolated = (
                    _select_values(needs_neighbor, u + _select_values(is_left, perturbation, -perturbation), trial),
                    is_interpolated | needs_neighbor,
                )
        u0, f0, u1, f1, u = u1, f1, u, f, trial
    return root if type(f0) is not np.ndarray else np.broadcast_to(root, f0.shape), root_error
