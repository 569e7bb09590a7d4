"""What the shared kernels ask of a framework. A module gets the class of this name from `for_jax` or `for_torch`."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

from expfam_sym.kernels.precision import Array, _Function


class _FrameworkInterface(Protocol):
    # If the framework has it: `(fast_path, fallback, inputs)` gives `fallback` only where `fast_path` is not finite.
    evaluate_elementwise: _Function | None

    def is_array(self, x: Any) -> bool:
        """Whether x is one of the framework's arrays."""

    def infer_array_type(self, values: Sequence[Any]) -> Any:
        """The floating-point type, at least float32, in which to compute with these values; and their device."""

    def get_eps(self, array_type: Any) -> float: ...

    def to_array(self, value: Any, array_type: Any) -> Array: ...

    def arange(self, start: int, stop: int, array_type: Any) -> Array: ...

    def get_function(self, name: str) -> _Function:
        """The framework's own function, by its name in NumPy or SciPy. None of them raises at a bad matrix."""

    def stop_gradient(self, x: Array) -> Array: ...

    def attach_gradient(self, value: Array, surrogate: Array) -> Array:
        """`value`, with the derivatives of a finite `surrogate` of its shape added to its own."""

    def fuse_series(self, series: _Function, x: Array, other: _Function | None = None) -> Array:
        """A long elementwise function. A framework that cannot make one loop of it takes the equal `other`."""

    def widen_type(self, array_type: Any) -> Any:
        """Return float64 on the same device if the framework supports it there, and otherwise `array_type`."""

    def can_branch(self, values: Sequence[Any]) -> bool:
        """Return whether a branch may depend on `values`, with no device synchronization or graph break."""

    def can_loop(self, values: Sequence[Any]) -> bool:
        """Return the same for the iteration count of a loop."""

    def get_extremes(self, x: Array) -> tuple[float, float] | None:
        """Return the minimum and the maximum of `x`, if reading them is possible and cheaper than a mask."""

    def iterate_update(self, update: _Function, state: Any, max_count: int, is_active: _Function | None = None) -> Any:
        """Apply `update` to `state` `max_count` times; where `can_loop`, only while any of `is_active(state)`."""

    def dispatch_derivatives(self, function: _Function, *inputs: Array) -> Any:
        """Return `function(is_differentiated, *inputs)`, where the flag tells whether derivatives are requested."""

    def compute_vjp(self, function: _Function, x: Array) -> _Function:
        """Return the function that multiplies a cotangent by the Jacobian of `function` at `x`."""

    def compute_jvp(self, function: _Function, x: Array, tangent: Array) -> Array:
        """Return the Jacobian of `function` at `x`, multiplied by `tangent`."""

    def make_jacobian(self, function: _Function, indices: int | tuple[int, ...]) -> _Function:
        """Return the function that gives the Jacobians of `function` in the arguments at `indices`."""

    def map_rows(self, function: _Function, arrays: Sequence[Array], chunk_size: int) -> Array:
        """Return a batched `function` of `arrays`, computed for `chunk_size` of their rows at a time."""

    def keep_precision(self, function: _Function) -> _Function:
        """Return `function` with matrix products in the full precision of their operands, even under autocast."""

    def wrap_public_function(self, function: _Function, static_names: Sequence[str] = ()) -> _Function:
        """Return a public function as one compilable unit, with `keep_precision`."""

    def is_any(self, mask: Array) -> Any:
        """Return whether `mask` holds for some element, in every enclosing `vmap` too; a `bool` unless traced."""

    def select_branch(self, flag: Array, first: _Function, second: _Function, operands: Sequence[Array]) -> Any:
        """Return `first(*operands)` if the traced `flag` is set, and otherwise `second(*operands)`."""

    def call_numpy_function(self, function: _Function, shape: tuple[int, ...], *inputs: Array) -> Array:
        """A function of float64 NumPy arrays. `vmap` gives every input one more leading axis, perhaps of length 1."""

    def call_with_jacobians(self, value: _Function, jacobians: _Function, *inputs: Array) -> Array:
        """`value(*inputs)`, whose Jacobians in some inputs are `jacobians(their positions, value, *inputs)`.

        The inputs and the value are batches of vectors.
        """

    def make_sampler(self, rng: Any, array_type: Any) -> _Function:
        """`draw(name, shape, *arguments)`, for "normal", "uniform" and "gamma"."""


_Framework: _FrameworkInterface = cast(Any, None)
