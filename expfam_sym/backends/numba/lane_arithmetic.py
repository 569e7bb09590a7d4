"""What the precisions of a traced loop share: the registry of primitives, case distinctions and branches."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

from expfam_sym.backends.numba.lanes import _LaneMask
from expfam_sym.kernels.precision import Array, _Function, _get_mpmath

_VECTOR_PRIMITIVES: dict[str, _Function] = {}

_CONSTANT_BITS = 160  # of the mpmath numbers from which constants and coefficients are rounded


def _register_vector_primitive(function: _Function) -> _Function:
    """Offer `_vector_name(xp, ...)` to formulas as `xp.name(...)`. It gives nan outside the range that it covers.

    A first parameter named `order` receives a Python number, and all others receive traced numbers.
    """
    _VECTOR_PRIMITIVES[function.__name__.removeprefix("_vector_")] = function
    return function


class _TracedArithmetic:
    """The base of the precisions. `double` is the float64 one, which emits the instructions."""

    double: Any
    bits: int  # to which the primitives are accurate
    eps: float
    inf, nan = math.inf, math.nan

    def __init__(self) -> None:
        self.mp = mp = _get_mpmath(_CONSTANT_BITS).mp
        self.pi, self.e, self.euler_gamma = map(self.number, (+mp.pi, +mp.e, +mp.euler))

    def __getattr__(self, name: str) -> Any:
        if name not in _VECTOR_PRIMITIVES:
            raise AttributeError(f"the function {name} has no vector form")
        function = _VECTOR_PRIMITIVES[name]
        count = int("order" in inspect.signature(function).parameters)

        def call_cached(*args: Any) -> Any:
            def emit_call() -> Any:
                return self.call_primitive(function, args[:count], list(map(self.number, args[count:])))

            return self.call_once(emit_call, name, *args)

        return call_cached

    def call_once(self, emit_value: _Function, name: str, *args: Any) -> Any:
        """Return `emit_value()`, or its earlier result for this `name` and `args`. LLVM would not merge the two."""
        key = name, *(x if isinstance(x, int | float) else id(x) for x in args)
        results = self.double.results.setdefault(self, {})
        if key not in results:
            results[key] = emit_value(), args
        return results[key][0]

    def call_primitive(self, function: _Function, constants: Sequence[float], args: Sequence[Array]) -> Any:
        return function(self, *constants, *args)

    def where(self, condition: Any, a: Array, b: Array) -> Array:
        """`select`, but nan where the condition is undefined: a primitive's nan must not choose a case."""
        self.double.relaxable_divisions.clear()
        condition = self.double.to_mask(condition)
        return self.select(self.double.to_mask(condition.is_undefined), self.nan, self.select(condition, a, b))

    def restrict_value(self, condition: _LaneMask, value: Array) -> Array:
        """Return `value`, or nan where `condition` fails. A loop that collects `assumptions` rejects those lanes."""
        if self.double.assumptions is None:
            return self.select(condition, value, self.nan)
        self.double.assumptions.append(condition)
        return value

    def select_special(self, condition: Any, special_value: Array, value: Array) -> Array:
        """`select`, for a condition under which `value` is also right, or else has failed a `restrict_value`."""
        return self.select(condition, special_value, value) if self.double.assumptions is None else value

    def logical_not(self, condition: Any) -> Any:
        return ~self.double.to_mask(condition)

    def emit_branch(
        self, condition: _LaneMask, first: _Function, second: _Function, *args: Array, needs_masking: bool = True
    ) -> Any:
        """`first(*args)` where the condition holds and `second(*args)` elsewhere. One that no lane needs is skipped.

        The functions use no traced values but their arguments, and return a number or a tuple of numbers.
        With `needs_masking` a function gets nan in the other lanes, so that they neither overflow nor iterate.
        """
        builder = self.double.get_builder(condition.lanes, *map(self.to_double, args))
        results = []
        for mask, function in ((condition, first), (~condition, second)):
            skipping_block = builder.block
            with builder.if_then(self.double.test_any(builder, mask)), self.double.enter_region():
                value = function(
                    *(
                        self.select(mask, x, self.nan) if needs_masking and self.to_double(x).is_varying else x
                        for x in args
                    )
                )
                outputs = [self.split_components(self.number(x)) for x in (value if type(value) is tuple else (value,))]
                last_block = builder.block
            merge = functools.partial(self.double.merge_lanes, builder, skipping_block, last_block)
            results.append([self.join_components(*map(merge, components)) for components in outputs])
        selected = tuple(self.select(condition, a, b) for a, b in zip(*results, strict=True))
        return selected if type(value) is tuple else selected[0]
