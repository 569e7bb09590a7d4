"""SymPy expressions as nodes. A free index becomes a core axis."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce

import sympy as sp

from expfam_sym.errors import Undecided
from expfam_sym.ir.matrix_lowering import Axes, MatrixLowering, get_axes
from expfam_sym.ir.naming import python_name
from expfam_sym.ir.nodes import PYTHON_SCALAR, Kind, Node, Op, Type
from expfam_sym.ir.opaque import format_opaque, is_opaque
from expfam_sym.ir.primitives import EPS, PRIMITIVES, get_function_name
from expfam_sym.symbolic.arrays import Entry, Expr, I, depends_on, get_shape
from expfam_sym.symbolic.evaluate import get_mpmath_function
from expfam_sym.symbolic.functions import all_positive, positive_definite

CONSTANTS = {EPS: "eps", sp.pi: "pi", sp.E: "e", sp.EulerGamma: "euler_gamma", sp.oo: "inf", sp.nan: "nan"}
MPMATH_NAMES = {"RisingFactorial": "rf", "FallingFactorial": "ff", "factorial": "factorial", "Si": "si", "Ci": "ci"}
MAX_LITERAL_DENOMINATOR = 1024  # a fraction with a larger power of two reads better as a quotient
MAX_MULTIPLIED_EXPONENT = 8  # NumPy's general power is ten times slower than products, or worse for a negative base


@dataclass
class Lowering(MatrixLowering):
    dimensions: Collection[Expr]
    varying: Collection[Expr] = ()  # the inputs that are usually long arrays: what is free of them is computed first
    cache: dict[tuple[Expr, Axes], Node] = field(default_factory=dict)

    def lower_scalar(self, expr: Expr, axes: Axes = ()) -> Node:
        """Return `expr` with a core axis for each of `axes`, of length 1 for an index that it lacks."""
        used_axes = tuple(axis for axis in axes if axis[0] in expr.free_symbols)
        if (expr, used_axes) not in self.cache:
            self.cache[expr, used_axes] = self._lower_expression(expr, used_axes)
        node = self.cache[expr, used_axes]
        if used_axes == axes or (not used_axes and not node.inputs):
            return node
        subscripts = ", ".join(":" if axis in used_axes else "None" for axis in axes)
        return self.graph.add_subscript(node, subscripts, rank=len(axes))

    def lower_broadcast(self, expr: Expr, axes: Axes) -> Node:
        """Return `expr` at the full length of every axis."""
        node, graph = self.lower_scalar(expr, axes), self.graph
        if all(index in expr.free_symbols for index, _, _ in axes):
            return node
        shape = graph.add_tuple(*(self.lower_scalar(last - first + 1) for _, first, last in axes))
        return graph.add(Op.SUM, (False, False), node, graph.add_kernel("zeros", shape, rank=len(axes)))

    def _lower_expression(self, expr: Expr, axes: Axes) -> Node:
        graph = self.graph
        if expr in CONSTANTS:
            return graph.add(Op.CONSTANT, CONSTANTS[expr])
        if expr == -sp.oo:
            return graph.add(Op.NEGATE, None, self.lower_scalar(sp.oo))
        if expr in (sp.true, sp.false):
            return graph.add_literal(expr, Type(Kind.BOOLEAN))
        if expr.is_Rational:
            return self._lower_number(expr)
        if expr.is_Symbol and axes:
            return graph.add_kernel("range", self.lower_scalar(axes[0][1]), self.lower_scalar(axes[0][2] + 1), rank=1)
        if expr.is_Symbol:
            return graph.add(Op.INPUT, python_name(expr.name), type=Type(is_python_scalar=expr in self.dimensions))
        if expr.is_Add:
            return self._lower_sum(expr, axes)
        if expr.is_Mul or _is_divisor(expr):
            return self._lower_product(expr, axes)
        if expr.is_Pow:
            return self._lower_power(expr, axes)
        if is_opaque(inner := expr.args[0] if isinstance(expr, sp.log) else expr, set(self.ctx.domains)):
            function, arguments, is_log = format_opaque(inner, self.ctx)
            operands = [graph.add_literal(function), *(self.lower_scalar(x, axes) for x in arguments)]
            node = graph.add(Op.KERNEL, "log_sum", *operands) if is_log else self.add_call("call_mpmath", *operands)
            return node if is_log == (inner is not expr) else self.add_call("exp" if is_log else "log", node)
        if isinstance(expr, sp.Sum | sp.Product):
            return self._lower_reduction(expr, axes)
        if isinstance(expr, Entry):
            return self._lower_entry(expr, axes)
        if isinstance(expr, sp.Trace):
            return self._lower_trace(expr.arg)
        if isinstance(expr, sp.Determinant):
            return self.add_call("exp", self._lower_log_determinant(expr.arg))
        if isinstance(expr, sp.log) and (unsigned := inner.replace(sp.Abs, lambda u: u)).func == sp.Determinant:
            return self._lower_log_determinant(unsigned.arg)
        if isinstance(expr, sp.Piecewise):
            node = self.lower_scalar(sp.nan)
            for value, condition in reversed(expr.args):
                case = self.lower_scalar(value, axes)
                is_default = condition == sp.true
                node = case if is_default else self.add_call("where", self.lower_scalar(condition, axes), case, node)
            return node
        if isinstance(expr, sp.logic.boolalg.Boolean):
            return self._lower_condition(expr, axes)
        return self._lower_function(expr, axes)

    def _lower_number(self, number: Expr) -> Node:
        p, q = number.p, number.q
        if q & (q - 1) == 0 and q <= MAX_LITERAL_DENOMINATOR:
            return self.graph.add_literal(p if q == 1 else p / q, PYTHON_SCALAR)
        numerator, denominator = (self._lower_number(sp.Integer(n)) for n in (p, q))
        return self.graph.add(Op.PRODUCT, (False, True), self.add_call("number", numerator), denominator)

    def _group_invariants(self, expr: Expr, axes: Axes) -> list[Expr]:
        """Return the terms or factors, with those free of the varying inputs, the indices or all symbols as one."""
        for symbols in (self.varying, [i for i, _, _ in axes], expr.free_symbols if expr.is_Add else ()):
            invariant = [arg for arg in expr.args if not depends_on(arg, symbols)]
            if 1 < len(invariant) < len(expr.args):
                return [*(arg for arg in expr.args if arg not in invariant), expr.func(*invariant)]
        return list(expr.args)

    def _lower_sum(self, expr: Expr, axes: Axes) -> Node:
        def is_negative(term: Expr) -> bool:
            return not term.is_Add and bool(term.as_coeff_Mul()[0] < 0)

        terms = self._group_invariants(expr, axes)
        terms.sort(key=lambda term: (term.is_Number and len(expr.args) > 2, is_negative(term), term.is_Number))
        if is_negative(terms[0]) and not is_negative(terms[-1]):
            terms.reverse()
        flags = (False, *map(is_negative, terms[1:]))
        operands = (self.lower_scalar(-term if flag else term, axes) for term, flag in zip(terms, flags, strict=True))
        return self.graph.add(Op.SUM, flags, *operands)

    def _lower_product(self, expr: Expr, axes: Axes) -> Node:
        factors = self._group_invariants(expr, axes) if expr.is_Mul else [expr]
        coefficient = sp.Mul(*(factor for factor in factors if factor.is_Rational))
        factors = sorted((f for f in factors if not f.is_Rational), key=lambda f: depends_on(f, self.varying))
        numerators = [self.lower_scalar(f, axes) for f in factors if not _is_divisor(f)]
        divisors = [self.lower_scalar(f.base**-f.exp, axes) for f in factors if _is_divisor(f)]
        if coefficient == -1 and numerators:
            return self.graph.add(Op.NEGATE, None, self.lower_scalar(-expr, axes))
        if self._lower_number(coefficient).op is not Op.LITERAL:
            divisors.append(self._lower_number(sp.Integer(coefficient.q)))
            coefficient = sp.Integer(coefficient.p)
        if coefficient != 1 or not numerators:
            numerators.insert(0, self._lower_number(coefficient))
        if divisors and all(node.type.is_python_scalar for node in numerators + divisors):
            numerators[0] = self.add_call("number", numerators[0])  # Python would divide in float64
        flags = (False,) * len(numerators) + (True,) * len(divisors)
        return self.graph.add(Op.PRODUCT, flags, *numerators, *divisors)

    def _lower_power(self, expr: Expr, axes: Axes) -> Node:
        graph, (base, exponent) = self.graph, (self.lower_scalar(arg, axes) for arg in expr.args)
        if expr.exp == sp.S.Half:
            return self.add_call("sqrt", base)
        if not expr.exp.is_Integer:
            return self.add_call("power", base, exponent)
        if not (2 < expr.exp <= MAX_MULTIPLIED_EXPONENT and base.inputs):
            return graph.add(Op.POWER, None, base, exponent)
        half_power = self.lower_scalar(expr.base ** (expr.exp // 2), axes)
        square = graph.add(Op.POWER, None, half_power, self._lower_number(sp.Integer(2)))
        return graph.add_product(square, base) if expr.exp % 2 else square

    def _lower_function(self, expr: Expr, axes: Axes) -> Node:
        graph, name, args = self.graph, get_function_name(expr), expr.args
        if name == "KroneckerDelta":
            return self.lower_scalar(sp.Piecewise((1, sp.Eq(*args)), (0, True)), axes)
        if name == "Mod":
            return self.lower_scalar(args[0] - args[1] * sp.floor(args[0] / args[1], evaluate=False), axes)
        if name == "Heaviside":
            return self.lower_scalar(expr.rewrite(sp.Piecewise), axes)
        if name == "det_condition":
            return self._lower_condition_number(args[0])
        has_mpmath_form = name in MPMATH_NAMES or (get_mpmath_function(name) and hasattr(sp.core.evalf.mp, name))
        is_known = name in PRIMITIVES or name == "identity" or has_mpmath_form
        if not is_known or not all(isinstance(arg, sp.Expr) for arg in args):
            raise Undecided(f"the generator has no numeric form of the function {name}")
        operands = [self.lower_scalar(arg, axes) for arg in args]
        if name in ("identity", "maximum", "minimum"):
            return reduce(lambda a, b: self.add_call(name, a, b), operands)
        if name in PRIMITIVES:
            return self.add_call(name, *operands)
        return self.add_call("call_mpmath_by_name", graph.add_literal(f'"{MPMATH_NAMES.get(name, name)}"'), *operands)

    def _lower_condition(self, expr: Expr, axes: Axes) -> Node:
        graph = self.graph
        if isinstance(expr, positive_definite):
            return graph.add_kernel("is_positive_definite", self.lower_array(expr.args[0]), kind=Kind.BOOLEAN)
        if isinstance(expr, all_positive):
            return self.lower_all(Entry(expr.args[0], I) > 0, get_axes(expr.args[0]))
        if isinstance(expr, sp.ITE):  # SymPy's form of a condition on an expression with cases
            return self.lower_scalar(expr.to_nnf(simplify=False), axes)
        operands = [self.lower_scalar(arg, axes) for arg in expr.args]
        if isinstance(expr, sp.Not):
            return graph.add_kernel("not", *operands, kind=Kind.BOOLEAN, rank=operands[0].type.rank)
        if isinstance(expr, sp.And | sp.Or):
            return self.join_conditions(operands, Op.AND if isinstance(expr, sp.And) else Op.OR)
        return graph.add(Op.COMPARE, expr.rel_op, *operands)

    def join_conditions(self, conditions: Sequence[Node], op: Op = Op.AND) -> Node:
        true = self.lower_scalar(sp.true)
        operands = [x for node in conditions for x in (node.operands if node.op is op else (node,)) if x is not true]
        return self.graph.add(op, None, *operands) if len(operands) > 1 else operands[0] if operands else true

    def lower_all(self, condition: Expr, axes: Axes) -> Node:
        """Return the mask of the elements in which every entry satisfies `condition`."""
        node = self.lower_scalar(condition, axes)
        if not axes or not node.inputs:
            return node
        return self.graph.add_kernel("vector_all" if len(axes) == 1 else "matrix_all", node, kind=Kind.BOOLEAN)

    def _lower_reduction(self, expr: Expr, axes: Axes) -> Node:
        body = expr.func(expr.function, *expr.limits[:-1]) if len(expr.limits) > 1 else expr.function
        index, first, last = expr.limits[-1]
        if depends_on(sp.Tuple(first, last), [j for j, _, _ in axes]):
            # Run over the widest range, and mask what lies outside this row's.
            body = sp.Piecewise((body, (index >= first) & (index <= last)), (int(isinstance(expr, sp.Product)), True))
            first, last = (
                bound.xreplace({j: bounds[side] for j, *bounds in axes}) for side, bound in enumerate((first, last))
            )
        terms = self.lower_broadcast(body, (*axes, (index, first, last)))
        op, name = (Op.PRIMITIVE, "total") if isinstance(expr, sp.Sum) else (Op.KERNEL, "product")
        return self.graph.add(op, name, terms, type=Type(rank=len(axes)))

    def _lower_entry(self, entry: Expr, axes: Axes) -> Node:
        graph, array, indices = self.graph, self.lower_array(entry.args[0]), entry.args[1:]
        shape = get_shape(entry.args[0])
        if indices == tuple(i for i, _, _ in axes) and all(first == 1 for _, first, _ in axes):
            if shape == tuple(last for _, _, last in axes):
                return array
            if len(indices) == 1:
                return graph.add_subscript(array, ":{}", self.lower_scalar(axes[0][2]), rank=1)
        if len(indices) == 2 and axes == ((indices[0], 1, shape[0]),) and indices[0] == indices[1]:
            return graph.add_kernel("diagonal", array, rank=1)

        def lower_index(index: Expr, length: Expr) -> Node:
            node = self.lower_scalar(sp.S.NegativeOne if index == length else index - 1, axes)
            return graph.add(Op.KERNEL, "to_index", node) if index.has(sp.floor) else node

        subscripts = ", ".join(["{}"] * len(indices))
        return graph.add_subscript(array, subscripts, *map(lower_index, indices, shape), rank=len(axes))


def _is_divisor(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)
