"""Maximum likelihood over parameters that are boxes, simplexes, spheres and positive definite matrices."""

import enum
import itertools
from collections.abc import Sequence

import numpy as np

from expfam_sym.kernels.maximize import _maximize_objective
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function
from expfam_sym.kernels.root import _map_from_reals

_START_COUNT = 8  # besides the given one

_COMPLEX_STEP = 1e-100  # whose square is lost beside any coordinate, so the imaginary part is the exact derivative


class _Constraint(enum.Enum):
    """The domain of a parameter. All but a box are the image of unbounded coordinates."""

    BOX = enum.auto()
    SIMPLEX = enum.auto()
    SPHERE = enum.auto()
    POSITIVE_DEFINITE = enum.auto()

    def count_coordinates(self, parameter: Array) -> int:
        if self is _Constraint.POSITIVE_DEFINITE:
            return len(parameter) * (len(parameter) + 1) // 2
        return int(np.size(parameter)) - (self is not _Constraint.BOX)

    def map_coordinates(self, u: Array, shape: tuple[int, ...]) -> Array:
        """Return the parameters at the rows of `u`. This is analytic, so `u` may be complex."""
        if self is _Constraint.BOX:
            return u.reshape(len(u), *shape)
        if self is _Constraint.SIMPLEX:
            weights = np.hstack([np.exp(u), np.ones((len(u), 1))])
            return weights / weights.sum(1, keepdims=True)
        if self is _Constraint.SPHERE:  # the stereographic projection
            square = (u * u).sum(1, keepdims=True)
            return np.hstack([2 * u, 1 - square]) / (1 + square)
        # L D Lᵀ, in which only D carries the scale.
        factor = np.tile(np.eye(shape[0], dtype=u.dtype), (len(u), 1, 1))
        factor[:, *np.tril_indices(shape[0], -1)] = u[:, shape[0] :]
        product = factor * np.exp(u[:, None, : shape[0]]) @ factor.swapaxes(1, 2)
        return (product + product.swapaxes(1, 2)) / 2


@np.errstate(all="ignore")
def _maximize_likelihood(
    likelihood: _Function, initial: Sequence[Array], constraints: Sequence[_Constraint], bounds: Sequence[float]
) -> list[Array]:
    """Return the parameters that maximize `likelihood(*parameters)`, which gives the value and then each gradient.

    It takes a batch of them along a first axis. The `initial` parameters are valid and have the right shapes.
    `bounds` has two for the entries of each box.
    """
    counts = [constraint.count_coordinates(p) for constraint, p in zip(constraints, initial, strict=True)]
    slices = [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(counts, initial=0))]
    layout = list(zip(constraints, slices, map(np.shape, initial), strict=True))
    is_box = np.repeat([constraint is _Constraint.BOX for constraint in constraints], counts)
    limits = np.where(is_box[:, None], np.reshape(bounds, (-1, 2)).repeat(counts, 0), [-np.inf, np.inf])

    def get_parameters(u: Array) -> list[Array]:
        return [constraint.map_coordinates(u[:, at], shape) for constraint, at, shape in layout]

    def evaluate_objective(u: Array) -> tuple[Array, Array]:
        (values, *gradients), slopes = likelihood(*get_parameters(u)), np.empty(u.shape)
        for (constraint, at, shape), gradient in zip(layout, gradients, strict=True):
            gradient, count = np.broadcast_to(gradient, (len(u), *shape)).reshape(len(u), -1), at.stop - at.start
            if constraint is not _Constraint.BOX:
                moved = u[:, None, at] + 1j * _COMPLEX_STEP * np.eye(count)
                steps = constraint.map_coordinates(moved.reshape(-1, count), shape).imag.reshape(len(u), count, -1)
                gradient = np.matvec(steps, gradient) / _COMPLEX_STEP
            slopes[:, at] = gradient
        return np.broadcast_to(values, len(u)), slopes

    # A Latin hypercube over the ordinary scales, and the valid point, in case the others break a joint constraint.
    spread = np.random.default_rng(0).permuted(np.tile(np.linspace(-2.9, 3.1, _START_COUNT), (len(limits), 1)), axis=1)
    starts = _map_from_reals(_DOUBLE, spread.T * np.where(is_box, 2, 0.5), *limits.T)
    valid = np.full(len(limits), 0.1)
    for (constraint, at, _), parameter in zip(layout, initial, strict=True):
        valid[at] = np.ravel(parameter) if constraint is _Constraint.BOX else valid[at]
    best = _maximize_objective(evaluate_objective, limits, [*starts, valid])
    return [parameter[0] for parameter in get_parameters(best[None])]
