"""Trace an elementwise formula into one LLVM loop, which also lists the elements that fail their error bound."""

import ctypes
import enum
import functools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from expfam_sym.backends.numba.double_double import _DoubleDoubleArithmetic
from expfam_sym.backends.numba.lanes import _LaneMask, _Lanes
from expfam_sym.backends.numba.vector_arithmetic import (
    _MIN_MODERATE,
    _MODERATE_FLOAT_COUNT,
    _VectorArithmetic,
)
from expfam_sym.kernels.precision import _TOLERANCE, Array, _Function

# The error bounds assume primitives that are right to an ulp, and some of the traced ones are right to only a few.
_ERROR_BOUND_FACTOR = 2

_PREFETCH_DISTANCE = 256  # elements

_CACHE_LINE_LENGTH = 8  # elements

_UNROLL_COUNT = 7  # registers of each value: a polynomial's arguments and sums then take 14 of AVX2's 16

_BRANCHING_UNROLL_COUNT = 4  # fewer, since a branch or an inner loop runs if any of the lanes needs it

_DOUBLE_DOUBLE_UNROLL_COUNT = 3

_MIN_DENSITY_EXPONENT = -750  # exp is 0 below it


class _StageMode(enum.Enum):
    """How a stage evaluates its formula."""

    FAST = enum.auto()  # in float64; rejects what is outside the support, or the range of any primitive
    GENERAL = enum.auto()  # in float64; such a primitive gives nan, which a case distinction may discard
    DOUBLE_DOUBLE = enum.auto()


@dataclass(frozen=True)
class _Stage:
    """One variant of a formula in one precision, with the masks of its function.

    `variant`, `valid` and `support` take an arithmetic and then all the inputs. Where `support` fails the value is
    `outside`, which is a number or another such function.
    """

    variant: _Function
    mode: _StageMode
    valid: _Function | None
    support: _Function | None
    outside: float | _Function


def _check_error_bounds(xp: Any, value: Any, error_bound: Any) -> tuple[list[_Lanes], _LaneMask]:
    """Return a formula's outputs in float64, and where all of them are finite and within tolerance."""
    values, bounds = (value, error_bound) if type(value) is tuple else ((value,), (error_bound,))
    outputs, is_accurate = list(map(xp.to_double, values)), xp.double.to_mask(True)
    for output, bound in zip(outputs, bounds, strict=True):
        if isinstance(bound, int) and not bound:
            is_accurate &= (output > -xp.inf) & (output < xp.inf)
            continue
        # The margin is nan or infinite unless the output is finite. A strict test of it is the cheaper.
        margin = abs(output) - xp.to_double(bound) * (_ERROR_BOUND_FACTOR * xp.eps / _TOLERANCE)
        is_accurate &= (margin >= 0 if xp.double.assumptions is None else margin > 0) & (margin < xp.inf)
    return outputs, is_accurate


def _exponentiate_variant(variant: _Function) -> _Function:
    """Return the formula for exp of `variant`, whose absolute error becomes a relative one."""

    def emit_exponential(xp: Any, *inputs: Array) -> tuple[Array, Array]:
        log, error_bound = map(xp.number, variant(xp, *inputs))
        is_zero = (log + 4 * xp.eps * error_bound < _MIN_DENSITY_EXPONENT) & (log > -xp.inf)
        value = xp.select(is_zero, 0, xp.exp(xp.select(is_zero, 0, log)))
        return value, value * (error_bound + abs(log))

    return emit_exponential


def _find_finite_operands(values: Iterable[_Lanes]) -> set[int]:
    """Return the ids of the other values that are finite wherever all `values` are."""
    finite_ids, pending = set[int](), list(values)
    while pending:
        operands = {id(x): x for x in pending.pop().finite_operands if id(x) not in finite_ids}
        finite_ids |= operands.keys()
        pending += operands.values()
    return finite_ids


def _emit_failure_bits(xp: _VectorArithmetic, masks: Sequence[_LaneMask]) -> _Lanes:
    """Return bits that are below `_MODERATE_FLOAT_COUNT` only where all `masks` hold.

    A value that they compare with numbers is tested once, and not for what the test of another value implies.
    """
    tests: list[_Lanes] = []
    ranges: dict[int, tuple[_Lanes, float, float]] = {}
    for term in (term for mask in masks for term in mask.list_terms()):
        if isinstance(term, _Lanes):
            tests.append(term)
            continue
        x, relation, bound = term
        _, lo, hi = ranges.get(id(x), (x, -math.inf, math.inf))
        bound = bound if "=" in relation else math.nextafter(bound, math.inf if relation == ">" else -math.inf)
        ranges[id(x)] = (x, max(lo, bound), hi) if ">" in relation else (x, lo, min(hi, bound))
    finite_ids = _find_finite_operands(x for x, lo, hi in ranges.values() if -math.inf < lo and hi < math.inf)
    failures = []
    for x, lo, hi in ranges.values():
        implied_hi = sys.float_info.max if id(x) in finite_ids else math.inf
        implied_lo = -implied_hi
        if xp.assumptions is not None and x.is_varying and 0 < lo <= _MIN_MODERATE:
            failures.append(xp.offset_bits(x))
            implied_lo, implied_hi = lo, _MIN_MODERATE * 2.0**512
        elif lo == -hi and (hi < implied_hi or hi == implied_hi == math.inf):  # the latter excludes only nan
            tests.append((abs(x) <= hi).lanes)
            continue
        tests += [(x >= lo).lanes] * (lo > implied_lo) + [(x <= hi).lanes] * (hi < implied_hi)
    failures += [xp.emit_operation("sext", xp.emit_operation("not_", test), typ=xp.integer_type) for test in tests]
    failures.sort(key=lambda bits: bits.is_varying)  # the others are combined before the loop
    bits = (xp.emit_operation("bitcast", failure, typ=xp.integer_type) for failure in failures)
    return functools.reduce(functools.partial(xp.emit_operation, "or_"), bits)


def _trace_stage(double: _VectorArithmetic, stage: _Stage, inputs: Sequence[_Lanes]) -> tuple[list[_Lanes], list[Any]]:
    """Return the outputs, and the conditions under which they are final."""
    xp = _DoubleDoubleArithmetic(double) if stage.mode is _StageMode.DOUBLE_DOUBLE else double
    conditions = [x >= -math.inf for x in inputs]
    double.assumptions = conditions if stage.mode is _StageMode.FAST else None
    outputs, is_accurate = _check_error_bounds(xp, *stage.variant(xp, *map(xp.number, inputs)))
    double.share_reciprocals()  # but not in the masks, which test the bounds of a domain exactly
    is_valid, is_in_support = (
        double.to_mask(mask(double, *inputs) if mask else True) for mask in (stage.valid, stage.support)
    )
    if stage.mode is _StageMode.FAST or not stage.support:
        return outputs, [*conditions, is_valid, is_in_support, is_accurate]
    outside = stage.outside(double, *inputs) if callable(stage.outside) else stage.outside
    is_defined = ~double.to_mask(is_in_support.is_undefined)
    is_final = double.to_mask((is_accurate | ~is_in_support).lanes)
    outputs = [double.select(is_in_support, output, outside) for output in outputs]
    return outputs, [*conditions, is_valid, is_defined, is_final]


def _choose_unroll_count(stage: _Stage, input_types: Sequence[Any]) -> int:
    """Trace a first stage into a scratch function, to find whether it branches on an array. Later stages usually do."""
    if stage.mode is not _StageMode.FAST:
        return _BRANCHING_UNROLL_COUNT if stage.mode is _StageMode.GENERAL else _DOUBLE_DOUBLE_UNROLL_COUNT
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
    preheader, body = (ir.IRBuilder(function.append_basic_block()) for _ in range(2))
    xp, first_block = _VectorArithmetic(1, 1, preheader, body), body.block
    _trace_stage(xp, stage, [_Lanes(xp, [xp.float_type(0.0)], input_type.is_pointer) for input_type in input_types])
    return _UNROLL_COUNT if body.block is first_block else _BRANCHING_UNROLL_COUNT


def _broadcast_scalar(builder: Any, value: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, width)(None))


class _LoopMemory:
    """Loads and stores at the loop's index. They always move a whole step, so `_call_padded_loop` pads the last."""

    def __init__(self, xp: _VectorArithmetic, index: Any) -> None:
        self.xp, self.builder, self.index = xp, xp.body, index
        self.offsets = range(0, xp.width * xp.unroll_count, xp.width)

    def _get_address(self, pointer: Any, offset: int) -> Any:
        address = self.builder.gep(self.builder.gep(pointer, [self.index]), [self.index.type(offset)])
        return self.builder.bitcast(address, self.xp.float_type.as_pointer())

    def prefetch_lines(self, pointer: Any) -> None:
        for offset in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + self.offsets.stop, _CACHE_LINE_LENGTH):
            operands = [self._get_address(pointer, offset), *map(cgutils.int32_t, (0, 3, 1))]  # read, keep, data
            signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
            prefetch = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
            self.builder.call(prefetch, operands)

    def load_lanes(self, pointer: Any) -> _Lanes:
        return _Lanes(self.xp, [self.builder.load(self._get_address(pointer, i), align=8) for i in self.offsets], True)

    def store_lanes(self, pointer: Any, x: _Lanes) -> None:
        for offset, vector in zip(self.offsets, self.xp.list_vectors(x, self.builder), strict=True):
            self.builder.store(vector, self._get_address(pointer, offset), align=8)

    def append_rejected(self, failure_bits: _Lanes, stop: Any, indices: Any, count_slot: Any) -> None:
        """Append each index below `stop` that has failed to `indices`, whose length is in `count_slot`."""
        xp, builder, intp = self.xp, self.builder, self.index.type

        def pack_failures(vector: Any) -> Any:
            has_failed = builder.icmp_unsigned(">=", vector, vector.type(_MODERATE_FLOAT_COUNT))
            return builder.zext(builder.bitcast(has_failed, ir.IntType(xp.width)), intp)

        vectors = xp.list_vectors(failure_bits, builder)
        has_failures = cgutils.is_true(builder, pack_failures(functools.reduce(builder.or_, vectors)))
        with builder.if_then(has_failures, likely=False):
            shifted = map(builder.shl, map(pack_failures, vectors), map(intp, self.offsets))
            bits = functools.reduce(builder.or_, shifted)
            bits_slot = cgutils.alloca_once_value(builder, bits)
            with cgutils.for_range(builder, builder.ctpop(bits)):
                bits, count = builder.load(bits_slot), builder.load(count_slot)
                index = builder.add(self.index, builder.cttz(bits, cgutils.true_bit))
                with builder.if_then(builder.icmp_signed("<", index, stop), likely=True):
                    builder.store(index, builder.gep(indices, [count]))
                    builder.store(builder.add(count, intp(1)), count_slot)
                builder.store(builder.and_(bits, builder.sub(bits, intp(1))), bits_slot)


def _define_loop(
    module: Any, stage: _Stage, width: int, unroll_count: int, input_types: Sequence[Any], output_count: int
) -> Any:
    """Define `count = loop(start, stop, rejected, *inputs, *outputs)`, where an input is a double or a pointer."""
    intp, pointer = cgutils.intp_t, ir.DoubleType().as_pointer()
    signature = ir.FunctionType(intp, [intp, intp, intp.as_pointer(), *input_types, *[pointer] * output_count])
    function = ir.Function(module, signature, module.get_unique_name("fused_loop"))
    function.linkage = "internal"
    function.attributes.add("noinline")  # so that no operation moves across the tests of the exception flags
    function.attributes.alignstack = 64  # or LLVM spills vectors to unaligned slots, at twice the cost
    entry, preheader, body = (ir.IRBuilder(function.append_basic_block()) for _ in range(3))
    start, stop, rejected, *arguments = function.args
    count_slot, first_block = cgutils.alloca_once_value(entry, intp(0)), body.block
    entry.branch(preheader.block)
    xp = _VectorArithmetic(width, unroll_count, preheader, body)
    with cgutils.for_range_slice(body, start, stop, intp(width * unroll_count)) as (index, _):
        memory, sources = _LoopMemory(xp, index), arguments[: len(input_types)]
        inputs = [
            memory.load_lanes(x) if x.type == pointer else _Lanes(xp, [_broadcast_scalar(preheader, x, width)], False)
            for x in sources
        ]
        for array in (x for x in arguments if x.type == pointer):
            memory.prefetch_lines(array)
        outputs, conditions = _trace_stage(xp, stage, inputs)
        for destination, output in zip(arguments[len(input_types) :], outputs, strict=True):
            memory.store_lanes(destination, output)
        memory.append_rejected(_emit_failure_bits(xp, conditions), stop, rejected, count_slot)
    body.ret(body.load(count_slot))
    preheader.branch(first_block)
    return function


@functools.cache
def _find_range_flags() -> int:
    """Return C's FE_OVERFLOW | FE_UNDERFLOW, whose values differ between platforms, by raising them."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    clear_flags, test_flags = (prototype(binding.address_of_symbol(name)) for name in ("feclearexcept", "fetestexcept"))

    def get_flags_of_square(x: float) -> int:
        clear_flags(-1)
        x *= x
        return int(test_flags(-1))

    overflow, underflow, inexact = map(get_flags_of_square, (1e300, 1e-300, 0.1))
    if inexact in (overflow, underflow):
        raise NotImplementedError("this platform does not flag floating-point overflow and underflow")
    return (overflow | underflow) & ~inexact


def _call_loop(builder: Any, loop: Any, arguments: Sequence[Any]) -> Any:
    """Return the count of rejected elements, or −1 if an intermediate value overflowed or underflowed."""
    signature, flags = ir.FunctionType(cgutils.int32_t, [cgutils.int32_t]), cgutils.int32_t(_find_range_flags())
    clear_flags, test_flags = (
        cgutils.get_or_insert_function(builder.module, signature, name) for name in ("feclearexcept", "fetestexcept")
    )
    with builder.if_then(cgutils.is_true(builder, builder.call(test_flags, [flags])), likely=False):
        builder.call(clear_flags, [flags])
    count = builder.call(loop, arguments)
    return builder.select(cgutils.is_true(builder, builder.call(test_flags, [flags])), count.type(-1), count)


def _call_padded_loop(builder: Any, loop: Any, step: int, arguments: Sequence[Any], output_count: int) -> Any:
    """`_call_loop` for any count of elements. Those after the last whole `step` are evaluated in buffers."""
    start, stop, rejected, *operands = arguments
    intp, input_count = start.type, len(operands) - output_count
    remainder = builder.urem(builder.sub(stop, start), intp(step))
    middle = builder.sub(stop, remainder)
    count_slot = cgutils.alloca_once_value(builder, intp(0))
    with builder.if_then(builder.icmp_signed("<", start, middle)):
        builder.store(_call_loop(builder, loop, [start, middle, rejected, *operands]), count_slot)
    count = builder.load(count_slot)
    with builder.if_then(builder.and_(cgutils.is_true(builder, remainder), builder.icmp_signed(">=", count, intp(0)))):
        # The loop indexes the buffers from `middle`, as it does the arrays.
        buffers = {
            i: builder.gep(cgutils.alloca_once(builder, ir.DoubleType(), step), [builder.neg(middle)])
            for i, operand in enumerate(operands)
            if operand.type.is_pointer
        }

        def copy_element(destination: Any, index: Any, source: Any, source_index: Any) -> None:
            builder.store(builder.load(builder.gep(source, [source_index])), builder.gep(destination, [index]))

        with cgutils.for_range_slice(builder, middle, builder.add(middle, intp(step)), intp(1)) as (index, _):
            source_index = builder.select(builder.icmp_signed("<", index, stop), index, middle)  # to raise no new flag
            for i in filter(buffers.get, range(input_count)):
                copy_element(buffers[i], index, operands[i], source_index)
        padded = [buffers.get(i, operand) for i, operand in enumerate(operands)]
        last_count = _call_loop(builder, loop, [middle, stop, builder.gep(rejected, [count]), *padded])
        with cgutils.for_range_slice(builder, middle, stop, intp(1)) as (index, _):
            for i in range(input_count, len(operands)):
                copy_element(operands[i], index, buffers[i], index)
        is_flagged = builder.icmp_signed("<", last_count, intp(0))
        builder.store(builder.select(is_flagged, last_count, builder.add(count, last_count)), count_slot)
    return builder.load(count_slot)
