"""Evaluate a formula at the nodes of a sum or integral."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.compose import _select_best_variant
from expfam_sym.kernels.evaluation import _Formula
from expfam_sym.kernels.precision import (
    _DOUBLE,
    _EXTENDED,
    Array,
    _any,
    _Function,
    _get_maximum,
    _get_mpmath,
)

# Of a log-density at a node: a tenth of the accuracy that an integral must have, plus a few ulps.
_NODE_ATOL = 1e-10

_NODE_RTOL = 2e-15

# A node whose logarithm is this far from another's in its row only shows where the mass lies: few digits suffice.
_MIN_PROBE_DISTANCE = 1e4

_PROBE_RTOL = 1e-6

_MAX_EXCESS = 10  # of an error bound over those tolerances, before it is worth the time in mpmath

_MAX_MULTIPRECISION_WORK = 2**22  # nodes times bits in one call, which take some seconds


def _avoid_overflow(formula: _Function, *inputs: Array, has_core_axes: bool = False) -> Any:
    """Evaluate `formula` in float64, or in a wider range if a term overflows, as x² does in log(1 + x²)."""
    with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
        return formula(_DOUBLE, *inputs)
    with contextlib.suppress(FloatingPointError, NotImplementedError), np.errstate(over="raise"):
        value, error_bound = formula(_EXTENDED, *map(_EXTENDED.number, inputs))
        with np.errstate(over="ignore"):
            return tuple(map(np.float64, value)) if type(value) is tuple else np.float64(value), error_bound
    value, error_bound = formula(_DOUBLE, *inputs)
    outputs = value if type(value) is tuple else (value,)
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):  # as for a complex power in mpmath
        outputs = outputs if has_core_axes else _reevaluate_overflows(formula, inputs, outputs)
    return outputs if type(value) is tuple else outputs[0], error_bound


def _reevaluate_overflows(formula: _Function, inputs: Sequence[Array], outputs: Sequence[Array]) -> tuple[Array, ...]:
    """Return the outputs of an elementwise formula, with mpmath's values where float64's have overflowed."""
    x, *_ = arrays = np.broadcast_arrays(*inputs, *outputs)
    values, xp = np.array(arrays[len(inputs) :]).reshape(len(outputs), -1), _get_mpmath(128)
    indices = np.flatnonzero(~np.isfinite(values).all(0) & np.isfinite(x).ravel() & (x != 0).ravel())

    def evaluate_outputs(at: Array) -> Array:
        value = formula(xp, *(xp.number(array.flat[at]) for array in arrays[: len(inputs)]))[0]
        return np.array(np.broadcast_arrays(*(value if type(value) is tuple else (value,)), at)[:-1], float)

    # Mostly the value itself is out of range. The points nearest to ±1 from either side show whether it is.
    magnitudes, signs = np.log(abs(x.flat[indices])), np.sign(x.flat[indices])
    for group in (indices[(signs == sign) & (magnitudes * side >= 0)] for sign in (-1, 1) for side in (-1, 1)):
        if len(group):
            nearest = group[abs(np.log(abs(x.flat[group]))).argmin(keepdims=True)]
            if (np.isfinite(evaluate_outputs(nearest)) > np.isfinite(values[:, nearest])).any():
                values[:, group] = evaluate_outputs(group)
    return tuple(values.reshape(len(outputs), *x.shape))


@np.errstate(all="ignore")
def _evaluate_nodes(
    variants: Sequence[_Function], *inputs: Array, use_multiprecision: bool = True, has_core_axes: bool = False
) -> Array:
    """Return a logarithm at the nodes of a sum or integral, in float64 unless cancellation would show in the result.

    It is +inf at nodes that need more work in mpmath than `_MAX_MULTIPRECISION_WORK`. That fails the integral,
    whereas a nan would pass for an overflow where there is no mass.
    """

    def evaluate_variants(xp: Any, *at: Array) -> tuple[Array, Array]:
        # A later variant is tried only where an earlier one has lost more than float64 would.
        return _select_best_variant(xp, variants, at, min(_DOUBLE.eps / xp.eps, 1e300))

    value, error_bound = _avoid_overflow(evaluate_variants, *inputs, has_core_axes=has_core_axes)
    # A normalizer that has cancelled to nothing leaves no value, or no bound, at any node.
    has_cancelled = not _get_maximum(value) < np.inf and _any(~np.atleast_1d(value < np.inf).any(-1))
    has_cancelled = has_cancelled or (not _any(error_bound < np.inf) and _any(np.isfinite(value)))
    if has_cancelled and all(np.isfinite(x).all() for x in inputs):
        excess = np.full(np.shape(value), np.inf)
    elif not _any(error_bound > abs(value) * (_NODE_RTOL / _DOUBLE.eps) + _NODE_ATOL / _DOUBLE.eps):
        return value
    else:
        magnitude = abs(np.atleast_1d(value))
        distance = np.maximum(magnitude - np.fmin.reduce(magnitude, -1, keepdims=True) - _MIN_PROBE_DISTANCE, 0)
        tolerance = (_NODE_ATOL + _NODE_RTOL * magnitude + _PROBE_RTOL * distance).reshape(np.shape(value))
        excess = np.where(error_bound < np.inf, error_bound * _DOUBLE.eps / tolerance, 0)
    if not _any(is_inaccurate := excess > 1):
        return value
    xp: Any = _EXTENDED
    if use_multiprecision and _any(excess > max(_DOUBLE.eps / _EXTENDED.eps, _MAX_EXCESS)):
        is_inaccurate = excess > _MAX_EXCESS
        # A value with no correct digit may be far too large, and its tolerance with it, so its error is absolute.
        # For any other, twice the bits of float64 suffice.
        has_digit = error_bound * (2 * _DOUBLE.eps) < abs(value)
        worst_error = np.where(excess < np.inf, np.where(has_digit, 1.0, error_bound), np.inf)[is_inaccurate].max()
        missing_bits = np.log2(worst_error) - np.log2(_NODE_ATOL)  # the quotient may overflow
        xp = _get_mpmath(bits := next((n for n in (128, 384, 1280) if n > missing_bits), 2560))
        if np.count_nonzero(is_inaccurate) * bits > _MAX_MULTIPRECISION_WORK:
            return np.where(is_inaccurate, np.inf, value)
    with contextlib.suppress(NotImplementedError, ZeroDivisionError, TypeError):
        if has_core_axes or not np.ndim(value):
            return np.float64(evaluate_variants(xp, *map(xp.number, inputs))[0])
        selected = (np.broadcast_to(x, value.shape)[is_inaccurate] if np.ndim(x) else x for x in inputs)
        value = np.array(value)
        value[is_inaccurate] = evaluate_variants(xp, *map(xp.number, selected))[0]
    return value


def _add_normalizer(kernel: _Function, normalizer: _Function) -> _Function:
    """Return the sum of two formulas, of which `normalizer` lacks the first input, the node.

    Where the normalizer cancels, it alone is evaluated in mpmath: once, and not at each node.
    """

    def evaluate_sum(xp: Any, x: Array, *inputs: Array) -> tuple[Array, Array]:
        if xp is not _DOUBLE:
            raise NotImplementedError("the other variants serve at higher precision")
        (value, error_bound), constant = kernel(xp, x, *inputs), _Formula(normalizer).evaluate(*inputs)
        return value + constant, error_bound + abs(constant)

    return evaluate_sum
