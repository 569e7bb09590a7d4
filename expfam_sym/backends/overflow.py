"""Detect an overflow or underflow inside a formula, for which the frameworks have no status flags.

The formula runs on proxies of its inputs, which pass each operation through their namespace.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from expfam_sym.backends.arithmetic import _get_largest_finite, _get_smallest_normal, _TracedBackend
from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.shapes import _to_tuple
from expfam_sym.kernels.precision import Array, _Function

_ROUNDING_ULPS = 64  # the few ulps of each operation, which the error bounds omit
# Operations that are 0 at finite, nonzero operands only by underflow.
_UNDERFLOWING_OPERATIONS = ("mul", "truediv", "pow", "power", "exp", "expit", "softplus", "erfc", "log1mexp", "ive")
# Operations that cannot overflow, and may be infinite at operands other than 0 and ±∞ or differ from them in shape.
_BOUNDED_OPERATIONS = (
    "append", "arctanh", "cho_logdet", "cholesky", "erfinv", "eye", "gram_cholesky", "log1p", "log_abs_det",
    "log_factorial", "number", "select", "where", "xlog1py", "zeta", "zeta_derivative",
)  # fmt: skip
# Operations that are infinite at finite, nonzero operands only if their exact value is beyond the range.
_MONOTONE_OPERATIONS = (
    "add", "cosh", "exp", "expm1", "gammaln", "minus", "mul", "pow", "power", "sinh", "sub", "subtract", "truediv",
)  # fmt: skip
_MATRIX_OPERATIONS = ("cho_inverse", "cho_solve_vector", "inverse", "matmul", "matvec", "solve_lower_vector")


def _unwrap_proxy(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_unwrap_proxy, x))
    return x.array if isinstance(x, _ArrayProxy) else x


def _define_operators(cls: Any) -> Any:
    """Add the arithmetic operators, which go through the proxy's namespace, and the comparisons, which do not."""

    def define_arithmetic(name: str, is_reflected: bool) -> _Function:
        function, order = getattr(operator, name), -1 if is_reflected else 1
        return lambda self, other: self.xp.apply_operation(name, function, *(self, other)[::order])

    def define_forwarded(function: _Function) -> _Function:
        return lambda self, *others: self.xp.forward_call(function, self, *others)

    for name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
        setattr(cls, f"__{name}__", define_arithmetic(name, False))
        setattr(cls, f"__r{name}__", define_arithmetic(name, True))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "mod", "floordiv", "getitem"):
        setattr(cls, f"__{name}__", define_forwarded(getattr(operator, name)))
    return cls


@_define_operators
class _ArrayProxy:
    """A floating-point array, whose operations are those of `xp`."""

    __array_ufunc__ = None  # makes NumPy's operators defer to the reflected ones

    def __init__(self, xp: Any, array: Array) -> None:
        self.xp, self.array = xp, array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self.array, name)
        return (
            functools.partial(self.xp.forward_call, attribute) if callable(attribute) else self.xp.wrap_array(attribute)
        )

    def sum(self, axis: Any) -> Any:
        return self.xp.apply_reduction("sum", self.array, axis)

    def prod(self, axis: Any) -> Any:
        return self.xp.apply_reduction("prod", self.array, axis)


class _ProxyBackend(_TracedBackend):
    """The namespace `inner`, for proxies. A subclass inspects each operation in `apply_operation`."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.array_type, self.eps, self.nan = inner, inner.array_type, inner.eps, inner.nan

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.apply_operation, name, getattr(self.inner, name))

    @staticmethod
    def is_float_array(x: Any) -> bool:
        return _Framework.is_array(x) and "float" in str(x.dtype)

    def wrap_array(self, x: Any) -> Any:
        return _ArrayProxy(self, x) if self.is_float_array(x) else x

    def forward_call(self, function: _Function, *args: Any, **options: Any) -> Any:
        return self.wrap_array(function(*_unwrap_proxy(args), **options))

    def apply_operation(self, name: str, function: _Function, *args: Any) -> Any:
        return self.forward_call(function, *args)

    def number(self, x: Any) -> Any:
        return self.forward_call(self.inner.number, x)

    def select(self, condition: Array, a: Array, b: Array) -> Any:
        return self.forward_call(self.inner.where, condition, a, b)

    where = select

    def call_on_host(self, function: _Function, *args: Any) -> Any:
        return self.forward_call(self.inner.call_on_host, function, *args)

    def apply_reduction(self, name: str, array: Array, axis: Any) -> Any:
        return self.wrap_array(getattr(array, name)(axis))

    def total(self, x: Any) -> Any:
        return self.number(x).sum(-1)


class _SaturatingBackend(_ProxyBackend):
    """Rounds an overflow to the largest finite number, and an underflow to the smallest normal one."""

    def apply_operation(self, name: str, function: _Function, *args: Any) -> Any:
        xp, args = self.inner, _unwrap_proxy(args)
        value = function(*args)
        if name in _BOUNDED_OPERATIONS or not self.is_float_array(value):
            return self.wrap_array(value)
        if name in _MATRIX_OPERATIONS:
            return self.wrap_array(xp.select(xp.isfinite(value), value, math.nan))
        operands = [
            xp.number(x)
            for x in args
            if _Framework.is_array(x) or isinstance(x, np.ndarray) or x in (0, math.inf, -math.inf)
        ]
        is_regular = functools.reduce(operator.and_, ((x != 0) & xp.isfinite(x) for x in operands), value == value)
        if name in _UNDERFLOWING_OPERATIONS:
            tiny = _get_smallest_normal(xp)
            value = xp.select(is_regular & (abs(value) < tiny), xp.copysign(tiny, value), value)
        has_overflowed = is_regular & (abs(value) == math.inf)
        if name in _MONOTONE_OPERATIONS:
            return self.saturate_overflow(value, has_overflowed)
        return self.wrap_array(xp.select(has_overflowed, math.nan, value))

    def saturate_overflow(self, value: Array, has_overflowed: Array) -> Any:
        xp = self.inner
        return self.wrap_array(xp.select(has_overflowed, xp.copysign(_get_largest_finite(xp), value), value))

    def apply_reduction(self, name: str, array: Array, axis: Any) -> Any:
        xp, value = self.inner, getattr(array, name)(axis)
        if name == "prod":
            tiny = _get_smallest_normal(xp)
            value = xp.select((abs(value) < tiny) & (array != 0).all(axis), xp.copysign(tiny, value), value)
        return self.saturate_overflow(value, (abs(value) == math.inf) & xp.isfinite(array).all(axis))

    def dot(self, u: Any, v: Any) -> Any:
        return self.total(self.number(u) * v)


def _check_range(formula: _Function, floor: int, xp: Any, *inputs: Any) -> tuple[Any, Any]:
    """Return `formula`, with nan where an overflow or underflow matters relative to `floor` + |value|.

    The exact value of an operation that left the range lies between its IEEE result and its saturated one, so the
    two evaluations bracket the result. An infinity stays if it is a pole or is itself beyond the range.
    """
    values, bounds = formula(xp, *inputs)
    saturating = _SaturatingBackend(xp)
    saturated = _unwrap_proxy(formula(saturating, *map(saturating.wrap_array, inputs))[0])

    def check_output(value: Array, other: Array, bound: Array) -> Array:
        value, other = xp.number(value), xp.number(other)
        # A compiler may round the two evaluations differently.
        tolerance = _ROUNDING_ULPS * xp.eps * (abs(value) + floor + abs(bound)) + _get_smallest_normal(xp) ** 0.5
        is_beyond_range = xp.sign(value) * other >= _get_largest_finite(xp)
        return xp.select(is_beyond_range | xp.isfinite(value) & (abs(value - other) <= tolerance), value, math.nan)

    outputs = tuple(map(check_output, *map(_to_tuple, (values, saturated, bounds))))
    return outputs if isinstance(values, tuple) else outputs[0], bounds
