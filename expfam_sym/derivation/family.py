"""An exponential family f = h(x) exp(θ·T(x) − A(θ)), and all that follows from A.

A result is None where it has no closed form. What is costly is derived when it is first asked for.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from expfam_sym.derivation import expectation, spaces
from expfam_sym.derivation.canonical_form import Block, Blocks, CanonicalForm
from expfam_sym.derivation.differences import rewrite_in_differences
from expfam_sym.derivation.steps import Step, list_solution_steps, make_text
from expfam_sym.symbolic.arrays import Expr, inner_product, is_array
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.simplify import simplify_expression
from expfam_sym.symbolic.solve import Solution, solve_system

__all__ = ["Block", "Blocks", "Family"]


@dataclass(frozen=True)
class Family(CanonicalForm):
    """A canonical form with its dual, its divergences and its expectations."""

    withheld: frozenset[str] = frozenset()  # of "entropy" and "moments", whose closed forms could not be checked

    @cached_property
    def image(self) -> tuple[Expr, ...] | None:
        """The conditions on θ, beyond the natural space, for the parameters to be in their domains."""
        return spaces.find_image_conditions(self)

    # Duality

    @cached_property
    def dual_context(self) -> Context:
        """The context that also defines μ."""
        ctx = self.context.extend(definitions=dict(zip(self.mus, self.mean or (), strict=False)))
        return replace(ctx, closed_symbols=frozenset(self.mus)) if self.spec.discrete else ctx

    @cached_property
    def mean_solution(self) -> Solution | None:
        """μ = ∇A solved as far as it goes: for the classical parameters if they determine θ and it them, else for θ."""
        if self.mean is None or self.mean_classical is None:
            return None
        sides = self.mean_classical if self.solved_classically else self.mean
        unknowns = self.spec.parameters if self.solved_classically else self.thetas
        return solve_system(list(zip(sides, self.mus, strict=True)), list(unknowns), self.dual_context)

    @property
    def solved_classically(self) -> bool:
        """Whether the unknowns of `mean_solution` are the classical parameters, and not θ."""
        if self.curved or self.unidentifiable:
            return False
        return self.image == () or (self.inverse is not None and not self.scalar)

    def at_mean(self, expr: Expr) -> Expr:
        """Rewrite an expression in θ in terms of μ and the unknowns that `mean_solution` leaves free."""
        assert self.mean_solution is not None
        in_unknowns = self.express_in_parameters(expr) if self.solved_classically else expr
        return simplify_expression(substitute(in_unknowns, self.mean_solution.values), self.dual_context)

    @cached_property
    def mean_inverse(self) -> Blocks | None:
        """θ = ∇F(μ)"""
        solution = self.mean_solution
        if solution is None or solution.free or solution.ambiguous:
            return None
        return tuple(map(self.at_mean, self.thetas))

    @cached_property
    def dual_in_unknowns(self) -> Expr | None:
        """θ·μ − A(θ), in μ and the unknowns that `mean_solution` leaves free."""
        if self.mean_solution is None or self.log_partition is None:
            return None
        if self.mean_inverse is not None and self.mean_classical is not None and self.solved_classically:
            classical_dual = simplify_expression(
                sp.Add(*map(inner_product, self.natural, self.mean_classical)) - self.remainder, self.context
            )
            dual = simplify_expression(substitute(classical_dual, self.mean_solution.values), self.dual_context)
            if not dual.has(sp.LambertW):
                return dual
        theta = map(self.at_mean, self.thetas)
        return simplify_expression(
            sp.Add(*map(inner_product, theta, self.mus)) - self.at_mean(self.log_partition), self.dual_context
        )

    @cached_property
    def dual(self) -> Expr | None:
        """F(μ)"""
        return None if self.mean_inverse is None else self.dual_in_unknowns

    @cached_property
    def mean_space(self) -> tuple[Expr, ...] | None:
        """Conditions on μ that make ∇A(Θ)."""
        if (hull := spaces.find_hull_conditions(self, self.dual_context)) is not None:
            return hull
        solution = self.mean_solution
        if not (solution and self.mean_inverse and self.solved_classically) or self.image:
            return None
        # Lambert's W is real on a part of the line that no bound of a parameter shows.
        has_lambert_w = any(value.has(sp.LambertW) for value in solution.values.values())
        return None if has_lambert_w else spaces.list_solution_conditions(solution, self, self.dual_context)

    @cached_property
    def pair_context(self) -> Context:
        """The context that also defines the second distribution q."""
        ctx = self.dual_context
        domains = {self.other[p]: d.xreplace(self.other) for p, d in self.spec.parameters.items()}
        definitions = {self.other[s]: substitute(e, self.other) for s, e in ctx.definitions.items()}
        extended = ctx.extend(domains, definitions)
        return extended.with_conditions([substitute(c, self.other) for c in self.conditions])

    def _compute_divergence(
        self, value: Expr, gradient: Blocks, arguments: Blocks, symbols: Blocks, swapped: bool = False
    ) -> Expr:
        """Return g(q) − g(p) − (q − p)·∇g(p) for a convex g of `arguments`. `swapped` exchanges p and q."""
        linear_terms = (
            inner_product(substitute(a, self.other) - a, s) for a, s in zip(arguments, gradient, strict=True)
        )
        divergence = substitute(value, self.other) - value - sp.Add(*linear_terms)
        divergence = (
            substitute(divergence, self.other | {q: p for p, q in self.other.items()}) if swapped else divergence
        )
        return rewrite_in_differences(divergence, {s: self.other[s] for s in symbols}, self.pair_context)

    @cached_property
    def bregman(self) -> Expr | None:
        """A(θ_q) − A(θ) − (θ_q − θ)·∇A(θ), which is KL(p ‖ q)."""
        return self.mean and self._compute_divergence(self.log_partition, self.mean, self.thetas, self.thetas)

    @cached_property
    def dual_bregman(self) -> Expr | None:
        """F(μ) − F(μ_q) − (μ − μ_q)·∇F(μ_q), which is KL(p ‖ q)."""
        return self.mean_inverse and self._compute_divergence(
            self.dual, self.mean_inverse, self.mus, self.mus, swapped=True
        )

    @cached_property
    def kl(self) -> Expr | None:
        """KL(p ‖ q) in the classical parameters."""
        return self.mean_classical and self._compute_divergence(
            self.remainder, self.mean_classical, self.natural, tuple(self.spec.parameters)
        )

    @cached_property
    def loss(self) -> Expr | None:
        """−log f(x | θ)"""
        return None if self.log_partition is None else self.log_partition - self.exponent - self.log_carrier

    @cached_property
    def loss_mean(self) -> Expr | None:
        """−log f(x | μ)"""
        return self.mean_inverse and simplify_expression(
            self.at_mean(self.log_partition - self.exponent) - self.log_carrier, self.dual_context
        )

    @cached_property
    def duality_steps(self) -> tuple[Step, ...]:
        if self.mean is None or self.mean_solution is None:
            return ()
        steps = []
        for block, mean in zip(self.blocks, self.mean, strict=True):
            derivative = block.mu if is_array(block.theta) else sp.Derivative(self.log_partition, block.theta)
            steps.append(Step("mean", make_text("steps.mean", variable=block.theta), derivative, mean))
        steps += list_solution_steps("invert_mean", self.mean_solution, self.dual_context)
        if self.mean_inverse is not None:
            theta_values = dict(zip(self.thetas, self.mean_inverse, strict=True))
            products = map(inner_product, self.mean_inverse, self.mus)
            before = sp.Add(*products, -substitute(self.log_partition, theta_values), evaluate=False)
            steps.append(Step("dual", make_text("steps.dual"), before, self.dual))
        return tuple(steps)

    # Expectations

    @cached_property
    def carrier_mean(self) -> expectation.Expectation | None:
        """E[C(x)] in the classical parameters."""
        return expectation.compute_carrier_mean(self)

    @cached_property
    def entropy_less_carrier(self) -> Expr | None:
        """A − θ·μ in the classical parameters: the entropy plus E[C(x)]."""
        return self.mean_classical and self.remainder - sp.Add(*map(inner_product, self.natural, self.mean_classical))

    @cached_property
    def entropy(self) -> Expr | None:
        if "entropy" in self.withheld:
            return None
        if self.entropy_less_carrier is None or self.carrier_mean is None or self.carrier_mean.numeric:
            return None
        return simplify_expression(self.entropy_less_carrier - self.carrier_mean.closed, self.context)

    @cached_property
    def moments(self) -> dict[Expr, tuple[Expr | None, Expr | None]]:
        """The mean of each variable and the variance of each of its entries, in the classical parameters."""
        if "moments" in self.withheld:
            return dict.fromkeys(self.spec.variables, (None, None))
        return {x: expectation.compute_moments(self, x) for x in self.spec.variables}
