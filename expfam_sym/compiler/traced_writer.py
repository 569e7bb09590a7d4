"""Formulas for the frameworks, which cannot repeat an overflowing step in a wider type."""

from collections.abc import Sequence
from typing import Any, override

import sympy as sp

from expfam_sym.compiler.formula import Writer
from expfam_sym.ir.definition import Definition
from expfam_sym.ir.passes.scaling import cancel_bessel_scales, scale_exponential_sums
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.context import Context


class TracedWriter(Writer):
    @override
    def add_formula(
        self, name: str, arguments: Sequence[Expr], outputs: Expr | Sequence[Expr], ctx: Context, **options: Any
    ) -> Definition:
        """Write a formula, and its variant `NAME_scaled` if a sum of exponentials in it can overflow."""

        def write_formula(name: str, exprs: list[Expr], **extra: Any) -> Definition:
            return Writer.add_formula(self, name, arguments, exprs[0] if is_single else exprs, ctx, **options | extra)

        is_single = isinstance(outputs, sp.Basic)
        exprs = [cancel_bessel_scales(e, ctx) for e in ([outputs] if is_single else outputs)]
        definition = write_formula(name, exprs)
        can_overflow = options.get("bounded", True) and {"exp", "expm1"} & definition.list_calls()
        if can_overflow and not any(map(is_array, definition.inputs)):
            scaled = [scale_exponential_sums(e, Context(self.spec.domains)) for e in exprs]
            if scaled != exprs:
                write_formula(f"{name}_scaled", scaled, also=definition.known)
        return definition
