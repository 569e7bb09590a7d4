"""Covariances, leverage and profile intervals at a maximum, in the solver's coefficients."""

import math
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from expfam_sym.errors import NotConverged
from expfam_sym.stats.arrays import Array
from expfam_sym.stats.linalg import Cholesky, compute_cross_product
from expfam_sym.stats.regression.model import Curvature, Model, Predictors
from expfam_sym.stats.regression.objective import Layout, Objective
from expfam_sym.stats.regression.rows import Rows
from expfam_sym.stats.regression.solver import Solution, Status, minimize_objective

# Rows at a time in a product of a design with a dense matrix, which bounds the memory for a sparse design.
_CHUNK_SIZE = 4096
# The step of the central differences of the score, in standard errors of the predictor for one row.
_DIFFERENCE_STEP = 1e-5
# A profile that has not reached its cutoff within this many standard errors gives an infinite bound.
_MAX_PROFILE_DISTANCE = 1000


class CovarianceType(StrEnum):
    NONROBUST = "nonrobust"
    HC0 = "HC0"
    HC1 = "HC1"
    HC2 = "HC2"
    HC3 = "HC3"
    CLUSTER = "cluster"


def compute_information(objective: Objective, solution: Solution) -> Cholesky:
    """Return the information that `model.information_name` names, at unit dispersion."""
    model = objective.model
    if solution.information and (model.information_is_semidefinite or model.information_name == "observed"):
        return solution.information
    curvature = Curvature.OUTER_PRODUCT if model.information_name == "outer-product" else Curvature.EXPECTED
    state = objective.evaluate(solution.coefficients, curvature)
    if state is None or not state.information.is_regular:
        raise NotConverged(f"the {model.information_name} information is singular at the estimate")
    return state.information


def _stack_matrices(upper_triangle: Any, rows: Rows) -> Array:
    """Return the weighted symmetric matrix of each row, with shape (rows, predictors, predictors)."""
    count = len(upper_triangle)
    matrices = np.empty((rows.row_count, count, count))
    for a in range(count):
        for b in range(a, count):
            matrices[:, a, b] = matrices[:, b, a] = rows.apply_weights(upper_triangle[a][b])
    return matrices


def _compute_hat_matrices(model: Model, layout: Layout, covariance: Array, rows: Rows, eta: Predictors) -> Array:
    """Return each row's block of the hat matrix: its information times the covariance of its predictors."""
    designs = [np.ones((rows.row_count, 1)) if design is None else design for design in layout.get_designs(rows)]
    predictor_covariance = np.empty((rows.row_count, len(designs), len(designs)))
    for a, (left, left_indices) in enumerate(zip(designs, layout.slices, strict=True)):
        for b in range(a, len(designs)):
            products = designs[b] * (left @ covariance[left_indices, layout.slices[b]])
            predictor_covariance[:, a, b] = predictor_covariance[:, b, a] = products.sum(axis=1)
    terms = model.evaluate(rows, eta, Curvature.EXPECTED)
    information = terms.information
    if model.information_name == "outer-product":
        information = [[left * right for right in terms.score] for left in terms.score]
    return _stack_matrices(information, rows) @ predictor_covariance


@np.errstate(all="ignore")
def compute_leverage(model: Model, layout: Layout, covariance: Array, coefficients: Array, rows: Rows) -> Array:
    """Return the trace of each row's block of the hat matrix. The traces add up to the number of coefficients."""
    chunks = rows.split(_CHUNK_SIZE)
    blocks = (
        _compute_hat_matrices(model, layout, covariance, c, layout.compute_predictors(c, coefficients)) for c in chunks
    )
    return np.concatenate([np.trace(block, axis1=1, axis2=2) for block in blocks])


def _sum_observed_information(model: Model, layout: Layout, rows: Rows, eta: Predictors) -> Array:
    """Differentiate the score numerically, for a model that has only the expected information."""
    expected = model.evaluate(rows, eta, Curvature.EXPECTED).information
    bounds, columns = model.get_bounds(), []
    for a, value in enumerate(eta):
        length_scale = np.minimum(
            np.mean(expected[a][a]) ** -0.5, np.minimum(value - bounds[a][0], bounds[a][1] - value)
        )
        step = _DIFFERENCE_STEP * (
            np.minimum(length_scale, abs(value) + np.mean(abs(value))) if np.any(value) else length_scale
        )
        step = step if np.ndim(value) else np.min(step)
        up, down = (
            model.evaluate(rows, [*eta[:a], value + s, *eta[a + 1 :]], Curvature.STEP).score for s in (step, -step)
        )
        columns.append([(low - high) / (2 * step) for low, high in zip(down, up, strict=True)])
    return layout.sum_information(rows, columns)


@np.errstate(all="ignore")
def _sum_score_products(
    model: Model, layout: Layout, covariance: Array, coefficients: Array, kind: CovarianceType, rows: Rows
) -> Any:
    """Return Σ sᵢsᵢᵀ over the rows or, for clusters, a sparse matrix with the summed scores of each cluster."""
    total: Any = 0
    cluster_sums = []
    for chunk in rows.split(_CHUNK_SIZE):
        eta = layout.compute_predictors(chunk, coefficients)
        terms = model.evaluate(chunk, eta, Curvature.STEP)
        scores = np.column_stack([np.broadcast_to(chunk.apply_weights(s), chunk.row_count) for s in terms.score])
        if kind in (CovarianceType.HC2, CovarianceType.HC3):
            # Multiply by (I − H)^(−1/2) or (I − H)^(−1).
            # The annotation spares mypy the product of NumPy's real and complex overloads, which takes minutes.
            decomposition: Any = np.linalg.eig(_compute_hat_matrices(model, layout, covariance, chunk, eta))
            eigenvalues, eigenvectors = decomposition
            factors = (1 - eigenvalues.real) ** (-0.5 if kind is CovarianceType.HC2 else -1.0)
            coordinates: Any = np.linalg.solve(eigenvectors, scores[..., None])
            scores = (eigenvectors @ (factors[..., None] * coordinates))[..., 0].real
        designs = [np.ones((chunk.row_count, 1)) if design is None else design for design in layout.get_designs(chunk)]
        columns = [design * score[:, None] for design, score in zip(designs, scores.T, strict=True)]
        is_dense = all(type(column) is np.ndarray for column in columns)
        matrix = np.hstack(columns) if is_dense else sparse.hstack(list(map(sparse.csr_array, columns)), "csr")
        if kind is CovarianceType.CLUSTER:
            is_used = np.ones(chunk.row_count, bool) if chunk.weights is None else chunk.weights > 0
            codes, positions = np.unique(chunk.groups[is_used], return_inverse=True)
            indicator = sparse.csr_array(
                (np.ones(len(positions)), (positions, np.flatnonzero(is_used))), (len(codes), chunk.row_count)
            )
            cluster_sums.append((codes, sparse.csr_array(indicator @ matrix)))
        else:
            total = total + compute_cross_product(matrix, None, matrix)
    return cluster_sums if kind is CovarianceType.CLUSTER else total


def compute_sandwich_root(
    objective: Objective, coefficients: Array, information: Cholesky, kind: CovarianceType
) -> tuple[Array, int]:
    """Return S, where S Sᵀ is the robust covariance, and the number of independent clusters or rows."""
    model, layout, row_count = objective.model, objective.layout, objective.row_count
    root = information.compute_inverse_root()
    function = partial(_sum_score_products, model, layout, root @ root.T, coefficients, kind)
    products, unit_count = objective.partitions.apply(function), row_count
    degrees_of_freedom = row_count - layout.size or math.nan
    if kind is CovarianceType.CLUSTER:
        codes, sums = zip(*(pair for pairs in products for pair in pairs), strict=True)
        clusters, positions = np.unique(np.concatenate(codes), return_inverse=True)
        totals = sparse.csr_array((np.ones(len(positions)), (positions, np.arange(len(positions))))) @ sparse.vstack(
            sums
        )
        unit_count = len(clusters)
        meat = compute_cross_product(
            totals, unit_count / (unit_count - 1 or math.nan) * (row_count - 1) / degrees_of_freedom, totals
        )
    else:
        meat = sum(products) * (row_count / degrees_of_freedom if kind is CovarianceType.HC1 else 1)
    if model.information_name == "outer-product":
        hessian = information.matrix  # a kink has no pointwise second derivative
    elif model.has_exact_hessian:
        state = objective.evaluate(coefficients)
        hessian = information.matrix if state is None else state.information.matrix
    else:
        hessian = sum(objective.apply(partial(_sum_observed_information, model, layout), coefficients))
    # In the basis `root`, all three matrices are near the identity.
    meat = root.T @ meat @ root
    if not np.isfinite(meat).all():
        return np.full(root.shape, np.nan), unit_count
    eigenvalues, eigenvectors = np.linalg.eigh(meat)
    return root @ np.linalg.solve(
        root.T @ hessian @ root, eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    ), unit_count


@np.errstate(all="ignore")
def compute_profile_bounds(
    objective: Objective, coefficients: Array, covariance: Array, functional: Array, cutoff: float
) -> tuple[float, float]:
    """Return the values of `functional @ coefficients` at which the profiled loss has risen by cutoff²/2."""
    from scipy.optimize import brentq

    optimum = objective.evaluate(coefficients)
    assert optimum is not None
    standard_error = math.sqrt(functional @ covariance @ functional)
    direction = covariance @ functional / standard_error
    visited = {0.0: coefficients}

    def compute_excess(distance: float) -> float:
        """Return the root of twice the loss's rise at `distance` standard errors, less the cutoff."""
        nearest = min(visited, key=lambda other: abs(other - distance))
        start, tolerance = visited[nearest] + (distance - nearest) * direction, 1e-10 * cutoff**2 / objective.scale
        solution = minimize_objective(objective, start, tolerance=tolerance, constraint=functional)
        if (final := objective.evaluate(solution.coefficients)) is None:
            return cutoff  # outside the parameter space
        excess = math.sqrt(2 * max(final.loss - optimum.loss, 0)) - cutoff
        if solution.status is not Status.CONVERGED and excess > 0:
            raise NotConverged(
                f"the profile likelihood did not converge at {distance:.3g} standard errors from the estimate"
            )
        visited[distance] = final.coefficients
        return excess

    bounds = []
    for side in (-1, 1):
        inner, outer = 0.0, 1.1 * side * cutoff
        while abs(outer) < _MAX_PROFILE_DISTANCE * cutoff and compute_excess(outer) < 0:
            inner, outer = outer, 1.5 * outer
        is_bracketed = abs(outer) < _MAX_PROFILE_DISTANCE * cutoff
        distance = brentq(compute_excess, inner, outer, xtol=1e-7 * cutoff) if is_bracketed else side * math.inf
        bounds.append(float(functional @ coefficients + distance * standard_error))
    return bounds[0], bounds[1]
