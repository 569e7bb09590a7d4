"""Weighted cross-products of dense or sparse design matrices, and their Cholesky factors."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from expfam_sym.stats.arrays import Array

# A pivot below this fraction of its column's norm is rounding error: its square is 1e-14 of the diagonal entry.
_MIN_RELATIVE_PIVOT = 1e-7
# Normal equations with a smaller reciprocal condition number lose more than seven digits.
_MIN_RECIPROCAL_CONDITION = 1e-7
# With more columns than this, BLAS's symmetric product repays the square roots of the weights.
_MAX_NARROW_COLUMNS = 8


def compute_cross_product(left: Any, weights: Array, right: Any) -> Array:
    """Return leftᵀ diag(weights) right as a dense matrix. `weights` is None, a number or a vector."""
    if type(weights) is not np.ndarray or not weights.ndim:
        product = left.T @ right
        product = product if type(product) is np.ndarray else product.toarray()
        return product if weights is None else weights * product
    if type(left) is not np.ndarray:
        return compute_cross_product(left.multiply(weights[:, None]).tocsr(), None, right)
    if left is right and left.shape[1] > _MAX_NARROW_COLUMNS and weights.min() >= 0:
        scaled = left * np.sqrt(weights)[:, None]
        return scaled.T @ scaled
    return (left.T * weights) @ right


class Cholesky:
    """A symmetric matrix as RᵀR. `is_regular` is False unless it is positive definite beyond rounding error."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.factor, status = lapack.dpotrf(matrix)
        self.pivots, self.norms = self.factor.diagonal(), np.sqrt(matrix.diagonal())
        self.is_regular = not status and all((self.pivots > _MIN_RELATIVE_PIVOT * self.norms).tolist())

    def solve(self, right_side: Array) -> Array:
        return lapack.dpotrs(self.factor, right_side)[0]

    def compute_inverse_root(self) -> Array:
        """Return S, where the inverse of the matrix is S Sᵀ."""
        return lapack.dtrtri(self.factor)[0]

    def is_well_conditioned(self) -> bool:
        """The units of the columns do not count, unless their squares approach the limits of float64."""
        is_representable = self.is_regular and all(1e-100 < norm < 1e100 for norm in self.norms.tolist())
        return bool(is_representable and lapack.dpocon(self.factor / self.norms, 1.0)[0] > _MIN_RECIPROCAL_CONDITION)
