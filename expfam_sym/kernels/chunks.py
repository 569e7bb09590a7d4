"""Batches of inputs, and their division into chunks whose temporaries stay in cache."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _to_blocks
from expfam_sym.kernels.precision import Array, _Function

# Until glibc has seen a large array freed, it returns each temporary to the system and faults it in again.
_CHUNK_SIZE = np.empty(1_024_000).size // 32

_MAX_NARROW_LENGTH = 32  # NumPy is slow along a last axis shorter than this, unless it is the slowest in memory


def _list_chunks(args: list[Array], shape: tuple[int, ...], *, ranks: Sequence[int] = ()) -> Iterable[Any]:
    """Return each chunk's index in the batch, and its inputs in float64. These still broadcast against one another."""
    size = _choose_chunk_size(args, ranks) if ranks else _CHUNK_SIZE
    if math.prod(shape) <= size:
        return [(..., [x if type(x) is np.float64 else np.float64(x) for x in args])]
    axis = shape.index(max(shape))
    step = max(size * shape[axis] // math.prod(shape), 1)

    def slice_input(n: int, x: Array, index: tuple[slice, ...]) -> Array:
        missing = len(shape) - (x.ndim - ranks[n] if ranks else x.ndim)
        x = x[index[missing:]] if axis >= missing and x.shape[axis - missing] > 1 else x
        if ranks and ranks[n] == 1 and x.ndim == 2 and x.shape[1] < _MAX_NARROW_LENGTH and 2 not in ranks:
            x = np.asfortranarray(x)
        return np.float64(x)

    indices = ((*[slice(None)] * axis, slice(start, start + step)) for start in range(0, shape[axis], step))
    return ((index, [slice_input(n, x, index) for n, x in enumerate(args)]) for index in indices)


def _choose_chunk_size(args: list[Array], ranks: Sequence[int]) -> int:
    """Return the number of elements in a chunk of vectors or matrices."""
    entry_count, width = _CHUNK_SIZE, 1
    for x, rank in zip(args, ranks, strict=True):
        if x.ndim > rank:
            width = max(width, math.prod(x.shape[x.ndim - rank :]))
        elif rank == 2:  # each chunk factorizes a shared matrix again, so it must be long enough to amortize that
            entry_count = max(entry_count, 4 * _CHUNK_SIZE, 2 * x.size)
    size = entry_count // width or 1
    return size - size % 64 or size


def _prepare_array_inputs(inputs: Sequence[Any], ranks: Sequence[int]) -> tuple[list[Array], tuple[int, ...]]:
    """Return the inputs, without the batch axes of those that all elements share, and the batch shape."""
    args, shapes = list(map(np.asarray, inputs)), set()
    for index, (x, rank) in enumerate(zip(args, ranks, strict=True)):
        if x.ndim < rank:
            raise ValueError(f"expected a {'vector' if rank == 1 else 'matrix'}, not shape {x.shape}")
        shapes.add(shape := x.shape[: x.ndim - rank])
        if shape and math.prod(shape) == 1:
            args[index] = x.reshape(x.shape[len(shape) :])
    return args, max(shapes) if len(shapes - {()}) < 2 else np.broadcast_shapes(*shapes)


def _select_elements(args: list[Array], shape: Any, index: Any, *, ranks: Sequence[int] = ()) -> list[Array]:
    """Return the inputs at `index` of a batch. One that all elements share stays as it is."""
    if ranks:
        cores = [x.shape[x.ndim - rank :] for x, rank in zip(args, ranks, strict=True)]
        pairs = zip(args, cores, strict=True)
        return [np.broadcast_to(x, shape + core)[index] if x.shape != core else x for x, core in pairs]
    else:
        return [(x if x.shape == shape else np.broadcast_to(x, shape))[index] if x.ndim else x for x in args]


def _generate_slices(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Yield the indices that divide an array of more than `size` elements into contiguous parts."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step = size // math.prod(shape[axis + 1 :])
    for *outer, count in np.ndindex(*shape[:axis], math.ceil(shape[axis] / step)):
        yield (*(slice(i, i + 1) for i in outer), slice(count * step, (count + 1) * step))


def _apply_in_chunks(function: _Function, count: int) -> Any:
    """Return an elementwise function that takes a chunk at a time. Each positional argument has `count` blocks."""

    @functools.wraps(function)
    def call_in_chunks(*args: Any, **known: Any) -> Any:
        inputs = [np.asarray(x) for arg in args for x in _to_blocks(arg, count)] + list(map(np.asarray, known.values()))
        if len(args) != function.__code__.co_argcount or (batch := np.broadcast(*inputs)).size <= _CHUNK_SIZE:
            return function(*args, **known)
        outputs: list[Array] = []
        for index, chunk in _list_chunks(inputs, batch.shape):
            groups = [tuple(chunk[n * count : (n + 1) * count]) if count > 1 else chunk[n] for n in range(len(args))]
            result = function(*groups, **dict(zip(known, chunk[len(args) * count :], strict=True)))
            values = result if isinstance(result, tuple) else (result,)
            outputs = outputs or [np.empty(batch.shape + value.shape[batch.ndim :]) for value in values]
            for output, value in zip(outputs, values, strict=True):
                output[index] = value
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]

    return call_in_chunks
