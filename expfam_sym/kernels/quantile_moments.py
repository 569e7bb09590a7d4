"""Moments as integrals of a quantile function, which cover mass that lies closer to a bound than float64 resolves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import _DOUBLE, Array, _Function
from expfam_sym.kernels.quadrature import _compute_moments
from expfam_sym.kernels.tails import _overwrite_masked

_MOMENT_RTOL = 1e-10  # a tenth of the accuracy that a numeric result must have

_MAX_LOG_ODDS = 700  # of a tail probability that is a normal float64

_CUT_LENGTH = 1e3  # over which the integrand may keep its value beyond that


@np.errstate(all="ignore")
def _integrate_quantiles(quantile: _Function, inputs: Sequence[Any], order: int) -> Array:
    """Return the mean or, for an `order` of 2, the variance. The variable t is ±log 2q in each tail."""

    def evaluate_quantiles(t: Array, *inputs: Array) -> list[Array]:
        sides = (quantile(np.exp(-abs(t)) / 2, upper, *inputs) for upper in (False, True))
        return [np.where(t < 0, *pair) for pair in zip(*sides, strict=True)]

    def get_functions(t: Array, _: Array, *inputs: Array) -> list[Array]:
        return evaluate_quantiles(t, *inputs)[:1]

    t = np.arange(-_MAX_LOG_ODDS, _MAX_LOG_ODDS + 1.0)
    _, means, covariances = _compute_moments(lambda t, *_: -abs(t), get_functions, inputs, t[0], t[-1], order=order)
    moment = means[..., 0] if order == 1 else covariances[..., 0, 0]
    x, error_bound = evaluate_quantiles(t, *(np.asarray(column)[..., None] for column in inputs))
    weights = np.exp(-abs(t)) * abs(x - means) ** (order - 1)
    error = _DOUBLE.eps * np.vecdot(weights, abs(x) + np.fmax(error_bound, 0))
    error += _CUT_LENGTH * (weights * abs(x))[..., [0, -1]].sum(-1)
    return np.where(error < _MOMENT_RTOL * abs(moment), moment, np.nan)


def _repair_moment(moment: Array, log_mass: Array, quantile: _Function, inputs: Sequence[Any], order: int) -> Array:
    """Return `moment`, or an integral of the quantiles where the quadrature of a density has not found a mass of 1.

    `quantile(q, upper, *inputs)` returns its value in float64, and an error bound.
    """

    def recompute_moment(moment: Array, *inputs: Array) -> Array:
        value = _integrate_quantiles(quantile, inputs, order)
        return np.where(value == value, value, moment)

    return _overwrite_masked(
        moment, np.isnan(moment) | ~(abs(log_mass) < _MOMENT_RTOL), recompute_moment, moment, *inputs
    )[()]
