"""Error functions, ζ, Lambert's W and the incomplete gamma functions."""

import math
from typing import Any

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.elementary import _evaluate_piecewise
from expfam_sym.kernels.gamma import _BERNOULLI
from expfam_sym.kernels.precision import _DOUBLE, Array, _get_minimum, _mp_exp, _primitive

_MIN_UNFLAGGED_VALUE = 1e-300  # a smaller result may have had a subnormal factor


def _flag_underflow(value: Array) -> Array:
    """Return nan where a positive value may have underflowed, since SciPy raises no flag. It is then escalated."""
    return (
        value
        if _get_minimum(value) > _MIN_UNFLAGGED_VALUE
        else np.where(value > _MIN_UNFLAGGED_VALUE, value, np.nan)[()]
    )


def _compute_erfcx_in_mpmath(mp: Any, x: Any) -> Any:
    if x > mp.prec:  # mpmath's erfc fails at huge arguments, where the asymptotic series needs few terms
        return mp.hyp2f0(1, 0.5, -1 / (x * x)) / (x * mp.sqrt(mp.pi))
    return mp.exp(mp.fmul(x, x, exact=True)) * mp.erfc(max(x, -mp.prec))


def _compute_erfc_in_mpmath(mp: Any, x: Any) -> Any:
    return (
        _compute_erfcx_in_mpmath(mp, x) / _mp_exp(mp, mp.fmul(x, x, exact=True))
        if x > mp.prec
        else mp.erfc(max(x, -mp.prec))
    )


def _compute_log_half_erfc_in_mpmath(mp: Any, x: Any) -> Any:
    return (
        mp.log1p(-_compute_erfc_in_mpmath(mp, -x) / 2) if x < 0 else mp.log(_compute_erfcx_in_mpmath(mp, x) / 2) - x * x
    )


def _compute_erfcinv_in_mpmath(mp: Any, y: Any) -> Any:
    if not 0 < y < 1e-3:
        return -_compute_erfcinv_in_mpmath(mp, 2 - y) if 1.999 < y <= 2 else mp.erfinv(1 - y)
    x = mp.sqrt(-mp.log(y))
    for _ in range(mp.prec.bit_length() + 3):  # Newton's method on log erfc
        x += (
            (_compute_log_half_erfc_in_mpmath(mp, x) - mp.log(y / 2))
            * _compute_erfcx_in_mpmath(mp, x)
            * mp.sqrt(mp.pi)
            / 2
        )
    return x


@_primitive(lambda mp, x: mp.erf(x) if not abs(x) > mp.prec else mp.sign(x), extended=False)
def _erf(xp: Any, x: Array) -> Array:
    return scipy.special.erf(x)


@_primitive(_compute_erfc_in_mpmath, extended=False)
def _erfc(xp: Any, x: Array) -> Array:
    def compute_tail(xp: Any, x: Array) -> Array:
        # x² is split so that its rounding is not magnified by the exponential.
        head = np.rint(np.minimum(x, 30) * 2**20) / 2**20
        return scipy.special.erfcx(x) * np.exp(-head * head) * np.exp((head - x) * (head + x))

    return _evaluate_piecewise(x > 1, compute_tail, lambda _, x: scipy.special.erfc(x), xp, x)


@_primitive(_compute_erfcx_in_mpmath, extended=False)
def _erfcx(xp: Any, x: Array) -> Array:
    """exp(x²) erfc(x)."""

    def compute_negative(xp: Any, x: Array) -> Array:
        head = np.rint(np.maximum(x, -30) * 2**20) / 2**20
        return scipy.special.erfc(x) * np.exp(head * head) * np.exp((x - head) * (x + head))

    return _evaluate_piecewise(x < -1, compute_negative, lambda _, x: scipy.special.erfcx(x), xp, x)


@_primitive(_compute_log_half_erfc_in_mpmath, extended=False)
def _log_half_erfc(xp: Any, x: Array) -> Array:
    """log(erfc(x)/2), the logarithm of a normal tail."""

    def compute_by_erfcx(xp: Any, x: Array) -> Array:
        return np.log(scipy.special.erfcx(x) / 2) - x * x

    return _evaluate_piecewise(x < 0, lambda xp, x: np.log1p(-_erfc(xp, -x) / 2), compute_by_erfcx, xp, x)


@_primitive(
    lambda mp, y: mp.erfinv(y) if abs(y) < 0.5 else mp.sign(y) * _compute_erfcinv_in_mpmath(mp, 1 - abs(y)),
    extended=False,
)
def _erfinv(xp: Any, y: Array) -> Array:
    return scipy.special.erfinv(y)


@_primitive(_compute_erfcinv_in_mpmath, extended=False)
def _erfcinv(xp: Any, y: Array) -> Array:
    return _evaluate_piecewise(
        y > 0.5, lambda _, y: scipy.special.erfinv(1 - y), lambda _, y: scipy.special.erfcinv(y), xp, y
    )


def _compute_zeta_in_mpmath(mp: Any, n: Any, s: Any, a: Any) -> Any:
    if not 0 < a < mp.inf:
        return mp.nan
    if not 1 < s < mp.inf or s * mp.log(a + 1) < 50:
        with mp.extraprec(82):
            return mp.zeta(s, a, int(n))
    # mpmath's error is absolute and the value is as small as a^−s, so sum until Euler and Maclaurin's series is short.
    with mp.extraprec(20 + max(0, mp.mag(s))):
        total = mp.zero
        while a < s + mp.prec:
            total += (term := (-mp.log(a)) ** n * a**-s)
            if abs(term) < mp.eps * abs(total):
                return total
            a += 1
        return total + mp.diff(lambda t: _sum_zeta_tail(mp, t, a), s, int(n))


def _sum_zeta_tail(mp: Any, s: Any, a: Any) -> Any:
    """ζ(s, a) by Euler and Maclaurin's series, which reaches the working precision for an `a` above `s` and that."""
    total, factor = a / (s - 1) + 0.5, s / (2 * a)
    for k in range(2, 2 * mp.prec, 2):
        total += (term := mp.bernoulli(k) * factor)
        if abs(term) < mp.eps * total:
            break
        factor *= (s + k - 1) * (s + k) / ((k + 1) * (k + 2) * a * a)
    return total * a**-s


@_primitive(lambda mp, s, a=1: _compute_zeta_in_mpmath(mp, 0, s, a))
def _zeta(xp: Any, s: Array, a: Array = 1) -> Array:
    """Hurwitz's ζ(s, a)."""
    return _zeta_derivative(xp, 0, s, xp.number(a))


@_primitive(_compute_zeta_in_mpmath)
def _zeta_derivative(xp: Any, n: Array, s: Array, a: Array) -> Array:
    """∂ⁿζ(s, a)/∂sⁿ for s > 1 and a > 0, by Euler and Maclaurin's formula."""
    n, shift = int(n), 16
    y = a + shift
    log = np.log(y)
    with np.errstate(under="ignore"):
        # The tail is y^−s g(s), where g = y/(s − 1) + 1/2 + Σ B₂ₖ s(s + 1)...(s + 2k − 2) / ((2k)! y^(2k − 1)).
        # Both lists hold Taylor coefficients in s. Where s is far above y the series diverges, but y^−s is negligible.
        g = [y * (-1) ** i / (s - 1) ** (i + 1) + (0.5 if i == 0 else 0) for i in range(n + 1)]
        rising = [y if i == 0 else 0 * y for i in range(n + 1)]
        capped = np.minimum(s, 8 * y)
        for k, (p, q) in enumerate(_BERNOULLI, 1):
            for factor in (capped + (2 * k - 3) if k > 1 else None, capped + (2 * k - 2)):
                if factor is None:
                    rising = [c / y for c in rising]
                else:
                    rising = [(c * factor + lower) / y for c, lower in zip(rising, [0, *rising], strict=False)]
            g = [c + r * p / xp.number(q * math.factorial(2 * k)) for c, r in zip(g, rising, strict=True)]
        total = y**-s * sum(math.perm(n, i) * g[i] * (-log) ** (n - i) for i in range(n + 1))
        for j in reversed(range(shift)):
            total = total + (-np.log(a + j)) ** n * (a + j) ** -s
    return xp.where((s > 1) & (a > 0) & (abs(total) > _MIN_UNFLAGGED_VALUE / _DOUBLE.eps), total, xp.nan)


@_primitive(lambda mp, x, branch=0: mp.lambertw(x, int(branch)))
def _lambertw(xp: Any, x: Array, branch: Array = 0) -> Array:
    """The real branches, 0 and −1, of Lambert's W."""

    def compute_by_scipy(xp: Any, x: Array) -> Array:
        w = scipy.special.lambertw(np.float64(x), int(branch), tol=1e-12)
        w = xp.where(w.imag == 0, w.real, np.nan)
        return w if xp is _DOUBLE else w - (w - x * np.exp(-w)) / (1 + w)  # a step of Newton's doubles the digits

    def compute_near_branch_point(xp: Any, x: Array) -> Array:
        # With w = v − 1 the equation is 1 + (v − 1)eᵛ = 1 + ex, and neither side need cancel.
        distance = ((x + 0.36787944117144233) - 1.2428753672788363e-17) * xp.e
        v = np.sqrt(2 * distance) * (-1 if branch else 1)
        for _ in range(6):
            v = v - (xp.expm1mx(-v) - distance * np.exp(-v)) / v
        return v - 1

    return _evaluate_piecewise(x < -0.3, compute_near_branch_point, compute_by_scipy, xp, x)


@_primitive(
    lambda mp, a, x: mp.gammainc(a, 0, x) if x > a else x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x) / a, extended=False
)
def _lowergamma(xp: Any, a: Array, x: Array) -> Array:
    """γ(a, x), not regularised."""

    # SciPy's prefactor, exp(a log x − x), loses digits when x is far below a.
    return _evaluate_piecewise(
        x < a / 2,
        lambda _, a, x: x**a * np.exp(-x) * scipy.special.hyp1f1(1, a + 1, x) / a,
        lambda _, a, x: _flag_underflow(scipy.special.gammainc(a, x)) * scipy.special.gamma(a),
        xp,
        a,
        x,
    )


@_primitive(lambda mp, a, x: mp.gammainc(a, x), extended=False)
def _uppergamma(xp: Any, a: Array, x: Array) -> Array:
    """Γ(a, x), not regularised."""

    def compute_by_fraction(xp: Any, a: Array, x: Array) -> Array:
        # Legendre's continued fraction, by backward recurrence.
        tail = 0 * x
        for k in range(60, 0, -1):
            tail = k * (a - k) / (x + (2 * k + 1) - a + tail)
        return x**a * np.exp(-x) / (x + 1 - a + tail)

    def compute_by_scipy(xp: Any, a: Array, x: Array) -> Array:
        return np.where(
            a == 0, scipy.special.exp1(x), _flag_underflow(scipy.special.gammaincc(a, x)) * scipy.special.gamma(a)
        )[()]

    return _evaluate_piecewise((x > 2) & (x > 1.5 * a), compute_by_fraction, compute_by_scipy, xp, a, x)


@_primitive(lambda mp, a, x: mp.loggamma(mp.mpc(a, x)).real, extended=False)
def _log_abs_gamma(xp: Any, a: Array, x: Array) -> Array:
    """log |Γ(a + ix)|."""
    return scipy.special.loggamma(a + 1j * x).real


def _differentiate_log_abs_gamma_in_mpmath(mp: Any, m: Any, n: Any, a: Any, x: Any) -> Any:
    return (mp.j ** int(n) * mp.psi(int(m + n) - 1, mp.mpc(a, x))).real


@_primitive(_differentiate_log_abs_gamma_in_mpmath, extended=False)
def _log_abs_gamma_derivative(xp: Any, m: Array, n: Array, a: Array, x: Array) -> Array:
    """The m-th derivative in a, and the n-th in x, of log |Γ(a + ix)|."""
    if m + n > 1:
        return xp.call_mpmath(_differentiate_log_abs_gamma_in_mpmath, m, n, a, x)
    return (1j ** int(n) * scipy.special.psi(a + 1j * x)).real
