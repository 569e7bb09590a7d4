"""Vectors and matrices of symbolic size, as SymPy expressions.

A vector is an n×1 matrix. A scalar is never a 1×1 matrix: xᵀy is `Trace(x.T * y)`. Indices count from 1.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import sympy as sp

type Expr = sp.Basic


def make_index(name: str) -> Expr:
    """Return a summation index."""
    return sp.Symbol(name, integer=True)


def make_dimension(name: str) -> Expr:
    """Return a symbol for the length of an axis."""
    return sp.Symbol(name, integer=True, positive=True)


def make_scalar(name: str) -> Expr:
    """Return a real scalar symbol. Its domain holds whatever else is known of it."""
    return sp.Symbol(name, real=True)


# The indices of the normal form. No declared name starts with an underscore, so they capture nothing.
I, J = make_index("_i"), make_index("_j")


class Symmetric(sp.MatrixSymbol):
    """A matrix symbol that is its own transpose."""

    def _eval_transpose(self) -> Expr:
        return self


class Entry(sp.Expr):
    """x[i] or X[i, j]."""

    is_commutative = True
    is_real = True
    is_number = False

    def __new__(cls, array: Expr, *indices: Any) -> Any:
        index_values = tuple(map(sp.S, indices))
        if isinstance(array, Each):
            return substitute_indices(
                array.body, {limit[0]: i for limit, i in zip(array.limits, index_values, strict=True)}
            )
        if isinstance(array, Stacked) and index_values[0] == array.rows:
            return array.args[1]
        if isinstance(array, sp.MatAdd):
            return sp.Add(*(Entry(term, *index_values) for term in array.args))
        if isinstance(array, sp.ZeroMatrix | sp.Identity):
            return sp.KroneckerDelta(*index_values) if array.is_Identity else sp.S.Zero
        if isinstance(array, sp.MatMul):
            factor, matrices = array.as_coeff_matrices()
            if len(matrices) == 1:
                return factor * Entry(matrices[0], *index_values)
        return sp.Expr.__new__(cls, array, *index_values)

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return sp.S.Zero


class Each(sp.MatrixExpr):
    """The vector or matrix whose entries are `body`, over one or two limits (i, 1, n)."""

    def __new__(cls, body: Any, *limits: Any) -> Any:
        body, ranges = sp.S(body), [sp.Tuple(*limit) for limit in limits]
        if isinstance(body, Entry) and body.args[1:] == tuple(limit[0] for limit in ranges):
            array = body.args[0]
            if get_shape(array) == tuple(limit[2] for limit in ranges) and not depends_on(array, body.args[1:]):
                return array
        return sp.Basic.__new__(cls, body, *ranges)

    @property
    def body(self) -> Expr:
        return self.args[0]

    @property
    def limits(self) -> tuple[Expr, ...]:
        return tuple(self.args[1:])

    @property
    def shape(self) -> tuple[Expr, Expr]:
        return self.limits[0][2], self.limits[1][2] if len(self.limits) == 2 else sp.S.One

    @property
    def free_symbols(self) -> set[Expr]:
        inner = self.body.free_symbols - {limit[0] for limit in self.limits}
        return set(inner.union(*(limit[2].free_symbols for limit in self.limits)))

    def _entry(self, i: Expr, j: Expr, **_: Any) -> Expr:
        return Entry(self, *(i + 1, j + 1)[: len(self.limits)])


class Stacked(sp.MatrixExpr):
    """A vector followed by one more entry."""

    def __new__(cls, head: Expr, last: Any) -> Any:
        if isinstance(head, Each) and Entry(head, head.rows + 1) == last:
            return Each(head.body, (head.limits[0][0], 1, head.rows + 1))
        return sp.Basic.__new__(cls, head, sp.S(last))

    @property
    def shape(self) -> tuple[Expr, Expr]:
        return self.args[0].rows + 1, sp.S.One

    def _entry(self, i: Expr, j: Expr, **_: Any) -> Expr:
        return Entry(self, i + 1)


BINDERS = (sp.Sum, sp.Product, Each)


def is_array(expr: Expr) -> bool:
    return isinstance(expr, sp.MatrixExpr)


def get_shape(expr: Expr) -> tuple[Expr, ...]:
    """Return (), (n,) or (n, m), as NumPy would."""
    if not is_array(expr):
        return ()
    return (expr.rows,) if expr.cols == 1 and not isinstance(expr, Symmetric) else tuple(expr.shape)


def depends_on(expr: Expr, symbols: Any) -> bool:
    return not expr.free_symbols.isdisjoint(symbols)


def inner_product(a: Expr, b: Expr) -> Expr:
    """Return the sum of the elementwise product of two scalars, vectors or matrices."""
    return sp.Trace(a.T * b) if is_array(a) else a * b


def apply_matrix_operation(operation: Callable[..., Expr], *operands: Expr) -> Expr:
    """Return `operation(*operands)`, hiding the sums, integrals and polylogarithms that SymPy would evaluate in it."""
    classes = (sp.Sum, sp.Product, sp.Integral, sp.polylog)
    hidden = {node: sp.Dummy(real=True) for operand in operands for node in operand.atoms(*classes)}
    result = operation(*(operand.xreplace(hidden) for operand in operands))
    return result.xreplace({dummy: node for node, dummy in hidden.items()})


def transpose_array(expr: Expr) -> Expr:
    """Return the transpose of an array, or a scalar unchanged."""
    return apply_matrix_operation(sp.transpose, expr) if is_array(expr) else expr


def substitute_indices(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replace free indices by `values`, except where an inner sum binds them again."""
    if expr in values:
        return values[expr]
    if not depends_on(expr, values):
        return expr
    if isinstance(expr, BINDERS):
        body, *limits = expr.args
        bound = {limit[0] for limit in limits}
        outer = {old: new for old, new in values.items() if old not in bound}
        captured = bound & set().union(*(new.free_symbols for old, new in outer.items() if depends_on(body, [old])))
        renamed = dict(
            zip(sorted(captured, key=str), _generate_unused_indices(expr, *values.values(), prefix="_"), strict=False)
        )
        ranges = [
            (renamed.get(i, i), *(substitute_indices(bound_value, values) for bound_value in bounds))
            for i, *bounds in limits
        ]
        return expr.func(substitute_indices(body, outer | renamed), *ranges)
    return expr.func(*(substitute_indices(arg, values) for arg in expr.args))


def _generate_unused_indices(*exprs: Expr, prefix: str = "", taken: frozenset[str] = frozenset()) -> Iterator[Expr]:
    names = taken | {str(s.name) for expr in exprs for s in expr.atoms(sp.Symbol, sp.MatrixSymbol)}
    candidates = (f"{prefix}{letter}{n or ''}" for n in count() for letter in "ijlr")
    return (make_index(name) for name in candidates if name not in names)


def rename_indices(expr: Expr, taken: frozenset[str] = frozenset()) -> Expr:
    """Return `expr` with its bound indices renamed i, j, ... for printing."""
    taken |= {str(s.name) for s in expr.free_symbols}
    if isinstance(expr, BINDERS):
        body, *limits = expr.args
        names = dict(zip((limit[0] for limit in limits), _generate_unused_indices(taken=taken), strict=False))
        taken |= {new.name for new in names.values()}
        ranges = [(names[i], *(substitute_indices(bound, names) for bound in bounds)) for i, *bounds in limits]
        return expr.func(rename_indices(substitute_indices(body, names), taken), *ranges)
    if not expr.has(*BINDERS):
        return expr
    return expr.func(*(rename_indices(arg, taken) for arg in expr.args))
