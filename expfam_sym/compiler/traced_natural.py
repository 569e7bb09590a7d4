"""A JAX or PyTorch module's functions of θ and μ.

They are differentiated by ∇A = μ and ∇F = θ, which hold where a formula has a removable singularity too. A rule is
omitted if it needs a known constant that the function does not take.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import sympy as sp

from expfam_sym.compiler.calls import format_ranks, join_names, pack_names
from expfam_sym.compiler.formula import list_names
from expfam_sym.compiler.traced_context import TracedContext
from expfam_sym.ir.layout import format_call, format_tuple
from expfam_sym.symbolic.arrays import Expr, depends_on


def _format_local_function(name: str, inputs: Sequence[Expr], body: str) -> str:
    signature = ", ".join(f"{argument}: Array" for argument in list_names(inputs))
    return f"\ndef {name}({signature}) -> Any:\n{textwrap.indent(body, '    ')}\n\n"


@dataclass
class NaturalFunctions:
    context: TracedContext

    def __post_init__(self) -> None:
        context = self.context
        self.calls, self.plan, self.family = context.calls, context.plan, context.family
        self.thetas, self.mus = self.plan.thetas, self.plan.mus
        self.theta, self.mu = pack_names(self.thetas), pack_names(self.mus)
        # Whether A is a sum over fixed nodes. Cubature, and integrands with many modes, stay on the host.
        self.has_fixed_nodes = not self.plan.closed and (context.has_fixed_points or context.is_smooth_univariate)
        self.is_native = self.plan.closed or self.has_fixed_nodes
        self.fixed_inputs = (*self.thetas, *self.calls.constants)
        self.fixed_cumulants = f"_compute_cumulants({join_names(self.fixed_inputs)})"

    def define_functions(self) -> None:
        calls, plan, thetas, mus = self.calls, self.plan, self.thetas, self.mus
        theta, a, b = calls.choose_name("theta", plan.variables), calls.choose_name("a"), calls.choose_name("b")
        other_thetas, other_mus = plan.get_counterparts(thetas), plan.get_counterparts(mus)
        unpack_theta, unpack_mu = calls.unpack(thetas, theta), calls.unpack(mus, calls.choose_name("mu"))
        if self.has_fixed_nodes:
            doc, returns = "A, ∇A and ∇²A, by a sum over fixed nodes.", "tuple[Array, Any, Array]"
            calls.define_private(
                "_compute_cumulants", list_names(self.fixed_inputs), returns, doc, self.format_fixed_sum()
            )
        define = calls.define_public
        define("from_natural", self.format_from_natural, thetas, unpack_theta)
        define("log_partition", self.format_log_partition, thetas, unpack_theta)
        define("partition", lambda: f"return _exponentiate_log({calls.call('log_partition', theta)})")
        define("to_mean", self.format_to_mean, thetas, unpack_theta)
        define("fisher", self.format_fisher, thetas, unpack_theta)
        define("cumulants", self.format_cumulants, thetas, unpack_theta)
        define("loss", self.format_loss, plan.variables + thetas, unpack_theta + self.context.unpack_point)
        unpack_pair = calls.unpack(other_thetas, a) + calls.unpack(thetas, b)
        define("bregman", self.format_bregman, thetas + other_thetas, unpack_pair)
        define("from_mean", self.format_from_mean, mus, unpack_mu)
        define("dual", self.format_dual, mus, unpack_mu)
        unpack_pair = calls.unpack(other_mus, b) + calls.unpack(mus, a)
        define("dual_bregman", self.format_dual_bregman, mus + other_mus, unpack_pair)

    def format_gradient_row(self, name: str, argument: str) -> str:
        """Return the blocks that function `name` gives, as the Jacobian of a scalar."""
        blocks = f"_to_blocks({self.calls.call(name, argument)}, {len(self.thetas)})"
        return f"_concatenate_blocks({blocks}, BLOCK_RANKS)[..., None, :]"

    def format_fixed_sum(self) -> str:
        context, plan, inputs = self.context, self.plan, self.fixed_inputs
        self.calls.record_primitives(plan.statistics)
        integrand = context.format_integrand(plan.loss[0], plan.valid_theta, inputs)
        statistics = (
            f"lambda xp, {context.point_name}, {join_names(inputs)}: {context.format_at_point(plan.statistics[0])}"
        )
        arguments = ["integrand_", statistics, format_tuple(list_names(inputs)), str(len(self.thetas))]
        return f"integrand_ = {integrand}\nreturn {format_call('_compute_fixed_cumulants', arguments)}"

    def format_from_natural(self) -> str:
        calls, plan = self.calls, self.plan
        if not plan.inverse:
            return f"return Parameters({calls.format_function_call('from_natural', [self.thetas])})"
        return f"return Parameters(*{calls.evaluate(plan.inverse, plan.valid_theta, plan.valid_image)})"

    def format_log_partition(self) -> str:
        calls, plan = self.calls, self.plan
        if self.has_fixed_nodes:
            return f"return {self.fixed_cumulants}[0]"
        has_rule = calls.can_call("log_partition", self.thetas, "to_mean")
        rule = self.format_gradient_row("to_mean", self.theta) if has_rule else ""
        value = calls.evaluate(plan.log_partition, plan.valid_theta) if plan.closed else ""
        return f"return {calls.format_function_call('log_partition', [self.thetas], value=value, jacobian=rule)}"

    def format_to_mean(self) -> str:
        calls, plan, thetas = self.calls, self.plan, self.thetas
        if self.has_fixed_nodes:
            return f"return {self.fixed_cumulants}[1]"
        value = calls.evaluate(plan.gradient, plan.valid_theta) if plan.closed else ""
        # The whole Fisher matrix of a vector or matrix family costs far more than differentiating the formula.
        if value and not self.family.scalar:
            return f"return {value}"
        rule = calls.call("fisher", self.theta) if calls.can_call("to_mean", thetas, "fisher") else ""
        return f"return {calls.format_function_call('to_mean', [thetas], thetas, value=value, jacobian=rule)}"

    def format_fisher(self) -> str:
        calls, plan, thetas = self.calls, self.plan, self.thetas
        if self.has_fixed_nodes:
            return f"return {self.fixed_cumulants}[2]"
        if not plan.closed:
            return f"return {calls.format_function_call('fisher', [thetas], [calls.get_matrix_shape(thetas)])}"
        value = calls.evaluate(plan.curvature, plan.valid_theta)
        if self.family.scalar:
            return f"upper_ = {value}\nreturn _fill_symmetric(upper_)"
        inputs = (*thetas, *plan.curvature[0].known)
        function = _format_local_function("apply_hessian", plan.curvature[0].inputs, f"return {value}")
        arguments = ["apply_hessian", format_tuple(list_names(inputs)), format_ranks(inputs), "SYMMETRIC"]
        return f"{function}return {format_call('_assemble_hessian', arguments)}"

    def format_cumulants(self) -> str:
        if self.has_fixed_nodes:
            return f"return {self.fixed_cumulants}"
        return "return " + ", ".join(self.calls.call(f, self.theta) for f in ("log_partition", "to_mean", "fisher"))

    def format_loss(self) -> str:
        calls, plan, inputs = self.calls, self.plan, self.plan.variables + self.thetas
        evaluate = partial(calls.evaluate, support=plan.support, outside="np.inf")
        value, log_partition = (
            evaluate(plan.loss, plan.valid_theta),
            calls.call("log_partition", self.theta),
        )
        if not plan.closed:
            return f"total_ = {log_partition} + {value}\nreturn _attach_surrogate_gradient(total_, total_)"
        if not calls.can_call("loss", inputs, "log_partition", "statistics", "log_carrier"):
            return f"return {value}"
        return (
            f"value_ = {calls.format_detached('loss', inputs, value)}\n"
            f"unnormalized_ = {evaluate(calls.unnormalized_loss, plan.valid_theta)}\n"
            f"return _attach_surrogate_gradient(value_, {log_partition} + unnormalized_)"
        )

    def format_bregman(self) -> str:
        calls, plan, thetas, others = self.calls, self.plan, self.thetas, self.plan.get_counterparts(self.thetas)
        has_rule = calls.can_call("bregman", thetas, "log_partition", "to_mean")
        if plan.closed:
            value = calls.evaluate(self.context.divergences.bregman, plan.valid_theta, both=True)
        elif self.has_fixed_nodes and has_rule:
            value = "_select_where(surrogate_ < 0, 0 * surrogate_, surrogate_)"
        else:
            value = calls.format_function_call("bregman", [others, thetas], has_surrogate=has_rule)
        if not has_rule:
            return f"return {value}"
        steps = format_tuple([f"{a} - {b}" for a, b in zip(list_names(others), list_names(thetas), strict=True)])
        first, second = (calls.call("log_partition", pack_names(blocks)) for blocks in (others, thetas))
        return (
            f"mean_ = _to_blocks({calls.call('to_mean', self.theta)}, {len(thetas)})\n"
            f"tangent_ = _dot_blocks({steps}, mean_, BLOCK_RANKS)\n"
            f"surrogate_ = {first} - {second} - tangent_\n"
            f"value_ = {value if self.has_fixed_nodes else calls.format_detached('bregman', thetas + others, value)}\n"
            "return _attach_surrogate_gradient(value_, surrogate_)"
        )

    def format_from_mean(self) -> str:
        calls, plan, solvers = self.calls, self.plan, self.context.solvers
        if plan.mean_inverse:
            return f"return {calls.evaluate(plan.mean_inverse, plan.valid_mu)}"
        if not calls.can_call("from_mean", self.mus, "fisher", "to_mean", "cumulants"):
            return f"return {calls.format_function_call('from_mean', [self.mus], self.thetas)}"
        inputs, preamble, value = (*self.mus, *calls.list_keywords("from_mean")), "", ""
        # The root's residual has no extrapolation, so a removable singularity takes Newton's method on the cumulants.
        if solvers.equation and not (self.family.scalar and calls.singularities):
            root = calls.evaluate(solvers.root, plan.valid_mu, is_iterative=True)
            body = f"return {root}"
            if solvers.is_indirect:
                body = (
                    f"{join_names([solvers.equation.unknown])} = {root}\nreturn {calls.evaluate(solvers.theta_at_root)}"
                )
            preamble = _format_local_function("solve_equation", inputs, body)
            value = f"solve_equation({join_names(inputs)})"
        elif self.is_native:
            value = self.format_newton_call()
        fisher = calls.call("fisher", "outputs_" if len(self.thetas) > 1 else "outputs_[0]")
        rule = f"_invert_fisher({fisher}, {calls.format_shapes(self.thetas)}, SYMMETRIC)"
        inverse = calls.call("to_mean", self.theta)
        call = calls.format_function_call(
            "from_mean", [self.mus], self.thetas, value=value, jacobian=rule, inverse=inverse
        )
        return f"{preamble}return {call}"

    def format_newton_call(self) -> str:
        calls, plan, constants = self.calls, self.plan, self.calls.list_keywords("from_mean")
        inputs, xp = (*self.mus, *constants), f"_TracedBackend({join_names(self.mus)})"
        arguments = [
            f"lambda {join_names([*self.thetas, *constants])}: {calls.call('cumulants', self.theta)}",
            f"{self.context.solvers.start.call(xp)}[0]",
            format_tuple(list_names(inputs)),
            format_ranks(inputs),
            "SYMMETRIC",
        ]
        if self.family.scalar and len(self.thetas) > 1:
            bounds = plan.writer.add_formula("_theta_bounds", (), self.list_theta_bounds(), plan.ctx, bounded=False)
            arguments += [f"bounds={bounds.call(xp)}[0]"] * set(bounds.known).issubset(constants)
        return format_call("_invert_mean_map", arguments)

    def list_theta_bounds(self) -> list[Expr]:
        """Return the lower bounds of the scalar blocks, then the upper ones; infinite unless they are free of θ."""
        lower, upper = dict.fromkeys(self.thetas, -sp.oo), dict.fromkeys(self.thetas, sp.oo)
        for condition in self.family.natural_space or self.family.image or ():
            if isinstance(condition, sp.Gt | sp.Ge | sp.Lt | sp.Le):
                for bounds, block, bound in (
                    (lower, condition.gts, condition.lts),
                    (upper, condition.lts, condition.gts),
                ):
                    if block in bounds and not depends_on(bound, self.thetas):
                        bounds[block] = bound
        return [*lower.values(), *upper.values()]

    def format_dual(self) -> str:
        calls, plan = self.calls, self.plan
        if plan.mean_inverse:
            return f"return {calls.evaluate(plan.dual, plan.valid_mu)}"
        if not (self.is_native and calls.can_call("dual", self.mus, "from_mean", "log_partition")):
            has_rule = calls.can_call("dual", self.mus, "from_mean")
            rule = self.format_gradient_row("from_mean", self.mu) if has_rule else ""
            return f"return {calls.format_function_call('dual', [self.mus], jacobian=rule)}"
        product = (
            f"_dot_blocks({format_tuple(list_names(self.thetas))}, {format_tuple(list_names(self.mus))}, BLOCK_RANKS)"
        )
        value = (
            calls.evaluate(plan.conjugate) if plan.closed else f"{product} - {calls.call('log_partition', self.theta)}"
        )
        solution = f"{join_names(self.thetas)} = {calls.call('from_mean', self.mu)}\n"
        if not (boundary_value := self.context.solvers.boundary.dual_value):
            return f"{solution}return {value}"
        is_on_boundary, limit = (definition.call() for definition in boundary_value)
        return (
            f"{solution}value_ = {value}\n"
            "# On the boundary of the mean space no θ attains the supremum.\n"
            "xp = _TracedBackend(value_)\n"
            f"return xp.select({is_on_boundary}, _Framework.stop_gradient(xp.number({limit}[0])), value_)"
        )

    def format_dual_bregman(self) -> str:
        calls, plan = self.calls, self.plan
        if plan.mean_inverse:
            return f"return {calls.evaluate(self.context.divergences.dual_bregman, plan.valid_mu, both=True)}"
        theta_a, theta_b = (
            calls.call("from_mean", pack_names(mus)) for mus in (self.mus, plan.get_counterparts(self.mus))
        )
        if not (boundary := self.context.solvers.boundary.proximity_mask):
            return f"return {calls.call('bregman', theta_b, theta_a)}"
        first, blocks = join_names(self.mus[:1]), format_tuple(list_names(self.mus))
        conditions = [
            calls.format_direct_call(boundary),
            f"_all_finite({blocks}, BLOCK_RANKS)",
            *calls.list_conditions([plan.valid_mu], self.mus),
        ]
        return (
            "# F is infinite on the boundary, where T(x) lies to within rounding and no search would converge.\n"
            f"is_near_ = {' & '.join(conditions)}\n"
            f"{first} = _select_where(~is_near_, {first}, math.nan)\n"
            f"theta_b_ = {theta_b}\n"
            f"is_near_ = is_near_ & _all_finite(_to_tuple(theta_b_), BLOCK_RANKS)\n"
            f"return _select_where(~is_near_, {calls.call('bregman', 'theta_b_', theta_a)}, math.inf)"
        )
