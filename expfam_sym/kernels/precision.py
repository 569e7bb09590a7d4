"""The numeric backends that a formula can run in: float64, long double, and mpmath at any precision.

A formula receives one of them as `xp`. There `xp.name` is the primitive `_name` if one is defined, and otherwise
NumPy's or mpmath's function of that name.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from expfam_sym.kernels.features import _HAS_EXPONENTIALS, _HAS_KERNELS, _HAS_SPECIAL_FUNCTIONS

Array = Any  # a number or an array of any backend: NumPy's, mpmath's, a framework's or numba's lanes

_Function = Callable[..., Any]

_PRIMITIVES: dict[str, tuple[_Function, _Function | None]] = {}

_TOLERANCE = 5e-13  # the relative error bound at which a value is accepted

_MAX_EXPONENT_BITS = 50_000  # of an argument of a function whose cost in mpmath grows with the exponent

# The functions whose cost does not.
_ANY_EXPONENT = frozenset({
    "arctan", "deviance", "deviance_by", "digamma", "expit", "gammaln", "hypot", "lambertw", "log", "log1mexp",
    "log1p", "log_minus_digamma", "log_ratio", "logaddexp", "relative", "sign", "softplus", "sqrt", "stirling",
    "trigamma", "xlog1py", "xlogy",
})  # fmt: skip


def _primitive(multiprecision: _Function | None = None, *, extended: bool = True) -> Callable[[_Function], _Function]:
    """Register `_name(xp, ...)` as `xp.name(...)`, and `multiprecision(mp, ...)` as the same for mpmath's numbers."""

    def register_primitive(function: _Function) -> _Function:
        _PRIMITIVES[function.__name__[1:]] = function, multiprecision
        if not extended:  # the function has only the digits of a float64

            def dispatch_by_backend(xp: Any, *args: Array) -> Array:
                return function(xp, *args) if xp is _DOUBLE else xp.call_mpmath(multiprecision, *args)

            _PRIMITIVES[function.__name__[1:]] = dispatch_by_backend, multiprecision
        return function

    return register_primitive


class _FloatBackend:
    """Hardware arithmetic in one floating-point type."""

    def __init__(self, number: Any) -> None:
        self.number, self.eps, self.bits = number, float(np.finfo(number).eps), np.finfo(number).nmant
        self.pi = number("3.141592653589793238462643383279502884")
        self.e = number("2.718281828459045235360287471352662498")
        self.euler_gamma = number("0.577215664901532860606512090082402431")
        self.inf = number("inf")
        self.nan = number("nan")
        self.divide = operator.truediv

    def __getattr__(self, name: str) -> Any:
        if _HAS_KERNELS:
            function = functools.partial(_PRIMITIVES[name][0], self) if name in _PRIMITIVES else getattr(np, name)
        else:
            function = getattr(np, name)
        number = self.number
        self.__dict__[name] = lambda x, *rest: function(number(x), *map(number, rest)) if rest else function(number(x))
        return self.__dict__[name]

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if type(condition) is not np.ndarray and type(a) is type(b) is self.number:
            return a if condition else b
        return np.where(condition, self.number(a), self.number(b))[()]

    def call_mpmath_by_name(self, name: str, *args: Array) -> Array:
        return self.call_mpmath(lambda mp, *point: getattr(mp, name)(*point), *args)

    def call_mpmath(self, function: Any, *args: Array) -> Array:
        """Return `function(mp, ...)` of each element, rounded to this type."""
        if self.number is not np.float64 and np.broadcast(*args).size > 1:
            raise NotImplementedError("no faster than the whole formula in mpmath")
        xp = _get_mpmath(128)

        def round_value(value: Any) -> Any:
            if not xp.mp.isfinite(value):
                return float(value)
            fraction, exponent = xp.mp.frexp(value)
            head = float(fraction)
            return np.ldexp(self.number(head) + float(fraction - head), max(-99999, min(exponent, 99999)))

        return np.asarray(np.vectorize(round_value, [self.number])(xp.call_mpmath(function, *args)))[()]


def _mp_exp(mp: Any, x: Any) -> Any:
    """Even mpmath cannot hold the exponential of a number with thousands of digits."""
    if not 64 < mp.mag(x) <= 8192:
        return mp.exp(x * mp.inf if mp.mag(x) > 8192 else x)
    with mp.extraprec(mp.mag(x)):  # mpmath would take such an integer power by squaring, which is slow
        exponent = mp.nint(x / mp.ln2)
        remainder = x - exponent * mp.ln2
    return mp.ldexp(mp.exp(remainder), int(exponent))


def _limit_exponents(function: _Function) -> _Function:
    """Return the function that gives nan at once where `function` would take too long."""
    return lambda *point: np.nan if any(abs(x.exp + x.bc) > _MAX_EXPONENT_BITS for x in point) else function(*point)


class _MpmathBackend:
    """mpmath at one precision, on object arrays. What is undefined or complex is nan, as in NumPy."""

    def __init__(self, bits: int) -> None:
        import mpmath

        self.mp = mpmath.MPContext()
        self.mp.prec = bits
        if _HAS_EXPONENTIALS:  # mpmath prints an array that it cannot convert, which is slow for a huge exponent
            self.mp.npconvert = lambda x: mpmath.MPContext.npconvert(self.mp, None if np.ndim(x) else x)
        self.eps, self.pi, self.inf, self.nan = +self.mp.eps, +self.mp.pi, self.mp.inf, self.mp.nan
        self.e = +self.mp.e
        self.euler_gamma = +self.mp.euler
        self.number = functools.partial(self.apply, operator.pos)
        self.abs = functools.partial(self.apply, abs)
        self.subtract = functools.partial(self.apply, operator.sub)
        self.divide = functools.partial(self.apply, operator.truediv)
        self.maximum = functools.partial(self.apply, lambda a, b: a if a > b or a != a else b)
        self.minimum = functools.partial(self.apply, lambda a, b: a if a < b or a != a else b)
        self.where = functools.partial(self.apply, lambda condition, a, b: a if condition else b)
        if _HAS_EXPONENTIALS:
            self.exp = functools.partial(self.apply, lambda x: _mp_exp(self.mp, x))
            self.cosh = lambda x: (self.exp(x) + self.exp(-x)) / 2
            self.sinh = lambda x: (self.expm1(x) - self.expm1(-x)) / 2

    def __getattr__(self, name: str) -> Any:
        definition, multiprecision = _PRIMITIVES.get(name, (None, None))
        if definition and not multiprecision:
            return functools.partial(definition, self)
        mp = self.mp
        function = functools.partial(multiprecision, mp) if multiprecision else getattr(mp, name.replace("arc", "a"))
        if _HAS_EXPONENTIALS and _HAS_SPECIAL_FUNCTIONS and name not in _ANY_EXPONENT:
            function = _limit_exponents(function)
        return functools.partial(self.apply, function)

    def expm1(self, x: Array) -> Array:
        return self.apply(lambda x: self.mp.expm1(x) if abs(x) < self.mp.prec else _mp_exp(self.mp, x) - 1, x)

    def power(self, base: Array, exponent: Array) -> Array:
        def compute_power(a: Any, b: Any) -> Any:
            if not (bits := mp.mag(b)) >= 100:
                return a**b
            with mp.extraprec(min(bits, 8192) + 10):  # the exponential magnifies the rounding of its argument
                return _mp_exp(mp, b * mp.log(abs(a))) * (mp.expjpi(b) if a < 0 else 1)

        mp = self.mp
        return self.apply(compute_power, base, exponent)

    def call_mpmath_by_name(self, name: str, *args: Array) -> Array:
        return self.apply(_limit_exponents(getattr(self.mp, name)), *args)

    def call_mpmath(self, function: Any, *args: Array) -> Array:
        return self.apply(_limit_exponents(functools.partial(function, self.mp)), *args)

    @np.errstate(all="ignore")
    def apply(self, function: _Function, *args: Array) -> Array:
        def compute_real(*point: Any) -> Any:
            try:
                value = self.mp.convert(function(*map(self.mp.convert, point)))
            except (ArithmeticError, ValueError, self.mp.NoConvergence):
                return self.nan
            return self.nan if value.imag else value.real

        return np.frompyfunc(compute_real, len(args), 1)(*args)


# By precision and thread: mpmath's functions change the precision of their context while they run.
_create_backend = functools.lru_cache(maxsize=64)(lambda bits, thread: _MpmathBackend(bits))


def _get_mpmath(bits: int) -> _MpmathBackend:
    return _create_backend(bits, threading.get_ident())


_DOUBLE = _FloatBackend(np.float64)

_EXTENDED = _FloatBackend(np.longdouble)


@np.errstate(over="raise", under="raise")
def _call_with_traps(formula: _Function, xp: Any, args: Sequence[Array]) -> Any:
    return formula(xp, *(args if xp is _DOUBLE else map(xp.number, args)))


def _all(mask: Array) -> bool:
    return bool(np.count_nonzero(mask) == mask.size if type(mask) is np.ndarray else mask)


def _any(mask: Array) -> bool:
    return bool(np.count_nonzero(mask) if type(mask) is np.ndarray else mask)


def _get_minimum(x: Array) -> Any:
    """Return the smallest entry, or nan if there is one. `argmin` has less overhead than `min`."""
    if type(x) is not np.ndarray:
        return x
    return np.inf if not x.size else x.item(x.argmin()) if x.ndim < 2 or x.flags.c_contiguous else x.min()


def _get_maximum(x: Array) -> Any:
    if type(x) is not np.ndarray:
        return x
    return -np.inf if not x.size else x.item(x.argmax()) if x.ndim < 2 or x.flags.c_contiguous else x.max()
