"""Formulas and functions made from others."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.evaluation import _Formula
from expfam_sym.kernels.precision import Array, _all, _any, _Function


def _exponentiate_formula(formula: _Function, vanishes: bool = True) -> _Function:
    """Return the formula for exp of `formula`, whose absolute error becomes relative. `vanishes` if it can be 0."""

    def compute_exponential(xp: Any, *inputs: Array) -> tuple[Array, Array]:
        log, log_error = formula(xp, *inputs)
        with np.errstate(under="ignore"):
            value, log_error = xp.exp(log), log_error + abs(log)
            error_bound = value * log_error
        if _all(is_accurate := log_error < 0.1 / xp.eps):
            return value, error_bound
        # A logarithm with no correct digit says nothing of the value, unless that underflows in any case.
        is_zero = (log + 4 * xp.eps * log_error < -750) | (log == -np.inf) & bool(vanishes and xp.eps < 1e-300)
        return value, xp.where(is_accurate, error_bound, xp.where(is_zero, 0, np.inf))

    return compute_exponential


def _stop_at_limit(search: _Function) -> _Function:
    """Return a search for θ that stops once θ·μ − A(θ) has converged."""
    return functools.partial(search, limit=True)


def _evaluate_divergence(variants: Any, p: Sequence[Any], q: Sequence[Any], valid: Any = None) -> Array:
    """Return a divergence between two tuples of scalars, each of which must be `valid`. It is 0 between equal ones."""

    def are_valid(*args: Array) -> Array:
        return valid(*args[: len(p)]) & valid(*args[len(p) :])

    return _Formula(variants, valid and are_valid, outside=0.0, side_size=len(p)).evaluate(*p, *q)


def _reject_nan(xp: Any, result: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the result of a variant that is nan where it does not apply, so that those elements go on."""
    return result[0], xp.where(result[0] == result[0], result[1], xp.inf)


def _select_best_variant(
    xp: Any, variants: Sequence[_Function], inputs: Sequence[Array], floor: float = 0
) -> tuple[Array, Array]:
    """Return each element from the variant with the smallest bound. That is relative to `floor` + |value|."""
    value, error_bound = variants[0](xp, *inputs)
    for variant in variants[1:]:
        if _all((error_bound == 0) | (error_bound < 64 * (floor + abs(value)))):
            break
        with contextlib.suppress(NotImplementedError):
            other, bound = variant(xp, *inputs)
            is_better = (abs(other) < np.inf) & np.logical_not(bound > error_bound)
            value, error_bound = xp.where(is_better, other, value), xp.where(is_better, bound, error_bound)
    return value, error_bound


def _propagate_error(
    xp: Any, variants: Sequence[_Function], results: Sequence[tuple[Any, Any]], *exact_inputs: Array
) -> tuple[Any, Any]:
    """Return a formula whose first inputs are the `results` of others, with their error added to its own bound."""
    inputs, errors = ([x for r in results for x in (r[n] if type(r[n]) is tuple else (r[n],))] for n in range(2))
    value, error_bound = _select_best_variant(xp, variants, [*inputs, *exact_inputs])
    is_tuple = type(value) is tuple
    values, error_bounds = (value, error_bound) if is_tuple else ((value,), (error_bound,))

    def evaluate_with(index: int, x: Array) -> Any:
        result = _select_best_variant(xp, variants, [*inputs[:index], x, *inputs[index + 1 :], *exact_inputs])
        return result if is_tuple else (result[:1], result[1:])

    for i, (x, error) in enumerate(zip(inputs, errors, strict=True)):
        if _all(error == -np.inf) and _all(x != x):
            return value, (-xp.inf,) * len(values) if is_tuple else -xp.inf
        step = 16 * xp.eps * (error + abs(x))
        is_final = [bound == -np.inf for bound in error_bounds]
        perturbed, upper_bounds = evaluate_with(i, x + step)
        changes = zip(values, perturbed, error_bounds, strict=True)
        error_bounds = tuple(r + abs(b - a) / (16 * xp.eps) for a, b, r in changes)
        if any(map(_any, is_final)):  # a final value, such as nan off the domain, stays so if it is on both sides of x
            is_final = [mask & (abs(step) < np.inf) for mask in is_final]  # only formulas of scalars have such values
            sides = zip(is_final, evaluate_with(i, x - step)[1], upper_bounds, error_bounds, strict=True)
            error_bounds = tuple(xp.where(f & (a == -np.inf) & (b == -np.inf), -xp.inf, r) for f, a, b, r in sides)
    return value, error_bounds if is_tuple else error_bounds[0]


def _inner_product(left: Sequence[Array], right: Sequence[Array], ranks: Sequence[int]) -> Array:
    """Return the sum of the elementwise products of two tuples of blocks."""
    return sum(np.multiply(a, b).sum(tuple(range(-r, 0))) for a, b, r in zip(left, right, ranks, strict=True))
