"""A module's functions with their parameters bound, under the names of a frozen SciPy distribution."""

import inspect
from typing import Any

import numpy as np
import scipy  # which loads a subpackage only when that is first used

from expfam_sym.kernels.features import _HAS_CONSTANTS
from expfam_sym.kernels.precision import Array, _Function

_MIN_SUMMED_TAIL = 1e-20  # `expect` leaves out the integers beyond this tail probability

_MAX_SUMMED_TERMS = 2**22


def _bind_parameters(function: _Function) -> _Function:
    """Return the method that calls a module's `function` with a distribution's parameters and constants."""
    if _HAS_CONSTANTS:
        names = inspect.signature(function).parameters
        return lambda self, *data, **options: function(
            *data, *self.args, **{name: self.kwds[name] for name in self.kwds if name in names}, **options
        )
    else:
        return lambda self, *data, **options: function(*data, *self.args, **options)


class _FrozenDistribution:
    """The methods that follow from a module's functions, which a subclass binds."""

    _sample: _Function
    mean: _Function
    var: _Function

    def __init__(self, *args: Any, **kwds: Any) -> None:
        self.args, self.kwds = args, kwds

    def __repr__(self) -> str:
        return f"Distribution({', '.join([*map(repr, self.args), *(f'{k}={v!r}' for k, v in self.kwds.items())])})"

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self._sample(size=size, rng=random_state)

    def std(self) -> Any:
        return tuple(map(np.sqrt, variance)) if isinstance(variance := self.var(), tuple) else np.sqrt(variance)


class _FrozenUnivariate(_FrozenDistribution):
    """The further methods of one scalar variable."""

    pdf: _Function
    ppf: _Function
    isf: _Function
    is_discrete: bool = False
    points: tuple[float, ...] = ()  # the ascending support of a discrete variable, unless that is a range of integers

    def median(self) -> Array:
        return self.ppf(0.5)

    def support(self) -> tuple[Array, Array]:
        return self.ppf(0.0) + 1 if self.is_discrete else self.ppf(0.0), self.ppf(1.0)

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        """Return the bounds of the equal-tailed interval that has the probability `confidence`."""
        if np.any(np.less(confidence, 0) | np.greater(confidence, 1)):
            raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
        return self.ppf((1 - np.asarray(confidence)) / 2), self.isf((1 - np.asarray(confidence)) / 2)

    def moment(self, order: int) -> Array:
        """Return E[x^order]."""
        if order == 2:
            return self.var() + self.mean() ** 2
        return self.mean() if order == 1 else self.expect(lambda x: x**order)

    def stats(self, moments: str = "mv") -> Any:
        """Return the mean (m), variance (v), skewness (s) and excess kurtosis (k), of those named in `moments`."""
        mean, variance = self.mean(), self.var()
        values = [value for name, value in (("m", mean), ("v", variance)) if name in moments]
        for _, order, offset in (row for row in (("s", 3, 0), ("k", 4, 3)) if row[0] in moments):
            values.append(self.expect(lambda x, n=order: ((x - mean) / np.sqrt(variance)) ** n) - offset)
        return values[0] if len(values) == 1 else tuple(values)

    @np.errstate(all="ignore")
    def expect(self, func: _Function = np.positive) -> Array:
        """Return E[func(x)] for a vectorized `func` that is smooth or of integers; nan if that does not converge."""
        if self.points:
            points = np.reshape(self.points, (-1, *[1] * np.ndim(self.median())))
            return np.where(self.pdf(points) == 0, 0, self.pdf(points) * func(points)).sum(0)
        else:
            return _sum_expectation(self, func) if self.is_discrete else _integrate_expectation(self, func)


def _integrate_expectation(distribution: Any, function: _Function) -> Array:
    """Apply the tanh-sinh rule over each tail's probability, which has the mass on a known scale."""
    t = np.arange(-390, 201).reshape(-1, *[1] * np.ndim(distribution.median())) / 64
    q = scipy.special.expit(np.pi * np.sinh(t)) / 2
    values = np.stack([function(distribution.ppf(q)), function(distribution.isf(q))])
    terms = np.where(np.isfinite(values), values, 0) * (q * (1 - 2 * q) * np.pi * np.cosh(t) / 64)
    total, last_term = terms.sum((0, 1)), np.take_along_axis(terms, np.isfinite(values).argmax(1)[:, None], 1)
    error = abs(total - 2 * terms[:, ::2].sum((0, 1))) + 1e4 * abs(last_term).sum((0, 1))
    return np.where(error < 1e-6 * abs(terms).sum((0, 1)) + 1e-300, total + 0 * values[0, -1], np.nan)[()]


def _sum_expectation(distribution: Any, function: _Function) -> Array:
    first, last, pmf = distribution.ppf(_MIN_SUMMED_TAIL), distribution.isf(_MIN_SUMMED_TAIL), distribution.pdf
    is_short = last - first < _MAX_SUMMED_TERMS
    k = np.arange(np.max(last - first, where=is_short, initial=0) + 1).reshape(-1, *[1] * np.ndim(first)) + first
    terms = np.where((masses := pmf(k)) == 0, 0, masses * function(k))
    # Terms that fall off like a power leave a remainder of about the next one times the length of the sum.
    remainder = np.where(pmf(last + 1) > 0, pmf(last + 1) * abs(function(last + 1)) * (last - first), 0)
    return np.where(is_short & (remainder <= 1e-9 * abs(terms).sum(0)), terms.sum(0), np.nan)[()]
