"""Derivatives of quantiles, variates and maximum-likelihood estimates, by the implicit function theorem."""

import math
from collections.abc import Sequence
from typing import Any

from expfam_sym.backends.arithmetic import _get_error_limit, _to_arrays, _TracedBackend
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.host import _call_nondifferentiable
from expfam_sym.backends.rules import _bind_numbers, _compute_jacobian
from expfam_sym.backends.shapes import _concatenate_blocks, _detach_arrays, _select_where, _Shapes, _split_blocks
from expfam_sym.kernels.precision import Array, _Function


def _attach_quantile_gradient(
    x: Array, logcdf: _Function, logpdf: _Function, inputs: Sequence[Any], ranks: Sequence[int], probability: Any = 0
) -> Array:
    """Return the quantiles or variates `x` as solutions of F(x, *inputs) = `probability` + a constant."""
    arrays = list(filter(_Framework.is_array, inputs))
    ranks = [rank for value, rank in zip(inputs, ranks, strict=True) if _Framework.is_array(value)]
    shapes = [tuple(value.shape[value.ndim - rank :]) for value, rank in zip(arrays, ranks, strict=True)]
    xp = _TracedBackend(x)

    def flatten_function(function: _Function) -> _Function:
        call = _bind_numbers(function, [x, *inputs])
        return lambda point, *flat: call(
            point[..., 0], *(_split_blocks(value, [shape])[0] for value, shape in zip(flat, shapes, strict=True))
        )[..., None]

    compute_logcdf, compute_logpdf = flatten_function(logcdf), flatten_function(logpdf)

    def compute_jacobians(indices: Sequence[int], point: Array, _: Array, __: Array, *flat: Array) -> list[Array]:
        # dx = (d probability − F d log F)/f. The logarithm keeps its relative accuracy in both tails.
        log_density = compute_logpdf(point, *flat)
        is_regular = xp.isfinite(log_density)

        def divide_by_density(log: Array) -> Array:
            return _select_where(is_regular, xp.exp(_select_where(is_regular, log - log_density)))[..., None]

        def compute_jacobian(index: int) -> Array:
            if index < 2:
                return index * divide_by_density(0)
            return -divide_by_density(compute_logcdf(point, *flat)) * _compute_jacobian(
                compute_logcdf, 1, index - 1, point, *flat
            )

        return list(map(compute_jacobian, indices))

    flat = (_concatenate_blocks([value], [rank]) for value, rank in zip(arrays, ranks, strict=True))
    leading = _Framework.stop_gradient(x)[..., None], xp.number(probability)[..., None]
    return _Framework.call_with_jacobians(lambda point, *_: point, compute_jacobians, *leading, *flat)[..., 0]


def _retract_to_simplex(p: Array) -> Array:
    return p / p.sum(-1)


def _retract_to_sphere(x: Array) -> Array:
    return x / (x * x).sum(-1) ** 0.5


def _fit_on_host(
    fit: _Function,
    logpdf: _Function | None,
    data: Sequence[Any],
    weights: Any,
    shapes: _Shapes,
    retractions: Sequence[_Function | None],
) -> tuple[Array, ...]:
    """Return the parameters `fit(*data, weights)`, differentiated as the zero of the score of `logpdf`.

    `data` are the variables and then the constants. Each of `retractions` maps a neighborhood of a constrained
    parameter onto its domain. The derivatives are nan at a maximum on the boundary, where the score is not 0.
    """
    inputs: list[Any] = [*data, weights if weights is None else _to_arrays(weights, data[0])[0]]
    if logpdf is None:
        return _call_nondifferentiable(fit, inputs, shapes, "fit")
    xp, arrays = _TracedBackend(data[0]), list(filter(_Framework.is_array, inputs))
    estimate = _call_nondifferentiable(fit, _detach_arrays(inputs), shapes, "fit")

    def compute_objective(estimate: Array, *flat: Array) -> Array:
        """Return the mean log-likelihood, less a penalty that makes its maximum unique off the domain too."""
        restored = (value.reshape(tuple(array.shape)) for value, array in zip(flat, arrays, strict=True))
        *data, weights = _bind_numbers(lambda *values: values, inputs)(*restored)
        raw = _split_blocks(estimate, shapes)
        parameters = [retract(p) if retract else p for p, retract in zip(raw, retractions, strict=True)]
        scales = _detach_arrays([1 / (p * p).sum() for p in raw])
        penalty = sum(((p - q) ** 2).sum() * s for p, q, s in zip(raw, parameters, scales, strict=True) if p is not q)
        log = logpdf(*parameters, *data)
        mean = log.mean() if weights is None else (weights * _select_where(xp.isfinite(log), log)).sum() / weights.sum()
        return mean - penalty

    def compute_jacobians(indices: Sequence[int], estimate: Array, _: Array, *flat: Array) -> list[Array]:
        compute_score = _Framework.make_jacobian(compute_objective, 0)
        score = compute_score(estimate, *flat)
        hessian, *partials = _Framework.make_jacobian(compute_score, (0, *indices))(estimate, *flat)
        inverse = xp.inverse(hessian)
        inverse = _select_where(abs(score @ inverse @ score) <= _get_error_limit(xp), inverse, math.nan)
        return [-(inverse @ partial) * bool(index) for index, partial in zip(indices, partials, strict=True)]

    flat_estimate = _Framework.stop_gradient(_concatenate_blocks(estimate, list(map(len, shapes))))
    flat = (array.reshape(-1) for array in arrays)
    compute = _Framework.keep_precision(compute_jacobians)
    return _split_blocks(_Framework.call_with_jacobians(lambda p, *_: p, compute, flat_estimate, *flat), shapes)
