"""A closed likelihood from the mean of T, in the precision that the cancellation of θ·μ − A needs."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from expfam_sym.kernels.blocks import _to_blocks
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _any, _Function, _get_mpmath

_LIKELIHOOD_RTOL = 1e-12  # far below the differences that a search must tell apart


def _cache_means(data_mean: _Function, summary: Sequence[Array], count: int) -> _Function:
    """Return the function that gives the `count` blocks of the mean of T in a numeric backend."""
    return functools.cache(lambda xp: _to_blocks(data_mean(xp, *map(xp.number, summary))[0], count))


def _evaluate_likelihood(
    formula: _Function, parameters: Sequence[Array], get_means: _Function, constants: Sequence[Array]
) -> list[Array]:
    """Return the value and each gradient. The last output of `formula` is the size of the terms of θ·μ."""
    outputs = []
    for get_backend in (lambda: _DOUBLE, lambda: _EXTENDED, lambda: _get_mpmath(256)):
        xp = get_backend()
        with contextlib.suppress(ArithmeticError, NotImplementedError):
            *outputs, size = formula(xp, *map(xp.number, parameters), *get_means(xp), *map(xp.number, constants))[0]
            if not _any(xp.eps * size > _LIKELIHOOD_RTOL * (1 + abs(outputs[0]))):
                break
    return [np.asarray(output, float) for output in outputs]
