"""The mass of a density on the line or the integers, and the means and covariances of functions under it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.grids import _CUT_ERROR_FACTOR, _evaluate_on_grid, _trim_grid
from expfam_sym.kernels.integrand import _as_integrand, _make_relative
from expfam_sym.kernels.modes import (
    _MAX_LOG_OFFSET,
    _center_on_modes,
    _find_valid_rows,
    _IntegrandBatch,
    _list_run_lengths,
    _make_integrands,
    _split_chunks,
)
from expfam_sym.kernels.panels import _Panels
from expfam_sym.kernels.precision import Array, _any, _Function, _get_maximum, _get_minimum

_GRID_NODE_COUNTS = (288, 1152)

_GRID_RTOL = 1e-9  # of the rule at twice the step, whose error is about the square root of the rule's own

_ROWS_PER_PANEL_SET = 128  # whose nodes stay in cache


@np.errstate(all="ignore")
def _compute_moments(
    log_density: _Function,
    functions: _Function,
    inputs: Sequence[Any],
    lower_bound: Any,
    upper_bound: Any,
    *,
    discrete: bool = False,
    breaks: Sequence[Any] = (),
    smooth: bool = True,
    ranks: Sequence[int] = (),
    order: int = 2,
) -> tuple[Array, Array, Array]:
    """Return the log mass of exp(`log_density(x, *inputs)`), and the moments of `functions(x, log f, *inputs)`.

    The range is an interval, or the integers between the bounds; the density is smooth there but for its `breaks`.
    A sum that is not `smooth`, as where even and odd terms differ, cannot pass into an integral: it takes every term.
    A mean or variance that diverges as a power of x is ±inf. Whatever else does not converge is nan, and so are the
    moments above `order`.
    """
    batch, shape = _make_integrands(log_density, inputs, lower_bound, upper_bound, breaks, discrete, ranks)
    log_mass, means, covariances = (
        result.reshape(shape + result.shape[1:])[()] for result in _integrate_batch(batch, functions, order, smooth)
    )
    return log_mass, means, covariances


def _integrate_batch(batch: _IntegrandBatch, functions: _Function, order: int, smooth: bool) -> list[Array]:
    """Return the log mass, the means and the covariances, with a row for each density."""
    empty, discrete = np.empty((0, 1)), batch.discrete
    function_count = len(functions(empty, empty, *batch[np.arange(0)].inputs))
    results = [np.full((batch.size, *[function_count] * rank), np.nan) for rank in range(3)]
    functions = functions if order else lambda *_: []

    def store_moments(rows: Array, moments: Sequence[Array]) -> None:
        for result, moment in zip(results[: order + 1], moments, strict=False):
            result[rows] = moment

    # Most densities converge on one grid for the whole batch, on which whatever depends on x alone is computed once.
    pending, has_grid = _find_valid_rows(batch), not (batch.breaks or batch.integrand.log_terms)
    for node_count in _list_run_lengths(batch, smooth) if discrete else _GRID_NODE_COUNTS * has_grid:
        unconverged = [pending[:0]]
        for rows in _split_chunks(pending, 2**15 // node_count or 1):
            chunk = batch[rows]
            if discrete and not smooth and node_count > 48 and batch.integrand.log_ratio:
                chunk = _center_on_modes(chunk)[0]
            converged, moments = _integrate_on_grid(chunk, functions, node_count, order)
            store_moments(rows, moments)
            unconverged.append(rows[~converged])
        pending = np.concatenate(unconverged)
    for rows in _split_chunks(pending, _ROWS_PER_PANEL_SET) if smooth or not discrete else ():
        store_moments(rows, _Panels(batch[rows], functions, order).compute_moments())
    if _any(has_lost_mass := batch.integrand.has_lost_mass(results[0])):
        for result in results:
            result[has_lost_mass] = np.nan
    return results


@np.errstate(all="ignore")
def _subtract_log_mass(
    log_kernel: Array,
    log_mass: Array,
    integrand: _Function,
    x: Any,
    inputs: Sequence[Any],
    ranks: Sequence[int],
    support: dict[str, Any],
) -> Array:
    """Return `log_kernel` − `log_mass` at x. Where those are large and cancel, both are taken relative to the mode."""
    value = log_kernel - log_mass
    # A density may merely pass through 1, but a probability near 1 needs its relative accuracy at any offset.
    max_offset = 0 if support["discrete"] else _MAX_LOG_OFFSET
    if _get_maximum(abs(log_mass)) <= max_offset or not _as_integrand(integrand).log_ratio:
        return value
    if _any(has_cancelled := (abs(value) * _MAX_LOG_OFFSET < abs(log_mass)) & (abs(log_mass) > max_offset)):
        lower, upper, breaks, discrete = (support[key] for key in ("lower_bound", "upper_bound", "breaks", "discrete"))
        batch, shape = _make_integrands(_make_relative(integrand), inputs, lower, upper, breaks, discrete, ranks)
        batch_indices, x, value = np.broadcast_arrays(np.arange(batch.size).reshape(shape), np.float64(x), value)
        value = value.copy()
        for chunk in _split_chunks(np.unique(batch_indices[has_cancelled]), _ROWS_PER_PANEL_SET):
            centered = _center_on_modes(batch[chunk], max_offset)[0]
            log_masses = _integrate_batch(centered, lambda *_: [], 0, support.get("smooth", True))[0]
            is_selected = np.isin(batch_indices, chunk) & has_cancelled
            at = chunk.searchsorted(batch_indices[is_selected])
            value[is_selected] = centered[at](x[is_selected][:, None])[:, 0] - log_masses[at]
    return value[()]


def _integrate_on_grid(
    batch: _IntegrandBatch, functions: _Function, node_count: int, order: int
) -> tuple[Array, list[Array]]:
    """Return the rows for which a fixed rule has converged, and its moments."""
    grid, log, log_masses, maximum, converged = _evaluate_on_grid(batch, node_count)
    kept, boundary_weights = (slice(None), grid.boundary_weights) if batch.discrete else _trim_grid(grid, log_masses)
    x, log, log_masses = grid.x[:, kept], log[:, kept], log_masses[:, kept]
    if batch.integrand.log_ratio and (order or batch.integrand.is_relative):
        converged &= abs(maximum[:, 0]) < _MAX_LOG_OFFSET
    if not converged.any():
        return converged, []
    signs = np.zeros(x.shape[1]) if batch.discrete else (-1.0) ** np.arange(x.shape[1])

    def sum_rows(terms: Array, is_signed: bool = False) -> Array:
        """The rule must agree with itself at twice the step, and be cut where nothing is left."""
        magnitudes = abs(terms) if is_signed else terms
        scale, error = (
            magnitudes.sum(1),
            abs(terms @ signs) + 1e3 * _CUT_ERROR_FACTOR * np.vecdot(magnitudes, boundary_weights),
        )
        converged[~(error <= _GRID_RTOL * scale) | (scale == np.inf)] = False
        return terms.sum(1) if is_signed else scale

    masses = np.exp(log_masses)
    total = sum_rows(masses)
    values = [
        f if -np.inf < _get_minimum(f) <= _get_maximum(f) < np.inf else np.where(masses > 0, f, 0)
        for f in batch.evaluate_functions(functions, x, log)
    ]
    means, covariances = np.empty((batch.size, len(values))), np.empty((batch.size, len(values), len(values)))
    for i, f in enumerate(values):
        means[:, i] = sum_rows(masses * f, is_signed=not _get_minimum(f) >= 0) / total
        if order > 1:
            values[i] = f - means[:, i, None]
            weighted = masses * values[i]
            covariances[:, i, i] = sum_rows(weighted * values[i]) / total
            for j in range(i):
                covariances[:, i, j] = covariances[:, j, i] = np.vecdot(weighted, values[j]) / total
    maximum += 0 if batch.integrand.is_relative else batch.log_offset
    return converged, [maximum[:, 0] + _take_log_of_total(masses, total), means, covariances]


def _take_log_of_total(masses: Array, total: Array) -> Array:
    """Return the logarithm of a sum whose largest term is 1, keeping its digits when that term is nearly all."""
    if not _any(total < 1.01):
        return np.log(total)
    return np.where(total < 1.01, np.log1p(np.where(masses < 1, masses, 0).sum(-1)), np.log(total))
