"""Bessel functions, ζ, Lambert's W and others, with a fixed number of terms or nodes for every argument."""

import math
from typing import Any

import numpy as np
import scipy.special

from expfam_sym.backends.arithmetic import _is_single_precision, _register_native
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.functions import _SHIFT, _apply_horner, _sum_stirling_series
from expfam_sym.kernels.bessel import _compute_debye_polynomial
from expfam_sym.kernels.precision import Array

# From this √(ν² + z²) on, Debye's expansion of I_ν has every digit of float64; below it, the power series has.
_DEBYE_RADIUS = 30
_DEBYE_TERM_COUNT = 14
_BESSEL_SERIES_TERM_COUNT = 44
_BESSEL_NODE_COUNT = 160  # enough for K_ν(z) at z ≥ 1e-5 and any order
_MIN_BUILT_IN_ARGUMENT = 1e-3  # below this, the higher derivatives of the framework's I₀ cancel


def _compute_bessel_i(xp: Any, nu: Array, z: Array) -> tuple[Array, Array, Array]:
    """Return (a, p, b) with exp(−z) I_ν(z) = a (z/2)ᵖ eᵇ, for z ≥ 0 and ν > −1 or an integer; else a is nan."""
    nu = xp.select((nu < 0) & (nu == xp.floor(nu)), -nu, nu)
    is_far = nu * nu + z * z >= _DEBYE_RADIUS**2
    order, x = xp.select(is_far | (nu <= -1), 0, nu), xp.select(is_far, 1, z)
    series, quarter_square = 1, x * x / 4
    for k in range(_BESSEL_SERIES_TERM_COUNT, 0, -1):
        series = 1 + series * (quarter_square / (k * (order + k)))

    far_order, far_x = xp.select(is_far, nu, 1), xp.select(is_far, z, _DEBYE_RADIUS)
    radius, coefficients = xp.hypot(far_order, far_x), np.zeros((_DEBYE_TERM_COUNT,) * 2)
    for k in range(_DEBYE_TERM_COUNT):
        coefficients[: k + 1, k] = _compute_debye_polynomial(k)
    terms = _apply_horner(list(xp.number(coefficients)), ((far_order / radius) ** 2)[..., None])
    total = (terms * xp.exp(-xp.log(radius)[..., None] * xp.number(np.arange(_DEBYE_TERM_COUNT)))).sum(-1)
    exponent = far_order * (far_order / (radius + far_x) - xp.arcsinh(far_order / far_x))
    factor = xp.select(is_far, total / xp.sqrt(2 * math.pi * radius), series)
    factor = xp.select((z >= 0) & (nu > -1), factor, math.nan)
    return factor, order, xp.select(is_far, exponent, -x - xp.gammaln(order + 1))


@_register_native
def _traced_ive(xp: Any, nu: float | Array, z: Array) -> Array:
    """Return exp(−z) I_ν(z). Orders 0, 1 and 2 use the framework's functions, and a series near z = 0."""
    if type(nu) is not int or nu not in (0, 1, 2):
        factor, power, exponent = _compute_bessel_i(xp, xp.number(nu), z)
        return factor * xp.exp(xp.xlogy(power, z / 2) + exponent)
    if nu == 0 and (extremes := _Framework.get_extremes(z)) and extremes[0] > _MIN_BUILT_IN_ARGUMENT:
        return xp.i0e(z)
    small, large = xp.select(z < 2, z, 0), xp.select(z < 2, 2, z)
    coefficients = [1 / (math.factorial(k) * math.factorial(k + nu)) for k in range(13)]
    near = math.prod([small / 2] * nu) * xp.exp(-small) * _apply_horner(coefficients, small * small / 4)
    far = xp.i0e(large) if nu == 0 else xp.i1e(large) if nu == 1 else xp.i0e(large) - 2 * xp.i1e(large) / large
    return xp.select(z < 0, math.nan, xp.select(z < 2, near, far))


@_register_native
def _traced_log_ive(xp: Any, nu: float | Array, z: Array) -> Array:
    if type(nu) is int and nu in (0, 1, 2):
        return xp.log(xp.ive(nu, z))
    factor, power, exponent = _compute_bessel_i(xp, xp.number(nu), z)
    return xp.log(factor) + xp.xlogy(power, z / 2) + exponent


def _compute_bessel_k(xp: Any, n: int, nu: Array, z: Array) -> tuple[Array, Array]:
    """Return (a, b) with eᶻ ∂ⁿK_ν(z)/∂νⁿ = a eᵇ = ∫₀^∞ exp(−2z sinh²(t/2)) ∂ⁿcosh(νt)/∂νⁿ dt, by the midpoint rule.

    The factor a is nan where z is too small for the nodes to resolve the integrand.
    """
    order, x = abs(_Framework.stop_gradient(nu)), _Framework.stop_gradient(z)
    radius, peak, depth = xp.hypot(order, x), xp.arcsinh(order / x), 8 - math.log(xp.eps)
    # Outside these bounds the integrand is below exp(−depth) times its maximum.
    lower = xp.maximum(peak - depth / radius - xp.sqrt(2 * depth / radius), 0)
    step = (peak + 2 * xp.arcsinh(xp.sqrt(depth / radius / 2)) - lower) / _BESSEL_NODE_COUNT
    t = lower[..., None] + step[..., None] * xp.number(np.arange(_BESSEL_NODE_COUNT) + 0.5)
    log_maximum = order * peak - 2 * x * xp.sinh(peak / 2) ** 2
    decay = 2 * z[..., None] * xp.sinh(t / 2) ** 2 + log_maximum[..., None]
    terms = t**n * (xp.exp(nu[..., None] * t - decay) + (-1) ** n * xp.exp(-nu[..., None] * t - decay))
    is_resolved = step * (depth / 10 + xp.sqrt(radius * depth) / 4.5) <= 1
    return xp.select(is_resolved, terms.sum(-1) * step / 2, math.nan), log_maximum


@_register_native
def _traced_kve_order(xp: Any, n: int, nu: Array, z: Array) -> Array:
    factor, exponent = _compute_bessel_k(xp, n, nu, z)
    return factor * xp.exp(exponent)


@_register_native
def _traced_kve(xp: Any, nu: Array, z: Array) -> Array:
    return xp.kve_order(0, nu, z)


@_register_native
def _traced_log_kve(xp: Any, nu: Array, z: Array) -> Array:
    factor, exponent = _compute_bessel_k(xp, 0, nu, z)
    return xp.log(factor) + exponent


@_register_native
def _traced_zeta_derivative(xp: Any, n: int, s: Array, a: Array) -> Array:
    """Return ∂ⁿζ(s, a)/∂sⁿ for s > 1 and a > 0, by the Euler–Maclaurin formula with the tail y⁻ˢ g(s)."""
    term_count, bernoulli = 16, scipy.special.bernoulli(16)
    logs, y = xp.log(a[..., None] + xp.number(np.arange(term_count))), a + term_count
    total = ((-logs) ** n * xp.exp(-s[..., None] * logs)).sum(-1)
    capped = xp.minimum(s, 100)  # beyond this the correction terms could overflow, and y⁻ˢ is negligible
    for i in range(n + 1):
        derivative = y * (-1) ** i * math.factorial(i) / (s - 1) ** (i + 1) + 0.5 * (i == 0)
        for k in range(2, len(bernoulli), 2):
            rising = np.polynomial.Polynomial.fromroots(-np.arange(k - 1)).deriv(i) * bernoulli[k] / math.factorial(k)
            derivative = derivative + _apply_horner(rising.coef.tolist(), capped) / y ** (k - 1)
        total = total + math.comb(n, i) * (-xp.log(y)) ** (n - i) * xp.exp(-s * xp.log(y)) * derivative
    return xp.select((s >= 1) & (a > 0), total, math.nan)


@_register_native
def _traced_zeta(xp: Any, s: Array, a: Array = 1) -> Array:
    return xp.zeta_derivative(0, s, a)


@_register_native
def _traced_lambertw(xp: Any, x: Array, branch: int = 0) -> Array:
    """Return the real branch 0 or −1 of W, by Halley's method. Derivatives pass through the last iterations."""
    point = _Framework.stop_gradient(x)
    p = xp.sqrt(2 * (math.e * point + 1)) * (-1 if branch else 1)
    log = xp.log(-point) if branch else xp.log1p(point)
    far = log - xp.log(-log) if branch else log * (1 - xp.log1p(log) / (2 + log))
    w = xp.select(point < -0.25, _apply_horner([-1, 1, -1 / 3, 11 / 72], p), far)
    for _ in range(4):
        residual, slope = w - x * xp.exp(-w), xp.select(w == -1, 1, w + 1)
        w = w - residual / (slope - (w + 2) * residual / (2 * slope))
    return w


@_register_native
def _traced_erfcx(xp: Any, x: Array) -> Array:
    threshold = 5 if _is_single_precision(xp) else 8  # from which 18 terms of the asymptotic series have every digit
    small, large = xp.select(x < threshold, x, 0), xp.select(x < threshold, threshold, x)
    coefficients = [(-0.5) ** k * math.prod(range(1, 2 * k, 2)) for k in range(18)]
    far = _apply_horner(coefficients, (1 / large) ** 2) / (math.sqrt(math.pi) * large)
    return xp.select(x < threshold, xp.exp(small * small) * xp.erfc(small), far)


@_register_native
def _traced_log_half_erfc(xp: Any, x: Array) -> Array:
    negative, positive = xp.select(x < 0, x, 0), xp.select(x < 0, 0, x)
    return xp.select(x < 0, xp.log1p(-xp.erfc(-negative) / 2), xp.log(xp.erfcx(positive) / 2) - positive * positive)


@_register_native
def _traced_log_abs_gamma(xp: Any, a: Array, x: Array) -> Array:
    """Return log |Γ(a + ix)| for a ≥ 0, by the recurrence and Stirling's series."""
    z = a + _SHIFT + 1j * x
    stirling = ((z - 0.5) * _Framework.get_function("log")(z) - z + _sum_stirling_series(0, z)).real
    recurrence = xp.log(xp.hypot(a[..., None] + xp.number(np.arange(_SHIFT)), x[..., None])).sum(-1)
    return xp.select(a >= 0, stirling + math.log(2 * math.pi) / 2 - recurrence, math.nan)
