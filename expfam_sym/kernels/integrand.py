"""A log-density with what its formula shows about its modes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import Array, _Function

_MAX_LOG_MASS_ERROR = 1e-6  # of a density that is known to be normalized; a larger one means that a mode was missed

_UNDERFLOW_LOG = 800  # a mass whose logarithm is this far below another's is 0 beside it in float64

_MAX_ACCURATE_LOG = 2.0**21  # a larger logarithm is rounded by more than the 1e-9 that a numeric result may lose


@dataclass(frozen=True)
class _Integrand:
    """`log_density(x, *inputs)`, which is a sum of positive components.

    `log_terms(x, *inputs)` gives their logarithms, up to a common term. `enclosures` has for each a function that
    bounds it on boxes, as `_find_stationary_boxes` takes it, or None where that is not needed.

    `log_ratio(x, origin, *inputs)` is the log-density less its value at `origin`, and keeps its digits where both are
    large. If the density `is_relative`, a constant of each row may be left out of its logarithm and of its log mass.
    `log_density_in(xp, x, *inputs)` is the log-density in another numeric backend, for a support that is listed.
    """

    log_density: _Function
    log_terms: _Function | None = None
    enclosures: Sequence[_Function | None] = (None,)
    is_normalized: bool = False
    log_ratio: _Function | None = None
    is_relative: bool = False
    log_density_in: _Function | None = None

    def __call__(self, x: Any, *inputs: Array) -> Array:
        return self.log_density(x, *inputs)

    def skip_inputs(self, count: int) -> _Integrand:
        """Return the same integrand, as a function of `count` more inputs before its own."""

        def drop_inputs(function: Any, first: int = 1) -> Any:
            return function and (lambda *args: function(*args[:first], *args[first + count :]))

        functions = {name: drop_inputs(getattr(self, name)) for name in ("log_density", "log_terms")}
        functions |= {name: drop_inputs(getattr(self, name), 2) for name in ("log_ratio", "log_density_in")}
        return replace(self, **functions, enclosures=list(map(drop_inputs, self.enclosures)))

    def compute_log_fraction(self, index: int, x: Any, *inputs: Array) -> Array:
        """Return the logarithm of the fraction of the density that is the component at `index`."""
        if self.log_terms is None:
            return 0.0
        terms = self.log_terms(x, *inputs)
        return terms[index] - functools.reduce(np.logaddexp, terms)

    def split_components(self) -> list[_Integrand]:
        def compute_log_component(index: int, x: Any, *inputs: Array) -> Array:
            return self.log_density(x, *inputs) + self.compute_log_fraction(index, x, *inputs)

        if self.log_terms is None:
            return [replace(self, is_normalized=False)]
        pairs = enumerate(self.enclosures)
        return [_Integrand(functools.partial(compute_log_component, i), None, [enclose]) for i, enclose in pairs]

    def has_lost_mass(self, log_mass: Array) -> Array:
        return self.is_normalized & (abs(log_mass) > _MAX_LOG_MASS_ERROR)


def _describe_integrand(**structure: Any) -> Callable[[_Function], _Integrand]:
    """Return a decorator that makes an `_Integrand` of a log-density."""
    return functools.partial(_Integrand, **structure)


def _make_relative(log_density: _Function) -> _Integrand:
    """Return the integrand, for a result that no constant factor of the density changes."""
    return replace(_as_integrand(log_density), is_relative=True)


def _is_ratio_rounded(log_mass: Array, other_log_mass: Array) -> Array:
    """Return where two masses may be comparable, and the rounding of their logarithms shows in their ratio."""
    excess = np.minimum(abs(log_mass), abs(other_log_mass)) / _MAX_ACCURATE_LOG
    return (excess > 1) & (abs(log_mass - other_log_mass) < _UNDERFLOW_LOG + excess)


def _subtract_accurate_log(log_kernel: Array, log_mass: Array) -> Array:
    """Return the difference, or nan where the rounding of `log_mass` shows in it."""
    value = log_kernel - log_mass
    return np.where(abs(log_mass) > _MAX_ACCURATE_LOG * np.maximum(abs(value), 1), np.nan, value)[()]


def _as_integrand(log_density: _Function) -> _Integrand:
    return log_density if isinstance(log_density, _Integrand) else _Integrand(log_density)
