"""Tails and quantiles of ordinary densities, from running sums over one grid that the whole batch shares.

Each function also returns where its result is accurate. The rest, such as far tails, needs the adaptive method.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from expfam_sym.kernels.grids import (
    _CUT_ERROR_FACTOR,
    _evaluate_on_grid,
    _map_grid_to_interval,
    _map_interval_to_grid,
    _trim_grid,
)
from expfam_sym.kernels.modes import _MAX_LOG_OFFSET, _IntegrandBatch
from expfam_sym.kernels.precision import Array, _all
from expfam_sym.kernels.rejection import _count_at_most
from expfam_sym.kernels.root import _select_values
from expfam_sym.kernels.tails import _fill_tail_bounds, _loosen_probability

_GRID_TAIL_RTOL = 2e-10  # a fifth of the accuracy that a numeric result must have

_NORMALIZER_RTOL = 2e-13  # of a closed normalizer, for a tail that is taken as the complement of the other

_UNDERFLOW_ERROR = 1e-300  # relative to the largest mass: what a sum may have lost to underflow

_STENCIL_RADIUS = 8  # nodes on each side of a cell, through which a polynomial interpolates the masses

# The polynomial's error over a cell is at most this multiple of the two last differences of those masses.
_STENCIL_ERROR_FACTOR = 1e-5

_CELL_NEWTON_STEPS = 3  # from an interpolated start, which a slope of 1/2 per cell leaves right to two digits


@functools.cache
def _make_stencil_matrix() -> Array:
    """Return the matrix that maps the masses about a cell to their two last differences and to a polynomial in u.

    That is the integral as far as u cells past the left node, less the trapezoid sum through that node. By the
    Euler-Maclaurin formula, the monomial uⁿ contributes (uⁿ⁺¹ − Bₙ₊₁(1))/(n + 1).
    """
    size = 2 * _STENCIL_RADIUS
    bernoulli = [Fraction(1)]
    for n in range(1, size + 1):
        bernoulli.append(Fraction(1) - sum(math.comb(n, k) * b / (n - k + 1) for k, b in enumerate(bernoulli)))
    nodes, columns = range(1 - _STENCIL_RADIUS, _STENCIL_RADIUS + 1), []
    for i, node in enumerate(nodes):
        lagrange = np.array([Fraction(1)])
        for other in set(nodes) - {node}:
            lagrange = np.convolve(lagrange, [-other, 1]) / (node - other)
        integral = lagrange / np.arange(1, size + 1)
        differences = [(-1) ** i * math.comb(size - 1, i), (-1) ** i * math.comb(size - 2, i)]
        columns.append([*differences, -integral @ bernoulli[1:], *integral])
    return np.array(columns, float).T


class _GridSums:
    """The masses at the nodes, scaled to a largest of 1, and their sums up to each node and beyond it.

    The methods take the `rows` of some elements and their arguments. Each is an array, or a scalar.
    """

    def __init__(self, batch: _IntegrandBatch, masses: Array, error: Array, log_scale: Array, is_valid: Array) -> None:
        self.batch, self.masses, self.below, self.above = batch, masses, masses.cumsum(1), np.zeros(masses.shape)
        np.cumsum(masses[:, :0:-1], 1, out=self.above[:, -2::-1])
        self.total = self.below[:, -1]
        is_valid &= (abs(log_scale) < _MAX_LOG_OFFSET) & ~batch.integrand.has_lost_mass(log_scale + np.log(self.total))
        self.lower_error = self.error = np.where(is_valid, error + _UNDERFLOW_ERROR, np.inf)

    def get_bounds(self, rows: Array) -> tuple[Array, Array]:
        lower, upper = self.batch.lower_bound, self.batch.upper_bound
        return lower[rows, 0] if lower.ndim else lower, upper[rows, 0] if upper.ndim else upper

    def find_index(self, position: Array) -> Array:
        """Return the node at or before each `position`, or else the nearest one; the first for nan."""
        last = self.masses.shape[1] - 1
        if not position.ndim:
            return int(min(last, max(0, position)))
        return np.fmin(np.fmax(position, 0), last).astype(np.intp)

    def convert_sums(self, rows: Array, below: Array, above: Array, upper: bool, log: bool) -> tuple[Array, Array]:
        """Return a tail from the masses on its two sides, and the absolute error in those that it tolerates."""
        own, other = (above, below) if upper else (below, above)
        if log:
            return -np.log1p(other / own), _GRID_TAIL_RTOL * np.minimum(own, other) - self.error[rows]
        total, error = self.total[rows], (self.error if upper else self.lower_error)[rows]
        return _select_values(own < other, own / total, 1 - other / total), _GRID_TAIL_RTOL * own - error

    def compute_inner_tail(self, rows: Array, x: Array, upper: bool, log: bool) -> tuple[Array, Array]:
        raise NotImplementedError

    def compute_tail(self, rows: Array, x: Array, upper: bool, log: bool) -> tuple[Array, Array]:
        """Return the tail at each x under the density of the matching row, and where it is accurate."""
        value, is_accurate = self.compute_inner_tail(rows, x, upper, log)
        if _all(is_accurate):
            return value, is_accurate
        lower_bound, upper_bound = self.get_bounds(rows)
        lower_bound = lower_bound - self.batch.discrete
        is_outside = ((x <= lower_bound) | (x >= upper_bound)) & (self.error[rows] < np.inf)
        limit = _fill_tail_bounds(0.0, x, lower_bound, upper_bound, upper, log)
        return np.where(is_outside, limit, value), is_accurate | is_outside


class _IntegerSums(_GridSums):
    """Sums over the first `node_count` integers of the support."""

    def __init__(self, batch: _IntegrandBatch, node_count: int) -> None:
        grid, _, log_masses, maximum, is_resolved = _evaluate_on_grid(batch, node_count)
        masses = np.exp(log_masses)
        error = _CUT_ERROR_FACTOR * (masses @ grid.boundary_weights)
        super().__init__(batch, masses[:, :node_count], error, maximum[:, 0], is_resolved)
        self.tables: dict[bool, tuple[Array, Array]] = {}
        if batch.integrand.is_normalized:  # a heavy tail is whatever the run leaves of 1
            is_cut = ~(self.error < _NORMALIZER_RTOL * self.total)
            self.total = np.where(is_cut, np.exp(-maximum[:, 0]), self.total)
            self.above += np.maximum(self.total - self.below[:, -1], 0)[:, None]
            self.error = np.where(is_cut, _NORMALIZER_RTOL * self.total, self.error)
            self.lower_error = np.where(is_cut, _UNDERFLOW_ERROR * self.total, self.error)

    def compute_inner_tail(self, rows: Array, x: Array, upper: bool, log: bool) -> tuple[Array, Array]:
        index = self.find_index(position := x - self.get_bounds(rows)[0])
        value, tolerance = self.convert_sums(rows, self.below[rows, index], self.above[rows, index], upper, log)
        return value, (tolerance > 0) & (position >= 0) & (position < self.masses.shape[1])

    def compute_quantile(self, rows: Array, q: Array, upper: bool) -> tuple[Array, Array]:
        """Return the quantile at each q of the density of the matching row, and where it is accurate."""
        if upper not in self.tables:
            all_rows = np.arange(self.batch.size)[:, None]
            table, tolerance = self.convert_sums(all_rows, self.below, self.above, upper, False)
            # With an ulp added, a step is at most a threshold if the tail has not reached that.
            steps = np.nextafter(-table if upper else table, np.inf)
            self.tables[upper] = steps, np.hstack([tolerance > 0, np.zeros(all_rows.shape, bool)])
        steps, is_accurate = self.tables[upper]
        count = _count_at_most(steps, rows, _loosen_probability(q, upper))
        return self.get_bounds(rows)[0] + count, is_accurate[rows, count]


class _RealSums(_GridSums):
    """Trapezoid sums, with a polynomial for the mass within each cell."""

    def __init__(self, batch: _IntegrandBatch, node_count: int) -> None:
        grid, _, log_masses, maximum, is_resolved = _evaluate_on_grid(batch, node_count)
        kept, boundary_weights = _trim_grid(grid, log_masses)
        masses, self.node_count, self.first_column = np.exp(log_masses[:, kept]), node_count, kept.start
        error = _CUT_ERROR_FACTOR * np.vecdot(masses, boundary_weights)
        error += abs(masses[:, ::2].sum(1) - masses[:, 1::2].sum(1))
        super().__init__(batch, masses, error, maximum[:, 0], is_resolved)
        self.cells = self.fit_cells(0, np.arange(masses.shape[1])) if batch.size == 1 else None

    def fit_cells(self, rows: Array, index: Array) -> Array:
        """Return the error, then the coefficients, of the polynomial on the cell to the right of each node `index`."""
        columns = index + np.arange(1 - _STENCIL_RADIUS, _STENCIL_RADIUS + 1)[:, None]
        fit = _make_stencil_matrix() @ self.masses.take(rows * self.masses.shape[1] + columns, mode="clip")
        is_inside = (columns[0] >= 0) & (columns[-1] < self.masses.shape[1])
        fit[1] = np.where(is_inside, _STENCIL_ERROR_FACTOR * (abs(fit[0]) + abs(fit[1])), np.inf)
        return fit[1:]

    def get_cells(self, rows: Array, index: Array) -> tuple[Array, Array]:
        cells = self.fit_cells(rows, index) if self.cells is None else self.cells.take(index, 1)
        return cells[0], cells[1:]

    def compute_inner_tail(self, rows: Array, x: Array, upper: bool, log: bool) -> tuple[Array, Array]:
        position = _map_interval_to_grid(x, *self.get_bounds(rows), self.node_count) - self.first_column
        index = self.find_index(position)
        error, coefficients = self.get_cells(rows, index)
        increment = _evaluate_polynomial(coefficients, position - index)
        below, above = self.below[rows, index] + increment, self.above[rows, index] - increment
        value, tolerance = self.convert_sums(rows, below, above, upper, log)
        return value, error < tolerance

    @functools.cached_property
    def node_integrals(self) -> Array:
        """A sum through a node is about the integral as far as half a cell beyond it."""
        return self.below - self.masses / 2

    def compute_quantile(self, rows: Array, q: Array, upper: bool) -> tuple[Array, Array]:
        """Return the quantile at each q of the density of the matching row, and where it is accurate."""
        total = self.total[rows]
        smaller, is_above = np.minimum(q, 1 - q) * total, (q < 0.5) == upper
        count = _count_at_most(self.node_integrals, rows, _select_values(is_above, total - smaller, smaller))
        error, coefficients = self.get_cells(rows, index := count - (count > 0))
        coefficients[0] += _select_values(
            is_above, smaller - self.above[rows, index], self.below[rows, index] - smaller
        )
        derivative = (coefficients[1:].T * np.arange(1.0, len(coefficients))).T
        u = -coefficients[0] / (coefficients[1] - coefficients[2] * coefficients[0] / coefficients[1])
        for _ in range(_CELL_NEWTON_STEPS):
            slope = _evaluate_polynomial(derivative, u)
            u -= (step := _evaluate_polynomial(coefficients, u) / slope)
        x, width = _map_grid_to_interval(self.first_column + index + u, *self.get_bounds(rows), self.node_count)
        error = width * ((error + self.error[rows]) / slope + step * step)
        # Near x = 0 no relative accuracy is possible: the rounding of q then sets the tolerance.
        tolerance = _GRID_TAIL_RTOL * abs(x) + 2e-15 * smaller * width / slope
        return x, (error < tolerance) & (abs(u - 0.5) < 1) & (slope > 0)


def _evaluate_polynomial(coefficients: Array, u: Array) -> Array:
    """Return each element's polynomial, whose coefficients ascend along the first axis."""
    if not u.ndim:
        return coefficients.dot(u ** np.arange(len(coefficients)))
    if u.size < 200:  # fewer calls than Horner's rule takes
        return np.vecdot(coefficients.T, np.vander(u, len(coefficients), increasing=True))
    value = coefficients[-1].copy()
    for coefficient in coefficients[-2::-1]:
        value *= u
        value += coefficient
    return value
