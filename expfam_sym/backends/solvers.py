"""A root finder and a Newton solver with a bounded number of iterations. Their callers supply the derivatives."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from expfam_sym.backends.arithmetic import _get_error_limit, _TracedBackend, _widen_arrays
from expfam_sym.backends.fixed_quadrature import _get_coordinate_limit, _map_double_exponential
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.rules import _invert_definite, _invert_fisher
from expfam_sym.backends.shapes import (
    _all_finite,
    _broadcast_batch_shapes,
    _broadcast_to,
    _concatenate_blocks,
    _expand_mask,
    _reduce_all,
    _reduce_last_axis,
    _split_blocks,
    _to_tuple,
)
from expfam_sym.kernels.blocks import _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function
from expfam_sym.kernels.root import _find_root

# Bisection leaves a bracket of relative width 2e-4 to 1e-1, and each step of false position gains that factor.
_BISECTION_COUNT = 16
_FALSE_POSITION_COUNT = 5
_MAX_NEWTON_ITERATIONS = 80


def _find_monotone_root(xp: Any, residual: _Function, lower: Array, upper: Array, inputs: Sequence[Array]) -> Any:
    """Return the zero of the monotone formula `residual` in (lower, upper) and its error bound, or nan."""
    if not isinstance(xp, _TracedBackend):
        return _find_root(xp, residual, lower, upper, inputs)

    def evaluate_residual(s: Array) -> tuple[Array, Array]:
        u = _map_double_exponential(xp, s, lower, upper)[0]
        value, bound = residual(xp, u, *inputs)
        return u, xp.select(xp.number(bound) < math.inf, value, math.nan)

    first, second = (evaluate_residual(xp.number(s))[1] for s in (-1.1, 1.3))
    sign, zeros = xp.select(second > first, 1, -1), _broadcast_to(xp.number(0), first.shape)

    def bisect_bracket(state: tuple[Array, ...]) -> tuple[Array, ...]:
        s = state[0] * 0.499 + state[3] * 0.501  # never exactly 0, where a formula may be 0/0
        u, value = evaluate_residual(s)
        is_left = (sign * value < 0) | xp.isnan(value) & (s < 0)  # after an overflow, return towards s = 0
        point = s, u, value
        left = (xp.select(is_left, new, old) for new, old in zip(point, state[:3], strict=True))
        return (*left, *(xp.select(is_left, old, new) for new, old in zip(point, state[3:], strict=True)))

    limit, unknown = zeros + _get_coordinate_limit(xp), zeros + math.nan
    state = _Framework.iterate_update(
        bisect_bracket, (-limit, unknown, unknown, limit, unknown, unknown), _BISECTION_COUNT
    )
    _, a, value_a, _, b, value_b = state
    inverse_slope = (b - a) / (value_b - value_a)

    def refine_root(state: tuple[Array, ...]) -> tuple[Array, ...]:
        value, bound = residual(xp, state[0], *inputs)
        step = value * inverse_slope
        return state[0] - step, abs(step) / xp.eps * abs(b - a) / (abs(a) + abs(b)) + abs(bound * inverse_slope)

    return _Framework.iterate_update(refine_root, (a - value_a * inverse_slope, zeros), _FALSE_POSITION_COUNT)


class _NewtonState(NamedTuple):
    """Each field has the entries of θ, or one number, along its last axis."""

    theta: Array
    objective: Array  # A(θ) − θ·μ
    residual: Array  # μ − ∇A(θ)
    fisher: Array  # flattened
    step: Array
    noise: Array  # the rounding error of `step`
    damping: Array
    barrier_weight: Array


def _invert_mean_map(
    cumulants: _Function,
    start: Any,
    inputs: Sequence[Any],
    ranks: Sequence[int],
    symmetric: Sequence[bool],
    bounds: Sequence[Any] = (),
) -> tuple[Array, ...]:
    """Return the blocks of θ with ∇A(θ) = μ, or nan, by damped Newton steps on the convex A(θ) − θ·μ.

    `inputs` are the blocks of μ and then the constants. `cumulants(*theta, *constants)` gives A, ∇A and ∇²A, which
    are nan outside the natural space. `bounds` are the lower and then the upper bounds of scalar blocks. ∇A may stay
    finite at those, so a step that would cross one is computed again with a logarithmic barrier.
    """
    output_xp, count, batch_shape = _TracedBackend(*inputs), len(symmetric), _broadcast_batch_shapes(inputs, ranks)
    inputs, ranks, limit = _widen_arrays(inputs), ranks[:count], _get_error_limit(output_xp)
    xp, shapes = _TracedBackend(*inputs), [tuple(shape) for shape in _get_core_shapes(inputs[:count], ranks)]
    target = _concatenate_blocks(inputs[:count], ranks)

    def sum_products(a: Array, b: Array) -> Array:
        return _reduce_last_axis("sum", a * b)[..., None]

    def holds_for_all(mask: Array) -> Array:
        return _reduce_all(mask, 1)[..., None]

    def is_finite(x: Array) -> Array:
        return holds_for_all(abs(x) < math.inf)

    def evaluate_iterate(theta: Array, damping: Array, barrier_weight: Array) -> _NewtonState:
        log_partition, mean, fisher = cumulants(*_split_blocks(theta, shapes), *inputs[count:])
        residual = target - _concatenate_blocks(_to_tuple(mean), ranks)
        inverse = xp.select(
            _expand_mask(_all_finite([fisher], [2]), 2), _invert_fisher(fisher, shapes, symmetric), math.nan
        )
        step = sum_products(inverse, residual[..., None, :])[..., 0]
        mean_error = 4 * xp.eps * (abs(target) + xp.sqrt(abs(fisher.diagonal(0, -2, -1))))
        noise = sum_products(abs(inverse), mean_error[..., None, :])[..., 0]
        objective, flat_fisher = (
            log_partition[..., None] - sum_products(theta, target),
            _concatenate_blocks([fisher], [2]),
        )
        return _NewtonState(theta, objective, residual, flat_fisher, step, noise, damping, barrier_weight)

    def is_active(state: _NewtonState) -> Array:
        is_converged = holds_for_all(abs(state.step) <= state.noise + limit / 2 * abs(state.theta))
        return ~is_converged & is_finite(state.step) & (state.damping < 1e30)

    def compute_barrier(theta: Array) -> tuple[Array, Array, Array]:
        """Return −Σ log(distance to a finite bound), its negated gradient, and the diagonal of its Hessian."""
        below, above = (1 / abs(theta - bound) for bound in box)
        value = xp.log(xp.select(below > 0, below, 1) * xp.select(above > 0, above, 1))
        return sum_products(value, 1), below - above, below * below + above * above

    def avoid_bounds(state: _NewtonState) -> tuple[Array, Array]:
        """Return the barrier's weight, which is 0 unless the Newton step crosses a bound, and the step with it."""
        end, identity = state.theta + state.step, xp.eye(count)
        weight = xp.select(holds_for_all((box[0] < end) & (end < box[1])), 0, state.barrier_weight)
        _, force, curvature = compute_barrier(state.theta)
        hessian = state.fisher.reshape(*batch_shape, count, count) + (weight * curvature)[..., None] * identity
        return weight, sum_products(_invert_definite(hessian), (state.residual + weight * force)[..., None, :])[..., 0]

    def update_state(state: _NewtonState) -> _NewtonState:
        weight, step = avoid_bounds(state) if bounds else (0, state.step)

        def add_barrier(point: _NewtonState) -> tuple[Array, Array]:
            value, force, _ = compute_barrier(point.theta) if bounds else (0, 0, 0)
            return point.objective + weight * value, point.residual + weight * force

        objective, residual = add_barrier(state)
        decrement = abs(sum_products(step, residual))
        # With damping 1, this step size is exact for a logarithmic barrier.
        move = step / (1 + state.damping * xp.sqrt(decrement))
        barrier_weight = xp.select(decrement < weight / 4, weight / 8, state.barrier_weight)
        trial = evaluate_iterate(state.theta + move, state.damping / 4, barrier_weight)
        trial_objective, trial_residual = add_barrier(trial)
        initial, final = sum_products(residual, move), sum_products(trial_residual, move)
        # By convexity a slope that is still downhill proves progress, even where rounding hides it in A.
        is_better = (final >= 0) | (trial_objective < objective - initial / 10)
        is_better = (is_better | (initial < 1e-3) & (final > -initial / 2)) & is_finite(trial.step)
        rejected = state._replace(damping=3 * state.damping + 2 / xp.sqrt(decrement))  # a third of the step
        is_running = is_active(state)
        fields = zip(trial, rejected, state, strict=True)
        return _NewtonState(*(xp.select(is_running, xp.select(is_better, a, b), old) for a, b, old in fields))

    box = [_concatenate_blocks(list(map(xp.number, side)), [0] * count) for side in itertools.batched(bounds, count)]
    blocks = [
        _broadcast_to(xp.number(x), batch_shape + shape) for x, shape in zip(_to_tuple(start), shapes, strict=True)
    ]
    ones = _broadcast_to(xp.number(1), (*batch_shape, 1))
    state = evaluate_iterate(_concatenate_blocks(blocks, ranks), ones, ones)
    state = _Framework.iterate_update(update_state, state, _MAX_NEWTON_ITERATIONS, is_active)
    # As in NumPy, the error may include the effect of rounding μ, provided that half of the digits are left.
    scale = abs(state.theta) + 1
    is_accurate = (abs(state.step) <= limit * scale + state.noise) & (state.noise <= math.sqrt(limit) * scale)
    # Against a barrier the step is small in absolute terms far from the solution, but the Newton decrement is not.
    is_accurate = holds_for_all(is_accurate) & (abs(sum_products(state.step, state.residual)) <= limit)
    return _split_blocks(output_xp.number(xp.select(is_accurate, state.theta + state.step, math.nan)), shapes)
