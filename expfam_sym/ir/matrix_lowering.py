"""Vector and matrix expressions as nodes. A vector has one core axis; matrices are factorized, not inverted."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import sympy as sp

from expfam_sym.ir.naming import python_name
from expfam_sym.ir.nodes import Graph, Node, Op, Type
from expfam_sym.ir.primitives import PRIMITIVES
from expfam_sym.symbolic.arrays import Each, Entry, Expr, I, J, Stacked, get_shape, is_array
from expfam_sym.symbolic.context import Context
from expfam_sym.symbolic.normal_form import make_matrix_algebra, to_normal_form
from expfam_sym.symbolic.words import is_symmetric

Axes = tuple[tuple[Expr, Expr, Expr], ...]  # (index, first, last) for each core axis


def get_axes(expr: Expr) -> Axes:
    return tuple((i, sp.S.One, n) for i, n in zip((I, J), get_shape(expr), strict=False))


def get_entry(expr: Expr) -> Expr:
    """Return the general entry of an array, in the indices of `get_axes`; or a scalar itself."""
    axes = get_axes(expr)
    return Entry(expr, *(index for index, _, _ in axes)) if axes else expr


@dataclass
class MatrixLowering(ABC):
    ctx: Context
    graph: Graph = field(default_factory=Graph, kw_only=True)

    @abstractmethod
    def lower_scalar(self, expr: Expr, axes: Axes = ()) -> Node: ...

    @abstractmethod
    def lower_broadcast(self, expr: Expr, axes: Axes) -> Node: ...

    def add_call(self, name: str, *operands: Node) -> Node:
        rank = PRIMITIVES[name].rank
        return self.graph.add(Op.PRIMITIVE, name, *operands, type=None if rank is None else Type(rank=rank))

    def lower_array(self, m: Expr) -> Node:
        graph = self.graph
        if isinstance(m, sp.MatrixSymbol):
            return graph.add(Op.INPUT, python_name(m.name), type=Type(rank=len(get_shape(m))))
        if isinstance(m, Each):
            return self.lower_broadcast(m.body, tuple(map(tuple, m.limits)))
        if isinstance(m, Stacked):
            return self.add_call("append", self.lower_array(m.args[0]), self.lower_scalar(m.args[1]))
        if isinstance(m, sp.Identity):
            return self.add_call("eye", self.lower_scalar(m.rows))
        if isinstance(m, sp.Transpose):
            return graph.add_kernel("transpose", self.lower_array(m.arg), rank=2)
        if isinstance(m, sp.Inverse):
            if not (sign := self._infer_definiteness(m.arg)):
                return self.add_call("inverse", self.lower_array(m.arg))
            return self._apply_sign(self.add_call("cho_inverse", self._lower_cholesky(m.arg, sign)), sign)
        if isinstance(m, sp.MatAdd) and m.cols == 1 and len(m.args) == 2:
            terms = dict(map(_flatten_product, m.args))
            if set(terms) == {1, -1} and all(len(f) == 1 and f[0].is_symbol for f in terms.values()):
                return self.add_call("minus", self.lower_array(terms[1][0]), self.lower_array(terms[-1][0]))
        if isinstance(m, sp.MatPow):
            return self.lower_array(sp.MatMul(*[m.base if m.exp > 0 else sp.Inverse(m.base)] * abs(int(m.exp))))
        scale, factors = _flatten_product(m)
        if len(factors) < 2:
            return self.lower_broadcast(get_entry(m), get_axes(m))
        if scale == 1:
            return self._lower_word(factors)
        entry = sp.Expr.__new__(Entry, sp.MatMul(*factors), *(index for index, _, _ in get_axes(m)))
        return self.lower_scalar(scale * entry, get_axes(m))

    def _apply_sign(self, node: Node, sign: int) -> Node:
        return node if sign == 1 else self.graph.add(Op.NEGATE, None, node)

    def _infer_definiteness(self, m: Expr) -> int | None:
        return self.ctx.infer_sign(m) if is_symmetric(make_matrix_algebra(self.ctx).to_terms(m)) else None

    def _lower_gram_root(self, m: Expr) -> Node | None:
        """Return A with AᵀA = `m`, if that is XᵀX or XᵀMX for a rectangular X and a positive definite M."""
        scale, (first, *rest) = _flatten_product(m)
        if scale != 1 or not rest or rest[-1] != first.T or first.is_square:
            return None
        *middle, design = rest
        if not middle:
            return self.lower_array(design)
        if self._infer_definiteness(weights := sp.MatMul(*middle).doit()) != 1:
            return None
        upper = self.graph.add_kernel("transpose", self._lower_cholesky(weights, 1), rank=2)
        return self.graph.add(Op.MATMUL, None, upper, self.lower_array(design))

    def _lower_condition_number(self, m: Expr) -> Node:
        """Return the factor by which inverting `m` magnifies rounding errors, whatever the scale of its rows."""
        root = self._lower_gram_root(m)
        inverse = (
            self.add_call("cho_inverse", self._lower_cholesky(m, 1))
            if root
            else self.add_call("inverse", self.lower_array(m))
        )
        product = self.graph.add_product(inverse, self.lower_array(m if root else sp.Transpose(m)))
        total = self.graph.add_kernel("matrix_sum", self.add_call("abs", product))
        return self.add_call("sqrt", total) if root else total

    def _lower_cholesky(self, m: Expr, sign: int) -> Node:
        if root := self._lower_gram_root(m):
            return self.add_call("gram_cholesky", root)
        return self.add_call("cholesky", self.lower_array(m if sign == 1 else to_normal_form(-m, self.ctx)))

    def _lower_log_determinant(self, m: Expr) -> Node:
        if sign := self._infer_definiteness(m):
            return self.add_call("cho_logdet", self._lower_cholesky(m, sign))
        return self.add_call("log_abs_det", self.lower_array(m))

    def _lower_word(self, factors: Sequence[Expr]) -> Node:
        graph = self.graph
        column_end = next((n + 1 for n, factor in enumerate(factors) if factor.cols == 1), None)
        if column_end is None:
            return reduce(lambda a, b: graph.add(Op.MATMUL, None, a, b), map(self.lower_array, factors))
        if column_end < len(factors):
            column, row = self._lower_word(factors[:column_end]), [f.T for f in reversed(factors[column_end:])]
            if row[0].rows == 1:  # a vector times a scalar product
                scale = self._lower_trace(sp.MatMul(*factors[column_end:]))
                return graph.add_product(column, graph.add_subscript(scale, "None", rank=1))
            return graph.add_product(
                graph.add_subscript(column, ":, None", rank=2),
                graph.add_subscript(self._lower_word(row), "None, :", rank=2),
            )
        vector = self.lower_array(factors[-1])
        for matrix in reversed(factors[:-1]):
            if isinstance(matrix, sp.Inverse) and (sign := self._infer_definiteness(matrix.arg)):
                vector = self.add_call("cho_solve_vector", self._lower_cholesky(matrix.arg, sign), vector)
                vector = self._apply_sign(vector, sign)
            else:
                vector = self.add_call("matvec", self.lower_array(matrix), vector)
        return vector

    def _lower_trace(self, m: Expr) -> Node:
        scale, factors = _flatten_product(m)
        if scale != 1:
            return self.lower_scalar(scale * sp.Trace(sp.MatMul(*factors)))
        if isinstance(m, sp.MatAdd):
            return self.lower_scalar(sp.Add(*map(sp.Trace, m.args)))
        row_index = next((n for n, factor in enumerate(factors) if factor.rows == 1), None)
        if row_index is not None:
            first, *rest = [*factors[row_index:], *factors[:row_index]]
            left = self.lower_array(first.T)
            is_quadratic = len(rest) == 2 and isinstance(rest[0], sp.Inverse) and self.lower_array(rest[1]) is left
            if is_quadratic and self._infer_definiteness(rest[0].arg) == 1:
                whitened = self.add_call("solve_lower_vector", self._lower_cholesky(rest[0].arg, 1), left)
                return self.add_call("dot", whitened, whitened)
            return self.add_call("dot", left, self._lower_word(rest))
        if len(factors) == 1:
            return self.lower_scalar(sp.Sum(Entry(m, I, I), (I, 1, m.rows)))
        product = self.graph.add_product(self._lower_word(factors[:-1]), self.lower_array(factors[-1].T))
        return self.graph.add_kernel("matrix_sum", product)


def _flatten_product(m: Expr) -> tuple[Expr, list[Expr]]:
    """Return the scalar factor of a product and its matrix factors."""
    if not isinstance(m, sp.MatMul):
        return sp.S.One, [m]
    operands = [_flatten_product(arg) if is_array(arg) else (arg, []) for arg in m.args]
    return sp.Mul(*(scale for scale, _ in operands)), [factor for _, factors in operands for factor in factors]
