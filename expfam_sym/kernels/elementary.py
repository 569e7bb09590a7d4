"""Combinations of exp and log that cancel or overflow when written out."""

import functools
import math
from typing import Any

import numpy as np

from expfam_sym.kernels.features import _HAS_FAST_KERNELS, _HAS_SPECIAL_FUNCTIONS
from expfam_sym.kernels.precision import (
    _DOUBLE,
    Array,
    _Function,
    _get_maximum,
    _get_minimum,
    _mp_exp,
    _primitive,
)


def _evaluate_piecewise(condition: Array, first: _Function, second: _Function, xp: Any, *args: Array) -> Array:
    """`first(xp, *args)` where the condition holds and `second` elsewhere; each sees only its own elements."""
    if type(condition) is not np.ndarray:
        return (first if condition else second)(xp, *args)
    count = np.count_nonzero(condition)
    if count in (0, condition.size):
        return (first if count else second)(xp, *args)
    shape = np.broadcast(condition, *args).shape
    mask, *flat = (
        x if not x.ndim else (x if x.shape == shape else np.broadcast_to(x, shape)).ravel() for x in (condition, *args)
    )
    out = np.empty(mask.size, xp.number)
    for function, (index,) in ((first, mask.nonzero()), (second, (~mask).nonzero())):
        out[index] = function(xp, *(x.take(index) if x.ndim else x for x in flat))
    return out.reshape(shape)


def _sum_power_series(coefficients: Array, z: Array) -> Array:
    """c₀ + c₁z + c₂z² + ..., for two coefficients or more."""
    if type(coefficients) is np.ndarray:
        # Each call costs more than the arithmetic here.
        if _HAS_FAST_KERNELS and _HAS_SPECIAL_FUNCTIONS and z.ndim and z.size < 40 and len(coefficients) > 4:
            powers = np.multiply.accumulate(z[..., None].repeat(len(coefficients) - 1, -1), -1)
            return powers @ coefficients[1:] + coefficients[0]
        coefficients = coefficients.tolist()
    total = coefficients[-1] * z
    for c in coefficients[-2:0:-1]:
        total += c
        total *= z
    total += coefficients[0]
    return total


def _count_terms(xp: Any, ratio: Array) -> int:
    """How many terms of a series matter, if each is at most `ratio` (below 1/2) times the last."""
    largest = float(_get_maximum(ratio))
    return 2 if largest < 1e-18 else 2 + int(xp.bits / (-math.log2(largest) if largest < 0.5 else 1))


def _mp_difference(mp: Any, function: _Function, small: Any) -> Any:
    """`function()`, whose leading terms cancel to second order in `small`, with as many more bits as that costs."""
    if not small:
        return mp.zero
    with mp.extraprec(20 + (2 * max(0, -mp.mag(small)) if mp.isfinite(small) else 0)):
        return function()


@_primitive(lambda mp, error, x: error / abs(x) if error * mp.eps < abs(x) / 16 else mp.inf if error else 0)
def _relative(xp: Any, error: Array, x: Array) -> Array:
    """The error bound of x over its magnitude; infinite once x has no correct digit, and first order says nothing."""
    ratio = error / abs(x)
    if _get_maximum(ratio) * xp.eps < 1 / 16:
        return ratio
    return xp.where(ratio * xp.eps < 1 / 16, ratio, np.where(error == 0, 0, np.inf))


def _small_exp(xp: Any, x: Array) -> Array:
    """eˣ, on its way to being added to 1. Below the range of a long double it is 0, with no underflow."""
    if xp is _DOUBLE or _get_minimum(x) > (floor := np.log(np.finfo(xp.number).tiny) + 1e-3):
        return np.exp(x)
    return np.exp(np.maximum(x, floor)) * (x > floor)


@_primitive(lambda mp, x: mp.log1p(_mp_exp(mp, x)) if x < 0 else x + mp.log1p(mp.exp(-min(x, mp.prec))))
def _softplus(xp: Any, x: Array) -> Array:
    """log(1 + eˣ)."""
    if _get_maximum(x) < 700:
        return np.log1p(_small_exp(xp, x))
    return np.log1p(_small_exp(xp, -abs(np.minimum(x, 100)))) + np.maximum(x, 0)


@_primitive(lambda mp, x, y: max(x, y) + mp.log1p(_mp_exp(mp, -abs(x - y))))
def _logaddexp(xp: Any, x: Array, y: Array) -> Array:
    """log(eˣ + eʸ)."""
    return np.maximum(x, y) + _softplus(xp, -abs(x - y))


@_primitive(lambda mp, x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-_mp_exp(mp, x)))
def _log1mexp(xp: Any, x: Array) -> Array:
    """log(1 − eˣ), for x < 0."""
    return _evaluate_piecewise(
        x > -0.7, lambda _, x: np.log(-np.expm1(x)), lambda xp, x: np.log1p(-_small_exp(xp, x)), xp, x
    )


@_primitive(lambda mp, x: 1 / (1 + _mp_exp(mp, -x)))
def _expit(xp: Any, x: Array) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return 1 / (1 + np.exp(-(x if _get_maximum(x) < 700 else np.minimum(x, 100))))


def _times_log(x: Array, log: Array) -> Array:
    """A product that is 0 where x is, even if the logarithm is infinite."""
    if x.ndim == 0 and x != 0:
        return x * log
    if _get_minimum(log) > -np.inf and _get_maximum(log) < np.inf:
        return x * log
    return x * np.where((x == 0) & np.isinf(log), 0, log)


@_primitive(lambda mp, x, y: x * mp.log(y) if x or not y >= 0 else 0)
def _xlogy(xp: Any, x: Array, y: Array) -> Array:
    """x log y, with 0 log 0 = 0."""
    return _times_log(x, np.log(y))


@_primitive(lambda mp, x, y: x * mp.log1p(y) if x or not y >= -1 else 0)
def _xlog1py(xp: Any, x: Array, y: Array) -> Array:
    """x log(1 + y), with 0 log 0 = 0."""
    return _times_log(x, np.log1p(y))


def _mp_log_ratio(mp: Any, a: Any, b: Any, gap: Any) -> Any:
    if b and mp.isfinite(b) and 0.5 < a / b < 2:
        return mp.log1p(gap / b)
    return mp.log(abs(a)) - mp.log(abs(b)) if mp.sign(a) * mp.sign(b) >= 0 else mp.nan


@_primitive(_mp_log_ratio)
def _log_ratio(xp: Any, a: Array, b: Array, gap: Array) -> Array:
    """log(a/b) given a − b, also where a is close to b or the quotient is out of range."""
    smaller = np.minimum(a, b)
    if not _get_minimum(smaller) >= 0:
        sign = np.where((a <= 0) & (b <= 0), -1, np.where(smaller < 0, xp.nan, 1))
        a, b, gap = abs(a) * abs(sign), abs(b), gap * sign
        smaller = np.minimum(a, b)
    with np.errstate(over="ignore"):
        log = np.log1p(abs(gap) / smaller)
    if _get_maximum(log) < np.inf:
        return np.copysign(log, gap)
    return np.where(log == np.inf, np.log(a) - np.log(b), np.copysign(log, gap))[()]


_ODD_RECIPROCALS = 1 / np.arange(3, 243, 2, dtype=np.longdouble)


def _atanh_excess(xp: Any, square: Array) -> Array:
    """artanh(v)/v − 1 = v²/3 + v⁴/5 + ..., from v² < 1/2."""
    return square * _sum_power_series(xp.number(_ODD_RECIPROCALS[: _count_terms(xp, square)]), square)


def _mp_deviance(mp: Any, x: Any, m: Any, gap: Any = None) -> Any:
    if gap is not None and abs(gap) < abs(x) / 2:
        m = mp.fsub(x, gap, exact=True)
    if not (x and m and x - m):
        return m - x if m or not x else mp.inf
    with mp.extraprec(20 + (2 * max(0, -mp.mag((x - m) / m)) if mp.isfinite(x - m) else 0)):  # for the cancellation
        return x * mp.log(x / m) + m - x


@_primitive(_mp_deviance)
def _deviance(xp: Any, x: Array, m: Array, gap: Array = None) -> Array:
    """x log(x/m) + m − x, which is never negative. `gap` is x − m, with more digits than subtraction would leave."""

    def compute_near(xp: Any, x: Array, m: Array, gap: Array, v: Array) -> Array:
        return v * (gap + 2 * x * _atanh_excess(xp, v * v))  # log(x/m) = 2 artanh v

    def compute_far(xp: Any, x: Array, m: Array, gap: Array, v: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            log = np.log(x / m)
        if not _get_maximum(abs(log)) < 700:  # the quotient is 0, or out of range
            log = np.where(abs(log) < 700, log, np.where(x == 0, 0, np.log(x) - np.log(m)))
        return x * log - gap

    gap = x - m if gap is None else gap
    return _evaluate_piecewise(abs(v := gap / (x + m)) < 0.25, compute_near, compute_far, xp, x, m, gap, v)


@_primitive(_mp_deviance)
def _deviance_by(xp: Any, x: Array, m: Array, gap: Array) -> Array:
    return _deviance(xp, x, m, gap)


@_primitive(lambda mp, a, b, c: a - mp.fmul(b, c, exact=True))
def _less_product(xp: Any, a: Array, b: Array, c: Array) -> Array:
    """a − b·c, without rounding the product. Halves of b and c have exact products (Dekker)."""

    def split_mantissa(x: Array) -> tuple[Array, Array]:
        scaled = x * (2.0 ** (xp.bits // 2 + 1) + 1)
        head = scaled - (scaled - x)
        return head, x - head

    product, (b1, b2), (c1, c2) = b * c, split_mantissa(b), split_mantissa(c)
    return a - product - (b1 * c1 - product + b1 * c2 + b2 * c1 + b2 * c2)


@functools.cache
def _list_inverse_factorials(xp: Any) -> Array:
    return np.array([1 / xp.number(math.factorial(k)) for k in range(2, 19 if xp.eps > 1e-17 else 31)])


@_primitive(lambda mp, x: _mp_difference(mp, lambda: mp.exp(x) - 1 - x, x))
def _expm1mx(xp: Any, x: Array) -> Array:
    """eˣ − 1 − x."""

    def compute_near(xp: Any, x: Array) -> Array:
        return x * x * _sum_power_series(_list_inverse_factorials(xp)[: _count_terms(xp, abs(x))], x)

    return _evaluate_piecewise(abs(x) < 0.75, compute_near, lambda _, x: np.expm1(np.maximum(x, -100)) - x, xp, x)


@_primitive(lambda mp, x: mp.sin(x))
def _sin(xp: Any, x: Array) -> Array:
    """sin x. NumPy has a vectorised tangent, but no such sine."""
    if xp is not _DOUBLE or x.size < 500:
        return np.sin(x)
    t = np.tan(0.5 * x)
    with np.errstate(under="ignore"):
        return (t + t) / (1 + t * t)


@_primitive(lambda mp, x: mp.cos(x))
def _cos(xp: Any, x: Array) -> Array:
    """cos x, by the tangent too. Near a zero its error is absolute."""
    if xp is not _DOUBLE or x.size < 500:
        return np.cos(x)
    t = np.tan(0.5 * x)
    with np.errstate(under="ignore"):
        t *= t
    t += 1
    np.divide(2, t, out=t)
    t -= 1
    return t
