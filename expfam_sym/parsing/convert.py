"""Convert users' SymPy objects to text. The parser then checks them, and maps their symbols by name."""

from typing import Any

import sympy as sp

from expfam_sym.errors import InvalidSpec
from expfam_sym.parsing.lexer import normalize_name
from expfam_sym.parsing.names import get_name_key
from expfam_sym.printing.layout import Level, Printed
from expfam_sym.printing.text import TextPrinter, domain_to_text
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.domains import Domain


class _UserObjectPrinter(TextPrinter):
    def format_name(self, symbol: Expr) -> str:
        return self.index_names.get(symbol) or normalize_name(symbol)

    def on_ImaginaryUnit(self, expr: Expr) -> Printed:
        return Printed("sqrt(-1)", Level.ATOM)

    def on_Indexed(self, expr: Expr) -> Printed:
        return Printed(f"{normalize_name(expr.base)}[{self.format_list(expr.indices)}]", Level.ATOM)

    def on_IndexedBase(self, expr: Expr) -> Printed:
        return Printed(normalize_name(expr), Level.ATOM)

    def on_Idx(self, expr: Expr) -> Printed:
        return Printed(self.format_name(expr), Level.ATOM)

    def on_MatrixElement(self, expr: Expr) -> Printed:
        matrix = self.format_expr(expr.parent, Level.ATOM)
        indices = [expr.i + 1] if expr.parent.cols == 1 else [expr.i + 1, expr.j + 1]
        return Printed(matrix if expr.parent.shape == (1, 1) else f"{matrix}[{self.format_list(indices)}]", Level.ATOM)

    def on_Contains(self, expr: Expr) -> Printed:
        return Printed(f"{self.format_expr(expr.args[0], Level.SUM)} in {set_to_text(expr.args[1])}", Level.RELATION)

    def on_MatrixBase(self, expr: Expr) -> Printed:
        if expr.shape != (1, 1):
            raise InvalidSpec("a matrix of listed entries cannot be read: use a MatrixSymbol, or scalars")
        return self.print(expr[0])


def _shift_to_one_based(expr: Expr) -> Expr:
    """Shift sums over entries that count from 0, as those of a matrix do and those of an IndexedBase may."""
    binders = [node for node in expr.atoms(sp.Sum, sp.Product) if any(limit[1:2] == (0,) for limit in node.limits)]
    starts = {limit[0] for node in binders for limit in node.limits if limit[1:2] == (0,)}
    indexed_entries = expr.atoms(sp.Indexed)
    if any(index_value == 0 or index_value in starts for entry in indexed_entries for index_value in entry.indices):
        expr = expr.xreplace(
            {entry: entry.base[tuple(index_value + 1 for index_value in entry.indices)] for entry in indexed_entries}
        )

    def shift_limits(node: Expr) -> Expr:
        indexing = node.function.atoms(sp.Indexed, sp.matrices.expressions.matexpr.MatrixElement)
        shifted_indices = {
            i for i, *bounds in node.limits if bounds[:1] == [0] and any(entry.has(i) for entry in indexing)
        }
        limits = [(i, *(bound + int(i in shifted_indices) for bound in bounds)) for i, *bounds in node.limits]
        return node.func(node.function.xreplace({i: i - 1 for i in shifted_indices}), *limits)

    return expr.replace(lambda node: isinstance(node, sp.Sum | sp.Product), shift_limits) if binders else expr


def formula_to_text(formula: Any) -> str:
    """Return the text of a formula that is given as text, a number or a SymPy expression."""
    if isinstance(formula, str):
        return formula
    if isinstance(formula, int | float) and not isinstance(formula, bool):
        return repr(formula)
    if not isinstance(formula, sp.Basic):
        raise InvalidSpec(f"expected a formula, as text or a SymPy expression, not {type(formula).__name__}")
    if (idx := formula.atoms(sp.Idx)) and not is_array(formula):
        formula = formula.xreplace({i: sp.Symbol(i.name, integer=True) for i in idx})
    symbols = [s for s in formula.free_symbols if not isinstance(s, sp.Indexed)]
    try:
        return _UserObjectPrinter([], {get_name_key(normalize_name(s)) for s in symbols}).format_expr(
            _shift_to_one_based(formula)
        )
    except RecursionError:
        raise InvalidSpec("the formula is nested too deeply") from None


def infer_domain(symbol: Expr) -> str:
    """Return the text of the domain that the assumptions of `symbol` give it."""
    if is_array(symbol):
        return f"reals^({formula_to_text(symbol.rows)}, {formula_to_text(symbol.cols)})"
    if symbol.is_integer:
        return "{1, 2, ...}" if symbol.is_positive else "{0, 1, ...}" if symbol.is_nonnegative else "integers"
    signs = {"positive": "(0, oo)", "negative": "(-oo, 0)", "nonnegative": "[0, oo)", "nonpositive": "(-oo, 0]"}
    return next((domain for sign, domain in signs.items() if getattr(symbol, f"is_{sign}")), "reals")


def set_to_text(domain: Any) -> str:
    """Return the text of a SymPy set, a Python set or range, or a `Domain`."""
    named = {sp.Reals: "reals", sp.Integers: "integers", sp.Naturals: "{1, 2, ...}", sp.Naturals0: "{0, 1, ...}"}
    if isinstance(domain, Domain):
        return domain_to_text(domain)
    if domain is sp.S.Complexes:
        return "complex"
    if isinstance(domain, sp.Set) and domain in named:
        return named[domain]
    if isinstance(domain, sp.Interval):
        bounds = f"{formula_to_text(domain.start)}, {formula_to_text(domain.end)}"
        return f"{'(' if domain.left_open else '['}{bounds}{')' if domain.right_open else ']'}"
    if isinstance(domain, sp.FiniteSet | set | frozenset) or domain is sp.EmptySet:
        return f"{{{', '.join(map(formula_to_text, domain))}}}"
    if isinstance(domain, sp.Range | range):
        first, step, last = (formula_to_text(n) for n in (domain.start, domain.step, domain.stop - domain.step))
        return f"{{{first}, {first} + {step}, ..., {last}}}" if domain.start != -sp.oo else f"{{..., {last}}}"
    if isinstance(domain, sp.Union):
        return " U ".join(map(set_to_text, domain.args))
    if isinstance(domain, sp.ProductSet) and len(set(domain.args)) == 1:
        return f"{set_to_text(domain.args[0])}^{len(domain.args)}"
    if isinstance(domain, sp.Intersection) and len(domain.args) == 2:
        for integer_set, span in (domain.args, domain.args[::-1]):
            if integer_set in named and integer_set != sp.Reals and isinstance(span, sp.Interval):
                first = sp.Max(integer_set.inf, span.start + int(bool(span.left_open)))
                return f"{{{formula_to_text(first)}, ..., {formula_to_text(span.end - int(bool(span.right_open)))}}}"
    raise InvalidSpec(f'{str(domain)[:80]} cannot be read as a domain: give it as text, such as "(0, oo)"')
