"""Batched linear algebra in every numeric backend. An invalid matrix gives nan for its own element alone."""

import contextlib
import math
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import _DOUBLE, Array, _primitive

_CONSTRAINT_TOLERANCE = 1e-6  # by which data may violate a constraint, so that float32 values pass

_COLLINEARITY_TOLERANCE = 1e-13  # the part of a column that the others do not explain, below which it is rounding


@_primitive()
def _eye(xp: Any, k: Array) -> Array:
    return xp.number(np.eye(int(k)))


@_primitive()
def _total(xp: Any, v: Array) -> Array:
    """The sum over the last axis. NumPy's own is slow along a short one."""
    return v @ np.ones(v.shape[-1]) if xp is _DOUBLE and v.shape[-1] < 64 else v.sum(-1)


@_primitive()
def _minus(xp: Any, u: Array, v: Array) -> Array:
    """u − v. Subtracting one vector from many short ones is faster when they are reshaped to long rows."""
    if u.ndim == 2 and v.shape == u.shape[1:] and not len(u) % 64 and u.flags.c_contiguous:
        return (u.reshape(-1, 64 * len(v)) - v[None].repeat(64, 0).ravel()).reshape(u.shape)
    return u - v


@_primitive()
def _dot(xp: Any, u: Array, v: Array) -> Array:
    if v.ndim == 1 or u.ndim == 1:
        return u @ v if v.ndim == 1 else v @ u
    return _total(xp, u * v)


def _is_small_matrix_batch(a: Array) -> bool:
    """Return whether `a` holds many small matrices, for which loops over the entries beat LAPACK."""
    return bool(max(a.shape[-2:]) <= 6 and math.prod(a.shape[:-2]) >= 200 and a.dtype != object)


@_primitive()
def _matvec(xp: Any, a: Array, v: Array) -> Array:
    if a.ndim == 2:
        return v @ a.T
    return (a * v[..., None, :]).sum(-1) if _is_small_matrix_batch(a) else (a @ v[..., None])[..., 0]


@_primitive()
def _cholesky(xp: Any, a: Array) -> Array:
    """The lower triangular L with L Lᵀ = A."""
    if xp is _DOUBLE and not _is_small_matrix_batch(a):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(a)
    lower = xp.number(np.zeros(a.shape, order="F" if _is_small_matrix_batch(a) else "C"))
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - _matvec(xp, lower[..., j:, :j], lower[..., j, :j])
        pivot = column[..., :1]
        lower[..., j:, j] = column / xp.sqrt(xp.where(pivot > 0, pivot, xp.nan))
    return xp.where(lower[..., -1:, -1:] > 0, lower, xp.nan)


def _orient_factor(xp: Any, upper: Array) -> Array:
    """Return Rᵀ with a positive diagonal, for the R of a QR decomposition; nan if its columns are collinear."""
    pivots = upper.diagonal(0, -2, -1)
    is_independent = (pivots**2 > _COLLINEARITY_TOLERANCE**2 * (upper**2).sum(-2)).all(-1)[..., None]
    return (upper * xp.where(is_independent, xp.sign(pivots), xp.nan)[..., None]).swapaxes(-1, -2)


@_primitive()
def _gram_cholesky(xp: Any, a: Array) -> Array:
    """The Cholesky factor of AᵀA, from the QR decomposition of A, which does not square the condition number."""
    if xp is _DOUBLE and a.shape[-2] >= a.shape[-1]:
        return _orient_factor(xp, np.linalg.qr(a, "r"))
    columns, upper = a.swapaxes(-1, -2), xp.number(np.zeros(a.shape[:-2] + a.shape[-1:] * 2))
    for j in range(a.shape[-1]):  # modified Gram-Schmidt
        first = columns[..., 0, :]
        unit = xp.divide(first, xp.sqrt((first * first).sum(-1, keepdims=True)))
        upper[..., j, j:] = _matvec(xp, columns, unit)
        columns = columns[..., 1:, :] - upper[..., j, j + 1 :, None] * unit[..., None, :]
    return _orient_factor(xp, upper)


@_primitive()
def _solve_lower(xp: Any, lower: Array, b: Array) -> Array:
    """L⁻¹B, by forward substitution."""
    k = lower.shape[-1]
    if b.shape[-2] != k:
        raise ValueError(f"sizes {k} and {b.shape[-2]} do not match")
    if xp is _DOUBLE and lower.ndim == 2 and b.size:
        from scipy.linalg import blas

        columns = b.swapaxes(-1, -2)
        return blas.dtrsm(1.0, lower.T, columns.reshape(-1, k).T, trans_a=1).T.reshape(columns.shape).swapaxes(-1, -2)
    x = np.empty(
        np.broadcast_shapes(lower.shape[:-2], b.shape[:-2]) + b.shape[-2:],
        lower.dtype,
        "F" if _is_small_matrix_batch(lower) else "C",
    )
    for i in range(k):
        solved_sum = _matvec(xp, x[..., :i, :].swapaxes(-1, -2), lower[..., i, :i])
        x[..., i, :] = (b[..., i, :] - solved_sum) / lower[..., i, i, None]
    return x


@_primitive()
def _solve_lower_vector(xp: Any, lower: Array, v: Array) -> Array:
    """L⁻¹v."""
    k = lower.shape[-1]
    if lower.ndim == 2 and v.size > 8 * k * k:  # one matrix product is much faster than many substitutions
        return (_solve_lower(xp, lower, _eye(xp, k)) @ v.swapaxes(-1, -2)).swapaxes(-1, -2)
    return _solve_lower(xp, lower, v[..., None])[..., 0]


@_primitive()
def _cho_solve(xp: Any, lower: Array, b: Array) -> Array:
    """(L Lᵀ)⁻¹B. With its rows and columns reversed, Lᵀ is lower triangular too."""
    half = _solve_lower(xp, lower, b)
    return _solve_lower(xp, lower.swapaxes(-1, -2)[..., ::-1, ::-1], half[..., ::-1, :])[..., ::-1, :]


@_primitive()
def _cho_solve_vector(xp: Any, lower: Array, v: Array) -> Array:
    """(L Lᵀ)⁻¹v."""
    return _cho_solve(xp, lower, v[..., None])[..., 0]


@_primitive()
def _cho_inverse(xp: Any, lower: Array) -> Array:
    """(L Lᵀ)⁻¹."""
    half = _solve_lower(xp, lower, _eye(xp, lower.shape[-1]))
    return (
        (half[..., None] * half[..., None, :]).sum(-3) if _is_small_matrix_batch(half) else half.swapaxes(-1, -2) @ half
    )


@_primitive()
def _cho_logdet(xp: Any, lower: Array) -> Array:
    """log det(L Lᵀ)."""
    return 2 * _total(xp, xp.log(lower.diagonal(0, -2, -1)))


def _invert_by_elimination(xp: Any, a: Array) -> tuple[Array, Array]:
    """Return the inverse and the pivots, by Gauss-Jordan elimination with partial pivoting."""
    k, count = a.shape[-1], math.prod(a.shape[:-2])
    rows = np.concatenate([a, np.broadcast_to(_eye(xp, k), a.shape)], -1).reshape(count, k, 2 * k)
    pivots = np.empty((count, k), rows.dtype)
    batch_indices = np.arange(count)
    for j in range(k):
        pivot_rows = j + abs(rows[:, j:, j]).argmax(-1)
        row = rows[batch_indices, pivot_rows]
        rows[batch_indices, pivot_rows] = rows[:, j]
        pivots[:, j] = row[:, j]
        row = row / xp.where(row[:, j, None] != 0, row[:, j, None], xp.nan)
        rows = rows - rows[:, :, j, None] * row[:, None]
        rows[:, j] = row
    return rows[..., k:].reshape(a.shape), pivots.reshape(a.shape[:-1])


@_primitive()
def _inverse(xp: Any, a: Array) -> Array:
    if xp is _DOUBLE:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.inv(a)
    return _invert_by_elimination(xp, a)[0]


@_primitive()
def _log_abs_det(xp: Any, a: Array) -> Array:
    if xp is _DOUBLE:
        return np.linalg.slogdet(a)[1]
    pivots = _invert_by_elimination(xp, a)[1]
    return xp.where((pivots == 0).any(-1), -xp.inf, _total(xp, xp.log(abs(pivots))))


@np.errstate(all="ignore")
def _is_spd(a: Array) -> Array:
    """Return whether matrices are symmetric, to rounding, and positive definite."""
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {a.shape[-2:]}")
    a = np.asarray(a, float)
    scale = np.sqrt(a.diagonal(0, -2, -1))
    symmetric = abs(a - a.swapaxes(-1, -2)) <= _CONSTRAINT_TOLERANCE * scale[..., None] * scale[..., None, :]
    return symmetric.all((-2, -1)) & np.isfinite(_cho_logdet(_DOUBLE, _cholesky(_DOUBLE, a)))


@np.errstate(all="ignore")
def _on_simplex(p: Array) -> Array:
    """Return whether vectors have no negative entry and sum to 1, to rounding."""
    sums_to_one = abs(_total(_DOUBLE, p) - 1) <= _CONSTRAINT_TOLERANCE
    return sums_to_one if p.min(initial=0) >= 0 else sums_to_one & (p >= 0).all(-1)


@np.errstate(all="ignore")
def _on_sphere(x: Array) -> Array:
    """Return whether vectors have unit length, to rounding."""
    return abs(_dot(_DOUBLE, x, x) - 1) <= 2 * _CONSTRAINT_TOLERANCE


@np.errstate(all="ignore")
def _split_by_projection(design: Array, y: Array, name: str) -> tuple[Array, Array]:
    """Return the least-squares b, and y − design·b. That is 0 if it is within its own rounding error."""
    if not np.isfinite(design).all():
        raise ValueError(f"{name} has an entry that is not finite")
    orthonormal, upper = np.linalg.qr(design / (scales := abs(design).max(0)))
    if upper.shape[0] < upper.shape[1] or np.isnan(_orient_factor(_DOUBLE, upper)).any():
        raise ValueError(f"there is no single maximum: the columns of {name} are collinear")
    b = np.linalg.solve(upper, y @ orthonormal) / scales
    b += np.linalg.solve(upper, (y - design @ b) @ orthonormal) / scales
    residual = y - design @ b
    return b, residual * np.any(abs(residual) > 4 * _DOUBLE.eps * (abs(design) @ abs(b)))
