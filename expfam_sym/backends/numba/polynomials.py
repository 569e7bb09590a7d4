"""Polynomial approximations for traced loops, fitted to mpmath's values while a loop is compiled."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.numba.lane_arithmetic import _CONSTANT_BITS
from expfam_sym.kernels.precision import Array, _Function, _get_mpmath

_FIT_NODE_COUNT = 56  # bounds the degree

_POLYNOMIAL_GUARD_BITS = 2  # the truncation error is this far below an ulp

_MAX_HORNER_LENGTH = 16  # a longer polynomial is split into its even and odd parts, which shortens the latency


@functools.cache
def _get_chebyshev_matrix() -> Array:
    """Return Tₖ at each node, with a row for each k. Row 1 is the nodes."""
    mp = _get_mpmath(_CONSTANT_BITS).mp
    nodes = np.array([mp.cospi(mp.mpf(2 * j + 1) / (2 * _FIT_NODE_COUNT)) for j in range(_FIT_NODE_COUNT)])
    return np.polynomial.chebyshev.chebvander(nodes, _FIT_NODE_COUNT - 1).T


@functools.cache
def _fit_polynomial(reference: _Function, lo: float, hi: float, bits: int, *options: Any) -> tuple[float, list[Any]]:
    """Return a center, and the coefficients about it of `reference(mp, x, *options)` to `bits` relative bits."""
    mp, matrix = _get_mpmath(_CONSTANT_BITS).mp, _get_chebyshev_matrix()
    center, radius = (lo + hi) / 2, mp.mpf(hi - lo) / 2
    values = [reference(mp, center + radius * node, *options) for node in matrix[1]]
    series = np.array([mp.fdot(row, values) * (2 if k else 1) / len(values) for k, row in enumerate(matrix)])
    smallest = min(map(abs, values))
    is_needed = abs(series) > smallest * 2.0 ** -(bits + _POLYNOMIAL_GUARD_BITS)
    if is_needed[-2:].any():
        raise NotImplementedError(f"{reference.__name__} needs more than {_FIT_NODE_COUNT} coefficients")
    monomial = np.polynomial.chebyshev.cheb2poly(series[: np.flatnonzero(is_needed)[-1] + 1])
    centered = [coefficient / radius**k for k, coefficient in enumerate(monomial)]
    # A center of 0 saves a subtraction, unless the terms about it cancel.
    at_origin = [
        mp.fsum(c * math.comb(n, k) * mp.mpf(-center) ** (n - k) for n, c in enumerate(centered) if n >= k)
        for k in range(len(centered))
    ]
    cancels = mp.polyval([abs(c) for c in reversed(at_origin)], max(-lo, hi)) > 1.5 * smallest
    return (center, centered) if cancels else (0, at_origin)


def _emit_square(xp: Any, x: Array) -> Array:
    """x² as the argument of a polynomial: a negligible term keeps it from underflowing."""
    return xp.multiply_add(x, x, 2.0**-200)


def _emit_polynomial(xp: Any, coefficients: Sequence[Any], x: Array) -> Array:
    if len(coefficients) <= _MAX_HORNER_LENGTH:
        return xp.emit_horner(coefficients, x)
    square = _emit_square(xp, x)
    even, odd = (_emit_polynomial(xp, coefficients[parity::2], square) for parity in (0, 1))
    return xp.multiply_add(odd, x, even)


def _emit_approximation(
    xp: Any, reference: _Function, x: Array, lo: float, hi: float, *options: Any, spare_bits: int = 0
) -> Array:
    """Return `reference(mp, x, *options)`, which is analytic and has no zero on [lo, hi], as a polynomial.

    `spare_bits` of it do not matter, because the caller adds it to a larger term.
    """
    center, coefficients = _fit_polynomial(reference, lo, hi, xp.bits - spare_bits, *options)
    x, radius = x - center if center else x, max(center - lo, hi - center)
    # The terms from `count` on are so small that their rounding in float64 does not show.
    threshold = abs(coefficients[0]) * 2.0 ** (xp.double.bits - xp.bits + spare_bits - _POLYNOMIAL_GUARD_BITS)
    count = 1 + max((k for k, c in enumerate(coefficients) if abs(c) * radius**k >= threshold), default=-1)
    small_terms = _emit_polynomial(xp.double, coefficients[count:] or [0], xp.to_double(x))
    return xp.emit_horner([*coefficients[:count], small_terms], x)


def _emit_piecewise_approximation(
    xp: Any, reference: _Function, x: Array, breaks: Sequence[float], *options: Any
) -> Array:
    """The same with a polynomial between each two consecutive `breaks`."""

    def emit_intervals(breaks: Sequence[float], x: Array) -> Array:
        if len(breaks) == 2:
            return _emit_approximation(xp, reference, x, breaks[0], breaks[1], *options)
        first, others = (functools.partial(emit_intervals, span) for span in (breaks[:2], breaks[1:]))
        return xp.emit_branch(x < breaks[1], first, others, x, needs_masking=False)

    return emit_intervals(breaks, x)
