"""Tail probabilities of the standard distributions on lanes, in float64. What would be inaccurate is nan.

Each `_emit_NAME_tail` gives P(X > x) if `upper` and otherwise P(X ≤ x), or with `log` its logarithm.
"""

import math
from typing import Any

from expfam_sym.backends.numba.vector_elementary import _NEGLIGIBLE_EXPONENT, _clamp_below
from expfam_sym.backends.numba.vector_special import _emit_positive_erfcx
from expfam_sym.kernels.precision import _TOLERANCE, Array

_LOG_UNDERFLOW = -800  # a tail whose exponent is below this is 0 in float64

# A series is rescaled and tested once in this many terms, which costs a division.
_TERMS_PER_STEP = 8

_LEVELS_PER_STEP = 3  # the same for a continued fraction

_MAX_STEP_COUNT = 64

_MAX_TRACED_SHAPE = 1000  # up to which that many steps suffice

_MAX_PLAIN_SHAPE = 30  # above it the density's logarithm is written as a deviance

_CONVERGENCE_RTOL = 2.0**-49  # of the last term, and the remainder is at most a few times that

_RECURRENCE_ERROR = 48  # of a series or continued fraction, in units of eps


def _emit_tail(xp: Any, is_upper: Any, exponent: Array, factor: Array, error: Array, upper: bool, log: bool) -> Array:
    """Return the requested tail, given the one on the side `is_upper`.

    That one is exp(`exponent`)·`factor`, to a relative `error` in units of eps, which may be the number 0.
    """
    is_direct = is_upper if upper else xp.logical_not(is_upper)
    if log:  # only the complement needs the tail itself
        is_zero, select_zero = is_direct | (exponent < _LOG_UNDERFLOW), xp.select
    else:
        is_zero, select_zero = exponent < xp.select(is_direct, _LOG_UNDERFLOW, _NEGLIGIBLE_EXPONENT), xp.select_special
    tail = select_zero(is_zero, 0, xp.exp(select_zero(is_zero, 0, exponent))) * factor
    if log:
        value = xp.emit_branch(
            is_direct, lambda _, a, b: a + xp.log(b), lambda tail, *_: xp.log1p(-tail), tail, exponent, factor
        )
        bound = xp.select(is_direct, error, error * tail / (1 - tail))
    else:
        value, bound = xp.select(is_direct, tail, 1 - tail), error * tail
    return value if isinstance(error, int) else xp.restrict_value(bound * (xp.eps / _TOLERANCE) <= abs(value), value)


def _emit_normal_tail(xp: Any, z: Array, upper: bool, log: bool) -> Array:
    # The rounding of z² matters no more than that of z itself.
    factor = 0.5 * _emit_positive_erfcx(xp, abs(z) * math.sqrt(0.5))
    return _emit_tail(xp, z > 0, -0.5 * z * z, factor, 0, upper, log)


def _emit_half_normal_tail(xp: Any, y: Array, upper: bool, log: bool) -> Array:
    y = y * math.sqrt(0.5)
    exponent, factor = xp.emit_branch(
        y > 0.5, lambda y: (-y * y, _emit_positive_erfcx(xp, y)), lambda y: (0, xp.erf(y)), y
    )
    return _emit_tail(xp, y > 0.5, exponent, factor, 0, upper, log)


def _emit_exponential_tail(xp: Any, y: Array, upper: bool, log: bool) -> Array:
    if upper:
        return -y if log else xp.select_special(y > -_LOG_UNDERFLOW, 0, xp.exp(-y))
    return xp.select(y > -_LOG_UNDERFLOW, 0, xp.log1mexp(-y)) if log else -xp.expm1(-y)


def _emit_wald_tail(xp: Any, u: Array, offset: Array, upper: bool, log: bool) -> Array:
    """Φ(u) + φ(u) M(u + offset), where M is Mills's ratio."""
    first, second = (0.5 * _emit_positive_erfcx(xp, z * math.sqrt(0.5)) for z in (abs(u), u + offset))
    factor = first + xp.select(u > 0, -second, second)
    return _emit_tail(xp, u > 0, -0.5 * u * u, factor, 4 * first / abs(factor), upper, log)


def _sum_gamma_series(xp: Any, a: Array, y: Array) -> Array:
    """Σ yᵏ / (a (a + 1) ... (a + k)). Each step puts its terms over one denominator."""

    def add_terms(step_index: Array, total: Array, term: Array) -> tuple[list[Array], Any]:
        index = a + _TERMS_PER_STEP * step_index
        numerator, denominator = y + (index + _TERMS_PER_STEP), index + _TERMS_PER_STEP
        for k in range(_TERMS_PER_STEP - 1, 1, -1):
            denominator *= index + k
            numerator = xp.multiply_add(y, numerator, denominator)
        scale = term / (denominator * (index + 1))
        total, term = xp.multiply_add(y * numerator, scale, total), power * scale
        is_active = term > _CONVERGENCE_RTOL * total
        # A lane that has converged stops at 0, before its terms underflow.
        return [total, xp.select(is_active, term, 0)], is_active

    power = y**_TERMS_PER_STEP
    (total, *_), is_active = xp.emit_iteration(add_terms, [xp.select(y > 0, 1, xp.nan), 1], _MAX_STEP_COUNT)
    return xp.select(is_active, xp.nan, total / a)


def _evaluate_continued_fraction(xp: Any, first: Array, get_term: Any) -> Array:
    """1/(first + a₁/(b₁ + a₂/(b₂ + ...))), where `get_term(k)` is (aₖ, bₖ), by the recurrence of the convergents."""

    def add_terms(step_index: Array, value: Array, numerator: Array, denominator: Array) -> tuple[list[Array], Any]:
        current, previous = (value, xp.number(1)), (numerator, denominator)
        for k in range(1, _LEVELS_PER_STEP + 1):
            a, b = get_term(_LEVELS_PER_STEP * step_index + k)
            current, previous = (
                tuple(xp.multiply_add(b, p, a * q) for p, q in zip(current, previous, strict=True)),
                current,
            )
        inverse = 1 / current[1]
        updated = current[0] * inverse
        state = [updated, previous[0] * inverse, previous[1] * inverse]
        return state, abs(updated * state[2] - state[1]) > _CONVERGENCE_RTOL * abs(state[1])

    (value, *_), is_active = xp.emit_iteration(add_terms, [1 / first, 0, 1 / first], _MAX_STEP_COUNT)
    return xp.select(is_active, xp.nan, value)


def _emit_gamma_tail(xp: Any, a: Array, y: Array, upper: bool, log: bool) -> Array:
    """The power series of the lower tail, or Legendre's continued fraction of the upper one."""

    def emit_plain(a: Array, y: Array) -> tuple[Array, Array]:
        power, log_gamma = a * xp.log(y), xp.gammaln(a)
        return power - y - log_gamma, abs(power) + y + abs(log_gamma)

    def emit_deviance(a: Array, y: Array) -> tuple[Array, Array]:
        deviance = xp.deviance(a, y)
        return 0.5 * xp.log(a / (2 * math.pi)) - xp.stirling(a) - deviance, deviance

    def emit_fraction(a: Array, y: Array) -> Array:
        return _evaluate_continued_fraction(xp, y + 1 - a, lambda k: (k * (a - k), (y + 1 - a) + 2 * k))

    y = xp.select(a <= _MAX_TRACED_SHAPE, y, xp.nan)
    exponent, error = xp.emit_branch(a > _MAX_PLAIN_SHAPE, emit_deviance, emit_plain, a, y)
    # The series has no cancellation at any y, so the cdf itself takes the fraction only where that is the shorter.
    is_upper = y > (_clamp_below(xp, a + 1, 2) if upper or log else 1.25 * a + 16)
    factor = xp.emit_branch(is_upper, emit_fraction, lambda a, y: _sum_gamma_series(xp, a, y), a, y)
    return _emit_tail(xp, is_upper, exponent, factor, error + _RECURRENCE_ERROR, upper, log)


def _emit_beta_tail(xp: Any, a: Array, b: Array, y: Array, complement: Array, upper: bool, log: bool) -> Array:
    """The even part of the continued fraction DLMF 8.17.22, for the tail on the side of y."""

    def emit_plain(a: Array, b: Array, y: Array, complement: Array) -> tuple[Array, Array]:
        power, log_gammas = a * xp.log(y) + b * xp.log(complement), [xp.gammaln(x) for x in (a + b, a, b)]
        return power + (log_gammas[0] - log_gammas[1] - log_gammas[2]), sum(map(abs, log_gammas), a + b) - power

    def emit_deviance(a: Array, b: Array, y: Array, complement: Array) -> tuple[Array, Array]:
        n = a + b
        deviance = xp.deviance(a, n * y) + xp.deviance(b, n * complement)
        constant = 0.5 * xp.log(a * b / (2 * math.pi * n)) + xp.stirling(n) - xp.stirling(a) - xp.stirling(b)
        return constant - deviance, deviance + abs(a - n * y)

    y = xp.select(a + b <= _MAX_TRACED_SHAPE, y, xp.nan)
    exponent, error = xp.emit_branch(a + b > 2 * _MAX_PLAIN_SHAPE, emit_deviance, emit_plain, a, b, y, complement)
    is_upper = y * (a + b + 2) > a + 1
    p, q, t = xp.select(is_upper, b, a), xp.select(is_upper, a, b), xp.select(is_upper, complement, y)
    total_t = (a + b) * t

    def get_term(k: Array) -> tuple[Array, Array]:
        # Level k is multiplied by (s − 1) s (s + 1), where s = p + 2k, which clears every denominator.
        s = p + 2 * k
        even, odd = k * (q - k) * t, (p + k) * xp.multiply_add(k, t, total_t)
        previous_odd = (p + (k - 1)) * xp.multiply_add(k - 1, t, total_t) * xp.select(k == 1, 1 / p, s - 3)
        return previous_odd * even * (s + 1), xp.multiply_add(s + 1, even, (s - 1) * xp.multiply_add(s, s + 1, -odd))

    factor = _evaluate_continued_fraction(xp, p + 1 - total_t, get_term) * (p + 1) / p
    return _emit_tail(xp, is_upper, exponent, factor, error + _RECURRENCE_ERROR + (a + b), upper, log)


def _emit_folded_tail(xp: Any, distance_tail: Array, is_outward: Any, log: bool) -> Array:
    """Return a tail of a symmetric distribution, given the upper tail of the distance from its center."""
    if log:
        return xp.where(is_outward, distance_tail - math.log(2), xp.log1p(-0.5 * xp.exp(distance_tail)))
    return xp.where(is_outward, 0.5 * distance_tail, 1 - 0.5 * distance_tail)


def _emit_tail_limit(xp: Any, is_above_support: Any, upper: bool, log: bool) -> Array:
    """Return a tail's value at a point outside the support."""
    empty, full = (-xp.inf, 0) if log else (0, 1)
    return xp.where(is_above_support, *((empty, full) if upper else (full, empty)))
