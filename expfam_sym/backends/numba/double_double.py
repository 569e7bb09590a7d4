"""Traced numbers that are the sum of two float64 vectors (Dekker), for the elements that cancel in one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from expfam_sym.backends.numba.lane_arithmetic import _TracedArithmetic
from expfam_sym.backends.numba.lanes import _LaneMask, _LaneNumber, _Lanes
from expfam_sym.backends.numba.vector_arithmetic import _VectorArithmetic
from expfam_sym.kernels.precision import Array, _Function


class _DoubleDouble(_LaneNumber):
    """high + low, where `high` is the rounded sum."""

    def __init__(self, xp: _DoubleDoubleArithmetic, high: _Lanes, low: _Lanes) -> None:
        self.xp, self.high, self.low = xp, high, low


class _DoubleDoubleArithmetic(_TracedArithmetic):
    """The operators keep about 104 bits. The primitives keep fewer, which makes their polynomials shorter."""

    double: _VectorArithmetic
    bits, eps = 84, 2.0**-80

    def __init__(self, double: _VectorArithmetic) -> None:
        self.double = double
        super().__init__()

    def number(self, x: Any) -> _DoubleDouble:
        if isinstance(x, _DoubleDouble):
            return x
        is_rounded = not isinstance(x, _Lanes) and math.isfinite(x)
        return self.join_components(x, self.mp.mpf(x) - float(x) if is_rounded else 0)

    def to_double(self, x: Any) -> _Lanes:
        return self.number(x).high

    def split_components(self, x: _DoubleDouble) -> tuple[_Lanes, ...]:
        return x.high, x.low

    def join_components(self, high: Any, low: Any) -> _DoubleDouble:
        return _DoubleDouble(self, self.double.number(high), self.double.number(low))

    def call_primitive(self, function: _Function, constants: Sequence[float], args: Sequence[Array]) -> Any:
        """Emit a primitive once, as an LLVM function: inlined, a formula would take seconds to compile."""
        double, operands = self.double, [component for x in args for component in self.split_components(x)]
        caller = double.get_builder(*operands)
        vectors = [vector for operand in operands for vector in double.list_vectors(operand, caller)]
        count = len(vectors) // len(operands)
        module, name = caller.module, f"double_double{function.__name__}{constants}_{double.width}x{count}"
        if name not in module.globals:
            result_type = ir.LiteralStructType([double.float_type] * 2 * count)
            callee = ir.Function(module, ir.FunctionType(result_type, [double.float_type] * len(vectors)), name)
            callee.linkage = "internal"
            callee.attributes.add("noinline")
            builder = ir.IRBuilder(callee.append_basic_block())
            xp = _DoubleDoubleArithmetic(_VectorArithmetic(double.width, count, builder, builder))
            components = [_Lanes(xp.double, group, True) for group in itertools.batched(callee.args, count)]
            result = xp.number(function(xp, *constants, *map(xp.join_components, components[::2], components[1::2])))
            outputs = [
                vector
                for component in xp.split_components(result)
                for vector in xp.double.list_vectors(component, builder)
            ]
            builder.ret(cgutils.make_anonymous_struct(builder, outputs))
        groups = itertools.batched(
            cgutils.unpack_tuple(caller, caller.call(module.globals[name], vectors), 2 * count), count
        )
        return self.join_components(*(_Lanes(double, group, caller is double.body) for group in groups))

    def _normalize_sum(self, high: _Lanes, low: _Lanes) -> _DoubleDouble:
        total = high + low
        return self.join_components(total, low - (total - high))

    def _add_unnormalized(self, a: Array, b: Array) -> _DoubleDouble:
        a, b = self.number(a), self.number(b)
        total = a.high + b.high
        rounded_b = total - a.high
        return self.join_components(total, (a.high - (total - rounded_b)) + (b.high - rounded_b) + b.low + a.low)

    def add(self, a: Array, b: Array) -> _DoubleDouble:
        return self._normalize_sum(*self.split_components(self._add_unnormalized(a, b)))

    def subtract(self, a: Array, b: Array) -> _DoubleDouble:
        return self.add(a, self.negate(b))

    def _multiply_unnormalized(self, a: Array, b: Array) -> _DoubleDouble:
        a, b, double = self.number(a), self.number(b), self.double
        product = double.emit_operation("fmul", a.high, b.high)  # which no sum may contract
        error = double.call_intrinsic("fma", a.high, b.high, -product)
        return self.join_components(product, a.high * b.low + (a.low * b.high + error))

    def multiply(self, a: Array, b: Array) -> _DoubleDouble:
        return self._normalize_sum(*self.split_components(self._multiply_unnormalized(a, b)))

    def divide(self, a: Array, b: Array) -> _DoubleDouble:
        a, b = self.number(a), self.number(b)
        quotient = a.high / b.high
        remainder = self.double.call_intrinsic("fma", -quotient, b.high, a.high) + (a.low - quotient * b.low)
        return self._normalize_sum(quotient, remainder / b.high)

    def negate(self, x: Array) -> _DoubleDouble:
        return self.join_components(*(-component for component in self.split_components(self.number(x))))

    def multiply_add(self, a: Array, b: Array, c: Array) -> _DoubleDouble:
        return self.emit_horner([c, a], b)

    def emit_horner(self, coefficients: Sequence[Any], x: Array) -> _DoubleDouble:
        """Normalize only the last sum, so that the high components never wait for the low ones."""
        total = self.number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self._add_unnormalized(self._multiply_unnormalized(total, x), coefficient)
            total = self.join_components(*map(self.double.pin_registers, self.split_components(total)))
        return self._normalize_sum(total.high, total.low)

    def abs(self, x: Array) -> _DoubleDouble:
        return self.select(self.to_double(x) < 0, self.negate(x), x)

    def sqrt(self, x: Array) -> _DoubleDouble:
        x = self.number(x)
        root = self.double.sqrt(x.high)
        correction = (self.double.call_intrinsic("fma", -root, root, x.high) + x.low) / (2 * root)
        return self._normalize_sum(root, self.double.select(root == 0, 0, correction))

    def floor(self, x: Array) -> _DoubleDouble:
        x, double = self.number(x), self.double
        integer = double.floor(x.high)
        return self._normalize_sum(integer, double.select(integer == x.high, double.floor(x.low), 0))

    def compare_numbers(self, relation: str, a: Array, b: Array) -> _LaneMask:
        a, b, double = self.number(a), self.number(b), self.double
        is_tied = a.high == b.high
        return double.compare_numbers(
            relation, double.select(is_tied, a.low, a.high), double.select(is_tied, b.low, b.high)
        )

    def select(self, condition: Any, a: Array, b: Array) -> _DoubleDouble:
        pairs = zip(self.split_components(self.number(a)), self.split_components(self.number(b)), strict=True)
        return self.join_components(*(self.double.select(condition, *pair) for pair in pairs))
