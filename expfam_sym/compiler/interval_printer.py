"""Print an expression as code that bounds it, where the name of each coordinate holds an `_Interval`."""

from collections.abc import Callable

import sympy as sp
from sympy.core.relational import Relational

from expfam_sym.compiler import bounded_functions as bounded
from expfam_sym.compiler.enclosure import list_positive_terms
from expfam_sym.ir.inline import NumpyPrinter
from expfam_sym.symbolic.arrays import Expr, depends_on
from expfam_sym.symbolic.context import Context

# The functions of one argument that `_Interval` has as methods.
METHODS = {
    sp.log: "log",
    sp.cos: "cos",
    sp.sin: "sin",
    sp.loggamma: "log_gamma",
    bounded.Jump: "bound_jump",
    bounded.StaircaseSlope: "bound_floor_slope",
}


class IntervalPrinter:
    """Raises NotImplementedError, with the name of the function, for one that has no bounds."""

    def __init__(self, coordinates: bounded.Coordinates, get_name: Callable[[Expr], str], ctx: Context) -> None:
        self.coordinates, self.ctx, self.numpy_printer = coordinates, ctx, NumpyPrinter(get_name)

    def is_interval(self, expr: Expr) -> bool:
        return depends_on(expr, self.coordinates) or expr.has(bounded.Wave)

    def format_operand(self, expr: Expr) -> str:
        is_atom = expr.is_Symbol or (expr.is_Integer and expr > 0) or expr.is_Function
        return self.format(expr) if is_atom else f"({self.format(expr)})"

    def format_map(self, argument: Expr, body: Expr, method: str = "map", *options: Expr) -> str:
        function = f"lambda {self.numpy_printer.doprint(bounded.U)}: {self.numpy_printer.doprint(body)}"
        if body.args == (bounded.U,) and not isinstance(body, sp.Si | sp.Ci):
            function = self.numpy_printer.doprint(body).partition("(")[0]
        return f"{self.format_operand(argument)}.{method}({', '.join([function, *map(self.format, options)])})"

    def format(self, expr: Expr) -> str:
        if expr.is_Symbol or not self.is_interval(expr):
            return str(self.numpy_printer.doprint(expr))
        if expr.is_Add or expr.is_Mul:
            varying = [arg for arg in expr.args if self.is_interval(arg)]
            constant = expr.func(*(arg for arg in expr.args if arg not in varying))
            operands = [*varying, *[constant] * (constant != expr.identity)]
            if expr.is_Mul:
                return " * ".join(map(self.format_operand, operands))
            return " + ".join(self.format_operand(e) if e.is_Add else self.format(e) for e in operands)
        if expr.is_Pow and self.is_interval(expr.exp):
            return self.format_map(expr.exp * sp.log(expr.base), sp.exp(bounded.U))
        if expr.is_Pow:
            return f"{self.format_operand(expr.base)} ** {self.format_operand(expr.exp)}"
        if isinstance(expr, sp.Piecewise):
            cases = (f"({self.format_condition(condition)}, {self.format(value)})" for value, condition in expr.args)
            return f"_select_case({', '.join(cases)})"
        return self.format_call(expr)

    def format_condition(self, condition: Expr) -> str:
        """Return code for bounds that are 0 where `condition` may be false, and 1 where it may be true."""
        if not self.is_interval(condition):
            return f"1.0 * ({self.format(condition)})" if condition != sp.true else "1.0"
        if isinstance(condition, Relational):
            difference = self.format_operand(condition.lhs - condition.rhs)
            if not isinstance(condition, sp.Eq | sp.Ne):
                return f"{difference}.map(lambda v_: 1.0 * (v_ {condition.rel_op} 0))"
            return f"abs({difference}).map(lambda v_: 1.0 * (v_ {condition.rel_op} 0))"
        if isinstance(condition, sp.And):
            return " * ".join(map(self.format_condition, condition.args))
        if isinstance(condition, sp.Or):
            return f"_as_interval({' + '.join(map(self.format_condition, condition.args))}).map(np.sign)"
        return (
            self.format_condition(condition.to_nnf())
            if not condition.is_Atom and condition.to_nnf() != condition
            else self.format_call(condition)
        )

    def format_call(self, call: Expr) -> str:
        *others, last = call.args
        if isinstance(call, bounded.Wave):
            return "_Interval(-1.0, 1.0)"
        if isinstance(call, bounded.Bounded):
            return self.format_map(call.args[1], call.args[0], call.method, *call.args[2:])
        if isinstance(call, sp.log) and last.has(sp.exp) and (logs := list_positive_terms(last, self.ctx)):
            first, *others = sorted(logs, key=lambda log: not self.is_interval(log))
            return self.format_operand(first) + "".join(f".logaddexp({self.format(log)})" for log in others)
        if type(call) in METHODS:
            return f"{self.format_operand(last)}.{METHODS[type(call)]}()"
        if isinstance(call, sp.Abs):
            return f"abs({self.format(last)})"
        if isinstance(call, sp.cosh):
            return f"abs({self.format(last)}).map(np.cosh)"
        if isinstance(call, bounded.Staircase):
            return self.format_map(last, sp.floor(bounded.U))
        if isinstance(call, bounded.MONOTONE_FUNCTIONS):
            return self.format_map(last, call.func(bounded.U))
        if isinstance(call, sp.LambertW):
            return self.format_map(call.args[0], bounded.call_kernel("_DOUBLE.lambertw", bounded.U, *call.args[1:]))
        if isinstance(call, sp.polygamma) and call.args[0].is_Integer:  # monotone to the right of its poles
            name = "scipy.special.polygamma" if call.args[0] else "scipy.special.digamma"
            body = bounded.call_kernel(name, *call.args[: bool(call.args[0])], bounded.U)
            return self.format_map(last, body, "map_positive")
        if isinstance(call, sp.besselj) and not self.is_interval(call.order):
            return f"{self.format_operand(last)}.bessel_j({self.format(call.order)})"
        raise NotImplementedError(type(call).__name__)
