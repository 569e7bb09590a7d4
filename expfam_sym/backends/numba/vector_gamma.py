"""log Γ, its derivatives and Stirling's remainders on lanes, for positive arguments."""

import functools
from typing import Any

from expfam_sym.backends.numba.lane_arithmetic import _register_vector_primitive
from expfam_sym.backends.numba.polynomials import _emit_approximation, _emit_square
from expfam_sym.backends.numba.vector_elementary import _mp_atanh_excess
from expfam_sym.kernels.gamma import _mp_remainder
from expfam_sym.kernels.precision import Array

_RECURRENCE_SHIFT = 8  # from this argument on, the remainder of ψ′ is a short polynomial in 1/x²

_FACTORIAL_COUNT = 256  # in the table


def _mp_trigamma_series(mp: Any, square: Any) -> Any:
    """The asymptotic series of ψ′, less its leading terms, as a function of 1/x²."""
    x = 1 / mp.sqrt(square)
    return (mp.psi(1, x) - 1 / x - square / 2) * x**3


def _mp_scaled_remainder(mp: Any, u: Any, order: int) -> Any:
    """A remainder over u, as a function of u = 1/(x + ½), which gives the shortest polynomial."""
    return _mp_remainder(mp, order, 1 / u - 0.5) / u


def _emit_remainder(xp: Any, order: int, x: Array, spare_bits: int = 0) -> Array:
    """What Stirling's leading terms leave of log Γ (order 0) or of −ψ (order 1), for x ≥ 1."""
    u = 1 / (x + 0.5)
    return u * _emit_approximation(xp, _mp_scaled_remainder, u, 0, 0.667, order, spare_bits=spare_bits)


def _shift_argument(xp: Any, x: Array) -> Array:
    """Return x + 1 below 1, and x elsewhere. The functions of one x share it, and so its logarithm."""
    return xp.call_once(lambda: x + xp.select(x < 1, 1, 0), "shift", x)


@_register_vector_primitive
def _vector_gammaln(xp: Any, x: Array) -> Array:
    """Stirling's formula from 1 on, and log Γ(1 + x) − log x below."""
    shifted, constant = _shift_argument(xp, x), (xp.mp.log(2 * xp.mp.pi) - 1) / 2
    log = xp.log(shifted)
    value = xp.multiply_add(shifted - 0.5, log - 1, _emit_remainder(xp, 0, shifted, spare_bits=7) + constant)
    return value - xp.emit_branch(x < 1, xp.log, lambda x: 0, x, needs_masking=False)


@_register_vector_primitive
def _vector_digamma(xp: Any, x: Array) -> Array:
    shifted = _shift_argument(xp, x)
    value = xp.log(shifted) - _emit_remainder(xp, 1, shifted, spare_bits=3) - xp.select(x < 1, 1 / x, 0)
    return xp.restrict_value(x > 0, value)


@functools.cache
def _split_log_factorials(mp: Any) -> tuple[list[float], list[float]]:
    """Return log k! in float64, and its rounding error."""
    values = [mp.loggamma(k + 1) for k in range(_FACTORIAL_COUNT)]
    return list(map(float, values)), [float(value - float(value)) for value in values]


@_register_vector_primitive
def _vector_log_factorial(xp: Any, x: Array) -> Array:
    def emit_gammaln(x: Array) -> Array:
        return xp.select(abs(x) < 0.5, xp.nan, xp.gammaln(x + 1))  # x + 1 would lose the digits of a small x

    is_tabulated = (xp.floor(x) == x) & (x >= 0) & (x < _FACTORIAL_COUNT)
    index, tables = (
        xp.to_double(xp.select(is_tabulated, x, 0)),
        _split_log_factorials(xp.mp)[: len(xp.split_components(x))],
    )
    value = xp.join_components(*(xp.double.look_up_table(table, index) for table in tables))
    return xp.emit_branch(
        is_tabulated, lambda _, value: value, lambda x, _: emit_gammaln(x), x, value, needs_masking=False
    )


@_register_vector_primitive
def _vector_trigamma(xp: Any, x: Array) -> Array:
    """ψ′(x + 8) + Σ 1/(x + j)², where the terms j and 7 − j share a division."""
    last = _RECURRENCE_SHIFT - 1
    reciprocal, square, product = 1 / (x + _RECURRENCE_SHIFT), (x + x + last) ** 2, x * (x + last)
    series = _emit_approximation(
        xp, _mp_trigamma_series, _emit_square(xp, reciprocal), 0, _RECURRENCE_SHIFT**-2, spare_bits=8
    )
    total = reciprocal * xp.multiply_add(reciprocal, xp.multiply_add(reciprocal, series, 0.5), 1)
    for j in reversed(range(_RECURRENCE_SHIFT // 2)):
        inverse = 1 / (product + j * (last - j))
        total = xp.multiply_add(inverse, xp.multiply_add(square, inverse, -2), total)
    return xp.restrict_value(x > 0, total)


def _emit_shifted_remainder(xp: Any, order: int, x: Array, emit_step: Any) -> Array:
    """The remainder at any positive x. `emit_step` is its decrease from x to x + 1."""
    value = _emit_remainder(xp, order, _shift_argument(xp, x)) + xp.emit_branch(x < 1, emit_step, lambda x: 0, x)
    return xp.restrict_value(x > 0, value)


@_register_vector_primitive
def _vector_stirling(xp: Any, x: Array) -> Array:
    def emit_series(x: Array) -> Array:
        square = (1 / (x + x + 1)) ** 2
        return square * _emit_approximation(xp, _mp_atanh_excess, square, 0.11, 0.6)

    def emit_step(x: Array) -> Array:
        return xp.emit_branch(x > 0.15, emit_series, lambda x: (x + 0.5) * xp.log1p(1 / x) - 1, x)

    return _emit_shifted_remainder(xp, 0, x, emit_step)


@_register_vector_primitive
def _vector_log_minus_digamma(xp: Any, x: Array) -> Array:
    return _emit_shifted_remainder(xp, 1, x, lambda x: 1 / x - xp.log1p(1 / x))
