"""The public form of a fused function: callable from Python, and inside `numba.njit`."""

import functools
import inspect
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from expfam_sym.backends.numba.fusion import _FUSED_FUNCTIONS, _FusedFunction, _pack_outputs
from expfam_sym.backends.numba.loops import _call_loop, _define_loop, _Stage, _StageMode
from expfam_sym.kernels.integer_tails import _look_up_integers
from expfam_sym.kernels.precision import _Function


def _evaluate_by_key(key: str, inputs: Sequence[Any]) -> Any:
    fused = _FUSED_FUNCTIONS[key]
    is_scalar = not any(isinstance(x, np.ndarray) and x.ndim for x in inputs)
    return fused.call_fallback(inputs) if is_scalar else fused.evaluate_arrays(inputs)


def _list_input_types(fused: _FusedFunction, argument_types: Sequence[Any]) -> list[Any]:
    """Return the types of the inputs, or raise a TypingError that names the argument at fault."""
    input_types: list[Any] = []
    counts = [*fused.component_counts, *[None] * len(fused.keywords)]
    for name, numba_type, count in zip(fused.signature.parameters, argument_types, counts, strict=True):
        components = list(numba_type) if count and isinstance(numba_type, numba.types.BaseTuple) else [numba_type]
        entries = [
            component.dtype if isinstance(component, numba.types.Array) else component for component in components
        ]
        is_real = all(isinstance(x, numba.types.Float | numba.types.Integer | numba.types.Boolean) for x in entries)
        if len(components) != (count or 1) or not is_real:
            expected = f"a tuple of {count} real numbers or arrays" if count and count > 1 else "a real number or array"
            raise numba.TypingError(f"{fused.fallback.__name__}: {name} must be {expected}, not {numba_type}")
        input_types += map(numba.types.unliteral, components)
    return input_types


def _infer_result_type(fused: _FusedFunction, argument_types: Sequence[Any]) -> Any:
    ndim = max(getattr(input_type, "ndim", 0) for input_type in _list_input_types(fused, argument_types))
    return numba.typeof(_pack_outputs(fused.layout, [np.zeros((1,) * ndim)[()]] * fused.output_count))


@functools.cache  # which also keeps alive the environment that the callers' code points to
def _compile_python_call(key: str, result_type: Any, inputs_type: Any) -> Any:
    def call_python(inputs: Any) -> Any:
        with numba.objmode(result=result_type):
            result = _evaluate_by_key(key, inputs)
        return result

    call_python.__qualname__ = f"{key}_in_python"
    return numba.njit(result_type(inputs_type))(call_python)


def _lower_python_call(
    fused: _FusedFunction, context: Any, builder: Any, result_type: Any, types: Any, values: Any
) -> Any:
    inputs_type = numba.types.Tuple(types)
    (compiled,) = _compile_python_call(fused.key, result_type, inputs_type).overloads.values()
    context.add_linking_libs([compiled.library])
    inputs = context.make_tuple(builder, inputs_type, values)
    return context.call_internal(builder, compiled.fndesc, compiled.signature, [inputs])


def _lower_call(fused: _FusedFunction, context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call from compiled code. For scalars each stage is tried in turn, and only then the interpreter."""
    types, result_type = _list_input_types(fused, signature.args), signature.return_type
    values = [
        value
        for numba_type, argument in zip(signature.args, arguments, strict=True)
        for value in (
            cgutils.unpack_tuple(builder, argument) if isinstance(numba_type, numba.types.BaseTuple) else [argument]
        )
    ]
    output_types = list(result_type) if isinstance(result_type, numba.types.BaseTuple) else [result_type]
    if any(isinstance(x, numba.types.Array) for x in (*types, *output_types)):
        return _lower_python_call(fused, context, builder, result_type, types, values)
    inputs = [
        context.cast(builder, value, numba_type, numba.float64) for value, numba_type in zip(values, types, strict=True)
    ]
    result, rejected = (
        cgutils.alloca_once(builder, context.get_value_type(result_type)),
        cgutils.alloca_once(builder, cgutils.intp_t),
    )
    first_output = builder.bitcast(result, ir.DoubleType().as_pointer())
    outputs = [builder.gep(first_output, [cgutils.intp_t(i)]) for i in range(fused.output_count)]
    end_block = builder.append_basic_block("accepted")
    for stage in fused.stages:
        loop = _define_loop(builder.module, stage, 1, 1, [x.type for x in inputs], len(outputs))
        count = _call_loop(builder, loop, [cgutils.intp_t(0), cgutils.intp_t(1), rejected, *inputs, *outputs])
        with builder.if_then(cgutils.is_scalar_zero(builder, count), likely=True):
            builder.branch(end_block)
    builder.store(
        _lower_python_call(fused, context, builder, result_type, [numba.float64] * len(inputs), inputs), result
    )
    builder.branch(end_block)
    builder.position_at_end(end_block)
    return builder.load(result)


def _register_with_numba(function: _Function, fused: _FusedFunction) -> None:
    # numba has no keyword-only parameters.
    parameters = fused.signature.parameters.values()
    signature = inspect.Signature([p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters])

    def infer_type(*args: Any, **keywords: Any) -> Any:
        return _infer_result_type(fused, signature.bind(*args, **keywords).args)

    infer_type.__signature__ = signature  # type: ignore[attr-defined]
    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, numba.types.VarArg(numba.types.Any))(functools.partial(_lower_call, fused))


def _are_arguments_different(component_count: int, xp: Any, *inputs: Any) -> Any:
    return functools.reduce(operator.or_, map(operator.ne, inputs[:component_count], inputs[component_count:]))


def _evaluate_steps(fused: _FusedFunction, x: Any, *parameters: Any) -> Any:
    is_shared = not any(map(np.ndim, parameters))
    points = np.floor(np.asarray(x, float)) if is_shared else x
    return _look_up_integers(lambda k: fused.evaluate_arrays([k, *parameters]), points, is_shared)


def _fuse_function(
    fallback: _Function,
    variants: Sequence[_Function],
    component_counts: Sequence[int | None],
    *,
    layout: Any = 0,
    valid: _Function | None = None,
    support: _Function | None = None,
    outside: float | _Function = -np.inf,
    is_divergence: bool = False,
    is_stepwise: bool = False,
) -> Any:
    """Return the compiled form of the NumPy function `fallback`, whose equal formulas are `variants`.

    `component_counts` has the length of each positional argument that is a tuple, and None for each other one.
    `_pack_outputs` explains `layout`, and `_Stage` the masks. A divergence is 0 between equal arguments,
    and a stepwise function depends only on the floor of its first input.
    """
    if numba.config.DISABLE_JIT:
        return fallback
    first, *others = variants
    plan = [(first, _StageMode.FAST), *((variant, _StageMode.GENERAL) for variant in (*others, first))]
    plan += [(variant, _StageMode.DOUBLE_DOUBLE) for variant in variants]
    stages = [_Stage(variant, mode, valid, support, outside) for variant, mode in plan]
    if is_divergence:
        are_different = functools.partial(_are_arguments_different, component_counts[0] or 1)
        stages[1:] = [replace(stage, support=are_different, outside=0.0) for stage in stages[1:]]
    fused = _FusedFunction(fallback, stages, component_counts, layout)

    @functools.wraps(fallback)
    def call_fused(*args: Any, **keywords: Any) -> Any:
        inputs = fused.list_inputs(args, keywords)
        return _evaluate_steps(fused, *inputs) if is_stepwise else fused.evaluate_arrays(inputs)

    call_fused.fused = fused  # type: ignore[attr-defined]
    _register_with_numba(call_fused, fused)
    return call_fused
