"""The namespace `xp` in which a formula is traced into a loop: operators, masks, exponents and inner loops."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from expfam_sym.backends.numba.lane_arithmetic import _TracedArithmetic
from expfam_sym.backends.numba.lanes import _LaneMask, _Lanes
from expfam_sym.kernels.precision import Array, _Function

# The first stage accepts a positive value only from `_MIN_MODERATE` to 2⁵¹² times that. Those are 2⁶¹ consecutive
# floats, so the bitwise union of the offsets from the first tests any number of values.
_MODERATE_BIAS = 255

_MIN_MODERATE = math.sqrt(0.5) * 2.0**-_MODERATE_BIAS

_MODERATE_FLOAT_COUNT = 2**61

_EXPONENT_BIAS = 1023

_MANTISSA_MASK = 2**52 - 1

_ROUNDING_SHIFT = 2.0**52  # a sum with it holds a nonnegative integer in its low bits


def _to_bits(x: float) -> int:
    return int(np.float64(x).view(np.int64))


class _VectorArithmetic(_TracedArithmetic):
    """float64 in `unroll_count` registers of `width` lanes, whose independent instructions hide each other's latency.

    The builder `body` emits inside the loop. What depends on no array goes to `preheader`, before the loop.
    """

    bits, eps = 53, 2.0**-52

    def __init__(self, width: int, unroll_count: int, preheader: Any, body: Any) -> None:
        self.double, self.width, self.unroll_count = self, width, unroll_count
        self.preheader, self.body = preheader, body
        self.float_type, self.integer_type, self.mask_type = (
            ir.VectorType(element, width) for element in (ir.DoubleType(), ir.IntType(64), ir.IntType(1))
        )
        self.assumptions: list[_LaneMask] | None = None
        self.results: dict[_TracedArithmetic, dict[Any, Any]] = {}  # with the arguments, whose ids are in the keys
        self.relaxable_divisions: list[Any] = []  # a discontinuous function clears it, as it needs exact quotients
        super().__init__()

    # Emitting

    def get_builder(self, *operands: _Lanes) -> Any:
        return self.body if any(x.is_varying for x in operands) else self.preheader

    def list_vectors(self, x: _Lanes, builder: Any) -> list[Any]:
        """Return a vector of `x` for each register that `builder` emits."""
        return list(itertools.islice(itertools.cycle(x.vectors), self.unroll_count if builder is self.body else 1))

    def emit_operation(self, instruction: str | _Function, *operands: Any, **options: Any) -> _Lanes:
        """Emit a method of the builder, or `instruction(builder, *vectors)`, as early as its operands allow."""
        builder = self.get_builder(*(lanes := list(map(self.number, operands))))
        function = getattr(ir.IRBuilder, instruction) if isinstance(instruction, str) else instruction
        count = max(len(x.vectors) for x in lanes)
        registers = zip(*(self.list_vectors(x, builder)[:count] for x in lanes), strict=True)
        return _Lanes(self, [function(builder, *vectors, **options) for vectors in registers], builder is self.body)

    def call_intrinsic(self, name: str, *operands: Any) -> _Lanes:
        signature = ir.FunctionType(self.float_type, [self.float_type] * len(operands))
        function = cgutils.get_or_insert_function(self.body.module, signature, f"llvm.{name}.v{self.width}f64")
        return self.emit_operation(lambda builder, *vectors: builder.call(function, vectors), *operands)

    def make_constant(self, vector_type: Any, value: float) -> _Lanes:
        return _Lanes(self, [vector_type(value)], False)

    def number(self, x: Any) -> _Lanes:
        return x if isinstance(x, _Lanes) else self.make_constant(self.float_type, float(x))

    def split_components(self, x: _Lanes) -> tuple[_Lanes, ...]:
        return (x,)

    to_double = join_components = number

    # Operators. The flag `contract` lets a product and a sum round once.

    def _mark_finite(self, result: _Lanes, *operands: Array) -> _Lanes:
        result.finite_operands = [x for x in operands if isinstance(x, _Lanes)]
        return result

    def add(self, a: Array, b: Array) -> _Lanes:
        return self._mark_finite(self.emit_operation("fadd", a, b, flags=("contract",)), a, b)

    def subtract(self, a: Array, b: Array) -> _Lanes:
        return self._mark_finite(self.emit_operation("fsub", a, b, flags=("contract",)), a, b)

    def multiply(self, a: Array, b: Array) -> _Lanes:
        a, b = sorted(map(self.number, (a, b)), key=lambda x: not x.fraction)
        product = self._mark_finite(self.emit_operation("fmul", a, b, flags=("contract",)), a, b)
        if a.fraction:  # LLVM drops this numerator unless the product is divided again
            product.fraction = self.emit_operation("fmul", a.fraction[0], b), a.fraction[1]
        return product

    def divide(self, a: Array, b: Array) -> _Lanes:
        a, b = self.number(a), self.number(b)
        if self.assumptions is None or not (a.is_varying or b.is_varying):
            return self.emit_operation("fdiv", a, b)
        if b.is_varying or a.fraction:
            a, b = (a.fraction[0], a.fraction[1] * b) if a.fraction else (a, b)  # one division is the faster
            quotient = self._mark_finite(self.emit_operation("fdiv", a, b), a)
            quotient.fraction = a, b
            self.relaxable_divisions += quotient.vectors
            return quotient
        # A product with the hoisted reciprocal, and Markstein's correction. It is nan if an operand is infinite.
        reciprocal = 1 / b
        quotient = a * reciprocal
        return self.multiply_add(self.multiply_add(quotient, -b, a), reciprocal, quotient)

    def share_reciprocals(self) -> None:
        """Let LLVM replace the divisions so far by products with a reciprocal, if they have the same divisor."""
        for division in self.relaxable_divisions:
            division.flags.append("arcp")

    def negate(self, x: Array) -> _Lanes:
        return self._mark_finite(self.emit_operation("fneg", x), x)

    def multiply_add(self, a: Array, b: Array, c: Array) -> _Lanes:
        return self._mark_finite(self.pin_registers(self.call_intrinsic("fmuladd", a, b, c)), a, b, c)

    def emit_horner(self, coefficients: Sequence[Any], x: Array) -> Array:
        return functools.reduce(lambda total, constant: self.multiply_add(total, x, constant), reversed(coefficients))

    def pin_registers(self, x: _Lanes) -> _Lanes:
        """Compute all registers of `x` at this point. LLVM would finish one polynomial before it starts the next."""
        count = len(x.vectors)
        if count == 1 or self.width < 4:  # the constraint "v" names the registers of AVX
            return x
        signature = ir.FunctionType(ir.LiteralStructType([self.float_type] * count), [self.float_type] * count)
        constraints = ",".join(["=v"] * count + list(map(str, range(count))))
        tied = self.body.asm(signature, "", constraints, x.vectors, side_effect=True)
        return _Lanes(self, [self.body.extract_value(tied, i) for i in range(count)], True)

    def abs(self, x: Array) -> _Lanes:
        return self._mark_finite(self.call_intrinsic("fabs", x), x)

    def sqrt(self, x: Array) -> _Lanes:
        return self.call_intrinsic("sqrt", x)

    def floor(self, x: Array) -> _Lanes:
        self.relaxable_divisions.clear()
        return self.call_intrinsic("floor", x)

    def rint(self, x: Array) -> _Lanes:
        return self.call_intrinsic("rint", x)

    # Masks

    def to_mask(self, condition: Any) -> _LaneMask:
        if isinstance(condition, _LaneMask):
            return condition
        lanes = condition if isinstance(condition, _Lanes) else self.make_constant(self.mask_type, bool(condition))
        return _LaneMask(lanes, self.make_constant(self.mask_type, False), [lanes])

    def compare_numbers(self, relation: str, a: Array, b: Array) -> _LaneMask:
        lanes = self.emit_operation(lambda builder, a, b: builder.fcmp_ordered(relation, a, b), a, b)
        is_undefined = self.emit_operation(lambda builder, a, b: builder.fcmp_unordered("uno", a, b), a, b)
        is_bound = isinstance(b, int | float) and relation != "=="
        return _LaneMask(lanes, is_undefined, [(a, relation, b) if is_bound else lanes])

    def select(self, condition: Any, a: Array, b: Array) -> _Lanes:
        return self.emit_operation("select", self.to_mask(condition).lanes, a, b)

    @contextlib.contextmanager
    def enter_region(self) -> Iterator[None]:
        """Trace code that may be skipped, so that it adds no assumption, and no result for later code to reuse."""
        outer = self.assumptions, self.results
        self.assumptions, self.results = None, {}
        yield
        self.assumptions, self.results = outer

    # Bits and exponents

    def transform_bits(self, x: Array, *steps: tuple[str, int | _Lanes]) -> _Lanes:
        """Return the float whose bits are those of `x` after integer instructions, each with a second operand."""
        x = self.emit_operation("bitcast", x, typ=self.integer_type)
        for instruction, operand in steps:
            bits = self.make_constant(self.integer_type, operand) if isinstance(operand, int) else operand
            x = self.emit_operation(instruction, x, self.emit_operation("bitcast", bits, typ=self.integer_type))
        return self.emit_operation("bitcast", x, typ=self.float_type)

    def offset_bits(self, x: _Lanes, bias: int = _MODERATE_BIAS) -> _Lanes:
        """Return the bits of `x` less those of √½·2^−`bias`."""
        return self.transform_bits(x, ("sub", _to_bits(math.sqrt(0.5)) - (bias << 52)))

    def _read_exponent(self, bits: _Lanes, bias: int) -> _Lanes:
        shifted = self.transform_bits(bits, ("lshr", 52), ("or_", _to_bits(_ROUNDING_SHIFT)))
        return self.subtract(shifted, _ROUNDING_SHIFT + bias)

    def split_exponent(self, x: _Lanes) -> tuple[_Lanes, _Lanes]:
        """Return k and m, with x = 2ᵏm and √½ ≤ m < √2. Unless 2⁻¹⁰²² ≤ x < 2¹⁰²², k is nan."""
        # The first stage shares this offset with its test of the range.
        bias = _MODERATE_BIAS if self.assumptions is not None and x.is_varying else _EXPONENT_BIAS
        offset = self.offset_bits(x, bias)
        mantissa = self.transform_bits(offset, ("and_", _MANTISSA_MASK), ("add", _to_bits(math.sqrt(0.5))))
        return self.restrict_value((x >= 2.0**-1022) & (x < 2.0**1022), self._read_exponent(offset, bias)), mantissa

    def split_ratio_exponent(self, a: _Lanes, b: _Lanes) -> tuple[_Lanes, _Lanes]:
        """Return a k with |log₂(a/b) − k| < 0.59, and 2ᵏb. Unless a and b are far from 0 and ∞, k is nan."""
        shifted = self.transform_bits(a, ("add", 2**51))
        offset = self.transform_bits(shifted, ("add", _EXPONENT_BIAS << 52), ("sub", b))
        scaled = self.transform_bits(shifted, ("sub", self.transform_bits(offset, ("and_", _MANTISSA_MASK))))
        is_in_range = (a > 2.0**-500) & (a < 2.0**500) & (b > 2.0**-500) & (b < 2.0**500)
        return self.restrict_value(is_in_range, self._read_exponent(offset, _EXPONENT_BIAS)), scaled

    def round_product(self, x: _Lanes, factor: float) -> tuple[_Lanes, _Lanes]:
        """Return the integer k nearest to x·`factor`, and the bits of k + 1023 shifted into a float's exponent."""
        shift = 1.5 * _ROUNDING_SHIFT + _EXPONENT_BIAS
        total = self.multiply_add(x, factor, shift)
        return total - shift, self.transform_bits(total, ("shl", 52))

    # Control flow and memory

    def test_any(self, builder: Any, mask: _LaneMask) -> Any:
        bits = builder.bitcast(functools.reduce(builder.or_, mask.lanes.vectors), ir.IntType(self.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    def _create_phis(self, builder: Any, block: Any, x: Array) -> _Lanes:
        """Return lanes that have the value `x` if control comes from `block`."""
        vectors = self.list_vectors(self.number(x), builder)
        phis = [builder.phi(vector.type) for vector in vectors]
        for phi, vector in zip(phis, vectors, strict=True):
            phi.add_incoming(vector, block)
        return _Lanes(self, phis, builder is self.body)

    def _complete_phis(self, builder: Any, phis: _Lanes, block: Any, x: _Lanes) -> _Lanes:
        for phi, vector in zip(phis.vectors, self.list_vectors(x, builder), strict=True):
            phi.add_incoming(vector, block)
        return phis

    def merge_lanes(self, builder: Any, skipping_block: Any, last_block: Any, x: _Lanes) -> _Lanes:
        """Return the value of `x` after a conditional region, which is nan if the region was skipped."""
        return self._complete_phis(builder, self._create_phis(builder, skipping_block, self.nan), last_block, x)

    def emit_iteration(self, step: _Function, state: Sequence[Array], max_count: int) -> tuple[list[_Lanes], _LaneMask]:
        """Repeat `state, is_active = step(index, *state)` until no lane is active, at most `max_count` times.

        Returns the last state and mask. Unless the initial `state` depends on an array, `step` must not either.
        """
        builder = self.get_builder(*map(self.number, state))
        entry_block, step_block, exit_block = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(step_block)
        builder.position_at_end(step_block)
        variables, index = [self._create_phis(builder, entry_block, x) for x in state], builder.phi(self.float_type)
        updated, is_active = step(_Lanes(self, [index], builder is self.body), *variables)
        for phis, x in zip(variables, updated, strict=True):
            self._complete_phis(builder, phis, builder.block, x)
        count = builder.fadd(index, index.type(1.0))
        index.add_incoming(index.type(0.0), entry_block)
        index.add_incoming(count, builder.block)
        is_below_limit = builder.fcmp_ordered("<", count, count.type(float(max_count)))
        continues = builder.and_(
            self.test_any(builder, is_active), builder.extract_element(is_below_limit, cgutils.int32_t(0))
        )
        builder.cbranch(continues, step_block, exit_block)
        builder.position_at_end(exit_block)
        return updated, is_active

    def look_up_table(self, table: Sequence[float], index: _Lanes) -> _Lanes:
        """Return `table[index]`, for an index that is within the table in every lane."""
        module, constant = self.body.module, ir.Constant(ir.ArrayType(ir.DoubleType(), len(table)), list(table))
        array = cgutils.global_constant(module, module.get_unique_name("table"), constant)

        def load_entries(builder: Any, indices: Any) -> Any:
            entries = self.float_type(ir.Undefined)
            for lane in map(cgutils.int32_t, range(self.width)):
                address = builder.gep(array, [cgutils.int32_t(0), builder.extract_element(indices, lane)])
                entries = builder.insert_element(entries, builder.load(address), lane)
            return entries

        integer_type = ir.VectorType(cgutils.int32_t, self.width)
        return self.emit_operation(load_entries, self.emit_operation("fptosi", index, typ=integer_type))
