"""log Γ, its derivatives, and what is left of them when Stirling's leading terms are taken away."""

import functools
import math
from typing import Any

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.elementary import _atanh_excess, _count_terms, _evaluate_piecewise, _sum_power_series
from expfam_sym.kernels.features import _HAS_FAST_KERNELS
from expfam_sym.kernels.interpolation import _interpolate_table
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _all, _get_maximum, _get_minimum, _primitive

_BERNOULLI = (  # B₂, B₄, ..., B₂₀
    (1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510), (43867, 798), (-174611, 330),
)  # fmt: skip


def _get_series_threshold(xp: Any) -> int:
    """The argument from which ten terms of Stirling's series give every digit."""
    return 8 if xp is _DOUBLE else 13


@functools.cache
def _stirling_coefficients(xp: Any, order: int) -> Array:
    """B₂ₖ (2k + order − 2)! / (2k)!, for the series of that derivative of log Γ."""
    terms = [
        (p * math.factorial(2 * k + order - 2), q * math.factorial(2 * k)) for k, (p, q) in enumerate(_BERNOULLI, 1)
    ]
    return np.array([xp.number(numerator) / xp.number(denominator) for numerator, denominator in terms])


def _stirling_series(xp: Any, order: int, x: Array) -> Array:
    """The sum of those coefficients over 1, x², x⁴, ..."""
    if _get_maximum(x) > 1e30:
        x = np.minimum(x, 1e30)  # keeps 1/x² from a harmless underflow
    z = 1 / (x * x)
    return _sum_power_series(_stirling_coefficients(xp, order)[: _count_terms(xp, (1 + order) * z)], z)


def _mask_nonpositive(xp: Any, x: Array, value: Array) -> Array:
    """The recurrences here do not serve a negative x, which is left to mpmath."""
    return value if _get_minimum(x) > 0 else xp.where(x > 0, value, xp.nan)


def _mp_polygamma(mp: Any, n: int, x: Any) -> Any:
    """log Γ for n = −1, then its derivatives. Far out, where mpmath would write x in full, one term has every digit."""
    if not x or abs(mp.mag(x)) < 2 * mp.prec:
        return mp.polygamma(n, x) if n >= 0 else mp.inf if x <= 0 and mp.isint(x) else mp.re(mp.loggamma(x))
    log = mp.log(x)
    return ((-log, -1 / x, x**-2) if x < 1 else (x * (log - 1), log, 1 / x))[n + 1]


def _mp_gammaln(mp: Any, x: Any) -> Any:
    return _mp_polygamma(mp, -1, x)


def _compute_hurwitz_zeta(xp: Any, s: int, x: Array, shift: int) -> Array:
    """ζ(s, x) for an integer s > 1: `shift` terms of the sum, then Euler and Maclaurin's tail."""
    y = x + shift
    r = 1 / y
    total = 1 / xp.number(s - 1) + r * (
        0.5 + _stirling_series(xp, s, y) / (math.factorial(s - 1) * np.minimum(y, 1e30))
    )
    total *= r ** (s - 1) if s > 2 else r
    for j in reversed(range(shift)):
        total += (x + j) ** -s if s > 2 else (1 / (x + j)) ** 2
    return total


@functools.cache
def _gammaln_coefficients(xp: Any) -> Array:
    """Taylor's series of log Γ(2 + t) / t."""
    zetas = (_compute_hurwitz_zeta(_EXTENDED, k, _EXTENDED.number(2), 30) * (-1) ** k / k for k in range(2, 34))
    return np.array([1 - _EXTENDED.euler_gamma, *zetas], xp.number)


def _sum_stirling_terms(xp: Any, x: Array) -> Array:
    """(x − ½) log x − x + ½ log 2π."""
    return (x - 0.5) * (np.log(x) - 1) + (np.log(2 * xp.pi) - 1) / 2


def _gammaln_by_series(xp: Any, x: Array) -> Array:
    def compute_small(xp: Any, x: Array) -> Array:
        """Taylor's series at 2 and the recurrence. Stirling's series at x + 13 would lose two bits near the zeros."""
        n, k = np.rint(x), np.arange(2, _get_series_threshold(xp))
        t, product = x - n, np.where(k < n[..., None], k + (x - n)[..., None], 1).prod(-1)
        series = t * _sum_power_series(_gammaln_coefficients(xp), t * (abs(t) > 1e-20))  # whose powers could underflow
        return _mask_nonpositive(xp, x, series + np.log(product / np.where(n < 2, x * (1 + x * (n < 1)), 1)))

    def compute_large(xp: Any, x: Array) -> Array:
        return _sum_stirling_terms(xp, x) + _stirling_series(xp, 0, x) / x

    if xp is _DOUBLE:
        return scipy.special.gammaln(x)
    return _evaluate_piecewise(x < _get_series_threshold(xp), compute_small, compute_large, xp, x)


@_primitive(_mp_gammaln)
def _gammaln(xp: Any, x: Array) -> Array:
    """log |Γ(x)|. Near a zero its error is absolute."""
    if _HAS_FAST_KERNELS:
        return _interpolate_table(_gammaln_by_series, xp, x, min_size=2000)
    else:
        if xp is _DOUBLE:
            return scipy.special.gammaln(x)
        return _sum_stirling_terms(xp, x) + _stirling(xp, x)


@functools.cache
def _tabulate_log_factorials(xp: Any) -> Array:
    exact = _EXTENDED.log([math.factorial(k) for k in range(19)])
    return xp.number(np.concatenate([exact, _gammaln(_EXTENDED, np.arange(20, 2049, dtype=np.longdouble))]))


@_primitive(lambda mp, x: _mp_gammaln(mp, mp.fadd(x, 1, exact=mp.mag(x) > -8192)))
def _log_factorial(xp: Any, x: Array) -> Array:
    """log x!, from a table for small integers."""
    table = _tabulate_log_factorials(xp)
    if _get_minimum(x) >= 0 and _get_maximum(x) < len(table) and _all(np.rint(x) == x):
        return table.take(x.astype(np.intp), mode="wrap") if x.ndim else table[int(x)]

    def compute_small(xp: Any, x: Array) -> Array:
        t = x - (x > 0.5)  # the series at 2 keeps the digits near both zeros
        return t * _sum_power_series(_gammaln_coefficients(xp)[: 26 if xp is _DOUBLE else None], t) - (
            x <= 0.5
        ) * np.log1p(t)

    return _evaluate_piecewise(abs(x - 0.5) < 1, compute_small, lambda xp, x: _gammaln(xp, x + 1), xp, x)


def _mp_remainder(mp: Any, order: int, x: Any) -> Any:
    """What Stirling's leading terms leave of log Γ (order 0) or of −ψ (order 1)."""
    if x == 0 or x == mp.inf:
        return mp.zero if x else mp.inf
    if mp.mag(x) > mp.prec:
        return 1 / (2 * x if order else 12 * x)
    with mp.extraprec(30 + 2 * max(0, mp.mag(x))):
        if order:
            return mp.log(x) - _mp_polygamma(mp, 0, x)
        return _mp_gammaln(mp, x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def _stirling_by_series(xp: Any, x: Array) -> Array:
    def compute_small(xp: Any, x: Array) -> Array:
        # The remainder at y, less that at y + 1, is a series in 1/(2y + 1)², unless y is tiny.
        y = np.maximum(x[..., None] + np.arange(shift := _get_series_threshold(xp)), 0.4)
        steps = _atanh_excess(xp, 0.25 / (y + 0.5) ** 2)
        steps[..., 0] = np.where(x > 0.4, steps[..., 0], (x + 0.5) * (np.log1p(x) - np.log(x)) - 1)
        return _stirling_series(xp, 0, x + shift) / (x + shift) + steps[..., ::-1].sum(-1)

    return _evaluate_piecewise(
        x >= _get_series_threshold(xp), lambda xp, x: _stirling_series(xp, 0, x) / x, compute_small, xp, x
    )


@_primitive(lambda mp, x: _mp_remainder(mp, 0, x))
def _stirling(xp: Any, x: Array) -> Array:
    """log Γ(x) − [(x − ½) log x − x + ½ log 2π]."""
    return _interpolate_table(_stirling_by_series, xp, x) if _HAS_FAST_KERNELS else _stirling_by_series(xp, x)


def _log_minus_digamma_by_series(xp: Any, x: Array) -> Array:
    """Below the asymptotic range the recurrence costs up to four bits."""

    def compute_large(xp: Any, x: Array) -> Array:
        return (0.5 + _stirling_series(xp, 1, x) / x) / x

    def compute_small(xp: Any, x: Array) -> Array:
        shift = _get_series_threshold(xp)
        total = 1 / (x + (shift - 1))
        for j in reversed(range(shift - 1)):
            total += 1 / (x + j)
        return _mask_nonpositive(xp, x, total - np.log1p(shift / x) + compute_large(xp, x + shift))

    return _evaluate_piecewise(x >= _get_series_threshold(xp), compute_large, compute_small, xp, x)


@_primitive(lambda mp, x: _mp_remainder(mp, 1, x))
def _log_minus_digamma(xp: Any, x: Array) -> Array:
    """log x − ψ(x)."""
    return _interpolate_table(_log_minus_digamma_by_series, xp, x)


def _digamma_by_series(xp: Any, x: Array) -> Array:
    return scipy.special.digamma(x) if xp is _DOUBLE else np.log(x) - _log_minus_digamma(xp, x)


@_primitive(lambda mp, x: _mp_polygamma(mp, 0, x))
def _digamma(xp: Any, x: Array) -> Array:
    """ψ(x). Near its zero its error is absolute."""
    return _interpolate_table(_digamma_by_series, xp, x, min_size=2000)


@_primitive(lambda mp, n, x: mp.polygamma(int(n), x))
def _polygamma(xp: Any, n: Array, x: Array) -> Array:
    """The n-th derivative of ψ, for one integer n."""
    order = int(n)
    if order == 0:
        return _digamma(xp, x)
    start = _get_series_threshold(xp) + 2 * (order - 1)

    def compute_small(xp: Any, x: Array) -> Array:
        return _mask_nonpositive(xp, x, _compute_hurwitz_zeta(xp, order + 1, x, start))

    zeta = _evaluate_piecewise(
        x >= start, lambda xp, x: _compute_hurwitz_zeta(xp, order + 1, x, 0), compute_small, xp, x
    )
    return zeta if order == 1 else xp.number((-1) ** (order + 1) * math.factorial(order)) * zeta


def _trigamma_by_series(xp: Any, x: Array) -> Array:
    # At a large negative x SciPy would sum for ever.
    if xp is _DOUBLE and x.size < 500 and _get_minimum(x) > 0:
        return scipy.special.zeta(2, x)
    shift = 0 if _get_minimum(x) >= _get_series_threshold(xp) else _get_series_threshold(xp)
    return _mask_nonpositive(xp, x, _compute_hurwitz_zeta(xp, 2, x, shift))


@_primitive(lambda mp, x: _mp_polygamma(mp, 1, x))
def _trigamma(xp: Any, x: Array) -> Array:
    """ψ′(x)."""
    return _interpolate_table(_trigamma_by_series, xp, x)
