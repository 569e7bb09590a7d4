"""Tails and quantiles of a density with no closed distribution function, from a table of the masses of its cells.

Both tails are sums of positive masses, held as logarithms, so each keeps its relative accuracy however small it is.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy  # which loads `special` only when that is first used

from expfam_sym.kernels.cells import _NEGLIGIBLE_LOG, _integrate_cells
from expfam_sym.kernels.grid_tails import _GridSums, _IntegerSums, _RealSums
from expfam_sym.kernels.integer_tails import _compute_integer_quantile
from expfam_sym.kernels.integrand import _MAX_ACCURATE_LOG, _as_integrand, _is_ratio_rounded
from expfam_sym.kernels.modes import (
    _RUN_LENGTHS,
    _center_on_modes,
    _evaluate_padded,
    _find_valid_rows,
    _IntegrandBatch,
    _interpolate_floats,
    _is_among,
    _make_integrands,
    _sort_distinct,
    _split_chunks,
)
from expfam_sym.kernels.precision import Array, _all, _any, _Function
from expfam_sym.kernels.rejection import _count_at_most
from expfam_sym.kernels.tails import _complement_log, _convert_log_odds

# A lone density skips the first: its time goes to the number of calls, and not to that of the nodes.
_TAIL_NODE_COUNTS = (288, 576, 2304)

_CACHED_DISTRIBUTION_COUNT = 16  # of one family; each holds up to half a megabyte

# So much at a time stays in cache.
_NODES_PER_CHUNK = 2**15

_ELEMENTS_PER_CHUNK = 2**12

_ROWS_PER_TABLE = 256

_MAX_NEWTON_STEPS = 100  # 64 bisections resolve any bracket

# Relative to a split point: no cell ends closer to it than this, since x would have too few digits for the distance.
_MIN_EDGE_DISTANCE = 2.0**-21


class _MassTable:
    """The ascending cells of a batch of densities, one row each. A discrete cell holds the k with left ≤ k < right.

    Masses are left out if they are negligible beside both `min_log_mass` and `min_log_fraction` of the total.
    """

    def __init__(
        self, integrands: _IntegrandBatch, smooth: bool, atoms: Array, min_log_mass: Array, min_log_fraction: Array
    ) -> None:
        integrands, split_points, probes, _ = _center_on_modes(integrands)
        self.integrands, self.smooth, offset = integrands, smooth, integrands.log_offset
        atoms, min_log_mass = np.stack([atoms[0], atoms[1] - offset]), min_log_mass - offset - 1e-14 * abs(offset)
        is_kept = _is_among(probes, split_points) | integrands.discrete
        is_kept |= ~(abs(probes - split_points.T[..., None]) < _MIN_EDGE_DISTANCE * abs(probes)).any(0)
        last_edge = np.broadcast_to(integrands.upper_bound + integrands.discrete, (integrands.size, 1))
        edges = _sort_distinct(np.hstack([np.where(is_kept, probes, np.nan), last_edge]))
        left, right = edges[:, :-1], edges[:, 1:]
        distances = np.maximum(left - split_points.T[..., None], split_points.T[..., None] - right)
        origin = np.take_along_axis(split_points, np.where(np.isfinite(distances), distances, np.inf).argmin(0), 1)

        # The density is monotone on a cell, so its edges bound the mass. An edge at a split point may be a pole.
        logs, log_width = _evaluate_padded(integrands, edges), np.log(right - left)
        estimate = np.minimum(logs[:, :-1], logs[:, 1:]) + log_width
        estimate = np.max(estimate, 1, where=estimate < np.inf, initial=-np.inf, keepdims=True)
        self.floor = np.fmin(estimate + min_log_fraction, min_log_mass) - _NEGLIGIBLE_LOG
        logs[_is_among(edges, split_points)] = np.inf
        is_needed = (left < right) & ~(smooth & (np.maximum(logs[:, :-1], logs[:, 1:]) + log_width < self.floor))
        rows, masses = np.nonzero(is_needed)[0], np.full(left.shape, -np.inf)
        masses[is_needed] = self.integrate_cells(rows, origin[is_needed], left[is_needed], right[is_needed])

        # A point mass is a cell of no width.
        columns = [np.hstack(pair) for pair in zip((left, right, origin, masses), atoms[[0, 0, 0, 1]], strict=True)]
        order = np.lexsort(columns[1::-1])
        self.left, self.right, self.origin, masses = (np.take_along_axis(column, order, 1) for column in columns)
        self.last_index = np.count_nonzero(self.right == self.right, 1) - 1
        padding = np.full((len(masses), 1), -np.inf)
        self.below = np.logaddexp.accumulate(np.hstack([padding, masses]), 1)
        self.above = np.logaddexp.accumulate(np.hstack([padding, masses[:, ::-1]]), 1)[:, ::-1]
        total = self.above[:, 0]
        is_rounded = _is_ratio_rounded(atoms[1] + offset, total[:, None] + offset).any(1)
        is_accurate = (abs(total) < _MAX_ACCURATE_LOG) & ~is_rounded  # the tails of a larger one are its rounding
        self.total = np.where(is_accurate & ~integrands.integrand.has_lost_mass(total), total, np.nan)

    def integrate_cells(self, rows: Array, origin: Array, left: Array, right: Array) -> Array:
        return _integrate_cells(self.integrands, self.smooth, rows, origin, left, right, self.floor[rows, 0])

    def compute_log_odds(self, rows: Array, x: Array) -> Array:
        """Return log P(X ≤ x) − log P(X > x) under the density of each given row."""
        x = x + self.integrands.discrete
        count = _count_at_most(self.right, rows, x)
        index = np.minimum(count, self.last_index[rows])
        left, right, origin, total = *(a[rows, index] for a in (self.left, self.right, self.origin)), self.total[rows]
        outer, x = np.stack([self.below[rows, index], self.above[rows, index + 1]]), np.clip(x, left, right)

        def compute_log_tail(at: Any, upper: Array) -> Array:
            bounds = np.where(upper, x[at], left[at]), np.where(upper, right[at], x[at])
            outer_mass: Array = np.where(upper, outer[1, at], outer[0, at])
            return np.logaddexp(outer_mass, self.integrate_cells(rows[at], origin[at], *bounds)) - total[at]

        # One tail is integrated, and the other is its complement unless that would cancel.
        is_upper = outer[1] < outer[0]
        first = compute_log_tail(slice(None), is_upper)
        second, cancelled_indices = _complement_log(first), np.flatnonzero(first > -0.1)
        second[cancelled_indices] = compute_log_tail(cancelled_indices, ~is_upper[cancelled_indices])
        return np.where(count > index, np.inf + total, np.where(is_upper, second - first, first - second))

    def find_cells(self, rows: Array, log_odds: Array) -> tuple[Array, Array, Array]:
        """Return the edges of the cell in which each of the `log_odds` is reached, and an interpolated point."""
        table = self.below - self.above
        index = np.clip(_count_at_most(table, rows, np.nextafter(log_odds, -np.inf)) - 1, 0, self.last_index[rows])
        left, right = self.left[rows, index], self.right[rows, index]
        fraction = (log_odds - table[rows, index]) / (table[rows, index + 1] - table[rows, index])
        return left, right, _interpolate_floats(left, right, np.where((fraction > 0) & (fraction <= 1), fraction, 0.5))

    def solve_log_odds(self, rows: Array, target: Array) -> Array:
        """Return where the log-odds of a continuous density reach `target`, by Newton's method within a bracket."""
        left, right, x = self.find_cells(rows, target)
        pending = np.flatnonzero((left < right) & (self.total[rows] == self.total[rows]))
        quantiles = right + 0 * self.total[rows]
        left, right, x, last_residual = left[pending], right[pending], x[pending], np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            if not len(pending):
                return quantiles
            log_odds = self.compute_log_odds(rows[pending], x)
            residual = log_odds - target[pending]
            left, right = np.where(residual < 0, x, left), np.where(residual < 0, right, x)
            log_slope = self.integrands[rows[pending]](x[:, None])[:, 0] - self.total[rows[pending]]
            log_slope -= scipy.special.log_expit(log_odds) + scipy.special.log_expit(-log_odds)
            step = np.sign(residual) * np.exp(np.log(abs(residual)) - log_slope)
            trial, middle = x - step, _interpolate_floats(left, right, 0.5)
            # The step that is taken from so small a residual leaves about its square.
            converged = (abs(residual) < 1e-8) & (left <= trial) & (trial <= right)
            is_resolved = (middle <= left) | (middle >= right) | (residual != residual)
            quantiles[pending] = np.where(converged, trial, np.where(residual == residual, right, np.nan))
            x = np.where((left < trial) & (trial < right) & (abs(residual) < last_residual / 2), trial, middle)
            is_pending = ~(converged | is_resolved)
            pending, left, right, x, last_residual = (a[is_pending] for a in (pending, left, right, x, abs(residual)))
        quantiles[pending] = np.nan
        return quantiles


class _NumericDistribution:
    """A batch of densities ∝ exp(`log_integrand(x, *inputs)`) between two bounds, as `_compute_moments` takes them.

    `atoms` pairs each point that has a mass of its own with the logarithm of that mass.
    """

    def __init__(
        self,
        log_integrand: _Function,
        inputs: Sequence[Any],
        lower_bound: Any,
        upper_bound: Any,
        *,
        discrete: bool = False,
        breaks: Sequence[Any] = (),
        smooth: bool = True,
        ranks: Sequence[int] = (),
        atoms: Sequence[tuple[Any, Any]] = (),
    ) -> None:
        breaks = (*breaks, *(point for point, _ in atoms))
        self.integrands, self.shape = _make_integrands(
            log_integrand, inputs, lower_bound, upper_bound, breaks, discrete, ranks
        )
        self.smooth, self.atoms = smooth, np.empty((2, self.integrands.size, len(atoms)))
        for i, atom in enumerate(atoms):
            self.atoms[..., i] = [np.broadcast_to(component, self.shape).ravel() for component in atom]
        batch, self.shared_sums = self.integrands, dict[int, _GridSums]()
        self.valid_rows = _find_valid_rows(batch)
        has_grid = _all(batch.lower_bound > -np.inf) if discrete else not (batch.breaks or batch.integrand.log_terms)
        node_counts = _RUN_LENGTHS if discrete else _TAIL_NODE_COUNTS[batch.size == 1 :]
        self.node_counts = node_counts if has_grid and len(self.valid_rows) else ()

    def get_sums(self, rows: Array, node_count: int) -> _GridSums:
        """Return the sums of some rows. Those of a lone density are kept."""
        batch, make_sums = self.integrands, _IntegerSums if self.integrands.discrete else _RealSums
        if batch.size > 1:
            return make_sums(batch if len(rows) == batch.size else batch[rows], node_count)
        if node_count not in self.shared_sums:
            self.shared_sums[node_count] = make_sums(batch, node_count)
        return self.shared_sums[node_count]

    def evaluate_elements(self, values: Array, on_grid: _Function, adaptively: _Function) -> Array:
        """Return `on_grid(sums, rows, values)` where that is accurate, and elsewhere `adaptively(rows, values)`."""
        batch, valid_rows = self.integrands, self.valid_rows
        _as_integrand(batch.integrand)  # repeats the warning, if any, for a distribution from the cache
        # Mostly one grid serves every element of a short call, which then needs no bookkeeping.
        is_short = not self.shape and 0 < values.size <= _ELEMENTS_PER_CHUNK
        for node_count in self.node_counts * is_short:
            sums = self.get_sums(valid_rows, node_count)
            results, is_accurate = on_grid(sums, 0, values.flat[0] if values.size == 1 else values.ravel())
            if _all(is_accurate):
                return results.reshape(values.shape)
            if _any(is_accurate):
                break
        batch_indices, values = np.broadcast_arrays(np.arange(batch.size).reshape(self.shape), values)
        results, batch_indices, flat_values = np.full(values.size, np.nan), batch_indices.ravel(), values.ravel()
        pending = np.arange(values.size) if batch.size == 1 else batch_indices.argsort(kind="stable")
        if len(valid_rows) < batch.size:
            pending = pending[np.isin(batch_indices[pending], valid_rows)]
        pending = pending[flat_values[pending] == flat_values[pending]]

        def group_by_row(row_count: int) -> Iterator[tuple[Array, Array, Array]]:
            """Yield some distinct rows, the indices of their pending elements, and the row of each among those."""
            element_rows = batch_indices[pending]
            is_first = np.append(True, element_rows[1:] != element_rows[:-1])
            starts, local_rows = np.flatnonzero(is_first[: len(element_rows)]), is_first.cumsum() - 1
            for start, stop in itertools.pairwise([*starts[::row_count], len(element_rows)]):
                yield (
                    element_rows[start:stop][is_first[start:stop]],
                    pending[start:stop],
                    local_rows[start:stop] % row_count,
                )

        for node_count in self.node_counts:
            rejected = [pending[:0]]
            for rows, indices, local_rows in group_by_row(_NODES_PER_CHUNK // node_count):
                sums = self.get_sums(rows, node_count)
                for at in _split_chunks(np.arange(len(indices)), _ELEMENTS_PER_CHUNK):
                    element_rows = local_rows[at] if len(rows) > 1 else 0
                    results[indices[at]], is_accurate = on_grid(sums, element_rows, flat_values[indices[at]])
                    rejected.append(indices[at][~is_accurate])
            if not len(pending := np.concatenate(rejected)):
                return results.reshape(values.shape)
        for rows, indices, local_rows in group_by_row(_ROWS_PER_TABLE):
            # A row with fewer elements than another repeats its first.
            starts = np.searchsorted(local_rows, np.arange(len(rows) + 1))
            columns = np.arange(np.diff(starts).max())
            indices = indices[starts[:-1, None] + columns * (columns < np.diff(starts)[:, None])]
            results.put(indices, adaptively(rows, flat_values[indices]))
        return results.reshape(values.shape)

    def compute_tail(self, x: Array, upper: bool, log: bool) -> Array:
        def compute_adaptively(rows: Array, points: Array) -> Array:
            integrands = self.integrands[rows]
            # A tail holds at least the mass within an ulp of x, or that of the next integer.
            inner = np.clip(
                points, np.nextafter(integrands.lower_bound, np.inf), np.nextafter(integrands.upper_bound, -np.inf)
            )
            inner = np.hstack([points, points + 1]) if integrands.discrete else inner
            logs = _evaluate_padded(integrands, inner) + np.log(np.maximum(np.spacing(abs(inner)), integrands.discrete))
            min_log_mass = np.min(logs, 1, where=logs > -np.inf, initial=np.inf, keepdims=True)
            table = _MassTable(integrands, self.smooth, self.atoms[:, rows], min_log_mass, 0.0)
            log_odds = table.compute_log_odds(np.arange(len(rows)).repeat(points.shape[1]), points.ravel())
            return _convert_log_odds(log_odds, upper, log)

        return self.evaluate_elements(x, lambda sums, *at: sums.compute_tail(*at, upper, log), compute_adaptively)

    def compute_quantile(self, q: Array, upper: bool) -> Array:
        def compute_adaptively(rows: Array, probabilities: Array) -> Array:
            min_log_fraction = np.log(np.minimum(probabilities, 1 - probabilities).min(1, keepdims=True))
            table = _MassTable(self.integrands[rows], self.smooth, self.atoms[:, rows], np.inf, min_log_fraction)
            return _invert_table(table, probabilities, upper)

        return self.evaluate_elements(q, lambda sums, *at: sums.compute_quantile(*at, upper), compute_adaptively)


def _cache_distributions(make_distribution: _Function) -> _Function:
    """Keep the last distributions whose inputs are plain numbers, so that further calls reuse their tables."""
    get_cached = functools.lru_cache(_CACHED_DISTRIBUTION_COUNT)(make_distribution)

    def get_distribution(*inputs: Any) -> Any:
        return (get_cached if {float, int, np.float64}.issuperset(map(type, inputs)) else make_distribution)(*inputs)

    return get_distribution


def _invert_table(table: _MassTable, q: Array, upper: bool) -> Array:
    """Return the quantiles of each row of `table` at the matching row of `q`."""
    integrands, sign = table.integrands, -1 if upper else 1

    def flatten_rows(values: Array) -> tuple[Array, Array]:
        return np.broadcast_to(np.arange(len(q))[:, None] if len(q) > 1 else 0, values.shape).ravel(), values.ravel()

    def compute_tail(k: Array) -> Array:
        log_odds = table.compute_log_odds(*flatten_rows(k)).reshape(k.shape)
        return _convert_log_odds(np.where(k == k, log_odds, np.nan), upper, False)

    def estimate_quantile(q: Array) -> Array:
        return table.find_cells(*flatten_rows(sign * scipy.special.logit(q)))[2].reshape(q.shape) - 0.5

    if not integrands.discrete:
        return table.solve_log_odds(*flatten_rows(sign * scipy.special.logit(q)))
    return _compute_integer_quantile(
        compute_tail, estimate_quantile, q, upper, (integrands.lower_bound, integrands.upper_bound), len(q) == 1
    )
