"""The Kullback-Leibler divergence of a family with no closed form for it, from its own sums or integrals."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _list_entries
from expfam_sym.kernels.covariance import _COVARIANCE_RTOL, _MAX_CENTER_COUNT
from expfam_sym.kernels.integrand import _make_relative
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _any, _Function, _get_mpmath

_MIN_DIRECT_KL = 1e-3  # a smaller difference of two expected log-densities has lost too many digits

_MAX_CANCELLATION = 1e6  # and so has one that is this many times smaller than they are

# A constant of this size, relative to u and squared, keeps the quadrature from asking for digits that u lacks.
_TILT_RESOLUTION = 2e-7

_MIN_DEVIATION = 1e-162  # of u: a smaller one has a square of 0


@np.errstate(all="ignore")
def _compute_numeric_kl(
    integrate: _Function,
    log_density: _Function,
    statistics: tuple[_Function, _Function],
    parameters: tuple[Sequence[Array], Sequence[Array]],
    constants: Sequence[Array],
    ranks: Sequence[int],
    subtract_thetas: _Function,
    theta_difference: Sequence[Array] = (),
    use_multiprecision: bool = True,
) -> Array:
    """Return KL(p ‖ q) for the `parameters` (p, q) of exp(`log_density(x, *p, *constants)`), with inputs of `ranks`.

    `statistics` give the entries of T, from `(x, *constants)` and from `(xp, x, *constants)`.
    `subtract_thetas(xp, *p, *q, *constants)` gives those of θ_q − θ_p. Where that cancels in float64,
    `theta_difference` holds them.
    """
    p, q = parameters

    def compute_means(functions: _Function, extra: Sequence[Array], extra_ranks: Sequence[int]) -> tuple[Array, Array]:
        """Return the log mass at p and the means of `functions(x, log f, extra, constants)`, for f up to a factor."""
        count = len(extra)

        def evaluate_functions(x: Array, log: Array, *inputs: Array) -> Any:
            return functions(x, log, inputs[:count], inputs[count + len(p) :])

        integrand = _make_relative(log_density).skip_inputs(count)
        log_mass, means, _ = integrate(
            integrand, evaluate_functions, (*extra, *p, *constants), (*extra_ranks, *ranks), 1
        )
        return log_mass, np.moveaxis(means, -1, 0)

    log_mass, (mean_p, mean_q) = compute_means(lambda x, log, at, k: [log, log_density(x, *at, *k)], q, ranks[: len(p)])
    other_log_mass = integrate(log_density, lambda *_: [], (*q, *constants), ranks, 0)[0]
    direct, scale = (mean_p - log_mass) + (other_log_mass - mean_q), abs(log_mass) + abs(other_log_mass)
    if not np.any(has_cancelled := direct < np.maximum(_MIN_DIRECT_KL, scale / _MAX_CANCELLATION)):
        return direct

    def compute_excess(tilt: _Function, center: Array, extra: Sequence[Array], extra_ranks: Sequence[int]) -> Array:
        """With u = (θ_q − θ_p)·T, KL = log E[exp(u − E u)], whose linear term vanishes exactly."""
        floor = (_TILT_RESOLUTION * center) ** 2
        _, (mean,) = compute_means(
            lambda x, _, at, k: [_DOUBLE.expm1mx(tilt(x, at[2:], k) - at[0]) + at[1]],
            (center, floor, *extra),
            [0, 0, *extra_ranks],
        )
        return mean - floor

    def list_terms(x: Array, differences: Sequence[Array], k: Sequence[Array]) -> list[Array]:
        return [d * t for d, t in zip(differences, statistics[0](x, *k), strict=True)]

    def compute_wide_tilt(x: Array, at: Sequence[Array], k: Sequence[Array]) -> Array:
        """Return u less the centers, which follow p and q among the inputs."""
        differences = subtract_thetas(xp, *map(xp.number, [*at[: 2 * len(p)], *k]))
        u = sum(d * t for d, t in zip(differences, statistics[1](xp, x, *k), strict=True))
        return np.asarray(functools.reduce(operator.sub, at[2 * len(p) :], u), float)

    theta_difference = theta_difference or subtract_thetas(_DOUBLE, *p, *q, *constants)
    arguments = theta_difference, [0] * len(theta_difference)
    _, terms = compute_means(lambda x, _, at, k: list_terms(x, at, k), *arguments)
    center, magnitude = terms.sum(0), abs(terms).sum(0)
    excess = compute_excess(lambda *at: sum(list_terms(*at)), center, *arguments)
    # Far from 0 the terms of u hide its variation. Subtract its mean in a wider type, one float64 at a time.
    centers: list[Array] = []
    for _ in range(_MAX_CENTER_COUNT):
        max_error = _COVARIANCE_RTOL * (np.sqrt(np.maximum(np.fmin(excess, 1), 0)) + _MIN_DEVIATION)
        if not _any(is_rounded := has_cancelled & (_DOUBLE.eps * (abs(center) if centers else magnitude) > max_error)):
            break
        xp = _get_mpmath(640) if use_multiprecision else _EXTENDED
        centers.append(np.where(is_rounded & (xp.eps * magnitude <= max_error), center, np.nan))  # nan skips a row
        arguments = [*p, *q, *centers], [*ranks[: len(p)]] * 2 + [0] * len(centers)
        center, excess = center * np.nan, np.where(is_rounded, np.nan, excess)
        with contextlib.suppress(NotImplementedError):
            _, (center,) = compute_means(lambda x, _, at, k: [compute_wide_tilt(x, at, k)], *arguments)
            excess = np.where(is_rounded, compute_excess(compute_wide_tilt, center, *arguments), excess)
    direct = np.where(has_cancelled & (scale > _MAX_CANCELLATION), np.nan, direct)
    return np.maximum(np.where(has_cancelled & (excess < np.inf), np.log1p(excess), direct), 0)[()]


def _subtract_blocks(blocks: Sequence[Array], ranks: Sequence[int]) -> list[Array]:
    """Return the entries of q − p, given the blocks of p, those of q, and any other inputs."""
    return _list_entries(tuple(blocks[n + len(ranks)] - blocks[n] for n in range(len(ranks))), ranks)
