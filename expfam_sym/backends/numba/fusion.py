"""Replace an elementwise NumPy function by compiled loops, which leave to it what they cannot compute accurately."""

import inspect
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from expfam_sym.backends.numba.loops import _call_padded_loop, _choose_unroll_count, _define_loop, _Stage, _StageMode
from expfam_sym.kernels.blocks import _make_symmetric, _to_blocks
from expfam_sym.kernels.chunks import _generate_slices
from expfam_sym.kernels.precision import Array, _Function

_FLAG_CHUNK_SIZE = 9408  # elements between tests of the exception flags; a multiple of each loop's step

_FLAG_RETRY_SIZE = 96  # a chunk that raised a flag runs again in slices of this size

_MAX_TASK_SIZE = 1 << 20  # elements; it bounds the memory for conversions and for rejected elements

_MIN_TASK_SIZE = 1 << 17  # elements that repay the start of a thread

_MAX_SPARSE_FRACTION = 1 / 8  # rarer rejections are put down to cancellation, and others may be outside the support

_MAX_DOUBLE_DOUBLE_COUNT = 1000  # of rejected elements, for which another variant in float64 would save little

_FUSED_FUNCTIONS: dict[str, "_FusedFunction"] = {}


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _run_chunk(
    typing_context: Any, key: Any, stage_index: Any, start: Any, stop: Any, rejected: Any, inputs: Any, outputs: Any
) -> Any:
    """Call a stage's loop on the elements from `start` to `stop`."""

    def generate_call(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        def get_operand(numba_type: Any, value: Any) -> Any:
            is_array = isinstance(numba_type, numba.types.Array)
            return context.make_array(numba_type)(context, builder, value).data if is_array else value

        values = [arguments[4], *(value for group in arguments[5:] for value in cgutils.unpack_tuple(builder, group))]
        operands = list(map(get_operand, [rejected, *inputs, *outputs], values))
        stage = _FUSED_FUNCTIONS[key.literal_value].stages[stage_index.literal_value]
        features = context.codegen().magic_tuple()[2].split(",")
        width = 8 if "+avx512f" in features else 4 if "+avx" in features else 2
        input_types = [x.type for x in operands[1 : -len(outputs)]]
        unroll_count = _choose_unroll_count(stage, input_types)
        loop = _define_loop(builder.module, stage, width, unroll_count, input_types, len(outputs))
        return _call_padded_loop(builder, loop, width * unroll_count, [*arguments[2:4], *operands], len(outputs))

    return numba.intp(key, stage_index, numba.intp, numba.intp, rejected, inputs, outputs), generate_call


def _compile_stage(function: _Function, key: str, stage_index: int) -> Any:
    """Return numba's dispatcher of one stage of the fused `function`."""

    def run_stage(rejected: Array, inputs: Any, outputs: Any) -> int:
        size, start, retry_stop, total = len(outputs[0]), 0, 0, 0
        while start < size:
            stop = min(start + (_FLAG_RETRY_SIZE if start < retry_stop else _FLAG_CHUNK_SIZE), size)
            count = _run_chunk(key, stage_index, start, stop, rejected[total:], inputs, outputs)
            if count < 0 and stop - start > _FLAG_RETRY_SIZE:
                retry_stop = stop
                continue
            if count < 0:
                count = stop - start
                for offset in range(count):
                    rejected[total + offset] = start + offset
            start, total = stop, total + count
        return total

    run_stage.__qualname__ = f"{function.__name__}_stage{stage_index}"
    # numba dates a cache by the file that holds the loop, which has to be the one that holds the formulas too.
    path = getattr(sys.modules.get(function.__module__), "__file__", None)
    return numba.njit(nogil=True, cache=path == run_stage.__code__.co_filename)(run_stage)


def _pack_outputs(layout: Any, outputs: Sequence[Array]) -> Any:
    """Arrange `outputs` by `layout`: an index, a range for the upper triangle of a matrix, or a tuple of layouts."""
    if isinstance(layout, tuple):
        return getattr(layout, "_make", tuple)(_pack_outputs(component, outputs) for component in layout)
    return _make_symmetric([outputs[i] for i in layout]) if isinstance(layout, range) else outputs[layout]


def _unpack_outputs(layout: Any, result: Any) -> Iterator[Array]:
    if isinstance(layout, tuple):
        yield from itertools.chain.from_iterable(map(_unpack_outputs, layout, result))
    elif isinstance(layout, range):
        yield from (result[..., i, j] for i, j in zip(*np.triu_indices(result.shape[-1]), strict=True))
    else:
        yield result


def _count_outputs(layout: Any) -> int:
    return (
        sum(map(_count_outputs, layout))
        if isinstance(layout, tuple)
        else len(layout)
        if isinstance(layout, range)
        else 1
    )


class _FusedFunction:
    """The stages of one function. Its inputs are the components of its positional arguments, and then its keywords."""

    def __init__(
        self, fallback: _Function, stages: list[_Stage], component_counts: Sequence[int | None], layout: Any
    ) -> None:
        self.fallback, self.stages, self.component_counts, self.layout = fallback, stages, component_counts, layout
        self.signature, self.output_count = inspect.signature(fallback), _count_outputs(layout)
        self.keywords = list(self.signature.parameters)[len(component_counts) :]
        self.key = f"{fallback.__module__}.{fallback.__name__}"
        self.entry_points: dict[tuple[Any, ...], _Function] = {}
        self.dispatchers: dict[int, Any] = {}
        _FUSED_FUNCTIONS[self.key] = self

    def list_inputs(self, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        if len(args) != len(self.component_counts) or list(keywords) != self.keywords:
            bound = self.signature.bind(*args, **keywords)
            args, keywords = bound.args, bound.kwargs
        inputs: list[Any] = []
        for argument, count in zip(args, self.component_counts, strict=True):
            inputs += (argument,) if count is None else _to_blocks(argument, count)
        return [*inputs, *keywords.values()]

    def call_fallback(self, inputs: Sequence[Any]) -> Any:
        components = iter(inputs)
        args = [
            next(components) if count is None else tuple(itertools.islice(components, count))
            for count in self.component_counts
        ]
        args = [arg[0] if count == 1 else arg for arg, count in zip(args, self.component_counts, strict=True)]
        return self.fallback(*args, **dict(zip(self.keywords, components, strict=True)))

    def run_stage(self, stage_index: int, inputs: tuple[Any, ...], outputs: tuple[Array, ...]) -> Array:
        """Fill `outputs` from floats and contiguous vectors, and return the indices of the rejected elements."""
        pattern = stage_index, *map(type, inputs)
        if pattern not in self.entry_points:
            vector = numba.float64[::1]
            types = [numba.float64 if type(x) is float else vector.copy(readonly=True) for x in inputs]
            signature = numba.intp[::1], numba.types.Tuple(types), numba.types.UniTuple(vector, self.output_count)
            dispatcher = self.dispatchers.setdefault(stage_index, _compile_stage(self.fallback, self.key, stage_index))
            self.entry_points[pattern] = dispatcher.compile(signature)
        rejected = np.empty(len(outputs[0]), np.intp)
        return rejected[: self.entry_points[pattern](rejected, inputs, outputs)]

    def order_stages(self, rejected_count: int, size: int) -> list[int]:
        """Return the indices of the stages after the first, the likeliest to repay its call first."""
        *other_variants, first_variant = (i for i, stage in enumerate(self.stages) if stage.mode is _StageMode.GENERAL)
        extended = list(range(first_variant + 1, len(self.stages)))
        if rejected_count > _MAX_SPARSE_FRACTION * size:
            return [*other_variants, first_variant, *extended]
        return other_variants + extended if rejected_count > _MAX_DOUBLE_DOUBLE_COUNT else extended

    def evaluate_vectors(self, inputs: tuple[Any, ...], outputs: tuple[Array, ...]) -> None:
        """Run the first stage on all elements, each other one on those still rejected, and NumPy on the rest."""
        pending = self.run_stage(0, inputs, outputs)
        if not len(pending):
            return
        for stage_index in (*self.order_stages(len(pending), len(outputs[0])), None):
            gathered = tuple(x if type(x) is float else x[pending] for x in inputs)
            if stage_index is None:
                values, rejected = tuple(_unpack_outputs(self.layout, self.call_fallback(gathered))), pending[:0]
            else:
                values = tuple(np.empty(len(pending)) for _ in outputs)
                rejected = self.run_stage(stage_index, gathered, values)
            for output, value in zip(outputs, values, strict=True):
                output[pending] = value
            if not len(pending := pending[rejected]):
                return

    def evaluate_arrays(self, inputs: Sequence[Any]) -> Any:
        """Broadcast the inputs, and evaluate a large batch as several tasks, in threads if numba may use them."""
        inputs = [x if type(x) is float else np.asarray(x) for x in inputs]
        shapes = {x.shape for x in inputs if type(x) is not float} - {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes) if shapes else ()
        size = math.prod(shape)
        inputs = [
            x
            if type(x) is float
            else float(x.item())
            if x.size == 1
            else x
            if x.shape == shape
            else np.broadcast_to(x, shape)
            for x in inputs
        ]
        outputs = [np.empty(shape) for _ in range(self.output_count)]

        def run_task(index: Any) -> None:
            vectors = [x if type(x) is float else np.ascontiguousarray(x[index], float).ravel() for x in inputs]
            self.evaluate_vectors(tuple(vectors), tuple([output[index].ravel() for output in outputs]))

        thread_count = min(numba.config.NUMBA_NUM_THREADS, size // _MIN_TASK_SIZE)
        if thread_count > 1:
            with ThreadPoolExecutor(thread_count) as executor:
                list(executor.map(run_task, _generate_slices(shape, min(-(-size // thread_count), _MAX_TASK_SIZE))))
        elif size:
            for index in _generate_slices(shape, _MAX_TASK_SIZE) if size > _MAX_TASK_SIZE else (...,):
                run_task(index)
        return _pack_outputs(self.layout, outputs if shape else [output[()] for output in outputs])
