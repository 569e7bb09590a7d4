"""Error functions, and Bessel's I of a constant order, on lanes."""

from typing import Any

from expfam_sym.backends.numba.double_double import _DoubleDoubleArithmetic
from expfam_sym.backends.numba.lane_arithmetic import _register_vector_primitive
from expfam_sym.backends.numba.polynomials import _emit_approximation, _emit_piecewise_approximation
from expfam_sym.backends.numba.vector_elementary import _clamp_below
from expfam_sym.kernels.precision import Array
from expfam_sym.kernels.special import _compute_erfcx_in_mpmath

_ERFCX_SCALE = 3.75  # x is mapped to x/(x + c), and this c makes the polynomial shortest

_MAX_ERF_SERIES = 0.75

_BESSEL_SCALE = 4  # z is mapped to z/(z + c)


def _mp_scaled_erfcx(mp: Any, t: Any) -> Any:
    x = _ERFCX_SCALE * t / (1 - t)
    return _compute_erfcx_in_mpmath(mp, x) * (x + _ERFCX_SCALE)


def _emit_positive_erfcx(xp: Any, x: Array) -> Array:
    """exp(x²) erfc(x), for x ≥ 0."""
    reciprocal = 1 / (x + _ERFCX_SCALE)
    return reciprocal * _emit_approximation(xp, _mp_scaled_erfcx, x * reciprocal, 0, 1)


def _emit_exp_of_square(xp: Any, x: Array, sign: int) -> Array:
    """exp(±x²), without magnifying the rounding of x²."""
    square = _DoubleDoubleArithmetic(xp.double).multiply(x, sign * x)
    if xp is not xp.double:
        return xp.exp(square)
    value = xp.exp(square.high)
    return xp.multiply_add(value, square.low, value)


@_register_vector_primitive
def _vector_erfc(xp: Any, x: Array) -> Array:
    magnitude = abs(_clamp_below(xp, x, -10))  # erfc(−10) is 2 in any traced precision
    value = _emit_positive_erfcx(xp, magnitude) * _emit_exp_of_square(xp, magnitude, -1)
    return xp.select(x < 0, 2 - value, value)


@_register_vector_primitive
def _vector_erfcx(xp: Any, x: Array) -> Array:
    value = _emit_positive_erfcx(xp, abs(x))
    return xp.emit_branch(
        x < 0, lambda x, value: 2 * _emit_exp_of_square(xp, x, 1) - value, lambda _, value: value, x, value
    )


def _mp_erf_quotient(mp: Any, square: Any) -> Any:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


@_register_vector_primitive
def _vector_erf(xp: Any, x: Array) -> Array:
    def emit_series(x: Array) -> Array:
        return x * _emit_approximation(xp, _mp_erf_quotient, x * x, 0, _MAX_ERF_SERIES**2)

    return xp.emit_branch(abs(x) < _MAX_ERF_SERIES, emit_series, lambda x: xp.sign(x) * (xp.erfc(-abs(x)) - 1), x)


@_register_vector_primitive
def _vector_log_half_erfc(xp: Any, x: Array) -> Array:
    def emit_positive(x: Array) -> Array:
        return xp.log(0.5 * _emit_positive_erfcx(xp, x)) - x * x

    return xp.emit_branch(x < 0, lambda x: xp.log1p(-0.5 * xp.erfc(-x)), emit_positive, x)


def _mp_scaled_ive(mp: Any, v: Any, order: float) -> Any:
    """ive, less its behaviour at 0 and at ∞, as a function of v = z/(z + c)."""
    z = _BESSEL_SCALE * v / (1 - v)
    return mp.besseli(order, z) * mp.exp(-z) * mp.sqrt(z + _BESSEL_SCALE) / v**order


@_register_vector_primitive
def _vector_ive(xp: Any, order: float, z: Array) -> Array:
    """exp(−z) I(z), for z ≥ 0 and a small `order` that is a multiple of 1/2."""
    reciprocal = 1 / (z + _BESSEL_SCALE)
    v, breaks = z * reciprocal, (0, 0.75, 1) if xp is xp.double else (0, 0.5, 0.75, 0.9, 1)
    value = _emit_piecewise_approximation(xp, _mp_scaled_ive, v, breaks, order) * xp.sqrt(reciprocal) * v**order
    return xp.restrict_value(z >= 0, value)


def _mp_bessel_excess(mp: Any, square: Any) -> Any:
    return mp.log(mp.besseli(0, mp.sqrt(square))) / square


@_register_vector_primitive
def _vector_log_ive(xp: Any, order: float, z: Array) -> Array:
    def emit_series(z: Array, _: Array) -> Array:
        return z * xp.multiply_add(z, _emit_approximation(xp, _mp_bessel_excess, z * z, 0, 1), -1)

    log = xp.log(xp.ive(order, z))
    # At order 0 the logarithm has a zero at z = 0, whose digits the series keeps.
    return log if order else xp.emit_branch((z >= 0) & (z < 1), emit_series, lambda _, log: log, z, log)
