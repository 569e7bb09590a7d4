"""Solve for the regressed entries of θ that give each row a target mean, with the other entries fixed."""

from collections.abc import Callable

import numpy as np

from expfam_sym.stats.arrays import Array
from expfam_sym.stats.family import BoundFamily

#: From θ to a mean of shape (rows, q), and its Jacobian in θ of shape (rows, q, columns).
type Moment = Callable[[BoundFamily, Array], tuple[Array, Array]]

_MAX_ITERATIONS = 200
# Newton's method squares this relative step, which leaves rounding error.
_STEP_RTOL = 1e-8
_MIN_STEP_FRACTION = 1e-12
_INTERPOLATION_NODE_COUNT = 24


def solve_linear_systems(matrices: Array, right_sides: Array) -> Array:
    """Return the solution of each system, or nan where its matrix is singular."""
    if matrices.shape[-1] == 1:
        return right_sides / matrices
    is_regular = np.isfinite(np.linalg.slogdet(matrices)[1])
    solutions = np.full(right_sides.shape, np.nan)
    solutions[is_regular] = np.linalg.solve(matrices[is_regular], right_sides[is_regular])
    return solutions


def match_means(moment: Moment, family: BoundFamily, start: Array, target: Array) -> Array:
    """Return θ for each row, by damped Newton steps from `start`; nan where they do not converge.

    A target on the boundary of the mean space gives a θ whose mean meets it up to rounding error.
    """
    count = target.shape[1]
    theta, solution = start.copy(), np.full(start.shape, np.nan)
    mean, jacobian = moment(family, theta)
    residual, jacobian = target - mean, jacobian[:, :, :count].copy()
    tolerance = 1e-14 * (abs(target) + abs(mean))
    active, fraction = np.arange(len(theta)), np.ones((len(theta), 1))
    for _ in range(_MAX_ITERATIONS):
        step = solve_linear_systems(jacobian[active], residual[active, :, None])[:, :, 0]
        is_small = (abs(residual[active]) <= tolerance[active]) | (abs(step) <= _STEP_RTOL * abs(theta[active, :count]))
        converged = is_small.all(1)
        solution[active[converged]] = theta[active[converged]]
        solution[active[converged], :count] += step[converged]
        continues = ~converged & np.isfinite(step).all(1) & (fraction[active, 0] > _MIN_STEP_FRACTION)
        active, step = active[continues], step[continues]
        if not len(active):
            break
        trial = theta[active]
        # A long step can reach a region where the mean is flat, from which Newton's method does not return.
        max_fraction = (2 + abs(trial[:, :count]).max(1)) / abs(step).max(1)
        trial[:, :count] += fraction[active] * np.minimum(1, max_fraction)[:, None] * step
        mean, trial_jacobian = moment(family.select(active), trial)
        remainder = solve_linear_systems(jacobian[active], (target[active] - mean)[:, :, None])[:, :, 0]
        improved = np.linalg.norm(remainder, axis=1) < np.linalg.norm(step, axis=1)
        moved = active[improved]
        theta[moved], residual[moved] = trial[improved], target[moved] - mean[improved]
        jacobian[moved] = trial_jacobian[improved, :, :count]
        fraction[active] = np.where(improved[:, None], np.minimum(1, 2 * fraction[active]), fraction[active] / 4)
    return solution


def match_means_from_one_start(moment: Moment, family: BoundFamily, start: Array, target: Array) -> Array:
    """Like `match_means` with one row `start`. Where θ is one function of a scalar target, interpolate a start."""
    starts = np.tile(start, (len(target), 1))
    if target.shape[1] == 1 and not family.varying_names and len(target) > 4 * _INTERPOLATION_NODE_COUNT:
        from scipy.interpolate import PchipInterpolator

        ranks = (len(target) - 1) * (1 - np.cos(np.linspace(0, np.pi, _INTERPOLATION_NODE_COUNT))) / 2
        nodes = np.unique(np.sort(target[:, 0])[ranks.round().astype(int)])
        values = match_means(moment, family, starts[: len(nodes)], nodes[:, None])[:, 0]
        if not np.isfinite(values).all():
            return np.full(starts.shape, np.nan)
        starts[:, 0] = PchipInterpolator(nodes, values)(target[:, 0]) if len(nodes) > 1 else values[0]
    return match_means(moment, family, starts, target)
