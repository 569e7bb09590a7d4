"""Maps from real numbers onto the natural space, and what the distribution classes of both frameworks share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.backends.arithmetic import _get_smallest_normal, _TracedBackend
from expfam_sym.backends.shapes import _broadcast_batch_shapes, _Shapes, _split_blocks
from expfam_sym.kernels.precision import Array, _Function


def _infer_dimension(raw: Array, get_shapes: _Function) -> int:
    """Return the dimension k at which the blocks `get_shapes(k)` have as many entries as the last axis of `raw`."""
    for dimension in range(1, raw.shape[-1] + 2 if raw.ndim else 0):
        if sum(map(math.prod, get_shapes(dimension))) == raw.shape[-1]:
            return dimension
    raise ValueError(f"raw has shape {tuple(raw.shape)}, whose last axis is the size of θ in no dimension")


def _split_raw(raw: Array, shapes: _Shapes) -> tuple[Array, ...]:
    if tuple(raw.shape[-1:]) != (entry_count := sum(map(math.prod, shapes)),):
        raise ValueError(f"raw must have shape (..., {entry_count}), not {tuple(raw.shape)}")
    return _split_blocks(raw, shapes)


def _constrain_block(raw: Array, lower: Array | None, upper: Array | None, is_matrix: bool = False) -> Array:
    """Map `raw` between the bounds, with a margin that rounding cannot remove. A matrix uses its lower triangle."""
    xp = _TracedBackend(raw)
    bound, sign = (xp.number(upper), -1) if lower is None else (xp.number(lower), 1)
    margin = 4 * xp.eps * abs(bound) + _get_smallest_normal(xp) ** 0.25
    if is_matrix:
        dimension = raw.shape[-1]
        identity = xp.eye(dimension)
        factor = raw * xp.number(np.tri(dimension, k=-1)) + xp.softplus(raw) * identity
        product = factor @ factor.swapaxes(-1, -2)
        ridge = ((4 * xp.eps * product + margin) * identity).sum((-2, -1))[..., None, None] * identity
        return bound + sign * ((product + product.swapaxes(-1, -2)) / 2 + ridge)
    if lower is None or upper is None:
        return bound + sign * (xp.softplus(sign * raw) + margin)
    margin = margin + 4 * xp.eps * abs(upper)
    return lower + margin + (upper - lower - 2 * margin) * xp.expit(raw)


def _get_sphere_constraint(constraints: Any) -> Any:
    """Return NumPyro's constraint for unit vectors, or the box around them in PyTorch, which has none."""
    return getattr(constraints, "sphere", constraints.independent(constraints.interval(-1.0, 1.0), 1))


class _FamilyInterface(NamedTuple):
    """What a framework's distribution class needs of the module."""

    functions: Mapping[str, tuple[_Function, Sequence[str]]]  # by name: each with the constants that it takes
    ranks: Mapping[str, int]  # of the parameters and the known constants
    get_constraints: _Function  # from the framework's module of constraints to those of the parameters
    has_rsample: bool

    def call(self, name: str, constants: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        if name not in self.functions:
            raise NotImplementedError(f"{name} is not defined for this family")
        function, keywords = self.functions[name]
        return function(*args, **options, **{keyword: constants[keyword] for keyword in keywords})

    def get_batch_shape(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        return _broadcast_batch_shapes([values[name] for name in self.ranks], list(self.ranks.values()))
