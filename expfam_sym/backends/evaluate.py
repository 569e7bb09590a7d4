"""Evaluate a formula in a framework: select a variant for each element by its error bound, or give nan."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from expfam_sym.backends.arithmetic import (
    _ClampedBackend,
    _get_error_limit,
    _is_single_precision,
    _StrictBackend,
    _TracedBackend,
    _widen_arrays,
)
from expfam_sym.backends.extrapolation import _extrapolate_variant
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.membership import _evaluate_mask
from expfam_sym.backends.overflow import _check_range, _unwrap_proxy
from expfam_sym.backends.ranges import _get_magnitude_range, _get_range, _GuardedBackend
from expfam_sym.backends.rules import _bind_numbers
from expfam_sym.backends.shapes import (
    _all_finite,
    _broadcast_batch_shapes,
    _broadcast_to,
    _compute_relative_error,
    _detach_arrays,
    _expand_mask,
    _reduce_all,
    _select_where,
    _to_tuple,
)
from expfam_sym.kernels.blocks import _get_core_shapes
from expfam_sym.kernels.precision import Array, _Function

_Outputs = tuple[Array, ...]


class _TracedOptions(NamedTuple):
    """The keyword arguments of `_evaluate_traced`."""

    ranks: Sequence[int] = ()  # of the inputs
    result: int | tuple[int, ...] = 0  # the ranks of the outputs
    valid: _Function | None = None  # the result is nan where this mask is false
    support: _Function | None = None  # the result is `outside` where this mask is false
    outside: float = -math.inf
    variable_count: int = 0  # how many leading inputs are variables of the density
    floor: int = 0  # errors are relative to `floor` + |value|; 1 for a logarithm
    safe: Sequence[float] = ()  # valid inputs, which replace those of masked elements in derivatives
    singular: Mapping[int, float] = {}  # by input index, the location of a removable singularity
    fits_float64: bool = False  # whether the first variant stays in the range of float64 at any float32 inputs
    is_iterative: bool = False  # whether the formula has a loop, which is to be traced only once


def _evaluate_traced(variants: _Function | tuple[_Function, ...], inputs: Sequence[Any], **options: Any) -> Any:
    """Return the value of a formula for a framework's arrays. A masked or non-finite element has derivative 0."""
    options.setdefault("ranks", (0,) * len(inputs))
    settings = _TracedOptions(**options)
    make_call = _bind_numbers(lambda *inputs: _TracedCall(_to_tuple(variants), inputs, settings), inputs)
    arrays = list(filter(_Framework.is_array, inputs))

    def call_method(method: _Function, *arrays: Array) -> Any:
        return _Framework.dispatch_derivatives(
            lambda flag, *arrays: make_call(*arrays).pack_outputs(method, flag), *arrays
        )

    if settings.is_iterative or not _Framework.can_branch(inputs):
        return call_method(_TracedCall.select_variants, *arrays)
    if _Framework.evaluate_elementwise and not any((*settings.ranks, *_to_tuple(settings.result))):
        return _Framework.evaluate_elementwise(
            lambda *arrays: make_call(*arrays).pack_outputs(_TracedCall.evaluate_marked),
            functools.partial(call_method, _TracedCall.select_variants),
            arrays,
        )
    return call_method(_TracedCall.evaluate_with_fast_path, *arrays)


def _replace_masked_inputs(
    mask: Array, inputs: Sequence[Any], ranks: Sequence[int], safe: Sequence[float]
) -> list[Any]:
    """Return `inputs` with the `safe` values, or 1, where `mask` is false, so that no nan flows back from there."""
    replaced = []
    for x, rank, value in zip(inputs, ranks, safe or [1.0] * len(inputs), strict=True):
        if not _Framework.is_array(x):
            replaced.append(x)
            continue
        xp, input_mask = _TracedBackend(x), mask
        if rank == 2:  # a matrix that many elements share must not be factorized for each
            batch_shape = (1,) * (mask.ndim + 2 - x.ndim) + tuple(x.shape[:-2])
            for axis in (axis for axis, length in enumerate(batch_shape) if length == 1):
                input_mask = input_mask.any(axis)[(*[slice(None)] * axis, None)]
        is_square = rank == 2 and x.shape[-1] == x.shape[-2]
        replaced.append(
            xp.select(_expand_mask(input_mask, rank), x, xp.eye(x.shape[-1]) * value if is_square else value)
        )
    return replaced


class _TracedCall:
    """One call of `_evaluate_traced`."""

    def __init__(self, variants: tuple[_Function, ...], inputs: Sequence[Any], options: _TracedOptions) -> None:
        self.variants, self.inputs, self.options = variants, inputs, options
        self.xp, self.batch_shape = _TracedBackend(*inputs), _broadcast_batch_shapes(inputs, options.ranks)
        # The first variant is used, with no comparison, where its relative error bound is below this.
        self.target = 3e-5 if _is_single_precision(self.xp) else 5e-13

    def pack_outputs(self, method: _Function, *args: Any) -> Any:
        """Return the outputs of `method` as the formula does: one array, or a tuple."""
        values = method(self, *args)
        return values if self.is_tuple else values[0]

    def compute_masks(self) -> tuple[Array, Array]:
        """Return where the inputs are valid, and where they are in the support."""
        inputs, options = _detach_arrays(self.inputs), self.options
        masks = (mask(*inputs) if mask else True for mask in (options.valid, options.support))
        is_valid, in_support = (mask if _Framework.is_array(mask) else self.xp.number(mask) > 0 for mask in masks)
        for x, rank in zip(inputs, options.ranks, strict=True):
            is_valid = is_valid & _reduce_all(x == x, rank)
        return is_valid, in_support

    def evaluate_variant(self, variant: _Function, backend: type, inputs: Sequence[Any]) -> tuple[_Outputs, _Outputs]:
        """Return the outputs of `variant` over the whole batch, and their error bounds in units of eps."""
        xp = backend(*inputs)
        values, bounds = variant(xp, *inputs)
        return self.broadcast_outputs(xp, values), tuple(_detach_arrays(list(map(xp.number, _to_tuple(bounds)))))

    def broadcast_outputs(self, xp: Any, values: Any) -> _Outputs:
        """Return the outputs of a formula as arrays over the whole batch, and record their structure."""
        result = self.options.result
        self.is_tuple = isinstance(values, tuple)
        values = [xp.number(value) for value in _to_tuple(values)]
        self.output_ranks = result if isinstance(result, tuple) else (result,) * len(values)
        shapes = [self.batch_shape + tuple(shape) for shape in _get_core_shapes(values, self.output_ranks)]
        return tuple(map(_broadcast_to, values, shapes))

    def list_input_conditions(self, guard: _GuardedBackend, proxies: Sequence[Any]) -> list[Array]:
        """Return masks that all hold if the inputs are valid, and too moderate to hide an overflow or underflow.

        A mask is omitted if it is known to hold everywhere.
        """
        inputs, options, ranges = _detach_arrays(self.inputs), self.options, list(map(_get_range, proxies))
        masks = [_evaluate_mask(mask, inputs, ranges) for mask in (options.valid, options.support) if mask]
        for x, proxy, rank in zip(inputs, proxies, options.ranks, strict=True):
            if not _get_magnitude_range(proxy)[1] < guard.limit:
                masks.append(_reduce_all(abs(x) < guard.limit, rank))
        for x in _detach_arrays(list(guard.operands.values())):
            mask = (abs(x) > 1 / guard.limit) & (abs(x) < math.inf)
            masks.append(mask if mask.shape == self.batch_shape[len(self.batch_shape) - mask.ndim :] else mask.all())
        masks = [mask if _Framework.is_array(mask) else self.xp.number(mask) > 0 for mask in masks if mask is not True]
        return sorted(masks, key=np.ndim)  # the conditions on shared parameters are combined only once

    def evaluate_first_variant(self, backend: type) -> tuple[_Outputs, _Outputs]:
        """Return the outputs of the first variant, and detached copies that are not finite where they are rejected.

        There are no copies if the ranges of the inputs prove that every element is accepted.
        """
        guard, floor, ulps = _GuardedBackend(backend(*self.inputs)), self.options.floor, self.target / self.xp.eps
        proxies = list(map(guard.wrap_input, self.inputs))
        outputs, bounds = self.variants[0](guard, *proxies)
        ranges = list(map(_get_magnitude_range, _to_tuple(outputs)))
        is_readable = all(_get_range(x)[1] < math.inf for x in proxies)
        if is_readable and backend is _TracedBackend and not any(self.options.ranks):
            guard.reuse_temporaries([*_to_tuple(outputs), *_to_tuple(bounds)], self.batch_shape)
        bounds = [
            None if _get_range(bound)[1] <= ulps * (floor + (lower if lower > 0 else 0)) else _unwrap_proxy(bound)
            for bound, (lower, _) in zip(_to_tuple(bounds), ranges, strict=True)
        ]
        values, masks = (
            self.broadcast_outputs(self.xp, _unwrap_proxy(outputs)),
            self.list_input_conditions(guard, proxies),
        )
        if not masks and all(bound is None for bound in bounds) and all(upper < math.inf for _, upper in ranges):
            return values, ()
        marked = []
        for value, bound, rank in zip(_detach_arrays(values), _detach_arrays(bounds), self.output_ranks, strict=True):
            if bound is not None:
                masks.append(_reduce_all(self.xp.number(bound) <= ulps * abs(value) + ulps * floor, rank))
            # XLA computes the value and the tests in one pass only if they are one array.
            mask = _expand_mask(functools.reduce(operator.and_, masks), rank) if masks else None
            marked.append(value if mask is None else _select_where(mask, value, math.inf))
            masks = []
        return values, tuple(marked)

    def evaluate_marked(self) -> _Outputs:
        """Return the first variant. Some output is not finite at each element that needs `select_variants`."""
        values, marked = self.evaluate_first_variant(_TracedBackend)
        return tuple(map(_Framework.attach_gradient, marked, values)) or values

    def evaluate_with_fast_path(self, is_differentiated: bool) -> _Outputs:
        """Return the first variant if it is accurate for the whole batch, and otherwise `select_variants`."""
        backend = _StrictBackend if is_differentiated else _TracedBackend
        values, marked = self.evaluate_first_variant(backend)
        needs_fallback = bool(marked) and _Framework.is_any(~self.xp.isfinite(sum(value.sum() for value in marked)))
        if isinstance(needs_fallback, bool):
            return self.select_variants(is_differentiated) if needs_fallback else values
        make_call = _bind_numbers(lambda *inputs: _TracedCall(self.variants, inputs, self.options), self.inputs)

        def accept_marked(*operands: Array) -> _Outputs:
            marked, call = operands[: len(values)], make_call(*operands[len(values) :])
            if not is_differentiated:
                return marked
            return tuple(map(_Framework.attach_gradient, marked, call.evaluate_first_variant(_TracedBackend)[0]))

        def evaluate_fallback(*operands: Array) -> _Outputs:
            call: _TracedCall = make_call(*operands[len(values) :])
            return call.select_variants(is_differentiated)

        operands = (*marked, *filter(_Framework.is_array, self.inputs))
        return tuple(_Framework.select_branch(needs_fallback, evaluate_fallback, accept_marked, operands))

    def select_variants(self, is_differentiated: bool) -> _Outputs:
        """Return each element from the variant with the smallest error bound, computed in the widest type."""
        options, inputs = self.options, _widen_arrays(self.inputs)
        xp, detached = _TracedBackend(*inputs), _detach_arrays(inputs)
        # Where every element comes this way, the digits and the range that widening adds replace the other methods.
        is_wide = options.fits_float64 and xp.eps < self.xp.eps and not _Framework.can_branch(self.inputs)
        variants = checked = self.variants[:1] if is_wide else self.variants
        if not (options.is_iterative or is_wide):
            checked = tuple(functools.partial(_check_range, variant, options.floor) for variant in variants)
        if options.singular:
            variants = (*variants, functools.partial(_extrapolate_variant, variants[0], options))
            checked = (*checked, functools.partial(_extrapolate_variant, checked[0], options))
        values, errors = self.evaluate_variant(checked[0], _TracedBackend, detached)
        choice = xp.number(0)
        for index, variant in enumerate(checked[1:], 1):
            other_values, other_errors = self.evaluate_variant(variant, _TracedBackend, detached)
            current, other = (
                _compute_relative_error(*pair, self.output_ranks, options.floor)
                for pair in ((values, errors), (other_values, other_errors))
            )
            # The variants also differ in which of them has a limit, such as −∞, at a boundary.
            is_better = (other < current) & (current * xp.eps > 5e-13) | self.has_nan(values) & ~self.has_nan(
                other_values
            )
            values, errors = (
                self.select_outputs(is_better, other_values, values),
                self.select_outputs(is_better, other_errors, errors),
            )
            choice = xp.select(is_better, index, choice)
        limit = _get_error_limit(self.xp) / xp.eps
        values = tuple(
            xp.select((error <= limit * (size + 1)) | (size == math.inf), value, math.nan)
            for value, size, error in zip(values, map(abs, values), errors, strict=True)
        )
        is_valid, in_support = self.compute_masks()
        if options.variable_count and options.support:  # a density vanishes at an infinite point
            in_support = in_support & _all_finite(
                detached[: options.variable_count], options.ranks[: options.variable_count]
            )
        # A finite `outside` is a divergence between equal distributions, whose second derivatives are not 0.
        is_active = is_valid if math.isfinite(options.outside) else is_valid & in_support
        has_derivative = [is_active & _all_finite([v], [r]) for v, r in zip(values, self.output_ranks, strict=True)]
        values = self.select_outputs(in_support, values, [options.outside] * len(values))
        values = self.select_outputs(is_valid, values, [math.nan] * len(values))
        for index, variant in enumerate(variants if is_differentiated else ()):
            masks = [mask & (choice == index) for mask in has_derivative]
            safe_inputs = _replace_masked_inputs(
                functools.reduce(operator.or_, masks), inputs, options.ranks, options.safe
            )
            surrogates = self.evaluate_variant(variant, _ClampedBackend, safe_inputs)[0]
            values = tuple(
                _Framework.attach_gradient(value, _select_where(_expand_mask(mask, rank), surrogate))
                for value, surrogate, mask, rank in zip(values, surrogates, masks, self.output_ranks, strict=True)
            )
        return tuple(map(self.xp.number, values))

    def has_nan(self, values: _Outputs) -> Array:
        pairs = zip(values, self.output_ranks, strict=True)
        return ~functools.reduce(operator.and_, (_reduce_all(value == value, rank) for value, rank in pairs))

    def select_outputs(self, mask: Array, first: Sequence[Array], second: Sequence[Array]) -> _Outputs:
        triples = zip(first, second, self.output_ranks, strict=True)
        return tuple(_select_where(_expand_mask(mask, rank), a, b) for a, b, rank in triples)
