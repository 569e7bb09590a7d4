"""Why a likelihood has no maximum: it increases along a ray, or up to the boundary of the parameter space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from expfam_sym.errors import InvalidSpec, NoMaximum, NotConverged
from expfam_sym.stats.arrays import Array
from expfam_sym.stats.linalg import Cholesky, compute_cross_product
from expfam_sym.stats.regression.model import Curvature, Predictors, RowTerms
from expfam_sym.stats.regression.objective import Evaluator, Layout, LikelihoodState, Objective
from expfam_sym.stats.regression.rows import Rows
from expfam_sym.stats.regression.solver import Solution, Status, minimize_objective

# A row diverges if one step changes its predictor by more than this. A predictor that can diverge is on a logarithmic
# scale, where such steps have a length near 1.
MIN_DIVERGENT_STEP = 1e-3
# A predictor on that scale that has moved this far from its start is the cause of a failure to converge.
MIN_DIVERGENT_DISTANCE = 10
# The weights of the barrier, in log-likelihood per row.
BARRIER_WEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
# At a maximum on the boundary, the distance to it is proportional to the barrier's weight or to its square root.
MAX_BOUNDARY_DISTANCE_RATIO = 0.15
# A solution is tested with the barrier if its distance to a bound is below this fraction of the starting distance.
MIN_RELATIVE_DISTANCE = 1e-6
_MAX_LISTED_TERMS = 8


@dataclass(frozen=True)
class Problem:
    """An objective, with what its error messages and its results need.

    Attributes
    ----------
    term_names
        The columns of each design.
    bases
        For each design, None or the matrix by which its columns were made orthonormal.
    """

    objective: Objective
    term_names: Sequence[Sequence[str]]
    bases: Sequence[Array]

    def restore_coefficients(self, coefficients: Array) -> Array:
        """Map a vector, or the rows of a matrix, from the solver's coefficients to those of the user's columns."""
        layout = self.objective.layout
        for index, indices in zip(layout.design_indices, layout.slices, strict=True):
            if index is not None and self.bases[index] is not None:
                coefficients = coefficients.copy()
                coefficients[indices] = self.bases[index] @ coefficients[indices]
        return coefficients


def _format_list(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_TERMS]) + ", ..." * (len(names) > _MAX_LISTED_TERMS)


class _Movement(NamedTuple):
    """The largest change that a step makes in one predictor, and XᵀX over the rows that it leaves unchanged."""

    change: float
    row_label: str
    stationary_gram: Array
    column_norms: Array


def _measure_movement(layout: Layout, bases: Sequence[Array], step: Array, rows: Rows) -> list[_Movement]:
    movements = []
    weights = np.ones(rows.row_count) if rows.weights is None else rows.weights
    for index, design, changes in zip(
        layout.design_indices, layout.get_designs(rows), layout.multiply(rows, step), strict=True
    ):
        if index is None:
            movements.append(_Movement(changes, "", np.zeros((1, 1)), None))
            continue
        changes = changes * (weights > 0)
        row = int(abs(changes).argmax())
        design = design if bases[index] is None else design @ np.linalg.inv(bases[index])
        gram = compute_cross_product(design, weights * (abs(changes) < MIN_DIVERGENT_STEP), design)
        norms = abs(design).max(axis=0)
        norms = norms if type(norms) is np.ndarray else norms.toarray()
        movements.append(_Movement(changes[row], rows.format_label(row), gram, norms))
    return movements


def check_divergence(problem: Problem, state: LikelihoodState, step: Array) -> None:
    """Raise NoMaximum unless the rows that diverge are outliers, so that the others determine every coefficient."""
    objective, model = problem.objective, problem.objective.model
    by_partition = list(objective.partitions.apply(partial(_measure_movement, objective.layout, problem.bases, step)))
    direction = problem.restore_coefficients(step)
    movements = [max(column, key=lambda movement: abs(movement.change)) for column in zip(*by_partition, strict=True)]
    for a in sorted(range(len(movements)), key=lambda a: -abs(movements[a].change)):
        movement, index, indices = movements[a], model.design_indices[a], objective.layout.slices[a]
        gram = sum(partition[a].stationary_gram for partition in by_partition)
        if objective.l2 is not None:
            penalty = objective.l2 if objective.l1 is None else objective.l1 + objective.l2
            gram = gram + np.diag(penalty[indices])
        if abs(movement.change) < MIN_DIVERGENT_STEP or Cholesky(gram).is_regular:
            continue
        limit = model.describe_limit(a, movement.change)
        if index is None:
            raise NoMaximum(
                f"the likelihood has no maximum inside the parameter space: it increases as {limit}. Make that "
                "parameter a known constant, or fit the limiting family"
            )
        effects = abs(direction[indices]) * np.max([partition[a].column_norms for partition in by_partition], 0)
        names = [
            name
            for name, effect in zip(problem.term_names[index], effects, strict=True)
            if effect > 1e-3 * effects.max()
        ]
        consequence = f"so that {limit} in some rows" if limit else "which fits some rows perfectly"
        raise NoMaximum(
            f"the likelihood has no finite maximum (separation): it increases as the coefficient"
            f"{'s' * (len(names) > 1)} of {_format_list(names)} grow{'s' * (len(names) == 1)} in magnitude, "
            f"{consequence}, such as {movement.row_label}. A penalty gives finite slopes: --alpha 0.01 (alpha=0.01)"
        )


class Bound(NamedTuple):
    """A finite bound of a predictor. `side` is −1 for a lower bound and 1 for an upper one."""

    predictor_index: int
    side: int
    value: float

    def compute_distance(self, eta: Predictors) -> Array:
        return self.side * (self.value - eta[self.predictor_index])


def list_finite_bounds(objective: Objective) -> list[Bound]:
    intervals = enumerate(objective.model.get_bounds())
    return [
        Bound(a, side, v) for a, pair in intervals for side, v in zip((-1, 1), pair, strict=True) if abs(v) < np.inf
    ]


def _find_nearest_rows(bounds: list[Bound], rows: Rows, eta: Predictors) -> list[tuple[float, str]]:
    distances = [np.atleast_1d(bound.compute_distance(eta)) for bound in bounds]
    return [(distance.min(), rows.format_label(int(distance.argmin()))) for distance in distances]


def measure_distances(objective: Objective, bounds: list[Bound], coefficients: Array) -> tuple[Array, list[str]]:
    """Return the smallest distance to each bound, and the row that has it."""
    nearest = list(map(min, zip(*objective.apply(partial(_find_nearest_rows, bounds), coefficients), strict=True)))
    return np.array([distance for distance, _ in nearest]), [label for _, label in nearest]


def _evaluate_with_barrier(
    evaluate: Evaluator,
    bounds: list[Bound],
    scales: Array,
    weight: float,
    rows: Rows,
    eta: Predictors,
    curvature: Curvature,
) -> RowTerms:
    """Add weight·log(1 + scale/distance) for each bound. Unlike −log(distance), that is bounded below."""
    distances = [bound.compute_distance(eta) for bound in bounds]
    if any(np.min(distance) <= 0 for distance in distances):
        return RowTerms(np.nan, (), ())
    loss, score, information = evaluate(rows, eta, curvature)
    score, information = list(score), [list(row) for row in information]
    for (a, side, _), distance, scale in zip(bounds, distances, scales, strict=True):
        loss = loss + weight * np.log1p(scale / distance)
        score[a] = score[a] - side * weight * (1 / distance - 1 / (distance + scale))
        information[a][a] = information[a][a] + weight * (distance**-2 - (distance + scale) ** -2)
    return RowTerms(loss, score, information)


def follow_barrier_path(problem: Problem, bounds: list[Bound], start: Array, dispersion: float) -> Array:
    """Minimise with a vanishing barrier. Raise NoMaximum if the path ends on a bound, and otherwise return its end."""
    objective, coefficients = problem.objective, start
    scales = distances = measure_distances(objective, bounds, start)[0]
    approach_counts = np.zeros(len(bounds), int)
    for weight in BARRIER_WEIGHTS:
        evaluate = partial(_evaluate_with_barrier, objective.evaluate_rows, bounds, scales, weight * dispersion)
        barrier_objective = replace(objective, evaluate_rows=evaluate)
        # The barrier of one row adds `weight / row_count` to the loss per row.
        solution = minimize_objective(barrier_objective, coefficients, tolerance=0.01 * weight / objective.row_count)
        if solution.status is not Status.CONVERGED:
            break
        coefficients, previous_distances = solution.coefficients, distances
        distances, labels = measure_distances(objective, bounds, coefficients)
        approach_counts = np.where(distances < MAX_BOUNDARY_DISTANCE_RATIO * previous_distances, approach_counts + 1, 0)
        if weight * objective.row_count < 1e-2 and not approach_counts.any():
            break
        if weight * objective.row_count < 1e-2 and approach_counts.max() >= 2:
            index = int(np.argmin(np.where(approach_counts >= 2, distances / scales, np.inf)))
            a, side, _ = bounds[index]
            limit = objective.model.describe_limit(a, side)
            if objective.model.design_indices[a] is not None:
                limit = (
                    f"{limit} in {labels[index]}"
                    if limit
                    else f"the fitted mean of {labels[index]} reaches the boundary of its range"
                )
            raise NoMaximum(
                f"the likelihood has no maximum inside the parameter space: it is greatest where {limit}. "
                "Another link or family may suit the data"
            )
    return coefficients


def _find_confounded_predictors(objective: Objective, coefficients: Array) -> list[str]:
    """Return the predictors whose scores are linearly dependent in every row."""
    state = objective.evaluate(coefficients, Curvature.OUTER_PRODUCT)
    if state is None or state.information.is_regular or not state.information.norms.all():
        return []
    norms = state.information.norms
    null_vector = np.linalg.eigh(state.information.matrix / norms / norms[:, None])[1][:, 0]
    pairs = zip(objective.model.predictor_names, objective.layout.slices, strict=True)
    return [name for name, indices in pairs if abs(null_vector[indices]).max() > 1e-3]


def describe_failure(problem: Problem, start: Array, solution: Solution) -> Exception:
    """Return the error for a solution that has not converged, naming the predictors that are responsible."""
    objective, model = problem.objective, problem.objective.model
    by_partition = objective.partitions.apply(
        partial(_measure_movement, objective.layout, problem.bases, solution.coefficients - start)
    )
    changes = [max((movement.change for movement in column), key=abs) for column in zip(*by_partition, strict=True)]
    limits = [
        model.describe_limit(a, change) if model.is_dimensionless(a) else None for a, change in enumerate(changes)
    ]
    a = max(range(len(changes)), key=lambda a: abs(changes[a]) * bool(limits[a]))
    if limits[a] and abs(changes[a]) > MIN_DIVERGENT_DISTANCE:
        cause = f"{limits[a]} while the likelihood keeps increasing, so it may have no maximum in the domain"
    elif len(names := _find_confounded_predictors(objective, start)) > 1:
        return InvalidSpec(f"the data do not determine {_format_list(names)} separately: fix one of them")
    else:
        cause = {
            Status.SINGULAR: "the information matrix is singular, so the data may not determine",
            Status.STALLED: "no step improves the likelihood, which may have a kink or a boundary in",
            Status.ITERATION_LIMIT: "the iteration limit was reached without a stable estimate of",
            Status.INFEASIBLE_START: "the iterates left the domain of",
        }[solution.status] + f" {_format_list(model.predictor_names)}"
    return NotConverged(f"the fit did not converge after {solution.iteration_count} iterations: {cause}")
