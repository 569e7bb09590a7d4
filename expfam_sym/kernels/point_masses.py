"""Moments and draws of a distribution that has point masses beside a density.

`log_integrand(x, *inputs)` gives the log-probability at each of the `points`, and the log-density elsewhere. Neither
need be normalised. `support` holds the keyword arguments that describe the continuous part.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.integrand import _MAX_ACCURATE_LOG, _as_integrand, _is_ratio_rounded
from expfam_sym.kernels.precision import Array, _Function
from expfam_sym.kernels.quadrature import _compute_moments
from expfam_sym.kernels.rejection import _sample_by_rejection, _sample_indices


def _mark_unnormalized(log_integrand: _Function) -> _Function:
    """Return the integrand of the continuous part, whose mass is below 1."""
    return replace(_as_integrand(log_integrand), is_normalized=False, is_relative=False)


def _evaluate_point_masses(log_integrand: _Function, inputs: Sequence[Any], points: Sequence[Any]) -> list[Array]:
    """Return the logarithm of the mass at each point."""
    return [log_integrand(np.asarray(point, float), *inputs) for point in points]


@np.errstate(all="ignore")
def _compute_mixed_moments(
    log_integrand: _Function,
    functions: _Function,
    inputs: Sequence[Any],
    points: Sequence[Any],
    *bounds: Any,
    **support: Any,
) -> tuple[Array, Array, Array]:
    """Return what `_compute_moments` does, by the laws of total expectation and total covariance."""
    inputs = [np.asarray(value, float) for value in inputs]
    log_mass, mean, covariance = _compute_moments(
        _mark_unnormalized(log_integrand), functions, inputs, *bounds, **support
    )
    for point, log_point_mass in zip(points, _evaluate_point_masses(log_integrand, inputs, points), strict=True):
        values = np.empty_like(mean)
        for index, value in enumerate(functions(np.asarray(point, float), log_point_mass, *inputs)):
            values[..., index] = value
        log_total, log_odds = np.logaddexp(log_mass, log_point_mass), log_mass - log_point_mass
        log_odds = np.where(_is_ratio_rounded(log_mass, log_point_mass), np.nan, log_odds)
        old_weight, new_weight = (scipy.special.expit(sign * log_odds)[..., None] for sign in (1, -1))
        values = np.where(new_weight == 0, mean, values)
        difference = values - mean
        between = (new_weight * difference)[..., None] * difference[..., None, :]
        covariance = old_weight[..., None] * (covariance + between)
        log_mass, mean = log_total, old_weight * mean + new_weight * values
    # A result that is relative, such as the entropy, subtracts a mean of log f from the log mass.
    is_rounded = _as_integrand(log_integrand).is_relative & (abs(log_mass) > _MAX_ACCURATE_LOG)
    return np.where(is_rounded, np.nan, log_mass)[()], mean, covariance


@np.errstate(all="ignore")
def _sample_mixed(
    log_integrand: _Function,
    inputs: Sequence[Any],
    points: Sequence[Any],
    *bounds: Any,
    size: Any,
    rng: np.random.Generator,
    **support: Any,
) -> Array:
    """Draw a component by its mass, and return its point or a draw from the continuous part."""
    inputs = [np.asarray(value, float) for value in inputs]
    continuous_log_mass = _compute_moments(
        _mark_unnormalized(log_integrand), lambda *_: [], inputs, *bounds, order=0, **support
    )[0]
    log_masses = np.broadcast_arrays(continuous_log_mass, *_evaluate_point_masses(log_integrand, inputs, points))
    components = _sample_indices(np.stack(log_masses, -1), size, rng)
    draws = np.choose(
        components, [_sample_by_rejection(log_integrand, inputs, *bounds, size=size, rng=rng, **support), *points]
    )
    is_rounded = _is_ratio_rounded(*np.sort(log_masses, 0)[-2:])
    return np.where(np.isnan(continuous_log_mass) | is_rounded, np.nan, draws)[()]
