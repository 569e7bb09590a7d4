"""Expand expressions in arrays of numeric size into their entries."""

from collections.abc import Iterator
from itertools import product

import sympy as sp

from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, Symmetric, get_shape, is_array, substitute_indices


def iterate_indices(array: Expr) -> Iterator[tuple[int, ...]]:
    """Yield the indices of the distinct entries of `array`."""
    all_indices = product(*(range(1, int(n) + 1) for n in get_shape(array)))
    return (indices for indices in all_indices if not isinstance(array, Symmetric) or indices[0] <= indices[1])


def assemble_array(array: Expr, values: dict[tuple[int, ...], Expr]) -> Expr:
    """Return the array with the shape of `array` whose distinct entries are `values`."""

    def make_condition(indices: tuple[int, ...]) -> Expr:
        images = {indices, indices[::-1]} if isinstance(array, Symmetric) else {indices}
        return sp.Or(*(sp.And(*map(sp.Eq, (I, J), image)) for image in images))

    *cases, (last, _) = ((value, make_condition(indices)) for indices, value in values.items())
    return Each(
        sp.Piecewise(*cases, (last, True)), *((i, 1, n) for i, n in zip((I, J), get_shape(array), strict=False))
    )


def expand_into_entries(expr: Expr) -> Expr:
    """Return the scalar `expr` without sums, products, traces or determinants."""
    if isinstance(expr, sp.Sum | sp.Product):
        i, lo, hi = expr.limits[-1]
        body = expr.func(expr.function, *expr.limits[:-1]) if len(expr.limits) > 1 else expr.function
        terms = (expand_into_entries(substitute_indices(body, {i: sp.Integer(n)})) for n in range(lo, hi + 1))
        return (sp.Add if isinstance(expr, sp.Sum) else sp.Mul)(*terms)
    if isinstance(expr, sp.Trace | sp.Determinant):
        return (
            _to_explicit_matrix(expr.arg).trace() if isinstance(expr, sp.Trace) else _to_explicit_matrix(expr.arg).det()
        )
    if isinstance(expr, Entry):
        array, row, *column = expr.args
        return _to_explicit_matrix(array)[row - 1, column[0] - 1 if column else 0]
    return expr.func(*map(expand_into_entries, expr.args)) if expr.args else expr


def _to_explicit_matrix(matrix: Expr) -> Expr:
    if isinstance(matrix, sp.MatAdd | sp.MatMul):
        first, *rest = (_to_explicit_matrix(arg) if is_array(arg) else expand_into_entries(arg) for arg in matrix.args)
        for operand in rest:
            first = first + operand if isinstance(matrix, sp.MatAdd) else first * operand
        return first
    if isinstance(matrix, sp.Transpose):
        return _to_explicit_matrix(matrix.arg).T
    if isinstance(matrix, sp.MatPow):
        base = _to_explicit_matrix(matrix.base)
        return (base if matrix.exp > 0 else base.adjugate() / base.det()) ** abs(matrix.exp)

    def get_entry(i: int, j: int) -> Expr:
        indices = (i + 1, j + 1)[: len(get_shape(matrix))]
        value = Entry(matrix, *(sorted(indices) if isinstance(matrix, Symmetric) else indices))
        return value if isinstance(matrix, sp.MatrixSymbol) else expand_into_entries(value)

    return sp.Matrix(int(matrix.rows), int(matrix.cols), get_entry)
