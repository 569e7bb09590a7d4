"""The masks and values of the dual F on the boundary of the mean space."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.plan import Plan, close_conditions
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.passes.error_bounds import allow_rounding
from expfam_sym.ir.passes.stabilize import stabilize
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.calculus import compute_differential
from expfam_sym.symbolic.domains import Interval, Union


@dataclass
class MeanBoundary:
    plan: Plan

    def __post_init__(self) -> None:
        self.family, self.writer, self.spec = self.plan.family, self.plan.writer, self.plan.spec
        self.mus = self.plan.mus

    def list_end_cases(self, expr: Expr) -> list[tuple[Expr, Expr]]:
        """Return cases of a Piecewise: `expr` at each end x of a count's range, where μ = T(x)."""
        family, ((x, domain), *others) = self.family, self.spec.variables.items()
        if others or domain.shape or not (self.spec.discrete and family.scalar and len(self.mus) == 1):
            return []
        slope = compute_differential(family.statistics[0], {x: sp.S.One})
        if slope == 0 or slope.has(sp.Piecewise) or not self.plan.ctx.infer_sign(slope, proved=True):
            return []  # other points may have the same T
        ends = [end for end in (domain.entry.lo, domain.entry.hi) if end.is_finite is not False]
        return [(expr.xreplace({x: end}), sp.Eq(self.mus[0], family.statistics[0].xreplace({x: end}))) for end in ends]

    @cached_property
    def dual_value(self) -> tuple[Definition, Definition] | None:
        """The mask of the boundary, and F there: ∞ for a density, and −C at the point that has all the mass."""
        family, space = self.family, self.family.mean_space
        cases = self.list_end_cases(-family.log_carrier) if self.spec.discrete else [(sp.oo, sp.true)]
        if not (space and family.scalar and cases):
            return None
        ctx, doc = family.dual_context, "Where μ is on the boundary of the mean space."
        value = sp.Piecewise(*cases, (sp.nan, sp.true))
        on_boundary = sp.And(*close_conditions(space), sp.Or(*(sp.Eq(c.lhs, c.rhs, evaluate=False) for c in space)))
        if not (mask := self.writer.add_mask("_on_boundary", self.mus, {}, [on_boundary], ctx, doc, also=[value])):
            return None
        return mask, self.writer.add_formula("_dual_on_boundary", self.mus, value, ctx, bounded=False)

    @cached_property
    def _inexact_violations(self) -> dict[Expr, Expr]:
        """For each condition of a density's mean space that float64 tests inexactly, where it may be violated."""
        ctx, domains = self.family.dual_context, self.spec.variables.values()
        if not self.family.scalar or not all(isinstance(domain, Interval | Union) for domain in domains):
            return {}
        violations = {c: stabilize(sp.Le(c.gts, c.lts, evaluate=False), ctx) for c in self.plan.mean_conditions}
        return {c: lenient for c, exact in violations.items() if (lenient := allow_rounding(exact, ctx)) != exact}

    @cached_property
    def proximity_mask(self) -> Definition | None:
        """Where μ is within rounding of a boundary at which F is infinite, as T(x) is if it has two entries."""
        if not self._inexact_violations:
            return None
        doc = "Where μ is within rounding of the boundary of the mean space, or beyond it."
        is_near = sp.Or(*self._inexact_violations.values())
        return self.writer.add_mask("_is_near_boundary", self.mus, {}, [is_near], self.family.dual_context, doc)

    @cached_property
    def margins(self) -> Definition:
        margins = [condition.gts - condition.lts for condition in self._inexact_violations]
        doc = "Values that are all positive inside the mean space."
        return self.writer.add_formula("_boundary_margins", self.mus, margins, self.family.dual_context, doc=doc)
