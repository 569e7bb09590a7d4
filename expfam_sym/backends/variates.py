"""Draws from the framework's generator. Those made here are differentiable functions of their arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.arithmetic import _get_smallest_normal, _TracedBackend
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.host import _call_nondifferentiable
from expfam_sym.backends.shapes import _all_finite, _expand_mask, _select_where, _Shapes
from expfam_sym.kernels.array_generators import _DIAGONAL_ULPS
from expfam_sym.kernels.blocks import _get_batch_shape
from expfam_sym.kernels.precision import Array, _Function

_Shape = tuple[int, ...]


class _SamplingContext:
    """One call of `sample`: its generator, and the shape of its batch."""

    def __init__(self, rng: Any, inputs: Sequence[Array], ranks: Sequence[int], size: Any) -> None:
        self.xp = _TracedBackend(*inputs)
        self.draw, self.shape = _Framework.make_sampler(rng, self.xp.array_type), _get_batch_shape(inputs, ranks, size)

    def __call__(self, method: _Function, arguments: Sequence[Array], ranks: Sequence[int], rank: int) -> Array:
        """Draws with `rank` core axes, which are nan where an argument is not finite."""
        is_finite = _all_finite(arguments, ranks)
        safe = [
            _select_where(
                _expand_mask(is_finite, r),
                a,
                self.xp.eye(a.shape[-1]) if r == 2 and a.shape[-1] == a.shape[-2] else 1.0,
            )
            for a, r in zip(arguments, ranks, strict=True)
        ]
        return _select_where(_expand_mask(is_finite, rank), method(self.xp, self.draw, self.shape, *safe), math.nan)

    def sample_entries(self, method: _Function, arguments: Sequence[Array]) -> Array:
        """Vectors, from a method that draws scalars."""
        length = arguments[0].shape[-1:]
        return self(
            lambda xp, draw, shape, *at: method(xp, draw, (*shape, *length), *at), arguments, [1] * len(arguments), 1
        )

    def sample_signs(self, *core: int) -> Array:
        return self.xp.select(self.draw("uniform", (*self.shape, *core)) < 0.5, -1, 1)

    def sample_on_host(
        self, sampler: _Function, inputs: Sequence[Any], core_shapes: _Shapes, is_detached: bool
    ) -> tuple[Array, ...]:
        """`sampler(size, rng, *inputs)` on the host, with a NumPy generator that this one seeds."""
        shape = self.shape

        def sample_with_seed(seed: Array, *at: Array) -> Any:
            return sampler(shape, np.random.default_rng((seed * 2**23).astype(int)), *at)

        inputs = [_Framework.stop_gradient(x) if is_detached and _Framework.is_array(x) else x for x in inputs]
        return _call_nondifferentiable(
            sample_with_seed,
            [self.draw("uniform", (6,)), *inputs],
            [(*shape, *core) for core in core_shapes],
            "this sampler",
        )


def _clip_to_open_bound(x: Array, bound: Any, direction: int) -> Array:
    """Return the draws `x`, with one that has rounded to `bound` moved to the next float in `direction` (±1)."""
    xp = _TracedBackend(x)
    limit = _Framework.get_function("nextafter")(
        _Framework.stop_gradient(xp.number(bound)), xp.number(direction * math.inf)
    )
    # JAX reads a subnormal number as 0.
    limit = xp.select(abs(limit) < _get_smallest_normal(xp), direction * _get_smallest_normal(xp), limit)
    return xp.select(direction * x < direction * limit, limit, x)


def _draw_normal(xp: Any, draw: _Function, shape: _Shape, mean: Array, scale: Array) -> Array:
    return mean + scale * draw("normal", shape)


def _draw_exponential(xp: Any, draw: _Function, shape: _Shape, scale: Array) -> Array:
    # The uniform numbers lie on a grid that starts at 0, and a draw of exactly 0 may be off the support.
    return -scale * xp.log1p(-xp.maximum(draw("uniform", shape), xp.eps / 4))


def _draw_gamma(xp: Any, draw: _Function, shape: _Shape, alpha: Array, scale: Array) -> Array:
    value = scale * draw("gamma", shape, alpha + 1) * xp.exp(-_draw_exponential(xp, draw, shape, 1 / alpha))
    return _clip_to_open_bound(value, 0, 1)


def _draw_log_gamma(xp: Any, draw: _Function, shape: _Shape, alpha: Array) -> Array:
    """G(α) is G(α + 1) U^(1/α), whose logarithm does not underflow."""
    return xp.log(draw("gamma", shape, alpha + 1)) - _draw_exponential(xp, draw, shape, 1 / alpha)


def _draw_logit_beta(xp: Any, draw: _Function, shape: _Shape, a: Array, b: Array) -> Array:
    return _draw_log_gamma(xp, draw, shape, a) - _draw_log_gamma(xp, draw, shape, b)


def _draw_beta(xp: Any, draw: _Function, shape: _Shape, a: Array, b: Array) -> Array:
    return xp.expit(_draw_logit_beta(xp, draw, shape, a, b))


def _draw_dirichlet(xp: Any, draw: _Function, shape: _Shape, alpha: Array) -> Array:
    log = _draw_log_gamma(xp, draw, (*shape, alpha.shape[-1]), alpha)
    weights = xp.exp(log - _Framework.stop_gradient(_Framework.get_function("amax")(log, -1))[..., None])
    return weights / weights.sum(-1)[..., None]


def _draw_tilted_uniform(xp: Any, draw: _Function, shape: _Shape, rate: Array) -> Array:
    """The density proportional to exp(rate·y) on (0, 1), by inversion from the bound with the higher density."""
    u, decay = draw("uniform", shape), xp.select(rate > 0, -rate, rate)
    is_flat = decay > -(xp.eps ** (1 / 3))
    steep = xp.select(is_flat, -1, decay)
    series = u + decay * u * (1 - u) * (1 / 2 + decay * (1 - 2 * u) / 6)
    distance = xp.select(is_flat, series, xp.log1p(u * xp.expm1(steep)) / steep)
    return xp.select(rate > 0, 1 - distance, distance)


def _draw_vector_normal(xp: Any, draw: _Function, shape: _Shape, mean: Array, covariance: Array) -> Array:
    return mean + xp.matvec(xp.cholesky(covariance), draw("normal", (*shape, mean.shape[-1])))


def _draw_matrix_normal(xp: Any, draw: _Function, shape: _Shape, mean: Array, rows: Array, columns: Array) -> Array:
    noise = draw("normal", (*shape, *mean.shape[-2:]))
    return mean + xp.cholesky(rows) @ noise @ xp.cholesky(columns).swapaxes(-1, -2)


def _draw_independent_rows(
    xp: Any, draw: _Function, shape: _Shape, mean: Array, scales: Array, columns: Array
) -> Array:
    return mean + scales[..., None] * draw("normal", (*shape, *mean.shape[-2:])) @ xp.cholesky(columns).swapaxes(-1, -2)


def _draw_wishart(xp: Any, draw: _Function, shape: _Shape, dof: Array, scale: Array) -> Array:
    """Bartlett's decomposition."""
    k = scale.shape[-1]
    halves = (dof[..., None] - xp.number(np.arange(k))) / 2
    diagonal = xp.sqrt(2 * draw("gamma", (*shape, k), xp.select(halves > 0, halves, 1)))
    factor = draw("normal", (*shape, k, k)) * xp.number(np.tri(k, k, -1)) + diagonal[..., None] * xp.eye(k)
    factor = xp.cholesky(scale) @ factor
    return factor @ factor.swapaxes(-1, -2) * (1 + _DIAGONAL_ULPS * k * xp.eps * xp.eye(k))
