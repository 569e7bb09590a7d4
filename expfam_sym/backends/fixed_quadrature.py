"""A, ∇A and ∇²A by a sum over a fixed number of nodes, which are placed where the mass is."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.backends.arithmetic import _get_error_limit, _is_single_precision, _TracedBackend, _widen_arrays
from expfam_sym.backends.evaluate import _replace_masked_inputs
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.shapes import (
    _broadcast_batch_shapes,
    _broadcast_to,
    _concatenate_blocks,
    _detach_arrays,
    _insert_batch_axis,
    _select_where,
    _split_blocks,
    _to_tuple,
)
from expfam_sym.kernels.blocks import _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function

_SEARCH_NODE_COUNT = 96
_SEARCH_COUNT = 4  # each search narrows the range by a factor of up to 48
_INTEGRAL_NODE_COUNT = 384
_SUM_NODE_COUNT = 1024
# Gregory's weights of the last terms of a sum that an integral continues. They are exact up to degree 7.
_GREGORY_WEIGHTS = (1070017, 5537111, 932517, 6527875, 1494755, 4641093, 3349879, 3662753)
_GREGORY_DENOMINATOR = math.factorial(10)


class _FixedIntegrand(NamedTuple):
    """exp(−`loss(xp, x, *inputs)`), either on the listed `points` or for one variable with `bounds`."""

    loss: _Function
    ranks: Sequence[int]  # of the inputs
    valid: _Function  # the mask of the inputs
    support: _Function  # the mask of (x, *inputs)
    safe: Sequence[float]  # valid inputs
    points: Any = None
    bounds: _Function | None = None  # from (xp, *inputs) to the lower bound, the upper bound and the breakpoints
    is_discrete: bool = False
    atoms: _Function | None = None  # from (xp, *inputs) to the points at which the integrand is a probability


class _FixedNodes(NamedTuple):
    """Each field has the nodes along its last axis."""

    points: Any
    log_weights: Array
    signs: Array  # the weighted sum of these estimates the rule's error; 0 where the sum is exact
    is_edge: Array  # whether the rule omits mass beyond this node


def _get_coordinate_limit(xp: Any) -> float:
    """Return the largest |s| for which `_map_double_exponential` does not overflow."""
    return math.asinh(80 if _is_single_precision(xp) else 700)


def _map_double_exponential(xp: Any, s: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return the double-exponential map from the real line onto (lower, upper), and the log of its derivative."""
    lower, upper, t = xp.number(lower), xp.number(upper), xp.sinh(s)
    has_lower, has_upper = lower > -math.inf, upper < math.inf
    is_bounded, is_unbounded = has_lower & has_upper, ~(has_lower | has_upper)
    a, b = xp.select(has_lower, lower, 0), xp.select(has_upper, upper, 0)
    width, signed = xp.select(is_bounded, b - a, 1), xp.select(has_lower, t, -t)
    offset = width * xp.expit(-abs(t))
    point = xp.select(has_lower, a + xp.exp(t), xp.select(has_upper, b - xp.exp(-t), xp.sinh(t)))
    point = xp.select(is_bounded, xp.select(t < 0, a + offset, b - offset), point)
    log_derivative = xp.select(is_unbounded, abs(t) + xp.softplus(-2 * abs(t)) - math.log(2), signed)
    log_derivative = xp.select(is_bounded, xp.log(width) - abs(t) - 2 * xp.softplus(-abs(t)), log_derivative)
    return point, log_derivative + xp.log(xp.cosh(s))


def _get_neighbors(x: Array) -> tuple[Array, Array]:
    """Return `x` shifted right and left along its last axis, repeating the end values."""
    concatenate = _Framework.get_function("concatenate")
    return concatenate([x[..., :1], x[..., :-1]], -1), concatenate([x[..., 1:], x[..., -1:]], -1)


def _locate_mass(xp: Any, compute_log: _Function, batch_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the range of s outside which `compute_log(s)` is negligible, by searches on ever finer grids."""
    amax, fractions = _Framework.get_function("amax"), xp.number(np.linspace(0, 1, _SEARCH_NODE_COUNT))

    def narrow_bounds(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        first, last = bounds
        s, spacing = first + (last - first) * fractions, (last - first) / (_SEARCH_NODE_COUNT - 1)
        log = compute_log(s)
        left, right = _get_neighbors(log)
        # A mode between two nodes may exceed a local maximum of the grid by the larger of its two drops.
        lowest = xp.minimum(left, right)
        peak = xp.select((log >= left) & (log >= right) & (lowest > -math.inf), 2 * log - lowest, log)
        has_mass = peak >= amax(log, -1)[..., None] + math.log(xp.eps) - 10
        new_first = -amax(xp.select(has_mass, -s, -last), -1)[..., None] - spacing
        new_last = amax(xp.select(has_mass, s, first), -1)[..., None] + spacing
        return xp.maximum(new_first, first), xp.minimum(new_last, last)

    limit = _broadcast_to(xp.number(_get_coordinate_limit(xp)), (*batch_shape, 1))
    return tuple(_Framework.iterate_update(narrow_bounds, (-limit, limit), _SEARCH_COUNT))


def _place_integral_nodes(
    xp: Any, compute_log: _Function, lower: Array, upper: Array, batch_shape: tuple[int, ...]
) -> _FixedNodes:
    """Return the nodes for one interval. They move with its bounds, but not with the mass."""
    a, b = _detach_arrays([lower, upper])

    def compute_mapped_log(s: Array) -> Array:
        point, log_derivative = _map_double_exponential(xp, s, a, b)
        return xp.select((a < point) & (point < b), compute_log(point) + log_derivative, -math.inf)

    first, last = _locate_mass(xp, compute_mapped_log, batch_shape)
    indices, spacing = xp.number(np.arange(_INTEGRAL_NODE_COUNT)), (last - first) / (_INTEGRAL_NODE_COUNT - 1)
    s = first + spacing * indices
    points, log_derivative = _map_double_exponential(xp, s, lower, xp.select(a < b, upper, a + 1))
    # Nodes that have rounded to a bound, or at which the formula has overflowed, are omitted.
    is_usable = compute_mapped_log(s) > -math.inf
    left, right = _get_neighbors(is_usable)
    log_weights = xp.select(is_usable, log_derivative + xp.log(spacing), -math.inf)
    is_edge = (indices == 0) | (indices == _INTEGRAL_NODE_COUNT - 1) | ~left | ~right
    return _FixedNodes(points, log_weights, 1 - 2 * (indices % 2), is_edge)


def _place_sum_nodes(
    xp: Any, compute_log: _Function, lower: Array, upper: Array, batch_shape: tuple[int, ...]
) -> _FixedNodes:
    """Return the nodes for a range of integers. If the mass spans too many, an integral replaces the middle ones."""
    a, b = _detach_arrays([lower, upper])

    def locate_integer(s: Array) -> tuple[Array, Array]:
        point, log_derivative = _map_double_exponential(xp, s, a, b)
        return xp.floor(point + 0.5), xp.softplus(log_derivative)

    def compute_mapped_log(s: Array) -> Array:
        point, log_count = locate_integer(s)
        return compute_log(point) + log_count

    start, stop = (locate_integer(s)[0] for s in _locate_mass(xp, compute_mapped_log, batch_shape))
    indices, is_wide = xp.number(np.arange(_SUM_NODE_COUNT)), stop - start >= _SUM_NODE_COUNT
    term_count, order = (_SUM_NODE_COUNT - _INTEGRAL_NODE_COUNT) // 2, len(_GREGORY_WEIGHTS)
    weights, differences = np.ones(term_count), np.zeros(term_count)
    weights[-order:] = np.array(_GREGORY_WEIGHTS[::-1]) / _GREGORY_DENOMINATOR
    differences[-order:] = [(-1) ** i * math.comb(order - 1, i) for i in range(order)]
    signs = np.r_[differences / weights, 1 - 2 * (np.arange(_INTEGRAL_NODE_COUNT) % 2), (differences / weights)[::-1]]

    # The middle is integrated in u = log(1 + offset/scale), in which a power law decays exponentially.
    s, spacing = np.linspace(-4.4, 4.4, _INTEGRAL_NODE_COUNT, retstep=True)  # expit(−sinh 4.4) is 2e-18
    scale = term_count + abs(start)
    length = xp.log1p(xp.select(is_wide, stop - start - 2 * (term_count - 1), 1) / scale)
    u, log_derivative = _map_double_exponential(xp, xp.number(s), 0, length)
    terms, log_weights = indices[:term_count], np.log(weights)
    points = [start + terms, start + (term_count - 1) + scale * xp.expm1(u), stop - (term_count - 1) + terms]
    logs = [xp.number(log_weights), u + log_derivative + xp.log(scale * spacing), xp.number(log_weights[::-1])]
    wide_points, wide_logs = (_concatenate_blocks(blocks, [1] * 3) for blocks in (points, logs))
    points = xp.select(is_wide, wide_points, start + indices)
    is_edge = (indices == 0) & (start > a) | (indices == _SUM_NODE_COUNT - 1) & (points < b)
    # Beyond a wide range a power law has about as much mass as its last term times the width.
    wide_logs = xp.select(is_edge, xp.log(xp.select(is_wide, stop - start, 1)), wide_logs)
    log_weights = xp.select(points <= b, xp.select(is_wide, wide_logs, 0), -math.inf)
    return _FixedNodes(points, log_weights, xp.select(is_wide, xp.number(signs), 0), is_edge)


class _FixedSum:
    """The sum of an integrand over its nodes, which lie along the last axis.

    With `side` = (x, is_upper) it covers the points above x where `is_upper`, and elsewhere the others.
    """

    def __init__(
        self, integrand: _FixedIntegrand, inputs: Sequence[Any], batch_shape: Any = None, side: Any = None
    ) -> None:
        ranks = integrand.ranks
        input_shape, mask = _broadcast_batch_shapes(inputs, ranks), integrand.valid(*_detach_arrays(inputs))
        self.is_valid = _broadcast_to(_TracedBackend(*inputs).number(mask) > 0, input_shape)
        inputs = _replace_masked_inputs(self.is_valid, inputs, ranks, integrand.safe)
        self.integrand, self.inputs = integrand, _insert_batch_axis(_widen_arrays(inputs), ranks)
        xp = self.xp = _TracedBackend(*self.inputs)
        amax = _Framework.get_function("amax")
        if integrand.bounds:
            self.nodes = self.place_nodes(batch_shape or input_shape, side)
            points, log_weights = _detach_arrays(self.nodes[:2])
            log = self.compute_log(points) + log_weights
            # An unused node is moved to the mode, where the formulas and their derivatives are finite.
            self.is_used = log > amax(log, -1)[..., None] + 4 * math.log(xp.eps)
            points = _broadcast_to(self.nodes.points, log.shape)
            self.mode = _Framework.get_function("take_along_axis")(points, log.argmax(-1)[..., None], -1)
            self.points = xp.select(self.is_used, points, self.mode)
        else:
            listed = integrand.points
            self.points = tuple(map(xp.number, listed)) if isinstance(listed, tuple) else xp.number(listed)
            self.nodes = _FixedNodes(self.points, 0.0, 0.0, xp.number(0) > 0)
            self.is_used = self.compute_log(self.points) > -math.inf
        value, self.rounding = integrand.loss(xp, self.points, *self.inputs)
        self.has_mass = self.is_used.any(-1)
        log = xp.select(self.is_used, self.nodes.log_weights - value, xp.select(self.has_mass[..., None], -math.inf, 0))
        log_maximum = _Framework.stop_gradient(amax(log, -1))
        weights = xp.exp(log - log_maximum[..., None])
        self.log_total, self.weights = log_maximum + xp.log(weights.sum(-1)), weights / weights.sum(-1)[..., None]

    def compute_log(self, x: Any) -> Array:
        """Return the logarithm of the integrand without derivatives; −∞ off the support or after an overflow."""
        xp, integrand, inputs = self.xp, self.integrand, _detach_arrays(self.inputs)
        log = -xp.number(integrand.loss(xp, x, *inputs)[0])
        in_support = integrand.support(xp.floor(x) if integrand.is_discrete else x, *inputs)
        return xp.select((xp.number(in_support) > 0) & (log < math.inf), log, -math.inf)

    def place_nodes(self, batch_shape: tuple[int, ...], side: Any) -> _FixedNodes:
        xp, integrand = self.xp, self.integrand
        assert integrand.bounds
        lower, upper, *breakpoints = map(xp.number, integrand.bounds(xp, *self.inputs))
        self.bounds = lower, upper
        if side:
            x, is_upper = side
            lower, upper = xp.select(is_upper, x + integrand.is_discrete, lower), xp.select(is_upper, upper, x)
        if integrand.is_discrete:
            return _place_sum_nodes(xp, self.compute_log, lower, upper, batch_shape)
        cuts = [xp.select(cut <= lower, lower, xp.select(cut >= upper, upper, cut)) for cut in breakpoints]
        for i, j in itertools.combinations(range(len(cuts)), 2):
            cuts[i], cuts[j] = xp.minimum(cuts[i], cuts[j]), xp.maximum(cuts[i], cuts[j])
        segments = [
            _place_integral_nodes(xp, self.compute_log, *pair, batch_shape)
            for pair in itertools.pairwise([lower, *cuts, upper])
        ]
        zero = xp.number([0.0])
        for atom in integrand.atoms(xp, *self.inputs) if integrand.atoms else ():
            log_weight = xp.select((atom > x) == is_upper, zero, -math.inf) if side else zero
            segments.append(_FixedNodes(zero + atom, log_weight, zero, zero > 0))
        return _FixedNodes(*(_concatenate_blocks(field, [1] * len(segments)) for field in zip(*segments, strict=True)))

    def estimate_error(self, shares: Array) -> Array:
        """Return the relative error of a sum in which the nodes have `shares`."""
        xp, shares = self.xp, _Framework.stop_gradient(shares)
        # A bound is infinite where a node's weight has no correct digit, as next to a bound of the support.
        rounding = _Framework.stop_gradient(xp.number(self.rounding)) * xp.eps
        error = (shares * xp.select(self.nodes.is_edge | ~(rounding < 10), 10, rounding)).sum(-1)
        # The alternating sum is the error at twice the spacing. Halving the spacing about squares it.
        return xp.select(self.has_mass, error + abs((shares * self.nodes.signs).sum(-1)) ** 1.5, math.inf)


def _compute_fixed_cumulants(
    integrand: _FixedIntegrand, statistics: _Function, inputs: Sequence[Any], block_count: int
) -> tuple[Array, Any, Array]:
    """Return A, the blocks of ∇A, and ∇²A; nan where the error estimate exceeds the limit.

    `inputs` are the blocks of θ and then the constants, and `integrand` is exp(θ·T(x) + C(x)).
    """
    output_xp, total, block_ranks = _TracedBackend(*inputs), _FixedSum(integrand, inputs), integrand.ranks[:block_count]
    xp, weights = total.xp, total.weights
    blocks = _to_tuple(statistics(xp, total.points, *total.inputs)[0])
    entries = _select_where(total.is_used[..., None], _concatenate_blocks(list(map(xp.number, blocks)), block_ranks))
    mean = (weights[..., None] * entries).sum(-2)
    centered = entries - mean[..., None, :]
    fisher = (weights[..., None] * centered).swapaxes(-1, -2) @ centered

    # The estimate weights each node by its share of the mass and of the variances.
    variances = fisher.diagonal(0, -2, -1)[..., None, :]
    error = total.estimate_error(weights * (1 + _select_where(variances > 0, centered**2 / variances).mean(-1)))
    is_accurate = total.is_valid & (error <= _get_error_limit(output_xp))
    log_partition, mean, fisher = (
        output_xp.number(_select_where(is_accurate[(..., *[None] * rank)], cumulant, math.nan))
        for rank, cumulant in enumerate((total.log_total, mean, fisher))
    )
    blocks = _split_blocks(mean, [tuple(shape) for shape in _get_core_shapes(inputs[:block_count], block_ranks)])
    return log_partition, blocks if block_count > 1 else blocks[0], fisher
