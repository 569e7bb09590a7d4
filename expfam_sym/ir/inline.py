"""Self-contained Python text for expressions that are outside the formula compiler: they carry no error bound."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.printing.numpy import SciPyPrinter
from sympy.printing.pycode import MpmathPrinter

from expfam_sym.symbolic.arrays import Entry, Expr


class NumpyPrinter(SciPyPrinter):
    """Prints with `np` and `scipy`. Raises NotImplementedError for a function that neither has."""

    def __init__(self, get_name: Callable[[Expr], str]) -> None:
        super().__init__({"strict": True})
        self.get_name = get_name

    def _module_format(self, name: str, register: bool = True) -> str:
        return name.replace("numpy.", "np.").replace("scipy.constants.pi", "np.pi")

    def _print_Symbol(self, symbol: Expr) -> str:
        return self.get_name(symbol)

    def _print_Entry(self, entry: Entry) -> str:
        array, *indices = entry.args
        if not (isinstance(array, sp.MatrixSymbol) and all(index.is_Integer for index in indices)):
            raise NotImplementedError(f"cannot print {entry}")
        return f"{self.get_name(array)}[..., {', '.join(str(index - 1) for index in indices)}]"

    def _print_UnevaluatedExpr(self, expr: Expr) -> str:
        return str(self._print(expr.args[0]))

    def _print_erfinv(self, call: Expr) -> str:
        return f"scipy.special.{type(call).__name__}({self._print(call.args[0])})"

    _print_erfcinv = _print_erfinv

    def _print_AppliedUndef(self, call: Expr) -> str:
        return f"{call.name}({', '.join(map(self._print, call.args))})"

    def _print_Lambda(self, function: Expr) -> str:
        return f"lambda {', '.join(map(self._print, function.variables))}: {self._print(function.expr)}"

    def _print_Si(self, call: Expr) -> str:
        return f"scipy.special.sici({self._print(call.args[0])})[{int(isinstance(call, sp.Ci))}]"

    _print_Ci = _print_Si

    def _print_Sum(self, total: Expr) -> str:
        raise NotImplementedError(f"cannot print {total}")


class MultiprecisionPrinter(MpmathPrinter):
    """Prints with the mpmath context `mp`."""

    def __init__(self, get_name: Callable[[Expr], str]) -> None:
        super().__init__({"strict": True})
        self.get_name = get_name

    def _module_format(self, name: str, register: bool = True) -> str:
        return name.replace("mpmath.", "mp.")

    def _print_Symbol(self, symbol: Expr) -> str:
        return self.get_name(symbol)

    def _print_Function(self, call: Any) -> str:
        """SymPy's other special functions have mpmath's names and arguments."""
        if not hasattr(sp.core.evalf.mp, name := type(call).__name__):
            raise NotImplementedError(f"mpmath has no function {name}")
        return f"mp.{name}({', '.join(map(self._print, call.args))})"

    def _print_Sum(self, total: Expr) -> str:
        text = self._print(total.function)
        for index, first, last in total.limits:
            if first.is_infinite or last.is_infinite:
                raise NotImplementedError("mpmath's extrapolation of a series can be wrong without notice")
            bounds = f"{self._print(first)}, {self._print(last + 1)}"
            text = f"mp.fsum({text} for {self._print(index)} in mp.arange({bounds}))"
        return str(text)
