"""Covariances of statistics that barely vary where the mass is, so that rounding them hides their variation."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.integrand import _as_integrand
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _any, _Function, _get_mpmath

_COVARIANCE_RTOL = 1e-10  # of the rounding of a statistic, relative to its standard deviation

_MAX_CENTER_COUNT = 11  # each gains 15 digits, and a deviation below 1e-162 has a square of 0


@np.errstate(all="ignore")
def _refine_covariances(
    integrate: _Function,
    log_weight: _Function,
    statistics: _Function,
    inputs: Sequence[Array],
    ranks: Sequence[int],
    moments: Sequence[Array],
    use_multiprecision: bool = True,
) -> Array:
    """Return the covariances in `moments`, integrated again where needed with the means subtracted in a wider type.

    `moments` is the result of `integrate`, and `statistics(xp, x, *inputs)` gives the entries of T.
    """
    _, offsets, covariances = moments
    centers: list[Array] = []

    def center_statistics(x: Any, _: Array, *at: Array) -> list[Array]:
        entries = statistics(_get_mpmath(640) if use_multiprecision else _EXTENDED, x, *at[len(centers) :])
        terms = ([entry, *at[n : len(centers) : len(entries)]] for n, entry in enumerate(entries))
        return [np.asarray(functools.reduce(operator.sub, row), float) for row in terms]

    for _ in range(_MAX_CENTER_COUNT):
        deviations = np.sqrt(covariances.diagonal(0, -2, -1))
        if not _any(is_rounded := (_DOUBLE.eps * abs(offsets) > _COVARIANCE_RTOL * deviations).any(-1)):
            break
        centers += list(np.moveaxis(np.where(is_rounded[..., None], offsets, np.nan), -1, 0))  # nan skips a row
        integrand, offsets = _as_integrand(log_weight).skip_inputs(len(centers)), offsets * np.nan
        with contextlib.suppress(NotImplementedError):
            arguments = (*centers, *inputs), (*[0] * len(centers), *ranks)
            _, offsets, refined = integrate(integrand, center_statistics, *arguments, 2)
            covariances = np.where(is_rounded[..., None, None], refined, covariances)
    return covariances
