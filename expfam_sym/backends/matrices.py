"""Vectors and matrices, and what formulas and masks call besides `xp`. A bad matrix gives nan for its own element."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.arithmetic import _register_native, _TracedBackend
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.shapes import _broadcast_to, _concatenate_blocks, _insert_batch_axis, _split_blocks
from expfam_sym.kernels.blocks import _build_hessian, _get_core_shapes, _make_symmetric
from expfam_sym.kernels.linalg import _CONSTRAINT_TOLERANCE, _is_spd, _on_simplex, _on_sphere, _orient_factor
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function
from expfam_sym.kernels.series import _compute_log_sum


@_register_native
def _traced_eye(xp: Any, k: int) -> Array:
    return xp.number(np.eye(k))


@_register_native
def _traced_total(xp: Any, v: Array) -> Array:
    return v.sum(-1)


@_register_native
def _traced_minus(xp: Any, u: Array, v: Array) -> Array:
    return u - v


@_register_native
def _traced_dot(xp: Any, u: Array, v: Array) -> Array:
    return (u * v).sum(-1)


@_register_native
def _traced_append(xp: Any, head: Array, last: Array) -> Array:
    return _concatenate_blocks([head, last], [1, 0])


@_register_native
def _traced_matvec(xp: Any, a: Array, v: Array) -> Array:
    return v @ a.T if a.ndim == 2 else (v[..., None, :] @ a.swapaxes(-1, -2))[..., 0, :]


@_register_native
def _traced_gram_cholesky(xp: Any, a: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return a.swapaxes(-1, -2) @ a * xp.nan
    return _orient_factor(xp, _Framework.get_function("qr")(a)[1])


def _invert_lower(xp: Any, lower: Array) -> Array:
    """L⁻¹. Products with it broadcast, which triangular solves do only by copying L."""
    return _Framework.get_function("solve_lower")(lower, _broadcast_to(xp.eye(lower.shape[-1]), lower.shape))


@_register_native
def _traced_solve_lower_vector(xp: Any, lower: Array, v: Array) -> Array:
    return xp.matvec(_invert_lower(xp, lower), v)


@_register_native
def _traced_cho_solve_vector(xp: Any, lower: Array, v: Array) -> Array:
    half = _invert_lower(xp, lower)
    return xp.matvec(half.swapaxes(-1, -2), xp.matvec(half, v))


@_register_native
def _traced_cho_inverse(xp: Any, lower: Array) -> Array:
    half = _invert_lower(xp, lower)
    return half.swapaxes(-1, -2) @ half


@_register_native
def _traced_cho_logdet(xp: Any, lower: Array) -> Array:
    return 2 * xp.log(lower.diagonal(0, -2, -1)).sum(-1)


def _make_range(xp: Any, start: int, stop: int) -> Array:
    return _Framework.arange(start, stop, xp.array_type) if isinstance(xp, _TracedBackend) else np.arange(start, stop)


def _make_zeros(xp: Any, shape: tuple[int, ...]) -> Array:
    return xp.number(np.zeros(shape)) if isinstance(xp, _TracedBackend) else np.zeros(shape)


def _negate_mask(xp: Any, mask: Array) -> Array:
    return ~mask if _Framework.is_array(mask) else np.logical_not(mask)


def _is_positive_definite(xp: Any, a: Array) -> Array:
    if not isinstance(xp, _TracedBackend):
        return _is_spd(a)
    scale = xp.sqrt(a.diagonal(0, -2, -1))
    symmetric = abs(a - a.swapaxes(-1, -2)) <= _CONSTRAINT_TOLERANCE * scale[..., None] * scale[..., None, :]
    return symmetric.all((-2, -1)) & xp.isfinite(xp.cho_logdet(xp.cholesky(a)))


def _has_unit_sum(xp: Any, p: Array) -> Array:
    return (
        (abs(p.sum(-1) - 1) <= _CONSTRAINT_TOLERANCE) & (p >= 0).all(-1)
        if isinstance(xp, _TracedBackend)
        else _on_simplex(p)
    )


def _has_unit_norm(xp: Any, x: Array) -> Array:
    return abs((x * x).sum(-1) - 1) <= 2 * _CONSTRAINT_TOLERANCE if isinstance(xp, _TracedBackend) else _on_sphere(x)


def _fill_symmetric(upper: Sequence[Array]) -> Array:
    """The matrices that have this upper triangle, row by row."""
    indices = _make_symmetric(range(len(upper)))
    return _concatenate_blocks([upper[i] for i in indices.flat], [0] * indices.size).reshape(
        *upper[0].shape, *indices.shape
    )


def _assemble_hessian(
    action: _Function, inputs: Sequence[Array], ranks: Sequence[int], symmetric: Sequence[bool]
) -> Array:
    """∇²A from its action `action(*theta, *direction, *known)`; `inputs` are θ and the known."""
    xp, count = _TracedBackend(*inputs), len(symmetric)
    cores = _get_core_shapes(inputs[:count], ranks[:count])
    # The unit directions are the rows of the identity's Hessian.
    units = _build_hessian(lambda *at: at[count:], [np.zeros(core) for core in cores], ranks[:count], symmetric)
    expanded = _insert_batch_axis(inputs, ranks)
    return _concatenate_blocks(
        action(*expanded[:count], *_split_blocks(xp.number(units), cores), *expanded[count:]), ranks[:count]
    )


def _sum_log_series(xp: Any, log_term: _Function, *args: Array) -> Array:
    """Return the logarithm of a sum of variable length, which NumPy computes."""
    compute = functools.partial(_compute_log_sum, _DOUBLE, log_term)
    return xp.call_on_host(compute, *args) if isinstance(xp, _TracedBackend) else _compute_log_sum(xp, log_term, *args)
