"""Maximum likelihood along a curve, where the likelihood need not be concave."""

import numpy as np

from expfam_sym.kernels.newton import _all_entries, _Iterate, _minimize_objective
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function
from expfam_sym.kernels.root import _map_from_reals, _map_to_reals

_OBJECTIVE_RTOL = 1e-9  # values of a likelihood that are this close may differ by its quadrature error alone

_DIFFERENCE_STEP = 1e-5  # in standard errors: about the cube root of the rounding error, as suits central differences

_MIN_CURVATURE = 1e-9  # of the scaled Hessian: a smaller eigenvalue may be the error of those differences

_NEIGHBOR_DISTANCE = 1e-4  # in standard errors, at which the objective has fallen by more than its rounding

_MAX_LOG_STEP = 8  # in the logarithm or logit of a bounded parameter


@np.errstate(all="ignore")
def _maximize_objective(objective: _Function, bounds: Array, starts: Array) -> Array:
    """Return the vector of parameters, each between its bounds, at which the objective is greatest.

    `objective(points)` gives its values and gradients at a row of parameters each. All `starts` are followed at once.
    A bound is closed if the objective is a number there, and open if it is nan.
    """
    lower, upper = np.array(bounds, float).T
    values, points, is_maximum = _find_local_maxima(objective, lower, upper, np.array(starts, float))
    highest, best = np.fmax.reduce(values), np.where(is_maximum, values, -np.inf).argmax()
    if not (is_maximum[best] and values[best] >= highest - _OBJECTIVE_RTOL * (1 + abs(highest))):
        raise ValueError("the likelihood has no maximum: it keeps rising towards the edge of the parameter space")
    return points[best]


def _evaluate_rows(objective: _Function, points: Array, mask: Array) -> tuple[Array, Array]:
    """Return the values and gradients at the `points` of the rows in `mask`, and nan in the other rows."""
    values, gradients = np.full(points.shape[:-1], np.nan), np.full(points.shape, np.nan)
    if (selected := points[mask]).size:
        value, gradient = objective(selected.reshape(-1, points.shape[-1]))
        values[mask], gradients[mask] = value.reshape(selected.shape[:-1]), gradient.reshape(selected.shape)
    return values, gradients


def _compute_descent_step(hessian: Array, slope: Array, scale: Array) -> tuple[Array, Array, Array]:
    """Return the step that lowers the loss, the standard errors, and whether the loss curves upwards."""
    diagonal = hessian.diagonal(0, -2, -1)
    scale = np.where(diagonal != 0, abs(diagonal) ** -0.5, scale)
    scaled = hessian * scale[:, None] * scale[..., None]
    is_finite = np.isfinite(scaled).all((1, 2))[:, None]
    curvatures, axes = np.linalg.eigh(np.where(is_finite[..., None], scaled, 0))
    # Where the loss curves downwards, Newton's step would lead up: take the curvature's magnitude alone.
    step = -scale * np.matvec(axes, np.vecmat(scale * slope, axes) / np.maximum(abs(curvatures), _MIN_CURVATURE / 1000))
    is_saddle = (curvatures[:, :1] < 0) & _all_entries(abs(step) < _DIFFERENCE_STEP * scale)
    step = np.where(is_saddle, scale * axes[..., 0], step)
    return np.where(is_finite, step, np.nan), scale, curvatures[:, :1] > _MIN_CURVATURE


def _find_local_maxima(objective: _Function, lower: Array, upper: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Return the values, the points, and which are local maxima. A parameter that starts on a bound is fixed."""
    is_bounded, is_free = np.isfinite(lower) | np.isfinite(upper), (lower < starts) & (starts < upper)
    axes = np.vstack([np.eye(len(lower)), -np.eye(len(lower))])

    def evaluate_loss(u: Array, mask: Array) -> tuple[Array, Array, Array]:
        """Return the points, the loss and its slope, for several coordinates in each row."""
        points = np.where(is_bounded, _map_from_reals(_DOUBLE, u, lower, upper), u)
        points = np.where(is_free[:, None], points, starts[:, None])
        values, gradients = _evaluate_rows(objective, points, mask)
        jacobian = np.where(is_bounded, 1 / (1 / (points - lower) + 1 / (upper - points)), 1)
        return points, -values, np.where(is_free[:, None], -gradients * jacobian, 0)

    def evaluate_iterate(u: Array, current: _Iterate) -> _Iterate:
        _, loss, slopes = evaluate_loss(u[:, None], (u != current.theta).any(1))
        is_lower = loss <= current.objective + _OBJECTIVE_RTOL * (1 + abs(loss))
        scale, resolution = current.scale_factors, _DOUBLE.eps * (abs(u) + is_bounded)
        increments = np.maximum(_DIFFERENCE_STEP * np.where(is_bounded, np.minimum(scale, 1), scale), 512 * resolution)
        neighbors = u[:, None] + axes * increments[:, None]
        forward, backward = np.split(evaluate_loss(neighbors, (is_lower & (loss > -np.inf))[:, 0])[2], 2, 1)
        hessian = (forward - backward) / (4 * increments[..., None])
        hessian = np.where(is_free[:, None] & is_free[..., None], hessian + hessian.mT, axes[: len(lower)])
        step, scale, is_solved = _compute_descent_step(hessian, slopes[:, 0], scale)
        step *= np.minimum(1, _MAX_LOG_STEP / np.max(abs(step) * is_bounded, 1, initial=1, keepdims=True))
        step = np.where(is_lower & np.isfinite(loss), step, np.nan)
        tolerance = np.where(is_bounded, np.minimum(scale, 1), scale) * _OBJECTIVE_RTOL + 4 * resolution
        return _Iterate(u, loss, slopes[:, 0], step, tolerance / _DOUBLE.eps, scale, is_solved)

    u = np.where(is_free, np.where(is_bounded, _map_to_reals(_DOUBLE, starts, lower, upper), starts), 0)
    first = evaluate_iterate(u, _Iterate(np.nan, np.inf, u, u, u, np.where(is_bounded, 1, abs(u) + 1e-3), False))
    last, converged, _ = _minimize_objective(_DOUBLE, evaluate_iterate, lambda _: np.True_, first, 0)
    u, converged = np.where(converged, last.theta + last.step, last.theta), converged[:, 0]
    points, losses, _ = (result[:, 0] for result in evaluate_loss(u[:, None], np.ones(len(u), bool)))
    # A plateau that the objective approaches for ever has small steps too, but no decrease around it.
    offsets = axes * (last.scale_factors * _NEIGHBOR_DISTANCE * np.sqrt(1 + abs(losses[:, None])))[:, None]
    is_flat = (evaluate_loss(last.theta[:, None] + offsets, converged)[1] <= losses[:, None]) & np.tile(is_free, 2)
    results = -losses, points, converged & ~is_flat.any(1)
    # A parameter on its way to a closed bound would never arrive.
    nearest = np.where(upper - points < points - lower, upper, lower)
    trials = np.where(axes[: len(lower)] * is_bounded, nearest[:, None], points[:, None])
    is_better = -_evaluate_rows(objective, trials, ~converged)[0] <= (losses + 64 * _DOUBLE.eps * abs(losses))[:, None]
    if len(rows := np.flatnonzero((is_better := is_better & is_free & is_bounded).any(1))):
        on_bounds = _find_local_maxima(objective, lower, upper, trials[rows, is_better[rows].argmax(1)])
        for result, replacement in zip(results, on_bounds, strict=True):
            result[rows] = replacement
    return results
