"""The inverse of ∇²A, for Newton's steps and their error bounds."""

from typing import Any, NamedTuple

import numpy as np

from expfam_sym.kernels.linalg import _is_small_matrix_batch
from expfam_sym.kernels.precision import Array, _Function


class _RankOneHessian(NamedTuple):
    """A diagonal matrix plus a constant in every entry, which takes linear time to solve."""

    diagonal: Array
    constant: Array


class _InverseHessian(NamedTuple):
    scale_factors: Array  # the change in each entry of θ that changes the objective by about 1
    multiply: _Function  # by a vector
    multiply_magnitudes: _Function  # the same with the absolute values of the entries, or an upper bound


def _invert_hessian(xp: Any, hessian: Any) -> _InverseHessian:
    """Return the inverse of a positive definite matrix; its products are nan for any other."""
    if isinstance(hessian, _RankOneHessian):  # by Sherman and Morrison's formula
        weights, constant = xp.divide(1, hessian.diagonal), np.asarray(hessian.constant)[..., None]
        denominator = 1 + constant * weights.sum(-1, keepdims=True)
        column = xp.divide(-constant, xp.where(denominator > 0, denominator, xp.nan)) * weights
        return _InverseHessian(
            xp.divide(1, xp.sqrt(hessian.diagonal + constant)),
            lambda v: weights * v + column * (weights * v).sum(-1, keepdims=True),
            lambda v: weights * v + abs(column) * (weights * v).sum(-1, keepdims=True),
        )
    hessian = np.asfortranarray(hessian) if _is_small_matrix_batch(hessian) else hessian
    factors, ridge = xp.divide(1, xp.sqrt(hessian.diagonal(0, -2, -1))), xp.eye(hessian.shape[-1]) * (8 * xp.eps)
    inverse = xp.cho_inverse(xp.cholesky(hessian * factors[..., None] * factors[..., None, :] + ridge))
    return _InverseHessian(
        factors,
        lambda v: factors * xp.matvec(inverse, factors * v),
        lambda v: factors * xp.matvec(abs(inverse), factors * v),
    )
