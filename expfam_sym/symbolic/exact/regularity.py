"""Proofs that an expression is smooth, or locally bounded, in a variable."""

import sympy as sp

from expfam_sym.symbolic.arrays import Expr
from expfam_sym.symbolic.exact.algebra import ExactAlgebra
from expfam_sym.symbolic.exact.field import Sign, UnprovedError
from expfam_sym.symbolic.exact.logarithms import log_abs
from expfam_sym.symbolic.functions import besseli_order, besselk_order, log_abs_gamma

_ENTIRE = (sp.Add, sp.Mul, sp.exp, sp.sin, sp.cos, sp.erf, sp.atan, sp.Trace, sp.MatrixExpr, sp.Determinant)
# By function, the position of the argument that must be positive.
_HALF_LINE = {sp.log: 0, sp.gamma: 0, sp.loggamma: 0, sp.polygamma: 1, besseli_order: 2, besselk_order: 2}
_HALF_LINE |= {sp.lowergamma: 1, sp.uppergamma: 1, log_abs_gamma: 0}


def is_analytic(expr: Expr, symbols: set[Expr], algebra: ExactAlgebra, allows_kinks: bool = False) -> bool:
    """Return True if `expr` is proved to be real analytic in `symbols`, or with `allows_kinks` locally bounded."""

    def visit_node(node: Expr) -> bool:
        if not node.args or node.is_symbol or symbols.isdisjoint(node.free_symbols):
            return True
        if (definition := algebra.expand_definition(node)) is not None:
            return visit_node(definition)
        if isinstance(node, sp.Piecewise) and allows_kinks:
            return all(visit_node(value) for value, _ in node.args)
        if isinstance(node, sp.Sum | sp.Product):
            return not any(limit.has(sp.oo) for limit in node.limits) and visit_node(node.function)
        return all(map(visit_node, node.args)) and _is_regular(node, algebra, allows_kinks)

    try:
        return visit_node(algebra.resolve(expr))
    except UnprovedError:
        return False


def _is_regular(node: Expr, algebra: ExactAlgebra, allows_kinks: bool) -> bool:
    """Return True if the outermost operation of `node` has no singularity at the values of its arguments."""
    if isinstance(node, sp.Inverse | sp.MatPow):
        return Sign.ZERO not in algebra.arrays.get_definiteness(node.args[0])
    if isinstance(node, _ENTIRE) or type(node).__name__ in ("Entry", "Tuple"):
        return True
    if node.is_Pow:
        if node.exp.is_Integer and node.exp > 0:
            return True
        sign = algebra.get_sign(node.base)
        return Sign.ZERO not in sign or (allows_kinks and Sign.NEGATIVE not in algebra.get_sign(node.exp))
    if isinstance(node, sp.Abs | log_abs):
        return (allows_kinks and isinstance(node, sp.Abs)) or Sign.ZERO not in algebra.get_sign(node.args[0])
    if isinstance(node, sp.floor | sp.ceiling | sp.Mod):
        return allows_kinks
    if isinstance(node, sp.asin | sp.erfinv):
        return algebra.get_sign(1 - node.args[0] ** 2) is Sign.POSITIVE
    position = next((index for function, index in _HALF_LINE.items() if isinstance(node, function)), None)
    return position is not None and algebra.get_sign(node.args[position]) is Sign.POSITIVE
