"""Adaptive quadrature outwards from the split points of a density, in the logarithm of the distance."""

import functools
import math
from typing import NamedTuple

import numpy as np

from expfam_sym.kernels.modes import _MAX_DISTANCE, _center_on_modes, _IntegrandBatch, _is_among
from expfam_sym.kernels.power_tails import _detect_divergence, _estimate_growth, _extrapolate_values
from expfam_sym.kernels.precision import Array, _Function

_SUMMED_TERM_COUNT = 64  # terms of a sum that are taken one by one on each side of a split point

_CORRECTED_TERM_COUNT = 11  # of which the last carry Gregory's correction, for an integral to take over

_PANEL_RTOL = 1e-11  # of a panel's last Legendre coefficients, relative to the total

_TOTAL_RTOL = 1e-8  # of their sum, which far exceeds the rule's error; above it the result is nan

_MAX_PANEL_COUNT = 2000  # of one density: enough for some thirty jumps, or a thousand crests

_LOG_DENSITY_RTOL = 2e-15  # a few ulps, which no subdivision reduces

_LOG_MASS_RTOL = 1e-13  # if no moment is needed; it allows for terms that are fifty times as large as their sum

_MAX_NOISE = 1e-5  # relative to a panel: from here on, halving it would reduce a truncation error a hundredfold

_MAX_ULP_CURVATURE = 1e-6  # (ulp / width)² of a peak, whose moments are wrong by about the cube of that ratio


class _Nodes(NamedTuple):
    """Rows of nodes: the density of each, their masses as factor · exp(log), and the functions there."""

    batch_index: Array
    log: Array
    factor: Array
    values: Array


class _Segments(NamedTuple):
    """From a split point to halfway to the next, or to infinity."""

    batch_index: Array
    origin: Array
    sign: Array
    length: Array


@functools.cache
def _make_lobatto_rule() -> tuple[Array, Array, Array, Array]:
    """Return nodes and weights on [0, 1], and matrices for the derivative and the last two Legendre coefficients."""
    legendre = np.polynomial.legendre
    last = legendre.Legendre.basis(20)
    inner = last.deriv().roots().real
    nodes = np.concatenate([[-1], inner - last.deriv()(inner) / last.deriv(2)(inner), [1]])
    analysis = np.linalg.inv(legendre.legvander(nodes, 20))
    derivative = 2 * legendre.legvander(nodes, 19) @ legendre.legder(analysis)
    return (nodes + 1) / 2, 1 / (420 * last(nodes) ** 2), derivative, analysis[-2:].T


@functools.cache
def _compute_gregory_weights() -> Array:
    """Return the factors for f(0), f(1), ... in Σ f(k) = ∫ f + f(0)/2 − Δf(0)/12 + Δ²f(0)/24 − ..."""
    series = [1.0]  # of x / log(1 + x)
    for n in range(1, _CORRECTED_TERM_COUNT + 1):
        series.append(sum((-1) ** (j + 1) * series[n - j] / (j + 1) for j in range(1, n + 1)))
    span = range(_CORRECTED_TERM_COUNT)
    return np.array([sum(series[n + 1] * (-1) ** (n + j) * math.comb(n, j) for n in span) for j in span])


def _evaluate_functions(functions: _Function, batch: _IntegrandBatch, x: Array, log: Array) -> Array:
    """Return the functions at x, stacked along a first axis."""
    values = batch.evaluate_functions(functions, x, log)
    out = np.empty((len(values), *log.shape))
    for row, value in zip(out, values, strict=True):
        row[...] = value
    return out


def _sum_by_row(batch_index: Array, terms: Array, size: int) -> Array:
    """Sum along the last axis, separately for each density."""
    sums = np.zeros((size, *terms.shape[:-1]))
    np.add.at(sums, batch_index, np.moveaxis(terms, -1, 0))
    return np.moveaxis(sums, 0, -1)


def _scale_values(values: Array, root: Array) -> Array:
    """Return a product in which a value that has overflowed counts as 0 if the density has vanished."""
    return np.where((root > 1e-300) | np.isfinite(values), values * root, 0)


def _compute_terms(log: Array, values: Array, order: int) -> Array:
    """Return w, w f and w f², by way of √w so that a huge f may meet a tiny w."""
    root = np.exp(log / 2)
    scaled = _scale_values(values, root)
    return np.concatenate([(root * root)[None], scaled * root, *([scaled * scaled] if order > 1 else [])])


class _Panels:
    """The nodes of one batch of densities, and what is known of their errors."""

    def __init__(self, batch: _IntegrandBatch, functions: _Function, order: int) -> None:
        batch, split_points, x, log = _center_on_modes(batch)
        self.batch, self.functions, self.order = batch, functions, order
        self.nodes: list[_Nodes] = []
        self.error_nodes: list[_Nodes] = []  # nodes whose sums estimate errors
        self.has_failed = ((log == np.inf) & ~_is_among(x, split_points)).any(1)
        left, right = split_points[:, :-1], split_points[:, 1:]
        batch_index = np.broadcast_to(np.arange(batch.size)[:, None], left.shape)
        half = right / 2 - left / 2
        sides = [(batch_index, origin, np.full(left.shape, sign), half) for origin, sign in ((left, 1), (right, -1))]
        columns = [np.concatenate(pair, None) for pair in zip(*sides, strict=True)]
        segments = _Segments(*(column[np.isfinite(columns[1]) & (columns[3] > 0)] for column in columns))
        if batch.discrete:
            segments = self.add_terms(split_points, segments)
            start, offset = (
                np.full(len(segments.batch_index), float(_SUMMED_TERM_COUNT - _CORRECTED_TERM_COUNT + 1)),
                np.spacing(abs(segments.origin)) * 2**36,
            )
        else:
            start, offset = self.add_singularities(segments)
        unbounded = _Segments(*(column[segments.length == np.inf] for column in segments))
        distance = np.full((len(unbounded.batch_index), 1), _MAX_DISTANCE) / 256.0 ** np.arange(4)
        self.far_probes = self.add_tails(unbounded, distance)
        self.refine_panels(segments, start, offset)

    def evaluate_at(self, batch_index: Array, x: Array) -> tuple[Array, Array]:
        batch = self.batch[batch_index]
        log = batch(x)
        return log, _evaluate_functions(self.functions, batch, x, log)

    def evaluate_along(self, segments: _Segments, distance: Array) -> tuple[Array, Array]:
        return self.evaluate_at(segments.batch_index, segments.origin[:, None] + segments.sign[:, None] * distance)

    def add_terms(self, split_points: Array, segments: _Segments) -> _Segments:
        """Sum the terms at and near the split points, and return the segments that extend beyond them."""
        batch_index, column = np.nonzero(np.isfinite(split_points))
        log, values = self.evaluate_at(batch_index, split_points[batch_index, column, None])
        self.nodes.append(_Nodes(batch_index, log, np.ones(log.shape), values))
        distance, length = np.arange(1.0, _SUMMED_TERM_COUNT + 1), segments.length[:, None]
        is_long = segments.length > _SUMMED_TERM_COUNT
        corrected = np.concatenate([np.ones(_SUMMED_TERM_COUNT - _CORRECTED_TERM_COUNT), _compute_gregory_weights()])
        factor = np.where(is_long[:, None], corrected, (np.sign(length - distance) + 1) / 2)
        log, values = self.evaluate_along(segments, np.minimum(distance, np.floor(length)))
        self.nodes.append(_Nodes(segments.batch_index, np.where(factor == 0, -np.inf, log), factor, values))
        return _Segments(*(column[is_long] for column in segments))

    def add_singularities(self, segments: _Segments) -> tuple[Array, Array]:
        """Return where each segment starts, and the offset in its coordinate log(distance + offset).

        At 0 or a pole that is the plain logarithm, down to the resolution of float64; a power law covers the rest.
        """
        ulp = np.spacing(abs(segments.origin))
        log = self.evaluate_along(segments, ulp[:, None] * [1, 2, 4])[0]
        first, second = -np.diff(log).T  # equal for a power of the distance; a steep exponential doubles
        is_pole = (first > 1e-4 + 1e-13 * abs(log[:, 0])) & (second < 1.5 * first) & (segments.length > 2**20 * ulp)
        is_singular = (segments.origin == 0) | is_pole
        start = np.where(segments.origin == 0, 1 / _MAX_DISTANCE, 2**14 * ulp) * is_singular
        ratio = np.where(segments.origin == 0, 2.0**8, 2)[:, None]
        self.add_tails(
            _Segments(*(c[is_singular] for c in segments)), (start[:, None] * ratio ** np.arange(4))[is_singular]
        )
        return start, np.where(is_singular, 0, 2**36 * ulp)

    def add_tails(self, segments: _Segments, distance: Array) -> _Nodes:
        """Add what lies beyond the first of four distances, as powers of the distance. Return the probes at those."""
        log, values = self.evaluate_along(segments, distance)
        log = np.fmax(log, -np.inf) + np.log(distance)
        ratio = np.maximum(distance[:, 1:2] / distance[:, :1], distance[:, :1] / distance[:, 1:2])
        decays, slopes, growth = np.diff(log), -np.diff(values), _estimate_growth(values)
        for nodes, i in ((self.nodes, 0), (self.error_nodes, 1)):
            # The same tail twice, from the first and from the last three points. Richardson's step removes from
            # log w the term in the distance itself.
            curvature = (decays[:, i + 1, None] - decays[:, i, None]) / (ratio - 1)
            decay = np.maximum(decays[:, i, None] - curvature, 1e-100)
            mass = log[:, :1] - curvature / (ratio - 1) / ratio**i - np.log(decay / np.log(ratio))
            mass = np.where((abs(log) < 1e13).all(1)[:, None], mass, -np.inf) + np.zeros(2)
            slope = np.where(growth[..., :1] == 0, slopes[..., i, None], slopes[..., :1])
            beyond = _extrapolate_values(values[..., :1], slope, growth[..., i, None], decay)
            nodes.append(_Nodes(segments.batch_index, mass, np.full(mass.shape, 0.5), beyond))
        self.error_nodes.append(self.nodes[-1]._replace(factor=-self.nodes[-1].factor))
        # A density that does not decay diverges, unless it is so small that rounding hides its decay.
        min_decay = np.where(log[:, 0] > -1e13, 1e-11, -1e-13 * abs(log[:, 0]))
        self.has_failed[segments.batch_index[log[:, 1] - log[:, 0] < min_decay]] = True
        return _Nodes(segments.batch_index, log, 1.0, np.where(growth[..., :1] != 0, values, np.nan))

    def list_initial_panels(
        self, segments: _Segments, start: Array, offset: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Return the segment and two distances of each panel that may affect a moment, and a rough log mass."""
        powers = np.array([3, 8, 16, 32, 64, 128, 256, 512, 1012.0])
        edges = 2.0 ** np.concatenate([[-1074], -powers[::-1], [0], powers])
        edges = np.minimum(np.where(edges > (start + offset)[:, None], edges, start[:, None]), segments.length[:, None])
        log, values = self.evaluate_along(segments, np.maximum(edges, np.spacing(abs(segments.origin))[:, None]))
        growth = self.order * np.fmin(np.log(abs(values)), 710)
        log = np.fmax(np.concatenate([log[None], log + growth]), -np.inf)
        log_scale = np.full((self.batch.size, len(log)), -np.inf)
        np.maximum.at(log_scale, segments.batch_index, np.fmax(log + np.log(edges), -np.inf).max(2).T)
        self.has_failed |= log_scale[:, 0] == np.inf
        bound = np.maximum(log[..., :-1], log[..., 1:]) + np.log(edges[:, 1:])  # there is no peak inside a panel
        is_significant = (bound > log_scale[segments.batch_index].T[..., None] - 42).any(0)
        segment, column = np.nonzero(is_significant & (edges[:, 1:] > edges[:, :-1]))
        return segment, edges[segment, column], edges[segment, column + 1], np.maximum(log_scale[:, 0], -1e308)

    def refine_panels(self, segments: _Segments, start: Array, offsets: Array) -> None:
        """Halve panels until Legendre's series of each integrand has converged on all of them."""
        fractions, rule_weights, derivative, last = _make_lobatto_rule()
        size = self.batch.size
        segment, near, far, log_scale = self.list_initial_panels(segments, start, offsets)
        accepted_total, self.error, parent_excess = 0.0, 0.0, np.inf
        for nodes in self.nodes:
            np.fmax.at(log_scale, nodes.batch_index, nodes.log.max(1))
        for nodes in self.nodes:
            terms = _compute_terms(nodes.log - log_scale[nodes.batch_index, None], nodes.values, self.order)
            accepted_total = accepted_total + _sum_by_row(nodes.batch_index, abs(terms).sum(2), size)
        panel_count, log_rtol = np.zeros(size, int), _LOG_DENSITY_RTOL if self.order else _LOG_MASS_RTOL
        for depth in range(64):
            batch_index, origin, offset = (
                segments.batch_index[segment],
                segments.origin[segment, None],
                offsets[segment, None],
            )
            base, ulp = near[:, None] + offset, np.spacing(abs(origin))
            span = np.log1p((far - near)[:, None] / base)
            nominal = near[:, None] + base * np.expm1(span * fractions)
            # Distances of few bits keep the density's own differences, such as n − x, exact.
            quantum = np.spacing(base * np.minimum(span, 1)) * 2**23
            x = origin + segments.sign[segment, None] * np.maximum(np.floor(nominal / quantum) * quantum, ulp)
            log, values = self.evaluate_at(batch_index, x)
            # Rounding moves the nodes, visibly so under a narrow peak: the rule follows them, to first order.
            distance = abs(x - origin)
            shift = np.clip(np.log1p((distance - nominal) / (nominal + offset)) / span, -1e-3, 1e-3)
            has_nan, node_errors = np.isnan(log).any(1), self.batch[batch_index].estimate_ratio_error(x, log)
            log = np.fmax(log, -np.inf) + np.log((distance + offset) * span)
            factor = rule_weights - (rule_weights * shift) @ derivative

            previous_scale = log_scale.copy()
            np.maximum.at(log_scale, batch_index, log.max(1))
            accepted_total, self.error = (
                accepted_total * np.exp(previous_scale - log_scale),
                self.error * np.exp(previous_scale - log_scale),
            )
            terms = _compute_terms(log - log_scale[batch_index, None], values, self.order)
            magnitudes = abs(terms) @ rule_weights
            errors = abs((terms - shift * (terms @ derivative.T)) @ last).sum(2)
            totals = (accepted_total + _sum_by_row(batch_index, magnitudes, size))[:, batch_index]
            noise = log_rtol * abs(log_scale[batch_index]) * magnitudes + abs(terms) * node_errors @ rule_weights
            jitter = np.minimum(4000 * (shift * shift).max(1), 1e-6) * magnitudes  # which halving would only increase
            is_split = (errors > _PANEL_RTOL * totals + noise + jitter).any(0)
            # An error that is small, and that halving has reduced in neither half, is noise in the integrand.
            excess = np.fmax.reduce(errors / totals, 0)
            has_stalled = (excess > parent_excess / 8) & (errors <= _MAX_NOISE * magnitudes).all(0)
            is_split &= ~(has_stalled & np.roll(has_stalled, len(excess) // 2))
            # Mass that reaches right up to a region of nan has been cut off, not exhausted.
            self.has_failed[
                batch_index[has_nan & (span[:, 0] < 1e-3) & (magnitudes[0] > 1e-12 * span[:, 0] * totals[0])]
            ] = True
            panel_count += np.bincount(batch_index, minlength=size)
            is_split &= (
                (far - near > 64 * np.spacing(abs(x).max(1)))
                & (panel_count[batch_index] < _MAX_PANEL_COUNT)
                & (depth < 63)
            )
            is_split &= ~self.has_failed[batch_index]

            is_accepted = ~is_split
            self.nodes.append(
                _Nodes(batch_index[is_accepted], log[is_accepted], factor[is_accepted], values[:, is_accepted])
            )
            accepted_total = accepted_total + _sum_by_row(batch_index[is_accepted], magnitudes[:, is_accepted], size)
            self.error = self.error + _sum_by_row(
                batch_index[is_accepted], np.maximum(errors - noise, 0)[:, is_accepted], size
            )
            if not is_split.any():
                break
            parent_excess = np.tile(excess[is_split], 2)
            middle = nominal[is_split, len(fractions) // 2]
            segment, near, far = (
                np.tile(segment[is_split], 2),
                np.append(near[is_split], middle),
                np.append(middle, far[is_split]),
            )
        self.log_scale, self.totals = log_scale, accepted_total

    def compute_sums(self, node_sets: list[_Nodes], summand: _Function) -> Array:
        """Sum `summand(nodes, log of their scaled mass)` for each density, with the factors of the rule."""
        return sum(
            _sum_by_row(
                n.batch_index,
                np.vecdot(summand(n, n.log - self.log_scale[n.batch_index, None]), n.factor),
                self.batch.size,
            )
            for n in node_sets
        )

    def check_resolution(self, means: Array) -> Array:
        """Return which of the mass, the means and the variances are unaffected by the spacing of float64 at a mode."""
        batch = self.batch
        x = batch.origin + np.spacing(batch.origin) * [-1, 0, 1]
        log, values = self.evaluate_at(np.arange(batch.size), np.clip(x, batch.lower_bound, batch.upper_bound))
        curvature = np.nan_to_num(abs(np.diff(log, 2)[:, 0]), posinf=0)
        is_resolved = (curvature < _MAX_ULP_CURVATURE)[None]
        is_flat = np.ptp(values, axis=-1) < _PANEL_RTOL * abs(means)
        return np.vstack(
            [is_resolved | (not batch.integrand.is_relative), is_resolved | is_flat, is_resolved.repeat(len(means), 0)]
        )

    def find_divergent_moments(self, power: int) -> tuple[Array, Array]:
        """Return where the mean of each function's `power` fails in a tail, and its value there: ±inf or nan."""
        batch_index, log, _, values = self.far_probes
        is_rising, is_infinite = _detect_divergence(log + power * np.log(abs(values)), self.log_scale[batch_index])
        tails = np.where(is_infinite, np.sign(values[..., 0]) ** power * np.inf, np.where(is_rising, np.nan, 0))
        total = _sum_by_row(batch_index, tails, self.batch.size)
        return total != 0, total

    def compute_moments(self) -> tuple[Array, Array, Array]:
        """Return the log mass, the means and the covariances. Each is nan unless it has converged or is infinite."""

        def compute_raw_terms(nodes: _Nodes, log: Array) -> Array:
            return _compute_terms(log, nodes.values, self.order)

        def compute_central_terms(nodes: _Nodes, log: Array) -> Array:
            scaled = _scale_values(nodes.values - means[:, nodes.batch_index, None], np.exp(log / 2))
            return scaled * scaled[:, None]

        count = len(self.nodes[0].values)
        sums = self.compute_sums(self.nodes, compute_raw_terms)
        converged = (
            self.error + abs(self.compute_sums(self.error_nodes, compute_raw_terms)) <= _TOTAL_RTOL * self.totals
        )
        converged &= (has_mass := converged[0] & ~self.has_failed & (sums[0] > 0) & (sums[0] < np.inf))
        means = sums[1 : count + 1] / sums[0]
        if self.batch.origin is not None:
            converged &= self.check_resolution(means)[: len(converged)]
        is_divergent, limits = self.find_divergent_moments(1)
        means = np.where(is_divergent & has_mass, limits, np.where(converged[1 : count + 1], means, np.nan))
        covariances = np.full((count, count, self.batch.size), np.nan)
        if self.order > 1:
            # Where two tails leave the mean undefined, so is the variance.
            has_mean, (is_divergent, limits) = has_mass & (limits == limits), self.find_divergent_moments(2)
            is_finite, diagonal = converged[count + 1 :] & ~is_divergent, np.eye(count, dtype=bool)[..., None]
            covariances = np.where(
                is_finite & is_finite[:, None],
                self.compute_sums(self.nodes, compute_central_terms) / sums[0],
                np.where(diagonal & is_divergent & has_mean, limits, np.nan),
            )
        log_offset = 0 if self.batch.integrand.is_relative else np.ravel(self.batch.log_offset)
        return np.where(converged[0], self.log_scale + np.log(sums[0]) + log_offset, np.nan), means.T, covariances.T
