"""The text of calls in a JAX or PyTorch module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import sympy as sp
from mpmath import mp

from expfam_sym.backends.arithmetic import _BUILT_IN
from expfam_sym.compiler.calls import Calls, format_targets, pack_names
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.generators import select_generator
from expfam_sym.compiler.linker import list_kernel_names
from expfam_sym.compiler.plan import Variants
from expfam_sym.compiler.singularities import find_removable_singularities
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_call, format_function, format_tuple
from expfam_sym.ir.nodes import Node, Op
from expfam_sym.ir.passes.magnitudes import fits_float64
from expfam_sym.symbolic.arrays import Expr, Symmetric, get_shape
from expfam_sym.symbolic.domains import Interval


@dataclass
class TracedCalls(Calls):
    host: Calls = field(kw_only=True)
    host_functions: list[str] = field(default_factory=list)  # the public functions that NumPy computes
    differenced_functions: list[str] = field(default_factory=list)  # those that have no derivative rule
    host_primitives: set[str] = field(default_factory=set)  # the primitives that NumPy computes

    def __post_init__(self) -> None:
        super().__post_init__()
        self.keywords = self.host.keywords
        self.kernels = list_kernel_names("jax")

    def list_keywords(self, name: str) -> list[Expr]:
        """Return the constants that function `name` takes by keyword."""
        return [c for c in self.constants if list_names([c])[0] in self.keywords[name]]

    def can_call(self, name: str, symbols: Sequence[Expr], *callees: str) -> bool:
        """Return whether function `name` of `symbols` has the constants that `callees` take."""
        keywords = self.list_keywords(name)
        available = {*keywords, *self.plan.writer.locate_dimensions([*symbols, *keywords])}
        return all(available.issuperset(self.list_keywords(callee)) for callee in callees)

    def define_public(
        self, name: str, format_body: Callable[[], str], symbols: Sequence[Expr] = (), unpack: str = ""
    ) -> None:
        """Store a function under NumPy's signature and docstring. It starts by making arrays of `symbols`."""
        if name in self.host.unavailable:
            self.functions[name] = format_function(name, *self.host.signatures[name], self.host.unavailable[name])
            return
        arrays = [*symbols, *(c for c in self.list_keywords(name) if c in self.plan.spec.known)] if symbols else []
        lines = [f"{format_targets(arrays)} = _to_arrays({', '.join(list_names(arrays))})\n"] * bool(arrays)
        lines += [
            f"{a} = _symmetrize_gradient({a})\n" for a in list_names(s for s in arrays if isinstance(s, Symmetric))
        ]
        body = self.bind_constants(format_body().strip(), arrays)[0]
        self.functions[name] = format_function(name, *self.host.signatures[name], unpack + "".join(lines) + body)

    @cached_property
    def singularities(self) -> dict[Expr, float]:
        locations, other = find_removable_singularities(self.plan.family), self.plan.family.other
        return locations | {other[symbol]: location for symbol, location in locations.items() if symbol in other}

    def format_safe_inputs(self, symbols: Sequence[Expr]) -> str:
        """Return valid values of `symbols`. An array is a multiple of a vector of ones or of the identity matrix."""
        family = self.plan.family
        point, original = family.dual_context.sample_points[0], {q: p for p, q in family.other.items()}

        def get_value(symbol: Expr) -> str:
            value = point.get(original.get(symbol, symbol), 1)
            return f"{float(mp.re(value[0, 0] if isinstance(value, mp.matrix) else value)):.6g}"

        return format_tuple(list(map(get_value, symbols)))

    def record_primitives(self, variants: Variants) -> None:
        """Note the primitives in `variants` that have no native implementation."""
        for node in (node for variant in variants for node in variant.walk()):
            name = node.attribute
            if name in ("call_mpmath", "call_mpmath_by_name", "log_sum") and node.operands:
                self.host_primitives.add("with no float kernel")
            elif node.op is Op.PRIMITIVE and name not in (*_BUILT_IN, "abs", "number", "where"):
                self.host_primitives |= set() if f"_traced_{name}" in self.kernels else {name}

    def evaluate(
        self, variants: Variants, *valid: Definition | None, is_iterative: bool = False, **options: Any
    ) -> str:
        variants = tuple(variant for variant in variants if variant.is_portable)
        if scaled := self.plan.writer.definitions.get(f"{variants[0].name}_scaled"):
            variants += (scaled,)
        self.record_primitives(variants)
        inputs = variants[0].inputs
        arguments = self.list_traced_arguments(variants, *valid, **options) + ["floor=1"] * variants[0].is_logarithm
        if is_iterative:
            return format_call("_evaluate_traced", [*arguments, "is_iterative=True"])
        arguments += ["fits_float64=True"] * fits_float64(variants[0])
        singular = {i: self.singularities[s] for i, s in enumerate(inputs) if s in self.singularities}
        can_vanish = any(map(_can_be_singular, variants[0].walk()))
        arguments += [f"singular={singular}"] * (bool(singular) and can_vanish)
        return format_call("_evaluate_traced", [*arguments, f"safe={self.format_safe_inputs(inputs)}"])

    def format_function_call(
        self,
        name: str,
        groups: Sequence[Sequence[Expr]],
        outputs: Sequence[Expr] = (),
        *,
        value: str = "",
        jacobian: str = "",
        inverse: str = "",
        has_surrogate: bool = False,
    ) -> str:
        """Return a call of function `name` on one argument for each group, shaped like `outputs` or as a scalar.

        `value` is its native code; without it NumPy's function runs on the host. `jacobian` is its derivative in the
        first group, which may use `outputs_`. `inverse` is the code of the inverse function, in terms of `outputs`.
        `has_surrogate` says that the caller supplies the derivatives.
        """
        if value and not jacobian:
            return value
        self.host_functions += [name] * (not value)
        self.differenced_functions += [name] * (not jacobian and not has_surrogate)
        inputs = [*(s for group in groups for s in group), *self.list_keywords(name)]
        listed = ", ".join(list_names(inputs))
        host_call = self.host.call(name, *map(pack_names, groups))
        arguments = [f"lambda {listed}: {value or host_call}".replace("\n", "\n    ")]
        arguments += [format_tuple(list_names(inputs)), format_tuple([get_rank(s) for s in inputs])]
        arguments.append(self.format_shapes(outputs) if outputs else "[()]")
        if jacobian:
            arguments += [f"jacobian=lambda outputs_, {listed}: {jacobian}", f"block_count={len(groups[0])}"]
        if value and inverse:
            arguments.append(
                f"inverse=lambda {', '.join(list_names([*outputs, *self.list_keywords(name)]))}: {inverse}"
            )
        return format_call("_call_with_rule" if value else "_call_on_host", arguments) + "[0]" * (len(outputs) < 2)

    def format_detached(self, name: str, symbols: Sequence[Expr], value: str) -> str:
        """Return `value` without its derivatives in `symbols` or in the known constants of function `name`."""
        inputs = list_names([*symbols, *(c for c in self.list_keywords(name) if c in self.plan.spec.known)])
        return format_call(
            "_evaluate_detached", [f"lambda {', '.join(inputs)}: {value}".replace("\n", "\n    "), *inputs]
        )

    def format_shapes(self, symbols: Sequence[Expr], aliases: Mapping[Expr, str] = {}) -> str:
        """Return the trailing shapes of `symbols` in terms of the dimensions. A shape may stand for its symbol."""
        shapes = [s if isinstance(s, tuple) else get_shape(s) for s in symbols]
        sizes = {n: type(n)(aliases.get(n, list_names([n])[0])) for n in self.plan.spec.sizes}
        return f"[{', '.join(format_tuple([n.xreplace(sizes) for n in shape]) for shape in shapes)}]"

    def get_matrix_shape(self, blocks: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Return the shape of a matrix over the entries of `blocks`."""
        entry_count = sp.Add(*(sp.Mul(*get_shape(block)) for block in blocks))
        return entry_count, entry_count

    @cached_property
    def unnormalized_loss(self) -> Variants:
        """The loss without A, whose derivatives have a rule of their own."""
        plan, family = self.plan, self.plan.family
        expr, masks = -family.exponent - family.log_carrier, [plan.valid_theta, plan.support]
        arguments = plan.variables + plan.thetas
        return plan.write_variants(
            "_unnormalized", arguments, [expr], plan.ctx, masks, "−θ·T(x) − C(x).", plan.variables
        )

    @cached_property
    def generators(self) -> list[str]:
        """The kernels that sample the family; empty unless each of them is native."""
        family = self.plan.family
        draws = family.integral.draws or () if family.integral else ()
        kernels = [f"_draw_{select_generator(draw, family).method}" for draw in draws]
        return kernels if all(kernel in self.kernels or kernel == "_draw_sign" for kernel in kernels) else []

    @property
    def has_implicit_sampler(self) -> bool:
        """Whether variates from the host are differentiated implicitly, through the cdf."""
        has_callees = self.has_continuous_cdf and self.can_call("sample", self.plan.parameters, "logcdf", "logpdf")
        return not self.generators and has_callees

    @property
    def has_continuous_cdf(self) -> bool:
        """Whether the support is one interval, on which the cdf has an inverse that is continuous."""
        (domain, *_) = self.plan.spec.variables.values()
        return "cdf" in self.host.functions and isinstance(domain, Interval)


def _can_be_singular(node: Node) -> bool:
    if node.op is Op.PRIMITIVE:
        return "log" in node.attribute or node.attribute in ("hypot", "power")
    return node.op is Op.PRODUCT and any(node.attribute)
