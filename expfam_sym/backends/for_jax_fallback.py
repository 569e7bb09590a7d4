"""The fallback of an elementwise formula in JAX on a CPU: a loop that overwrites the chunks that need it.

A `cond` over the whole batch would copy the result, and allocate the fallback's temporaries on every call.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from expfam_sym.kernels.precision import Array, _Function

_FALLBACK_CHUNK_SIZE = 2048  # the temporaries of this many elements fit in a CPU's cache


def _reduce_any(mask: Array) -> Any:
    """Return whether `mask` holds for some element, over the axes of every enclosing `vmap` too."""
    if not isinstance(mask, jax.core.Tracer):
        return bool(mask.any())
    # A flag for each row of a vmap would turn `cond` into both of its branches.
    reduced = jax.custom_batching.custom_vmap(lambda mask: mask.any())
    reduced.def_vmap(lambda size, batched, mask: (reduced(mask), False))
    return reduced(mask)


def _overwrite_chunks(values: Any, fallback: _Function, inputs: Sequence[Array], order: int) -> Any:
    """Return `values`, with `fallback` in each chunk where an output is not finite.

    `values` is `order` nested pairs of outputs and their partial derivatives. The derivatives are not tested.
    """

    def needs_fallback(values: Any) -> Any:
        for _ in range(order):
            values = values[0]
        return _reduce_any(~jnp.isfinite(functools.reduce(operator.add, jax.tree.leaves(values)).sum()))

    def select_fallback(values: Any, inputs: Sequence[Array]) -> Any:
        flag = needs_fallback(values)
        if isinstance(flag, bool):
            return fallback(*inputs) if flag else values
        return jax.lax.cond(flag, lambda: fallback(*inputs), lambda: values)

    shape = jax.tree.leaves(values)[0].shape
    if math.prod(shape) <= _FALLBACK_CHUNK_SIZE or not isinstance(flag := needs_fallback(values), jax.core.Tracer):
        return select_fallback(values, inputs)
    axis = shape.index(max(shape)) - len(shape)
    length = math.ceil(_FALLBACK_CHUNK_SIZE * shape[axis] / math.prod(shape))

    def update_chunk(index: Array, values: Any) -> Any:
        def slice_chunk(x: Array) -> Array:
            is_shared = x.ndim < -axis or x.shape[axis] == 1
            return x if is_shared else jax.lax.dynamic_slice_in_dim(x, index * length, length, x.ndim + axis)

        chunk = select_fallback(*jax.tree.map(slice_chunk, (values, inputs)))
        update = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=len(shape) + axis)
        return jax.tree.map(lambda x, new: update(x, new, index * length), values, chunk)

    return jax.lax.fori_loop(0, flag * math.ceil(shape[axis] / length), update_chunk, values)


def _append_partials(function: _Function, indices: Sequence[int]) -> _Function:
    """Return the function that gives `function` and its elementwise derivatives in the arguments at `indices`."""

    def evaluate_with_partials(*inputs: Array) -> Any:
        def compute_partial(i: int) -> Any:
            return jax.jvp(lambda x: traced(*inputs[:i], x, *inputs[i + 1 :]), [inputs[i]], [jnp.ones_like(inputs[i])])

        traced = jax.jit(function, inline=True) if isinstance(inputs[indices[0]], jax.core.Tracer) else function
        values, partials = zip(*map(compute_partial, indices), strict=True)
        return values[0], partials

    return evaluate_with_partials


def _evaluate_elementwise(fast_path: _Function, fallback: _Function, inputs: Sequence[Array], order: int = 0) -> Any:
    """Return `fast_path(*inputs)`, or `fallback` where that is not finite. The loop has no reverse mode of its own."""
    function = jax.custom_jvp(lambda *inputs: _overwrite_chunks(fast_path(*inputs), fallback, inputs, order))

    @functools.partial(function.defjvp, symbolic_zeros=True)
    def compute_jvp(inputs: Sequence[Array], tangents: Sequence[Array]) -> Any:
        def apply_chain_rule(value: Array, *partials: Array) -> Array:
            # In reverse mode this discards the cotangent of a masked element, which may be nan.
            masked = (jnp.where(jnp.isfinite(value), tangents[i], 0) for i in indices)
            return functools.reduce(operator.add, map(operator.mul, partials, masked))

        indices = [i for i, t in enumerate(tangents) if not isinstance(t, jax.custom_derivatives.SymbolicZero)]
        extended = (_append_partials(f, indices) for f in (fast_path, fallback))
        values, partials = _evaluate_elementwise(next(extended), next(extended), inputs, order + 1)
        return values, jax.tree.map(apply_chain_rule, values, *partials)

    return function(*inputs)
