"""Series of positive terms inside a formula, such as the carrier of a compound Poisson distribution."""

import functools
from typing import Any

import numpy as np

from expfam_sym.kernels.modes import _locate_modes, _make_integrands
from expfam_sym.kernels.precision import _DOUBLE, Array, _any, _Function
from expfam_sym.kernels.quadrature import _compute_moments

_MIN_DOMINANT_LOG = 1e15  # beside a term with such a logarithm, the number of terms is below rounding


@np.errstate(all="ignore")
def _compute_log_sum(xp: Any, log_term: _Function, *args: Array) -> Array:
    """Return log Σ exp(`log_term(j, *inputs)`) for j from first to last, where `args` is (first, last, *inputs)."""
    arrays = np.broadcast_arrays(*(np.asarray(x, float) for x in args))
    distinct, indices = np.unique(np.reshape(arrays, (len(args), -1)), axis=1, return_inverse=True)
    columns = [x[:1] if np.all(x == x[:1]) else x for x in distinct]
    first, last, *inputs = columns
    log_sum = _compute_moments(log_term, lambda *_: [], inputs, first, last, discrete=True, order=0)[0]
    if _any(log_sum != log_sum):  # the largest terms may be too far out for float64 to tell them apart
        _, j, log = _locate_modes(_make_integrands(log_term, inputs, first, last, (), True)[0])
        peak, mode = log.max(1), np.take_along_axis(j, log.argmax(1)[:, None], 1)[:, 0]
        log_sum = np.where((log_sum != log_sum) & (abs(peak) > _MIN_DOMINANT_LOG) & (abs(mode) < 1e100), peak, log_sum)
    log_sum = np.broadcast_to(np.where(first > last, -np.inf, log_sum), distinct.shape[1:])
    return xp.number(log_sum[indices].reshape(arrays[0].shape)[()])


_compute_log_sum_in_float64 = functools.partial(_compute_log_sum, _DOUBLE)
