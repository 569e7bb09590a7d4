"""Newton's method with a line search, for every regression model."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from expfam_sym.stats.arrays import Array
from expfam_sym.stats.linalg import Cholesky
from expfam_sym.stats.regression.lasso import compute_proximal_step
from expfam_sym.stats.regression.model import Curvature
from expfam_sym.stats.regression.objective import LikelihoodState, Objective

MAX_ITERATIONS = 150
# The decrement is stepᵀ·information·step divided by `Objective.scale`: twice the predicted gain per row.
# The final step is still taken. With the exact Hessian it squares the error; with another matrix it only shrinks it.
NEWTON_TOLERANCE, SCORING_TOLERANCE = 1e-13, 1e-16
# A final step below this changes the information by about 3e-8, so that it is not evaluated again.
REUSE_TOLERANCE = 1e-15
# A decrement below this that has stopped shrinking is rounding error.
STAGNATION_TOLERANCE = 1e-10
# A small decrement alone does not show convergence, since under separation it vanishes while β diverges. There the
# information shrinks by a constant factor at every step. So its Cholesky pivots must have settled to this log ratio.
PIVOT_TOLERANCE = 0.02
# A trend in the pivots is a log ratio beyond this in several consecutive steps.
TREND_LOG_RATIO, TREND_STEP_COUNT = 0.1, 3
# Divergence is tested below this decrement if the steps keep their length, since the scores of a parameter that tends
# to infinity soon cancel. Otherwise it is tested once the gain over all rows is below the second tolerance.
DIVERGENCE_TOLERANCE, TOTAL_DIVERGENCE_TOLERANCE = 1e-6, 1e-7
# A step that the boundary of the parameter space cuts to less than this fraction has stalled there.
MIN_FEASIBLE_FRACTION = 1e-3
# A trial point whose pivots fall below this fraction has moved rows far into a flat tail.
MIN_PIVOT_RATIO = 0.03
MAX_STEP_HALVINGS = 50
# After a step that was cut to less than this fraction, a damped one is tried too.
MIN_UNDAMPED_FRACTION = 0.1
LOSS_RTOL = 1e-13
# The BFGS correction of the expected information starts below this decrement, and keeps this many steps.
SECANT_DECREMENT, SECANT_COUNT = 1e-3, 6

#: A step, and the decrease in the score over it.
type Secant = tuple[Array, Array]


class Status(Enum):
    CONVERGED = auto()
    INFEASIBLE_START = auto()
    SINGULAR = auto()
    STALLED = auto()
    ITERATION_LIMIT = auto()


class Solution(NamedTuple):
    """`information` is the matrix of the last step, if that step was too small to change it or a
    `tolerance` was given.
    """

    status: Status
    coefficients: Array
    iteration_count: int
    information: Cholesky | None = None
    last_step: Array = None


def minimize_objective(
    objective: Objective,
    start: Array,
    *,
    check_divergence: Callable[[LikelihoodState, Array], None] | None = None,
    stops_at_boundary: bool = False,
    tolerance: float | None = None,
    constraint: Array = None,
) -> Solution:
    """Iterate from `start` until the step is negligible and the information has settled.

    Parameters
    ----------
    check_divergence
        Called with the state and the step when the loss levels off along a direction. It may raise.
    stops_at_boundary
        Return STALLED as soon as the iterates approach the boundary of the parameter space.
    tolerance
        Stop at this decrement, whether or not the information has settled.
    constraint
        A vector whose product with the coefficients stays fixed.
    """
    if (state := objective.evaluate(start)) is None:
        return Solution(Status.INFEASIBLE_START, start, 0)
    is_exact = objective.model.has_exact_hessian
    secants: list[Secant] = []
    previous_pivots, previous_step, previous_decrement, shrink_count, growth_count = None, np.zeros(1), math.inf, 0, 0
    for iteration in range(1, MAX_ITERATIONS + 1):
        information = state.information
        is_convex = information.is_regular
        if not is_convex:
            information, is_convex = _replace_indefinite_information(objective, state, constraint)
            if not (is_convex or information.is_regular):
                return Solution(Status.SINGULAR, state.coefficients, iteration)
        step, decrement = _compute_step(objective, state, information, secants, constraint)
        if not is_convex and decrement < SCORING_TOLERANCE:
            return Solution(Status.SINGULAR, state.coefficients, iteration)
        pivots = information.pivots if objective.l1 is None else information.norms + 1e-150
        log_ratios = [math.inf] if previous_pivots is None else np.log(pivots / previous_pivots).tolist()
        smallest, largest = min(log_ratios), max(log_ratios)
        is_small = decrement < (NEWTON_TOLERANCE if is_exact else SCORING_TOLERANCE)
        # Under quadratic convergence the next decrement would be this one cubed over the last one squared.
        is_small |= is_exact and decrement**3 < NEWTON_TOLERANCE**2 * min(previous_decrement, 1e-3) ** 2
        is_small |= previous_decrement / 2 < decrement < STAGNATION_TOLERANCE
        if is_convex and (
            decrement < tolerance if tolerance else is_small and max(-smallest, largest) < PIVOT_TOLERANCE
        ):
            is_current = decrement < REUSE_TOLERANCE or tolerance
            return Solution(
                Status.CONVERGED, state.coefficients + step, iteration, information if is_current else None, step
            )
        shrink_count = shrink_count + 1 if smallest < -TREND_LOG_RATIO else 0
        growth_count = growth_count + 1 if TREND_LOG_RATIO < largest < math.inf else 0
        if check_divergence and shrink_count >= TREND_STEP_COUNT and decrement < DIVERGENCE_TOLERANCE:
            keeps_length = abs(step).max() > 0.98 * abs(previous_step).max()
            if keeps_length or decrement * objective.row_count < TOTAL_DIVERGENCE_TOLERANCE:
                check_divergence(state, step)
        trial, feasible_fraction = _search_line(objective, state, step, decrement)
        if constraint is None and _needs_damping(objective, state, step, trial):
            damped = _take_damped_step(objective, state, information)
            if damped and (trial is None or damped.loss < trial.loss):
                trial, feasible_fraction, secants = damped, 1.0, []
        is_near_boundary = feasible_fraction < MIN_FEASIBLE_FRACTION
        is_near_boundary |= growth_count >= 2 * TREND_STEP_COUNT and decrement < SECANT_DECREMENT
        if trial is None or (stops_at_boundary and is_near_boundary):
            return Solution(Status.STALLED, state.coefficients, iteration)
        if not is_exact:
            # The expected information is not the Hessian, and scoring alone may converge very slowly.
            secant = trial.coefficients - state.coefficients, state.score - trial.score
            secants = [*secants[1 - SECANT_COUNT :], secant] if decrement < SECANT_DECREMENT else []
        state, previous_pivots, previous_step, previous_decrement = trial, pivots, step, decrement
    return Solution(Status.ITERATION_LIMIT, state.coefficients, MAX_ITERATIONS)


def _replace_indefinite_information(
    objective: Objective, state: LikelihoodState, constraint: Array
) -> tuple[Cholesky, bool]:
    """Return a matrix that gives a descent direction, and whether the objective is locally convex after all."""
    matrix = state.information.matrix
    if constraint is not None:
        # Curvature along the constraint's normal does not change a constrained step.
        augmented = Cholesky(
            matrix + 1e4 * np.outer(constraint, constraint) / (constraint**2 @ abs(1 / matrix.diagonal()))
        )
        if augmented.is_regular:
            return augmented, True
    if objective.l1 is not None:
        # A coefficient that the lasso holds at zero needs no curvature.
        is_free = (state.coefficients != 0) | (objective.l1 == 0)
        reduced = np.where(np.outer(is_free, is_free), matrix, np.diag(abs(matrix.diagonal())))
        for candidate in (matrix, reduced):
            if _is_semidefinite(candidate):
                return Cholesky(candidate), True
    if objective.model.information_is_semidefinite:
        return state.information, False
    curvature = Curvature.EXPECTED if objective.model.information_name == "expected" else Curvature.OUTER_PRODUCT
    information = (objective.evaluate(state.coefficients, curvature) or state).information
    return information if information.is_regular else Cholesky(
        information.matrix + np.diag(abs(matrix.diagonal()))
    ), False


def _is_semidefinite(matrix: Array) -> bool:
    return Cholesky(matrix + np.diag(1e-9 * matrix.diagonal() + 1e-150)).is_regular


def _compute_step(
    objective: Objective, state: LikelihoodState, information: Cholesky, secants: Sequence[Secant], constraint: Array
) -> tuple[Array, float]:
    """Return the step and its decrement."""
    if objective.l1 is not None:
        step = compute_proximal_step(information.matrix, state.score, state.coefficients, objective.l1)
        return step, float(step @ information.matrix @ step) / objective.scale
    step = compute_bfgs_step(information, secants, state.score)
    if constraint is None:
        return step, float(step @ state.score) / objective.scale
    direction = compute_bfgs_step(information, secants, constraint)
    step = step - direction * (constraint @ step) / (constraint @ direction)
    return step, float(step @ information.matrix @ step) / objective.scale


def _search_line(
    objective: Objective, state: LikelihoodState, step: Array, decrement: float
) -> tuple[LikelihoodState | None, float]:
    """Halve the step until it is an improvement. Also return the fraction of it that stays in the parameter space."""
    feasible_fraction, error_bound = 1.0, LOSS_RTOL * (abs(state.loss) + objective.scale)
    for _ in range(MAX_STEP_HALVINGS):
        trial = objective.evaluate(state.coefficients + step)
        if trial is None:
            feasible_fraction /= 2
        else:
            is_improvement = trial.loss < state.loss - error_bound
            if not is_improvement and objective.l1 is not None:
                is_improvement = trial.loss <= state.loss + error_bound
            elif (
                not is_improvement
                and trial.loss
                <= state.loss
                + error_bound
                + DIVERGENCE_TOLERANCE * objective.scale * (decrement < DIVERGENCE_TOLERANCE)
            ):
                # Where rounding error hides the change in the loss, the slope still shows an overshoot.
                is_improvement = step @ trial.score >= -0.9 * (step @ state.score)
            if is_improvement and not _has_collapsed(trial.information, state.information, objective):
                return trial, feasible_fraction
        step = step / 2
    return None, feasible_fraction


def _needs_damping(objective: Objective, state: LikelihoodState, step: Array, trial: LikelihoodState | None) -> bool:
    """Return whether one predictor on its way to a bound may have cut the steps of the others short."""
    flags = objective.layout.are_dimensionless
    if len(flags) < 2 or not any(flags) or objective.l1 is not None:
        return False
    return trial is None or abs(trial.coefficients - state.coefficients).max() < MIN_UNDAMPED_FRACTION * abs(step).max()


def _take_damped_step(objective: Objective, state: LikelihoodState, information: Cholesky) -> LikelihoodState | None:
    """Add |score| to the curvature on a logarithmic scale, as affine scaling does. That keeps such a step near 1."""
    damping = objective.evaluate(state.coefficients, Curvature.DAMPING)
    assert damping
    step = Cholesky(information.matrix + damping.information.matrix).solve(state.score)
    return _search_line(objective, state, step, float(step @ state.score) / objective.scale)[0]


def _has_collapsed(trial: Cholesky, current: Cholesky, objective: Objective) -> bool:
    if not current.is_regular or objective.l1 is not None:
        return False
    if not trial.is_regular:
        return objective.model.information_is_semidefinite
    return not all((trial.pivots > MIN_PIVOT_RATIO * current.pivots).tolist())


def compute_bfgs_step(information: Cholesky, secants: Sequence[Secant], score: Array) -> Array:
    """Return the limited-memory BFGS step, with `information` as the initial estimate of the Hessian."""
    if not secants:
        return information.solve(score)
    *earlier, (step, score_decrease) = secants
    curvature = step @ score_decrease
    if not curvature > 0:
        return compute_bfgs_step(information, earlier, score)
    projection = step @ score / curvature
    remainder = compute_bfgs_step(information, earlier, score - projection * score_decrease)
    return remainder + (projection - score_decrease @ remainder / curvature) * step
