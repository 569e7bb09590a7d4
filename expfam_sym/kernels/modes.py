"""Locate the modes of a batch of densities on the line, at any position and on any scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expfam_sym.kernels.integrand import _as_integrand, _Integrand
from expfam_sym.kernels.intervals import _Boxes, _find_stationary_boxes
from expfam_sym.kernels.precision import Array, _any, _Function

_MAX_DISTANCE = 2.0**1012

_MAX_MODE_COUNT = 64  # of one density; with more, its mass is nan

_MODE_ATOL = 1e-6  # of the log-density: the search for a mode stops when its neighbors are this close to it

_PLATEAU_RTOL = 1e-14  # log-densities this close may differ by rounding alone

_MAX_RELATIVE_GAP = 32  # between neighboring boxes, in widths of the narrower: quadrature nodes lie closer than that

_MIN_RUN_COUNT = 16  # into which a long series of neighboring boxes is cut

_MINOR_LOG_FRACTION = -25  # of the mass: where there are too many modes, those below this get no split point

_MAX_LOG_OFFSET = 2.0**15  # a log-density of larger magnitude is rounded by more than 1e-11

_RATIO_RTOL = 2e-15  # a few ulps of each term

_MAX_CENTERING_STEPS = 30  # each gains some twelve of the 308 digits of a log-density

_RUN_LENGTHS = (48, 256, 2048)  # of consecutive integers, to sum in turn

# Probes lie at 2 to these powers, and to their negatives, from each split point.
_PROBE_POWERS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 40, 50, 64, 128, 256, 512, 1000, 1012.0])

_MIN_PROMINENCE = 1e-4  # in the logarithm: a lower local maximum is not taken for a mode


@dataclass(frozen=True)
class _IntegrandBatch:
    """Densities, one to a row. Each input, bound and break is a column, or else one value that all rows share."""

    integrand: _Integrand
    inputs: Sequence[Array]
    ranks: Sequence[int]  # the core axes of each input, which follow those of the column
    lower_bound: Array
    upper_bound: Array
    breaks: Sequence[Array]
    modes: Array  # those that the formula shows, as rows that are padded with nan
    size: int
    discrete: bool
    origin: Array = None  # a column of points, or of nan, relative to which the log-density is taken
    log_offset: Array = 0.0  # the log-density there

    def __call__(self, x: Array) -> Array:
        """Return the log-densities at a row of points each, less `log_offset`."""
        if self.origin is None or not self.integrand.log_ratio:
            values = np.asarray(self.integrand(x, *self.inputs), float)
        else:
            values = self.integrand.log_ratio(x, self.origin, *self.inputs)
            if not (is_near := abs(values) * _MAX_LOG_OFFSET < abs(self.log_offset)).all():
                values = np.where(is_near, values, self.integrand(x, *self.inputs) - self.log_offset)
        if not values.max(initial=0) < np.inf:
            # Far out, a term such as log(1 + x²) overflows long after the density has vanished.
            is_moderate = np.atleast_1d(np.where(values < np.inf, values, 0)).max(-1, keepdims=True) < 1e30
            values = np.where((values == np.inf) & (abs(x) > 1e30) & is_moderate, -np.inf, values)
        shape = (self.size, x.shape[-1])
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def __getitem__(self, rows: Array) -> _IntegrandBatch:
        inputs = [x[rows] if x.ndim > rank else x for x, rank in zip(self.inputs, self.ranks, strict=True)]
        lower, upper, *breaks = (x[rows] if x.ndim else x for x in (self.lower_bound, self.upper_bound, *self.breaks))
        centering = () if self.origin is None else (self.origin[rows], self.log_offset[rows])
        modes = self.modes[rows]
        return _IntegrandBatch(
            self.integrand, inputs, self.ranks, lower, upper, breaks, modes, len(rows), self.discrete, *centering
        )

    def estimate_ratio_error(self, x: Array, log: Array) -> Array:
        """Return the rounding error in the values `log` at x, where they are relative to an origin, and otherwise 0."""
        if self.origin is None:
            return 0.0
        error = _RATIO_RTOL * abs(x * log / (x - self.origin))  # the terms of the slope cancel at the origin
        return np.where(error < np.inf, error, 0)

    def evaluate_functions(self, functions: _Function, x: Array, log: Array) -> Any:
        """Return `functions(x, log f, *inputs)`, given the values `log` of this batch at x."""
        is_absolute = self.origin is None or self.integrand.is_relative
        return functions(x, log if is_absolute else log + self.log_offset, *self.inputs)

    def list_split_points(self) -> Array:
        """Return the bounds, the breaks, the known modes and 0, in order."""
        bounds = self.lower_bound, self.upper_bound
        columns = [np.broadcast_to(np.clip(x, *bounds), (self.size, 1)) for x in (*bounds, 0.0, *self.breaks)]
        points = np.hstack([*columns, self.modes])
        return _sort_distinct(np.floor(points) if self.discrete else points)


def _make_integrands(
    log_density: _Function,
    inputs: Sequence[Any],
    lower_bound: Any,
    upper_bound: Any,
    breaks: Sequence[Any],
    discrete: bool,
    ranks: Sequence[int] = (),
) -> tuple[_IntegrandBatch, tuple[int, ...]]:
    """Return the batch as rows, and its shape. A row whose modes cannot be accounted for has a nan bound."""
    arrays = [np.asarray(x, float) for x in (*inputs, lower_bound, upper_bound, *breaks)]
    ranks = ranks or [0] * len(inputs)
    cores = [x.shape[x.ndim - rank :] for x, rank in zip(arrays, ranks, strict=False)] + [()] * (2 + len(breaks))
    shape = np.broadcast_shapes(*(x.shape[: x.ndim - len(core)] for x, core in zip(arrays, cores, strict=True)))
    columns = [
        x.reshape(core)[()] if x.size == math.prod(core) else np.broadcast_to(x, shape + core).reshape(-1, 1, *core)
        for x, core in zip(arrays, cores, strict=True)
    ]
    integrand, size, (lower, upper, *breaks) = _as_integrand(log_density), math.prod(shape), columns[len(inputs) :]
    batch = _IntegrandBatch(
        integrand, columns[: len(inputs)], ranks, lower, upper, breaks, np.empty((size, 0)), size, discrete
    )
    if integrand.log_terms is None and integrand.enclosures[0] is None:
        return batch, shape
    modes, has_failed = np.full((size, _MAX_MODE_COUNT), np.nan), np.zeros((size, 1), bool)
    for rows in _split_chunks(_find_valid_rows(batch), 256):
        points, has_failed[rows, 0] = _isolate_modes(batch[rows])
        modes[rows, : points.shape[1]] = points
    lower = np.where(has_failed, np.nan, lower) if has_failed.any() else lower
    return replace(batch, lower_bound=lower, modes=modes[:, (modes == modes).any(0)]), shape


def _isolate_modes(batch: _IntegrandBatch) -> tuple[Array, Array]:
    """Return points at the modes of each row, from its components and enclosures, and which rows failed."""
    has_failed, points = np.zeros(batch.size, bool), [np.empty((batch.size, 0))]

    def get_inputs(rows: Array) -> list[Array]:
        return [x[rows, 0] if x.ndim > rank else x for x, rank in zip(batch.inputs, batch.ranks, strict=True)]

    for component in batch.integrand.split_components():
        if enclose := component.enclosures[0]:
            lower, upper = (np.broadcast_to(x, (batch.size, 1)) for x in (batch.lower_bound, batch.upper_bound))
            boxes, is_unresolved = _find_stationary_boxes(enclose, get_inputs, lower, upper, [batch.discrete])
            points.append(_pad_rows(*_select_representatives(boxes), batch.size))
            has_failed |= is_unresolved
        elif batch.integrand.log_terms:
            points.append(_locate_modes(replace(batch, integrand=component))[0])
    modes = _sort_distinct(np.hstack(points))
    has_failed |= np.count_nonzero(modes == modes, 1) > _MAX_MODE_COUNT
    return modes[:, :_MAX_MODE_COUNT], has_failed


def _select_representatives(boxes: _Boxes) -> tuple[Array, Array]:
    """Return the row and the center of the highest box in each run of neighboring ones.

    A quadrature that has found one crest of a wave resolves the next, so a wave needs few split points.
    """
    order = np.lexsort((boxes.left[:, 0], boxes.rows))
    rows, left, right = boxes.rows[order], boxes.left[order, 0], boxes.right[order, 0]
    gap, width = left - np.roll(right, 1), right - left
    is_first = gap > _MAX_RELATIVE_GAP * np.minimum(width, np.roll(width, 1))
    run_length = np.maximum(np.bincount(rows)[rows] // _MIN_RUN_COUNT, _MIN_RUN_COUNT)
    is_first |= (np.arange(len(rows)) - np.searchsorted(rows, rows)) % run_length == 0
    starts = np.flatnonzero(is_first)
    highest = np.minimum.reduceat(order, starts)
    is_kept = np.bincount(rows[starts])[rows[starts]] <= _MAX_MODE_COUNT
    is_kept |= np.logaddexp.reduceat(boxes.log_fraction[order], starts) > _MINOR_LOG_FRACTION
    return rows[starts][is_kept], (boxes.left / 2 + boxes.right / 2)[highest[is_kept], 0]


def _pad_rows(rows: Array, values: Array, row_count: int) -> Array:
    """Arrange `values` by their ascending `rows`, padded with nan."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = np.full((row_count, columns.max(initial=-1) + 1), np.nan)
    table[rows, columns] = values
    return table


def _find_valid_rows(batch: _IntegrandBatch) -> Array:
    """Return the rows that have a range and no nan."""
    mask = batch.lower_bound <= batch.upper_bound
    for column, rank in zip(batch.inputs, batch.ranks, strict=True):
        mask = mask & ((column == column).all(tuple(range(-rank, 0))) if rank else column == column)
    return np.flatnonzero(np.broadcast_to(mask, (batch.size, 1)))


def _split_chunks(rows: Array, size: int) -> Iterator[Array]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _make_integer_grid(lower_bound: Array, upper_bound: Array, run_length: int) -> tuple[Array, Array, Array]:
    """Return a run of integers with sparse probes beyond it, the log of each one's width, and which are probes."""
    run, probes = np.arange(float(run_length)), np.floor(run_length * 2 ** (np.arange(14) ** 2 / 2))
    offsets = np.concatenate([run, probes])
    if _any(lower_bound == -np.inf):
        offsets = np.concatenate([-probes[::-1], -run[:0:-1], offsets])
    origin = np.where(lower_bound > -np.inf, lower_bound, np.minimum(upper_bound, 0))
    is_probe = abs(offsets) >= run_length
    # A probe beyond a bound is moved onto it, and counts unless the run has reached that bound.
    nearest = origin + np.clip(offsets, -run_length, run_length)
    counts = (lower_bound <= nearest) & (nearest <= upper_bound)
    log_width = np.where(counts, np.log(np.where(is_probe, abs(offsets), 1)), -np.inf)
    return np.atleast_2d(np.clip(origin + offsets, lower_bound, upper_bound)), log_width, 1.0 * is_probe


def _list_run_lengths(batch: _IntegrandBatch, smooth: bool) -> tuple[int, ...]:
    """Return the lengths of the runs to try in turn. Long ones are for a sum that cannot pass into an integral."""
    if not smooth and batch.size:
        x = _make_integer_grid(batch.lower_bound, batch.upper_bound, 48)[0]
        is_reachable = (abs(x - np.clip(0, batch.lower_bound, batch.upper_bound)) < 2**20).any(0)
        if is_reachable[np.fmax(batch(x), -np.inf).argmax(1)].any():
            return *_RUN_LENGTHS, 2**14, 2**17, 2**20
    return _RUN_LENGTHS


def _sort_distinct(points: Array) -> Array:
    """Return the distinct points of each row in order, padded with nan."""
    points = np.sort(points)
    points[:, 1:][points[:, 1:] == points[:, :-1]] = np.nan
    points.sort()
    return points[:, : np.count_nonzero((points == points).any(0))]


def _is_among(x: Array, split_points: Array) -> Array:
    return (x == split_points.T[..., None]).any(0)


def _evaluate_padded(batch: _IntegrandBatch, x: Array) -> Array:
    """Return the log-densities at padded rows of points, with −inf for the padding and for what overflowed."""
    is_finite = np.isfinite(x)
    ordinary = np.take_along_axis(x, np.where(is_finite, abs(abs(x) - 1.3), np.inf).argmin(1)[:, None], 1)
    return np.where(is_finite, np.fmax(batch(np.where(is_finite, x, ordinary)), -np.inf), -np.inf)


def _make_probes(split_points: Array, discrete: bool) -> Array:
    """Return the split points, and points at all distances from each, as far as halfway to the next."""
    distances = 2.0 ** np.concatenate([[] if discrete else -_PROBE_POWERS, [0], _PROBE_POWERS])
    left, right = split_points[:, :-1, None], split_points[:, 1:, None]
    half = right / 2 - left / 2
    middle = np.floor(left + half) if discrete else left + half
    groups = [split_points, np.where(np.isfinite(half), middle, np.nan)]
    for origin, sign in ((left, 1), (right, -1)):
        distance = np.maximum(distances, np.spacing(abs(origin)))
        groups.append(np.where(distance < half, origin + sign * distance, np.nan))
    return _sort_distinct(np.hstack([group.reshape(len(split_points), -1) for group in groups]))


def _interpolate_floats(a: Array, b: Array, fractions: Array) -> Array:
    """Return points between two of one sign, evenly spaced in their order as floats: by ratio if they are far apart."""
    i, j = abs(a).view(np.int64), abs(b).view(np.int64)
    return np.copysign((i + ((j - i) * fractions).astype(np.int64)).view(float), a + b)


def _refine_modes(batch: _IntegrandBatch, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the highest point between a and b in each row, and its log-density."""
    modes, heights = np.empty(batch.size), np.empty(batch.size)
    pending = np.arange(batch.size)
    count = 8 if batch.size > 16 else 32  # for few rows, the number of calls matters more than that of the points
    for _ in range(34):  # each step gains at least two bits
        x = _interpolate_floats(a[:, None], b[:, None], np.arange(count + 1) / count)
        x = np.rint(x) if batch.discrete else x
        log = np.fmax(batch[pending](x), -np.inf)
        maximum = log.max(1)
        # Far from a narrow peak the density may be constant to rounding: the peak is then where that plateau ends.
        is_maximal = log >= (maximum - _PLATEAU_RTOL * abs(maximum))[:, None]
        best = np.where(is_maximal[:, 0], count - is_maximal[:, ::-1].argmax(1), is_maximal.argmax(1))
        rows = np.arange(len(pending))
        modes[pending], heights[pending] = x[rows, best], maximum
        before, after = np.maximum(best - 1, 0), np.minimum(best + 1, count)
        drop = maximum - np.minimum(log[rows, before], log[rows, after])
        is_open = (drop > _MODE_ATOL) & ~is_maximal.all(1) & (np.diff(x) > 0).all(1)
        a, b = x[rows, before][is_open], x[rows, after][is_open]
        if not len(pending := pending[is_open]):
            break
    return modes, heights


def _locate_modes(batch: _IntegrandBatch) -> tuple[Array, Array, Array]:
    """Return split points between which the density has no mode, and probes around them with their log-densities.

    A peak too narrow for any probe to land on still shows as a local maximum of the log-density. The search is
    repeated from the modes that it finds, since those may have close neighbors.
    """
    split_points = batch.list_split_points()
    for attempt in range(4):
        x = _make_probes(split_points, batch.discrete)
        log = _evaluate_padded(batch, x)
        masked = np.where(_is_among(x, split_points), np.inf, log)
        before, here, after = masked[:, :-2], masked[:, 1:-1], masked[:, 2:]
        is_prominent = here - np.minimum(before, after) > _MIN_PROMINENCE + 10 * _PLATEAU_RTOL * abs(here)
        rows, columns = np.nonzero((here >= before) & (here >= after) & (here < np.inf) & is_prominent)
        if not len(rows) or attempt == 3:
            break
        modes, heights = _refine_modes(batch[rows], x[rows, columns], x[rows, columns + 2])
        highest = _pad_rows(rows, modes[np.lexsort((-heights, rows))], batch.size)[:, :12]
        split_points = _sort_distinct(np.hstack([split_points, highest]))
    return split_points, x, log


def _center_on_modes(
    batch: _IntegrandBatch, max_offset: float = _MAX_LOG_OFFSET
) -> tuple[_IntegrandBatch, Array, Array, Array]:
    """Return the batch, relative to each mode whose log-density exceeds `max_offset`, with its modes and probes."""
    split_points, x, log = _locate_modes(batch)
    for _ in range(_MAX_CENTERING_STEPS if batch.integrand.log_ratio else 0):
        # A probe far out in a heavy tail, or next to a pole, is high without having the mass.
        width = np.maximum(np.fmin(np.diff(x, prepend=np.nan), np.diff(x, append=np.nan)), batch.discrete)
        best = np.where(log < np.inf, np.fmax(log + np.log(width), -np.inf), -np.inf).argmax(1)[:, None]
        mode, height = np.take_along_axis(x, best, 1), np.take_along_axis(log, best, 1)
        origin = np.nan if batch.origin is None else batch.origin
        if not _any(is_large := np.isfinite(height) & (abs(height) > max_offset) & (mode != origin)):
            break
        log_offset = np.where(is_large, replace(batch, origin=None)(mode), batch.log_offset)
        batch = replace(batch, origin=np.where(is_large, mode, origin), log_offset=log_offset)
        split_points, x, log = _locate_modes(batch)
    return batch, split_points, x, log
