"""Newton's method for ∇A(θ) = μ with no line search, which solves an ordinary μ at a fraction of the general cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _flatten_entries, _unflatten_blocks
from expfam_sym.kernels.hessians import _invert_hessian, _RankOneHessian
from expfam_sym.kernels.precision import _DOUBLE, Array, _all, _any, _Function

_MAX_PLAIN_ITERATIONS = 30  # far from the solution a step about doubles θ, so these cover seven orders of magnitude

_MAX_PLAIN_HALVINGS = 12  # of one step, to stay in the natural space

_MAX_FINAL_DECREMENT = 1e-16  # of the objective, at a step that may be the last

_MAX_FINAL_STEP = 1e-8  # relative to the scale of θ; the error that it leaves is its square

_MAX_PLAIN_ERROR = 1e-6  # of θ, relative to its scale; a larger one may hide a boundary of the mean space


def _solve_positive_definite(matrix: Array, vector: Array) -> Array:
    """Return matrix⁻¹·vector. Cramer's rule is stable for two unknowns, and needs the fewest operations."""
    if isinstance(matrix, _RankOneHessian):
        return _invert_hessian(_DOUBLE, matrix).multiply(vector)
    if vector.shape[-1] != 2 or matrix.shape[:-1] != vector.shape:
        return _DOUBLE.cho_solve_vector(_DOUBLE.cholesky(matrix), vector)
    ((a, b), (_, c)), (u, v) = matrix.T, vector.T
    return (np.array([c * u - b * v, a * v - b * u]) / (a * c - b * b)).T


def _take_plain_steps(
    derivatives: _Function, allowed: _Function, start: Array, target: Array, cores: Sequence[tuple[int, ...]]
) -> tuple[Array, Array, Array]:
    """Return θ and its error bound in float64, and where θ is a solution. A is convex, so that solution is unique."""

    theta, target = np.asarray(start, float), np.asarray(target, float)
    for _ in range(_MAX_PLAIN_ITERATIONS):
        _, blocks, hessian, error_bounds = derivatives(_DOUBLE, *_unflatten_blocks(theta, cores))
        residual = target - np.asarray(_flatten_entries(blocks, cores), float)
        step = _solve_positive_definite(hessian, residual)
        decrement = _DOUBLE.total(step * residual)
        if not _any(decrement >= _MAX_FINAL_DECREMENT):
            break
        step = step / np.sqrt(np.maximum(decrement, 1))[..., None]  # of length at most 1 in the Fisher metric
        for _ in range(_MAX_PLAIN_HALVINGS):
            if _all(is_inside := allowed(*_unflatten_blocks(theta + 1.25 * step, cores)) | (decrement != decrement)):
                break
            step = np.where(is_inside[..., None], step, step / 2)
        theta = theta + step
    inverse = _invert_hessian(_DOUBLE, hessian)
    error_bound = inverse.multiply_magnitudes(_flatten_entries(error_bounds, cores) + 2 * abs(target))
    scale = np.minimum(inverse.scale_factors, abs(theta) + 1)
    is_solved = (_DOUBLE.eps * error_bound < _MAX_PLAIN_ERROR * scale) & (abs(step) < _MAX_FINAL_STEP * scale)
    is_solved &= ((decrement < _MAX_FINAL_DECREMENT) & allowed(*_unflatten_blocks(theta + step, cores)))[..., None]
    return theta + step, error_bound, is_solved.all(-1, keepdims=True)


def _solve_two_means(cumulants: _Function, allowed: _Function, start: Sequence[float], *means: Any) -> list[Any]:
    """Take the same steps in scalars, for μ₁, its error bound, μ₂ and its bound. Return θ in that layout, or nan."""
    (theta1, theta2), (mu1, error1, mu2, error2) = map(np.float64, start), means
    for _ in range(_MAX_PLAIN_ITERATIONS):
        (_, mean1, mean2, a, b, c), bounds = cumulants(theta1, theta2)
        u, v, determinant = mu1 - mean1, mu2 - mean2, a * c - b * b
        step1, step2 = (c * u - b * v) / determinant, (a * v - b * u) / determinant
        if (decrement := step1 * u + step2 * v) < _MAX_FINAL_DECREMENT:
            if not (determinant > 0 and abs(step1) + abs(step2) < _MAX_FINAL_STEP * (abs(theta1) + abs(theta2) + 1)):
                break
            u, v = (error1 + bounds[1]) / determinant, (error2 + bounds[2]) / determinant
            return [theta1 + step1, c * u + abs(b) * v, theta2 + step2, a * v + abs(b) * u]
        length = max(decrement, 1) ** -0.5
        while length > 2.0**-_MAX_PLAIN_HALVINGS and not allowed(
            theta1 + 1.25 * length * step1, theta2 + 1.25 * length * step2
        ):
            length /= 2
        theta1, theta2 = theta1 + length * step1, theta2 + length * step2
    return [_DOUBLE.nan] * 4
