"""The formulas of KL in each of its coordinates: as derived, with less cancellation, and near the diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.formula import Composer, get_rank
from expfam_sym.compiler.plan import Plan, Variants
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.layout import format_tuple
from expfam_sym.ir.nodes import Node
from expfam_sym.ir.passes.saddle_point import cancel_stirling_terms, rewrite_as_deviances
from expfam_sym.symbolic.arrays import Expr, depends_on, is_array
from expfam_sym.symbolic.calculus import compute_differential, substitute
from expfam_sym.symbolic.domains import Sphere
from expfam_sym.symbolic.normal_form import to_normal_form


@dataclass
class Divergences:
    plan: Plan

    def __post_init__(self) -> None:
        self.family, self.writer = self.plan.family, self.plan.writer

    @cached_property
    def kl(self) -> Variants:
        family, plan = self.family, self.plan
        # The line between two distributions has to stay in the family.
        is_convex = not any(d.discrete or isinstance(d, Sphere) for d in family.spec.parameters.values())
        path = (*family.natural, *(family.mean_classical or ())) if is_convex else ()
        return self._write_variants("_kl", plan.parameters, family.kl, plan.valid_parameters, path, "KL(p ‖ q).")

    @cached_property
    def bregman(self) -> Variants:
        family, doc = self.family, "A(θ_q) − A(θ) − (θ_q − θ)·∇A(θ)."
        path = (*family.thetas, *(family.mean or ()))
        return self._write_variants("_bregman", family.thetas, family.bregman, self.plan.valid_theta, path, doc)

    @cached_property
    def dual_bregman(self) -> Variants:
        family, doc = self.family, "F(μ) − F(μ_q) − (μ − μ_q)·∇F(μ_q)."
        path = (*(family.mean_inverse or ()), *family.mus)
        return self._write_variants("_dual_bregman", family.mus, family.dual_bregman, self.plan.valid_mu, path, doc)

    @cached_property
    def natural_difference(self) -> Variants:
        """θ_q − θ as one formula, since subtracting rounded values loses it where θ hardly depends on a parameter."""
        family, parameters = self.family, self.plan.parameters
        differences = [substitute(theta, family.other) - theta for theta in family.natural]
        arguments, doc = (*parameters, *self.plan.get_counterparts(parameters)), "θ_q − θ."
        return self.plan.write_formula(
            "_natural_difference", arguments, differences, family.pair_context, [], doc, cancelling=differences
        )

    def _write_variants(
        self,
        name: str,
        symbols: Sequence[Expr],
        expr: Expr | None,
        mask: Definition | None,
        path: Sequence[Expr],
        doc: str,
    ) -> Variants:
        """`path` holds the blocks of θ and of μ, in these symbols."""
        if expr is None:
            return ()
        ctx, arguments = self.family.pair_context, (*symbols, *self.plan.get_counterparts(symbols))
        large = cancel_stirling_terms(expr, ctx)
        deviances = None if large or depends_on(expr, self.writer.unsampled) else rewrite_as_deviances(expr, ctx)
        variants = self.plan.write_variants(name, arguments, [expr, large or deviances], ctx, [mask], doc)
        return (
            variants
            if not path or _never_cancels(deviances or expr)
            else variants + self._write_near_variant(variants[0], symbols, path)
        )

    def _write_near_variant(self, first: Definition, symbols: Sequence[Expr], path: Sequence[Expr]) -> Variants:
        ctx = self.family.dual_context
        directions = {s: self.family.direction[s] for s in symbols}
        slopes = [compute_differential(e, directions) for e in path]
        if any(e.has(sp.Derivative, sp.Subs, sp.Piecewise, sp.DiracDelta) for e in slopes):
            return ()
        slopes = [to_normal_form(e, ctx) if is_array(e) else e for e in slopes]
        arguments = (*symbols, *directions.values())
        if self.writer.list_required_constants(arguments, [*slopes, *first.known]) != first.known:
            return ()
        doc = "How θ and then μ change in a direction."
        derivatives = self.writer.add_formula(f"{first.name}_slopes", arguments, slopes, ctx, doc=doc, also=first.known)

        def build_graph(graph: Composer) -> Node:
            ranks = list(map(get_rank, (*first.inputs, *self.family.thetas)))
            options = [graph.add_literal(f"ranks={format_tuple(ranks)}")] * any(ranks)
            leading = map(graph.add_literal, (derivatives.name, len(symbols)))
            return graph.add_kernel("integrate_divergence", *leading, *graph.add_inputs(first.inputs), *options)

        doc = "The same between nearby distributions."
        return (self.writer.add_composition(f"{first.name}_near", first.arguments, [first], build_graph, doc),)


def _never_cancels(expr: Expr) -> bool:
    """Return whether each term is a deviance or a square."""

    def is_nonnegative(factor: Expr) -> bool:
        if isinstance(factor, sp.Sum):
            return _never_cancels(factor.function)
        is_square = factor.is_Pow and factor.exp == 2 and factor.base.is_Add
        return is_square or type(factor).__name__ == "deviance"

    return all(any(map(is_nonnegative, sp.Mul.make_args(term))) for term in sp.Add.make_args(expr))
