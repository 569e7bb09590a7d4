"""Modified Bessel functions, scaled: e⁻ᶻ I_ν(z) and eᶻ K_ν(z), for z ≥ 0."""

import functools
import itertools
from fractions import Fraction
from typing import Any

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.elementary import _evaluate_piecewise, _sum_power_series
from expfam_sym.kernels.gamma import _gammaln, _log_factorial
from expfam_sym.kernels.interpolation import _interpolate_table
from expfam_sym.kernels.precision import (
    _DOUBLE,
    _EXTENDED,
    Array,
    _any,
    _get_maximum,
    _get_minimum,
    _get_mpmath,
    _primitive,
)
from expfam_sym.kernels.special import _flag_underflow

_MIN_DEBYE_RADIUS = 40  # the value of √(ν² + z²) from which Debye's expansion gives every digit of a long double

_MAX_SERIES_ARGUMENT = 700  # beyond it the power series of I overflows

_MAX_LEADING_ARGUMENT = 1e-10  # below it, the leading term of K at an order above 2 has every digit

_MAX_NODE_SHIFT = 1e-6  # in steps, by which rounding may move a node of the integral for K

_MAX_ROUNDED_EXPONENT = 2  # the exponential magnifies the rounding error of a larger one


@functools.cache
def _compute_debye_polynomial(k: int) -> tuple[Fraction, ...]:
    """Return Debye's uₖ(p) / pᵏ, in powers of p², by uₖ₊₁ = ½ p²(1 − p²) uₖ′ + ⅛ ∫ (1 − 5p²) uₖ."""
    if k == 0:
        return (Fraction(1),)
    result = [Fraction(0)] * (k + 1)
    for j, c in enumerate(_compute_debye_polynomial(k - 1)):
        power = k - 1 + 2 * j
        result[j] += c * (Fraction(power, 2) + Fraction(1, 8 * (power + 1)))
        result[j + 1] -= c * (Fraction(power, 2) + Fraction(5, 8 * (power + 3)))
    return tuple(result)


@functools.lru_cache(maxsize=1024)
def _get_debye_coefficients(xp: Any, k: int) -> tuple[Any, ...]:
    return tuple(xp.number(c.numerator) / xp.number(c.denominator) for c in _compute_debye_polynomial(k))


def _sum_debye_expansion(xp: Any, sign: int, nu: Array, z: Array) -> tuple[Array, Array]:
    """Return (a, b) such that a eᵇ is the scaled I (sign 1) or K (sign −1), uniformly in large √(ν² + z²)."""
    with np.errstate(under="ignore"):
        r = xp.hypot(nu, z)
        square, power, total = (nu / r) ** 2, 1, 0
        for k in itertools.count(1):
            power = power * sign / r
            coefficients = _get_debye_coefficients(xp, k)
            total = total + power * _sum_power_series(coefficients, square)
            if not coefficients[0] * (1 / xp.number(_get_minimum(r))) ** k > xp.eps / 4:
                break
        exponent = sign * nu * (nu / r / (1 + z / r) - xp.arcsinh(nu / z))
    return (1 + total) * xp.sqrt(xp.pi**-sign / 2) / xp.sqrt(r), exponent


def _compute_bessel_in_mpmath(mp: Any, sign: int, nu: Any, z: Any) -> Any:
    if not mp.isfinite(nu + z):
        return mp.nan
    # mpmath's series converge slowly, or fail, when both the order and the argument are large.
    if z > 0 and mp.hypot(nu, z) > max(1000, mp.prec**2 / 200) and (nu >= 0 or sign < 0):
        xp = _get_mpmath(mp.prec + 64 * (1 + max(0, mp.mag(nu or 1)) // 64))
        factor, exponent = _sum_debye_expansion(xp, sign, xp.number(abs(nu)), xp.number(z))
        return factor * xp.exp(exponent)
    if z == 0 and nu:
        return mp.zero if sign > 0 and (nu > 0 or mp.isint(nu)) else mp.inf
    if sign > 0:
        return mp.besseli(abs(nu) if mp.isint(nu) else nu, z, maxterms=10**6) * mp.exp(-abs(z))
    return _compute_kve_order_in_mpmath(mp, 0, nu, z) if z > 1 else mp.besselk(nu, z) * mp.exp(z)


def _compute_log_ive_in_mpmath(mp: Any, nu: Any, z: Any) -> Any:
    if nu == 0 and abs(z) < 1:
        return mp.log1p(z * z / 4 * mp.hyp1f2(1, 2, 2, z * z / 4)) - abs(z)
    return mp.log(_compute_bessel_in_mpmath(mp, 1, nu, z))


def _sum_bessel_series(xp: Any, nu: Array, z: Array) -> Array:
    """Return Γ(ν + 1) (2/z)^ν I_ν(z) − 1, a sum of positive terms for ν > −1."""
    with np.errstate(under="ignore"):
        quarter = xp.where((nu > -1) & (abs(z) < _MAX_SERIES_ARGUMENT), z * z / 4, xp.nan)
        if quarter.size < 40 and 0 <= _get_maximum(abs(z)) < _MIN_DEBYE_RADIUS:  # call overhead dominates here
            n = np.arange(1, 16 + 1.5 * _get_maximum(abs(z)))
            return np.multiply.accumulate(quarter[..., None] / (n * (nu[..., None] + n)), -1).sum(-1)
        term = total = quarter / (nu + 1)
        for k in itertools.count(2):
            term = term * quarter / (k * (nu + k))
            total = total + term
            if k % 4 == 0 and not _any(term > xp.eps * total):
                break
    return total


def _reflect_integer_order(xp: Any, nu: Array) -> Array:
    """Return |ν| where ν is an integer, since I₋ₙ = Iₙ."""
    return nu if _get_minimum(nu) >= 0 else xp.where(nu == np.rint(nu), abs(nu), nu)


def _is_in_debye_range(nu: Array, z: Array) -> Array:
    return (z > 0) & ((nu > _MIN_DEBYE_RADIUS) | (z > _MIN_DEBYE_RADIUS - 2 * np.minimum(nu, 0)))


def _is_low_order(xp: Any, nu: Array) -> bool:
    """Return whether ν is 0 or 1 in float64, for which SciPy has faster functions."""
    return xp is _DOUBLE and nu.ndim == 0 and nu in (0, 1)


@_primitive(lambda mp, nu, z: _compute_bessel_in_mpmath(mp, 1, nu, z))
def _ive(xp: Any, nu: Array, z: Array) -> Array:
    """exp(−|z|) I_ν(z)."""
    nu = _reflect_integer_order(xp, nu)
    return (
        _interpolate_table(_compute_ive_directly, xp, nu, z)
        if _is_low_order(xp, nu)
        else _compute_ive_directly(xp, nu, z)
    )


def _compute_ive_directly(xp: Any, nu: Array, z: Array) -> Array:
    if _is_low_order(xp, nu):
        return scipy.special.i1e(z) if nu else scipy.special.i0e(z)

    def compute_by_series(xp: Any, nu: Array, z: Array) -> Array:
        gamma = scipy.special.gamma(nu + 1) if xp is _DOUBLE else np.exp(_log_factorial(xp, nu))
        return (z / 2) ** nu * np.exp(-abs(z)) / gamma * (1 + _sum_bessel_series(xp, nu, z))

    value = _evaluate_piecewise(
        _is_in_debye_range(nu, z), lambda xp, nu, z: _compute_debye_value(xp, 1, nu, z), compute_by_series, xp, nu, z
    )
    return (
        xp.where((nu < -1) & ~_is_in_debye_range(nu, z), scipy.special.ive(nu, z), value)
        if xp is _DOUBLE and _any(nu < -1)
        else value
    )


def _compute_debye_value(xp: Any, sign: int, nu: Array, z: Array) -> Array:
    factor, exponent = _sum_debye_expansion(xp, sign, nu, z)
    if not _any(abs(exponent) > _MAX_ROUNDED_EXPONENT):
        return factor * np.exp(exponent)
    # The exponent is z (cosh t − 1) − νt, which is stationary at sinh t = ν/z. So any w near eᵗ serves, as if exact.
    with np.errstate(under="ignore"):
        w = 1 + np.expm1(np.arcsinh(nu / z))
        ratio, scaled = (w - 1) / w, z * (w - 1)
        product, slope = ratio * scaled, scaled * (1 + 1 / w) / 2 - nu
        residual = scaled * xp.less_product(w - 1, ratio, w) / w - ratio * xp.less_product(scaled, z, w - 1)
        correction = residual - xp.less_product(product, ratio, scaled) - slope * (slope / np.hypot(nu, z))
        root = w ** (-sign * nu / 2) * np.exp(sign * product / 4)
    return _flag_underflow(xp.where(root < np.inf, factor * root * np.exp(sign * correction / 2) * root, xp.nan))


def _compute_debye_log(xp: Any, sign: int, nu: Array, z: Array) -> Array:
    factor, exponent = _sum_debye_expansion(xp, sign, nu, z)
    return np.log(factor) + exponent


@_primitive(_compute_log_ive_in_mpmath)
def _log_ive(xp: Any, nu: Array, z: Array) -> Array:
    """log I_ν(z) − |z|."""
    nu = _reflect_integer_order(xp, nu)
    return (
        _interpolate_table(_compute_log_ive_directly, xp, nu, z)
        if _is_low_order(xp, nu)
        else _compute_log_ive_directly(xp, nu, z)
    )


def _compute_log_ive_directly(xp: Any, nu: Array, z: Array) -> Array:
    def compute_near_zero(xp: Any, nu: Array, z: Array) -> Array:
        return xp.xlogy(nu, z / 2) - _log_factorial(xp, nu) + np.log1p(_sum_bessel_series(xp, nu, z)) - abs(z)

    def compute_by_series(xp: Any, nu: Array, z: Array) -> Array:
        return _evaluate_piecewise(abs(z) < 1, compute_near_zero, lambda xp, nu, z: np.log(_ive(xp, nu, z)), xp, nu, z)

    if _is_low_order(xp, nu):
        return compute_by_series(xp, nu, z)
    return _evaluate_piecewise(
        _is_in_debye_range(nu, z), lambda xp, nu, z: _compute_debye_log(xp, 1, nu, z), compute_by_series, xp, nu, z
    )


@functools.lru_cache(maxsize=256)  # a formula and its error bound need the same few values many times
def _integrate_kve_in_mpmath(xp: Any, n: int, nu: Any, z: Any) -> Any:
    return _integrate_bessel_k(xp, n, xp.number(nu), xp.number(z))


def _compute_kve_order_in_mpmath(mp: Any, n: Any, nu: Any, z: Any) -> Any:
    if 0 < z < 10 * _MAX_LEADING_ARGUMENT and abs(nu) < 100:  # the integral is long there, and the series short
        return mp.diff(lambda order: mp.besselk(order, z), nu, int(n)) * mp.exp(z)
    xp = _get_mpmath(mp.prec + (16 if abs(nu) < 100 else 64))  # the guard bits cover the exponent νt
    return _integrate_kve_in_mpmath(xp, int(n), nu, z) if 0 < z < mp.inf else mp.nan


def _integrate_bessel_k(xp: Any, n: int, nu: Array, z: Array) -> Array:
    """Return ∫₀^∞ exp(−2z sinh²(t/2)) ∂ⁿcosh(νt)/∂νⁿ dt, by the trapezoidal rule, which converges exponentially."""
    order, digits = abs(nu), -float(xp.log(xp.eps))
    r = xp.hypot(order, z)
    step = 1 / (digits / 8 + n / 4 + xp.sqrt(r * digits) / 4)
    # The integrand peaks at arsinh(ν/z), and is negligible further than this to the left.
    peak = xp.arcsinh(order / z)
    first = xp.maximum(xp.floor((peak - 1.2 * digits / r - xp.sqrt(2.4 * digits / r)) / step), 0)
    first = xp.where(first * xp.eps < _MAX_NODE_SHIFT, first, xp.nan)  # else the peak is too narrow for this precision
    # On a small array the call overhead dominates, so each pass takes many nodes.
    total, offsets = 0, np.arange(16 if np.size(r) < 500 else 4).reshape(-1, *[1] * np.ndim(r))
    for start in itertools.count(0, len(offsets)):
        t = (first + start + offsets) * step
        reflection = -xp.expm1(-2 * order * t) if n % 2 else 1 + xp.exp(-2 * order * t)
        terms = t**n * reflection * xp.exp(order * t - 2 * z * xp.sinh(t / 2) ** 2)
        total = total + terms.sum(0) - (0 if start else terms[0] / 2)
        if not _any((t[-1] < peak) | (terms[-1] > xp.eps * total / 16)):
            break
    return total * step / 2 * xp.sign(nu) ** (n % 2)


@_primitive(_compute_kve_order_in_mpmath)
def _kve_order(xp: Any, n: Array, nu: Array, z: Array) -> Array:
    """eᶻ ∂ⁿK_ν(z)/∂νⁿ."""
    with np.errstate(under="ignore", over="ignore"):
        # The rounding of a large exponent ν t would show in float64.
        wider = _EXTENDED if _any(abs(nu) * np.arcsinh(abs(nu) / z) > 8) else xp
        return xp.number(_integrate_bessel_k(wider, int(n), wider.number(nu), wider.where(z > 0, z, xp.nan)))


@_primitive(lambda mp, nu, z: _compute_bessel_in_mpmath(mp, -1, nu, z))
def _kve(xp: Any, nu: Array, z: Array) -> Array:
    """exp(z) K_ν(z)."""
    if _is_low_order(xp, abs(nu)):
        return scipy.special.k1e(z) if nu else scipy.special.k0e(z)

    def compute_by_series(xp: Any, nu: Array, z: Array) -> Array:
        value = scipy.special.kve(nu, z) if xp is _DOUBLE else _kve_order(xp, 0, nu, z)
        return xp.where(value < np.inf, value, xp.nan)

    return _evaluate_piecewise(
        _is_in_debye_range(abs(nu), z),
        lambda xp, nu, z: _compute_debye_value(xp, -1, nu, z),
        compute_by_series,
        xp,
        abs(nu),
        z,
    )


@_primitive(lambda mp, nu, z: mp.log(_compute_bessel_in_mpmath(mp, -1, nu, z)))
def _log_kve(xp: Any, nu: Array, z: Array) -> Array:
    """log K_ν(z) + z."""

    def compute_leading_term(xp: Any, nu: Array, z: Array) -> Array:
        return _gammaln(xp, nu) - nu * np.log(z / 2) - np.log(xp.number(2)) + z

    def compute_by_series(xp: Any, nu: Array, z: Array) -> Array:
        return _evaluate_piecewise(
            (nu > 2) & (z < _MAX_LEADING_ARGUMENT),
            compute_leading_term,
            lambda xp, nu, z: np.log(_kve(xp, nu, z)),
            xp,
            nu,
            z,
        )

    return _evaluate_piecewise(
        _is_in_debye_range(abs(nu), z),
        lambda xp, nu, z: _compute_debye_log(xp, -1, nu, z),
        compute_by_series,
        xp,
        abs(nu),
        z,
    )
