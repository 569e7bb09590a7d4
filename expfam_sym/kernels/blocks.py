"""θ, μ and T as tuples of blocks, and as flat vectors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import Array, _Function, _primitive


def _to_blocks(value: Any, count: int) -> tuple[Any, ...]:
    """The `count` members of a tuple; a lone one may be bare."""
    if count == 1 and not (isinstance(value, tuple) and len(value) == 1):
        return (value,)
    if isinstance(value, (tuple, list)) and len(value) == count:
        return tuple(value)
    hint = "one array, whose block axis is ambiguous: pass tuple(a), or tuple(a.T) for the columns of a table"
    raise ValueError(f"expected a tuple of {count} arrays, not {len(value) if type(value) in (tuple, list) else hint}")


@_primitive()
def _append(xp: Any, head: Array, last: Array) -> Array:
    """Vectors with one more entry."""
    head, tail = np.broadcast_arrays(head, np.asarray(last)[..., None])
    return np.concatenate([head, tail[..., :1]], -1)


def _get_core_shapes(blocks: Sequence[Array], ranks: Sequence[int]) -> list[tuple[int, ...]]:
    return [np.shape(block)[np.ndim(block) - rank :] for block, rank in zip(blocks, ranks, strict=True)]


def _flatten_blocks(blocks: Sequence[Array], cores: Sequence[tuple[int, ...]]) -> Array:
    """Blocks of these trailing shapes, side by side along one axis. A plain number stands for a whole block."""
    if not any(cores) and not any(isinstance(block, np.ndarray) for block in blocks):
        return np.array(blocks)
    batch = np.broadcast_shapes(
        *{np.shape(b)[: max(np.ndim(b) - len(c), 0)] for b, c in zip(blocks, cores, strict=True)}
    )
    # With the batch as the fastest axis, NumPy is quick along the short last one.
    flat = np.empty((*batch, sum(map(math.prod, cores))), np.result_type(*map(np.asarray, blocks)), "F")
    for index, block, core in zip(_list_entry_indices(cores), blocks, cores, strict=True):
        flat[..., index] = np.broadcast_to(block, batch + core).reshape(*batch, math.prod(core)) if core else block
    return flat


def _flatten_entries(blocks: Any, cores: Sequence[tuple[int, ...]]) -> Array:
    """The same, where a lone block may be bare."""
    return _flatten_blocks(_to_blocks(blocks, len(cores)), cores)


def _list_entry_indices(cores: Sequence[tuple[int, ...]]) -> list[int | slice]:
    """Where each block lies in a flat vector."""
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, cores), initial=0))
    return [slice(start, end) if core else start for (start, end), core in zip(ends, cores, strict=True)]


def _unflatten_blocks(flat: Array, cores: Sequence[tuple[int, ...]]) -> tuple[Array, ...]:
    if flat.ndim == 1 and not any(cores):
        return tuple(flat)
    pairs = zip(_list_entry_indices(cores), cores, strict=True)
    return tuple(flat[..., index].reshape(flat.shape[:-1] + core)[()] for index, core in pairs)


def _make_symmetric(upper: Sequence[Array]) -> Array:
    """The matrices that have this upper triangle, row by row."""
    size, entries = math.isqrt(2 * len(upper)), list(map(np.asarray, upper))
    matrix = np.empty((*np.broadcast_shapes(*{entry.shape for entry in entries}), size, size), np.result_type(*entries))
    for (i, j), entry in zip(itertools.combinations_with_replacement(range(size), 2), entries, strict=True):
        matrix[..., i, j] = matrix[..., j, i] = entry
    return matrix


def _build_hessian(along: _Function, inputs: Sequence[Array], ranks: Sequence[int], symmetric: Sequence[bool]) -> Array:
    """∇²A from its action `along(*theta, *direction, *known)` on each unit direction; `inputs` are θ and the known."""
    count = len(symmetric)
    cores = _get_core_shapes(inputs[:count], ranks[:count])
    units = _unflatten_blocks(np.eye(sum(map(math.prod, cores))), cores)
    units = tuple((u + u.swapaxes(-1, -2)) / 2 if both else u for u, both in zip(units, symmetric, strict=True))
    spread = [np.expand_dims(x, -1 - rank) for x, rank in zip(inputs, ranks, strict=True)]
    return _flatten_blocks(along(*spread[:count], *units, *spread[count:]), cores)


def _get_batch_shape(inputs: Sequence[Array], ranks: Sequence[int], size: Any = None) -> tuple[int, ...]:
    """Return the shape of a batch: `size` as NumPy reads it, or else what the inputs broadcast to."""
    if type(size) is int and all(isinstance(x, float | int) for x in inputs):
        return (size,)
    shape = np.broadcast_shapes(*(np.shape(x)[: np.ndim(x) - rank] for x, rank in zip(inputs, ranks, strict=True)))
    if size is not None and np.broadcast_shapes(shape, size) != np.broadcast_shapes(size):
        raise ValueError(f"size {size} does not fit parameters of shape {shape}")
    return tuple(shape if size is None else np.broadcast_shapes(size))


def _list_entries(blocks: Sequence[Array], ranks: Sequence[int]) -> list[Array]:
    """Return the entries of blocks, one array each."""
    blocks = _to_blocks(blocks, len(ranks))
    return (
        list(np.moveaxis(_flatten_blocks(blocks, _get_core_shapes(blocks, ranks)), -1, 0))
        if any(ranks)
        else list(blocks)
    )
