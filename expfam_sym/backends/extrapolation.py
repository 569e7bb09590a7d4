"""The value of a formula at and near a removable singularity, by Richardson extrapolation from both sides."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.shapes import (
    _broadcast_batch_shapes,
    _broadcast_to,
    _compute_relative_error,
    _detach_arrays,
    _expand_mask,
    _reduce_all,
    _to_tuple,
)
from expfam_sym.kernels.blocks import _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function

_EXTRAPOLATION_ORDER = 7  # step sizes in one estimate; each is half of the one before
_FIRST_STEP_COUNT = 12  # candidates for the first step size, which halve from `_LARGEST_STEP`
_LARGEST_STEP = 5.0


def _extrapolate_to_zero(averages: Array, first: int, window_count: int) -> Array:
    """Return the limit in h² of each window of `averages` along axis 0, omitting its `first` largest steps."""
    squares = {i: 4.0**-i for i in range(first, _EXTRAPOLATION_ORDER)}
    weights = {i: math.prod(z / (z - own) for z in squares.values() if z != own) for i, own in squares.items()}
    return sum(weight * averages[i : i + window_count] for i, weight in weights.items())


def _extrapolate_variant(variant: _Function, options: Any, xp: Any, *inputs: Any) -> tuple[Any, Any]:
    """Return `variant` and its error bound, from averages of its values at inputs ± h as h tends to 0.

    The step size with the smallest error estimate is chosen for each element. Only that one is differentiated.
    """
    ranks, batch_shape = options.ranks, _broadcast_batch_shapes(inputs, options.ranks)
    # An input far from the singularity stays fixed, since it may be close to the boundary of its domain.
    is_near = {
        i: _reduce_all(abs(inputs[i] - location) < 0.3 * (abs(location) or 1), ranks[i])
        for i, location in options.singular.items()
    }
    is_none_near = ~functools.reduce(operator.or_, is_near.values())

    def estimate_limit(
        inputs: Sequence[Any], first_step: Array, window_count: int
    ) -> tuple[Any, list[Array], list[Array]]:
        step_count = window_count + _EXTRAPOLATION_ORDER - 1
        factors = np.outer([1, -1], 0.5 ** np.arange(step_count)).reshape(2, step_count, *[1] * len(batch_shape))
        shifts, shifted = xp.number(factors) * first_step, list(inputs)
        for position, (i, mask) in enumerate(is_near.items()):
            shifted[i] = inputs[i] + _expand_mask(xp.select(mask | is_none_near, shifts * 0.9**position, 0), ranks[i])
        outputs, bounds = variant(xp, *shifted)
        is_valid = xp.number(options.valid(*_detach_arrays(shifted)) if options.valid else 1) > 0
        values, errors = [], []
        for output, bound, rank in zip(_to_tuple(outputs), _to_tuple(bounds), get_output_ranks(outputs), strict=True):
            shape = (2, step_count, *batch_shape, *_get_core_shapes([output], [rank])[0])
            averages = _broadcast_to(xp.number(output), shape).mean(0)
            bound = xp.select(_expand_mask(is_valid, rank), bound + abs(output), math.inf)
            # The two smallest steps have nearly all the weight, 1.45 and −0.48.
            rounding = _broadcast_to(bound, shape).mean(0)
            rounding = sum(
                w * rounding[-window_count - i : step_count - i] for i, w in enumerate((1.5, 0.5, 0.04, *[1e-3] * 4))
            )
            values.append(_extrapolate_to_zero(averages, 0, window_count))
            errors.append(rounding + abs(values[-1] - _extrapolate_to_zero(averages, 1, window_count)) / xp.eps)
        return outputs, values, errors

    def get_output_ranks(outputs: Any) -> tuple[int, ...]:
        return options.result if isinstance(options.result, tuple) else (options.result,) * len(_to_tuple(outputs))

    outputs, values, errors = estimate_limit(_detach_arrays(inputs), xp.number(_LARGEST_STEP), _FIRST_STEP_COUNT)
    best = _compute_relative_error(values, errors, get_output_ranks(outputs), 1).argmin(0)
    _, values, errors = estimate_limit(inputs, _Framework.stop_gradient(_LARGEST_STEP * 0.5 ** xp.number(best)), 1)
    value, error = (tuple(x[0] for x in group) for group in (values, errors))
    return (value, error) if isinstance(outputs, tuple) else (value[0], error[0])
