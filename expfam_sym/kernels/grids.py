"""Fixed grids of nodes on an interval or the integers, and tests of whether one resolves a density."""

import functools
from typing import NamedTuple

import numpy as np

from expfam_sym.kernels.modes import _evaluate_padded, _IntegrandBatch, _make_integer_grid
from expfam_sym.kernels.precision import Array, _all
from expfam_sym.kernels.root import _select_values

_GRID_RADIUS = 4.5  # in the variable t of the double exponential rule, which reaches e⁻⁸⁰ of a bound

_INVERSE_TABLE_SIZE = 2**13

_MIN_NODE_LOG_MASS = -100  # relative to the largest: it leaves room for functions that grow in the tails

_CUT_ERROR_FACTOR = 1e3  # what lies beyond a cut, as a multiple of the last term, even in a slowly falling tail

_MAX_PEAK_CURVATURE = 4  # second difference of the logarithm: a sharper local maximum may hide a peak between nodes


class _Grid(NamedTuple):
    x: Array
    log_widths: Array
    boundary_weights: Array  # how far each term counts as an error: 1 at a cut, and 0 in the interior


def _stretch_tails(t: Array) -> tuple[Array, Array]:
    """Return s and ds/dt: nearly even steps over the ordinary scales, and rapidly growing ones beyond."""
    growth = np.exp(2.5 * t)
    return t + (growth - (decay := 1 / growth)) / 1000, 1 + (growth + decay) / 400


def _map_grid_to_interval(position: Array, lower: Array, upper: Array, node_count: int) -> tuple[Array, Array]:
    """Return x at a `position` between 0 and `node_count`, and the spacing there.

    s is the logit of x between two bounds, ± the logarithm of its distance from one, and otherwise its inverse sinh.
    """
    step = 2 * _GRID_RADIUS / node_count
    s, stretch = _stretch_tails((position - node_count / 2) * step)
    has_lower, has_upper, growth = lower > -np.inf, upper < np.inf, np.exp(s)
    if _all(has_lower & has_upper):
        left, right = (upper - lower) / (1 + 1 / growth), (upper - lower) / (1 + growth)
        x, derivative = _select_values(s < 0, lower + left, upper - right), left / (1 + growth)
    elif _all(has_lower > has_upper):
        x, derivative = lower + growth, growth
    else:
        x = _select_values(has_lower, lower + growth, _select_values(has_upper, upper - 1 / growth, np.sinh(s)))
        derivative = _select_values(
            has_lower, _select_values(has_upper, np.nan, growth), _select_values(has_upper, 1 / growth, np.cosh(s))
        )
    return x, derivative * stretch * step


def _map_interval_to_grid(x: Array, lower: Array, upper: Array, node_count: int) -> Array:
    """Invert `_map_grid_to_interval`."""
    has_lower, has_upper = lower > -np.inf, upper < np.inf
    s = np.log(_select_values(has_lower, x - lower, 1) / _select_values(has_upper, upper - x, 1))
    s = s if _all(has_lower) else _select_values(has_lower | has_upper, s, np.arcsinh(x))
    # Interpolation gives seven digits, and Newton's step the rest.
    position = (s / (abs(s) + _GRID_RADIUS) + 1) * (_INVERSE_TABLE_SIZE / 2)
    (table, slopes), index = _make_inverse_table(), np.intp(_select_values(position == position, position, 0))
    t = table[index] + (position - index) * slopes[index]
    value, derivative = _stretch_tails(t)
    return (t - (value - s) / derivative) * (node_count / (2 * _GRID_RADIUS)) + node_count / 2


@functools.cache
def _make_inverse_table() -> tuple[Array, Array]:
    """Return t and its differences, at even steps of s/(|s| + radius); nan beyond the grid."""
    t = np.linspace(-_GRID_RADIUS, _GRID_RADIUS, 4 * _INVERSE_TABLE_SIZE + 1)
    s, steps = _stretch_tails(t)[0], np.linspace(-1, 1, _INVERSE_TABLE_SIZE + 1)
    table = np.interp(steps, s / (abs(s) + _GRID_RADIUS), t, np.nan, np.nan)
    return table, np.diff(table, append=np.nan)


def _make_real_grid(lower: Array, upper: Array, node_count: int) -> tuple[Array, Array, Array]:
    """Return the fields of a `_Grid` for the double exponential rule."""
    position = np.arange(node_count + 1.0)
    x, widths = _map_grid_to_interval(position, lower, upper, node_count)
    is_rounded = np.minimum(x - lower, upper - x) < 2.0**-46 * abs(x)
    x = np.clip(x, np.nextafter(lower, upper), np.nextafter(upper, lower))
    return np.atleast_2d(x), np.log(widths), np.where(position % node_count == 0, 1, 1e-5 * is_rounded)


def _make_grid(discrete: bool, lower: Array, upper: Array, node_count: int) -> _Grid:
    return _Grid(*(_make_integer_grid if discrete else _make_real_grid)(lower, upper, node_count))


_get_shared_grid = functools.lru_cache(maxsize=32)(_make_grid)


def _covers_integer_modes(batch: _IntegrandBatch, grid: _Grid, log: Array, run_length: int) -> Array:
    """Return the rows whose modes and breaks all lie in the run of consecutive integers."""
    x, is_rising = grid.x, log[:, 1:] > log[:, :-1]
    is_peak = (is_rising[:, :-1] > is_rising[:, 1:]) & (x[:, 1:-1] != x[:, 2:])
    is_covered = ~(is_rising[:, -1] & (x[:, -1] < np.ravel(batch.upper_bound)))
    is_covered &= ~(is_peak & (grid.boundary_weights[1:-1] > 0)).any(1)
    origin = np.where(batch.lower_bound > -np.inf, batch.lower_bound, 0)
    for point in (*batch.breaks, *batch.modes.T[..., None]):
        is_covered &= np.ravel(~(abs(point - origin) >= run_length))
    return is_covered


def _resolves_real_modes(batch: _IntegrandBatch, x: Array, log: Array, log_masses: Array) -> Array:
    """Return the rows whose mass falls towards both cuts, and has no peak that is narrower than the grid."""
    is_resolved = ~(log_masses[:, -1] > log_masses[:, -2]) & ~(log_masses[:, 0] > log_masses[:, 1])
    is_rising = log_masses[:, 1:] > log_masses[:, :-1]
    rows, columns = np.divmod(np.flatnonzero(is_rising[:, :-1] > is_rising[:, 1:]), log.shape[1] - 2)
    curvature = 2 * log_masses[rows, columns + 1] - log_masses[rows, columns] - log_masses[rows, columns + 2]
    is_resolved[rows[curvature > _MAX_PEAK_CURVATURE]] = False
    if batch.modes.size:  # each must be no higher than its neighboring nodes show it to be
        index = np.clip(np.count_nonzero(x[:, None] < batch.modes[..., None], -1), 1, x.shape[1] - 1)
        neighbors = np.maximum(np.take_along_axis(log, index - 1, 1), np.take_along_axis(log, index, 1))
        is_resolved &= ~(_evaluate_padded(batch, batch.modes) > neighbors + 0.1).any(1)
    return is_resolved


def _trim_grid(grid: _Grid, log_masses: Array) -> tuple[slice, Array]:
    """Return the columns of a real grid in which some row has mass, and their boundary weights."""
    columns = np.flatnonzero(np.fmax.reduce(log_masses, 0) > _MIN_NODE_LOG_MASS)
    kept = slice(max(columns[0] - 1, 0), columns[-1] + 2) if len(columns) else slice(0, None)
    boundary_weights = grid.boundary_weights[..., kept].copy()
    boundary_weights[..., [0, -1]] = 1
    return kept, boundary_weights


def _evaluate_on_grid(batch: _IntegrandBatch, node_count: int) -> tuple[_Grid, Array, Array, Array, Array]:
    """Return a grid, log f there, the log masses less their maximum, that maximum, and the rows that it resolves."""
    is_shared = not (batch.lower_bound.ndim or batch.upper_bound.ndim or node_count > 4096)
    make_grid = _get_shared_grid if is_shared else _make_grid
    grid = make_grid(batch.discrete, batch.lower_bound, batch.upper_bound, node_count)
    log = batch(grid.x)
    log_masses = log + grid.log_widths
    maximum = log_masses.max(1, keepdims=True)
    if not batch.discrete and np.isnan(maximum).any():
        # Far out that is an overflow; anywhere else it spoils the comparison of two step sizes.
        log_masses = np.fmax(log_masses, -np.inf)
        maximum = log_masses.max(1, keepdims=True)
    log_masses -= maximum
    if batch.discrete:
        return grid, log, log_masses, maximum, _covers_integer_modes(batch, grid, log, node_count)
    return grid, log, log_masses, maximum, _resolves_real_modes(batch, grid.x, log, log_masses)
