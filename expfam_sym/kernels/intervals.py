"""Interval arithmetic on arrays, and a branch-and-bound search for the stationary points of a log-density.

Bounds are not rounded outward: they locate modes, and no digit of a result depends on them.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.precision import _DOUBLE, Array, _Function
from expfam_sym.kernels.root import _map_from_reals

_SEARCH_LOG_RANGE = 70.0  # distances from 0 or a bound between e⁻⁷⁰ and e⁷⁰ are searched

_MAX_BOX_COUNT = 2**16  # of one density at a time; with more, its modes cannot be accounted for

_MAX_CREST_COUNT = 2**11  # boxes of one density, beyond which those with a shallow range are not divided

_SHALLOW_RANGE = 4  # of the log-density

_NEGLIGIBLE_LOG_MASS = 50  # below the largest box, in the logarithm: thousands of such boxes change no digit

_SECANT_STEP = 2.0**-16  # relative to the argument: short enough for tight bounds, and far above the rounding

_SPECIAL_FUNCTION_RTOL = 1e-14  # of the values between which a secant is taken

_LOG_GAMMA_MINIMUM = 1.4616321449683622  # the positive zero of ψ


class _Boxes(NamedTuple):
    rows: Array  # of the density that each belongs to
    left: Array
    right: Array
    log_fraction: Array  # an upper bound on the logarithm of its share of the mass


class _Interval:
    """Lower and upper bounds, elementwise. An undefined bound is infinite."""

    __array_ufunc__ = None  # so that an array on the left defers to these operators

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)

    def __add__(self, other: Any) -> _Interval:
        other = _as_interval(other)
        return _Interval(self.lower + other.lower, self.upper + other.upper)

    def __mul__(self, other: Any) -> _Interval:
        factors = (other.lower, other.upper) if isinstance(other, _Interval) else (other,)
        products = np.array(np.broadcast_arrays(*(a * b for a in (self.lower, self.upper) for b in factors)))
        products[products != products] = 0  # of 0 and a bound that is merely infinite
        return _Interval(products.min(0), products.max(0))

    __radd__, __rmul__ = __add__, __mul__

    def __and__(self, other: Any) -> _Interval:
        other = _as_interval(other)
        return _Interval(np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper))

    def __abs__(self) -> _Interval:
        return _Interval(np.maximum(np.maximum(self.lower, -self.upper), 0), np.maximum(-self.lower, self.upper))

    def __pow__(self, exponent: Any) -> _Interval:
        if not isinstance(exponent, int):
            return self.clip_to_positive().map(lambda x: x**exponent)
        if exponent % 2 == 0:
            return abs(self).map(lambda x: x**exponent)
        has_pole = (exponent < 0) & (self.lower < 0) & (self.upper >= 0)
        return self.map(lambda x: np.where(has_pole, np.nan, x**exponent))

    def clip_to_positive(self) -> _Interval:
        return _Interval(np.maximum(self.lower, 0), np.maximum(self.upper, 0))

    def map(self, function: _Function) -> _Interval:
        """Apply a monotone function."""
        first, second = function(self.lower), function(self.upper)
        return _Interval(np.minimum(first, second), np.maximum(first, second))

    def map_positive(self, function: _Function) -> _Interval:
        """Apply a function that is monotone on the positive reals, and has no bounds elsewhere."""
        return self.map(lambda x: np.where(x > 0, function(x), np.nan))

    def bound_slope(self, function: _Function, min_scale: float) -> _Interval:
        """Bound the derivative of a convex or concave function by its secants just beyond the two bounds."""
        secants = []
        for x, side in ((self.lower, -1), (self.upper, 1)):
            step = side * _SECANT_STEP * np.hypot(x, min_scale)
            value = function(x)
            slope, error = (function(x + step) - value) / step, _SPECIAL_FUNCTION_RTOL * (1 + abs(value)) / abs(step)
            secants += [slope - error, slope + error]
        return _Interval(np.min(secants, 0), np.max(secants, 0))

    def map_convex(self, function: _Function, min_scale: float) -> _Interval:
        """Apply a convex or concave function."""
        slope, ends = self.bound_slope(function, min_scale), self.map(function)
        cone = slope * _Interval(0, self.upper - self.lower) + function(self.lower)
        return _select_interval(slope.contains_zero(), cone, ends)

    def map_smooth(self, function: _Function, slope: _Interval) -> _Interval:
        """Apply a function whose derivative is within `slope`, by the mean value theorem."""
        radius = self.upper / 2 - self.lower / 2
        return _Interval(-radius, radius) * slope + _as_interval(function(self.lower + radius))

    def contains_zero(self) -> Array:
        return (self.lower <= 0) & (self.upper >= 0)

    def bound_jump(self) -> _Interval:
        """Bound the derivative of a step at 0."""
        return _as_interval(np.where(self.contains_zero(), np.nan, 0))

    def bound_floor_slope(self) -> _Interval:
        """Bound the derivative of the floor, as if each step were spread over the interval."""
        return _Interval(0, np.fmax((np.floor(self.upper) - np.floor(self.lower)) / (self.upper - self.lower), 0))

    def log_gamma(self) -> _Interval:
        lowest = scipy.special.gammaln(np.clip(_LOG_GAMMA_MINIMUM, self.lower, self.upper))
        return _Interval(np.where(self.lower > 0, lowest, np.nan), self.map_positive(scipy.special.gammaln).upper)

    def bessel_j(self, order: Array) -> _Interval:
        """Bound J of an order ν ≥ 0. It rises as far as ν, |J| ≤ 1, and |J′| ≤ 1 + ν/x."""
        function, radius = functools.partial(scipy.special.jv, order), (self.upper - self.lower) / 2
        error = radius * (1 + np.fmax(order / abs(self).lower, 0))
        near = (_Interval(-error, error) + function(self.lower + radius)) & _Interval(-1, 1)
        bounds = _select_interval((self.lower >= 0) & (self.upper <= order), self.map(function), near)
        return _select_interval(order >= 0, bounds, _as_interval(np.nan))

    def log(self) -> _Interval:
        return self.clip_to_positive().map(np.log)

    def logaddexp(self, other: Any) -> _Interval:
        other = _as_interval(other)
        return _Interval(np.logaddexp(self.lower, other.lower), np.logaddexp(self.upper, other.upper))

    def cos(self) -> _Interval:
        ends, turns = self.map(np.cos), (self.lower / (2 * np.pi), self.upper / (2 * np.pi))
        has_maximum, has_minimum = (np.floor(turns[0] + shift) != np.floor(turns[1] + shift) for shift in (0, 0.5))
        return _Interval(np.where(has_minimum, -1, ends.lower), np.where(has_maximum, 1, ends.upper))

    def sin(self) -> _Interval:
        return (self + -np.pi / 2).cos()


def _as_interval(value: Any) -> _Interval:
    return value if isinstance(value, _Interval) else _Interval(value, value)


def _select_interval(mask: Array, first: _Interval, second: _Interval) -> _Interval:
    return _Interval(np.where(mask, first.lower, second.lower), np.where(mask, first.upper, second.upper))


def _select_case(*cases: tuple[Any, Any]) -> _Interval:
    """Bound the value of the first (condition, value) that holds. A condition is bounded by 0 or 1 on each side."""
    lower, upper, is_reached = np.inf, -np.inf, True
    for condition, value in (map(_as_interval, case) for case in cases):
        is_possible, is_reached = is_reached & (condition.upper > 0), is_reached & (condition.lower < 1)
        lower = np.where(is_possible, np.minimum(lower, value.lower), lower)
        upper = np.where(is_possible, np.maximum(upper, value.upper), upper)
    return _Interval(lower, upper)


def _compute_log_special(name: str, *args: Array) -> Array:
    """Return the logarithm of mpmath's function `name`, elementwise."""
    return np.vectorize(functools.partial(_compute_cached_log_special, name), [float])(*args)


@functools.lru_cache(maxsize=2**14)  # searches at different θ share most of their boxes
def _compute_cached_log_special(name: str, *args: float) -> float:
    return float(_DOUBLE.call_mpmath(lambda mp, *point: mp.log(getattr(mp, name)(*point)), *args))


def _find_stationary_boxes(
    enclose: _Function, get_inputs: _Function, lower_bounds: Array, upper_bounds: Array, discrete: Array
) -> tuple[_Boxes, Array]:
    """Return boxes that cover every mode with mass, and which rows failed.

    The bounds have a row for each density and a column for each coordinate. `enclose(box, *get_inputs(rows))` bounds
    the log-density and its derivatives. With several coordinates, those are derivatives of the density of the
    logarithm or logit of each bounded one, so that no mode lies on a face. The boxes come in order of falling height.
    """
    row_count, dimension = lower_bounds.shape
    rows, branch_count = np.arange(row_count), 16 if row_count * 4**dimension <= 64 else 4
    left = np.full(lower_bounds.shape, -_SEARCH_LOG_RANGE)
    right, axes = -left, np.zeros(row_count, int)
    min_log_mass, has_failed = np.full(row_count, -np.inf), np.zeros(row_count, bool)
    resolved = [(rows[:0], left[:0], left[:0], left[:0, 0], left[:0, 0])]
    for depth in range(100):
        count = branch_count if len(rows) < 256 else 2
        fractions = (np.arange(count + 1) / count)[:, None, None]
        is_axis = np.arange(dimension) == axes[:, None]
        edges = left + fractions * (right - left)
        left, right = (
            np.where(is_axis, e, side).reshape(-1, dimension) for e, side in ((edges[:-1], left), (edges[1:], right))
        )
        rows = np.tile(rows, count)
        bounds = lower_bounds[rows], upper_bounds[rows]
        a, b = (_map_from_reals(_DOUBLE, t, *bounds) for t in (left, right))
        value, derivatives = enclose(list(map(_Interval, a.T, b.T)), *get_inputs(rows))
        value, derivatives = _as_interval(value) + 0 * a[:, 0], [_as_interval(d) + 0 * a[:, 0] for d in derivatives]
        log_volume = np.log(b - a).sum(1)
        np.fmax.at(min_log_mass, rows, np.where(log_volume > -np.inf, value.lower + log_volume, -np.inf))
        is_kept = (value.upper + log_volume > min_log_mass[rows] - _NEGLIGIBLE_LOG_MASS) & ~has_failed[rows]
        is_kept &= np.all([d.contains_zero() for d in derivatives], 0)

        # A box is resolved once the log-density varies by less than 1 across it, or it cannot be divided.
        widths = np.where((dimension == 1) | np.isinf(bounds).all(0), b - a, right - left)
        is_divisible = b - a > np.maximum(discrete, 256 * np.spacing(np.maximum(-a, b)))
        variation = np.where(is_divisible, np.transpose([abs(d).upper for d in derivatives]) * widths, 0)
        is_resolved = (variation.sum(1) <= 1) | (depth == 99)
        if len(rows) > _MAX_CREST_COUNT:  # a wave, which the quadrature follows by itself where it is shallow
            is_resolved |= (
                (np.bincount(rows)[rows] > _MAX_CREST_COUNT)
                & (value.upper - value.lower < _SHALLOW_RANGE)
                & (dimension == 1)
            )
        height = np.where(value.lower > -np.inf, value.lower / 2 + value.upper / 2, value.upper)
        resolved.append(tuple(array[is_kept & is_resolved] for array in (rows, a, b, height, value.upper + log_volume)))
        is_kept &= ~is_resolved
        # The derivative in one coordinate may be loose because another is wide.
        axes = np.where(is_divisible, (right - left) * (1 + np.log1p(np.minimum(variation, 1e3))), 0).argmax(1)
        rows, left, right, axes = (array[is_kept] for array in (rows, left, right, axes))
        has_failed |= np.bincount(rows, minlength=row_count) > _MAX_BOX_COUNT
        if not len(rows):
            break
    rows, a, b, height, max_log_mass = (np.concatenate(parts) for parts in zip(*resolved, strict=True))
    order, log_fraction = np.argsort(-height, kind="stable"), max_log_mass - min_log_mass[rows]
    order = order[log_fraction[order] > -_NEGLIGIBLE_LOG_MASS]
    return _Boxes(rows[order], a[order], b[order], log_fraction[order]), has_failed
