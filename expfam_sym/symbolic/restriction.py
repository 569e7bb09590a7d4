"""An expression restricted to a curve through its arrays, and to one analytic branch of its cases."""

from collections.abc import Callable, Mapping

import sympy as sp
from sympy.core.relational import Relational

from expfam_sym.symbolic.arrays import Entry, Expr, substitute_indices
from expfam_sym.symbolic.calculus import substitute
from expfam_sym.symbolic.entries import assemble_array, expand_into_entries

# Each term of an unrolled sum gives at least one statistic, and the derivation accepts 200.
MAX_UNROLLED_TERMS = 200


def unroll_sums(expr: Expr) -> Expr:
    """Write out each sum or product whose limits are numbers, up to `MAX_UNROLLED_TERMS` terms."""

    def unroll_binder(binder: Expr) -> Expr:
        *inner_limits, (index, lower, upper) = binder.limits
        if not (lower.is_Integer and upper.is_Integer and upper - lower < MAX_UNROLLED_TERMS):
            return binder
        body = binder.func(binder.function, *inner_limits) if inner_limits else binder.function
        terms = (unroll_sums(substitute_indices(body, {index: sp.Integer(n)})) for n in range(lower, upper + 1))
        return (sp.Add if isinstance(binder, sp.Sum) else sp.Mul)(*terms)

    return expr.replace(lambda e: isinstance(e, sp.Sum | sp.Product), unroll_binder)


def restrict_expression(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Substitute `values`, whose keys are sizes, scalar symbols and entries of arrays. The result has no arrays."""
    scalars = {symbol: value for symbol, value in values.items() if symbol.is_Symbol}
    sizes = {symbol: value for symbol, value in scalars.items() if symbol.is_integer}
    expr = expr.xreplace(sizes)
    arrays: dict[Expr, dict[tuple[int, ...], Expr]] = {}
    for key, value in values.items():
        if isinstance(key, Entry):
            arrays.setdefault(key.args[0].xreplace(sizes), {})[tuple(map(int, key.args[1:]))] = value
    # The values go in first: a determinant of symbolic entries takes far longer to expand.
    has_arrays = expr.has(sp.MatrixSymbol)
    expr = substitute(
        expr.xreplace(scalars), {array: assemble_array(array, entries) for array, entries in arrays.items()}
    )
    return unroll_sums(expand_into_entries(expr) if has_arrays else expr)


def select_branch(expr: Expr, get_sign: Callable[[Expr], int]) -> Expr:
    """Remove |u|, Max, Piecewise and the like, given the sign (−1, 0 or 1) of each quantity that they test."""

    def visit_node(node: Expr) -> Expr:
        if isinstance(node, sp.Piecewise):
            return next(
                (visit_node(value) for value, condition in node.args if visit_node(condition) is sp.true), sp.nan
            )
        operands = [visit_node(operand) for operand in node.args]
        match node:
            case Relational():
                return node.func(sp.Integer(get_sign(operands[0] - operands[1])), 0)
            case sp.Abs():
                return get_sign(operands[0]) * operands[0]
            case sp.sign() | sp.Heaviside():
                return node.func(get_sign(operands[0]), *operands[1:])
            case sp.KroneckerDelta():
                return sp.Integer(get_sign(operands[0] - operands[1]) == 0)
            case sp.Max() | sp.Min():
                best, *others = operands
                for other in others:
                    best = other if (get_sign(other - best) > 0) == isinstance(node, sp.Max) else best
                return best
        return node if operands == list(node.args) else node.func(*operands)

    return visit_node(expr)
