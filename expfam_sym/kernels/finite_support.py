"""Moments and samples on a support whose points can all be listed."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _get_batch_shape, _get_core_shapes, _list_entries, _unflatten_blocks
from expfam_sym.kernels.integrand import _UNDERFLOW_LOG, _as_integrand
from expfam_sym.kernels.modes import _MAX_LOG_OFFSET
from expfam_sym.kernels.precision import Array, _any, _Function, _get_mpmath
from expfam_sym.kernels.rejection import _sample_indices

_MAX_POINT_COUNT = 2**20

_MAX_MULTIPRECISION_POINT_COUNT = 2**12  # of one density, which take about a second


def _enumerate_support(*variables: tuple[Sequence[float], tuple[int, ...]]) -> list[Array]:
    """Return every point of a finite support, given the values of each variable's entries and its shape."""
    shapes = [tuple(map(int, shape)) for _, shape in variables]
    entries = [values for (values, _), shape in zip(variables, shapes, strict=True) for _ in range(math.prod(shape))]
    if math.prod(map(len, entries)) > _MAX_POINT_COUNT:
        raise ValueError(f"the support has more than {_MAX_POINT_COUNT} points, too many to sum over")
    return list(_unflatten_blocks(np.array(list(itertools.product(*entries)), float), shapes))


def _add_point_axis(inputs: Sequence[Array], ranks: Sequence[int]) -> list[Array]:
    return [np.expand_dims(np.asarray(x, float), -1 - rank) for x, rank in zip(inputs, ranks, strict=True)]


@np.errstate(all="ignore")
def _tabulate_logs(
    log_density: _Function, inputs: Sequence[Array], ranks: Sequence[int], points: Any
) -> tuple[Array, Array]:
    """Return the log-densities at the points, along a last axis and less their maximum, and that maximum.

    Where it is so large that its rounding would show, the points that may have mass are compared in mpmath.
    """
    log, evaluate = log_density(points, *_add_point_axis(inputs, ranks)), _as_integrand(log_density).log_density_in
    maximum = log.max(-1)
    log, is_large = log - maximum[..., None], (abs(maximum) > _MAX_LOG_OFFSET) & (abs(maximum) < np.inf)
    if evaluate is None or not _any(is_large):
        return log, maximum
    for row in map(tuple, np.argwhere(is_large)):
        is_near = log[row] > -_UNDERFLOW_LOG - 2 * abs(maximum[row]) / _MAX_LOG_OFFSET
        if (count := np.count_nonzero(is_near)) > _MAX_MULTIPRECISION_POINT_COUNT:
            log[row] = np.nan
        elif count > 1:
            xp = _get_mpmath(128 if abs(maximum[row]) < 1e18 else 384 if abs(maximum[row]) < 1e95 else 1280)
            near = tuple(x[is_near] for x in points) if isinstance(points, tuple) else points[is_near]
            values = evaluate(xp, near, *_add_point_axis(_select_row(inputs, ranks, maximum.shape, row), ranks))
            log[row][is_near] = values - values.max()
    return log, maximum


def _select_row(inputs: Sequence[Array], ranks: Sequence[int], shape: tuple[int, ...], row: Any) -> list[Array]:
    cores = _get_core_shapes(inputs, ranks)
    return [np.broadcast_to(x, shape + core)[row] for x, core in zip(inputs, cores, strict=True)]


def _sum_masses(log: Array) -> Array:
    """Return the logarithm of a sum whose largest term is 1. The rest may be too small to add to that."""
    return np.log1p(np.where(log == 0, 0, np.exp(log)).sum(-1) + (np.count_nonzero(log == 0, -1) - 1))


@np.errstate(all="ignore")
def _subtract_finite_log_mass(
    log_kernel: Array,
    log_mass: Array,
    integrand: _Function,
    x: Any,
    inputs: Sequence[Any],
    ranks: Sequence[int],
    points: Any,
) -> Array:
    """Return `log_kernel` − `log_mass` at x. Where those are large and cancel, take it from a table of the points."""
    value = np.array(log_kernel - log_mass)
    if _any(has_cancelled := np.maximum(abs(value), 1) * _MAX_LOG_OFFSET < abs(log_mass)):
        point_ranks = [column.ndim - 1 for column in (points if isinstance(points, tuple) else (points,))]
        indices = {point: i for i, point in enumerate(zip(*_list_entries(points, point_ranks), strict=True))}

        @functools.cache
        def get_table(row: int) -> Array:
            at = _select_row(inputs, ranks, np.shape(log_mass), np.unravel_index(row, np.shape(log_mass)))
            log = _tabulate_logs(integrand, at, ranks, points)[0]
            return log - _sum_masses(log)

        columns = np.arange(np.size(log_mass)).reshape(np.shape(log_mass)), *_list_entries(x, point_ranks)
        elements = zip(*(np.broadcast_to(column, value.shape)[has_cancelled] for column in columns), strict=True)
        value[has_cancelled] = [get_table(element[0])[indices[element[1:]]] for element in elements]
    return value[()]


@np.errstate(all="ignore")
def _compute_finite_moments(
    log_density: _Function,
    functions: _Function,
    inputs: Sequence[Array],
    ranks: Sequence[int],
    points: Any,
    order: int = 2,
) -> tuple[Array, Array, Array]:
    """Return the log mass, and the means and covariances of `functions(x, log f, *inputs)`, over listed points."""
    shape, cores = _get_batch_shape(inputs, ranks), _get_core_shapes(inputs, ranks)
    rows = [np.broadcast_to(x, shape + core).reshape(-1, *core) for x, core in zip(inputs, cores, strict=True)]
    chunk_size = max(1, 2**16 // len(points[0] if isinstance(points, tuple) else points))
    moments = []
    for start in range(0, max(math.prod(shape), 1), chunk_size):
        chunk = [row[start : start + chunk_size] for row in rows]
        log, maximum = _tabulate_logs(log_density, chunk, ranks, points)
        offset = 0 * maximum if _as_integrand(log_density).is_relative else maximum
        p, log_mass = np.exp(log), offset + _sum_masses(log)
        p /= p.sum(-1, keepdims=True)
        values = functions(points, log + offset[:, None], *_add_point_axis(chunk, ranks))
        values = np.stack(np.broadcast_arrays(p, *values), 1)[:, 1:]
        values = np.where(p[:, None] == 0, 0, values)
        mean = (values @ p[..., None])[..., 0]
        # Measured from the mode, the values do not cancel when that point has nearly all the mass.
        values -= np.take_along_axis(values, p.argmax(-1)[:, None, None], -1)
        values -= values @ p[..., None]
        covariance = (values * p[:, None]) @ values.swapaxes(1, 2) if order > 1 else mean[..., None]
        moments.append((log_mass, mean, covariance))
    log_mass, mean, covariance = (
        np.concatenate(chunks).reshape(shape + chunks[0].shape[1:])[()] for chunks in zip(*moments, strict=True)
    )
    return log_mass, mean, covariance


def _sample_finite(
    log_density: _Function,
    inputs: Sequence[Array],
    ranks: Sequence[int],
    points: Any,
    size: Any,
    rng: np.random.Generator,
) -> Any:
    log = _tabulate_logs(log_density, inputs, ranks, points)[0]
    indices, is_invalid = _sample_indices(log, size, rng), np.isnan(log).any(-1)

    def take_points(values: Array) -> Array:
        variates = values.astype(int)[indices] if np.all(values % 1 == 0) else values[indices]
        if not is_invalid.any():
            return variates
        return np.where(is_invalid.reshape(is_invalid.shape + (1,) * (values.ndim - 1)), np.nan, variates)[()]

    return tuple(map(take_points, points)) if isinstance(points, tuple) else take_points(points)
