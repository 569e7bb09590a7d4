"""The fast path's proxies, which defer arithmetic and enclose its result in an interval.

Where the extremes of an array can be read, an error bound or a divisor is then usually tested without being computed.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from expfam_sym.backends.arithmetic import _get_largest_finite
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.overflow import _ArrayProxy, _ProxyBackend, _unwrap_proxy
from expfam_sym.kernels.precision import Array, _Function

_Range = tuple[float, float]
_UNKNOWN_RANGE = (math.nan, math.nan)  # every comparison with it is false
# By operator, the name of the framework's function.
_DEFERRED_OPERATIONS = {getattr(operator, name): name for name in ("add", "sub", "mul", "neg", "abs")} | {
    operator.truediv: "div"
}


def _get_range(x: Any) -> _Range:
    """Return an interval that contains a number or the entries of a proxy, or `_UNKNOWN_RANGE`."""
    return (x, x) if isinstance(x, int | float) else x.range if isinstance(x, _RangeProxy) else _UNKNOWN_RANGE


def _get_magnitude_range(x: Any) -> _Range:
    lower, upper = _get_range(x)
    return (0, max(-lower, upper)) if lower < 0 < upper else (min(abs(lower), abs(upper)), max(abs(lower), abs(upper)))


def _enclose_result(xp: Any, function: _Function, operands: Sequence[Any]) -> _Range:
    """Return a finite interval that contains the rounded `function(*operands)`, or `_UNKNOWN_RANGE`."""
    first, last = _get_range(operands[0]), _get_range(operands[-1])
    if function is operator.truediv and not _get_magnitude_range(operands[1])[0] > 0:
        return _UNKNOWN_RANGE
    if function is operator.abs:
        corners = list(_get_magnitude_range(operands[0]))
    elif function is operator.mul and operands[0] is operands[1]:
        corners = [a * a for a in _get_magnitude_range(operands[0])]
    else:
        corners = [function(*(a, b)[: len(operands)]) for a in first for b in last]
    if not sum(map(abs, corners)) < xp.largest:
        return _UNKNOWN_RANGE
    lower, upper = min(corners), max(corners)
    return lower - 2 * xp.eps * abs(lower), upper + 2 * xp.eps * abs(upper)


class _RangeProxy(_ArrayProxy):
    """An array, or `function(*operands)`. Evaluation releases the operands, so that their memory is reused."""

    def __init__(
        self, xp: Any, array: Array, function: Any = None, operands: Sequence[Any] = (), is_input: bool = False
    ) -> None:
        self.xp, self.function, self.operands, self.is_input = xp, function, operands, is_input
        self.consumer_count = 0
        for x in {id(x): x for x in operands if isinstance(x, _RangeProxy)}.values():
            x.consumer_count += 1
        if not operands:
            self.array = array

    @functools.cached_property
    def array(self) -> Array:
        temporaries = [x for x in self.operands if isinstance(x, _RangeProxy) and x.operands and x.consumer_count == 1]
        operands, self.operands = _unwrap_proxy(tuple(self.operands)), ()
        for x in temporaries:
            if x.array.shape == self.xp.reusable_shape:
                return _Framework.get_function(_DEFERRED_OPERATIONS[self.function])(*operands, out=x.array)
        return self.function(*operands)

    @functools.cached_property
    def range(self) -> _Range:
        if self.operands:
            return _enclose_result(self.xp, self.function, self.operands)
        return _Framework.get_extremes(self.array) or _UNKNOWN_RANGE


class _GuardedBackend(_ProxyBackend):
    """Collects the `operands` that hide an overflow, or magnify an underflow, unless their magnitude is moderate."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.operands: dict[int, Array] = {}
        self.largest = _get_largest_finite(inner)
        self.limit = self.largest**0.25  # of a moderate magnitude and of its reciprocal
        self.reusable_shape: tuple[int, ...] | None = None

    def reuse_temporaries(self, results: Sequence[Any], shape: tuple[int, ...]) -> None:
        """Let each pending operation overwrite an operand of `shape` that nothing else, such as `results`, reads."""
        self.reusable_shape = shape
        for x in results:
            if isinstance(x, _RangeProxy):
                x.consumer_count += 1

    def wrap_array(self, x: Any) -> Any:
        return _RangeProxy(self, x) if self.is_float_array(x) else x

    def wrap_input(self, x: Any) -> Any:
        return _RangeProxy(self, x, is_input=True) if self.is_float_array(x) else x

    def forward_call(self, function: _Function, *args: Any, **options: Any) -> Any:
        if function is operator.pow and type(args[1]) is int and args[1] == 2:
            function, args = operator.mul, (args[0], args[0])
        if function in _DEFERRED_OPERATIONS and all(isinstance(x, int | float | _RangeProxy) for x in args):
            return _RangeProxy(self, None, function, args)
        return super().forward_call(function, *args, **options)

    def apply_operation(self, name: str, function: _Function, *args: Any) -> Any:
        is_root = name in ("pow", "power") and not (isinstance(args[1], int) and args[1] >= 0)
        operand = args[-1] if name in ("truediv", "log", "sqrt") else args[0] if is_root else None
        if isinstance(operand, _RangeProxy) and (name in ("truediv", "pow", "power") or not operand.is_input):
            lower, upper = _get_magnitude_range(operand)
            if not (lower > 1 / self.limit and upper < math.inf):
                self.operands[id(operand.array)] = operand.array
        return self.forward_call(function, *args)

    # The nan at 0·log 0 selects the fallback, which is cheaper than a test of each element.
    def xlogy(self, x: Any, y: Any) -> Any:
        return x * self.log(y)

    def xlog1py(self, x: Any, y: Any) -> Any:
        return x * self.log1p(y)
