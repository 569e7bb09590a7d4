"""Tests of membership in a domain, and masks made from them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.precision import Array, _all, _get_maximum, _get_minimum


def _is_within(x: Array, lo: float, hi: float, ends: str = "()") -> Array:
    """Where x is in an interval; simply true if its extremes are."""
    if type(x) is np.ndarray:
        low, high = _get_minimum(x), lo if hi == np.inf and ends[1] == "]" else _get_maximum(x)
        if (low > lo or (low == lo and ends[0] == "[")) and (high < hi or (high == hi and ends[1] == "]")):
            return np.True_
    return (x >= lo if ends[0] == "[" else x > lo) & (x <= hi if ends[1] == "]" else x < hi)


def _is_integer_within(x: Array, lo: float, hi: float, ends: str = "()") -> Array:
    """Where x is a whole number in an interval."""
    within = _is_within(x, lo, hi, ends)
    is_integer = np.rint(x) == x if isinstance(x, np.ndarray | float) else x % 1 == 0
    return is_integer if within is np.True_ else within & is_integer


def _are_different(*args: Array, ranks: Sequence[int] = ()) -> Array:
    """Return where the first half of `args` differs from the second half."""
    masks = list(map(operator.ne, args, args[len(args) // 2 :]))
    if ranks:
        pairs = zip(masks, ranks[: len(masks)], strict=True)
        masks = [mask.any(tuple(range(-rank, 0))) if rank else mask for mask, rank in pairs]
    return np.True_ if type(masks[0]) is np.ndarray and _all(masks[0]) else functools.reduce(operator.or_, masks)


def _to_floats(*inputs: Any) -> tuple[Array, ...]:
    return tuple(np.asarray(x, float) for x in inputs)


def _mask_invalid(inputs: Sequence[Array], ranks: Sequence[int], valid: Array) -> tuple[Array, ...]:
    """The inputs, with nan where they are not valid."""
    if np.all(valid):
        return tuple(inputs)
    return tuple(
        np.where(np.reshape(valid, np.shape(valid) + (1,) * r), x, np.nan) for x, r in zip(inputs, ranks, strict=True)
    )


def _are_finite(values: Sequence[Array], ranks: Sequence[int]) -> Array:
    """Where every entry of every value is finite."""
    mask = True
    for value, rank in zip(values, ranks, strict=True):
        mask = mask & (np.isfinite(value).all(tuple(range(-rank, 0))) if rank else np.isfinite(value))
    return mask
