"""Exact samples of any density on the line or the integers, by rejection under a step function."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.kernels.generators import _cast_counts
from expfam_sym.kernels.modes import (
    _center_on_modes,
    _evaluate_padded,
    _find_valid_rows,
    _IntegrandBatch,
    _interpolate_floats,
    _is_among,
    _list_run_lengths,
    _make_integer_grid,
    _make_integrands,
    _split_chunks,
)
from expfam_sym.kernels.node_evaluation import _evaluate_nodes
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function

_ENVELOPE_LOG_MARGIN = 1e-3  # covers a peak too slight to be taken for a mode

_MAX_CELL_COUNT = 8000

_MIN_POWER = 1e-12  # within a few ulps of a bound, a smaller exponent of the distance may be mere rounding


class _Envelope(NamedTuple):
    """A step function above each density. A cell of no width is a point that stands for the mass next to a bound."""

    left: Array
    width: Array
    log_height: Array
    log_mass: Array


def _get_batch_indices(shape: tuple[int, ...], size: Any) -> Array:
    """Return for each variate the flat index of its parameters."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), shape if size is None else size)


def _accumulate_probabilities(log_masses: Array) -> Array:
    sums = np.exp(log_masses - log_masses.max(-1, keepdims=True)).cumsum(-1)
    return sums / sums[..., -1:]


def _count_at_most(table: Array, rows: Array, values: Array) -> Array:
    """Count the entries of each given row of an ascending `table` that are at most the matching value."""
    if len(table) == 1:
        return table[0].searchsorted(values, "right")
    count, width = np.zeros(rows.shape, np.intp), table.shape[1]
    for bit in reversed(range(width.bit_length())):
        count += (table[rows, np.minimum(count + 2**bit, width) - 1] <= values) << bit
    return np.minimum(count, width)


def _sample_columns(cumulative: Array, rows: Array, rng: np.random.Generator) -> Array:
    return np.minimum(_count_at_most(cumulative, rows, rng.random(rows.shape)), cumulative.shape[1] - 1)


@np.errstate(all="ignore")
def _sample_indices(log_masses: Array, size: Any, rng: np.random.Generator) -> Array:
    """Sample indices into the last axis, in proportion to the masses. A row with no finite mass gives index 0."""
    log_masses = np.asarray(log_masses, float)
    cumulative = np.fmin(_accumulate_probabilities(log_masses.reshape(-1, log_masses.shape[-1])), 1)
    return np.asarray(_sample_columns(cumulative, _get_batch_indices(log_masses.shape[:-1], size), rng))[()]


@np.errstate(all="ignore")
def _sample_by_rejection(
    log_density: _Function,
    inputs: Sequence[Any],
    lower_bound: Any,
    upper_bound: Any,
    *,
    discrete: bool = False,
    breaks: Sequence[Any] = (),
    smooth: bool = True,
    ranks: Sequence[int] = (),
    size: Any = None,
    rng: np.random.Generator,
) -> Array:
    """Sample the density proportional to exp(`log_density(x, *inputs)`) between the bounds; nan for a bad input.

    A density that is not `smooth` has more peaks than are located. Over the integers, each is then a step of its own.
    """
    batch, shape = _make_integrands(log_density, inputs, lower_bound, upper_bound, breaks, discrete, ranks)
    batch_indices = _get_batch_indices(shape, size)
    variates, count = np.full(batch_indices.size, np.nan), batch_indices.size // max(batch.size, 1)
    indices = np.argsort(batch_indices, None, kind="stable").reshape(batch.size, count)
    for rows in _split_chunks(_find_valid_rows(batch), 256 if smooth else 4 if discrete else 32):
        if discrete and not smooth:
            variates[indices[rows]] = _sample_run(batch[rows], count, rng)
        else:
            variates[indices[rows]] = _sample_under_envelope(batch[rows], count, rng, smooth)
    return (_cast_counts(variates) if discrete else variates).reshape(batch_indices.shape)[()]


def _make_rejection_generator(
    rng: np.random.Generator, variants: Sequence[_Function], get_bounds: _Function, **options: Any
) -> _Function:
    """Return a generator, of inputs and then a shape, for the log-density that the equal `variants` compute."""

    def draw_variates(*arguments: Array) -> Array:
        *inputs, shape = arguments
        bounds = get_bounds(_DOUBLE, *inputs)[0]
        return _sample_by_rejection(
            lambda *at: _evaluate_nodes(variants, *at), inputs, *bounds, size=shape, rng=rng, **options
        )

    return draw_variates


def _sample_run(batch: _IntegrandBatch, count: int, rng: np.random.Generator) -> Array:
    """Sample each row from a run of integers beyond which no mass is left; nan if no run is long enough."""
    for run_length in _list_run_lengths(batch, smooth=False):
        x, log_width, is_probe = _make_integer_grid(batch.lower_bound, batch.upper_bound, run_length)
        log_masses = np.fmax(batch(x) + log_width, -np.inf)
        is_outer = np.convolve(is_probe, np.ones(17), "same") > 0
        if (is_complete := log_masses[:, is_outer].max(1) < log_masses.max(1) - 30).all():
            break
    columns = _sample_indices(log_masses, (count, batch.size), rng).T
    return np.where(is_complete[:, None], np.take_along_axis(np.broadcast_to(x, log_masses.shape), columns, 1), np.nan)


def _estimate_endpoint_masses(x: Array, log: Array, is_endpoint: Array) -> tuple[Array, Array]:
    """Return the power-law mass between each endpoint and its nearest probe: where to put it, and its logarithm."""
    points, log_masses = [], []
    for side in (1, -1):
        x1, x2, log1, log2 = (np.roll(array, -side * k, 1) for array in (x, log) for k in (1, 2))
        origin = np.where(np.isinf(x), 0, x)
        t1, t2 = np.log(abs(x1 - origin)), np.log(abs(x2 - origin))
        power = np.maximum(log2 + t2 - log1 - t1, 0) / abs(t2 - t1)
        has_mass = is_endpoint & (side * (x1 - x) > 0) & (side * (x2 - x1) > 0) & (log1 > -np.inf) & (log2 > -np.inf)
        # A true divergence then holds most of the mass, at a point that is nan.
        log_mass = np.where(has_mass, log1 + t1 - np.log(np.maximum(power, _MIN_POWER)), -np.inf)
        point = np.where(np.isfinite(log), x, np.where(power < _MIN_POWER, np.nan, np.where(np.isinf(x), x, x1)))
        columns = np.argsort(~has_mass, 1, kind="stable")[:, : has_mass.sum(1).max()]
        points.append(np.take_along_axis(point, columns, 1))
        log_masses.append(np.take_along_axis(log_mass, columns, 1))
    return np.hstack(points), np.hstack(log_masses)


def _build_envelope(
    batch: _IntegrandBatch, split_points: Array, x: Array, log: Array, max_rejection_rate: float
) -> _Envelope:
    """Subdivide the cells between the probes, in none of which the density has a mode."""
    is_endpoint = np.isinf(x) if batch.discrete else _is_among(x, split_points)
    points, point_masses = _estimate_endpoint_masses(x, log, is_endpoint)
    if batch.discrete:  # the cell of an integer lies to its right, and the last one needs an edge
        x = np.hstack([x, np.broadcast_to(batch.upper_bound + 1, (len(x), 1))])
        log = np.hstack([log, np.full((len(x), 1), -np.inf)])
    else:
        log = np.where(is_endpoint, np.nan, log)
    for _ in range(80):
        order = np.argsort(x, 1, kind="stable")
        x, log = np.take_along_axis(x, order, 1), np.take_along_axis(log, order, 1)
        width = np.diff(x)
        is_single = batch.discrete & (width == 1)
        log_height = np.where(is_single, log[:, :-1], np.maximum(log[:, :-1], log[:, 1:]))
        log_mass = np.where(width < np.inf, np.fmax(log_height + np.log(width), -np.inf), -np.inf)
        mass = np.exp(log_mass - log_mass.max(1, keepdims=True))
        is_divisible = (mass > 0) & ~is_single & (width > 2 * np.spacing(abs(x[:, 1:])))
        excess = np.where(is_divisible, mass * -np.expm1(-abs(np.diff(log))), 0)
        if not (excess.sum(1) > max_rejection_rate * mass.sum(1)).any() or x.shape[1] > _MAX_CELL_COUNT:
            break
        worst = np.argsort(-excess, 1)[:, : max(4, x.shape[1] // 8)]
        a, b = np.take_along_axis(x, worst, 1), np.take_along_axis(x, worst + 1, 1)
        middle = _interpolate_floats(a, b, 0.5)
        middle = np.clip(np.floor(middle), a + 1, b - 1) if batch.discrete else middle
        middle = np.where(np.take_along_axis(excess, worst, 1) > 0, middle, np.nan)
        x, log = np.hstack([x, middle]), np.hstack([log, _evaluate_padded(batch, middle)])
    return _Envelope(
        np.hstack([x[:, : width.shape[1]], points]),
        np.hstack([width, np.zeros(points.shape)]),
        np.hstack([log_height + _ENVELOPE_LOG_MARGIN, point_masses]),
        np.hstack([log_mass + _ENVELOPE_LOG_MARGIN, point_masses]),
    )


def _sample_under_envelope(batch: _IntegrandBatch, count: int, rng: np.random.Generator, smooth: bool) -> Array:
    """Return `count` variates of each row. A finer envelope repays its cost only over many."""
    batch, split_points, x, log = _center_on_modes(batch)
    left, width, log_height, log_mass = _build_envelope(batch, split_points, x, log, 0.1 if count > 1000 else 0.6)
    if not smooth:  # raise each cell to the highest of some points in it
        x = left[..., None] + width[..., None] * (np.arange(1, 65) * (math.sqrt(5) - 1) / 2 % 1)
        maximum = _evaluate_padded(batch, x.reshape(len(x), -1)).reshape(x.shape).max(-1)
        is_higher = (width > 0) & (maximum > log_height) & (maximum < np.inf) & (log_height > -np.inf)
        increase = np.where(is_higher, maximum - log_height, 0)
        log_height, log_mass = log_height + increase, log_mass + increase
    cumulative = _accumulate_probabilities(log_mass)
    variates = np.full(batch.size * count, np.nan)
    diverges = (np.isnan(left) & (np.diff(cumulative, prepend=0) > 1e-3)).any(1)
    for pending in _split_chunks(np.flatnonzero(np.repeat(np.isfinite(cumulative[:, -1]) & ~diverges, count)), 2**15):
        for _ in range(1000):
            rows = pending // count
            cells = rows * left.shape[1] + _sample_columns(cumulative, rows, rng)
            cell_width = width.take(cells)
            offset = cell_width * rng.random(len(pending))
            x = left.take(cells) + (np.floor(offset) if batch.discrete else offset)
            deficit = log_height.take(cells) - batch[rows](x[:, None])[:, 0]
            is_accepted = (cell_width == 0) & (x == x) | (deficit < rng.standard_exponential(len(pending)))
            variates[pending[is_accepted]] = x[is_accepted]
            if not len(pending := pending[~is_accepted]):
                break
    return variates.reshape(batch.size, count)
