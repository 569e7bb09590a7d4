"""Generators of random vectors and matrices. Each is `(rng, *arguments, shape)`, where `shape` is the batch's."""

import numpy as np

from expfam_sym.kernels.generators import (
    _MAX_NUMPY_COUNT,
    _MIN_NUMPY_SHAPE,
    _cast_counts,
    _sample_binomial,
    _sample_gamma,
    _sample_log_gamma,
)
from expfam_sym.kernels.linalg import _cholesky
from expfam_sym.kernels.precision import _DOUBLE, Array, _get_maximum

# For each row. They keep a Wishart draw, and its inverse, positive definite where it is singular within rounding.
_DIAGONAL_ULPS = 8


@np.errstate(all="ignore")
def _sample_multinomial(rng: np.random.Generator, n: Array, p: Array, shape: tuple[int, ...]) -> Array:
    """Sample each count given those before it, as a binomial."""
    if _get_maximum(n) <= _MAX_NUMPY_COUNT:
        return rng.multinomial(np.asarray(n, np.int64), p / p.sum(-1, keepdims=True), shape)
    tails = np.moveaxis(p[..., ::-1].cumsum(-1)[..., ::-1], -1, 0)
    counts = np.empty((*shape, p.shape[-1]))
    for i in range(p.shape[-1] - 1):
        total = np.where(tails[i] > 0, tails[i], 1)
        counts[..., i] = _sample_binomial(rng, n, p[..., i] / total, tails[i + 1] / total, shape)
        n = n - counts[..., i]
    counts[..., -1] = n
    return _cast_counts(counts)


def _sample_vector_normal(rng: np.random.Generator, mean: Array, covariance: Array, shape: tuple[int, ...]) -> Array:
    return mean + _DOUBLE.matvec(_DOUBLE.cholesky(covariance), rng.standard_normal((*shape, mean.shape[-1])))


def _sample_matrix_normal(
    rng: np.random.Generator, mean: Array, row_covariance: Array, column_covariance: Array, shape: tuple[int, ...]
) -> Array:
    noise = rng.standard_normal(shape + mean.shape[-2:])
    return mean + _DOUBLE.cholesky(row_covariance) @ noise @ _DOUBLE.cholesky(column_covariance).swapaxes(-1, -2)


def _sample_independent_rows(
    rng: np.random.Generator, mean: Array, row_deviations: Array, column_covariance: Array, shape: tuple[int, ...]
) -> Array:
    noise = rng.standard_normal(shape + mean.shape[-2:])
    return mean + row_deviations[..., None] * noise @ _DOUBLE.cholesky(column_covariance).swapaxes(-1, -2)


@np.errstate(all="ignore")
def _sample_dirichlet(rng: np.random.Generator, alpha: Array, shape: tuple[int, ...]) -> Array:
    alpha = np.asarray(alpha, float)
    alpha, shape = np.where(alpha > 0, alpha, np.nan), (*shape, alpha.shape[-1])
    if (alpha < _MIN_NUMPY_SHAPE).any():
        log = _sample_log_gamma(rng, np.where(alpha > 0, alpha, 1), shape) + 0 * alpha
        variates = np.exp(log - log.max(-1, keepdims=True))
    else:
        variates = _sample_gamma(rng, alpha, 1.0, shape)
    variates /= (variates @ np.ones(shape[-1]))[..., None]
    return variates


@np.errstate(all="ignore")
def _sample_wishart(rng: np.random.Generator, dof: Array, scale: Array, shape: tuple[int, ...]) -> Array:
    """Sample by Bartlett's decomposition."""
    scale = np.asarray(scale, float)
    k = scale.shape[-1]
    diagonal, (rows, columns) = np.arange(k), np.tril_indices(k, -1)
    factor = np.zeros((*shape, k, k))
    factor[..., rows, columns] = rng.standard_normal((*shape, len(rows)))
    dof = np.where(np.greater(dof, k - 1), dof, np.nan)[..., None]
    factor[..., diagonal, diagonal] = np.sqrt(_sample_gamma(rng, (dof - diagonal) / 2, 2.0, (*shape, k)))
    factor = _cholesky(_DOUBLE, scale) @ factor
    draws = factor @ factor.swapaxes(-1, -2)
    draws[..., diagonal, diagonal] *= 1 + _DIAGONAL_ULPS * k * _DOUBLE.eps
    return draws


@np.errstate(all="ignore")
def _sample_von_mises_fisher(rng: np.random.Generator, theta: Array, shape: tuple[int, ...]) -> Array:
    """Sample unit vectors with density ∝ exp(θ·x), by Wood's rejection for the cosine w of the angle to θ."""
    theta = np.asarray(theta, float)
    k = theta.shape[-1]
    length = np.hypot.reduce(theta, -1, keepdims=True, initial=0)
    axis = np.where(length == 0, np.arange(k) == 0, theta / length)
    if k == 1:
        return np.where(rng.logistic(size=(*shape, 1)) < 2 * length, axis, -axis)
    kappa = np.broadcast_to(length[..., 0], shape).ravel()
    cosine, sine = np.full((2, kappa.size), np.nan)
    pending = np.flatnonzero(kappa < np.inf)
    while len(pending):
        b = (k - 1) / (2 * kappa[pending] + np.hypot(2 * kappa[pending], k - 1))
        g, h = rng.standard_gamma((k - 1) / 2, (2, len(pending)))
        # The proposal is w = (h − bg)/(h + bg). In terms of r nothing cancels, however large κ is.
        r = (1 + b) * (g + h) / (2 * (h + b * g))
        accepted = (k - 1) * (r - 1 - np.log(r)) < rng.standard_exponential(len(pending))
        cosine[pending], sine[pending] = (h - b * g) / (h + b * g), 2 * np.sqrt(b * g * h) / (h + b * g)
        pending = pending[~accepted]
    return _sample_about_axis(rng, axis, cosine.reshape(*shape, 1), sine.reshape(*shape, 1))


@np.errstate(all="ignore")
def _sample_watson(rng: np.random.Generator, axis: Array, kappa: Array, shape: tuple[int, ...]) -> Array:
    """Sample unit vectors with density ∝ exp(κ (axis·x)²), by rejection from an angular central Gaussian.

    Up to a constant, the exponent is −λ s, where s is the squared length of x along the axis if κ < 0, and else across.
    """
    length, k = np.hypot.reduce(axis, -1, keepdims=True, initial=0), np.shape(axis)[-1]
    kappa = np.broadcast_to(kappa * length[..., 0] ** 2, shape).ravel()
    axis, signs = np.where(length == 0, np.arange(k) == 0, axis / length), rng.choice([-1.0, 1.0], (*shape, 1))
    if k == 1:
        return signs * axis
    squares = np.full((2, kappa.size), np.nan)  # s and 1 − s
    pending = np.flatnonzero(abs(kappa) < np.inf)
    while len(pending):
        rate, dimension = abs(kappa[pending]), np.where(kappa[pending] < 0, 1, k - 1)
        # The best envelope has the positive root of b² + (2λ − k) b − 2λ (k − dimension).
        half = rate - k / 2
        root = np.hypot(half, np.sqrt(2.0 * (k - dimension)) * np.sqrt(rate))
        b = np.where(half > 0, rate / (root / 2 + half / 2) * (k - dimension), root - half)
        parts = rng.standard_gamma([dimension / 2, (k - dimension) / 2])
        parts[0] *= b / 2 / (b / 2 + rate)
        squares[:, pending] = parts / parts.sum(0)
        r = (b + 2 * (rate * squares[0, pending])) / k
        pending = pending[~(k / 2 * (r - 1 - np.log(r)) < rng.standard_exponential(len(pending)))]
    cosine, sine = np.sqrt(np.where(kappa < 0, squares, squares[::-1])).reshape(2, *shape, 1)
    return _sample_about_axis(rng, axis, signs * cosine, sine)


def _sample_about_axis(rng: np.random.Generator, axis: Array, cosine: Array, sine: Array) -> Array:
    """Sample unit vectors uniformly among those at a given angle to a unit `axis`."""
    tangent = rng.standard_normal((*cosine.shape[:-1], axis.shape[-1]))
    for _ in range(2):  # a second pass removes what rounding left of the axis
        tangent -= np.vecdot(tangent, axis)[..., None] * axis
    tangent /= np.sqrt(np.vecdot(tangent, tangent))[..., None]
    return cosine * axis + sine * tangent
