"""Elementary functions on lanes, in any traced precision."""

import math
from typing import Any

from expfam_sym.backends.numba.double_double import _DoubleDoubleArithmetic
from expfam_sym.backends.numba.lane_arithmetic import _register_vector_primitive
from expfam_sym.backends.numba.polynomials import _emit_approximation, _emit_square
from expfam_sym.backends.numba.vector_arithmetic import _to_bits
from expfam_sym.kernels.precision import Array

_MAX_LOG_SQUARE = 0.02944  # of (m − 1)/(m + 1), for √½ ≤ m ≤ √2

_MAX_DEVIANCE_SQUARE = 0.0401  # the same for 2/3 ≤ m ≤ 3/2

_MAX_TANGENT_SQUARE = 0.1716  # tan²(π/8)

_MAX_EXP_REMAINDER = 0.3466  # log(2)/2

_MAX_EXP_ARGUMENT = 708  # in magnitude, up to which the nearest power of two is a normal float

_NEGLIGIBLE_EXPONENT = -100  # the exponential of less than this vanishes beside 1, in any traced precision

_MAX_PLAIN_EXPONENT = 8  # of a power whose logarithm needs only its multiple of log 2 in double-double

_MAX_EXTENDED_EXPONENT = 64  # of a power in double-double, whose logarithm has a few bits to spare

_MAX_ANGLE = 1e5  # up to which the multiples of the leading components of π are exact


def _clamp_below(xp: Any, x: Array, lo: Array) -> Array:
    """max(x, lo) in one instruction; nan if x is."""
    return xp.select(x < lo, lo, x)


def _subtract_multiple(xp: Any, x: Array, k: Array, constant: Any, part_count: int) -> Array:
    """x − k·constant, where the constant is cut into components whose products with a small k are exact."""
    for _ in range(part_count - 1):
        with xp.mp.workprec(33):
            component = +constant
        x, constant = xp.multiply_add(k, -component, x), constant - component
    return xp.multiply_add(k, -constant, x)


def _mp_atanh_excess(mp: Any, square: Any) -> Any:
    """(artanh(v)/v − 1)/v², as a function of v²."""
    return (mp.atanh(mp.sqrt(square)) / mp.sqrt(square) - 1) / square


def _mp_log_excess(mp: Any, square: Any) -> Any:
    return 2 * _mp_atanh_excess(mp, square)


def _mp_log_quotient(mp: Any, square: Any) -> Any:
    return 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


def _emit_reduced_log(xp: Any, s: Array, square: Array, exponent: Array, max_square: float = _MAX_LOG_SQUARE) -> Array:
    """log(2^`exponent`·(1 + s)/(1 − s)), where `square` = s² ≤ `max_square`."""
    offset = xp.number(+xp.mp.ln2) * exponent
    return xp.multiply_add(s, _emit_approximation(xp, _mp_log_quotient, square, 0, max_square, spare_bits=1), offset)


def _emit_scale(xp: Any, x: Array, mantissa: Array) -> Array:
    """Return the power of two `mantissa`/x."""
    return xp.double.transform_bits(mantissa, ("sub", xp.to_double(x)), ("add", _to_bits(1)))


@_register_vector_primitive
def _vector_log(xp: Any, x: Array) -> Array:
    exponent, mantissa = xp.double.split_exponent(xp.to_double(x))
    mantissa = mantissa if xp is xp.double else x * _emit_scale(xp, x, mantissa)
    s = (mantissa - 1) / (mantissa + 1)
    return _emit_reduced_log(xp, s, s * s, exponent)


@_register_vector_primitive
def _vector_log1p(xp: Any, x: Array) -> Array:
    total = 1 + x
    exponent, mantissa = xp.double.split_exponent(xp.to_double(total))
    scale = xp.number(_emit_scale(xp, total, mantissa))
    f = xp.multiply_add(x, scale, scale - 1)
    s = f / (2 + f)
    return _emit_reduced_log(xp, s, _emit_square(xp, s), exponent)


def _mp_exp_excess(mp: Any, x: Any) -> Any:
    return (mp.expm1(x) - x) / (x * x)


def _mp_reduced_exp(mp: Any, x: Any) -> Any:
    return mp.exp(x)


def _mp_expm1_quotient(mp: Any, x: Any) -> Any:
    return mp.expm1(x) / x


def _reduce_exponent(xp: Any, x: Array) -> tuple[Array, Array]:
    """Return a power of two s and a small r, with eˣ = s·eʳ."""
    k, scale = xp.double.round_product(xp.to_double(x), 1 / math.log(2))
    scale = xp.double.restrict_value(
        (xp.to_double(x) >= -_MAX_EXP_ARGUMENT) & (xp.to_double(x) <= _MAX_EXP_ARGUMENT), scale
    )
    return xp.number(scale), _subtract_multiple(xp, x, k, +xp.mp.ln2, 2)


@_register_vector_primitive
def _vector_exp(xp: Any, x: Array) -> Array:
    scale, r = _reduce_exponent(xp, x)
    return scale * _emit_approximation(xp, _mp_reduced_exp, r, -_MAX_EXP_REMAINDER, _MAX_EXP_REMAINDER, spare_bits=4)


@_register_vector_primitive
def _vector_expm1(xp: Any, x: Array) -> Array:
    scale, r = _reduce_exponent(xp, _clamp_below(xp, x, _NEGLIGIBLE_EXPONENT))
    quotient = _emit_approximation(xp, _mp_expm1_quotient, r, -_MAX_EXP_REMAINDER, _MAX_EXP_REMAINDER)
    return xp.multiply_add(scale * r, quotient, scale - 1)


@_register_vector_primitive
def _vector_expm1mx(xp: Any, x: Array) -> Array:
    def emit_series(x: Array) -> Array:
        return x * x * _emit_approximation(xp, _mp_exp_excess, x, -1, 1)

    return xp.emit_branch(abs(x) < 1, emit_series, lambda x: xp.expm1(x) - x, x)


@_register_vector_primitive
def _vector_power(xp: Any, x: Array, y: Array) -> Array:
    """xʸ for x ≥ 0. The exponential magnifies the error of y log x, so that is computed in double-double."""

    def emit_power(log: Array, y: Array) -> Array:
        product = log * y
        value = xp.exp(product.high)
        return xp.multiply_add(value, product.low, value)

    def emit_plain(x: Array, y: Array) -> Array:
        # log(1 + f) = 2 artanh s, whose leading term is 2s = f − s·f. That form keeps the rounding of s small.
        exponent, mantissa = xp.split_exponent(x)
        f = mantissa - 1
        s = f / (2 + f)
        excess = _emit_approximation(xp, _mp_log_excess, s * s, 0, _MAX_LOG_SQUARE, spare_bits=7)
        log = xp.multiply_add(s, xp.multiply_add(s * s, excess, -f), f)
        return emit_power(extended.multiply_add(exponent, +xp.mp.ln2, log), y)

    if xp is xp.double:
        extended = _DoubleDoubleArithmetic(xp)
        value = xp.emit_branch(
            abs(y) > _MAX_PLAIN_EXPONENT, lambda x, y: emit_power(extended.log(x), y), emit_plain, x, y
        )
    else:
        value = xp.select(abs(y) <= _MAX_EXTENDED_EXPONENT, xp.exp(y * xp.log(x)), xp.nan)
    return xp.select((x == 0) & (y >= 0), xp.select(y == 0, 1, 0), value)


@_register_vector_primitive
def _vector_maximum(xp: Any, a: Array, b: Array) -> Array:
    return xp.where(a > b, a, b)


@_register_vector_primitive
def _vector_minimum(xp: Any, a: Array, b: Array) -> Array:
    return xp.where(a < b, a, b)


@_register_vector_primitive
def _vector_sign(xp: Any, x: Array) -> Array:
    return xp.where(x > 0, 1, xp.select(x < 0, -1, x))


@_register_vector_primitive
def _vector_ceil(xp: Any, x: Array) -> Array:
    return -xp.floor(-x)


@_register_vector_primitive
def _vector_hypot(xp: Any, a: Array, b: Array) -> Array:
    return xp.sqrt(xp.multiply_add(a, a, b * b))


@_register_vector_primitive
def _vector_relative(xp: Any, error: Array, x: Array) -> Array:
    ratio = error / abs(x)
    return xp.select(ratio < 1 / (16 * xp.eps), ratio, xp.select(error == 0, 0, xp.inf))


@_register_vector_primitive
def _vector_softplus(xp: Any, x: Array) -> Array:
    exponent = xp.select_special(x > -_NEGLIGIBLE_EXPONENT, _NEGLIGIBLE_EXPONENT, -abs(x))
    s = xp.exp(exponent) / (2 + xp.exp(exponent))
    return _clamp_below(xp, x, 0) + _emit_reduced_log(xp, s, _emit_square(xp, s), 0, max_square=0.1112)


@_register_vector_primitive
def _vector_logaddexp(xp: Any, x: Array, y: Array) -> Array:
    return _clamp_below(xp, x, y) + xp.softplus(-abs(x - y))


@_register_vector_primitive
def _vector_log1mexp(xp: Any, x: Array) -> Array:
    return xp.emit_branch(x > -0.7, lambda x: xp.log(-xp.expm1(x)), lambda x: xp.log1p(-xp.exp(x)), x)


@_register_vector_primitive
def _vector_expit(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(_clamp_below(xp, -x, _NEGLIGIBLE_EXPONENT)))


@_register_vector_primitive
def _vector_xlogy(xp: Any, x: Array, y: Array) -> Array:
    return xp.select_special((x == 0) & (y >= 0), 0, x * xp.log(y))


@_register_vector_primitive
def _vector_xlog1py(xp: Any, x: Array, y: Array) -> Array:
    return xp.select_special((x == 0) & (y >= -1), 0, x * xp.log1p(y))


@_register_vector_primitive
def _vector_log_ratio(xp: Any, a: Array, b: Array, difference: Array) -> Array:
    is_below = abs(a) < abs(b)
    log = xp.log1p(abs(difference / xp.select(is_below, a, b)))
    return xp.select((a > 0) & (b > 0) | (a < 0) & (b < 0), xp.select(difference * xp.sign(b) < 0, -log, log), xp.nan)


def _emit_deviance(xp: Any, x: Array, m: Array, difference: Array | None = None) -> Array:
    """Let n = 2ᵏm be near x, and s = (x − n)/(x + n). Then log(x/n) = 2 artanh s, and 2xs = (x − n)(1 + s)."""
    exponent, scaled = xp.double.split_ratio_exponent(xp.to_double(x), xp.to_double(m))
    scaled = scaled if xp is xp.double else m * _emit_scale(xp, m, scaled)
    difference = x - scaled if difference is None else xp.select(exponent == 0, difference, x - scaled)
    s = difference / (x + scaled)
    far_terms = xp.multiply_add(x * exponent, +xp.mp.ln2, m - scaled)  # while the division is in progress
    square = s * s
    excess = _emit_approximation(xp, _mp_log_excess, square, 0, _MAX_DEVIANCE_SQUARE, spare_bits=7)
    value = xp.multiply_add(s, xp.multiply_add(x * square, excess, difference), far_terms)
    return xp.select_special((x == 0) & (m > 0), m, value)


@_register_vector_primitive
def _vector_deviance_by(xp: Any, x: Array, m: Array, difference: Array) -> Array:
    return _emit_deviance(xp, x, m, difference)


@_register_vector_primitive
def _vector_deviance(xp: Any, x: Array, m: Array) -> Array:
    return _emit_deviance(xp, x, m)


@_register_vector_primitive
def _vector_less_product(xp: Any, a: Array, b: Array, c: Array) -> Array:
    if xp is xp.double:
        return xp.call_intrinsic("fma", -b, c, a)
    for b_part in xp.split_components(b):
        for c_part in xp.split_components(c):
            a = a - xp.multiply(b_part, c_part)
    return a


def _mp_sine_excess(mp: Any, square: Any) -> Any:
    return (mp.sinc(mp.sqrt(square)) - 1) / square


def _emit_sine(xp: Any, x: Array, phase: float) -> Array:
    """sin(x + phase·π)."""
    double, rounded = xp.double, xp.to_double(x)
    k = double.rint(double.multiply_add(rounded, 1 / math.pi, phase))
    r = _subtract_multiple(xp, x, k - phase, +xp.mp.pi, 3 if xp is double else 4)
    square = _emit_square(xp, r)
    sine = xp.multiply_add(r, square * _emit_approximation(xp, _mp_sine_excess, square, 0, 2.468), r)
    is_even = double.floor(0.5 * k) == 0.5 * k
    return xp.restrict_value((rounded >= -_MAX_ANGLE) & (rounded <= _MAX_ANGLE), xp.select(is_even, sine, -sine))


@_register_vector_primitive
def _vector_sin(xp: Any, x: Array) -> Array:
    return _emit_sine(xp, x, 0)


@_register_vector_primitive
def _vector_cos(xp: Any, x: Array) -> Array:
    return _emit_sine(xp, x, 0.5)


@_register_vector_primitive
def _vector_tan(xp: Any, x: Array) -> Array:
    return xp.sin(x) / xp.cos(x)


@_register_vector_primitive
def _vector_sinh(xp: Any, x: Array) -> Array:
    growth = xp.expm1(abs(x))
    return xp.sign(x) * 0.5 * (growth + growth / (growth + 1))


@_register_vector_primitive
def _vector_cosh(xp: Any, x: Array) -> Array:
    exponential = xp.exp(abs(x))
    return 0.5 * (exponential + 1 / exponential)


@_register_vector_primitive
def _vector_tanh(xp: Any, x: Array) -> Array:
    growth = xp.expm1(-2 * abs(x))
    return xp.sign(x) * -growth / (growth + 2)


@_register_vector_primitive
def _vector_arctanh(xp: Any, x: Array) -> Array:
    return xp.sign(x) * 0.5 * xp.log1p(2 * abs(x) / (1 - abs(x)))


@_register_vector_primitive
def _vector_arcsinh(xp: Any, x: Array) -> Array:
    return xp.sign(x) * xp.log1p(abs(x) + x * x / (1 + xp.hypot(1, x)))


def _mp_arctan_quotient(mp: Any, square: Any) -> Any:
    return mp.atan(mp.sqrt(square)) / mp.sqrt(square)


@_register_vector_primitive
def _vector_arctan2(xp: Any, y: Array, x: Array) -> Array:
    """Reflect the point into the first octant, and rotate it by −π/4 if its angle is above π/8."""
    is_swapped = abs(y) > abs(x)
    lo, hi = xp.select(is_swapped, abs(x), abs(y)), xp.select(is_swapped, abs(y), abs(x))
    is_rotated = lo > hi * (math.sqrt(2) - 1)
    tangent = xp.select(is_rotated, lo - hi, lo) / xp.select(is_rotated, lo + hi, hi)
    quotient = _emit_approximation(xp, _mp_arctan_quotient, _emit_square(xp, tangent), 0, _MAX_TANGENT_SQUARE)
    angle = xp.multiply_add(tangent, quotient, xp.select(is_rotated, xp.mp.pi / 4, 0))
    angle = xp.select(is_swapped, xp.pi * 0.5 - angle, angle)
    return xp.select(x < 0, xp.pi - angle, angle) * xp.double.call_intrinsic("copysign", 1, xp.to_double(y))


@_register_vector_primitive
def _vector_arctan(xp: Any, x: Array) -> Array:
    return xp.arctan2(x, 1)
