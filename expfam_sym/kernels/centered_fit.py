"""Maximum likelihood by integrals of monomials about the data's center, so that a large offset costs no digits.

Far from 0 the means of T are nearly functions of one another, and their rounding hides the spread of the data.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _to_blocks
from expfam_sym.kernels.newton import _solve_mean_equation
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function, _get_mpmath

_FIT_TOLERANCE = 1e-10  # a tenth of the accuracy of an integral


def _factor_statistics(data_mean: _Function, center: Sequence[Array], monomial_count: int) -> tuple[Array, Array]:
    """Return L and U such that T(x) − T(center) = L·U·monomials. Each row of U starts at a later monomial."""
    from scipy.linalg import lu

    xp = _get_mpmath(1280)
    points = np.vstack([np.eye(monomial_count), np.zeros(monomial_count)])
    *means, at_center = np.array([data_mean(xp, *map(xp.number, [*center, *moments])) for moments in points])
    lower, upper = lu(np.array(means - at_center, float).T, permute_l=True, check_finite=False)
    scales = abs(upper).max(1)
    return lower * scales, upper / scales[:, None]


@np.errstate(all="ignore")
def _solve_about_center(
    accumulator: Any,
    data_mean: _Function,
    integrate: _Function,
    allowed: _Function,
    start: Sequence[Array],
    from_mean: _Function,
    initial_region: _Function | None = None,
) -> tuple[Array, ...]:
    """Return the θ of the maximum, or nan if there is none.

    `data_mean(xp, *summary)` is the mean of T, and `integrate(functions, *theta)` gives moments under θ.
    """
    center, summary = accumulator.center, accumulator.get_summary()
    lower, upper = _factor_statistics(data_mean, center, len(accumulator.monomials))
    to_theta = np.linalg.inv(lower).T
    subtract = (
        accumulator.compute_defined_differences if accumulator.subtract_directly else accumulator.compute_differences
    )

    def compute_basis(point: Any, *_: Array) -> list[Array]:
        deltas = subtract(_DOUBLE, *_to_blocks(point, len(center)), *center)
        monomials = [math.prod(deltas[n] for n in factors) for factors in accumulator.monomials]
        return [sum(c * monomial for c, monomial in zip(row, monomials, strict=True) if c) for row in upper]

    def compute_derivatives(_: Any, *coordinates: Array) -> tuple[Any, ...]:
        _, means, covariances = integrate(compute_basis, *to_theta @ coordinates)
        rounding = abs(lower.T) @ abs(to_theta) @ np.abs(coordinates)  # of θ, in these coordinates
        # A cancels as T does. Convexity shows progress without it.
        return np.nan, tuple(means), covariances, tuple(abs(covariances) @ rounding)

    def pull_back(mask: Any) -> Any:
        return mask and (lambda *coordinates: mask(*to_theta @ coordinates))

    def search_from(theta: Sequence[Array]) -> Array:
        target = upper @ np.array(summary[len(center) :], float)
        arguments = pull_back(allowed), tuple(lower.T @ theta), tuple(target), [0] * len(target)
        options = {"tolerance": _FIT_TOLERANCE, "initial_region": pull_back(initial_region)}
        return to_theta @ _solve_mean_equation(_DOUBLE, compute_derivatives, *arguments, **options)[0]

    # A search in θ itself can slide along a face of the natural space, which is oblique in these coordinates.
    if np.isnan(theta := search_from(start)).any() and np.isfinite(rounded := from_mean(accumulator.mean())).all():
        theta = search_from(rounded)
    return tuple(theta)
