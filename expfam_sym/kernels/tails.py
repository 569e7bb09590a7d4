"""Tail probabilities and quantiles: the parts that all methods share, and the elementary distributions.

A tail function gives P(X > x) if `upper` and otherwise P(X ≤ x), or with `log` its logarithm. A quantile function
inverts that tail at a probability strictly between 0 and 1.
"""

from collections.abc import Callable

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.precision import Array, _any, _Function, _get_maximum, _get_minimum

_MIN_NORMAL = 2.0**-1022  # a smaller float64 has lost digits

_MIN_ROW_SIZE = 64  # of a table, from which a loop over its rows is faster than `accumulate`

# Relative to the smaller tail. A probability this close to a step of a discrete cdf counts as on it.
_STEP_RTOL = 2e-15


def _overwrite_masked(value: Array, mask: Array, function: _Function, *args: Array) -> Array:
    """Return `value` with `function(*args)` where `mask` is set. The function sees only those elements.

    An argument after the first that is a single number stays one.
    """
    if not _any(mask):
        return value
    value, mask = np.broadcast_arrays(value, mask, *args)[:2]
    value = np.array(value)
    first, *others = args
    others = [np.broadcast_to(array, mask.shape)[mask] if np.ndim(array) else array for array in others]
    value[mask] = function(np.broadcast_to(first, mask.shape)[mask], *others)
    return value


def _fill_tail_bounds(value: Array, x: Array, lower_bound: Array, upper_bound: Array, upper: bool, log: bool) -> Array:
    """Set a tail to 0 or 1 where x ≤ `lower_bound` or x ≥ `upper_bound`, unless it is nan."""
    if not (_get_minimum(x) > _get_maximum(lower_bound) and _get_maximum(x) < _get_minimum(upper_bound)):
        limit = np.where((x >= upper_bound) == upper, -np.inf if log else 0.0, 0.0 if log else 1.0)
        value = np.where(((x <= lower_bound) | (x >= upper_bound)) & (value == value), limit, value)
    return np.asarray(value)[()]


def _restrict_probability(q: Array) -> Array:
    """Replace the probabilities that `_fill_quantile_bounds` will decide."""
    return q if _get_minimum(q) > 0 and _get_maximum(q) < 1 else np.where((q > 0) & (q < 1), q, 0.5)


def _fill_quantile_bounds(x: Array, q: Array, lower_bound: Array, upper_bound: Array, upper: bool) -> Array:
    """Set a quantile to a bound where q is 0 or 1, and to nan where q is no probability."""
    if not (_get_minimum(q) > 0 and _get_maximum(q) < 1):
        x = np.where((q == upper) & (x == x), lower_bound, np.where((q == 1 - upper) & (x == x), upper_bound, x))
        x = np.where((q >= 0) & (q <= 1), x, np.nan)
    if not (_get_minimum(x) >= _get_maximum(lower_bound) and _get_maximum(x) <= _get_minimum(upper_bound)):
        x = np.clip(x, lower_bound, upper_bound)
    return np.asarray(x)[()]


def _convert_log_odds(log_odds: Array, upper: bool, log: bool) -> Array:
    """Return a tail, given log P(X ≤ x) − log P(X > x)."""
    return (scipy.special.log_expit if log else scipy.special.expit)(-log_odds if upper else log_odds)


def _complement_log(log_probability: Array) -> Array:
    """Return log(1 − p), given log p."""
    return np.where(log_probability > -0.7, np.log(-np.expm1(log_probability)), np.log1p(-np.exp(log_probability)))


def _convert_log_tail(log_tail: _Function, upper: bool, log: bool, *args: Array) -> Array:
    """Return a tail from `log_tail(upper, *args)`, whose error is absolute."""
    value = np.minimum(log_tail(upper, *args), 0)
    if not log:
        return np.exp(value)
    return _overwrite_masked(value, value > -0.1, lambda *at: _complement_log(log_tail(not upper, *at)), *args)


def _fold_tail(distance_tail: Array, is_outward: Array, log: bool) -> Array:
    """Return a tail of a symmetric distribution, given the upper tail of the distance from its center."""
    if log:
        return np.where(is_outward, distance_tail - np.log(2), np.log1p(-0.5 * np.exp(distance_tail)))
    return abs(np.logical_not(is_outward) - 0.5 * distance_tail)


def _fold_probability(q: Array, upper: bool) -> tuple[Array, Array]:
    """Return the side of the center on which a quantile lies, and the upper tail of its distance."""
    side = np.sign(0.5 - q if upper else q - 0.5)
    return side, np.minimum(2 * np.minimum(q, 1 - q), 1 - 2.0**-53)


def _compute_normal_tail(z: Array, upper: bool, log: bool) -> Array:
    return (scipy.special.log_ndtr if log else scipy.special.ndtr)(-z if upper else z)


def _compute_normal_quantile(q: Array, upper: bool) -> Array:
    return -scipy.special.ndtri(q) if upper else scipy.special.ndtri(q)


def _compute_half_normal_tail(y: Array, get_log_y: Callable[[], Array], upper: bool, log: bool) -> Array:
    """Return a tail of |z| for a standard normal z. `get_log_y` is called only if y has underflowed."""
    if not log:
        return (scipy.special.erfc if upper else scipy.special.erf)(y / np.sqrt(2))
    lower, log_upper = scipy.special.erf(y / np.sqrt(2)), scipy.special.log_ndtr(-y) + np.log(2)
    if upper:
        return np.where(y < 1, np.log1p(-lower), log_upper)
    value = np.where(y < 1, np.log(lower), np.log1p(-np.exp(log_upper)))
    return np.where(y < _MIN_NORMAL, get_log_y() + np.log(2 / np.pi) / 2, value) if _any(y < _MIN_NORMAL) else value


def _compute_half_normal_quantile(q: Array, upper: bool) -> Array:
    return np.sqrt(2) * (scipy.special.erfcinv if upper else scipy.special.erfinv)(q)


def _compute_exponential_tail(y: Array, get_log_y: Callable[[], Array], upper: bool, log: bool) -> Array:
    """Return a tail of the standard exponential distribution. `get_log_y` is called only if y has underflowed."""
    if upper:
        return -y if log else np.exp(-y)
    if not log:
        return -np.expm1(-y)
    return np.where(y < _MIN_NORMAL, get_log_y(), _complement_log(-y)) if _any(y < _MIN_NORMAL) else _complement_log(-y)


def _compute_exponential_quantile(q: Array, upper: bool) -> Array:
    return -np.log(q) if upper else -np.log1p(-q)


def _compute_tilted_uniform_tail(rate: Array, y: Array, complement: Array, upper: bool, log: bool) -> Array:
    """Return a tail of the density proportional to exp(rate·y) on (0, 1), where `complement` is 1 − y."""

    def compute_log_tail(upper: bool, rate: Array, y: Array, complement: Array) -> Array:
        rate, y, complement = (-rate, complement, y) if upper else (rate, y, complement)
        ratio = scipy.special.exprel(-abs(rate) * y) / scipy.special.exprel(-abs(rate))
        return np.log(y * ratio) - np.maximum(rate, 0) * complement

    return _convert_log_tail(compute_log_tail, upper, log, rate, y, complement)


def _compute_tilted_uniform_quantile(rate: Array, q: Array, upper: bool) -> Array:
    below, above = (1 - q, q) if upper else (q, 1 - q)
    growth = below * np.expm1(rate)
    log = np.where(abs(growth) < 0.5, np.log1p(growth), np.logaddexp(np.log(above), np.log(below) + rate))
    return np.where(abs(growth) < 1e-17, below * scipy.special.exprel(rate), log / rate)


def _tabulate_finite_tail(log_masses: Array, upper: bool, log: bool) -> Array:
    """Return a tail below the first of some ascending points, and then at each of them, along the first axis."""
    terms, add = (log_masses, np.logaddexp) if log else (np.exp(log_masses), np.add)
    below, above = np.full((2, len(terms) + 1, *terms.shape[1:]), add.identity, float)
    if terms[0].size < _MIN_ROW_SIZE:
        add.accumulate(terms, out=below[1:])
        add.accumulate(terms[::-1], out=above[-2::-1])
    else:
        for n in range(len(terms)):
            add(below[n], terms[n], out=below[n + 1])
            add(above[~n], terms[~n], out=above[~n - 1])
    return _convert_log_odds(below - above, upper, log) if log else (above if upper else below) / (below + above)


def _compute_finite_tail(points: Array, log_masses: Array, x: Array, upper: bool, log: bool) -> Array:
    """Return a tail of the distribution on `points` that has `log_masses` along its first axis."""
    table, index = _tabulate_finite_tail(log_masses, upper, log), points.searchsorted(x, "right")
    if table.ndim > 1:
        index = index * table[0].size + np.arange(table[0].size).reshape(table.shape[1:])
    value = table.take(index)
    return value if _get_minimum(x) <= np.inf else np.where(x == x, value, np.nan)[()]


def _loosen_probability(q: Array, upper: bool) -> Array:
    """Return the threshold that a discrete cdf, or with `upper` a negated sf, must reach at the quantile."""
    return (-q if upper else q) - _STEP_RTOL * np.minimum(q, 1 - q)


def _move_off_step(q: Array, upper: bool) -> Array:
    """Return a probability whose continuous quantile rounds up to the integer at which a tail reaches q."""
    return np.minimum(abs(_loosen_probability(q, upper)) * (1 + (2.0**-52 if upper else -(2.0**-53))), 1 - 2.0**-53)


def _compute_finite_quantile(points: Array, log_masses: Array, q: Array, upper: bool) -> Array:
    table, threshold = _tabulate_finite_tail(log_masses, upper, False)[1:], _loosen_probability(q, upper)
    table = -table if upper else table
    index = table.searchsorted(threshold) if table.ndim == 1 else sum(row < threshold for row in table)
    return points.take(index, mode="clip") + 0 * table[-1]
