"""A tensor grid that is fitted to one density in up to three coordinates.

A bounded coordinate is replaced by its logarithm or logit u, which ranges over the reals. The grid is centered on the
mode with most mass, sheared by the covariance there, and stretched by sinh to reach the tails.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from expfam_sym.kernels.intervals import _find_stationary_boxes
from expfam_sym.kernels.precision import Array, _Function

_MAX_ASCENTS = 64  # from the boxes that may hold a mode; if any are left after so many, the mass is nan

_NEGLIGIBLE_MODE = 40  # in the logarithm of its mass, below the largest


class _Mode(NamedTuple):
    """A local maximum in u, with the covariance of the normal that fits there."""

    height: float
    center: Array
    covariance: Array

    @property
    def log_mass(self) -> float:
        return float(self.height + np.linalg.slogdet(self.covariance)[1] / 2)

    def covers_points(self, u: Array, height: Array) -> Array:
        """Return whether each point is within a standard deviation, and is not on a narrow peak of its own."""
        square = np.vecdot(u - self.center, np.linalg.solve(self.covariance, (u - self.center).T).T)
        return (square < 1) & (height < self.height + 0.05 - square / 8)


class _Axis(NamedTuple):
    nodes: Array  # integers, or standard deviations from the center
    log_widths: Array
    tests: Array  # columns that give the sum, its change at twice the step, and the terms at the two cuts


def _map_to_interval(u: Array, lower: float, upper: float) -> tuple[Array, Array]:
    """Return the point of (lower, upper) whose logarithm or logit is u, and the logarithm of the derivative."""
    if lower == -np.inf and upper == np.inf:
        return u, 0.0
    if lower == -np.inf or upper == np.inf:
        return (lower + np.exp(u) if upper == np.inf else upper - np.exp(u)), u
    odds = np.exp(-abs(u))
    distance = (upper - lower) * odds / (1 + odds)
    return np.where(u < 0, lower + distance, upper - distance), np.log(distance / (1 + odds))


def _map_from_interval(x: Array, lower: Array, upper: Array) -> Array:
    below, above = np.log(x - lower), np.log(upper - x)
    return np.where(lower > -np.inf, np.where(upper < np.inf, below - above, below), np.where(upper < np.inf, above, x))


def _thin_integers(length: float, rate: float) -> tuple[Array, Array, Array]:
    """Return nodes from 0 that begin as the integers and end 2√(rate · x) apart, their widths, and where they part.

    The trapezoid rule over them has the same end correction as the sum over all the integers, and the same integral.
    """
    j = np.arange(min(72 + math.sqrt(length / rate), 2**24))
    ramp, parted = 3 * np.logaddexp(0, j / 3 - 24), 1 / (1 + np.exp(24 - j / 3))
    return j + rate * ramp**2 * (j > 0), 1 + 2 * rate * ramp * parted, parted


class _TensorGrid:
    """`log_density(coordinates)` on a box. Unless it `can_thin`, a sum takes every integer."""

    def __init__(self, log_density: _Function, lower: Array, upper: Array, discrete: Sequence[bool], can_thin: bool):
        self.log_density, self.lower, self.upper, self.can_thin = log_density, lower, upper, can_thin
        self.discrete, self.dimension = np.array(discrete), len(lower)
        self.corners = np.empty((0, self.dimension))  # of the boxes that may hold a mode

    def map_to_box(self, u: Array) -> tuple[tuple[Array, ...], Array]:
        x, log_derivatives = zip(*map(_map_to_interval, u, self.lower, self.upper), strict=True)
        return x, sum(log_derivatives)

    def evaluate(self, u: Array) -> Array:
        x, log_jacobian = self.map_to_box(u.T)
        log = self.log_density(x) + log_jacobian + np.zeros(len(u))
        return np.where(log < np.inf, log, -np.inf)  # far out, x rounds to a bound, where there may be a pole

    def locate_modes(self, enclose: _Function | None) -> bool:
        """Center the grid, and return whether every mode is accounted for.

        The ascents start from the middle, from each corner, and from each box that `enclose` does not rule out.
        """
        modes: list[_Mode] = []
        for corner in [(0.0,) * self.dimension, *itertools.product((-3.0, 3.0), repeat=self.dimension)]:
            modes += filter(None, [self.find_mode(np.add(corner, (0.1, 0.23, 0.37)[: self.dimension]), modes)])
        if (enclose and not self.ascend_from_boxes(enclose, modes)) or not modes:
            return False
        self.mode, *others = sorted(modes, key=lambda mode: -mode.log_mass)
        self.other_modes = [mode for mode in others if mode.log_mass > self.mode.log_mass - _NEGLIGIBLE_MODE]
        self.can_thin &= not self.other_modes
        self.shear, continuous = np.zeros((self.dimension,) * 2), np.ix_(~self.discrete, ~self.discrete)
        self.shear[continuous] = np.linalg.cholesky(self.mode.covariance[continuous])
        # A slight shear gains nothing, and far out it would slide the grid off a heavy tail.
        self.shear[np.tril(abs(self.shear) < self.shear.diagonal()[:, None], -1)] = 0
        return True

    def ascend_from_boxes(self, enclose: _Function, modes: list[_Mode]) -> bool:
        bounds = self.lower[None], self.upper[None]
        (_, left, right, _), has_failed = _find_stationary_boxes(enclose, lambda _: (), *bounds, self.discrete)
        if self.discrete.all() and not self.can_thin:  # every term is taken, so the grid only has to reach the boxes
            self.corners = np.vstack([left, right])
            return not has_failed[0]
        left, right = (_map_from_interval(x, *bounds) for x in (left, right))
        starts, radii = left / 2 + right / 2, abs(right - left)
        is_open, heights = np.isfinite(starts).all(1), self.evaluate(starts)
        for _ in range(_MAX_ASCENTS):
            for mode in modes:
                is_open &= ~mode.covers_points(starts, heights)
            if not is_open.any():
                return not has_failed[0]
            first = is_open.argmax()
            modes += filter(None, [self.find_mode(starts[first], modes)])
            is_open &= ~(abs(starts - starts[first]) <= 4 * radii[first]).all(1)
        return False

    def find_mode(self, center: Array, known_modes: list[_Mode]) -> _Mode | None:
        """Return a new mode, by Newton's steps on finite differences."""
        size = self.dimension
        stencil = np.array(list(itertools.product((-1, 0, 1), repeat=size)))
        basis = np.eye(size)  # each row of the basis is about one standard deviation
        step_sizes = np.append(0, 2.0 ** np.arange(-40, 41))[:, None]
        for _ in range(200):
            log = self.evaluate(center + stencil @ basis / 4)
            height = log[len(log) // 2]
            if not np.isfinite(log).all():
                if not np.isfinite(height):
                    break
                basis /= 16
                continue
            log, noise = log - height, 1e-11 * abs(height)
            gradient = 4 * log @ stencil / (2 * 3 ** (size - 1))
            products = stencil[:, :, None] * stencil[:, None] - np.eye(size) * 2 / 3
            hessian = 16 * np.tensordot(log, products, 1) / (products**2).sum(0) * (1 + np.eye(size))
            curvatures, axes = np.linalg.eigh(-hessian)
            factors = np.clip(abs(curvatures) / max(1, noise), 1e-4, 1e4) ** -0.5
            basis, gradient = factors[:, None] * axes.T @ basis, factors * (gradient @ axes)
            trials = center + step_sizes * (gradient @ basis) / max(1, abs(gradient).max() / 2**20)
            heights = self.evaluate(trials)
            center = trials[heights.argmax()]
            if any(mode.covers_points(center, heights.max()) for mode in known_modes):
                break
            if heights.max() - height < 0.01 and (abs(np.log2(factors)) < 0.5).all():
                covariance = basis.T @ basis
                deviation = np.sqrt(covariance.diagonal())
                if np.isfinite(covariance).all() and np.linalg.cond(covariance / deviation / deviation[:, None]) < 1e15:
                    return _Mode(height, center, covariance)
                break
        return None

    def describe_count(self, i: int) -> tuple[float, float]:
        """Return the center and the standard deviation of an integer coordinate."""
        center, log_derivative = _map_to_interval(self.mode.center[i], self.lower[i], self.upper[i])
        return center, max(np.exp(log_derivative) * np.sqrt(self.mode.covariance[i, i]), 1)

    def compute_initial_extent(self) -> tuple[Array, Array]:
        """Return the half-length and the step of each axis, before the sinh, at which the grid sees every mode."""
        extent, step = np.full(self.dimension, 2.75), np.full(self.dimension, 0.125)
        scale = self.shear + np.diag(self.discrete)
        for _, center, covariance in self.other_modes:
            z = abs(np.linalg.solve(scale, center - self.mode.center))
            min_width = (scale.T @ np.linalg.solve(covariance, scale)).diagonal() ** -0.5
            step = np.where(self.discrete, step, np.minimum(step, min_width / (z + 2)))
            for i in np.flatnonzero(self.discrete).tolist():
                middle, deviation = self.describe_count(i)
                z[i] = abs(_map_to_interval(center[i], self.lower[i], self.upper[i])[0] - middle) / deviation
            extent = np.maximum(extent, np.arcsinh(z + 4))
        for i, column in enumerate(self.corners.T if self.corners.size else ()):
            middle, deviation = self.describe_count(i)
            extent[i] = max(extent[i], np.arcsinh(abs(column - middle).max() / deviation + 4))
        return extent, step

    def make_axis(self, i: int, extent: float, step: float) -> _Axis:
        if self.discrete[i]:
            middle, deviation = self.describe_count(i)
            radius = np.ceil(min(deviation * np.sinh(extent), 2**23 * max(1, deviation * step)))
            first, last = max(self.lower[i], np.rint(middle) - radius), min(self.upper[i], np.rint(middle) + radius)
            is_cut = (first > self.lower[i], last < self.upper[i])
            if self.can_thin and not is_cut[0] and self.upper[i] == np.inf and last - first > 400:  # a long tail
                offsets, widths, is_thinned = _thin_integers(last - first, 8 * step**2)
                nodes = first + offsets
            else:  # a wide peak that is clear of both bounds needs only some of its terms too
                stride = max(1, np.floor(2 * deviation * step)) if self.can_thin and all(is_cut) else 1
                nodes = np.arange(first, min(last + 1, first + 2**24 * stride), stride)
                widths, is_thinned = np.full(len(nodes), stride), stride > 1
        else:
            t = step * np.arange(-math.ceil(extent / step), math.ceil(extent / step) + 1)
            nodes, widths, is_thinned, is_cut = 2 * np.sinh(t), 2 * np.cosh(t) * step, True, (True, True)
        cuts = np.zeros(len(nodes))
        cuts[[0, -1]] = is_cut
        tests = np.stack([cuts**0, is_thinned * (-1.0) ** np.arange(len(nodes)), cuts / step], 1)
        return _Axis(nodes, np.log(widths), tests)

    def map_nodes(self, z: Sequence[Array]) -> tuple[tuple[Array, ...], Array, Array]:
        """Return the coordinates at nodes, the log Jacobian but for the shear's, and where they rounded to a bound."""
        x, log_jacobian, is_rounded = list(z), 0.0, False
        for i in np.flatnonzero(~self.discrete):
            lower, upper = self.lower[i], self.upper[i]
            u = self.mode.center[i] + sum(c * t for c, t in zip(self.shear[i], z, strict=True) if c)
            point, log_derivative = _map_to_interval(u, lower, upper)
            x[i] = np.clip(point, np.nextafter(lower, upper), np.nextafter(upper, lower))
            log_jacobian, is_rounded = log_jacobian + log_derivative, is_rounded | (x[i] != point)
        return tuple(x), log_jacobian, is_rounded

    def iterate_slabs(self, axes: list[_Axis]) -> Iterator[tuple[tuple[Array, ...], Array, Array, Array, Array]]:
        """Yield for a few nodes of the first axis: x, log f, the scaled masses, where x rounded, and the tests."""
        length = max(1, 2**15 // math.prod(len(axis.nodes) for axis in axes[1:]))
        for start in range(0, len(axes[0].nodes), length):
            nodes, log_widths, tests = zip([part[start : start + length] for part in axes[0]], *axes[1:], strict=True)
            x, log_jacobian, is_rounded = self.map_nodes(np.ix_(*nodes))
            log = self.log_density(x)
            masses = np.exp(np.fmax(log + (sum(np.ix_(*log_widths)) + log_jacobian - self.mode.height), -np.inf))
            yield x, log, masses, is_rounded, tests
