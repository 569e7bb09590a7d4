"""The formulas by which a module fits data: from sums about a center, or by maximizing the likelihood."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.centered_moments import CenteredMoments
from expfam_sym.compiler.formula import Composer, get_rank
from expfam_sym.compiler.plan import Variants
from expfam_sym.compiler.solvers import Solvers
from expfam_sym.compiler.translations import Translation, find_design_translation
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.matrix_lowering import get_axes, get_entry
from expfam_sym.ir.nodes import Node, Op
from expfam_sym.ir.primitives import magnitude
from expfam_sym.symbolic.arrays import Each, Expr, depends_on, inner_product, is_array
from expfam_sym.symbolic.calculus import compute_gradient
from expfam_sym.symbolic.domains import Simplex, Spd, Sphere
from expfam_sym.symbolic.simplify import simplify_expression


def _measure_weight(weight: Expr) -> Expr:
    """Return a scalar that is small where `weight` is, in any entry or direction."""
    if not is_array(weight):
        return weight
    if isinstance(weight, Each) or weight.cols == 1 or not weight.is_square:
        return sp.exp(sp.Sum(sp.log(abs(get_entry(weight))), *get_axes(weight)))
    return sp.Determinant(weight)


@dataclass
class Estimators:
    solvers: Solvers

    def __post_init__(self) -> None:
        self.plan = self.solvers.plan
        self.family, self.writer, self.spec = self.plan.family, self.plan.writer, self.plan.spec

    @cached_property
    def centered(self) -> CenteredMoments:
        return CenteredMoments(self.family)

    def write_differences(self, stable: bool) -> Definition:
        centered = self.centered
        exprs, arguments = centered.list_differences(stable), (*self.plan.variables, *centered.center.values())
        if stable and exprs == centered.list_differences(False):
            return self.write_differences(False)
        doc = "g(x) − g(center) for each function g that T is a polynomial in" + ", without subtracting" * stable + "."
        name = "_stable_differences" if stable else "_differences"
        return self.writer.add_formula(
            name, arguments, exprs, centered.context, varying=self.plan.variables, doc=doc, bounded=False
        )

    @cached_property
    def weight(self) -> Definition:
        product = sp.Mul(*map(_measure_weight, set(self.centered.weights.values())))
        doc = "How much T weights each observation."
        return self.writer.add_formula(
            "_statistic_weight", self.plan.variables, product, self.plan.ctx, doc=doc, bounded=False
        )

    @cached_property
    def data_mean(self) -> Variants:
        centered = self.centered
        return self.plan.write_formula(
            "_data_mean",
            centered.inputs,
            centered.means,
            centered.context,
            [],
            "The mean of T, from moments about a center.",
            bare=True,
        )

    @cached_property
    def fit_root(self) -> Variants:
        if self.family.mean_inverse is not None or not (e := self.solvers.classical_equation):
            return ()
        centered, doc = self.centered, f"The maximum-likelihood {e.unknown.name}."
        return (
            self.writer.add_root(
                "_fit_root",
                centered.inputs,
                centered.express_in_moments(e.residual),
                e.unknown,
                e.interval,
                centered.context,
                doc,
            ),
        )

    @cached_property
    def estimate(self) -> Variants:
        """The parameters from the moments, and from the root if there is one."""
        family, centered = self.family, self.centered
        if not (self.plan.closed and family.solved_classically and (family.mean_inverse is not None or self.fit_root)):
            return ()
        solution = family.mean_solution
        assert solution
        estimates = {p: centered.express_in_moments(solution.values.get(p, p)) for p in self.spec.parameters}
        shifts = {self.translation.parameter: self.translation.shift} if self.translation else {}
        values = [value + shifts[p] if p in shifts else value for p, value in estimates.items()]
        # In a weighted outer product the center cancels only numerically.
        vectors = [c for c in centered.center.values() if centered.weights and get_rank(c) == 1]
        return self.plan.write_formula(
            "_estimate",
            (*solution.free, *shifts.values(), *centered.inputs),
            values,
            centered.context,
            [],
            "The maximum-likelihood parameters.",
            cancelling=[value for value in values if depends_on(value, vectors)],
        )

    @cached_property
    def translation(self) -> Translation | None:
        """The symmetry of a linear model. `estimate` then takes the residual of the center as the center."""
        return find_design_translation(self.family, self.centered)

    @cached_property
    def estimate_by_theta(self) -> Variants:
        """The parameters from the moments by way of μ and θ, all in one arithmetic."""
        if not (self.plan.closed and self.plan.inverse) or self.estimate:
            return ()
        (mean,), (theta,), (inverse,) = self.data_mean, self.solvers.theta, self.plan.inverse

        def build_graph(graph: Composer) -> Node:
            value = graph.add(Op.ITEM, 0, graph.add_call(mean))
            mus = [graph.add(Op.ITEM, i, value) for i in range(len(mean.ranks))] if mean.is_tuple else [value]
            return graph.add_propagation([inverse], [graph.add_call(theta, *mus)], len(mus))

        doc = "The maximum-likelihood parameters."
        return (
            self.writer.add_composition("_estimate", self.centered.inputs, [mean, theta, inverse], build_graph, doc),
        )

    @property
    def can_maximize(self) -> bool:
        """Whether the likelihood can be maximised over the classical parameters."""
        return not any(d.discrete for d in self.spec.parameters.values()) and self._likelihood_gradients is not None

    @property
    def has_closed_likelihood(self) -> bool:
        return self.plan.closed or (
            self.family.curved and self.family.remainder is not None and not self.spec.normalize
        )

    @cached_property
    def _likelihood_gradients(self) -> list[Expr] | None:
        """θ·μ − A, without the log mass of a kernel, and in each parameter the gradient of that or of θ·μ."""
        family, ctx = self.family, self.family.dual_context
        product = sp.Add(*map(inner_product, family.natural, family.mus))
        value = product - (family.offset if family.remainder is None else family.remainder)
        # Less their expectations, the gradients of θ·μ are the whole gradients.
        gradients = [
            compute_gradient(value if self.has_closed_likelihood else product, p, ctx) for p in self.plan.parameters
        ]
        if any(gradient.has(sp.Derivative, sp.Subs) for gradient in gradients):
            return None
        return [value, *(simplify_expression(gradient, ctx) for gradient in gradients)]

    @cached_property
    def likelihood(self) -> Definition:
        inputs, outputs = self.plan.parameters + self.family.mus, self._likelihood_gradients or []
        doc = "The mean of the log-kernel less C(x), then the gradient of θ·μ."
        if self.has_closed_likelihood:
            terms = map(inner_product, self.family.natural, self.family.mus)
            outputs = [*outputs, sp.Add(*map(magnitude, terms))]
            doc = "θ·μ − A, its gradient, and the size of its terms."
        return self.writer.add_formula("_likelihood", inputs, outputs, self.family.dual_context, doc=doc, bounded=False)

    @cached_property
    def parameter_bounds(self) -> Definition:
        """A bound that depends on another parameter is left to the mask."""
        entries = [domain.entry for domain in self.spec.parameters.values()]
        interval = [
            infinity if depends_on(end, self.plan.parameters) else end
            for entry in entries
            for end, infinity in ((entry.lo, -sp.oo), (entry.hi, sp.oo))
        ]
        doc = "The bounds of each parameter's entries."
        return self.writer.add_formula("_parameter_bounds", (), interval, self.plan.ctx, doc=doc, bounded=False)

    @cached_property
    def initial_parameters(self) -> Definition:
        values, doc = list(self.solvers.start_parameters.values()), "Valid parameters from which to start."
        return self.writer.add_formula(
            "_initial_parameters", self.family.mus, values, self.plan.ctx, doc=doc, bounded=False
        )

    @property
    def parameter_constraints(self) -> list[str]:
        """The name in the kernel's `_Constraint` of each parameter's domain."""
        kinds = {Simplex: "SIMPLEX", Sphere: "SPHERE", Spd: "POSITIVE_DEFINITE"}
        return [f"_Constraint.{kinds.get(type(domain), 'BOX')}" for domain in self.spec.parameters.values()]
