"""Meijer's G-function, where it is the density of a product of gamma and beta variables and their reciprocals."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from expfam_sym.kernels.precision import _DOUBLE, Array, _any, _primitive
from expfam_sym.kernels.root import _map_from_reals

_CONTOUR_STEP = 1 / 16  # of τ in the hyperbola s = c + width·(i sinh τ ± (cosh τ − 1)/2)

_CONTOUR_NODE_COUNT = 240  # reaches 1e6 widths, since the saddle point c may be as near as 1e-3 to a pole

_CONTOUR_RTOL = 1e-7  # of the rule at twice the step, whose error is about the square root of the rule's own

_MIN_CONTOUR_LOG_TERM = -45  # relative to the peak; a smaller term is below the rounding of the sum

_MAX_CONTOUR_CANCELLATION = 20  # of Σ|term| to the sum, which keeps the result within a few ulps

_MAX_MEIJER_ARGUMENT = 1e4  # beyond it mpmath takes seconds over a G that decays exponentially, and mostly fails

_MIN_GAUSSIAN_SADDLE = 1e8  # from here on Laplace's approximation has less error than the rounding of log Γ


def _split_meijer_parameters(args: Sequence[Any]) -> list[list[Any]]:
    """Return the lists a₁…aₙ, aₙ₊₁…aₚ and b₁…bₘ, from `args` that start with their three lengths."""
    edges = itertools.accumulate((int(np.max(count)) for count in args[:3]), initial=3)
    return [list(args[start:stop]) for start, stop in itertools.pairwise(edges)]


def _mp_log_meijerg(mp: Any, *args: Any) -> Any:
    a_first, a_last, b = _split_meijer_parameters(args)
    if not a_first and args[-1] > _MAX_MEIJER_ARGUMENT:
        return mp.nan
    return mp.log(mp.meijerg([a_first, a_last], [b, []], args[-1]))


@_primitive(_mp_log_meijerg, extended=False)
@np.errstate(all="ignore")
def _log_meijerg(xp: Any, *args: Array) -> Array:
    """log G(z), by the Mellin-Barnes integral through its real saddle point. mpmath's series fail at a large z."""
    *parameters, z = (x[..., None] for x in np.broadcast_arrays(*args[3:]))
    a_first, a_last, b_first = _split_meijer_parameters([*args[:3], *parameters])
    factors = [*((1, 1, b) for b in b_first), *((1, -1, 1 - a) for a in a_first), *((-1, 1, a) for a in a_last)]

    def sum_factors(function: Any, s: Array, order: int) -> Array:
        """Return the derivative of this `order` of log ∏Γ(offset ± s)^±1, given that of log Γ."""
        return sum(power * sign**order * function(offset + sign * s) for power, sign, offset in factors)

    lower = functools.reduce(np.maximum, (-b for b in b_first), -np.inf + 0 * z)
    upper = functools.reduce(np.minimum, (1 - a for a in a_first), np.inf + 0 * z)
    position, log_z = np.zeros(z.shape), np.log(z)
    for radius in 700 / 2.0 ** np.arange(1, 56):
        c = _map_from_reals(_DOUBLE, position, lower, upper)
        slope = sum_factors(scipy.special.digamma, c, 1) - log_z
        position = position - radius * np.sign(np.where(slope == slope, slope, position))
    second, third = (sum_factors(functools.partial(scipy.special.polygamma, n - 1), c, n) for n in (2, 3))
    tau, width, bend = _CONTOUR_STEP * np.arange(_CONTOUR_NODE_COUNT), second**-0.5, np.sign(third) / 2
    offset, peak = width * (1j * np.sinh(tau) + bend * (np.cosh(tau) - 1)), sum_factors(scipy.special.gammaln, c, 0)
    log_terms = sum_factors(scipy.special.loggamma, c + offset, 0) - peak - offset * log_z + tau
    # Far along the hyperbola the integrand may grow again, but from where it is negligible a vertical line would do.
    is_kept = np.logical_and.accumulate(log_terms.real > _MIN_CONTOUR_LOG_TERM, -1)
    terms = np.where(is_kept, np.exp(log_terms - tau) * (np.cosh(tau) - 1j * bend * np.sinh(tau)), 0).real
    total, coarse_total = (n * (terms[..., ::n].sum(-1, keepdims=True) - 0.5) for n in (1, 2))
    has_converged = (abs(total - coarse_total) < _CONTOUR_RTOL * total) & ~is_kept[..., -1:]
    has_converged &= abs(terms).sum(-1, keepdims=True) < _MAX_CONTOUR_CANCELLATION * total
    is_gaussian = (abs(c) > _MIN_GAUSSIAN_SADDLE) & (abs(peak) > _MIN_GAUSSIAN_SADDLE)
    integral = width * np.where(is_gaussian, (2 * np.pi) ** -0.5, total * _CONTOUR_STEP / np.pi)
    value = (peak - c * log_z + np.log(integral))[..., 0][()]
    if _any(has_failed := (~(has_converged | is_gaussian) & (z > 0) & (z < np.inf))[..., 0]):
        value = np.array(value)
        value[has_failed] = xp.call_mpmath(_mp_log_meijerg, *args[:3], *(x[has_failed, 0] for x in (*parameters, z)))
    return value[()]
