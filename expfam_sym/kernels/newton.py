"""Minimization by damped Newton steps, and its use on the convex A(θ) − θ·μ to find the θ at which ∇A is μ."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.kernels.blocks import _flatten_blocks, _flatten_entries, _get_core_shapes, _unflatten_blocks
from expfam_sym.kernels.hessians import _invert_hessian
from expfam_sym.kernels.plain_newton import _take_plain_steps
from expfam_sym.kernels.precision import _DOUBLE, _EXTENDED, Array, _all, _any, _Function, _get_mpmath

_MAX_ITERATIONS = 200  # steps that double in length cross the range of float64 in fewer

_FIRST_QUADRATURE_ITERATIONS = 30  # a longer search is mostly creeping along a boundary, so other starts come first

_POLISH_BITS = 80  # for a last step, where long double is float64

_MAX_RECENT_ITERATES = 16  # one evaluation makes a few searches at each precision

_MAX_REJECTIONS = 40  # net of accepted steps; so many halvings leave a step of no length

_MIN_BOUNDARY_STEPS = 16  # Newton's steps between a solution and the boundary that lies behind it

_RESIDUAL_RTOL = 1e-6  # of ∇A − μ, relative to μ and to the deviation of T, at a θ that counts as a solution

_SEPARATION_SCALE = 1e9  # a θ that is this large, and still this far from the solution, is taken to diverge

_MAX_CLOSED_TOLERANCE = 1e-12  # no quadrature reaches it

_RECENT_ITERATES: dict[tuple[Any, ...], Array] = {}  # the last θ of recent searches in mpmath


class _Iterate(NamedTuple):
    """Each has the entries of θ along its last axis, which for `objective` and `is_solved` has length 1."""

    theta: Array
    objective: Array
    gradient: Array  # of the objective
    step: Array
    step_error: Array  # the error bound of the step
    scale_factors: Array  # the change in each entry that changes the objective by about 1
    is_solved: Array  # whether a negligible step shows a minimum: against a barrier it may not


def _all_entries(mask: Array) -> Array:
    return np.logical_and.reduce(mask, -1, keepdims=True)


def _sum_entries(terms: Array) -> Array:
    return np.add.reduce(terms, -1, keepdims=True)


def _select_iterate(xp: Any, mask: Array, first: _Iterate, second: _Iterate) -> _Iterate:
    return _Iterate(*(xp.where(mask, x, y) for x, y in zip(first, second, strict=True)))


def _compute_max_step(xp: Any, is_in_domain: _Function, theta: Array, displacement: Array) -> Array:
    """Return the fraction of a step to take: 1, or nearly t/(1 + t) for a boundary at t, as suits a log barrier."""
    if _all(is_feasible := is_in_domain(theta + displacement)):
        return 1
    low, high = xp.where(is_feasible, 1, 0), xp.number(np.ones(is_feasible.shape))
    for _ in range(60):
        if not _any(is_open := high - low > low * xp.maximum(low / 2, 1e-9)):
            break
        middle = xp.where(low > 0, xp.sqrt(low) * xp.sqrt(high), high * xp.maximum(xp.minimum(high, 0.5), 1e-30))
        is_middle_feasible = is_in_domain(theta + middle * displacement)
        low, high = (
            xp.where(is_open & is_middle_feasible, middle, low),
            xp.where(is_open & ~is_middle_feasible, middle, high),
        )
    return xp.where(is_feasible, 1, low / (1 + low))


def _project_step(
    is_in_domain: _Function, theta: Array, step: Array, residual: Array, hessian: Array, scale_factors: Array
) -> Array:
    """Return Newton's step, or the one in the entries that are free to move, if that predicts a larger decrease.

    Where ∇A stays finite on the boundary of the natural space, nothing repels the search, and it would stall there.
    """
    if _all((fraction := _compute_max_step(_DOUBLE, is_in_domain, theta, step)) == 1):
        return step
    axes = np.eye(theta.shape[-1])
    is_free = np.concatenate([is_in_domain(theta + 4 * fraction * step * axis) for axis in axes], -1) | (fraction == 1)
    scaled = hessian * scale_factors[..., None] * scale_factors[..., None, :]
    reduced = np.where(is_free[..., None] & is_free[..., None, :], scaled + 1e-15 * axes, axes)
    other = scale_factors * _DOUBLE.cho_solve_vector(_DOUBLE.cholesky(reduced), is_free * scale_factors * residual)
    return np.where(
        (fraction < 1) & (_sum_entries(other * residual) > 2 * fraction * _sum_entries(step * residual)), other, step
    )


def _is_separating(theta: Array, residual: Array, hessian: Array) -> Array:
    """Return where θ shows that μ is outside the mean space: a huge θ holds θ·T at its supremum, and θ·μ is higher."""
    variance = np.vecdot(theta, np.matvec(hessian, theta))[..., None]
    is_concentrated = (abs(theta).max(-1, keepdims=True) > _SEPARATION_SCALE) & (variance < _SEPARATION_SCALE**0.5)
    return is_concentrated & (
        _sum_entries(theta * residual) > _SEPARATION_SCALE + 1e-6 * _sum_entries(abs(theta * residual))
    )


def _minimize_objective(
    xp: Any,
    evaluate: _Function,
    is_in_domain: _Function,
    iterate: _Iterate,
    tolerance: float,
    iteration_count: int = _MAX_ITERATIONS,
) -> Any:
    """Return the last iterate, where it has converged, and where the search was still active.

    `evaluate(theta, current)` gives the iterate at a trial point, with a step of nan to reject it. Unless the objective
    is convex, it must reject a point that is higher than the `current` one.
    """
    active = _all_entries(abs(iterate.step) < np.inf)
    converged, length, rejection_count = active & False, 1, 0
    floor = tolerance or xp.eps**2  # an entry whose solution is 0 never converges in relative terms
    for _ in range(iteration_count):
        theta, objective, gradient, step, step_error, scale_factors, is_solved = iterate
        magnitude, step_size = abs(theta), abs(step)
        scale = magnitude + xp.minimum(scale_factors, 1)
        is_stationary = active & _all_entries(step_size <= xp.eps * (4 * magnitude + step_error) + floor * scale)
        if tolerance and _any(is_stationary):  # next to a boundary where ∇²A diverges, every step away from it is tiny
            is_stationary &= is_in_domain(theta - _MIN_BOUNDARY_STEPS * step)
        if _any(is_stationary):
            is_interior = is_in_domain(theta - gradient * scale_factors * scale_factors)
            converged = converged | is_stationary & (is_solved != 0) & is_interior
            rejection_count = rejection_count + 4 * is_stationary
            active = active & ~converged
            if not _any(active):
                break
        displacement = step
        if _any(length != 1):
            # While some entries grow by a factor at each step, a longer step is for those alone.
            is_diverging = (step * theta > 0.3 * magnitude * magnitude) & (magnitude > 1)
            displacement = step * xp.where(is_diverging | _all_entries(~is_diverging), length, xp.minimum(length, 1))
        if not _all(active):
            displacement = xp.where(active, displacement, 0)
        fraction = _compute_max_step(xp, is_in_domain, theta, displacement)
        trial = theta + (displacement := fraction * displacement)
        active = (
            active
            & (rejection_count < _MAX_REJECTIONS)
            & ~_all_entries(trial == theta)
            & _all_entries(abs(trial) < 1e305)
        )
        if not _any(active):
            break
        try:
            new = evaluate(trial, iterate)
        except ZeroDivisionError:  # in mpmath, which has one element at a time
            new = iterate._replace(step=step * xp.nan)
        descent, remaining = (
            _sum_entries(gradient * displacement),
            _sum_entries(new.gradient * displacement),
        )
        # By convexity a negative directional derivative proves progress, even where rounding hides it in A.
        is_accepted = (remaining <= 0) | (new.objective < objective + descent / 10)
        is_accepted |= (descent > -1e-3) & (remaining < -descent / 2)
        is_accepted &= active & (descent < 0) & _all_entries(abs(new.step) < np.inf)
        is_slow = (remaining < descent * xp.divide(0.3, 1 + xp.maximum(length - 1, 0) ** 2)) | (length > 1) & (
            remaining < 0
        )
        longer = xp.where(is_slow & (fraction == 1), 2 * length, 1)
        if _any(length < 1):  # after a shortened step the next may be only a few times as long
            max_length = xp.divide(4 * _sum_entries(abs(displacement)), _sum_entries(abs(new.step)))
            longer = xp.where(length < 1, xp.minimum(max_length, 1), longer)
        rejection_count = np.maximum(rejection_count + np.where(is_accepted, -0.7, 1), 0)
        if _all(is_accepted):
            iterate, length = new, longer
        else:
            iterate = _select_iterate(xp, is_accepted, new, iterate)
            # The length at which no entry of θ grows more than a few times over.
            bounded_length = xp.divide(4 * (1 + magnitude.max(-1, keepdims=True)), step_size.max(-1, keepdims=True))
            shorter = xp.where(length > 1, xp.maximum(length / 8, 1), xp.minimum(length * fraction / 2, bounded_length))
            length = xp.where(is_accepted, longer, shorter)
    return iterate, converged, active


@np.errstate(all="ignore")
def _solve_mean_equation(
    xp: Any,
    derivatives: _Function,
    allowed: _Function,
    start: Any,
    mu: Sequence[Array],
    ranks: Sequence[int],
    *,
    tolerance: float = 0,
    limit: bool = False,
    initial_region: _Function | None = None,
) -> tuple[Any, Any]:
    """Return the blocks of θ and their error bounds; nan where there is no solution.

    `derivatives(xp, *theta)` gives A, ∇A, ∇²A and the error bound of ∇A. A `tolerance` stops the search early
    where they are slow in mpmath; one above `_MAX_CLOSED_TOLERANCE` says that they are integrals, which no wider type
    would improve.
    With `limit`, a θ is returned wherever the objective has converged, though θ may not have.
    An `initial_region`, which is a part of the `allowed` θ, is searched first.
    """
    cores = _get_core_shapes(mu, ranks)
    target = _flatten_blocks(mu, cores)
    is_multiprecision, is_quadrature = xp.eps < _DOUBLE.eps**2, tolerance > _MAX_CLOSED_TOLERANCE
    is_costly = bool(tolerance) and not is_quadrature

    def is_in_domain(theta: Array) -> Array:
        blocks = _unflatten_blocks(theta, cores)
        return (
            allowed(*blocks) & (initial_region(*blocks) if initial_region else True) & np.ones(theta.shape[:-1], bool)
        )[..., None]

    def evaluate_iterate(theta: Array, _: Any = None, xp: Any = xp) -> _Iterate:
        a, gradient, hessian, error_bound = derivatives(xp, *_unflatten_blocks(theta, cores))
        residual = target - _flatten_entries(gradient, cores)
        scale_factors, multiply, multiply_magnitudes = _invert_hessian(xp, hessian)
        step = multiply(residual)
        if tolerance:
            step = _project_step(is_in_domain, theta, step, residual, hessian, scale_factors)
        if is_quadrature:
            step = np.where(_is_separating(theta, residual, hessian), 0, step)
        error_bound, magnitude = _flatten_entries(error_bound, cores), abs(target - residual)
        step_error = multiply_magnitudes(error_bound + magnitude * (8 if tolerance else 2))
        if is_costly:  # no later precision will tell that ∇A has cancelled
            step_error = np.where(
                xp.eps * error_bound > 1e-10 * (magnitude + np.minimum(1 / scale_factors, 1)), np.inf, step_error
            )
        objective = np.asarray(a)[..., None] - _sum_entries(theta * target)
        is_solved = _all_entries(abs(residual) <= _RESIDUAL_RTOL * (abs(target) + xp.divide(1, scale_factors)))
        return _Iterate(theta, objective, -residual, step, step_error, scale_factors, is_solved)

    def split_blocks(theta: Array, error_bound: Array) -> tuple[Any, Any]:
        blocks, error_bounds = (
            _unflatten_blocks(theta, cores),
            _unflatten_blocks(np.broadcast_to(error_bound, theta.shape), cores),
        )
        return (blocks, error_bounds) if len(cores) > 1 else (blocks[0], error_bounds[0])

    start = xp.number(_flatten_entries(start, cores)) + 0 * target
    if not (tolerance or is_multiprecision or 2 in ranks):  # a symmetric block makes ∇²A singular
        theta, error_bound, is_solved = _take_plain_steps(derivatives, allowed, start, target, cores)
        if xp is _DOUBLE and _all(is_solved):
            return split_blocks(theta, error_bound)
        start = xp.where(is_solved, theta, start)
    iterate = evaluate_iterate(start)
    if is_multiprecision:  # resume from the iterate of the previous precision, if that is any better
        key = (derivatives.__code__, *map(float, target.flat))
        if (earlier := _RECENT_ITERATES.pop(key, None)) is not None and _all(
            is_in_domain(earlier := xp.number(earlier))
        ):
            other = evaluate_iterate(earlier)
            iterate = other if _all(other.objective < iterate.objective) and _all(abs(other.step) < np.inf) else iterate
    iteration_count = _FIRST_QUADRATURE_ITERATIONS if is_quadrature and not initial_region else _MAX_ITERATIONS
    iterate, converged, is_active = _minimize_objective(
        xp, evaluate_iterate, is_in_domain, iterate, tolerance, iteration_count
    )
    if is_multiprecision:
        if len(_RECENT_ITERATES) > _MAX_RECENT_ITERATES:
            _RECENT_ITERATES.clear()
        _RECENT_ITERATES[key] = iterate.theta
    # At θ = 0 the mass is spread over a bounded support, however far off that lies. −1/μ has the right scale.
    restarts = [start] * bool(initial_region) + (
        [0 * target, -1 / target] if tolerance and not is_multiprecision else []
    )
    restarts += [np.where(is_active, iterate.theta, np.nan)] if iteration_count < _MAX_ITERATIONS else []
    initial_region = None
    for restart in restarts:
        if _any(needs_restart := ~converged & _all_entries(abs(restart) < np.inf) & is_in_domain(restart)):
            first = evaluate_iterate(xp.where(needs_restart, restart, iterate.theta))
            other, has_converged, _ = _minimize_objective(xp, evaluate_iterate, is_in_domain, first, tolerance)
            is_better = needs_restart & (has_converged | is_quadrature & (other.objective < iterate.objective))
            iterate, converged = _select_iterate(xp, is_better, other, iterate), converged | has_converged
    if is_costly and xp is _DOUBLE and _any(converged):  # such functions are off by some ulps in float64
        wider = _EXTENDED if _EXTENDED.eps < xp.eps else _get_mpmath(_POLISH_BITS)
        with contextlib.suppress(ZeroDivisionError):
            iterate = iterate._replace(
                step=np.asarray(evaluate_iterate(wider.number(iterate.theta), xp=wider).step, float)
            )
    theta, error_bound = iterate.theta + iterate.step, iterate.step_error
    if limit and not tolerance and _any(converged):
        # The objective is stationary, so its error is of second order. This step in one entry changes it as much.
        gradient_error = _flatten_entries(derivatives(xp, *_unflatten_blocks(iterate.theta, cores))[3], cores)
        gradient_error = gradient_error + 2 * abs(target)
        equivalent_step = xp.sqrt(_sum_entries(error_bound * gradient_error)) * iterate.scale_factors
        has_digit = _all_entries(xp.eps * error_bound < abs(theta) / 2)
        error_bound = xp.where(has_digit, xp.minimum(equivalent_step, error_bound), error_bound)
    is_determined = _all_entries(xp.eps * error_bound < 1e-3 * (abs(theta) + 1))
    # On the boundary of the mean space θ diverges until the step is all rounding error.
    is_last_precision = bool(is_quadrature or (is_multiprecision if tolerance else xp.eps < 1e-300))
    if tolerance or is_last_precision:
        converged, error_bound = converged & is_determined, 0 * theta if tolerance else error_bound
    if limit and _any(
        has_limit := ~(converged & is_determined)
        & ~_all_entries(iterate.step == 0)
        & (-_sum_entries(iterate.gradient * iterate.step) < max(tolerance, 1e-9) * 1e-6)
    ):
        converged, theta, error_bound = (
            converged | has_limit,
            xp.where(has_limit, iterate.theta, theta),
            xp.where(has_limit, 0, error_bound),
        )
    if not _all(converged):
        # A search that diverged towards infinity, far from its target, would do so in any precision; so would one
        # that has failed with many digits.
        has_diverged = ~_all_entries(abs(iterate.theta) < (1e302 if is_multiprecision else 1e100)) & ~_all_entries(
            abs(iterate.gradient) <= 1e-11 * (1 + abs(target))
        )
        is_final = has_diverged | is_last_precision | is_active & bool(is_multiprecision)
        theta, error_bound = (
            xp.where(converged, theta, xp.nan),
            xp.where(converged, error_bound, xp.where(is_final, -xp.inf, xp.nan)),
        )
    return split_blocks(theta, error_bound)
