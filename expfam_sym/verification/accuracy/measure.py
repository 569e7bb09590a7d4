"""Expectations under a density as the user gave it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from mpmath import mp

from expfam_sym.parsing.model import Spec
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Domain, Scalars
from expfam_sym.symbolic.evaluate import Assignment
from expfam_sym.verification.accuracy.arrays import MpValue
from expfam_sym.verification.accuracy.multivariate import discretize_multivariate
from expfam_sym.verification.accuracy.nodes import DiscretizedDensity, Estimate
from expfam_sym.verification.accuracy.univariate import discretize_univariate

DEFAULT_DIGITS = 30
ROUNDING_RTOL = 1e-10  # added to an estimate's error, relative to its terms, for rounding in float64
MAX_RELATIVE_ERROR = 0.1  # a larger estimate of an error is itself unreliable


@contextmanager
def use_precision(digits: int = DEFAULT_DIGITS) -> Iterator[None]:
    """Set mpmath's precision, and silence NumPy's warnings: nan and inf are handled where they arise."""
    with mp.workdps(digits), np.errstate(all="ignore"):
        yield


class _HashableAssignment(dict[Expr, MpValue]):
    """An assignment as a cache key. It hashes only its symbols, since mpmath's matrices are not hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


_discretize_univariate_cached = lru_cache(maxsize=16)(discretize_univariate)
_discretize_multivariate_cached = lru_cache(maxsize=4)(discretize_multivariate)


def discretize_density(
    density: Expr, variables: Mapping[Expr, Domain], assignment: Assignment, seed: int = 0
) -> DiscretizedDensity | None:
    """Evaluate `density` on a rule for its support, or return None if there is no rule. `seed` varies the nodes."""
    (x, domain), *other_variables = variables.items()
    key = _HashableAssignment(assignment)
    try:
        if not other_variables and isinstance(domain, Scalars):
            return _discretize_univariate_cached(density, x, domain, key, seed)
        return _discretize_multivariate_cached(density, _HashableAssignment(variables), key, seed)
    except NotImplementedError, np.linalg.LinAlgError:
        return None


def expectations(spec: Spec, point: Assignment, exprs: list[Expr]) -> list[Estimate] | None:
    """Estimate E[g] for each expression g, under the density divided by its mass.

    Parameters
    ----------
    spec : Spec
        The density and its support.
    point : mapping
        mpmath values for the sizes, known constants, parameters, and every other symbol of `exprs` but the variables.
    exprs : list of expressions
        Scalars, vectors or matrices.

    Returns
    -------
    list of Estimate, or None
        The fields of an estimate are flat arrays, in row-major order. A divergent expectation has a large or nan
        error. None means that the density cannot be integrated.
    """
    with use_precision():
        discretized = discretize_density(spec.density, spec.variables, point)
        if discretized is None or not discretized.error < MAX_RELATIVE_ERROR:
            return None
        estimates = (discretized.compute_means(discretized.batch.tabulate(expr)) for expr in exprs)
        return [Estimate(value, error + ROUNDING_RTOL * scale, scale) for value, error, scale in estimates]
