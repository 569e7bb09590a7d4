"""The framework interface, implemented for JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from expfam_sym.backends.for_jax_fallback import _evaluate_elementwise, _reduce_any
from expfam_sym.kernels.precision import Array, _Function


class _Framework:
    """The framework interface, implemented for JAX."""

    stop_gradient = staticmethod(jax.lax.stop_gradient)
    make_jacobian = staticmethod(jax.jacrev)
    is_any = staticmethod(_reduce_any)
    evaluate_elementwise = staticmethod(_evaluate_elementwise)

    @staticmethod
    def is_array(x: Any) -> bool:
        return isinstance(x, jax.Array)

    @staticmethod
    def infer_array_type(values: Sequence[Any]) -> Any:
        typed = [x for x in values if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)]
        return jnp.promote_types(jnp.result_type(float, *typed), jnp.float32)

    @staticmethod
    def get_eps(array_type: Any) -> float:
        return float(np.finfo(array_type).eps)

    @staticmethod
    def to_array(value: Any, array_type: Any) -> Array:
        return jnp.asarray(value, array_type)

    @staticmethod
    def arange(start: int, stop: int, array_type: Any) -> Array:
        return np.arange(start, stop)

    @staticmethod
    def get_function(name: str) -> Any:
        aliases = {
            "cholesky": jnp.linalg.cholesky,
            "inverse": jnp.linalg.inv,
            "log_abs_det": lambda a: jnp.linalg.slogdet(a)[1],
            "qr": jnp.linalg.qr,
            "solve_lower": lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
        }
        return aliases.get(name) or getattr(jnp, name, None) or getattr(jax.scipy.special, name)

    @staticmethod
    def attach_gradient(value: Array, surrogate: Array) -> Array:
        # The surrogate's own value is never used, so the compiler leaves it out.
        take_value = jax.custom_jvp(lambda value, surrogate: value)
        take_value.defjvp(lambda inputs, tangents: (take_value(*inputs), tangents[0] + tangents[1]))
        return take_value(value, surrogate)

    @staticmethod
    def fuse_series(series: _Function, x: Array, other: _Function | None = None) -> Array:
        # In reverse mode every term of a series would be stored. Forward mode computes its derivative in the same loop.
        function = jax.custom_jvp(lambda x: series(x))
        function.defjvps(lambda tangent, _, x: jax.jvp(series, (x,), (jnp.ones_like(x),))[1] * tangent)
        return function(x)

    @staticmethod
    def widen_type(array_type: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(np.float64)

    @staticmethod
    def can_branch(values: Sequence[Any]) -> bool:
        # On an accelerator XLA copies the predicate of each `cond` and `while_loop` to the host.
        return bool(jax.default_backend() == "cpu")

    can_loop = can_branch

    @staticmethod
    def get_extremes(x: Array) -> None:
        return None

    @staticmethod
    def iterate_update(update: _Function, state: Any, max_count: int, is_active: _Function | None = None) -> Any:
        if is_active is None or not _Framework.can_loop(state):
            return jax.lax.fori_loop(0, max_count, lambda _, state: update(state), state)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < max_count) & _Framework.is_any(is_active(carry[1])),
            lambda carry: (carry[0] + 1, update(carry[1])),
            (0, state),
        )[1]

    @staticmethod
    def dispatch_derivatives(function: _Function, *inputs: Array) -> Any:
        primal = jax.custom_jvp(lambda *inputs: function(False, *inputs))

        @functools.partial(primal.defjvp, symbolic_zeros=True)
        def compute_jvp(inputs: Sequence[Array], tangents: Sequence[Array]) -> Any:
            nonzero = {i: t for i, t in enumerate(tangents) if not isinstance(t, jax.custom_derivatives.SymbolicZero)}

            def evaluate_varying(varying: dict[int, Array]) -> Any:
                return function(True, *(varying.get(i, x) for i, x in enumerate(inputs)))

            return jax.jvp(evaluate_varying, ({i: inputs[i] for i in nonzero},), (nonzero,))

        return primal(*inputs)

    @staticmethod
    def compute_vjp(function: _Function, x: Array) -> Any:
        return jax.vjp(function, x)[1]

    @staticmethod
    def compute_jvp(function: _Function, x: Array, tangent: Array) -> Array:
        return jax.jvp(function, (x,), (tangent,))[1]

    @staticmethod
    def map_rows(function: _Function, arrays: Sequence[Array], chunk_size: int) -> Array:
        # Padding spares a second copy of the function for the remainder.
        row_count = len(arrays[0])
        padded = (jnp.pad(x, ((0, -row_count % chunk_size), (0, 0)), "edge") for x in arrays)
        output = jax.lax.map(lambda rows: function(*rows), [x.reshape(-1, chunk_size, x.shape[1]) for x in padded])
        return output.reshape(-1, *output.shape[2:])[:row_count]

    @staticmethod
    def keep_precision(function: _Function) -> Any:
        return jax.default_matmul_precision("highest")(function)

    @staticmethod
    def wrap_public_function(function: _Function, static_names: Sequence[str] = ()) -> Any:
        # `jit` also hides the nan of an unselected variant from `jax.debug_nans`.
        return jax.jit(_Framework.keep_precision(function), static_argnames=static_names)

    @staticmethod
    def select_branch(flag: Array, first: _Function, second: _Function, operands: Sequence[Array]) -> Any:
        # Unless a branch is recomputed for its gradient, the other must fill all its intermediates with zeros.
        return jax.lax.cond(flag, *(jax.checkpoint(f, prevent_cse=False) for f in (first, second)), *operands)

    @staticmethod
    def call_numpy_function(function: _Function, shape: tuple[int, ...], *inputs: Array) -> Array:
        dtype = inputs[0].dtype

        @np.errstate(all="ignore")
        def call_on_arrays(*arrays: Array) -> Array:
            return np.asarray(function(*(np.asarray(x, float) for x in arrays)), dtype)

        if not any(isinstance(x, jax.core.Tracer) for x in inputs):
            return jnp.asarray(call_on_arrays(*inputs))
        return jax.pure_callback(call_on_arrays, jax.ShapeDtypeStruct(shape, dtype), *inputs, vmap_method="expand_dims")

    @staticmethod
    def call_with_jacobians(value: _Function, jacobians: _Function, *inputs: Array) -> Array:
        function = jax.custom_jvp(lambda *inputs: value(*inputs))

        @functools.partial(function.defjvp, symbolic_zeros=True)
        def compute_jvp(inputs: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            output = function(*inputs)
            indices = [i for i, t in enumerate(tangents) if not isinstance(t, jax.custom_derivatives.SymbolicZero)]
            terms = [
                (j * tangents[i][..., None, :]).sum(-1)
                for i, j in zip(indices, jacobians(indices, output, *inputs), strict=True)
            ]
            return output, jnp.broadcast_to(functools.reduce(jnp.add, terms), output.shape)

        return function(*inputs)

    @staticmethod
    def make_sampler(rng: Any, array_type: Any) -> _Function:
        if rng is None:
            raise ValueError("JAX has no global generator: pass rng=jax.random.key(seed)")
        key = (
            rng
            if np.ndim(rng) or jax.dtypes.issubdtype(jnp.result_type(rng), jax.dtypes.prng_key)
            else jax.random.key(rng)
        )

        def draw_variates(name: str, shape: tuple[int, ...], *arguments: Array) -> Array:
            nonlocal key
            key, subkey = jax.random.split(key)
            return getattr(jax.random, name)(subkey, *arguments, shape, array_type)

        return draw_variates
