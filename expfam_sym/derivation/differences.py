"""Write a divergence in the differences of its arguments where that is shorter: (μ − μ_q)², not its expansion."""

import sympy as sp
from sympy.simplify.fu import TR10i

from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.calculus import make_symbol_like, substitute
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.rational import count_nodes, expand_products
from expfam_sym.symbolic.simplify import simplify_expression


def rewrite_in_differences(expr: Expr, pairs: dict[Expr, Expr], ctx: Context) -> Expr:
    """Return `expr` in the differences p − q of the `pairs` of symbols, wherever that is shorter."""
    best = simplify_expression(expr, ctx)
    if best.has(sp.sin) and best.has(sp.cos):
        best = min(best, simplify_expression(TR10i(expand_products(best)), ctx), key=count_nodes)
    differences = {}
    for p, q in pairs.items():
        nonlinear_arguments = (
            f.args[0]
            for f in best.atoms(sp.Function, sp.Inverse, sp.Determinant, sp.Pow)
            if not (f.is_Pow and f.exp.is_Integer and f.exp > 0)
        )
        if any(depends_on(argument, [p]) for argument in nonlinear_arguments) or count_nodes(best) > 3000:
            continue
        difference = make_symbol_like(p, f"_gap_{p.name}")
        extended = ctx.extend(definitions={difference: p - q})
        candidate = simplify_expression(substitute(best, {p: q + difference}), extended)
        if count_nodes(candidate) < count_nodes(best):
            best, ctx, differences[difference] = candidate, extended, p - q
    return substitute(best, differences)
