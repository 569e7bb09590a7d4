"""Rigorous enclosures of expressions, in the ball arithmetic of FLINT.

A scalar is an `arb`, a vector or matrix an `arb_mat`, and a condition True, False or None (undecided). The result is
not finite wherever the expression may have no real value. An `acb` argument gives the analytic continuation, and a
ball that is not finite where that may not exist, as `acb.integral` requires.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any, Self

import sympy as sp
from flint import acb, arb, arb_mat, ctx, fmpq

from expfam_sym.symbolic.arrays import Each, Expr
from expfam_sym.symbolic.ball_functions import FUNCTIONS, NAN, Ball, compare_balls, convert_to_integer
from expfam_sym.symbolic.series import rewrite_as_hypergeometric

type BallValues = Mapping[Expr, Ball]

MAX_TERMS = 20_000  # of a finite sum or product
MAX_VARYING_TERMS = 2000  # of one whose length is a symbol, which a search takes to extreme values many times
_CONSTANTS: dict[Expr, Callable[[], Ball]] = {
    sp.pi: arb.pi,
    sp.E: arb.const_e,
    sp.EulerGamma: arb.const_euler,
    sp.Catalan: arb.const_catalan,
    sp.oo: arb.pos_inf,
    -sp.oo: arb.neg_inf,
    sp.true: lambda: True,
    sp.false: lambda: False,
    sp.I: lambda: acb(0, 1),
}


@contextmanager
def use_precision(bits: int) -> Iterator[None]:
    """Set the working precision of ball arithmetic inside the block."""
    previous, ctx.prec = ctx.prec, bits
    try:
        yield
    finally:
        ctx.prec = previous


def evaluate_ball(expr: Expr, values: BallValues) -> Ball:
    """Return an enclosure of `expr`. `values` may also hold the enclosures of subexpressions."""
    return BallEvaluator(values).evaluate(expr)


def list_entries(value: Ball) -> list[Ball]:
    """Return the numbers of a scalar or a matrix, row by row."""
    return value.entries() if isinstance(value, arb_mat) else [value]


def is_finite(value: Ball) -> bool:
    return all(entry.is_finite() for entry in list_entries(value))


class _RationalBall(arb):
    """The enclosure of a fraction, which it remembers."""

    fraction: Expr

    @classmethod
    def enclose(cls, fraction: Expr) -> Self:
        ball = cls(fmpq(fraction.p, fraction.q))
        ball.fraction = fraction
        return ball


class BallEvaluator:
    """Evaluates expressions at one assignment, each subexpression once."""

    def __init__(self, values: BallValues) -> None:
        self.cache = dict(values)

    def evaluate(self, expr: Expr) -> Ball:
        if (value := self.cache.get(expr)) is None:
            try:
                value = self._compute_ball(expr)
            except ZeroDivisionError, ValueError, TypeError, AttributeError, OverflowError, IndexError:
                # FLINT has no such function of these arguments, or an argument is NAN in place of a matrix.
                value = None if isinstance(expr, sp.logic.boolalg.Boolean) and not expr.is_Symbol else NAN
            self.cache[expr] = value
        return value

    def bind(self, symbol: Expr, expr: Expr) -> Callable[[Ball], Ball]:
        """Return `expr` as a function of `symbol`, with its other subexpressions evaluated once."""
        constants: dict[Expr, Ball] = {}

        def visit_node(node: Expr, excluded: set[Expr]) -> None:
            if isinstance(node, sp.Expr | sp.MatrixExpr) and excluded.isdisjoint(node.free_symbols):
                constants[node] = self.evaluate(node)
                return
            if node.is_Relational:
                constants.update((s, self.evaluate(s)) for s in node.free_symbols - excluded)
            indices = {limit[0] for limit in getattr(node, "limits", ())}
            for argument in node.args:
                visit_node(argument, excluded | indices)

        visit_node(expr, {symbol})
        return lambda value: type(self)({**constants, symbol: value}).evaluate(expr)

    def _compute_ball(self, expr: Expr) -> Ball:
        if expr.is_Rational:
            return arb(expr.p) if expr.q == 1 else _RationalBall.enclose(expr)
        if expr.is_symbol:
            raise KeyError(f"no value for the symbol {expr}")
        if not expr.args:
            return _CONSTANTS[expr]() if expr in _CONSTANTS else () if isinstance(expr, sp.Tuple) else NAN
        if isinstance(expr, sp.Piecewise):
            return self._compute_piecewise(expr)
        if isinstance(expr, sp.Sum) and expr.limits[-1][2] == sp.oo:
            return self.evaluate(rewrite_as_hypergeometric(expr))
        if isinstance(expr, sp.Sum | sp.Product | Each):
            return self._compute_indexed(expr)
        if isinstance(expr, sp.core.relational.Relational):
            return self._decide_comparison(expr)
        if (function := FUNCTIONS.get(type(expr).__name__)) is None:
            return NAN
        return function(*map(self.evaluate, expr.args))

    def _decide_comparison(self, comparison: Expr) -> bool | None:
        result = compare_balls(comparison.rel_op, self.evaluate(comparison.lhs), self.evaluate(comparison.rhs))
        if result is not None:
            return result
        # No ball shows that p = 1/3, but the fraction does.
        fractions = {
            s: value.fraction for s in comparison.free_symbols if isinstance(value := self.cache.get(s), _RationalBall)
        }
        difference = (comparison.lhs - comparison.rhs).xreplace(fractions) if fractions else sp.nan
        return bool(comparison.func(difference, 0)) if difference.is_Rational else None

    def _compute_piecewise(self, expr: Expr) -> Ball:
        branches = []
        for value, condition in expr.args:
            if (is_satisfied := self.evaluate(condition)) is not False:
                branches.append(self.evaluate(value))
            if is_satisfied:
                is_complex = len(branches) > 1 and any(isinstance(v, acb) for v in self.cache.values())
                return NAN if is_complex else reduce(arb.union, branches)
        return NAN

    def _compute_indexed(self, expr: Expr) -> Ball:
        body, *limits = expr.args
        # SymPy lists the innermost limit of a sum first, and `Each` its rows.
        index, lower, upper = limits.pop(0 if isinstance(expr, Each) else -1)
        first, last = (convert_to_integer(self.evaluate(bound)) for bound in (lower, upper))
        if last - first >= (MAX_TERMS if (upper - lower).is_number else MAX_VARYING_TERMS):
            return NAN
        inner = sp.Basic.__new__(expr.func, body, *limits) if limits else body
        terms = list(map(self.bind(index, inner), map(arb, range(first, last + 1))))
        if isinstance(expr, Each):
            return arb_mat([list_entries(term) for term in terms])
        operation: Any = operator.add if isinstance(expr, sp.Sum) else operator.mul
        return reduce(operation, terms, arb(isinstance(expr, sp.Product)))


def find_unreal_operand(expr: Expr, evaluator: BallEvaluator) -> Expr | None:
    """Return a subexpression that turns real arguments into a complex value."""
    if isinstance(expr, sp.Piecewise):
        taken = next((pair for pair in expr.args if evaluator.evaluate(pair.cond) is not False), None)
        return find_unreal_operand(taken.expr, evaluator) if taken and evaluator.evaluate(taken.cond) else None
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, sp.Function)):
        return None
    if expr.is_Pow or isinstance(expr, sp.log | sp.asin | sp.acos | sp.atanh | sp.acosh):
        first, *rest = map(evaluator.evaluate, expr.args)
        if expr.is_Pow or isinstance(expr, sp.log):
            is_unreal = first < 0 and not any(exponent.contains_integer() for exponent in rest)
        else:
            is_unreal = first < 1 if isinstance(expr, sp.acosh) else abs(first) > 1
        if is_unreal:
            return expr
    operands = (find_unreal_operand(argument, evaluator) for argument in expr.args if isinstance(argument, sp.Expr))
    return next((operand for operand in operands if operand is not None), None)
