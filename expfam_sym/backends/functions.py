"""The primitives of formulas, without control flow. Each case sees only safe arguments, so no gradient is nan."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from expfam_sym.backends.arithmetic import _register_native
from expfam_sym.backends.framework import _Framework
from expfam_sym.kernels.gamma import _gammaln_coefficients, _get_series_threshold, _stirling_coefficients
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function

_SHIFT = _get_series_threshold(_DOUBLE)


def _apply_horner(coefficients: Sequence[float], z: Array) -> Array:
    total = coefficients[-1]
    for c in coefficients[-2::-1]:
        total = total * z + c
    return total


def _fuse_series(function: _Function) -> _Function:
    """Decorate a function that is a long series in its last argument."""

    @functools.wraps(function)
    def call_fused(*args: Any) -> Array:
        return _Framework.fuse_series(functools.partial(function, *args[:-1]), args[-1])

    return call_fused


@_register_native
def _traced_relative(xp: Any, error: Array, x: Array) -> Array:
    return xp.select(error * xp.eps < abs(x) / 16, error / abs(x), xp.select(error == 0, 0, math.inf))


@_register_native
def _traced_softplus(xp: Any, x: Array) -> Array:
    if (extremes := _Framework.get_extremes(x)) and extremes[1] <= 0:
        return xp.log1p(xp.exp(x))
    return xp.select(x > 0, x, 0) + xp.log1p(xp.exp(xp.select(x > 0, -x, x)))


@_register_native
def _traced_logaddexp(xp: Any, x: Array, y: Array) -> Array:
    return xp.select(x > y, x, y) + xp.softplus(xp.select(x > y, y - x, x - y))


@_register_native
def _traced_expit(xp: Any, x: Array) -> Array:
    small = xp.exp(xp.select(x > 0, -x, x))
    return xp.select(x > 0, 1, small) / (1 + small)


@_register_native
def _traced_log1mexp(xp: Any, x: Array) -> Array:
    """Return log(1 − eˣ). Where the complement is near 1, a first-order term restores what its rounding lost."""
    complement, is_near = -xp.expm1(x), x > -0.7
    return xp.log(complement) + xp.select(is_near, 0, 1 - complement - xp.exp(x)) / xp.select(is_near, 1, complement)


def _multiply_log(xp: Any, x: Array, log: _Function, y: Array, pole: float) -> Array:
    """Return x·`log(y)`, or 0 where x is 0 and y is at the `pole`. The logarithm keeps the shape of y."""
    is_pole = y == pole
    return x * xp.select(is_pole & (x != 0), -math.inf, log(xp.select(is_pole, pole + 1, y)))


@_register_native
def _traced_xlogy(xp: Any, x: Array, y: Array) -> Array:
    return _multiply_log(xp, x, xp.log, y, 0)


@_register_native
def _traced_xlog1py(xp: Any, x: Array, y: Array) -> Array:
    return _multiply_log(xp, x, xp.log1p, y, -1)


@_register_native
def _traced_deviance_by(xp: Any, x: Array, m: Array, difference: Array) -> Array:
    numerator, denominator = xp.select(x == 0, 1, x), xp.select(x == 0, 1, m)
    v = xp.select(x == 0, 1, difference) / (numerator + denominator)
    near = v * (difference + 2 * x * v * v * _fuse_series(_apply_horner)([1 / (2 * k + 3) for k in range(13)], v * v))
    return xp.select(abs(v) < 0.25, near, x * xp.log(numerator / denominator) - difference)


@_register_native
def _traced_deviance(xp: Any, x: Array, m: Array, difference: Array = None) -> Array:
    return xp.deviance_by(x, m, x - m if difference is None else difference)


@_register_native
def _traced_less_product(xp: Any, a: Array, b: Array, c: Array) -> Array:
    """a − b·c from halves of b and c. Every product is exact, so a compiler may fuse it with a sum."""

    def split_mantissa(x: Array) -> tuple[Array, Array]:
        detached, scale = _Framework.stop_gradient(x), 2 ** int(-math.log2(xp.eps) / 2)
        fraction = _Framework.get_function("frexp")(detached)[0]
        head = xp.select(x == 0, 0, xp.floor(fraction * scale + 0.5) / scale * (detached / fraction))
        return head, x - head

    (b1, b2), (c1, c2) = split_mantissa(b), split_mantissa(c)
    return a - b1 * c1 - b1 * c2 - b2 * c1 - b2 * c2


@_register_native
def _traced_hypot(xp: Any, a: Array, b: Array) -> Array:
    """Return √(a² + b²), with derivative 0 at the origin."""
    is_origin = (a == 0) & (b == 0)
    return xp.select(is_origin, 0, _Framework.get_function("hypot")(xp.select(is_origin, 1, a), b))


@_register_native
def _traced_gammaln(xp: Any, x: Array) -> Array:
    builtin = _Framework.get_function("gammaln")
    return _Framework.fuse_series(functools.partial(_compute_log_gamma, xp), x, builtin) if x.ndim else builtin(x)


def _compute_log_gamma(xp: Any, x: Array) -> Array:
    """By recurrence to the series at 2, or by Stirling's, with one logarithm for both. A negative x gives nan."""
    large = x >= _SHIFT
    far, near = xp.select(large, x, _SHIFT), xp.select(large, 2, x)
    nearest = xp.floor(_Framework.stop_gradient(near) + 0.5)
    t = near - nearest
    below = xp.select(nearest < 1, near, 1) * xp.select(nearest < 2, 1 + t, 1)
    above = math.prod(xp.select(nearest > step, t + step, 1) for step in range(2, _SHIFT))
    log = xp.log(xp.select(large, x, xp.select(nearest < 2, below, above)))
    series = t * _apply_horner(_gammaln_coefficients(_DOUBLE).tolist(), t) + xp.select(nearest < 2, -log, log)
    stirling = (far - 0.5) * (xp.select(large, log, 0) - 1) + (
        _sum_stirling_series(0, far) + (math.log(2 * math.pi) - 1) / 2
    )
    return xp.select(x < 0, math.nan, xp.select(large, stirling, series))


@_register_native
def _traced_log_factorial(xp: Any, x: Array) -> Array:
    return xp.gammaln(x + 1)


def _sum_stirling_series(order: int, x: Array) -> Array:
    """Σ B₂ₖ (2k + order − 2)! / ((2k)! x²ᵏ⁻¹), from Stirling's series for that derivative of log Γ."""
    return _apply_horner(_stirling_coefficients(_DOUBLE, order).tolist(), (1 / x) ** 2) / x


@_register_native
@_fuse_series
def _traced_stirling(xp: Any, x: Array) -> Array:
    large, small = xp.select(x < _SHIFT, _SHIFT, x), xp.select(x < _SHIFT, x, 1)
    direct = xp.gammaln(small) - (small - 0.5) * xp.log(small) + small - math.log(2 * math.pi) / 2
    return xp.select(x < _SHIFT, direct, _sum_stirling_series(0, large))


@_register_native
@_fuse_series
def _traced_log_minus_digamma(xp: Any, x: Array) -> Array:
    large = x >= _SHIFT
    near, far = xp.select(large, 1, x), xp.select(large, x, x + _SHIFT)
    numerator, denominator = 1, near  # Σ 1/(x + j) as one fraction
    for j in range(1, _SHIFT):
        numerator, denominator = numerator * (near + j) + denominator, denominator * (near + j)
    recurrence = xp.select(large, 0, numerator / denominator - xp.log(far / near))
    return xp.select(x > 0, recurrence + (0.5 + _sum_stirling_series(1, far)) / far, math.nan)


@_register_native
def _traced_digamma(xp: Any, x: Array) -> Array:
    return xp.log(x) - xp.log_minus_digamma(x)


@_register_native
def _traced_polygamma(xp: Any, n: int, x: Array) -> Array:
    if n == 0:
        return xp.digamma(x)
    shift = _SHIFT + 2 * (n - 1)
    r = 1 / (x + shift)
    tail = r**n * (math.factorial(n - 1) + r * (math.factorial(n) / 2 + _sum_stirling_series(n + 1, x + shift)))
    total = tail + math.factorial(n) * sum((1 / (x + k)) ** (n + 1) for k in range(shift))
    return xp.select(x > 0, (-1) ** (n + 1) * total, math.nan)


@_register_native
def _traced_trigamma(xp: Any, x: Array) -> Array:
    return xp.polygamma(1, x)


@_register_native
def _traced_log_ratio(xp: Any, a: Array, b: Array, difference: Array) -> Array:
    is_near = abs(difference) < abs(b) / 2
    near = xp.log1p(xp.select(is_near, difference, 0) / xp.select(is_near, b, 1))
    return xp.select(is_near, near, xp.select((a < 0) == (b < 0), xp.log(abs(a)) - xp.log(abs(b)), math.nan))
