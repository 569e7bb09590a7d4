"""Evaluate a formula in float64, and where its error bound is too large in other variants and at higher precision."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_sym.kernels.blocks import _get_core_shapes
from expfam_sym.kernels.chunks import _list_chunks, _prepare_array_inputs, _select_elements
from expfam_sym.kernels.features import _HAS_SPECIAL_FUNCTIONS
from expfam_sym.kernels.masks import _are_different
from expfam_sym.kernels.multiprecision import _evaluate_point, _has_large_matrix
from expfam_sym.kernels.precision import (
    _DOUBLE,
    _EXTENDED,
    _TOLERANCE,
    Array,
    _all,
    _call_with_traps,
    _Function,
    _get_maximum,
    _get_minimum,
)
from expfam_sym.kernels.shortcuts import _add_shortcuts

_MAX_SMALL_COUNT = 2000  # elements, for which the number of operations matters more than their precision

_MAX_OVERFLOW_COUNT = 16  # elements that go to mpmath together because one of them has overflowed


@dataclass
class _Formula:
    """Equivalent functions `(xp, *inputs) -> (value, error_bound)`. The bound is absolute, in units of `xp.eps`."""

    variants: Any  # one, or a tuple that starts with the cheapest
    valid: _Function | None = None  # of the last inputs; the result is nan where it is false
    support: _Function | None = None  # of the first inputs; the result is `outside` where it is false
    outside: float = -np.inf
    variable_count: int = 0  # inputs that a limit moves only if it must, unless they are those before `valid`'s
    hides_nan: bool = False  # whether a nan input can pass the masks and give a number
    side_size: int = 0  # of a divergence, the inputs of each distribution; it is `outside` where they are equal
    ranks: Sequence[int] = ()  # the number of core axes of each input
    output_ranks: Sequence[int] = ()

    @np.errstate(all="ignore")
    def evaluate(self, *inputs: Any) -> Any:
        """Return the value, as accurately as the rounding of `inputs` allows. They broadcast."""
        self.variants = self.variants if type(self.variants) is tuple else (self.variants,)
        if self.ranks:
            args, shape = _prepare_array_inputs(inputs, self.ranks)
        else:
            args = [x if type(x) is np.ndarray else np.float64(x) for x in inputs]
            shape = np.broadcast(*arrays).shape if (arrays := [x for x in args if x.ndim]) else ()
        self.has_overflowed = False
        outputs = self.run_stage(_DOUBLE, self.variants[0], args, shape, None)
        return tuple(outputs) if self.is_tuple else outputs[0]

    def compute_masks(self, args: Sequence[Array]) -> tuple[Array, Array]:
        is_valid = self.valid(*args[-self.valid.__code__.co_argcount :]) if self.valid else np.True_
        if self.side_size:
            return is_valid, _are_different(*args[: 2 * self.side_size], ranks=self.ranks)
        return is_valid, self.support(*args[: self.support.__code__.co_argcount or None]) if self.support else np.True_

    def run_variant(self, xp: Any, variant: _Function, args: list[Array]) -> tuple[Sequence[Array], Array]:
        """Return the outputs, and where they are accurate. A bound of −inf marks a value as final, even if nan."""
        accepted: Array = np.True_
        try:
            values, bounds = _call_with_traps(variant, xp, args)
        except FloatingPointError:
            (values, bounds), accepted, self.has_overflowed = variant(xp, *map(xp.number, args)), np.False_, True
        self.is_tuple, scale = type(values) is tuple, xp.eps / _TOLERANCE
        values, bounds = (values, bounds) if self.is_tuple else ((values,), (bounds,))
        self.is_finite = True
        for n, value in enumerate(values):
            if not -math.inf < (low := _get_minimum(value)) <= (high := _get_maximum(value)) < math.inf:
                mask = (bounds[n] * scale <= abs(value)) & np.isfinite(value) | (bounds[n] == -np.inf)
                self.is_finite = False
            elif not _get_maximum(bounds[n]) * scale <= max(low, -high, 0):
                mask = bounds[n] * scale <= np.abs(value)
            else:
                continue
            if self.output_ranks:
                mask = mask.all(tuple(range(-self.output_ranks[n], 0)))
            accepted = mask if accepted is np.True_ else accepted & mask
        return values, accepted

    def apply_masks(self, args: list[Array], values: Sequence[Array], accepted: Array) -> tuple[Sequence[Array], Array]:
        """Return the outputs with their values outside the domain, where they count as `accepted`."""
        is_valid, in_support = self.compute_masks(args)
        is_inside = _all(is_valid) and _all(in_support)
        if is_inside and not self.hides_nan and self.is_finite:
            return values, accepted
        if not _all(is_valid) and any(_get_maximum(abs(x)) > 1e100 for x in args):  # the test may have overflowed
            is_valid = self.compute_masks(list(map(np.longdouble, args)))[0]
        for n in (n for n, x in enumerate(args) if math.isnan(_get_minimum(x))):
            is_number = (args[n] == args[n]).all(tuple(range(-self.ranks[n], 0))) if self.ranks else args[n] == args[n]
            is_valid = is_valid & is_number
        if _all(is_inside := np.logical_and(is_valid, in_support)):
            return values, accepted
        fill = np.where(is_valid, self.outside, np.nan)
        if self.output_ranks:
            pairs = zip(values, ((..., *[None] * rank) for rank in self.output_ranks), strict=True)
            return [np.where(is_inside[core], value, fill[core]) for value, core in pairs], accepted | ~is_inside
        else:
            return [np.where(is_inside, value, fill) for value in values], accepted | ~is_inside

    def run_stage(self, xp: Any, variant: _Function, args: list[Array], shape: Any, later_stages: Any) -> list[Array]:
        """Return the outputs of one variant, with the inaccurate elements taken from `later_stages`."""
        outputs: list[Array] = []
        rejected = None
        for index, chunk in _list_chunks(args, shape, ranks=self.ranks):
            values, accepted = self.run_variant(xp, variant, chunk)
            if later_stages is None:  # any later stage has only elements inside the domain
                values, accepted = self.apply_masks(chunk, values, accepted)
            if accepted is not np.True_ and not _all(accepted):
                rejected = np.zeros(shape, bool) if rejected is None else rejected
                rejected[index] = ~accepted
                if _HAS_SPECIAL_FUNCTIONS and later_stages is None and 2 * np.count_nonzero(accepted) < accepted.size:
                    variant = self.variants[min(1, len(self.variants) - 1)]  # it may suit the next chunk
            elif not (shape or self.output_ranks):
                return list(map(np.float64, values))
            if self.output_ranks:
                self.core_shapes = _get_core_shapes(values, self.output_ranks)
                outputs = outputs or [np.empty(shape + core_shape) for core_shape in self.core_shapes]
            else:
                outputs = outputs or [np.empty(shape) for _ in values]
            for n, value in enumerate(values):
                outputs[n][index] = value
        if rejected is not None and (count := int(np.count_nonzero(rejected))):
            index = rejected.nonzero() if shape else rejected
            self.output_count, args = len(outputs), _select_elements(args, shape, index, ranks=self.ranks)
            for output, value in zip(outputs, self.reevaluate_rejected(args, count, later_stages), strict=True):
                if self.ranks and _has_large_matrix(args, self.ranks):  # no limit is taken, so keep a pole
                    value = np.where(np.isnan(value) & np.isinf(output[index]), output[index], value)
                output[index] = value
        return outputs if shape else [output[()] for output in outputs]

    def reevaluate_rejected(self, args: list[Array], count: int, stages: Any) -> list[Array]:
        """Return the outputs of a flat batch from the remaining (backend, variant) `stages`, and then from mpmath."""
        if stages is None:
            stages = [(xp, variant) for variant in self.variants for xp in (_DOUBLE, _EXTENDED)][1:]
            stages.sort(key=lambda stage: count > _MAX_SMALL_COUNT and stage[0] is _EXTENDED)
            if _HAS_SPECIAL_FUNCTIONS:
                stages = _add_shortcuts(self, stages, args, count)
        for n, (xp, variant) in enumerate(stages):
            with contextlib.suppress(NotImplementedError):
                return self.run_stage(xp, variant, args, (count,), stages[n + 1 :])
        if self.output_ranks:
            outputs = [np.full((count, *core_shape), np.nan) for core_shape in self.core_shapes]
        else:
            outputs = list(np.full((self.output_count, count), np.nan))
        varying = [x for n, x in enumerate(args) if x.ndim > (self.ranks[n] if self.ranks else 0)]
        keys = np.hstack([np.zeros((count, 1)), *(x.reshape(count, -1) for x in varying)])
        _, distinct, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        # An overflow does not identify its element. Bisect the batch, so that few others go to mpmath with it.
        is_split = self.has_overflowed and len(distinct) > _MAX_OVERFLOW_COUNT
        for index in np.array_split(distinct, 2) if is_split else distinct:
            subset = _select_elements(args, (count,), index, ranks=self.ranks)
            values = self.evaluate(*subset) if is_split else _evaluate_point(self, list(map(np.float64, subset)))
            for output, value in zip(outputs, values if type(values) is tuple else (values,), strict=False):
                output[np.ravel(index)] = value
        return [output[distinct][inverse] for output in outputs]
