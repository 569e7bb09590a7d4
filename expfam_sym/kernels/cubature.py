"""Moments and exact samples of a density on a region of up to three dimensions."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.kernels.generators import _cast_counts
from expfam_sym.kernels.integrand import _MAX_ACCURATE_LOG, _as_integrand, _Integrand
from expfam_sym.kernels.precision import Array, _Function
from expfam_sym.kernels.tensor_grid import _Axis, _TensorGrid

_MAX_NODE_COUNT = 2**23

_TRUNCATION_RTOL = 1e-12  # of the terms where an axis is cut

_DISCRETIZATION_RTOL = 3e-8  # of the rule at twice the step, whose error is about the square root of the rule's own

_MAX_ROUNDED_MASS = 1e-10  # at nodes that float64 cannot tell from a bound

_MAX_SAMPLED_LOG = 2.0**36  # a log-density that is rounded by 1e-5, which only 1e10 draws could show

_ENVELOPE_MARGIN = 1.25  # above the highest neighboring node: covers a maximum between nodes


def _keep_coordinates(u: tuple[Array, ...], *_: Array) -> tuple[Any, Array]:
    return u, 0.0


class _Region(NamedTuple):
    """A box of coordinates, and the `chart(coordinates, *inputs)` that gives the variables and the log Jacobian.

    Unless the density is `smooth` between the integers, a sum leaves none of them out.
    """

    lower_bounds: Sequence[Any]
    upper_bounds: Sequence[Any]
    discrete: Sequence[bool] = ()
    smooth: bool = True
    chart: _Function = _keep_coordinates


class _Estimate(NamedTuple):
    log_mass: float
    mean: Array
    covariance: Array
    axes: list[_Axis]
    steps: Array


def _group_rows(region: _Region, inputs: Sequence[Any], ranks: Sequence[int]) -> tuple[Array, Iterator[Any]]:
    """Return each element's index among the distinct ones, and the index, bounds and inputs of the valid ones."""
    arrays = [np.asarray(x, float) for x in (*region.lower_bounds, *region.upper_bounds, *inputs)]
    dimension = len(region.lower_bounds)
    ranks = [0] * 2 * dimension + list(ranks or [0] * len(inputs))
    cores = [x.shape[x.ndim - rank :] for x, rank in zip(arrays, ranks, strict=True)]
    shape = np.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)))
    columns = [np.broadcast_to(x, shape + core).reshape(-1, *core) for x, core in zip(arrays, cores, strict=True)]
    table = np.hstack([x.reshape(len(x), math.prod(core)) for x, core in zip(columns, cores, strict=True)])
    distinct, firsts, indices = np.unique(table, axis=0, return_index=True, return_inverse=True)
    groups = (
        (i, row[: 2 * dimension].reshape(2, -1), [x[first] for x in columns[2 * dimension :]])
        for i, (row, first) in enumerate(zip(distinct, firsts, strict=True))
        if not np.isnan(row).any()
    )
    return indices.reshape(shape), groups


def _fit_grid(component: _Integrand, region: _Region, bounds: Array, inputs: Sequence[Array]) -> _TensorGrid | None:
    def compute_log_density(u: tuple[Array, ...]) -> Array:
        x, log_jacobian = region.chart(u, *inputs)
        return component(x, *inputs) + log_jacobian

    grid = _TensorGrid(
        compute_log_density, bounds[0], bounds[1], region.discrete or [False] * bounds.shape[1], region.smooth
    )
    enclose = component.enclosures[0]
    return grid if grid.locate_modes(enclose and (lambda box: enclose(box, *inputs))) else None


def _sum_over_grid(
    grid: _TensorGrid, axes: list[_Axis], functions: _Function, origin: Array, pairs: list[Any]
) -> Array:
    """Sum against each axis's tests: the mass that rounded to a bound, w, each w f and w |f|, and each w f g."""
    total: Array = 0
    for x, log, masses, is_rounded, tests in grid.iterate_slabs(axes):
        values = [np.where(masses > 0, f - c, 0) for f, c in zip(functions(x, log), origin, strict=True)]
        terms = [masses * is_rounded, masses, *(g for f in values for g in (masses * f, masses * abs(f)))]
        sums = np.stack(terms + [terms[2 + 2 * i] * values[j] for i, j in pairs])
        for columns in reversed(tests):
            sums = np.moveaxis(sums @ columns, -1, 1)
        total = total + sums
    return total


def _refine_grid(grid: _TensorGrid, functions: _Function, order: int) -> _Estimate | None:
    """Lengthen and refine the axes until the moments of `functions(coordinates, log f)` have converged."""
    size, center = grid.dimension, grid.map_to_box(grid.mode.center)[0]
    center = tuple(np.rint(x) if is_integer else x for x, is_integer in zip(center, grid.discrete, strict=True))
    origin = np.nan_to_num(functions(center, grid.log_density(center)), posinf=0, neginf=0)
    count = len(origin)
    pairs = list(itertools.combinations_with_replacement(range(count), 2)) if order > 1 else []
    extent, step = grid.compute_initial_extent()
    while extent.max() < 100 and (extent / step).max() < 2**20:
        axes = [grid.make_axis(i, extent[i], step[i]) for i in range(size)]
        if math.prod(len(axis.nodes) for axis in axes) > _MAX_NODE_COUNT:
            break
        sums = _sum_over_grid(grid, axes, functions, origin, pairs)
        rounded_mass, mass, *totals = sums.reshape(len(sums), -1)[:, 0]
        first, products = np.array(totals[: 2 * count : 2]) / mass, np.zeros((count, count))
        for (i, j), total in zip(pairs, totals[2 * count :], strict=True):
            products[i, j] = products[j, i] = total / mass
        scales = [mass, *np.repeat(totals[1 : 2 * count : 2], 2)]
        scales += [np.sqrt(products[i, i]) * np.sqrt(products[j, j]) * mass for i, j in pairs]
        errors = np.nan_to_num(abs(sums[1:]).T / scales).T
        errors[2 : 2 * count + 1 : 2] = 0  # |f| only sets the scale, and has a kink
        errors = errors.max(0)
        if not (np.isfinite([mass, *totals]).all() and rounded_mass <= _MAX_ROUNDED_MASS * mass):
            break
        is_short = np.array([errors[tuple(2 * row)] > _TRUNCATION_RTOL for row in np.eye(size, dtype=int)])
        is_coarse = errors[(slice(2),) * size] > _DISCRETIZATION_RTOL
        is_coarse.flat[0] = False
        if not (is_short.any() or is_coarse.any()):
            log_mass = grid.mode.height + np.log(mass) + np.log(grid.shear.diagonal()[~grid.discrete]).sum()
            return _Estimate(log_mass, origin + first, products - np.outer(first, first), axes, step)
        if is_short.any():
            extent[is_short] *= np.where(grid.discrete, 1.15, 1.3)[is_short]
        else:
            coarse = np.argwhere(is_coarse)
            step[coarse[coarse.sum(1) == coarse.sum(1).min()].any(0)] /= 1.5
    return None


@np.errstate(all="ignore")
def _compute_cubature_moments(
    log_density: _Function,
    functions: _Function,
    inputs: Sequence[Any],
    region: _Region,
    *,
    ranks: Sequence[int] = (),
    order: int = 2,
) -> tuple[Array, Array, Array]:
    """Return what `_compute_moments` does, on a region. Each positive component is integrated on a grid of its own."""
    integrand, (indices, groups) = _as_integrand(log_density), _group_rows(region, inputs, ranks)
    empty, ranks = np.empty(0), ranks or [0] * len(inputs)
    no_inputs = [np.empty((0, *np.shape(x)[np.ndim(x) - rank :])) for x, rank in zip(inputs, ranks, strict=True)]
    count = len(functions(region.chart((empty,) * len(region.lower_bounds), *no_inputs)[0], empty, *no_inputs))
    results = [np.full((indices.max(initial=-1) + 1, *[count] * rank), np.nan) for rank in range(3)]

    def evaluate_functions(at: Sequence[Array], u: tuple[Array, ...], log: Array) -> Any:
        if not order:
            return []
        x, log_jacobian = region.chart(u, *at)
        return functions(x, integrand(x, *at) if integrand.log_terms else log - log_jacobian, *at)

    for row, bounds, at in groups:
        grids = [_fit_grid(component, region, bounds, at) for component in integrand.split_components()]
        estimates = [grid and _refine_grid(grid, functools.partial(evaluate_functions, at), order) for grid in grids]
        if not all(estimates):
            continue
        log_masses, means, covariances = (np.array([e[i] for e in estimates if e]) for i in range(3))
        if not integrand.has_lost_mass(log_mass := np.logaddexp.reduce(log_masses)):
            weights = np.exp(log_masses - log_mass)
            deviations = means - weights @ means
            covariance = np.tensordot(weights, covariances, 1) + deviations.T * weights @ deviations
            # The rounding of a large log-density distorts every weight, and leaves only the log mass accurate.
            moments = (log_mass, weights @ means, covariance)[: 1 + order * (abs(log_mass) <= _MAX_ACCURATE_LOG)]
            for result, value in zip(results, moments, strict=False):
                result[row] = value
    return results[0][indices], results[1][indices], results[2][indices]


def _sample_grid(grid: _TensorGrid, estimate: _Estimate, count: int, rng: np.random.Generator) -> Array:
    """Sample the coordinates by rejection under a step function on the converged grid.

    A proposal above its step raises that step, and discards all that was accepted under the faulty envelope.
    """
    envelope = np.concatenate([masses for _, _, masses, _, _ in grid.iterate_slabs(estimate.axes)])
    for i in np.flatnonzero(~grid.discrete):
        view = np.moveaxis(envelope, i, 0)
        original = view.copy()
        view[1:] = np.maximum(view[1:], original[:-1])
        view[:-1] = np.maximum(view[:-1], original[1:])
    envelope *= _ENVELOPE_MARGIN
    accepted, cumulative = np.empty((grid.dimension, 0)), envelope.cumsum()
    while accepted.shape[1] < count:
        size = min(4 * (count - accepted.shape[1]) + 16, 2**16)
        cells = cumulative.searchsorted(cumulative[-1] * rng.random(size), "right")
        z = [
            axis.nodes[index]
            for axis, index in zip(estimate.axes, np.unravel_index(cells, envelope.shape), strict=True)
        ]
        log_width = 0.0
        for i in np.flatnonzero(~grid.discrete):
            t = np.arcsinh(z[i] / 2) + estimate.steps[i] * (rng.random(size) - 0.5)
            z[i], log_width = 2 * np.sinh(t), log_width + np.log(2 * np.cosh(t) * estimate.steps[i])
        x, log_jacobian, _ = grid.map_nodes(z)
        masses = np.exp(np.fmax(grid.log_density(x) + log_jacobian + log_width - grid.mode.height, -np.inf))
        if (exceeds := masses > envelope.flat[cells]).any():
            envelope.flat[cells[exceeds]] = 4 * masses[exceeds]
            accepted, cumulative = accepted[:, :0], envelope.cumsum()
        else:
            accepted = np.hstack([accepted, np.array(x)[:, rng.random(size) * envelope.flat[cells] < masses]])
    return accepted[:, :count]


@np.errstate(all="ignore")
def _sample_region(
    log_density: _Function,
    inputs: Sequence[Any],
    region: _Region,
    *,
    ranks: Sequence[int] = (),
    size: Any = None,
    rng: np.random.Generator,
) -> Any:
    """Sample the variables: a component by its mass, and then a point of it. They are nan where the mass is."""
    integrand, (indices, groups) = _as_integrand(log_density), _group_rows(region, inputs, ranks)
    indices = np.broadcast_to(indices, indices.shape if size is None else size)
    coordinates = np.full((len(region.lower_bounds), indices.size), np.nan)
    for row, bounds, at in groups:
        grids = [
            _fit_grid(component, region._replace(smooth=False), bounds, at)
            for component in integrand.split_components()
        ]
        pairs = [(grid, e) for grid in grids if grid and (e := _refine_grid(grid, lambda *_: [], 0))]
        log_masses = np.array([estimate.log_mass for _, estimate in pairs])
        log_mass = np.logaddexp.reduce(log_masses)
        if len(pairs) == len(grids) and abs(log_mass) < _MAX_SAMPLED_LOG and not integrand.has_lost_mass(log_mass):
            targets = np.flatnonzero(indices == row)
            choices = rng.choice(len(pairs), len(targets), p=np.exp(log_masses - log_mass))
            for i, (grid, estimate) in enumerate(pairs):
                coordinates[:, targets[choices == i]] = _sample_grid(
                    grid, estimate, int(np.count_nonzero(choices == i)), rng
                )
    columns = itertools.zip_longest(coordinates.reshape(len(coordinates), *indices.shape), region.discrete)
    variates = tuple(_cast_counts(u) if is_discrete else u for u, is_discrete in columns)
    return region.chart(variates, *map(np.asarray, inputs))[0]


def _stack_entries(entries: Sequence[Array], *shape: int) -> Array:
    """Return arrays with these trailing axes, from their entries row by row."""
    stacked = np.stack(np.broadcast_arrays(*entries), -1)
    return stacked.reshape(stacked.shape[:-1] + shape)
