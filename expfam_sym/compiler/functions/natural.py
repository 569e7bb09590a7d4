"""The functions of θ."""

from dataclasses import dataclass
from textwrap import indent
from typing import Any

from expfam_sym.compiler.calls import format_ranks, pack_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.functions.context import (
    FunctionContext,
    format_hessian,
    format_unavailable,
    join_formulas,
    join_lines,
)
from expfam_sym.compiler.integration import SupportKind
from expfam_sym.compiler.plan import Variants
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.printing.text import to_text


@dataclass
class NaturalWriter:
    context: FunctionContext

    def __post_init__(self) -> None:
        self.calls, self.plan, self.family = self.context.calls, self.context.plan, self.context.family
        self.thetas, self.name = self.plan.thetas, self.calls.choose_name("theta", self.plan.variables)
        self.is_numeric = not self.plan.closed and bool(self.context.integration.kind)
        shapes = f"_get_core_shapes({format_tuple(list_names(self.thetas))}, {format_ranks(self.thetas)})"
        self.numeric_mean = f"_unflatten_blocks(cumulants_[1], {shapes})" + "[0]" * (len(self.thetas) == 1)

    def format_closed(self, variants: Variants, statement: str = "return {}", **options: Any) -> str:
        return self.context.format_evaluation(
            statement, [(self.thetas, self.name)], variants, self.plan.valid_theta, **options
        )

    def format_integration(self, order: int, result: str) -> str:
        """Return the lines that sum or integrate the cumulants up to `order`, and return `result`."""
        entries = f"lambda point, _, *at: _entries(point, *at[{len(self.thetas)}:])"
        return join_lines(
            self.context.format_validation(self.thetas, self.plan.valid_theta),
            f"cumulants_ = {self.context.format_integral('_tilted', entries, self.thetas, order)}",
            f"return {result}",
        )

    def format_numeric(self, order: int, result: str, quantity: str) -> str:
        if not self.is_numeric:
            return format_unavailable(quantity)
        return join_lines(self.calls.unpack(self.thetas, self.name), self.format_integration(order, result))

    @property
    def numeric_hessian(self) -> str:
        """The code of ∇²A from `cumulants_`."""
        inputs, count = (*self.thetas, *self.context.constants), len(self.thetas)
        arguments = ["_integrate", "_tilted", f"lambda xp, point, *at: _entries_in(xp, point, *at[{count}:])"]
        arguments += [format_tuple(list_names(inputs)), format_ranks(inputs), "cumulants_"]
        is_line = self.context.integration.kind is SupportKind.LINE  # other supports have too many nodes
        return format_call("_refine_covariances", arguments + ["use_multiprecision=False"] * (not is_line))

    def format_from_natural(self) -> str:
        context, plan, groups = self.context, self.plan, [(self.thetas, self.name)]
        if self.family.unidentifiable:
            return context.format_unidentifiable()
        if plan.inverse:
            statement = "return Parameters(*{})"
            return context.format_evaluation(statement, groups, plan.inverse, plan.valid_theta, plan.valid_image)
        if context.solvers.natural_root:
            return context.format_evaluation("return Parameters({})", groups, context.solvers.natural_root)
        return 'raise NotImplementedError("the map from the parameters to θ could not be inverted")'

    def format_partition(self) -> str:
        if self.plan.closed:
            return self.format_closed(self.plan.log_partition, through="_exponentiate_formula({}, vanishes=False)")
        return f'with np.errstate(all="ignore"):\n    return np.exp({self.calls.call("log_partition", self.name)})'

    def format_fisher(self) -> str:
        plan = self.plan
        if not plan.closed:
            return self.format_numeric(2, self.numeric_hessian, "∇²A")
        if self.family.scalar:
            return self.format_closed(plan.curvature, f"return {format_hessian('{}', len(self.thetas))}")
        (curvature,), inputs = plan.curvature, (*self.thetas, *plan.curvature[0].known)
        parameters = ", ".join(f"{name}: Array" for name in list_names(curvature.inputs))
        return f"""{self.calls.unpack(self.thetas, self.name)}
def apply_hessian({parameters}) -> tuple[Array, ...]:
{indent(f"return {self.calls.evaluate(plan.curvature, plan.valid_theta)}", "    ")}

return _build_hessian(apply_hessian, {format_tuple(list_names(inputs))}, {format_ranks(inputs)}, SYMMETRIC)"""

    def format_cumulants(self) -> str:
        calls, count, functions = self.calls, len(self.thetas), ("log_partition", "to_mean", "fisher")
        if self.plan.closed and self.family.scalar:
            mean = f"values_[1:{count + 1}]" if count > 1 else "values_[1]"
            hessian = format_hessian("values_" + f"[{count + 1}:]" * (count > 1), count)
            return self.format_closed(self.plan.cumulants, f"values_ = {{}}\nreturn values_[0], {mean}, {hessian}")
        if self.is_numeric:
            return self.format_numeric(2, f"cumulants_[0], {self.numeric_mean}, {self.numeric_hessian}", "A")
        takes_dimension = any(
            set(calls.keywords[name]) & set(list_names(self.context.spec.sizes)) for name in functions
        )
        return join_lines(
            takes_dimension and calls.unpack(self.thetas, self.name),
            f"return {', '.join(calls.call(name, self.name) for name in functions)}",
        )

    def format_loss(self) -> str:
        context, plan = self.context, self.plan
        options = {"support": plan.support, "outside": "np.inf"}
        if plan.closed:
            groups = [context.point, (self.thetas, self.name)]
            return context.format_evaluation("return {}", groups, plan.loss, plan.valid_theta, **options)
        return join_lines(
            self.calls.unpack(self.thetas, self.name),
            context.format_evaluation("exponent_ = {}", [context.point], plan.loss, plan.valid_theta, **options),
            f"return {self.calls.call('log_partition', pack_names(self.thetas))} + exponent_",
        )

    def format_bregman(self, a: str, b: str) -> str:
        context, plan, thetas, others = self.context, self.plan, self.thetas, self.plan.get_counterparts(self.thetas)
        if plan.closed:
            return context.format_divergence(
                "return {}", [(thetas, b), (others, a)], context.divergences.bregman, plan.valid_theta
            )
        if not self.is_numeric:
            return format_unavailable("A")
        subtraction = f"lambda _, *at: _subtract_blocks(at, {format_ranks(thetas)})"
        return join_lines(
            self.calls.unpack(others, a),
            self.calls.unpack(thetas, b),
            context.format_validation(thetas + others, plan.valid_theta, both=True),
            f"sides_ = {format_tuple(list_names(thetas))}, {format_tuple(list_names(others))}",
            f"return {context.format_numeric_kl('_tilted', thetas, subtraction)}",
        )

    def define_functions(self) -> None:
        context, plan, family = self.context, self.plan, self.family
        theta = context.annotate_blocks(self.name)

        def define_function(name: str, returns: str, doc: str, body: str) -> None:
            self.calls.define_function(name, [theta], returns, doc, body, self.thetas)

        define_function("from_natural", "Parameters", "The classical parameters at θ.", self.format_from_natural())
        if plan.closed:
            define_function(
                "log_partition",
                "Array",
                f"A(θ) = {to_text(family.log_partition)}.",
                self.format_closed(plan.log_partition),
            )
            doc = f"μ = ∇A(θ) = {join_formulas(family.mean or ())}."
            define_function("to_mean", context.blocks_type, doc, self.format_closed(plan.gradient))
        else:
            define_function("log_partition", "Array", "A(θ).", self.format_numeric(0, "cumulants_[0]", "A"))
            define_function(
                "to_mean", context.blocks_type, "μ = ∇A(θ).", self.format_numeric(1, self.numeric_mean, "∇A")
            )
        define_function("partition", "Array", "Z(θ) = exp(A(θ)).", self.format_partition())
        define_function(
            "fisher", "Array", "∇²A(θ), of shape (..., d, d) over the entries of the blocks.", self.format_fisher()
        )
        define_function(
            "cumulants", "tuple[Array, Any, Array]", "A(θ), ∇A(θ) and ∇²A(θ) in one call.", self.format_cumulants()
        )
        doc, shown = "−log f(x | θ); inf off the support.", plan.variables + self.thetas
        self.calls.define_function("loss", [context.point_parameter, theta], "Array", doc, self.format_loss(), shown)
        a, b, doc = (
            self.calls.choose_name("a"),
            self.calls.choose_name("b"),
            "A(a) − A(b) − (a − b)·∇A(b), which is KL(b ‖ a).",
        )
        parameters = [context.annotate_blocks(a), context.annotate_blocks(b)]
        self.calls.define_function("bregman", parameters, "Array", doc, self.format_bregman(a, b), self.thetas)
