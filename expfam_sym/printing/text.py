"""Expressions and domains as plain text, which the parser reads back."""

from collections.abc import Callable, Iterable

import sympy as sp

from expfam_sym.printing.layout import Level, Printed, Printer, orient_even_argument
from expfam_sym.symbolic.arrays import Expr, is_array
from expfam_sym.symbolic.domains import REALS, Counts, Domain, Finite, Integers, Interval, Mixed, Power, Union
from expfam_sym.symbolic.kronecker import match_kronecker, match_vec

NAMES = {"Determinant": "det", "Identity": "eye", "ZeroMatrix": "zeros", "Stacked": "stack"}


class TextPrinter(Printer):
    times = "*"

    def format_call(self, name: str, *args: Expr) -> Printed:
        return Printed(f"{name}({self.format_list(args)})", Level.ATOM)

    def on_Basic(self, expr: Expr) -> Printed:
        name = type(expr).__name__
        return self.format_call(NAMES.get(name, name), *expr.args) if expr.args else Printed(str(expr), Level.ATOM)

    def on_Symbol(self, expr: Expr) -> Printed:
        return Printed(self.format_name(expr), Level.ATOM)

    on_MatrixSymbol = on_Symbol

    def on_Pi(self, expr: Expr) -> Printed:
        return Printed("acos(-1)" if "pi" in self.used_names else "pi", Level.ATOM)

    def on_Exp1(self, expr: Expr) -> Printed:
        return Printed("exp(1)", Level.ATOM)

    def on_NegativeInfinity(self, expr: Expr) -> Printed:
        return Printed("-oo", Level.SUM)

    def format_product(self, factors: list[Expr]) -> str:
        with_arrays = any(map(is_array, factors))
        return self.times.join(
            self.format_expr(f, Level.PRODUCT if isinstance(f, sp.Trace) and not with_arrays else Level.POWER)
            for f in factors
        )

    def format_quotient(self, numerator: list[Expr], denominator: list[Expr]) -> Printed:
        text = self.format_product(numerator)
        if denominator:
            text += "/" + (
                self.format_expr(denominator[0], Level.POWER)
                if len(denominator) == 1
                else f"({self.format_product(denominator)})"
            )
        return Printed(text, Level.PRODUCT)

    def format_power(self, base: Expr, exponent: Expr) -> Printed:
        raised = self.format_expr(exponent, Level.SUM if exponent.is_Integer and is_array(base) else Level.ATOM)
        return Printed(f"{self.format_expr(base, Level.ATOM)}**{raised}", Level.POWER)

    def format_root(self, radicand: Expr) -> Printed:
        return self.format_call("sqrt", radicand)

    def on_Transpose(self, expr: Expr) -> Printed:
        return Printed(f"{self.format_expr(expr.arg, Level.ATOM)}.T", Level.ATOM)

    def on_Trace(self, expr: Expr) -> Printed:
        return self.print(expr.arg) if self.is_inner_product(expr) else self.format_call("trace", expr.arg)

    def on_Entry(self, expr: Expr) -> Printed:
        return Printed(f"{self.format_expr(expr.args[0], Level.ATOM)}[{self.format_list(expr.args[1:])}]", Level.ATOM)

    def on_Tuple(self, expr: Expr) -> Printed:
        return Printed(f"({self.format_list(expr.args)})", Level.ATOM)

    def on_hyper(self, expr: Expr) -> Printed:
        return Printed(
            f"hyper([{self.format_list(expr.ap)}], [{self.format_list(expr.bq)}], {self.format_expr(expr.args[2])})",
            Level.ATOM,
        )

    def on_meijerg(self, expr: Expr) -> Printed:
        upper, lower = (", ".join(f"[{self.format_list(group)}]" for group in pair) for pair in expr.args[:2])
        return Printed(f"meijerg([{upper}], [{lower}], {self.format_expr(expr.args[2])})", Level.ATOM)

    def on_Abs(self, expr: Expr) -> Printed:
        return self.format_call(type(expr).__name__, orient_even_argument(expr))

    on_cos = on_cosh = on_Abs

    def on_ExprCondPair(self, expr: Expr) -> Printed:
        value, condition = expr.args
        spelt = (
            self.format_call("Eq", *condition.args).text
            if isinstance(condition, sp.Eq)
            else self.format_expr(condition)
        )
        return Printed(f"({self.format_expr(value)}, {spelt})", Level.ATOM)

    def on_polygamma(self, expr: Expr) -> Printed:
        return self.format_call("digamma", expr.args[1]) if expr.args[0] == 0 else self.on_Basic(expr)

    def format_big_operator(self, name: str, expr: Expr) -> Printed:
        body, *limits = expr.args
        ranges = []
        # A bound is outside the scope of its own index, and inside that of the limits after it.
        for position, (i, *bounds) in enumerate(limits):
            with self.bind_indices([limit[0] for limit in limits[:position:-1]], name != "Integral"):
                range_ = self.format_list(bounds)
                with self.bind_indices([i], name != "Integral"):
                    ranges.append(f"({self.format_expr(i)}, {range_})")
        with self.bind_indices([limit[0] for limit in limits[::-1]], name != "Integral"):
            return Printed(f"{name}({self.format_expr(body)}, {', '.join(ranges)})", Level.ATOM)

    def on_ExprWithLimits(self, expr: Expr) -> Printed:
        return self.format_big_operator(type(expr).__name__, expr)

    def on_Each(self, expr: Expr) -> Printed:
        if (matrix := match_vec(expr)) is not None:
            return self.format_call("vec", matrix)
        if factors := match_kronecker(expr):
            return self.format_call("kron", *factors)
        with self.bind_indices([limit[0] for limit in expr.limits]):
            return self.format_call("vector" if len(expr.limits) == 1 else "matrix", *expr.args)


def to_text(expr: Expr, declared: Iterable[str] = ()) -> str:
    """Format `expr` as plain text.

    `declared` lists names, beyond those in `expr`, that a constant or an index must not be confused with.
    """
    expr = sp.S(expr) if isinstance(expr, int | float) else expr
    return TextPrinter([expr], declared).format_expr(expr)


def format_elements(domain: Integers | Finite, format_value: Callable[[Expr], str], dots: str) -> str:
    """Return the text between the braces of a discrete set."""
    lo, hi = domain.lo, domain.hi
    if isinstance(domain, Finite):
        elements = list(domain.values)
    elif (hi - lo).is_Integer and hi - lo < 4:
        elements = [lo + n for n in range(hi - lo + 1)]
    else:
        elements = [None, hi - 1, hi] if lo == -sp.oo else [lo, lo + 1, None, hi][: 3 + (hi != sp.oo)]
    return ", ".join(dots if value is None else format_value(value) for value in elements)


def domain_to_text(domain: Domain, declared: Iterable[str] = ()) -> str:
    """Format `domain` as plain text. `declared` is as in `to_text`."""
    printer = TextPrinter(domain.iterate_expressions(), declared)
    match domain:
        case Interval() if domain == REALS:
            return "reals"
        case Interval():
            return f"{'(['[domain.lo_closed]}{printer.format_list([domain.lo, domain.hi])}{')]'[domain.hi_closed]}"
        case Union():
            return " U ".join(domain_to_text(interval, declared) for interval in domain.pieces)
        case Mixed():
            return f"{{{printer.format_list(domain.mass_points)}}} U {domain_to_text(domain.continuous, declared)}"
        case Integers() if (domain.lo, domain.hi) == (-sp.oo, sp.oo):
            return "integers"
        case Integers() | Finite():
            return f"{{{format_elements(domain, printer.format_expr, '...')}}}"
        case Power():
            base = domain_to_text(domain.base, declared)
            sizes = printer.format_expr(sp.Tuple(*domain.sizes) if domain.sizes[1:] else domain.sizes[0], Level.ATOM)
            return f"({base})^{sizes}" if isinstance(domain.base, Union) else f"{base}^{sizes}"
    arguments = [domain.k, domain.n] if isinstance(domain, Counts) else domain.shape[:1]
    return f"{type(domain).__name__.lower()}({printer.format_list(arguments)})"
