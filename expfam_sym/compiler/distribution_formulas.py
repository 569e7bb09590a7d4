"""The formulas of a `TailPlan`, as definitions of a module."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from expfam_sym.compiler.distribution import ClosedTail, TailPlan
from expfam_sym.compiler.plan import Plan, Variants
from expfam_sym.derivation.change_of_variable import SIGN
from expfam_sym.derivation.integrals import Y
from expfam_sym.ir.definition import Definition
from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.domains import Interval


@dataclass
class TailFormulas:
    plan: Plan
    tail: TailPlan

    @property
    def closed(self) -> ClosedTail:
        assert self.tail.closed
        return self.tail.closed

    def _write_formula(self, name: str, leading: Sequence[Expr], outputs: Expr | list[Expr], doc: str) -> Variants:
        plan, x = self.plan, self.tail.variable
        constants = [
            k for mask in (plan.valid_parameters, self.interior if x in leading else None) if mask for k in mask.known
        ]
        inputs, ctx = (*leading, *plan.parameters), self.closed.context
        return (plan.writer.add_formula(name, inputs, outputs, ctx, varying=leading, doc=doc, also=constants),)

    def _write_bounds(self, name: str, lower: Expr, upper: Expr) -> Definition:
        outputs = [lower - int(self.tail.is_discrete), upper]
        doc = "The largest x at which the cdf is 0, and the smallest at which it is 1."
        return self.plan.writer.add_formula(name, (), outputs, self.plan.ctx, doc=doc, bounded=False)

    @cached_property
    def bounds(self) -> Definition:
        return self._write_bounds("_cdf_bounds", *self.tail.bounds)

    @cached_property
    def closed_bounds(self) -> Definition:
        is_same = self.closed.bounds == self.tail.bounds
        return self.bounds if is_same else self._write_bounds("_untruncated_cdf_bounds", *self.closed.bounds)

    @cached_property
    def points(self) -> Definition:
        doc = "The points of the support."
        return self.plan.writer.add_formula(
            "_support_points", (), self.tail.points, self.plan.ctx, doc=doc, bounded=False
        )

    @cached_property
    def interior(self) -> Definition | None:
        x, (lower, upper), doc = self.tail.variable, self.closed.bounds, "Where the cdf is given by its formula."
        domains = {x: Interval(lower - int(self.tail.is_discrete), upper)}
        return self.plan.writer.add_mask("_is_interior", [x], domains, (), self.plan.ctx, doc)

    @cached_property
    def arguments(self) -> Variants:
        doc = f"The arguments of the standard {self.closed.name.replace('_', ' ')} distribution function."
        return self._write_formula("_standardize", [self.tail.variable], list(self.closed.arguments), doc)

    @cached_property
    def log_argument(self) -> Variants:
        doc = "The standard variable on a logarithmic scale, for where it underflows."
        return self._write_formula("_standardize_log", [self.tail.variable], self.closed.log_argument, doc)

    @cached_property
    def center(self) -> Variants:
        return self._write_formula("_center", [], sp.S(self.closed.center), "The center of symmetry.")

    @cached_property
    def shapes(self) -> Variants:
        return self._write_formula(
            "_standard_shapes", [], list(self.closed.shapes), "The shapes of the standard distribution."
        )

    @cached_property
    def inverse(self) -> Variants:
        leading = [Y] if self.closed.center is None else [Y, SIGN]
        return self._write_formula("_unstandardize", leading, self.closed.inverse, "x, from the standard quantile.")
