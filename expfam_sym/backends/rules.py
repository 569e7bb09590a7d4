"""Derivatives that come from a rule or from a surrogate expression, not from the code that computes the value."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.shapes import (
    _MAX_UNROLLED_SIZE,
    _all_finite,
    _broadcast_batch_shapes,
    _broadcast_to,
    _concatenate_blocks,
    _expand_mask,
    _select_where,
    _Shapes,
    _split_blocks,
    _to_tuple,
)
from expfam_sym.kernels.blocks import _flatten_blocks, _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function

# Rows in one step of `_map_batch`. With some hundred nodes a row, the first fits a CPU's cache.
_CPU_CHUNK_SIZE = 256
_DEVICE_CHUNK_SIZE = 32768


def _bind_numbers(function: _Function, inputs: Sequence[Any]) -> _Function:
    """Return `function` as a function of the arrays among `inputs`, with the Python numbers bound."""
    numbers = {i: x for i, x in enumerate(inputs) if not _Framework.is_array(x)}
    input_count = len(inputs)

    def call_with_numbers(*arrays: Array) -> Any:
        remaining = iter(arrays)
        return function(*(numbers[i] if i in numbers else next(remaining) for i in range(input_count)))

    return call_with_numbers


def _compute_jacobian(function: _Function, width: int, index: int, *flat: Array) -> Array:
    """Return the Jacobian in `flat[index]` of a batched function with `width` outputs, by reverse mode."""
    batch_shape = _broadcast_batch_shapes(flat, [1] * len(flat))
    x = _broadcast_to(flat[index], (*batch_shape, flat[index].shape[-1]))
    vjp = _Framework.compute_vjp(lambda x: function(*flat[:index], x, *flat[index + 1 :]), x)
    cotangents = _Framework.to_array(np.eye(width), _Framework.infer_array_type(flat))
    return _Framework.get_function("stack")(
        [vjp(_broadcast_to(row, (*batch_shape, width)))[0] for row in cotangents], -2
    )


def _compute_forward_jacobian(function: _Function, index: int, *flat: Array) -> Array:
    """Return the Jacobian in `flat[index]` by forward mode, in which an unselected case may be nan."""
    x, array_type = flat[index], _Framework.infer_array_type(flat)
    tangents = (_broadcast_to(row, x.shape) for row in _Framework.to_array(np.eye(x.shape[-1]), array_type))
    columns = [_Framework.compute_jvp(lambda x: function(*flat[:index], x, *flat[index + 1 :]), x, t) for t in tangents]
    return _Framework.get_function("stack")(columns, -1)


def _call_with_rule(
    function: _Function,
    inputs: Sequence[Any],
    ranks: Sequence[int],
    output_shapes: _Shapes,
    *,
    jacobian: _Function | None = None,
    block_count: int = 0,
    inverse: _Function | None = None,
    differentiate: _Function = _compute_jacobian,
    call: _Function = operator.call,
) -> tuple[Array, ...]:
    """Return the blocks of `function(*inputs)`, which have the trailing shapes `output_shapes`.

    `jacobian(outputs, *inputs)` is their derivative in the first `block_count` inputs. The derivative in each other
    input comes from `differentiate`: of `function`, or implicitly of `inverse(*outputs, *other_inputs)` if given.
    `call(flat_function, *flat_inputs)` computes the value.
    """
    ranks = [rank for x, rank in zip(inputs, ranks, strict=True) if _Framework.is_array(x)]
    arrays = list(filter(_Framework.is_array, inputs))
    shapes, width = [tuple(shape) for shape in _get_core_shapes(arrays, ranks)], sum(map(math.prod, output_shapes))
    offsets = [0, *itertools.accumulate(map(math.prod, shapes))]
    rule = jacobian and _bind_numbers(lambda *at: jacobian(at[-1], *at[:-1]), [*inputs, arrays[0]])

    def restore_shapes(flat: Sequence[Array]) -> list[Array]:
        return [_split_blocks(x, [shape])[0] for x, shape in zip(flat, shapes, strict=True)]

    def flatten_function(function: _Function) -> _Function:
        bound, output_ranks = _bind_numbers(function, inputs), list(map(len, output_shapes))
        return lambda *flat: _concatenate_blocks(_to_tuple(bound(*restore_shapes(flat))), output_ranks)

    flat_function, flat_inverse = flatten_function(function), inverse and flatten_function(inverse)

    def compute_jacobians(indices: Sequence[int], output: Array, *flat: Array) -> list[Array]:
        if rule and (inverse or any(i < block_count for i in indices)):
            matrix = rule(*restore_shapes(flat), _split_blocks(output, output_shapes))
            matrix = _select_where(abs(output[..., None]) < math.inf, matrix)

        def compute_jacobian(index: int) -> Array:
            if index < block_count:
                return matrix[..., offsets[index] : offsets[index + 1]]
            if not flat_inverse:
                return differentiate(flat_function, width, index, *flat)
            solution = (output[..., a:b] for a, b in itertools.pairwise(offsets[: block_count + 1]))
            partial = differentiate(flat_inverse, width, index, *solution, *flat[block_count:])
            return -(matrix[..., None] * partial[..., None, :, :]).sum(-2)

        return list(map(compute_jacobian, indices))

    flat = (_concatenate_blocks([x], [rank]) for x, rank in zip(arrays, ranks, strict=True))
    output = _Framework.call_with_jacobians(functools.partial(call, flat_function), compute_jacobians, *flat)
    return _split_blocks(output, output_shapes)


def _map_batch(function: _Function, *flat: Array) -> Array:
    """Return a batched `function` of the vectors `flat`, computed for a bounded number of rows at a time."""
    batch_shape = _broadcast_batch_shapes(flat, [1] * len(flat))
    row_count, chunk_size = (
        math.prod(batch_shape),
        _CPU_CHUNK_SIZE if _Framework.can_loop(flat) else _DEVICE_CHUNK_SIZE,
    )
    if row_count <= chunk_size:
        return function(*flat)
    shared = {i: x.reshape(-1) for i, x in enumerate(flat) if math.prod(x.shape[:-1]) == 1}
    rows = [_broadcast_to(x, (*batch_shape, x.shape[-1])).reshape(row_count, -1) for x in flat]
    output = _Framework.map_rows(
        lambda *rows: function(*(shared.get(i, x) for i, x in enumerate(rows))), rows, chunk_size
    )
    return output.reshape(*batch_shape, *output.shape[1:])


def _call_in_chunks(function: _Function, inputs: Sequence[Any], ranks: Sequence[int]) -> Array:
    """Return a scalar `function` that needs much memory for each element. Its derivatives recompute it."""

    def compute_jacobian(flat_function: _Function, _: int, index: int, *flat: Array) -> Array:
        return _map_batch(functools.partial(_compute_forward_jacobian, flat_function, index), *flat)

    return _call_with_rule(function, inputs, ranks, [()], differentiate=compute_jacobian, call=_map_batch)[0]


def _evaluate_detached(function: _Function, *inputs: Array) -> Array:
    """Return `function(*inputs)` without derivatives."""
    return function(*map(_Framework.stop_gradient, inputs))


def _attach_surrogate_gradient(value: Array, surrogate: Array) -> Array:
    """Return `value` with the derivatives of an equal expression; nan where only that expression is not finite."""
    is_finite = _all_finite([value, surrogate], [0, 0])
    value = _select_where(is_finite | ~(abs(value) < math.inf), _Framework.stop_gradient(value), math.nan)
    return _Framework.attach_gradient(value, _select_where(is_finite, surrogate))


def _retract_to_symmetric(a: Array) -> Array:
    return (a + a.swapaxes(-1, -2)) / 2


def _symmetrize_gradient(a: Array) -> Array:
    """Return the matrix `a`, with its gradient projected onto the symmetric matrices."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {tuple(a.shape)}")
    return _attach_surrogate_gradient(a, _retract_to_symmetric(a))


def _exponentiate_log(log: Array) -> Array:
    exp = _Framework.get_function("exp")
    value = exp(_Framework.stop_gradient(log))
    return _select_where(value < math.inf, exp(_select_where(value < math.inf, log)), value)


def _dot_blocks(left: Sequence[Array], right: Sequence[Array], ranks: Sequence[int]) -> Array:
    """Return the inner product of two tuples of blocks, omitting the entries that are not finite."""
    a, b = (
        _select_where(abs(x) < math.inf, x)
        for x in (_concatenate_blocks(left, ranks), _concatenate_blocks(right, ranks))
    )
    return (a * b).sum(-1)


def _invert_definite(matrix: Array) -> Array:
    """Return the inverse of a positive definite matrix. A small one is eliminated entry by entry, in one fused loop."""
    size = matrix.shape[-1]
    if size > _MAX_UNROLLED_SIZE:
        return _Framework.get_function("inverse")(matrix)
    rows = [[matrix[..., i, j] for j in range(size)] for i in range(size)]
    for k in range(size):
        pivot_row = [(1 if j == k else entry) / rows[k][k] for j, entry in enumerate(rows[k])]
        rows = [
            pivot_row if i == k else [(0 if j == k else row[j]) - row[k] * pivot_row[j] for j in range(size)]
            for i, row in enumerate(rows)
        ]
    stack = _Framework.get_function("stack")
    return stack([entry for row in rows for entry in row], -1).reshape(matrix.shape)


def _invert_fisher(fisher: Array, cores: _Shapes, symmetric: Sequence[bool]) -> Array:
    """Return ∇²F. The antisymmetric directions of a symmetric block, in which ∇²A is 0, are regularized."""
    eye = np.eye(fisher.shape[-1])
    units = zip(_split_blocks(eye, cores), symmetric, strict=True)
    skew = _flatten_blocks(
        [(u - u.swapaxes(-1, -2)) / 2 if is_symmetric else 0 * u for u, is_symmetric in units], cores
    )
    eye, skew = (_Framework.to_array(a, _Framework.infer_array_type([fisher])) for a in (eye, skew))
    fisher = _select_where(_expand_mask(_all_finite([fisher], [2]), 2), fisher, eye)
    return _invert_definite(fisher + skew * fisher.diagonal(0, -2, -1)[..., None] if any(symmetric) else fisher)
