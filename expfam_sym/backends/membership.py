"""Tests of membership in an interval, for a framework's arrays and for NumPy's."""

import contextvars
from collections.abc import Mapping, Sequence
from typing import Any

from expfam_sym.backends.framework import _Framework
from expfam_sym.kernels.masks import _is_integer_within, _is_within
from expfam_sym.kernels.precision import Array, _Function

# By the `id` of an argument of the running mask function, its minimum and maximum.
_ARGUMENT_RANGES: contextvars.ContextVar[Mapping[int, tuple[float, float]]] = contextvars.ContextVar("ranges")


def _evaluate_mask(function: _Function, inputs: Sequence[Any], ranges: Sequence[tuple[float, float]]) -> Array:
    """Return the mask `function(*inputs)`, without the comparisons that the `ranges` of `inputs` decide."""
    token = _ARGUMENT_RANGES.set(dict(zip(map(id, inputs), ranges, strict=True)))
    try:
        return function(*inputs)
    finally:
        _ARGUMENT_RANGES.reset(token)


def _is_traced_within(x: Array, lower: float, upper: float, brackets: str = "()") -> Array:
    """Return where `x` is in the interval; simply True if its extremes are known and are."""
    extremes = _ARGUMENT_RANGES.get({}).get(id(x))
    if extremes and all(_is_within(value, lower, upper, brackets) for value in extremes):
        return True
    return _is_within(x, lower, upper, brackets)


def _is_traced_integer_within(x: Array, lower: float, upper: float, brackets: str = "()") -> Array:
    if not _Framework.is_array(x):
        return _is_integer_within(x, lower, upper, brackets)
    floor, is_within = _Framework.get_function("floor")(x), _is_traced_within(x, lower, upper, brackets)
    if is_within is True and _Framework.get_extremes(x - floor) == (0, 0):
        return True
    return (floor == x) & is_within
