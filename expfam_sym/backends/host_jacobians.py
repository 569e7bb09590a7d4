"""Jacobians of NumPy functions by finite differences, for what no formula or rule differentiates."""

import functools
from collections.abc import Sequence

import numpy as np

from expfam_sym.kernels.precision import Array, _Function

_CENTRAL = (1, -1, 2, -2, 3, -3, 4, -4)

_FORWARD = (0, 1, 2, 3, 4, 5, 6, 7)

# Nodes, the step, and whether it is relative to the entry. The first serves most points; a near boundary needs a
# shorter one, an entry near 0 an absolute one, and a closed end a single side.
_STENCILS = (
    *((_CENTRAL, 2.0**-bits, relative) for bits in (6, 11, 17) for relative in (True, False)),
    *((_FORWARD, sign * 2.0**-bits, False) for bits in (9, 17) for sign in (1, -1)),
    *((_CENTRAL, 2.0**-bits, True) for bits in (25, 33, 41)),
)


@functools.cache
def _compute_stencil_weights(nodes: tuple[int, ...]) -> Array:
    """The derivative at 0 of the polynomial through values at these nodes."""
    return np.linalg.solve(np.vander(np.array(nodes, float), increasing=True).T, np.eye(len(nodes))[1])


def _find_retraction(function: _Function, x: Array) -> _Function:
    """The map back onto the constraint that `function` puts on x, if any: symmetry, unit sum or unit length."""
    maps: list[_Function] = [lambda x: x]
    if x.ndim == 2:
        maps += [lambda x: x / x.sum(-1, keepdims=True), lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)]
    elif x.ndim == 3 and x.shape[1] == x.shape[2]:
        maps += [lambda x: (x + x.swapaxes(-1, -2)) / 2]
    maps = [retract for retract in maps if np.allclose(retract(x), x, rtol=1e-5, atol=1e-5 * abs(x).max())]
    if len(maps) < 2:
        return maps[0] if maps else lambda x: x
    test_point = x + 1e-3 * (abs(x) + abs(x).max() / 16) * np.linspace(0.25, 1, x[0].size).reshape(x.shape[1:])
    return max(maps, key=lambda retract: np.isfinite(function(retract(test_point))).sum())


@np.errstate(all="ignore")
def _estimate_jacobian(function: _Function, index: int, *inputs: Array) -> Array:
    """The derivative of `function(*inputs)`, which has shape (rows, n), in the m entries of one input: (rows, n·m)."""
    x, value = inputs[index], function(*inputs)

    def evaluate_perturbed(rows: Array, perturbed: Array) -> Array:
        return function(*(perturbed if i == index else other[rows] for i, other in enumerate(inputs)))

    jacobian = np.zeros((*value.shape, x[0].size))
    finite_rows = np.flatnonzero(np.isfinite(value).any(1))
    if len(finite_rows):
        retract = _find_retraction(functools.partial(evaluate_perturbed, finite_rows), x[finite_rows])
        for j in range(jacobian.shape[-1]):
            jacobian[finite_rows, :, j] = _estimate_derivative(
                lambda rows, perturbed: evaluate_perturbed(finite_rows[rows], retract(perturbed)),
                x[finite_rows],
                j,
                value[finite_rows],
            )
    return jacobian.reshape(len(x), -1)


def _estimate_derivative(evaluate: _Function, x: Array, entry: int, value: Array) -> Array:
    """Differences of order 8 at the first step where those of order 6 agree, or else where they come closest."""
    flat = x.reshape(len(x), -1)
    derivative, min_error = np.full(value.shape, np.nan), np.where(np.isfinite(value), np.inf, 0)
    pending, magnitude = np.arange(len(x)), abs(flat[:, entry])
    for nodes, length, relative in _STENCILS:
        rows = pending[magnitude[pending] > 1e-300] if relative else pending
        if not len(rows):
            continue
        # A power of two keeps the nodes exact.
        step = length * (2 ** np.floor(np.log2(magnitude[rows])) if relative else np.ones(len(rows)))
        perturbed = np.tile(flat[rows], (len(nodes), 1))
        perturbed[:, entry] += np.outer(nodes, step).ravel()
        samples = evaluate(np.tile(rows, len(nodes)), perturbed.reshape(-1, *x.shape[1:])).reshape(
            len(nodes), len(rows), -1
        )
        fine, coarse = (_apply_stencil(nodes[:n], samples[:n] - value[rows]) / step[:, None] for n in (8, 6))
        error = abs(fine - coarse) + 1e-15 * abs(samples).max(0) / abs(step[:, None])
        better = error < min_error[rows]
        derivative[rows], min_error[rows] = (
            np.where(better, fine, derivative[rows]),
            np.where(better, error, min_error[rows]),
        )
        tolerance = 1e-9 * abs(derivative) + 1e-11 * abs(value) / np.maximum(magnitude, 1)[:, None]
        pending = pending[(min_error[pending] > np.nan_to_num(tolerance[pending])).any(1)]
    return np.where(np.isfinite(value), derivative, 0)


def _apply_stencil(nodes: Sequence[int], values: Array) -> Array:
    return np.tensordot(_compute_stencil_weights(tuple(nodes)), values, 1)
