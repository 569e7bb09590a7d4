"""The namespace `xp` in which formulas run on a framework's arrays."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam_sym.backends.framework import _Framework
from expfam_sym.backends.host import _call_on_host
from expfam_sym.kernels.precision import _DOUBLE, Array, _Function

# The functions that both frameworks have, and differentiate well.
_BUILT_IN = (
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "ceil", "cholesky", "copysign", "cos",
    "cosh", "erf", "erfc", "erfinv", "exp", "expm1", "floor", "gammaln", "i0e", "i1e", "inverse", "isfinite", "isnan",
    "log", "log1p", "log_abs_det", "maximum", "minimum", "power", "sign", "sin", "sinh", "sqrt", "subtract", "tan",
    "tanh",
)  # fmt: skip

_NATIVE: dict[str, _Function] = {}


def _register_native(function: _Function) -> _Function:
    """Offer `_traced_name(xp, ...)` to formulas as `xp.name(...)`. Arguments annotated as arrays are made so."""
    hints = list(function.__annotations__.values())[1:-1]

    def call_native(xp: Any, *args: Any) -> Array:
        return function(
            xp, *(xp.number(x) if hint in ("Array", Array) else x for x, hint in zip(args, hints, strict=False))
        )

    _NATIVE[function.__name__.removeprefix("_traced_")] = call_native
    return function


class _TracedBackend:
    """The namespace `xp` for arrays of one type. A function with no native implementation is computed on the host."""

    pi, e, euler_gamma, inf, nan = math.pi, math.e, np.euler_gamma, math.inf, math.nan

    def __init__(self, *values: Any) -> None:
        self.array_type = _Framework.infer_array_type(values)
        self.eps = _Framework.get_eps(self.array_type)

    def __getattr__(self, name: str) -> Any:
        if name in _NATIVE:
            return functools.partial(_NATIVE[name], self)
        if name in _BUILT_IN:
            return lambda *args: _Framework.get_function(name)(*map(self.number, args))
        return functools.partial(self.call_on_host, getattr(_DOUBLE, name))

    def number(self, x: Any) -> Array:
        return _Framework.to_array(x, self.array_type)

    def select(self, condition: Array, a: Array, b: Array) -> Array:
        if not _Framework.is_array(condition):
            condition = self.number(condition) > 0
        return _Framework.get_function("where")(condition, self.number(a), self.number(b))

    where = select

    def call_mpmath_by_name(self, name: str, *args: Array) -> Array:
        return self.call_on_host(functools.partial(_DOUBLE.call_mpmath_by_name, name), *args)

    def call_mpmath(self, function: _Function, *args: Array) -> Array:
        return self.call_on_host(functools.partial(_DOUBLE.call_mpmath, function), *args)

    def call_on_host(self, function: _Function, *args: Array) -> Array:
        """Return an elementwise NumPy function of `args`."""
        if not any(map(_Framework.is_array, args)):
            return self.number(function(*args))
        inputs = [x if isinstance(x, int | float) else self.number(x) for x in args]
        return _call_on_host(function, inputs, [0] * len(args), [()])[0]


class _StrictBackend(_TracedBackend):
    """Gives nan where an unselected case is not finite, since reverse mode would multiply that case by 0."""

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        value = self.select(condition, a, b)
        for case in filter(_Framework.is_array, (a, b)):
            value = self.select(self.isfinite(case), value, math.nan)
        return value


class _ClampedBackend(_TracedBackend):
    """Keeps logarithms and square roots finite, so that an unselected case has a finite derivative."""

    # An output that is nan has no derivative, and must not spread nan to those of the other outputs.
    nan = 1.0

    def log(self, x: Array) -> Array:
        return _Framework.get_function("log")(self.select(x > 0, x, _get_smallest_normal(self)))

    def log1p(self, x: Array) -> Array:
        return _Framework.get_function("log1p")(self.select(x > -1, x, self.eps - 1))

    def sqrt(self, x: Array) -> Array:
        return _Framework.get_function("sqrt")(self.select(x > 0, x, _get_smallest_normal(self)))


def _is_single_precision(xp: Any) -> bool:
    return bool(xp.eps > 1e-10)


def _get_smallest_normal(xp: Any) -> float:
    return float(np.finfo(np.float32 if _is_single_precision(xp) else np.float64).tiny)


def _get_largest_finite(xp: Any) -> float:
    return float(np.finfo(np.float32 if _is_single_precision(xp) else np.float64).max)


def _get_error_limit(xp: Any) -> float:
    """Return the error bound, relative to 1 + |value|, above which a result is replaced by nan."""
    return 1e-3 if _is_single_precision(xp) else 1e-8


def _widen_arrays(values: Sequence[Any]) -> list[Any]:
    """Return `values` with each array in float64, if the framework supports that type."""
    array_type = _Framework.widen_type(_Framework.infer_array_type(values))
    return [_Framework.to_array(x, array_type) if _Framework.is_array(x) else x for x in values]


def _get_backend(*inputs: Any) -> Any:
    """Return the namespace of the inputs of a mask."""
    return _TracedBackend(*inputs) if any(map(_Framework.is_array, inputs)) else _DOUBLE


def _to_arrays(*values: Any) -> Sequence[Array]:
    """The arguments of a public function, as arrays of one floating-point type."""
    xp = _TracedBackend(*(x for value in values for x in (value if isinstance(value, list | tuple) else [value])))
    return [xp.number(value) for value in values]
