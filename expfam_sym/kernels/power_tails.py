"""What lies beyond the reach of float64 nodes, from four probes whose distances are in geometric progression.

The probes run along the last axis, starting with the outermost. A step is the logarithm of their ratio.
"""

import numpy as np

from expfam_sym.kernels.precision import Array

_MIN_GROWTH = 0.1  # per step, of the logarithm of a slope: a slower function is linear in the number of steps

_GROWTH_RTOL = 0.01  # between two estimates of that growth, which agree for a power and not for a wave

_STEP_ATOL = 1e-11  # the rounding error in a difference of two logarithms at the end of the range of float64

_MAX_LOG = 710  # of a float64


def _estimate_growth(values: Array) -> Array:
    """Return two estimates of g, if a function approaches c + b exp(g·steps) outwards; otherwise 0."""
    slopes = np.diff(values)
    growth = np.log(slopes[..., :-1] / slopes[..., 1:])
    outer, inner = growth[..., :1], growth[..., 1:]
    is_power = (outer > _MIN_GROWTH) & (abs(outer - inner) < _GROWTH_RTOL * outer)
    return np.where(is_power, growth, np.where((outer < -_MIN_GROWTH) & (outer > -np.inf), outer, 0))


def _extrapolate_values(value: Array, slope: Array, growth: Array, decay: Array) -> Array:
    """Return the mean of a function over a tail, minus and plus its standard deviation there.

    The mass falls by `decay` a step. At the outermost probe the function has `value`, reached by a step of `slope`.
    A moment that diverges is left out.
    """
    derivative = slope * np.where(growth == 0, 1, -growth / np.expm1(-growth))
    deviation = np.where(decay > 2 * growth, np.sqrt(decay / (decay - 2 * growth)), 0)
    return value + np.where(decay > growth, derivative / (decay - growth), 0) * (1 + deviation * [-1, 1])


def _detect_divergence(log_terms: Array, log_scale: Array) -> tuple[Array, Array]:
    """Return where the terms of an integral do not fall outwards, and where their sum is then infinite in float64.

    Terms whose rise slows down count only if they would overflow, relative to `log_scale`, before they fall again.
    """
    rise = log_terms[..., 0] - log_terms[..., 1]
    outer, inner = np.moveaxis(-np.diff(log_terms, 2), -1, 0)
    is_rising = (rise > -_STEP_ATOL) & (abs(log_terms[..., 0]) < 1e13)
    log_peak = log_terms[..., 0] + np.where(outer > _STEP_ATOL, rise * rise / (2 * outer), np.inf)
    is_regular = abs(outer - inner) < _STEP_ATOL + abs(outer) / 10  # which an exponential cutoff is not
    return is_rising, is_rising & is_regular & (log_peak - log_scale > _MAX_LOG)
