"""Maximum likelihood from plain float64 means of T, for a short sample. It only saves time.

An estimate whose error bound is too large, as for data with a large offset, is left to the accumulator.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from expfam_sym.kernels.chunks import _CHUNK_SIZE
from expfam_sym.kernels.features import _HAS_CONSTANTS, _HAS_SPECIAL_FUNCTIONS
from expfam_sym.kernels.precision import _DOUBLE, _TOLERANCE, Array, _all, _Function, _get_maximum, _get_minimum

_MEAN_ULPS = 4  # of its terms, that a pairwise sum loses

_MIN_MEAN_SCALE = 1e-150  # the squares of smaller terms underflow


class _ScalarBackend:
    """float64 without the conversions and tables that cost more than a function of one number does."""

    def __getattr__(self, name: str) -> Any:
        if _HAS_SPECIAL_FUNCTIONS and name in ("digamma", "gammaln"):
            return self.__dict__.setdefault(name, getattr(scipy.special, name))
        return self.__dict__.setdefault(name, getattr(np if name in ("log", "log1p", "sqrt") else _DOUBLE, name))

    def trigamma(self, x: Array) -> Array:
        return scipy.special.zeta(
            2, x if _get_minimum(x) > 0 else np.nan
        )  # at a large negative x it would sum for ever

    def relative(self, error: Array, x: Array) -> Array:
        return error / abs(x)


_SCALAR = _ScalarBackend()


def _average_statistics(values: Sequence[Array], bounds: Sequence[Array]) -> list[Any]:
    """Return the mean of each array of `values`, followed by its error bound."""
    means: list[Any] = []
    for t, bound in zip(values, bounds, strict=True):
        scale = math.sqrt(float(t.dot(t)) / len(t)) + _MIN_MEAN_SCALE
        means += np.add.reduce(t) / len(t), _MEAN_ULPS * scale + _get_maximum(bound)
    return means


@np.errstate(all="raise")
def _fit_directly(estimate: _Function, x: Any, *known: Any) -> Any:
    """Return the parameters of `estimate(xp, x, *known)`, or None unless they are valid and accurate."""
    x, known = np.asarray(x), tuple(map(np.float64, known)) if _HAS_CONSTANTS else known
    if x.ndim != 1 or not 0 < len(x) <= _CHUNK_SIZE or (_HAS_CONSTANTS and any(k.ndim for k in known)):
        return None
    try:
        parameters, bounds, is_valid = estimate(_SCALAR, np.asarray(x, float), *known)
    except (ArithmeticError, TypeError):  # NumPy's functions raise the second for an integer beyond 2⁶⁴
        return None
    for value, bound in zip(parameters, bounds, strict=True):
        if not bound <= _TOLERANCE / _DOUBLE.eps * abs(value) < math.inf:
            return None
    return parameters if _all(is_valid) else None
