"""The step of a proximal Newton method: the minimum of a quadratic model plus an L1 penalty."""

import numpy as np

from expfam_sym.stats.arrays import Array

# Added to the diagonal, relative to it, so that the model is strictly convex with more columns than rows.
# It damps the step and leaves the solver's fixed point unchanged.
_DAMPING = 1e-10
_MAX_SWEEPS = 1000


def compute_proximal_step(hessian: Array, score: Array, coefficients: Array, l1: Array) -> Array:
    """Return the step d that minimises dᵀHd/2 − score·d + Σ l1ⱼ|βⱼ + dⱼ|.

    Coordinate descent finds the signs. The linear system on the nonzero coefficients then gives the exact minimum.
    """
    diagonal = np.where(hessian.diagonal() > 0, hessian.diagonal() * (1 + _DAMPING), 1.0)
    hessian = hessian.copy()
    np.fill_diagonal(hessian, diagonal)
    beta, is_stationary = coefficients.copy(), False
    for _ in range(_MAX_SWEEPS):
        residual = score - hessian @ (beta - coefficients)
        is_violated = (beta == 0) & (abs(residual) > l1 * (1 + _DAMPING))
        if is_stationary and not (is_violated & (l1 > 0)).any():
            break
        for j in np.flatnonzero((beta != 0) | is_violated):
            unpenalized = beta[j] + residual[j] / diagonal[j]
            updated = np.sign(unpenalized) * max(abs(unpenalized) - l1[j] / diagonal[j], 0.0)
            residual -= hessian[j] * (updated - beta[j])
            beta[j] = updated
        active = np.flatnonzero((beta != 0) | (l1 == 0))
        change = np.linalg.solve(hessian[np.ix_(active, active)], (residual - l1 * np.sign(beta))[active])
        # Stop at the first coefficient that would change its sign.
        is_crossing = (l1[active] > 0) & (beta[active] * (beta[active] + change) < 0)
        fractions = np.where(is_crossing, -beta[active] / np.where(is_crossing, change, 1), 1.0)
        fraction, is_stationary = fractions.min(initial=1.0), not is_crossing.any()
        beta[active] = np.where(is_crossing & (fractions == fraction), 0.0, beta[active] + fraction * change)
    return beta - coefficients
