"""A family's module for numba: NumPy's, in which each elementwise function is rebound to its compiled loops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from expfam_sym.compiler.calls import Calls
from expfam_sym.compiler.distribution import TailMethod
from expfam_sym.compiler.distribution_formulas import TailFormulas
from expfam_sym.compiler.formula import get_rank, list_names
from expfam_sym.compiler.functions.context import FunctionContext
from expfam_sym.compiler.linker import list_kernel_names
from expfam_sym.compiler.module import generate_body
from expfam_sym.compiler.plan import Variants
from expfam_sym.derivation.family import Family
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_call, format_function, format_tuple
from expfam_sym.ir.nodes import Node, Op
from expfam_sym.ir.printer import format_definition
from expfam_sym.ir.targets import NUMPY, Target
from expfam_sym.symbolic.arrays import Expr

LANE_MASK = Target({**NUMPY.spellings, "not": "{xp}.logical_not({args})"})
# What a traced arithmetic has by itself. Each other primitive needs a kernel `_vector_NAME`.
BUILT_IN_CALLS = frozenset("abs divide floor is_integer_within is_within not number sqrt subtract where".split())
BESSEL_PRIMITIVES = ("ive", "log_ive")
BESSEL_ORDERS = frozenset(str(n / 2).removesuffix(".0") for n in range(5))  # those with short enough polynomials
TAIL_OPTIONS = {
    "cdf": (False, False),
    "sf": (True, False),
    "logcdf": (False, True),
    "logsf": (True, True),
}  # upper, log

# A positional argument of a public function: one input, or a tuple of them.
type Argument = Expr | tuple[Expr, ...]


def _is_traceable_node(node: Node) -> bool:
    if node.type.rank or node.op in (Op.CALL, Op.SUBSCRIPT):
        return False
    if node.op is Op.PRIMITIVE and node.attribute in BESSEL_PRIMITIVES:
        return node.operands[0].op is Op.LITERAL and node.operands[0].attribute in BESSEL_ORDERS
    is_call = node.op in (Op.PRIMITIVE, Op.KERNEL)
    return not is_call or node.attribute in BUILT_IN_CALLS or f"_vector_{node.attribute}" in list_kernel_names("numba")


def is_traceable(definition: Definition) -> bool:
    """Return whether a formula or a mask is a closed form in scalars, whose primitives all have vector forms."""
    is_scalar = not definition.dimensions and not any(map(get_rank, definition.inputs))
    return (
        is_scalar
        and definition.is_portable
        and not definition.unknown
        and all(map(_is_traceable_node, definition.walk()))
    )


def _count_transcendental_calls(definition: Definition) -> int:
    return sum(node.op is Op.PRIMITIVE and node.attribute not in BUILT_IN_CALLS for node in definition.walk())


def _pack_blocks(symbols: Sequence[Expr]) -> Argument:
    return symbols[0] if len(symbols) == 1 else tuple(symbols)


def _format_layout(count: int, start: int = 0) -> str:
    return str(start) if count == 1 else format_tuple(range(start, start + count))


@dataclass
class FusionWriter:
    """Writes a call of `_fuse_function` for each function that can be a loop, into `statements` and `helpers`."""

    calls: Calls
    statements: dict[str, str] = field(default_factory=dict)
    helpers: dict[str, str] = field(default_factory=dict)

    def format_mask(self, mask: Definition, rename: Mapping[Expr, Expr] = {}, shown: Mapping[Expr, str] = {}) -> str:
        """Return the call of a mask's traced form, which joins the `helpers`."""
        traced = replace(mask, name=f"{mask.name}_on_lanes")
        self.helpers[traced.name] = format_definition(traced, mask_target=LANE_MASK)
        return replace(traced, is_mask=False).call(rename=rename, shown=shown)

    def write_function(
        self,
        name: str,
        arguments: Sequence[Argument],
        variants: Sequence[tuple[Definition, str]],
        valid: Sequence[Definition | None],
        options: Mapping[str, str],
    ) -> None:
        """Store one statement. Each variant comes with its call. An option that is a call becomes a function."""
        plan, is_divergence = self.calls.plan, "is_divergence" in options
        groups = [argument if isinstance(argument, tuple) else (argument,) for argument in arguments]
        inputs = [*list_names(symbol for group in groups for symbol in group), *self.calls.keywords[name]]
        masks = [mask for mask in (*valid, *map(plan.valid_known, variants[0][0].known)) if mask]
        masks = [mask for mask in masks if {*list_names(mask.inputs)} <= {*inputs}]
        if not all(map(is_traceable, masks)):
            return
        conditions = [self.format_mask(mask) for mask in masks]
        conditions += [self.format_mask(mask, plan.family.other) for mask in valid if mask and is_divergence]

        def format_lambda(call: str) -> str:
            function, _, operands = call.partition("(")
            parameters = ", ".join(["xp", *inputs])
            return function if operands == f"{parameters})" else f"lambda {parameters}: {call}"

        functions = [format_lambda(call) for _, call in variants]
        if name in ("pdf", "partition"):
            functions = [f"_exponentiate_variant({function})" for function in functions]
        component_counts = [len(argument) if isinstance(argument, tuple) else None for argument in arguments]
        options = {"valid": " & ".join(conditions), **options} if conditions else options
        keywords = [f"{key}={format_lambda(code) if '(xp, ' in code else code}" for key, code in options.items()]
        fuse_arguments = [name, format_tuple(functions), format_tuple(component_counts), *keywords]
        self.statements[name] = format_call(f"{name} = _fuse_function", fuse_arguments)

    def write_formula(
        self,
        name: str,
        arguments: Sequence[Argument],
        variants: Variants,
        *valid: Definition | None,
        support: Definition | None = None,
        **options: str,
    ) -> None:
        if not variants or not all(map(is_traceable, (variants[0], *filter(None, [support])))):
            return
        if support:
            options["support"] = self.format_mask(support)
        if variants[0].is_tuple:
            options.setdefault("layout", format_tuple(range(len(variants[0].ranks))))
        variants = tuple(filter(is_traceable, variants))
        if "is_divergence" in options:
            # The plain variant cancels between nearby distributions, so it goes first only if it is cheaper.
            variants = tuple(sorted(reversed(variants), key=_count_transcendental_calls))
        self.write_function(name, arguments, [(variant, variant.call()) for variant in variants], valid, options)

    def write_classical_functions(self, context: FunctionContext) -> None:
        plan, write = self.calls.plan, self.write_formula
        x, parameters = _pack_blocks(plan.variables), plan.parameters
        if plan.family.remainder is not None:
            write("logpdf", [x, *parameters], plan.log_density, plan.valid_parameters, support=plan.support)
            write("pdf", [x, *parameters], plan.log_density, plan.valid_parameters, support=plan.support, outside="0.0")
        for index, name in enumerate(("mean", "variance")):
            write(name, parameters, plan.write_moment(index), plan.valid_parameters)
        if not plan.family.blocks:
            return
        if not context.integration.expectations:
            write("entropy", parameters, plan.entropy, plan.valid_parameters)
        write(
            "kl",
            [parameters, plan.get_counterparts(parameters)],
            context.divergences.kl,
            plan.valid_parameters,
            is_divergence="True",
        )
        write("to_natural", parameters, plan.natural, plan.valid_parameters)
        write("statistics", [x], plan.statistics, plan.support)
        write("log_carrier", [x], plan.log_carrier, support=plan.support)

    def write_canonical_functions(self, context: FunctionContext) -> None:
        plan, write, divergences = self.calls.plan, self.write_formula, context.divergences
        x, theta, mu, count = *map(_pack_blocks, (plan.variables, plan.thetas, plan.mus)), len(plan.thetas)
        other_theta, other_mu = (_pack_blocks(plan.get_counterparts(symbols)) for symbols in (plan.thetas, plan.mus))
        if not plan.family.unidentifiable:
            layout = f"Parameters({', '.join(map(str, range(len(plan.parameters))))})"
            write("from_natural", [theta], plan.inverse, plan.valid_theta, plan.valid_image, layout=layout)
        if not plan.closed:
            return
        for name in ("log_partition", "partition"):
            write(name, [theta], plan.log_partition, plan.valid_theta)
        write("to_mean", [theta], plan.gradient, plan.valid_theta)
        entry_count = count * (count + 1) // 2
        write("fisher", [theta], plan.curvature, plan.valid_theta, layout=f"range({entry_count})")
        layout = format_tuple([0, _format_layout(count, 1), range(1 + count, 1 + count + entry_count)])
        write("cumulants", [theta], plan.cumulants, plan.valid_theta, layout=layout)
        write("loss", [x, theta], plan.loss, plan.valid_theta, support=plan.support, outside="np.inf")
        write("bregman", [other_theta, theta], divergences.bregman, plan.valid_theta, is_divergence="True")
        if plan.mean_inverse:
            write("from_mean", [mu], plan.mean_inverse, plan.valid_mu)
            write("dual", [mu], plan.dual, plan.valid_mu)
        write("dual_bregman", [mu, other_mu], divergences.dual_bregman, plan.valid_mu, is_divergence="True")

    def write_tails(self, tails: TailFormulas) -> None:
        plan, closed, x = self.calls.plan, tails.closed, tails.tail.variable
        kernel, (standardize,), (name,) = f"_emit_{closed.name}_tail", tails.arguments, list_names([x])
        centers = tails.center if closed.center is not None else ()
        definitions = [standardize, tails.bounds, *centers, *filter(None, [tails.interior])]
        if kernel not in list_kernel_names("numba") or not all(map(is_traceable, definitions)):
            return
        point = {x: f"xp.floor({name})"} if tails.tail.is_discrete else {}
        inputs = [*list_names((x, *plan.parameters)), *self.calls.keywords["cdf"]]
        side = closed.is_increasing if centers else "upper_" if closed.is_increasing else "not upper_"
        lines = [
            f"arguments_, is_accurate_ = _check_error_bounds(xp, *{standardize.call(shown=point)})",
            f"value_ = {kernel}(xp.double, *arguments_, {side}, log_)",
            *(f"is_above_ = {name} > {center.call()}[0]" for center in centers),
            *["value_ = _emit_folded_tail(xp.double, value_, is_above_ if upper_ else ~is_above_, log_)"]
            * len(centers),
            "return xp.double.restrict_value(is_accurate_, value_), 0",
        ]
        parameters = ["xp: Any", *(f"{input_name}: Array" for input_name in inputs), "upper_: bool", "log_: bool"]
        doc = "`_compute_tail` inside the support, as a formula that is nan where it would be inaccurate."
        self.helpers["_tail_on_lanes"] = format_function(
            "_tail_on_lanes", parameters, "tuple[Array, Array]", doc, "\n".join(lines)
        )
        for function, (upper, log) in TAIL_OPTIONS.items():
            options = {"support": self.format_mask(tails.interior, shown=point)} if tails.interior else {}
            is_above = f"{point.get(x, name)} >= {tails.bounds.call()}[0][1]"
            options["outside"] = f"_emit_tail_limit(xp, {is_above}, {upper}, {log})"
            options |= {"is_stepwise": "True"} if tails.tail.is_discrete else {}
            call = f"_tail_on_lanes(xp, {', '.join(inputs)}, {upper}, {log})"
            self.write_function(
                function, [x, *plan.parameters], [(standardize, call)], [plan.valid_parameters], options
            )


def _write_fused_functions(context: FunctionContext, tails: TailFormulas | None) -> FusionWriter:
    writer = FusionWriter(context.calls)
    if not any(map(get_rank, (*context.spec.domains, *context.plan.thetas))):
        writer.write_classical_functions(context)
        if context.family.blocks:
            writer.write_canonical_functions(context)
        if tails and tails.tail.method is TailMethod.CLOSED:
            writer.write_tails(tails)
    return writer


def _list_limitations(fused: Sequence[str], exported: Sequence[str]) -> Iterator[str]:
    if fused:
        yield (
            f"numba compiles {', '.join(name for name in exported if name in fused)}. These can also be called inside "
            "numba.njit. They leave to NumPy the elements that they cannot compute to the accuracy stated below"
        )
    yield f"NumPy computes {', '.join(name for name in exported if name not in fused)}"


def generate_numba_body(family: Family) -> tuple[str, tuple[str, ...]]:
    """Return a numba module without its header, and what the header has to say of its functions."""
    notes: list[str] = []

    def rebind_functions(
        context: FunctionContext, tails: TailFormulas | None, exported: Sequence[str]
    ) -> dict[str, str]:
        writer = _write_fused_functions(context, tails)
        writer.calls.functions |= writer.helpers
        notes.extend(_list_limitations(list(writer.statements), [name for name in exported if name.islower()]))
        if family.spec.discrete and "logpdf" in writer.statements:
            writer.statements["logpmf"] = "logpmf, pmf = logpdf, pdf"
        return writer.statements

    return generate_body(family, backend="numba", rebind_functions=rebind_functions), tuple(notes)
