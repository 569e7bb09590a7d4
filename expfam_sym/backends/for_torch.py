"""The framework interface, implemented for PyTorch."""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from expfam_sym.kernels.precision import Array, _Function

_MIN_COMPILED_BRANCH_SIZE = 1024  # for fewer elements, `cond` costs more than the work that it skips


class _UnbatchedCall(torch.autograd.Function):
    """A function of plain tensors, which `vmap` calls once with an axis more."""

    @staticmethod
    def forward(function: _Function, *inputs: Array) -> Array:
        return function(*inputs)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Array) -> None:
        context.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], function: _Function, *inputs: Array) -> tuple[Array, int | None]:
        batched = (x[None] if axis is None else x.movedim(axis, 0) for x, axis in zip(inputs, axes[1:], strict=True))
        output = _UnbatchedCall.apply(function, *batched)
        return output, 0 if output.ndim else None


class _CustomJacobian(torch.autograd.Function):
    """A function whose Jacobians are given."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: _Function, jacobians: _Function, *inputs: Array) -> Array:
        return value(*inputs).clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Array) -> None:
        context.jacobians = inputs[1]
        context.set_materialize_grads(False)
        context.save_for_backward(output, *inputs[2:])
        context.save_for_forward(output, *inputs[2:])

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, ...]:
        output, *inputs = context.saved_tensors
        indices = [i for i, needed in enumerate(context.needs_input_grad[2:]) if needed and cotangent is not None]
        gradients: list[Array] = [None] * len(inputs)
        for i, jacobian in zip(indices, context.jacobians(indices, output, *inputs), strict=True):
            gradients[i] = (cotangent[..., None] * jacobian).sum(-2).sum_to_size(inputs[i].shape)
        return None, None, *gradients

    @staticmethod
    def jvp(context: Any, *tangents: Array) -> Array:
        # PyTorch turns forward mode off here, which would make an enclosing `jacfwd` give zeros.
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            output, *inputs = (torch.autograd.forward_ad.unpack_dual(x).primal for x in context.saved_tensors)
            indices = [i for i, t in enumerate(tangents[2:]) if t is not None]
            pairs = zip(indices, context.jacobians(indices, output, *inputs), strict=True)
            return sum(((j * tangents[2 + i][..., None, :]).sum(-1) for i, j in pairs), torch.zeros_like(output))


class _Framework:
    """The framework interface, implemented for PyTorch."""

    is_array = staticmethod(torch.is_tensor)
    stop_gradient = staticmethod(torch.detach)
    make_jacobian = staticmethod(torch.func.jacrev)
    evaluate_elementwise = None

    @staticmethod
    def infer_array_type(values: Sequence[Any]) -> Any:
        typed = [
            x if torch.is_tensor(x) else torch.tensor(np.zeros((), x.dtype)) for x in values if hasattr(x, "dtype")
        ]
        floats = [x.dtype for x in typed if x.is_floating_point()] or [torch.get_default_dtype()]
        devices = sorted((x.device for x in values if torch.is_tensor(x)), key=lambda device: device.type == "cpu")
        return {"dtype": functools.reduce(torch.promote_types, floats, torch.float32), "device": (*devices, None)[0]}

    @staticmethod
    def get_eps(array_type: Any) -> float:
        return float(torch.finfo(array_type["dtype"]).eps)

    @staticmethod
    def to_array(value: Any, array_type: Any) -> Array:
        if isinstance(value, list | tuple) and any(torch.is_tensor(x) or isinstance(x, list | tuple) for x in value):
            # `torch.tensor` would detach the entries.
            return torch.stack([_Framework.to_array(x, array_type) for x in value])
        if torch.is_tensor(value):
            return value.to(**array_type)
        # A blocking copy from the host would synchronize the device.
        if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
            return torch.scalar_tensor(value * 1.0, dtype=torch.float64, device=array_type["device"]).to(**array_type)
        return torch.tensor(np.array(value, float), dtype=array_type["dtype"]).to(**array_type, non_blocking=True)

    @staticmethod
    def arange(start: int, stop: int, array_type: Any) -> Array:
        return torch.arange(start, stop, device=array_type["device"])

    @staticmethod
    def get_function(name: str) -> Any:
        def compute_cholesky(a: Array) -> Array:
            lower, failed = torch.linalg.cholesky_ex(a)
            return torch.where(failed[..., None, None] == 0, lower, torch.nan)

        aliases = {
            "cholesky": compute_cholesky,
            "inverse": lambda a: torch.linalg.inv_ex(a)[0],
            "log_abs_det": lambda a: torch.linalg.slogdet(a)[1],
            "power": torch.pow,
            "qr": torch.linalg.qr,
            "take_along_axis": torch.take_along_dim,
            "solve_lower": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        }
        return aliases.get(name) or getattr(torch, name, None) or getattr(torch.special, name)

    @staticmethod
    def attach_gradient(value: Array, surrogate: Array) -> Array:
        return value + (surrogate - surrogate.detach())

    @staticmethod
    def fuse_series(series: _Function, x: Array, other: _Function | None = None) -> Array:
        return (other or series)(x)

    @staticmethod
    def widen_type(array_type: Any) -> Any:
        is_supported = getattr(array_type["device"], "type", None) != "mps"
        return array_type | {"dtype": torch.float64} if is_supported else array_type

    @staticmethod
    def can_branch(values: Sequence[Any]) -> bool:
        if not torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return _Framework.can_loop(values)
        tensors = list(filter(torch.is_tensor, values))
        return all(x.is_cpu for x in tensors) and any(x.numel() >= _MIN_COMPILED_BRANCH_SIZE for x in tensors)

    @staticmethod
    def can_loop(values: Sequence[Any]) -> bool:
        # `torch.compile` and `torch.export` trace under a dispatch mode.
        is_tracing = torch._C._len_torch_dispatch_stack() > 0 or torch.jit.is_tracing()
        return not is_tracing and all(x.is_cpu for x in values if torch.is_tensor(x))

    @staticmethod
    def get_extremes(x: Array) -> tuple[float, float] | None:
        if torch._C._are_functorch_transforms_active() or not _Framework.can_loop([x]) or not x.numel():
            return None
        minimum, maximum = torch.aminmax(x.detach())
        return minimum.item(), maximum.item()

    @staticmethod
    def iterate_update(update: _Function, state: Any, max_count: int, is_active: _Function | None = None) -> Any:
        for _ in range(max_count):
            if is_active and _Framework.can_loop(state) and not _Framework.is_any(is_active(state)):
                break
            state = update(state)
        return state

    @staticmethod
    def dispatch_derivatives(function: _Function, *inputs: Array) -> Any:
        is_transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
        return function(is_transformed or (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)), *inputs)

    @staticmethod
    def compute_vjp(function: _Function, x: Array) -> Any:
        return torch.func.vjp(function, x)[1]

    @staticmethod
    def compute_jvp(function: _Function, x: Array, tangent: Array) -> Array:
        # The first use of forward mode warns of PyTorch's own call of `torch.jit.script`.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return torch.func.jvp(function, (x.contiguous(),), (tangent.contiguous(),))[1]

    @staticmethod
    def map_rows(function: _Function, arrays: Sequence[Array], chunk_size: int) -> Array:
        return torch.cat([function(*rows) for rows in zip(*(x.split(chunk_size) for x in arrays), strict=True)])

    @staticmethod
    def keep_precision(function: _Function) -> Any:
        @functools.wraps(function)
        def call_without_autocast(*args: Any, **constants: Any) -> Any:
            with contextlib.ExitStack() as stack:
                for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
                    stack.enter_context(torch.autocast(device_type, enabled=False))
                return function(*args, **constants)

        return call_without_autocast

    @staticmethod
    def wrap_public_function(function: _Function, static_names: Sequence[str] = ()) -> Any:
        # Dynamo then records one call and the compiler's backend traces its tensor operations.
        opaque = torch.compiler.allow_in_graph(_Framework.keep_precision(function))

        # Dynamo ignores that mark on the function that is passed to `torch.compile` itself.
        def call_opaque(*args: Any, **constants: Any) -> Any:
            return opaque(*args, **constants)

        # Dynamo caches its graphs by code object, so the functions must not share one.
        call_opaque.__code__ = call_opaque.__code__.replace(co_name=function.__name__)
        return functools.wraps(function)(call_opaque)

    @staticmethod
    def is_any(mask: Array) -> Any:
        if not _Framework.can_loop([mask]):
            return mask.any()
        return bool(
            _UnbatchedCall.apply(torch.any, mask) if torch._C._are_functorch_transforms_active() else mask.any()
        )

    @staticmethod
    def select_branch(flag: Array, first: _Function, second: _Function, operands: Sequence[Array]) -> Any:
        # No two operands or outputs may share memory, and the branches must agree in their strides.
        def copy_arrays(arrays: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(x.clone(memory_format=torch.contiguous_format) for x in arrays)

        # `torch.cond` would run Dynamo on the branches, which are opaque to it.
        branches = (lambda *args, f=f: copy_arrays(f(*args)) for f in (first, second))
        return torch.ops.higher_order.cond(flag, *branches, copy_arrays(operands))

    @staticmethod
    def call_numpy_function(function: _Function, shape: tuple[int, ...], *inputs: Array) -> Array:
        @np.errstate(all="ignore")
        def call_on_arrays(*tensors: Array) -> Array:
            return tensors[0].new_tensor(np.array(function(*(x.cpu().double().numpy() for x in tensors))))

        return _UnbatchedCall.apply(call_on_arrays, *map(torch.detach, inputs))

    @staticmethod
    def call_with_jacobians(value: _Function, jacobians: _Function, *inputs: Array) -> Array:
        return _CustomJacobian.apply(value, jacobians, *inputs)

    @staticmethod
    def make_sampler(rng: Any, array_type: Any) -> _Function:
        if isinstance(rng, int | np.integer):
            rng = torch.Generator(array_type["device"] or "cpu").manual_seed(int(rng))

        def draw_variates(name: str, shape: tuple[int, ...], *arguments: Array) -> Array:
            if name == "gamma":  # the public sampler takes no generator
                return torch._standard_gamma(arguments[0].expand(shape), generator=rng)
            return (torch.randn if name == "normal" else torch.rand)(shape, generator=rng, **array_type)

        return draw_variates
