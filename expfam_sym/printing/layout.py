"""What the text and LaTeX printers share: the order of terms and factors, fractions, roots and brackets."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from itertools import count
from typing import ClassVar, NamedTuple

import sympy as sp

from expfam_sym.symbolic.arrays import Entry, Expr, is_array, transpose_array
from expfam_sym.symbolic.functions import Over, positive_definite

BIG_OPERATORS = sp.Sum | sp.Product | sp.Integral | Over


class Level(IntEnum):
    """The precedence of a printed formula: how tightly it binds."""

    OR = 0
    AND = 1
    RELATION = 2
    SUM = 3
    OPEN = 4  # extends to the right, as Σ does
    PRODUCT = 5
    FRACTION = 6
    POWER = 7
    CALL = 8
    ATOM = 9


class Printed(NamedTuple):
    text: str
    level: Level


def is_ordered_by_sympy(expr: Expr) -> bool:
    """Return True if SymPy chose the order of the arguments. An order that the caller chose is kept."""
    return bool(expr.func(*expr.args).args == expr.args)


def _list_factors(expr: Expr) -> list[Expr]:
    """Return the factors of `expr`. SymPy leaves the scalars of a matrix product in any order; here they lead."""
    if isinstance(expr, sp.MatMul):
        scale = sp.Mul(*(arg for arg in expr.args if not is_array(arg)))
        return [*(sp.Mul.make_args(scale) if scale != 1 else ()), *filter(is_array, expr.args)]
    return list(sp.Mul.make_args(expr))


def is_negative(term: Expr) -> bool:
    """Return True if `term` prints with a leading minus."""
    term = _list_factors(term)[0]
    return bool(term.is_Number and term.is_extended_negative)


def order_terms(expr: Expr) -> list[Expr]:
    """Return the terms of a sum with a positive one first: 1 − p, and also 1 + e^θ."""
    if is_array(expr):
        ordered = list(expr.args)
    elif is_ordered_by_sympy(expr):
        ordered = expr.as_ordered_terms()
        if len(ordered) == 2 and ordered[1] == 1 and ordered[0].has(sp.exp):
            ordered.reverse()
    else:
        return list(expr.args)
    first = next((position for position, term in enumerate(ordered) if not is_negative(term)), 0)
    return [ordered.pop(first), *ordered]


def _rank_factor(factor: Expr) -> int:
    base = factor.base if factor.is_Pow else factor
    if isinstance(base, BIG_OPERATORS):
        return 9
    if isinstance(base, sp.binomial):
        return 1
    if isinstance(factor, sp.exp | sp.Piecewise):
        return 7 + isinstance(factor, sp.Piecewise)
    if _is_root(factor):
        return 5
    if base.is_Atom or isinstance(base, Entry):
        return 0 if factor.is_number else 2 if not factor.is_Pow or factor.exp.is_number else 3
    return 4 if base.is_Add or base.is_Mul else 6


def _is_root(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp == sp.S.Half)


def _is_constant_root(factor: Expr) -> bool:
    return _is_root(factor) and bool(factor.base.is_number and factor.base.is_positive and not factor.base.is_Add)


def _join_roots(factors: list[Expr]) -> list[Expr]:
    """Join √2 √π √v as √(2πv). Only positive constants move, so the value is the same for any v."""
    constants = list(filter(_is_constant_root, factors))
    others = [f for f in factors if _is_root(f) and f not in constants]
    roots = constants + (others if len(others) == 1 and not others[0].base.is_Add else [])
    if len(roots) < 2:
        return factors
    radicand = sp.Mul(*(root.base for root in roots))
    return [f for f in factors if f not in roots] + [sp.Pow(radicand, sp.S.Half, evaluate=False)]


def split_fraction(expr: Expr) -> tuple[bool, list[Expr], list[Expr]]:
    """Return whether a product is negative, and the factors of its numerator and its denominator."""
    factors = _list_factors(expr)
    arrays = [factor for factor in factors if is_array(factor)]
    may_reorder = bool(arrays) or len(factors) == 1 or is_ordered_by_sympy(expr)
    has_minus = is_negative(expr)
    if has_minus:
        factors[:1] = [] if factors[0] == -1 else [-factors[0]]
    numerator: list[Expr] = []
    denominator: list[Expr] = []
    for factor in (f for f in factors if not is_array(f)):
        if factor.is_Rational and not factor.is_Integer:
            numerator += [sp.Integer(factor.p)] * (factor.p != 1)
            denominator.append(sp.Integer(factor.q))
        elif factor.is_Pow and factor.exp.is_Rational and factor.exp < 0:
            denominator.append(factor.base if factor.exp == -1 else sp.Pow(factor.base, -factor.exp, evaluate=False))
        elif may_reorder and factor.is_Pow and is_negative(factor.exp) and not factor.exp.is_Number:
            denominator.append(sp.Pow(factor.base, -factor.exp, evaluate=False))
        else:
            numerator.append(factor)
    if may_reorder:
        # SymPy stores 1/√(2π) as √2/(2√π).
        root = next((f for f in numerator if _is_root(f) and f.base.is_Integer), None)
        integer = next((f for f in denominator if f.is_Integer), None)
        if root is not None and integer is not None and integer % root.base == 0:
            numerator.remove(root)
            denominator = (
                [f for f in denominator if f != integer] + [root] + [integer / root.base] * (integer != root.base)
            )
        numerator, denominator = _join_roots(numerator), _join_roots(denominator)
        upper, lower = ([f for f in side if _is_root(f)] for side in (numerator, denominator))
        if len(upper) == len(lower) == 1 and _is_constant_root(lower[0]) and not upper[0].base.is_Add:
            numerator[numerator.index(upper[0])] = sp.Pow(upper[0].base / lower[0].base, sp.S.Half, evaluate=False)
            denominator.remove(lower[0])
        numerator.sort(
            key=lambda f: (not f.is_Number, 0 if _is_constant_root(f) else _rank_factor(f), _get_name_key(f))
        )
        denominator.sort(key=lambda f: (not f.is_Number, _rank_factor(f), _get_name_key(f)))
    return has_minus, numerator + arrays, denominator


def _get_name_key(factor: Expr) -> object:
    return sp.default_sort_key(factor.base if factor.is_Pow else factor)


def orient_even_argument(call: Expr) -> Expr:
    """Return the argument of `call`, negated if the function is even and that reads better: |y − μ|."""
    argument = call.args[0]
    if isinstance(call, sp.Abs | sp.cos | sp.cosh) and argument.is_Add and len(argument.args) == 2:
        first, second = order_terms(argument)
        if is_negative(second) and _looks_like_data(second) and not _looks_like_data(first):
            return sp.Add(-second, -first, evaluate=False)
    return argument


def _looks_like_data(term: Expr) -> bool:
    return any(symbol.name in ("x", "y", "z", "t", "xi") for symbol in term.free_symbols)


def untranspose_sum(expr: Expr) -> Expr | None:
    """Return x − μ for xᵀ − μᵀ, which is how SymPy stores (x − μ)ᵀ; otherwise None."""
    return transpose_array(expr) if isinstance(expr, sp.MatAdd) and expr.rows == 1 and expr.cols != 1 else None


class Printer:
    """A visitor over expressions. A subclass has a method `on_<class name>` for each class of node."""

    signs: ClassVar[dict[str, str]] = {"==": "="}  # those that are not spelt as SymPy has them

    def __init__(self, exprs: Iterable[Expr], declared: Iterable[str] = ()) -> None:
        self.used_names = {str(s.name) for expr in exprs for s in expr.free_symbols} | set(declared)
        self.index_names: dict[Expr, str] = {}

    def print(self, expr: Expr) -> Printed:
        for kind in type(expr).__mro__:
            if method := getattr(self, f"on_{kind.__name__}", None):
                printed: Printed = method(expr)
                return printed
        raise NotImplementedError(f"cannot print {type(expr).__name__}")

    def format_expr(self, expr: Expr, level: Level = Level.OR) -> str:
        """Return the formula, in brackets if its precedence is below `level`."""
        printed = self.print(expr)
        return printed.text if printed.level >= level else self.add_brackets(printed.text)

    def add_brackets(self, text: str) -> str:
        return f"({text})"

    def format_list(self, exprs: Sequence[Expr]) -> str:
        return ", ".join(map(self.format_expr, exprs))

    def format_name(self, symbol: Expr) -> str:
        return self.index_names.get(symbol) or str(symbol.name).lstrip("_")

    @contextmanager
    def bind_indices(self, indices: Sequence[Expr], rename: bool = True) -> Iterator[None]:
        """Give `indices` unused names inside the block, as `rename_indices` does but without rebuilding the tree."""
        saved = self.index_names
        for i in indices:
            used = self.used_names | set(self.index_names.values())
            fresh = (name for n in count() for letter in "ijlr" if (name := f"{letter}{n or ''}") not in used)
            clash = rename and i.name in self.used_names and not any(s.name == i.name for s in self.index_names)
            hidden = i.name.startswith("_") or isinstance(i, sp.Dummy) or i.name in self.index_names.values()
            self.index_names = self.index_names | {i: next(fresh) if hidden or clash else i.name}
        try:
            yield
        finally:
            self.index_names = saved

    def order_terms(self, expr: Expr) -> list[Expr]:
        return order_terms(expr)

    def on_Add(self, expr: Expr) -> Printed:
        if (column := untranspose_sum(expr)) is not None:
            return self.on_Transpose(sp.Transpose(column))
        if len(ordered := self.order_terms(expr)) == 1:
            return self.print(ordered[0])
        operands: list[str] = []
        for term in ordered:
            printed = self.print(term)
            nested = printed.level < Level.SUM or (isinstance(term, sp.Add | sp.MatAdd) and printed.level == Level.SUM)
            text = self.add_brackets(printed.text) if nested else printed.text
            operands.append(text if not operands else f"- {text[1:]}" if text[0] == "-" else f"+ {text}")
        return Printed(" ".join(operands), Level.SUM)

    def on_MatAdd(self, expr: Expr) -> Printed:
        return self.on_Add(expr)

    def on_Mul(self, expr: Expr) -> Printed:
        has_minus, numerator, denominator = split_fraction(expr)
        if len(numerator) == 1 and not denominator and not has_minus:
            return self.print(numerator[0])
        printed = self.format_quotient(numerator or [sp.S.One], denominator)
        return Printed(f"-{printed.text}", Level.SUM) if has_minus else printed

    def on_MatMul(self, expr: Expr) -> Printed:
        return self.on_Mul(expr)

    def on_Rational(self, expr: Expr) -> Printed:
        return self.on_Mul(expr)

    def on_Integer(self, expr: Expr) -> Printed:
        return Printed(str(expr.p), Level.ATOM if expr.p >= 0 else Level.SUM)

    def on_Float(self, expr: Expr) -> Printed:
        return Printed(repr(float(expr)), Level.ATOM if expr >= 0 else Level.SUM)

    def on_Pow(self, expr: Expr) -> Printed:
        if expr.exp.is_Rational and expr.exp < 0:
            return self.on_Mul(expr)
        return self.format_root(expr.base) if expr.exp == sp.S.Half else self.format_power(expr.base, expr.exp)

    def on_MatPow(self, expr: Expr) -> Printed:
        return self.format_power(expr.base, expr.exp)

    def on_UnevaluatedExpr(self, expr: Expr) -> Printed:
        return self.print(expr.args[0])

    def is_inner_product(self, trace: Expr) -> bool:
        return bool(trace.arg.shape == (1, 1) and isinstance(trace.arg, sp.MatMul))

    def format_relation(self, *operands: Expr | str) -> Printed:
        """Join formulas and the relation signs between them."""
        texts = (
            self.signs.get(operand, operand) if isinstance(operand, str) else self.format_expr(operand, Level.SUM)
            for operand in operands
        )
        return Printed(" ".join(texts), Level.RELATION)

    def join_conditions(self, word: str, expr: Expr) -> str:
        return f" {self.signs.get(word, word)} ".join(self.format_expr(arg, Level.RELATION) for arg in expr.args)

    def format_sign_condition(self, condition: Expr) -> Printed:
        """Format A ≻ 0 or v < 0."""
        array, has_minus = condition.args[0], is_negative(condition.args[0])
        signs = "≻≺" if isinstance(condition, positive_definite) else "><"
        return self.format_relation(-array if has_minus else array, signs[has_minus], sp.S.Zero)

    def on_Relational(self, expr: Expr) -> Printed:
        return self.format_relation(expr.lhs, expr.rel_op, expr.rhs)

    def on_And(self, expr: Expr) -> Printed:
        """Format a conjunction, as a < x ≤ b where it has that form."""
        if len(expr.args) == 2 and all(getattr(arg, "rel_op", "=")[0] in "<>" for arg in expr.args):
            rising = [arg if arg.rel_op[0] == "<" else arg.reversed for arg in expr.args]
            for low, high in (rising, rising[::-1]):
                if low.rhs == high.lhs:
                    return self.format_relation(low.lhs, low.rel_op, low.rhs, high.rel_op, high.rhs)
        return Printed(self.join_conditions("and", expr), Level.AND)

    def on_Or(self, expr: Expr) -> Printed:
        return Printed(self.join_conditions("or", expr), Level.OR)

    def format_quotient(self, numerator: list[Expr], denominator: list[Expr]) -> Printed:
        raise NotImplementedError

    def format_power(self, base: Expr, exponent: Expr) -> Printed:
        raise NotImplementedError

    def format_root(self, radicand: Expr) -> Printed:
        raise NotImplementedError

    def on_Transpose(self, expr: Expr) -> Printed:
        raise NotImplementedError
