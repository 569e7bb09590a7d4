"""NumPy functions, called on the host from a framework."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.host_jacobians import _estimate_jacobian
from expfam_sym.backends.rules import _bind_numbers, _call_with_rule
from expfam_sym.backends.shapes import _broadcast_batch_shapes, _concatenate_blocks, _Shapes, _split_blocks, _to_tuple
from expfam_sym.kernels.blocks import _flatten_blocks, _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function


def _call_back_by_rows(function: _Function, shapes: _Shapes, width: int, *flat: Array) -> Array:
    """Return `function` of a flattened batch whose rows have `shapes`. It gives `width` numbers for each row."""

    def call_on_rows(*arrays: Array) -> Array:
        batch_shape = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
        if not (row_count := math.prod(batch_shape)):
            return np.zeros((*batch_shape, width))
        rows = (np.broadcast_to(x, batch_shape + x.shape[-1:]) for x in arrays)
        output = function(*(x.reshape(row_count, *shape) for x, shape in zip(rows, shapes, strict=True)))
        return output.reshape(*batch_shape, width)

    batch_shape = _broadcast_batch_shapes(flat, [1] * len(flat))
    aligned = (x[(None,) * (len(batch_shape) + 1 - x.ndim)] for x in flat)
    return _Framework.call_numpy_function(call_on_rows, (*batch_shape, width), *aligned)


def _differentiate_on_host(function: _Function, shapes: _Shapes, width: int, index: int, *flat: Array) -> Array:
    """Return the finite-difference Jacobian of a host function in input `index`. It is differentiable in turn."""
    jacobian, length = functools.partial(_estimate_jacobian, function, index), flat[index].shape[-1]
    entries = _Framework.call_with_jacobians(
        functools.partial(_call_back_by_rows, jacobian, shapes, width * length),
        lambda indices, _, *flat: [_differentiate_on_host(jacobian, shapes, width * length, i, *flat) for i in indices],
        *flat,
    )
    return entries.reshape(*entries.shape[:-1], width, length)


def _call_on_host(
    function: _Function, inputs: Sequence[Any], ranks: Sequence[int], output_shapes: _Shapes, **rule: Any
) -> tuple[Array, ...]:
    """Return a broadcasting NumPy function of `inputs`. Derivatives not in `rule` are finite differences."""
    call = _bind_numbers(function, inputs)
    arrays = list(filter(_Framework.is_array, inputs))
    array_ranks = [rank for x, rank in zip(inputs, ranks, strict=True) if _Framework.is_array(x)]
    shapes, width = (
        [tuple(shape) for shape in _get_core_shapes(arrays, array_ranks)],
        sum(map(math.prod, output_shapes)),
    )

    def compute_rows(*rows: Array) -> Array:
        return np.broadcast_to(_flatten_blocks(_to_tuple(call(*rows)), output_shapes), (len(rows[0]), width))

    def call_back(*values: Any) -> tuple[Array, ...]:
        flat = (_concatenate_blocks([x], [r]) for x, r in zip(values, ranks, strict=True) if _Framework.is_array(x))
        return _split_blocks(_call_back_by_rows(compute_rows, shapes, width, *flat), output_shapes)

    def compute_jacobians(_: _Function, *arguments: Any) -> Array:
        return _differentiate_on_host(compute_rows, shapes, *arguments)

    return _call_with_rule(call_back, inputs, ranks, output_shapes, differentiate=compute_jacobians, **rule)


def _call_nondifferentiable(
    function: _Function, inputs: Sequence[Any], output_shapes: _Shapes, description: str
) -> tuple[Array, ...]:
    """Return a NumPy function of whole arrays, which has no derivative. `vmap` calls it once for each row."""
    call, arrays = _bind_numbers(function, inputs), list(filter(_Framework.is_array, inputs))

    def call_each_row(*rows: Array) -> tuple[Array, ...]:
        return tuple(map(np.stack, zip(*(_to_tuple(call(*row)) for row in zip(*rows, strict=True)), strict=True)))

    def raise_error(*_: Any) -> Array:
        raise NotImplementedError(f"{description} has no derivative: stop the gradient of its arguments")

    ranks = [x.ndim for x in arrays]
    return _call_on_host(call_each_row, arrays, ranks, output_shapes, jacobian=raise_error, block_count=len(arrays))
