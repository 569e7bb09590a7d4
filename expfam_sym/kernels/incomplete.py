"""Tails and quantiles of the gamma, beta and inverse Gaussian distributions.

SciPy's functions serve where they are accurate. They underflow where a logarithm is needed, and for large shapes they
are wrong in the tails; there the tail is a continued fraction, and the quantile is found by a search.
"""

from collections.abc import Callable

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.elementary import _evaluate_piecewise
from expfam_sym.kernels.precision import _DOUBLE, Array, _any, _Function, _get_maximum, _get_minimum
from expfam_sym.kernels.root import _find_root
from expfam_sym.kernels.tails import _MIN_NORMAL, _complement_log, _convert_log_tail, _overwrite_masked

_MAX_LINEAR_SHAPE = 1e-100  # below it, the tail away from the pole is proportional to the shape

_MIN_LIBRARY_TAIL = 1e-250  # in a smaller tail SciPy's intermediate values may underflow

# From this many standard deviations on, `_FRACTION_DEPTH` levels of a continued fraction give every digit.
_FAR_DEVIATIONS = 4

_FRACTION_DEPTH = 40

_MAX_LIBRARY_SHAPE = 1e4  # above it, SciPy's gamma series and its inverses stop before they have converged

# For integer shapes SciPy sums powers of a rounded 1 − y. Above this they are moved off the integers by an ulp.
_MAX_SUMMED_SHAPE = 500

# Above this in both shapes, the error of the beta's normal expansion is below the effect of rounding its argument.
_MIN_ASYMPTOTIC_SHAPE = 1e8

_LAST_STEP_RTOL = 1e-8  # Newton's next step would be about its square

_MAX_WALD_STEPS = 40


def _compute_log_tail(tail: _Function, log_far_tail: _Function, upper: bool, *args: Array) -> Array:
    """Return the logarithm of `tail(upper, *args)`, also where that is near 1 or underflows."""
    value = tail(upper, *args)
    log = _overwrite_masked(np.log(value), value > 0.9, lambda *at: np.log1p(-tail(not upper, *at)), *args)
    return _overwrite_masked(log, value < _MIN_LIBRARY_TAIL, log_far_tail, *args)


def _extend_power_law(log_tail: Array, log_ratio: Array, exponent: Array, complement: bool, log: bool) -> Array:
    """Return a tail that is a power of its argument, given the tail's logarithm at a larger argument."""
    value = log_tail + exponent * log_ratio
    value = _complement_log(value) if complement else value
    return value if log else np.exp(value)


def _solve_quantile(log_tail: _Function, upper: bool, q: Array, center: Array, scale: Array) -> Array:
    """Return the real t at which `log_tail(t, upper)` is log q. The mass lies within about 1/`scale` of `center`."""
    target = np.arcsinh(scipy.special.logit(q)) * (-1 if upper else 1)

    def compute_residual(_: object, u: Array) -> tuple[Array, Array]:
        t = center + u / scale
        log_odds = np.clip(log_tail(t, False) - log_tail(t, True), -1e300, 1e300)
        # The log-odds can grow exponentially in t, which the inverse sinh makes nearly linear.
        return np.arcsinh(log_odds) - target, 8 + scale * (1 + abs(center))

    u = _find_root(_DOUBLE, compute_residual, -np.inf, np.inf, ())[0]
    return center + np.where(np.isnan(u) & (scale * (1 + abs(center)) > 1e14), 0, u / scale)  # mass within an ulp


def _compute_log_gamma_far_tail(a: Array, y: Array) -> Array:
    """Return the logarithm of the tail that lies beyond y, as seen from the mean a."""
    is_upper, fraction = y > a, 0.0
    for k in range(_FRACTION_DEPTH, 0, -1):
        fraction = k * (np.where(is_upper, a - k, y) / (abs(y - a) + k + is_upper * (k + 1) + fraction))
    log_density = (np.log(a) - np.log(2 * np.pi)) / 2 - _DOUBLE.stirling(a) - _DOUBLE.deviance(a, y)
    return np.where(y == np.inf, -np.inf, log_density - np.log(abs(y - a) + is_upper + fraction))


def _compute_gamma_probability(upper: bool, a: Array, y: Array) -> Array:
    def compute_far(a: Array, y: Array) -> Array:
        log = _compute_log_gamma_far_tail(a, y)
        return np.where((y > a) == upper, np.exp(log), -np.expm1(log))

    value = (scipy.special.gammaincc if upper else scipy.special.gammainc)(a, y)
    if _get_maximum(a) <= _MAX_LIBRARY_SHAPE:
        return value
    return _overwrite_masked(
        value, (a > _MAX_LIBRARY_SHAPE) & (abs(y - a) > _FAR_DEVIATIONS * np.sqrt(a)), compute_far, a, y
    )


def _compute_gamma_tail(a: Array, y: Array, get_log_y: Callable[[], Array], upper: bool, log: bool) -> Array:
    """Return a tail of the standard gamma distribution. `get_log_y` is called only if y has underflowed."""
    if not _get_minimum(y) >= _MIN_NORMAL and _any(underflows := (y < _MIN_NORMAL) & ((a < 1) | (log and not upper))):
        y = np.maximum(y, _MIN_NORMAL)
        log_tail = _compute_gamma_tail(a, y, get_log_y, False, True)
        extended = _extend_power_law(log_tail, get_log_y() - np.log(y), a, upper, log)
        return np.where(underflows, extended, _compute_gamma_tail(a, y, get_log_y, upper, log))
    if log:
        shape = np.maximum(a, _MAX_LINEAR_SHAPE) if upper else a
        return np.log(a / shape) + _compute_log_tail(
            _compute_gamma_probability, _compute_log_gamma_far_tail, upper, shape, y
        )
    return _compute_gamma_probability(upper, a, y)


def _compute_gamma_quantile(a: Array, q: Array, upper: bool) -> Array:
    """Return the logarithm of a quantile of the standard gamma distribution."""

    def search_quantile(q: Array, a: Array) -> Array:
        def compute_log_tail(t: Array, upper: bool) -> Array:
            return _compute_gamma_tail(a, np.exp(t), lambda: t, upper, True)

        return _solve_quantile(compute_log_tail, upper, q, np.log(np.maximum(a, 1)), np.minimum(a, np.sqrt(a)))

    y = (scipy.special.gammainccinv if upper else scipy.special.gammaincinv)(a, q)
    if _get_minimum(y) > _MIN_LIBRARY_TAIL and _get_maximum(a) <= _MAX_LIBRARY_SHAPE:
        return np.log(y)
    return _overwrite_masked(np.log(y), (y < _MIN_LIBRARY_TAIL) | (a > _MAX_LIBRARY_SHAPE), search_quantile, q, a)


def _compute_log_beta_far_tail(a: Array, b: Array, y: Array, complement: Array) -> Array:
    """Return the logarithm of the tail that lies beyond y, as seen from the mean."""
    distance = a * complement - b * y
    pairs = (a, b), (b, a), (y, complement), (complement, y)
    a, b, y, complement = (np.where(distance < 0, swapped, original) for original, swapped in pairs)
    distance, n, fraction = abs(distance), a + b, 0.0
    for k in range(_FRACTION_DEPTH, 0, -1):
        term = k * ((b - k) * y / (a + (2 * k - 1)))
        denominator = k + term + (a + k) / (a + (2 * k + 1)) * (distance + 1 + k * (1 + complement))
        fraction = (a + (k - 1)) / (a + (2 * k - 1)) * term * ((n + (k - 1)) * y / (denominator + fraction))
    log_density = (
        (np.log(a) + np.log(b) - np.log(2 * np.pi) - np.log(n)) / 2
        + (_DOUBLE.stirling(n) - _DOUBLE.stirling(a) - _DOUBLE.stirling(b))
        - (_DOUBLE.deviance_by(a, n * y, distance) + _DOUBLE.deviance_by(b, n * complement, -distance))
    )
    return log_density - np.log(a / (a + 1) * (distance + 1) + fraction)


def _compute_asymptotic_beta_probability(a: Array, b: Array, y: Array, complement: Array) -> Array:
    """Return the lower tail for large shapes: near the mean, Φ of the modified signed root of the deviance."""
    p, q, deviation = a / (a + b), b / (a + b), np.sqrt(a * (b / (a + b)))
    u, cubic, quartic = (
        (b * y - a * complement) / deviation,
        (p - q) / deviation / 1.5,
        (p**3 + q**3) / 2 / deviation**2,
    )
    root = u + cubic * (u * u - 1) / 2 + u * ((quartic - cubic**2 / 4) * u * u - quartic + cubic**2) / 2
    log = _compute_log_beta_far_tail(a, b, y, complement)
    return np.where(abs(u) < _FAR_DEVIATIONS, scipy.special.ndtr(root), np.where(u < 0, np.exp(log), -np.expm1(log)))


def _compute_beta_probability(upper: bool, a: Array, b: Array, y: Array, complement: Array) -> Array:
    a, b, y, complement = (b, a, complement, y) if upper else (a, b, y, complement)

    def compute_from_complement(a: Array, b: Array, complement: Array) -> Array:
        value = 1 - scipy.special.betainc(b, a, complement)
        # `betaincc` is ten times slower.
        return _overwrite_masked(value, value < 0.01, scipy.special.betaincc, b, a, complement)

    if not max(_get_maximum(a), _get_maximum(b)) < _MAX_SUMMED_SHAPE:
        a, b = a * (1 + 2.0**-52), b * (1 + 2.0**-52)
    is_large, is_near_one = np.minimum(a, b) > _MIN_ASYMPTOTIC_SHAPE, y > 0.9
    value = scipy.special.betainc(a, b, np.where(is_large | is_near_one, 1, y))
    value = _overwrite_masked(value, is_near_one & ~is_large, compute_from_complement, a, b, complement)
    value = _overwrite_masked(value, is_large, _compute_asymptotic_beta_probability, a, b, y, complement)
    is_far = value < _MIN_LIBRARY_TAIL
    return _overwrite_masked(value, is_far, lambda *at: np.exp(_compute_log_beta_far_tail(*at)), a, b, y, complement)


def _compute_beta_tail(
    a: Array, b: Array, y: Array, complement: Array, get_logit: Callable[[], Array], upper: bool, log: bool
) -> Array:
    """Return a tail of the beta distribution, where `complement` is 1 − y.

    `get_logit` returns log(y/(1 − y)), and is called only if one of the two has underflowed.
    """
    if not min(_get_minimum(y), _get_minimum(complement)) >= _MIN_NORMAL and _any(
        np.minimum(y, complement) < _MIN_NORMAL
    ):
        args = a, b, np.maximum(y, _MIN_NORMAL), np.maximum(complement, _MIN_NORMAL), get_logit
        value, log_ratio = _compute_beta_tail(*args, upper, log), -abs(get_logit()) - np.log(_MIN_NORMAL)
        for side, exponent, distance in ((False, a, y), (True, b, complement)):
            extended = _extend_power_law(_compute_beta_tail(*args, side, True), log_ratio, exponent, side != upper, log)
            value = np.where(distance < _MIN_NORMAL, extended, value)
        return value
    if log:
        own, other = (a, b) if upper else (b, a)
        shape = np.maximum(own, _MAX_LINEAR_SHAPE * np.minimum(other, 1))
        a, b = (shape, b) if upper else (a, shape)
        return np.log(own / shape) + _compute_log_tail(
            _compute_beta_probability, _compute_log_beta_far_tail, upper, a, b, y, complement
        )
    return _compute_beta_probability(upper, a, b, y, complement)


def _compute_beta_quantile(a: Array, b: Array, q: Array, upper: bool) -> Array:
    """Return the logit of a quantile of the beta distribution."""

    def search_quantile(q: Array, a: Array, b: Array) -> Array:
        def compute_log_tail(t: Array, upper: bool) -> Array:
            y, complement = np.exp(scipy.special.log_expit([t, -t]))
            return _compute_beta_tail(a, b, y, complement, lambda: t, upper, True)

        center, smaller = np.log(np.maximum(a, 1) / np.maximum(b, 1)), np.minimum(a, b)
        return _solve_quantile(compute_log_tail, upper, q, center, np.minimum(smaller, np.sqrt(smaller)))

    inverse, reflected_inverse = (scipy.special.betaincinv, scipy.special.betainccinv)[:: -1 if upper else 1]
    # SciPy's inverses fail without notice for extreme shapes and probabilities.
    is_ordinary = (np.minimum(a, b) > 0.1) & (np.maximum(a, b) < _MAX_LIBRARY_SHAPE) & (q > 1e-15)
    y = inverse(a, b, np.where(is_ordinary, q, 0))
    logit = _overwrite_masked(
        scipy.special.logit(y), y > 0.99, lambda *at: -scipy.special.logit(reflected_inverse(*at)), b, a, q
    )
    return _overwrite_masked(logit, ~is_ordinary & (a + b > 0), search_quantile, q, a, b)


def _compute_log_wald_tail(upper: bool, u: Array, gap: Array) -> Array:
    """Return log(Φ(u) + φ(u) M(u + gap)), or with `upper` log(Φ(−u) − φ(u) M(u + gap)), where M is Mills's ratio."""

    def compute_hazard_excess(z: Array) -> Array:
        fraction = 0.0
        for k in range(_FRACTION_DEPTH, 0, -1):
            fraction = k / (z + fraction)
        return np.where(z > _FAR_DEVIATIONS, fraction, np.sqrt(2 / np.pi) / scipy.special.erfcx(z / np.sqrt(2)) - z)

    def integrate_log_ratio(u: Array, gap: Array) -> Array:
        nodes, weights = np.polynomial.legendre.leggauss(4)
        return -gap * (weights @ compute_hazard_excess(u + gap * (1 + nodes[:, None]) / 2)) / 2

    mills = scipy.special.erfcx((u + gap) / np.sqrt(2))
    if not upper:
        return np.logaddexp(scipy.special.log_ndtr(u), np.log(mills / 2) - u * u / 2)
    log_ratio = np.log(mills / scipy.special.erfcx(u / np.sqrt(2)))
    log_ratio = _overwrite_masked(log_ratio, log_ratio > -0.01, integrate_log_ratio, u, gap)
    return scipy.special.log_ndtr(-u) + np.where(abs(u) == np.inf, 0, np.log(-np.expm1(log_ratio)))


def _compute_wald_tail(u: Array, gap: Array, upper: bool, log: bool) -> Array:
    """Return a tail of the inverse Gaussian, given u = √(λ/x) (x − μ)/μ and `gap` = 2 √(λ/x)."""
    return _convert_log_tail(_compute_log_wald_tail, upper, log, u, gap)


def _invert_wald_tail(upper: bool, q: Array, root: Array) -> Array:
    """Return t = log(x/μ) where a tail is q ≤ 1/2, for `root` = √(λ/μ).

    The density of t is log-concave, so Newton's method on the log tail converges from any start beyond the quantile.
    """
    sign, target, tolerance = -1 if upper else 1, np.log(q), _LAST_STEP_RTOL / np.maximum(root, 1)
    t = 2 * np.arcsinh(sign * scipy.special.ndtri_exp(target - (0 if upper else np.log(2))) / (2 * root))
    for _ in range(_MAX_WALD_STEPS):
        u, half_gap = 2 * root * np.sinh(t / 2), root * np.exp(-t / 2)
        log_tail = _compute_log_wald_tail(upper, u, 2 * half_gap)
        step = (log_tail - target) * np.exp(log_tail + u * u / 2 - np.log(half_gap / np.sqrt(2 * np.pi)))
        t = t - sign * step
        if not _any(is_pending := abs(step) > tolerance):
            return t
    return np.where(is_pending, np.nan, t)


def _compute_wald_quantile(ratio: Array, q: Array, upper: bool) -> Array:
    """Return log(x/μ) at a quantile x of the inverse Gaussian with λ/μ = `ratio`."""
    return _evaluate_piecewise(
        q <= 0.5,
        lambda _, q, root: _invert_wald_tail(upper, q, root),
        lambda _, q, root: _invert_wald_tail(not upper, 1 - q, root),
        _DOUBLE,
        np.float64(q),
        np.sqrt(np.minimum(ratio, np.finfo(float).max)),
    )
